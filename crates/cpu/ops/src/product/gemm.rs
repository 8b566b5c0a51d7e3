//! GEMM: the product of two matrices, cut into blocks that suit the caches.
//!
//! A block of the right operand is packed into panels that stay in the second-level cache, and a few rows of the left
//! one at a time pass over them. Packing is also when operands are rounded, widened and transposed.

use std::ops::Range;

use bytemuck::Pod;
use simtpu_support::CacheLine;

use super::Side;
use super::matrix::MatrixMut;
use super::microkernel::{Left, MAX_WORDS, Microkernel, Operands, Update};
use super::number::Number;
use super::pack::{Block, panel_spacing};
use super::scratch::{Packing, Scratch};
use super::source::Read;
use super::tasks::{Part, Tiling};

/// The rows that pay for packing a block anew.
const TASK_ROWS: usize = 1536;
const MAX_PANELS: usize = 128;
/// With a longer stride, a row read where it lies would crowd a few sets of the cache.
const MAX_STEP_IN_PLACE: usize = 64;

pub struct Gemm<'a, T, Sum, const GROUP: usize> {
    pub microkernel: Microkernel<T, Sum, GROUP>,
    pub sides: &'a [Side; 2],
    pub sources: [&'a dyn Read<T, GROUP>; 2],
}

impl<'a, T: Pod, Sum: Number, const GROUP: usize> Gemm<'a, T, Sum, GROUP> {
    const WIDTH: usize = Block::<T, GROUP>::WIDTH;
    /// The terms that are packed at once.
    const BLOCK_TERMS: usize = MAX_WORDS * GROUP;

    pub fn tiling(&self) -> Tiling {
        let Microkernel { tile: [rows, panels], block_bytes, .. } = self.microkernel;
        let fitting = block_bytes / CacheLine::BYTES / self.words(self.sides[0].contracting.len()).min(MAX_WORDS);
        let (cols, unit) = (fitting.min(MAX_PANELS).next_multiple_of(panels) * Self::WIDTH, panels * Self::WIDTH);
        Tiling { largest: [TASK_ROWS, cols], unit: [rows, unit], min_rows: 8 }
    }

    pub fn multiply(&self, part: &Part, mut update: Update, out: &mut MatrixMut<Sum>, scratch: &mut Scratch) {
        let (mut right, packed) = (std::mem::take(&mut scratch.right), self.packed_right(part));
        for terms in part.term_blocks(Self::BLOCK_TERMS) {
            let (panels, spacing) =
                packed.map(|(panels, spacing)| (&panels[terms.start / GROUP..], spacing)).unwrap_or_else(|| {
                    let block = self.block(1, part.matrix, part.free[1].clone(), terms.clone());
                    let spacing = panel_spacing(block.words);
                    let panels = CacheLine::lend(&mut right, block.free.len().div_ceil(Self::WIDTH) * spacing);
                    self.pack_right(&block, panels, spacing, &mut scratch.packing);
                    (panels, spacing)
                });
            let block = self.block(0, part.matrix, part.free[0].clone(), terms);
            self.for_each_left(block, scratch, &mut |top, left| {
                self.microkernel.run(&Operands { left, panels, spacing, update }, &mut out.rows_from(top));
            });
            update = update.continued();
        }
        scratch.right = right;
    }

    /// The panels of a part's columns and their spacing, if the right operand is stored as panels of all its terms.
    fn packed_right(&self, part: &Part) -> Option<(&'a [CacheLine], usize)> {
        let (side, terms) = (&self.sides[1], self.sides[1].contracting.len());
        let is_packed = side.contracting.iter().eq([(self.words(terms), Self::WIDTH * GROUP), (GROUP, 1)])
            && side.free.iter().eq([(side.free.len() / Self::WIDTH, terms * Self::WIDTH), (Self::WIDTH, GROUP)])
            && !self.microkernel.is_biased;
        let factors = self.sources[1].in_place().filter(|_| is_packed)?;
        let first = side.start(part.matrix) + part.free[1].start * terms;
        Some((bytemuck::try_cast_slice(&factors[first..][..part.free[1].len() * terms]).ok()?, terms / GROUP))
    }

    fn words(&self, terms: usize) -> usize {
        terms.div_ceil(GROUP).next_multiple_of(self.microkernel.word_unit)
    }

    fn block(&self, side: usize, matrix: usize, free: Range<usize>, terms: Range<usize>) -> Block<'a, T, GROUP> {
        Block {
            source: self.sources[side],
            side: &self.sides[side],
            matrix,
            free,
            words: self.words(terms.len()),
            terms,
        }
    }

    fn pack_right(&self, block: &Block<T, GROUP>, panels: &mut [CacheLine], spacing: usize, packing: &mut Packing) {
        block.to_panels(panels, spacing, packing);
        panels.chunks_mut(spacing).for_each(|panel| self.microkernel.bias(&mut panel[..block.words]));
    }

    /// Visits the rows of a block, packed a few at a time if they must be, each time with the number of rows before.
    fn for_each_left(&self, block: Block<T, GROUP>, scratch: &mut Scratch, visit: &mut dyn FnMut(usize, Left<T>)) {
        let (Scratch { left, starts, offsets, packing, .. }, side) = (scratch, block.side);
        let (Microkernel { tile: [tile_rows, _], .. }, needs_rows) = (self.microkernel, self.microkernel.needs_rows());
        let has_words = side.contracting.contiguous_len().is_multiple_of(GROUP) && !needs_rows;
        if let Some(factors) =
            block.source.in_place().filter(|_| has_words && side.contracting.step() <= MAX_STEP_IN_PLACE)
        {
            side.free.offsets(block.free, starts);
            side.contracting.offsets(block.terms, offsets);
            (0..block.words).for_each(|word| offsets[word] = offsets[word * GROUP]);
            return visit(
                0,
                Left { factors: &factors[side.start(block.matrix)..], starts, offsets: &offsets[..block.words] },
            );
        }

        // Whole tiles, and whole panels.
        let most = num_integer::lcm(tile_rows, 16);
        let (is_in_rows, spacing) = (needs_rows || side.is_contiguous_in_terms(), panel_spacing(block.words));
        let (stride, line) = (block.row_stride(), Self::WIDTH * GROUP);
        let start = |row: usize| match is_in_rows {
            true => row * stride,
            false => row / Self::WIDTH * spacing * line + row % Self::WIDTH * GROUP,
        };
        starts.clear();
        starts.extend((0..most.min(block.free.len())).map(start));
        offsets.clear();
        offsets.extend((0..block.words).map(|word| word * if is_in_rows { GROUP } else { line }));
        let factors: &mut [T] = CacheLine::lend(left, start(most));
        let group =
            |top: usize| Block { free: top..block.free.end.min(top + most), terms: block.terms.clone(), ..block };
        for top in block.free.clone().step_by(most) {
            let (group, next) = (group(top), group(top + most));
            match is_in_rows {
                true => group.to_rows(factors, packing),
                false => group.to_panels(bytemuck::cast_slice_mut(factors), spacing, packing),
            }
            // The next rows arrive from memory while these are multiplied.
            let strip = if next.free.is_empty() || needs_rows { most } else { tile_rows };
            for (index, starts) in starts[..group.free.len()].chunks(strip).enumerate() {
                if strip < most {
                    next.prefetch(index, most / strip);
                }
                visit(top - block.free.start + index * strip, Left { factors, starts, offsets });
            }
        }
    }
}
