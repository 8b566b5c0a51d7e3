//! GEMV: a few rows times a matrix of floats, as in decoding a token. The matrix is read once, where it lies.

use bytemuck::Pod;
use fearless_simd::prelude::*;
use simtpu_support::{CacheLine, prefetch, with_simd};

use super::Side;
use super::matrix::MatrixMut;
use super::number::{MulAdd, Number};
use super::pack::Block;
use super::scratch::{Packing, Scratch};
use super::source::{Read, Rows, Source};
use super::tasks::{Part, Tiling};
use crate::axes::Segment;

const MAX_ROWS: usize = 4;
/// A matrix of up to this size is packed even for two rows, so that a small batch gets the sums of a large one, as on a TPU.
const MAX_PACKED_ELEMENTS: usize = 1 << 14;
/// A matrix of up to this size stays in the caches, so that it may be read down its columns.
const MAX_CACHED_ELEMENTS: usize = 1 << 16;
/// The most lanes that a vector has.
const LANES: usize = 16;
const BLOCK_TERMS: usize = 4096;
/// The rows of the matrix that are read side by side.
const STREAMS: usize = 8;
/// Segments up to this long end before the processor has seen them coming, so the next ones are asked for.
const SHORT_SEGMENT_BYTES: usize = 2048;
pub const TILING: Tiling = Tiling { largest: [MAX_ROWS, 1024], unit: [MAX_ROWS, LANES], min_rows: 8 };

pub fn suits([few, matrix]: [&Side; 2]) -> bool {
    let is_large = matrix.free.len() * matrix.contracting.len() > MAX_PACKED_ELEMENTS;
    few.free.len() <= if is_large { MAX_ROWS } else { 1 }
        && matrix.free.contiguous_len().max(matrix.contracting.contiguous_len()) >= LANES
}

pub fn multiply<E: Pod, T: Number>(
    [left, right]: &[Side; 2],
    lhs: &dyn Read<T, 1>,
    rhs: &Source<E, T, impl Fn(E) -> T>,
    part: &Part,
    out: &mut MatrixMut<T>,
    Scratch { left: packed, packing, .. }: &mut Scratch,
) {
    let ([rows, cols], is_along_terms) = (&part.free, right.is_contiguous_in_terms());
    let is_cached = right.free.len() * right.contracting.len() <= MAX_CACHED_ELEMENTS
        && right.free.contiguous_len().is_multiple_of(LANES);
    (0..rows.len()).for_each(|row| out.row(row).fill(T::default()));
    for terms in part.term_blocks(BLOCK_TERMS) {
        let (matrix, free, words) = (part.matrix, rows.clone(), terms.len());
        let block = Block { source: lhs, side: left, matrix, free, terms: terms.clone(), words };
        let (stride, factors) = (block.row_stride(), CacheLine::lend(packed, MAX_ROWS * block.row_stride()));
        block.copy(factors, packing);
        let Packing { starts, segments, .. } = packing;
        if is_along_terms {
            right.free.offsets(cols.clone(), starts);
            right.contracting.segments(terms, segments);
        } else {
            right.contracting.offsets(terms, starts);
            right.free.segments(cols.clone(), segments);
        }
        let block =
            Operands { source: rhs, matrix: Rows { origin: right.start(matrix), starts, segments }, factors, stride };
        match (is_along_terms, rows.len()) {
            (true, 1) => with_simd!(simd => block.add_inner_products::<_, 1, 4>(simd, out)),
            (true, _) => with_simd!(simd => block.add_inner_products::<_, MAX_ROWS, 1>(simd, out)),
            (false, 1) if is_cached => with_simd!(simd => block.add_multiples_in_registers(simd, out.row(0))),
            (false, 1) => with_simd!(simd => block.add_multiples::<_, 1>(simd, out)),
            (false, _) => with_simd!(simd => block.add_multiples::<_, MAX_ROWS>(simd, out)),
        }
    }
}

