//! Turns the part of a gather's or a scatter's indices that only counts along an axis into a batching dimension.
//!
//! `x[arange(n), i]` is written with such indices. As a batching dimension, that axis can stay sharded.

use std::sync::Arc;

use simtpu_ir::{Builder, Concatenate, Direction, Func, IndexDims, Node, Op, RegionKind, Value, Values, While};
use simtpu_status::Result;

/// By value, the axis along which each element is its own position, if there is one.
type Counters = Vec<Option<usize>>;

pub fn batch_indices(main: &Arc<Func>) -> Result<Arc<Func>> {
    within(main, &[])
}

/// `arguments` has an entry for each parameter that is known to count.
fn within(func: &Arc<Func>, arguments: &[Option<usize>]) -> Result<Arc<Func>> {
    if !func.any_node(|node| matches!(node.op, Op::Gather(_) | Op::Scatter(_))) {
        return Ok(func.clone());
    }
    let mut counters = vec![None; func.value_count()];
    func.parameters().iter().zip(arguments).for_each(|(parameter, &axis)| counters[parameter.index()] = axis);
    let (mut translated, mut is_changed) = (vec![None; func.value_count()], false);
    let rewritten = func.rewrite(|b, node, operands| {
        node.operands.iter().zip(operands).for_each(|(old, &new)| translated[old.index()] = Some(new));
        if let Op::OptimizationBarrier(_) = node.op {
            node.results
                .iter()
                .zip(&node.operands)
                .for_each(|(to, from)| counters[to.index()] = counters[from.index()]);
        } else if let [result] = node.results[..] {
            counters[result.index()] = counted_axis(func, node, &counters);
        }
        let mut op = match &node.op {
            Op::While(While { condition, body }) => {
                let constant = |(at, operand): (usize, &Value)| {
                    counters[operand.index()].filter(|_| body.parameters()[at] == body.results()[at])
                };
                let body = within(body, &Vec::from_iter(node.operands.iter().enumerate().map(constant)))?;
                While { condition: condition.clone(), body }.into()
            }
            op if op.region_kind() == Some(RegionKind::Arrays) => op.map_regions(|region| within(region, &[]))?,
            Op::Gather(_) | Op::Scatter(_) => node.op.clone(),
            _ => return Ok(None),
        };
        let mut operands = Values::from(operands);
        let indexed = match &mut op {
            Op::Gather(gather) => Some((&mut gather.dims, 1)),
            Op::Scatter(scatter) => Some((&mut scatter.dims, node.results.len())),
            _ => None,
        };
        if let Some((dims, at)) = indexed
            && let Some(indices) = batch(b, func, node, at, dims, &counters, &translated)?
        {
            (operands[at], is_changed) = (indices, true);
        }
        b.add(op, &operands).map(Some)
    })?;
    Ok(Arc::new(if is_changed { rewritten.without_dead_nodes()? } else { rewritten }))
}

/// Moves the counting parts of the operand `at` into `dims`, and gives the indices that are left.
fn batch(
    b: &mut Builder,
    func: &Func,
    node: &Node,
    at: usize,
    dims: &mut IndexDims,
    counters: &Counters,
    translated: &[Option<Value>],
) -> Result<Option<Value>> {
    let (array, indices, axis) = (func.shape(node.operands[0]), func.shape(node.operands[at]), dims.index_vector_axis);
    let is_joined = |joined: &&Node| {
        joined.op == Op::Concatenate(Concatenate { axis })
            && joined.operands.iter().all(|&part| func.shape(part).dims[axis] == 1)
    };
    let Some(parts) = func.producer(node.operands[at]).filter(is_joined).map(|joined| &joined.operands) else {
        return Ok(None);
    };
    let (mut kept, mut batches) =
        (Values::new(), Vec::from_iter(dims.operand_batch_axes.iter().copied().zip(dims.indices_batch_axes.clone())));
    for (position, (part, indexed)) in parts.iter().zip(std::mem::take(&mut dims.indexed_axes)).enumerate() {
        let is_batch = |&along: &usize| {
            along != axis
                && indices.dims[along] == array.dims[indexed]
                && dims.collapsed_axes.contains(&indexed)
                && batches.iter().all(|batch| batch.1 != along)
                && (!kept.is_empty() || position + 1 < parts.len())
        };
        if let Some(along) = counters[part.index()].filter(is_batch) {
            dims.collapsed_axes.retain(|&mut collapsed| collapsed != indexed);
            batches.push((indexed, along));
        } else {
            dims.indexed_axes.push(indexed);
            kept.extend(translated[part.index()]);
        }
    }
    batches.sort_unstable();
    (dims.operand_batch_axes, dims.indices_batch_axes) = batches.into_iter().unzip();
    (kept.len() < parts.len()).then(|| b.add1(Concatenate { axis }, &kept)).transpose()
}

fn counted_axis(func: &Func, node: &Node, counters: &Counters) -> Option<usize> {
    let shape = func.shape(node.results[0]);
    let of_operand = |at: usize| Some((counters[node.operands[at].index()]?, &func.shape(node.operands[at]).dims));
    let axis = match &node.op {
        Op::Iota(iota) => iota.axis,
        Op::Constant(op) if op.0.scalars().zip(0..).all(|(value, position)| value.to_i128() == position) => {
            shape.dims.iter().position(|&size| size == shape.element_count())?
        }
        Op::Convert(_) | Op::ShardingConstraint(_) => of_operand(0)?.0,
        Op::Broadcast(op) => {
            of_operand(0).and_then(|(axis, dims)| Some(op.axes[axis]).filter(|&to| op.dims[to] == dims[axis]))?
        }
        Op::Reshape(_) => {
            let (axis, dims) = of_operand(0)?;
            let span = |dims: &[usize], axis: usize| (dims[..axis].iter().product::<usize>(), dims[axis]);
            (0..shape.rank()).find(|&to| span(&shape.dims, to) == span(dims, axis))?
        }
        // How negative indices are wrapped round, of which a counter has none.
        Op::Select(_) if is_zero(func, node.operands[0]) => of_operand(2)?.0,
        Op::Select(_) => {
            let test = func.producer(node.operands[0])?;
            let is_below = matches!(test.op, Op::Compare(op) if op.direction == Direction::Lt);
            (is_below && test.operands[0] == node.operands[2] && is_zero(func, test.operands[1]))
                .then_some(of_operand(2)?.0)?
        }
        _ => return None,
    };
    shape.element.integer_range().filter(|&(_, most)| shape.dims[axis] as i128 <= most).map(|_| axis)
}

fn is_zero(func: &Func, value: Value) -> bool {
    match func.producer(value) {
        Some(Node { op: Op::Broadcast(_), operands, .. }) => is_zero(func, operands[0]),
        _ => func.as_constant(value).is_some_and(|constant| constant.is_zero()),
    }
}
