"""Time JAX programs on simtpu and on XLA CPU, in turns, each in a process of its own, and check that they agree."""

import argparse
import json
import math
import os
import pathlib
import statistics
import subprocess
import sys

import plot
from measure import Figures
from tables import print_header, print_row
from workloads import WORKLOADS

SIMTPU, XLA_CPU = {"JAX_PLATFORMS": "tpu,cpu"}, {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
FIGURES = ["compile", "first run", "run", "memory"]
CAPTION = "XLA CPU's time or memory divided by simtpu's, so more is better."
DEPTHS = (4, 10, 20, 40)
# simtpu rounds the operands of products to bf16, and XLA CPU does not.
TOLERANCE = 0.02


def measure(backends: list[dict[str, str]], rounds: int, *what: str) -> list[Figures]:
    """For each backend, the median of each figure over rounds in which the backends take turns."""
    command = [sys.executable, str(pathlib.Path(__file__).with_name("measure.py")), *what]
    readings = [
        [json.loads(subprocess.check_output(command, env=os.environ | backend)) for backend in backends]
        for _ in range(rounds)
    ]
    return [
        {figure: statistics.median(reading[figure] for reading in own) for figure in own[0]}
        for own in zip(*readings, strict=True)
    ]


def compare_workloads(names: list[str], rounds: int) -> dict[str, list[float]]:
    print_header("Workload", *map(str.capitalize, FIGURES), "XLA CPU's run")
    rows = {}
    for name in names:
        ours, theirs = measure([SIMTPU, XLA_CPU], rounds, "workload", name)
        if not math.isclose(ours["value"], theirs["value"], rel_tol=TOLERANCE):
            sys.exit(f"{name} gives {ours['value']} on simtpu, but {theirs['value']} on XLA CPU")
        rows[name] = [theirs[figure] / ours[figure] for figure in FIGURES]
        print_row(name, *rows[name], f"{theirs['run'] * 1e3:.1f} ms")
    means = [statistics.geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    print_row("Geometric mean", *means, "")
    return rows | {"Geometric mean": means}


def compare_eager_ops(rounds: int) -> None:
    (times,) = measure([SIMTPU], rounds, "eager")
    print_header("A small eager op", "Ratio", "XLA CPU's time")
    for figure in ("first use", "cached"):
        ours, theirs = times[f"simtpu {figure}"], times[f"XLA CPU {figure}"]
        print_row(figure.capitalize(), theirs / ours, f"{theirs * 1e6:.0f} us")


def compare_depths(rounds: int) -> None:
    print_header("Layers", "simtpu's compile time per layer", "Its memory per layer")
    for layers in DEPTHS:
        (ours,) = measure([SIMTPU], rounds, "depth", str(layers))
        print_row(str(layers), f"{ours['compile'] / layers * 1e3:.1f} ms", f"{ours['memory'] / layers / 2**20:.2f} MiB")


def main() -> None:
    others = {"eager": compare_eager_ops, "depth": compare_depths}
    everything = [*WORKLOADS, *others]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=everything, help=f"some of: {', '.join(everything)}")
    parser.add_argument("--rounds", type=int, default=3, help="how many processes measure each figure")
    parser.add_argument("--plot", type=pathlib.Path, help="an SVG file to draw the workloads' ratios in")
    options = parser.parse_args()
    if unknown := set(options.names) - set(everything):
        parser.error(f"there is no benchmark {unknown.pop()!r}")

    print(CAPTION)
    if names := [name for name in options.names if name in WORKLOADS]:
        rows = compare_workloads(names, options.rounds)
        if options.plot:
            options.plot.write_text(plot.draw(CAPTION, [figure.capitalize() for figure in FIGURES], rows))
            print(f"\nThe plot is in {options.plot}.")
    for name, compare in others.items():
        if name in options.names:
            compare(options.rounds)


if __name__ == "__main__":
    main()
