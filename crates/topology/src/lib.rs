//! TPU chips and the slices made of them.

#![forbid(unsafe_code)]

mod chip;
mod name;
mod pace;
mod slice;

pub use chip::{Chip, Generation};
pub use pace::Pace;
pub use slice::{ChipConfig, Coords, Location, Slice, SliceOptions};
