//! Memory that is aligned to the processor's caches, and asking for it ahead of its use.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct CacheLine(pub [u128; 4]);

// SAFETY: it is an array of integers whose size is its alignment, so it has no padding.
unsafe impl Zeroable for CacheLine {}
// SAFETY: as above.
unsafe impl Pod for CacheLine {}

impl CacheLine {
    pub const BYTES: usize = size_of::<Self>();

    /// `len` elements with arbitrary values, at the start of a buffer that grows to hold them.
    #[inline]
    pub fn lend<T: Pod>(buffer: &mut Vec<Self>, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(Self::BYTES);
        if buffer.len() < lines {
            buffer.resize(lines, Self::default());
        }
        &mut bytemuck::cast_slice_mut(buffer)[..len]
    }
}

/// Starts to load an element that will soon be used. Any position is harmless.
#[inline(always)]
pub fn prefetch<T>(elements: &[T], position: usize) {
    let address = elements.as_ptr().wrapping_add(position);
    // SAFETY: the instruction is a hint, which neither faults nor changes anything.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to load a run of elements. The processor follows a long one by itself.
#[inline(always)]
pub fn prefetch_run<T>(elements: &[T], start: usize, len: usize) {
    const MAX_LINES: usize = 8;
    for line in 0..(len * size_of::<T>()).div_ceil(CacheLine::BYTES).min(MAX_LINES) {
        prefetch(elements, start.wrapping_add(line * CacheLine::BYTES / size_of::<T>()));
    }
}

/// Starts to load a run of elements as far as the second-level cache, for a use that is still some way off.
#[inline]
pub fn prefetch_far<T>(elements: &[T], start: usize, len: usize) {
    let run = elements.as_ptr().wrapping_add(start).cast::<u8>();
    let skipped = run.addr() % CacheLine::BYTES;
    for offset in (0..skipped + len * size_of::<T>()).step_by(CacheLine::BYTES) {
        let address = run.wrapping_sub(skipped).wrapping_add(offset);
        // SAFETY: the instruction is a hint, which neither faults nor changes anything.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}
