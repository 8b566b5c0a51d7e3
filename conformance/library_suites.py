#!/usr/bin/env python3
"""Run a sample of a JAX library's tests on XLA CPU, and then those that pass on simtpu, and compare the two.

    simtpu run --topology v5e-1 --numerics ieee -- python library_suites.py CHECKOUT tests

The sample takes the tests in the order of a hash of their names, for as long as --seconds allows on XLA CPU. The times are
those of the tests themselves, with JAX's tracing. Needs pytest, pytest-timeout, and what the library's tests import.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import pytest

MAX_TEST_SECONDS = 20
# The share of the tests that must pass on simtpu too.
GOAL = 0.99


class Sample:
    """The pytest plugin of a child. It runs the chosen tests, or else as many as there is time for."""

    def __init__(self, chosen: list[str], seconds: float) -> None:
        self.chosen, self.seconds = chosen, seconds
        self.outcomes: dict[str, str] = {}
        self.times: dict[str, float] = {}

    def pytest_sessionstart(self) -> None:
        # A library's conftest.py may have asked for the CPU.
        importlib.import_module("jax").config.update("jax_platform_name", "")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = (item for item in items if not self.chosen or item.nodeid in self.chosen)
        items[:] = sorted(wanted, key=lambda item: zlib.crc32(item.nodeid.encode()))

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.times[report.nodeid] = self.times.get(report.nodeid, 0) + report.duration
        if self.outcomes.get(report.nodeid, "passed") == "passed":
            self.outcomes[report.nodeid] = report.outcome
        if report.when == "teardown" and not self.chosen and sum(self.times.values()) > self.seconds:
            pytest.exit("the time is up")


def child(options: argparse.Namespace) -> None:
    sample = Sample(json.loads(options.record.read_text()), options.seconds)
    flags = ["-q", "-p", "no:cacheprovider", "--continue-on-collection-errors", f"--timeout={MAX_TEST_SECONDS}"]
    sys.path[0] = os.getcwd()
    pytest.main([*flags, "--tb=short" if sample.chosen else "--tb=no", *options.paths], plugins=[sample])
    if (backend := importlib.import_module("jax").default_backend()) != os.environ["JAX_PLATFORMS"].partition(",")[0]:
        sys.exit(f"The tests have made {backend} the default backend.")
    options.record.write_text(json.dumps([sample.outcomes, sample.times]))


def run(platforms: str, chosen: list[str], options: argparse.Namespace) -> tuple[dict[str, str], dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "record.json")
        record.write_text(json.dumps(chosen))
        command = [sys.executable, os.path.abspath(__file__), ".", *options.paths, f"--seconds={options.seconds}"]
        environment = os.environ | {"JAX_PLATFORMS": platforms}
        subprocess.run([*command, f"--record={record}"], cwd=options.checkout, env=environment, check=True)
        outcomes, times = json.loads(record.read_text())
        return outcomes, times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("paths", nargs="+", help="its folders or files of tests")
    parser.add_argument("--seconds", type=float, default=60, help="how long the tests may take on XLA CPU")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        child(options)
        return 0

    outcomes, their_times = run("cpu", [], options)
    chosen = [name for name, outcome in outcomes.items() if outcome == "passed"]
    if not chosen:
        sys.exit("No test passes on XLA CPU.")
    outcomes, our_times = run("tpu,cpu", chosen, options)
    # A test may skip itself on a TPU, or have another name in another process.
    counted = [name for name in chosen if outcomes.get(name, "skipped") != "skipped"]
    passed = [name for name in counted if outcomes.get(name) == "passed"]
    share = sum(our_times[name] for name in passed) / sum(their_times[name] for name in passed or chosen)
    print(f"{len(passed)} of {len(counted)} pass, in {share:.2f} of XLA CPU's time.", end=" ")
    print(f"{len(chosen) - len(counted)} were skipped or not found.")
    return 0 if len(passed) >= GOAL * len(counted) else 1


if __name__ == "__main__":
    sys.exit(main())
