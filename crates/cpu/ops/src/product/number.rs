//! The real types that sums of products are kept in. Every other type widens to one of these.

use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{SimdElement, f32x4, f32x16, f64x2, f64x8, i32x4, i32x16, i64x2, i64x8};

/// What a TPU's matrix unit sums at once. A kernel that adds up such blocks then gets the bits of the whole product.
pub const MXU_TERMS: usize = 128;

pub trait Number: Pod + Default + Send + Sync + SimdElement {
    /// A cache line of them, and a quarter of that.
    type Vector<S: Simd>: MulAdd<S, Element = Self>;
    type ShortVector<S: Simd>: MulAdd<S, Element = Self>;
    /// How many terms a GEMM sums from zero, before it adds those to the earlier ones.
    const RUN_TERMS: usize;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub trait MulAdd<S: Simd>: SimdBase<S, Element: Number> {
    fn times_plus(self, factor: Self, sum: Self) -> Self;
}

macro_rules! numbers {
    ($($number:ty, $vector:ident, $short:ident, $run:expr, $plus:path, $minus:path, $times:path, |$x:ident, $y:ident, $z:ident| $mul_add:expr;)*) => {$(
        impl Number for $number {
            type Vector<S: Simd> = $vector<S>;
            type ShortVector<S: Simd> = $short<S>;
            const RUN_TERMS: usize = $run;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }

        numbers!(@vector $vector, |$x, $y, $z| $mul_add);
        numbers!(@vector $short, |$x, $y, $z| $mul_add);
    )*};
    (@vector $vector:ident, |$x:ident, $y:ident, $z:ident| $mul_add:expr) => {
        impl<S: Simd> MulAdd<S> for $vector<S> {
            #[inline(always)]
            fn times_plus(self, $y: Self, $z: Self) -> Self {
                let $x = self;
                $mul_add
            }
        }
    };
}

numbers! {
    f32, f32x16, f32x4, MXU_TERMS, Add::add, Sub::sub, Mul::mul, |x, y, z| x.mul_add(y, z);
    f64, f64x8, f64x2, usize::MAX, Add::add, Sub::sub, Mul::mul, |x, y, z| x.mul_add(y, z);
    i32, i32x16, i32x4, usize::MAX, i32::wrapping_add, i32::wrapping_sub, i32::wrapping_mul, |x, y, z| x * y + z;
    i64, i64x8, i64x2, usize::MAX, i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul, |x, y, z| x * y + z;
}
