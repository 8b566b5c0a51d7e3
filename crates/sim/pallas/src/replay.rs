//! The questions that the sanitizer answers by running a kernel again, a little differently, and comparing results.
//!
//! A run gives only a suspicion, and at no cost. Each is followed up once for a prepared kernel, not at every call.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use simtpu_array::{Array, ElementType, Fill};
use simtpu_ir::{BufferOrigin, PallasCall};
use simtpu_status::{Result, error};
use simtpu_support::{Threads, vectorized};

use crate::code::PreparedKernel;
use crate::machine::{Aftermath, Device, Host, Variation};
use crate::memory::CellRole;
use crate::sanitizer::{Dependence, FindingKind, Overlaps, Reporter, Sanitizer};

/// A donated operand has to be copied to be kept. That is done for the first call, up to this size.
const MAX_COPIED_BYTES: usize = 64 << 20;

type Results = [Vec<Array>];

/// What it takes to repeat a run.
pub struct Replay<'k> {
    prepared: &'k PreparedKernel,
    call: &'k PallasCall,
    pub devices: Vec<Device>,
    host: Host<'k>,
}

impl<'k> Replay<'k> {
    /// Keeps the operands, unless that is costly.
    pub fn new(prepared: &'k PreparedKernel, call: &'k PallasCall, devices: &[Device], host: Host<'k>) -> Option<Self> {
        let aliased = devices.iter().flat_map(|device| call.source.aliases.iter().map(|&(at, _)| &device.operands[at]));
        let copied: usize = aliased.filter(|array| array.is_unique()).map(|array| array.bytes().len()).sum();
        let allowance = if prepared.verdicts.has_run.swap(true, Ordering::Relaxed) { 0 } else { MAX_COPIED_BYTES };
        (copied <= allowance).then(|| Self { prepared, call, devices: devices.to_vec(), host })
    }

    pub fn examine(&self, results: &Results, aftermath: &Aftermath<'k>, sanitizer: &'k Sanitizer) -> Result<()> {
        let (verdicts, kernel) = (&self.prepared.verdicts, &self.prepared.kernel);
        let mut reporter = Reporter::new(sanitizer, &kernel.name, Overlaps::Compare);
        for dependence in &aftermath.dependences {
            self.split(dependence, &self.used(results)?, aftermath.rounds, &mut reporter)?;
            reporter.verdict()?;
        }
        verdicts.on_parallel_axes.fetch_or(!aftermath.dependences.is_empty(), Ordering::Relaxed);

        let is_open = self.host.fill == Fill::Nan && !verdicts.on_poison.load(Ordering::Relaxed);
        let is_suspect = |result| may_hold_poison(result, self.host.threads);
        if is_open && results.iter().flatten().any(is_suspect) && !verdicts.on_poison.swap(true, Ordering::Relaxed) {
            self.trace_poison(&self.used(results)?, aftermath.rounds, sanitizer)?;
        }
        Ok(())
    }

    /// Gives the later of two steps to another core, as a chip with two may.
    fn split(
        &self,
        dependence: &Dependence<'k>,
        results: &Results,
        rounds: usize,
        reporter: &mut Reporter<'k>,
    ) -> Result<()> {
        let Dependence { axis, earlier, later, is_write, buffer } = dependence;
        let index = earlier.position[*axis].max(later.position[*axis]);
        let other = self.run(Variation { split: Some((*axis, index)), ..Variation::default() }, rounds)?;
        if other.as_deref() != Some(results) {
            reporter.report(FindingKind::Parallel, &[later, earlier], || {
                let verb = if *is_write { "writes" } else { "reads" };
                let effect = if other.is_some() { "gives other results" } else { "fails" };
                format!(
                    "{later}: it {verb} `{buffer}` after {earlier}, though axis {axis} of the grid is \"parallel\"\n  The \
                     kernel {effect} when a second core takes that axis from {index} on. Make the axis \"arbitrary\""
                )
            });
        }
        Ok(())
    }

