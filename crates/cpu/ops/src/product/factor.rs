//! The operands of a product, and the type that the processor multiplies them in.

use bytemuck::Pod;
use simtpu_array::{Array, ElementType};
use simtpu_status::Result;
use simtpu_support::simd::InstructionSet;
use simtpu_support::{FloatMode, Threads, vectorized};

use super::microkernel;
use crate::scalar::rounded;
use crate::thunk::Context;

/// An array of any type whose values the sums can hold.
#[derive(Clone)]
pub struct Factor {
    pub array: Array,
    /// Whether its elements, which are then `f32` or `c64`, count as rounded to bf16.
    pub rounds: bool,
}

impl Factor {
    pub fn exact(array: Array) -> Self {
        Self { array, rounds: false }
    }

    /// The values that it stands for, in this type.
    pub fn settled(self, element: ElementType, context: Context) -> Result<Self> {
        Ok(Self::exact(match self.rounds && element != ElementType::BF16 {
            true => map_parts(self.array, context.threads, rounded)?,
            false => context.convert(self.array, element)?,
        }))
    }

    /// The same values, in a type that is converted to `element` as it is read. That spares a pass over memory.
    pub(super) fn readable_as(self, element: ElementType, context: Context) -> Result<Self> {
        use ElementType::{BF16, F32};
        match (self.array.element(), element) {
            (F32, BF16 | F32) => Ok(self),
            (_, F32) if self.fits_bf16() => self.settled(BF16, context),
            _ => self.settled(element, context),
        }
    }

    fn fits_bf16(&self) -> bool {
        self.rounds || self.array.element() == ElementType::BF16 || self.array.element().bits() <= 8
    }

    fn fits(&self, integer: ElementType) -> bool {
        let (own, (least, greatest)) = (self.array.element(), integer.integer_range().unwrap_or_default());
        own == ElementType::Pred || own.integer_range().is_some_and(|(low, high)| least <= low && high <= greatest)
    }
}

/// Whether the processor multiplies bf16 itself. It can only do so while subnormals are flushed.
pub fn has_bf16_products() -> bool {
    FloatMode::is_flushing() && microkernel::bf16(InstructionSet::widest()).next().is_some()
}

/// The narrowest type that holds both factors, and that a GEMM with sums of this type can multiply.
pub fn narrowest(factors: &[Factor; 2], sums: ElementType) -> ElementType {
    use ElementType::{BF16, F32, S8, S16, S32};
    let (set, both_fit) = (InstructionSet::widest(), |integer| factors.iter().all(|factor| factor.fits(integer)));
    match sums {
        F32 if factors.iter().all(Factor::fits_bf16) && has_bf16_products() => BF16,
        S32 if both_fit(S8) && microkernel::s8(set).next().is_some() => S8,
        S32 if both_fit(S16) && microkernel::s16(set).next().is_some() => S16,
        _ => sums,
    }
}

/// Converts once what each of many products with parts of these factors would.
pub fn for_many_products(factors: [Factor; 2], sums: ElementType, context: Context) -> Result<[Factor; 2]> {
    let element = narrowest(&factors, sums);
    let [left, right] = factors.map(|factor| factor.readable_as(element, context));
    Ok([left?, right?])
}

/// Evaluates `$body` with a [`Source`](super::source::Source) of `f32`, for a factor that is readable as that.
macro_rules! with_floats {
    ($factor:expr, $source:ident => $body:expr) => {
        match ($factor.array.element(), $factor.rounds) {
            (simtpu_array::ElementType::BF16, _) => {
                let $source = Source::converted($factor.array.as_slice(), $crate::scalar::widened);
                $body
            }
            (_, true) => {
                let $source = Source::converted($factor.array.as_slice(), $crate::scalar::rounded);
                $body
            }
            (_, false) => {
                let $source = plain::<f32>($factor.array.as_slice());
                $body
            }
        }
    };
}
pub(super) use with_floats;

/// Like [`with_floats`], for the bits of bf16.
macro_rules! with_bf16 {
    ($factor:expr, $source:ident => $body:expr) => {
        if $factor.rounds {
            let $source = Source::converted($factor.array.as_slice(), $crate::scalar::narrowed);
            $body
        } else {
            let $source = plain::<u16>($factor.array.as_slice());
            $body
        }
    };
}
pub(super) use with_bf16;

/// Applies `change` to each part of a real or complex array.
#[expect(
    clippy::redundant_locals,
    reason = "a copy of `change` stays in registers, where the original is read for each element"
)]
pub fn map_parts<T: Pod + Send + Sync>(
    mut array: Array,
    threads: &Threads,
    change: impl Fn(T) -> T + Copy + Sync,
) -> Result<Array> {
    let chunk_len = Threads::chunk_len(1);
    if array.is_unique() {
        threads.for_each_chunk(array.as_mut_slice::<T>(), chunk_len, |_, chunk| {
            vectorized!({
                let change = change;
                chunk.iter_mut().for_each(|x| *x = change(*x));
            });
        });
        return Ok(array);
    }
    let mut result = Array::for_overwrite(array.shape().clone())?;
    threads.for_each_chunk(result.as_mut_slice::<T>(), chunk_len, |start, chunk| {
        vectorized!({
            let change = change;
            chunk.iter_mut().zip(&array.as_slice::<T>()[start..]).for_each(|(to, &x)| *to = change(x));
        });
    });
    Ok(result)
}
