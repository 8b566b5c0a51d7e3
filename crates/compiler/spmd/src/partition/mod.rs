//! The partitioner: from a program in global shapes and its [`ShardingPlan`], to the one program that every partition runs.

mod by_hand;
mod choose;
mod control;
mod emitter;
mod halo;
mod indexing;
mod local;
mod ragged;
mod reduce;
mod reshard;
mod roll;
mod source;
mod terms;
mod transfer;

use std::sync::Arc;

use simtpu_array::ArrayShape;
use simtpu_ir::{Func, Node, Op, Value, Values, any_op};
use simtpu_status::{Result, unsupported};
use smallvec::SmallVec;

use self::emitter::ShardBuilder;
use self::reshard::Shard;
use crate::inspect::{self, Inspection};
use crate::propagate::{FuncSlots, ShardingPlan};
use crate::rule::is_source;
use crate::split::Split;

pub fn partition(main: &Func, plan: &ShardingPlan) -> Result<(Arc<Func>, Vec<Inspection>)> {
    let mut e = ShardBuilder::new(&plan.numberings, plan.longest_dimension());
    let partitioner = Partitioner::new(main, &plan.main, plan);
    let per_core = e.function(main.name().clone(), partitioner.parameter_shapes(), |e, parameters| {
        let parameters = transfer::share_pinned_parameters(e, main, parameters)?;
        let arguments = partitioner.as_planned(main.parameters(), &parameters);
        partitioner.run(e, arguments, plan.results())
    })?;
    Ok((per_core, e.eraser.inspections))
}

/// The partitioning of one use of a function.
struct Partitioner<'a> {
    func: &'a Func,
    scope: &'a FuncSlots,
    plan: &'a ShardingPlan,
    /// By value: each split of it that has been made, from the planned one on.
    shards: Vec<SmallVec<[Shard; 1]>>,
    use_counts: Vec<u32>,
}

impl<'a> Partitioner<'a> {
    fn new(func: &'a Func, scope: &'a FuncSlots, plan: &'a ShardingPlan) -> Self {
        Self { func, scope, plan, shards: vec![SmallVec::new(); func.value_count()], use_counts: func.use_counts() }
    }

