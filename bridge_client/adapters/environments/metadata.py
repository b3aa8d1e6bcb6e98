"""What an environment's `metadata` tells: its signals, its period, and how it renders."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

from bridge_client.adapters.environments.making import make_env
from bridge_client.adapters.environments.spaces import is_space
from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import SIDES

_PICTURES = "rgb_array"
_USUAL_FRAMES_PER_S = 30


def declared_signals(env: Any) -> dict[str, Any]:
    """The arguments of `connect` besides the spaces."""
    metadata, core = _metadata(env), getattr(env, "unwrapped", env)
    declared = {"period_s": metadata.get("period_s")}
    for side in SIDES:
        own, outer = (getattr(each, f"{side}_space", None) for each in (core, env))
        # A wrapper passes the metadata on, even if it changes what the numbers are.
        inherited = core is not env and _signals(metadata, side) is _signals(_metadata(core), side)
        if not (inherited and is_space(own) and own != outer):
            declared[f"{side}_signals"] = _signals(metadata, side)
    return declared


def make_to_render(name: str, arguments: Mapping[str, Any]) -> Any:
    """The first copy, made to give pictures."""
    with contextlib.suppress(InvalidData):  # Any other fault than this keyword comes again below.
        return make_env(name, {"render_mode": _PICTURES, **arguments})
    env = make_env(name, arguments)
    # A function that takes no such keyword may still have made an environment that heeds it.
    core = getattr(env, "unwrapped", env)
    if _PICTURES in _metadata(env).get("render_modes", ()) and not getattr(core, "render_mode", 0):
        with contextlib.suppress(AttributeError):
            core.render_mode = _PICTURES
    return env


def render(env: Any) -> Any:
    picture, method = None, getattr(env, "render", None)
    with contextlib.suppress(NotImplementedError):
        if method is not None:
            # Gym and SB3 take the mode here.
            takes_mode = "mode" in inspect.signature(method).parameters
            picture = method(mode=_PICTURES) if takes_mode else method()
    # A vector gives one for each copy, and the mode rgb_array_list those since the last call.
    if isinstance(picture, tuple | list) and picture:
        picture = picture[0 if isinstance(picture, tuple) else -1]
    if picture is None:
        raise InvalidData(
            f"--video: {type(getattr(env, 'unwrapped', env)).__name__}.render() gives no picture. "
            f'It must return one if it is made with render_mode="{_PICTURES}".'
        )
    return picture


def frames_per_s(env: Any) -> float:
    metadata = _metadata(env)
    if period_s := metadata.get("period_s"):
        return 1 / period_s
    return float(metadata.get("render_fps") or _USUAL_FRAMES_PER_S)


def _metadata(env: Any) -> Mapping[str, Any]:
    metadata = getattr(env, "metadata", None)
    return metadata if isinstance(metadata, Mapping) else {}


def _signals(metadata: Mapping[str, Any], side: str) -> Any:
    return metadata.get(f"{side}_signals")
