"""Starts a local Ray for those who need one, such as Tune, and keeps RLlib quiet."""

import contextlib
import logging
import os
import secrets
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import ray
import torch

from bridge_client.wire.declaration import Role
from bridge_client.wire.spaces import walk
from bridge_server.observations import is_image

# RLlib says these of every run on its new API stack, whatever the user does.
_NOISE = ("DeprecationWarning", "on the new API stack", "Install gputil", "Trainable.setup took")
_NOISY_LOGGERS = (
    "ray._common.deprecation",
    "ray.rllib.algorithms.algorithm_config",
    "ray.rllib.algorithms.sac.sac",
    "ray.tune.trainable.trainable",
)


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


def limit_threads(roles: Iterable[Role]) -> None:
    """Small networks run faster on one thread, and the simulators need cores too."""
    if "OMP_NUM_THREADS" not in os.environ:
        leaves = (leaf for role in roles for _, leaf in walk(role.observation_space))
        half = max(len(os.sched_getaffinity(0)) // 2, 1)
        torch.set_num_threads(half if any(map(is_image, leaves)) else 1)


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray installs a handler that exits at once, before a checkpoint could be written."""
    ours = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(ours) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)
