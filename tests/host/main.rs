//! The Rust host API, over the built-in table and over the shared library.

mod examples;
mod executor;
mod faults;
mod harness;
mod hosts;
mod library;
mod literal;
mod local_client;
mod program_group;
mod tpu_client;
