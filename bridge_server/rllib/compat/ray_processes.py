"""The private names by which a local Ray is kept on loopback, and ends with this process."""

import contextlib
import functools
import os
import subprocess
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from ray._private import ray_constants, services, worker


def stay_on_loopback() -> None:
    """Ray reads the variable as it is imported, here and in each process that it starts."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False


@contextlib.contextmanager
def in_own_process_group() -> Iterator[None]:
    """The processes that Ray starts meanwhile join a group that is killed when this one ends.

    Ray ties only its direct children to this process. And in our own group, a SIGTERM would end
    Ray under us before a checkpoint is written.
    """
    popen, group = services.ConsolePopen, _group_leader().pid

    def start(*arguments: Any, preexec_fn: Callable[[], None], **options: Any) -> Any:
        def prepare() -> None:
            os.setpgid(0, group)
            preexec_fn()

        return popen(*arguments, preexec_fn=prepare, **options)

    services.ConsolePopen = start
    try:
        yield
    except BaseException:  # Ray leaves running what a failed start had begun.
        _group_leader().communicate(b"\n")
        _group_leader.cache_clear()
        raise
    finally:
        services.ConsolePopen = popen


@functools.cache
def _group_leader() -> subprocess.Popen[bytes]:
    """Its input ends with this process, even after SIGKILL."""
    return subprocess.Popen(
        ["/bin/sh", "-c", "trap '' HUP; read line; kill -s KILL 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=os.setpgrp,
    )


@contextlib.contextmanager
def learners_on_loopback() -> Iterator[None]:
    """The learners that start meanwhile meet through a file: torch's store takes no address."""
    from ray.train.torch import config

    folder = worker.global_worker.node.get_session_dir_path()
    url = f"file://{folder}/learners-{uuid.uuid4().hex}"
    join = config._setup_torch_process_group
    config._setup_torch_process_group = lambda **options: _join_on_loopback(url, **options)
    try:
        yield
    finally:
        config._setup_torch_process_group = join


def _join_on_loopback(url: str, **options: Any) -> None:
    """Runs in each learner's process."""
    from ray.train.torch import config

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    config._setup_torch_process_group(**options | {"init_method": url})
