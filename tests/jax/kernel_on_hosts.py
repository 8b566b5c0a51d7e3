"""What each host of test_hosts.py runs to gather an array with a Pallas kernel's remote DMAs."""

import json

import jax
import numpy as np
from jax.experimental.pallas.ops.tpu.all_gather import all_gather
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.distributed.initialize()
mesh = Mesh(jax.devices(), ("ring",))
whole = np.arange(mesh.size * 16 * 128, dtype=np.float32).reshape(-1, 128)
x = jax.make_array_from_callback(whole.shape, NamedSharding(mesh, P("ring")), lambda index: whole[index])
shards = all_gather(x, mesh=mesh, axis_name="ring").addressable_shards
print(json.dumps({"host": jax.process_index(), "right": [np.array_equal(shard.data, whole) for shard in shards]}))
