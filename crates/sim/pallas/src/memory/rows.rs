//! Moves a place whose rows are each contiguous, though they lie anywhere or are packed from several of its cell's.

use simtpu_array::ElementType;
use simtpu_support::prefetch_run;
use smallvec::SmallVec;

use super::Place;

pub struct Rows<'a> {
    place: &'a Place,
    /// The bytes of an element of the cell, and the elements in a row.
    size: usize,
    len: usize,
    /// The distance in bytes to each of the cell's rows that make up one of the place's.
    parts: SmallVec<[isize; 4]>,
}

impl<'a> Rows<'a> {
    pub fn of(place: &'a Place, cell: ElementType) -> Option<Self> {
        let (row, bits) = (place.axes.last()?, cell.bits());
        let parts: SmallVec<_> = place.pieces.offsets().map(|offset| offset / 8).collect();
        let is_plain = place.piece_bits == bits && bits == 8 * cell.size() && row.step() == Some(bits as isize);
        let is_known = matches!((cell.size(), parts.len()), (_, 1) | (2, 2) | (1, 4));
        (is_plain && is_known).then(|| Self { place, size: cell.size(), len: row.len(), parts })
    }

    pub fn read(&self, cell: &[u8], value: &mut [u8]) {
        // The processor cannot guess where the rows of a gather lie.
        self.for_each(|starts| prefetch_run(cell, starts[0], self.len * self.size));
        let mut rows = value.chunks_exact_mut(self.len * self.size * self.parts.len());
        self.for_each(|starts| {
            let (row, part) =
                (rows.next().expect("the value has each row"), |start: usize| &cell[start..][..self.len * self.size]);
            match *starts {
                [low, high] => interleave::<2, 2>([low, high].map(part), row),
                [a, b, c, d] => interleave::<1, 4>([a, b, c, d].map(part), row),
                _ => row.copy_from_slice(part(starts[0])),
            }
        });
    }

    pub fn write(&self, cell: &mut [u8], value: &[u8]) {
        let mut rows = value.chunks_exact(self.len * self.size * self.parts.len());
        self.for_each(|starts| {
            let row = rows.next().expect("the value has each row");
            for (index, &start) in starts.iter().enumerate() {
                let part = &mut cell[start..][..self.len * self.size];
                match starts.len() {
                    2 => extract::<2>(row, index, part),
                    4 => extract::<1>(row, index, part),
                    _ => part.copy_from_slice(row),
                }
            }
        });
    }

    /// Visits the byte at which each part of each row starts.
    fn for_each(&self, mut visit: impl FnMut(&[usize])) {
        self.place.for_each_row(|_, shift, address, _| {
            if shift == 0 {
                visit(&self.parts.iter().map(|part| (address / 8 + part) as usize).collect::<SmallVec<[_; 4]>>());
            }
        });
    }
}

/// Makes each word of one element from each part, the first in its lowest bits.
fn interleave<const SIZE: usize, const COUNT: usize>(parts: [&[u8]; COUNT], words: &mut [u8]) {
    let words = words.as_chunks_mut::<4>().0;
    let parts = parts.map(|part| &part.as_chunks::<SIZE>().0[..words.len()]);
    for (at, word) in words.iter_mut().enumerate() {
        let widened = |index: usize| {
            let mut bytes = [0; 4];
            bytes[..SIZE].copy_from_slice(&parts[index][at]);
            u32::from_le_bytes(bytes) << (8 * SIZE * index)
        };
        *word = (0..COUNT).fold(0, |word, index| word | widened(index)).to_le_bytes();
    }
}

/// The reverse, for one part.
fn extract<const SIZE: usize>(words: &[u8], index: usize, part: &mut [u8]) {
    for (element, word) in part.as_chunks_mut::<SIZE>().0.iter_mut().zip(words.as_chunks::<4>().0) {
        element.copy_from_slice(&(u32::from_le_bytes(*word) >> (8 * SIZE * index)).to_le_bytes()[..SIZE]);
    }
}
