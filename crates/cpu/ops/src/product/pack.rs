//! Packing: copying a block of an operand into the order in which a microkernel reads it.
//!
//! A word is the `GROUP` neighbouring factors of one sum that an instruction multiplies at once. A block is packed
//! either as rows, with the words of each free index end to end, or as panels, where each cache line holds one word of
//! several free indices.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use simtpu_support::CacheLine;

use super::Side;
use super::scratch::Packing;
use super::source::{Read, Rows};
use crate::movement::{by_size, transpose_matrix};

/// A block of one matrix.
pub struct Block<'a, T, const GROUP: usize> {
    pub source: &'a dyn Read<T, GROUP>,
    pub side: &'a Side,
    pub matrix: usize,
    pub free: Range<usize>,
    pub terms: Range<usize>,
    /// Enough to hold the terms. Zeros fill up the rest.
    pub words: usize,
}

/// The lines from one panel to the next. One takes what reading spoils, and an odd number keeps the panels from sharing
/// sets of the cache.
pub fn panel_spacing(words: usize) -> usize {
    (words + 1) | 1
}

impl<T: Pod, const GROUP: usize> Block<'_, T, GROUP> {
    const WORD_BYTES: usize = size_of::<[T; GROUP]>();
    /// The free indices in a panel.
    pub const WIDTH: usize = CacheLine::BYTES / Self::WORD_BYTES;

    /// The factors from one packed row to the next.
    pub fn row_stride(&self) -> usize {
        panel_spacing(self.words.div_ceil(Self::WIDTH)) * Self::WIDTH * GROUP
    }

    pub fn to_rows(&self, target: &mut [T], packing: &mut Packing) {
        let stride = self.row_stride();
        if self.side.is_contiguous_in_terms() {
            return self.copy(target, packing);
        }
        let (spacing, mut staged) = (panel_spacing(self.words), std::mem::take(&mut packing.staged));
        let panels = CacheLine::lend(&mut staged, self.free.len().div_ceil(Self::WIDTH) * spacing);
        self.interleave(panels, spacing, packing);
        for (panel, rows) in panels.chunks(spacing).zip(target.chunks_mut(Self::WIDTH * stride)) {
            let (dims, rows) = ([Self::WIDTH, self.words], cast_slice_mut(rows));
            by_size!(Self::WORD_BYTES, transpose_matrix(dims, rows, stride / GROUP, cast_slice(panel), Self::WIDTH));
        }
        packing.staged = staged;
    }

    /// The panels start `spacing` lines apart.
    pub fn to_panels(&self, target: &mut [CacheLine], spacing: usize, packing: &mut Packing) {
        if !self.side.is_contiguous_in_terms() {
            return self.interleave(target, spacing, packing);
        }
        let (stride, mut staged) = (self.row_stride(), std::mem::take(&mut packing.staged));
        let rows = CacheLine::lend(&mut staged, Self::WIDTH * stride);
        for (first, panel) in self.free.clone().step_by(Self::WIDTH).zip(target.chunks_mut(spacing)) {
            let (free, terms) = (first..self.free.end.min(first + Self::WIDTH), self.terms.clone());
            Self { free, terms, ..*self }.copy(rows, packing);
            let (dims, panel) = ([self.words, Self::WIDTH], cast_slice_mut(panel));
            by_size!(Self::WORD_BYTES, transpose_matrix(dims, panel, Self::WIDTH, cast_slice(rows), stride / GROUP));
        }
        packing.staged = staged;
    }

    /// Like [`Self::to_rows`], but quick only if the terms are contiguous or the rows are few.
    pub fn copy(&self, target: &mut [T], Packing { starts, segments, .. }: &mut Packing) {
        let (stride, zeros) = (self.row_stride(), self.terms.len()..self.words * GROUP);
        self.side.free.offsets(self.free.clone(), starts);
        self.side.contracting.segments(self.terms.clone(), segments);
        self.source.copy(Rows { origin: self.side.start(self.matrix), starts, segments }, target, stride);
        if !zeros.is_empty() {
            target.chunks_mut(stride).take(starts.len()).for_each(|row| row[zeros.clone()].fill(T::zeroed()));
        }
    }

    /// Asks for one of so many shares of its elements, if those lie in plain rows.
    pub fn prefetch(&self, share: usize, shares: usize) {
        let Self { side, free, terms, .. } = self;
        let [(outer, rows), (inner, run)] = match side.is_contiguous_in_terms() {
            true => [(&side.free, free), (&side.contracting, terms)],
            false => [(&side.contracting, terms), (&side.free, free)],
        };
        if inner.contiguous_len() == inner.len() {
            let (origin, edge) =
                (side.start(self.matrix) + run.start, |share| rows.start + rows.len() * share / shares);
            (edge(share)..edge(share + 1)).for_each(|row| self.source.prefetch(origin + outer.offset(row), run.len()));
        }
    }

    fn interleave(&self, target: &mut [CacheLine], spacing: usize, Packing { starts, segments, .. }: &mut Packing) {
        self.side.contracting.offsets(self.terms.clone(), starts);
        self.side.free.segments_in_panels(self.free.clone(), Self::WIDTH, spacing * Self::WIDTH, segments);
        let (rows, words) = (Rows { origin: self.side.start(self.matrix), starts, segments }, cast_slice_mut(target));
        self.source.interleave(rows, words.as_chunks_mut().0, Self::WIDTH);
        let zeros = starts.len().div_ceil(GROUP)..self.words;
        for panel in target.chunks_mut(spacing).take(self.free.len().div_ceil(Self::WIDTH)) {
            panel[zeros.clone()].fill(CacheLine::default());
        }
    }
}
