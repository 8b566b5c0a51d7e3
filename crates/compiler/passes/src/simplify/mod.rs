//! Removes work whose result is known, shared or unused: constant folding, algebraic rules, CSE and DCE in one sweep.
//!
//! No rule changes a value under either numerics. So float arithmetic on unknown values is left alone: even `x * 1`
//! flushes a subnormal.

mod algebra;
mod combiners;
mod constants;
mod loops;
mod movement;
mod top_k;

use rustc_hash::FxHashMap;
use simtpu_array::{Array, ArrayShape, ElementType};
use simtpu_ir::{
    Broadcast, Builder, Conditional, Constant, Func, Node, Op, Placement, RegionCache, Reshape, Value, Values,
};
use simtpu_status::Result;

/// The function without dead code, common subexpressions, needless movement and idle loop state, at any depth and in
/// its kernels.
///
/// It expects static shapes. A node with a sharding or a control edge stays as it is.
pub fn simplify(func: &Func) -> Result<Func> {
    simplify_region(&mut RegionCache::default(), func)
}

fn simplify_region(regions: &mut RegionCache, func: &Func) -> Result<Func> {
    let mut b = Builder::like(func)?;
    let parameters = b.parameters().to_vec();
    let results = Simplifier { b: &mut b, cse: &mut CseTable::default(), regions }.splice(func, &parameters)?;
    b.finish(&results).without_dead_nodes()
}

/// The results of the pure nodes that have been added.
type CseTable = FxHashMap<(Op, Values, Placement), Values>;

/// Adds ops in their simplest form.
struct Simplifier<'a> {
    b: &'a mut Builder,
    cse: &'a mut CseTable,
    regions: &'a mut RegionCache,
}

impl Simplifier<'_> {
    /// Adds the nodes of `func`, applied to `arguments`, and returns its results.
    fn splice(&mut self, func: &Func, arguments: &[Value]) -> Result<Values> {
        let (live, mut uses) = (func.live_nodes(), vec![0u32; func.value_count()]);
        let live_nodes = func.nodes().iter().zip(&live).filter(|(_, live)| **live);
        let live_operands = live_nodes.flat_map(|(node, _)| &node.operands);
        live_operands.chain(func.results()).for_each(|value| uses[value.index()] += 1);

        let mut live = live.into_iter();
        self.b.splice(func, arguments, |b, node, operands| {
            if live.next() == Some(false) {
                return Ok(None);
            }
            Simplifier { b, cse: self.cse, regions: self.regions }.node(func, node, operands, &uses).map(Some)
        })
    }

    fn node(&mut self, func: &Func, node: &Node, operands: &[Value], uses: &[u32]) -> Result<Values> {
        let pinned = !node.after.is_empty() || node.results.iter().any(|&result| func.sharding(result).is_some());
        match &node.op {
            Op::While(op) if !pinned => {
                let used: Vec<bool> = node.results.iter().map(|result| uses[result.index()] > 0).collect();
                return self.while_loop(op, operands, &used);
            }
            Op::Conditional(op) if !pinned && node.info.placement == Placement::Device => {
                if let Some(branch) = self.known_branch(op, operands[0]) {
                    return self.splice(&op.branches[branch], &operands[op.arguments(branch)]);
                }
            }
            Op::Transpose(op) if !pinned && uses[node.operands[0].index()] == 1 => {
                let is_dot = matches!(func.producer(node.operands[0]), Some(Node { op: Op::Dot(_), .. }));
                if is_dot && let Some(swapped) = self.swapped_dot(op, operands[0])? {
                    return Ok([swapped][..].into());
                }
            }
            _ => {}
        }
        let op = self.regions.rewrite_op(&node.op, |regions, region, _| simplify_region(regions, region))?;
        if pinned { self.b.add(op, operands) } else { self.add(op, operands) }
    }

    fn known_branch(&self, op: &Conditional, selector: Value) -> Option<usize> {
        let (selector, last) = (self.splat(selector)?, op.branches.len() - 1);
        let index = selector.get(0).to_i128();
        let index = if selector.element() == ElementType::Pred { 1 - index } else { index };
        Some(usize::try_from(index).map_or(last, |index| index.min(last)))
    }

    fn add(&mut self, op: Op, operands: &[Value]) -> Result<Values> {
        if !op.is_pure() {
            return self.b.add(op, operands);
        }
        let key = (op, Values::from(operands), self.b.info().placement);
        if let Some(results) = self.cse.get(&key) {
            return Ok(results.clone());
        }
        let results = match self.rewritten(&key.0, operands)? {
            Some(result) => [result][..].into(),
            None => self.b.add(key.0.clone(), operands)?,
        };
        self.cse.insert(key, results.clone());
        Ok(results)
    }

    fn add1(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        Ok(self.add(op.into(), operands)?[0])
    }

    /// The one result of the op, if a rule finds a simpler way to it.
    fn rewritten(&mut self, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
        match op {
            Op::Constant(Constant(array)) if array.shape().element_count() > 1 && array.is_splat() => {
                let element = array.element();
                let scalar = Array::from_bytes(ArrayShape::scalar(element), &array.bytes()[..element.size()])?;
                self.add_splat(scalar, array.dims()).map(Some)
            }
            Op::Dot(dot) => self.dot(dot, [operands[0], operands[1]]),
            Op::Reduce(reduce) if operands.len() == 2 => self.reduce(reduce, operands[0], operands[1]),
            Op::Scatter(scatter) if operands.len() == 3 => {
                self.scatter(scatter, [operands[0], operands[1], operands[2]])
            }
            _ if op.is_elementwise() => self.elementwise(op, operands),
            _ => self.movement(op, operands),
        }
    }

    fn add_splat(&mut self, scalar: Array, dims: &[usize]) -> Result<Value> {
        let scalar = self.add1(Constant(scalar), &[])?;
        self.broadcast(scalar, dims, &[])
    }

    fn broadcast(&mut self, x: Value, dims: &[usize], axes: &[usize]) -> Result<Value> {
        self.add1(Broadcast { dims: dims.into(), axes: axes.into() }, &[x])
    }

    fn reshape(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        self.add1(Reshape { dims: dims.into() }, &[x])
    }

    /// The node that defines a value, if rules may look through it.
    fn producer(&self, value: Value) -> Option<&Node> {
        let node = self.b.producer(value)?;
        let is_plain = self.b.sharding(value).is_none() && node.after.is_empty();
        (is_plain && node.info.placement == self.b.info().placement).then_some(node)
    }

    /// The broadcast that defines a value, and its operand.
    fn as_broadcast(&self, value: Value) -> Option<(&Broadcast, Value)> {
        let node = self.producer(value)?;
        if let Op::Broadcast(broadcast) = &node.op { Some((broadcast, node.operands[0])) } else { None }
    }

    /// The constant scalar that every element of a value is.
    fn splat(&self, value: Value) -> Option<&Array> {
        let scalar = self.as_broadcast(value).map_or(value, |(_, operand)| operand);
        self.constant(scalar).filter(|constant| constant.dims().is_empty())
    }
}
