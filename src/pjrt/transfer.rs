//! Copies between the host's arrays and buffers. The two never share memory.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use simtpu_array::{Array, ArrayShape, Dims, Layout, Strided};
use simtpu_device::{Allocation, Completion};
use simtpu_ops::rearrange;
use simtpu_runtime::{AsyncBuffer, Buffer};
use simtpu_status::{Result, ensure, invalid, unsupported};

use super::abi::{Given, Header, Optional};
use super::buffer::{BUFFERS, HostBuffer, PjrtBuffer, destination};
use super::client::{CLIENTS, PjrtClient};
use super::device::PjrtDevice;
use super::element::BufferType;
use super::event::{self, PjrtEvent};
use super::layout::MemoryLayout;
use super::memory::Memory;
use crate::ffi::copy_to_host;
use crate::ffi::raw::{self, Lent};

/// Where the elements of a host's array lie, from the lowest address that it touches.
#[derive(Debug, PartialEq)]
struct Extent {
    /// The bytes below the first element, which negative strides lead to, and the bytes in all.
    below: usize,
    length: usize,
    /// Counted in `unit` bytes: elements, or if a stride splits those then single bytes, along one more axis.
    unit: usize,
    dims: Dims,
    view: Strided,
}

impl Extent {
    /// No strides mean a dense array. `shape` is not empty.
    fn new(shape: &ArrayShape, strides: &[isize]) -> Result<Self> {
        let size = shape.element.size();
        if strides.is_empty() {
            let (dims, view) = (shape.dims.clone(), Strided::dense(shape));
            return Ok(Self { below: 0, length: shape.byte_size(), unit: size, dims, view });
        }
        ensure!(strides.len() == shape.rank(), "{} byte strides were given for {shape}", strides.len());
        let reaches = shape.dims.iter().zip(strides).map(|(&dim, &stride)| (dim as i128 - 1) * stride as i128);
        let below: i128 = reaches.clone().map(|reach| -reach.min(0)).sum();
        let length = isize::try_from(reaches.map(i128::abs).sum::<i128>() + size as i128);
        let length =
            length.map_err(|_| invalid!("the byte strides {strides:?} of {shape} span more than all memory"))?;

        let unit = if strides.iter().all(|stride| stride.unsigned_abs().is_multiple_of(size)) { size } else { 1 };
        let axes = shape.dims.iter().zip(strides).map(|(&dim, &stride)| (dim, stride / unit as isize));
        let (dims, strides) = axes.filter(|&(dim, _)| dim > 1).chain([(size / unit, 1)]).unzip();
        let view = Strided { offset: below as usize / unit, strides };
        Ok(Self { below: below as usize, length: length as usize, unit, dims, view })
    }

    fn dense_view(&self) -> Strided {
        Strided::ordered(&self.dims, &(0..self.dims.len()).rev().collect::<Dims>())
    }

    fn gather(&self, shape: &ArrayShape, source: &[u8]) -> Result<Array> {
        let mut array = Array::for_overwrite(shape.clone())?;
        rearrange(self.unit, &self.dims, array.bytes_mut(), &self.dense_view(), source, &self.view);
        array.canonicalize()
    }
}

/// The latest transfers, by source address. A host replicates an array by sending it to each device in turn, and
/// the runtime computes once on what cores share, so equal transfers should end up as one array.
#[derive(Default)]
pub struct Uploads(Mutex<FxHashMap<usize, Weak<Allocation>>>);

impl Uploads {
    const REMEMBERED: usize = 1024;

    fn upload(&self, buffer: &Buffer, source: &[u8], extent: &Extent) -> Result<()> {
        let (shape, address) = (&buffer.shape().array, source.as_ptr().addr());
        let earlier = self.0.lock().get(&address).and_then(Weak::upgrade);
        let earlier = earlier.and_then(|allocation| allocation.stored()).filter(|array| array.shape() == shape);
        let holding = |bytes: &[u8]| earlier.clone().filter(|array| !array.is_placeholder() && array.bytes() == bytes);
        let array = match (extent.view == extent.dense_view()).then(|| holding(source)).flatten() {
            Some(array) => array,
            None => extent.gather(shape, source).map(|array| holding(array.bytes()).unwrap_or(array))?,
        };
        let mut latest = self.0.lock();
        if latest.len() == Self::REMEMBERED {
            latest.clear();
        }
        latest.insert(address, Arc::downgrade(buffer.region().allocation()));
        drop(latest);
        buffer.store(array)
    }
}

#[repr(C)]
pub struct FromHostArgs {
    header: Header,
    client: *mut PjrtClient,
    data: *const u8,
    element: BufferType,
    dims: Given<i64>,
    byte_strides: Given<isize>,
    /// How long the host's array stays unchanged. We copy it within the call, which suits every answer.
    semantics: c_int,
    device: *mut PjrtDevice,
    memory: *mut Memory,
    layout: Optional<MemoryLayout>,
    done_with_data: *mut PjrtEvent,
    buffer: *mut PjrtBuffer,
}

