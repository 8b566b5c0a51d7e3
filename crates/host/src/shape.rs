//! Shapes, as users of the API see them.

use std::fmt;
use std::str::FromStr;

use simtpu_array::{ArrayShape, BufferShape, Tree};
use simtpu_status::{Error, Result};

use crate::ElementType;

/// What a [`Shape`] holds, and the rest of the workspace calls a shape.
pub(crate) type ShapeTree = simtpu_array::Shape;

/// The shape of an array, or a tuple of shapes. It parses and prints as in HLO text, which is also how an array gets a
/// layout or a dynamic dimension.
///
/// ```
/// use simtpu::{ElementType, Shape};
///
/// let matrix = Shape::array(ElementType::F32, &[2, 3])?;
/// assert_eq!(Shape::tuple([matrix]), "(f32[2,3])".parse()?);
///
/// let by_columns: Shape = "bf16[<=8,128]{0,1}".parse()?;
/// assert_eq!(by_columns.dims(), Some(&[8, 128][..]));
/// assert_eq!(by_columns.minor_to_major(), Some(&[0, 1][..]));
/// assert!(by_columns.is_dynamic());
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    pub(crate) tree: ShapeTree,
}

impl Shape {
    /// An array that leaves its layout to the device. Fails past the limits on rank and size.
    pub fn array(element_type: ElementType, dims: &[usize]) -> Result<Self> {
        let array = ArrayShape::new(element_type.0, dims.iter().copied());
        array.check_limits()?;
        Ok(Self::new(array.into()))
    }

    /// A tuple of these elements.
    pub fn tuple(elements: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Tree::Tuple(elements.into_iter().map(|element| element.tree).collect()))
    }

    /// The type of an array's elements, or `None` for a tuple.
    pub fn element_type(&self) -> Option<ElementType> {
        self.tree.as_leaf().map(|leaf| ElementType(leaf.array.element))
    }

    /// The dimensions of an array, or `None` for a tuple. A dynamic one has its bound.
    pub fn dims(&self) -> Option<&[usize]> {
        self.tree.as_leaf().map(|leaf| &leaf.array.dims[..])
    }

    /// The order in which a device stores an array's dimensions, or `None` if the shape has no layout.
    pub fn minor_to_major(&self) -> Option<&[usize]> {
        self.tree.as_leaf()?.layout.as_ref().map(|layout| &layout.minor_to_major[..])
    }

    /// The elements of a tuple, or `None` for an array.
    pub fn elements(&self) -> Option<Vec<Self>> {
        self.is_tuple().then(|| self.tree.children().iter().cloned().map(Self::new).collect())
    }

    /// Whether a dimension of any of its arrays is only a bound.
    pub fn is_dynamic(&self) -> bool {
        self.tree.leaves().any(|leaf| !leaf.dynamic.is_empty())
    }

    pub(crate) fn new(tree: ShapeTree) -> Self {
        Self { tree }
    }

    pub(crate) fn is_tuple(&self) -> bool {
        self.tree.as_leaf().is_none()
    }

    /// A device shape as the host sees it.
    pub(crate) fn without_layouts(&self) -> Self {
        Self::new(self.tree.map(|leaf| BufferShape { layout: None, ..leaf.clone() }))
    }
}

/// Reads a shape such as `(f32[<=8,128]{1,0:T(8,128)}, token[])`.
impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        simtpu_hlo::parse_shape(text).map(Self::new)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tree.fmt(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
