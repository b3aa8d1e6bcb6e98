"""Trains RLlib on simulators that dial in. See `Trainer` and `BridgeEnv`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridge_server.envs.parallel import BridgeParallelEnv
    from bridge_server.envs.single import BridgeEnv
    from bridge_server.envs.vector import BridgeVectorEnv
    from bridge_server.errors import (
        CheckpointError,
        ConfigError,
        ListenError,
        SimulatorFailed,
        TrainingDiverged,
    )
    from bridge_server.evaluation.comparison import evaluate
    from bridge_server.process import tune_process
    from bridge_server.rllib.state.saved_policy import load_policy
    from bridge_server.training.trainer import Trainer
    from bridge_server.tune.trainable import BridgeTrainable

__all__ = [
    "BridgeEnv",
    "BridgeParallelEnv",
    "BridgeTrainable",
    "BridgeVectorEnv",
    "CheckpointError",
    "ConfigError",
    "ListenError",
    "SimulatorFailed",
    "Trainer",
    "TrainingDiverged",
    "evaluate",
    "load_policy",
    "tune_process",
]

# Loaded on first use, so that the port can open before Ray and torch are imported.
_HOMES = {
    "BridgeEnv": "envs.single",
    "BridgeParallelEnv": "envs.parallel",
    "BridgeTrainable": "tune.trainable",
    "BridgeVectorEnv": "envs.vector",
    "Trainer": "training.trainer",
    "evaluate": "evaluation.comparison",
    "load_policy": "rllib.state.saved_policy",
    "tune_process": "process",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)
    except ModuleNotFoundError as error:
        extra = "pettingzoo" if error.name == "pettingzoo" else "server"
        raise ModuleNotFoundError(
            f"{name} needs the {extra} extra, rllib-bridge[{extra}] (missing: {error.name}). "
            f'In a clone of the project, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
