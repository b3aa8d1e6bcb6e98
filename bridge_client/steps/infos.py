"""Finds masks, statistics and JSON in what an environment gives."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire.values import encode_json, finite_number


def find_mask(observation: Any, info: Any) -> Any:
    """The action mask, from either of the places where environments put it."""
    if info and isinstance(info, Mapping) and "action_mask" in info:
        return info["action_mask"]
    # Most are arrays, for which the test for a Mapping is slow.
    if type(observation) is not np.ndarray and isinstance(observation, Mapping):
        return observation.get("action_mask")
    return None


def hit_time_limit(info: Any) -> bool:
    """Whether the info says, as Gym's and SB3's do, that `done` means only a time limit."""
    flag = info.get("TimeLimit.truncated") if isinstance(info, Mapping) else None
    return isinstance(flag, int | np.bool_ | np.integer) and bool(flag)


def json_part(info: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The entries of an environment's info that JSON can carry."""
    if not info:
        return None
    if _is_json(info):
        return dict(info)
    return {key: value for key, value in info.items() if _is_json({key: value})}


def find_stats(info: Mapping[str, Any]) -> dict[str, float]:
    """The numbers among `stats` in its last info, and `is_success` as `success`."""
    stats = dict(info["stats"]) if isinstance(info.get("stats"), Mapping) else {}
    if "is_success" in info:
        stats.setdefault("success", info["is_success"])
    # An environment may keep anything under these names, and was not written for us.
    numbers = {}
    for name, value in stats.items():
        with contextlib.suppress(InvalidData):
            numbers[str(name)] = finite_number(value, name)
    return numbers


def _is_json(info: Mapping[str, Any]) -> bool:
    try:
        encode_json(info, "info")
    except InvalidData:
        return False
    return True
