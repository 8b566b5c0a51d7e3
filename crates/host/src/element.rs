//! The types of array elements, and the Rust types that stand for them.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, Pod};
use simtpu_array::{bf16, c64, c128, f16};

/// The type of an array's elements. It prints as in HLO text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ElementType(pub(crate) simtpu_array::ElementType);

macro_rules! element_types {
    ($($name:ident)*) => {
        $(
            #[doc = concat!("XLA's `", stringify!($name), "`.")]
            pub const $name: Self = Self(simtpu_array::ElementType::$name);
        )*
    };
}

impl ElementType {
    /// A boolean.
    pub const PRED: Self = Self(simtpu_array::ElementType::Pred);
    /// Orders effects, and holds no data.
    pub const TOKEN: Self = Self(simtpu_array::ElementType::Token);

    element_types!(S1 S2 S4 S8 S16 S32 S64 U1 U2 U4 U8 U16 U32 U64 BF16 F16 F32 F64 C64 C128);
    element_types!(F4E2M1FN F6E2M3FN F6E3M2FN F8E3M4 F8E4M3 F8E4M3FN F8E4M3FNUZ F8E4M3B11FNUZ F8E5M2 F8E5M2FNUZ);
    element_types!(F8E8M0FNU);

    /// The bytes that one element takes in host memory. A type narrower than a byte takes a whole one.
    pub fn size(self) -> usize {
        self.0.size()
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

mod private {
    #[expect(unnameable_types, reason = "that is what seals it")]
    pub trait Sealed {}
}

/// A Rust type that a [`Literal`](crate::Literal) can hold. Other types, such as `s4`, go through bytes or text.
///
/// Only this crate implements it.
pub trait Element: private::Sealed + NoUninit + CheckedBitPattern + Send + Sync {
    /// The element type that it stands for.
    const TYPE: ElementType;
}

/// An [`Element`] of which any bytes are a value, so that raw memory can be copied into it: all but `bool`.
pub trait Native: Element + Pod {}

impl private::Sealed for bool {}

impl Element for bool {
    const TYPE: ElementType = ElementType::PRED;
}

macro_rules! natives {
    ($($native:ty),*) => {$(
        impl private::Sealed for $native {}

        impl Element for $native {
            const TYPE: ElementType = ElementType(<$native as simtpu_array::Native>::ELEMENT);
        }

        impl Native for $native {}
    )*};
}

natives!(i8, i16, i32, i64, u8, u16, u32, u64, bf16, f16, f32, f64, c64, c128);
