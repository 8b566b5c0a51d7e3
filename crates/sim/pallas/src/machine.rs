//! One run of a kernel: the memory of its devices, and the turns of their cores.

use std::sync::atomic::Ordering;

use simtpu_array::{Array, Fill, Scalar};
use simtpu_ir::{AxisSemantics, BufferOrigin, KernelBuffer, KernelCores, KernelMemory, PallasCall};
use simtpu_ops::Observer;
use simtpu_status::{Error, Result, error};
use simtpu_support::Threads;

use crate::code::PreparedKernel;
use crate::core::{Core, Pause};
use crate::grid::{self, Steps};
use crate::memory::{Cell, CellId, CellRole, Cells};
use crate::replay::Replay;
use crate::sanitizer::{Dependence, Monitor, Overlaps, Sanitizer, UsedPart};
use crate::semaphores::{self, Semaphores, Signal};
use crate::site::{ChipPart, CoreName};
use crate::state::{DeviceState, MachineState};

/// After so many rounds in which cores only read semaphores and none changed, they are taken to spin for ever.
const MAX_IDLE_ROUNDS: usize = 1 << 20;

/// A device that runs a kernel.
#[derive(Clone)]
pub struct Device {
    /// Its number among the devices of the program. Devices that run together are in this order.
    pub id: usize,
    /// Its number in the slice, by which errors name it.
    pub tpu: usize,
    pub operands: Vec<Array>,
}

/// What a run needs from around it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub threads: &'a Threads,
    /// Asked now and then whether the run may go on.
    pub check: &'a (dyn Fn() -> Result<()> + Sync),
    /// Takes the text of a `debug_print`, with the id of the device that ran it.
    pub print: &'a (dyn Fn(usize, &str) + Sync),
    /// Without this, only scalars and SMEM are computed, which is enough to tell the time. There are no results.
    pub computes: bool,
    /// What unwritten memory holds.
    pub fill: Fill,
    pub sanitizer: Option<&'a Sanitizer>,
    /// By result.
    pub used: &'a [UsedPart],
    /// The kernel must have been prepared for one.
    pub observer: Option<&'a dyn Observer>,
}

pub struct Outcome {
    /// By device.
    pub results: Vec<Vec<Array>>,
    /// The estimated time of the slowest core.
    pub seconds: f64,
}

/// How a replay departs from the run that it repeats.
#[derive(Clone, Copy, Default)]
pub(crate) struct Variation<'a> {
    /// The cells that hold zeros where nothing was written.
    pub zeroed: &'a [CellRole],
    /// An axis of the grid, and the index along it from which a core of its own runs the steps, ahead of the rest.
    pub split: Option<(usize, usize)>,
}

impl PreparedKernel {
    /// Runs `call`, whose kernel this is, on devices that can reach each other.
    pub fn run(&self, call: &PallasCall, devices: Vec<Device>, host: Host) -> Result<Outcome> {
        let Some(sanitizer) = host.sanitizer.filter(|_| host.computes) else {
            return Ok(self.run_once(call, devices, host, None, Variation::default())?.0);
        };
        let replay = Replay::new(self, call, &devices, host);
        let watch = |devices, overlaps| {
            let monitor = Monitor::new(sanitizer, self, &call.source.aliases, replay.is_some(), overlaps);
            self.run_once(call, devices, host, Some(monitor), Variation::default())
        };
        // Comparing each write with what it replaces is most of the sanitizer's cost, and few kernels need it.
        let has_overlaps = &self.verdicts.has_overlaps;
        let (outcome, aftermath) =
            match replay.as_ref().filter(|_| !self.prints && !has_overlaps.load(Ordering::Relaxed)) {
                Some(replay) => watch(devices, Overlaps::Stop(has_overlaps)).or_else(|error| {
                    match has_overlaps.load(Ordering::Relaxed) {
                        true => watch(replay.devices.clone(), Overlaps::Compare),
                        false => Err(error),
                    }
                })?,
                None => watch(devices, Overlaps::Compare)?,
            };
        replay.iter().try_for_each(|replay| replay.examine(&outcome.results, &aftermath, sanitizer))?;
        Ok(outcome)
    }

