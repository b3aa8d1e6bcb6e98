"""Everything that the server changes for its whole process.

A process that is the server's own calls `tune_process` once, and the changes then stay. In anybody
else's they last for a `quiet` or `tuned` block, and those that cannot be undone are left out.
"""

import contextlib
import gc
import logging
import os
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
        self._made: dict[object, Iterator[None]] = {}

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        with self._lock:
            self._blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                while self._made and not (self._blocks or self.lasting):
                    next(self._made.popitem()[1], None)

    def make(self, change: Callable[..., Iterator[None]], *arguments: object) -> None:
        with self._lock:
            if (self._blocks or self.lasting) and change not in self._made:
                self._made[change] = change(*arguments)
                next(self._made[change])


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
def tuned(images: bool, seeded: bool = False) -> Iterator[None]:
    """For sampling and learning."""
    with quiet():
        _changes.make(_collect_rarely)
        if "OMP_NUM_THREADS" not in os.environ:
            # Small networks run faster on one thread, and the simulators need cores too.
            _changes.make(
                _limit_threads, max(len(os.sched_getaffinity(0)) // 2, 1) if images else 1
            )
        if seeded:
            _changes.make(_be_deterministic)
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


# Each change is made up to its `yield`, and undone after it.


def _disable_fork_support() -> Iterator[None]:
    with _keeping_variable(_FORK_SUPPORT):
        os.environ.setdefault(_FORK_SUPPORT, "0")
        yield


def _hide_noise() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return not any(phrase in record.getMessage() for phrase in _NOISE)

    former = list(warnings.filters)
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("ignore", category=category, module=r"ray\b")
    ours = [entry for entry in warnings.filters if entry not in former]
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).addFilter(is_news)
    yield
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).removeFilter(is_news)
    # catch_warnings would also remove the filters that others have added meanwhile.
    vars(warnings)["filters"][:] = [entry for entry in warnings.filters if entry not in ours]


def _collect_rarely() -> Iterator[None]:
    if _changes.lasting:
        gc.freeze()  # Each full collection would walk all of Ray's and torch's objects.
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    yield
    gc.set_threshold(young, *older)


def _limit_threads(count: int) -> Iterator[None]:
    import torch

    former = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(former)


def _be_deterministic() -> Iterator[None]:
    """As RLlib's `set_torch_seed` does, which would leave it so for good."""
    import torch

    switch = torch._C._set_deterministic_algorithms  # The public one imports torch's compiler.
    strict = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    cudnn = torch.backends.cudnn
    former = cudnn.deterministic, cudnn.benchmark
    with _keeping_variable("CUBLAS_WORKSPACE_CONFIG"):
        if torch.version.cuda is None:
            switch(True)
        else:
            os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        cudnn.deterministic, cudnn.benchmark = True, False
        yield
    switch(strict, warn_only=warn_only)
    cudnn.deterministic, cudnn.benchmark = former


def _shorten_switch_interval() -> Iterator[None]:
    former = sys.getswitchinterval()
    sys.setswitchinterval(min(former, _SWITCH_INTERVAL_S))
    yield
    sys.setswitchinterval(former)


@contextlib.contextmanager
def _keeping_variable(name: str) -> Iterator[None]:
    former = os.environ.get(name)
    yield
    os.environ.pop(name, None)
    if former is not None:
        os.environ[name] = former
