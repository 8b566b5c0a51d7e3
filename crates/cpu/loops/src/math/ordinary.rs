//! Functions of `f64` and of complex numbers without branches, so that a loop over them is vectorised.
//!
//! Each is right for ordinary operands, and gives NaN for the rest, which a slower function then takes. Each uses only
//! correctly rounded operations, and so gives the same bits on every processor. The polynomials are Taylor's.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use simtpu_array::c128 as C;

use super::single::{WIDE_ROUNDER, wide_polynomial};

/// What `LN_2` lacks of ln 2, and what `FRAC_PI_2` lacks of half of π, in two parts.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const FRAC_PI_2_REST: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];
const MAX_EXPONENT: f64 = 700.0;
const MAX_ANGLE: f64 = 1e6;

/// The reciprocals of `first`!, (`first` + `step`)! and so on, each `sign` times the one before.
const fn inverse_factorials<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let (mut terms, mut factorial, mut n, mut index) = ([0.0; N], 1.0, 0, 0);
    while index < N {
        while n < first + index * step {
            n += 1;
            factorial *= n as f64;
        }
        (terms[index], factorial, index) = (1.0 / factorial, factorial * sign, index + 1);
    }
    terms
}

/// 1/3, 1/5 and so on, each with `sign` times the sign of the one before.
const fn inverse_odds<const N: usize>(sign: f64) -> [f64; N] {
    let (mut terms, mut one, mut index) = ([0.0; N], 1.0, 0);
    while index < N {
        (terms[index], one, index) = (one / (2 * index + 3) as f64, one * sign, index + 1);
    }
    terms
}

#[inline(always)]
fn only_if(is_ordinary: bool, result: f64) -> f64 {
    if is_ordinary { result } else { f64::NAN }
}

/// `(2^n, q)` such that e^x = 2^n (1 + q).
#[inline(always)]
fn split_exp(x: f64) -> (f64, f64) {
    let rounded = x.mul_add(LOG2_E, WIDE_ROUNDER);
    let n = rounded - WIDE_ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    let scale = f64::from_bits(1f64.to_bits().wrapping_add(rounded.to_bits() << 52));
    (
        only_if(x.abs() < MAX_EXPONENT, scale),
        wide_polynomial(r, const { inverse_factorials::<12>(2, 1, 1.0) }).mul_add(r * r, r),
    )
}

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let (scale, q) = split_exp(if x < -MAX_EXPONENT - 50.0 { 0.0 } else { x });
    // Masks are made of huge negative numbers, so those are ordinary too.
    if x < -MAX_EXPONENT - 50.0 { 0.0 } else { scale.mul_add(q, scale) }
}

#[inline(always)]
pub fn expm1(x: f64) -> f64 {
    let (scale, q) = split_exp(x);
    scale.mul_add(q, scale - 1.0).copysign(x)
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let grown = expm1(2.0 * if x.abs() > 20.0 { 20.0 } else { x.abs() });
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn logistic(x: f64) -> f64 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The logarithm of `x`, plus a `correction` far smaller than it.
#[inline(always)]
fn corrected_log(x: f64, correction: f64) -> f64 {
    const BIAS: u64 = 1023;
    let biased = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let f = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(BIAS) << 52)) - 1.0;
    let exponent = f64::from_bits(WIDE_ROUNDER.to_bits() | biased) - (WIDE_ROUNDER + BIAS as f64);
    // With s = f / (2 + f), the logarithm is 2 atanh(s), and 2 s = f - s f.
    let s = f / (2.0 + f);
    let tail = wide_polynomial(s * s, const { inverse_odds::<10>(1.0) }).mul_add(2.0 * s * s, -f);
    let result = exponent.mul_add(LN_2, f + s.mul_add(tail, exponent.mul_add(LN_2_REST, correction)));
    only_if((f64::MIN_POSITIVE..f64::INFINITY).contains(&x), result)
}

#[inline(always)]
pub fn log(x: f64) -> f64 {
    corrected_log(x, 0.0)
}

#[inline(always)]
pub fn log1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    corrected_log(sum, (x - (sum - 1.0)) / sum).copysign(x)
}

/// Right to about 13 digits, and only for a power that is not whole.
#[inline(always)]
pub fn rough_pow(x: f64, y: f64) -> f64 {
    only_if(y.trunc() != y, exp(y * log(x)))
}

