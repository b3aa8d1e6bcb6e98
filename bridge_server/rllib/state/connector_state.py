"""The state of a user's connectors, as JSON and tensors."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from ray.rllib.connectors.env_to_module import MeanStdFilter

from bridge_server.errors import CheckpointError
from bridge_server.rllib.acting.pipeline_actor import Pipelines
from bridge_server.rllib.compat import internals, introspection

# Our names for the parts of RLlib's running statistics.
_STATISTICS = {"count": "num_pushes", "mean": "mean_array", "squares": "sum_sq_diff_array"}


def save(pipelines: Pipelines, policy: str, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Returns the state of each connector that has one, and adds its arrays to `tensors`."""
    states = {}
    for place, connector in places(pipelines):
        state: Any = connector.get_state()
        if isinstance(connector, MeanStdFilter):
            # Its own state would be read back by unpickling.
            state = [
                {ours: getattr(stat, theirs) for ours, theirs in _STATISTICS.items()}
                for stat in internals.running_stats(connector)
            ]
        if state:
            states[place] = _encode(state, f"{policy}/{place}", tensors)
    return states


def load(
    pipelines: Pipelines, states: Mapping[str, Any], tensors: Mapping[str, np.ndarray]
) -> None:
    connectors = dict(places(pipelines))
    for place, encoded in states.items():
        state, connector = _decode(encoded, tensors), connectors.get(place)
        is_filter = isinstance(connector, MeanStdFilter)
        if connector is None or is_filter != isinstance(state, list):
            raise CheckpointError(f"The config's connector {place} is not the one of the training.")
        if not is_filter:
            connector.set_state(state)
            continue
        for stat, saved in zip(internals.running_stats(connector), state, strict=True):
            for ours, theirs in _STATISTICS.items():
                setattr(stat, theirs, saved[ours])


def places(pipelines: Pipelines) -> Iterator[tuple[str, Any]]:
    def walk(connector: Any, place: str) -> Iterator[tuple[str, Any]]:
        if (connectors := introspection.inner_connectors(connector)) is None:
            yield place, connector
        for index, inner in enumerate(connectors or ()):
            yield from walk(inner, f"{place}/{index}")

    yield from walk(pipelines.to_module, "env_to_module")
    yield from walk(pipelines.to_env, "module_to_env")


def _encode(value: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, f"{name}/{index}", tensors) for index, item in enumerate(items)]

    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"mapping": each([key, item] for key, item in value.items())}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensors[name] = value.copy()
        return {"tensor": name}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    raise CheckpointError(
        f"The state of the connector {name} holds a {type(value).__name__}. A checkpoint can hold "
        "only numbers, text, numeric arrays, and lists, tuples and mappings of them."
    )


def _decode(value: Any, tensors: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "float":
        return float(content)
    return (tuple if kind == "tuple" else dict)(_decode(content, tensors))
