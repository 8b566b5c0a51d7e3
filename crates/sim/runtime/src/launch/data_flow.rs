//! Launches in the order of their data flow, and the bound on how many are in flight.
//!
//! Data flow alone makes results right. Launch order is kept too, as on a device, wherever that cannot deadlock. The
//! danger is a host callback that launches work and waits for it, on its own thread or on another. So while any launch
//! with callbacks is in flight, a launch without them waits only for its inputs. Launches with callbacks stay in order
//! among themselves, since their effects show, unless a callback itself makes them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use simtpu_device::{Completer, Completion, SimTime};
use simtpu_ir::DeviceAssignment;
use simtpu_status::{Error, Result};

use super::{Few, InFlight, Launch, Operands};

/// As in JAX's own TPU client. The bound is on each thread, so that no thread's backlog can stop a callback's work.
const MAX_IN_FLIGHT: usize = 32;

thread_local! {
    static IN_FLIGHT: RefCell<VecDeque<Completion>> = RefCell::default();
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Calls a host's callback, so that the launches which it makes are known as its own.
pub fn in_callback<T>(call: impl FnOnce() -> T) -> T {
    let outer = IS_IN_CALLBACK.replace(true);
    let result = call();
    IS_IN_CALLBACK.set(outer);
    result
}

/// Ends a launch when its last holder lets go: its run, or a callback that outlasts the run's failure.
pub struct Ending {
    completer: Option<Completer>,
    result: OnceLock<Result<SimTime>>,
    done: Completion,
}

impl Ending {
    pub fn pending() -> Arc<Self> {
        let (completer, done) = Completion::pending();
        Arc::new(Self { completer: Some(completer), result: OnceLock::new(), done })
    }

    pub fn completion(&self) -> &Completion {
        &self.done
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

#[derive(Default)]
pub struct DataFlow(Mutex<Launches>);

#[derive(Default)]
struct Launches {
    /// The latest launch on each device, by its id and by whether the launch has callbacks.
    latest: FxHashMap<(usize, bool), Completion>,
    /// The launches with callbacks that have not been seen to end.
    calling: Vec<Completion>,
    /// How often each assignment has been launched with each device first.
    counts: FxHashMap<(DeviceAssignment, usize), u64>,
}

impl DataFlow {
    /// Gives a launch its place among those of its devices. If it then fails, it must be [abandoned](Launch::abandon).
    ///
    /// The nth launches on the devices of one assignment are one run, whichever threads or processes make them.
    pub fn begin(&self, launch: &mut Launch) {
        self.wait_for_room();
        if launch.is_private() {
            return;
        }
        let key = (launch.assignment.clone(), launch.devices[0].id());
        launch.run_id = *self.0.lock().counts.entry(key).and_modify(|count| *count += 1).or_default();
    }

    /// Runs a launch once its `inputs` are ready: here if it is brief and they are, and otherwise on the platform's
    /// threads. One that turns out long moves there when it first pauses. A failure of an input becomes its own.
    pub fn submit(
        &self,
        mut launch: InFlight,
        operands: Few<Operands>,
        mut inputs: Few<Completion>,
        ending: Arc<Ending>,
    ) {
        let Launch { platform, executable, assignment, devices, .. } = &launch.launch;
        inputs.extend(match &launch.fault {
            Ok(()) => devices[0].faults().pause().map(|pause| platform.scheduler().sleep(pause)),
            Err(fault) => Some(Completion::ready(Err(fault.clone()))),
        });
        let has_callbacks = !executable.host_transfers().is_empty();
        let earlier = self.enter(ending.completion(), devices.iter().map(|device| device.id()), has_callbacks);
        let is_whole = devices.len() == assignment.devices().len() || launch.launch.is_private();
        let runs_here =
            executable.is_brief() && is_whole && earlier.is_empty() && inputs.iter().all(Completion::is_ready);
        let scheduler = platform.scheduler().clone();

        // One future that borrows from another is built in place, where combinators would copy it each.
        let mut work = Box::pin(async move {
            let result = AssertUnwindSafe(pin!(run(&mut launch, operands, earlier, inputs))).catch_unwind().await;
            // Whoever sees it end must find its temporaries free.
            drop(launch);
            ending.result.get_or_init(|| result.unwrap_or_else(|panic| Err(Error::from_panic(panic))));
        });
        if !runs_here || work.as_mut().now_or_never().is_none() {
            drop(scheduler.spawn(work.map(Ok)));
        }
    }

    /// Blocks while this thread has too many launches in flight.
    fn wait_for_room(&self) {
        let oldest = IN_FLIGHT.with_borrow_mut(|launches| {
            launches.retain(|launch| !launch.is_ready());
            if launches.len() < MAX_IN_FLIGHT { None } else { launches.pop_front() }
        });
        // Its failure is for the readers of its results.
        drop(oldest.as_ref().map(Completion::wait));
    }

    /// Enters the launch that ends with `done`, and gives the unfinished ones that it should follow.
    fn enter(&self, done: &Completion, devices: impl Iterator<Item = usize>, has_callbacks: bool) -> Vec<Completion> {
        IN_FLIGHT.with_borrow_mut(|launches| launches.push_back(done.clone()));
        let mut launches = self.0.lock();
        launches.calling.retain(|launch| !launch.is_ready());
        let is_ordered = !IS_IN_CALLBACK.get() && (has_callbacks || launches.calling.is_empty());
        if has_callbacks {
            launches.calling.push(done.clone());
        }
        if !is_ordered {
            return Vec::new();
        }
        let earlier = devices.filter_map(|id| launches.latest.insert((id, has_callbacks), done.clone()));
        earlier.filter(|launch| !launch.is_ready()).collect()
    }
}

/// Gives the simulated time at which the launch ends.
async fn run(
    launch: &mut InFlight,
    operands: Few<Operands>,
    earlier: Vec<Completion>,
    inputs: Few<Completion>,
) -> Result<SimTime> {
    for launch in earlier {
        // Whatever has become of it, the device is free.
        drop(launch.await);
    }
    let mut start = SimTime::ZERO;
    for input in inputs {
        start = start.max(input.await.inspect_err(|failure| launch.give_up(failure))?);
    }
    let start = launch.launch.devices.iter().map(|device| device.now()).fold(start, SimTime::max);
    let began = Instant::now();
    let end = start + launch.run(operands).await?;
    launch.launch.executable.note_run(began.elapsed());
    launch.launch.devices.iter().for_each(|device| device.advance_to(end));
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_follow_each_other_unless_a_callback_might_be_waiting() {
        let queue = DataFlow::default();
        let launch = |devices: &[usize], has_callbacks| {
            let (completer, done) = Completion::pending();
            (queue.enter(&done, devices.iter().copied(), has_callbacks).len(), completer)
        };
        let plain = [launch(&[0], false), launch(&[1], false), launch(&[0, 1], false)];
        assert_eq!(plain.each_ref().map(|launch| launch.0), [0, 0, 2]);
        let mixed = [launch(&[0], true), launch(&[0], false), launch(&[0], true)];
        assert_eq!(mixed.map(|launch| launch.0), [0, 0, 1]);
        assert_eq!(launch(&[0], false).0, 1);
    }
}
