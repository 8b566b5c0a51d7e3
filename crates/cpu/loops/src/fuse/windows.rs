//! Keeps the cost of reading or updating one window of an array to that of the window.
//!
//! A loop that touches one row in each trip would otherwise take quadratic time. A TPU's fusion does the same for free, so
//! these rules belong to the CPU, and leave the estimates of time and memory alone.

use simtpu_array::{ArrayShape, Dims, ElementType, Kind};
use simtpu_ir::{
    BinaryOp, Builder, Direction, DynamicSlice, DynamicUpdateSlice, Func, Gather, IndexDims, Node, Op, Scatter, Value,
    Values,
};
use simtpu_status::Result;

/// How many elementwise ops a slice is moved through.
const MAX_DEPTH: usize = 4;

/// The function with these rules applied, if it has an op that they are about.
pub fn narrow(func: &Func) -> Result<Option<Func>> {
    let is_touched = |node: &Node| match &node.op {
        Op::DynamicSlice(_) | Op::DynamicUpdateSlice(_) => {
            func.producer(node.operands[0]).is_some_and(|it| may_be_unstored(&it.op))
        }
        Op::Gather(gather) => is_one_window(&gather.dims, func.shape(node.operands[1])),
        Op::Scatter(scatter) => is_one_window(&scatter.dims, func.shape(node.operands[node.results.len()])),
        _ => false,
    };
    if !func.nodes().iter().any(is_touched) {
        return Ok(None);
    }
    let rewritten = func.rewrite(|b, node, operands| {
        let is_plain = |value: &Value| func.sharding(*value).is_none() && func.shape(*value).element_count() > 0;
        if !node.after.is_empty() || !node.operands.iter().chain(&node.results).all(is_plain) {
            return Ok(None);
        }
        let result = match (&node.op, operands) {
            (Op::DynamicSlice(op), &[x, ref starts @ ..]) => Some(slice(b, x, &op.sizes, starts)?),
            (Op::Gather(op), &[x, indices]) if is_touched(node) => {
                Some(gather(b, op, x, indices, func.shape(node.results[0]))?)
            }
            (Op::Scatter(op), &[x, indices, update]) if is_touched(node) => scatter(b, op, [x, indices, update])?,
            (Op::Binary(BinaryOp::Add), &[x, y]) => add_window(b, x, y).or_else(|| add_window(b, y, x)).transpose()?,
            _ => None,
        };
        Ok(result.map(|result| [result][..].into()))
    });
    rewritten?.without_dead_nodes().map(Some)
}

fn may_be_unstored(op: &Op) -> bool {
    op.is_elementwise() || matches!(op, Op::Broadcast(_) | Op::Iota(_) | Op::Slice(_))
}

/// The node that defines a value, if it could as well run here.
pub fn producer(b: &Builder, value: Value) -> Option<&Node> {
    b.producer(value).filter(|node| node.after.is_empty() && node.info.placement == b.info().placement)
}

/// Whether a part of the value can be had without the whole, which no loop carries since it costs nothing on a TPU.
fn is_unstored(b: &Builder, x: Value, depth: usize) -> bool {
    producer(b, x).is_some_and(|node| match &node.op {
        Op::Broadcast(_) => true,
        Op::Iota(iota) => !iota.shape.element.is_complex(),
        Op::Slice(slice) => slice.dims.iter().all(|dim| dim.stride == 1),
        op => op.is_elementwise() && depth > 0 && node.operands.iter().all(|&it| is_unstored(b, it, depth - 1)),
    })
}

/// A dynamic slice, taken before the ops that lead to `x` where that spares storing it.
fn slice(b: &mut Builder, x: Value, sizes: &[usize], starts: &[Value]) -> Result<Value> {
    let whole = b.shape(x).clone();
    if whole.dims[..] == *sizes {
        return Ok(x);
    }
    let Some(Node { op, operands, .. }) = producer(b, x).filter(|_| is_unstored(b, x, MAX_DEPTH)).cloned() else {
        return b.add1(DynamicSlice { sizes: sizes.into() }, &[&[x], starts].concat());
    };
    let clamped = |b: &mut Builder, axis: usize| clamped(b, starts[axis], whole.dims[axis] - sizes[axis]);
    match op {
        Op::Broadcast(broadcast) => {
            let size = |(&axis, &own): (&usize, &usize)| sizes[axis].min(own);
            let own_sizes: Dims = broadcast.axes.iter().zip(&b.shape(operands[0]).dims).map(size).collect();
            let own_starts: Values = broadcast.axes.iter().map(|&axis| starts[axis]).collect();
            let part = slice(b, operands[0], &own_sizes, &own_starts)?;
            b.broadcast(part, sizes, &broadcast.axes)
        }
        Op::Iota(iota) => {
            let (first, steps) =
                (clamped(b, iota.axis)?, b.iota(ArrayShape::new(ElementType::S64, sizes.iter().copied()), iota.axis)?);
            let first = b.broadcast_scalar(first, sizes)?;
            let indices = b.binary(BinaryOp::Add, first, steps)?;
            b.convert(indices, whole.element)
        }
        Op::Slice(outer) => {
            let moved = |axis: usize| {
                let (start, offset) = (clamped(b, axis)?, b.constant(outer.dims[axis].start as i64)?);
                b.binary(BinaryOp::Add, start, offset)
            };
            let starts = (0..sizes.len()).map(moved).collect::<Result<Values>>()?;
            slice(b, operands[0], sizes, &starts)
        }
        op => {
            let parts = operands.iter().map(|&operand| slice(b, operand, sizes, starts)).collect::<Result<Values>>()?;
            b.add1(op, &parts)
        }
    }
}

