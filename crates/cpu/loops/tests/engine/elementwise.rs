//! Every elementwise op on every type that it is defined on.

use simtpu_array::{Array, ArrayShape, ElementType, Numerics, Scalar};
use simtpu_ir::{
    BinaryOp, BitcastConvert, Builder, Clamp, Compare, Convert, Direction, Fma, Op, ReducePrecision, Select, UnaryOp,
};
use simtpu_loops::Loop;
use simtpu_reference::{Rng, evaluate_op, random_array, random_bits_array};

use crate::{ONE_THREAD, TPU, data_types, run_both_tiers, run_op};

const SPECIAL: [f64; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    0.5,
    -2.5,
    3.0,
    31.0,
    32.0,
    64.0,
    3e9,
    1e-40,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];
/// Neither a whole number of blocks nor of tiles.
const RANDOM_COUNT: usize = 601;

/// Lists of operands: moderate values, and for real types any bits and all pairs of special values.
fn samples(elements: &[ElementType], rng: &mut Rng) -> Vec<Vec<Array>> {
    let shapes = |count| elements.iter().map(move |&element| ArrayShape::new(element, [count]));
    let mut samples = vec![shapes(RANDOM_COUNT).map(|shape| random_array(&shape, rng)).collect()];
    if !elements.iter().any(|element| element.is_complex()) {
        samples.push(shapes(RANDOM_COUNT).map(|shape| random_bits_array(&shape, rng)).collect());
        let special = |(operand, shape)| {
            Array::from_fn(shape, |i| Scalar::Float(SPECIAL[(i / SPECIAL.len() * operand + i) % SPECIAL.len()]))
                .unwrap()
        };
        samples.push(shapes(SPECIAL.len().pow(2)).enumerate().map(special).collect());
    }
    samples
}

/// Whether two results of a type are within `ulps`, and agree in NaNs, infinities and the sign of zero.
fn agree(actual: Scalar, expected: Scalar, element: ElementType, ulps: f64) -> bool {
    let (epsilon, least) = match (element.minifloat(), element.real()) {
        (Some(format), _) => (0.5f64.powi(format.mantissa_bits as i32), format.decode(1)),
        (None, ElementType::F32) => (f32::EPSILON.into(), f32::from_bits(1).into()),
        _ => (f64::EPSILON, f64::from_bits(1)),
    };
    match (actual, expected) {
        (Scalar::Float(a), Scalar::Float(e)) if a == e || !a.is_finite() || !e.is_finite() => {
            a.to_bits() == e.to_bits() || a.is_nan() && e.is_nan()
        }
        (Scalar::Float(a), Scalar::Float(e)) => (a - e).abs() <= ulps * (epsilon * e.abs()).max(least),
        (Scalar::Complex(a), Scalar::Complex(e)) if !e.is_finite() => format!("{a:?}") == format!("{e:?}"),
        (Scalar::Complex(a), Scalar::Complex(e)) => (a - e).norm() <= 16.0 * ulps * epsilon * e.norm(),
        _ => actual == expected,
    }
}

