//! A value of any shape in device memory, as queued work holds it.

use simtpu_array::{Array, BufferShape, Shape, Tree};
use simtpu_device::{Actor, Device, Region};
use simtpu_status::{Context, Result, ensure};

use super::abi::{SE_DeviceMemoryBase, XLA_Shape, XLA_ShapedBuffer};
use crate::ffi::raw;

/// Keeps its memory's contents alive, even if the host frees that memory.
pub struct DeviceValue {
    shape: Shape,
    /// One for each node of the shape, in pre-order.
    regions: Vec<Region>,
}

impl DeviceValue {
    /// Finds the memory of each node on `device`, and checks that its array fits.
    pub fn new(device: &Device, shape: Shape, bases: &[SE_DeviceMemoryBase]) -> Result<Self> {
        let (given, nodes) = (bases.len(), shape.nodes().count());
        ensure!(given == nodes, "{shape} takes {nodes} buffers, one for each array and tuple, but got {given}");
        let resolve = |(node, base): (&Shape, &SE_DeviceMemoryBase)| match node {
            Tree::Leaf(buffer) if buffer.array.byte_size() > 0 => {
                let region = base.resolve(device)?;
                region.check_fits(&buffer.array)?;
                let is_static = buffer.dynamic.is_empty();
                ensure!(is_static || is_whole(&region), "{buffer} is dynamic, so it needs an allocation to itself");
                Ok(region)
            }
            _ => base.resolve_or_empty(device),
        };
        let regions = shape.nodes().zip(bases).map(resolve).collect::<Result<_>>()?;
        Ok(Self { shape, regions })
    }

    /// # Safety
    /// `buffer` is null or filled.
    pub unsafe fn of_shaped_buffer(device: &Device, buffer: *const XLA_ShapedBuffer) -> Result<Self> {
        // SAFETY: promised by the caller.
        let (shape, bases) = unsafe {
            let buffer = raw::borrow(buffer, "the shaped buffer")?;
            let shape = XLA_Shape::read(&buffer.on_device_shape, "on_device_shape")?;
            (shape, raw::slice(buffer.bases, buffer.count, "bases")?)
        };
        Self::new(device, shape, bases).context(|| "the shaped buffer")
    }

    /// Finds the memory of each node by following the tables of tuples from `root`.
    pub fn of_tables(shape: Shape, root: Region) -> Result<Self> {
        let (mut regions, mut pending) = (Vec::new(), vec![root]);
        for node in shape.nodes() {
            let region = pending.pop().expect("each tuple has added one for each of its elements");
            match node {
                Tree::Leaf(buffer) => region.check_fits(&buffer.array)?,
                Tree::Tuple(elements) if elements.is_empty() => {}
                Tree::Tuple(elements) => {
                    let table = region.allocation().tuple()?;
                    ensure!(table.len() == elements.len(), "the table of {node} has {} elements", table.len());
                    pending.extend(table.iter().rev().map(|element| element.whole()));
                }
            }
            regions.push(region);
        }
        Ok(Self { shape, regions })
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn leaves(&self) -> impl Iterator<Item = (&BufferShape, &Region)> {
        self.shape.nodes().zip(&self.regions).filter_map(|(node, region)| Some((node.as_leaf()?, region)))
    }

    /// The bytes of the arrays on the device, padding included.
    pub fn size(&self) -> u64 {
        self.leaves().map(|(_, region)| region.size()).sum()
    }

    /// Tells the checker of a [`Self::load`], which leaves the padding alone.
    pub fn note_read(&self, actor: &Actor) -> Result<()> {
        self.leaves().try_for_each(|(buffer, region)| actor.reads(region, buffer.array.byte_size() as u64))
    }

    /// Tells the checker of a [`Self::store`], which on a TPU writes the padding too.
    pub fn note_write(&self, actor: &Actor) -> Result<()> {
        self.regions.iter().try_for_each(|region| actor.writes(region, region.size()))
    }

    /// The arrays, in order. A dynamic one has the sizes that it was stored with, or else its bounds.
    pub fn load(&self) -> Result<Vec<Array>> {
        let load = |(buffer, region): (&BufferShape, &Region)| {
            let stored = (!buffer.dynamic.is_empty()).then(|| region.allocation().stored()).flatten();
            stored.filter(|array| buffer.admits(array.shape())).map_or_else(|| region.load(&buffer.array), Ok)
        };
        self.leaves().map(load).collect()
    }

    /// Writes the arrays, and the table of each tuple.
    pub fn store(&self, arrays: Vec<Array>) -> Result<()> {
        self.leaves().zip(arrays).try_for_each(|((_, region), array)| region.store(array))?;
        write_tables(&self.shape, &self.regions)
    }
}

/// Whether a region is all of its allocation. Only then can it hold a tuple's table, or a dynamic array's sizes.
pub fn is_whole(region: &Region) -> bool {
    region.size() == region.allocation().size()
}

fn write_tables(shape: &Shape, regions: &[Region]) -> Result<()> {
    let (Tree::Tuple(elements), [table, rest @ ..]) = (shape, regions) else { return Ok(()) };
    let (mut rest, mut allocations) = (rest, Vec::new());
    for element in elements {
        let own;
        (own, rest) = rest.split_at(element.nodes().count());
        write_tables(element, own)?;
        allocations.push(own[0].allocation().clone());
    }
    // A host that carves tuples out of its own pool passes every array itself, and never needs their tables.
    if is_whole(table) { table.allocation().store_tuple(allocations) } else { Ok(()) }
}
