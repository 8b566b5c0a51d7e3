//! HBM: charged at its real size, backed by host memory only where it is written.

mod address;
mod allocation;
mod contents;
mod heap;
mod label;
mod ledger;

use std::collections::BTreeMap;
use std::sync::Arc;

use simtpu_status::{Error, Result, ensure, invalid};
use simtpu_sync::Mutex;
use simtpu_topology::Location;

use address::AddressSpace;
pub use allocation::{Allocation, Backing, Region};
pub(crate) use contents::view_as;
pub use label::{Label, Occupant};
use ledger::Ledger;
pub use ledger::{Charge, MemoryStats};

use crate::faults::Faults;

/// The memory of one device.
pub struct Hbm {
    ledger: Arc<Ledger>,
    addresses: Mutex<Addresses>,
    backing: Backing,
    faults: Faults,
}

#[derive(Default)]
struct Addresses {
    space: AddressSpace,
    /// The allocations that a host holds by address.
    published: BTreeMap<u64, Arc<Allocation>>,
}

impl Hbm {
    pub(crate) fn new(location: Location, capacity: u64, backing: Backing, faults: Faults) -> Self {
        Self { ledger: Arc::new(Ledger::new(location, capacity)), addresses: Mutex::default(), backing, faults }
    }

    /// Takes `size` bytes until the allocation is [released](Allocation::release) or dropped.
    pub fn allocate(&self, size: u64) -> Result<Arc<Allocation>> {
        self.allocate_labelled(size, None)
    }

    /// [`Self::allocate`], for an array that errors can then name.
    pub fn allocate_array(&self, label: Label) -> Result<Arc<Allocation>> {
        self.allocate_labelled(label.shape.device_bytes(), Some(label))
    }

    fn allocate_labelled(&self, size: u64, label: Option<Label>) -> Result<Arc<Allocation>> {
        self.faults.allocation()?;
        let charge = self.ledger.allocate(size, label)?;
        Ok(Allocation::new(self.addresses.lock().space.take(size)?, size, Some(charge.into()), self.backing))
    }

    /// Host memory that the device can reach, such as `pinned_host`. It is not charged.
    pub fn allocate_on_host(&self, size: u64) -> Result<Arc<Allocation>> {
        Ok(Allocation::new(self.addresses.lock().space.take(size)?, size, None, self.backing))
    }

    /// Takes `bytes` for a program's temporaries, or as many as no allocation has.
    pub fn reserve(&self, bytes: u64) -> Charge {
        self.ledger.reserve(bytes)
    }

    /// The live allocations, in descending order of size.
    pub fn largest(&self) -> Vec<Occupant> {
        self.ledger.largest()
    }

    /// Keeps one of this memory's allocations for a host that knows it only by address, until [`free`](Self::free).
    pub fn publish(&self, allocation: Arc<Allocation>) -> u64 {
        let address = allocation.address();
        self.addresses.lock().published.insert(address, allocation);
        address
    }

    /// Gives a published allocation's HBM back at once. Work that is already queued keeps its contents.
    pub fn free(&self, address: u64) -> Result<()> {
        let mut addresses = self.addresses.lock();
        let allocation = self.find(&addresses, address)?;
        ensure!(allocation.address() == address, "{address:#x} is inside {allocation}: free it by its own address");
        addresses.published.remove(&address);
        drop(addresses);
        allocation.release();
        Ok(())
    }

    /// The `size` bytes at `address`, which may be inside a published allocation.
    pub fn resolve(&self, address: u64, size: u64) -> Result<Region> {
        let allocation = self.find(&self.addresses.lock(), address)?;
        allocation.region(address - allocation.address(), size)
    }

    /// Whether this memory gave `address` out, even if it has been freed since.
    pub fn owns(&self, address: u64) -> bool {
        self.addresses.lock().space.contains(address)
    }

    pub fn stats(&self) -> MemoryStats {
        self.ledger.stats()
    }

    /// The most that one allocation can have now.
    pub fn largest_free_block(&self) -> u64 {
        self.ledger.largest_free_block()
    }

    /// Joins all free memory into one block. No address changes.
    pub fn compact(&self) {
        self.ledger.compact();
    }

    /// Lowers the peaks in the statistics to the present use.
    pub fn reset_peaks(&self) {
        self.ledger.reset_peaks();
    }

    fn find(&self, addresses: &Addresses, address: u64) -> Result<Arc<Allocation>> {
        match addresses.published.range(..=address).next_back() {
            Some((start, allocation)) if address - start < address::span(allocation.size()) => Ok(allocation.clone()),
            _ => Err(self.diagnose(&addresses.space, address)),
        }
    }

    fn diagnose(&self, space: &AddressSpace, address: u64) -> Error {
        let device = self.ledger.location.id;
        match address {
            0 => invalid!(
                "the device address is null: allocate the memory first, and check that the allocation succeeded"
            ),
            _ if space.contains(address) => {
                invalid!("use after free: the memory at {address:#x} on TPU {device} was freed")
            }
            _ if address::is_claimed(address) => {
                invalid!("foreign address: {address:#x} was not allocated on TPU {device}. Is it another device's?")
            }
            _ => invalid!("foreign address: {address:#x} is not a device address. Is it a host pointer?"),
        }
    }
}
