//! The command, as a user runs it.

mod doctor;
mod exec;
mod harness;
mod replay;
mod report;
mod run;
