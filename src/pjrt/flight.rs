//! A launch after the call that made it: it waits for its turn and its inputs, runs, and fills its outputs.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use simtpu_device::{Charge, Completer, Completion, Device, SimTime, block_on};
use simtpu_ir::DeviceAssignment;
use simtpu_runtime::{CoreLaunch, Executable, HostChannels, Launch, Platform};
use simtpu_status::{Error, Result};
use smallvec::SmallVec;

use super::buffer::{Slot, Value};

/// A list of arguments or outputs. That of an eager op, whose cost is mostly its allocations, needs none.
pub type Few<T> = SmallVec<[T; 2]>;

/// Ends a launch when its last holder lets go: the flight, or a callback that outlasts its failure.
pub struct Ending {
    completer: Option<Completer>,
    result: OnceLock<Result<SimTime>>,
}

impl Ending {
    pub fn new() -> (Arc<Self>, Completion) {
        let (completer, done) = Completion::pending();
        (Arc::new(Self { completer: Some(completer), result: OnceLock::new() }), done)
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        // Without a result, dropping the completer cancels the launch.
        if let Some((completer, result)) = self.completer.take().zip(self.result.take()) {
            completer.complete(result);
        }
    }
}

pub struct Flight {
    pub platform: Arc<Platform>,
    pub executable: Arc<Executable>,
    pub run_id: u64,
    pub assignment: DeviceAssignment,
    /// Earlier launches that it follows, whatever becomes of them.
    pub after: Vec<Completion>,
    /// An injected failure or pause, which it waits for as for an input.
    pub obstacle: Option<Completion>,
    pub cores: Vec<CoreFlight>,
    pub array_bytes: u64,
}

pub struct CoreFlight {
    pub device: Arc<Device>,
    pub inputs: Few<Value>,
    pub outputs: Few<Slot>,
    pub temporaries: Option<Charge>,
    pub host: Option<Arc<dyn HostChannels>>,
}

impl Flight {
    /// Runs here if the program `is_brief` and there is nothing to wait for, and otherwise on the platform's threads.
    pub fn start(self, ending: Arc<Ending>, is_brief: bool) {
        let is_whole = self.cores.len() == self.assignment.devices().len();
        let runs_here = is_brief && is_whole && self.after.is_empty() && self.inputs().all(Completion::is_ready);
        let platform = self.platform.clone();
        let work = async move {
            let result = AssertUnwindSafe(self.run()).catch_unwind().await;
            ending.result.get_or_init(|| result.unwrap_or_else(|panic| Err(Error::from_panic(panic))));
        };
        if runs_here { block_on(work) } else { drop(platform.scheduler().spawn(work.map(Ok))) }
    }

    fn inputs(&self) -> impl Iterator<Item = &Completion> {
        self.cores.iter().flat_map(|core| &core.inputs).map(|input| &input.ready).chain(&self.obstacle)
    }

    /// The simulated time at which the devices are free and the inputs are there.
    async fn start_time(&self) -> Result<SimTime> {
        for earlier in &self.after {
            drop(earlier.clone().await);
        }
        let mut start = SimTime::ZERO;
        for input in self.inputs().cloned().collect::<Few<_>>() {
            start = start.max(input.await?);
        }
        Ok(self.cores.iter().map(|core| core.device.now()).fold(start, SimTime::max))
    }

    async fn run(self) -> Result<SimTime> {
        let start = self.start_time().await.inspect_err(|failure| {
            let devices: Vec<_> = self.cores.iter().map(|core| core.device.id()).collect();
            self.platform.abandon(&self.executable, self.run_id, &self.assignment, &devices, failure);
        })?;
        let (mut cores, mut destinations) = (Vec::with_capacity(self.cores.len()), Few::new());
        for CoreFlight { device, inputs, outputs, temporaries, host } in self.cores {
            let arguments = inputs.into_iter().map(Value::into_array).collect::<Result<_>>()?;
            destinations.push((device.clone(), outputs, temporaries));
            cores.push(CoreLaunch { device, arguments, host });
        }
        let launch = Launch { run_id: self.run_id, assignment: self.assignment, cores, array_bytes: self.array_bytes };
        let outcome = self.platform.run(&self.executable, launch).await?;
        let end = start + outcome.elapsed;
        for ((device, outputs, _temporaries), results) in destinations.into_iter().zip(outcome.results) {
            device.advance_to(end);
            outputs.into_iter().zip(results).for_each(|(slot, result)| _ = slot.set(result));
        }
        Ok(end)
    }
}
