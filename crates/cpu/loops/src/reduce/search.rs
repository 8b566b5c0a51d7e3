//! Argmax and argmin of rows, which arrive as a reduction of values together with an iota.

use bytemuck::cast_slice;
use fearless_simd::i32x16;
use fearless_simd::prelude::*;
use simtpu_array::{Array, ArrayShape, ElementType, Scalar};
use simtpu_ir::{BinaryOp, Compare, Func, Op, Unary, UnaryOp, Value};
use simtpu_status::Result;
use simtpu_support::{Threads, vectorized, with_simd};

use super::pass::{Pass, PassInput, Reader};
use crate::Region;
use crate::interpreter::BLOCK;
use crate::lane::Lane;

/// Small arrays of short rows are left to their combiner, which a hot loop can compile.
const MIN_LONG_ROW: usize = 32;
const MIN_ELEMENTS: usize = 4097;
const VECTOR: usize = 16;

/// A key is greater for a better element. A vector may start at any of a block's.
type Keys = [i32; BLOCK + VECTOR];

/// Finds in each row the first NaN, or else the first of its greatest or least elements.
pub struct Search {
    greatest: bool,
    lane: Lane,
    /// Whether the combiner agrees about NaNs. That of TensorFlow and PyTorch/XLA takes whatever follows one.
    pub covers_nans: bool,
}

impl Search {
    /// The search that a reduction of `arrays` along `axes` amounts to, if any.
    pub fn recognize(func: &Func, arrays: &[Value], axes: &[usize], combine: &Func, region: &Region) -> Option<Self> {
        let (&[values, indices], &[axis]) = (arrays, axes) else { return None };
        let (shape, index_type) = (func.shape(values), func.shape(indices).element);
        let is_ordinary = matches!(shape.element, ElementType::F32 | ElementType::BF16 | ElementType::F16)
            || shape.element.is_integer() && (8..=32).contains(&shape.element.bits());
        let fits = is_ordinary
            && index_type.integer_range()?.1 >= shape.dims[axis] as i128
            && (shape.dims[axis] >= MIN_LONG_ROW || shape.dims[axis] > 1 && shape.element_count() >= MIN_ELEMENTS)
            && shape.dims[axis + 1..].iter().all(|&size| size == 1)
            && counts_along(func, indices) == Some(axis)
            && combine.nodes().iter().all(|node| only_compares(&node.op, combine.shape(node.results[0]).element));
        let agrees = |greatest, third| fits && picks(region, [shape.element, index_type], greatest, third);
        let greatest = [true, false].into_iter().find(|&greatest| agrees(greatest, 0.0))?;
        let covers_nans = shape.element.is_integer() || agrees(greatest, f32::NAN);
        Some(Self { greatest, lane: Lane::of(shape.element), covers_nans })
    }

    /// The elements found, in their lane type, and their positions, as u64.
    pub fn run(&self, Pass { outer, rows: len, .. }: Pass, lanes: PassInput, threads: &Threads) -> Result<[Array; 2]> {
        let mut values = Array::for_overwrite(ArrayShape::new(self.lane.element(), [outer]))?;
        let mut positions = Array::for_overwrite(ArrayShape::new(ElementType::U64, [outer]))?;
        let (chunk, at_once) = (Threads::chunk_len((len + VECTOR) * lanes.cost()), (BLOCK / len).max(1));
        let tasks = values.as_mut_slice().chunks_mut(chunk).zip(positions.as_mut_slice().chunks_mut(chunk));
        let scratch = || (Reader::new(lanes, size_of::<u32>()), [0; BLOCK + VECTOR]);
        threads.for_each_with(tasks.enumerate(), scratch, |(reader, keys), (task, (values, positions))| {
            let groups = values.chunks_mut(at_once).zip(positions.chunks_mut(at_once));
            for (row, (values, positions)) in (task * chunk..).step_by(at_once).zip(groups) {
                self.search_rows(reader, keys, [row * len, len], values, positions);
            }
        });
        Ok([values, positions])
    }

    /// Either the rows fit in one block, or there is only one.
    fn search_rows(
        &self,
        reader: &mut Reader,
        keys: &mut Keys,
        [start, len]: [usize; 2],
        values: &mut [u32],
        positions: &mut [u64],
    ) {
        let mut best = i32::MIN;
        for offset in (0..len).step_by(BLOCK) {
            let width = BLOCK.min(len - offset);
            let block: &[u32] = cast_slice(reader.read(start + offset, values.len() * width));
            self.write_keys(block, keys);
            with_simd!(simd => for (row, (value, position)) in values.iter_mut().zip(&mut *positions).enumerate() {
                let (key, at) = first_greatest(simd, &keys[row * width..], width);
                if offset == 0 || key > best {
                    (best, *value, *position) = (key, block[row * width + at], (offset + at) as u64);
                }
            });
        }
    }

