//! The one way in which an array reaches the host's memory.

use simtpu_array::{Array, Strided};
use simtpu_ops::rearrange;
use simtpu_status::Result;

use super::raw;

/// Writes an array as `view` lays it out, or else row-major. A placeholder of a dry run is refused.
///
/// # Safety
/// `target` is null, or leads to room for the array's bytes, which nothing else uses meanwhile. `view` is dense.
pub unsafe fn copy_to_host(array: &Array, target: *mut u8, view: Option<&Strided>) -> Result<()> {
    array.check_readable()?;
    let (shape, what) = (array.shape(), "the host's array");
    // SAFETY: promised by the caller.
    let Some(view) = view else { return unsafe { raw::write_slice(target, array.bytes(), what) } };
    // SAFETY: promised by the caller.
    let bytes = unsafe { raw::zeroed(target, shape.byte_size(), what) }?;
    rearrange(shape.element.size(), &shape.dims, bytes, view, array.bytes(), &Strided::dense(shape));
    Ok(())
}
