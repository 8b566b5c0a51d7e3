"""Programs that partition themselves, and those that must not fall back on gathering."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.shard_alike import shard_alike
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

X = (np.arange(16 * 32, dtype=np.float32) % 7).reshape(16, 32)


@pytest.fixture
def mesh():
    return Mesh(np.reshape(jax.devices(), (4, 2)), ("x", "y"))


def put(mesh, array, *spec):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def collectives(compiled):
    return re.findall(r" (all-\w+(?:-all)?|collective-\w+|reduce-scatter)\(", compiled.as_text())


@pytest.mark.parametrize(("shift", "permutes"), [(4, 1), (8, 1), (-4, 1), (1, 1), (6, 2)])
def test_a_roll_is_one_permute_for_each_shard_that_it_draws_on(mesh, shift, permutes):
    x = put(mesh, X, "x", "y")
    compiled = jax.jit(lambda x: jnp.roll(x, shift, 0)).lower(x).compile()
    np.testing.assert_array_equal(compiled(x), np.roll(X, shift, 0))
    assert collectives(compiled) == ["collective-permute"] * permutes
    backwards = jax.jit(jax.linear_transpose(lambda x: jnp.roll(x, shift, 0), X)).lower(x).compile()
    np.testing.assert_array_equal(backwards(x)[0], np.roll(X, -shift, 0))
    assert collectives(backwards) == ["collective-permute"] * permutes


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradient_of_a_kernel_sums_over_the_shards_of_the_images(mesh, stride):
    def gradient(images, kernel):
        return jax.grad(lambda kernel: (jax.lax.conv(images, kernel, (stride, 1), "SAME") ** 2).sum())(kernel)

    images, kernel = X.reshape(2, 2, 16, 8) % 2, X[:2, :18].reshape(2, 2, 3, 3) % 2
    arguments = put(mesh, images, "y", None, "x"), put(mesh, kernel)
    compiled = jax.jit(gradient).lower(*arguments).compile()
    np.testing.assert_array_equal(compiled(*arguments), gradient(images, kernel))
    assert set(collectives(compiled)) == {"collective-permute", "all-reduce"}


@pytest.mark.parametrize("arange", [jnp.arange, np.arange])
def test_indexing_by_position_stays_sharded(mesh, arange):
    def route(weights, experts):
        at = arange(16)[:, None, None], arange(4)[:, None], experts
        return weights[at], jnp.zeros_like(weights).at[at].set(weights[at])

    weights, experts = X.reshape(16, 4, 8), (np.arange(128).reshape(16, 4, 2) * 3 % 8).astype(np.int32)
    arguments = put(mesh, (weights, experts), "x", "y")
    compiled = jax.jit(route).lower(*arguments).compile()
    chosen, kept = np.take_along_axis(weights, experts, 2), np.zeros_like(weights)
    np.put_along_axis(kept, experts, chosen, 2)
    jax.tree.map(np.testing.assert_array_equal, compiled(*arguments), (chosen, kept))
    assert collectives(compiled) == []


def test_indices_that_are_not_positions_keep_their_meaning(mesh):
    columns = np.arange(16, dtype=np.int32)
    pick = jax.jit(lambda x, columns: (x[jnp.arange(16)[::-1], columns], x[jnp.arange(16), jnp.arange(16)]))
    jax.tree.map(
        np.testing.assert_array_equal, pick(*put(mesh, (X, columns), "x")), (X[columns[::-1], columns], X.diagonal())
    )


def test_an_array_is_not_gathered_only_to_be_cut_up_again(mesh):
    def there_and_back(x):
        gathered = jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("x")))
        return jax.lax.with_sharding_constraint(gathered, NamedSharding(mesh, P(("x", "y")))) + 1

    x = put(mesh, X, ("x", "y"))
    compiled = jax.jit(there_and_back).lower(x).compile()
    np.testing.assert_array_equal(compiled(x), X + 1)
    assert collectives(compiled) == []


def test_gspmd_shards_by_hand(mesh):
    def local(x):
        total = jax.lax.fori_loop(0, 3, lambda _, total: total + jax.lax.psum(x, "y"), x)
        return total + jax.lax.axis_index("x")

    def function(x):
        by_hand = jax.shard_map(local, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))
        return jax.lax.scan(lambda x, _: (by_hand(x) % 5, None), x, length=2)[0]

    x = put(mesh, X, "y")
    expected = jax.jit(function)(x)
    with jax._src.config.use_shardy_partitioner(False):
        lowered = jax.jit(function).lower(x)
        assert "SPMDFullToShardShape" in lowered.as_text()
        np.testing.assert_array_equal(lowered.compile()(x), expected)


@pytest.mark.parametrize("shardy", [True, False])
def test_an_array_is_sharded_like_another_of_its_group(mesh, shardy):
    x = put(mesh, X, "y", "x")
    with jax._src.config.use_shardy_partitioner(shardy):
        _, ones = jax.jit(lambda x: shard_alike(x, jnp.ones(x.shape)))(x)
    assert ones.sharding.is_equivalent_to(x.sharding, 2)


def test_custom_partitioning_runs_its_rule_and_can_be_stored(mesh):
    product, seen = custom_partitioning(lambda x, y: x @ y), []

    def partition(mesh, operands, result):
        seen.append(result.sharding.spec[0])
        return mesh, lambda x, y: jax.lax.psum(x @ y, "y"), result.sharding, tuple(each.sharding for each in operands)

    product.def_partition(partition, sharding_rule="i j, j k -> i k", reduction_factors=("j",))
    arguments = put(mesh, X, "x", "y"), put(mesh, X.T, "y")
    compiled = jax.jit(product).lower(*arguments).compile()
    assert seen == ["x"] and collectives(compiled) == ["all-reduce"]
    stored = compiled.runtime_executable()
    loaded = stored.client.deserialize_executable(stored.serialize(), stored.local_devices())
    again = loaded.execute_sharded(arguments).disassemble_into_single_device_arrays()[0]
    np.testing.assert_array_equal([compiled(*arguments), np.concatenate(again[::2])], [X @ X.T] * 2)


def test_an_error_in_a_partition_rule_is_raised(mesh):
    double = custom_partitioning(lambda x: 2 * x)
    double.def_partition(lambda *_: 1 / 0, sharding_rule="i j -> i j")
    with pytest.raises(jax.errors.JaxRuntimeError, match="division by zero"):
        jax.jit(double)(put(mesh, X, "x"))


@pytest.mark.parametrize(("rows", "weights"), [(("x",), ()), ((), (None, None, "y")), (("x", "y"), (None, "y"))])
def test_a_ragged_dot_and_its_gradients_stay_sharded(mesh, rows, weights):
    def with_gradients(x, w):
        y, backwards = jax.vjp(lambda x, w: jax.lax.ragged_dot(x, w, sizes), x, w)
        return y, *backwards(y % 3)

    sizes, w = np.int32([5, 0, 9]), (np.arange(3 * 32 * 4, dtype=np.float32) % 3).reshape(3, 32, 4)
    arguments = put(mesh, X, *rows), put(mesh, w, *weights)
    compiled = jax.jit(with_gradients).lower(*arguments).compile()
    with jax.default_device(jax.devices("cpu")[0]):
        jax.tree.map(np.testing.assert_array_equal, compiled(*arguments), with_gradients(X, w))
    assert set(collectives(compiled)) == {"all-reduce"} and compiled.as_text().count(" ragged-dot(") == 3


def test_a_ragged_dot_costs_one_product_for_each_row():
    compiled = jax.jit(jax.lax.ragged_dot).lower(np.ones((512, 128)), np.ones((8, 128, 256)), np.full(8, 64)).compile()
    assert compiled.cost_analysis()["flops"] == 2 * 512 * 128 * 256
