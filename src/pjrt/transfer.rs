//! Copies between the host's arrays and buffers. The two never share memory.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use simtpu_array::{Array, ArrayShape, Dims, Strided, copy_strided};
use simtpu_device::Completion;
use simtpu_status::{Result, ensure, invalid, unsupported};

use super::abi::{Given, Header, Optional};
use super::buffer::{BUFFERS, Buffer, PjrtBuffer, Slot, Value, destination, unwritten};
use super::client::{CLIENTS, PjrtClient};
use super::device::PjrtDevice;
use super::element::BufferType;
use super::event::{self, PjrtEvent};
use super::injected::transferred;
use super::layout::MemoryLayout;
use super::memory::Memory;
use crate::ffi::raw::{self, Lent};

/// Where the elements of a host's array lie, from the lowest address that it touches.
#[derive(Debug, PartialEq)]
struct Footprint {
    /// The bytes below the first element, which negative strides lead to, and the bytes in all.
    below: usize,
    length: usize,
    /// Counted in `unit` bytes: elements, or if a stride splits those then single bytes, along one more axis.
    unit: usize,
    dims: Dims,
    view: Strided,
}

impl Footprint {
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
        copy_strided(self.unit, &self.dims, array.bytes_mut(), &self.dense_view(), source, &self.view);
        array.canonicalize()
    }
}

/// The latest transfers, by source address. A host replicates an array by sending it to each device in turn, and
/// the runtime computes once on what cores share, so equal transfers should end up as one array.
#[derive(Default)]
pub struct Uploads(Mutex<FxHashMap<usize, Weak<OnceLock<Array>>>>);

impl Uploads {
    const REMEMBERED: usize = 1024;

    fn upload(&self, shape: &ArrayShape, source: &[u8], footprint: &Footprint) -> Result<Slot> {
        let address = source.as_ptr().addr();
        let earlier = self.0.lock().get(&address).and_then(Weak::upgrade);
        let holding = |bytes: &[u8]| {
            let is_equal = |array: &Array| array.shape() == shape && array.bytes() == bytes;
            earlier.clone().filter(|slot| slot.get().is_some_and(is_equal))
        };
        if footprint.view == footprint.dense_view()
            && let Some(slot) = holding(source)
        {
            return Ok(slot);
        }
        let array = footprint.gather(shape, source)?;
        let slot = holding(array.bytes()).unwrap_or_else(|| Arc::new(array.into()));
        let mut latest = self.0.lock();
        if latest.len() == Self::REMEMBERED {
            latest.clear();
        }
        latest.insert(address, Arc::downgrade(&slot));
        Ok(slot)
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
    let arrive = |slot| transferred(Value::present(slot), &memory.device, &memory.device);
    args.buffer = Buffer::allocate(shape, memory.clone(), |shape, allocation| {
        client.platform.report_array(shape);
        if shape.array.byte_size() == 0 {
            return unwritten(shape, allocation).map(arrive);
        }
        let footprint = Footprint::new(&shape.array, args.byte_strides.get("byte_strides")?)?;
        raw::check(args.data, 1, "data")?;
        if allocation.discards(shape.array.byte_size()) {
            return unwritten(shape, allocation).map(arrive);
        }
        // SAFETY: the host promises every element that its strides lead to, and these lie in one allocation.
        let source = unsafe { raw::slice(args.data.wrapping_sub(footprint.below), footprint.length, "data") }?;
        client.uploads.upload(&shape.array, source, &footprint).map(arrive)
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
    let layout = args.layout.for_shape(shape)?.unwrap_or_else(|| simtpu_array::Layout::row_major(shape.rank()));
    if !layout.tiles.is_empty() {
        return Err(unsupported!("a copy to the host cannot be tiled: leave the tiles out of {layout}"));
    }
    if args.target.is_null() {
        (args.target_size, args.event) = (shape.byte_size(), std::ptr::null_mut());
        return Ok(());
    }
    let value = transferred(buffer.contents()?.value, &buffer.memory.device, &buffer.memory.device);
    let (target, room) = (Lent::new(args.target), args.target_size);
    let (completer, copied) = Completion::pending();
    args.event = event::issue(copied)?;
    value.ready.clone().on_ready(move |ready| {
        completer.complete(ready.and_then(|time| {
            let array = value.into_array()?;
            let size = array.shape().byte_size();
            ensure!(size <= room, "{} takes {size} bytes, but dst_size is {room}", array.shape());
            if size > 0 {
                // SAFETY: the host promises `room` bytes until the event is ready.
                let target = unsafe { raw::slice_mut(target.get(), size, "dst") }?;
                if array.is_blank() {
                    clear(target);
                    return Ok(time);
                }
                let (to, from) =
                    (Strided::ordered(array.dims(), &layout.minor_to_major), Strided::dense(array.shape()));
                copy_strided(array.element().size(), array.dims(), target, &to, array.bytes(), &from);
            }
            Ok(time)
        }));
    });
    Ok(())
}

/// Writes no page that is zero already, so that a fresh one still takes no memory.
fn clear(bytes: &mut [u8]) {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks_mut(ZEROS.len()).filter(|page| **page != ZEROS[..page.len()]).for_each(|page| page.fill(0));
}

#[cfg(test)]
mod tests {
    use simtpu_array::ElementType;

    use super::*;

    fn shape(dims: [usize; 2]) -> ArrayShape {
        ArrayShape::new(ElementType::U16, dims)
    }

    #[test]
    fn strides_may_be_negative_zero_or_odd() {
        let gather = |strides: &[isize]| {
            let footprint = Footprint::new(&shape([2, 2]), strides).unwrap();
            let source: Vec<u8> = (0..footprint.length as u8).collect();
            (footprint.below, footprint.gather(&shape([2, 2]), &source).unwrap().bytes().to_vec())
        };
        assert_eq!(gather(&[-2, 4]), (2, vec![2, 3, 6, 7, 0, 1, 4, 5]));
        assert_eq!(gather(&[0, 3]), (0, vec![0, 1, 3, 4, 0, 1, 3, 4]));
        assert!(Footprint::new(&shape([3, 3]), &[isize::MAX, isize::MIN]).is_err());
    }

    #[test]
    fn transfers_share_an_array_only_while_they_are_equal() {
        let (uploads, shape, mut source) = (Uploads::default(), shape([2, 2]), [0, 1, 2, 3, 4, 5, 6, 7]);
        let upload = |source: &[u8], strides| uploads.upload(&shape, source, &Footprint::new(&shape, strides).unwrap());
        let [first, second] = [&[4, 2], &[4, 2]].map(|strides| upload(&source, strides).unwrap());
        let transposed = upload(&source, &[2, 4]).unwrap();
        source[0] = 9;
        assert!(Arc::ptr_eq(&first, &second) && first != transposed && upload(&source, &[2, 4]).unwrap() != transposed);
    }
}
