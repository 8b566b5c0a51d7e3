//! The arithmetic of dots and convolutions: the type that sums are kept in, and how a TPU rounds their operands.

use simtpu_array::{Array, ElementType, Numerics};
use simtpu_ir::{DotAlgorithm, Precision};
use simtpu_status::Result;
use simtpu_support::{Threads, vectorized};

use crate::product::{Factor, has_bf16_products, map_parts};
use crate::scalar::{BF16_MANTISSA, round, rounded};
use crate::thunk::Context;

const TF32_MANTISSA: u32 = 10;

/// Each operand is cut into pieces with this many bits of mantissa, and each pass multiplies one piece of both.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passes {
    /// Operands as they are. Six passes or more keep all of an `f32`, so they are this too.
    Exact,
    One(u32),
    /// Two pieces each, without the product of the low ones.
    Three(u32),
    /// The operands differ in how many bf16 pieces they bring, and all those are multiplied.
    Uneven([Precision; 2]),
}

pub struct Arithmetic {
    /// A type that the operands pass through first.
    inputs: Option<ElementType>,
    /// Which operands may have more bits than a piece.
    wide: [bool; 2],
    passes: Passes,
    sums: ElementType,
    /// A type that the sums pass through last.
    rounded_sums: Option<ElementType>,
    result: ElementType,
}

impl Arithmetic {
    pub fn new(
        operands: [ElementType; 2],
        result: ElementType,
        precision: [Precision; 2],
        algorithm: Option<DotAlgorithm>,
        numerics: Numerics,
    ) -> Self {
        let sums = sum_type([operands[0], operands[1], result]);
        let wide = operands.map(|element| element.real() == ElementType::F32);
        let exact = Self { inputs: None, wide, passes: Passes::Exact, sums, rounded_sums: None, result };
        match (numerics, algorithm, precision) {
            (Numerics::Ieee, ..) => exact,
            (_, Some(algorithm), _) if !sums.is_integer() => exact.following(algorithm, operands),
            _ if sums.real() != ElementType::F32 || wide == [false; 2] => exact,
            (.., [Precision::Default, Precision::Default]) => Self { passes: Passes::One(BF16_MANTISSA), ..exact },
            (.., [Precision::High, Precision::High]) => Self { passes: Passes::Three(BF16_MANTISSA), ..exact },
            (.., [Precision::Highest, Precision::Highest]) => exact,
            _ => Self { passes: Passes::Uneven(precision), ..exact },
        }
    }

    fn following(self, algorithm: DotAlgorithm, operands: [ElementType; 2]) -> Self {
        use DotAlgorithm::*;
        use ElementType::{BF16, C64, C128, F16, F32, F64};
        let passes = match algorithm {
            Bf16Bf16Bf16 | Bf16Bf16F32 => Passes::One(BF16_MANTISSA),
            Bf16Bf16F32X3 => Passes::Three(BF16_MANTISSA),
            Tf32Tf32F32 => Passes::One(TF32_MANTISSA),
            Tf32Tf32F32X3 => Passes::Three(TF32_MANTISSA),
            _ => Passes::Exact,
        };
        let [real, complex] = if algorithm == F64F64F64 { [F64, C128] } else { [F32, C64] };
        let is_real = !self.sums.is_complex();
        Self {
            inputs: (is_real && matches!(algorithm, F16F16F16 | F16F16F32)).then_some(F16),
            wide: operands.map(|element| element != BF16),
            passes,
            sums: if is_real { real } else { complex },
            rounded_sums: match algorithm {
                F16F16F16 if is_real => Some(F16),
                Bf16Bf16Bf16 if is_real => Some(BF16),
                _ => None,
            },
            ..self
        }
    }

    pub fn sums(&self) -> ElementType {
        self.sums
    }

    /// Whether the operands are rounded to bf16, if nothing else is done to them or to the sums.
    pub fn rounds_to_bf16(&self) -> Option<bool> {
        let is_direct = self.inputs.is_none() && self.rounded_sums.is_none() && self.sums == self.result;
        match self.passes {
            Passes::Exact if is_direct => Some(false),
            Passes::One(BF16_MANTISSA) if is_direct => Some(true),
            _ => None,
        }
    }