    pub(crate) fn run_once<'k>(
        &'k self,
        call: &'k PallasCall,
        devices: Vec<Device>,
        host: Host<'k>,
        monitor: Option<Monitor<'k>>,
        variation: Variation,
    ) -> Result<(Outcome, Aftermath<'k>)> {
        let mut shared = MachineState {
            host,
            aliases: &call.source.aliases,
            memory: Cells::default(),
            semaphores: Semaphores::default(),
            devices: Vec::new(),
            monitor,
        };
        let mut cores = Vec::new();
        for device in devices {
            shared.add_device(self, call, device, variation, &mut cores)?;
        }
        shared.monitor.iter_mut().for_each(Monitor::begin);
        let ran = run_cores(&mut cores, &mut shared);
        let results: Vec<_> =
            shared.devices.iter().flat_map(|device| device.results.iter().copied().zip(host.used)).collect();
        let found = shared.monitor.take().map(|monitor| monitor.finish(ran.is_ok().then_some(&results)));
        let ended = ran.and_then(|rounds| Ok((rounds, shared.finish(self)?)));
        let ((rounds, results), dependences) = match (ended, found.transpose()) {
            (Ok(ended), Ok(found)) => (ended, found.unwrap_or_default()),
            (Err(error), Err(finding)) if error != finding => {
                return Err(Error::new(error.code(), format_args!("{error}\nThe sanitizer also found: {finding}")));
            }
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };
        let slowest = cores.into_iter().map(|mut core| core.clock.now()).fold(0.0, f64::max);
        let seconds = self.hardware.chip.calibration.dma_seconds + slowest;
        Ok((Outcome { results, seconds }, Aftermath { rounds, dependences }))
    }
}

/// What a replay wants to know of a run.
pub(crate) struct Aftermath<'k> {
    /// How many turns each core had.
    pub rounds: usize,
    pub dependences: Vec<Dependence<'k>>,
}

/// Returns the number of rounds.
fn run_cores<'k>(cores: &mut [Core<'k>], shared: &mut MachineState<'k>) -> Result<usize> {
    cores.iter().filter(|core| core.index == 0).try_for_each(|core| shared.inherit_semaphores(core))?;
    // All have their first blocks before any can send to another.
    cores.iter_mut().try_for_each(|core| core.start(shared))?;
    shared.monitor.iter_mut().for_each(Monitor::first_step);
    take_turns(cores, shared)
}

fn take_turns<'k>(cores: &mut [Core<'k>], shared: &mut MachineState<'k>) -> Result<usize> {
    let (mut rounds, mut idle_rounds) = (0, 0);
    loop {
        rounds += 1;
        let changes = shared.semaphores.changes();
        let pauses = cores.iter_mut().map(|core| core.run(shared)).collect::<Result<Vec<_>>>()?;
        let paused = || pauses.iter().flatten();
        if paused().next().is_none() {
            return Ok(rounds);
        }
        shared.monitor.iter().try_for_each(|monitor| monitor.reporter.verdict())?;
        (shared.host.check)()?;
        let is_idle = changes == shared.semaphores.changes() && !paused().any(|pause| matches!(pause, Pause::TurnOver));
        idle_rounds = if is_idle { idle_rounds + 1 } else { 0 };
        let all_wait = paused().all(|pause| matches!(pause, Pause::Waiting { .. }));
        if is_idle && all_wait || idle_rounds > MAX_IDLE_ROUNDS {
            return Err(deadlock(cores, &pauses, shared));
        }
    }
}

