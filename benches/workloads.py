"""The programs that `compare.py` times. Each gives a function and its arguments as NumPy arrays."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Tree = Any


class Workload(NamedTuple):
    """`function(state, *inputs)` gives the next state, which takes the place of the old, and a value to compare."""

    function: Callable[..., tuple[Tree, jax.Array]]
    state: Tree
    inputs: tuple[Tree, ...]


random = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return np.float32(scale) * random.standard_normal(shape, np.float32)


def dense(*shape: int) -> np.ndarray:
    return normal(*shape, scale=float(np.prod(shape[:-1])) ** -0.5)


def integers(limit: int, *shape: int) -> np.ndarray:
    return random.integers(limit, size=shape, dtype=np.int32)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.mean(jnp.take_along_axis(log_probabilities, labels[..., None], -1))


def training(model: Callable[[Tree, jax.Array], jax.Array], weights: Tree, x: Tree, labels: Tree) -> Workload:
    """A step of Adam."""

    def step(state: Tree, x: jax.Array, labels: jax.Array) -> tuple[Tree, jax.Array]:
        weights, mean, square = state
        loss, gradient = jax.value_and_grad(lambda weights: cross_entropy(model(weights, x), labels))(weights)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradient)
        weights = jax.tree.map(lambda w, m, s: w - 1e-4 * m / (jnp.sqrt(s) + 1e-6), weights, mean, square)
        return (weights, mean, square), loss

    return Workload(step, (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2))), (x, labels))


def mlp_logits(weights: Tree, x: jax.Array) -> jax.Array:
    for w, b in weights[:-1]:
        x = jax.nn.relu(x @ w + b)
    return x @ weights[-1][0] + weights[-1][1]


def mlp_weights() -> Tree:
    return [(dense(m, n), normal(n, scale=0.01)) for m, n in [(784, 1024), (1024, 1024), (1024, 16)]]


def mlp() -> Workload:
    return training(mlp_logits, mlp_weights(), normal(256, 784), integers(16, 256))


def fsdp() -> Workload:
    split = functools.partial(jax.device_put, device=NamedSharding(Mesh(jax.devices(), "data"), P("data")))
    return training(mlp_logits, split(mlp_weights()), split(normal(256, 784)), split(integers(16, 256)))


VOCABULARY, WIDTH, HEADS, CONTEXT = 1024, 256, 4, 128


def transformer_weights(layers: int) -> Tree:
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    return normal(VOCABULARY, WIDTH, scale=0.05), [[dense(*shape) for shape in shapes] for _ in range(layers)]


def normalise(x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + 1e-5)


def heads(x: jax.Array, qkv: jax.Array) -> list[jax.Array]:
    return [part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(normalise(x) @ qkv, 3, -1)]


def rest_of_layer(x: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array, layer: Tree) -> jax.Array:
    _, out, up, down = layer
    scores = jnp.einsum("bthd,bshd->bhts", q, k) * (WIDTH // HEADS) ** -0.5
    attention = jax.nn.softmax(jnp.where(visible, scores, -1e9))
    x += jnp.einsum("bhts,bshd->bthd", attention, v).reshape(x.shape) @ out
    return x + jax.nn.gelu(normalise(x) @ up) @ down


def transformer(dtype: Any = jnp.float32, layers: int = 4) -> Workload:
    def logits(weights: Tree, tokens: jax.Array) -> jax.Array:
        embedding, blocks = jax.tree.map(lambda w: w.astype(dtype), weights)
        x = embedding[tokens]
        for layer in blocks:
            q, k, v = heads(x, layer[0])
            x = rest_of_layer(x, q, k, v, jnp.tril(jnp.ones((CONTEXT, CONTEXT), bool)), layer)
        return normalise(x) @ embedding.T

    return training(logits, transformer_weights(layers), *integers(VOCABULARY, 2, 4, CONTEXT))


def decoding() -> Workload:
    def step(caches: Tree, weights: Tree, tokens: jax.Array) -> tuple[Tree, jax.Array]:
        embedding, blocks = weights

        def one_token(caches: Tree, position: jax.Array) -> tuple[Tree, jax.Array]:
            x, updated = embedding[tokens[position]][None, None], []
            for layer, (keys, values) in zip(blocks, caches, strict=True):
                q, k, v = heads(x, layer[0])
                keys, values = (
                    lax.dynamic_update_slice_in_dim(*pair, position, 1) for pair in [(keys, k), (values, v)]
                )
                x = rest_of_layer(x, q, keys, values, jnp.arange(CONTEXT) <= position, layer)
                updated.append((keys, values))
            return updated, jnp.max(normalise(x) @ embedding.T)

        caches, best = lax.scan(one_token, caches, jnp.arange(len(tokens)))
        return caches, best.mean()

    cache = np.zeros((1, CONTEXT, HEADS, WIDTH // HEADS), np.float32)
    return Workload(step, [(cache, cache)] * 4, (transformer_weights(4), integers(VOCABULARY, 64)))


def convnet() -> Workload:
    convolve = functools.partial(
        lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )

    def batch_norm(x: jax.Array) -> jax.Array:
        return (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)

    def logits(weights: Tree, images: jax.Array) -> jax.Array:
        stem, blocks, head = weights
        x = convolve(images, stem)
        for first, second in blocks:
            x = jax.nn.relu(x + batch_norm(convolve(jax.nn.relu(batch_norm(convolve(x, first))), second)))
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return x.mean((1, 2)) @ head

    weights = dense(3, 3, 3, 32), [(dense(3, 3, 32, 32), dense(3, 3, 32, 32)) for _ in range(3)], dense(32, 10)
    return training(logits, weights, normal(32, 32, 32, 3), integers(10, 32))


def recurrent() -> Workload:
    def logits(weights: Tree, sequence: jax.Array) -> jax.Array:
        def lstm(state: Tree, x: jax.Array) -> tuple[Tree, None]:
            hidden, cell = state
            keep, write, show, new = jnp.split(jnp.concatenate([x, hidden], -1) @ weights[0], 4, -1)
            cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(new)
            return (jax.nn.sigmoid(show) * jnp.tanh(cell), cell), None

        return lax.scan(lstm, (jnp.zeros((32, 128)),) * 2, sequence)[0][0] @ weights[1]

    return training(logits, (dense(192, 512), dense(128, 10)), normal(100, 32, 64), integers(10, 32))


def stencil() -> Workload:
    def relax(_: jax.Array, u: jax.Array) -> jax.Array:
        return u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))

    def step(u: jax.Array) -> tuple[jax.Array, jax.Array]:
        u = lax.fori_loop(0, 100, relax, u)
        return u, jnp.abs(u).mean()

    return Workload(step, normal(512, 512), ())


def embedding() -> Workload:
    def step(table: jax.Array, ids: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = table[ids]
        return table.at[ids].add(-0.01 * rows), jnp.mean(rows**2)

    return Workload(step, normal(100_000, 128), (integers(100_000, 64, 512),))


def sorting() -> Workload:
    def step(_: None, x: jax.Array) -> tuple[None, jax.Array]:
        return None, jnp.sort(x)[:, -100:].mean() + jnp.argsort(x)[:, :100].mean()

    return Workload(step, None, (normal(32, 8192),))


def sampling() -> Workload:
    def step(key: jax.Array, logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        key, first, second = jax.random.split(key, 3)
        best, tokens = lax.top_k(logits, 50)
        chosen = jnp.take_along_axis(tokens, jax.random.categorical(first, best)[:, None], -1)
        return key, chosen.mean() + jax.random.categorical(second, logits).mean()

    return Workload(step, np.uint32([0, 1]), (normal(32, 32768),))


def pendulums() -> Workload:
    """Many steps on tiny arrays, where the cost of an op's dispatch is all that counts."""

    def swing(state: Tree, _: None) -> tuple[Tree, jax.Array]:
        angle, speed = state
        speed = 0.9999 * speed - 0.01 * jnp.sin(angle)
        return (angle + 0.01 * speed, speed), jnp.sum(speed**2)

    def step(state: Tree) -> tuple[Tree, jax.Array]:
        state, energies = lax.scan(swing, state, length=10_000)
        return state, energies.mean()

    return Workload(step, (normal(16), normal(16)), ())


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mlp": mlp,
    "transformer f32": transformer,
    "transformer bf16": functools.partial(transformer, jnp.bfloat16),
    "convnet": convnet,
    "recurrent": recurrent,
    "decoding": decoding,
    "stencil": stencil,
    "tiny scan": pendulums,
    "embedding": embedding,
    "sorting": sorting,
    "sampling": sampling,
    "fsdp": fsdp,
}

EAGER_OPS: list[Callable[[jax.Array], jax.Array]] = [
    lambda x: x + x,
    lambda x: x * 3,
    jnp.tanh,
    jnp.sum,
    lambda x: jnp.argmax(x, 1),
    lambda x: jnp.inner(x, x),
    lambda x: x.T,
    lambda x: x.astype(jnp.int32),
    lambda x: jnp.concatenate([x, x]),
    lambda x: jnp.cumsum(x, 1),
    jnp.sort,
    jnp.linalg.norm,
]
