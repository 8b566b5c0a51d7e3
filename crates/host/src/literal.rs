//! Values in host memory.

use std::fmt;
use std::str::FromStr;

use ndarray::{ArrayBase, ArrayView, Data, Dimension};
use simtpu_array::{Array, ArrayShape, Tree};
use simtpu_status::{Error, Result, ensure, invalid};

use crate::{Element, ElementType, Shape};

/// A row-major array, or a tuple of literals, in host memory. Clones share their data, and equality goes by bits.
///
/// ```
/// use simtpu::Literal;
/// use simtpu::ndarray::{Ix2, array};
///
/// let matrix = Literal::from_slice(&[2, 2], &[1, 2, 3, 4])?;
/// assert_eq!(matrix, "s32[2,2] {{1, 2}, {3, 4}}".parse()?);
/// assert_eq!(matrix, Literal::from_ndarray(&array![[1, 3], [2, 4]].t())?);
/// assert_eq!(matrix.as_ndarray::<i32, Ix2>()?[[1, 0]], 3);
/// assert!(matrix.as_slice::<f32>().is_err());
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Literal(Tree<Array>);

impl Literal {
    /// An array of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_slice(&[], &[value]).expect("one value fills a scalar")
    }

    /// An array of rank 1.
    pub fn vector<T: Element>(values: &[T]) -> Result<Self> {
        Self::from_slice(&[values.len()], values)
    }

    /// An array with these dimensions, from its values in row-major order.
    pub fn from_slice<T: Element>(dims: &[usize], values: &[T]) -> Result<Self> {
        let shape = Shape::array(T::TYPE, dims)?;
        ensure!(values.len() == dims.iter().product(), "{shape} cannot be made of {} values", values.len());
        Self::from_bytes(T::TYPE, dims, bytemuck::cast_slice(values))
    }

    /// An array of any element type, from [`ElementType::size`] little-endian bytes for each value in row-major order.
    /// A type narrower than a byte is read from the low bits of its byte.
    pub fn from_bytes(element_type: ElementType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        let shape = ArrayShape::new(element_type.0, dims.iter().copied());
        shape.check_limits()?;
        Ok(Self(Tree::Leaf(Array::from_bytes(shape, bytes)?)))
    }

    /// A copy of an `ndarray` array or view, whatever its strides.
    pub fn from_ndarray<S: Data<Elem: Element>, D: Dimension>(array: &ArrayBase<S, D>) -> Result<Self> {
        let dense = array.as_standard_layout();
        Self::from_slice(array.shape(), dense.as_slice().expect("the standard layout is contiguous"))
    }

    /// A tuple of these elements.
    pub fn tuple(elements: impl IntoIterator<Item = Self>) -> Self {
        Self(Tree::Tuple(elements.into_iter().map(|element| element.0).collect()))
    }

    /// The shape, without layouts.
    pub fn shape(&self) -> Shape {
        Shape::new(self.0.shape())
    }

    /// The value of an array of rank 0.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        ensure!(self.array()?.dims().is_empty(), "the literal is {}, not a scalar", self.shape());
        Ok(self.as_slice()?[0])
    }

    /// The values of an array in row-major order. Fails for a tuple, or for another element type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let array = self.array()?;
        let mismatch = || invalid!("the literal is {}, not an array of {}", array.shape(), T::TYPE);
        let values = bytemuck::checked::try_cast_slice(array.bytes()).ok();
        values.filter(|_| array.element() == T::TYPE.0).ok_or_else(mismatch)
    }

    /// The values of an array of any element type, as [`Self::from_bytes`] takes them. A narrow signed integer has its
    /// sign extended to the whole byte.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        self.array().map(Array::bytes)
    }

    /// An array as an `ndarray` view. `D` is `IxDyn` for any rank.
    pub fn as_ndarray<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        let view = ArrayView::from_shape(self.array()?.dims(), self.as_slice()?);
        view.and_then(ArrayView::into_dimensionality)
            .map_err(|_| invalid!("the literal is {}, not of rank {}", self.shape(), D::NDIM.unwrap_or_default()))
    }

    /// The elements of a tuple.
    pub fn into_elements(self) -> Result<Vec<Self>> {
        match self.0 {
            Tree::Tuple(elements) => Ok(elements.into_iter().map(Self).collect()),
            Tree::Leaf(array) => Err(invalid!("the literal is {}, not a tuple", array.shape())),
        }
    }

    /// For the `simtpu` command, which would otherwise copy its arrays. It is no part of the API.
    #[doc(hidden)]
    pub fn from_arrays(arrays: Tree<Array>) -> Self {
        Self(arrays)
    }

    /// The reverse of [`Self::from_arrays`], and likewise no part of the API.
    #[doc(hidden)]
    pub fn arrays(&self) -> &Tree<Array> {
        &self.0
    }

    fn array(&self) -> Result<&Array> {
        self.0.as_leaf().ok_or_else(|| invalid!("the literal is the tuple {}: take its elements first", self.shape()))
    }
}

/// Reads a literal as HLO text writes it: `f32[2] {1, 2}`.
impl FromStr for Literal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        simtpu_hlo::parse_literal(text).map(Self)
    }
}

/// Shows the shape and the first values of each array.
impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.map(|array| format!("{array:?}")))
    }
}
