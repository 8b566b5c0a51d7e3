//! Code for every op that computes on arrays.
//!
//! [`PreparedOp::prepare`] settles what shapes and attributes decide, so that running is only the arithmetic. Data movement
//! is generic over the size of an element alone, and arithmetic widens its operands to a few types.

mod arguments;
mod axes;
mod conversions;
mod convolution;
mod dot;
mod fft;
mod indexing;
mod linalg;
mod movement;
mod observer;
mod pairs;
mod precision;
mod prepared;
mod product;
mod ragged_dot;
mod random;
mod scalar;
mod sort;
mod thunk;
mod weights;
mod window;

pub use movement::rearrange;
pub use observer::{Execution, Observer};
pub use prepared::{PreparedOp, foreign};
pub use random::sample;
pub use weights::pack_weights;
