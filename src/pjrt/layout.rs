//! Layouts: the struct in which hosts give them, and the extension through which we report them.

use std::ffi::c_int;

use simtpu_array::{ArrayShape, BufferShape, Layout, Tile};
use simtpu_status::{Result, ensure, unsupported};

use super::abi::{Counted, Given, Header, Optional, Query, Serialized, Subject};
use super::buffer::{BUFFERS, PjrtBuffer};
use super::client::{CLIENTS, PjrtClient};
use super::element::BufferType;
use super::executable::{EXECUTABLES, PjrtExecutable};
use super::topology::{PjrtTopology, TOPOLOGIES};
use crate::ffi::HandleMap;
use crate::ffi::raw::{self, Lent};

pub enum PjrtLayout {}

pub static LAYOUTS: HandleMap<PjrtLayout, Layout> = HandleMap::new("layout");

/// `PJRT_Buffer_MemoryLayout`, with the fields of its tiled form.
#[repr(C)]
pub struct MemoryLayout {
    header: Header,
    tiled_header: Header,
    minor_to_major: Given<usize>,
    tile_dims: *const usize,
    tile_ranks: Given<usize>,
    form: c_int,
}

const TILED_FORM: c_int = 0;

impl Optional<MemoryLayout> {
    /// The layout, if the host gave one, checked against `shape`.
    pub fn for_shape(&self, shape: &ArrayShape) -> Result<Option<Layout>> {
        // SAFETY: hosts do not set this struct's size, and it has never grown.
        let Some(given) = (unsafe { self.in_place("the layout") })? else { return Ok(None) };
        if given.form != TILED_FORM {
            return Err(unsupported!("a layout of strides is not supported: give the order of the dimensions"));
        }
        let mut layout = Layout::untiled(given.minor_to_major.get("minor_to_major")?.iter().copied());
        let mut next = given.tile_dims;
        for &rank in given.tile_ranks.get("tile_dim_sizes")? {
            ensure!(rank <= simtpu_status::limits::MAX_RANK, "a tile cannot have {rank} dimensions");
            // SAFETY: the host promises the dimensions of its tiles, one tile after another.
            layout.tiles.push(Tile::from_slice(unsafe { raw::slice(next, rank, "tile_dims") }?));
            next = next.wrapping_add(rank);
        }
        // The struct cannot say that narrow elements are packed, as they always are.
        layout.element_bits = Layout::compact(shape).element_bits;
        layout.check(shape)?;
        Ok(Some(layout))
    }

    pub fn applied_to(&self, shape: ArrayShape) -> Result<BufferShape> {
        Ok(BufferShape { layout: self.for_shape(&shape)?, ..shape.into() })
    }
}

pub fn destroy(args: &mut Subject<PjrtLayout>) -> Result<()> {
    LAYOUTS.free(args.object)
}

pub fn serialize(args: &mut Query<PjrtLayout, Serialized>) -> Result<()> {
    args.answer(&LAYOUTS, |layout| layout.to_string().into_bytes().into())
}

pub fn of_buffer(args: &mut Query<PjrtBuffer, *mut PjrtLayout>) -> Result<()> {
    args.try_answer(&BUFFERS, |buffer| LAYOUTS.insert(buffer.shape.device_layout()))
}

#[repr(C)]
pub struct DefaultArgs<Owner> {
    header: Header,
    owner: *mut Owner,
    element: BufferType,
    dims: Given<i64>,
    layout: *mut PjrtLayout,
}

impl<Owner> DefaultArgs<Owner> {
    fn answer<T>(&mut self, owners: &HandleMap<Owner, T>) -> Result<()> {
        owners.get(self.owner)?;
        self.layout = LAYOUTS.insert(Layout::compact(&self.element.with_dims(&self.dims)?))?;
        Ok(())
    }
}

pub fn default_of_client(args: &mut DefaultArgs<PjrtClient>) -> Result<()> {
    args.answer(&CLIENTS)
}

pub fn default_of_topology(args: &mut DefaultArgs<PjrtTopology>) -> Result<()> {
    args.answer(&TOPOLOGIES)
}

pub fn of_parameters(args: &mut Query<PjrtExecutable, Counted<Lent<PjrtLayout>>>) -> Result<()> {
    args.answer(&EXECUTABLES, |executable| executable.parameters.layouts.handles().into())
}

pub fn of_outputs(args: &mut Query<PjrtExecutable, Counted<Lent<PjrtLayout>>>) -> Result<()> {
    args.answer(&EXECUTABLES, |executable| executable.outputs.layouts.handles().into())
}
