//! Events and timers: marks that a host puts in streams.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use simtpu_device::{Event, EventStatus, Timer};
use simtpu_status::Result;

use super::abi::{SE_Event, SE_Stream, SE_StreamExecutor, SE_Timer, TF_Status};
use super::device::{EXECUTORS, Executor};
use super::status::boundary;
use super::stream::stream_of;
use crate::ffi::{HandleMap, or_log};

/// What `TpuExecutor_PollForEventStatus` returns.
#[repr(C)]
pub enum SE_EventStatus {
    /// The event was never recorded.
    SIMTPU_EVENT_UNKNOWN,
    /// Work before the event failed, or a handle is bad.
    SIMTPU_EVENT_ERROR,
    SIMTPU_EVENT_PENDING,
    SIMTPU_EVENT_COMPLETE,
}

pub struct Mark<T> {
    pub executor: Arc<Executor>,
    mark: T,
}

pub static EVENTS: HandleMap<SE_Event, Mark<Event>> = HandleMap::new("event");
pub static TIMERS: HandleMap<SE_Timer, Mark<Timer>> = HandleMap::new("timer");

fn own_event(executor: *const SE_StreamExecutor, event: *const SE_Event) -> Result<Arc<Mark<Event>>> {
    let (executor, event) = (EXECUTORS.get(executor)?, EVENTS.get(event)?);
    executor.check_device(&event.executor, "event").map(|()| event)
}

/// An event of any device on the executor's platform.
fn visible_event(executor: *const SE_StreamExecutor, event: *const SE_Event) -> Result<Arc<Mark<Event>>> {
    let (executor, event) = (EXECUTORS.get(executor)?, EVENTS.get(event)?);
    executor.check_platform(&event.executor, "event").map(|()| event)
}

fn own_timer(executor: *const SE_StreamExecutor, timer: *const SE_Timer) -> Result<Arc<Mark<Timer>>> {
    let (executor, timer) = (EXECUTORS.get(executor)?, TIMERS.get(timer)?);
    executor.check_device(&timer.executor, "timer").map(|()| timer)
}

/// A new event on the executor's device, ready to be recorded.
#[unsafe(no_mangle)]
pub extern "C" fn TpuEvent_New(parent: *mut SE_StreamExecutor) -> *mut SE_Event {
    or_log(null_mut(), || EVENTS.insert(Mark { executor: EXECUTORS.get(parent)?, mark: Event::new() }))
}

/// Frees an event. Waits that are already queued still hold.
#[unsafe(no_mangle)]
pub extern "C" fn TpuEvent_Free(event: *mut SE_Event) {
    or_log((), || EVENTS.free(event))
}

/// Only checks the handles: an event is ready without this call.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_AllocateEvent(
    executor: *mut SE_StreamExecutor,
    event: *mut SE_Event,
    status: *mut TF_Status,
) {
    boundary(status, || own_event(executor, event).map(drop))
}

/// Moves the event to the end of the work that the stream has now. Waits queued before keep its old place.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_RecordEvent(
    executor: *mut SE_StreamExecutor,
    stream: *mut SE_Stream,
    event: *mut SE_Event,
    status: *mut TF_Status,
) {
    boundary(status, || {
        own_event(executor, event)?.mark.record(&stream_of(executor, stream)?.queue);
        Ok(())
    })
}

/// Holds later work on the stream back until an event of any device is reached. A failure before the event fails this
/// stream too. An event that was never recorded holds up nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_WaitForEvent(
    executor: *mut SE_StreamExecutor,
    stream: *mut SE_Stream,
    event: *mut SE_Event,
    status: *mut TF_Status,
) {
    boundary(status, || {
        stream_of(executor, stream)?.queue.wait_for_event(&visible_event(executor, event)?.mark);
        Ok(())
    })
}

/// An `SE_EventStatus`, without waiting.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_PollForEventStatus(executor: *mut SE_StreamExecutor, event: *mut SE_Event) -> c_int {
    let status = or_log(SE_EventStatus::SIMTPU_EVENT_ERROR, || {
        Ok(match visible_event(executor, event)?.mark.poll() {
            EventStatus::NeverRecorded => SE_EventStatus::SIMTPU_EVENT_UNKNOWN,
            EventStatus::Failed(_) => SE_EventStatus::SIMTPU_EVENT_ERROR,
            EventStatus::Pending => SE_EventStatus::SIMTPU_EVENT_PENDING,
            EventStatus::Complete(_) => SE_EventStatus::SIMTPU_EVENT_COMPLETE,
        })
    });
    status as c_int
}

/// Blocks until the event is reached, and gives the failure before it, if there was one.
#[unsafe(no_mangle)]
pub extern "C" fn SimTpu_BlockHostUntilEvent(event: *mut SE_Event, status: *mut TF_Status) {
    boundary(status, || EVENTS.get(event)?.mark.wait())
}

/// A new timer on the executor's device.
#[unsafe(no_mangle)]
pub extern "C" fn TpuTimer_New(parent: *mut SE_StreamExecutor) -> *mut SE_Timer {
    or_log(null_mut(), || TIMERS.insert(Mark { executor: EXECUTORS.get(parent)?, mark: Timer::new() }))
}

/// Frees a timer.
#[unsafe(no_mangle)]
pub extern "C" fn TpuTimer_Free(timer: *mut SE_Timer) {
    or_log((), || TIMERS.free(timer))
}

/// Starts the timer at the end of the work that the stream has now.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_StartTimer(
    executor: *mut SE_StreamExecutor,
    stream: *mut SE_Stream,
    timer: *mut SE_Timer,
) -> bool {
    or_log(false, || {
        own_timer(executor, timer)?.mark.start(&stream_of(executor, stream)?.queue);
        Ok(true)
    })
}

/// Stops a started timer at the end of the work that the stream has now.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_StopTimer(
    executor: *mut SE_StreamExecutor,
    stream: *mut SE_Stream,
    timer: *mut SE_Timer,
) -> bool {
    or_log(false, || own_timer(executor, timer)?.mark.stop(&stream_of(executor, stream)?.queue).map(|()| true))
}

/// The simulated time from start to stop, once the streams have reached both. -1 if they failed, or it never stopped.
#[unsafe(no_mangle)]
pub extern "C" fn TpuTimer_Nanoseconds(timer: *mut SE_Timer) -> i64 {
    or_log(-1, || Ok(TIMERS.get(timer)?.mark.elapsed()?.as_nanos() as i64))
}

/// As `TpuTimer_Nanoseconds`, rounded down to microseconds.
#[unsafe(no_mangle)]
pub extern "C" fn TpuTimer_Microseconds(timer: *mut SE_Timer) -> i64 {
    or_log(-1, || Ok(TIMERS.get(timer)?.mark.elapsed()?.as_micros() as i64))
}
