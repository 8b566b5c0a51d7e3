//! Ops of one operand.

use std::f64::consts::LN_2;

use simtpu_array::{ElementType, Kind, Numerics, Scalar, c64, c128};
use simtpu_ir::{BinaryOp, Unary, UnaryOp};

use super::emitter::{Emitter, Form, Typed};
use super::stored;
use crate::lane::{Lane, with_lane};
use crate::math::{complex, double, ordinary, single};
use crate::primitive::{Meaning, Primitive, lanewise, map1};

impl Emitter {
    /// `None` if the op is not defined on the operand's type.
    pub(super) fn unary(&mut self, unary: Unary, x: Typed) -> Option<Typed> {
        let (op, element, lane) = (unary.op, self.element(x), self.lane(x));
        let result = op.result(element).ok()?;
        if let Some(chained) = self.chained_unary(op, x) {
            return Some(chained);
        }
        let (primitive, x) = match (op, element.kind()) {
            (UnaryOp::Real, Kind::Float) | (UnaryOp::Abs, Kind::Unsigned) => return Some(x),
            (UnaryOp::Imag, Kind::Float) => return Some(self.scalar(element, Scalar::Int(0))),
            (UnaryOp::Popcount | UnaryOp::CountLeadingZeros, _) => {
                return self.count_bits(op, x);
            }
            (_, Kind::Float) => match (cheap_float(op, lane), vector_single(op).filter(|_| lane == Lane::F32)) {
                (Some(primitive), _) | (_, Some(primitive)) => {
                    let reads_bits = matches!(op, UnaryOp::Log | UnaryOp::Log2 | UnaryOp::Sign);
                    (primitive, if reads_bits { self.flushed(x)? } else { x })
                }
                _ => {
                    let careful = through_double(real_function(op)?, lane)?;
                    (Primitive::preferring(quick_real(op, lane), careful, lane), self.flushed(x)?)
                }
            },
            (_, Kind::Complex) => {
                (Primitive::preferring(quick_complex(op, lane), complex_primitive(op, lane)?, Lane::of(result)), x)
            }
            _ => (integer(op, lane)?, x),
        };
        let primitive = self.as_on_chip(unary, element, primitive.meaning(Meaning::Unary(op, lane)));
        let only_signs = element == ElementType::F64 && matches!(op, UnaryOp::Abs | UnaryOp::Negate);
        Some(self.compute_as(if only_signs { Form::Exact } else { Form::Rough }, primitive, &[x], result))
    }

    fn count_bits(&mut self, op: UnaryOp, x: Typed) -> Option<Typed> {
        let (element, lane) = (self.element(x), self.lane(x).unsigned());
        let primitive = match op {
            UnaryOp::Popcount => with_lane!(lane, T: U32 | U64 => lanewise!(|x: T| T::from(x.count_ones()))),
            _ => with_lane!(lane, T: U32 | U64 => lanewise!(|x: T| T::from(x.leading_zeros()))),
        };
        let bits = self.extended(x, Kind::Unsigned);
        let count = self.compute(primitive?.meaning(Meaning::Unary(op, lane)), &[bits], element);
        let unused = lane.element().bits() - element.bits();
        if op == UnaryOp::Popcount || unused == 0 {
            return Some(count);
        }
        let unused = self.scalar(element, Scalar::Int(unused as i128));
        self.binary(BinaryOp::Subtract, count, unused)
    }

    /// The bits of a narrow integer, extended to its lane as an integer of this kind would be.
    pub(super) fn extended(&mut self, x: Typed, kind: Kind) -> Typed {
        let element = self.element(x);
        if element.bits() >= 32 || element.kind() == kind {
            return x;
        }
        let lanes = self.exact(x);
        let wire = self.graph.apply(stored::extend(kind, element.bits()), &[lanes], size_of::<u32>());
        self.value(Lane::of(element).element(), Form::Exact, wire)
    }

    /// The value with subnormals as the numerics see them, for code that looks at bits and so escapes the float mode.
    pub(super) fn flushed(&mut self, x: Typed) -> Option<Typed> {
        let element = self.element(x);
        if self.numerics == Numerics::Ieee
            || !matches!(element, ElementType::BF16 | ElementType::F32 | ElementType::F64)
        {
            return Some(x);
        }
        let one = self.scalar(element, Scalar::Int(1));
        self.binary(BinaryOp::Multiply, x, one)
    }
}

fn integer(op: UnaryOp, lane: Lane) -> Option<Primitive> {
    match op {
        UnaryOp::Abs => with_lane!(lane, T: I32 | I64 => lanewise!(|x: T| x.wrapping_abs())),
        UnaryOp::Negate => with_lane!(lane.unsigned(), T: U32 | U64 => lanewise!(|x: T| x.wrapping_neg())),
        UnaryOp::Not => {
            with_lane!(lane.unsigned(), T: Pred => lanewise!(|x: T| x ^ 1), U64 => lanewise!(|x: T| !x))
        }
        UnaryOp::Sign => {
            with_lane!(lane, T: I32 | I64 => lanewise!(|x: T| x.signum()), U32 | U64 => lanewise!(plain |x: T| x.min(1)))
        }
        _ => None,
    }
}

