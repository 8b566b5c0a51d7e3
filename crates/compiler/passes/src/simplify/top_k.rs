//! The first few elements of a sort as a top-k, which is how PyTorch/XLA writes `topk`.

use simtpu_array::ElementType;
use simtpu_ir::{Direction, Func, Op, Slice, TopK, Value};
use simtpu_status::Result;

use super::Simplifier;

/// A top-k pays for rows of this length or more, that keep at most a quarter.
const MIN_ROW: usize = 64;

impl Simplifier<'_> {
    pub(super) fn top_k(&mut self, sorted: Value, slice: &Slice) -> Result<Option<Value>> {
        let Some((x, top_k, result)) = self.as_top_k(sorted, slice) else { return Ok(None) };
        let first = self.add(top_k.into(), &[x])?[result];
        self.add1(slice.clone(), &[first]).map(Some)
    }

    /// The operand, the op, and which of its results holds the slice.
    fn as_top_k(&self, sorted: Value, slice: &Slice) -> Option<(Value, TopK, usize)> {
        let node = self.producer(sorted)?;
        let Op::Sort(sort) = &node.op else { return None };
        let (x, dims, k) = (node.operands[0], &self.b.shape(sorted).dims, slice.dims[sort.axis].limit);
        let result = node.results.iter().position(|&result| result == sorted)?;
        let is_position = || {
            matches!(self.producer(node.operands[result]).map(|node| &node.op),
                Some(Op::Iota(iota)) if iota.axis == sort.axis && iota.shape.element == ElementType::S32)
        };
        let suits = sort.axis + 1 == dims.len() && k > 0 && dims[sort.axis] >= MIN_ROW.max(4 * k);
        let largest = is_descending(&sort.comparator).filter(|_| suits && (result == 0 || is_position()))?;
        Some((x, TopK { k, largest }, result.min(1)))
    }
}

/// `None` unless it orders by the first operand alone, in the total order.
fn is_descending(comparator: &Func) -> Option<bool> {
    let (node, keys) = (comparator.producer(comparator.results()[0])?, &comparator.parameters()[..2]);
    let (Op::Compare(compare), element) = (&node.op, comparator.shape(keys[0]).element) else { return None };
    let is_total = element.is_integer() || element.is_float() && compare.total_order;
    let is_strict = matches!(compare.direction, Direction::Gt | Direction::Lt);
    (node.operands[..] == *keys && is_total && is_strict).then_some(compare.direction == Direction::Gt)
}
