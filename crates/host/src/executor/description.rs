//! What a device is, and how much of its memory is in use.

use std::ffi::{CStr, c_char};

use simtpu_status::{Result, internal};

use super::TpuExecutor;
use crate::sys::{Plain, SE_AllocatorStats, SE_DeviceDescription, call, entry};

/// The options of [`TpuExecutor::init`]. They change nothing in a simulation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceOptions {
    /// Whether stack allocations are kept from one program to the next.
    pub keep_stack_allocations: bool,
    /// How the host waits for the device.
    pub wait: WaitMode,
}

/// How a host wishes to wait for a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitMode {
    /// The device's choice.
    #[default]
    Any = 0,
    /// Busy waiting.
    Spin = 2,
    /// Busy waiting that lets other threads run.
    Yield = 4,
    /// Sleeping.
    Block = 8,
}

impl DeviceOptions {
    pub(super) fn flags(self) -> u32 {
        u32::from(self.keep_stack_allocations) | self.wait as u32
    }
}

/// A device's make and size.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceDescription {
    /// The kind of chip, such as `TPU v5 lite`.
    pub name: String,
    /// Always `simtpu`.
    pub vendor: String,
    /// The slice, such as `v5e:2x4`.
    pub platform_version: String,
    /// The cores' clock rate.
    pub clock_rate_ghz: f32,
    /// The cores that act as this one device.
    pub core_count: usize,
    /// Whether the memory corrects errors.
    pub ecc_enabled: bool,
    /// The usable bytes of HBM.
    pub memory_size: u64,
    /// Bytes per second.
    pub memory_bandwidth: u64,
}

/// The use of a device's HBM, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocatorStats {
    /// The allocations made so far.
    pub allocation_count: u64,
    /// What live allocations take.
    pub bytes_in_use: u64,
    /// The most that they have taken.
    pub peak_bytes_in_use: u64,
    /// The largest allocation so far.
    pub largest_allocation: u64,
    /// The most that they may take.
    pub bytes_limit: Option<u64>,
    /// What running programs hold for their temporaries.
    pub bytes_reserved: u64,
    /// The most that they have held.
    pub peak_bytes_reserved: u64,
    /// The most that they may hold.
    pub bytes_reservable_limit: Option<u64>,
    /// The largest allocation that would succeed now.
    pub largest_free_block: u64,
}

/// A device's HBM, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryUsage {
    /// What is not in use.
    pub free: u64,
    /// All that is usable.
    pub total: u64,
}

impl TpuExecutor {
    /// The device's make and size.
    pub fn device_description(&self) -> Result<DeviceDescription> {
        let describe = entry!(self.library(), TpuExecutor_CreateDeviceDescriptionFn);
        let mut raw = SE_DeviceDescription::default();
        // SAFETY: there is room for a description.
        self.library().with_status(|status| unsafe { describe(self.handle().raw(), &mut raw, status) })?;
        // SAFETY: the strings of a filled description are terminated, and stay valid.
        let text = |text: *mut c_char| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned();
        Ok(DeviceDescription {
            name: text(raw.name),
            vendor: text(raw.device_vendor),
            platform_version: text(raw.platform_version),
            clock_rate_ghz: raw.clock_rate_ghz,
            core_count: raw.core_count as usize,
            ecc_enabled: raw.ecc_enabled,
            memory_size: raw.device_memory_size as u64,
            memory_bandwidth: raw.memory_bandwidth as u64,
        })
    }

    /// The free and the total bytes of HBM.
    pub fn device_memory_usage(&self) -> Result<MemoryUsage> {
        let (mut free, mut total) = (0_i64, 0_i64);
        if !call!(self.library(), TpuExecutor_DeviceMemoryUsageFn(self.handle(), &mut free, &mut total)) {
            return Err(internal!("the library does not tell its memory usage"));
        }
        Ok(MemoryUsage { free: free as u64, total: total as u64 })
    }

    /// The statistics of the device's HBM.
    pub fn allocator_stats(&self) -> Result<AllocatorStats> {
        let mut raw = SE_AllocatorStats::default();
        // SAFETY: there is room for the statistics.
        if !unsafe { entry!(self.library(), TpuExecutor_GetAllocatorStatsFn)(self.handle().raw(), &mut raw) } {
            return Err(internal!("the library does not tell its allocator's statistics"));
        }
        Ok(AllocatorStats {
            allocation_count: raw.num_allocs as u64,
            bytes_in_use: raw.bytes_in_use as u64,
            peak_bytes_in_use: raw.peak_bytes_in_use as u64,
            largest_allocation: raw.largest_alloc_size as u64,
            bytes_limit: raw.has_bytes_limit.then_some(raw.bytes_limit as u64),
            bytes_reserved: raw.bytes_reserved as u64,
            peak_bytes_reserved: raw.peak_bytes_reserved as u64,
            bytes_reservable_limit: raw.has_bytes_reservable_limit.then_some(raw.bytes_reservable_limit as u64),
            largest_free_block: raw.largest_free_block_bytes as u64,
        })
    }
}
