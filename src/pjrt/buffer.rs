//! `PJRT_Buffer`: an array in one memory, whose value may still be on its way.
//!
//! A buffer is charged from its creation to its deletion, in the host's program order. Queued work holds only values,
//! so the HBM in use does not depend on how far the host is ahead of the devices.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use simtpu_array::{Array, BufferShape, MemoryKind};
use simtpu_device::{Allocation, Completion, SimTime};
use simtpu_status::{Result, internal, invalid};

use super::abi::{Flag, Given, Header, List, Optional, Query, Subject};
use super::client::{CLIENTS, PjrtClient};
use super::device::{DEVICES, PjrtDevice};
use super::element::BufferType;
use super::event::{self, PjrtEvent};
use super::injected::transferred;
use super::layout::MemoryLayout;
use super::memory::{MEMORIES, Memory};
use crate::ffi::{HandleMap, outcome};

pub enum PjrtBuffer {}

pub static BUFFERS: HandleMap<PjrtBuffer, Buffer> = HandleMap::new("buffer");

/// Where a value is put before its completion ends. Copies of a buffer share one.
pub type Slot = Arc<OnceLock<Array>>;

/// An array that is there once `ready` has succeeded.
#[derive(Clone)]
pub struct Value {
    pub slot: Slot,
    pub ready: Completion,
}

impl Value {
    pub fn present(slot: Slot) -> Self {
        Self { slot, ready: Completion::ready(Ok(SimTime::ZERO)) }
    }

    /// The array of a value that is ready. Its last holder gets it uniquely, which lets a kernel work in place.
    pub fn into_array(self) -> Result<Array> {
        let array = Arc::try_unwrap(self.slot).map_or_else(|shared| shared.get().cloned(), OnceLock::into_inner);
        array.ok_or_else(|| internal!("a buffer was read before it was written"))
    }
}

#[derive(Clone)]
pub struct Contents {
    pub value: Value,
    pub allocation: Arc<Allocation>,
}

pub struct Buffer {
    /// With its layout on the device.
    pub shape: Arc<BufferShape>,
    pub memory: Arc<Memory>,
    /// `None` once deleted or donated. All else stays, since hosts abort if it cannot be read.
    contents: Mutex<Option<Contents>>,
    /// Lists that the host may never ask for.
    dynamic_axes: OnceLock<Vec<usize>>,
    actual_dims: OnceLock<Vec<usize>>,
}

impl Buffer {
    pub fn issue(shape: Arc<BufferShape>, memory: Arc<Memory>, contents: Contents) -> Result<*mut PjrtBuffer> {
        let (dynamic_axes, actual_dims) = Default::default();
        BUFFERS.insert(Self { shape, memory, contents: Mutex::new(Some(contents)), dynamic_axes, actual_dims })
    }

    /// Charges `memory` for a new buffer, and only then asks for its value.
    pub fn allocate(
        shape: BufferShape,
        memory: Arc<Memory>,
        value: impl FnOnce(&BufferShape, &Allocation) -> Result<Value>,
    ) -> Result<*mut PjrtBuffer> {
        let shape = Arc::new(BufferShape { memory: memory.kind, ..shape }.on_device());
        let allocation = memory.allocate(&shape, None).map_err(|error| error.context(&shape))?;
        let contents = Contents { value: value(&shape, &allocation)?, allocation };
        Self::issue(shape, memory, contents)
    }

    pub fn contents(&self) -> Result<Contents> {
        self.contents.lock().clone().ok_or_else(|| invalid!("the {} buffer was deleted or donated", self.shape.array))
    }

    pub fn delete(&self) {
        let contents = self.contents.lock().take();
        drop(contents);
    }

    fn copy_to(&self, memory: Arc<Memory>) -> Result<*mut PjrtBuffer> {
        let value = |_: &_, _: &_| Ok(transferred(self.contents()?.value, &self.memory.device, &memory.device));
        Self::allocate(BufferShape::clone(&self.shape), memory.clone(), value)
    }
}

/// Zeros, or a placeholder where a dry run would not keep them.
pub fn unwritten(shape: &BufferShape, allocation: &Allocation) -> Result<Slot> {
    let shape = shape.array.clone();
    let array = if allocation.discards(shape.byte_size()) { Array::blank(shape) } else { Array::zeroed(shape)? };
    Ok(Arc::new(array.into()))
}

/// The memory that a host names directly, or else by its device.
pub fn destination(device: *mut PjrtDevice, memory: *mut Memory) -> Result<Arc<Memory>> {
    if memory.is_null() { DEVICES.get(device)?.memory(MemoryKind::Device).cloned() } else { MEMORIES.get(memory) }
}

#[repr(C)]
struct ShapeArgs {
    dims: Given<i64>,
    element: BufferType,
    layout: Optional<MemoryLayout>,
}

