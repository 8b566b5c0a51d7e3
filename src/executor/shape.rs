//! `XLA_Shape` to and from [`Shape`].

use std::ffi::c_int;
use std::mem::MaybeUninit;

use simtpu_array::{ArrayShape, BufferShape, ElementType, Layout, MemoryKind, Shape, Tree};
use simtpu_status::limits::{MAX_TUPLE_DEPTH, MAX_TUPLE_PARTS};
use simtpu_status::{Result, ensure, invalid};

use super::abi::{List, XLA_Layout, XLA_Shape};
use super::heap;
use crate::ffi::{or_log, raw};

/// `TUPLE` in `xla.PrimitiveType`.
const TUPLE: c_int = 13;

impl XLA_Shape {
    /// The empty tuple: what an output holds after a failure, since hosts destroy some outputs even then.
    pub const NOTHING: Self = Self {
        element_type: TUPLE,
        dimensions: List::EMPTY,
        dynamic_dimensions: List::EMPTY,
        tuple_shapes: MaybeUninit::zeroed(),
        ntuple_shapes: 0,
        has_layout: false,
        layout: MaybeUninit::zeroed(),
    };

    /// A shape for the host to own.
    pub fn give(shape: &Shape) -> Self {
        match shape {
            Tree::Tuple(elements) if elements.is_empty() => Self::NOTHING,
            Tree::Tuple(elements) => {
                let elements: Vec<_> = elements.iter().map(Self::give).collect();
                let tuple_shapes = MaybeUninit::new(heap::give(&elements));
                Self { tuple_shapes, ntuple_shapes: elements.len() as c_int, ..Self::NOTHING }
            }
            Tree::Leaf(BufferShape { array, dynamic, layout, .. }) => {
                let dynamic: Vec<_> = (0..array.rank()).map(|axis| u8::from(dynamic.contains(axis))).collect();
                let layout = layout.as_ref().filter(|_| !array.is_token());
                Self {
                    element_type: array.element.number(),
                    dimensions: give_sizes(&array.dims),
                    dynamic_dimensions: List::new(&dynamic),
                    has_layout: layout.is_some(),
                    layout: layout.map_or(MaybeUninit::zeroed(), |layout| MaybeUninit::new(give_layout(layout))),
                    ..Self::NOTHING
                }
            }
        }
    }

    /// # Safety
    /// `shape` is null, or leads to a shape that is filled as its counts and flags say.
    pub unsafe fn read(shape: *const Self, what: &str) -> Result<Shape> {
        // SAFETY: promised by the caller.
        unsafe { raw::borrow(shape, what)?.read_node(0, &mut 0) }.map_err(|error| error.context(what))
    }

    unsafe fn read_node(&self, depth: usize, nodes: &mut usize) -> Result<Shape> {
        *nodes += 1;
        ensure!(depth <= MAX_TUPLE_DEPTH, "tuples nest more than {MAX_TUPLE_DEPTH} deep");
        ensure!(*nodes <= MAX_TUPLE_PARTS, "the shape has more than {MAX_TUPLE_PARTS} parts");
        // SAFETY: as for `read`.
        unsafe {
            if self.element_type != TUPLE {
                return self.read_array().map(Tree::Leaf);
            }
            let elements = self.elements()?.iter().map(|element| element.read_node(depth + 1, nodes));
            elements.collect::<Result<_>>().map(Tree::Tuple)
        }
    }

    unsafe fn elements(&self) -> Result<&[Self]> {
        match raw::count(self.ntuple_shapes, "ntuple_shapes")? {
            0 => Ok(&[]),
            // SAFETY: a shape with elements has filled their pointer.
            count => unsafe { raw::slice(self.tuple_shapes.assume_init(), count, "tuple_shapes") },
        }
    }

    unsafe fn read_array(&self) -> Result<BufferShape> {
        let number = self.element_type;
        let element = ElementType::from_number(number).ok_or_else(|| invalid!("{number} is no element type"))?;
        // SAFETY: as for `read`.
        let (dims, flags, layout) = unsafe {
            let layout = self.has_layout.then(|| read_layout(self.layout.assume_init_ref())).transpose()?;
            (self.dimensions.items("dimensions")?, self.dynamic_dimensions.items("dynamic_dimensions")?, layout)
        };
        let array = ArrayShape::checked(element, dims)?;
        ensure!([0, dims.len()].contains(&flags.len()), "{array} has {} dynamic_dimensions", flags.len());
        layout.iter().try_for_each(|layout| layout.check(&array))?;
        let dynamic = (0..flags.len()).filter(|&axis| flags[axis] != 0).collect();
        Ok(BufferShape { array, dynamic, layout, memory: MemoryKind::Device })
    }

