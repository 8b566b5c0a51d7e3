use ElementType::*;
use simtpu_array::Scalar;
use simtpu_ir::{ConvAxes, Convolution, Dot, DotAlgorithm, Precision};
use simtpu_reference::{random_array, random_bits_array};

use super::*;

/// The types of two operands and a result.
fn random_types(rng: &mut Rng) -> [ElementType; 3] {
    let mixed =
        [[BF16, BF16, F32], [S8, S8, S32], [U8, S8, S64], [F8E4M3FN, F8E5M2, F32], [S8, F32, F32], [F32, C64, C64]];
    if rng.bool() {
        [pick(&[Pred, S4, U16, S32, U64, F16, F32, F32, F64, C64, C128], rng); 3]
    } else {
        pick(&mixed, rng)
    }
}

pub fn matmul(element: ElementType, precision: Precision) -> Dot {
    let contracting_axes = [[1][..].into(), [0][..].into()];
    Dot { batch_axes: Default::default(), contracting_axes, precision: [precision; 2], algorithm: None, element }
}

/// A dot of operands whose axes come in any order: `make` is given the side and the dimensions of each.
fn random_dot(
    element: ElementType,
    [batch, terms]: [&[usize]; 2],
    free: [&[usize]; 2],
    make: impl Fn(usize, &[usize], &mut Rng) -> Array,
    rng: &mut Rng,
) -> (Dot, [Array; 2]) {
    let mut dot = matmul(element, Precision::Default);
    let operands = [0, 1].map(|side| {
        let sizes = [batch, terms, free[side]].concat();
        let (axes, mut dims) = (shuffled(sizes.len(), rng), sizes.clone());
        axes.iter().zip(sizes).for_each(|(&axis, size)| dims[axis] = size);
        dot.batch_axes[side] = axes[..batch.len()].into();
        dot.contracting_axes[side] = axes[batch.len()..][..terms.len()].into();
        make(side, &dims, rng)
    });
    (dot, operands)
}

#[test]
fn dots_with_axes_in_any_order() {
    for_seeds(400, |rng| {
        let types = random_types(rng);
        let [batch, terms, rows, cols] = [(); 4].map(|()| random_dims(rng.usize(..3), rng));
        let make = |side: usize, dims: &[usize], rng: &mut Rng| whole(types[side], dims, rng);
        let (dot, operands) = random_dot(types[2], [&batch, &terms], [&rows, &cols], make, rng);
        check(dot, &operands, Tolerance::Exact);
    });
}

/// The axes of a batch, terms, rows and columns, on both sides of each method's vectors, tiles and blocks.
fn awkward_sizes(most_work: usize, rng: &mut Rng) -> [Vec<usize>; 4] {
    const SIZES: [usize; 17] = [1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 19, 33, 70, 101, 208, 330, 1100];
    loop {
        let mut sizes = [(); 4].map(|()| Vec::from_iter((0..pick(&[1, 1, 2], rng)).map(|_| pick(&SIZES, rng))));
        sizes[0].truncate(rng.usize(..2));
        if (most_work / 20..most_work).contains(&sizes.iter().flatten().product()) {
            return sizes;
        }
    }
}

#[test]
fn dots_of_awkward_sizes() {
    for_seeds(100, |rng| {
        let types =
            pick(&[[F32; 3], [F32; 3], [BF16, F32, F32], [S8, U8, S32], [F32, S8, F32], [S32; 3], [S64; 3]], rng);
        let [batch, terms, rows, cols] = awkward_sizes(12_000, rng);
        let make = |side: usize, dims: &[usize], rng: &mut Rng| whole(types[side], dims, rng);
        let (dot, operands) = random_dot(types[2], [&batch, &terms], [&rows, &cols], make, rng);
        check(dot, &operands, Tolerance::Exact);
    });
}

fn converted(x: &Array, element: ElementType) -> Array {
    run(simtpu_ir::Convert(element), std::slice::from_ref(x), Numerics::Ieee).remove(0)
}

