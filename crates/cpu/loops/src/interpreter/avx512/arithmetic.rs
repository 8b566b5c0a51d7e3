//! The instructions for the operations of chains and for the simplest primitives. Each gives the interpreter's bits.

use simtpu_array::{ElementType, Kind};
use simtpu_ir::{BinaryOp, Direction, UnaryOp};

use super::encode::{Form, Opcode};
use super::lanes::{Lanes, MASK, PREDICATE, truncation, zero_extension};
use super::listing::{Access, Class, Instruction, LOAD, Listing, VECTOR, Value};
use crate::interpreter::{Operation, Tracer};
use crate::lane::Lane;
use crate::math::narrow::QUIET;
use crate::primitive::{Meaning, Primitive};

/// The last bytes of instructions on floats.
const SQRT: u8 = 0x51;
const ADD: u8 = 0x58;
const MULTIPLY: u8 = 0x59;
const SUBTRACT: u8 = 0x5c;
const MIN: u8 = 0x5d;
const DIVIDE: u8 = 0x5e;
const MAX: u8 = 0x5f;
const COMPARE: u8 = 0xc2;
/// What a comparison tests. Only floats have the last two.
const EQUAL: u8 = 0;
const LESS: u8 = 1;
const AT_MOST: u8 = 2;
const UNEQUAL: u8 = 4;
const UNORDERED: u8 = 3;
const ORDERED_AND_UNEQUAL: u8 = 12;
/// The kinds of shift by a constant.
const ROTATE: u8 = 1;
const RIGHT: u8 = 2;
const RIGHT_WITH_SIGN: u8 = 4;
const LEFT: u8 = 6;

impl Tracer for Listing {
    type Lanes = Lanes;

    fn operate(&mut self, operation: Operation, operands: &[&Lanes]) -> Lanes {
        use Operation::*;
        let [x, y, z] = [0, 1, 2].map(|index| operands.get(index).map_or(Lanes::Unknown, |&&lanes| lanes));
        if let Some((op, lane)) = operation.as_binary() {
            return self.binary(op, lane, x, y).expect("a chain does only simple ops");
        }
        if let Some((direction, lane)) = operation.as_comparison() {
            return Lanes::Flags(self.compare(condition(direction), lane, x, y), MASK);
        }
        match operation {
            Fma => self.fma(false, [x, y, z]),
            Sqrt => self.on_floats(SQRT, false, [x]),
            ShiftLeft(by) => self.shifted(LEFT, x, by),
            ShiftRight(by) => self.shifted(RIGHT, x, by),
            RotateLeft(by) => self.shifted(ROTATE, x, by),
            RoundResultToBf16 => self.nearest_bf16(x, false),
            RoundToBf16 => self.nearest_bf16(x, true),
            Select => {
                let mask = self.mask(x);
                self.select(false, mask, y, z)
            }
            LoadBf16 => self.shifted(LEFT, x, 16),
            StoreBf16 => self.shifted(RIGHT, x, 16),
            LoadMask => Lanes::Flags(self.mask(x), MASK),
            StoreMask => Lanes::Flags(self.mask(x), PREDICATE),
            _ => unreachable!("a trace has no {operation:?}"),
        }
    }

    fn call(&mut self, primitive: &Primitive, operands: &[(&Lanes, usize)], size: usize) -> Lanes {
        let fits = operands.iter().map(|operand| operand.1).chain([size]).all(|size| size <= size_of::<u64>());
        let operands = [0, 1, 2].map(|index| operands.get(index).map_or(Lanes::Unknown, |&(&lanes, _)| lanes));
        primitive.meaning.filter(|_| fits).and_then(|meaning| self.inline(meaning, operands, size)).unwrap_or_default()
    }
}

