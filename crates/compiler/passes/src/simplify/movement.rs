//! Rules for ops that only move elements. Broadcasts come last, and have operands without axes of size 1.

use simtpu_array::{ArrayShape, Dims};
use simtpu_ir::{Broadcast, Concatenate, Constant, Node, Op, PadDim, Slice, SliceDim, Transpose, Value};
use simtpu_status::Result;

use super::Simplifier;

/// Keeps the time linear when a long concatenation is sliced apart again.
const MAX_SEARCHED_PARTS: usize = 64;

impl Simplifier<'_> {
    pub(super) fn movement(&mut self, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
        let Some(&x) = operands.first() else { return Ok(None) };
        let shape = self.b.shape(x).clone();
        match op {
            Op::Reshape(reshape) => self.fold_reshape(x, &shape, &reshape.dims),
            Op::Transpose(transpose) => self.fold_transpose(x, &shape, &transpose.permutation),
            Op::Broadcast(broadcast) => self.fold_broadcast(x, &shape, broadcast),
            Op::Slice(slice) => match self.top_k(x, slice)? {
                None => self.fold_slice(x, &shape, slice),
                found => Ok(found),
            },
            Op::DynamicSlice(slice) if slice.sizes == shape.dims => Ok(Some(x)),
            Op::DynamicSlice(slice) => {
                let Some(dims) = self.static_ranges(&shape, &slice.sizes, &operands[1..]) else { return Ok(None) };
                self.add1(Slice { dims }, &[x]).map(Some)
            }
            Op::DynamicUpdateSlice(_) => Ok((*self.b.shape(operands[1]) == shape).then(|| operands[1])),
            Op::Reverse(reverse) => Ok(reverse.axes.iter().all(|&axis| shape.dims[axis] <= 1).then_some(x)),
            Op::Pad(pad) => Ok(pad.dims.iter().all(|dim| *dim == PadDim::default()).then_some(x)),
            Op::Concatenate(_) if operands.len() == 1 => Ok(Some(x)),
            Op::Concatenate(_) => self.joined(operands),
            Op::BitcastConvert(bitcast) => Ok((bitcast.0 == shape.element).then_some(x)),
            _ => Ok(None),
        }
    }

    fn fold_reshape(&mut self, x: Value, shape: &ArrayShape, dims: &Dims) -> Result<Option<Value>> {
        if *dims == shape.dims {
            return Ok(Some(x));
        }
        let Some(Node { op, operands, .. }) = self.producer(x) else { return Ok(None) };
        match op {
            Op::Reshape(_) => self.reshape(operands[0], dims).map(Some),
            Op::Constant(constant) => {
                let reshaped = constant.0.clone().reinterpret(shape.with_dims(dims.iter().copied()))?;
                self.add1(Constant(reshaped), &[]).map(Some)
            }
            Op::Broadcast(broadcast) => {
                let moved = |&axis: &usize| same_axis(&shape.dims, axis, dims);
                let Some(axes) = broadcast.axes.iter().map(moved).collect::<Option<Dims>>() else { return Ok(None) };
                self.broadcast(operands[0], dims, &axes).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn fold_transpose(&mut self, x: Value, shape: &ArrayShape, permutation: &[usize]) -> Result<Option<Value>> {
        let dims: Dims = permutation.iter().map(|&axis| shape.dims[axis]).collect();
        if permutation.iter().filter(|&&axis| shape.dims[axis] != 1).is_sorted() {
            return self.reshape(x, &dims).map(Some);
        }
        let Some(Node { op, operands, .. }) = self.producer(x) else { return Ok(None) };
        match op {
            Op::Transpose(inner) => {
                let permutation = permutation.iter().map(|&axis| inner.permutation[axis]).collect();
                self.add1(Transpose { permutation }, &[operands[0]]).map(Some)
            }
            Op::Broadcast(inner) => {
                let axes: Dims =
                    inner.axes.iter().filter_map(|axis| permutation.iter().position(|from| from == axis)).collect();
                self.broadcast(operands[0], &dims, &axes).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn fold_broadcast(&mut self, x: Value, shape: &ArrayShape, broadcast: &Broadcast) -> Result<Option<Value>> {
        let Broadcast { dims, axes } = broadcast;
        if let Some((inner, source)) = self.as_broadcast(x) {
            let axes: Dims = inner.axes.iter().map(|&axis| axes[axis]).collect();
            return self.broadcast(source, dims, &axes).map(Some);
        }
        let (long_dims, long_axes): (Dims, Dims) =
            shape.dims.clone().into_iter().zip(axes.clone()).filter(|&(size, _)| size != 1).unzip();
        if dims.iter().product::<usize>() == shape.element_count() && shape.element_count() > 0 && long_axes.is_sorted()
        {
            return self.reshape(x, dims).map(Some);
        }
        if long_dims.len() == shape.rank() {
            return Ok(None);
        }
        let squeezed = self.reshape(x, &long_dims)?;
        self.broadcast(squeezed, dims, &long_axes).map(Some)
    }

    fn fold_slice(&mut self, x: Value, shape: &ArrayShape, slice: &Slice) -> Result<Option<Value>> {
        let sizes: Dims = slice.dims.iter().map(|dim| (dim.limit - dim.start).div_ceil(dim.stride)).collect();
        if sizes == shape.dims {
            return Ok(Some(x));
        }
        let Some(Node { op, operands, .. }) = self.producer(x) else { return Ok(None) };
        match op {
            Op::Broadcast(inner) if inner.axes.iter().all(|&axis| sizes[axis] == shape.dims[axis]) => {
                self.broadcast(operands[0], &sizes, &inner.axes.clone()).map(Some)
            }
            &Op::Concatenate(Concatenate { axis }) if operands.len() <= MAX_SEARCHED_PARTS && !sizes.contains(&0) => {
                let mut dims = slice.dims.clone();
                for &part in operands {
                    let (size, SliceDim { start, limit, .. }) = (self.b.shape(part).dims[axis], &mut dims[axis]);
                    if *start < size {
                        return if *limit <= size { self.add1(Slice { dims }, &[part]).map(Some) } else { Ok(None) };
                    }
                    (*start, *limit) = (*start - size, *limit - size);
                }
                Ok(None)
            }
            Op::Slice(inner) if !sizes.contains(&0) => {
                let composed = |((outer, inner), &size): ((&SliceDim, &SliceDim), &usize)| {
                    let start = inner.start + outer.start * inner.stride;
                    let stride = if size == 1 { 1 } else { outer.stride * inner.stride };
                    SliceDim { start, limit: start + (size - 1) * stride + 1, stride }
                };
                let dims = slice.dims.iter().zip(&inner.dims).zip(&sizes).map(composed).collect();
                self.add1(Slice { dims }, &[operands[0]]).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The ranges of a dynamic slice whose starts are constants.
    fn static_ranges(&self, shape: &ArrayShape, sizes: &[usize], starts: &[Value]) -> Option<Vec<SliceDim>> {
        let range = |((&start, &size), &whole): ((&Value, &usize), &usize)| {
            let start = self.splat(start)?.get(0).to_i128().clamp(0, (whole - size) as i128) as usize;
            Some(SliceDim { start, limit: start + size, stride: 1 })
        };
        starts.iter().zip(sizes).zip(&shape.dims).map(range).collect()
    }
}

/// The axis of `to` that a reshape makes of one axis of `from`, if it is neither split nor merged.
fn same_axis(from: &[usize], axis: usize, to: &[usize]) -> Option<usize> {
    let before = |dims: &[usize], axis: usize| dims[..axis].iter().product::<usize>();
    let is_same = |&candidate: &usize| to[candidate] == from[axis] && before(to, candidate) == before(from, axis);
    (0..to.len()).find(is_same).filter(|_| from[axis] > 1 && !from.contains(&0))
}