/// These are too large for the interpreter. Sums in `f64` share no microkernel with those in `f32`.
#[test]
fn large_dots_agree_with_those_in_f64() {
    for_seeds(60, |rng| {
        let types = pick(&[[F32; 3], [F32; 3], [BF16, BF16, F32], [S8, S8, S32]], rng);
        let [batch, terms, rows, cols] = awkward_sizes(3_000_000, rng);
        let make = |side: usize, dims: &[usize], rng: &mut Rng| {
            let bytes = Vec::from_iter((0..dims.iter().product()).map(|_: usize| rng.i8(-3..=3)));
            converted(&Array::from_slice(dims, &bytes).unwrap(), types[side])
        };
        let (dot, operands) = random_dot(types[2], [&batch, &terms], [&rows, &cols], make, rng);
        let wide = run(Dot { element: F64, ..dot.clone() }, &operands, Numerics::Ieee).remove(0);
        let sums = converted(&run(dot.clone(), &operands, TPU)[0], F64);
        assert!(sums.as_slice::<f64>() == wide.as_slice::<f64>(), "{dot:?} of {operands:?}");
    });
}

/// Inexact sums also show whether their order depends on the threads.
#[test]
fn every_method_rounds_its_operands() {
    for_seeds(80, |rng| {
        let [batch, terms, rows, cols] = awkward_sizes(pick(&[5_000, 3_000_000], rng), rng);
        let make = |_, dims: &[usize], rng: &mut Rng| {
            Array::from_slice(dims, &Vec::from_iter((0..dims.iter().product()).map(|_: usize| rng.f32() - 0.5)))
                .unwrap()
        };
        let (dot, operands) = random_dot(F32, [&batch, &terms], [&rows, &cols], make, rng);
        let rounded = operands.each_ref().map(|x| converted(x, BF16));
        let rounding = Dot { algorithm: Some(DotAlgorithm::Bf16Bf16F32), ..dot.clone() };
        assert!(run(rounding, &operands, TPU) == run(dot.clone(), &rounded, TPU), "{dot:?}");
    });
}

#[test]
fn weights_that_are_kept_packed_give_the_same_bits_until_they_are_written() {
    let rng = &mut Rng::with_seed(0);
    let [x, mut weights] = [[9, 600], [600, 70]].map(|dims| random_array(&ArrayShape::new(F32, dims), rng));
    let times = |weights: &Array| run(matmul(F32, Precision::Default), &[x.clone(), weights.clone()], TPU);
    assert!((0..3).all(|_| times(&weights) == times(&weights.clone().into_unique().unwrap())));
    weights.as_mut_slice::<f32>().fill(0.0);
    assert!(times(&weights)[0].as_slice::<f32>().iter().all(|&sum| sum == 0.0));
}

#[test]
fn integer_products_wrap_around() {
    let rng = &mut Rng::with_seed(0);
    for element in [S32, U64] {
        let operands = [[9, 21], [21, 19]].map(|dims| random_bits_array(&ArrayShape::new(element, dims), rng));
        check(matmul(element, Precision::Default), &operands, Tolerance::Exact);
    }
}

#[test]
fn long_sums_of_the_largest_bytes_are_exact() {
    for (element, value) in [(U8, 255), (S8, -127)] {
        let full = |dims: [usize; 2]| Array::from_fn(ArrayShape::new(element, dims), |_| Scalar::Int(value)).unwrap();
        let sums = run(matmul(S32, Precision::Default), &[full([7, 9001]), full([9001, 19])], TPU);
        assert_eq!(sums[0].as_slice::<i32>(), [(value * value * 9001) as i32; 7 * 19]);
    }
}

/// Products read past the ends of rows, and keep their buffers. None of that may reach a result.
#[test]
fn a_nan_spoils_only_its_own_row_and_column() {
    for_seeds(60, |rng| {
        let [_, terms, rows, cols] = awkward_sizes(20_000, rng).map(|sizes| sizes.iter().product::<usize>());
        let spoilt = [rng.usize(..rows), rng.usize(..cols)];
        let make = |side: usize, dims: &[usize], _: &mut Rng| {
            let shape = ArrayShape::new(F32, dims.iter().copied());
            let is_spoilt = |at: usize| if side == 0 { at / terms == spoilt[0] } else { at % cols == spoilt[1] };
            Array::from_fn(shape, |at| Scalar::Float(if is_spoilt(at) { f64::NAN } else { 1.0 })).unwrap()
        };
        let operands = [make(0, &[rows, terms], rng), make(1, &[terms, cols], rng)];
        for (at, sum) in run(matmul(F32, Precision::Default), &operands, TPU)[0].as_slice::<f32>().iter().enumerate() {
            assert_eq!(sum.is_nan(), at / cols == spoilt[0] || at % cols == spoilt[1]);
        }
    });
}

