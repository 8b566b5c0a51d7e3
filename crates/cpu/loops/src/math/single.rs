//! Transcendental functions of `f32` without branches, so that a loop over them is vectorised.
//!
//! Each uses only correctly rounded operations, and so gives the same bits on every processor. The stated errors are
//! the bounds that the tests hold them to. The polynomials are weighted minimax fits, lowest power first.
//!
//! Logarithms and powers take their operands apart by bits, so a caller that flushes subnormals does so first.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E};
use std::f64::consts as wide;

/// What `LN_2` lacks of ln 2, and the same for half of π.
const LN_2_REST: f32 = (wide::LN_2 - LN_2 as f64) as f32;
const FRAC_PI_2_REST: f32 = (wide::FRAC_PI_2 - FRAC_PI_2 as f64) as f32;
/// Adding this rounds to an integer, which the low bits of the sum then hold.
pub(super) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
pub const WIDE_ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
/// (e^r - 1 - r) / r², for sizes up to half of ln 2.
pub(super) const EXPM1_TAIL: [f32; 5] = [0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646];

#[inline(always)]
pub(super) fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

#[inline(always)]
pub(super) fn wide_polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

/// Two to the power `n`, which must be a normal exponent.
#[inline(always)]
pub(super) fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `(n, q)` such that e^x = 2^n (1 + q).
#[inline(always)]
fn split_exp(x: f32) -> (i32, f32) {
    split_exp_by(x, EXPM1_TAIL)
}

#[inline(always)]
fn split_exp_by(x: f32, tail: [f32; 5]) -> (i32, f32) {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    (rounded_integer(rounded), small_expm1(r, tail))
}

#[inline(always)]
pub(super) fn rounded_integer(plus_rounder: f32) -> i32 {
    plus_rounder.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// For sizes up to half of ln 2.
#[inline(always)]
fn small_expm1(r: f32, tail: [f32; 5]) -> f32 {
    polynomial(r, tail).mul_add(r * r, r)
}

/// 2^n (1 + q). Two factors reach the subnormals and infinity.
#[inline(always)]
fn join_exp(n: i32, q: f32) -> f32 {
    (1.0 + q) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
}

/// Within 1.1 ULP.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (n, q) = split_exp(x.clamp(-104.0, 89.0));
    join_exp(n, q)
}

/// Within 1.2 ULP, and exact for an integer.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    let x = x.clamp(-151.0, 129.0);
    let rounded = x + ROUNDER;
    join_exp(rounded_integer(rounded), small_expm1((x - (rounded - ROUNDER)) * LN_2, EXPM1_TAIL))
}

/// Within 2 ULP.
#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    expm1_by(x, EXPM1_TAIL)
}

#[inline(always)]
pub(super) fn expm1_by(x: f32, tail: [f32; 5]) -> f32 {
    let (n, q) = split_exp_by(x.clamp(-20.0, 89.0), tail);
    let half_scale = power_of_two(n.wrapping_sub(1));
    let result = 2.0 * half_scale.mul_add(q, half_scale - 0.5);
    if x.abs() < 1e-8 { x * flushing_one(x) } else { result }
}

/// One, in a form that the compiler must multiply by, so that a subnormal is flushed if the mode says so.
#[inline(always)]
fn flushing_one(tiny: f32) -> f32 {
    1.0 + tiny
}

/// Within 1.1 ULP.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (size, square) = (x.abs(), x * x);
    let near = polynomial(square, [-0.33333212, 0.1333036, -0.053721502, 0.020904161, -0.006860095, 0.0013039763]);
    let (n, q) = split_exp(2.0 * if size > 10.0 { 10.0 } else { size });
    let scale = power_of_two(n);
    let far = 1.0 - 2.0 / scale.mul_add(q, scale + 1.0);
    (if size < 0.9 { (near * square).mul_add(size, size) } else { far }).copysign(x)
}

