//! What all cores of a run can reach. Each use of memory or of a semaphore passes here, and is shown to the sanitizer.

use simtpu_array::{Array, Dims};
use simtpu_ir::KernelBuffer;
use simtpu_ir::Mark;
use simtpu_status::Result;

use crate::machine::Host;
use crate::memory::{CellId, CellRole, Cells, Place, crop, pad, sum};
use crate::sanitizer::{FindingKind, Monitor};
use crate::semaphores::{Dma, SemaphoreId, Semaphores, Signal};
use crate::site::Site;

pub struct MachineState<'k> {
    pub host: Host<'k>,
    /// Pairs of an operand and the result that is the same memory.
    pub aliases: &'k [(usize, usize)],
    pub memory: Cells<'k>,
    pub semaphores: Semaphores<'k>,
    pub devices: Vec<DeviceState>,
    pub monitor: Option<Monitor<'k>>,
}

#[derive(Default)]
pub struct DeviceState {
    pub id: usize,
    pub grid: Dims,
    /// Of each core. A TensorCore counts as one.
    pub subcores: usize,
    pub operands: Vec<CellId>,
    pub results: Vec<CellId>,
    /// By core, then by buffer.
    pub buffers: Vec<Vec<CellId>>,
}

impl DeviceState {
    /// The cell of an operand or a result.
    pub fn array(&self, role: CellRole) -> Option<CellId> {
        match role {
            CellRole::Operand(index) => Some(self.operands[index]),
            CellRole::Result(index) => Some(self.results[index]),
            CellRole::Buffer(_) => None,
        }
    }
}

impl<'k> MachineState<'k> {
    /// The cell of a buffer on a core of a device.
    pub fn cell(&self, (device, core): (usize, usize), buffer: usize) -> CellId {
        self.devices[device].buffers[core][buffer]
    }

    /// The cell of the array that a window is on.
    pub fn array(&self, device: usize, window: &KernelBuffer) -> CellId {
        let cell = CellRole::array_of(window, self.aliases).and_then(|role| self.devices[device].array(role));
        cell.expect("only operands and results have windows")
    }

    pub fn core_count(&self, device: usize) -> usize {
        self.devices[device].buffers.len()
    }

    /// What lies outside the cell reads as unwritten.
    pub fn load(&mut self, place: &Place, site: &Site<'k>) -> Result<Array> {
        if let Some(monitor) = self.monitor.as_mut().filter(|_| !place.is_lost()) {
            monitor.load(place, site);
        }
        self.read(place)
    }

    /// Writes the elements that are set in `mask`. What lies outside the cell is dropped.
    pub fn store(&mut self, place: &Place, value: Array, mask: Option<Array>, site: &Site<'k>) -> Result<()> {
        if place.is_lost() {
            return Ok(());
        }
        let (mut value, mask) = (fit(value, place)?, mask.map(|mask| fit(mask, place)).transpose()?);
        let cell = &mut self.memory[place.cell];
        if let Some(mask) = &mask {
            value = cell.merge(place, &value, mask.bytes())?;
        }
        if let Some(monitor) = &mut self.monitor {
            cell.prepare_write(place);
            monitor.store(place, mask.as_ref(), site, |grain| cell.unchanged_by(place, &value, grain))?;
        }
        cell.write(place, value)
    }

    /// Moves the data of a DMA.
    pub fn copy(&mut self, from: &Place, to: &Place, dma: Dma, site: &Site<'k>) -> Result<()> {
        if to.is_lost() {
            return Ok(());
        }
        let mut value = fit(self.read(from)?, to)?;
        let cell = &mut self.memory[to.cell];
        if dma.adds {
            value = sum(cell.read(to)?, &value)?;
        }
        if let Some(monitor) = &mut self.monitor {
            cell.prepare_write(to);
            monitor.copy([from, to], dma, site, |grain| cell.unchanged_by(to, &value, grain))?;
        }
        cell.write(to, value)
    }