#[inline(always)]
pub fn sin_cos(x: f64) -> (f64, f64) {
    let rounded = x.mul_add(FRAC_2_PI, WIDE_ROUNDER);
    let (n, quarters) = (rounded - WIDE_ROUNDER, rounded.to_bits());
    let r = n.mul_add(-FRAC_PI_2_REST[1], n.mul_add(-FRAC_PI_2_REST[0], n.mul_add(-FRAC_PI_2, x)));
    let r = only_if(x.abs() < MAX_ANGLE, r);
    let square = r * r;
    let sin = wide_polynomial(square, const { inverse_factorials::<8>(3, 2, -1.0) }).mul_add(-square * r, r);
    let cos = wide_polynomial(square, const { inverse_factorials::<8>(2, 2, -1.0) }).mul_add(-square, 1.0);
    let (sin, cos) = if quarters & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    let turned = |part: f64| f64::from_bits(part.to_bits() ^ (quarters >> 1 << 63));
    (if x == 0.0 { x } else { turned(sin) }, turned(cos))
}

/// Right to about 10 digits, for operands within the range of `f32`.
#[inline(always)]
fn rough_atan2(y: f64, x: f64) -> f64 {
    let is_steep = y.abs() > x.abs();
    let (low, high) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let is_far = low > (SQRT_2 - 1.0) * high;
    let t = (if is_far { low - high } else { low }) / (if is_far { low + high } else { high });
    let near = wide_polynomial(t * t, const { inverse_odds::<11>(-1.0) }).mul_add(-t * t * t, t);
    let angle = if is_far { near + FRAC_PI_4 } else { near };
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    (if x < 0.0 { PI - angle } else { angle }).copysign(y)
}

/// Exact for operands that were `f32`. A double has so many more bits that no quotient rounds up to the next integer.
#[inline(always)]
pub fn narrow_remainder(x: f64, y: f64) -> f64 {
    let quotient = (x / y).trunc();
    only_if(quotient.abs() < f64::from(1 << 28), quotient.mul_add(-y, x).copysign(x))
}

/// Smith's division.
#[inline(always)]
pub fn complex_div(x: C, y: C) -> C {
    let is_steep = y.re.abs() < y.im.abs();
    let (low, high) = if is_steep { (y.re, y.im) } else { (y.im, y.re) };
    let (ratio, [a, b]) = (low / high, if is_steep { [x.re, x.im] } else { [x.im, x.re] });
    let im = if is_steep { b * ratio - a } else { a - b * ratio };
    C::new(a * ratio + b, im) / (low * ratio + high)
}

#[inline(always)]
pub fn complex_exp(z: C) -> C {
    let (sin, cos) = sin_cos(z.im);
    C::new(cos, sin) * exp(z.re)
}

/// `(sinh(x), cosh(x))`.
#[inline(always)]
fn hyperbolic(x: f64) -> (f64, f64) {
    let grown = expm1(x.abs());
    let shrunk = 1.0 / (grown + 1.0);
    ((0.5 * grown.mul_add(shrunk, grown)).copysign(x), 0.5 * (grown + 1.0 + shrunk))
}

#[inline(always)]
pub fn complex_sin(z: C) -> C {
    let ((sin, cos), (sinh, cosh)) = (sin_cos(z.re), hyperbolic(z.im));
    C::new(sin * cosh, cos * sinh)
}

#[inline(always)]
pub fn complex_cos(z: C) -> C {
    let ((sin, cos), (sinh, cosh)) = (sin_cos(z.re), hyperbolic(z.im));
    C::new(cos * cosh, -sin * sinh)
}

/// For parts that were `f32`, like the next three.
#[inline(always)]
pub fn narrow_complex_tanh(z: C) -> C {
    let ((sin, cos), (sinh, cosh)) = (sin_cos(z.im), hyperbolic(only_if(z.re.abs() < 100.0, z.re)));
    C::new(sinh * cosh, sin * cos) / sinh.mul_add(sinh, cos * cos)
}

#[inline(always)]
pub fn narrow_complex_abs(z: C) -> f64 {
    z.re.mul_add(z.re, z.im * z.im).sqrt()
}

#[inline(always)]
pub fn narrow_complex_log(z: C) -> C {
    let (re, im) = (z.re * z.re, z.im * z.im);
    let (sum, [low, high]) = (re + im, if re < im { [re, im] } else { [im, re] });
    C::new(0.5 * corrected_log(sum, (low - (sum - high)) / sum), rough_atan2(z.im, z.re))
}

