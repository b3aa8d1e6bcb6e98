"""Starts a local Ray or joins a cluster, for those who need one."""

import contextlib
import logging
import math
import os
import secrets
import signal
import socket
import threading
from typing import Any

import ray

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.transport.channel import split_address
from bridge_server.errors import ConfigError
from bridge_server.rllib.compat import ray_processes
from bridge_server.transport.security import is_loopback

logger = logging.getLogger(__name__)

_DIAL_S = 10.0
_START_TRIES = 3
# The address that each Ray was started or joined with here, by its node; "local" for our own.
_ADDRESSES: dict[str, str] = {}


def ensure_ray(**options: Any) -> None:
    """Starts Ray on loopback, unless this process has a Ray already. `options` go to ray.init."""
    if ray.is_initialized():
        return
    defaults: dict[str, Any] = {"logging_level": logging.ERROR}
    is_local = options.get("address", os.environ.get("RAY_ADDRESS", "local")) == "local"
    if "RAY_ADDRESS" not in os.environ or is_local:
        # Ray guards its ports with a token, and would save one of its own making in ~/.ray.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # Without "local", Ray joins whatever cluster was last started on this machine.
        defaults |= {"address": "local", "include_dashboard": False}
    # Ray installs a handler that exits at once, before a checkpoint could be written.
    ours = signal.getsignal(signal.SIGTERM)
    if is_local:
        ray_processes.stay_on_loopback()
    try:
        with ray_processes.in_own_process_group() if is_local else contextlib.nullcontext():
            ray.init(**defaults | options)
    finally:
        if callable(ours) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)
    _ADDRESSES[_node()] = (defaults | options).get("address", "")


def reach_ray(address: str | None, cpus: float = 0) -> None:
    """Joins the cluster at `address`. Without one, it starts a Ray that has room for `cpus`."""
    if ray.is_initialized():
        if address is not None and is_own():
            raise ConfigError(
                f"--ray-address {address}: this process has started a Ray of its own. "
                "Call ray.shutdown() first."
            )
    elif address is None and "RAY_ADDRESS" not in os.environ:
        _start_own(cpus)
    else:
        _join(address or os.environ["RAY_ADDRESS"])


def is_own() -> bool:
    """Whether this process's Ray is one that it started for itself."""
    return _ADDRESSES.get(_node()) == "local"


def is_on_loopback() -> bool:
    """Whether this process has a Ray that no other machine is part of, whoever started it."""
    nodes = ray.nodes() if ray.is_initialized() else []
    return bool(nodes) and all(is_loopback(node["NodeManagerAddress"]) for node in nodes)


def _node() -> str:
    return ray.get_runtime_context().get_node_id()


def _start_own(cpus: float) -> None:
    for tries_left in reversed(range(_START_TRIES)):
        try:
            # Ray starts an idle process for each CPU that it is told of.
            return ensure_ray(num_cpus=max(math.ceil(cpus), 2))
        except Exception as error:
            # Its deadline is fixed, and a busy machine misses it. The error has no class.
            if "timed out during startup" not in str(error):
                raise
            if not tries_left:
                raise BridgeError(
                    f"Ray timed out as it started, {_START_TRIES} times. Is the machine overloaded?"
                ) from None
            logger.warning("Ray timed out as it started. Trying again.")


def _join(address: str) -> None:
    try:
        if address not in ("auto", "local"):
            host, port = split_address(address, "--ray-address")
            # Ray would keep trying for minutes.
            socket.create_connection((host.strip("[]"), port), _DIAL_S).close()
        ensure_ray(address=address)
    except InvalidData:
        raise ConfigError(
            f'--ray-address: expected HOST:PORT of the cluster\'s head, or auto; got "{address}".'
        ) from None
    except (OSError, RuntimeError) as error:
        raise ConfigError(
            f"--ray-address: cannot join a Ray cluster at {address}: {str(error).rstrip('.')}. "
            "Run `ray start` on this machine first, as the head or as a node."
        ) from None
