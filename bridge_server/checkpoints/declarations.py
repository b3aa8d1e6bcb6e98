"""A simulator's spaces, signals and period as JSON that people can read."""

import math
import re
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import SIDES, SOLE_ROLE, Declaration, Role
from bridge_client.wire.limits import INT32_MAX, Limits
from bridge_client.wire.signals import nest_signals
from bridge_server.errors import CheckpointError

MAX_VALUE_BYTES = 2**27
# The run that wrote the checkpoint may have raised them.
_NO_LIMITS = Limits(message_bytes=INT32_MAX, space_depth=INT32_MAX, space_leaves=INT32_MAX)
_UNSOUND = (
    *(AssertionError, AttributeError, InvalidData, KeyError),
    *(OverflowError, RecursionError, TypeError, ValueError),
)


def declaration_to_json(declaration: Declaration) -> dict[str, Any]:
    state_space = declaration.state_space
    data: dict[str, Any] = {
        "multi_agent": declaration.multi_agent,
        "roles": {
            name: {
                "observation_space": _space_to_json(role.observation_space),
                "action_space": _space_to_json(role.action_space),
            }
            for name, role in declaration.roles.items()
        },
        "state_space": None if state_space is None else _space_to_json(state_space),
    }
    for (role, side), signals in declaration.signals.items():
        space = declaration.roles[role][SIDES.index(side)]
        data["roles"][role][f"{side}_signals"] = nest_signals(space, signals)
    if declaration.period_s is not None:
        data["period_s"] = declaration.period_s
    return data


def declaration_from_json(data: dict[str, Any]) -> Declaration:
    try:
        read = _SpaceReader().read
        roles = {
            name: Role(read(role["observation_space"]), read(role["action_space"]))
            for name, role in data["roles"].items()
        }
        state = data["state_space"]
        state_space = None if state is None else read(state)
        declaration = Declaration(roles, bool(data["multi_agent"]), state_space)
        observed, commanded = (_signals_from_json(data, f"{side}_signals") for side in SIDES)
        declaration = declaration.with_signals(observed, commanded, data.get("period_s"))
        # What no client could have declared is damage too.
        Declaration.from_hello(declaration.to_hello(), _NO_LIMITS)
    except _UNSOUND as error:
        raise CheckpointError(f"The checkpoint's spaces cannot be read: {error!r:.300}.") from None
    return declaration


def _signals_from_json(data: dict[str, Any], key: str) -> Any:
    by_role = {name: role.get(key) for name, role in data["roles"].items()}
    return by_role if data["multi_agent"] else by_role.get(SOLE_ROLE)


def _space_to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        children = {key: _space_to_json(child) for key, child in space.spaces.items()}
        return {"type": "Dict", "spaces": children}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [_space_to_json(child) for child in space.spaces]}
    if isinstance(space, spaces.Box):
        return {
            "type": "Box",
            "dtype": np.dtype(space.dtype).name,
            "shape": list(space.shape),
            "low": _bound_to_json(space.low),
            "high": _bound_to_json(space.high),
        }
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
    raise CheckpointError(f"A checkpoint cannot hold the space {space}.")


class _SpaceReader:
    """Its spaces share one limit on their size, since a short shape can ask for huge bounds."""

    def __init__(self) -> None:
        self._bytes = 0

    def read(self, data: dict[str, Any]) -> spaces.Space:
        match data["type"]:
            case "Dict":
                # From pairs, because Gymnasium sorts the keys of a dict.
                return spaces.Dict([(key, self.read(own)) for key, own in data["spaces"].items()])
            case "Tuple":
                return spaces.Tuple([self.read(child) for child in data["spaces"]])
            case "Box":
                return self._box(data)
            case "Discrete":
                return spaces.Discrete(data["n"], start=data["start"])
            case "MultiDiscrete":
                return spaces.MultiDiscrete(data["nvec"], start=data["start"])
            case "MultiBinary":
                shape = self._shape(data["shape"], 1)
                return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        raise ValueError(f"unknown type {data['type']!r}")

    def _box(self, data: dict[str, Any]) -> spaces.Box:
        if not re.fullmatch(r"bool|(u?int|float)\d\d?", data["dtype"]):
            raise ValueError(f"unknown dtype {data['dtype']!r}")
        dtype = np.dtype(data["dtype"])
        shape = self._shape(data["shape"], dtype.itemsize)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Gymnasium remarks on equal bounds.
            low, high = (_bound_from_json(data[key], shape, dtype) for key in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)

    def _shape(self, sizes: list[int], itemsize: int) -> tuple[int, ...]:
        if len(sizes) > 64 or not all(type(size) is int and size > 0 for size in sizes):
            raise ValueError(f"{sizes} is no shape")
        self._bytes += math.prod(sizes) * itemsize
        if self._bytes > MAX_VALUE_BYTES:
            raise ValueError(
                f"one value of each takes {self._bytes:,} bytes, over {MAX_VALUE_BYTES:,}"
            )
        return tuple(sizes)


def _bound_to_json(bound: np.ndarray) -> Any:
    """The smallest nested list that broadcasts to the bound."""
    for axis in range(bound.ndim):
        first = bound.take([0], axis)
        if (bound == first).all():
            bound = first
    while bound.ndim and len(bound) == 1:
        bound = bound.reshape(bound.shape[1:])
    if bound.dtype.kind != "f":
        return bound.tolist()
    return np.array([_float_to_json(x) for x in bound.flat], object).reshape(bound.shape).tolist()


def _float_to_json(number: np.floating) -> float | str:
    if np.isinf(number):
        return str(float(number))
    short = float(str(number))  # 4.8 rather than 4.800000190734863
    return short if type(number)(short) == number else float(number)


def _bound_from_json(data: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.array(data, object).astype(dtype), shape).copy()
