//! A dense array in host memory.

use std::fmt;
use std::hash::{Hash, Hasher};

use bytemuck::Pod;
use simtpu_status::{Result, ensure};

use crate::storage::Storage;
use crate::{ArrayShape, Commas, ElementType, Kind, Native, Scalar, Strided, copy_strided, placeholder};

/// A row-major array. Clones share their storage until one of them is written.
///
/// Equality and hashing go by bits, so NaN equals itself and the two zeros differ.
#[derive(Clone)]
pub struct Array {
    shape: ArrayShape,
    storage: Storage,
}

impl Array {
    /// An array of zero bits, which takes host memory only as it is written.
    pub fn zeroed(shape: ArrayShape) -> Result<Self> {
        Ok(Self { storage: Storage::zeroed(shape.byte_size())?, shape })
    }

    /// An array with arbitrary contents, for a caller that writes all of it.
    #[inline]
    pub fn for_overwrite(shape: ArrayShape) -> Result<Self> {
        Ok(Self { storage: Storage::for_overwrite(shape.byte_size())?, shape })
    }

    /// Copies dense bytes, and makes them [canonical](Self::canonicalize).
    pub fn from_bytes(shape: ArrayShape, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() == shape.byte_size(), "{shape} takes {} bytes, not {}", shape.byte_size(), bytes.len());
        let mut array = Self::for_overwrite(shape)?;
        array.bytes_mut().copy_from_slice(bytes);
        array.canonicalize()
    }

    pub fn from_slice<T: Native>(dims: &[usize], values: &[T]) -> Result<Self> {
        let shape = ArrayShape::new(T::ELEMENT, dims.iter().copied());
        shape.check_limits()?;
        ensure!(values.len() == shape.element_count(), "{} values do not fill {shape}", values.len());
        Self::from_bytes(shape, bytemuck::cast_slice(values))
    }

    /// An array of what `value` gives for each row-major position, converted to the element type.
    pub fn from_fn(shape: ArrayShape, mut value: impl FnMut(usize) -> Scalar) -> Result<Self> {
        let mut array = Self::for_overwrite(shape)?;
        (0..array.shape.element_count()).for_each(|position| array.set(position, value(position)));
        Ok(array)
    }

    /// Copies the elements that a view picks from `source`.
    pub fn from_view(shape: ArrayShape, source: &[u8], view: &Strided) -> Result<Self> {
        let mut array = Self::for_overwrite(shape.clone())?;
        copy_strided(shape.element.size(), &shape.dims, array.bytes_mut(), &Strided::dense(&shape), source, view);
        Ok(array)
    }

    /// An array of rank 0, with `value` converted to `element`.
    pub fn scalar(element: ElementType, value: Scalar) -> Self {
        let mut array = Self { shape: ArrayShape::scalar(element), storage: Storage::default() };
        array.set(0, value);
        array
    }

    pub fn token() -> Self {
        Self { shape: ArrayShape::token(), storage: Storage::default() }
    }

    /// A dry run's placeholder that has no storage, and reads as zeros.
    pub fn blank(shape: ArrayShape) -> Self {
        Self { shape, storage: Storage::default() }.into_placeholder()
    }

    /// Marks the contents as standing for a value that a dry run did not compute.
    pub fn into_placeholder(mut self) -> Self {
        self.storage.is_placeholder = true;
        self
    }

    /// The placeholder for a result that depends on one. Floats are zero; integers keep counting.
    pub fn into_uncomputed(self) -> Self {
        match self.element().kind() {
            Kind::Token => self,
            Kind::Float | Kind::Complex => Self::blank(self.shape.clone()),
            Kind::Pred | Kind::Signed | Kind::Unsigned => self.into_placeholder(),
        }
    }

    /// Refuses to let the host take a placeholder for data. Scalars pass, so that a script may log its loss.
    pub fn check_readable(&self) -> Result<()> {
        let is_data = self.shape.rank() > 0 && self.shape.element_count() > 0;
        if self.is_placeholder() && is_data { Err(placeholder::refuse_read(&self.shape)) } else { Ok(()) }
    }

    #[inline]
    pub fn is_placeholder(&self) -> bool {
        self.storage.is_placeholder
    }

    pub fn is_blank(&self) -> bool {
        self.storage.is_blank()
    }

    #[inline]
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    #[inline]
    pub fn element(&self) -> ElementType {
        self.shape.element
    }

    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.shape.dims
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let len = self.shape.byte_size();
        self.storage.bytes().get(..len).unwrap_or_else(|| placeholder::zeros(len))
    }

    /// # Panics
    /// If the storage is shared. A new array is not, nor is one from [`Self::into_unique`].
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage.bytes_mut().expect("an array is made unique before it is written")[..self.shape.byte_size()]
    }

    /// The bytes as values of any plain type whose size divides them.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// # Panics
    /// As [`Self::bytes_mut`].
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.element().size();
        Scalar::read(self.element(), &self.bytes()[position * size..][..size])
    }

    /// Stores `value`, converted to the element type.
    ///
    /// # Panics
    /// As [`Self::bytes_mut`].
    pub fn set(&mut self, position: usize, value: Scalar) {
        let element = self.element();
        value.write(element, &mut self.bytes_mut()[position * element.size()..][..element.size()]);
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.shape.element_count()).map(|position| self.get(position))
    }

    /// Whether no other array shares the storage, so that it may be written.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.storage.is_unique()
    }

    /// This array if it is unique, and otherwise a copy, which is no placeholder.
    pub fn into_unique(self) -> Result<Self> {
        if self.is_unique() {
            return Ok(self);
        }
        if self.is_blank() {
            return Self::zeroed(self.shape);
        }
        let mut copy = Self::for_overwrite(self.shape.clone())?;
        copy.bytes_mut().copy_from_slice(self.bytes());
        Ok(copy)
    }

    /// A cheap key. Two live arrays of one shape share it if one is a clone of the other, or if they are tiny and equal.
    pub fn identity(&self) -> impl Hash + Eq + use<> {
        self.storage.identity()
    }

    /// Whether the two are known to be equal from their [`Self::identity`].
    pub fn is_same(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.shape == other.shape
    }

    /// The same bytes under another shape of the same size.
    pub fn reinterpret(self, shape: ArrayShape) -> Result<Self> {
        ensure!(shape.byte_size() == self.shape.byte_size(), "{} and {shape} differ in size", self.shape);
        Ok(Self { shape, storage: self.storage })
    }

    /// Cuts the array at the end of each axis, or extends it there with zeros.
    pub fn resize(self, dims: &[usize]) -> Result<Self> {
        if dims == self.dims() {
            return Ok(self);
        }
        ensure!(dims.len() == self.shape.rank(), "{} cannot be resized to [{}]", self.shape, Commas(dims));
        let shape = self.shape.with_dims(dims.iter().copied());
        if self.is_blank() {
            return Ok(Self::blank(shape));
        }
        let mut resized = Self::zeroed(shape)?;
        let common: Vec<usize> = dims.iter().zip(self.dims()).map(|(new, old)| *new.min(old)).collect();
        let (to, from) = (Strided::dense(&resized.shape), Strided::dense(&self.shape));
        copy_strided(self.element().size(), &common, resized.bytes_mut(), &to, self.bytes(), &from);
        resized.storage.is_placeholder = self.is_placeholder();
        Ok(resized)
    }

    /// Puts bytes from outside into the form that kernels expect: a predicate is 0 or 1, and a type narrower than a
    /// byte is extended as [`ElementType`] says.
    pub fn canonicalize(self) -> Result<Self> {
        let (kind, unused) = (self.element().kind(), 8usize.saturating_sub(self.element().bits()));
        let canonical = |byte: u8| match kind {
            Kind::Pred => u8::from(byte != 0),
            Kind::Signed => ((byte as i8) << unused >> unused) as u8,
            _ => byte << unused >> unused,
        };
        let is_plain = unused == 0 && kind != Kind::Pred;
        if is_plain || self.is_blank() || self.bytes().iter().all(|&byte| canonical(byte) == byte) {
            return Ok(self);
        }
        let mut array = self.into_unique()?;
        array.bytes_mut().iter_mut().for_each(|byte| *byte = canonical(*byte));
        Ok(array)
    }

    /// Whether every element is a positive zero. One type has none, though its bits may all be clear.
    pub fn is_zero(&self) -> bool {
        self.bytes().iter().all(|&byte| byte == 0) && !self.scalars().take(1).any(Scalar::to_bool)
    }

    /// Whether there is an element, and all have the same bits.
    pub fn is_splat(&self) -> bool {
        let (bytes, size) = (self.bytes(), self.element().size());
        !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
    }
}