fn cheap_float(op: UnaryOp, lane: Lane) -> Option<Primitive> {
    match op {
        UnaryOp::Abs => with_lane!(lane, T: F64 => lanewise!(|x: T| x.abs())),
        UnaryOp::Negate => with_lane!(lane, T: F64 => lanewise!(|x: T| -x)),
        UnaryOp::Sqrt => with_lane!(lane, T: F64 => lanewise!(|x: T| x.sqrt())),
        UnaryOp::Rsqrt => with_lane!(lane, T: F64 => lanewise!(|x: T| 1.0 / x.sqrt())),
        UnaryOp::ApproximateReciprocal => with_lane!(lane, T: F32 | F64 => lanewise!(|x: T| 1.0 / x)),
        UnaryOp::Ceil => with_lane!(lane, T: F32 | F64 => lanewise!(|x: T| x.ceil())),
        UnaryOp::Floor => with_lane!(lane, T: F32 | F64 => lanewise!(|x: T| x.floor())),
        UnaryOp::RoundAway => with_lane!(lane, T: F32 | F64 => lanewise!(|x: T| x.round())),
        UnaryOp::RoundEven => with_lane!(lane, T: F32 | F64 => lanewise!(|x: T| x.round_ties_even())),
        UnaryOp::IsFinite => with_lane!(lane, T: F32 | F64 => lanewise!(|x: T| u8::from(x.is_finite()))),
        UnaryOp::Sign => with_lane!(lane, T: F32 | F64 => {
            lanewise!(|x: T| if x.is_nan() { x } else { T::from(x != 0.0).copysign(x) })
        }),
        _ => None,
    }
}

fn vector_single(op: UnaryOp) -> Option<Primitive> {
    Some(match op {
        UnaryOp::Exp => lanewise!(|x: f32| single::exp(x)),
        UnaryOp::Exp2 => lanewise!(|x: f32| single::exp2(x)),
        UnaryOp::Log2 => lanewise!(|x: f32| single::log2(x)),
        UnaryOp::Expm1 => lanewise!(|x: f32| single::expm1(x)),
        UnaryOp::Log => lanewise!(|x: f32| single::log(x)),
        UnaryOp::Log1p => lanewise!(|x: f32| single::log1p(x)),
        UnaryOp::Tanh => lanewise!(|x: f32| single::tanh(x)),
        UnaryOp::Logistic => lanewise!(|x: f32| single::logistic(x)),
        UnaryOp::Erf => lanewise!(|x: f32| single::erf(x)),
        UnaryOp::Rsqrt => lanewise!(|x: f32| single::rsqrt(x)),
        UnaryOp::Asin => lanewise!(|x: f32| single::asin(x)),
        UnaryOp::Acos => lanewise!(|x: f32| single::acos(x)),
        UnaryOp::Sinh => lanewise!(|x: f32| single::sinh(x)),
        UnaryOp::Cosh => lanewise!(|x: f32| single::cosh(x)),
        UnaryOp::Asinh => lanewise!(|x: f32| single::asinh(x)),
        UnaryOp::Acosh => lanewise!(|x: f32| single::acosh(x)),
        UnaryOp::Atanh => lanewise!(|x: f32| single::atanh(x)),
        _ => return None,
    })
}

/// A vector loop that gives NaN where it cannot give the result.
fn quick_real(op: UnaryOp, lane: Lane) -> Option<Primitive> {
    Some(match (op, lane) {
        (UnaryOp::Sin, Lane::F32) => lanewise!(|x: f32| single::sin(x)),
        (UnaryOp::Cos, Lane::F32) => lanewise!(|x: f32| single::cos(x)),
        (UnaryOp::Tan, Lane::F32) => lanewise!(|x: f32| single::tan(x)),
        (UnaryOp::Cbrt, Lane::F32) => lanewise!(|x: f32| single::cbrt(x)),
        (UnaryOp::Exp, Lane::F64) => lanewise!(|x: f64| ordinary::exp(x)),
        (UnaryOp::Expm1, Lane::F64) => lanewise!(|x: f64| ordinary::expm1(x)),
        (UnaryOp::Log, Lane::F64) => lanewise!(|x: f64| ordinary::log(x)),
        (UnaryOp::Log1p, Lane::F64) => lanewise!(|x: f64| ordinary::log1p(x)),
        (UnaryOp::Tanh, Lane::F64) => lanewise!(|x: f64| ordinary::tanh(x)),
        (UnaryOp::Logistic, Lane::F64) => lanewise!(|x: f64| ordinary::logistic(x)),
        (UnaryOp::Sin, Lane::F64) => lanewise!(|x: f64| ordinary::sin_cos(x).0),
        (UnaryOp::Cos, Lane::F64) => lanewise!(|x: f64| ordinary::sin_cos(x).1),
        _ => return None,
    })
}

