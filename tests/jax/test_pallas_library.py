"""The kernels that come with JAX match their references, which run on the CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import all_gather, flash_attention, matmul, megablox
from jax.experimental.pallas.ops.tpu import ragged_paged_attention as ragged
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention
from jax.experimental.pallas.ops.tpu.paged_attention.util import grouped_query_attention_reference
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


def normal(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


def assert_close(actual, expected):
    """Matmuls round their operands to bf16, so errors are relative to the size of an array, not of an element."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
        assert np.isfinite(theirs).all() and theirs.any()
        np.testing.assert_allclose(ours, theirs, atol=0.015 * np.abs(theirs).max())


def assert_close_with_gradients(kernel, reference, *arguments):
    def with_gradients(function, *arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(normal(result.shape)[0][::-1])

    actual, expected = (jax.jit(functools.partial(with_gradients, function)) for function in (kernel, reference))
    assert_close(actual(*arguments), on_cpu(expected, *arguments))


@pytest.mark.parametrize("causal", [False, True])
def test_flash_attention(causal):
    segments = np.repeat(np.int32([[0, 1]]), [100, 156], axis=1)
    options = {"causal": causal, "sm_scale": 0.1, "segment_ids": flash_attention.SegmentIds(segments, segments)}
    assert_close_with_gradients(
        functools.partial(flash_attention.flash_attention, **options),
        functools.partial(flash_attention.mha_reference_no_custom_vjp, **options),
        *normal(*[(1, 2, 256, 128)] * 3),
    )


@pytest.mark.parametrize("shares_keys", [False, True])
def test_splash_attention(shares_keys):
    mask = splash.MultiHeadMask([splash.CausalMask((256, 256)), splash.LocalMask((256, 256), (40, 10), 0)])
    if shares_keys:
        kernel, reference = splash.make_splash_mqa_single_device(mask), splash.make_masked_mqa_reference(mask)
    else:
        kernel, reference = splash.make_splash_mha_single_device(mask), splash.make_masked_mha_reference(mask)
    q, k, v = normal((2, 256, 128), *[(256, 128) if shares_keys else (2, 256, 128)] * 2)
    assert_close_with_gradients(kernel, reference, 0.1 * q, k, v)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_paged_attention(dtype):
    q, k_pages, v_pages = normal((3, 8, 128), (2, 12, 16, 128), (2, 12, 16, 128), dtype=dtype)
    q = (0.1 * q).astype(dtype)
    lengths, pages = np.int32([64, 5, 33]), np.random.default_rng(1).permutation(12).astype(np.int32).reshape(3, 4)
    k, v = (x[:, pages].swapaxes(0, 1).reshape(3, 2, 64, 128) for x in (k_pages, v_pages))
    assert_close(
        paged_attention(q, k_pages, v_pages, lengths, pages, pages_per_compute_block=2),
        on_cpu(jax.jit(grouped_query_attention_reference), q, k, v, lengths),
    )


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_ragged_paged_attention(dtype):
    q, kv_pages = normal((32, 4, 128), (8, 16, 4, 128), dtype=dtype)
    pages = np.random.default_rng(1).permutation(8).astype(np.int32).reshape(2, 4)
    arguments = q, kv_pages, np.int32([50, 21]), pages, np.int32([0, 11, 32]), np.int32([2])
    blocks = {"num_kv_pages_per_block": 2, "num_queries_per_block": 16}
    assert_close(
        ragged.ragged_paged_attention(*arguments, sm_scale=0.1, **blocks),
        on_cpu(functools.partial(ragged.ref_ragged_paged_attention, sm_scale=0.1), *arguments),
    )


def test_megablox():
    sizes = np.int32([100, 0, 30, 126])
    assert_close_with_gradients(
        lambda x, weights: megablox.gmm(x, weights, sizes),
        lambda x, weights: jax.lax.ragged_dot(x, weights, sizes),
        *normal((256, 256), (4, 256, 128)),
    )


def test_matmul_rounds_its_operands_to_bf16():
    x, y = normal((256, 512), (512, 256))
    product = matmul.matmul(x, y, block_shape=(128, 128))
    rounded = [operand.astype(jnp.bfloat16).astype(np.float64) for operand in (x, y)]
    np.testing.assert_allclose(product, rounded[0] @ rounded[1], atol=1e-3)
    assert np.abs(product - x @ y).max() > 1e-2


@pytest.mark.parametrize("space", [pltpu.VMEM, pltpu.HBM])
def test_all_gather(space):
    mesh = Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
    [x] = normal((64, 128))
    sharded = jax.device_put(x, NamedSharding(mesh, P("y")))
    for shard in all_gather.all_gather(sharded, mesh=mesh, axis_name="y", memory_space=space).addressable_shards:
        np.testing.assert_array_equal(shard.data, x)
