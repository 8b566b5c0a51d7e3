//! A compiled program.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use simtpu_array::{BufferShape, Shape};
use simtpu_estimate::{MemoryEstimate, Timing};
use simtpu_hlo::leaf_shardings_to_proto;
use simtpu_hlo::proto::HloModuleProto;
use simtpu_ir::{Alias, DeviceAssignment, Grid, Module, Sharding};
use simtpu_spmd::Inspection;
use simtpu_status::Result;
use simtpu_topology::Slice;
use xxhash_rust::xxh3::Xxh3;

use crate::pipeline::{self, CoreProgram, Lowered};
use crate::plan::{HostTransfer, Plan};
use crate::stack::{Deep, on_deep_stack};
use crate::stored::Recipe;
use crate::timings::Timings;
use crate::{CompileOptions, Copies, Part, Source, Target};

/// A program that is ready to run on the cores of its [`Grid`]. All shapes are those that one core sees.
pub struct Executable {
    recipe: Recipe,
    program: Deep<CoreProgram>,
    /// The leaves of the boundary, which every launch reads.
    pub(crate) parameter_leaves: Vec<BufferShape>,
    pub(crate) result_leaves: Vec<BufferShape>,
    fingerprint: String,
    timings: Deep<Timings>,
    memory: MemoryEstimate,
    /// Whether the user has been told that it may not fit.
    pub(crate) has_warned: AtomicBool,
    pub(crate) plan: Deep<Plan>,
    /// Made by the first dry run, so that one executable, stored or not, serves both kinds of platform.
    dry_plan: Deep<OnceLock<Result<Plan>>>,
}

impl Executable {
    pub fn compile(source: Source, options: CompileOptions, target: &Target) -> Result<Arc<Self>> {
        Self::build(Recipe { source, options, target: *target, part: Part::Whole })
    }

    /// One executable for all partitions, or one for each if the program gives its ops to single cores.
    pub fn compile_per_core(source: Source, options: CompileOptions, target: &Target) -> Result<Vec<Arc<Self>>> {
        let recipe = Recipe { source, options, target: *target, part: Part::Whole };
        on_deep_stack(|| {
            let module = recipe.legalize()?;
            let failure = pipeline::cannot_compile(&module);
            let programs = pipeline::replica_programs(module, &recipe.options).map_err(&failure)?;
            let lower = |(part, program)| Self::lower(program, Recipe { part, ..recipe.clone() }).map_err(&failure);
            programs.into_iter().map(lower).collect()
        })
    }

    /// Whether the program updates an argument in place that is split among the partitions.
    pub fn has_sharded_variables(&self) -> bool {
        self.recipe.part == Part::Whole && !self.program.sharded_variables().is_empty()
    }

    /// Another program made from the same source, such as [`Part::Sharding`].
    pub fn sibling(&self, part: Part) -> Result<Arc<Self>> {
        Self::build(Recipe { part, ..self.recipe.clone() })
    }

    /// Bytes for [`Self::deserialize`], in this process or another, and in this release or a later one.
    pub fn serialize(&self) -> Vec<u8> {
        self.recipe.to_bytes()
    }

    /// The executable for the target that it was compiled for.
    pub fn deserialize(bytes: &[u8]) -> Result<Arc<Self>> {
        Self::build(on_deep_stack(|| Recipe::from_bytes(bytes))?)
    }

    fn build(recipe: Recipe) -> Result<Arc<Self>> {
        on_deep_stack(|| {
            let module = recipe.legalize()?;
            let failure = pipeline::cannot_compile(&module);
            let program = pipeline::core_program(module, &recipe.options, recipe.part).map_err(&failure)?;
            Self::lower(program, recipe).map_err(failure)
        })
    }

    fn lower(mut program: CoreProgram, recipe: Recipe) -> Result<Arc<Self>> {
        let module = &mut program.module;
        let Lowered { plan, timings, memory } = pipeline::lower(module, &recipe.target)?;

        let mut hasher = Xxh3::new();
        hasher.update(recipe.source.bytes());
        hasher.update(&recipe.settings_to_bytes());
        Ok(Arc::new(Self {
            parameter_leaves: program.module.parameter_leaves().cloned().collect(),
            result_leaves: program.module.result.leaves().cloned().collect(),
            fingerprint: format!("{:032x}", hasher.digest128()),
            recipe,
            program: program.into(),
            timings: timings.into(),
            memory,
            has_warned: AtomicBool::new(false),
            plan: plan.into(),
            dry_plan: OnceLock::new().into(),
        }))
    }

