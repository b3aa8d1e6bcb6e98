"""The algorithms that can be chosen by name."""

from bridge_server.rllib.algorithms import qmix, stock
from bridge_server.rllib.algorithms.family import Family

FAMILIES = {family.name: family for family in [*stock.FAMILIES, qmix.FAMILY]}


def family_of(algorithm: type) -> Family:
    """The family of an algorithm's nearest known ancestor, or a bare one."""
    known = {family.algorithm: family for family in FAMILIES.values()}
    nearest = next((known[kind] for kind in algorithm.__mro__ if kind in known), None)
    return nearest or Family(algorithm.__name__, algorithm)
