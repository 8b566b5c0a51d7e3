//! Reductions over every arrangement of axes that takes its own path.

use std::sync::Arc;

use simtpu_array::{Array, ArrayShape, ElementType, Numerics, Scalar};
use simtpu_ir::{BinaryOp, Builder, Direction, Func, Op, Reduce};
use simtpu_loops::Loop;
use simtpu_reference::{Rng, Tolerance, assert_within, evaluate, evaluate_op, random_array, random_whole_array};

use crate::{ONE_THREAD, THREE_THREADS, TPU, data_types, run_op};

const LAYOUTS: &[(&[usize], &[usize])] = &[
    (&[], &[]),
    (&[3, 0], &[1]),
    (&[0, 3], &[1]),
    (&[5, 1], &[1]),
    (&[200, 7], &[1]),
    (&[9, 75], &[1]),
    (&[2, 1100], &[1]),
    (&[70, 3, 4], &[1]),
    (&[2, 777, 3], &[1]),
    (&[66, 520], &[0]),
    (&[2, 3, 1100], &[1]),
    (&[3, 4, 5, 6], &[2, 0]),
    (&[3, 19, 5, 21], &[1, 3]),
];

fn reduce(combine: Arc<Func>, axes: &[usize]) -> Op {
    Reduce { axes: axes.into(), combine }.into()
}

#[track_caller]
fn check(op: &Op, operands: &[Array]) {
    let actual = run_op(op, operands, Numerics::Ieee, &THREE_THREADS);
    assert_within(&actual, &evaluate_op(op, operands).unwrap(), Tolerance::Exact);
}

#[test]
fn sums_of_every_layout_count_the_initial_value_once() {
    let rng = &mut Rng::with_seed(1);
    for (&(dims, axes), element) in
        LAYOUTS.iter().flat_map(|layout| [(layout, ElementType::F32), (layout, ElementType::S8)])
    {
        let x = random_whole_array(&ArrayShape::new(element, dims.iter().copied()), -9..=9, rng);
        check(
            &reduce(Func::combiner(BinaryOp::Add, element).unwrap(), axes),
            &[x, Array::scalar(element, Scalar::Int(5))],
        );
    }
}

#[test]
fn common_combiners_work_on_every_type() {
    use BinaryOp::*;
    let rng = &mut Rng::with_seed(2);
    for (op, element) in
        data_types().flat_map(|element| [Add, Multiply, Max, Min, And, Or, Xor].map(|op| (op, element)))
    {
        let rounds = matches!(op, Add | Multiply) && element.is_float() && element.bits() <= 8;
        let (Ok(combine), false) = (Func::combiner(op, element), rounds) else { continue };
        let mut random = |dims: &[usize]| {
            let shape = ArrayShape::new(element, dims.iter().copied());
            let is_inexact = element.is_float() || element.is_complex();
            if is_inexact { random_whole_array(&shape, -1..=1, rng) } else { random_array(&shape, rng) }
        };
        for axis in 0..2 {
            check(&reduce(combine.clone(), &[axis]), &[random(&[11, 43]), random(&[])]);
        }
    }
}

#[test]
fn a_combiner_need_not_commute() {
    // Composes maps of the form x -> a x + b.
    let mut b = Builder::new("compose");
    let [a1, b1, a2, b2] = [(); 4].map(|()| b.parameter(ArrayShape::scalar(ElementType::U32)));
    let (scale, moved) = (b.binary(BinaryOp::Multiply, a1, a2).unwrap(), b.binary(BinaryOp::Multiply, b1, a2).unwrap());
    let offset = b.binary(BinaryOp::Add, moved, b2).unwrap();
    let (combine, rng) = (Arc::new(b.finish(&[scale, offset])), &mut Rng::with_seed(3));
    for &(dims, axes) in LAYOUTS {
        let shape = ArrayShape::new(ElementType::U32, dims.iter().copied());
        let odd = Array::from_fn(shape.clone(), |_| Scalar::Int((rng.u32(..) | 1).into())).unwrap();
        check(&reduce(combine.clone(), axes), &[odd, random_array(&shape, rng), 3u32.into(), 7u32.into()]);
    }
}

#[test]
fn a_nan_wins_a_maximum_from_any_position() {
    let mut b = Builder::new("maximum");
    let [x, y] = [(); 2].map(|()| b.parameter(ArrayShape::scalar(ElementType::F32)));
    let (greater, is_nan) = (b.compare(Direction::Gt, x, y).unwrap(), b.compare(Direction::Ne, x, x).unwrap());
    let keeps = b.binary(BinaryOp::Or, greater, is_nan).unwrap();
    let picked = b.select(keeps, x, y).unwrap();
    let diagonal = |i| Scalar::Float(if i % 78 == 0 { f64::NAN } else { i as f64 });
    let x = Array::from_fn(ArrayShape::new(ElementType::F32, [77, 77]), diagonal).unwrap();
    for combine in [Func::combiner(BinaryOp::Max, ElementType::F32).unwrap(), Arc::new(b.finish(&[picked]))] {
        (0..2).for_each(|axis| check(&reduce(combine.clone(), &[axis]), &[x.clone(), 0f32.into()]));
    }
}

