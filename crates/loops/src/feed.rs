//! Where the inputs of a program come from.

use simtpu_array::{Array, ElementType};
use smallvec::SmallVec;

use crate::program::Inputs;
use crate::view::View;

/// Shorter rows are better gathered into full blocks than read in place.
const LEAST_ROW: usize = 256;

#[derive(Clone, PartialEq)]
pub enum Origin {
    Operand(usize),
    Constant(Array),
}

impl Origin {
    #[inline]
    pub fn array<'a>(&'a self, operands: &'a [Array]) -> &'a Array {
        match self {
            Self::Operand(index) => &operands[*index],
            Self::Constant(array) => array,
        }
    }
}

/// The corner of a box in an array, as operands give it.
#[derive(Clone, Default, PartialEq)]
pub struct Corner {
    starts: Vec<Start>,
}

#[derive(Clone, PartialEq)]
struct Start {
    operand: usize,
    most: usize,
    stride: usize,
}

impl Corner {
    /// For a box of `sizes` in an array with these `dims` and `strides`. Also returns what constant starts add to the
    /// offset.
    pub fn new(starts: &[Origin], sizes: &[usize], dims: &[usize], strides: &[usize]) -> (Self, usize) {
        let (mut corner, mut fixed) = (Self::default(), 0);
        for (axis, start) in starts.iter().enumerate().filter(|&(axis, _)| sizes[axis] < dims[axis]) {
            let (most, stride) = (dims[axis] - sizes[axis], strides[axis]);
            match start {
                &Origin::Operand(operand) => corner.starts.push(Start { operand, most, stride }),
                Origin::Constant(start) => fixed += clamped(start, most) * stride,
            }
        }
        (corner, fixed)
    }

    /// In elements.
    #[inline]
    pub fn offset(&self, operands: &[Array]) -> usize {
        self.starts.iter().map(|start| clamped(&operands[start.operand], start.most) * start.stride).sum()
    }
}

fn clamped(start: &Array, most: usize) -> usize {
    let index =
        if start.element() == ElementType::S32 { start.as_slice::<i32>()[0].into() } else { start.get(0).to_i128() };
    index.clamp(0, most as i128) as usize
}

/// The elements of an array from a corner on.
#[derive(Clone, PartialEq)]
pub struct Supply {
    pub origin: Origin,
    pub corner: Corner,
}

impl From<Origin> for Supply {
    fn from(origin: Origin) -> Self {
        Self { origin, corner: Corner::default() }
    }
}

/// What each input of a program reads.
pub struct Feeds {
    /// The sources that the views refer to.
    supplies: Vec<Supply>,
    views: Vec<View>,
    row: usize,
}

impl Feeds {
    pub fn new(supplies: Vec<Supply>, views: Vec<View>) -> Self {
        let row = views.iter().filter_map(View::contiguous_rows).filter(|&row| row >= LEAST_ROW).min();
        Self { supplies, views, row: row.unwrap_or(usize::MAX) }
    }

    /// For views whose sources are the operands.
    pub fn of_operands(views: Vec<View>) -> Self {
        Self::new((0..views.len()).map(|index| Origin::Operand(index).into()).collect(), views)
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    /// The inputs that read an operand.
    pub fn readers(&self, operand: usize) -> impl Iterator<Item = usize> {
        let reads = move |source: usize| self.supplies[source].origin == Origin::Operand(operand);
        (0..self.views.len()).filter(move |&input| self.views[input].sources().any(reads))
    }

    /// Pairs of an input and an operand that it reads in order from the start, and that no other input reads.
    pub fn sole_readers(&self) -> Vec<(usize, usize)> {
        let pair = |(input, view): (usize, &View)| match &self.supplies[view.as_run().filter(|run| run.1 == 0)?.0] {
            &Supply { origin: Origin::Operand(operand), .. } if self.readers(operand).eq([input]) => {
                Some((input, operand))
            }
            _ => None,
        };
        self.views.iter().enumerate().filter_map(pair).collect()
    }

    /// Lets `run` see the inputs. `in_place` is as in [`Inputs`].
    #[inline]
    pub fn with_inputs<R>(&self, operands: &[Array], in_place: &[(usize, usize)], run: impl FnOnce(&Inputs) -> R) -> R {
        let mut sources = SmallVec::<[&[u8]; 16]>::new();
        for Supply { origin, corner } in &self.supplies {
            let array = origin.array(operands);
            sources.push(&array.bytes()[corner.offset(operands) * array.element().size()..]);
        }
        run(&Inputs { views: &self.views, sources: &sources, in_place, row: self.row })
    }
}
