use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const SIMTPU: &str = env!("CARGO_BIN_EXE_simtpu");

/// A folder to run the command in.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// `simtpu` with arguments that are separated by spaces.
    pub fn simtpu(&self, arguments: &str) -> Command {
        self.command(Path::new(SIMTPU), arguments)
    }

    /// `simtpu` with 512 MiB of address space, and 20 seconds of processor time.
    pub fn capped(&self, arguments: &str) -> Command {
        self.limited("ulimit -v 524288; ulimit -t 20", &format!("{arguments} --threads 2"))
    }

    /// `simtpu` after a line of shell, which sets its limits.
    pub fn limited(&self, setup: &str, arguments: &str) -> Command {
        let mut command = self.command(Path::new("sh"), "-c");
        command.arg(format!("{setup}; exec \"$0\" {arguments}")).arg(SIMTPU);
        command
    }

    pub fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
    }
}

/// Checks the exit status, and gives standard output followed by standard error.
#[track_caller]
pub fn exits(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

#[track_caller]
pub fn says(status: i32, command: &mut Command, part: &str) {
    let text = exits(status, command);
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
