//! Platforms, and the programs that compile and run on them.
//!
//! Both C interfaces translate to this crate. It works on arrays: a C interface allocates results, waits for inputs,
//! and then awaits [`Platform::run`].

#![forbid(unsafe_code)]

mod collective;
mod copies;
mod dump;
mod executable;
mod execute;
mod fit;
mod launch;
mod log;
mod options;
mod pipeline;
mod plan;
mod platform;
mod profile;
mod record;
mod remote;
mod report;
mod run;
mod runs;
mod settings;
mod small_loop;
mod source;
mod stack;
mod stored;
mod timings;

pub use copies::Copies;
pub use executable::Executable;
pub use launch::{CoreLaunch, HostChannels, Launch, Outcome};
pub use log::{LogLevel, LogScope};
pub use options::{CompileOptions, Target};
pub use pipeline::Part;
pub use plan::HostTransfer;
pub use platform::Platform;
pub use profile::Profiler;
pub use record::{Detail, ProgramRecord, Recorder, Recording, RunRecord};
pub use report::{JOB_START_VARIABLE, begin_report, finish_reports, report_error};
pub use settings::Settings;
pub use simtpu_estimate::Footprint;
pub use simtpu_network::{Job, KeyValueStore};
pub use simtpu_spmd::Inspection;
pub use source::Source;
