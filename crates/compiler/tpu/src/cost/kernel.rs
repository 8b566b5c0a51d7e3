//! The time of a Pallas kernel, before it has run: its steps, with the copies of their blocks beside them.
//!
//! What depends on data counts at its most: the slowest branch, and a new block whenever an index may change. An
//! unknown trip count or grid size counts as 1.

use simtpu_ir::{
    AxisSemantics, BufferOrigin, Direction, Effect, Func, KernelBuffer, KernelMemory, Node, Op, PallasKernel,
    Reference, StatedCost, Value,
};

use super::trips::trip_count;
use super::{Rates, Work};

pub(crate) fn kernel_cost(device: &Rates, kernel: &PallasKernel) -> (f64, Work) {
    let rates = device.of_one_core(kernel);
    let mut model =
        Model { rates, kernel, sizes: kernel.grid.iter().map(|axis| axis.size.unwrap_or(1) as f64).collect() };
    // An axis that only the run sizes is as long as the stated flops take.
    if let Some((axis, stated)) = kernel.grid.iter().position(|axis| axis.size.is_none()).zip(kernel.cost) {
        let flops = model.function(&kernel.body, true).matrix_flops * model.sizes.iter().product::<f64>();
        model.sizes[axis] = if flops > 0.0 { (stated.flops as f64 / flops).max(1.0) } else { 1.0 };
    }
    let steps = model.sizes.iter().product::<f64>();
    let is_shared_out = kernel
        .grid
        .iter()
        .zip(&model.sizes)
        .any(|(axis, &size)| axis.semantics != AxisSemantics::Arbitrary && size > 1.0);

    let (mut work, mut exposed) = (model.function(&kernel.body, true) * steps, rates.chip.calibration.dma_seconds);
    for buffer in kernel.buffers.iter().filter(|_| steps > 0.0) {
        let Some((count, overlaps)) = model.copies(buffer) else { continue };
        let copy = rates.hbm((buffer.shape.element_count() * buffer.shape.element.bits()) as f64 / 8.0);
        // Nothing runs beside the first block in, or the last one out.
        let alone = if overlaps { 1.0 } else { count };
        work += Work { hbm_seconds: copy.hbm_seconds * (count - alone), ..copy * count };
        exposed += copy.hbm_seconds * alone;
    }
    work.latency_seconds = steps * rates.grid_step_seconds();
    let cores = match kernel.is_sparse() {
        true => (kernel.count(AxisSemantics::Cores) * kernel.count(AxisSemantics::Subcores)).max(1) as f64,
        false if is_shared_out => device.cores(),
        false => 1.0,
    };
    let busy = rates.kernel_seconds(work.matrix_seconds, work.vector_seconds);
    let mut seconds = exposed + Work { matrix_seconds: busy, ..work }.seconds() / cores;
    work = Work {
        matrix_seconds: work.matrix_seconds / cores,
        vector_seconds: work.vector_seconds / cores,
        hbm_seconds: device.hbm(work.hbm_bytes).hbm_seconds,
        latency_seconds: work.latency_seconds / cores,
        ..work
    };

    if let Some(StatedCost { flops, transcendentals, bytes_accessed }) = kernel.cost {
        (work.flops, work.transcendentals, work.hbm_bytes) =
            (flops as f64, transcendentals as f64, bytes_accessed as f64);
        work.matrix_flops = work.matrix_flops.min(work.flops);
        if kernel.grid.iter().any(|axis| axis.size.is_none()) {
            seconds =
                seconds.max(work.flops / device.peak_flops_per_second()).max(device.hbm(work.hbm_bytes).seconds());
        }
    }
    (seconds, work)
}

/// The bytes that an effect moves between registers and memory.
pub fn accessed_bytes(effect: &Effect, func: &Func, node: &Node) -> usize {
    use Effect::{Load, LoadIndexed, Store, StoreIndexed};
    let is_access = matches!(effect, Load { .. } | Store { .. } | LoadIndexed { .. } | StoreIndexed { .. });
    let values = node.operands.iter().chain(&node.results).filter(|_| is_access);
    values.map(|&value| func.shape(value).byte_size()).max().unwrap_or(0)
}

