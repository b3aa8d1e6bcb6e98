"""Everything that the server changes for its whole process.

A process that is the server's own calls `tune_process` once, and the changes then stay. In anybody
else's they last for a `quiet` or `tuned` block, and those that cannot be undone are left out.
"""

import contextlib
import gc
import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator

from bridge_client.allocator import keep_freed_memory

# RLlib says these of every run on its new API stack, whatever the user does.
_NOISE = ("DeprecationWarning", "on the new API stack", "Install gputil", "Trainable.setup took")
_NOISY_LOGGERS = (
    "ray._common.deprecation",
    "ray.rllib.algorithms.algorithm_config",
    "ray.rllib.algorithms.sac.sac",
    "ray.tune.trainable.trainable",
)
_NOISY_WARNINGS = (DeprecationWarning, FutureWarning)
# A batch's rows live until it is cut, so frequent collections would walk them for nothing.
_YOUNG_OBJECTS = 20_000
# By default the learner's Python code keeps the gateway's thread waiting for 5 ms at each turn.
_SWITCH_INTERVAL_S = 0.0002
_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_SEARCH_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints tables even at `verbose=0`.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Changes:
    """Blocks nest, and overlap across threads. The last one to end undoes what they all did."""

    def __init__(self) -> None:
        self.lasting = False
        self._lock = threading.RLock()
        self._blocks = 0
        self._undo: dict[object, Callable[[], object]] = {}

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        with self._lock:
            self._blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                while self._undo and not (self._blocks or self.lasting):
                    self._undo.popitem()[1]()

    def make(self, change: Callable[[], Callable[[], object]]) -> None:
        """`change` returns its undoing."""
        with self._lock:
            if (self._blocks or self.lasting) and change not in self._undo:
                self._undo[change] = change()


_changes = _Changes()


def tune_process() -> None:
    """Lets the bridge tune this process for good, as `bridge-server` does its own."""
    _changes.lasting = True
    _changes.make(_disable_fork_support)
    _changes.make(_hide_noise)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides the warnings that RLlib gives of every run."""
    with _changes.block():
        _changes.make(_hide_noise)
        yield


@contextlib.contextmanager
def tuned(images: bool) -> Iterator[None]:
    """For sampling and learning."""
    with quiet():
        _changes.make(_collect_rarely)
        if "OMP_NUM_THREADS" not in os.environ:
            _changes.make(_use_half_the_cores if images else _use_one_core)
        if images and _changes.lasting:
            keep_freed_memory()
        yield


def switch_threads_quickly() -> None:
    """For clients with a deadline."""
    _changes.make(_shorten_switch_interval)


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """What a command makes in this block stays for good, so the collector need not walk it."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


@contextlib.contextmanager
def starting_grpc() -> Iterator[None]:
    """Ray starts its processes with fork and exec, which gRPC's fork handlers would stall.

    gRPC reads the variable once, when it is first used.
    """
    with _changes.block():
        _changes.make(_disable_fork_support)
        yield


def prepare_search() -> None:
    """For `bridge-server tune`, before it imports Ray."""
    os.environ.pop("RAY_ADDRESS", None)  # The trials need this machine's files and simulators.
    os.environ.update(_SEARCH_ENVIRONMENT)


def silence_search() -> None:
    """For `bridge-server tune`, once Ray runs. It reports failures itself, in fewer words."""
    for name in ("ray", "ray.tune", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "All-NaN")  # ASHA, before any episode has ended.


def _disable_fork_support() -> Callable[[], object]:
    if _FORK_SUPPORT in os.environ:
        return lambda: None
    os.environ[_FORK_SUPPORT] = "0"
    return lambda: os.environ.pop(_FORK_SUPPORT, None)


def _is_news(record: logging.LogRecord) -> bool:
    return not any(phrase in record.getMessage() for phrase in _NOISE)


def _hide_noise() -> Callable[[], object]:
    def undo() -> None:
        for name in _NOISY_LOGGERS:
            logging.getLogger(name).removeFilter(_is_news)
        # catch_warnings would also remove the filters that others have added meanwhile.
        warnings.filters[:] = [entry for entry in warnings.filters if entry[3] != rays]  # type: ignore[index]

    rays = re.compile(r"ray\b(?# hidden by bridge_server)")
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).addFilter(_is_news)
    for category in _NOISY_WARNINGS:
        warnings.filterwarnings("ignore", category=category, module=rays.pattern)
    return undo


def _collect_rarely() -> Callable[[], object]:
    if _changes.lasting:
        gc.freeze()  # Each full collection would walk all of Ray's and torch's objects.
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    return lambda: gc.set_threshold(young, *older)


def _use_one_core() -> Callable[[], object]:
    """Small networks run faster on one thread."""
    return _set_torch_threads(1)


def _use_half_the_cores() -> Callable[[], object]:
    """The simulators need cores too."""
    return _set_torch_threads(max(len(os.sched_getaffinity(0)) // 2, 1))


def _set_torch_threads(count: int) -> Callable[[], object]:
    import torch

    former = torch.get_num_threads()
    torch.set_num_threads(count)
    return lambda: torch.set_num_threads(former)


def _shorten_switch_interval() -> Callable[[], object]:
    former = sys.getswitchinterval()
    sys.setswitchinterval(min(former, _SWITCH_INTERVAL_S))
    return lambda: sys.setswitchinterval(former)