/// An index of any type as an s64 from 0 to `most`.
fn clamped(b: &mut Builder, mut index: Value, most: usize) -> Result<Value> {
    if b.shape(index).element.kind() == Kind::Unsigned {
        let (wide, most) = (b.convert(index, ElementType::U64)?, b.constant(most as u64)?);
        index = b.binary(BinaryOp::Min, wide, most)?;
    }
    let (least, index, most) = (b.constant(0i64)?, b.convert(index, ElementType::S64)?, b.constant(most as i64)?);
    b.clamp(least, index, most)
}

/// `x + y` as an update of `x`, if `y` is zero outside of one window, as the gradient of a slice is. Like XLA, this takes
/// adding zero to change nothing.
fn add_window(b: &mut Builder, x: Value, y: Value) -> Option<Result<Value>> {
    let operands = producer(b, y).filter(|node| matches!(node.op, Op::DynamicUpdateSlice(_)))?.operands.clone();
    let splat = producer(b, operands[0]).filter(|node| matches!(node.op, Op::Broadcast(_)))?.operands[0];
    let is_zero = matches!(&producer(b, splat)?.op, Op::Constant(constant) if constant.0.is_zero());
    let (update, starts) = (operands[1], &operands[2..]);
    is_zero.then(|| {
        let current = slice(b, x, &b.shape(update).dims.clone(), starts)?;
        let sum = b.binary(BinaryOp::Add, current, update)?;
        b.add1(DynamicUpdateSlice, &[&[x, sum], starts].concat())
    })
}

fn is_one_window(dims: &IndexDims, indices: &ArrayShape) -> bool {
    dims.position_pairs(indices.rank()).all(|(axis, _)| indices.dims[axis] == 1)
}

/// Where the one window starts along each axis.
fn starts(b: &mut Builder, dims: &IndexDims, rank: usize, indices: Value) -> Result<Values> {
    let (vector, zero) = (b.reshape(indices, &[dims.indexed_axes.len()])?, b.constant(0)?);
    let mut starts = Values::from_elem(zero, rank);
    for (entry, &axis) in dims.indexed_axes.iter().enumerate() {
        let start = b.slice_axis(vector, 0, entry..entry + 1)?;
        starts[axis] = b.reshape(start, &[])?;
    }
    Ok(starts)
}

fn gather(b: &mut Builder, op: &Gather, x: Value, indices: Value, result: &ArrayShape) -> Result<Value> {
    let starts = starts(b, &op.dims, op.slice_sizes.len(), indices)?;
    let window = slice(b, x, &op.slice_sizes, &starts)?;
    b.reshape(window, &result.dims)
}

/// `None` unless the combiner assigns or is one op.
fn scatter(b: &mut Builder, op: &Scatter, [x, indices, update]: [Value; 3]) -> Result<Option<Value>> {
    let (whole, combine) = (b.shape(x).dims.clone(), op.combine.as_binary());
    if combine.is_none() && (op.combine.results() != &op.combine.parameters()[1..] || op.combine.has_effects()) {
        return Ok(None);
    }
    let mut sizes = Dims::from_elem(1, whole.len());
    op.dims.window_pairs(whole.len()).for_each(|(axis, along)| sizes[axis] = b.shape(update).dims[along]);
    let starts = starts(b, &op.dims, whole.len(), indices)?;
    let (current, mut next) = (slice(b, x, &sizes, &starts)?, b.reshape(update, &sizes)?);
    if let Some(op) = combine {
        next = b.binary(op, current, next)?;
    }
    // A window that does not fit is dropped. As an unsigned number, a negative start does not fit either.
    for &axis in &op.dims.indexed_axes {
        let start = b.convert(starts[axis], ElementType::U64)?;
        let last = b.constant((whole[axis] - sizes[axis]) as u64)?;
        let fits = b.compare(Direction::Le, start, last)?;
        let fits = b.broadcast_scalar(fits, &sizes)?;
        next = b.select(fits, next, current)?;
    }
    b.add1(DynamicUpdateSlice, &[&[x, next], &starts[..]].concat()).map(Some)
}
