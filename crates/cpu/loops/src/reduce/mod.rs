//! Reductions, with the elementwise work that feeds them.
//!
//! Neighbouring axes of one kind merge, and each run of reduced axes is then removed in turn, innermost first. The
//! initial value is used once, at the end, as the combiner's first argument.

mod fold;
mod pass;
mod search;
mod tree;

use std::sync::Arc;

use simtpu_array::{Array, ArrayShape, Numerics};
use simtpu_ir::{BinaryOp, Func, Node, Op};
use simtpu_status::{Result, internal};

use self::fold::Fold;
pub use self::fold::fold_row;
pub use self::pass::Pass;
use self::pass::PassInput;
use self::search::Search;
use crate::interpreter::LoopBody;
use crate::lane::Lane;
use crate::lower::{Emitter, Form, Lowering, on_predicates};
use crate::source::{InputSources, Origin};
use crate::sweep::ElementwiseLoop;
use crate::view::{View, fill};
use crate::{Region, convert};
use simtpu_support::Threads;

pub struct Reduction {
    elements: Reduced,
    initials: Vec<Origin>,
    combiner: Combiner,
    /// Innermost first. Empty if there are no elements.
    passes: Vec<Pass>,
    results: Vec<ArrayShape>,
    /// The same without its search, for when that finds a NaN which it does not cover.
    fallback: Option<Box<Self>>,
}

/// The arrays to reduce.
enum Reduced {
    Given(Vec<Origin>),
    Computed(Box<ElementwiseLoop>),
}

enum Combiner {
    /// One of the common operations, which accumulates in lanes.
    Fold {
        fold: Fold,
        op: BinaryOp,
        lane: Lane,
        /// From the initial value and the totals to the result.
        finish: Box<ElementwiseLoop>,
    },
    /// The region only takes in the initial values.
    Search(Search, Region),
    Region(Region),
}

/// Takes down the steps of a reduction, over numbered registers.
pub trait StepSink {
    fn register(&mut self, origin: Origin, operands: &[usize]) -> usize;

    fn map(
        &mut self,
        body: Arc<LoopBody>,
        sources: InputSources,
        operands: Vec<usize>,
        shapes: &[ArrayShape],
    ) -> Vec<usize>;

    fn fold(&mut self, pass: SmallPass, lanes: usize, totals: &ArrayShape) -> usize;

    fn sweep(&mut self, map: ElementwiseLoop, operands: Vec<usize>) -> Vec<usize> {
        self.map(map.body.into(), map.sweep.sources, operands, &map.sweep.shapes)
    }
}

/// A pass that runs on one thread.
pub struct SmallPass {
    fold: Arc<Fold>,
    pub op: BinaryOp,
    pub lane: Lane,
    pub pass: Pass,
}

impl SmallPass {
    /// Either slice may be longer than its lanes.
    pub fn run(&self, elements: &[u8], totals: &mut [u8]) {
        let totals = &mut totals[..self.pass.outer * self.pass.columns * self.lane.size()];
        self.pass.run_here(&self.fold, self.lane.size(), PassInput::Dense(elements), totals);
    }
}

impl Reduction {
    /// Whether it can be [taken apart](Self::into_steps), and has no more elements than this.
    pub fn is_small(&self, most: usize) -> bool {
        let is_short = |pass: &Pass| pass.segments() == 1 && pass.outer * pass.rows * pass.columns <= most;
        !matches!(self.combiner, Combiner::Search(..)) && !self.passes.is_empty() && self.passes.iter().all(is_short)
    }

    /// The body that computes its elements, if one does.
    pub fn body(&self) -> Option<&LoopBody> {
        if let Reduced::Computed(map) = &self.elements { Some(&map.body) } else { None }
    }

