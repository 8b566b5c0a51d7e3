"""Tells PyTorch/XLA of the chips that it looks for on the PCI bus, and keeps PyTorch's store off the network."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from simtpu_hooks import vm
from simtpu_hooks.patching import after_import, wrap

LOOPBACK = "127.0.0.1"
STORE_PARAMETERS = (
    "host_name port world_size is_master timeout wait_for_workers multi_tenant master_listen_fd use_libuv"
)
# By port, the socket of each server that further stores of this process may join.
SHARED_SERVERS: dict[int, tuple[int, os.stat_result]] = {}


@functools.cache
def install() -> None:
    after_import("torch_xla._internal.tpu", count_chips)
    after_import("torch.distributed", hook_store)


def count_chips(tpu: Any) -> None:
    wrap(tpu, "num_available_chips", lambda count: vm.chip_count() or count())


def hook_store(distributed: Any) -> None:
    if distributed.is_available():
        wrap(distributed.TCPStore, "__init__", open_narrowly)


def open_narrowly(initialize: Callable[..., None], store: Any, *given: Any, **options: Any) -> None:
    """The store asks for no secret, and its server listens on every interface, whichever host it is told."""
    import socket

    options |= zip(STORE_PARAMETERS.split(), given, strict=False)
    host = str(options.get("host_name"))
    is_here = host in ("localhost", LOOPBACK) or host.partition(".")[0] == socket.gethostname().partition(".")[0]
    if is_here and vm.is_loopback(vm.listen_address()) and options.get("master_listen_fd") is None:
        options["host_name"] = LOOPBACK
        if options.get("is_master") and not (options.get("multi_tenant") and is_serving(options["port"])):
            try:
                listener = socket.create_server((LOOPBACK, options["port"]))
            except OSError as error:
                # By this, `torchrun` learns that another process is the server.
                raise sys.modules["torch.distributed"].DistNetworkError(f"The store cannot listen: {error}") from None
            options["port"], options["master_listen_fd"] = listener.getsockname()[1], listener.detach()
            if options.get("multi_tenant"):
                SHARED_SERVERS[options["port"]] = options["master_listen_fd"], os.fstat(options["master_listen_fd"])
    initialize(store, **options)


def is_serving(port: int) -> bool:
    """A server may outlive the Python object of its store. It closes its socket as it ends."""
    try:
        descriptor, status = SHARED_SERVERS[port]
        return os.path.samestat(os.fstat(descriptor), status)
    except (KeyError, OSError):
        return False
