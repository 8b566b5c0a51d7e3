//! Allocating device memory, and finding it again by address.

use std::fmt::Display;
use std::ptr::without_provenance_mut;

use simtpu_device::{Device, Region};
use simtpu_status::Result;

use super::abi::{SE_AllocatorStats, SE_DeviceMemoryBase, SE_StreamExecutor, TF_Status};
use super::device::EXECUTORS;
use super::status::boundary;
use crate::ffi::{or_log, raw};

/// XLA's number for host memory that a device can reach.
const HOST_MEMORY_SPACE: i64 = 5;

impl SE_DeviceMemoryBase {
    /// `purpose` names the memory in the checker's reports.
    pub fn allocate(device: &Device, size: u64, memory_space: i64, purpose: impl Display) -> Result<Self> {
        let hbm = device.hbm();
        let allocation =
            if memory_space == HOST_MEMORY_SPACE { hbm.allocate_on_host(size) } else { hbm.allocate(size) }?;
        if let Some(checker) = device.checker() {
            checker.allocated(&allocation, purpose);
        }
        Ok(Self { opaque: without_provenance_mut(hbm.publish(allocation) as usize), size, payload: 0 })
    }

    pub fn address(&self) -> u64 {
        self.opaque.addr() as u64
    }

    pub fn free(&self, device: &Device) -> Result<()> {
        if !self.opaque.is_null() {
            device.hbm().free(self.address())?;
            if let Some(checker) = device.checker() {
                checker.freed(self.address());
            }
        }
        Ok(())
    }

    /// The memory that this names on `device`.
    pub fn resolve(&self, device: &Device) -> Result<Region> {
        device.hbm().resolve(self.address(), self.size)
    }

    /// As [`Self::resolve`], but null will do for memory whose contents are never needed.
    pub fn resolve_or_empty(&self, device: &Device) -> Result<Region> {
        if self.opaque.is_null() { Ok(device.hbm().allocate_on_host(0)?.whole()) } else { self.resolve(device) }
    }
}

/// `size` bytes of HBM, or of host memory if `memory_space` is 5. `opaque` is null if there is no room. Until they are
/// written, they hold what `SIMTPU_FILL` says: by default all ones, which is NaN.
#[unsafe(no_mangle)]
pub extern "C" fn TpuExecutor_Allocate(
    executor: *mut SE_StreamExecutor,
    size: u64,
    memory_space: i64,
) -> SE_DeviceMemoryBase {
    or_log(SE_DeviceMemoryBase::default(), || {
        SE_DeviceMemoryBase::allocate(&EXECUTORS.get(executor)?.device, size, memory_space, "from TpuExecutor_Allocate")
    })
}

/// As `TpuExecutor_Allocate`, with a status that says why it failed.
#[unsafe(no_mangle)]
pub extern "C" fn SimTpu_Allocate(
    executor: *mut SE_StreamExecutor,
    size: u64,
    memory_space: i64,
    status: *mut TF_Status,
) -> SE_DeviceMemoryBase {
    boundary(status, || {
        SE_DeviceMemoryBase::allocate(&EXECUTORS.get(executor)?.device, size, memory_space, "from SimTpu_Allocate")
    })
}

/// Frees memory at once. Work that is already queued keeps the contents that it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuExecutor_Deallocate(executor: *mut SE_StreamExecutor, memory: *const SE_DeviceMemoryBase) {
    // SAFETY: the caller passes a filled struct.
    or_log((), || unsafe { raw::borrow(memory, "memory") }?.free(&EXECUTORS.get(executor)?.device))
}

/// Fills in the statistics of the device's HBM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuExecutor_GetAllocatorStats(
    executor: *mut SE_StreamExecutor,
    stats: *mut SE_AllocatorStats,
) -> bool {
    or_log(false, || {
        let device = EXECUTORS.get(executor)?.device.clone();
        let hbm = device.hbm().stats();
        let filled = SE_AllocatorStats {
            num_allocs: hbm.num_allocs as i64,
            bytes_in_use: hbm.bytes_in_use as i64,
            peak_bytes_in_use: hbm.peak_bytes_in_use as i64,
            largest_alloc_size: hbm.largest_alloc_size as i64,
            has_bytes_limit: true,
            bytes_limit: hbm.bytes_limit as i64,
            bytes_reserved: hbm.bytes_reserved as i64,
            peak_bytes_reserved: hbm.peak_bytes_reserved as i64,
            has_bytes_reservable_limit: true,
            bytes_reservable_limit: hbm.bytes_reservable() as i64,
            largest_free_block_bytes: device.hbm().largest_free_block() as i64,
        };
        // SAFETY: the caller passes room for the statistics.
        unsafe { raw::write(stats, filled, "stats") }.map(|()| true)
    })
}

/// Gives the free and the total bytes of the device's HBM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuExecutor_DeviceMemoryUsage(
    executor: *mut SE_StreamExecutor,
    free: *mut i64,
    total: *mut i64,
) -> bool {
    or_log(false, || {
        let hbm = EXECUTORS.get(executor)?.device.hbm().stats();
        raw::check(total, 1, "total")?;
        // SAFETY: the caller passes room for both sizes.
        unsafe {
            raw::write(free, hbm.bytes_free() as i64, "free")?;
            raw::write(total, hbm.bytes_limit as i64, "total").map(|()| true)
        }
    })
}
