//! The contents of one array in a kernel's memory.

use std::ops::Range;

use simtpu_array::{Array, ArrayShape, ElementType, Fill, Strided, copy_strided, for_each_index};
use simtpu_status::Result;

use super::Place;
use super::lazy_fill::LazyFill;
use super::rows::Rows;

/// Ascending row-major positions in the part of a place that exists.
pub type Elements = Vec<Range<usize>>;

/// Reading or writing all of it shares an array, and copies nothing.
pub struct Cell {
    pub shape: ArrayShape,
    /// What is read where nothing was written, and beyond its edges.
    pub fill: Fill,
    /// `None` until it is written. The element type need only have the width of the cell's.
    contents: Option<Array>,
    /// While there is one, nothing else holds the contents.
    lazy_fill: Option<LazyFill>,
}

impl Cell {
    pub fn unwritten(shape: ArrayShape, fill: Fill) -> Self {
        Self { shape, fill, contents: None, lazy_fill: None }
    }

    pub fn holding(array: Array, fill: Fill) -> Self {
        Self { shape: array.shape().clone(), fill, contents: Some(array), lazy_fill: None }
    }

    pub fn clear(&mut self) {
        (self.contents, self.lazy_fill) = (None, None);
    }

    pub fn take(&mut self) -> Result<Array> {
        self.reach(&Place::whole(0, &self.shape));
        let contents = self.contents.take().map_or_else(|| self.fill.array(self.shape.clone()), Ok)?;
        cast(contents, self.shape.clone())
    }

    /// Makes sure that what was never written of `place` holds the fill.
    #[inline]
    fn reach(&mut self, place: &Place) {
        let (Some(lazy_fill), Some(contents)) = (&mut self.lazy_fill, &mut self.contents) else { return };
        let (Range { start, end }, bits) = (place.extent(), self.shape.element.bits());
        let elements = start as usize / bits..(end as usize).div_ceil(bits);
        if !elements.is_empty() {
            lazy_fill.reach(contents, elements.clone());
        }
        if elements.len() == self.shape.element_count() {
            self.lazy_fill = None;
        }
    }

    /// The elements of `place`, if they are neighbours that have been neither written nor filled.
    fn fresh_run(&self, place: &Place) -> Option<Range<usize>> {
        let (lazy_fill, shape) = (self.lazy_fill.as_ref()?, place.present());
        let view = place.as_strided(self.shape.element.bits()).filter(|view| is_dense(&shape, view))?;
        Some(view.offset..view.offset + shape.element_count()).filter(|run| lazy_fill.is_fresh(run))
    }

    /// Comes before [`Self::unchanged_by`].
    #[inline]
    pub fn prepare_write(&mut self, place: &Place) {
        if self.fresh_run(place).is_none() {
            self.reach(place);
        }
    }

    /// The part of `place` that exists.
    pub fn read(&mut self, place: &Place) -> Result<Array> {
        self.reach(place);
        self.read_reached(place)
    }

    fn read_reached(&self, place: &Place) -> Result<Array> {
        let shape = place.present();
        let Some(contents) = self.contents.as_ref().filter(|_| shape.element_count() > 0) else {
            return self.fill.array(shape);
        };
        let view = place.as_strided(self.shape.element.bits()).ok_or_else(|| Rows::of(place, self.shape.element));
        match view {
            Ok(view) if self.is_all(&shape, &view) => cast(contents.clone(), shape),
            Ok(view) => Array::from_view(shape, contents.bytes(), &view)?.canonicalize(),
            Err(Some(rows)) => {
                let mut value = Array::for_overwrite(shape)?;
                rows.read(contents.bytes(), value.bytes_mut());
                value.canonicalize()
            }
            Err(None) => {
                let mut packed = Array::zeroed(shape)?;
                let (size, bytes) = (packed.element().size(), packed.bytes_mut());
                let (from, width) = (contents.bytes(), self.shape.element);
                place.for_each_piece(|element, shift, address| {
                    let piece = BitField::at(address, place.piece_bits, width).get(from);
                    BitField { element, size, shift, bits: place.piece_bits }.set(bytes, piece);
                });
                packed.canonicalize()
            }
        }
    }