    /// Computes a product with `multiply`, which keeps its sums in [`Self::sums`].
    pub fn contract(
        &self,
        operands: [Array; 2],
        context: Context,
        multiply: &dyn Fn([Factor; 2]) -> Result<Array>,
    ) -> Result<Array> {
        let through = |array: Array, step: Option<ElementType>| match step {
            Some(step) => context.convert(array, step),
            None => Ok(array),
        };
        let [lhs, rhs] = operands.map(|operand| through(operand, self.inputs));
        let (lhs, rhs) = (lhs?, rhs?);
        let sums = match self.passes {
            Passes::Exact => multiply([lhs, rhs].map(Factor::exact))?,
            Passes::One(bits) => {
                let piece = |array: Array, wide: bool| match wide {
                    true => self.piece(context.convert(array, self.sums)?, bits, context),
                    false => Ok(Factor::exact(array)),
                };
                multiply([piece(lhs, self.wide[0])?, piece(rhs, self.wide[1])?])?
            }
            Passes::Three(bits) => {
                let operands = [context.convert(lhs, self.sums)?, context.convert(rhs, self.sums)?];
                self.three_passes(operands, bits, context, multiply)?
            }
            Passes::Uneven(precision) => {
                let pieces = |array: Array, side: usize| match precision[side] {
                    Precision::Default if self.wide[side] => {
                        map_parts(context.convert(array, self.sums)?, context.threads, rounded)
                    }
                    Precision::High if self.wide[side] => {
                        map_parts(context.convert(array, self.sums)?, context.threads, |x| two_pieces(x, BF16_MANTISSA))
                    }
                    _ => Ok(array),
                };
                multiply([pieces(lhs, 0)?, pieces(rhs, 1)?].map(Factor::exact))?
            }
        };
        context.convert(through(sums, self.rounded_sums)?, self.result)
    }

    /// The high piece of an array that has the type of the sums.
    fn piece(&self, array: Array, bits: u32, context: Context) -> Result<Factor> {
        if bits == BF16_MANTISSA {
            return Ok(Factor { array, rounds: true });
        }
        map_parts(array, context.threads, move |x| round(x, bits)).map(Factor::exact)
    }

    fn three_passes(
        &self,
        [lhs, rhs]: [Array; 2],
        bits: u32,
        context: Context,
        multiply: &dyn Fn([Factor; 2]) -> Result<Array>,
    ) -> Result<Array> {
        // An infinity takes part only in the pass over both high pieces, so that it meets no zero.
        let (threads, piece) = (context.threads, |array: Array| self.piece(array, bits, context));
        let low = |array: &Array| piece(map_parts(array.clone(), threads, move |x| finite(x - round(x, bits)))?);
        let high = |array: &Array| piece(map_parts(array.clone(), threads, move |x| finite(round(x, bits)))?);
        let add = |sums: Array, more: Array| -> Result<Array> {
            let mut sums = sums.into_unique()?;
            threads.for_each_chunk(sums.as_mut_slice::<f32>(), Threads::chunk_len(1), |start, sums| {
                vectorized!(sums.iter_mut().zip(&more.as_slice::<f32>()[start..]).for_each(|(sum, more)| *sum += more));
            });
            Ok(sums)
        };
        let rest = multiply([low(&lhs)?, high(&rhs)?])?;
        if bits == BF16_MANTISSA && has_bf16_products() {
            let rest = add(rest, multiply([high(&lhs)?, low(&rhs)?])?)?;
            return add(rest, multiply([piece(lhs)?, piece(rhs)?])?);
        }
        // Two pieces add up exactly, so in `f32` the two passes over the high piece of `lhs` are one product.
        let both = map_parts(rhs, threads, move |x| two_pieces(x, bits))?;
        add(rest, multiply([piece(lhs)?, Factor::exact(both)])?)
    }
}

#[inline(always)]
fn finite(x: f32) -> f32 {
    if x.is_finite() { x } else { 0.0 }
}

/// The sum of the high and the low piece, which is exact.
#[inline(always)]
fn two_pieces(x: f32, bits: u32) -> f32 {
    round(x, bits) + finite(round(x - round(x, bits), bits))
}

fn sum_type(elements: [ElementType; 3]) -> ElementType {
    use ElementType::{C64, C128, F32, F64, S32, S64};
    let any = |test: fn(ElementType) -> bool| elements.into_iter().any(test);
    let double = any(|element| element.real() == F64);
    match (any(ElementType::is_complex), any(ElementType::is_float)) {
        (true, _) => [C64, C128][usize::from(double)],
        (_, true) => [F32, F64][usize::from(double)],
        _ => [S32, S64][usize::from(any(|element| element.bits() == 64))],
    }
}
