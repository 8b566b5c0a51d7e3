//! What a host still holds when it frees its platform, for `SIMTPU_CHECK`.

use std::sync::Arc;

use super::device::Executor;
use super::event::{EVENTS, TIMERS};
use super::platform::OpenPlatform;
use super::stream::STREAMS;
use crate::ffi::HandleMap;

/// Logs the platform's memory, streams, events and timers that were never freed, if it is checked.
pub fn report(platform: &Arc<OpenPlatform>) {
    let Some(checker) = platform.runtime.devices()[0].checker() else { return };
    let _log = platform.runtime.settings().log.enter();
    let handles = [
        live(platform, &STREAMS, |stream| &stream.executor),
        live(platform, &EVENTS, |event| &event.executor),
        live(platform, &TIMERS, |timer| &timer.executor),
    ];
    checker.report_leaks(handles.concat());
}

fn live<C, T>(platform: &Arc<OpenPlatform>, map: &HandleMap<C, T>, owner: fn(&T) -> &Executor) -> Vec<String> {
    let ours = map.live().into_iter().filter(|(_, object)| Arc::ptr_eq(&owner(object).platform, platform));
    ours.map(|(handle, object)| format!("the {} {handle:p} of TPU {}", map.name(), owner(&object).device.id()))
        .collect()
}