impl Listing {
    fn inline(&mut self, meaning: Meaning, [x, y, z]: [Lanes; 3], size: usize) -> Option<Lanes> {
        Some(match meaning {
            Meaning::Copy => x,
            Meaning::Select => {
                let mask = self.mask(x);
                self.select(size == size_of::<u64>(), mask, y, z)
            }
            Meaning::LookUp(len) if size == size_of::<u32>() => self.look_up(x, len, y)?,
            Meaning::NearestPair => self.map(true, [x], |this, [x]| this.nearest_pair(x)),
            Meaning::Fma(lane) => self.fma(is_long(lane), [x, y, z]),
            Meaning::Unary(op, lane) => self.unary(op, lane, x)?,
            Meaning::Binary(op, lane) => self.binary(op, lane, x, y)?,
            Meaning::Compare(_, Lane::C64) | Meaning::LookUp(_) => return None,
            Meaning::Compare(direction, lane) => {
                Lanes::Flags(self.compare(condition(direction), lane, x, y), PREDICATE)
            }
            Meaning::Cast(from, to) => self.cast(x, from, to),
            Meaning::Extend(kind, bits) => {
                let raised = self.shifted(LEFT, x, 32 - bits as u8);
                self.shifted(if kind == Kind::Signed { RIGHT_WITH_SIGN } else { RIGHT }, raised, 32 - bits as u8)
            }
            Meaning::Widen(ElementType::F16) => self.widened_f16(x),
            Meaning::Narrow(ElementType::F16) => self.nearest_f16(x),
            Meaning::Widen(element) | Meaning::Narrow(element) if !element.is_integer() => return None,
            Meaning::Narrow(element) if element.bits() >= 8 => x,
            Meaning::Widen(element) | Meaning::Narrow(element) => {
                self.inline(Meaning::Extend(element.kind(), element.bits()), [x, y, z], size)?
            }
        })
    }

    fn unary(&mut self, op: UnaryOp, lane: Lane, x: Lanes) -> Option<Lanes> {
        use Lane::*;
        use UnaryOp::*;
        let long = is_long(lane);
        let sign = Lanes::Constant(if long { 1 << 63 } else { 1 << 31 });
        let on_integers = |this: &mut Self, byte| this.apply(Opcode::evex(0x66, 0x0f38, byte).long(long), long, [x]);
        let rounded = |this: &mut Self, mode: u8| {
            let opcode = Opcode::evex(0x66, 0x0f3a, 0x08 + u8::from(long)).long(long);
            this.map(long, [x], |this, x| this.op_with(opcode, &x, mode))
        };
        Some(match (op, lane) {
            (Abs, F64) => self.bitwise(BinaryOp::And, long, x, Lanes::Constant(u64::MAX >> 1)),
            (Negate, F64) => self.bitwise(BinaryOp::Xor, long, x, sign),
            (Sqrt, F64) => self.on_floats(SQRT, long, [x]),
            (RoundEven, F32 | F64) => rounded(self, 8),
            (Floor, F32 | F64) => rounded(self, 9),
            (Ceil, F32 | F64) => rounded(self, 10),
            (IsFinite, F32 | F64) => {
                let difference = self.on_floats(SUBTRACT, long, [x, x]);
                Lanes::Flags(self.compare(EQUAL, lane, difference, difference), PREDICATE)
            }
            (Abs, I32 | I64) => on_integers(self, 0x1e + u8::from(long)),
            (Negate, I32 | U32 | I64 | U64) => self.binary(BinaryOp::Subtract, lane, Lanes::Constant(0), x)?,
            (Sign, I32 | I64) => {
                let raised = self.binary(BinaryOp::Max, lane, x, Lanes::Constant(u64::MAX))?;
                self.binary(BinaryOp::Min, lane, raised, Lanes::Constant(1))?
            }
            (Not, Pred) => self.bitwise(BinaryOp::Xor, long, x, Lanes::Constant(PREDICATE.into())),
            (Not, I64 | U64) => self.bitwise(BinaryOp::Xor, long, x, Lanes::Constant(u64::MAX)),
            (Popcount, _) => on_integers(self, 0x55),
            (CountLeadingZeros, _) => on_integers(self, 0x44),
            _ => return None,
        })
    }

    fn binary(&mut self, op: BinaryOp, lane: Lane, x: Lanes, y: Lanes) -> Option<Lanes> {
        use BinaryOp::*;
        let (long, is_signed) = (is_long(lane), lane != lane.unsigned());
        let (escape, byte) = match (op, lane) {
            (And | Or | Xor, _) => return Some(self.bitwise(op, long, x, y)),
            (_, Lane::Pred | Lane::C64 | Lane::C128) => return None,
            (Max | Min, Lane::F32 | Lane::F64) => return Some(self.extremum(op, lane, x, y)),
            (_, Lane::F32 | Lane::F64) => {
                let known = [(Add, ADD), (Subtract, SUBTRACT), (Multiply, MULTIPLY), (Divide, DIVIDE)];
                return known.iter().find(|pair| pair.0 == op).map(|pair| self.on_floats(pair.1, long, [x, y]));
            }
            (Divide, _) if !long => return Some(self.quotient(lane, x, y)),
            (Add, _) => (0x0f, if long { 0xd4 } else { 0xfe }),
            (Subtract, _) => (0x0f, if long { 0xfb } else { 0xfa }),
            (Multiply, _) => (0x0f38, 0x40),
            (Max, _) => (0x0f38, if is_signed { 0x3d } else { 0x3f }),
            (Min, _) => (0x0f38, if is_signed { 0x39 } else { 0x3b }),
            (ShiftRightLogical, _) => (0x0f38, 0x45),
            (ShiftRightArithmetic, _) => (0x0f38, 0x46),
            (ShiftLeft, _) => (0x0f38, 0x47),
            _ => return None,
        };
        Some(self.apply(Opcode::evex(0x66, escape, byte).long(long), long, [x, y]))
    }

