//! What a chain can do, and how it is written down.

/// The commonest operations, any two of which make one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basic {
    Load,
    Store,
    Add,
    Subtract,
    SubtractFrom,
    Multiply,
    Nothing,
}

impl Basic {
    pub(super) const COUNT: u8 = Self::Nothing as u8 + 1;
}

/// An operation on 32-bit lanes, which are `f32` unless its name says otherwise. The running value is its first
/// operand. Comparisons give masks, of all ones or all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Basic(Basic),
    Divide,
    DivideInto,
    Maximum,
    Minimum,
    Square,
    Sqrt,
    RoundToBf16,
    /// For the result of arithmetic on bf16 numbers, whose NaNs have no low bits to lose.
    RoundResultToBf16,
    Equal,
    Less,
    Greater,
    AtMost,
    AtLeast,
    IntEqual,
    IntLess,
    IntGreater,
    IntAdd,
    IntSubtract,
    IntSubtractFrom,
    IntMultiply,
    And,
    Or,
    Xor,
    /// By 1 to 31 bits, like the next two.
    ShiftLeft(u8),
    ShiftRight(u8),
    RotateLeft(u8),
    /// Of a mask, a value for where it is set, and one for where it is not.
    Select,
    /// A select with its second operand first.
    KeepIf,
    /// A select with its third operand first.
    KeepUnless,
    LoadBf16,
    /// From predicates.
    LoadMask,
    /// For lanes that are bf16 numbers already.
    StoreBf16,
    /// To predicates.
    StoreMask,
}

impl Operation {
    pub const ADD: Self = Self::Basic(Basic::Add);
    pub const SUBTRACT: Self = Self::Basic(Basic::Subtract);
    pub const MULTIPLY: Self = Self::Basic(Basic::Multiply);

    /// The operation that does the same when its operand at `position` is moved to the front.
    pub(super) fn led_by(self, position: usize) -> Self {
        match (self, position) {
            (_, 0) => self,
            (Self::SUBTRACT, _) => Self::Basic(Basic::SubtractFrom),
            (Self::Divide, _) => Self::DivideInto,
            (Self::IntSubtract, _) => Self::IntSubtractFrom,
            (Self::Less, _) => Self::Greater,
            (Self::AtMost, _) => Self::AtLeast,
            (Self::IntLess, _) => Self::IntGreater,
            (Self::Select, 1) => Self::KeepIf,
            (Self::Select, _) => Self::KeepUnless,
            _ => self,
        }
    }

    /// Whether its operand is narrower than a lane, and so always in memory.
    pub(super) fn widens(self) -> bool {
        matches!(self, Self::LoadBf16 | Self::LoadMask)
    }

    /// Whether it writes its result to memory, and leaves the running value as it is.
    pub(super) fn narrows(self) -> bool {
        matches!(self, Self::StoreBf16 | Self::StoreMask)
    }

    pub(super) fn result_size(self) -> usize {
        match self {
            Self::StoreBf16 => 2,
            Self::StoreMask => 1,
            _ => 4,
        }
    }

    /// Whether its results are never subnormal while subnormals are flushed, nor signalling NaNs.
    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::ADD | Self::SUBTRACT | Self::MULTIPLY | Self::Divide | Self::Square | Self::Sqrt)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Code {
    /// Two basic operations as one number, so that choosing both is one jump.
    Pair(u8),
    Other(Operation),
}

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub code: Code,
    /// Those that it does not use are slot 0.
    pub slots: [u32; 2],
}

/// Appends an operation on these slots, to the last link if that has room.
pub(super) fn append(links: &mut Vec<Link>, operation: Operation, slots: &[usize]) {
    const NOTHING: u8 = Basic::Nothing as u8;
    let slots = [0, 1].map(|index| slots.get(index).map_or(0, |&slot| slot as u32));
    match (operation, links.last_mut()) {
        (Operation::Basic(second), Some(Link { code: Code::Pair(pair), slots: [_, slot] }))
            if *pair % Basic::COUNT == NOTHING =>
        {
            (*pair, *slot) = (*pair - NOTHING + second as u8, slots[0]);
        }
        (Operation::Basic(first), _) => {
            links.push(Link { code: Code::Pair(first as u8 * Basic::COUNT + NOTHING), slots })
        }
        _ => links.push(Link { code: Code::Other(operation), slots }),
    }
}