/// `(2^n, q)` such that 2^x = 2^n (1 + q).
#[inline(always)]
fn wide_split_exp2(x: f64) -> (f64, f64) {
    let rounded = x + WIDE_ROUNDER;
    let r = (x - (rounded - WIDE_ROUNDER)) * wide::LN_2;
    let taylor = [1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0];
    (f64::from_bits(1f64.to_bits().wrapping_add(rounded.to_bits() << 52)), r * wide_polynomial(r, taylor))
}

/// Halves of e^|x| and of its reciprocal.
#[inline(always)]
fn half_powers(x: f32) -> (f32, f32) {
    let (n, q) = split_exp(if x.abs() > 90.0 { 90.0 } else { x.abs() });
    let grown = join_exp(n.wrapping_sub(1), q);
    (grown, 0.25 / grown)
}

/// Within 1.7 ULP.
#[inline(always)]
pub fn sinh(x: f32) -> f32 {
    let ((grown, shrunk), size) = (half_powers(x), x.abs());
    let near = polynomial(x * x, [0.16666667, 0.0083333505, 0.00019836066, 2.8174395e-6]);
    (if size < 1.0 { (near * (x * x)).mul_add(size, size) } else { grown - shrunk }).copysign(x)
}

/// Within 1.5 ULP.
#[inline(always)]
pub fn cosh(x: f32) -> f32 {
    let (grown, shrunk) = half_powers(x);
    grown + shrunk
}

/// Within 0.9 ULP. One of Newton's steps makes up for rounding twice.
#[inline(always)]
pub fn rsqrt(x: f32) -> f32 {
    let rough = 1.0 / x.sqrt();
    let refined = (x * rough).mul_add(-rough, 1.0).mul_add(0.5 * rough, rough);
    if refined.is_nan() { rough } else { refined }
}

/// Within 2.5 ULP.
#[inline(always)]
pub fn logistic(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// `(e, m)` such that a positive finite x = 2^e m, with m between the square roots of 1/2 and 2.
#[inline(always)]
fn split_log(x: f32) -> (f32, f32) {
    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * (1 << 23) as f32, 23) } else { (x, 0) };
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    ((exponent - shift) as f32, f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23) as u32)))
}

/// The logarithm of `x`, plus a `correction` far smaller than it.
#[inline(always)]
fn corrected_log(x: f32, correction: f32) -> f32 {
    let (exponent, mantissa) = split_log(x);
    let f = mantissa - 1.0;
    let tail = polynomial(
        f,
        [-0.4999999, 0.33333325, -0.250016, 0.20001999, -0.16608757, 0.14181265, -0.13244839, 0.12908173, -0.076219074],
    );
    with_log_limits(x, exponent.mul_add(LN_2, f + tail.mul_add(f * f, exponent.mul_add(LN_2_REST, correction))))
}

/// A logarithm of `x`, given the `result` that holds if it is positive and finite.
#[inline(always)]
fn with_log_limits(x: f32, result: f32) -> f32 {
    let bits = x.to_bits();
    let limit = if bits << 1 == 0 { f32::NEG_INFINITY.to_bits() } else { bits | ((bits >> 31) * f32::NAN.to_bits()) };
    if bits.wrapping_sub(1) < f32::MAX.to_bits() { result } else { f32::from_bits(limit) }
}

/// Within 1.1 ULP.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    corrected_log(x, 0.0)
}

/// For a positive finite `x`.
#[inline(always)]
fn wide_log2(x: f32) -> f64 {
    let (exponent, mantissa) = split_log(x);
    small_log1p(f64::from(mantissa) - 1.0).mul_add(wide::LOG2_E, exponent.into())
}

/// For a `1 + f` between the square roots of 1/2 and 2.
#[inline(always)]
fn small_log1p(f: f64) -> f64 {
    let s = f / (f + 2.0);
    s * wide_polynomial(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0])
}

