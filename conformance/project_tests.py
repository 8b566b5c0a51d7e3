#!/usr/bin/env python3
"""Run the tests that a project keeps for TPUs, from its checkout and in its Python environment.

    simtpu run --topology v6e-4 -- python project_tests.py maxtext CHECKOUT
    simtpu run --topology v4-8 -- python project_tests.py torch_xla CHECKOUT --only 'spmd/'

MaxText is counted by tests, and PyTorch/XLA by the entries of its list. A run that is given the --logs of an earlier one
goes on where that stopped.
"""

import argparse
import collections
import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Neither project may ask a cloud or a model hub.
OFFLINE = {"DECOUPLE_GCLOUD": "TRUE", "HF_HUB_OFFLINE": "1"}
MAXTEXT_MARKS = "(tpu_only or tpu_backend) and not (external_serving or external_training or post_training)"
# What the shell functions in PyTorch/XLA's list set.
TORCH_WRAPPERS = {
    "run_xla_hlo_debug": {"XLA_HLO_DEBUG": "1"},
    "run_xla_ir_hlo_debug": {"XLA_IR_DEBUG": "1", "XLA_HLO_DEBUG": "1"},
    "run_save_tensor_hlo": {"XLA_SAVE_TENSORS_FMT": "hlo", "XLA_SAVE_TENSORS_FILE": "{logs}/graphs.txt"},
}
OUTCOMES = ("passed", "failed", "skipped", "left out")


