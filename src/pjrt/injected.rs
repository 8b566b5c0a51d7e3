//! Injected faults and noise, for an interface that has no streams: they act on what work waits for.

use simtpu_device::{Completion, Device};
use simtpu_runtime::Platform;
use simtpu_status::Result;

use super::buffer::Value;

/// What a launch must wait for besides its inputs: its failure, or a pause.
pub fn before_launch<'a>(
    platform: &Platform,
    mut devices: impl Iterator<Item = &'a Device> + Clone,
) -> Option<Completion> {
    let locations = devices.clone().map(Device::location);
    let first = devices.next()?;
    obstacle(first, first.faults().launch(locations).inspect_err(|fault| platform.report_failure(fault)))
}

/// A value as it arrives from a transfer between two devices. They are the same if the other end is the host.
pub fn transferred(value: Value, from: &Device, to: &Device) -> Value {
    let Some(obstacle) = obstacle(to, to.faults().transfer([from.location(), to.location()])) else { return value };
    let ready = match obstacle.peek() {
        Some(Err(_)) => obstacle,
        _ => to.scheduler().spawn_completion(Completion::all([obstacle, value.ready])),
    };
    Value { slot: value.slot, ready }
}

fn obstacle(device: &Device, fate: Result<()>) -> Option<Completion> {
    match fate {
        Ok(()) => device.faults().pause(device.scheduler()),
        Err(fault) => Some(Completion::ready(Err(fault))),
    }
}
