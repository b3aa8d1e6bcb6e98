"""Several learners, and GPUs: RLlib does the work, and would wait for ever for what is missing."""

import math
from typing import Any

import ray
import torch

from bridge_server.errors import SettingError
from bridge_server.rllib import cluster
from bridge_server.rllib.algorithms.family import Family

SETTINGS = ("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "local_gpu_idx")


def most_learners(family: Family) -> float:
    if not family.runners:
        return 0
    # Torch's data parallelism takes one backward pass for each forward pass.
    return 1 if family.continuous else math.inf


def check_learners(config: Any, family: Family) -> None:
    for name in SETTINGS:
        value, whole = getattr(config, name), name in ("num_learners", "local_gpu_idx")
        number = type(value) is int or (type(value) is float and not whole)
        if not (number and 0 <= value < math.inf) and (name, value) != (SETTINGS[1], "auto"):
            kind = "a whole number" if whole else "a number"
            raise SettingError(name, f"expected {kind} from 0, got {value!r}.")
    if config.num_learners > most_learners(family):
        reason = "has several losses, so it takes only one learner"
        if not family.runners:
            reason = "must sample and learn in one process"
        raise SettingError("num_learners", f"{family.name} {reason}.")


def learner_cpus(config: Any) -> float:
    each = config.num_cpus_per_learner
    return config.num_learners * (int(not config.num_gpus_per_learner) if each == "auto" else each)


def make_room(config: Any, ray_address: str | None) -> None:
    """Readies Ray for remote learners, and refuses what this machine can never give."""
    gpus = config.num_gpus_per_learner
    if not config.num_learners:
        if gpus and config.local_gpu_idx >= torch.cuda.device_count():
            raise SettingError(
                "num_gpus_per_learner",
                f"the learner needs GPU {config.local_gpu_idx}, and torch finds "
                f"{torch.cuda.device_count()} GPUs. Set it to 0, or install a torch with CUDA.",
            )
        return
    cluster.reach_ray(ray_address, learner_cpus(config))
    for kind, needed in {"CPU": learner_cpus(config), "GPU": config.num_learners * gpus}.items():
        # A cluster may grow, and Ray says what it waits for.
        if needed > (found := ray.cluster_resources().get(kind, 0)) and cluster.is_own():
            raise SettingError(
                "num_gpus_per_learner" if kind == "GPU" else "num_learners",
                f"the learners need {needed:g} {kind}s in all, and Ray has {found:g} here.",
            )