    fn apply<const N: usize>(&mut self, opcode: Opcode, is_long: bool, operands: [Lanes; N]) -> Lanes {
        self.map(is_long, operands, |this, operands| this.op(opcode, &operands))
    }

    fn on_floats<const N: usize>(&mut self, byte: u8, is_long: bool, operands: [Lanes; N]) -> Lanes {
        self.apply(float(byte, is_long), is_long, operands)
    }

    fn fma(&mut self, is_long: bool, operands: [Lanes; 3]) -> Lanes {
        self.apply(Opcode::evex(0x66, 0x0f38, 0xa8).long(is_long).form(Form::Tied), is_long, operands)
    }

    fn shifted(&mut self, kind: u8, x: Lanes, by: u8) -> Lanes {
        self.map(false, [x], |this, x| this.op_with(Opcode::evex(0x66, 0x0f, 0x72).form(Form::Extended(kind)), &x, by))
    }

    /// Flags stay in mask registers.
    fn bitwise(&mut self, op: BinaryOp, is_long: bool, x: Lanes, y: Lanes) -> Lanes {
        let (on_masks, on_vectors) = match op {
            BinaryOp::And => (0x41, 0xdb),
            BinaryOp::Or => (0x45, 0xeb),
            _ => (0x47, 0xef),
        };
        match (op, x, y) {
            (_, Lanes::Flags(x, bits), Lanes::Flags(y, other)) if bits == other => {
                Lanes::Flags(self.mask_op(Opcode::vex(0, 0x0f, on_masks, true), &[x, y], None), bits)
            }
            (BinaryOp::Xor, Lanes::Flags(x, bits), Lanes::Constant(other)) if u64::from(bits) == other => {
                Lanes::Flags(self.mask_op(Opcode::vex(0, 0x0f, 0x44, false), &[x], None), bits)
            }
            (BinaryOp::And, Lanes::Flags(x, bits), Lanes::Constant(other)) => Lanes::Flags(x, bits & other as u32),
            _ => self.apply(Opcode::evex(0x66, 0x0f, on_vectors), is_long, [x, y]),
        }
    }

    fn compare(&mut self, condition: u8, lane: Lane, x: Lanes, y: Lanes) -> Value {
        let opcode = match lane.element().kind() {
            Kind::Float => float(COMPARE, is_long(lane)),
            kind => Opcode::evex(0x66, 0x0f3a, if kind == Kind::Signed { 0x1f } else { 0x1e }).long(is_long(lane)),
        };
        let masks = self.map(is_long(lane), [x, y], |this, x| this.mask_op(opcode, &x, Some(condition)));
        self.joined_mask(masks)
    }

    /// NaN wins, and the two zeros differ.
    fn extremum(&mut self, op: BinaryOp, lane: Lane, x: Lanes, y: Lanes) -> Lanes {
        let (pick, merge) = if op == BinaryOp::Max { (MAX, BinaryOp::And) } else { (MIN, BinaryOp::Or) };
        let long = is_long(lane);
        let [first, second] = [[x, y], [y, x]].map(|pair| self.on_floats(pick, long, pair));
        let (merged, sum) = (self.bitwise(merge, long, first, second), self.on_floats(ADD, long, [x, y]));
        self.map(long, [x, y, sum, merged], |this, [x, y, sum, merged]| {
            let is_nan = this.mask_op(float(COMPARE, long), &[x, y], Some(UNORDERED));
            this.blend(long, is_nan, sum, merged)
        })
    }

