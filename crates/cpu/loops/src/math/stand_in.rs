//! Stand-ins for a TPU's approximations, which are not public. Only the size of their errors is a TPU's.
//!
//! Each is a short polynomial, bent by a Chebyshev-like one until its worst error is the wanted number of ULPs. They are
//! exact at zeros, infinities and the like, and give the same bits on every processor. They run with subnormals flushed.

use std::array;
use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::single::{self, ROUNDER, WIDE_ROUNDER, polynomial, power_of_two, rounded_integer};

/// The relative error that is one ULP of a result just below a power of two, and less than that of any other.
const LEAST_ULP: f32 = f32::EPSILON / 2.0;
/// The greatest size of an operand whose exponential is finite.
pub const EXP_RANGE: f32 = 128.0 * LN_2;

fn bent<const N: usize>(fit: [f32; N], bend: [f32; N], by: f32) -> [f32; N] {
    array::from_fn(|power| by.mul_add(bend[power], fit[power]))
}

/// `exp` or `exp2`. Part of the error grows with the operand, as it does on a TPU, which first multiplies that by a
/// constant and rounds the product.
#[derive(Clone, Copy)]
pub struct Exponential {
    /// 2^f = 1 + f + f (1 - f) `curve`(f), for f from 0 to 1.
    curve: [f32; 4],
    growing_ulps: f32,
}

impl Exponential {
    pub fn new(steady_ulps: f32, growing_ulps: f32) -> Self {
        let fit = [-0.3068483, -0.06668903, -0.010870353, -0.001879359];
        let bend = [30.776834, -260.74554, 597.57556, -398.38373];
        Self { curve: bent(fit, bend, steady_ulps * f32::EPSILON), growing_ulps }
    }

    #[inline(always)]
    pub fn exp(self, x: f32) -> f32 {
        const LOG2_E_REST: f32 = (std::f64::consts::LOG2_E - LOG2_E as f64) as f32;
        let rest = LOG2_E_REST + self.growing_ulps * (LEAST_ULP * LOG2_E / EXP_RANGE);
        let x = x.clamp(-88.0, 89.0);
        let n = (x * LOG2_E).floor();
        let f = x.mul_add(rest, x.mul_add(LOG2_E, -n));
        Self::join(n, f, polynomial(f, self.curve))
    }

    /// Exact for an integer.
    #[inline(always)]
    pub fn exp2(self, x: f32) -> f32 {
        let x = x.clamp(-127.0, 128.0);
        let (n, sag) = (x.floor(), self.growing_ulps * (4.0 * f32::EPSILON / 128.0));
        Self::join(n, x - n, x.mul_add(sag, polynomial(x - n, self.curve)))
    }

    /// The exponents -127 and 128 give zero and infinity.
    #[inline(always)]
    fn join(n: f32, f: f32, curve: f32) -> f32 {
        f.mul_add(-f, f).mul_add(curve, 1.0 + f) * power_of_two(rounded_integer(n + ROUNDER))
    }
}

#[derive(Clone, Copy)]
pub struct Expm1([f32; 5]);

impl Expm1 {
    pub fn new(ulps: f32) -> Self {
        // The relative error 4 s (1 - s), where s rises from 0 to 1 as the square of the reduced operand.
        const S: f32 = 4.0 / (LN_2 * LN_2);
        Self(bent(single::EXPM1_TAIL, [0.0, 4.0 * S, 0.0, -4.0 * S * S, 0.0], ulps * LEAST_ULP))
    }

    #[inline(always)]
    pub fn of(self, x: f32) -> f32 {
        single::expm1_by(x, self.0)
    }
}

/// A logarithm whose error is that of the mantissa's, so it is relatively greatest near 1.
#[derive(Clone, Copy)]
pub struct Logarithm {
    /// log(1 + f) / f, for a `1 + f` between the square roots of 1/2 and 2.
    slope: [f32; 7],
    of_two: f32,
}

impl Logarithm {
    /// The error of the fit before it is bent.
    pub const MIN_ULPS: f32 = 19.0;

