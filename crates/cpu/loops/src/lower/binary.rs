//! Arithmetic and comparisons of several operands.

use bytemuck::cast_slice;
use simtpu_array::{ElementType, Kind, Numerics, Scalar, c64, c128};
use simtpu_ir::{BinaryOp, Compare, Direction, UnaryOp};
use simtpu_support::simd::InstructionSet;
use simtpu_support::vectorized;

use super::emitter::{Emitter, Form, Typed};
use crate::interpreter::{Operation, Wire};
use crate::lane::{Lane, with_lane};
use crate::math::{Extremum, complex, double, integer, ordinary, single};
use crate::primitive::{Meaning, Primitive, lanewise};

impl Emitter {
    /// `None` if the op is not defined on the operands' type.
    pub fn binary(&mut self, op: BinaryOp, x: Typed, y: Typed) -> Option<Typed> {
        let (element, lane) = (self.element(x), self.lane(x));
        let result = op.result(element).ok()?;
        if op == BinaryOp::Divide
            && let Some(reciprocal) = self.reciprocal_as_on_chip(x, y)
        {
            return Some(reciprocal);
        }
        if let Some(chained) = self.chained_binary(op, x, y) {
            return Some(chained);
        }
        if element.is_integer() && matches!(op, BinaryOp::Divide | BinaryOp::Remainder) {
            let quotient = self.quotient(x, y)?;
            if op == BinaryOp::Divide {
                return Some(quotient);
            }
            // This holds for a divisor of zero, and where the quotient wraps.
            let multiple = self.binary(BinaryOp::Multiply, quotient, y)?;
            return self.binary(BinaryOp::Subtract, x, multiple);
        }
        let operands = match op {
            BinaryOp::ShiftRightLogical => [self.extended(x, Kind::Unsigned), y],
            BinaryOp::ShiftRightArithmetic => [self.extended(x, Kind::Signed), y],
            BinaryOp::Atan2 | BinaryOp::Power | BinaryOp::Remainder => [self.flushed(x)?, self.flushed(y)?],
            _ => [x, y],
        };
        let op = if lane == Lane::Pred { on_predicates(op) } else { op };
        let primitive = match element.kind() {
            Kind::Pred => bitwise(op),
            Kind::Signed | Kind::Unsigned => bitwise(op).or_else(|| on_integers(op, element)),
            _ => {
                on_floats(op, lane).map(|careful| Primitive::preferring(quick(op, lane, self.numerics), careful, lane))
            }
        };
        let primitive = self.binary_as_on_chip(op, element, primitive?.meaning(Meaning::Binary(op, lane)));
        let form = if matches!(op, BinaryOp::Max | BinaryOp::Min) { Form::Exact } else { Form::Rough };
        Some(self.compute_as(form, primitive, &operands, result))
    }

    /// Rounding a quotient down takes the remainder too, and both share one division.
    fn quotient(&mut self, x: Typed, y: Typed) -> Option<Typed> {
        let (element, lane, wires) = (self.element(x), self.lane(x), [self.exact(x), self.exact(y)]);
        let is_same =
            |&&(operands, quotient): &&([Wire; 2], Typed)| operands == wires && self.element(quotient) == element;
        if let Some(&(_, known)) = self.quotients.iter().find(is_same) {
            return Some(known);
        }
        let quotient = match self.graph.as_integer(wires[1]) {
            Some(by @ 1..) if by.count_ones() == 1 => self.shifted_quotient(x, by.ilog2())?,
            _ if element.bits() <= 16 => self.short_quotient(x, y)?,
            by => self.compute(division(lane, by)?.meaning(Meaning::Binary(BinaryOp::Divide, lane)), &[x, y], element),
        };
        self.quotients.push((wires, quotient));
        Some(quotient)
    }

    /// By a power of two. A negative dividend is raised first, so that the shift rounds it toward zero.
    fn shifted_quotient(&mut self, x: Typed, log: u32) -> Option<Typed> {
        let element = self.element(x);
        let [by, top, rest] =
            [log.into(), element.bits() as i128 - 1, (1 << log) - 1].map(|it| self.scalar(element, Scalar::Int(it)));
        if element.kind() == Kind::Unsigned {
            return self.binary(BinaryOp::ShiftRightLogical, x, by);
        }
        let sign = self.binary(BinaryOp::ShiftRightArithmetic, x, top)?;
        let bias = self.binary(BinaryOp::And, sign, rest)?;
        let raised = self.binary(BinaryOp::Add, x, bias)?;
        self.binary(BinaryOp::ShiftRightArithmetic, raised, by)
    }

