"""Starts a local Ray or joins a cluster, for those who need one, and keeps RLlib quiet."""

import contextlib
import functools
import gc
import logging
import math
import os
import secrets
import signal
import socket
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import ray
import torch

from bridge_client.allocator import keep_freed_memory
from bridge_client.errors import BridgeError, InvalidData
from bridge_client.transport.channel import split_address
from bridge_client.wire.declaration import Role
from bridge_client.wire.spaces import walk
from bridge_server.errors import ConfigError
from bridge_server.policy.observations import is_image
from bridge_server.rllib.compat import internals

logger = logging.getLogger(__name__)

# RLlib says these of every run on its new API stack, whatever the user does.
_NOISE = ("DeprecationWarning", "on the new API stack", "Install gputil", "Trainable.setup took")
_NOISY_LOGGERS = (
    "ray._common.deprecation",
    "ray.rllib.algorithms.algorithm_config",
    "ray.rllib.algorithms.sac.sac",
    "ray.tune.trainable.trainable",
)
_DIAL_S = 10.0
_START_TRIES = 3
# The address that each Ray was started or joined with here, by its node; "local" for our own.
_ADDRESSES: dict[str, str] = {}


def _is_news(record: logging.LogRecord) -> bool:
    return not any(phrase in record.getMessage() for phrase in _NOISE)


def silence_rllib() -> None:
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).addFilter(_is_news)
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("ignore", category=category, module=r"ray\b")


def ensure_ray(**options: Any) -> None:
    """Starts Ray on loopback, unless this process has a Ray already. `options` go to ray.init."""
    silence_rllib()
    if ray.is_initialized():
        return
    defaults: dict[str, Any] = {"logging_level": logging.ERROR}
    if "RAY_ADDRESS" not in os.environ:
        # Ray guards its ports with a token, and would save one of its own making in ~/.ray.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # Without "local", Ray joins whatever cluster was last started on this machine.
        defaults |= {"address": "local", "include_dashboard": False}
    with _keeping_sigterm():
        ray.init(**defaults | options)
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


def tune_process(roles: Iterable[Role]) -> None:
    """Sets up a process that is about to answer simulators with these spaces."""
    _calm_collector()
    images = any(is_image(leaf) for role in roles for _, leaf in walk(role.observation_space))
    if images:
        keep_freed_memory()
    if "OMP_NUM_THREADS" not in os.environ:
        # Small networks run faster on one thread, and the simulators need cores too.
        torch.set_num_threads(max(len(os.sched_getaffinity(0)) // 2, 1) if images else 1)


@functools.cache
def _calm_collector() -> None:
    # Each full collection would walk all of Ray's and torch's objects, and stall every step.
    gc.freeze()
    # A batch's rows live until it is cut, so frequent collections walk them for nothing.
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, 20_000), *older)


def _node() -> str:
    return ray.get_runtime_context().get_node_id()


def _start_own(cpus: float) -> None:
    for tries_left in reversed(range(_START_TRIES)):
        try:
            with internals.ray_in_own_sessions():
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


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray installs a handler that exits at once, before a checkpoint could be written."""
    ours = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(ours) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)