    /// Emits the function, and returns its results in these splits.
    fn run<'s>(
        mut self,
        e: &mut ShardBuilder,
        arguments: Vec<Shard>,
        results: impl Iterator<Item = &'s Split>,
    ) -> Result<Values> {
        let func = self.func;
        self.define(e, func.parameters(), arguments)?;
        for (index, node) in func.nodes().iter().enumerate().filter(|(_, node)| !is_source(func, node)) {
            e.set_info(node.info.clone());
            let results = self.node(e, index, node)?;
            self.define(e, &node.results, results)?;
            if let (Op::ShardingConstraint(_), &[x], &[result]) = (&node.op, &node.operands[..], &node.results[..]) {
                // As in XLA, a reader that wants the array as it was before needs no reshard, there or back.
                let earlier = self.shards[x.index()].iter().filter(|shard| shard.split.unreduced.is_empty());
                let earlier: Vec<_> = earlier.cloned().collect();
                self.shards[result.index()].extend(earlier);
            }
        }
        self.get_all(e, func.results(), results)
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn node(&mut self, e: &mut ShardBuilder, index: usize, node: &Node) -> Result<Vec<Shard>> {
        let scope = self.scope;
        if let Some(how) = scope.by_hand.get(&index) {
            return self.by_hand(e, node, how);
        }
        if let Some(rolled) = self.roll(e, node)? {
            return Ok(vec![rolled]);
        }
        if let Some(config) = inspect::request(node) {
            let split = self.split(node.operands[0]);
            let sharding = Arc::new(split.to_sharding(e.numberings)?);
            e.eraser.inspections.push(Inspection { config: config.to_vec(), sharding });
            return Ok(vec![Shard { value: self.get(e, node.operands[0], split)?, split: split.clone() }]);
        }
        match &node.op {
            Op::While(op) => self.while_loop(e, node, op, scope.regions(index)),
            Op::Conditional(op) => self.conditional(e, node, op, scope.regions(index)),
            Op::Call(_) | Op::Fusion(_) => self.call(e, node, &scope.regions(index)[0]),
            Op::ManualComputation(op) => self.manual(e, node, &op.body, &scope.regions(index)[0]),
            any_op! { transfer } => self.transfer(e, node),
            Op::ShardingConstraint(_) | Op::ShardingGroup(_) | Op::OptimizationBarrier(_) => {
                let mut values = self.get_all(e, &node.operands, self.splits(&node.results))?;
                if let Op::OptimizationBarrier(barrier) = node.op {
                    values = self.add(e, node, barrier, &values)?;
                }
                Ok(self.as_planned(&node.results, &values))
            }
            Op::PartitionId(_) if e.manual.is_empty() && !e.numberings.is_empty() => Err(unsupported!(
                "{node} has no one value in a program of global arrays: use it in a manual region, such as shard_map"
            )),
            any_op! {
                Constant | Iota | AllocateBuffer | ReplicaId | PartitionId | Rng | RngBitGenerator | elementwise
                | BitcastConvert | Map | movement | DynamicSlice | DynamicUpdateSlice | Gather | Scatter | Reduce
                | ReduceWindow | SelectAndScatter | Sort | TopK | contraction | linear_algebra | CustomCall
                | Pallas | Effect | AfterAll | HostCopy | collective | dynamic_size
            } => match self.on_partial_sums(e, node)? {
                Some(result) => Ok(vec![result]),
                None => self.by_factors(e, node),
            },
        }
    }

    /// Adds the op that stands for `node`, with that node's control edges.
    fn add(&self, e: &mut ShardBuilder, node: &Node, op: impl Into<Op>, operands: &[Value]) -> Result<Values> {
        e.set_after(node.after.iter().filter_map(|value| Some(self.shards[value.index()].first()?.value)));
        e.add(op, operands)
    }

    fn split(&self, value: Value) -> &'a Split {
        self.plan.split(self.scope, value)
    }

    fn splits<'v>(&self, values: &'v [Value]) -> impl Iterator<Item = &'a Split> + use<'a, 'v> {
        let (plan, scope) = (self.plan, self.scope);
        values.iter().map(move |&value| plan.split(scope, value))
    }

    fn parameter_shapes(&self) -> Vec<ArrayShape> {
        self.func.parameters().iter().map(|&value| self.split(value).shard_shape(self.func.shape(value))).collect()
    }

    /// `local` as the shards that the plan has for `values`.
    fn as_planned(&self, values: &[Value], local: &[Value]) -> Vec<Shard> {
        local.iter().zip(self.splits(values)).map(|(&value, split)| Shard { value, split: split.clone() }).collect()
    }

    fn define(&mut self, e: &mut ShardBuilder, values: &[Value], shards: Vec<Shard>) -> Result<()> {
        for (&value, shard) in values.iter().zip(shards) {
            let split = self.split(value);
            if shard.split != *split {
                let planned = e.reshard(&shard, &self.func.shape(value).dims, split)?;
                self.shards[value.index()].push(Shard { value: planned, split: split.clone() });
            }
            self.shards[value.index()].push(shard);
        }
        Ok(())
    }

    /// The node that makes `value`, if it can make any split of it.
    fn source(&self, value: Value) -> Option<&'a Node> {
        self.func.producer(value).filter(|node| is_source(self.func, node))
    }

    /// This partition's shard of `value` under `split`. Each is made only once.
    fn get(&mut self, e: &mut ShardBuilder, value: Value, split: &Split) -> Result<Value> {
        let shards = &self.shards[value.index()];
        if let Some(shard) = shards.iter().find(|shard| shard.split == *split) {
            return Ok(shard.value);
        }
        let local = match self.source(value) {
            Some(node) => self.make(e, node, split)?,
            None => e.reshard(&shards[0], &self.func.shape(value).dims, split)?,
        };
        self.shards[value.index()].push(Shard { value: local, split: split.clone() });
        Ok(local)
    }

    fn get_whole(&mut self, e: &mut ShardBuilder, value: Value) -> Result<Value> {
        self.get(e, value, &Split::whole(self.func.shape(value).rank()))
    }

    fn get_all<'s>(
        &mut self,
        e: &mut ShardBuilder,
        values: &[Value],
        splits: impl Iterator<Item = &'s Split>,
    ) -> Result<Values> {
        values.iter().zip(splits).map(|(&value, split)| self.get(e, value, split)).collect()
    }
}
