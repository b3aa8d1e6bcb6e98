"""The values beside observations and actions: rewards, statistics and JSON."""

import contextlib
import json
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData

# Learners work in float32.
FLOAT32_MAX = float(np.finfo(np.float32).max)
_SCALARS = (float, np.float32, np.integer)


def finite_number(value: Any, name: str) -> float:
    if type(value) is float and -FLOAT32_MAX <= value <= FLOAT32_MAX:
        return value
    if isinstance(value, _SCALARS) and abs(number := float(value)) <= FLOAT32_MAX:
        return number
    number = math.nan
    if not isinstance(value, str | bytes):
        with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
            number = float(np.asarray(value).item())
    if not math.isfinite(number):
        raise InvalidData(f"{name}: expected a finite number, got {reprlib.repr(value)}.")
    if abs(number) > FLOAT32_MAX:
        raise InvalidData(f"{name}: expected a number that fits float32, got {number}.")
    return number


def finite_numbers(values: Iterable[Any], name: str) -> list[float]:
    numbers = list(values)
    for number in numbers:
        if type(number) is not float or not abs(number) <= FLOAT32_MAX:
            return [finite_number(value, name) for value in numbers]
    return numbers


def checked_stats(stats: Any) -> dict[str, float]:
    if stats is None:
        return {}
    if not isinstance(stats, Mapping):
        raise InvalidData(f"stats: expected {{name: number}}, got {reprlib.repr(stats)}.")
    return {str(name): finite_number(value, f'stats["{name}"]') for name, value in stats.items()}


def encode_json(value: Any, name: str) -> str:
    """Returns a mapping as JSON, or nothing if it is empty. Arrays become lists."""
    if value is None:
        return ""
    if not isinstance(value, Mapping):
        raise InvalidData(f"{name}: expected a mapping, got {reprlib.repr(value)}.")
    try:
        return json.dumps(dict(value), default=_plain) if value else ""
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidData(f"{name}: expected JSON values; {error}.") from None


def decode_json(text: str, name: str) -> dict[str, Any]:
    if text in ("", "{}"):
        return {}
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InvalidData(f"{name}: expected a JSON object, got {reprlib.repr(text)}.")
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"got {reprlib.repr(value)}")