    /// As [`integer::quotient`](crate::math::integer::quotient). The one that overflows converts to the least integer.
    fn quotient(&mut self, lane: Lane, x: Lanes, y: Lanes) -> Lanes {
        let dividend = self.cast(x, lane, Lane::F64);
        if let Lanes::Constant(by @ 1..0x8000_0000) = y {
            // With the reciprocal rounded up, no whole quotient falls short.
            let reciprocal = Lanes::Constant((by as f64).recip().next_up().to_bits());
            let nearly = self.on_floats(MULTIPLY, true, [dividend, reciprocal]);
            return self.truncated(nearly, Lane::F64, lane);
        }
        let divisor = self.cast(y, lane, Lane::F64);
        let exact = self.on_floats(DIVIDE, true, [dividend, divisor]);
        let (whole, is_zero) =
            (self.truncated(exact, Lane::F64, lane), self.compare(EQUAL, lane, y, Lanes::Constant(0)));
        self.select(false, is_zero, Lanes::Constant(u64::MAX), whole)
    }

    fn cast(&mut self, x: Lanes, from: Lane, to: Lane) -> Lanes {
        let (sizes @ [from_long, to_long], is_signed) = ([from, to].map(is_long), from != from.unsigned());
        let x = if from == Lane::Pred { Lanes::Flags(self.mask(x), PREDICATE) } else { x };
        let conversion = match (from.element().is_float(), to.element().is_float()) {
            (true, true) => float(0x5a, from_long),
            (true, false) => return self.saturated(x, from, to),
            (false, true) => match (is_signed, to_long) {
                (true, false) => Opcode::evex(0, 0x0f, 0x5b),
                (true, true) => Opcode::evex(0xf3, 0x0f, 0xe6),
                (false, false) => Opcode::evex(0xf2, 0x0f, 0x7a),
                (false, true) => Opcode::evex(0xf3, 0x0f, 0x7a),
            }
            .long(from_long),
            _ if to_long => Opcode::evex(0x66, 0x0f38, if is_signed { 0x25 } else { 0x35 }),
            _ => Opcode::evex(0xf3, 0x0f38, 0x35).form(Form::Reversed),
        };
        self.resized(x, sizes, conversion)
    }

    /// What has no such integer gives the least of a signed type, and the greatest of an unsigned one.
    fn truncated(&mut self, x: Lanes, from: Lane, to: Lane) -> Lanes {
        let (prefix, byte) = match (from, to) {
            (Lane::F32, Lane::I32) => (0xf3, 0x5b),
            (_, Lane::I32) => (0x66, 0xe6),
            (_, Lane::U32) => (0, 0x78),
            (_, Lane::I64) => (0x66, 0x7a),
            _ => (0x66, 0x78),
        };
        self.resized(x, [from, to].map(is_long), Opcode::evex(prefix, 0x0f, byte).long(is_long(from)))
    }

    fn saturated(&mut self, x: Lanes, from: Lane, to: Lane) -> Lanes {
        let (zero, limit) = (Lanes::Constant(0), 1u64 << (to.element().bits() - 1));
        if to == to.unsigned() {
            // Of a NaN and a number, the instruction gives the second.
            let raised = self.on_floats(MAX, is_long(from), [x, zero]);
            return self.truncated(raised, from, to);
        }
        let bits = if is_long(from) { (limit as f64).to_bits() } else { (limit as f32).to_bits().into() };
        let (whole, overflows) = (self.truncated(x, from, to), self.compare(AT_MOST, from, Lanes::Constant(bits), x));
        let number = self.select(is_long(to), overflows, Lanes::Constant(limit - 1), whole);
        let is_nan = self.compare(UNORDERED, from, x, x);
        self.select(is_long(to), is_nan, zero, number)
    }

    fn nearest_bf16(&mut self, x: Lanes, keeps_nan: bool) -> Lanes {
        let add = Opcode::evex(0x66, 0x0f, 0xfe);
        let high = self.shifted(RIGHT, x, 16);
        let odd = self.bitwise(BinaryOp::And, false, high, Lanes::Constant(1));
        let nudged = self.apply(add, false, [x, Lanes::Constant(0x7fff)]);
        let mut rounded = self.apply(add, false, [nudged, odd]);
        if keeps_nan {
            let nan = self.bitwise(BinaryOp::Or, false, x, Lanes::Constant(QUIET.into()));
            rounded = self.unless_nan(x, nan, rounded);
        }
        self.bitwise(BinaryOp::And, false, rounded, Lanes::Constant(0xffff_0000))
    }

