"""Several learners, and GPUs: RLlib does the work, and would wait for ever for what is missing."""

import contextlib
import math
from collections.abc import Container
from typing import Any

import ray
import torch
from ray import cloudpickle

from bridge_server.errors import SettingError
from bridge_server.rllib.algorithms.spec import AlgorithmSpec
from bridge_server.rllib.compat import ray_processes
from bridge_server.rllib.setup import cluster

SETTINGS = ("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "local_gpu_idx")


def check_learners(config: Any, spec: AlgorithmSpec, given: Container[str]) -> None:
    """With no remote learner, what a user's own config holds for them does not matter."""
    for name in SETTINGS:
        if name not in given and not config.num_learners:
            continue
        value, whole = getattr(config, name), name in ("num_learners", "local_gpu_idx")
        number = type(value) is int or (type(value) is float and not whole)
        if not (number and 0 <= value < math.inf) and (name, value) != (SETTINGS[1], "auto"):
            kind = "a whole number" if whole else "a number"
            raise SettingError(name, f"expected {kind} from 0, got {value!r}.")
    if config.num_learners and not spec.runners:
        raise SettingError("num_learners", f"{spec.name} must sample and learn in one process.")
    # Torch's data parallelism takes one backward pass for each forward pass.
    if config.num_learners > 1 and spec.continuous:
        raise SettingError(
            "num_learners", f"{spec.name} has several losses, so it takes only one learner."
        )


def learner_cpus(config: Any) -> float:
    """What the remote learners reserve in all."""
    each = config.num_cpus_per_learner if config.num_learners else 0
    return config.num_learners * (int(not config.num_gpus_per_learner) if each == "auto" else each)


def starting_learners(config: Any) -> contextlib.AbstractContextManager[None]:
    """Within it, remote learners open their ports no wider than Ray has its own."""
    if config.num_learners and cluster.is_on_loopback():
        return ray_processes.learners_on_loopback()
    return contextlib.nullcontext()


def make_room(config: Any, ray_address: str | None, *, may_wait: bool) -> None:
    """Readies Ray for remote learners, and refuses what this machine can never give.

    Unless it `may_wait`, it also refuses what is not free just now.
    """
    gpus = config.num_gpus_per_learner
    if not config.num_learners:
        if gpus and config.local_gpu_idx >= torch.cuda.device_count():
            raise SettingError(
                "num_gpus_per_learner",
                f"the learner needs GPU {config.local_gpu_idx}, and torch finds "
                f"{torch.cuda.device_count()} GPUs. Set it to 0, or install a torch with CUDA.",
            )
        return
    try:
        cloudpickle.dumps(config)
    except Exception as error:  # Whatever the user's own objects raise.
        raise SettingError(
            "num_learners", f"the config is sent to each learner, and cannot be pickled: {error}."
        ) from None
    cluster.reach_ray(ray_address, learner_cpus(config))
    if may_wait and not cluster.is_own():
        return  # A cluster may grow, and Ray says what it waits for.
    found = ray.cluster_resources() if may_wait else ray.available_resources()
    needs = {"CPU": learner_cpus(config), "GPU": config.num_learners * gpus}
    for kind, each in (config.custom_resources_per_learner or {}).items():
        needs[kind] = config.num_learners * each
    for kind, needed in needs.items():
        if needed > found.get(kind, 0):
            raise SettingError(
                "num_gpus_per_learner" if kind == "GPU" else "num_learners",
                f"the learners need {needed:g} {kind}s in all, and Ray has {found.get(kind, 0):g}.",
            )
