//! Poisons the parts of a large array only as they are needed. Most results are written whole, and need none.

use std::ops::Range;

use rangemap::RangeSet;
use simtpu_array::{Array, ArrayShape, Fill};
use simtpu_status::Result;

const MIN_ELEMENTS: usize = 1 << 18;
const POISON_ELEMENTS: usize = 1 << 12;

pub struct LazyFill {
    poison: Array,
    /// The elements that have been written or filled. The others hold anything.
    defined: RangeSet<usize>,
}

impl LazyFill {
    /// An unwritten array, and what is left to do before it may be read.
    pub fn begin(fill: Fill, shape: &ArrayShape) -> Result<(Array, Option<Self>)> {
        if fill != Fill::Nan || shape.element_count() < MIN_ELEMENTS {
            return Ok((fill.array(shape.clone())?, None));
        }
        let rest = Self { poison: fill.array(shape.with_dims([POISON_ELEMENTS]))?, defined: RangeSet::new() };
        Ok((Array::for_overwrite(shape.clone())?, Some(rest)))
    }

    pub fn is_fresh(&self, elements: &Range<usize>) -> bool {
        !self.defined.overlaps(elements)
    }

    /// For elements that are about to be written. There is at least one.
    pub fn skip(&mut self, elements: Range<usize>) {
        self.defined.insert(elements);
    }

    /// Fills those of these elements that are not defined yet. There is at least one.
    pub fn reach(&mut self, array: &mut Array, elements: Range<usize>) {
        let (size, poison) = (array.element().size(), self.poison.bytes());
        for gap in self.defined.gaps(&elements) {
            let pieces = array.bytes_mut()[gap.start * size..gap.end * size].chunks_mut(poison.len());
            pieces.for_each(|piece| piece.copy_from_slice(&poison[..piece.len()]));
        }
        self.defined.insert(elements);
    }
}
