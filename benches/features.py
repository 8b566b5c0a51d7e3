"""The single features that `wide.py` times: every family of ops and every type, at a small and a large size.

A feature is a function from a scale to a JAX function and its arguments. The scale `n` is about the side of a matrix.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from workloads import dense, integers, normal, normalise, random

Feature = Callable[[int], tuple[Any, ...]]

SIZES = {"small": 32, "large": 1024}
TYPES = {
    "f32": jnp.float32,
    "bf16": jnp.bfloat16,
    "f16": jnp.float16,
    "f64": jnp.float64,
    "c64": jnp.complex64,
    "e4m3": jnp.float8_e4m3fn,
    "e5m2": jnp.float8_e5m2,
    "s4": jnp.int4,
    "s8": jnp.int8,
    "u8": jnp.uint8,
    "s16": jnp.int16,
    "s32": jnp.int32,
    "u32": jnp.uint32,
    "s64": jnp.int64,
    "pred": jnp.bool_,
}
FEATURES: dict[str, Feature] = {}


def array(type_name: str, *shape: int) -> np.ndarray:
    """Floats lie between 0.1 and 0.9, where every function is defined, and integers between 1 and 99."""
    dtype = TYPES[type_name]
    if jnp.issubdtype(dtype, jnp.integer):
        return (1 + integers(min(99, jnp.iinfo(dtype).max), *shape)).astype(dtype)
    values = random.uniform(0.1, 0.9, shape)
    if type_name == "c64":
        return (values + 1j * random.uniform(0.1, 0.9, shape)).astype(dtype)
    return values > 0.5 if type_name == "pred" else values.astype(dtype)


def add(name: str, function: Callable[..., Any], shapes: Callable[[int], list[Any]], types: str = "f32") -> None:
    """One feature for each type. An entry of `shapes` is the shape of an argument of that type, or an argument."""

    def feature(type_name: str, n: int) -> tuple[Any, ...]:
        return function, *(array(type_name, *it) if isinstance(it, tuple) else it for it in shapes(n))

    for type_name in types.split():
        FEATURES[f"{name} {type_name}"] = functools.partial(feature, type_name)


def one(n: int) -> list[Any]:
    return [(n, n)]


def two(n: int) -> list[Any]:
    return [(n, n)] * 2


def images(n: int) -> list[Any]:
    return [(n // 32, 32, 32, 32)]


def elementwise() -> None:
    add("add", jnp.add, two, "f32 bf16 f16 f64 c64 s8 s32 s64")
    add("multiply", jnp.multiply, two, "f32 c64 s16 s64")
    add("divide", jnp.divide, two, "f32 f64 c64")
    add("floor_divide", jnp.floor_divide, two, "f32 s8 s32 u32 s64")
    add("remainder", jnp.remainder, two, "f32 s32 u32")
    add("divide by a constant", lambda x: (x // 7, x % 10), one, "s32 u32 s64")
    add("maximum", jnp.maximum, two, "f32 bf16 f64 s32")
    add("where", lambda x, y: jnp.where(x > y, x, 2 * y), two, "f32 bf16 f64 s8")
    add("clip", lambda x: jnp.clip(x, 0.2, 0.7), one)
    add("bit operations", lambda x, y: (x << 3) ^ (x >> y % 8) | lax.population_count(y) & lax.clz(x), two, "u8 u32")
    add("logic", lambda x, y: x & ~y | (x ^ y), two, "pred")
    add("polynomial", lambda x: jnp.polyval(np.arange(9, dtype=np.float32), x), one, "f32 f64")
    add("bias and scale", lambda x, b, s: (x + b) * s, lambda n: [(n, n), (n,), (n, 1)], "f32 bf16")
    add("short rows", lambda x, b: x * b, lambda n: [(n * n // 4, 3), (3,)])
    add("adam", lambda w, m, s: w - 0.1 * (0.9 * m + w) / (jnp.sqrt(0.9 * s + w * w) + 1e-8), lambda n: [(n, n)] * 3)
    add("reduce_precision", lambda x: lax.reduce_precision(x, 5, 3), one, "f32 bf16")
    add("nextafter", jnp.nextafter, two)
    for name in "exp", "log", "tanh", "sin", "sqrt":
        add(name, getattr(jnp, name), one, "f32 bf16 f64 c64")
    for name in "expm1", "log1p", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arctanh", "cbrt":
        add(name, getattr(jnp, name), one)
    for name in "round", "floor", "sign":
        add(name, getattr(jnp, name), one)
    add("abs", jnp.abs, one, "c64")
    add("rsqrt", lax.rsqrt, one)
    add("power", jnp.power, two, "f32 f64 s32")
    add("arctan2", jnp.arctan2, two)
    for name in "sigmoid", "gelu", "silu", "softplus":
        add(name, getattr(jax.nn, name), one, "f32 bf16")
    add("erf", jsp.special.erf, one, "f32 f64")
    for name in "erfc", "erfinv", "gammaln", "digamma", "i0e", "ndtri":
        add(name, getattr(jsp.special, name), one)
    add("gammainc", jsp.special.gammainc, lambda n: [(n // 4, n // 4)] * 2)
    add("betainc", jsp.special.betainc, lambda n: [(n // 4, n // 4)] * 3)
    add("zeta", lambda x, y: jsp.special.zeta(x + 1, y), lambda n: [(n // 4, n // 4)] * 2)
    for to in "bf16", "f16", "e4m3", "e5m2", "s8", "u32", "s64", "f64":
        add(f"cast to {to} from", functools.partial(jnp.asarray, dtype=TYPES[to]), one)
    add("cast to f32 from", lambda x: x.astype(jnp.float32), one, "bf16 f16 e4m3 s4 s8 s32 s64 f64 pred")


def reductions() -> None:
    add("sum", jnp.sum, one, "f32 bf16 f64 c64 s8 s32")
    add("sum of rows", lambda x: x.sum(1), one, "f32 bf16")
    add("sum of columns", lambda x: x.sum(0), one, "f32 bf16")
    add("sum of short rows", lambda x: x.sum(1), lambda n: [(n * n // 4, 4)])
    add("sum of outer axes", lambda x: x.sum((0, 2)), lambda n: [(n // 4, n // 8, 32)])
    add("max of rows", lambda x: x.max(1), one, "f32 f64 u32 s64")
    add("max of columns", lambda x: x.max(0), one)
    add("product of rows", lambda x: (x + 0.5).prod(1), one, "f32 f64")
    add("any", lambda x: (x > 0.8).any(1), one)
    add("variance", lambda x: x.var(1), one)
    add("argmax of rows", lambda x: x.argmax(1), one, "f32 bf16 s32")
    add("argmax of short rows", lambda x: x.argmax(1), lambda n: [(n * n // 16, 10)])
    add("argmin of columns", lambda x: x.argmin(0), one)
    add("softmax", jax.nn.softmax, one, "f32 bf16")
    add("softmax of short rows", jax.nn.softmax, lambda n: [(n * n // 16, 16)])
    add("logsumexp", lambda x: jsp.special.logsumexp(x, 1), one)
    add("layer norm", normalise, one, "f32 bf16")
    add("layer norm's gradient", jax.grad(lambda x, y: (normalise(x) * y).sum()), two)
    add("distances", lambda x, y: jnp.abs(x[:, None] - y).sum(2), lambda n: [(n // 2, 16)] * 2)
    add("cumsum of rows", lambda x: x.cumsum(1), one, "f32 s32")
    add("cumsum of columns", lambda x: x.cumsum(0), one)
    add("cumsum of a vector", jnp.cumsum, lambda n: [(n * n,)])
    add("cummax", lambda x: lax.cummax(x, 1), one)
    add("cumlogsumexp", lambda x: lax.cumlogsumexp(x, 1), one)
    add("associative scan", lambda x: lax.associative_scan(jnp.add, x), one)

    def pool(x: jax.Array, initial: float = -np.inf, combine: Any = lax.max) -> jax.Array:
        return lax.reduce_window(x, initial, combine, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    add("max pool", pool, images)
    add("average pool", lambda x: pool(x, 0.0, lax.add), images)
    add("max pool in NCHW", lambda x: lax.reduce_window(x, -np.inf, lax.max, *[(1, 1, 2, 2)] * 2, "VALID"), images)
    add("max pool's gradient", jax.grad(lambda x: pool(x).sum()), images)


def movement() -> None:
    add("transpose", jnp.transpose, one, "f32 bf16 s8 f64")
    add("channels first", lambda x: x.transpose(0, 3, 1, 2), images)
    add("add a transpose", lambda x: x + x.T, one)
    add("reverse", lambda x: x[:, ::-1], one)
    add("strided slice", lambda x: x[::2, ::2], one)
    add("pad", lambda x: jnp.pad(x, 3), one)
    add("interior pad", lambda x: lax.pad(x, np.float32(0), [(0, 0, 1)] * 2), one)
    add("concatenate", lambda x, y: jnp.concatenate([x, y], 1), two)
    add("interleave", lambda x, y: jnp.stack([x, y], 2), two)
    add("roll", lambda x: jnp.roll(x, 5, 1), one)
    add("tile", lambda x: jnp.tile(x, (4, 4)), lambda n: [(n // 4, n // 4)])
    add("tril", jnp.tril, one)
    add("one hot", lambda i: jax.nn.one_hot(i, len(i)), lambda n: [integers(n, n)])
    add("gather rows", lambda x, i: x[i], lambda n: [(n, n), integers(n, n)])
    add("gather columns", lambda x, i: x[:, i], lambda n: [(n, n), integers(n, n)])
    add("gather from a vector", lambda x, i: x[i], lambda n: [(n * n,), integers(n * n, n * n)])
    add("gather elements", lambda x, i, j: x[i, j], lambda n: [(n, n), *integers(n, 2, n * n)])
    add("take along rows", lambda x, i: jnp.take_along_axis(x, i, 1), lambda n: [(n, n), integers(n, n, n)])
    add("scatter-add rows", lambda x, y, i: x.at[i].add(y), lambda n: [*two(n), integers(n, n)], "f32 bf16")
    add("scatter-multiply rows", lambda x, y, i: x.at[i].multiply(y), lambda n: [*two(n), integers(n, n)])
    add("scatter elements", lambda x, i, j: x.at[i, j].set(0), lambda n: [(n, n), *integers(n, 2, n * n // 4)])
    add("segment sum", lambda x, i: jax.ops.segment_sum(x, i, 99), lambda n: [(n * n,), integers(99, n * n)])
    add("histogram", lambda x: jnp.bincount(x.ravel(), length=100), one, "s32")
    add("searchsorted", jnp.searchsorted, lambda n: [np.sort(array("f32", n)), (n * n // 16,)])
    add("interp", lambda x, at: jnp.interp(x, at, at**2), lambda n: [(n * n // 16,), np.sort(array("f32", n))])
    add("resize", lambda x: jax.image.resize(x, (2 * len(x), 2 * len(x), 3), "linear"), lambda n: [(n // 4, n // 4, 3)])
    add("sort rows", jnp.sort, lambda n: [(n // 4, n)], "f32 s32")
    add("sort a vector", jnp.sort, lambda n: [(n * n // 4,)], "f32 s32")
    add("argsort", jnp.argsort, lambda n: [(n // 4, n)])
    add("top k", lambda x: lax.top_k(x, 8), one)


def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return jax.nn.softmax(q @ k.mT / 8) @ v


def products() -> None:
    add("matmul", jnp.matmul, two, "f32 bf16 f16 e4m3")
    add("matmul", jnp.matmul, lambda n: two(n // 2), "f64 c64 s32")
    add("matmul to s32", lambda x, y: jnp.matmul(x, y, preferred_element_type=jnp.int32), two, "s8 u8")
    for precision in "high", "highest":
        add(f"matmul at {precision}", functools.partial(jnp.matmul, precision=precision), two)
    add("matmul by a transpose", lambda x, y: x @ y.T, two)
    add("matmul of a transpose", lambda x, y: x.T @ y, two)
    add("matrix times vector", jnp.matmul, lambda n: [(n, n), (n,)], "f32 bf16 f64")
    add("vector times matrix", jnp.matmul, lambda n: [(n,), (n, n)], "f32 bf16")
    add("few rows times matrix", jnp.matmul, lambda n: [(8, n), (n, n)], "f32 bf16")
    add("tall matmul", jnp.matmul, lambda n: [(n * n // 16, 16), (16, 16)])
    add("long matmul", lambda x, y: x.T @ y, lambda n: [(n * n // 16, 16)] * 2)
    add("batched 3x3 matmul", jnp.matmul, lambda n: [(32 * n, 3, 3)] * 2)
    add("batched 8x8 matmul", jnp.matmul, lambda n: [(4 * n, 8, 8)] * 2)
    add("batched 32x32 matmul", jnp.matmul, lambda n: [(n // 4, 32, 32)] * 2)
    add("batched matrix times vector", jnp.matvec, lambda n: [(n, 32, 32), (n, 32)])
    add("attention", attention, lambda n: [(8, n // 2, 64)] * 3, "f32 bf16")

    def convolve(x: jax.Array, w: jax.Array, order: str = "NHWC", stride: int = 1, groups: int = 1) -> jax.Array:
        orders = order, "HWIO" if order == "NHWC" else "OIHW", order
        return lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, orders, groups)

    def image(n: int) -> list[Any]:
        return [(n // 32, 16, 16, 64), (3, 3, 64, 64)]

    add("convolution", convolve, image, "f32 bf16")
    add("convolution's gradient", jax.grad(lambda x, w: (convolve(x, w) ** 2).sum(), (0, 1)), image)
    add("strided convolution", functools.partial(convolve, stride=2), image)
    add("transposed convolution", lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"), image)
    add("first convolution", functools.partial(convolve, stride=2), lambda n: [(n // 32, 64, 64, 3), (7, 7, 3, 32)])
    add("convolution in NCHW", lambda x, w: convolve(x, w, "NCHW"), lambda n: [(n // 32, 64, 16, 16), (64, 64, 3, 3)])
    add("depthwise convolution", lambda x, w: convolve(x, w, groups=64), lambda n: [image(n)[0], (3, 3, 1, 64)])
    add("filter a signal", jnp.convolve, lambda n: [(n * n // 4,), (31,)])
    add("filter an image", jsp.signal.convolve2d, lambda n: [(n // 2, n // 2), (5, 5)])


def linear_algebra() -> None:
    def positive(*shape: int) -> np.ndarray:
        x = normal(*shape, shape[-1])
        return np.einsum("...ik,...jk", x, x) / shape[-1] + np.eye(shape[-1], dtype=np.float32)

    for name, function in {
        "cholesky": jnp.linalg.cholesky,
        "lu": jsp.linalg.lu_factor,
        "inverse": jnp.linalg.inv,
        "qr": jnp.linalg.qr,
        "slogdet": jnp.linalg.slogdet,
        "triangular solve": lambda a: jsp.linalg.solve_triangular(a, a.mT, lower=True),
        "solve for a vector": lambda a: jnp.linalg.solve(a, a[..., :1]),
    }.items():
        add(name, function, lambda n: [positive(n // 2)])
        add(f"batched {name}", function, lambda n: [positive(n, 8)])
    for name, function in {"eigh": jnp.linalg.eigh, "svd": jnp.linalg.svd}.items():
        add(name, function, lambda n: [positive(n // 4)])
        add(f"batched {name}", function, lambda n: [positive(n // 4, 8)])
    add("expm", jsp.linalg.expm, lambda n: [dense(n // 4, n // 4)])
    add("fft", jnp.fft.fft, one, "c64")
    add("fft2", jnp.fft.fft2, lambda n: one(n // 2), "c64")
    add("rfft", jnp.fft.rfft, one)


def sampling() -> None:
    def feature(draw: Callable[..., jax.Array], n: int) -> tuple[Any, ...]:
        return lambda key: draw(key, (n, n)), np.uint32([0, 1])

    for name, draw in {
        "bits": jax.random.bits,
        "uniform": jax.random.uniform,
        "normal": jax.random.normal,
        "integers": lambda key, shape: jax.random.randint(key, shape, 0, 1000),
        "gamma": lambda key, shape: jax.random.gamma(key, 2.0, (shape[0], 8)),
        "poisson": lambda key, shape: jax.random.poisson(key, 4.0, (shape[0], 8)),
        "permutation": lambda key, shape: jax.random.permutation(key, shape[0] * 64),
    }.items():
        FEATURES[f"random {name}"] = functools.partial(feature, draw)


for family in elementwise, reductions, movement, products, linear_algebra, sampling:
    family()
