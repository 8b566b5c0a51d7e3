//! Copies of a box of elements from one strided view to another, on all threads.

use simtpu_array::{ArrayShape, Dims, Strided, Strides, for_each_index};
use simtpu_support::{Threads, vectorized};
use smallvec::SmallVec;

use super::by_size;
use super::squares::{SQUARE_BYTES, transpose_matrix};

/// The bytes that are as much work to copy as one cheap operation.
const BYTES_PER_OPERATION: usize = 4;
/// A task takes whole cache lines of the source, if it cuts across them.
const MIN_ACROSS: usize = 32;
/// The elements along a long axis that stay in the first-level cache while a short axis is gone through.
const STRETCH: usize = 256;

/// A size, and the strides in the target and the source.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    to: usize,
    from: isize,
}

/// The target's strides fall from axis to axis, as those of any part of a row-major array do.
pub struct Transfer {
    size: usize,
    /// At least two, and otherwise as few as the views allow.
    axes: SmallVec<[Axis; 4]>,
    /// The axis that makes a plane with the last one.
    rows: usize,
    /// The axis that tasks cut, and how much of it each takes.
    cut: usize,
    task_len: usize,
}

impl Transfer {
    pub fn new(shape: &ArrayShape, to: &[isize], from: &[isize]) -> Self {
        Self::of_box(shape.element.size(), &shape.dims, to, from)
    }

    fn of_box(size: usize, dims: &[usize], to: &[isize], from: &[isize]) -> Self {
        let mut axes = SmallVec::<[Axis; 4]>::new();
        for ((&len, &to), &from) in dims.iter().zip(to).zip(from).filter(|&((&len, _), _)| len != 1) {
            let to = to as usize;
            match axes.last_mut() {
                Some(outer) if outer.to == to * len && outer.from == from * len as isize => {
                    *outer = Axis { len: outer.len * len, to, from };
                }
                _ => axes.push(Axis { len, to, from }),
            }
        }
        let cut = usize::from(axes.len() < 2);
        while axes.len() < 2 {
            axes.insert(0, Axis { len: 1, to: 1, from: 1 });
        }
        let last = axes.len() - 1;
        let across = axes[..last].iter().position(|axis| axis.from == 1).filter(|_| axes[last].from.abs() > 1);
        let slab_bytes = size * dims.iter().product::<usize>() / axes[cut].len.max(1);
        let task_len = Threads::chunk_len(slab_bytes.div_ceil(BYTES_PER_OPERATION));
        let task_len = task_len.next_multiple_of(if across == Some(cut) { MIN_ACROSS } else { 1 });
        Self { size, rows: across.unwrap_or(last - 1), axes, cut, task_len }
    }

    /// Whether it copies one contiguous run to another.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.axes[..], [Axis { len: 1, .. }, Axis { to: 1, from: 1, .. }])
    }

    /// The views start at the elements `to` and `from`.
    pub fn run(&self, target: &mut [u8], to: usize, source: &[u8], from: usize, threads: &Threads) {
        if self.axes.iter().any(|axis| axis.len == 0) {
            return;
        }
        let (target, axis) = (&mut target[to * self.size..], self.axes[self.cut]);
        if axis.len <= self.task_len && self.is_contiguous() {
            let bytes = axis.len * self.size;
            return target[..bytes].copy_from_slice(&source[from * self.size..][..bytes]);
        }
        if axis.len <= self.task_len {
            return by_size!(self.size, copy(&self.axes, self.rows, target, source, from));
        }
        let chunks = target.chunks_mut(self.task_len * axis.to * self.size);
        threads.for_each(chunks.zip((0..axis.len).step_by(self.task_len)), |(target, first)| {
            let (mut axes, from) = (self.axes.clone(), from.wrapping_add_signed(first as isize * axis.from));
            axes[self.cut].len = self.task_len.min(axis.len - first);
            by_size!(self.size, copy(&axes, self.rows, target, source, from));
        });
    }
}