    /// `value` has the elements of the part of `place` that exists.
    pub fn write(&mut self, place: &Place, value: Array) -> Result<()> {
        let (shape, width) = (place.present(), self.shape.element);
        let view = place.as_strided(width.bits());
        if shape.element_count() == 0 {
            return Ok(());
        }
        if view.as_ref().is_some_and(|view| self.is_all(&shape, view)) {
            (self.contents, self.lazy_fill) = (Some(value), None);
            return Ok(());
        }
        if self.contents.is_none() {
            let (unwritten, lazy_fill) = LazyFill::begin(self.fill, &self.shape)?;
            (self.contents, self.lazy_fill) = (Some(unwritten), lazy_fill);
        }
        match self.fresh_run(place).zip(self.lazy_fill.as_mut()) {
            Some((run, lazy_fill)) => lazy_fill.skip(run),
            None => self.reach(place),
        }
        let contents = self.contents.take().expect("it has just been made").into_unique()?;
        let (to, from, size) = (self.contents.insert(contents).bytes_mut(), value.bytes(), shape.element.size());
        match view.ok_or_else(|| Rows::of(place, width)) {
            Ok(view) => copy_strided(size, &shape.dims, to, &view, from, &Strided::dense(&shape)),
            Err(Some(rows)) => rows.write(to, from),
            Err(None) => place.for_each_piece(|element, shift, address| {
                let piece = BitField { element, size, shift, bits: place.piece_bits }.get(from);
                BitField::at(address, place.piece_bits, width).set(to, piece);
            }),
        }
        Ok(())
    }

    /// `value` where its byte in `mask` is set, and elsewhere what `place` holds.
    pub fn merge(&mut self, place: &Place, value: &Array, mask: &[u8]) -> Result<Array> {
        let (mut merged, size) = (self.read(place)?.into_unique()?, value.element().size());
        let pairs = merged.bytes_mut().chunks_mut(size).zip(value.bytes().chunks(size));
        pairs.zip(mask).filter(|(_, set)| **set != 0).for_each(|((old, new), _)| old.copy_from_slice(new));
        Ok(merged)
    }

    /// What a write of `value` would leave as it is. Each row is compared in pieces of `grain` elements.
    pub fn unchanged_by(&self, place: &Place, value: &Array, grain: usize) -> Result<Elements> {
        let (shape, mut unchanged) = (place.present(), Elements::new());
        let has_old = shape.element_count() > 0 && self.fresh_run(place).is_none();
        let Some(contents) = self.contents.as_ref().filter(|_| has_old) else { return Ok(unchanged) };
        let (&len, outer) = shape.dims.split_last().unwrap_or((&1, &[]));
        let has_dense_rows = |view: &Strided| len == 1 || view.strides.last() == Some(&1);
        let (old, view) = match place.as_strided(self.shape.element.bits()).filter(has_dense_rows) {
            Some(view) => (contents.clone(), view),
            None => (self.read_reached(place)?, Strided::dense(&shape)),
        };
        let (old, new, size, mut first) = (old.bytes(), value.bytes(), shape.element.size(), 0);
        for_each_index(outer, |row| {
            let [old, new] = [&old[view.position(row) * size..], &new[first * size..]].map(|row| &row[..len * size]);
            for (old, new) in old.chunks(grain * size).zip(new.chunks(grain * size)) {
                let piece = first..first + old.len() / size;
                first = piece.end;
                // Most pieces differ at once, which takes no call to tell.
                if old.first_chunk::<8>() == new.first_chunk() && old == new {
                    match unchanged.last_mut().filter(|last| last.end == piece.start) {
                        Some(last) => last.end = piece.end,
                        None => unchanged.push(piece),
                    }
                }
            }
        });
        Ok(unchanged)
    }

    fn is_all(&self, shape: &ArrayShape, view: &Strided) -> bool {
        shape.element_count() == self.shape.element_count() && is_dense(shape, view)
    }
}

fn is_dense(shape: &ArrayShape, view: &Strided) -> bool {
    let mut axes = shape.dims.iter().zip(shape.strides()).zip(&view.strides);
    axes.all(|((&len, dense), &stride)| len == 1 || dense as isize == stride)
}

/// The same bits, under a shape with as many elements of the same width.
pub fn cast(array: Array, shape: ArrayShape) -> Result<Array> {
    array.reinterpret(shape)?.canonicalize()
}

/// The sums of 32-bit elements, which are of the type of the first array.
pub fn sum(first: Array, second: &Array) -> Result<Array> {
    let mut sums = first.into_unique()?;
    if sums.element() == ElementType::F32 {
        sums.as_mut_slice::<f32>().iter_mut().zip(second.as_slice::<f32>()).for_each(|(sum, term)| *sum += term);
    } else {
        let pairs = sums.as_mut_slice::<i32>().iter_mut().zip(second.as_slice::<i32>());
        pairs.for_each(|(sum, &term)| *sum = sum.wrapping_add(term));
    }
    Ok(sums)
}