    /// It is not fused, since in a fusion a small value would share the fate of the large ones.
    pub(crate) fn dry_plan(&self) -> Result<&Plan> {
        let plan = self
            .dry_plan
            .get_or_init(|| on_deep_stack(|| Plan::new(self.timings.main(), self.grid(), self.target(), true)));
        plan.as_ref().map_err(Clone::clone)
    }

    pub fn name(&self) -> &str {
        &self.module().name
    }

    pub fn target(&self) -> &Target {
        &self.recipe.target
    }

    pub fn part(&self) -> Part {
        self.recipe.part
    }

    /// For each parameter leaf, the leaf of the source's parameters that it takes.
    pub fn source_parameters(&self) -> &[usize] {
        &self.program.source_parameters
    }

    /// For each result leaf, the leaf of the source's result that it gives. A sharding or unsharding program has none.
    pub fn source_results(&self) -> &[usize] {
        &self.program.source_results
    }

    /// The copies between device and host memory that all of its runs so far have made.
    pub fn copies(&self) -> Copies {
        self.dry_plan.get().and_then(|plan| plan.as_ref().ok()).unwrap_or(&self.plan).copies.read()
    }

    pub fn source(&self) -> &Source {
        &self.recipe.source
    }

    /// One core's program, before the passes that only serve our way of running it.
    pub fn module(&self) -> &Module {
        &self.program.module
    }

    /// [`Self::module`] as hosts read it. PyTorch/XLA learns from this alone how the results are sharded.
    pub fn hlo(&self) -> HloModuleProto {
        let mut proto = on_deep_stack(|| simtpu_hlo::to_proto(self.module()));
        if self.grid().partitions > 1 && self.part() == Part::Whole {
            let of = |shape, leaves: &[_]| Some(*leaf_shardings_to_proto(shape, leaves.iter().map(Some))?);
            let mut rest = self.parameter_shardings();
            let of_parameter = |shape| of(shape, rest.split_off(..Shape::leaves(shape).count())?);
            proto.spmd_parameters_shardings =
                self.parameters().iter().map(of_parameter).map(Option::unwrap_or_default).collect();
            proto.spmd_output_sharding = of(self.result(), self.result_shardings());
        }
        proto
    }

    pub fn grid(&self) -> Grid {
        self.module().grid
    }

    /// With their device layouts.
    pub fn parameters(&self) -> &[Shape] {
        &self.module().parameters
    }

    /// With its device layouts.
    pub fn result(&self) -> &Shape {
        &self.module().result
    }

    /// The parameters that may be donated. One with no result has none of its size to take its place.
    pub fn aliases(&self) -> &[Alias] {
        &self.module().aliases
    }

    /// How the global array of each parameter leaf is spread over the partitions.
    pub fn parameter_shardings(&self) -> &[Arc<Sharding>] {
        &self.program.parameter_shardings
    }

    pub fn result_shardings(&self) -> &[Arc<Sharding>] {
        &self.program.result_shardings
    }

    /// The shardings that the program asked the compiler to tell the host.
    pub fn inspections(&self) -> &[Inspection] {
        &self.program.inspections
    }

    /// The sends to the host and the receives from it, in program order.
    pub fn host_transfers(&self) -> &[Arc<HostTransfer>] {
        &self.plan.host_transfers
    }

    /// What its ops take on these devices of a slice of its target's chips.
    pub fn timing(&self, slice: &Slice, assignment: &DeviceAssignment) -> Arc<Timing> {
        self.timings.on(self.module(), slice, assignment)
    }

    /// What one run takes of each device's memory.
    pub fn memory(&self) -> &MemoryEstimate {
        &self.memory
    }

    /// Equal for equal programs, options and chips.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The bytes that the plan and its constants take. There is no TPU code to measure.
    pub fn code_size(&self) -> usize {
        self.plan.size
    }
}
