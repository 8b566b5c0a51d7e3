//! Finishes the reports when the process ends, since most hosts never close their platform.

use std::process;
use std::sync::OnceLock;

use simtpu_runtime::Settings;

use super::or_log;

static PROCESS: OnceLock<u32> = OnceLock::new();

/// Does nothing unless the settings ask for a report.
pub fn finish_report_at_exit(settings: &Settings) {
    if settings.report.is_some() && PROCESS.set(process::id()).is_ok() {
        // SAFETY: the C library calls the function before it unloads this library, if not at the exit.
        unsafe { libc::atexit(finish) };
    }
}

extern "C" fn finish() {
    // A child of `fork` may have inherited locks that nobody will release.
    if PROCESS.get() == Some(&process::id()) {
        or_log((), || {
            simtpu_runtime::finish_reports();
            Ok(())
        });
    }
}
