"""These tests install what `make wheel` and CMake make, and use it from an empty folder, as a newcomer would."""

import os
import pathlib
import subprocess
import sys
import textwrap
import venv

import pytest

ROOT = pathlib.Path(__file__).parents[2]
OUR_VARIABLES = ("SIMTPU_", "TPU_L", "JAX_", "PJRT_", "PYTHON", "PYTEST_")


@pytest.fixture
def run(tmp_path):
    """Runs a command in an empty folder, with none of our variables but those given, and gives all that it printed."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(OUR_VARIABLES)}

    def run(*command, status=0, **variables):
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, env=clean | variables, cwd=tmp_path, check=False, **merged)
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


@pytest.fixture
def write(tmp_path):
    return lambda name, text: (tmp_path / name).write_text(textwrap.dedent(text))


@pytest.fixture(scope="session")
def scripts(tmp_path_factory):
    """The bin folder of a new environment with the wheel in it. It borrows JAX and pytest from this one."""
    folder = tmp_path_factory.mktemp("with space") / "venv"
    venv.create(folder, symlinks=True)
    (wheel,) = (ROOT / "dist").glob("simtpu-*.whl")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", wheel], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(pathlib.Path(pytest.__file__).parents[1]))
    return folder / "bin"
