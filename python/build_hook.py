"""Builds the library and the command with Cargo, and puts both in the wheel."""

import os
import pathlib
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FILES = ("simtpu", "libsimtpu.dylib" if sys.platform == "darwin" else "libsimtpu.so")


class CargoHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = pathlib.Path(self.root)
        built = build(root)
        # The package holds no extension module, so one wheel serves every Python of a platform.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        if version == "editable":
            link = root / "python/simtpu/native"
            link.unlink(missing_ok=True)
            link.symlink_to(built)
        else:
            build_data["force_include"].update({str(built / name): f"simtpu/native/{name}" for name in FILES})


def build(root: pathlib.Path) -> pathlib.Path:
    """Gives the folder that holds the results."""
    cargo = shutil.which(os.environ.get("CARGO", "cargo"))
    if cargo is None:
        raise RuntimeError("building simtpu needs Rust 1.94 or later, and `cargo` is not on PATH. See rustup.rs")
    target = root / os.environ.get("CARGO_TARGET_DIR", "target")
    subprocess.run([cargo, "build", "--release", "--locked", "--target-dir", target], cwd=root, check=True)
    return target / "release"
