//! Functions have the errors of their chip, and f64 is a pair of f32.

use simtpu_array::{Array, ArrayShape, ElementType, ErrorBounds, Numerics, Scalar};
use simtpu_ir::{Accuracy, BinaryOp, Op, Unary, UnaryOp};
use simtpu_reference::evaluate_op;
use simtpu_topology::error_bounds::{TPU7X, UP_TO_V4, V5E, V5P, V6E};

use crate::{ONE_THREAD, TPU, run_op};

const CHIPS: [&ErrorBounds; 4] = [&V5E, &V5P, &V6E, &TPU7X];

fn apply(op: impl Into<Op>, element: ElementType, operands: &[&[f64]], numerics: Numerics) -> Vec<f64> {
    let array =
        |values: &&[f64]| Array::from_fn(ArrayShape::new(element, [values.len()]), |i| Scalar::Float(values[i]));
    let operands: Vec<_> = operands.iter().map(|values| array(values).unwrap()).collect();
    run_op(&op.into(), &operands, numerics, &ONE_THREAD)[0].scalars().map(Scalar::to_f64).collect()
}

fn functions() -> impl Iterator<Item = UnaryOp> {
    UnaryOp::ALL.iter().copied().filter(|op| op.error_bound(&V5E).is_some())
}

/// Normal floats of every size, and many more of those between -90 and 90.
fn samples() -> Vec<f64> {
    let all = (0..=u32::MAX).step_by(400_009).map(f32::from_bits);
    let moderate = (0.01f32.to_bits()..90f32.to_bits()).step_by(9973).map(f32::from_bits).flat_map(|x| [x, -x]);
    all.chain(moderate).filter(|x| x.is_normal()).map(f64::from).collect()
}

fn exact(op: UnaryOp, x: &[f64]) -> Vec<f64> {
    evaluate_op(&op.into(), &[Array::from_slice(&[x.len()], x).unwrap()]).unwrap()[0].as_slice().to_vec()
}

/// Over the results that are normal floats.
fn worst_ulps(actual: &[f64], exact: &[f64]) -> f32 {
    let ulps = |(actual, &exact): (&f64, &f64)| {
        let ulp = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits()) * f64::from(f32::EPSILON);
        ((actual - exact).abs() / ulp) as f32
    };
    let pairs = actual.iter().zip(exact).filter(|(_, exact)| (1.2e-38..3.4e38).contains(&exact.abs()));
    pairs.map(ulps).max_by(f32::total_cmp).unwrap()
}

#[test]
fn errors_have_the_size_of_their_bounds() {
    let x = samples();
    for op in functions() {
        let exact = exact(op, &x);
        for chip in CHIPS {
            let worst = worst_ulps(&apply(op, ElementType::F32, &[&x], Numerics::Tpu(chip)), &exact);
            let bound = op.error_bound(chip).unwrap();
            assert!(worst <= bound && (bound <= 4.0 || worst >= bound / 2.0), "{op:?}: {worst} ULPs, of {bound}");
        }
    }
}

#[test]
fn special_values_are_exact() {
    let x = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let bits = |values: Vec<f64>| Vec::from_iter(values.iter().map(|y| (!y.is_nan()).then(|| (*y as f32).to_bits())));
    for (op, chip) in functions().flat_map(|op| CHIPS.map(|chip| (op, chip))) {
        assert_eq!(bits(apply(op, ElementType::F32, &[&x], Numerics::Tpu(chip))), bits(exact(op, &x)), "{op:?}");
    }
    use UnaryOp::*;
    let cases =
        [(Log, 1.0, 0.0), (Log2, 1024.0, 10.0), (Exp2, -100.0, 0.5f64.powi(100)), (Tanh, -9.5, -1.0), (Erf, 5.0, 1.0)];
    for (op, x, expected) in
        cases.into_iter().chain([(Exp, -1e-10, 1.0), (Log1p, -1.0, f64::NEG_INFINITY), (Log1p, 1e-9, 1e-9f32.into())])
    {
        for chip in CHIPS {
            assert_eq!(apply(op, ElementType::F32, &[&[x]], Numerics::Tpu(chip)), [expected], "{op:?}");
        }
    }
}

#[test]
fn a_request_for_accuracy_is_met_by_the_fastest_implementation_that_can() {
    let x = samples();
    let worst = |op, accuracy| {
        let actual = apply(Unary { op, accuracy }, ElementType::F32, &[&x], Numerics::Tpu(&UP_TO_V4));
        worst_ulps(&actual, &exact(op, &x))
    };
    for op in [UnaryOp::Exp, UnaryOp::Expm1, UnaryOp::Log, UnaryOp::Log1p, UnaryOp::Tanh] {
        assert!(worst(op, Accuracy::Highest) <= 2.0 && worst(op, Accuracy::within(0.0, 0.0, 50)) <= 2.0, "{op:?}");
        assert_eq!(worst(op, Accuracy::within(0.0, 1e-3, 0)), worst(op, Accuracy::Default), "{op:?}");
    }
}

#[test]
fn from_v5e_on_a_loose_enough_atol_gets_the_fast_tanh() {
    let tanh = |accuracy| apply(Unary { op: UnaryOp::Tanh, accuracy }, ElementType::F32, &[&[0.7, 5.84]], TPU);
    assert_eq!(tanh(Accuracy::within(0.5f64.powi(16), 0.0, 0)), tanh(Accuracy::Default));
    assert_eq!(tanh(Accuracy::within(0.5f64.powi(20), 0.0, 0)), tanh(Accuracy::Highest));
    assert_ne!(tanh(Accuracy::Default), tanh(Accuracy::Highest));
}

#[test]
fn f64_has_the_range_of_f32_and_48_bits() {
    let product = |x, y, numerics| apply(BinaryOp::Multiply, ElementType::F64, &[&[x], &[y]], numerics)[0];
    assert_eq!([product(1e30, 1e30, TPU), product(1e-30, -1e-30, TPU)], [f64::INFINITY, -0.0]);
    assert!(product(1e300, 1e-300, TPU).is_nan() && product(1e300, 1e-300, Numerics::Ieee) == 1.0);
    let errors = (1..100).map(|n| f64::from(n).sqrt()).map(|x| (product(x, 1.0, TPU) / x - 1.0).abs());
    assert!((0.5f64.powi(51)..=0.5f64.powi(48)).contains(&errors.fold(0.0, f64::max)));
}

#[test]
fn functions_of_f64_are_right_to_eight_digits() {
    let x = Vec::from_iter((1..100).map(|n| f64::from(n) / 8.0));
    for (op, range) in [(UnaryOp::Exp, 1e-8..3e-8), (UnaryOp::Sin, 1e-8..3e-8), (UnaryOp::Sqrt, 0.0..1e-14)] {
        let pairs = apply(op, ElementType::F64, &[&x], TPU).into_iter().zip(exact(op, &x));
        let worst = pairs.map(|(actual, exact)| (actual / exact - 1.0).abs()).fold(0.0, f64::max);
        assert!(range.contains(&worst), "{op:?}: {worst:e}");
    }
}
