//! The instructions for the operations of chains and for the simplest primitives. Each gives the interpreter's bits.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F32X4, F64, I8, I16, I32};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use simtpu_array::Kind;
use simtpu_ir::{BinaryOp, Direction, UnaryOp};

use super::lanes::{Assembler, Element, integer, type_of};
use crate::interpreter::Operation;
use crate::lane::Lane;
use crate::math::narrow::QUIET;
use crate::primitive::Meaning;

const HIGH_HALF: u64 = 0xffff_0000;

impl Assembler<'_> {
    pub fn operate(&mut self, operation: Operation, operands: &[&[Element]]) -> Vec<Element> {
        use Operation::*;
        if let Some((op, lane)) = operation.as_binary() {
            return self.binary(op, lane, operands);
        }
        if let Some((direction, lane)) = operation.as_comparison() {
            return self.map(operands, &[type_of(lane.element()); 2], true, |this, x| {
                let holds = this.compare(direction, lane, x);
                this.mask(holds)
            });
        }
        let on_bits = |this: &mut Self, apply: &dyn Fn(&mut Self, Value) -> Value| {
            this.map(operands, &[I32], true, |this, x| apply(this, x[0]))
        };
        match operation {
            Fma => self.inline(Meaning::Fma(Lane::F32), operands, size_of::<f32>()),
            Sqrt => self.map(operands, &[F32], true, |this, x| this.b.ins().sqrt(x[0])),
            ShiftLeft(by) => on_bits(self, &|this, x| this.b.ins().ishl_imm_u(x, i64::from(by))),
            ShiftRight(by) => on_bits(self, &|this, x| this.b.ins().ushr_imm_u(x, i64::from(by))),
            RotateLeft(by) => on_bits(self, &|this, x| this.rotated(x, by.into())),
            RoundResultToBf16 => on_bits(self, &|this, x| this.nearest_bf16(x, false)),
            RoundToBf16 => on_bits(self, &|this, x| this.nearest_bf16(x, true)),
            Select => self.map(operands, &[I32; 3], true, |this, x| this.select(x[0], x[1], x[2])),
            LoadBf16 => self.map(operands, &[I16], false, |this, x| {
                let wide = this.b.ins().uextend(I32, x[0]);
                this.b.ins().ishl_imm_u(wide, 16)
            }),
            StoreBf16 => self.map(operands, &[I32], false, |this, x| {
                let high = this.b.ins().ushr_imm_u(x[0], 16);
                this.b.ins().ireduce(I16, high)
            }),
            LoadMask => {
                let known: Option<Vec<_>> = operands[0].iter().map(|it| self.masks.get(it).copied()).collect();
                known.unwrap_or_else(|| self.map(operands, &[I8], false, |this, x| this.mask(x[0])))
            }
            StoreMask => {
                let predicates =
                    self.map(operands, &[I32], false, |this, x| this.b.ins().icmp_imm_u(IntCC::NotEqual, x[0], 0));
                let simplest = |(predicate, &mask): (Element, &Element)| match mask {
                    Element::Scalar(mask) if self.conditions.contains_key(&mask) => {
                        Element::Scalar(self.conditions[&mask])
                    }
                    Element::InMemory(..) => predicate,
                    _ => {
                        self.masks.insert(predicate, mask);
                        predicate
                    }
                };
                predicates.into_iter().zip(operands[0]).map(simplest).collect()
            }
            _ => unreachable!("a trace has no {operation:?}"),
        }
    }

    /// What a primitive that [is inline](is_inline) gives, if its results take `size` bytes. Not for a look-up.
    pub fn inline(&mut self, meaning: Meaning, operands: &[&[Element]], size: usize) -> Vec<Element> {
        let ty = |lane: Lane| type_of(lane.element());
        match meaning {
            Meaning::Copy => operands[0].to_vec(),
            Meaning::Select => self.map(operands, &[I8, integer(size), integer(size)], false, |this, x| {
                this.b.ins().select(x[0], x[1], x[2])
            }),
            Meaning::NearestPair => self.map(operands, &[F64], false, |this, x| this.nearest_pair(x[0])),
            Meaning::Fma(lane) => {
                self.map(operands, &[ty(lane); 3], true, |this, x| this.b.ins().fma(x[0], x[1], x[2]))
            }
            Meaning::Unary(op, lane) => {
                let apply = unary(op, lane).expect("the op is inline");
                self.map(operands, &[ty(lane)], op != UnaryOp::IsFinite, |this, x| apply(this, x[0]))
            }
            Meaning::Binary(op, lane) => self.binary(op, lane, operands),
            Meaning::Compare(direction, lane) => {
                self.map(operands, &[ty(lane); 2], false, |this, x| this.compare(direction, lane, x))
            }
            Meaning::Cast(from, to) => {
                let is_wide = matches!((from, to), (Lane::I32, Lane::F32));
                self.map(operands, &[ty(from)], is_wide, |this, x| this.convert(x[0], from, to))
            }
            Meaning::Extend(kind, bits) => self.map(operands, &[I32], true, |this, x| this.extended(x[0], kind, bits)),
            Meaning::Widen(element) => self
                .map(operands, &[type_of(element)], false, |this, x| this.convert(x[0], Lane::of(element), Lane::I32)),
            Meaning::Narrow(element) => self.map(operands, &[I32], false, |this, x| {
                let exact = this.extended(x[0], element.kind(), element.bits());
                this.b.ins().ireduce(type_of(element), exact)
            }),
            Meaning::LookUp(_) => unreachable!("a look-up needs its table"),
        }
    }

    /// An index, or a vector of them, from 0 to `most`.
    pub fn clamped(&mut self, mut index: Value, is_signed: bool, most: usize) -> Value {
        let greatest = u64::MAX >> (64 - self.type_of(index).lane_bits());
        let [least, most] = [0, greatest.min(most as u64)].map(|bits| self.constant_like(index, bits));
        if is_signed {
            index = self.b.ins().smax(index, least);
        }
        self.b.ins().umin(index, most)
    }

    /// An address that is `stride` bytes further for each step of an unsigned index.
    pub fn indexed(&mut self, address: Value, index: Value, stride: usize) -> Value {
        let index = self.convert(index, Lane::U64, Lane::U64);
        let offset = match stride.is_power_of_two() {
            true => self.b.ins().ishl_imm_u(index, i64::from(stride.ilog2())),
            false => self.b.ins().imul_imm_u(index, stride as i64),
        };
        self.b.ins().iadd(address, offset)
    }

    /// For an op that [is inline](is_inline).
    pub fn binary(&mut self, op: BinaryOp, lane: Lane, operands: &[&[Element]]) -> Vec<Element> {
        use BinaryOp::*;
        let ty = type_of(lane.element());
        let distance = match *operands[1] {
            [first @ Element::Constant(by), ref rest @ ..] if rest.iter().all(|&it| it == first) => by,
            _ => u64::MAX,
        };
        match op {
            ShiftRightArithmetic if distance < ty.bits().into() => {
                self.map(&operands[..1], &[ty], true, |this, x| this.b.ins().sshr_imm_u(x[0], distance as i64))
            }
            // The sign of a float changes where the float is.
            And | Or | Xor => {
                let ty = self.own_type(operands[0]).or(self.own_type(operands[1])).unwrap_or(ty);
                self.map(operands, &[ty; 2], true, |this, x| this.combine(op, lane, x[0], x[1]))
            }
            _ => {
                let is_wide = ty.is_float() || matches!(op, Add | Subtract | Multiply | Max | Min);
                self.map(operands, &[ty; 2], is_wide, |this, x| this.combine(op, lane, x[0], x[1]))
            }
        }
    }

    pub fn combine(&mut self, op: BinaryOp, lane: Lane, x: Value, y: Value) -> Value {
        use BinaryOp::*;
        let (is_float, is_signed) = (lane.element().is_float(), lane != lane.unsigned());
        match op {
            And => self.b.ins().band(x, y),
            Or => self.b.ins().bor(x, y),
            Xor => self.b.ins().bxor(x, y),
            Add if is_float => self.b.ins().fadd(x, y),
            Subtract if is_float => self.b.ins().fsub(x, y),
            Multiply if is_float => self.b.ins().fmul(x, y),
            Divide if is_float => self.b.ins().fdiv(x, y),
            Max | Min if is_float => self.extremum(op, x, y),
            Add => self.b.ins().iadd(x, y),
            Subtract => self.b.ins().isub(x, y),
            Multiply => self.b.ins().imul(x, y),
            Max if is_signed => self.b.ins().smax(x, y),
            Min if is_signed => self.b.ins().smin(x, y),
            Max => self.b.ins().umax(x, y),
            Min => self.b.ins().umin(x, y),
            Divide => self.divide(is_signed, x, y),
            ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => self.shift(op, x, y),
            _ => unreachable!("{op:?} is not inline"),
        }
    }

    /// NaN wins, and the two zeros differ.
    fn extremum(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        let ty = self.type_of(x);
        if ty == F32 {
            let [x, y] = [x, y].map(|scalar| self.b.ins().splat(F32X4, scalar));
            let vector = self.extremum(op, x, y);
            return self.b.ins().extractlane(vector, 0);
        }
        let (sum, is_nan) = (self.b.ins().fadd(x, y), self.b.ins().fcmp(FloatCC::Unordered, x, y));
        if ty == F64 {
            let picked = if op == BinaryOp::Max { self.b.ins().fmax(x, y) } else { self.b.ins().fmin(x, y) };
            return self.b.ins().select(is_nan, sum, picked);
        }
        let [first, second] = [[x, y], [y, x]].map(|[a, b]| {
            let [low, high] = if op == BinaryOp::Max { [b, a] } else { [a, b] };
            let wins = self.b.ins().fcmp(FloatCC::LessThan, low, high);
            self.select(wins, a, b)
        });
        let merged =
            if op == BinaryOp::Max { self.b.ins().band(first, second) } else { self.b.ins().bor(first, second) };
        // Picking keeps a subnormal, which the processor's own maximum would flush.
        let one = self.constant_like(x, 1f32.to_bits().into());
        let flushed = self.b.ins().fmul(merged, one);
        self.select(is_nan, sum, flushed)
    }

    /// The divisors that would trap are replaced by 1.
    fn divide(&mut self, is_signed: bool, x: Value, y: Value) -> Value {
        let [one, all_ones] = [1, u64::MAX].map(|bits| self.constant_like(x, bits));
        let moved = if is_signed { self.b.ins().iadd(y, one) } else { y };
        let is_special = self.b.ins().icmp_imm_u(IntCC::UnsignedLessThanOrEqual, moved, i64::from(is_signed));
        let divisor = self.b.ins().select(is_special, one, y);
        let quotient = if is_signed { self.b.ins().sdiv(x, divisor) } else { self.b.ins().udiv(x, divisor) };
        let negated = self.b.ins().ineg(x);
        let special = self.b.ins().select(y, negated, all_ones);
        self.b.ins().select(is_special, special, quotient)
    }

    /// A shift by the width or more moves every bit out.
    fn shift(&mut self, op: BinaryOp, x: Value, by: Value) -> Value {
        let last = self.constant_like(x, (self.type_of(x).bits() - 1).into());
        if op == BinaryOp::ShiftRightArithmetic {
            let by = self.b.ins().umin(by, last);
            return self.b.ins().sshr(x, by);
        }
        let shifted = if op == BinaryOp::ShiftLeft { self.b.ins().ishl(x, by) } else { self.b.ins().ushr(x, by) };
        let (fits, zero) = (self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, by, last), self.constant_like(x, 0));
        self.b.ins().select(fits, shifted, zero)
    }

    fn extended(&mut self, x: Value, kind: Kind, bits: usize) -> Value {
        let unused = 32 - bits as i64;
        let raised = self.b.ins().ishl_imm_u(x, unused);
        if kind == Kind::Signed {
            self.b.ins().sshr_imm_u(raised, unused)
        } else {
            self.b.ins().ushr_imm_u(raised, unused)
        }
    }

    fn rotated(&mut self, x: Value, by: i64) -> Value {
        if !self.type_of(x).is_vector() {
            return self.b.ins().rotl_imm_u(x, by);
        }
        let (high, low) = (self.b.ins().ishl_imm_u(x, by), self.b.ins().ushr_imm_u(x, 32 - by));
        self.b.ins().bor(high, low)
    }

    /// A predicate of scalars, or a mask of vectors. A greater-than comes with its operands swapped.
    fn compare(&mut self, direction: Direction, lane: Lane, x: &[Value]) -> Value {
        let (float, signed, unsigned) = match direction {
            Direction::Eq => (FloatCC::Equal, IntCC::Equal, IntCC::Equal),
            Direction::Ne => (FloatCC::NotEqual, IntCC::NotEqual, IntCC::NotEqual),
            Direction::Lt | Direction::Gt => (FloatCC::LessThan, IntCC::SignedLessThan, IntCC::UnsignedLessThan),
            Direction::Le | Direction::Ge => {
                (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual, IntCC::UnsignedLessThanOrEqual)
            }
        };
        if lane.element().is_float() {
            return self.b.ins().fcmp(float, x[0], x[1]);
        }
        self.b.ins().icmp(if lane == lane.unsigned() { unsigned } else { signed }, x[0], x[1])
    }

    /// The mask of a predicate. That of vectors is one already.
    fn mask(&mut self, holds: Value) -> Value {
        if self.type_of(holds).is_vector() {
            return holds;
        }
        let mask = self.b.ins().bmask(I32, holds);
        self.conditions.insert(mask, holds);
        mask
    }

    /// It branches only for scalar floats.
    fn select(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        if self.type_of(mask).is_vector() {
            let mask = self.cast(mask, self.type_of(yes).lane_type());
            return self.b.ins().bitselect(mask, yes, no);
        }
        let condition = self.conditions.get(&mask).copied().unwrap_or(mask);
        self.b.ins().select(condition, yes, no)
    }

    fn nearest_bf16(&mut self, bits: Value, keeps_nan: bool) -> Value {
        let [one, nearly_half, quiet, kept] =
            [1, 0x7fff, QUIET.into(), HIGH_HALF].map(|it| self.constant_like(bits, it));
        let high = self.b.ins().ushr_imm_u(bits, 16);
        let (odd, nudged) = (self.b.ins().band(high, one), self.b.ins().iadd(bits, nearly_half));
        let mut rounded = self.b.ins().iadd(nudged, odd);
        if keeps_nan {
            let x = self.cast(bits, F32);
            let (is_nan, nan) = (self.b.ins().fcmp(FloatCC::Unordered, x, x), self.b.ins().bor(bits, quiet));
            rounded = self.select(is_nan, nan, rounded);
        }
        self.b.ins().band(rounded, kept)
    }

    /// As [`single::rsqrt`](crate::math::single::rsqrt).
    fn rsqrt(&mut self, x: Value) -> Value {
        let [one, half] = [1f32, 0.5].map(|number| self.constant_like(x, number.to_bits().into()));
        let root = self.b.ins().sqrt(x);
        let rough = self.b.ins().fdiv(one, root);
        let (product, negated, halved) =
            (self.b.ins().fmul(x, rough), self.b.ins().fneg(rough), self.b.ins().fmul(half, rough));
        let error = self.b.ins().fma(product, negated, one);
        let refined = self.b.ins().fma(error, halved, rough);
        let is_nan = self.b.ins().fcmp(FloatCC::Unordered, refined, refined);
        self.select(is_nan, rough, refined)
    }

    fn nearest_pair(&mut self, x: Value) -> Value {
        if self.pairs.contains(&x) {
            return x;
        }
        let high = self.through_single(x);
        let rest = self.b.ins().fsub(x, high);
        let low = self.through_single(rest);
        let (sum, zero) = (self.b.ins().fadd(high, low), self.constant_like(x, 0));
        // If the high part is infinite, the sum is NaN. If it is zero, so is the low one.
        let is_sum = self.b.ins().fcmp(FloatCC::OrderedNotEqual, sum, zero);
        let pair = self.b.ins().select(is_sum, sum, high);
        self.pairs.insert(pair);
        pair
    }

    fn through_single(&mut self, x: Value) -> Value {
        let single = self.b.ins().fdemote(F32, x);
        self.b.ins().fpromote(F64, single)
    }

    fn is_finite(&mut self, x: Value) -> Value {
        let bits = if self.type_of(x) == F32 { f32::INFINITY.to_bits().into() } else { f64::INFINITY.to_bits() };
        let (size, infinity) = (self.b.ins().fabs(x), self.constant_like(x, bits));
        self.b.ins().fcmp(FloatCC::LessThan, size, infinity)
    }

    pub fn convert(&mut self, x: Value, from: Lane, to: Lane) -> Value {
        let (source, lane) = (self.type_of(x), type_of(to.element()));
        let target: Type = lane.by(source.lane_count()).unwrap_or(lane);
        let (is_signed, ins) = (from != from.unsigned(), self.b.ins());
        match (source.lane_type().is_float(), lane.is_float()) {
            _ if source == target => x,
            (true, true) if lane == F64 => ins.fpromote(target, x),
            (true, true) => ins.fdemote(target, x),
            (true, false) if to == to.unsigned() => ins.fcvt_to_uint_sat(target, x),
            (true, false) => ins.fcvt_to_sint_sat(target, x),
            (false, true) if is_signed => ins.fcvt_from_sint(target, x),
            (false, true) => ins.fcvt_from_uint(target, x),
            _ if target.bits() < source.bits() => ins.ireduce(target, x),
            _ if is_signed => ins.sextend(target, x),
            _ => ins.uextend(target, x),
        }
    }
}