/// The interpreter is too slow for these sizes, so the check is that `(a b) x = a (b x)`, which is exact here.
#[test]
fn products_that_reach_every_method_and_every_way_to_split() {
    let rng = &mut Rng::with_seed(0);
    let times =
        |a: &Array, b: &Array| run(matmul(a.element(), Precision::Default), &[a.clone(), b.clone()], Numerics::Ieee);
    for [rows, terms, cols] in
        [[2, 40, 24], [13, 300, 1100], [70, 30, 43], [210, 100, 410], [40, 4200, 30], [1, 300, 2000]]
    {
        for element in [F32, S32, C128] {
            let [a, b, x] = [[rows, terms], [terms, cols], [cols, 1]].map(|dims| whole(element, &dims, rng));
            let (left, right) = (times(&times(&a, &b)[0], &x), times(&a, &times(&b, &x)[0]));
            compare(&left, &right, Tolerance::Exact).unwrap();
        }
        // Inexact sums show whether their order depends on the threads.
        let [a, b] = [[rows, terms], [terms, cols]].map(|dims| random_array(&ArrayShape::new(F32, dims), rng));
        times(&a, &b);
    }
}

fn arrange(element: ElementType, sizes: &[usize], rng: &mut Rng) -> (ConvAxes, Array) {
    let (axes, mut dims) = (shuffled(sizes.len(), rng), sizes.to_vec());
    axes.iter().zip(sizes).for_each(|(&axis, &size)| dims[axis] = size);
    (ConvAxes { batch: axes[0], feature: axes[1], spatial: axes[2..].into() }, whole(element, &dims, rng))
}

/// `sizes` are the batch, and the inputs and outputs of a group.
fn check_convolution(
    types: [ElementType; 3],
    [batch, terms, width]: [usize; 3],
    [feature_groups, batch_groups]: [usize; 2],
    space: &[usize],
    window: Vec<WindowDim>,
    rng: &mut Rng,
) {
    let taps: Dims = window.iter().map(|dim| dim.size).collect();
    let (input, x) = arrange(types[0], &[&[batch * batch_groups, terms * feature_groups], space].concat(), rng);
    let (kernel, weights) =
        arrange(types[1], &[&[width * feature_groups * batch_groups, terms], &taps[..]].concat(), rng);
    let (output, _) = arrange(Pred, &vec![0; space.len() + 2], rng);
    let (precision, element) = ([Precision::Default; 2], types[2]);
    let op = Convolution { input, kernel, output, window, feature_groups, batch_groups, precision, element };
    check(op, &[x, weights], Tolerance::Exact);
}

#[test]
fn convolutions_with_every_attribute() {
    for_seeds(400, |rng| {
        let (space, groups) = (random_dims(pick(&[0, 1, 1, 2, 2, 3], rng), rng), pick(&[1, 1, 2, 4, 9], rng));
        let window = |_| WindowDim { reversed: rng.bool(), ..random_window(rng.usize(1..4), rng) };
        let window = space.iter().map(window).collect();
        let (sizes, groups) = ([(); 3].map(|()| rng.usize(1..3)), if rng.bool() { [groups, 1] } else { [1, groups] });
        check_convolution(random_types(rng), sizes, groups, &space, window, rng);
    });
}

#[test]
fn convolutions_over_far_more_padding_than_memory() {
    const FAR: usize = 1 << 24;
    for_seeds(300, |rng| {
        let space = [(); 2].map(|()| rng.usize(2..7));
        let window = |_| {
            let near = WindowDim { reversed: rng.bool(), ..random_window(rng.usize(1..4), rng) };
            let pad = |low: i64, high: i64| WindowDim { low: near.low + low, high: near.high + high, ..near };
            let (far, reach) = (FAR as i64, (FAR * (near.size - 1)) as i64);
            match rng.usize(0..5) {
                0 => WindowDim { stride: FAR, ..pad(far, far) },
                1 => WindowDim { window_dilation: FAR, ..pad(reach, 0) },
                2 => WindowDim { window_dilation: FAR + 1, stride: FAR, ..pad(reach, reach) },
                3 => pad(-far, far),
                _ => near,
            }
        };
        let window = space.iter().map(window).collect();
        let (sizes, groups) = ([(); 3].map(|()| rng.usize(1..3)), [pick(&[1, 2, 9], rng), 1]);
        check_convolution(random_types(rng), sizes, groups, &space, window, rng);
    });
}