    /// An `f32` has so many more bits than these integers that no quotient rounds up to the next one.
    fn short_quotient(&mut self, x: Typed, y: Typed) -> Option<Typed> {
        let (dividend, divisor) = (self.convert(x, ElementType::F32)?, self.convert(y, ElementType::F32)?);
        let wires = [self.exact(dividend), self.exact(divisor)];
        let exact = self.graph.chain(Operation::Divide, &wires);
        let exact = self.value(ElementType::F32, Form::Exact, exact);
        let (whole, all_ones) =
            (self.convert(exact, ElementType::S32)?, self.scalar(ElementType::S32, Scalar::Int(-1)));
        let is_divisor = self.convert(divisor, ElementType::Pred)?;
        let quotient = self.select(is_divisor, whole, all_ones);
        self.convert(quotient, self.element(x))
    }

    pub(super) fn fma(&mut self, operands: [Typed; 3]) -> Option<Typed> {
        let element = self.element(operands[0]);
        if element == ElementType::F32 && InstructionSet::widest().has_fma() {
            let wires = operands.map(|operand| self.exact(operand));
            let wire = self.graph.chain(Operation::Fma, &wires);
            return Some(self.value(element, Form::Rough, wire));
        }
        let primitive = match element.minifloat() {
            Some(_) => lanewise!(plain |x: f32, y: f32, z: f32| double::round_to_odd(double::fma_to_odd(x, y, z))),
            None => with_lane!(Lane::of(element), T: F32 | F64 => lanewise!(|x: T, y: T, z: T| x.mul_add(y, z)))?
                .meaning(Meaning::Fma(Lane::of(element))),
        };
        Some(self.compute(primitive, &operands, element))
    }

    pub(super) fn compare(&mut self, compare: Compare, x: Typed, y: Typed) -> Option<Typed> {
        let (x, y) = match compare.total_order && self.element(x).is_float() {
            true => (self.total_order_key(x)?, self.total_order_key(y)?),
            false => (x, y),
        };
        if self.lane(x) == Lane::Pred {
            return self.compare_predicates(compare.direction, x, y);
        }
        if let Some(chained) = self.chained_compare(compare.direction, x, y) {
            return Some(chained);
        }
        let operands = if matches!(compare.direction, Direction::Gt | Direction::Ge) { [y, x] } else { [x, y] };
        let (direction, lane) = (compare.direction, self.lane(x));
        Some(self.compute(
            comparison(direction, lane)?.meaning(Meaning::Compare(direction, lane)),
            &operands,
            ElementType::Pred,
        ))
    }

    fn compare_predicates(&mut self, direction: Direction, x: Typed, y: Typed) -> Option<Typed> {
        let [x, y] = if matches!(direction, Direction::Gt | Direction::Ge) { [y, x] } else { [x, y] };
        let (op, x) = match direction {
            Direction::Ne => (BinaryOp::Xor, x),
            Direction::Eq => (BinaryOp::Xor, self.unary(UnaryOp::Not.into(), x)?),
            Direction::Lt | Direction::Gt => (BinaryOp::And, self.unary(UnaryOp::Not.into(), x)?),
            Direction::Le | Direction::Ge => (BinaryOp::Or, self.unary(UnaryOp::Not.into(), x)?),
        };
        self.binary(op, x, y)
    }

    /// An integer that is ordered as the float is in the total order.
    fn total_order_key(&mut self, x: Typed) -> Option<Typed> {
        let key = if self.lane(x) == Lane::F64 { ElementType::S64 } else { ElementType::S32 };
        let primitive = with_lane!(Lane::of(key), T: I32 | I64 => lanewise!(|x: T| if x < 0 { x ^ T::MAX } else { x }));
        Some(self.compute(primitive?, &[x], key))
    }
}

/// The logical op that an arithmetic one is on predicates.
pub fn on_predicates(op: BinaryOp) -> BinaryOp {
    match op {
        BinaryOp::Add | BinaryOp::Max => BinaryOp::Or,
        BinaryOp::Multiply | BinaryOp::Min => BinaryOp::And,
        _ => op,
    }
}

/// These treat every byte alike, so one loop serves all lanes.
fn bitwise(op: BinaryOp) -> Option<Primitive> {
    match op {
        BinaryOp::And => Some(lanewise!(|x: u8, y: u8| x & y)),
        BinaryOp::Or => Some(lanewise!(|x: u8, y: u8| x | y)),
        BinaryOp::Xor => Some(lanewise!(|x: u8, y: u8| x ^ y)),
        _ => None,
    }
}

