//! `PJRT_Device`: a device of a client's slice, which may belong to another process.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use simtpu_array::MemoryKind;
use simtpu_status::{Result, invalid};

use super::abi::{Flag, Given, List, Query, Subject};
use super::description::{Description, PjrtDescription};
use super::memory::{MEMORIES, Memory};
use super::named_value::NamedValue;
use crate::ffi::HandleMap;
use crate::ffi::raw::Lent;

pub enum PjrtDevice {}

pub static DEVICES: HandleMap<PjrtDevice, Device> = HandleMap::new("device");

pub struct Device {
    pub description: Arc<Description>,
    description_handle: Lent<PjrtDescription>,
    /// Set at the client's start, for the devices of this process.
    memories: OnceLock<Memories>,
}

/// In the order of [`MemoryKind::ALL`].
struct Memories {
    objects: [Arc<Memory>; 3],
    handles: [Lent<Memory>; 3],
}

impl Drop for Memories {
    fn drop(&mut self) {
        self.objects.iter().for_each(Memory::retire);
    }
}

impl Device {
    pub fn new(description_handle: *mut PjrtDescription, description: Arc<Description>) -> Self {
        Self { description, description_handle: Lent::new(description_handle), memories: OnceLock::new() }
    }

    /// Makes this the addressable device that `simulated` runs.
    pub fn attach(&self, handle: *mut PjrtDevice, simulated: &Arc<simtpu_device::Device>) {
        self.memories.get_or_init(|| {
            let objects = MemoryKind::ALL.map(|kind| Arc::new(Memory::new(simulated, handle, kind)));
            Memories { handles: objects.clone().map(|memory| Lent::new(MEMORIES.insert(memory))), objects }
        });
    }

    pub fn id(&self) -> usize {
        self.description.location.id
    }

    pub fn is_addressable(&self) -> bool {
        self.memories.get().is_some()
    }

    pub fn memory_handles(&self) -> &[Lent<Memory>] {
        self.memories.get().map_or(&[], |memories| &memories.handles)
    }

    pub fn memory(&self, kind: MemoryKind) -> Result<&Arc<Memory>> {
        let process = self.description.location.process_index;
        let memories = self.memories.get().ok_or_else(|| invalid!("TPU {} belongs to process {process}", self.id()))?;
        Ok(&memories.objects[kind as usize])
    }

    pub fn simulated(&self) -> Result<&Arc<simtpu_device::Device>> {
        Ok(&self.memory(MemoryKind::Device)?.device)
    }
}

pub fn description(args: &mut Query<PjrtDevice, *mut PjrtDescription>) -> Result<()> {
    args.answer(&DEVICES, |device| device.description_handle.get())
}

pub fn is_addressable(args: &mut Query<PjrtDevice, Flag>) -> Result<()> {
    args.answer(&DEVICES, |device| device.is_addressable().into())
}

pub fn local_hardware_id(args: &mut Query<PjrtDevice, c_int>) -> Result<()> {
    args.answer(&DEVICES, |device| device.simulated().map_or(-1, |local| local.location().local_index as c_int))
}

pub fn memories(args: &mut Query<PjrtDevice, List<Lent<Memory>>>) -> Result<()> {
    args.answer(&DEVICES, |device| device.memory_handles().into())
}

pub fn default_memory(args: &mut Query<PjrtDevice, *mut Memory>) -> Result<()> {
    args.try_answer(&DEVICES, |device| device.memory(MemoryKind::Device).map(Memory::handle))
}

#[repr(C)]
pub struct LiveAttributes {
    attributes: List<NamedValue>,
    owner: *mut c_void,
    deleter: Option<extern "C" fn(*mut c_void)>,
}

pub fn attributes(args: &mut Query<PjrtDevice, LiveAttributes>) -> Result<()> {
    extern "C" fn left_to_the_description(_: *mut c_void) {}
    args.answer(&DEVICES, |device| LiveAttributes {
        attributes: device.description.attributes.views().into(),
        owner: std::ptr::null_mut(),
        deleter: Some(left_to_the_description),
    })
}

#[repr(C)]
struct Figure {
    value: u64,
    is_set: Flag,
}

#[repr(C)]
pub struct MemoryStats {
    bytes_in_use: u64,
    figures: [Figure; 11],
}

pub fn memory_stats(args: &mut Query<PjrtDevice, MemoryStats>) -> Result<()> {
    args.try_answer(&DEVICES, |device| {
        let stats = device.simulated()?.hbm().stats();
        let (pool_bytes, peak_pool_bytes, peak_allocated_bytes) = (None, None, None);
        let bytes_reservable_limit = Some(stats.bytes_reservable());
        let figures = [
            Some(stats.peak_bytes_in_use),
            Some(stats.num_allocs),
            Some(stats.largest_alloc_size),
            Some(stats.bytes_limit),
            Some(stats.bytes_reserved),
            Some(stats.peak_bytes_reserved),
            bytes_reservable_limit,
            Some(device.simulated()?.hbm().largest_free_block()),
            pool_bytes,
            peak_pool_bytes,
            peak_allocated_bytes,
        ];
        let figures = figures.map(|figure| Figure { value: figure.unwrap_or(0), is_set: figure.is_some().into() });
        Ok(MemoryStats { bytes_in_use: stats.bytes_in_use, figures })
    })
}

pub fn clear_memory_stats(args: &mut Subject<PjrtDevice>) -> Result<()> {
    args.try_answer(&DEVICES, |device| device.simulated().map(|local| local.hbm().reset_peaks()))
}

#[repr(C)]
pub struct TrackingEvent {
    description: Given<u8>,
    event: *mut c_void,
}

/// Hosts abort on an error here, and take a null event to mean that nothing is tracked.
pub fn create_tracking_event(args: &mut Query<PjrtDevice, TrackingEvent>) -> Result<()> {
    args.answer.event = std::ptr::null_mut();
    DEVICES.get(args.object).map(drop)
}
