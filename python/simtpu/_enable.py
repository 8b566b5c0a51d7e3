"""Makes the simulator this process's TPU."""

import json
import os
import subprocess
import sys
from typing import Literal

from simtpu._files import COMMAND, library_path

PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


def enable(
    topology: str | None = None,
    *,
    numerics: Literal["tpu", "ieee"] | None = None,
    hbm: str | int | None = None,
    dry: bool | None = None,
    report: str | os.PathLike[str] | None = None,
    faults: str | None = None,
) -> None:
    """Make the simulator the TPU of this process and of its children.

    Call it before JAX first uses a device, and before TensorFlow or PyTorch/XLA is imported. Each argument overrides
    its variable: `topology` is `SIMTPU_TOPOLOGY`, as in "v5e:2x4" or "v6e-4".

    Raises:
        ValueError: A setting is wrong. The message lists the right ones.
        RuntimeError: A framework has started on other devices or settings, and can no longer take these.
    """
    report = report and os.path.abspath(report)
    settings = {"topology": topology, "numerics": numerics, "hbm": hbm, "dry": dry, "report": report, "faults": faults}
    given = {name: str(value) for name, value in settings.items() if value is not None}
    # Naming a report again would begin it again.
    changed = {name: value for name, value in given.items() if os.environ.get(f"SIMTPU_{name.upper()}") != value}
    wanted = environment_of_run([f"--{name}={value}" for name, value in changed.items()])
    if started := started_framework():
        if wanted == os.environ and not jax_runs_elsewhere():
            return
        raise RuntimeError(
            f"it is too late to enable simtpu: {started}. Call simtpu.enable() at the top of the program, or start the"
            " program with `simtpu run`"
        )
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)
    # JAX reads these two variables as it is imported.
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_platforms", wanted["JAX_PLATFORMS"])
        jax.config.update("jax_platform_name", "")


def environment_of_run(flags: list[str]) -> dict[str, str]:
    """What `simtpu run` gives its command, so that settings and variables are known in one place."""
    command = [str(COMMAND), "run", "--library", library_path(), *flags, sys.executable, "-ISc", PRINT_ENVIRONMENT]
    done = subprocess.run(command, env=os.environ, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise ValueError(done.stderr.strip().removeprefix("simtpu: "))
    return json.loads(done.stdout)


def started_framework() -> str | None:
    """Says which framework has already looked for its devices."""
    if jax_has_started():
        return "JAX has already found its devices"
    imported = (name for name in ("tensorflow", "torch_xla") if name in sys.modules)
    return next((f"{name} has already been imported, which is when it looks for a TPU" for name in imported), None)


def jax_has_started() -> bool:
    # JAX has no public way to ask this that does not start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bridge is not None and bridge.backends_are_initialized()


def jax_runs_elsewhere() -> bool:
    return jax_has_started() and "simtpu" not in sys.modules["jax"].devices()[0].client.platform_version