fn on_integers(op: BinaryOp, element: ElementType) -> Option<Primitive> {
    let (lane, bits) = (Lane::of(element), element.bits());
    match op {
        BinaryOp::Add => with_lane!(lane.unsigned(), T: U64 => lanewise!(|x: T, y: T| x.wrapping_add(y))),
        BinaryOp::Subtract => with_lane!(lane.unsigned(), T: U64 => lanewise!(|x: T, y: T| x.wrapping_sub(y))),
        BinaryOp::Multiply => with_lane!(lane.unsigned(), T: U64 => lanewise!(|x: T, y: T| x.wrapping_mul(y))),
        BinaryOp::MultiplyHigh => with_lane!(lane, T: I32 | U32 | I64 | U64 => {
            lanewise!(plain |x: T, y: T| (i128::from(x).wrapping_mul(y.into()) >> bits) as T)
        }),
        BinaryOp::Power => with_lane!(lane, T: I32 | U32 | I64 | U64 => {
            lanewise!(plain |x: T, y: T| integer::pow(x.into(), y.into()) as T)
        }),
        BinaryOp::Max => with_lane!(lane, T: I32 | U32 | I64 | U64 => lanewise!(|x: T, y: T| x.greater(y))),
        BinaryOp::Min => with_lane!(lane, T: I32 | U32 | I64 | U64 => lanewise!(|x: T, y: T| x.lesser(y))),
        BinaryOp::ShiftLeft => with_lane!(lane.unsigned(), T: U32 | U64 => {
            lanewise!(|x: T, by: T| if by < T::from(T::BITS) { x << by } else { 0 })
        }),
        BinaryOp::ShiftRightLogical => with_lane!(lane.unsigned(), T: U32 | U64 => {
            lanewise!(|x: T, by: T| if by < T::from(T::BITS) { x >> by } else { 0 })
        }),
        BinaryOp::ShiftRightArithmetic => with_lane!(lane.unsigned(), T: U32 | U64 => {
            lanewise!(|x: T, by: T| x.cast_signed() >> by.min(T::from(T::BITS - 1)))
        }),
        _ => None,
    }
}

/// Of integers. By a positive constant it is a multiplication.
fn division(lane: Lane, constant: Option<i64>) -> Option<Primitive> {
    let any = match constant.filter(|&divisor| divisor > 0) {
        Some(divisor) => {
            let by = integer::Divisor::new(divisor as u64, lane.element().bits() as u32);
            with_lane!(lane, T:
                U32 => lanewise!(|x: T| by.divide(x)),
                I32 => lanewise!(|x: T| (by.divide(x.unsigned_abs()) as T).wrapping_mul(x >> 31 | 1)),
                U64 => lanewise!(plain |x: T| by.divide_wide(x)),
                I64 => lanewise!(plain |x: T| (by.divide_wide(x.unsigned_abs()) as T).wrapping_mul(x >> 63 | 1)),
            )
        }
        None => with_lane!(lane, T:
            I32 => lanewise!(|x: T, y: T| integer::quotient(x, y)),
            U32 => lanewise!(|x: T, y: T| integer::unsigned_quotient(x, y)),
            I64 | U64 => lanewise!(plain |x: T, y: T| if y == 0 { !0 } else { x.wrapping_div(y) }),
        ),
    }?;
    if lane.size() < size_of::<u64>() {
        return Some(any);
    }
    // No vector divides integers of 64 bits, but most of those fit a double.
    let (moderate, bias) = (lanewise!(|x: i64, y: i64| integer::moderate_quotient(x, y)), u64::from(lane == Lane::I64));
    Some(Primitive::plain(move |result, operands| {
        let bits = |operand: &[u8]| {
            vectorized!(
                cast_slice(operand).iter().fold(0, |all, x: &u64| all | x.wrapping_add(bias * integer::MODERATE / 2))
            )
        };
        let is_moderate = operands[..2].iter().all(|operand| bits(operand) < integer::MODERATE);
        if is_moderate { &moderate } else { &any }.apply(result, operands);
    }))
}