/// For an `x` that is not negative.
#[inline(always)]
fn wide_log1p(x: f64) -> f32 {
    let exponent = (1.0 + x).to_bits().wrapping_sub(wide::FRAC_1_SQRT_2.to_bits()) >> 52;
    let scale = f64::from_bits(1f64.to_bits().wrapping_sub(exponent << 52));
    let exponent = f64::from_bits(WIDE_ROUNDER.to_bits() | exponent) - WIDE_ROUNDER;
    let result = exponent.mul_add(wide::LN_2, small_log1p(x.mul_add(scale, scale - 1.0)));
    (if x < f64::INFINITY { result } else { x }) as f32
}

/// Within 0.7 ULP.
#[inline(always)]
pub fn asinh(x: f32) -> f32 {
    let size = f64::from(x.abs());
    wide_log1p(size + (size.mul_add(size, 1.0).sqrt() - 1.0)).copysign(x)
}

/// Within 0.6 ULP.
#[inline(always)]
pub fn acosh(x: f32) -> f32 {
    let wide = f64::from(x);
    if x < 1.0 { f32::NAN } else { wide_log1p(wide - 1.0 + wide.mul_add(wide, -1.0).sqrt()) }
}

/// Within 0.6 ULP.
#[inline(always)]
pub fn atanh(x: f32) -> f32 {
    let size = f64::from(x.abs());
    if size > 1.0 { f32::NAN } else { (0.5 * wide_log1p(2.0 * size / (1.0 - size))).copysign(x) }
}

/// Within 0.6 ULP, and exact for a power of two.
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    with_log_limits(x, wide_log2(x) as f32)
}

/// Within 1.5 ULP.
#[inline(always)]
pub fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let result = corrected_log(sum, (x - (sum - 1.0)) / sum);
    if x.abs() < 1e-8 { x * flushing_one(x) } else { result }
}

/// Within 1.5 ULP.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let size = x.abs();
    let near =
        polynomial(x * x, [0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-5]);
    let log_complement = polynomial(
        (if size > 4.0 { 4.0 } else { size }) - 1.0,
        [-1.8496056, -2.638963, -0.8431687, -0.041279297, 0.009484545, -0.0015061472, 9.697717e-5],
    );
    let (n, q) = split_exp(log_complement);
    let far = (1.0 + q).mul_add(-power_of_two(n), 1.0);
    (if size < 1.0 { near.mul_add(size, size) } else { far }).copysign(x)
}

/// NaN for an angle so large that [`sin`], [`cos`] and [`tan`] would lose their accuracy.
#[inline(always)]
fn moderate(x: f32) -> f64 {
    (if x.abs() < 1e9 { x } else { f32::NAN }).into()
}

/// `x` less so many half turns, which may end in a half.
#[inline(always)]
fn less_half_turns(x: f64, half_turns: f64) -> f64 {
    const PI_REST: f64 = 1.2246467991473532e-16;
    half_turns.mul_add(-PI_REST, half_turns.mul_add(-wide::PI, x))
}

/// sin(x + `phase` π), for a phase of 0 or 1/2.
#[inline(always)]
fn shifted_sin(x: f32, phase: f64) -> f64 {
    let x = moderate(x);
    let rounded = x.mul_add(wide::FRAC_1_PI, phase) + WIDE_ROUNDER;
    let r = less_half_turns(x, rounded - WIDE_ROUNDER - phase);
    let taylor = [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362880.0, -1.0 / 39916800.0, 1.0 / 6227020800.0];
    f64::from_bits((r * wide_polynomial(r * r, taylor)).to_bits() ^ rounded.to_bits() << 63)
}

/// Within 0.6 ULP, or NaN for a huge angle.
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    shifted_sin(x, 0.0) as f32
}

/// Within 0.6 ULP, or NaN for a huge angle.
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    shifted_sin(x, 0.5) as f32
}

