//! `PJRT_DeviceDescription`: what is known about a device without having it.

use std::ffi::c_int;
use std::sync::LazyLock;

use simtpu_array::{Commas, MemoryKind};
use simtpu_status::Result;
use simtpu_topology::{Location, Slice};

use super::abi::{Counted, List, Query, Text};
use super::handles::Children;
use super::memory;
use super::named_value::{Attributes, NamedValue, Value};
use crate::ffi::HandleMap;
use crate::ffi::raw::Lent;

pub enum PjrtDescription {}
pub enum PjrtMemoryDescription {}

pub static DESCRIPTIONS: HandleMap<PjrtDescription, Description> = HandleMap::new("device description");
static MEMORY_DESCRIPTIONS: HandleMap<PjrtMemoryDescription, MemoryKind> = HandleMap::new("memory description");

pub struct Description {
    pub location: Location,
    pub attributes: Attributes,
    kind: &'static str,
    /// Python's `str` and `repr` of the device.
    short_name: String,
    long_name: String,
}

impl Description {
    pub fn new(slice: &Slice, location: Location, memory_limit: Option<u64>) -> Self {
        let Location { id, coords, core_on_chip, process_index, slice_index, .. } = location;
        let slice_index = (slice.slice_count() > 1).then_some(slice_index);
        let attributes = [
            ("coords", Value::counts(&coords)),
            ("core_on_chip", Value::count(core_on_chip)),
            ("num_cores", Value::count(slice.cores_per_device())),
        ];
        let optional = [
            memory_limit
                .map(|bytes| ("device_memory_bytes_limit", Value::Integer(bytes.try_into().unwrap_or(i64::MAX)))),
            slice_index.map(|index| ("slice_index", Value::count(index))),
        ];
        let coords = Commas(&coords);
        let in_slice = slice_index.map(|index| format!(", slice_index={index}")).unwrap_or_default();
        Self {
            location,
            attributes: Attributes::new(attributes.into_iter().chain(optional.into_iter().flatten())),
            kind: slice.chip().device_kind,
            short_name: format!("TPU_{id}(process={process_index},({coords},{core_on_chip}))"),
            long_name: format!(
                "TpuDevice(id={id}, process_index={process_index}, coords=({coords}), core_on_chip={core_on_chip}{in_slice})"
            ),
        }
    }
}

pub fn id(args: &mut Query<PjrtDescription, c_int>) -> Result<()> {
    args.answer(&DESCRIPTIONS, |description| description.location.id as c_int)
}

pub fn process_index(args: &mut Query<PjrtDescription, c_int>) -> Result<()> {
    args.answer(&DESCRIPTIONS, |description| description.location.process_index as c_int)
}

pub fn attributes(args: &mut Query<PjrtDescription, Counted<NamedValue>>) -> Result<()> {
    args.answer(&DESCRIPTIONS, |description| description.attributes.views().into())
}

pub fn kind(args: &mut Query<PjrtDescription, Text>) -> Result<()> {
    args.answer(&DESCRIPTIONS, |description| description.kind.into())
}

pub fn debug_string(args: &mut Query<PjrtDescription, Text>) -> Result<()> {
    args.answer(&DESCRIPTIONS, |description| description.short_name.as_str().into())
}

pub fn to_string(args: &mut Query<PjrtDescription, Text>) -> Result<()> {
    args.answer(&DESCRIPTIONS, |description| description.long_name.as_str().into())
}

#[repr(C)]
pub struct MemoryDescriptions {
    descriptions: List<Lent<PjrtMemoryDescription>>,
    default_index: usize,
}

pub fn memory_descriptions(args: &mut Query<PjrtDescription, MemoryDescriptions>) -> Result<()> {
    static ALL: LazyLock<Result<Children<PjrtMemoryDescription, MemoryKind>>> =
        LazyLock::new(|| Children::new(&MEMORY_DESCRIPTIONS, MemoryKind::ALL));
    let descriptions = ALL.as_ref().map_err(Clone::clone)?.handles().into();
    args.answer(&DESCRIPTIONS, |_| MemoryDescriptions { descriptions, default_index: MemoryKind::default() as usize })
}

#[repr(C)]
pub struct KindOfMemory {
    name: Text,
    id: c_int,
}

pub fn memory_kind(args: &mut Query<PjrtMemoryDescription, KindOfMemory>) -> Result<()> {
    args.answer(&MEMORY_DESCRIPTIONS, |&kind| KindOfMemory { name: kind.name().into(), id: memory::id_of_kind(kind) })
}
