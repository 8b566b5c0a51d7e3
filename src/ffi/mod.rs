//! What both C interfaces share: the panic boundary, handles, and checked access to the caller's memory.

mod boundary;
mod exit;
mod handle;
pub mod raw;

pub use boundary::{attempt, attempt_silently, entry_name, log, or_log, outcome};
pub use exit::finish_report_at_exit;
pub use handle::HandleMap;
