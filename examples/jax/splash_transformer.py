"""Train the sharded transformer of transformer.py with splash attention, a Pallas kernel that skips masked blocks.

Nothing here knows about simtpu: the same file runs on a real TPU.
"""

import argparse

import jax
import numpy as np
import transformer
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

CONTEXT, BATCH = 256, 8


def splash_attention(mesh: Mesh) -> transformer.Attention:
    """A kernel cannot be partitioned automatically, so shard_map gives each device its sequences and heads."""
    local_heads = transformer.HEADS // mesh.shape["model"]
    mask = splash.MultiHeadMask([splash.CausalMask((CONTEXT, CONTEXT))] * local_heads)
    kernel = splash.make_splash_mha_single_device(mask)

    def local(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        return jax.vmap(kernel)(q / np.sqrt(q.shape[-1]), k, v)

    shards = P("data", "model")
    return jax.shard_map(local, mesh=mesh, in_specs=shards, out_specs=shards, check_vma=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps

    mesh = transformer.make_mesh(jax.devices())
    print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, as a mesh of {dict(mesh.shape)}")
    batch = max(BATCH, mesh.shape["data"])
    training = transformer.train(mesh, transformer.TEXT.read_text(), steps, batch, CONTEXT, splash_attention(mesh))
    for step, (loss, _) in enumerate(training, 1):
        if step == 1 or step % 10 == 0 or step == steps:
            print(f"step {step:4}/{steps}  loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
