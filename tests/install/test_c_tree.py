import re
import shlex
import shutil
import subprocess

import pytest
from conftest import ROOT

LAST_LINE = "after batch 3: 6 12 18 24"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has since been moved."""
    folder = tmp_path_factory.mktemp("cmake")
    for step in (["-S", ROOT, "-B", "build"], ["--build", "build"], ["--install", "build", "--prefix", folder / "old"]):
        subprocess.run(["cmake", *step], cwd=folder, check=True)
    return (folder / "old").rename(folder / "prefix")


def test_an_outside_cmake_project_builds_against_it(run, prefix, tmp_path):
    shutil.copytree(ROOT / "examples/c", tmp_path / "project")
    run("cmake", "-S", "project", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert str(prefix / "lib") in (tmp_path / "build/CMakeCache.txt").read_text()
    assert LAST_LINE in run("build/infeed")


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_the_readmes_example_builds_with_pkg_config(run, write, prefix):
    (example,) = re.findall(r"```c\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    write("main.c", example)
    flags = run("pkg-config", "--cflags", "--libs", "simtpu", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    run("cc", "-Wall", "-Wextra", "-Werror", "main.c", *shlex.split(flags))
    assert run("./a.out", LD_LIBRARY_PATH=str(prefix / "lib")).splitlines() == re.findall(r"/\* (.*) \*/", example)


def test_the_command_finds_the_library(run, prefix):
    assert run(prefix / "bin/simtpu", "run", "printenv", "TPU_LIBRARY_PATH") == f"{prefix}/lib/libsimtpu.so\n"