/// Within 0.6 ULP, or NaN for a huge angle.
#[inline(always)]
pub fn tan(x: f32) -> f32 {
    let x = moderate(x);
    let rounded = x.mul_add(wide::FRAC_2_PI, WIDE_ROUNDER);
    let r = less_half_turns(x, 0.5 * (rounded - WIDE_ROUNDER));
    // A convergent of Lambert's continued fraction.
    let above = r * wide_polynomial(r * r, [135135.0, -17325.0, 378.0, -1.0]);
    let below = wide_polynomial(r * r, [135135.0, -62370.0, 3150.0, -28.0]);
    let (above, below) = if rounded.to_bits() & 1 == 0 { (above, below) } else { (-below, above) };
    (above / below) as f32
}

/// `quarters` of a turn and the sum of two more angles, of which the second is far smaller.
#[inline(always)]
fn turned(quarters: f32, angle: f32, tail: f32) -> f32 {
    quarters.mul_add(FRAC_PI_2, angle) + quarters.mul_add(FRAC_PI_2_REST, tail)
}

/// In two parts, the arcsine of `x` up to a size of a half, and beyond that the arccosine of its size.
#[inline(always)]
fn arc(x: f32) -> (f32, f32) {
    let square = if x.abs() <= 0.5 { x * x } else { x.abs().mul_add(-0.5, 0.5) };
    let root = if x.abs() <= 0.5 { x } else { 2.0 * square.sqrt() };
    (root, polynomial(square, [0.16666754, 0.074952416, 0.0454771, 0.0241476, 0.042218566]) * square * root)
}

/// Within 1.8 ULP.
#[inline(always)]
pub fn asin(x: f32) -> f32 {
    let (angle, tail) = arc(x);
    (if x.abs() <= 0.5 { angle + tail } else { turned(1.0, -angle, -tail) }).copysign(x)
}

/// Within 1.4 ULP.
#[inline(always)]
pub fn acos(x: f32) -> f32 {
    let (angle, tail) = arc(x);
    if x > 0.5 { angle + tail } else { turned(if x < -0.5 { 2.0 } else { 1.0 }, -angle, -tail) }
}

/// Within 1.8 ULP, or NaN for two zeros or two infinities.
#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    const TAIL: [f32; 9] = [
        -0.333333,
        0.19998549,
        -0.14264242,
        0.10952186,
        -0.0840345,
        0.057957593,
        -0.031177847,
        0.010914606,
        -0.0017936218,
    ];
    let (is_steep, is_left) = (y.abs() > x.abs(), x < 0.0);
    let size = (if is_steep { x.abs() } else { y.abs() }) / (if is_steep { y.abs() } else { x.abs() });
    let t = if is_steep == is_left { size } else { -size };
    let quarters = if is_steep { 1.0 } else { 2.0 * f32::from(is_left) };
    turned(quarters, polynomial(t * t, TAIL).mul_add(t * t * t, t), 0.0).copysign(y)
}

/// Within 0.6 ULP, or NaN for a zero or an infinity.
#[inline(always)]
pub fn cbrt(x: f32) -> f32 {
    let (scale, q) = wide_split_exp2(wide_log2(x.abs()) * (1.0 / 3.0));
    if (x != 0.0) & x.is_finite() { (scale.mul_add(q, scale) as f32).copysign(x) } else { f32::NAN }
}