pub fn from_host(args: &mut FromHostArgs) -> Result<()> {
    let client = CLIENTS.get(args.client)?;
    let shape = args.layout.applied_to(args.element.with_dims(&args.dims)?)?;
    let memory = destination(args.device, args.memory)?;
    args.buffer = HostBuffer::allocate(shape, memory.clone(), |buffer| {
        let shape = &buffer.shape().array;
        client.platform.telemetry().uploaded(buffer.shape());
        if shape.byte_size() > 0 {
            let extent = Extent::new(shape, args.byte_strides.get("byte_strides")?)?;
            raw::check(args.data, 1, "data")?;
            if !buffer.region().allocation().discards(shape.byte_size()) {
                // SAFETY: the host promises every element that its strides lead to, and these lie in one allocation.
                let source = unsafe { raw::slice(args.data.wrapping_sub(extent.below), extent.length, "data") }?;
                client.uploads.upload(&buffer, source, &extent)?;
            }
        }
        Ok(AsyncBuffer::present(buffer).transferred(&memory.device, &memory.device))
    })?;
    args.done_with_data = event::issue_done()?;
    Ok(())
}

#[repr(C)]
pub struct ToHostArgs {
    header: Header,
    buffer: *mut PjrtBuffer,
    layout: Optional<MemoryLayout>,
    target: *mut u8,
    target_size: usize,
    event: *mut PjrtEvent,
}

pub fn to_host(args: &mut ToHostArgs) -> Result<()> {
    let buffer = BUFFERS.get(args.buffer)?;
    let shape = &buffer.shape.array;
    // With none given, the dimensions keep the order that they have on the device.
    let own_order = || Layout::untiled(buffer.shape.device_layout().minor_to_major);
    let layout = args.layout.for_shape(shape)?.unwrap_or_else(own_order);
    if !layout.tiles.is_empty() {
        return Err(unsupported!("a copy to the host cannot be tiled: leave the tiles out of {layout}"));
    }
    if args.target.is_null() {
        (args.target_size, args.event) = (shape.byte_size(), std::ptr::null_mut());
        return Ok(());
    }
    let AsyncBuffer { buffer: source, ready } =
        buffer.contents()?.transferred(&buffer.memory.device, &buffer.memory.device);
    let (target, room) = (Lent::new(args.target), args.target_size);
    let (completer, copied) = Completion::pending();
    args.event = event::issue(copied)?;
    ready.on_ready(move |ready| {
        completer.complete(ready.and_then(move |time| {
            let array = source.load()?;
            let size = array.shape().byte_size();
            ensure!(size <= room, "{} takes {size} bytes, but dst_size is {room}", array.shape());
            let view = (!layout.is_row_major()).then(|| Strided::ordered(array.dims(), &layout.minor_to_major));
            // SAFETY: the host promises `room` bytes until the event is ready.
            unsafe { copy_to_host(&array, target.get(), view.as_ref()) }.map(|()| time)
        }));
    });
    Ok(())
}

#[repr(C)]
pub struct RawToHostArgs {
    header: Header,
    buffer: *mut PjrtBuffer,
    target: *mut MaybeUninit<u8>,
    offset: i64,
    size: i64,
    event: *mut PjrtEvent,
}

/// The bytes of a buffer are dense and row-major, whatever its layout.
pub fn raw_to_host(args: &mut RawToHostArgs) -> Result<()> {
    let (held, size) = (BUFFERS.get(args.buffer)?, raw::count(args.size, "transfer_size")?);
    let AsyncBuffer { buffer, ready } = held.contents()?.transferred(&held.memory.device, &held.memory.device);
    let source = buffer.region().part(raw::count(args.offset, "offset")? as u64, size as u64)?;
    raw::check(args.target, size.max(1), "dst")?;
    let (target, (completer, copied)) = (Lent::new(args.target), Completion::pending());
    args.event = event::issue(copied)?;
    ready.on_ready(move |ready| {
        // SAFETY: the host promises `transfer_size` bytes until the event is ready.
        let read = || source.read(unsafe { std::slice::from_raw_parts_mut(target.get(), size) });
        completer.complete(ready.and_then(|time| read().map(|()| time)));
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use simtpu_array::ElementType;
    use simtpu_runtime::{Platform, Settings};

    use super::*;

    fn shape(dims: [usize; 2]) -> ArrayShape {
        ArrayShape::new(ElementType::U16, dims)
    }

    #[test]
    fn strides_may_be_negative_zero_or_odd() {
        let gather = |strides: &[isize]| {
            let extent = Extent::new(&shape([2, 2]), strides).unwrap();
            let source: Vec<u8> = (0..extent.length as u8).collect();
            (extent.below, extent.gather(&shape([2, 2]), &source).unwrap().bytes().to_vec())
        };
        assert_eq!(gather(&[-2, 4]), (2, vec![2, 3, 6, 7, 0, 1, 4, 5]));
        assert_eq!(gather(&[0, 3]), (0, vec![0, 1, 3, 4, 0, 1, 3, 4]));
        assert!(Extent::new(&shape([3, 3]), &[isize::MAX, isize::MIN]).is_err());
    }

    #[test]
    fn transfers_share_an_array_only_while_they_are_equal() {
        let (uploads, shape, mut source) = (Uploads::default(), shape([2, 16]), Vec::from_iter(0..64));
        let platform = Platform::new(Settings::default()).unwrap();
        let upload = |source: &[u8], strides| {
            let buffer = Buffer::allocate(&platform.devices()[0], Arc::new(shape.clone().into()), None).unwrap();
            uploads.upload(&buffer, source, &Extent::new(&shape, strides).unwrap()).unwrap();
            (buffer.load().unwrap(), buffer)
        };
        let [first, second] = [&[32, 2], &[32, 2]].map(|strides| upload(&source, strides));
        let transposed = upload(&source, &[2, 4]);
        source[0] = 9;
        assert!(first.0.is_same(&second.0) && first.0 != transposed.0 && upload(&source, &[2, 4]).0 != transposed.0);
    }
}
