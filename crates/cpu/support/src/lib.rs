//! What all work on the host's processor shares: its threads, its vector instructions and its floating-point mode.

mod cache;
mod extension;
mod float_mode;
pub mod simd;
mod threads;

pub use cache::{CacheLine, prefetch, prefetch_far, prefetch_run};
pub use extension::Extension;
pub use float_mode::FloatMode;
pub use threads::Threads;
