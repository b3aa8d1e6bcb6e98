"""The algorithms that can be chosen by name."""

import importlib

from bridge_server.config import settings
from bridge_server.rllib.algorithms.spec import AlgorithmSpec

# Each of these files has a list, SPECS. To add an algorithm, name its file here.
_FILES = ("stock", "qmix", "pg", "td3", "maddpg", "es", "maml", "offline")

SPECS: dict[str, AlgorithmSpec] = {}


def register(spec: AlgorithmSpec) -> None:
    for name, setting in spec.settings.items():
        settings.declare(name, setting.kind)
    SPECS[spec.name] = spec


def spec_of(algorithm: type) -> AlgorithmSpec:
    """The spec of an algorithm's nearest known ancestor, or a bare one."""
    known = {spec.algorithm: spec for spec in SPECS.values()}
    nearest = next((known[kind] for kind in algorithm.__mro__ if kind in known), None)
    return nearest or AlgorithmSpec(algorithm.__name__, algorithm)


for _file in _FILES:
    for _spec in importlib.import_module(f"{__name__}.{_file}").SPECS:
        register(_spec)