/// For real and complex lanes, but for what a chain does.
fn on_floats(op: BinaryOp, lane: Lane) -> Option<Primitive> {
    match op {
        BinaryOp::Add => with_lane!(lane, T: F64 | C64 | C128 => lanewise!(|x: T, y: T| x + y)),
        BinaryOp::Subtract => with_lane!(lane, T: F64 | C64 | C128 => lanewise!(|x: T, y: T| x - y)),
        BinaryOp::Multiply => with_lane!(lane, T: F64 | C64 | C128 => lanewise!(|x: T, y: T| x * y)),
        BinaryOp::Max => {
            with_lane!(lane, T: F64 => lanewise!(|x: T, y: T| x.greater(y)), C64 | C128 => lanewise!(plain |x: T, y: T| x.greater(y)))
        }
        BinaryOp::Min => {
            with_lane!(lane, T: F64 => lanewise!(|x: T, y: T| x.lesser(y)), C64 | C128 => lanewise!(plain |x: T, y: T| x.lesser(y)))
        }
        BinaryOp::Complex => {
            with_lane!(lane, T: F32 => lanewise!(|x: T, y: T| [x, y]), F64 => lanewise!(plain |x: T, y: T| [x, y]))
        }
        BinaryOp::Divide if lane == Lane::F64 => Some(lanewise!(|x: f64, y: f64| x / y)),
        BinaryOp::Divide => on_complex(complex::div, lane),
        BinaryOp::Power => on_reals(libm::pow, lane).or_else(|| on_complex(complex::pow, lane)),
        BinaryOp::Atan2 => on_reals(libm::atan2, lane).or_else(|| on_complex(complex::atan2, lane)),
        BinaryOp::Remainder => on_reals(libm::fmod, lane),
        _ => None,
    }
}

fn on_reals(function: fn(f64, f64) -> f64, lane: Lane) -> Option<Primitive> {
    with_lane!(lane, T:
        F32 => lanewise!(plain |x: T, y: T| function(x.into(), y.into()) as T),
        F64 => lanewise!(plain |x: T, y: T| function(x, y)),
    )
}

fn on_complex(function: fn(c128, c128) -> c128, lane: Lane) -> Option<Primitive> {
    with_lane!(lane, T:
        C64 => lanewise!(plain |x: T, y: T| complex::narrow(function(complex::widen(x), complex::widen(y)))),
        C128 => lanewise!(plain |x: T, y: T| function(x, y)),
    )
}

/// A vector loop that gives NaN where it cannot give the result.
fn quick(op: BinaryOp, lane: Lane, numerics: Numerics) -> Option<Primitive> {
    Some(match (op, lane) {
        (BinaryOp::Power, Lane::F32) => lanewise!(|x: f32, y: f32| single::pow(x, y)),
        // A TPU's is far less precise still.
        (BinaryOp::Power, Lane::F64) if numerics != Numerics::Ieee => {
            lanewise!(|x: f64, y: f64| ordinary::rough_pow(x, y))
        }
        (BinaryOp::Atan2, Lane::F32) => lanewise!(|y: f32, x: f32| single::atan2(y, x)),
        (BinaryOp::Remainder, Lane::F32) => {
            lanewise!(|x: f32, y: f32| ordinary::narrow_remainder(x.into(), y.into()) as f32)
        }
        (BinaryOp::Divide, Lane::C64) => {
            lanewise!(|x: c64, y: c64| complex::narrow(ordinary::complex_div(complex::widen(x), complex::widen(y))))
        }
        _ => return None,
    })
}

/// A greater-than comes with its operands swapped.
fn comparison(direction: Direction, lane: Lane) -> Option<Primitive> {
    match direction {
        Direction::Eq => with_lane!(lane.unsigned(), T:
            U64 | F64 => lanewise!(|x: T, y: T| u8::from(x == y)),
            C64 | C128 => lanewise!(plain |x: T, y: T| u8::from(x == y)),
        ),
        Direction::Ne => with_lane!(lane.unsigned(), T:
            U64 | F64 => lanewise!(|x: T, y: T| u8::from(x != y)),
            C64 | C128 => lanewise!(plain |x: T, y: T| u8::from(x != y)),
        ),
        Direction::Lt | Direction::Gt => with_lane!(lane, T:
            I64 | U64 | F64 => lanewise!(|x: T, y: T| u8::from(x < y)),
            C64 | C128 => lanewise!(plain |x: T, y: T| u8::from((x.re, x.im) < (y.re, y.im))),
        ),
        Direction::Le | Direction::Ge => with_lane!(lane, T:
            I64 | U64 | F64 => lanewise!(|x: T, y: T| u8::from(x <= y)),
            C64 | C128 => lanewise!(plain |x: T, y: T| u8::from((x.re, x.im) <= (y.re, y.im))),
        ),
    }
}
