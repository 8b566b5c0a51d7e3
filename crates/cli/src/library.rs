//! Finds the library that goes with this command.

use std::env;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{self, PathBuf};

use clap::Args;
use simtpu_status::{Result, ensure, invalid};

use crate::failure::cannot;

#[derive(Args)]
pub struct LibraryFlag {
    /// The simulator's library [default: libsimtpu.so beside this program, or in ../lib]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
}

impl LibraryFlag {
    /// An absolute path that exists: given any other, JAX and TensorFlow quietly go on without the simulator.
    pub fn find(&self) -> Result<PathBuf> {
        if let Some(given) = &self.library {
            ensure!(given.is_file(), "--library: {} is no file", given.display());
            return path::absolute(given).map_err(cannot("find the library"));
        }
        let program = this_program()?;
        let name = format!("{DLL_PREFIX}simtpu{DLL_SUFFIX}");
        let (beside, installed) = (program.with_file_name(&name), program.ancestors().nth(2));
        let installed = installed.map(|prefix| prefix.join("lib").join(&name));
        [beside].into_iter().chain(installed).find(|path| path.is_file()).ok_or_else(|| {
            invalid!("{name} is neither beside {} nor in ../lib. Name it with --library", program.display())
        })
    }
}

pub fn this_program() -> Result<PathBuf> {
    env::current_exe().map_err(cannot("find this program's own file"))
}
