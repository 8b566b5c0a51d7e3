"""Timing a call, and printing figures as a Markdown table. It needs no framework."""

import statistics
import time
from collections.abc import Callable
from typing import Any

ROUND_SECONDS = 0.025


def median_seconds(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: str | float) -> None:
    print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells), "|", flush=True)