#[test]
fn convolutions_of_several_tiles() {
    let rng = &mut Rng::with_seed(0);
    let same = |size| WindowDim { size, low: size as i64 / 2, high: size as i64 / 2, ..WindowDim::UNIT };
    check_convolution([F32; 3], [2, 1, 2], [1, 1], &[25, 23], vec![same(3), same(3)], rng);
    check_convolution([F32; 3], [1, 20, 1], [1, 1], &[11, 11], vec![same(11), same(3)], rng);
    check_convolution([F32; 3], [2, 1, 1], [24, 1], &[19, 19], vec![same(3), same(3)], rng);
    check_convolution([F32; 3], [1, 1, 2], [43, 1], &[6, 5], vec![same(3), same(3)], rng);
    check_convolution([F32; 3], [1, 9, 1], [1, 8], &[8, 9], vec![WindowDim { size: 8, ..same(3) }; 2], rng);
    check_convolution([BF16, BF16, F32], [1, 1, 1], [1, 1], &[1100], vec![same(11)], rng);
    check_convolution([S8, S8, S32], [1, 17, 3], [1, 1], &[6, 7], vec![same(3), same(2)], rng);
    let strided = WindowDim { base_dilation: 2, ..same(3) };
    check_convolution([F32; 3], [1, 17, 18], [1, 1], &[4, 3], vec![strided; 2], rng);
    check_convolution([F32; 3], [2, 9, 8], [1, 1], &[5, 6], vec![same(1), same(1)], rng);
}

#[test]
fn tall_products_end_in_a_short_strip() {
    for_seeds(20, |rng| {
        let [rows, terms, columns] = [rng.usize(100..700), pick(&[1, 3, 16, 30], rng), pick(&[3, 5, 16, 17], rng)];
        let element = pick(&[F32, BF16, F64], rng);
        let operands = [whole(element, &[rows, terms], rng), whole(element, &[terms, columns], rng)];
        check(matmul(element, Precision::Default), &operands, Tolerance::Exact);
    });
}

#[test]
fn a_shard_of_a_batch_gets_the_bits_of_the_whole() {
    for_seeds(4, |rng| {
        let [batch, weights] = [[16, 128], [128, 64]].map(|dims| random_array(&ArrayShape::new(F32, dims), rng));
        let product = |rows: usize| {
            let shard = Array::from_slice(&[rows, 128], &batch.as_slice::<f32>()[..rows * 128]).unwrap();
            run(matmul(F32, Precision::Default), &[shard, weights.clone()], TPU).remove(0)
        };
        assert!([2, 4, 8].iter().all(|&rows| product(16).bytes().starts_with(product(rows).bytes())));
    });
}

#[test]
fn blocks_of_128_terms_add_up_to_the_whole_product() {
    let rng = &mut Rng::with_seed(1);
    let [left, right] = [(); 2].map(|()| random_array(&ArrayShape::new(F32, [640, 200]), rng));
    let product = |terms: std::ops::Range<usize>| {
        let block = |x: &Array| {
            Array::from_slice(&[terms.len(), 200], &x.as_slice::<f32>()[terms.start * 200..terms.end * 200])
        };
        let dot = Dot { contracting_axes: [[0][..].into(), [0][..].into()], ..matmul(F32, Precision::Highest) };
        run(dot, &[block(&left).unwrap(), block(&right).unwrap()], TPU).remove(0)
    };
    let add = |sums, more| run(simtpu_ir::BinaryOp::Add, &[sums, more], TPU).remove(0);
    assert!((0..5).map(|block| product(128 * block..128 * (block + 1))).reduce(add) == Some(product(0..640)));
}
