//! Covering a block with tiles of vector registers, for any instruction that multiplies.

use fearless_simd::prelude::*;
use simtpu_support::{CacheLine, prefetch, vectorized};

use super::{Left, MAX_WORDS, Operands, Update};
use crate::product::matrix::MatrixMut;
use crate::product::number::Number;

/// The rows of a tile, whose sums then fill three quarters of the registers.
pub const ROWS: usize = 6;
/// The fewest rows that keep the multipliers busy.
const FEWER_ROWS: usize = 4;
const MAX_PANELS: usize = 4;

/// Code for tiles of each size. Each size is a small function of its own, so that the compiler spills no register.
pub trait Tiles {
    type Factor;
    type Sum: Number;
    /// The panels of the widest tile, and the columns of each.
    const PANELS: usize;
    const WIDTH: usize = CacheLine::BYTES / size_of::<Self::Sum>();
    /// Whether the panels are [biased](super::Microkernel::bias).
    const IS_BIASED: bool = false;

    /// # Safety
    /// The processor has the instructions. The tile's addresses are valid for this many rows and panels.
    unsafe fn multiply<const HEIGHT: usize, const PANELS: usize>(tile: &Tile<Self::Factor, Self::Sum>);
}

pub struct Tile<'a, T, Sum> {
    /// Each has a word at each offset.
    pub rows: [*const T; ROWS],
    pub offsets: &'a [usize],
    /// Each has a line for each offset, and the next starts `spacing` lines later.
    pub panels: *const CacheLine,
    pub spacing: usize,
    /// What the sums of each row start from.
    pub initial: [Sum; ROWS],
    /// The rows of the result lie `stride` apart.
    pub out: *mut Sum,
    pub stride: usize,
    pub update: Update,
}

impl<T, Sum: Number> Tile<'_, T, Sum> {
    /// For words that are as large as a sum. `add_products` takes a word of a row in every lane, a line of a panel and
    /// the sums so far. All have the type of the sums, whatever their bits mean.
    ///
    /// # Safety
    /// As for [`Tiles::multiply`].
    #[inline(always)]
    pub unsafe fn by_word<S: Simd, const HEIGHT: usize, const PANELS: usize>(
        &self,
        simd: S,
        add_products: impl Fn(Sum::Vector<S>, Sum::Vector<S>, Sum::Vector<S>) -> Sum::Vector<S>,
    ) {
        let splat = |value: Sum| Sum::Vector::splat(simd, value);
        let mut sums = [[splat(Sum::default()); PANELS]; HEIGHT];
        for (sums, initial) in sums.iter_mut().zip(self.initial) {
            *sums = [splat(initial); PANELS];
        }
        for (word, &offset) in self.offsets.iter().enumerate() {
            let mut lines = sums[0];
            for (j, line) in lines.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *line = Sum::Vector::load_array(simd, unsafe { *self.panels.add(j * self.spacing + word).cast() });
            }
            for (sums, row) in sums.iter_mut().zip(self.rows) {
                // SAFETY: the caller's promise.
                let factors = splat(unsafe { row.add(offset).cast::<Sum>().read_unaligned() });
                for j in 0..PANELS {
                    sums[j] = add_products(factors, lines[j], sums[j]);
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.store(simd, sums) }
    }

    /// # Safety
    /// As for [`Tiles::multiply`].
    #[inline(always)]
    pub unsafe fn store<S: Simd, V: SimdBase<S, Element = Sum>, const HEIGHT: usize, const PANELS: usize>(
        &self,
        simd: S,
        sums: [[V; PANELS]; HEIGHT],
    ) {
        let Self { out, stride, update, .. } = *self;
        macro_rules! each {
            (|$before:pat_param, $sum:ident| $after:expr) => {
                for i in 0..HEIGHT {
                    for j in 0..PANELS {
                        // SAFETY: the caller's promise.
                        unsafe {
                            let place = out.add(i * stride + j * V::LEN).cast::<V::Array>();
                            let ($before, $sum) = (V::load_array(simd, place.read_unaligned()), sums[i][j]);
                            place.write_unaligned($after.to_array());
                        }
                    }
                }
            };
        }
        match update {
            Update::Set => each!(|_, sum| sum),
            Update::Add => each!(|before, sum| before + sum),
            Update::Subtract => each!(|before, sum| before - sum),
        }
    }
}