#[repr(C)]
pub struct UninitializedArgs {
    header: Header,
    client: *mut PjrtClient,
    shape: ShapeArgs,
    device: *mut PjrtDevice,
    memory: *mut Memory,
    buffer: *mut PjrtBuffer,
}

pub fn create_uninitialized(args: &mut UninitializedArgs) -> Result<()> {
    CLIENTS.get(args.client)?;
    let shape = args.shape.layout.applied_to(args.shape.element.with_dims(&args.shape.dims)?)?;
    args.buffer = Buffer::allocate(shape, destination(args.device, args.memory)?, |shape, allocation| {
        unwritten(shape, allocation).map(Value::present)
    })?;
    Ok(())
}

#[repr(C)]
pub struct FailedArgs {
    header: Header,
    client: *mut PjrtClient,
    code: c_int,
    message: Given<u8>,
    shape: ShapeArgs,
    memory: *mut Memory,
    buffer: *mut PjrtBuffer,
}

pub fn create_failed(args: &mut FailedArgs) -> Result<()> {
    CLIENTS.get(args.client)?;
    let failure = outcome(args.code, &args.message.text("error_message")?).err();
    let ready = Completion::ready(Err(failure.ok_or_else(|| invalid!("an error buffer needs a code other than OK"))?));
    let shape = args.shape.layout.applied_to(args.shape.element.with_dims(&args.shape.dims)?)?;
    args.buffer =
        Buffer::allocate(shape, MEMORIES.get(args.memory)?, |_, _| Ok(Value { slot: Slot::default(), ready }))?;
    Ok(())
}

#[repr(C)]
pub struct CopyArgs<Target> {
    header: Header,
    buffer: *mut PjrtBuffer,
    target: *mut Target,
    copy: *mut PjrtBuffer,
}

pub fn copy_to_memory(args: &mut CopyArgs<Memory>) -> Result<()> {
    args.copy = BUFFERS.get(args.buffer)?.copy_to(MEMORIES.get(args.target)?)?;
    Ok(())
}

pub fn copy_to_device(args: &mut CopyArgs<PjrtDevice>) -> Result<()> {
    args.copy = BUFFERS.get(args.buffer)?.copy_to(destination(args.target, std::ptr::null_mut())?)?;
    Ok(())
}

pub fn destroy(args: &mut Subject<PjrtBuffer>) -> Result<()> {
    BUFFERS.free(args.object)
}

pub fn delete(args: &mut Subject<PjrtBuffer>) -> Result<()> {
    args.answer(&BUFFERS, Buffer::delete)
}

pub fn is_deleted(args: &mut Query<PjrtBuffer, Flag>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| buffer.contents.lock().is_none().into())
}

pub fn element_type(args: &mut Query<PjrtBuffer, BufferType>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| BufferType::of(buffer.shape.array.element))
}

pub fn dimensions(args: &mut Query<PjrtBuffer, List<usize>>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| buffer.shape.array.dims[..].into())
}

/// The sizes that dynamic dimensions have turned out to have, which means waiting for the value.
pub fn unpadded_dimensions(args: &mut Query<PjrtBuffer, List<usize>>) -> Result<()> {
    args.try_answer(&BUFFERS, |buffer| {
        if buffer.shape.dynamic.is_empty() {
            return Ok(buffer.shape.array.dims[..].into());
        }
        let value = buffer.contents()?.value;
        value.ready.wait()?;
        let array = value.into_array()?;
        Ok(buffer.actual_dims.get_or_init(|| array.dims().to_vec())[..].into())
    })
}

pub fn dynamic_dimensions(args: &mut Query<PjrtBuffer, List<usize>>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| buffer.dynamic_axes.get_or_init(|| buffer.shape.dynamic.axes().collect())[..].into())
}

pub fn size_on_device(args: &mut Query<PjrtBuffer, u64>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| buffer.shape.device_bytes())
}

pub fn device(args: &mut Query<PjrtBuffer, *mut PjrtDevice>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| buffer.memory.device_handle.get())
}

pub fn memory(args: &mut Query<PjrtBuffer, *mut Memory>) -> Result<()> {
    args.answer(&BUFFERS, |buffer| buffer.memory.handle())
}

/// Never, not even in host memory: the host would read the buffer through its address, which is opaque.
pub fn is_on_cpu(args: &mut Query<PjrtBuffer, Flag>) -> Result<()> {
    args.answer(&BUFFERS, |_| false.into())
}

pub fn address(args: &mut Query<PjrtBuffer, u64>) -> Result<()> {
    args.try_answer(&BUFFERS, |buffer| Ok(buffer.contents()?.allocation.address()))
}

pub fn ready_event(args: &mut Query<PjrtBuffer, *mut PjrtEvent>) -> Result<()> {
    args.try_answer(&BUFFERS, |buffer| {
        event::issue(buffer.contents().map_or_else(|deleted| Completion::ready(Err(deleted)), |live| live.value.ready))
    })
}
