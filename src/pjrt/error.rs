//! `PJRT_Error`: null for success, and otherwise a failure that the host owns.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use simtpu_status::{Code, Error, Result};

use super::abi::{Query, Subject, Text};
use super::handles::AddressMap;
use crate::ffi::{or_log, raw};

static ERRORS: AddressMap<PjrtError> = AddressMap::new("error");

#[repr(C)]
pub struct PjrtError {
    methods: &'static Methods,
    error: Error,
}

/// Hands the result of a call to the host.
pub fn to_host<T>(result: Result<T>) -> *mut PjrtError {
    result.err().map_or(std::ptr::null_mut(), |error| ERRORS.insert(Arc::new(PjrtError { methods: &METHODS, error })))
}

/// Takes back the result of a host's callback.
pub fn from_host(error: *mut PjrtError) -> Result<()> {
    if error.is_null() { Ok(()) } else { Err(ERRORS.remove(error)?.error.clone()) }
}

pub fn destroy(args: &mut Subject<PjrtError>) -> Result<()> {
    if args.object.is_null() { Ok(()) } else { ERRORS.remove(args.object).map(drop) }
}

pub fn message(args: &mut Query<PjrtError, Text>) -> Result<()> {
    args.answer = message_of(args.object);
    Ok(())
}

pub fn code(args: &mut Query<PjrtError, c_int>) -> Result<()> {
    args.answer = ERRORS.get(args.object)?.error.code() as c_int;
    Ok(())
}

/// Our errors carry no payloads, so there is nothing to visit.
pub fn for_each_payload(args: &mut Subject<PjrtError>) -> Result<()> {
    ERRORS.get(args.object).map(drop)
}

fn message_of(error: *const PjrtError) -> Text {
    ERRORS.get(error).map_or("this is not a live error of simtpu's".into(), |live| live.error.message().into())
}

/// The same four functions, for hosts that call them through the error itself.
#[repr(C)]
struct Methods {
    struct_size: usize,
    instance_size: usize,
    extension_start: Option<&'static ()>,
    destroy: extern "C" fn(*mut PjrtError),
    message: unsafe extern "C" fn(*const PjrtError, *mut *const u8, *mut usize),
    code: extern "C" fn(*const PjrtError) -> c_int,
    for_each_payload: extern "C" fn(*const PjrtError, *const c_void, *mut c_void),
}

static METHODS: Methods = {
    extern "C" fn destroy(error: *mut PjrtError) {
        or_log((), || if error.is_null() { Ok(()) } else { ERRORS.remove(error).map(drop) });
    }
    unsafe extern "C" fn message(error: *const PjrtError, text: *mut *const u8, size: *mut usize) {
        let message = message_of(error);
        // SAFETY: the host passes room for both outputs.
        or_log((), || unsafe {
            raw::write(text, message.data, "message").and(raw::write(size, message.count, "size"))
        });
    }
    extern "C" fn code(error: *const PjrtError) -> c_int {
        or_log(Code::Unknown, || Ok(ERRORS.get(error)?.error.code())) as c_int
    }
    extern "C" fn for_each_payload(_: *const PjrtError, _visitor: *const c_void, _context: *mut c_void) {}
    let (struct_size, instance_size) = (size_of::<Methods>(), size_of::<&Methods>());
    Methods { struct_size, instance_size, extension_start: None, destroy, message, code, for_each_payload }
};