    /// Returns the registers of the results.
    pub fn into_steps(self, operands: &[usize], sink: &mut impl StepSink) -> Option<Vec<usize>> {
        let mut initials: Vec<_> = self.initials.into_iter().map(|it| sink.register(it, operands)).collect();
        let arrays = match self.elements {
            Reduced::Given(origins) => origins.into_iter().map(|it| sink.register(it, operands)).collect(),
            Reduced::Computed(map) => sink.sweep(*map, operands.to_vec()),
        };
        match self.combiner {
            Combiner::Fold { fold, op, lane, finish } => {
                let fold = Arc::new(fold);
                initials.push(self.passes.iter().fold(arrays[0], |lanes, &pass| {
                    let totals = ArrayShape::new(lane.element(), [pass.outer, pass.columns]);
                    sink.fold(SmallPass { fold: fold.clone(), op, lane, pass }, lanes, &totals)
                }));
                Some(sink.sweep(*finish, initials))
            }
            Combiner::Search(..) => None,
            Combiner::Region(region) => {
                let mut combine = |operands, views, dims: &[usize]| {
                    Ok(sink.map(region.body.clone(), InputSources::of_operands(views), operands, &region.shapes(dims)))
                };
                tree::reduce(&mut combine, arrays, initials, &self.passes).ok()
            }
        }
    }

    /// For a function whose nodes are `body` and then `root`.
    pub fn prepare(func: &Func, body: &[Node], root: &Node, numerics: Numerics) -> Result<Self> {
        let mut reduction = Self::new(func, body, root, numerics, true)?;
        if matches!(&reduction.combiner, Combiner::Search(search, _) if !search.covers_nans) {
            reduction.fallback = Some(Self::new(func, body, root, numerics, false)?.into());
        }
        Ok(reduction)
    }

    fn new(func: &Func, body: &[Node], root: &Node, numerics: Numerics, may_search: bool) -> Result<Self> {
        let Op::Reduce(reduce) = &root.op else { return Err(internal!("{root} is not a reduce")) };
        let (arrays, initials) = root.operands.split_at(root.results.len());
        let (shape, results) =
            (func.shape(arrays[0]), func.shapes(&root.results).into_iter().cloned().collect::<Vec<_>>());
        let combiner = match reduce.combine.as_binary().and_then(|op| Combiner::fold(op, &results[0], numerics)) {
            Some(fold) => fold,
            None => {
                let region = Region::prepare(&reduce.combine, numerics)?;
                match Search::recognize(func, arrays, &reduce.axes, &reduce.combine, &region).filter(|_| may_search) {
                    Some(search) => Combiner::Search(search, region),
                    None => Combiner::Region(region),
                }
            }
        };

        let lowering = Lowering::of_arrays(func, body, shape.element_count(), numerics)?;
        let initials = lowering
            .as_arrays(initials)
            .ok_or_else(|| internal!("the initial value of {root} is computed in its loop"))?;
        let (in_lanes, lane) = (!matches!(combiner, Combiner::Region(_)), Lane::of(shape.element).element());
        let is_as_stored = lane == shape.element && !numerics.holds_in_pairs(lane);
        let elements = match lowering.as_arrays(if in_lanes { &arrays[..1] } else { arrays }) {
            Some(origins) if !in_lanes || is_as_stored => Reduced::Given(origins),
            _ if in_lanes => Reduced::Computed(ElementwiseLoop::new(
                lowering.finish_in_lanes(arrays[0]),
                vec![shape.with_element(lane)],
            )),
            _ => Reduced::Computed(ElementwiseLoop::new(
                lowering.finish(arrays),
                func.shapes(arrays).into_iter().cloned().collect(),
            )),
        };
        Ok(Self { elements, initials, combiner, passes: passes(shape, &reduce.axes), results, fallback: None })
    }

    pub fn run(&self, operands: Vec<Array>, threads: &Threads) -> Result<Vec<Array>> {
        let fetch = |origins: &[Origin]| origins.iter().map(|origin| origin.array(&operands).clone()).collect();
        let mut initials: Vec<Array> = fetch(&self.initials);
        if self.passes.is_empty() {
            return initials.iter().zip(&self.results).map(|(initial, shape)| repeat(initial, shape)).collect();
        }
        match &self.combiner {
            Combiner::Fold { fold, lane, finish, .. } => {
                initials.push(self.fold(fold, *lane, &operands, threads)?);
                finish.run(initials, threads)
            }
            Combiner::Search(search, region) => {
                let found = self.elements.with_lanes(&operands, |lanes| search.run(self.passes[0], lanes, threads))?;
                if let Some(fallback) = &self.fallback
                    && found[0].as_slice::<f32>().iter().any(|value| value.is_nan())
                {
                    return fallback.run(operands, threads);
                }
                for (array, result) in found.into_iter().zip(&self.results) {
                    initials.push(convert(array, result.element, Numerics::Ieee, threads)?);
                }
                let views = vec![View::repeating(0), View::repeating(1), View::dense(2), View::dense(3)];
                region.map_views(initials, views, &self.results[0].dims, threads)
            }
            Combiner::Region(region) => {
                let arrays = match &self.elements {
                    Reduced::Given(origins) => fetch(origins),
                    Reduced::Computed(map) => map.run(operands, threads)?,
                };
                let mut combine = |operands, views, dims: &[usize]| region.map_views(operands, views, dims, threads);
                let totals = tree::reduce(&mut combine, arrays, initials, &self.passes)?;
                totals.into_iter().zip(&self.results).map(|(total, shape)| total.reinterpret(shape.clone())).collect()
            }
        }
    }