#[inline(always)]
pub fn narrow_complex_sqrt(z: C) -> C {
    let large = (0.5 * (z.re.abs() + narrow_complex_abs(z))).sqrt();
    let small = z.im.abs() / (2.0 * large);
    if z.re < 0.0 { C::new(small, large.copysign(z.im)) } else { C::new(large, small.copysign(z.im)) }
}

#[cfg(test)]
mod tests {
    use super::super::{complex, double};
    use super::*;

    /// Numbers of every sign and size, more where functions bend, and the special ones.
    fn samples(count: u64) -> impl Iterator<Item = f64> + Clone {
        let spread = (0..count).map(move |index| f64::from_bits(index * (u64::MAX / count - 12345)));
        let near = (0..count)
            .flat_map(move |index| [1.5, 40.0, 800.0].map(|size| size * (2.0 * index as f64 / count as f64 - 1.0)));
        spread.chain(near).chain([0.0, 1.0, PI, FRAC_PI_2, f64::INFINITY, f64::NAN].into_iter().flat_map(|x| [x, -x]))
    }

    fn narrow_pairs() -> impl Iterator<Item = (f64, f64)> {
        let singles = samples(40).chain((0..=u32::MAX).step_by(40_000_003).map(|bits| f32::from_bits(bits).into()));
        let singles = singles.map(|x| f64::from(x as f32));
        singles.clone().flat_map(move |x| singles.clone().map(move |y| (x, y)))
    }

    /// Most results must be given, and all those must be near the exact ones.
    #[track_caller]
    fn check(pairs: impl Iterator<Item = (f64, f64)>, tolerance: f64) {
        let (mut given, mut all) = (0, 0);
        for (actual, exact) in pairs.filter(|pair| !(pair.0.is_nan() && pair.1.is_nan())) {
            let is_near = actual == exact || (actual - exact).abs() <= tolerance * exact.abs();
            assert!(
                actual.is_nan() || is_near && actual.is_sign_negative() == exact.is_sign_negative(),
                "{actual:e} is not {exact:e}"
            );
            (given, all) = (given + usize::from(!actual.is_nan()), all + 1);
        }
        assert!(2 * given > all);
    }

    #[test]
    fn real_functions_are_within_a_few_ulps() {
        type Function = fn(f64) -> f64;
        let functions: [(Function, Function, f64); 8] = [
            (exp, libm::exp, 1.0),
            (expm1, libm::expm1, 2.0),
            (tanh, libm::tanh, 3.0),
            (logistic, double::logistic, 2.0),
            (log, libm::log, 1.0),
            (log1p, libm::log1p, 2.0),
            (|x| sin_cos(x).0, libm::sin, 1.5),
            (|x| sin_cos(x).1, libm::cos, 1.5),
        ];
        for (ours, exact, ulps) in functions {
            check(samples(20_000).map(|x| (ours(x), exact(x))), ulps * f64::EPSILON);
        }
    }

    #[test]
    fn rough_functions_suit_single_precision() {
        check(narrow_pairs().map(|(x, y)| (rough_atan2(x, y), libm::atan2(x, y))), 1e-9);
        check(narrow_pairs().map(|(x, y)| (narrow_remainder(x, y), libm::fmod(x, y))), 0.0);
        check(
            narrow_pairs()
                .map(|(x, y)| (x.abs() % 9.0, y % 9.0))
                .filter(|(_, y)| y.fract() != 0.0)
                .map(|(x, y)| (rough_pow(x, y), libm::pow(x, y))),
            1e-12,
        );
    }

    #[test]
    fn complex_functions_agree_with_the_careful_ones() {
        type Function = fn(C) -> C;
        let functions: [(Function, Function); 7] = [
            (complex_exp, complex::exp),
            (complex_sin, complex::sin),
            (complex_cos, complex::cos),
            (narrow_complex_tanh, complex::tanh),
            (narrow_complex_log, complex::log),
            (narrow_complex_sqrt, complex::sqrt),
            (|z| complex_div(z * z, z + 1.0), |z| complex::div(z * z, z + 1.0)),
        ];
        for (ours, exact) in functions {
            let results = narrow_pairs().map(|(re, im)| [ours, exact].map(|function| function(C::new(re, im))));
            let whole = results.filter(|[ours, _]| !ours.is_nan());
            check(whole.flat_map(|[ours, exact]| [(ours.re, exact.re), (ours.im, exact.im)]), 1e-9);
        }
    }
}
