//! Ops that move elements to places known at compile time.

mod pad;
mod squares;
mod transfer;
mod view;

use simtpu_array::{Array, ArrayShape, Strided, Strides};
use simtpu_ir::{Broadcast, Concatenate, Pad, Reverse, Slice, Transpose};
use simtpu_status::Result;
use simtpu_support::Threads;

pub use self::pad::Padding;
pub use self::squares::transpose_matrix;
pub use self::transfer::{Transfer, rearrange};
pub use self::view::{StridedCopy, copy_view, filled, merge_axes, reversed, transpose, transpose_back};
use crate::thunk::{Thunk, fixed, variadic};

/// Calls a function that is generic over the size of an element in bytes.
macro_rules! by_size {
    ($size:expr, $function:ident $arguments:tt) => {
        match $size {
            1 => $function::<1> $arguments,
            2 => $function::<2> $arguments,
            4 => $function::<4> $arguments,
            8 => $function::<8> $arguments,
            _ => $function::<16> $arguments,
        }
    };
}
pub(crate) use by_size;

pub fn reshape(result: &ArrayShape) -> Thunk {
    let result = result.clone();
    fixed(move |[x], _| Ok([x.reinterpret(result.clone())?]))
}

pub fn broadcast(op: &Broadcast, x: &ArrayShape, result: &ArrayShape) -> Thunk {
    let (dense, mut strides) = (Strided::dense(x), Strides::from_elem(0, result.rank()));
    for (from, &to) in op.axes.iter().enumerate().filter(|&(from, _)| x.dims[from] > 1) {
        strides[to] = dense.strides[from];
    }
    viewing(Strided { offset: 0, strides }, result)
}

pub fn permute(op: &Transpose, x: &ArrayShape, result: &ArrayShape) -> Thunk {
    viewing(view::permuted(x, &op.permutation), result)
}

pub fn reverse(op: &Reverse, x: &ArrayShape) -> Thunk {
    viewing(reversed(x, &op.axes), x)
}

pub fn slice(op: &Slice, x: &ArrayShape, result: &ArrayShape) -> Thunk {
    let mut view = Strided::dense(x);
    for (stride, dim) in view.strides.iter_mut().zip(&op.dims) {
        view.offset += dim.start * *stride as usize;
        *stride *= dim.stride.min(dim.limit) as isize;
    }
    viewing(view, result)
}

fn viewing(view: Strided, result: &ArrayShape) -> Thunk {
    let window = StridedCopy::new(result, &view.strides);
    fixed(move |[x], context| Ok([window.copy(&x, view.offset, context.threads)?]))
}

pub fn pad(op: &Pad, x: &ArrayShape, result: &ArrayShape) -> Thunk {
    let padding = Padding::new(x, op.dims.iter().map(|dim| (dim.low, dim.interior)), &result.dims);
    fixed(move |[x, value], context| Ok([padding.apply(x, &value, context.threads)?]))
}

pub fn concatenate(op: &Concatenate, parts: &[&ArrayShape], result: &ArrayShape) -> Thunk {
    let (rows, shape) = (result.dims[..op.axis].iter().product::<usize>(), result.clone());
    let (row_len, size) = (shape.element_count() / rows, shape.element.size());
    let widths: Vec<usize> = parts.iter().map(|part| part.element_count() / rows).collect();
    // A task takes rows of all the parts, so that each cache line is written by one.
    let task_rows = Threads::chunk_len(row_len);
    variadic(move |parts, context| {
        let mut result = Array::for_overwrite(shape.clone())?;
        context.threads.for_each_chunk(result.bytes_mut(), task_rows * row_len * size, |start, chunk| {
            let (top, height, mut column) = (start / (row_len * size), chunk.len() / (row_len * size), 0);
            for (part, &width) in parts.iter().zip(&widths) {
                let transfer =
                    Transfer::new(&shape.with_dims([height, width]), &[row_len as isize, 1], &[width as isize, 1]);
                transfer.run(chunk, column, part.bytes(), top * width, context.threads);
                column += width;
            }
        });
        Ok(vec![result])
    })
}

/// Free, unless a type is narrower than the byte that it takes in memory.
pub fn bitcast(x: &ArrayShape, result: &ArrayShape) -> Thunk {
    let (from, to, result) = (x.element.bits(), result.element.bits(), result.clone());
    fixed(move |[x], _| {
        let bits = if from == to || from.min(to) >= 8 { x.reinterpret(result.clone()) } else { repack(&x, &result) };
        Ok([bits?.canonicalize()?])
    })
}

/// Cuts the stream of an array's bits, least significant first, into elements of another width.
fn repack(x: &Array, shape: &ArrayShape) -> Result<Array> {
    let (from, to) = (x.element().bits().min(8), shape.element.bits().min(8));
    let mut result = Array::for_overwrite(shape.clone())?;
    let (mut source, mut pending, mut count) = (x.bytes().iter(), 0u32, 0);
    for byte in result.bytes_mut() {
        while count < to {
            pending |= source.next().map_or(0, |&bits| u32::from(bits) % (1 << from)) << count;
            count += from;
        }
        *byte = (pending % (1 << to)) as u8;
        (pending, count) = (pending >> to, count - to);
    }
    Ok(result)
}