    /// The indices of an indirect DMA, which may read them at any time until it signals.
    pub fn read_indices(&mut self, place: &Place, arrival: SemaphoreId, site: &Site<'k>) -> Result<Array> {
        if let Some(monitor) = self.monitor.as_mut().filter(|_| !place.is_lost()) {
            monitor.read_indices(place, arrival, site);
        }
        self.read(place)
    }

    /// Adds to one element in a single step, and returns what it held.
    pub fn fetch_and_add(&mut self, place: &Place, amount: &Array, site: &Site<'k>) -> Result<Array> {
        let old = self.read(place)?;
        if place.is_complete() {
            let (cell, new) = (&mut self.memory[place.cell], sum(old.clone(), amount)?);
            if let Some(monitor) = &mut self.monitor {
                monitor.update(place, site, cell.unchanged_by(place, &new, 1)?);
            }
            cell.write(place, new)?;
        }
        Ok(old)
    }

    /// Whether it matters which parts of a cell an access touches.
    pub fn is_watched(&self, cell: CellId) -> bool {
        self.monitor.as_ref().is_some_and(|monitor| monitor.can_race(cell))
    }

    /// Makes a cell unwritten.
    /// Without values there are no accesses to tell of.
    pub fn mark(&mut self, core: usize, mark: Mark) {
        self.monitor.iter_mut().filter(|_| self.host.computes).for_each(|monitor| monitor.mark(core, mark));
    }

    pub fn release(&mut self, cell: CellId, site: &Site<'k>) {
        self.monitor.iter_mut().for_each(|monitor| monitor.release(cell, site));
        self.memory[cell].clear();
    }

    pub fn signal(&mut self, id: SemaphoreId, signal: Signal<'k>) {
        self.monitor.iter_mut().for_each(|monitor| monitor.signal(id, signal.amount, &signal.site));
        self.semaphores.signal(id, signal);
    }

    /// Takes `amount` if there is as much, and returns when the last of it arrived.
    pub fn take(&mut self, id: SemaphoreId, amount: i64, site: &Site<'k>) -> Option<f64> {
        let seconds = self.semaphores.take(id, amount)?;
        if let Some(monitor) = &mut self.monitor {
            monitor.wait(id, amount, self.semaphores.count(id), site);
        }
        Some(seconds)
    }

    pub fn poll(&mut self, id: SemaphoreId, site: &Site<'k>) -> i64 {
        let count = self.semaphores.count(id);
        self.monitor.iter_mut().for_each(|monitor| monitor.poll(id, count, site));
        count
    }

    pub fn report(&mut self, kind: FindingKind, site: &Site<'k>, what: impl FnOnce() -> String) {
        if let Some(monitor) = &mut self.monitor {
            monitor.reporter.report(kind, &[site], || format!("{site}: {}", what()));
        }
    }

    /// Reports an access that has failed a bounds check of ours, where a TPU makes none.
    #[inline]
    pub fn report_stray(&mut self, check: Result<()>, site: &Site<'k>) {
        if let Err(error) = check {
            self.report(FindingKind::OutOfBounds, site, || error.message().into());
        }
    }

    pub fn has_fatal_finding(&self) -> bool {
        self.monitor.as_ref().is_some_and(|monitor| monitor.reporter.has_failed())
    }

    fn read(&mut self, place: &Place) -> Result<Array> {
        let cell = &mut self.memory[place.cell];
        if place.is_lost() {
            return cell.fill.array(place.shape.clone());
        }
        pad(cell.read(place)?, &Dims::from_elem(0, place.shape.rank()), &place.shape.dims, cell.fill)
    }
}

/// The part of a value that goes to the part of `place` that exists.
fn fit(value: Array, place: &Place) -> Result<Array> {
    if place.is_complete() {
        return Ok(value);
    }
    let shape = value.shape().with_dims(place.shape.dims.iter().copied());
    crop(value.reinterpret(shape)?, &Dims::from_elem(0, place.shape.rank()), &place.present().dims)
}
