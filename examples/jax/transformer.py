"""Train a small character-level transformer, sharded over every device, and let it continue a prompt.

Nothing here knows about simtpu: the same file runs on a real TPU.
"""

import argparse
import functools
import pathlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

TEXT = pathlib.Path(__file__).parents[2] / "LICENSE"
VOCABULARY, WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 128, 64, 4, 2, 32, 32
LEARNING_RATE = 6e-3

Weights = dict[str, Any]
# From queries, keys and values, each of shape [batch, head, time, feature], to an array of that shape.
Attention = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

# Heads and hidden units are split over the "model" axis, as in Megatron; the batch is split over "data".
LAYER = {
    "qkv": ((WIDTH, 3, HEADS, WIDTH // HEADS), P(None, None, "model")),
    "out": ((HEADS, WIDTH // HEADS, WIDTH), P("model")),
    "up": ((WIDTH, 4 * WIDTH), P(None, "model")),
    "down": ((4 * WIDTH, WIDTH), P("model")),
}


def make_mesh(devices: Sequence[Any]) -> Mesh:
    model = 2 if len(devices) % 2 == 0 else 1
    return Mesh(mesh_utils.create_device_mesh((len(devices) // model, model), devices), ("data", "model"))


def initial_weights(mesh: Mesh, context: int = CONTEXT) -> Weights:
    random = np.random.default_rng(0)

    def normal(shape: tuple[int, ...], spec: P) -> jax.Array:
        return jax.device_put(0.05 * random.standard_normal(shape, np.float32), NamedSharding(mesh, spec))

    return {
        "embedding": normal((VOCABULARY, WIDTH), P()),
        "position": normal((context, WIDTH), P()),
        "layers": [{name: normal(*entry) for name, entry in LAYER.items()} for _ in range(LAYERS)],
    }


def normalise(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def causal_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    scores = jnp.einsum("bhtd,bhsd->bhts", q, k) / np.sqrt(q.shape[-1])
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -1e9)) @ v


def logits_of(weights: Weights, tokens: jax.Array, attention: Attention = causal_attention) -> jax.Array:
    x = weights["embedding"][tokens] + weights["position"]
    for layer in weights["layers"]:
        q, k, v = jnp.einsum("btw,wchd->cbhtd", normalise(x), layer["qkv"])
        x += jnp.einsum("bhtd,hdw->btw", attention(q, k, v), layer["out"])
        x += jax.nn.gelu(normalise(x) @ layer["up"]) @ layer["down"]
    return normalise(x) @ weights["embedding"].T


def loss_of(weights: Weights, windows: jax.Array, attention: Attention = causal_attention) -> jax.Array:
    log_probabilities = jax.nn.log_softmax(logits_of(weights, windows[:, :-1], attention))
    return -jnp.mean(jnp.take_along_axis(log_probabilities, windows[:, 1:, None], axis=-1))


@functools.partial(jax.jit, donate_argnums=(0, 1, 2), static_argnames="attention")
def adam_step(
    weights: Weights,
    mean: Weights,
    square: Weights,
    step: int,
    windows: jax.Array,
    attention: Attention = causal_attention,
) -> tuple[Weights, Weights, Weights, jax.Array]:
    loss, gradient = jax.value_and_grad(loss_of)(weights, windows, attention)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, gradient)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    weights = jax.tree.map(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-6), weights, mean, square)
    return weights, mean, square, loss


def encode(text: str) -> np.ndarray:
    return np.frombuffer(" ".join(text.split()).encode("ascii", "replace"), np.uint8).astype(np.int32)


def train(
    mesh: Mesh,
    text: str,
    steps: int,
    batch: int = BATCH,
    context: int = CONTEXT,
    attention: Attention = causal_attention,
) -> Iterator[tuple[jax.Array, Weights]]:
    """Yields each step's loss, and the weights, which the next step takes over."""
    tokens, random = encode(text), np.random.default_rng(1)
    weights = initial_weights(mesh, context)
    mean, square = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    for step in range(1, steps + 1):
        starts = random.integers(len(tokens) - context, size=(batch, 1))
        windows = jax.device_put(tokens[starts + np.arange(context + 1)], NamedSharding(mesh, P("data")))
        weights, mean, square, loss = adam_step(weights, mean, square, step, windows, attention)
        yield loss, weights


@functools.partial(jax.jit, static_argnames="length")
def continuation(weights: Weights, prompt: np.ndarray, length: int) -> jax.Array:
    def extend(window: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        token = jnp.argmax(logits_of(weights, window[None])[0, -1])
        return jnp.append(window[1:], token), token

    return jax.lax.scan(extend, jnp.asarray(prompt), length=length)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=pathlib.Path, default=TEXT, help="the file to learn")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    text = options.text.read_text()
    if options.steps < 1 or len(encode(text)) <= CONTEXT:
        parser.error(f"training needs a step or more, and a text of more than {CONTEXT} characters")

    mesh = make_mesh(jax.devices())
    print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, as a mesh of {dict(mesh.shape)}")
    for device in jax.devices():
        print(f"  {device!r}")
    start = time.monotonic()
    for step, (loss, weights) in enumerate(train(mesh, text, options.steps), 1):
        if step == 1 or step % 25 == 0 or step == options.steps:
            print(f"step {step:4}/{options.steps}  loss {loss:.3f}  {time.monotonic() - start:5.1f} s", flush=True)
        if step == options.steps:
            prompt = encode(text)[len(encode(text)) // 2 - CONTEXT // 2 :][:CONTEXT]
            written = continuation(weights, prompt, length=100)
            print(f"[{bytes(prompt.tolist()).decode()}]{bytes(written.tolist()).decode()}")


if __name__ == "__main__":
    main()