/// Whether machine code does the work of such a primitive itself.
pub fn is_inline(meaning: Meaning) -> bool {
    use BinaryOp::*;
    match meaning {
        Meaning::Unary(op, lane) => unary(op, lane).is_some(),
        Meaning::Binary(_, Lane::C64 | Lane::C128) | Meaning::Compare(_, Lane::C64 | Lane::C128) => false,
        Meaning::Binary(op, Lane::F32 | Lane::F64) => matches!(op, Add | Subtract | Multiply | Divide | Max | Min),
        Meaning::Binary(op, _) => !matches!(op, Power | MultiplyHigh),
        Meaning::Copy | Meaning::Select | Meaning::LookUp(_) | Meaning::NearestPair => true,
        Meaning::Widen(element) | Meaning::Narrow(element) => element.is_integer(),
        Meaning::Fma(_) | Meaning::Compare(..) | Meaning::Cast(..) | Meaning::Extend(..) => true,
    }
}

fn unary(op: UnaryOp, lane: Lane) -> Option<fn(&mut Assembler, Value) -> Value> {
    use Lane::{F32 as Single, F64 as Double, I32 as Int, I64 as Long, Pred, U32, U64};
    Some(match (op, lane) {
        (UnaryOp::Abs, Double) => |this, x| this.b.ins().fabs(x),
        (UnaryOp::Negate, Double) => |this, x| this.b.ins().fneg(x),
        (UnaryOp::Sqrt, Double) => |this, x| this.b.ins().sqrt(x),
        (UnaryOp::Rsqrt, Single) => |this, x| this.rsqrt(x),
        (UnaryOp::Floor, Single | Double) => |this, x| this.b.ins().floor(x),
        (UnaryOp::Ceil, Single | Double) => |this, x| this.b.ins().ceil(x),
        (UnaryOp::RoundEven, Single | Double) => |this, x| this.b.ins().nearest(x),
        (UnaryOp::IsFinite, Single | Double) => |this, x| this.is_finite(x),
        (UnaryOp::Abs, Int | Long) => |this, x| this.b.ins().iabs(x),
        (UnaryOp::Negate, Int | Long | U32 | U64) => |this, x| this.b.ins().ineg(x),
        (UnaryOp::Sign, Int | Long) => |this, x| {
            let [low, high] = [u64::MAX, 1].map(|bits| this.constant_like(x, bits));
            let raised = this.b.ins().smax(x, low);
            this.b.ins().smin(raised, high)
        },
        (UnaryOp::Not, Long | U64) => |this, x| this.b.ins().bnot(x),
        (UnaryOp::Not, Pred) => |this, x| this.b.ins().bxor_imm_u(x, 1),
        _ => return None,
    })
}