/// Like [`quick_real`].
fn quick_complex(op: UnaryOp, lane: Lane) -> Option<Primitive> {
    macro_rules! widened {
        ($function:path) => {
            lanewise!(|z: c64| complex::narrow($function(complex::widen(z))))
        };
    }
    Some(match (op, lane) {
        (UnaryOp::Abs, Lane::C64) => lanewise!(|z: c64| ordinary::narrow_complex_abs(complex::widen(z)) as f32),
        (UnaryOp::Exp, Lane::C64) => widened!(ordinary::complex_exp),
        (UnaryOp::Sin, Lane::C64) => widened!(ordinary::complex_sin),
        (UnaryOp::Cos, Lane::C64) => widened!(ordinary::complex_cos),
        (UnaryOp::Tanh, Lane::C64) => widened!(ordinary::narrow_complex_tanh),
        (UnaryOp::Log, Lane::C64) => widened!(ordinary::narrow_complex_log),
        (UnaryOp::Sqrt, Lane::C64) => widened!(ordinary::narrow_complex_sqrt),
        _ => return None,
    })
}

fn real_function(op: UnaryOp) -> Option<fn(f64) -> f64> {
    Some(match op {
        UnaryOp::Acos => libm::acos,
        UnaryOp::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        UnaryOp::Asin => libm::asin,
        UnaryOp::Asinh => libm::asinh,
        UnaryOp::Atanh => libm::atanh,
        UnaryOp::Cbrt => libm::cbrt,
        UnaryOp::Cos => libm::cos,
        UnaryOp::Cosh => libm::cosh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Exp => libm::exp,
        UnaryOp::Exp2 => libm::exp2,
        UnaryOp::Expm1 => libm::expm1,
        UnaryOp::Log => libm::log,
        UnaryOp::Log1p => libm::log1p,
        UnaryOp::Log2 => libm::log2,
        UnaryOp::Logistic => double::logistic,
        UnaryOp::Sin => libm::sin,
        UnaryOp::Sinh => libm::sinh,
        UnaryOp::Tan => libm::tan,
        UnaryOp::Tanh => libm::tanh,
        _ => return None,
    })
}

fn through_double(function: fn(f64) -> f64, lane: Lane) -> Option<Primitive> {
    with_lane!(lane, T: F32 => lanewise!(plain |x: T| function(x.into()) as T), F64 => lanewise!(plain |x: T| function(x)))
}

fn complex_primitive(op: UnaryOp, lane: Lane) -> Option<Primitive> {
    let function: fn(c128) -> c128 = match op {
        UnaryOp::Real => {
            return with_lane!(lane, T: C64 => lanewise!(|z: T| z.re), C128 => lanewise!(plain |z: T| z.re));
        }
        UnaryOp::Imag => {
            return with_lane!(lane, T: C64 => lanewise!(|z: T| z.im), C128 => lanewise!(plain |z: T| z.im));
        }
        UnaryOp::Negate => return with_lane!(lane, T: C64 | C128 => lanewise!(plain |z: T| -z)),
        UnaryOp::Abs if lane == Lane::C64 => return Some(lanewise!(plain |z: c64| libm::hypotf(z.re, z.im))),
        UnaryOp::Abs => return Some(Primitive::plain(|result, operands| map1(result, operands, complex::abs))),
        UnaryOp::Acos => complex::acos,
        UnaryOp::Acosh => complex::acosh,
        UnaryOp::Asin => complex::asin,
        UnaryOp::Asinh => complex::asinh,
        UnaryOp::Atanh => complex::atanh,
        UnaryOp::Cbrt => complex::cbrt,
        UnaryOp::Cos => complex::cos,
        UnaryOp::Cosh => complex::cosh,
        UnaryOp::Exp => complex::exp,
        UnaryOp::Exp2 => |z| complex::exp(z * LN_2),
        UnaryOp::Expm1 => complex::expm1,
        UnaryOp::Log => complex::log,
        UnaryOp::Log1p => complex::log1p,
        UnaryOp::Log2 => |z| complex::log(z) / LN_2,
        UnaryOp::Logistic => complex::logistic,
        UnaryOp::Rsqrt => complex::rsqrt,
        UnaryOp::Sign => complex::sign,
        UnaryOp::Sin => complex::sin,
        UnaryOp::Sinh => complex::sinh,
        UnaryOp::Sqrt => complex::sqrt,
        UnaryOp::Tan => complex::tan,
        UnaryOp::Tanh => complex::tanh,
        _ => return None,
    };
    with_lane!(lane, T:
        C64 => lanewise!(plain |z: T| complex::narrow(function(complex::widen(z)))),
        C128 => lanewise!(plain |z: T| function(z)),
    )
}