/// Within 0.6 ULP, or NaN for a base of zero and for infinities.
#[inline(always)]
pub fn pow(x: f32, y: f32) -> f32 {
    let log2 = (f64::from(y) * wide_log2(x.abs())).clamp(-200.0, 200.0);
    let (scale, q) = wide_split_exp2(log2);
    let size = scale.mul_add(q, scale) as f32;
    let signed = if (0.5 * y).trunc() == 0.5 * y { size } else { size.copysign(x) };
    if (x != 0.0) & x.is_finite() & y.is_finite() & ((x > 0.0) | (y.trunc() == y)) { signed } else { f32::NAN }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ulps(actual: f32, exact: f64) -> f64 {
        let nearest = exact as f32;
        if !nearest.is_finite() || exact == 0.0 {
            let same = actual.to_bits() == nearest.to_bits() || (actual.is_nan() && nearest.is_nan());
            return if same { 0.0 } else { f64::INFINITY };
        }
        let binade = f32::from_bits(nearest.to_bits() & 0x7f80_0000).max(f32::MIN_POSITIVE);
        let error = (f64::from(actual) - exact).abs() / (f64::from(binade) * f64::from(f32::EPSILON));
        if error.is_nan() { f64::INFINITY } else { error }
    }

    /// Floats of every sign and size, and the special ones.
    fn samples(step: usize) -> impl Iterator<Item = f32> {
        let special = [0.0, 1.0, 2.0, 3.0, f32::INFINITY, f32::MAX, f32::MIN_POSITIVE, 88.72283, 88.72284, 103.9];
        (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(special.into_iter().flat_map(|x| [x, -x]))
    }

    #[track_caller]
    fn check(function: fn(f32) -> f32, exact: fn(f64) -> f64, domain: fn(f32) -> bool, bound: f64) {
        let errors = samples(4099).filter(|&x| domain(x)).map(|x| (ulps(function(x), exact(x.into())), x));
        let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        assert!(worst <= bound, "{worst} ULP at {at:e}");
    }

    #[test]
    fn exponentials_keep_their_bounds() {
        check(exp, libm::exp, |_| true, 1.1);
        check(exp2, libm::exp2, |_| true, 1.2);
        check(expm1, libm::expm1, |_| true, 2.0);
    }

    #[test]
    fn logarithms_keep_their_bounds() {
        check(log, libm::log, |_| true, 1.1);
        check(log2, libm::log2, |_| true, 0.6);
        check(log1p, libm::log1p, |_| true, 1.5);
    }

    #[test]
    fn sigmoids_keep_their_bounds() {
        check(tanh, libm::tanh, |_| true, 1.1);
        check(logistic, |x| 1.0 / (1.0 + libm::exp(-x)), |_| true, 2.5);
        check(erf, libm::erf, |_| true, 1.5);
    }

    #[test]
    fn hyperbolic_functions_keep_their_bounds() {
        check(sinh, libm::sinh, |_| true, 1.7);
        check(cosh, libm::cosh, |_| true, 1.5);
        check(asinh, libm::asinh, |_| true, 0.7);
        check(acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, |_| true, 0.6);
        check(atanh, libm::atanh, |_| true, 0.6);
    }

    #[test]
    fn roots_keep_their_bounds() {
        check(cbrt, libm::cbrt, |x| x != 0.0 && x.is_finite(), 0.6);
        check(rsqrt, |x| 1.0 / x.sqrt(), |_| true, 0.9);
    }

    #[test]
    fn circular_functions_keep_their_bounds() {
        check(sin, libm::sin, |x| x.abs() < 1e9, 0.6);
        check(cos, libm::cos, |x| x.abs() < 1e9, 0.6);
        check(tan, libm::tan, |x| x.abs() < 1e9, 0.6);
    }

    #[test]
    fn inverse_circular_functions_keep_their_bounds() {
        check(asin, libm::asin, |_| true, 1.8);
        check(acos, libm::acos, |_| true, 1.4);
        check(|y| atan2(y, 1.0), libm::atan, |_| true, 1.8);
        for (y, x) in samples(8_000_009).flat_map(|y| samples(8_000_009).map(move |x| (y, x))) {
            let (actual, exact) = (atan2(y, x), libm::atan2(y.into(), x.into()));
            assert!(ulps(actual, exact) <= 1.8 || (y / x).is_nan() && actual.is_nan(), "{actual:e} at {y:e}, {x:e}");
        }
    }

    #[test]
    fn powers_keep_their_bound() {
        for (x, y) in samples(4_000_037).flat_map(|x| samples(4_000_037).map(move |y| (x, y))) {
            let error = if x != 0.0 && x.is_finite() && y.is_finite() {
                ulps(pow(x, y), libm::pow(x.into(), y.into()))
            } else {
                0.0
            };
            assert!(error <= 0.6, "{error} ULP at {x:e} ^ {y:e}");
        }
    }
}
