//! What a device's HBM is charged for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use simtpu_array::Bytes;
use simtpu_status::{Result, error};
use simtpu_sync::Mutex;
use simtpu_topology::Location;

use super::heap::Heap;
use super::{Label, Occupant};

/// The allocator's statistics, in bytes except for the count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    /// Allocations ever made.
    pub num_allocs: u64,
    pub bytes_in_use: u64,
    /// Counts the temporaries of each run too.
    pub peak_bytes_in_use: u64,
    pub largest_alloc_size: u64,
    /// Held for the temporaries of running programs, apart from `bytes_in_use`.
    pub bytes_reserved: u64,
    pub peak_bytes_reserved: u64,
    pub bytes_limit: u64,
}

impl MemoryStats {
    pub fn bytes_free(&self) -> u64 {
        self.bytes_reservable().saturating_sub(self.bytes_reserved)
    }

    /// What is free once the programs that have been launched have ended.
    ///
    /// Allocations and launches are judged by this, so that their success never depends on the host's speed.
    pub fn bytes_reservable(&self) -> u64 {
        self.bytes_limit - self.bytes_in_use
    }
}

/// A charge's size, and a number that tells it from others of that size.
type Key = (u64, u64);

#[derive(Clone, Copy)]
enum Purpose {
    Allocation,
    Reservation,
}

pub(super) struct Ledger {
    pub(super) location: Location,
    books: Mutex<Books>,
}

struct Books {
    heap: Heap,
    stats: MemoryStats,
    /// Each with its offset in the heap.
    allocations: BTreeMap<Key, (u64, Option<Label>)>,
    reservations: BTreeSet<Key>,
    entries: u64,
}

impl Books {
    fn key(&mut self, bytes: u64) -> Key {
        self.entries += 1;
        (bytes, self.entries)
    }

    fn largest(&self) -> impl Iterator<Item = Occupant> {
        self.allocations.iter().rev().map(|(&(bytes, _), (_, label))| Occupant { bytes, label: label.clone() })
    }

    /// Programs run one at a time, so they share one space.
    fn update_reserved(&mut self) {
        self.stats.bytes_reserved = self.reservations.last().map_or(0, |&(bytes, _)| bytes);
    }
}

impl Ledger {
    pub(super) fn new(location: Location, bytes_limit: u64) -> Self {
        let stats = MemoryStats { bytes_limit, ..MemoryStats::default() };
        let (heap, (allocations, reservations)) = (Heap::new(bytes_limit), Default::default());
        Self { location, books: Mutex::new(Books { heap, stats, allocations, reservations, entries: 0 }) }
    }

    pub(super) fn stats(&self) -> MemoryStats {
        self.books.lock().stats
    }

    pub(super) fn largest(&self) -> Vec<Occupant> {
        self.books.lock().largest().collect()
    }

    pub(super) fn largest_free_block(&self) -> u64 {
        let books = self.books.lock();
        books.heap.largest_free_block().min(books.stats.bytes_free())
    }

    pub(super) fn compact(&self) {
        let books = &mut *self.books.lock();
        books.heap = Heap::new(books.stats.bytes_limit);
        for (&(bytes, _), (offset, _)) in &mut books.allocations {
            *offset = books.heap.take(bytes).expect("they fitted when they lay apart");
        }
    }

    pub(super) fn reset_peaks(&self) {
        let stats = &mut self.books.lock().stats;
        (stats.peak_bytes_in_use, stats.peak_bytes_reserved) = (stats.bytes_in_use, stats.bytes_reserved);
    }

    pub(super) fn allocate(self: &Arc<Self>, bytes: u64, label: Option<Label>) -> Result<Charge> {
        let books = &mut *self.books.lock();
        let free = books.stats.bytes_reservable();
        let Some(offset) = books.heap.take(bytes) else {
            let largest = Bytes(books.heap.largest_free_block());
            let cause = if bytes > free {
                String::new()
            } else {
                format!(", but so fragmented that its largest block has {largest}")
            };
            let heading = if books.allocations.is_empty() { "" } else { ". The largest live buffers are:" };
            return Err(error!(
                ResourceExhausted,
                "TPU {} is out of HBM: {} requested, {} free of {}{cause}. \
                 Free or donate arrays, shard them over more devices, or raise SIMTPU_HBM{heading}{}",
                self.location.id,
                Bytes(bytes),
                Bytes(free),
                Bytes(books.stats.bytes_limit),
                Occupant::list(books.largest())
            ));
        };
        let (key, stats) = (books.key(bytes), &mut books.stats);
        stats.num_allocs += 1;
        stats.largest_alloc_size = stats.largest_alloc_size.max(bytes);
        stats.bytes_in_use += bytes;
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
        books.allocations.insert(key, (offset, label));
        Ok(Charge { ledger: self.clone(), purpose: Purpose::Allocation, key })
    }

    pub(super) fn reserve(self: &Arc<Self>, bytes: u64) -> Charge {
        let books = &mut *self.books.lock();
        let bytes = bytes.min(books.stats.bytes_reservable());
        let (key, stats) = (books.key(bytes), &mut books.stats);
        stats.peak_bytes_reserved = stats.peak_bytes_reserved.max(bytes);
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use + bytes);
        books.reservations.insert(key);
        books.update_reserved();
        Charge { ledger: self.clone(), purpose: Purpose::Reservation, key }
    }
}

/// Bytes of HBM that are taken until this is dropped.
pub struct Charge {
    ledger: Arc<Ledger>,
    purpose: Purpose,
    key: Key,
}

impl Charge {
    pub(super) fn location(&self) -> &Location {
        &self.ledger.location
    }

    /// Does nothing the second time.
    pub(super) fn release(&self) {
        let books = &mut *self.ledger.books.lock();
        match self.purpose {
            Purpose::Allocation => {
                if let Some((offset, _)) = books.allocations.remove(&self.key) {
                    books.stats.bytes_in_use -= self.key.0;
                    books.heap.give_back(offset, self.key.0);
                }
            }
            Purpose::Reservation => {
                books.reservations.remove(&self.key);
                books.update_reserved();
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}