    /// # Safety
    /// The shape came from [`Self::give`].
    pub unsafe fn destroy(&mut self) {
        // SAFETY: `give` made each of these blocks, and the shape forgets them below.
        unsafe {
            self.dimensions.free();
            self.dynamic_dimensions.free();
            if let Ok(elements @ [_, ..]) = self.elements() {
                elements.iter().copied().for_each(|mut element| element.destroy());
                heap::free(self.tuple_shapes.assume_init());
            }
            if self.has_layout {
                let XLA_Layout { minor_to_major, tiles, .. } = self.layout.assume_init_ref();
                tiles.items("tiles").unwrap_or_default().iter().for_each(|tile| tile.free());
                tiles.free();
                minor_to_major.free();
            }
        }
        *self = Self::NOTHING;
    }
}

/// Fills the output `target` with what `make` gives, or with [`XLA_Shape::NOTHING`] if that fails.
///
/// # Safety
/// `target` is null, or leads to room for a shape.
pub unsafe fn fill(target: *mut XLA_Shape, make: impl FnOnce() -> Result<Shape>) -> Result<()> {
    raw::check(target, 1, "the output shape")?;
    let shape = make();
    // SAFETY: checked above, and promised by the caller.
    unsafe { target.write(shape.as_ref().map_or(XLA_Shape::NOTHING, XLA_Shape::give)) };
    shape.map(drop)
}

fn give_sizes(sizes: &[usize]) -> List<i64> {
    List::new(&sizes.iter().map(|&size| size as i64).collect::<Vec<_>>())
}

fn give_layout(layout: &Layout) -> XLA_Layout {
    XLA_Layout {
        minor_to_major: give_sizes(&layout.minor_to_major),
        tiles: List::new(&layout.tiles.iter().map(|tile| give_sizes(tile)).collect::<Vec<_>>()),
        index_primitive_type: 0,
        pointer_primitive_type: 0,
        element_size_in_bits: layout.element_bits as i64,
        memory_space: 0,
        dynamic_shape_metadata_prefix_bytes: 0,
        tail_padding_alignment_in_elements: 1,
    }
}

unsafe fn read_sizes<C: FromIterator<usize>>(list: &List<i64>, what: &str) -> Result<C> {
    // SAFETY: as for `XLA_Shape::read`.
    unsafe { list.items(what) }?.iter().map(|&size| raw::count(size, what)).collect()
}

unsafe fn read_layout(layout: &XLA_Layout) -> Result<Layout> {
    // SAFETY: as for `XLA_Shape::read`.
    unsafe {
        Ok(Layout {
            minor_to_major: read_sizes(&layout.minor_to_major, "minor_to_major")?,
            tiles: layout.tiles.items("tiles")?.iter().map(|tile| read_sizes(tile, "a tile")).collect::<Result<_>>()?,
            element_bits: raw::count(layout.element_size_in_bits, "element_size_in_bits")?,
        })
    }
}

/// Frees the lists of a shape that the library filled, and leaves the empty tuple. The struct itself is the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn SimTpu_DestroyShape(shape: *mut XLA_Shape) {
    // SAFETY: the library filled `shape`.
    or_log((), || unsafe { raw::borrow_mut(shape, "shape").map(|shape| shape.destroy()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_dynamic_and_high_rank_shapes_make_the_round_trip() {
        let high_rank = BufferShape::from(ArrayShape::new(ElementType::BF16, 1..=8)).on_device();
        let dynamic =
            BufferShape { dynamic: [1].into_iter().collect(), ..ArrayShape::new(ElementType::S4, [2, 3]).into() };
        let shape = Tree::Tuple(vec![Tree::flat([high_rank, dynamic]), Tree::flat([]), ArrayShape::token().into()]);
        let mut given = XLA_Shape::give(&shape);
        // SAFETY: `give` filled it.
        unsafe {
            assert_eq!(XLA_Shape::read(&given, "shape"), Ok(shape));
            given.destroy();
        }
    }
}