    /// To the base in which 2 has this logarithm.
    pub fn new(of_two: f32, ulps: f32) -> Self {
        let fit = [1.000001, -0.50001115, 0.33314508, -0.24909745, 0.20496324, -0.18667832, 0.11896082];
        let bend = [1.0004812, -0.50507694, -46.387417, 23.480967, 258.92062, -133.80003, 68.41052];
        Self { slope: bent(fit, bend, (ulps - Self::MIN_ULPS) * LEAST_ULP).map(|term| term * (of_two / LN_2)), of_two }
    }

    #[inline(always)]
    pub fn of(self, x: f32) -> f32 {
        self.given(x, |_, mantissa| mantissa - 1.0)
    }

    #[inline(always)]
    pub fn of_one_plus(self, x: f32) -> f32 {
        let far = self.given(1.0 + x, |exponent, mantissa| if exponent == 0 { x } else { mantissa - 1.0 }).copysign(x);
        // There XLA takes two terms of the series.
        if x.abs() < 1e-4 { x.mul_add(-0.5, 1.0) * x } else { far }
    }

    /// `fraction` gives the mantissa less 1.
    #[inline(always)]
    fn given(self, x: f32, fraction: impl Fn(i32, f32) -> f32) -> f32 {
        let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
        let f = fraction(exponent, f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32)));
        let result = (exponent as f32).mul_add(self.of_two, f * polynomial(f, self.slope));
        let below = if x >= 0.0 { f32::NEG_INFINITY } else { f32::NAN };
        let above = if x < f32::INFINITY { result } else { x };
        if x >= f32::MIN_POSITIVE { above } else { below }
    }
}

/// A rational function, which reaches 1 a little early.
#[derive(Clone, Copy)]
pub struct Tanh([f32; 4]);

impl Tanh {
    /// The error of the fit before it is bent.
    pub const MIN_ULPS: f32 = 24.0;

    pub fn new(ulps: f32) -> Self {
        let (fit, bend) = ([1.0, 0.12298484, 0.002270927, 3.8847515e-6], [0.0, 0.58437216, -0.055066116, 0.0009346075]);
        Self(bent(fit, bend, (ulps - Self::MIN_ULPS) * LEAST_ULP))
    }

    #[inline(always)]
    pub fn of(self, x: f32) -> f32 {
        let x = x.clamp(-7.25, 7.25);
        let below = polynomial(x * x, [1.0, 0.4563115, 0.02105125, 0.00014150106]);
        (x * polynomial(x * x, self.0) / below).clamp(-1.0, 1.0)
    }
}

/// A wave over the fraction of a mantissa, from 1 to 2. It is zero at both ends, and its greatest size is 1.
macro_rules! wave {
    ($mantissa:expr) => {{
        let centred = $mantissa - 1.5;
        centred * centred.mul_add(centred, -0.25) * 20.7846
    }};
}

/// `y`, off by up to `ulps`. This keeps the order of values, and leaves zeros and powers of two as they are.
#[inline(always)]
pub fn ripple(y: f32, ulps: f32) -> f32 {
    let mantissa = f32::from_bits(y.to_bits() << 9 >> 9 | 1f32.to_bits());
    let steps = rounded_integer(wave!(mantissa).mul_add(ulps, ROUNDER));
    if y.is_finite() { f32::from_bits(y.to_bits().wrapping_add_signed(steps)) } else { y }
}

/// [`ripple`] for an `f64`.
#[inline(always)]
pub fn wide_ripple(y: f64, ulps: f64) -> f64 {
    let mantissa = f64::from_bits(y.to_bits() << 12 >> 12 | 1f64.to_bits());
    let steps = wave!(mantissa).mul_add(ulps, WIDE_ROUNDER).to_bits().wrapping_sub(WIDE_ROUNDER.to_bits());
    if y.is_finite() { f64::from_bits(y.to_bits().wrapping_add(steps)) } else { y }
}

/// A TPU refines its estimate of `1 / x`, which is off by `ulps`, by adding a small term. For the least results that
/// term is subnormal and lost.
#[inline(always)]
pub fn reciprocal(x: f32, ulps: f32) -> f32 {
    const LEAST_UNREFINED: f32 = (1u128 << 110) as f32;
    ripple(1.0 / x, if x.abs() < LEAST_UNREFINED { 0.0 } else { ulps })
}
