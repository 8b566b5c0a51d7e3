use std::fmt::Debug;
use std::sync::mpsc;

use simtpu::{Code, CompileOptions, DeviceAssignment, Error, Grid, Literal, Platform, Result, Stream, TpuExecutor};

pub const NEGATE: &str = "x = s32[2] parameter(0)\nROOT y = s32[2] negate(x)";

/// Adds up an `s32[]` over all replicas.
pub const SUM: &str = "
    add { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = s32[] add(a, b) }
    x = s32[] parameter(0)
    ROOT sum = s32[] all-reduce(x), replica_groups={}, to_apply=add";

/// Adds an `s32[]` from the infeed to its argument, and gives the sum both to the outfeed and as its result.
pub const FEEDS: &str = "
    x = s32[] parameter(0)
    start = token[] after-all()
    fed = (s32[], token[]) infeed(start)
    y = s32[] get-tuple-element(fed), index=0
    taken = token[] get-tuple-element(fed), index=1
    ROOT sum = s32[] add(x, y)
    sent = token[] outfeed(sum, taken), outfeed_shape=s32[]";

/// Four devices with 1 MiB each. It is checked strictly, so the API must order all the work that it queues.
pub fn platform() -> Platform {
    platform_with("check", "strict")
}

pub fn platform_with(key: &str, value: &str) -> Platform {
    Platform::new(&[("topology", "v5e:2x2"), ("hbm", "1MiB"), (key, value)]).unwrap()
}

pub fn literal(text: &str) -> Literal {
    text.parse().unwrap()
}

pub fn on_grid(replicas: usize, partitions: usize) -> CompileOptions {
    CompileOptions { grid: Some(Grid { replicas, partitions }), ..CompileOptions::default() }
}

pub fn assignment(replicas: usize, devices: &[usize]) -> DeviceAssignment {
    DeviceAssignment::new(Grid { replicas, partitions: devices.len() / replicas }, devices.to_vec()).unwrap()
}

pub fn bytes_in_use(executor: &TpuExecutor) -> u64 {
    executor.allocator_stats().unwrap().bytes_in_use
}

/// Holds a stream back until the returned value is dropped.
pub fn gate(stream: &Stream) -> mpsc::Sender<()> {
    let (gate, opened) = mpsc::channel();
    stream.host_callback(move || opened.recv().or(Ok(()))).unwrap();
    gate
}

/// Fails a stream with the message "on purpose".
pub fn queue_failure(stream: &Stream) {
    stream.host_callback(|| Err(Error::new(Code::Aborted, "on purpose"))).unwrap();
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, text: &str) -> Code {
    let error = result.unwrap_err();
    assert!(error.message().contains(text), "{error:?} does not say {text:?}");
    error.code()
}