    fn write_keys(&self, block: &[u32], keys: &mut Keys) {
        if self.lane != Lane::F32 {
            let flip = if self.lane == Lane::U32 { i32::MIN } else { 0 } ^ if self.greatest { 0 } else { !0 };
            return vectorized!(keys.iter_mut().zip(block).for_each(|(key, x)| *key = x.cast_signed() ^ flip));
        }
        let sign = if self.greatest { 1.0 } else { -1.0 };
        vectorized!(for (key, &x) in keys.iter_mut().zip(cast_slice::<_, f32>(block)) {
            // Adding zero makes the two zeros one, and flushes a subnormal if comparing would.
            let bits = (x * sign + 0.0).to_bits().cast_signed();
            *key = if x.is_nan() { i32::MAX } else { bits ^ (bits >> 31) & i32::MAX };
        });
    }
}

/// The greatest of the first `len` keys, and where it first comes. At least a vector of others follows them.
#[inline(always)]
fn first_greatest<S: Simd>(simd: S, keys: &[i32], len: usize) -> (i32, usize) {
    let vectors = &keys.as_chunks::<VECTOR>().0[..=len / VECTOR];
    let (numbers, rest) = (i32x16::load_array(simd, std::array::from_fn(|lane| lane as i32)), (len % VECTOR) as i32);
    let last = i32x16::load_array(simd, vectors[len / VECTOR]);
    let mut best = numbers.simd_lt(i32x16::splat(simd, rest)).select(last, i32x16::splat(simd, i32::MIN));
    for &vector in &vectors[..len / VECTOR] {
        best = best.max(i32x16::load_array(simd, vector));
    }
    let best = best.reduce_max();
    for (index, &vector) in vectors.iter().enumerate() {
        let matches = i32x16::load_array(simd, vector).simd_eq(i32x16::splat(simd, best)).to_bitmask();
        if matches != 0 {
            return (best, index * VECTOR + matches.trailing_zeros() as usize);
        }
    }
    unreachable!("the greatest key is one of them")
}

fn replaces(greatest: bool, earlier: f32, later: f32) -> bool {
    !earlier.is_nan() && (later.is_nan() || if greatest { later > earlier } else { later < earlier })
}

/// The axis along which a value is an iota.
fn counts_along(func: &Func, value: Value) -> Option<usize> {
    let node = func.producer(value)?;
    match (&node.op, node.operands.first().and_then(|&operand| func.producer(operand)).map(|node| &node.op)) {
        (Op::Iota(iota), _) => Some(iota.axis),
        (Op::Broadcast(broadcast), Some(Op::Iota(iota))) if iota.shape.dims[iota.axis] > 1 => {
            Some(broadcast.axes[iota.axis])
        }
        _ => None,
    }
}

/// A combiner of such ops depends only on how its arguments are ordered, so a few calls tell all that it does.
fn only_compares(op: &Op, result: ElementType) -> bool {
    match op {
        Op::Compare(Compare { total_order, .. }) => !total_order,
        Op::Select(_) | Op::Binary(BinaryOp::Max | BinaryOp::Min) => true,
        Op::Binary(BinaryOp::And | BinaryOp::Or) | Op::Unary(Unary { op: UnaryOp::Not, .. }) => {
            result == ElementType::Pred
        }
        _ => false,
    }
}

/// Whether the combiner picks what a search does, for every order of two numbers and a `third` value.
fn picks(region: &Region, [element, index_type]: [ElementType; 2], greatest: bool, third: f32) -> bool {
    let samples = [1.0, 2.0, third];
    let indices = [1, 2].map(|index| Array::scalar(index_type, Scalar::Int(index)));
    let mut evaluator = region.evaluator();
    samples.iter().flat_map(|&earlier| samples.map(|later| [earlier, later])).all(|pair| {
        let values = pair.map(|value| Array::scalar(element, Scalar::Float(value.into())));
        evaluator.run(&[values[0].bytes(), indices[0].bytes(), values[1].bytes(), indices[1].bytes()]);
        let winner = usize::from(replaces(greatest, pair[0], pair[1]));
        evaluator.result(0) == values[winner].bytes() && evaluator.result(1) == indices[winner].bytes()
    })
}