struct Model<'a> {
    /// Those of one core.
    rates: Rates,
    kernel: &'a PallasKernel,
    sizes: Vec<f64>,
}

impl Model<'_> {
    /// The mean work of one run. The parameters of the body itself are the grid position.
    fn function(&self, func: &Func, is_body: bool) -> Work {
        let work = |node: &Node| match &node.op {
            Op::Call(call) => self.function(&call.body, false),
            Op::While(op) => self.function(&op.body, false) * trip_count(func, node).map_or(1.0, |trips| trips as f64),
            Op::Conditional(op) => {
                let branches = op.branches.iter().map(|branch| self.function(branch, false));
                let slowest = branches.max_by(|a, b| a.seconds().total_cmp(&b.seconds())).unwrap_or_default();
                let has_else = op.branches.iter().all(|branch| branch.has_effects() || !branch.results().is_empty());
                let share = (is_body && !has_else).then(|| self.share_of_steps(func, node.operands[0]));
                slowest * share.flatten().unwrap_or(1.0)
            }
            Op::Effect(effect) => self.effect(effect, func, node),
            _ => self.rates.compute(func, node),
        };
        func.nodes().iter().map(work).sum()
    }

    fn effect(&self, effect: &Effect, func: &Func, node: &Node) -> Work {
        // Its rows and its bytes.
        let size = |reference: &Reference| {
            let Ok(of) = reference.type_in(self.kernel) else { return (0.0, 0.0) };
            let dims = || of.dims.iter().map(|dim| dim.unwrap_or(1) as f64);
            (dims().next().unwrap_or(1.0), dims().product::<f64>() * of.element.bits() as f64 / 8.0)
        };
        let work = match effect {
            Effect::DmaStart { from, target, .. } => self.rates.dma(size(from).1, target.device),
            Effect::IndirectDmaStart(dma) => {
                let (rows, bytes) = size(&dma.rows);
                self.rates.indirect_dma(rows, bytes)
            }
            _ if self.kernel.is_sparse() => self.rates.subcore_access(accessed_bytes(effect, func, node)),
            _ => Work::default(),
        };
        Work { latency_seconds: 0.0, ..work }
    }

    /// In what share of the steps a condition holds, if it asks for one position along an axis.
    fn share_of_steps(&self, body: &Func, mut condition: Value) -> Option<f64> {
        let is_zero = |value| body.as_constant(value).is_some_and(|constant| constant.is_zero());
        loop {
            let node = body.producer(condition)?;
            match &node.op {
                Op::Convert(_) => condition = node.operands[0],
                Op::Compare(op) if op.direction == Direction::Ne && is_zero(node.operands[1]) => {
                    condition = node.operands[0]
                }
                Op::Compare(op) if op.direction == Direction::Eq => {
                    let axis = body.parameters().iter().position(|parameter| node.operands.contains(parameter))?;
                    return Some(1.0 / self.sizes[axis].max(1.0));
                }
                _ => return None,
            }
        }
    }

    /// How often a buffer is copied in or out, and whether steps run meanwhile.
    fn copies(&self, buffer: &KernelBuffer) -> Option<(f64, bool)> {
        let Some(window) = &buffer.window else {
            let is_array = matches!(buffer.origin, BufferOrigin::Operand(_) | BufferOrigin::Result(_));
            return (is_array && buffer.space == KernelMemory::Vmem).then_some((1.0, false));
        };
        let (map, mut is_read) = (&window.index_map, vec![false; window.index_map.value_count()]);
        let operands = map.nodes().iter().flat_map(|node| &node.operands);
        operands.chain(map.results()).for_each(|value| is_read[value.index()] = true);
        let moves = |&axis: &usize| is_read[map.parameters()[axis].index()] && self.sizes[axis] > 1.0;
        let innermost = (0..self.sizes.len()).rfind(moves).map_or(0, |axis| axis + 1);
        Some((self.sizes[..innermost].iter().product(), window.buffer_count > 1))
    }
}
