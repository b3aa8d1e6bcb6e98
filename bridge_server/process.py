"""Everything that the server changes for its whole process.

A process that is the server's own calls `tune_process` once, and the changes then stay. In anybody
else's they last for a `quiet` or `tuned` block, and those that cannot be undone are left out.
"""

import contextlib
import functools
import gc
import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from bridge_client.allocator import keep_freed_memory

# RLlib says these of every run on its new API stack, whatever the user does.
_NOISE = ("DeprecationWarning", "on the new API stack", "Install gputil", "Trainable.setup took")
_NOISY_LOGGERS = (
    "ray._common.deprecation",
    "ray.rllib.algorithms.algorithm_config",
    "ray.rllib.algorithms.sac.sac",
    "ray.tune.trainable.trainable",
)
_NOISY_MODULES = re.compile(r"ray\b")
# A batch's rows live until it is cut, so frequent collections would walk them for nothing.
_YOUNG_OBJECTS = 20_000
# By default the learner's Python code keeps the gateway's thread waiting for 5 ms at each turn.
_SWITCH_INTERVAL_S = 0.0002
_NO_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT", "0"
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
        self._undo: dict[str, Callable[[], object]] = {}

    def __enter__(self) -> None:
        with self._lock:
            self._blocks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            while self._undo and not (self._blocks or self.lasting):
                self._undo.popitem()[1]()

    def make(self, name: str, write: Callable[[Any], object], value: Any, former: Any) -> None:
        with self._lock:
            if (self._blocks or self.lasting) and name not in self._undo:
                write(value)
                self._undo[name] = lambda: write(former)


_changes = _Changes()


def tune_process() -> None:
    """Lets the bridge tune this process for good, as `bridge-server` does its own."""
    _changes.lasting = True
    _default_variable(*_NO_FORK_SUPPORT)
    _changes.make("noise", _hide_noise, True, False)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides the warnings that RLlib gives of every run."""
    with _changes:
        _changes.make("noise", _hide_noise, True, False)
        yield


@contextlib.contextmanager
def tuned(images: bool, seeded: bool = False, large: bool = False) -> Iterator[None]:
    """For sampling and learning. `large` updates gain from more threads, as images do."""
    import torch

    with quiet():
        young = gc.get_threshold()[0]
        _changes.make("collector", gc.set_threshold, young and max(young, _YOUNG_OBJECTS), young)
        if "OMP_NUM_THREADS" not in os.environ:
            # Small networks run faster on one thread, and the simulators need cores too.
            threads = max(len(os.sched_getaffinity(0)) // 2, 1) if images or large else 1
            _changes.make("threads", torch.set_num_threads, threads, torch.get_num_threads())
            for blas in _blas_libraries():
                _changes.make(blas.filepath, blas.set_num_threads, threads, blas.num_threads)
        if seeded:
            _be_deterministic(torch)
        if _changes.lasting:
            # Each full collection would walk all of Ray's and torch's objects.
            _changes.make("frozen", lambda _: gc.freeze(), True, False)
            if images:
                _changes.make("allocator", lambda _: keep_freed_memory(), True, False)
        yield


def switch_threads_quickly() -> None:
    """For clients with a deadline."""
    former = sys.getswitchinterval()
    _changes.make("switching", sys.setswitchinterval, min(former, _SWITCH_INTERVAL_S), former)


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
    with _changes:
        _default_variable(*_NO_FORK_SUPPORT)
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


@functools.cache
def _blas_libraries() -> list[Any]:
    """numpy's is among them, and would take every core for PPO's small products."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _default_variable(name: str, value: str) -> None:
    def write(text: str | None) -> None:
        if text is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = text

    if name not in os.environ:
        _changes.make(name, write, value, None)


def _is_news(record: logging.LogRecord) -> bool:
    return not any(phrase in record.getMessage() for phrase in _NOISE)


def _hide_noise(hidden: bool) -> None:
    for logger in map(logging.getLogger, _NOISY_LOGGERS):
        (logger.addFilter if hidden else logger.removeFilter)(_is_news)
    # catch_warnings would also remove the filters that others have added meanwhile.
    filters: Any = warnings.filters
    ours = [
        ("ignore", None, kind, _NOISY_MODULES, 0) for kind in (DeprecationWarning, FutureWarning)
    ]
    filters[:] = ours + filters if hidden else [entry for entry in filters if entry not in ours]


def _be_deterministic(torch: Any) -> None:
    """As RLlib's `set_torch_seed` does, which would leave it so for good."""
    if torch.version.cuda is not None:
        _default_variable("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    elif not torch.are_deterministic_algorithms_enabled():
        # The public switch imports torch's compiler.
        _changes.make("algorithms", torch._C._set_deterministic_algorithms, True, False)
    for name, value in (("deterministic", True), ("benchmark", False)):
        write = functools.partial(setattr, torch.backends.cudnn, name)
        _changes.make(name, write, value, getattr(torch.backends.cudnn, name))
