"""A simulator's spaces as JSON that people can read."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.wire.declaration import Declaration, Role
from bridge_server.errors import CheckpointError


def declaration_to_json(declaration: Declaration) -> dict[str, Any]:
    state_space = declaration.state_space
    return {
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


def declaration_from_json(data: dict[str, Any]) -> Declaration:
    try:
        roles = {
            name: Role(
                _space_from_json(role["observation_space"]), _space_from_json(role["action_space"])
            )
            for name, role in data["roles"].items()
        }
        state = data["state_space"]
        state_space = None if state is None else _space_from_json(state)
        return Declaration(roles, bool(data["multi_agent"]), state_space)
    except (
        AssertionError,
        AttributeError,
        KeyError,
        OverflowError,
        TypeError,
        ValueError,
    ) as error:
        raise CheckpointError(f"The checkpoint's spaces cannot be read: {error!r}.") from None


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


def _space_from_json(data: dict[str, Any]) -> spaces.Space:
    match data["type"]:
        case "Dict":
            # From pairs, because Gymnasium sorts the keys of a dict.
            return spaces.Dict([(k, _space_from_json(v)) for k, v in data["spaces"].items()])
        case "Tuple":
            return spaces.Tuple([_space_from_json(child) for child in data["spaces"]])
        case "Box":
            shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
            low, high = (_bound_from_json(data[key], shape, dtype) for key in ("low", "high"))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Gymnasium remarks on equal bounds.
                return spaces.Box(low, high, shape, dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            shape = tuple(data["shape"])
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise ValueError(f"unknown type {data['type']!r}")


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
