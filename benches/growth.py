"""Time programs that a careless compiler makes quadratic, at two lengths. The status is 1 if one grows too fast."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from tables import print_header, print_row

FACTOR, MAX_GROWTH = 10, 20
WIDTH = 128


def mean_of_a_scan(steps: int) -> tuple[Any, ...]:
    def mean(w: jax.Array, xs: jax.Array) -> jax.Array:
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, xs[0], xs)[1].mean()

    return jax.grad(mean), jnp.eye(WIDTH) / 2, jnp.ones((steps, WIDTH))


def rows_read_in_a_loop(steps: int) -> tuple[Any, ...]:
    def total(xs: jax.Array) -> jax.Array:
        return lax.fori_loop(0, steps, lambda i, total: total + jnp.sin(xs[i]).sum(), 0.0)

    return jax.grad(total), jnp.ones((steps, WIDTH))


def rows_of_a_sharded_axis(steps: int) -> tuple[Any, ...]:
    def weighted(xs: jax.Array) -> jax.Array:
        return jnp.stack([xs[row] * row for row in range(len(xs))])

    rows = NamedSharding(Mesh(jax.devices(), "rows"), P("rows"))
    return weighted, jax.device_put(np.ones((steps // 25, 8 * WIDTH), np.float32), rows)


def seconds(make: Callable[[int], tuple[Any, ...]], steps: int) -> float:
    function, *arguments = make(steps)
    compiled, times = jax.jit(function).lower(*arguments).compile(), []
    for _ in range(5):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> int:
    print_header("Program", f"Time for {FACTOR} times the steps", "Peak memory so far")
    growths = []
    for make in mean_of_a_scan, rows_read_in_a_loop, rows_of_a_sharded_axis:
        growths.append(seconds(make, 1000 * FACTOR) / seconds(make, 1000))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
        print_row(make.__name__.replace("_", " "), growths[-1], f"{peak} MiB")
    return int(max(growths) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
