//! Shapes, literals and protos to and from their C forms.

use std::any::Any;
use std::ffi::c_int;
use std::slice;

use simtpu_array::{Array, ArrayShape, BufferShape, ElementType, Layout, Tree};
use simtpu_hlo::assignment_to_proto;
use simtpu_hlo::proto::Message;
use simtpu_status::{Result, internal};

use super::{
    BoolList, Int64List, SIMTPU_TUPLE, TF_Status, TPU_C_API_MAX_INLINED, TileList, TpuSerializedProto, XLA_Layout,
    XLA_Literal, XLA_Shape, XLA_Tile, entry,
};
use crate::shape::ShapeTree;
use crate::{DeviceAssignment, Library, Shape};

/// An `Int64List`, `BoolList` or `TileList` of these items.
macro_rules! list {
    ($scratch:expr, $list:ident, $items:expr) => {{
        let items: Vec<_> = $items.collect();
        let mut list = $list { size: items.len() as i64, ..$list::default() };
        if items.len() > TPU_C_API_MAX_INLINED as usize {
            list.__bindgen_anon_1.heap = $scratch.keep(items);
        } else {
            list.__bindgen_anon_1.inlined = std::array::from_fn(|i| items.get(i).copied().unwrap_or_default());
        }
        list
    }};
}

/// The items of such a list, which the library has filled. Needs `unsafe`.
macro_rules! items {
    ($list:expr) => {
        match $list.size as usize {
            size if size > TPU_C_API_MAX_INLINED as usize => slice::from_raw_parts($list.__bindgen_anon_1.heap, size),
            size => &$list.__bindgen_anon_1.inlined[..size],
        }
    };
}

/// Makes C structs, and owns the arrays that they point to. It must outlive the call that reads them.
#[derive(Default)]
pub struct Scratch(Vec<Box<dyn Any>>);

impl Scratch {
    pub fn keep<T: 'static>(&mut self, mut items: Vec<T>) -> *mut T {
        let first = items.as_mut_ptr();
        self.0.push(Box::new(items));
        first
    }

    pub fn shape(&mut self, shape: &ShapeTree) -> XLA_Shape {
        match shape {
            Tree::Tuple(elements) => XLA_Shape {
                element_type: SIMTPU_TUPLE as c_int,
                tuple_shapes: self.shapes(elements.iter()),
                ntuple_shapes: elements.len() as c_int,
                ..XLA_Shape::default()
            },
            Tree::Leaf(BufferShape { array, dynamic, layout, .. }) => XLA_Shape {
                element_type: array.element.number(),
                dimensions: self.sizes(&array.dims),
                dynamic_dimensions: list!(self, BoolList, (0..array.rank()).map(|axis| dynamic.contains(axis))),
                has_layout: layout.is_some(),
                layout: layout.as_ref().map(|layout| self.layout(layout)).unwrap_or_default(),
                ..XLA_Shape::default()
            },
        }
    }

    pub fn shapes<'a>(&mut self, shapes: impl Iterator<Item = &'a ShapeTree>) -> *mut XLA_Shape {
        let shapes = shapes.map(|shape| self.shape(shape)).collect();
        self.keep(shapes)
    }

    /// A literal for the library to read. A small array holds its bytes inline, so `arrays` must not move meanwhile.
    pub fn source(&mut self, arrays: &Tree<Array>) -> XLA_Literal {
        self.literal(&arrays.shape(), arrays.leaves().map(|array| std::ptr::from_ref(array.bytes()).cast_mut()))
    }

    /// A literal for the library to fill. As for [`Self::source`], `arrays` must not move.
    pub fn target(&mut self, arrays: &mut Tree<Array>) -> XLA_Literal {
        let shape = arrays.shape();
        self.literal(&shape, arrays.leaves_mut().into_iter().map(|array| std::ptr::from_mut(array.bytes_mut())))
    }

    /// An `xla.DeviceAssignmentProto`, which is empty for `None`.
    pub fn assignment(&mut self, assignment: Option<&DeviceAssignment>) -> TpuSerializedProto {
        let bytes = assignment.map(|assignment| assignment_to_proto(&assignment.0).encode_to_vec()).unwrap_or_default();
        TpuSerializedProto { size: bytes.len(), bytes: self.keep(bytes).cast() }
    }

    fn literal(&mut self, shape: &ShapeTree, buffers: impl Iterator<Item = *mut [u8]>) -> XLA_Literal {
        let (buffers, sizes): (Vec<_>, Vec<_>) = buffers.map(|bytes| (bytes.cast(), bytes.len())).unzip();
        let count = sizes.len();
        XLA_Literal { buffers: self.keep(buffers), sizes: self.keep(sizes), count, shape: self.shape(shape) }
    }

    fn sizes(&mut self, sizes: &[usize]) -> Int64List {
        list!(self, Int64List, sizes.iter().map(|&size| size as i64))
    }

    fn layout(&mut self, layout: &Layout) -> XLA_Layout {
        XLA_Layout {
            minor_to_major: self.sizes(&layout.minor_to_major),
            tiles: list!(self, TileList, layout.tiles.iter().map(|tile| XLA_Tile { dimensions: self.sizes(tile) })),
            element_size_in_bits: layout.element_bits as i64,
            ..XLA_Layout::default()
        }
    }
}