/// # Safety
/// The processor has the instructions. The operands hold every word of their rows, and of the panels that `out` is wide.
pub unsafe fn cover<K: Tiles>(operands: &Operands<K::Factor>, out: &mut MatrixMut<K::Sum>) {
    static BIASED_ZEROS: [CacheLine; MAX_WORDS] = [CacheLine([u128::from_ne_bytes([0x80; 16]); 4]); MAX_WORDS];
    let Operands { left: Left { factors, starts, offsets }, panels, spacing, update } = *operands;
    // A tile that hangs over an edge is computed here. It repeats the last row, and only some of its sums are kept.
    let mut spare = [[K::Sum::default(); MAX_PANELS * 16]; ROWS];
    let run_words = K::Sum::RUN_TERMS / (CacheLine::BYTES / K::WIDTH / size_of::<K::Factor>());
    let (cols, mut top) = (out.dims()[1], 0);
    while top < starts.len() {
        let rows = if matches!(starts.len() - top, 1..=FEWER_ROWS | 7 | 8) { FEWER_ROWS } else { ROWS };
        let height = rows.min(starts.len() - top);
        let mut tile = Tile {
            rows: std::array::from_fn(|i| factors.as_ptr().wrapping_add(starts[top + i.min(height - 1)])),
            offsets,
            panels: BIASED_ZEROS.as_ptr(),
            spacing,
            initial: Default::default(),
            out: spare.as_flattened_mut().as_mut_ptr(),
            stride: spare[0].len(),
            update: Update::Set,
        };
        if K::IS_BIASED {
            // SAFETY: the caller's promise, and there are no more words than zeros.
            unsafe { multiply::<K>(&tile, rows, 1) };
            tile.initial = spare.map(|excess| K::Sum::default().minus(excess[0]));
        }
        let mut left = 0;
        while left < cols {
            let count = 1 << (cols - left).div_ceil(K::WIDTH).min(K::PANELS).ilog2();
            let width = (count * K::WIDTH).min(cols - left);
            let is_inside = height == rows && width == count * K::WIDTH;
            for i in top..top + height {
                (0..count).for_each(|j| prefetch(out.row(i), left + j * K::WIDTH));
            }
            let mut update = update;
            for (run, offsets) in offsets.chunks(run_words).enumerate() {
                (tile.offsets, tile.panels) = (offsets, panels[left / K::WIDTH * spacing + run * run_words..].as_ptr());
                (tile.out, tile.stride, tile.update) = match is_inside {
                    true => (out.address(top, left), out.row_stride(), update),
                    false => (spare.as_flattened_mut().as_mut_ptr(), spare[0].len(), Update::Set),
                };
                // SAFETY: the caller's promise. The sums go to a tile inside `out`, or to the spare one.
                unsafe { multiply::<K>(&tile, rows, count) };
                if !is_inside {
                    vectorized!(
                        (0..height).for_each(|i| update.apply(&spare[i], &mut out.row(top + i)[left..][..width]))
                    );
                }
                update = update.continued();
            }
            left += width;
        }
        top += height;
    }
}

/// # Safety
/// As for [`Tiles::multiply`].
#[inline(always)]
unsafe fn multiply<K: Tiles>(tile: &Tile<K::Factor, K::Sum>, rows: usize, panels: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match (rows, panels) {
            (ROWS, 4) if const { K::PANELS >= 4 } => K::multiply::<ROWS, 4>(tile),
            (ROWS, 2) if const { K::PANELS >= 2 } => K::multiply::<ROWS, 2>(tile),
            (ROWS, _) => K::multiply::<ROWS, 1>(tile),
            (_, 4) if const { K::PANELS >= 4 } => K::multiply::<FEWER_ROWS, 4>(tile),
            (_, 2) if const { K::PANELS >= 2 } => K::multiply::<FEWER_ROWS, 2>(tile),
            _ => K::multiply::<FEWER_ROWS, 1>(tile),
        }
    }
}