/// Checks `op` on each list of types that it accepts, and reports every list that fails.
fn check(cases: impl Iterator<Item = (Op, Vec<ElementType>, f64)>) {
    let (rng, mut failures, mut checked) = (&mut Rng::with_seed(1), Vec::new(), 0);
    for (op, elements, ulps) in cases {
        let scalars: Vec<_> = elements.iter().map(|&element| ArrayShape::scalar(element)).collect();
        let Ok(results) = op.infer(&scalars.iter().collect::<Vec<_>>()) else { continue };
        let has_nan = |element| Scalar::Float(f64::NAN).convert(element).to_f64().is_nan();
        for operands in samples(&elements, rng) {
            let actual = run_op(&op, &operands, Numerics::Ieee, &ONE_THREAD).remove(0);
            // The reference lacks these numerics, but the tiers must agree in them too.
            run_op(&op, &operands, TPU, &ONE_THREAD);
            let expected = evaluate_op(&op, &operands).unwrap().remove(0);
            let element = results[0].element;
            // Without NaNs an invalid result is a zero, whose sign no standard gives.
            let is_same_zero = |i| !has_nan(element) && actual.get(i) == expected.get(i);
            // Like XLA we compute in f32, where a result can underflow to a zero that this type lacks.
            let underflows = |i| {
                let is_least = element == ElementType::F8E8M0FNU && expected.bytes()[i] == 0;
                is_least && matches!(op, Op::Binary(_)) && actual.get(i).to_f64().is_nan()
            };
            // The reference drops the payloads of narrow NaNs, which the total order looks at.
            let orders_payloads = |i| {
                let is_narrow_nan = |x: &Array| x.element().bits() <= 16 && x.get(i).to_f64().is_nan();
                matches!(op, Op::Compare(Compare { total_order: true, .. })) && operands.iter().all(is_narrow_nan)
            };
            let is_open = |i| is_same_zero(i) || underflows(i) || orders_payloads(i);
            let is_wrong = |&i: &usize| !agree(actual.get(i), expected.get(i), element, ulps) && !is_open(i);
            if let Some(i) = (0..actual.shape().element_count()).find(is_wrong) {
                let arguments: Vec<_> = operands.iter().map(|operand| operand.get(i)).collect();
                failures.push(format!("{op:?} {elements:?} {arguments:?}: {}, not {}", actual.get(i), expected.get(i)));
            }
            assert!(actual.clone().canonicalize().unwrap() == actual, "{op:?} {elements:?} leaves stray bits");
            checked += 1;
        }
    }
    assert!(checked > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

fn on_every_type(op: impl Into<Op>, arity: usize, ulps: f64) -> impl Iterator<Item = (Op, Vec<ElementType>, f64)> {
    let op = op.into();
    data_types()
        .map(move |element| (op.clone(), vec![element; arity], if element.is_complex() { ulps.max(1.0) } else { ulps }))
}

#[test]
fn unary_ops() {
    use UnaryOp::*;
    let is_exact = |op| matches!(op, Abs | Ceil | Floor | Imag | Negate | Real | RoundAway | RoundEven | Sign | Sqrt);
    check(UnaryOp::ALL.iter().flat_map(|&op| on_every_type(op, 1, if is_exact(op) { 0.0 } else { 3.0 })));
}

#[test]
fn binary_ops() {
    let ulps = |op| if matches!(op, BinaryOp::Power | BinaryOp::Atan2) { 1.0 } else { 0.0 };
    check(BinaryOp::ALL.iter().flat_map(|&op| on_every_type(op, 2, ulps(op))).map(|(op, elements, ulps)| {
        // Its definition takes the logarithm of a number near 1, here and in the reference.
        let cancels = op == Op::Binary(BinaryOp::Atan2) && elements[0].is_complex();
        (op, elements, if cancels { 8.0 } else { ulps })
    }));
}

#[test]
fn comparisons() {
    let ops = Direction::ALL
        .iter()
        .flat_map(|&direction| [false, true].map(|total_order| Compare { direction, total_order }));
    check(ops.flat_map(|op| on_every_type(op, 2, 0.0)));
}

#[test]
fn ternary_ops() {
    let selects = data_types().map(|element| (Select.into(), vec![ElementType::Pred, element, element], 0.0));
    check(selects.chain(on_every_type(Clamp, 3, 0.0)).chain(on_every_type(Fma, 3, 0.0)));
}

#[test]
fn conversions() {
    check(data_types().flat_map(|to| data_types().map(move |from| (Convert(to).into(), vec![from], 0.0))));
}

#[test]
fn reduced_precisions() {
    let formats = [(1, 0), (2, 1), (4, 3), (5, 10), (8, 7), (8, 0), (8, 23), (11, 52), (40, 99)];
    let ops = formats.map(|(exponent_bits, mantissa_bits)| ReducePrecision { exponent_bits, mantissa_bits });
    check(ops.into_iter().flat_map(|op| on_every_type(op, 1, 0.0)));
}

#[test]
fn bitcasts_and_selects_keep_every_bit() {
    let rng = &mut Rng::with_seed(2);
    let mut random = |element| random_bits_array(&ArrayShape::new(element, [RANDOM_COUNT]), rng);
    for from in data_types() {
        let casts = data_types().filter(|to| to.bits() == from.bits());
        let mut cases: Vec<(Op, _)> = casts.map(|to| (BitcastConvert(to).into(), vec![random(from)])).collect();
        cases.push((Select.into(), vec![random(ElementType::Pred), random(from), random(from)]));
        for (op, operands) in cases {
            assert_eq!(run_op(&op, &operands, TPU, &ONE_THREAD), evaluate_op(&op, &operands).unwrap(), "{op:?}");
        }
    }
}

#[test]
fn long_integers_divide_exactly_on_both_sides_of_what_a_double_holds() {
    for (element, op) in [ElementType::S64, ElementType::U64]
        .into_iter()
        .flat_map(|it| [(it, BinaryOp::Divide), (it, BinaryOp::Remainder)])
    {
        for (bits, sign) in (48..=54).flat_map(|bits| [(bits, 1), (bits, -1)]) {
            let array = |at: &dyn Fn(i128) -> i128| {
                Array::from_fn(ArrayShape::new(element, [64]), |i| Scalar::Int(at(i as i128)).convert(element)).unwrap()
            };
            let operands = [array(&|i| sign * ((1 << bits) - 1 - i % 8)), array(&|i| (1 << (i / 8 * 7)) - 1)];
            let op = op.into();
            assert_eq!(run_op(&op, &operands, TPU, &ONE_THREAD), evaluate_op(&op, &operands).unwrap(), "{op:?} {bits}");
        }
    }
}

#[test]
fn integers_divide_exactly_by_constants() {
    let rng = &mut Rng::with_seed(3);
    for element in data_types().filter(|element| element.is_integer()) {
        let ((least, greatest), shape) = (element.integer_range().unwrap(), ArrayShape::new(element, [400]));
        for by in [0, 1, 2, 3, 8, 49, 641, 1 << 30, greatest, greatest / 2 + 1, least, -1, -4] {
            let by = Scalar::Int(by).convert(element);
            let multiples =
                |i: usize| Scalar::Int((i as i128 / 2 - 100) * by.to_i128() - i as i128 % 2).convert(element);
            let dividends = [Array::from_fn(shape.clone(), multiples).unwrap(), random_bits_array(&shape, rng)];
            for (op, x) in
                [BinaryOp::Divide, BinaryOp::Remainder].into_iter().flat_map(|op| dividends.clone().map(|x| (op, x)))
            {
                let mut b = Builder::new("divide");
                let (parameter, divisor) = (b.parameter(shape.clone()), b.splat(&shape, by).unwrap());
                let result = b.binary(op, parameter, divisor).unwrap();
                let fused = Loop::prepare(&b.finish(&[result]), TPU).unwrap();
                let expected = evaluate_op(&op.into(), &[x.clone(), Array::from_fn(shape.clone(), |_| by).unwrap()]);
                assert_eq!(run_both_tiers(&fused, &[x], &ONE_THREAD, &by), expected.unwrap(), "{op:?} by {by:?}");
            }
        }
    }
}
