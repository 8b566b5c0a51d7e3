//! Fourier transforms over the last axes of an array.

use std::sync::Arc;

use bytemuck::Pod;
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use simtpu_array::{Array, ArrayShape, Dims, ElementType, check_host_memory};
use simtpu_ir::FftKind;
use simtpu_loops::Threads;
use simtpu_status::Result;

use crate::kernel::{Context, Run, fixed};
use crate::movement::{transpose, transpose_back};

/// A plan and its scratch take about this many rows, when the length has a large prime factor.
const PLAN_ROWS: usize = 8;

pub fn prepare(op: &simtpu_ir::Fft, result: &ArrayShape) -> Run {
    let inverse = matches!(op.kind, FftKind::Inverse | FftKind::RealInverse);
    let plan = Plan { lengths: op.lengths.clone(), inverse, result: result.clone() };
    match result.element.real() {
        ElementType::F64 => fixed(move |[x], context| Ok([plan.run::<f64>(x, ElementType::C128, context)?])),
        _ => fixed(move |[x], context| Ok([plan.run::<f32>(x, ElementType::C64, context)?])),
    }
}

struct Plan {
    lengths: Dims,
    inverse: bool,
    result: ArrayShape,
}

impl Plan {
    fn run<T: FftNum + Pod>(&self, array: Array, complex: ElementType, context: Context) -> Result<Array> {
        let (threads, last) = (context.threads, self.result.rank() - 1);
        let direction = if self.inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let mut planner = FftPlanner::<T>::new();
        let mut along = |array: Array, axis: usize| {
            let order: Dims = (0..=last).filter(|&other| other != axis).chain([axis]).collect();
            let rows = transpose(&array, &order, threads)?;
            drop(array);
            check_host_memory(PLAN_ROWS * rows.dims()[last] * complex.size())?;
            let fft = planner.plan_fft(rows.dims()[last], direction);
            transpose_back(&transform_rows(rows, &fft, threads)?, &order, threads)
        };
        let mut outer_axes = last + 1 - self.lengths.len()..last;
        let array = context.convert(array, complex)?;
        if !self.inverse {
            return outer_axes.try_fold(along(array, last)?.resize(&self.result.dims)?, along);
        }
        let mut array = outer_axes.try_fold(array, &mut along)?;
        if !self.result.element.is_complex() {
            array = mirror::<T>(array, &self.result.dims)?;
        }
        let mut array = along(array, last)?.into_unique()?;
        let count = T::from_usize(self.lengths.iter().product()).expect("a float holds any count");
        array.as_mut_slice::<T>().iter_mut().for_each(|part| *part = *part / count);
        context.convert(array, self.result.element)
    }
}

fn transform_rows<T: FftNum + Pod>(rows: Array, fft: &Arc<dyn Fft<T>>, threads: &Threads) -> Result<Array> {
    let mut rows = rows.into_unique()?;
    let chunks = rows.as_mut_slice::<Complex<T>>().chunks_mut(Threads::chunk_len(8 * fft.len()) * fft.len());
    let scratch = || vec![Complex::new(T::zero(), T::zero()); fft.get_inplace_scratch_len()];
    threads.for_each_with(chunks, scratch, |scratch, chunk| fft.process_with_scratch(chunk, scratch));
    Ok(rows)
}

/// The whole spectrum of real rows, from its first half.
fn mirror<T: FftNum + Pod>(half: Array, dims: &[usize]) -> Result<Array> {
    let len = dims[dims.len() - 1];
    let mut whole = half.resize(dims)?.into_unique()?;
    for row in whole.as_mut_slice::<Complex<T>>().chunks_exact_mut(len) {
        (len / 2 + 1..len).for_each(|i| row[i] = row[len - i].conj());
    }
    Ok(whole)
}