    /// The instruction would make every NaN quiet.
    fn widened_f16(&mut self, x: Lanes) -> Lanes {
        let packed = self.apply(truncation(2).form(Form::Reversed), false, [x]);
        let (wide, raised) = (self.apply(Opcode::evex(0x66, 0x0f38, 0x13), false, [packed]), self.shifted(LEFT, x, 13));
        let kept = self.bitwise(BinaryOp::Or, false, raised, Lanes::Constant((!QUIET).into()));
        let nan = self.bitwise(BinaryOp::And, false, wide, kept);
        self.unless_nan(wide, nan, wide)
    }

    /// The instruction would keep a NaN's payload.
    fn nearest_f16(&mut self, x: Lanes) -> Lanes {
        let bare = self.bitwise(BinaryOp::And, false, x, Lanes::Constant(0xff80_0000));
        let nan = self.bitwise(BinaryOp::Or, false, bare, Lanes::Constant(QUIET.into()));
        let x = self.unless_nan(x, nan, x);
        self.map(false, [x], |this, x| {
            let packed = this.op_with(Opcode::evex(0x66, 0x0f3a, 0x1d).form(Form::Reversed), &x, 0);
            this.op(zero_extension(2), &[packed])
        })
    }

    fn unless_nan(&mut self, x: Lanes, nan: Lanes, number: Lanes) -> Lanes {
        let is_nan = self.compare(UNORDERED, Lane::F32, x, x);
        self.select(false, is_nan, nan, number)
    }

    fn nearest_pair(&mut self, x: Value) -> Value {
        let through_single =
            |this: &mut Self, x| [true, false].iter().fold(x, |x, &long| this.op(float(0x5a, long), &[x]));
        let high = through_single(self, x);
        let rest = self.op(float(SUBTRACT, true), &[x, high]);
        let low = through_single(self, rest);
        let (sum, zero) = (self.op(float(ADD, true), &[high, low]), self.splat(true, 0));
        // If the high part is infinite, the sum is NaN. If it is zero, so is the low one.
        let is_sum = self.mask_op(float(COMPARE, true), &[sum, zero], Some(ORDERED_AND_UNEQUAL));
        self.blend(true, is_sum, sum, high)
    }

    /// A table of up to two vectors is read into registers.
    fn look_up(&mut self, table: Lanes, len: usize, indices: Lanes) -> Option<Lanes> {
        let Lanes::Stored { register, .. } = table else { return None };
        let raised = self.binary(BinaryOp::Max, Lane::I32, indices, Lanes::Constant(0))?;
        let last = Lanes::Constant((len - 1).min(i32::MAX as usize) as u64);
        let indices = self.binary(BinaryOp::Min, Lane::I32, raised, last).map(|lanes| self.words(lanes))?;
        let read = |this: &mut Self, instruction, access, count: usize| {
            let predicate = Some(this.constant(Class::Mask, [(1 << count.min(VECTOR)) - 1; 8]));
            this.push(Instruction { predicate, memory: Some((register, access)), ..instruction })
        };
        let part = |this: &mut Self, first: usize| {
            read(this, Instruction::new(LOAD, &[]), Access::Fixed { offset: first * size_of::<u32>() }, len - first)
        };
        Some(Lanes::Words(if len <= VECTOR {
            let elements = part(self, 0);
            self.op(Opcode::evex(0x66, 0x0f38, 0x36), &[indices, elements])
        } else if len <= 2 * VECTOR {
            let [low, high] = [0, VECTOR].map(|first| part(self, first));
            self.op(Opcode::evex(0x66, 0x0f38, 0x76).form(Form::Tied), &[indices, low, high])
        } else {
            read(self, Instruction::new(Opcode::evex(0x66, 0x0f38, 0x90), &[indices]), Access::Gathered, VECTOR)
        }))
    }
}

fn is_long(lane: Lane) -> bool {
    lane.size() == size_of::<u64>()
}

fn float(byte: u8, is_long: bool) -> Opcode {
    Opcode::evex(if is_long { 0x66 } else { 0 }, 0x0f, byte).long(is_long)
}

/// A greater-than comes with its operands swapped.
fn condition(direction: Direction) -> u8 {
    match direction {
        Direction::Eq => EQUAL,
        Direction::Ne => UNEQUAL,
        Direction::Lt | Direction::Gt => LESS,
        Direction::Le | Direction::Ge => AT_MOST,
    }
}