fn deadlock(cores: &[Core], pauses: &[Option<Pause>], shared: &MachineState) -> Error {
    const MAX_NAMED: usize = 8;
    let describe = |(core, pause): (&Core, &Option<Pause>)| {
        let site = core.paused_at((*pause)?)?;
        let Some(Pause::Waiting { on, amount }) = *pause else { return Some(format!("{site} is repeated in vain")) };
        if core.barriers.0 > core.barriers.1 {
            let missing = amount - shared.semaphores.count(on);
            return Some(format!("{site} lacks {missing} of its SparseCore's subcores"));
        }
        let (name, count) = (semaphores::describe(on, &shared.memory), shared.semaphores.count(on));
        let last = shared.semaphores.last_signal(on).map(|last| format!("was last signalled by {last}"));
        let last = last.unwrap_or_else(|| "was never signalled".into());
        Some(format!("{site} needs {amount} of semaphore {name}, which has {count} and {last}"))
    };
    let mut waits: Vec<_> = cores.iter().zip(pauses).filter_map(describe).collect();
    let (waiting, ended) = (waits.len(), cores.len() - waits.len());
    waits.truncate(MAX_NAMED);
    waits.extend((waiting > MAX_NAMED).then(|| format!("{} more cores wait", waiting - MAX_NAMED)));
    waits.extend((ended > 0).then(|| format!("{ended} of the {} cores ended", cores.len())));
    error!(
        FailedPrecondition,
        "deadlock: a wait can never end: {}. Every wait needs its signal, or a DMA of the same size in bytes",
        waits.join("; ")
    )
}

impl<'k> MachineState<'k> {
    /// Adds a device's cells to the memory, and its cores to `cores`.
    fn add_device(
        &mut self,
        prepared: &'k PreparedKernel,
        call: &PallasCall,
        device: Device,
        variation: Variation,
        cores: &mut Vec<Core<'k>>,
    ) -> Result<()> {
        let (kernel, aliases, first) = (&*prepared.kernel, self.aliases, cores.len());
        let sizes = grid::sizes(&kernel.grid, &device.operands)?;
        let shares = match variation.split {
            Some((axis, index)) => Steps::all(&sizes).split_at(axis, index).into_iter().rev().collect(),
            None if kernel.is_sparse() => grid::share_between_subcores(&kernel.grid, &sizes),
            None => grid::share(&kernel.grid, &sizes, prepared.hardware.cores)?,
        };
        let subcores = kernel.count(AxisSemantics::Subcores);
        let whole = CoreName { number: first, tpu: device.tpu, part: ChipPart::Whole };
        for (index, steps) in shares.iter().enumerate() {
            let (core, subcore) = ((index / subcores) as u16, (index % subcores) as u16);
            let part = match kernel.cores {
                KernelCores::Tensor if shares.len() == 1 => ChipPart::Whole,
                KernelCores::Tensor => ChipPart::TensorCore(core),
                KernelCores::Sparse { vector_subcores } if usize::from(subcore) == vector_subcores => {
                    ChipPart::ScalarSubcore(core)
                }
                KernelCores::Sparse { .. } => ChipPart::VectorSubcore(core, subcore),
            };
            let name = CoreName { number: first + index, part, ..whole };
            cores.push(Core::new(prepared, self.devices.len(), index, name, steps.clone()));
        }
        self.monitor.iter_mut().for_each(|monitor| monitor.add_device(first..cores.len()));

        let mut add = |role: CellRole, owner, mut cell: Cell| {
            let name = role.name(&kernel.buffers, aliases);
            if variation.zeroed.contains(&role) {
                cell.fill = Fill::Zero;
            }
            self.monitor.iter_mut().for_each(|monitor| monitor.add_cell(role, name, &cell.shape, owner));
            self.memory.add(name, cell)
        };
        let (mut state, fill) =
            (DeviceState { id: device.id, grid: sizes, subcores, ..DeviceState::default() }, self.host.fill);
        for (index, operand) in device.operands.iter().cloned().enumerate() {
            state.operands.push(add(CellRole::Operand(index), whole, Cell::holding(operand, fill)));
        }
        for (index, shape) in call.source.results.iter().enumerate() {
            state.results.push(match CellRole::result(index, aliases) {
                CellRole::Operand(operand) => state.operands[operand],
                role => add(role, whole, Cell::unwritten(shape.clone(), fill)),
            });
        }
        for core in &cores[first..] {
            let cell = |(index, buffer): (usize, &KernelBuffer)| {
                let role = CellRole::of(index, buffer, aliases);
                // Each core has an SMEM of its own, and may change its copy of the prefetched scalars.
                if let (CellRole::Operand(operand), KernelMemory::Smem, 1..) = (role, buffer.space, core.index)
                    && aliases.iter().all(|&(aliased, _)| aliased != operand)
                {
                    return add(role, core.name, Cell::holding(device.operands[operand].clone(), fill));
                }
                let (is_common, subcore) = (buffer.is_common_to_subcores(), core.index % subcores);
                let common = (is_common && subcore > 0).then(|| state.buffers[core.index - subcore][index]);
                let part =
                    if is_common { ChipPart::SparseCore((core.index / subcores) as u16) } else { core.name.part };
                let own = || add(role, CoreName { part, ..core.name }, Cell::unwritten(buffer.shape.clone(), fill));
                state.array(role).or(common).unwrap_or_else(own)
            };
            let cells = kernel.buffers.iter().enumerate().map(cell).collect();
            state.buffers.push(cells);
        }
        self.devices.push(state);
        Ok(())
    }