    /// Bisects the cells for the first whose poison changes the results.
    fn trace_poison(&self, results: &Results, rounds: usize, sanitizer: &Sanitizer) -> Result<()> {
        let roles = self.poison_sources();
        let zeroing = |zeroed| self.run(Variation { zeroed, ..Variation::default() }, rounds);
        let Some(clean) = zeroing(&roles)?.filter(|clean| clean != results) else { return Ok(()) };
        // With poison in the first `harmless` cells the results are clean, and with it in the first `harmful` they are not.
        let (mut harmless, mut harmful) = (0, roles.len());
        while harmful - harmless > 1 {
            let middle = harmless.midpoint(harmful);
            *if zeroing(&roles[middle..])?.as_ref() == Some(&clean) { &mut harmless } else { &mut harmful } = middle;
        }
        let (kernel, aliases) = (&self.prepared.kernel, &self.call.source.aliases);
        let changed =
            results.iter().zip(&clean).find_map(|(ours, clean)| ours.iter().zip(clean).position(|(a, b)| a != b));
        let result = CellRole::result(changed.unwrap_or_default(), aliases).name(&kernel.buffers, aliases);
        let (role, mut location) = (roles[harmless], self.prepared.body.location.as_ref());
        let name = role.name(&kernel.buffers, aliases);
        let source = match role {
            CellRole::Operand(_) => format!("what lies beyond the end of `{name}`"),
            CellRole::Result(_) => format!("`{name}` before it was written"),
            CellRole::Buffer(index) => {
                let allocation = self.prepared.usage[index].allocation.as_ref().and_then(|info| info.location.as_ref());
                location = allocation.or(location);
                match kernel.buffers[index].origin {
                    BufferOrigin::Operand(_) => {
                        format!("the part of a block of `{name}` that hangs over its array's edge")
                    }
                    BufferOrigin::Result(_) => format!("a block of `{name}` before it was written"),
                    _ => format!("`{name}`, which is {}, before it was written", kernel.buffers[index].shape),
                }
            }
        };
        sanitizer.judge(FindingKind::Poison, &kernel.name, location.as_slice(), || {
            let place = location.map(|location| format!(" (see {location})")).unwrap_or_default();
            format!(
                "the result `{result}` depends on {source}{place}\n  Such memory reads as NaN or the greatest integer \
                 here, and as anything on a TPU. Write it first, or mask it with `where`: a product with zero is not enough"
            )
        })
    }

    /// The cells that the kernel can read. It may leave a part of a result unwritten on purpose.
    fn poison_sources(&self) -> Vec<CellRole> {
        let (buffers, aliases) = (&self.prepared.kernel.buffers, &self.call.source.aliases);
        let read = buffers
            .iter()
            .enumerate()
            .filter(|(index, buffer)| buffer.window.is_some() || self.prepared.usage[*index].is_read);
        let mut roles: Vec<_> = read.map(|(index, buffer)| CellRole::of(index, buffer, aliases)).collect();
        roles.sort_unstable();
        roles.dedup();
        roles
    }

    /// The parts of the results that the program uses.
    fn used(&self, results: &Results) -> Result<Vec<Vec<Array>>> {
        let of_device =
            |results: &Vec<Array>| self.host.used.iter().zip(results).map(|(used, all)| used.of(all)).collect();
        results.iter().map(of_device).collect()
    }

    /// Those, unless the kernel now fails or takes far more than its `rounds`.
    fn run(&self, variation: Variation, rounds: usize) -> Result<Option<Vec<Vec<Array>>>> {
        let made = AtomicUsize::new(0);
        let check = || match made.fetch_add(1, Ordering::Relaxed) < 4 * rounds + 16 {
            true => (self.host.check)(),
            false => Err(error!(Aborted, "the replay does not end")),
        };
        let host = Host { check: &check, print: &|_, _| {}, sanitizer: None, ..self.host };
        let results = self
            .prepared
            .run_once(self.call, self.devices.clone(), host, None, variation)
            .and_then(|(outcome, _)| self.used(&outcome.results));
        (self.host.check)().map(|()| results.ok())
    }
}

/// Whether it has a NaN, or the greatest 32-bit integer. Narrower integers reach their limit too easily.
fn may_hold_poison(array: &Array, threads: &Threads) -> bool {
    fn any<T: Copy + Sync>(values: &[T], threads: &Threads, is_poison: impl Fn(T) -> bool + Sync) -> bool {
        let found = AtomicBool::new(false);
        threads.for_each(values.chunks(Threads::chunk_len(1)), |chunk| {
            // Without an exit, the loop becomes vector code.
            let any = vectorized!(chunk.iter().fold(false, |any, &value| any | is_poison(value)));
            found.fetch_or(any, Ordering::Relaxed);
        });
        found.into_inner()
    }
    match array.element() {
        ElementType::F32 => any(array.as_slice(), threads, f32::is_nan),
        ElementType::BF16 => any(array.as_slice(), threads, |bits: i16| bits & i16::MAX > 0x7f80),
        ElementType::F16 => any(array.as_slice(), threads, |bits: i16| bits & i16::MAX > 0x7c00),
        ElementType::S32 => any(array.as_slice(), threads, |value: i32| value == i32::MAX),
        ElementType::U32 => any(array.as_slice(), threads, |value: u32| value == u32::MAX),
        _ => false,
    }
}