struct Operands<'a, E, T, C> {
    source: &'a Source<'a, E, T, C>,
    /// As it lies in memory, so its rows may be the product's columns.
    matrix: Rows<'a>,
    /// The few rows, `stride` apart. Those that the result lacks hold anything.
    factors: &'a [T],
    stride: usize,
}

impl<E: Pod, T: Number, C: Fn(E) -> T> Operands<'_, E, T, C> {
    /// Adds to each sum the inner product of its row and its column, taking `COLS` side by side.
    #[inline(always)]
    fn add_inner_products<S: Simd, const ROWS: usize, const COLS: usize>(&self, simd: S, out: &mut MatrixMut<T>) {
        let (Rows { origin, starts, segments }, elements) = (self.matrix, self.source.elements);
        let lanes = T::Vector::<S>::LEN;
        for (group, first) in starts.chunks(COLS).zip((0..).step_by(COLS)) {
            let mut sums = [[T::Vector::splat(simd, T::default()); COLS]; ROWS];
            let ahead = starts.get(first + COLS).unwrap_or(&group[0]).wrapping_sub(group[0]);
            for &Segment { from, to, len } in segments {
                let (mut rows, mut streams) = ([&[][..]; ROWS], [&[][..]; COLS]);
                for (i, row) in rows.iter_mut().enumerate() {
                    *row = &self.factors[i * self.stride + to..][..len];
                }
                // The last group repeats a column, and drops those sums.
                for (j, stream) in streams.iter_mut().enumerate() {
                    *stream = &elements[origin + group[j.min(group.len() - 1)] + from..][..len];
                }
                let whole = len - len % lanes;
                for at in (0..len / lanes).map(|step| step * lanes) {
                    for j in 0..COLS {
                        prefetch(streams[j], ahead.wrapping_add(at));
                        // SAFETY: the stream has `len` elements.
                        let terms = self.load(simd, unsafe { streams[j].get_unchecked(at..at + lanes) });
                        for i in 0..ROWS {
                            // SAFETY: so has the row.
                            let factors = T::Vector::from_slice(simd, unsafe { rows[i].get_unchecked(at..at + lanes) });
                            sums[i][j] = terms.times_plus(factors, sums[i][j]);
                        }
                    }
                }
                if whole < len {
                    for i in 0..ROWS {
                        let factors = T::Vector::from_slice(simd, &padded(&rows[i][whole..])[..lanes]);
                        for j in 0..COLS {
                            let terms = self.load(simd, &padded(&streams[j][whole..]));
                            sums[i][j] = terms.times_plus(factors, sums[i][j]);
                        }
                    }
                }
            }
            for (i, sums) in sums.into_iter().enumerate() {
                for (j, sum) in sums.into_iter().enumerate() {
                    if i < out.dims()[0] && j < group.len() {
                        let total = &mut out.row(i)[first + j];
                        *total = total.plus(sum.reduce_sum());
                    }
                }
            }
        }
    }

    /// Adds to each row of sums each row of the matrix, times the factor for it.
    #[inline(always)]
    fn add_multiples<S: Simd, const ROWS: usize>(&self, simd: S, out: &mut MatrixMut<T>) {
        let (Rows { origin, starts, segments }, elements) = (self.matrix, self.source.elements);
        let (height, lanes, zero) = (out.dims()[0], T::Vector::<S>::LEN, T::Vector::splat(simd, T::default()));
        for first in (0..starts.len()).step_by(STREAMS) {
            let next = *starts.get(first + STREAMS).unwrap_or(&starts[first]);
            let starts = &starts[first..starts.len().min(first + STREAMS)];
            let mut weights = [[T::default(); STREAMS]; ROWS];
            for (i, weights) in weights.iter_mut().enumerate() {
                weights.copy_from_slice(&self.factors[i * self.stride + first..][..STREAMS]);
            }
            for &Segment { from, to, len } in segments {
                let ahead = if len * size_of::<E>() <= SHORT_SEGMENT_BYTES { next.wrapping_sub(starts[0]) } else { 0 };
                let mut streams = [&[][..]; STREAMS];
                for (stream, &start) in streams.iter_mut().zip(starts) {
                    *stream = &elements[origin + start + from..][..len];
                }
                for at in (0..len / lanes).map(|step| step * lanes) {
                    let mut sums = [zero; ROWS];
                    for (k, stream) in streams.iter().enumerate() {
                        if k == starts.len() {
                            break;
                        }
                        prefetch(stream, ahead.wrapping_add(at));
                        // SAFETY: the stream of each start has `len` elements.
                        let terms = self.load(simd, unsafe { stream.get_unchecked(at..at + lanes) });
                        for i in 0..ROWS {
                            sums[i] = terms.times_plus(T::Vector::splat(simd, weights[i][k]), sums[i]);
                        }
                    }
                    for (i, sum) in sums.into_iter().enumerate() {
                        if i < height {
                            let out = &mut out.row(i)[to + at..][..lanes];
                            (T::Vector::from_slice(simd, out) + sum).store_slice(out);
                        }
                    }
                }
                // What is left goes through the same arithmetic, since which columns those are depends on the threads.
                let done = len - len % lanes;
                for (i, weights) in weights[..height].iter().enumerate().filter(|_| done < len) {
                    let mut sum = zero;
                    for (&start, &weight) in starts.iter().zip(weights) {
                        let rest = &elements[origin + start + from + done..];
                        let terms = self.load(simd, &rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
                        sum = terms.times_plus(T::Vector::splat(simd, weight), sum);
                    }
                    let totals = out.row(i)[to + done..to + len].iter_mut();
                    totals.zip(sum.as_slice()).for_each(|(total, &sum)| *total = total.plus(sum));
                }
            }
        }
    }

    /// The same for one row of sums, in segments of whole vectors.
    #[inline(always)]
    fn add_multiples_in_registers<S: Simd>(&self, simd: S, out: &mut [T]) {
        for &Segment { from, to, len } in self.matrix.segments {
            let mut done = self.add_strips::<S, 8>(simd, from, &mut out[to..to + len]);
            done += self.add_strips::<S, 4>(simd, from + done, &mut out[to + done..to + len]);
            self.add_strips::<S, 1>(simd, from + done, &mut out[to + done..to + len]);
        }
    }

    /// Takes the columns from `first` on, in strips of `WIDTH` vectors. Returns how many those have.
    #[inline(always)]
    fn add_strips<S: Simd, const WIDTH: usize>(&self, simd: S, first: usize, out: &mut [T]) -> usize {
        let (Rows { origin, starts, .. }, lanes) = (self.matrix, T::Vector::<S>::LEN);
        for (out, column) in out.chunks_exact_mut(WIDTH * lanes).zip((origin + first..).step_by(WIDTH * lanes)) {
            let mut sums = [T::Vector::splat(simd, T::default()); WIDTH];
            for (start, &factor) in starts.iter().zip(self.factors) {
                let row = &self.source.elements[column + start..][..WIDTH * lanes];
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = self.load(simd, &row[index * lanes..]).times_plus(T::Vector::splat(simd, factor), *sum);
                }
            }
            for (index, sum) in sums.into_iter().enumerate() {
                let out = &mut out[index * lanes..][..lanes];
                (T::Vector::from_slice(simd, out) + sum).store_slice(out);
            }
        }
        out.len() - out.len() % (WIDTH * lanes)
    }

    /// A vector of the first elements.
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, elements: &[E]) -> T::Vector<S> {
        let (mut values, lanes) = ([T::default(); LANES], T::Vector::<S>::LEN);
        for (value, &element) in values.iter_mut().zip(&elements[..lanes]) {
            *value = (self.source.convert)(element);
        }
        T::Vector::from_slice(simd, &values[..lanes])
    }
}

#[inline(never)]
fn padded<T: Pod>(few: &[T]) -> [T; LANES] {
    let mut all = [T::zeroed(); LANES];
    all[..few.len()].copy_from_slice(few);
    all
}
