"""The algorithms that can be chosen by name."""

import dataclasses
import importlib
from typing import Any

from bridge_server.config import settings
from bridge_server.rllib.algorithms.spec import AlgorithmSpec
from bridge_server.rllib.compat import introspection

# Each of these files has a list, SPECS. To add an algorithm, name its file here.
_FILES = (
    *("ppo", "impala", "appo", "dqn", "sac", "crossq", "multi_agent.qmix"),
    *("pg", "td3", "multi_agent.maddpg", "es", "maml", "offline"),
)

SPECS: dict[str, AlgorithmSpec] = {}


def register(spec: AlgorithmSpec) -> None:
    for name, setting in spec.settings.items():
        settings.declare(name, setting.kind)
    SPECS[spec.name] = spec


def spec_of(config: Any) -> AlgorithmSpec:
    """A class of the user's own gets the spec of its nearest known ancestor, or a bare one."""
    algorithm, known = config.algo_class, {spec.algorithm: spec for spec in SPECS.values()}
    if algorithm in known:
        return known[algorithm]
    bare = AlgorithmSpec(algorithm.__name__, algorithm)
    nearest = next((known[kind] for kind in algorithm.__mro__ if kind in known), bare)
    return dataclasses.replace(
        nearest, own_class=True, replays=introspection.has_replay_buffer(config)
    )


for _file in _FILES:
    for _spec in importlib.import_module(f"{__name__}.{_file}").SPECS:
        register(_spec)