    fn fold(&self, fold: &Fold, lane: Lane, operands: &[Array], threads: &Threads) -> Result<Array> {
        let run = |pass: Pass, lanes: PassInput| {
            let shape = ArrayShape::new(lane.element(), [pass.outer, pass.segments(), pass.columns]);
            let mut totals = Array::for_overwrite(shape)?;
            pass.run(fold, lane.size(), lanes, totals.bytes_mut(), threads);
            Ok(totals)
        };
        let mut passes = self.passes.iter().flat_map(|&pass| std::iter::successors(Some(pass), |pass| pass.next()));
        let first = passes.next().ok_or_else(|| internal!("a reduction of elements has no pass"))?;
        let totals = self.elements.with_lanes(operands, |lanes| run(first, lanes));
        passes.try_fold(totals?, |totals, pass| run(pass, PassInput::Dense(totals.bytes())))
    }
}

impl Reduced {
    /// Lets `read` see the first array, which is in its lane type.
    fn with_lanes<R>(&self, operands: &[Array], read: impl FnOnce(PassInput) -> R) -> R {
        match self {
            Self::Given(origins) => read(PassInput::Dense(origins[0].array(operands).bytes())),
            Self::Computed(map) => map.sweep.sources.with_inputs(&|index| operands[index].bytes(), &[], |inputs| {
                map.body.warm(map.sweep.positions);
                read(PassInput::Computed(&map.body, inputs))
            }),
        }
    }
}

impl Combiner {
    fn fold(op: BinaryOp, result: &ArrayShape, numerics: Numerics) -> Option<Self> {
        let lane = Lane::of(result.element);
        let fold = Fold::of(op, lane)?;
        let mut emitter = Emitter::new(result.element_count(), numerics);
        let (initial, total) = (emitter.input(result.element, true), emitter.input(lane.element(), false));
        let initial = emitter.convert(initial, lane.element())?;
        let combined = emitter.binary(op, initial, total)?;
        let lanes = emitter.exact(combined);
        let rounded = emitter.value(result.element, Form::Rough, lanes);
        let stored = emitter.stored(rounded);
        let sources = InputSources::of_operands(vec![View::repeating(0), View::dense(1)]);
        let finish = ElementwiseLoop::new((emitter.graph.allocate(&[stored]), sources), vec![result.clone()]);
        Some(Self::Fold { fold, op: if lane == Lane::Pred { on_predicates(op) } else { op }, lane, finish })
    }
}

/// A pass for each run of reduced axes.
fn passes(shape: &ArrayShape, axes: &[usize]) -> Vec<Pass> {
    let (mut passes, mut outer, mut columns) = (Vec::new(), shape.element_count(), 1);
    if outer == 0 {
        return passes;
    }
    let long_axes: Vec<usize> = (0..shape.rank()).rev().filter(|&axis| shape.dims[axis] != 1).collect();
    for run in long_axes.chunk_by(|a, b| axes.contains(a) == axes.contains(b)) {
        let size: usize = run.iter().map(|&axis| shape.dims[axis]).product();
        outer /= size;
        if axes.contains(&run[0]) {
            passes.push(Pass { outer, rows: size, columns });
        } else {
            columns *= size;
        }
    }
    if passes.is_empty() {
        passes.push(Pass { outer, rows: 1, columns });
    }
    passes
}

fn repeat(scalar: &Array, shape: &ArrayShape) -> Result<Array> {
    let mut array = Array::for_overwrite(shape.clone())?;
    fill(scalar.bytes(), array.bytes_mut());
    Ok(array)
}
