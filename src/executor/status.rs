//! `TpuStatus_*`, and the boundary that turns a `Result` into a status.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;

use parking_lot::Mutex;
use simtpu_status::{Code, Error, Result};

use super::abi::TF_Status;
use crate::ffi::{HandleMap, attempt, entry_name, log, or_log, outcome, raw};

static STATUSES: HandleMap<TF_Status, Mutex<Option<Failure>>> = HandleMap::new("status");

struct Failure {
    error: Error,
    message: CString,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = CString::new(error.message().replace('\0', "\\0")).unwrap_or_default();
        Self { error, message }
    }
}

/// Runs the body of an export, and stores how it went in `status`. A failure returns `T`'s default, such as null.
pub fn boundary<T: Default, F: FnOnce() -> Result<T>>(status: *mut TF_Status, body: F) -> T {
    let result = attempt(body);
    report(entry_name::<F>, status, result.as_ref().err());
    result.unwrap_or_default()
}

fn report(entry: fn() -> &'static str, status: *mut TF_Status, error: Option<&Error>) {
    match (STATUSES.get(status), error) {
        (Ok(slot), _) => *slot.lock() = error.cloned().map(Failure::from),
        (Err(_), Some(error)) => log(entry(), error),
        (Err(mistake), None) if !status.is_null() => log(entry(), &mistake),
        (Err(_), None) => {}
    }
}

/// A status for the host to free.
pub fn give(outcome: Result<()>) -> Result<*mut TF_Status> {
    STATUSES.insert(Mutex::new(outcome.err().map(Failure::from)))
}

/// Frees a status that the host is done with, and returns what it held.
pub fn take(status: *mut TF_Status) -> Result<Result<()>> {
    Ok(STATUSES.remove(status)?.lock().take().map_or(Ok(()), |failure| Err(failure.error)))
}

/// What a host's callback returned: null for success, or a status that is now ours.
pub fn answer(status: *mut TF_Status) -> Result<()> {
    if status.is_null() { Ok(()) } else { take(status).map_err(|error| error.context("a callback's answer"))? }
}

fn code_of(status: *mut TF_Status) -> Result<c_int> {
    Ok(STATUSES.get(status)?.lock().as_ref().map_or(0, |failure| failure.error.code() as c_int))
}

/// A new status that is OK. Every call that takes a status overwrites it, so one can serve many calls.
#[unsafe(no_mangle)]
pub extern "C" fn TpuStatus_New() -> *mut TF_Status {
    or_log(null_mut(), || give(Ok(())))
}

/// A new status with a `SimTpu_Code` and a terminated message, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuStatus_Create(code: i32, msg: *const c_char) -> *mut TF_Status {
    // SAFETY: `msg` is null or a terminated string.
    or_log(null_mut(), || give(outcome(code, &unsafe { raw::c_string(msg, "msg") }.unwrap_or_default())))
}

/// Overwrites a status with a `SimTpu_Code` and a message of `len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuStatus_Set(status: *mut TF_Status, code: i32, msg: *const c_char, len: i32) {
    or_log((), || {
        // SAFETY: `msg` leads to `len` bytes.
        let outcome = outcome(code, &unsafe { raw::text(msg, raw::count(len, "len")?, "msg") }?);
        *STATUSES.get(status)?.lock() = outcome.err().map(Failure::from);
        Ok(())
    })
}

/// Frees a status.
#[unsafe(no_mangle)]
pub extern "C" fn TpuStatus_Free(status: *mut TF_Status) {
    or_log((), || STATUSES.free(status))
}

/// The message, which is empty for OK. It is valid until the status is overwritten or freed.
#[unsafe(no_mangle)]
pub extern "C" fn TpuStatus_Message(status: *mut TF_Status) -> *const c_char {
    or_log(c"the status is null, freed or not one of this library's".as_ptr(), || {
        Ok(STATUSES.get(status)?.lock().as_ref().map_or(c"".as_ptr(), |failure| failure.message.as_ptr()))
    })
}

/// The status's `SimTpu_Code`.
#[unsafe(no_mangle)]
pub extern "C" fn TpuStatus_Code(status: *mut TF_Status) -> c_int {
    or_log(Code::InvalidArgument as c_int, || code_of(status))
}

/// Whether the status is OK.
#[unsafe(no_mangle)]
pub extern "C" fn TpuStatus_Ok(status: *mut TF_Status) -> bool {
    or_log(false, || Ok(code_of(status)? == 0))
}
