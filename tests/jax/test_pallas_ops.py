"""Work in a kernel gives what the same work gives outside one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

RANDOM = np.random.default_rng(0)
FLOATS = RANDOM.standard_normal((2, 16, 128), np.float32)
SPECIALS = RANDOM.choice(np.float32([np.nan, np.inf, -np.inf, 0, 1, -1]), (2, 16, 128))
BITS = RANDOM.integers(1, 1 << 32, (2, 16, 128), np.uint32)


def in_kernel(function, result=None):
    def kernel(*refs):
        refs[-1][...] = function(*(ref[...] for ref in refs[:-1]))

    def call(*arrays):
        return pl.pallas_call(kernel, jax.eval_shape(function, *arrays) if result is None else result)(*arrays)

    return call


def flags(*conditions):
    return sum(condition.astype(np.int32) << bit for bit, condition in enumerate(conditions))


def compare(x, y):
    return flags(x < y, x <= y, x == y, x != y, x >= y, x > y, (x < y) < (y > 1))


def collatz_steps(x, _):
    step = lambda n, count: (lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1)
    return x + lax.while_loop(lambda state: state[0] != 1, lambda state: step(*state), (27, 0))[1]


CASES = {
    "math": (FLOATS, lambda x, y: jnp.tanh(x) * jax.nn.sigmoid(y) + jnp.exp2(x) / lax.rsqrt(y * y) - jnp.floor(y)),
    "float comparisons": (SPECIALS, lambda x, y: 2 * compare(x, y) + jnp.isfinite(x)),
    "unsigned comparisons": (BITS, compare),
    "unsigned arithmetic": (BITS, lambda x, y: x // (y >> 9) + x % y + jnp.maximum(x, y) + lax.clz(x)),
    "signed arithmetic": (BITS.view(np.int32), lambda x, y: lax.div(x, y >> 9) + (x >> 3) + jnp.minimum(x, ~y)),
    "widening": (BITS.astype(np.uint8), lambda x, y: x.astype(np.int32) - y.astype(np.int8).astype(np.int32)),
    "reductions": (FLOATS, lambda x, y: x.sum(0, keepdims=True) + y.max(1, keepdims=True) + x.min()),
    "argmax": (FLOATS.round(), lambda x, y: jnp.argmax(x, 1, keepdims=True) + jnp.argmin(y, 0, keepdims=True)),
    "movement": (FLOATS, lambda x, y: jnp.concatenate([x.T, jnp.tile(y[3:5, 7:23], (4, 1))])),
    "gather": (BITS.view(np.int32), lambda x, y: jnp.take_along_axis(x, y & 127, 1)),
    "batched matmul": (FLOATS.reshape(2, 2, 8, 128), lambda x, y: jnp.einsum("bik,bjk->bij", x, y)),
    "precise matmul": (FLOATS, lambda x, y: jnp.dot(x.T, y, precision="highest")),
    "for": (FLOATS, lambda x, y: lax.fori_loop(2, 7, lambda i, total: total * 0.5 + i * y, x)),
    "while": (FLOATS, collatz_steps),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_means_what_it_does_outside(name):
    arrays, function = CASES[name]
    actual, expected = in_kernel(function)(*arrays), jax.jit(function)(*arrays)
    if np.issubdtype(expected.dtype, np.integer):
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_an_operand_is_stored_between_the_work_on_it_and_the_store_of_that():
    def kernel(x_ref, same_ref, doubled_ref):
        x = x_ref[...]
        doubled = x + x
        same_ref[...] = x
        doubled_ref[...] = doubled

    x = FLOATS[0]
    np.testing.assert_array_equal(pl.pallas_call(kernel, [jax.ShapeDtypeStruct(x.shape, x.dtype)] * 2)(x), [x, 2 * x])


def test_roll():
    x = FLOATS[0]
    np.testing.assert_array_equal(in_kernel(lambda x: pltpu.roll(x, 133, 1), x)(x), np.roll(x, 5, 1))
    sheared = in_kernel(lambda x: pltpu.roll(x, 2, 1, stride=3, stride_axis=0), x)(x)
    np.testing.assert_array_equal(sheared, [np.roll(row, 2 + 3 * i) for i, row in enumerate(x)])


def test_a_bitcast_packs_neighbouring_rows():
    words = BITS[0]
    halves = np.stack([words & 0xFFFF, words >> 16], 1).reshape(32, 128).astype(np.uint16)
    for x, expected in [(words, halves), (halves, words)]:
        np.testing.assert_array_equal(
            in_kernel(functools.partial(pltpu.bitcast, ty=expected.dtype), expected)(x), expected
        )


def test_packing_and_unpacking():
    packed = in_kernel(lambda *parts: pltpu.pack_elementwise(parts, packed_dtype=jnp.bfloat16), BITS[0])(*FLOATS)
    for index, x in enumerate(FLOATS):
        types = {"packed_dtype": jnp.bfloat16, "unpacked_dtype": jnp.float32}
        unpacked = in_kernel(functools.partial(pltpu.unpack_elementwise, index=index, **types), x)(packed)
        np.testing.assert_array_equal(unpacked, x.astype(jnp.bfloat16).astype(np.float32))


def test_stochastic_rounding_is_right_on_average():
    x = np.full((16, 128), -(1 + 2**-9), np.float32)
    rounding = functools.partial(pltpu.stochastic_round, target_dtype=jnp.bfloat16)
    rounded = np.float32(in_kernel(rounding, x.astype(jnp.bfloat16))(x, BITS[0]))
    assert set(rounded.flat) == {-1, -(1 + 2**-7)}
    assert 0.22 < np.mean(rounded != -1) < 0.28


@pytest.mark.skipif(not hasattr(pltpu, "matmul_lhs_fifo"), reason="this JAX cannot drive the queue")
def test_driving_the_matrix_unit_by_hand():
    x, weights = FLOATS[0], np.tile(FLOATS[1], (8, 1))

    def multiply(x, weights, pops=2):
        pltpu.matmul_push_rhs(weights, staging_register=1, mxu_index=0, transpose=True)
        pltpu.matmul_lhs_fifo(x[:8], 0, load_staged_rhs=1)
        pltpu.matmul_lhs_fifo(x[8:], 0)
        return jnp.concatenate([pltpu.matmul_pop_fifo((8, 128), np.float32, 0) for _ in range(pops)])

    np.testing.assert_allclose(in_kernel(multiply, x)(x, weights), jnp.dot(x, weights.T), atol=1e-4)
    for pops, reason in [(1, "is not popped"), (3, "no product to pop")]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=reason):
            in_kernel(functools.partial(multiply, pops=pops), weights[: 8 * pops])(x, weights)


@pytest.mark.skipif(not hasattr(pltpu, "ACC"), reason="this JAX has no references to accumulators")
def test_accumulating_in_the_matrix_unit(fresh_jax):
    script = """
        from jax.experimental import pallas as pl
        from jax.experimental.pallas import tpu as pltpu

        def kernel(x, weights, out):
            def scope(total):
                pltpu.matmul_push_rhs(weights[...], staging_register=0, mxu_index=0)
                pltpu.matmul_acc_lhs(total, x[0], load_staged_rhs=0)
                pltpu.matmul_acc_lhs(total, x[1])
                out[...] = pltpu.matmul_pop(total)

            pl.run_scoped(scope, pltpu.ACC(0)(out.shape, out.dtype))

        x, weights = (np.float32(np.random.default_rng(0).integers(9, size=s)) for s in [(2, 8, 256), (256, 256)])
        np.testing.assert_array_equal(pl.pallas_call(kernel, x[0])(x, weights), x.sum(0) @ weights)
    """
    fresh_jax(script, SIMTPU_TOPOLOGY="tpu7x:2x2x1")


def test_an_exported_kernel_runs():
    """An export has an older version of Mosaic, with its locations in place."""

    def kernel(x_hbm, _, o_ref, buffer):
        pltpu.sync_copy(x_hbm, buffer)
        o_ref[...] = jnp.argmax(buffer[...], 1, keepdims=True) + jax.nn.sigmoid(buffer[...])

    x = FLOATS[0]
    specs = [pl.BlockSpec(memory_space=pl.ANY), pl.BlockSpec(memory_space=pltpu.VMEM)]
    scratch = [pltpu.VMEM(x.shape, x.dtype)]
    call = jax.jit(pl.pallas_call(kernel, x, in_specs=specs, scratch_shapes=scratch, input_output_aliases={1: 0}))
    exported = export.deserialize(export.export(call)(x, x).serialize())
    np.testing.assert_allclose(exported.call(x, x), x.argmax(1, keepdims=True) + 1 / (1 + np.exp(-x)), rtol=1e-6)
