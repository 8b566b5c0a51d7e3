"""Does a transformer of 8 billion parameters train on v5e-256, and at what step time?

The model and its training step are ordinary JAX. In simtpu's dry mode they run at full size, with placeholders for
the large arrays. SIMTPU_TOPOLOGY names another slice, and SIMTPU_REPORT=run.html adds the details.
"""

import argparse
import functools
import math
import os
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

VOCABULARY, WIDTH, HIDDEN, LAYERS = 128_256, 4096, 14_336, 32
HEAD, KEY_HEADS, QUERIES_PER_KEY = 128, 8, 4
GIB = 2**30

Weights = dict[str, Any]

# Each matrix is split over all devices along its width, and gathered where it is used (FSDP).
LAYER = {
    "query": ((WIDTH, KEY_HEADS, QUERIES_PER_KEY, HEAD), P("data")),
    "key": ((WIDTH, KEY_HEADS, HEAD), P("data")),
    "value": ((WIDTH, KEY_HEADS, HEAD), P("data")),
    "mix": ((WIDTH, KEY_HEADS, QUERIES_PER_KEY, HEAD), P("data")),
    "gate": ((WIDTH, HIDDEN), P("data")),
    "up": ((WIDTH, HIDDEN), P("data")),
    "down": ((WIDTH, HIDDEN), P("data")),
}
ENDS = {"embedding": ((WIDTH, VOCABULARY), P("data")), "unembedding": ((WIDTH, VOCABULARY), P("data"))}
MATRICES = ENDS | {name: ((LAYERS, *shape), P(None, *spec)) for name, (shape, spec) in LAYER.items()}


class State(NamedTuple):
    step: jax.Array
    weights: Weights
    mean: Weights
    square: Weights


def initial_state(key: jax.Array) -> State:
    keys = jax.random.split(key, len(MATRICES))
    weights = {
        name: jax.lax.with_sharding_constraint(0.02 * jax.random.normal(key, shape), spec)
        for key, (name, (shape, spec)) in zip(keys, MATRICES.items(), strict=True)
    }
    zeros = {name: jax.lax.with_sharding_constraint(jnp.zeros(shape), spec) for name, (shape, spec) in MATRICES.items()}
    return State(jnp.int32(0), weights, zeros, zeros)


def gathered(matrix: jax.Array) -> jax.Array:
    return jax.lax.with_sharding_constraint(matrix.astype(jnp.bfloat16), P())


def by_sequence(x: jax.Array) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, P("data"))


def normalise(x: jax.Array) -> jax.Array:
    square = jnp.mean(jnp.square(x.astype(jnp.float32)), axis=-1, keepdims=True)
    return (x * jax.lax.rsqrt(square + 1e-5)).astype(x.dtype)


def rotate(x: jax.Array) -> jax.Array:
    """Rotary positions, for an array whose second axis is time and whose last is a head."""
    angles = jnp.arange(x.shape[1])[:, None] * 500_000.0 ** -(jnp.arange(0, HEAD, 2) / HEAD)
    angles = jnp.expand_dims(angles, range(1, x.ndim - 2))
    sin, cos, (a, b) = jnp.sin(angles), jnp.cos(angles), jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)


def layer(x: jax.Array, shards: Weights) -> tuple[jax.Array, None]:
    w, h = jax.tree.map(gathered, shards), normalise(x)
    query = rotate(jnp.einsum("btw,wkqd->btkqd", h, w["query"]))
    key = rotate(jnp.einsum("btw,wkd->btkd", h, w["key"]))
    value = jnp.einsum("btw,wkd->btkd", h, w["value"])
    scores = jnp.einsum("btkqd,bskd->bkqts", query, key) / math.sqrt(HEAD)
    attention = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
    x += jnp.einsum("btkqd,wkqd->btw", jnp.einsum("bkqts,bskd->btkqd", attention, value), w["mix"])
    h = normalise(x)
    x += (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"].T
    return by_sequence(x), None


def loss_of(weights: Weights, tokens: jax.Array, rematerialise: bool) -> jax.Array:
    x = by_sequence(gathered(weights["embedding"]).T[tokens[:, :-1]])
    body = jax.checkpoint(layer, prevent_cse=False) if rematerialise else layer
    x, _ = jax.lax.scan(body, x, {name: weights[name] for name in LAYER})
    logits = by_sequence(normalise(x) @ gathered(weights["unembedding"])).astype(jnp.float32)
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(tokens[:, 1:], VOCABULARY), axis=-1))


@functools.partial(jax.jit, donate_argnums=0, static_argnums=2)
def train_step(state: State, tokens: jax.Array, rematerialise: bool) -> tuple[State, jax.Array]:
    loss, gradient = jax.value_and_grad(loss_of)(state.weights, tokens, rematerialise)
    step = state.step + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradient)
    square = jax.tree.map(lambda s, g: 0.95 * s + 0.05 * g * g, state.square, gradient)
    rate = 3e-4 * jnp.sqrt(1 - 0.95**step) / (1 - 0.9**step)
    weights = jax.tree.map(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), state.weights, mean, square)
    return State(step, weights, mean, square), loss


def train(mesh: Mesh, batch: int, length: int, steps: int, rematerialise: bool) -> None:
    state = jax.jit(initial_state)(jax.random.key(0))
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(batch, length + 1), dtype=np.int32)
    on_devices = jax.device_put(tokens, NamedSharding(mesh, P("data")))
    for _ in range(steps):
        state, _loss = train_step(state, on_devices, rematerialise)
    print(f"It trains: {int(state.step)} steps ran.")

    compiled = train_step.lower(state, on_devices, rematerialise).compile()
    memory, seconds = compiled.memory_analysis(), compiled.cost_analysis()["estimated_seconds"]
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    limit = mesh.local_devices[0].memory_stats()["bytes_limit"]
    print(
        f"Estimated HBM per device: {(held + memory.temp_size_in_bytes) / GIB:.1f} of {limit / GIB:.1f} GiB,"
        f" of which {memory.temp_size_in_bytes / GIB:.1f} are temporaries"
    )
    print(f"Estimated step time: {seconds:.2f} s, or {batch * length / seconds:,.0f} tokens per second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, help="sequences in a step [default: one for each device]")
    parser.add_argument("--length", type=int, default=4096, help="tokens in a sequence")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--no-remat", action="store_true", help="keep all activations for the backward pass")
    options = parser.parse_args()

    # The library reads its settings when JAX first asks for devices.
    os.environ.setdefault("SIMTPU_DRY", "on")
    os.environ.setdefault("SIMTPU_TOPOLOGY", "v5e-256")
    devices = jax.devices("tpu")
    batch = len(devices) if options.batch is None else options.batch
    if min(batch, options.length, options.steps) < 1 or batch % len(devices):
        parser.error(f"sizes must be positive, and the batch a multiple of the {len(devices)} devices")

    parameters = sum(math.prod(shape) for shape, _ in MATRICES.values())
    print(f"{parameters / 1e9:.2f} billion parameters on {len(devices)} x {devices[0].device_kind},", end=" ")
    print(f"in steps of {batch} x {options.length} tokens", flush=True)
    mesh = Mesh(np.array(devices), ("data",))
    try:
        with jax.set_mesh(mesh):
            train(mesh, batch, options.length, options.steps, not options.no_remat)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit(f"It does not fit.\n{error}")


if __name__ == "__main__":
    main()