/// `array` at `start` in an unwritten array with these dimensions.
pub fn pad(array: Array, start: &[usize], dims: &[usize], fill: Fill) -> Result<Array> {
    if array.dims() == dims {
        return Ok(array);
    }
    let mut padded = fill.array(array.shape().with_dims(dims.iter().copied()))?;
    let (to, from) = (Strided::dense(padded.shape()).starting_at(start), Strided::dense(array.shape()));
    copy_strided(array.element().size(), array.dims(), padded.bytes_mut(), &to, array.bytes(), &from);
    Ok(padded)
}

/// The reverse of [`pad`].
pub fn crop(array: Array, start: &[usize], dims: &[usize]) -> Result<Array> {
    if array.dims() == dims {
        return Ok(array);
    }
    let view = Strided::dense(array.shape()).starting_at(start);
    Array::from_view(array.shape().with_dims(dims.iter().copied()), array.bytes(), &view)
}

/// Some bits of one element of a dense array. They are whole bytes, or lie in one byte.
struct BitField {
    element: usize,
    /// The bytes of an element.
    size: usize,
    shift: usize,
    bits: usize,
}

impl BitField {
    /// Only types whose width is a power of two can be cast.
    fn at(address: usize, bits: usize, of: ElementType) -> Self {
        Self { element: address >> of.bits().ilog2(), size: of.size(), shift: address & (of.bits() - 1), bits }
    }

    fn first_byte(&self) -> usize {
        self.element * self.size + self.shift / 8
    }

    #[inline]
    fn get(&self, bytes: &[u8]) -> u128 {
        if self.bits < 8 {
            return u128::from(bytes[self.first_byte()] >> (self.shift % 8) & ((1 << self.bits) - 1));
        }
        bytes[self.first_byte()..][..self.bits / 8].iter().rfold(0, |value, &byte| value << 8 | u128::from(byte))
    }

    #[inline]
    fn set(&self, bytes: &mut [u8], value: u128) {
        if self.bits < 8 {
            let (byte, shift) = (&mut bytes[self.first_byte()], self.shift % 8);
            *byte = *byte & !(((1 << self.bits) - 1) << shift) | (value as u8) << shift;
        } else {
            bytes[self.first_byte()..][..self.bits / 8]
                .iter_mut()
                .zip(value.to_le_bytes())
                .for_each(|(to, from)| *to = from);
        }
    }
}

#[cfg(test)]
mod tests {
    use simtpu_ir::View;

    use super::*;

    fn seen_as(cell: &Cell, element: ElementType) -> Place {
        let mut place = Place::whole(0, &cell.shape);
        place.view(&View::Bitcast(element), &mut || 0).unwrap();
        place
    }

    #[test]
    fn a_wider_type_packs_neighbouring_rows() {
        let mut cell = Cell::holding(Array::from_slice(&[2, 2], &[1u16, 2, 3, 4]).unwrap(), Fill::Nan);
        assert_eq!(cell.read(&seen_as(&cell, ElementType::U32)).unwrap().as_slice::<u32>(), [0x3_0001, 0x4_0002]);
    }

    #[test]
    fn a_large_array_holds_poison_wherever_it_was_not_written() {
        let shape = ArrayShape::new(ElementType::S32, [1000, 1000]);
        let rows = |start, len| {
            let mut place = Place::whole(0, &shape);
            place.slice(0, start, len, 1);
            place
        };
        let (mut cell, ones) = (Cell::unwritten(shape.clone(), Fill::Nan), Array::from_slice(&[1, 1000], &[1; 1000]));
        [16, 999].into_iter().for_each(|row| cell.write(&rows(row, 1), ones.clone().unwrap()).unwrap());
        assert_eq!(cell.read(&rows(500, 40)).unwrap().as_slice::<i32>(), [i32::MAX; 40_000]);
        let expected = |at: usize| if [16, 999].contains(&(at / 1000)) { 1 } else { i32::MAX };
        assert!(cell.take().unwrap().as_slice::<i32>().iter().copied().eq((0..1_000_000).map(expected)));
    }

    #[test]
    fn a_narrow_row_is_written_without_its_neighbours() {
        let mut cell = Cell::holding(Array::from_slice(&[1, 2], &[0x1111_1111u32, 0]).unwrap(), Fill::Nan);
        let mut row = seen_as(&cell, ElementType::S4);
        row.slice(0, 3, 1, 1);
        let value = Array::from_bytes(row.shape.clone(), &[0xf, 0x2]).unwrap();
        cell.write(&row, value.clone()).unwrap();
        assert_eq!(cell.read(&row).unwrap(), value);
        assert_eq!(cell.take().unwrap().as_slice::<u32>(), [0x1111_f111, 0x2000]);
    }
}
