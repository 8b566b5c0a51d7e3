//! A roll along a split axis, which is the end of an array joined to its beginning. However far it goes, each shard of
//! the result comes from at most two shards.

use simtpu_ir::{BinaryOp, Concatenate, Func, Node, Op, PadDim, Value};
use simtpu_status::Result;

use super::Partitioner;
use super::emitter::ShardBuilder;
use super::reshard::Shard;
use crate::digits::count;

impl Partitioner<'_> {
    /// `None` unless the node is a roll of an array whose shards are even.
    pub fn roll(&mut self, e: &mut ShardBuilder, node: &Node) -> Result<Option<Shard>> {
        let Some(Roll { x, axis, first }) = Roll::of(self.func, node).filter(|roll| self.source(roll.x).is_none())
        else {
            return Ok(None);
        };
        let (split, size) = (self.split(x), self.func.shape(x).dims[axis]);
        let (digits, shards) = (&split.dims[axis], count(&split.dims[axis]));
        if shards == 1 || !split.unreduced.is_empty() || !size.is_multiple_of(shards) {
            return Ok(None);
        }
        let (own, shard) = (self.get(e, x, split)?, size / shards);
        let mut pieces = Vec::new();
        for (distance, range) in [(first / shard, first % shard..shard), (first / shard + 1, 0..first % shard)] {
            if !range.is_empty() {
                let piece = e.slice_axis(own, axis, range)?;
                let source = |own: usize| Some((own + distance) % shards);
                pieces.push(if distance.is_multiple_of(shards) { piece } else { e.fetch(piece, digits, source)? });
            }
        }
        let mut value = self.add(e, node, Concatenate { axis }, &pieces)?[0];
        if let Op::Binary(op) = node.op {
            // The padding makes a negative zero positive.
            let zeros = e.filled_like(value, 0)?;
            value = e.binary(op, value, zeros)?;
        }
        Ok(Some(Shard { value, split: split.clone() }))
    }
}

struct Roll {
    x: Value,
    axis: usize,
    /// The position of `x` that comes first.
    first: usize,
}

impl Roll {
    fn of(func: &Func, node: &Node) -> Option<Self> {
        let [left, right] = node.operands[..] else { return None };
        match node.op {
            Op::Concatenate(Concatenate { axis }) => Self::joining(func, axis, [left, right]),
            // The gradient of a roll pads each of its two pieces, and adds them.
            Op::Binary(BinaryOp::Add) => {
                let mut pieces = [padded(func, left)?, padded(func, right)?];
                pieces.sort_by_key(|(_, _, dim)| dim.low);
                let [(end, axis, first), (beginning, other, second)] = pieces;
                let len = |piece: Value| func.shape(piece).dims[axis] as i64;
                let abut = axis == other && (first.low, second.low, second.high) == (0, len(end), 0);
                Self::joining(func, axis, [end, beginning]).filter(|_| abut)
            }
            _ => None,
        }
    }

    fn joining(func: &Func, axis: usize, [end, beginning]: [Value; 2]) -> Option<Self> {
        let piece = |value: Value| {
            let slice = func.producer(value)?;
            let (Op::Slice(op), x) = (&slice.op, *slice.operands.first()?) else { return None };
            let range = op.dims[axis].start..op.dims[axis].limit;
            (op.dims[axis].stride == 1 && *func.shape(value) == func.shape(x).with_dim(axis, range.len()))
                .then_some((x, range))
        };
        let ((x, end), (y, beginning)) = (piece(end)?, piece(beginning)?);
        let is_whole = x == y && beginning == (0..end.start) && end.end == func.shape(x).dims[axis];
        (is_whole && !end.is_empty()).then_some(Self { x, axis, first: end.start })
    }
}

/// The array that `value` is with zeros before or after it along one axis, that axis, and its padding.
fn padded(func: &Func, value: Value) -> Option<(Value, usize, PadDim)> {
    let Node { op: Op::Pad(op), operands, .. } = func.producer(value)? else { return None };
    let is_zero = func.as_constant(operands[1])?.is_zero();
    let mut changed = op.dims.iter().copied().enumerate().filter(|&(_, dim)| dim != PadDim::default());
    let (axis, dim) = changed.next()?;
    (is_zero && dim.interior == 0 && changed.next().is_none()).then_some((operands[0], axis, dim))
}
