"""A slice over several processes."""

import json
import os
import pathlib
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

SIMTPU = str(pathlib.Path(os.environ["TPU_LIBRARY_PATH"]).with_name("simtpu"))
RUN = [SIMTPU, "run", "--topology", "v5e:4x4"]
TRAIN = ["--", sys.executable, str(pathlib.Path(__file__).with_name("train_on_hosts.py"))]


class Job:
    """A command in a process group of its own, as a terminal would start it."""

    def __init__(self, *command, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "OMPI_"))}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, env=inherited | variables, process_group=0, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)

    def wait_until_trained(self, hosts):
        lines = [self.process.stdout.readline() for _ in range(hosts)]
        assert all(lines), self.process.stderr.read()
        return reports(lines)

    def end(self):
        """The exit status and standard error."""
        _, errors = self.process.communicate(timeout=60)
        return self.process.returncode, errors

    def succeed(self):
        output, errors = self.process.communicate(timeout=180)
        assert self.process.returncode == 0, errors
        return reports(output.splitlines())


def reports(lines):
    # The CPU backend's collectives print lines of their own.
    # `print` may write its text and its newline apart, so the reports of two hosts can share a line.
    lists = (json.loads("[" + line.replace("}{", "},{") + "]") for line in lines if line.startswith("{"))
    return sorted((report for found in lists for report in found), key=lambda report: report["host"])


def is_running(pid):
    return pathlib.Path(f"/proc/{pid}").exists()


@pytest.fixture(scope="module")
def assert_same_as_one_process():
    with Job(*RUN, *TRAIN) as job:
        [alone] = job.succeed()
    assert alone["losses"][-1] < 0.8 * alone["losses"][0]

    def check(hosts, count):
        assert [(host["host"], len(host["devices"])) for host in hosts] == [(i, 16 // count) for i in range(count)]
        assert sorted(device for host in hosts for device in host["devices"]) == list(range(16))
        assert [host["losses"] for host in hosts] == [alone["losses"]] * count

    return check


def test_four_hosts_train_as_one_process_does(assert_same_as_one_process):
    with Job(*RUN, "--hosts", "4", *TRAIN) as job:
        assert_same_as_one_process(job.succeed(), 4)


def test_a_killed_host_fails_the_others_with_its_index():
    with Job(*RUN, "--hosts", "2", *TRAIN, "forever") as job:
        hosts = job.wait_until_trained(2)
        os.kill(hosts[1]["pid"], signal.SIGKILL)
        start = time.monotonic()
        status, errors = job.end()
    assert time.monotonic() - start < 15
    assert status == 128 + signal.SIGKILL
    assert "simtpu: host 1 was killed by SIGKILL" in errors
    assert any("JaxRuntimeError" in line and "host 1" in line for line in errors.splitlines()), errors
    assert not is_running(hosts[0]["pid"])


def test_ctrl_c_leaves_nothing():
    with Job(*RUN, "--hosts", "2", *TRAIN, "forever") as job:
        hosts = job.wait_until_trained(2)
        os.killpg(job.process.pid, signal.SIGINT)
        status, errors = job.end()
    assert status == -signal.SIGINT, errors
    assert "KeyboardInterrupt" in errors
    assert not any(is_running(host["pid"]) for host in hosts)


def test_a_host_without_the_distributed_runtime_is_told_to_start_it():
    with Job(*RUN, "--", sys.executable, "-c", "import jax; jax.devices()", SIMTPU_HOSTS="2") as job:
        status, errors = job.end()
    assert status == 1, errors
    assert "jax.distributed.initialize()" in errors


def test_ranks_come_from_slurm(assert_same_as_one_process):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    job |= {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    job |= {"no_grpc_proxy": "127.0.0.1"}
    with (
        Job(*RUN, *TRAIN, **job, SLURM_PROCID="0", SLURM_LOCALID="0") as first,
        Job(*RUN, *TRAIN, **job, SLURM_PROCID="1", SLURM_LOCALID="1") as second,
    ):
        assert_same_as_one_process(first.succeed() + second.succeed(), 2)


def test_hosts_in_separate_network_namespaces(assert_same_as_one_process):
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])):
        pytest.skip("needs ip, unshare and nsenter")
    unshare = ["unshare", "--net", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs root, to make network namespaces")
    # The namespaces and their names exist only inside the one that unshare makes, and end with it.
    script = f"""
        mount -t tmpfs none /run
        ip netns add host0
        ip netns add host1
        ip link add wire netns host0 type veth peer name wire netns host1
        host() {{
            inside="nsenter --net=/run/netns/host$1"
            $inside ip address add $2/24 dev wire
            $inside ip link set wire up
            $inside ip link set lo up
            $inside {shlex.join(RUN)} --hosts 2 --host-index $1 --listen $2 --coordinator 192.0.2.1:8476 \\
                {shlex.join(TRAIN)}
        }}
        host 0 192.0.2.1 &
        host 1 192.0.2.2
        wait $!
    """
    with Job(*unshare, "sh", "-ec", script, SIMTPU_SECRET="shared by both") as job:
        assert_same_as_one_process(job.succeed(), 2)


def test_placeholders_cross_hosts_and_each_host_reports(tmp_path):
    script = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import PartitionSpec as P
jax.distributed.initialize()

@jax.jit
@jax.shard_map(mesh=jax.sharding.Mesh(np.array(jax.devices()), ("d",)), in_specs=(), out_specs=P(), check_vma=False)
def step():
    index = jax.lax.axis_index("d")
    large = jax.lax.all_gather(jnp.full(10**6, index), "d")
    known = jax.lax.cond(index == 0, lambda: large.sum(), lambda: 0)
    return jax.lax.psum(index, "d"), jax.lax.while_loop(lambda x: x < 1, lambda x: x * 2, jax.lax.psum(known, "d"))

assert [int(x.addressable_data(0)) for x in step()] == [120, 0]
"""
    with Job(
        *RUN, "--hosts", "2", "--dry", "--report", tmp_path / "run.json", "--", sys.executable, "-c", script
    ) as job:
        status, errors = job.end()
    assert status == 0, errors
    written = {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert {name: report["slice"]["host"] for name, report in written.items()} == {"run.json": 0, "run.host1.json": 1}
    assert all(report["collectives"] and "while" in str(report["warnings"]) for report in written.values())


def test_a_kernels_dmas_cross_hosts():
    script = str(pathlib.Path(__file__).with_name("kernel_on_hosts.py"))
    with Job(*RUN, "--hosts", "2", "--", sys.executable, script) as job:
        assert job.succeed() == [{"host": host, "right": [True] * 8} for host in range(2)]