/// Lends `bytes` to a call.
pub fn proto(bytes: &[u8]) -> TpuSerializedProto {
    TpuSerializedProto { bytes: bytes.as_ptr().cast(), size: bytes.len() }
}

/// # Safety
/// The library has filled `shape`.
pub unsafe fn read_shape(shape: &XLA_Shape) -> Result<ShapeTree> {
    // SAFETY: promised by the caller, here and below.
    unsafe {
        if shape.element_type == SIMTPU_TUPLE as c_int {
            let elements = (0..shape.ntuple_shapes as usize).map(|index| read_shape(&*shape.tuple_shapes.add(index)));
            return elements.collect::<Result<_>>().map(Tree::Tuple);
        }
        let number = shape.element_type;
        let element = ElementType::from_number(number).ok_or_else(|| internal!("{number} is no element type"))?;
        let flags = items!(shape.dynamic_dimensions);
        Ok(Tree::Leaf(BufferShape {
            dynamic: (0..flags.len()).filter(|&axis| flags[axis]).collect(),
            layout: shape.has_layout.then(|| Layout {
                minor_to_major: unsigned(items!(shape.layout.minor_to_major)),
                tiles: items!(shape.layout.tiles).iter().map(|tile| unsigned(items!(tile.dimensions))).collect(),
                element_bits: shape.layout.element_size_in_bits as usize,
            }),
            ..ArrayShape::checked(element, items!(shape.dimensions))?.into()
        }))
    }
}

fn unsigned<C: FromIterator<usize>>(sizes: &[i64]) -> C {
    sizes.iter().map(|&size| size as usize).collect()
}

impl Library {
    /// The shape that a call fills.
    ///
    /// # Safety
    /// `fill` leaves the shape to a function of the library that fills it.
    pub(crate) unsafe fn take_shape(self, fill: impl FnOnce(*mut XLA_Shape, *mut TF_Status)) -> Result<Shape> {
        let mut raw = XLA_Shape::default();
        self.with_status(|status| fill(&mut raw, status))?;
        // SAFETY: promised by the caller.
        unsafe {
            let shape = read_shape(&raw);
            entry!(self, SimTpu_DestroyShapeFn)(&mut raw);
            shape.map(Shape::new)
        }
    }

    /// The bytes that a call fills in for its caller to `free`.
    ///
    /// # Safety
    /// `fill` leaves the proto to a function of the library that fills it so.
    pub(crate) unsafe fn take_proto(
        self,
        fill: impl FnOnce(*mut TpuSerializedProto, *mut TF_Status),
    ) -> Result<Vec<u8>> {
        let mut raw = TpuSerializedProto::default();
        self.with_status(|status| fill(&mut raw, status))?;
        // SAFETY: promised by the caller. What the library gives is never null.
        unsafe {
            let bytes = slice::from_raw_parts(raw.bytes.cast(), raw.size).to_vec();
            libc::free(raw.bytes.cast_mut().cast());
            Ok(bytes)
        }
    }
}
