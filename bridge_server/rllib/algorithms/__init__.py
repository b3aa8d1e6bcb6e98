"""The algorithms that can be chosen by name."""

import importlib

from bridge_server import settings
from bridge_server.rllib.algorithms.family import Family

# Each of these files has a list, FAMILIES. To add an algorithm, name its file here.
_FILES = ("stock", "qmix", "pg", "td3", "maddpg", "es", "maml", "offline")

FAMILIES: dict[str, Family] = {}


def register(family: Family) -> None:
    for name, setting in family.settings.items():
        settings.declare(name, setting.kind)
    FAMILIES[family.name] = family


def family_of(algorithm: type) -> Family:
    """The family of an algorithm's nearest known ancestor, or a bare one."""
    known = {family.algorithm: family for family in FAMILIES.values()}
    nearest = next((known[kind] for kind in algorithm.__mro__ if kind in known), None)
    return nearest or Family(algorithm.__name__, algorithm)


for _file in _FILES:
    for _family in importlib.import_module(f"{__name__}.{_file}").FAMILIES:
        register(_family)
