"""Time single features on simtpu and on XLA CPU, in turns in one process, check that they agree, and list the worst first."""

import argparse
import pathlib
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from features import FEATURES, SIZES, TYPES, Feature
from loops import LOOPS
from tables import median_seconds, print_header, print_row

ROUNDS = 3
# Relative to a result's norm. simtpu rounds the operands of products to bf16, and XLA CPU does not.
TOLERANCE = 0.05
SLOW = 0.9
HLO_NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}
HLO_NAMES |= {np.dtype(TYPES["e4m3"]): "f8e4m3fn", np.dtype(TYPES["e5m2"]): "f8e5m2"}


class Row(NamedTuple):
    ratio: float
    name: str
    size: str
    their_seconds: float
    compile_ratio: float


def prepare(platform: str, function: Callable[..., Any], arguments: list[Any]) -> tuple[Callable[[], Any], float]:
    """A call of the compiled function, and the time that compiling took."""
    placed, jitted = jax.device_put(arguments, jax.devices(platform)[0]), jax.jit(function)
    lowered = jitted.lower(*placed)
    start = time.perf_counter()
    compiled = lowered.compile()
    return lambda: jax.block_until_ready(compiled(*placed)), time.perf_counter() - start


def through_rust(binary: str, function: Callable[..., Any], arguments: list[Any]) -> list[float]:
    """The seconds of compiling and of a run, from `program.rs`."""
    arrays = [np.asarray(it) for it in jax.device_put(arguments)]
    with tempfile.TemporaryDirectory() as folder:
        program = pathlib.Path(folder, "program")
        program.write_text(jax.jit(function, keep_unused=True).lower(*arrays).as_text())
        command = [binary, str(program)]
        for number, array in enumerate(arrays):
            pathlib.Path(folder, str(number)).write_bytes(array.tobytes())
            command += [f"{HLO_NAMES[array.dtype]}{list(array.shape)}", f"{folder}/{number}"]
        return list(map(float, subprocess.check_output(command).split()))


def norm(x: np.ndarray) -> float:
    """NumPy's own wakes the threads of its BLAS, which would then spin through the timing."""
    return float(np.sqrt(np.square(np.abs(x)).sum()))


def differs(name: str, ours: Any, theirs: Any) -> bool:
    """Eigenvectors and singular vectors may differ in sign, or by more where two values are close."""
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
    arrays = [[np.asarray(x).astype(np.complex128) for x in pair] for pair in pairs]
    if re.search("eigh|svd", name):
        arrays = [min(arrays, key=lambda pair: pair[0].ndim)]
    return not all(norm(x - y) <= TOLERANCE * norm(y) for x, y in arrays)


def measure(name: str, feature: Feature, size: str, rust: str | None) -> Row:
    with jax.enable_x64(name.endswith(("f64", "s64")) or "64 from" in name):
        function, *arguments = feature(SIZES[size])
        (ours, our_compile), (theirs, their_compile) = (prepare(it, function, arguments) for it in ("tpu", "cpu"))
        if differs(name, ours(), theirs()):
            print(f"{name} ({size}) gives other values on simtpu than on XLA CPU", flush=True)
        if rust:
            their_seconds = min(median_seconds(theirs) for _ in range(ROUNDS))
            our_compile, our_seconds = through_rust(rust, function, arguments)
        else:
            rounds = [(median_seconds(ours), median_seconds(theirs)) for _ in range(ROUNDS)]
            our_seconds, their_seconds = map(min, zip(*rounds, strict=True))
    return Row(their_seconds / our_seconds, name, size, their_seconds, their_compile / our_compile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks features by name")
    parser.add_argument("--size", choices=SIZES, help="only this size")
    parser.add_argument("--rust", metavar="BINARY", help="time simtpu through this build of program.rs instead")
    options = parser.parse_args()
    chosen = {name: it for name, it in (FEATURES | LOOPS).items() if re.search(options.pattern, name)}
    if not chosen:
        parser.error(f"no feature matches {options.pattern!r}")
    sizes = [options.size] if options.size else list(SIZES)
    rows = sorted(measure(name, feature, size, options.rust) for name, feature in chosen.items() for size in sizes)

    print_header("Feature", "Size", "Speed", "XLA CPU's time")
    for row in rows:
        print_row(row.name, row.size, row.ratio, f"{row.their_seconds * 1e6:.0f} us")
    print_header("Group", "Features", "Geometric mean", f"Below {SLOW}", "Compiling")
    for size in sizes:
        for group, names in ("Single features", FEATURES), ("Loops", LOOPS):
            if own := [row for row in rows if row.size == size and row.name in names]:
                mean = statistics.geometric_mean(row.ratio for row in own)
                compiling = statistics.geometric_mean(row.compile_ratio for row in own)
                print_row(f"{group}, {size}", str(len(own)), mean, str(sum(it.ratio < SLOW for it in own)), compiling)


if __name__ == "__main__":
    main()
