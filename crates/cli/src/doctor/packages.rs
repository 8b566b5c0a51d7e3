//! The packages of a Python environment. They are listed, never imported, since a framework may abort as it starts.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;

use simtpu_status::{Result, error};

use crate::failure::cannot;

const LIST_PACKAGES: &str = "
import importlib.metadata, sys
print(sys.version.split()[0], 'at', sys.executable)
for package in importlib.metadata.distributions():
    print(package.metadata.get('Name'), package.metadata.get('Version'))
";

pub struct Packages {
    /// The interpreter's version and path.
    pub python: String,
    versions: BTreeMap<String, String>,
}

impl Packages {
    pub fn of(python: &OsStr) -> Result<Self> {
        let listing = Command::new(python).args(["-c", LIST_PACKAGES]).output();
        let listing =
            listing.map_err(cannot(format_args!("start {} (name a Python with --python)", python.display())))?;
        if !listing.status.success() {
            let why = String::from_utf8_lossy(&listing.stderr);
            return Err(error!(Unavailable, "{} cannot list its packages: {}", python.display(), why.trim()));
        }
        let text = String::from_utf8_lossy(&listing.stdout);
        let (python, packages) = text.split_once('\n').unwrap_or((&text, ""));
        let entry = |(name, version): (&str, &str)| (name.to_lowercase().replace('_', "-"), version.to_owned());
        // Backwards, because Python imports the first of two copies.
        let versions = packages.lines().rev().filter_map(|line| line.split_once(' ')).map(entry).collect();
        Ok(Self { python: python.to_owned(), versions })
    }

    pub fn version(&self, name: &str) -> Option<&str> {
        self.versions.get(name).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.versions.contains_key(name)
    }
}