class Journal:
    """What has become of each test, as lines of JSON. It is also the pytest plugin that writes them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.path = options, options.logs / "journal.jsonl"
        self.path.touch()

    def note(self, name: str, state: str, reason: str = "") -> None:
        with self.path.open("a") as file:
            print(json.dumps([name, state, " ".join(reason.split())[:300], time.time()]), file=file)

    def states(self) -> dict[str, tuple[str, str]]:
        rows = map(json.loads, self.path.read_text().splitlines())
        return {name: (state, reason) for name, state, reason, _ in rows}

    def open_names(self) -> list[str]:
        return [name for name, (state, _) in self.states().items() if state not in OUTCOMES]

    def choose(self, names: list[str]) -> None:
        matching = [name for name in names if re.search(self.options.only, name)]
        known = self.states()
        for name in matching[:: self.options.every]:
            if name not in known:
                self.note(name, "chosen")

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.note(report.nodeid, "failed", report.longreprtext.splitlines()[-1])

    def pytest_collection_finish(self, session: Any) -> None:
        if session.config.option.collectonly:
            self.choose([item.nodeid for item in session.items])
        wanted = set(self.open_names())
        session.items[:] = [item for item in session.items if item.nodeid in wanted]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.note(nodeid, "running")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            print(report.nodeid, report.longreprtext, sep="\n", file=sys.__stderr__, flush=True)
            self.note(report.nodeid, "failed", getattr(getattr(report.longrepr, "reprcrash", None), "message", ""))
        elif self.states()[report.nodeid][0] != "failed" and (report.skipped or report.when == "call"):
            self.note(report.nodeid, report.outcome, str(report.longrepr[2]) if type(report.longrepr) is tuple else "")


def run(journal: Journal, arguments: list[str], variables: dict[str, str], log: str) -> tuple[str, str]:
    """The outcome of a process. It is stopped once the journal has been silent for too long, or it is too large."""
    options, start = journal.options, time.time()
    with (options.logs / f"{log}.log").open("a") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        environment = os.environ | OFFLINE | variables
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=options.checkout, env=environment, process_group=0, **streams
        )
    try:
        while child.poll() is None:
            if time.time() - max(start, journal.path.stat().st_mtime) > options.seconds:
                return "left out", f"not over in {options.seconds} seconds"
            pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
            if pages * os.sysconf("SC_PAGE_SIZE") > options.gigabytes * 1e9:
                return "left out", f"needs more than {options.gigabytes} GB"
            time.sleep(0.1)
        return ("failed", f"status {child.returncode}") if child.returncode else ("passed", "")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def maxtext(journal: Journal) -> None:
    """One process runs test after test, as in the project's own CI. Another takes over if it dies or is stopped."""
    options = journal.options
    variables = {"PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(options.checkout / "src")])}
    flags = [f"--{name}={getattr(options, name)}" for name in ("only", "every", "logs")]

    def pytest(*arguments: str) -> tuple[str, str]:
        marks = ["-p", "no:cacheprovider", "--continue-on-collection-errors", "-m", MAXTEXT_MARKS]
        script = [str(Path(__file__).resolve()), "maxtext", ".", *flags, "--pytest"]
        return run(journal, [*script, *marks, *arguments], variables, "pytest")

    if not journal.states():
        ignored = re.findall(r"--ignore=(\S+)", (options.checkout / "pytest.ini").read_text())
        marked = (file for file in options.checkout.glob("tests/**/*_test*.py") if "mark.tpu_" in file.read_text())
        names = {str(file.relative_to(options.checkout)) for file in marked} - set(ignored)
        pytest("--collect-only", *sorted(name for name in names if "post_training" not in name))
    while waiting := journal.open_names():
        state, reason = pytest(*dict.fromkeys(name.partition("::")[0] for name in waiting))
        # Earlier tests may have left the memory in use, so such a test gets a new process.
        if reason.startswith("needs more") and journal.open_names() != waiting:
            continue
        if journal.open_names():
            running = [name for name, (its, _) in journal.states().items() if its == "running"]
            for name in running or journal.open_names():
                journal.note(name, "left out" if state == "left out" else "failed", reason or "it was not run")


def torch_xla_entries(checkout: Path) -> Iterator[tuple[list[str], list[str]]]:
    """The words before each command of the list, and Python's arguments."""
    lists = "".join((checkout / "test/tpu" / name).read_text() for name in ("run_tests.sh", "run_pallas_test.sh"))
    for module, test in re.findall(r"python3 -m unittest (\w+)\.([\w.]+)", lists):
        yield [], [f"test/{module}.py", test]
    for prefix, name, rest in re.findall(r'^(.*)(?:run_test|python3) "\$_TEST_DIR/(\S+)"(.*)$', lists, re.MULTILINE):
        yield prefix.split(), [f"test/{name}", *(word for word in shlex.split(rest) if word != "$@")]


def torch_xla(journal: Journal) -> None:
    options = journal.options
    entries = {" ".join(words + prefix): (prefix, words) for prefix, words in torch_xla_entries(options.checkout)}
    journal.choose(list(entries))
    for name in journal.open_names():
        (prefix, arguments), variables = entries[name], dict[str, str]()
        for word in prefix:
            variables |= dict([word.split("=", 1)]) if "=" in word else TORCH_WRAPPERS[word]
        variables = {key: value.format(logs=options.logs) for key, value in variables.items()}
        journal.note(name, *run(journal, arguments, variables, Path(arguments[0]).stem))


def main() -> int:
    projects = {"maxtext": maxtext, "torch_xla": torch_xla}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", choices=projects)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", default="", metavar="REGEX", help="only the tests whose names match")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth of those")
    parser.add_argument("--seconds", type=int, default=600, help="a test that takes longer is left out")
    parser.add_argument("--gigabytes", type=int, default=16, help="so is one that takes more memory")
    parser.add_argument("--logs", type=Path, help="a folder for the journal and the output (default: a new one)")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if "SIMTPU_VM" not in os.environ:
        parser.error("start this with `simtpu run`")
    options.logs = (options.logs or Path(tempfile.mkdtemp(prefix="simtpu-tests-"))).resolve()
    options.logs.mkdir(parents=True, exist_ok=True)
    journal = Journal(options)
    if options.pytest:
        import pytest

        # As `python -m pytest` would have it.
        sys.path[0] = os.getcwd()
        return pytest.main(options.pytest, plugins=[journal])

    # The tests' processes are in a group of their own, so they must be stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        projects[options.project](journal)
    states = journal.states()
    for name, (state, reason) in states.items():
        if state in OUTCOMES[1:]:
            print(f"{state}: {name}: {reason}")
    counts, waiting = collections.Counter(state for state, _ in states.values()), len(journal.open_names())
    print(*(f"{counts[state]} {state}" for state in OUTCOMES), f"{waiting} not run. See {options.logs}", sep=", ")
    return 0 if counts["passed"] and not counts["failed"] and not waiting else 1


if __name__ == "__main__":
    sys.exit(main())