/// As [`simtpu_array::copy_strided`], but quick where that transposes. The target is dense, with its axes in any order.
pub fn rearrange(size: usize, dims: &[usize], target: &mut [u8], to: &Strided, source: &[u8], from: &Strided) {
    let mut order: Dims = (0..dims.len()).collect();
    order.sort_by_key(|&axis| -to.strides[axis]);
    let [to_strides, from_strides] =
        [to, from].map(|view| order.iter().map(|&at| view.strides[at]).collect::<Strides>());
    let dims: Dims = order.iter().map(|&axis| dims[axis]).collect();
    Transfer::of_box(size, &dims, &to_strides, &from_strides).run(
        target,
        to.offset,
        source,
        from.offset,
        &Threads::new(1),
    );
}

fn copy<const SIZE: usize>(axes: &[Axis], rows: usize, target: &mut [u8], source: &[u8], from: usize) {
    let (target, source) = (target.as_chunks_mut::<SIZE>().0, source.as_chunks::<SIZE>().0);
    let (outer, plane) = (&axes[..axes.len() - 1], [axes[rows], axes[axes.len() - 1]]);
    if outer.len() == 1 {
        return copy_plane(plane, target, source, from);
    }
    let (mut dims, steps): (Dims, Strides) = outer.iter().map(|axis| (axis.len, axis.from)).collect();
    dims[rows] = 1;
    for_each_index(&dims, |index| {
        let to: usize = index.iter().zip(outer).map(|(i, axis)| i * axis.to).sum();
        let step: isize = index.iter().zip(&steps).map(|(&i, step)| i as isize * step).sum();
        copy_plane(plane, &mut target[to..], source, from.wrapping_add_signed(step));
    });
}

fn copy_plane<const SIZE: usize>(
    [rows, cols]: [Axis; 2],
    target: &mut [[u8; SIZE]],
    source: &[[u8; SIZE]],
    from: usize,
) {
    let at = |row: usize, col: usize| from.wrapping_add_signed(row as isize * rows.from + col as isize * cols.from);
    let (len, side) = (cols.len, SQUARE_BYTES / SIZE);
    let is_short = len * SIZE < SQUARE_BYTES && rows.len > len;
    match (cols.to, cols.from) {
        (1, 1) if !is_short => {
            (0..rows.len).for_each(|row| target[row * rows.to..][..len].copy_from_slice(&source[at(row, 0)..][..len]));
        }
        (1, 0) if !is_short => vectorized!(for row in 0..rows.len {
            target[row * rows.to..][..len].fill(source[at(row, 0)]);
        }),
        (1, -1) if !is_short => {
            for row in 0..rows.len {
                let reversed = source[at(row, len - 1)..][..len].iter().rev();
                target[row * rows.to..][..len].iter_mut().zip(reversed).for_each(|(to, from)| *to = *from);
            }
        }
        (1, 2..) if rows.from == 1 && rows.len.min(len) >= side => {
            let (target, source) = (target.as_flattened_mut(), source[from..].as_flattened());
            transpose_matrix::<SIZE>([rows.len, len], target, rows.to, source, cols.from as usize);
        }
        _ if rows.len > len => {
            for top in (0..rows.len).step_by(STRETCH) {
                let line = Axis { len: STRETCH.min(rows.len - top), ..rows };
                (0..len).for_each(|col| {
                    copy_line(line, &mut target[top * rows.to + col * cols.to..], source, at(top, col))
                });
            }
        }
        _ => {
            for left in (0..len).step_by(STRETCH) {
                let line = Axis { len: STRETCH.min(len - left), ..cols };
                for row in 0..rows.len {
                    copy_line(line, &mut target[row * rows.to + left * cols.to..], source, at(row, left));
                }
            }
        }
    }
}

#[inline]
fn copy_line<T: Copy>(line: Axis, target: &mut [T], source: &[T], from: usize) {
    let at = |i: usize| from.wrapping_add_signed(i as isize * line.from);
    if let Axis { to: 1, from: 2, len } = line {
        let (pairs, last) = source[from..][..2 * len - 1].as_chunks::<2>();
        vectorized!(target.iter_mut().zip(pairs).for_each(|(element, pair)| *element = pair[0]));
        target[len - 1] = last[0];
        return;
    }
    assert!((line.len - 1) * line.to < target.len() && from.max(at(line.len - 1)) < source.len());
    for i in 0..line.len {
        // SAFETY: both positions lie between the first and the last, which are inside.
        unsafe { *target.get_unchecked_mut(i * line.to) = *source.get_unchecked(at(i)) };
    }
}
