//! Cutting a batch of products into tasks.
//!
//! No sum depends on which other rows and columns are computed with it, so those are cut to suit the threads. The terms
//! are cut by the sizes alone.

use std::ops::Range;

use simtpu_array::{Array, ArrayShape, ElementType};
use simtpu_status::Result;
use simtpu_support::Threads;

use super::Side;
use super::matrix::MatrixMut;
use super::number::{MXU_TERMS, Number};
use super::scratch::Scratch;

/// The fewest multiplications that are worth a task: about ten microseconds.
const TASK_WORK: usize = 1 << 19;
/// What it costs to start on a matrix, in multiplications.
const MATRIX_WORK: usize = 1 << 12;
/// A result up to this size, such as a layer's weight gradient, is better shared along its sums.
const SMALL_RESULT: usize = 1 << 15;
const MIN_SLICE_TERMS: usize = 256;
const MAX_SLICES: usize = 16;

/// What is computed at once.
pub struct Part {
    pub matrix: usize,
    /// The rows and the columns.
    pub free: [Range<usize>; 2],
    pub terms: Range<usize>,
}

impl Part {
    pub fn term_blocks(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        self.terms.clone().step_by(len).map(move |first| first..self.terms.end.min(first + len))
    }
}

/// The tiles that a method likes.
pub struct Tiling {
    pub largest: [usize; 2],
    /// What their sides are best multiples of.
    pub unit: [usize; 2],
    /// Fewer rows take as long as this many.
    pub min_rows: usize,
}

/// Updates a matrix with its part of a product.
pub type Multiply<'a, T> = &'a (dyn Fn(&Part, &mut MatrixMut<T>, &mut Scratch) + Sync);

pub struct Tasks {
    pub matrices: usize,
    pub dims: [usize; 2],
    pub terms: usize,
    pub tiling: Tiling,
}

impl Tasks {
    pub fn new([left, right]: &[Side; 2], tiling: Tiling) -> Self {
        Self {
            matrices: left.batch.len(),
            dims: [left.free.len(), right.free.len()],
            terms: left.contracting.len(),
            tiling,
        }
    }

    /// For a batch of one matrix, whose rows may lie apart.
    pub fn run_one<T: Number>(&self, out: MatrixMut<T>, threads: &Threads, multiply: Multiply<T>) {
        let workers = (self.work() / TASK_WORK).clamp(1, threads.count());
        let run = |([top, left], mut out): ([usize; 2], MatrixMut<T>)| {
            let [rows, cols] = out.dims();
            let part = Part { matrix: 0, free: [top..top + rows, left..left + cols], terms: 0..self.terms };
            Scratch::with(|scratch| multiply(&part, &mut out, scratch));
        };
        let tiles = out.into_tiles(self.tile(1, workers));
        if workers == 1 { tiles.for_each(run) } else { threads.for_each(tiles, run) }
    }

    pub fn run<T: Number>(&self, sums: &mut [T], threads: &Threads, multiply: Multiply<T>) -> Result<()> {
        let most = (self.work().saturating_mul(self.matrices) / TASK_WORK).min(self.terms / MIN_SLICE_TERMS);
        if most < 2 || sums.len() > SMALL_RESULT || self.matrices >= MAX_SLICES {
            self.run_slices(1, sums, threads, multiply);
            return Ok(());
        }
        let slices = 1 << most.min(MAX_SLICES).ilog2();
        let mut partial = Array::for_overwrite(ArrayShape::new(ElementType::U8, [slices, size_of_val(sums)]))?;
        self.run_slices(slices, partial.as_mut_slice(), threads, multiply);
        let (first, others) = partial.as_slice::<T>().split_at(sums.len());
        sums.copy_from_slice(first);
        for terms in others.chunks_exact(sums.len()) {
            sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
        }
        Ok(())
    }

    /// The time that one matrix takes, in multiplications.
    fn work(&self) -> usize {
        let ([rows, cols], Tiling { unit, min_rows, .. }) = (self.dims, &self.tiling);
        (rows.max(*min_rows) * cols.max(unit[1].min(16))).saturating_mul(self.terms).saturating_add(MATRIX_WORK)
    }

    /// Writes the whole batch once for each slice of the terms.
    fn run_slices<T: Number>(&self, slices: usize, sums: &mut [T], threads: &Threads, multiply: Multiply<T>) {
        let (len, count, work) = (self.dims[0] * self.dims[1], slices * self.matrices, self.work() / slices);
        let part = |index: usize, [top, left]: [usize; 2], [rows, cols]: [usize; 2]| {
            let (slice, matrix) = (index / self.matrices, index % self.matrices);
            let edge = |slice: usize| (self.terms * slice / slices).next_multiple_of(MXU_TERMS).min(self.terms);
            let terms = edge(slice)..edge(slice + 1);
            Part { matrix, free: [top..top + rows, left..left + cols], terms }
        };
        let workers = (work.saturating_mul(count) / TASK_WORK).clamp(1, threads.count());
        let tile = self.tile(count, workers);
        let run_whole = |start: usize, chunk: &mut [T]| {
            Scratch::with(|scratch| {
                for (sums, index) in chunk.chunks_exact_mut(len).zip(start / len..) {
                    for (corner, mut out) in MatrixMut::row_major(sums, self.dims).into_tiles(tile) {
                        multiply(&part(index, corner, out.dims()), &mut out, scratch);
                    }
                }
            });
        };
        if workers == 1 {
            run_whole(0, sums);
        } else if tile == self.dims {
            threads.for_each_chunk(sums, TASK_WORK.div_ceil(work) * len, run_whole);
        } else {
            let tiles = sums.chunks_exact_mut(len).enumerate().flat_map(|(index, sums)| {
                MatrixMut::row_major(sums, self.dims).into_tiles(tile).map(move |tile| (index, tile))
            });
            threads.for_each(tiles, |(index, (corner, mut out))| {
                Scratch::with(|scratch| multiply(&part(index, corner, out.dims()), &mut out, scratch));
            });
        }
    }

    /// The largest tile that gives the workers even shares of `count` matrices.
    fn tile(&self, count: usize, workers: usize) -> [usize; 2] {
        let Tiling { largest, unit, .. } = self.tiling;
        let mut cuts = [0, 1].map(|axis| self.dims[axis].div_ceil(largest[axis]));
        loop {
            let side = |axis: usize| self.dims[axis].div_ceil(cuts[axis]).next_multiple_of(unit[axis]);
            let (tile, tasks) = ([0, 1].map(|axis| side(axis).min(self.dims[axis])), count * cuts[0] * cuts[1]);
            let longer = (0..2).filter(|&axis| tile[axis] > unit[axis]).max_by_key(|&axis| tile[axis]);
            match longer {
                Some(axis) if tasks % workers != 0 && tasks < 6 * workers => cuts[axis] += 1,
                _ => return tile,
            }
        }
    }
}
