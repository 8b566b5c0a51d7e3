//! The host's end of a program's sends and receives.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, slice};

use simtpu_array::{Array, Tree};
use simtpu_status::{Error, Result, ensure, error};

use crate::sys::{Handle, SE_OutsideCompilationParams, TF_Status, XLA_Literal, entry, guard, read_shape};
use crate::{Library, Literal};

/// A closure for each channel on which a program sends to the host or receives from it.
///
/// A transfer is one array, or else a flat tuple. The closures run on the library's threads and may block. An error or
/// a panic in one fails the run.
#[derive(Clone, Default)]
pub struct HostChannels {
    senders: BTreeMap<i64, Arc<dyn Fn(Literal) -> Result<()> + Send + Sync>>,
    receivers: BTreeMap<i64, Arc<dyn Fn() -> Result<Literal> + Send + Sync>>,
}

impl HostChannels {
    /// Gives `take` each value that the program sends on a channel.
    #[must_use]
    pub fn on_send(mut self, channel: i64, take: impl Fn(Literal) -> Result<()> + Send + Sync + 'static) -> Self {
        self.senders.insert(channel, Arc::new(take));
        self
    }

    /// Asks `give` for each value that the program receives on a channel.
    #[must_use]
    pub fn on_recv(mut self, channel: i64, give: impl Fn() -> Result<Literal> + Send + Sync + 'static) -> Self {
        self.receivers.insert(channel, Arc::new(give));
        self
    }

    /// Hands a clone to the library, which keeps it for as long as a run needs it.
    pub(super) fn register(&self, library: Library) -> Result<Handle<SE_OutsideCompilationParams>> {
        let context = Box::into_raw(Box::new(Context { library, channels: self.clone() }));
        let register = entry!(library, SimTpu_NewHostChannelsFn);
        // SAFETY: the three callbacks take this context, on any thread.
        let handle = unsafe { register(Some(send), Some(recv), Some(release), context.cast()) };
        Handle::owned(handle, library.table.SimTpu_FreeHostChannelsFn)
    }
}

impl fmt::Debug for HostChannels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostChannels")
            .field("send", &self.senders.keys())
            .field("recv", &self.receivers.keys())
            .finish()
    }
}

struct Context {
    library: Library,
    channels: HostChannels,
}

/// The library wraps even one array in a tuple.
pub(super) fn unwrap_single<T>(tree: Tree<T>) -> Tree<T> {
    match tree {
        Tree::Tuple(mut elements) if elements.len() == 1 => elements.remove(0),
        other => other,
    }
}

fn unhandled(method: &str, channel: i64) -> Error {
    error!(FailedPrecondition, "the host has no closure for channel {channel}. Give one to `HostChannels::{method}`")
}

unsafe extern "C" fn send(context: *mut c_void, channel: i64, literal: *const XLA_Literal) -> *mut TF_Status {
    // SAFETY: the context lives until `release`, and the library lends a filled literal for the call.
    let (Context { library, channels }, literal) = unsafe { (&*context.cast(), &*literal) };
    library.answer(guard("a host channel's closure", || {
        let take = channels.senders.get(&channel).ok_or_else(|| unhandled("on_send", channel))?;
        let mut buffer = literal.buffers;
        // SAFETY: the literal has a buffer for each array of its shape, with that array's bytes.
        let arrays = unsafe {
            read_shape(&literal.shape)?.try_map(|leaf| {
                let bytes = slice::from_raw_parts(buffer.read().cast(), leaf.array.byte_size());
                buffer = buffer.add(1);
                Array::from_bytes(leaf.array.clone(), bytes)
            })
        };
        take(Literal::from_arrays(unwrap_single(arrays?)))
    }))
}

unsafe extern "C" fn recv(context: *mut c_void, channel: i64, literal: *const XLA_Literal) -> *mut TF_Status {
    // SAFETY: as for `send`.
    let (Context { library, channels }, literal) = unsafe { (&*context.cast(), &*literal) };
    library.answer(guard("a host channel's closure", || {
        let value = channels.receivers.get(&channel).ok_or_else(|| unhandled("on_recv", channel))?()?;
        // SAFETY: the literal is filled.
        let (wanted, given) = (unwrap_single(unsafe { read_shape(&literal.shape) }?), value.shape().tree);
        let fits = wanted.leaves().map(|leaf| &leaf.array).eq(given.leaves().map(|leaf| &leaf.array));
        ensure!(fits, "the program receives {wanted} on channel {channel}, but the host gave {given}");
        for (index, bytes) in value.arrays().leaves().map(Array::bytes).enumerate() {
            // SAFETY: the literal has a writable buffer for each of these arrays, as their shapes are its own.
            unsafe { literal.buffers.add(index).read().copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        }
        Ok(())
    }))
}

unsafe extern "C" fn release(context: *mut c_void) {
    // SAFETY: `register` leaked this box, and the library is done with it.
    let context = unsafe { Box::from_raw(context.cast::<Context>()) };
    // The panic hook has reported a closure that panics as it is dropped, and no run is left to fail.
    _ = guard("a host channel's closure", || {
        drop(context);
        Ok(())
    });
}