impl<T: Native> From<T> for Array {
    fn from(value: T) -> Self {
        let mut array = Self { shape: ArrayShape::scalar(T::ELEMENT), storage: Storage::default() };
        array.as_mut_slice()[0] = value;
        array
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other) || self.shape == other.shape && self.bytes() == other.bytes()
    }
}

impl Eq for Array {}

impl Hash for Array {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A prefix tells most arrays apart, and keeps large constants cheap to look up.
        (&self.shape, &self.bytes()[..self.bytes().len().min(256)]).hash(state);
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        let first: Vec<Scalar> = self.scalars().take(if self.shape.is_token() { 0 } else { SHOWN }).collect();
        let more = if self.shape.element_count() > SHOWN { ", ..." } else { "" };
        write!(f, "{} {{{:#}{more}}}", self.shape, Commas(&first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_a_clone_leaves_the_original() {
        let original = Array::from_slice(&[8], &[1.0f32; 8]).unwrap();
        let mut copy = original.clone().into_unique().unwrap();
        copy.set(0, Scalar::Int(2));
        assert_eq!((original.get(0), copy.get(0)), (Scalar::Float(1.0), Scalar::Float(2.0)));
        assert!(original.is_splat() && !copy.is_splat());
    }

    #[test]
    fn narrow_integers_from_a_host_are_sign_extended() {
        let array = Array::from_bytes(ArrayShape::new(ElementType::S4, [3]), &[0x0f, 0x07, 0x18]).unwrap();
        assert_eq!(array.as_slice::<i8>(), [-1, 7, -8]);
    }

    #[test]
    fn resizing_cuts_and_pads() {
        let array = Array::from_slice(&[2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
        assert_eq!(array.resize(&[3, 2]).unwrap().as_slice::<i32>(), [1, 2, 4, 5, 0, 0]);
    }

    #[test]
    fn an_array_too_large_for_the_host_is_an_error() {
        let error =
            Array::zeroed(ArrayShape::new(ElementType::C128, [simtpu_status::limits::MAX_ELEMENTS])).unwrap_err();
        assert_eq!(error.code(), simtpu_status::Code::ResourceExhausted);
    }
}