    /// Semaphores that are operands come with the counts that an earlier kernel left.
    fn inherit_semaphores(&mut self, core: &Core<'k>) -> Result<()> {
        for (index, buffer) in core.prepared.kernel.buffers.iter().enumerate() {
            if matches!(buffer.origin, BufferOrigin::Operand(_)) && buffer.space.holds_semaphores() {
                let cell = self.cell((core.device, 0), index);
                let whole = self.memory.whole(cell);
                for (position, count) in self.memory[cell].read(&whole)?.scalars().enumerate() {
                    let (amount, site) = (count.to_i128() as i64, core.site("operand", None));
                    if buffer.space == KernelMemory::DmaSemaphore {
                        self.monitor.iter_mut().for_each(|monitor| monitor.inherit((cell, position), amount));
                    }
                    self.signal((cell, position), Signal { amount, seconds: 0.0, site });
                }
            }
        }
        Ok(())
    }

    /// Writes the counts of the semaphores that pass between kernels to their arrays.
    fn hand_on_semaphores(&mut self, buffers: &[KernelBuffer]) -> Result<()> {
        let semaphores = buffers.iter().filter(|buffer| buffer.space.holds_semaphores());
        let roles: Vec<_> = semaphores.filter_map(|buffer| CellRole::array_of(buffer, self.aliases)).collect();
        let mut cells: Vec<CellId> =
            self.devices.iter().flat_map(|device| roles.iter().filter_map(|&role| device.array(role))).collect();
        cells.sort_unstable();
        cells.dedup();
        for cell in cells {
            let count = |position| Scalar::Int(self.semaphores.hand_on((cell, position)).into());
            self.memory[cell] = Cell::holding(Array::from_fn(self.memory[cell].shape.clone(), count)?, self.host.fill);
        }
        Ok(())
    }

    /// The results of each device.
    fn finish(mut self, prepared: &PreparedKernel) -> Result<Vec<Vec<Array>>> {
        self.hand_on_semaphores(&prepared.kernel.buffers)?;
        // The count of a subcore barrier only ever grows.
        let barrier = prepared.kernel.buffers.iter().position(|buffer| buffer.origin == BufferOrigin::SubcoreBarrier);
        for cells in self.devices.iter().flat_map(|device| &device.buffers) {
            barrier.into_iter().for_each(|barrier| _ = self.semaphores.hand_on((cells[barrier], 0)));
        }
        if prepared.kernel.safeguards.semaphore_checks {
            self.semaphores.expect_zero(&self.memory)?;
        }
        let devices = self.devices.iter().filter(|_| self.host.computes);
        devices.map(|device| device.results.iter().map(|&cell| self.memory[cell].take()).collect()).collect()
    }
}
