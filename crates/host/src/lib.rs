//! The Rust host API of simtpu. It reaches the simulator only through the C function table.
//!
//! A [`Platform`] is one simulated slice. Four layers run programs on it:
//!
//! | Layer | For |
//! |---|---|
//! | [`TpuClient`] | Buffers and executables across a whole slice. Start here |
//! | [`LocalClient`] | One device at a time, with your own streams, allocator and donation |
//! | [`TpuProgramGroup`] | A program for each core of a replica, and transfers to and from the host |
//! | [`TpuExecutor`] | Raw memory, streams, events, timers and feeds |
//!
//! ```
//! use simtpu::{CompileOptions, Literal, TpuBuffer, TpuClient, TpuExecutable};
//!
//! let client = TpuClient::get("v5e:2x2")?;
//! let program = "x = f32[3] parameter(0)
//!                ROOT square = f32[3] multiply(x, x)";
//! let executable = TpuExecutable::compile(&client, program, &CompileOptions::default())?;
//! let x = TpuBuffer::from_literal(&client.device(0)?, &Literal::vector(&[1f32, 2., 3.])?)?;
//! let results = executable.execute(&[&x])?;
//! assert_eq!(results[0].to_literal()?.as_slice::<f32>()?, [1., 4., 9.]);
//! # Ok::<(), simtpu::Error>(())
//! ```
//!
//! The crate `simtpu` re-exports all of this with the simulator built in. `simtpu-host` alone takes it from a
//! [`Library`] on disk.
//!
//! Every type is `Send` and `Sync`, and keeps its platform open. Anything may be dropped while queued work uses it.
//!
//! What these pages show is kept in later releases. The structs of options may gain fields, so end each with
//! `..Default::default()`.

#![warn(missing_docs, unnameable_types)]

mod argument;
mod buffer;
mod element;
mod executable;
mod executor;
mod grid;
mod launch;
mod library;
mod literal;
mod local;
mod platform;
mod pod;
mod program;
mod shape;
mod store;
mod sys;

pub use argument::Argument;
pub use buffer::ShapedBuffer;
pub use element::{Element, ElementType, Native};
pub use executable::{CompileOptions, CopyCounts, Executable};
pub use executor::{
    Allocator, AllocatorStats, DeviceDescription, DeviceMemory, DeviceOptions, Event, EventStatus, MemorySpace,
    MemoryUsage, Pending, Stream, Timer, TpuExecutor, WaitMode,
};
pub use grid::{DeviceAssignment, Grid};
pub use library::Library;
pub use literal::Literal;
pub use local::{GlobalDataHandle, LocalClient, LocalExecutable, PooledStream, RunOptions};
pub use ndarray;
pub use platform::{CoreLocation, Platform};
pub use pod::{ShardedToken, TpuBuffer, TpuClient, TpuDevice, TpuExecutable, TpuToken};
pub use program::{
    Direction, ExecutableInfo, HostChannels, HostTransfer, ProgramRunOptions, TpuProgram, TpuProgramGroup,
};
pub use shape::Shape;
pub use simtpu_array::{bf16, c64, c128, f16};
pub use simtpu_status::{Code, Error, Result};
pub use store::KeyValueStore;
