"""PyTorch/XLA on all the chips of a slice, under `simtpu run`."""

import os
import pathlib
import subprocess
import sys

import llama
import pytest

SIMTPU = pathlib.Path(os.environ["TPU_LIBRARY_PATH"]).with_name("simtpu")


def run(topology, *arguments):
    command = [SIMTPU, "run", "--topology", topology, "--numerics", "ieee", "--", sys.executable, *arguments]
    return subprocess.check_output(command, text=True, timeout=600)


@pytest.mark.parametrize(
    ("topology", "arguments"),
    [
        ("v5e-8", [llama.__file__, "launch"]),
        ("v5e-8", [llama.__file__, "fsdp"]),
        (
            "v5e:2x1",
            ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2", llama.__file__, "launch"],
        ),
    ],
    ids=["launch", "fsdp", "torchrun"],
)
def test_a_llama_has_the_losses_of_the_cpu(topology, arguments):
    expected = [loss.item() for loss in llama.train(*llama.build())]
    assert [float(word) for word in run(topology, *arguments).split()] == pytest.approx(expected, rel=1e-4)
    assert expected[-1] < expected[0]


def test_a_permutation_and_the_advice_for_a_program_that_is_too_large():
    script = """
import torch, torch_xla
print(sorted(torch.randperm(5, device="xla").tolist()))
try:
    (torch.ones(1 << 17, 1 << 17, device="xla") * 2).cpu()
except Exception as error:
    print("torch_xla.utils.checkpoint" in str(error))
"""
    assert run("v5e-1", "-c", script) == "[0, 1, 2, 3, 4]\nTrue\n"


def test_the_store_of_a_job_listens_on_loopback_alone():
    script = """
import socket, torch.distributed as dist
first = dist.TCPStore("localhost", 0, 1, True, multi_tenant=True)
port, holder = first.port, dist.PrefixStore("holder", first)
del first
second = dist.TCPStore("localhost", port, 1, True, multi_tenant=True)
second.set("key", "value")
rows = [line.split() for name in ("tcp", "tcp6") for line in open(f"/proc/net/{name}")]
print(dist.TCPStore(socket.gethostname(), port).get("key").decode())
print(*(row[1].split(":")[0] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")))
"""
    assert run("v5e-1", "-c", script) == "value\n0100007F\n"


def test_shards_are_read_on_a_machine_with_fewer_cores_than_chips():
    script = """
import torch, torch_xla
import torch_xla.distributed.spmd as xs
torch_xla.runtime.use_spmd()
x = torch.arange(32 * 4 * 8 * 16.0).reshape(32, 4, 8, 16)
sharded = xs.mark_sharding(x.to("xla"), xs.Mesh(range(4), (2, 1, 1, 2)), (3, 1, 2, 0))
print([torch.equal(shard.data, x[tuple(shard.indices)]) for shard in sharded.local_shards])
"""
    assert run("v4-8", "-c", script) == "[True, True, True, True]\n"
