//! The memory of every core in a run.

mod axis;
mod cell;
mod footprint;
mod lazy_fill;
mod place;
mod rows;

use std::ops::{Index, IndexMut};

use simtpu_ir::{BufferOrigin, KernelBuffer};

pub use self::cell::{Cell, Elements, cast, crop, pad, sum};
pub use self::footprint::{Footprint, Region};
pub use self::place::Place;

pub type CellId = usize;

/// What a cell is there for. Each device has a cell for each role, and each core one for each buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CellRole {
    /// A window, a scratch buffer or a scoped one.
    Buffer(usize),
    /// The array of an operand, and of the result that is its alias.
    Operand(usize),
    Result(usize),
}

impl CellRole {
    /// The array that a buffer is, or is a window on. `aliases` are pairs of an operand and a result.
    pub fn array_of(buffer: &KernelBuffer, aliases: &[(usize, usize)]) -> Option<Self> {
        match buffer.origin {
            BufferOrigin::Operand(index) => Some(Self::Operand(index)),
            BufferOrigin::Result(index) => Some(Self::result(index, aliases)),
            BufferOrigin::Scratch | BufferOrigin::Scoped | BufferOrigin::Barrier | BufferOrigin::SubcoreBarrier => None,
        }
    }

    /// What the body reaches through the buffer with this index.
    pub fn of(index: usize, buffer: &KernelBuffer, aliases: &[(usize, usize)]) -> Self {
        Self::array_of(buffer, aliases).filter(|_| buffer.window.is_none()).unwrap_or(Self::Buffer(index))
    }

    /// The name of the first buffer that stands for it.
    pub fn name<'k>(self, buffers: &'k [KernelBuffer], aliases: &[(usize, usize)]) -> &'k str {
        let buffer = match self {
            Self::Buffer(index) => buffers.get(index),
            array => buffers.iter().find(|buffer| Self::array_of(buffer, aliases) == Some(array)),
        };
        buffer.map_or("", |buffer| &buffer.name)
    }

    pub fn result(index: usize, aliases: &[(usize, usize)]) -> Self {
        let alias = aliases.iter().find(|&&(_, result)| result == index);
        alias.map_or(Self::Result(index), |&(operand, _)| Self::Operand(operand))
    }
}

#[derive(Default)]
pub struct Cells<'k>(Vec<(&'k str, Cell)>);

impl<'k> Cells<'k> {
    pub fn add(&mut self, name: &'k str, cell: Cell) -> CellId {
        self.0.push((name, cell));
        self.0.len() - 1
    }

    pub fn name(&self, cell: CellId) -> &'k str {
        self.0[cell].0
    }

    pub fn whole(&self, cell: CellId) -> Place {
        Place::whole(cell, &self[cell].shape)
    }
}

impl Index<CellId> for Cells<'_> {
    type Output = Cell;

    fn index(&self, cell: CellId) -> &Cell {
        &self.0[cell].1
    }
}

impl IndexMut<CellId> for Cells<'_> {
    fn index_mut(&mut self, cell: CellId) -> &mut Cell {
        &mut self.0[cell].1
    }
}