#[test]
fn long_sums_are_accurate_and_the_same_on_any_threads() {
    const COUNT: usize = 1 << 22;
    let add = Func::combiner(BinaryOp::Add, ElementType::F32).unwrap();
    for columns in [1, 4, 2048] {
        let operands = [Array::from_slice(&[COUNT / columns, columns], &vec![0.1f32; COUNT]).unwrap(), 0f32.into()];
        let sums = run_op(&reduce(add.clone(), &[0]), &operands, TPU, &ONE_THREAD);
        assert_eq!(sums, run_op(&reduce(add.clone(), &[0]), &operands, TPU, &THREE_THREADS));
        let exact = f64::from(0.1f32) * (COUNT / columns) as f64;
        assert!(sums[0].scalars().all(|sum| (sum.to_f64() / exact - 1.0).abs() < 2e-6), "{:?}", sums[0]);
    }
}

#[test]
fn narrow_floats_accumulate_in_f32() {
    let element = ElementType::BF16;
    let ones = Array::from_fn(ArrayShape::new(element, [4096]), |_| Scalar::Int(1)).unwrap();
    let op = reduce(Func::combiner(BinaryOp::Add, element).unwrap(), &[0]);
    let sum = run_op(&op, &[ones, Array::scalar(element, Scalar::Int(0))], TPU, &ONE_THREAD);
    assert_eq!(sum[0].get(0), Scalar::Float(4096.0));
}

/// The first extreme of each row and its position, with the combiner that JAX writes.
fn arg_extreme(shape: &ArrayShape, direction: Direction, initial: f64) -> simtpu_status::Result<Func> {
    let mut b = Builder::new("pick");
    let [x, i, y, j] = [shape.element, ElementType::S32, shape.element, ElementType::S32]
        .map(|it| b.parameter(ArrayShape::scalar(it)));
    let (beats, is_nan) = (b.compare(direction, x, y)?, b.compare(Direction::Ne, x, x)?);
    let (ties, is_earlier) = (b.compare(Direction::Eq, x, y)?, b.compare(Direction::Lt, i, j)?);
    let (wins, wins_tie) = (b.binary(BinaryOp::Or, beats, is_nan)?, b.binary(BinaryOp::And, ties, is_earlier)?);
    let keeps_index = b.binary(BinaryOp::Or, wins, wins_tie)?;
    let picked = [b.select(wins, x, y)?, b.select(keeps_index, i, j)?];
    let combine = Arc::new(b.finish(&picked));

    let mut b = Builder::new("arg_extreme");
    let (values, indices) = (b.parameter(shape.clone()), b.iota(shape.with_element(ElementType::S32), 1)?);
    let initials = [b.constant(Array::scalar(shape.element, Scalar::Float(initial)))?, b.constant(0)?];
    let results = b.add(reduce(combine, &[1]), &[values, indices, initials[0], initials[1]])?;
    Ok(b.finish(&results))
}

#[test]
fn argmax_and_argmin_find_the_first_extreme_or_nan() {
    let rng = &mut Rng::with_seed(4);
    let cases = [
        (Direction::Gt, f64::NEG_INFINITY),
        (Direction::Lt, f64::INFINITY),
        (Direction::Gt, 1e3),
        (Direction::Ge, -1e3),
    ];
    let (single, half) = (ElementType::F32, ElementType::BF16);
    for (element, rows, len, most) in [
        (single, 3, 1100, 200),
        (half, 3, 40, 200),
        (single, 3, 7, 200),
        (single, 600, 7, 2),
        (ElementType::S32, 2, 2100, 900),
        (ElementType::U32, 300, 16, 9),
        (ElementType::S8, 9, 33, 99),
    ] {
        let shape = ArrayShape::new(element, [rows, len]);
        let mut x = random_whole_array(&shape, -most..=most, rng);
        [len - 3, len - 1].into_iter().for_each(|position| x.set(position, Scalar::Float(f64::NAN)));
        for (direction, initial) in cases {
            let func = arg_extreme(&shape, direction, initial).unwrap();
            let actual = Loop::prepare(&func, TPU).unwrap().run(vec![x.clone()], &THREE_THREADS).unwrap();
            assert_within(&actual, &evaluate(&func, std::slice::from_ref(&x)).unwrap(), Tolerance::Exact);
        }
    }
}

#[test]
fn the_argmax_of_xla_is_the_same_with_and_without_a_search() {
    let program = |places: &str| {
        let text = format!(
            "pick {{ x = f32[] parameter(0)
                     i = s32[] parameter(1)
                     y = f32[] parameter(2)
                     j = s32[] parameter(3)
                     wins = pred[] compare(x, y), direction=GE
                     ties = pred[] compare(x, y), direction=EQ
                     value = f32[] select(wins, x, y)
                     place = s32[] select(wins, i, j)
                     earlier = s32[] minimum(i, j)
                     first = s32[] select(ties, earlier, place)
                     ROOT both = (f32[], s32[]) tuple(value, first) }}
             values = f32[5,70] parameter(0)
             given = s32[5,70] parameter(1)
             counted = s32[5,70] iota(), iota_dimension=1
             least = f32[] constant(-inf)
             zero = s32[] constant(0)
             ROOT found = (f32[5], s32[5]) reduce(values, {places}, least, zero), dimensions={{1}}, to_apply=pick"
        );
        Loop::prepare(&simtpu_hlo::parse_text(&text).unwrap().main, TPU).unwrap()
    };
    let mut x = random_whole_array(&ArrayShape::new(ElementType::F32, [5, 70]), -9..=9, &mut Rng::with_seed(5));
    let places = Array::from_fn(ArrayShape::new(ElementType::S32, [5, 70]), |at| Scalar::Int(at as i128 % 70)).unwrap();
    for planted in [-0.0, f64::NAN] {
        x.set(100, Scalar::Float(planted));
        let run = |name| program(name).run(vec![x.clone(), places.clone()], &ONE_THREAD).unwrap();
        assert_eq!(run("counted"), run("given"));
    }
}
