//! Reading the elements of an operand into a dense block, in the type that they are multiplied in.

use bytemuck::{Pod, cast_slice_mut};
use simtpu_support::{CacheLine, prefetch, prefetch_far, vectorized};

use crate::axes::Segment;

/// Elements of type `E`, and how each becomes a factor of type `T`.
#[derive(Clone, Copy)]
pub struct Source<'a, E, T, C> {
    pub elements: &'a [E],
    pub convert: C,
    /// The elements again, if converting them changes nothing.
    factors: Option<&'a [T]>,
}

impl<'a, E, T, C: Fn(E) -> T> Source<'a, E, T, C> {
    pub fn converted(elements: &'a [E], convert: C) -> Self {
        Self { elements, convert, factors: None }
    }
}

pub fn plain<T: Copy>(elements: &[T]) -> Source<'_, T, T, impl Fn(T) -> T + Copy + Sync> {
    Source { elements, convert: std::convert::identity, factors: Some(elements) }
}

/// Rows of elements that all consist of the same segments.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// Each row starts at this plus one of `starts`.
    pub origin: usize,
    pub starts: &'a [usize],
    pub segments: &'a [Segment],
}

/// A [`Source`], whatever its elements are.
///
/// Both ways to read it write whole vectors, so they may spoil up to a cache line past the end of each segment.
pub trait Read<T, const GROUP: usize>: Sync {
    /// The factors, if they can be read where they lie.
    fn in_place(&self) -> Option<&[T]>;

    fn prefetch(&self, start: usize, len: usize);

    /// Copies the rows to places that lie `stride` apart.
    fn copy(&self, rows: Rows, target: &mut [T], stride: usize);

    /// Like [`Self::copy`], but each `GROUP` rows become one, element by element. Zeros fill up the last group.
    fn interleave(&self, rows: Rows, target: &mut [[T; GROUP]], stride: usize);
}

impl<E: Copy + Sync, T: Pod + Sync, C: Fn(E) -> T + Sync, const GROUP: usize> Read<T, GROUP> for Source<'_, E, T, C> {
    fn in_place(&self) -> Option<&[T]> {
        self.factors
    }

    fn prefetch(&self, start: usize, len: usize) {
        prefetch_far(self.elements, start, len);
    }

    fn copy(&self, rows: Rows, target: &mut [T], stride: usize) {
        self.read::<1>(rows, target.as_chunks_mut().0, stride);
    }

    fn interleave(&self, rows: Rows, target: &mut [[T; GROUP]], stride: usize) {
        self.read(rows, target, stride);
    }
}

impl<E: Copy, T: Pod, C: Fn(E) -> T> Source<'_, E, T, C> {
    #[inline(never)]
    fn read<const GROUP: usize>(&self, Rows { origin, starts, segments }: Rows, out: &mut [[T; GROUP]], stride: usize) {
        /// Rows are too short for the processor to see the next one coming.
        const ROWS_AHEAD: usize = 4;
        let (elements, lanes) = (&self.elements[origin..], const { CacheLine::BYTES / size_of::<[T; GROUP]>() });
        let reach = |start: fn(&Segment) -> usize| {
            segments.iter().fold(0, |reach, it| reach.max(start(it) + it.len.next_multiple_of(lanes)))
        };
        let (source_len, target_len) = (reach(|it| it.from), reach(|it| it.to));
        vectorized!(for (index, group) in starts.chunks(GROUP).enumerate() {
            let target = &mut out[index * stride..][..target_len];
            let fits = |group: &&[usize; GROUP]| group.iter().all(|start| start + source_len <= elements.len());
            let Some(group) = group.try_into().ok().filter(fits) else {
                self.read_singly(elements, group, segments, target);
                continue;
            };
            let ahead =
                *starts[((index + ROWS_AHEAD) * GROUP).min(starts.len() - GROUP)..].first_chunk().unwrap_or(group);
            for &Segment { from, to, len } in segments {
                for done in (0..len.div_ceil(lanes)).map(|step| step * lanes) {
                    for line in 0..(lanes * size_of::<E>()).div_ceil(CacheLine::BYTES) {
                        let along = from + done + line * CacheLine::BYTES / size_of::<E>();
                        ahead.iter().for_each(|start| prefetch(elements, start + along));
                    }
                    let mut line = CacheLine::default();
                    let words = cast_slice_mut::<_, T>(&mut line.0).as_chunks_mut::<GROUP>().0;
                    for (lane, word) in words.iter_mut().enumerate() {
                        for (factor, start) in word.iter_mut().zip(group) {
                            // SAFETY: each row holds its segments, rounded up to whole lines.
                            *factor = (self.convert)(unsafe { *elements.get_unchecked(start + from + done + lane) });
                        }
                    }
                    // SAFETY: so does the target.
                    unsafe { target.as_mut_ptr().add(to + done).cast::<CacheLine>().write_unaligned(line) };
                }
            }
        });
    }

    /// For a group that lacks rows, or where a vector would pass the end of the elements.
    #[inline(never)]
    fn read_singly<const GROUP: usize>(
        &self,
        elements: &[E],
        group: &[usize],
        segments: &[Segment],
        target: &mut [[T; GROUP]],
    ) {
        for &Segment { from, to, len } in segments {
            let words = &mut target[to..][..len];
            for row in 0..GROUP {
                let Some(source) = group.get(row).map(|start| &elements[start + from..]) else {
                    words.iter_mut().for_each(|word| word[row] = T::zeroed());
                    continue;
                };
                words.iter_mut().zip(source).for_each(|(word, &element)| word[row] = (self.convert)(element));
            }
        }
    }
}
