"""Looks through an environment's wrappers."""

from collections.abc import Callable, Iterator
from typing import Any

# Where Gymnasium and Gym, SB3, and PettingZoo's conversion keep what they wrap.
_INNER = ("env", "venv", "aec_env")


def layers(env: Any) -> Iterator[Any]:
    """The environment, and each one that it wraps, from the outside in."""
    while env is not None:
        yield env
        # One that only uses another environment is its own `unwrapped`.
        own = getattr(env, "__dict__", {}) if getattr(env, "unwrapped", env) is not env else {}
        env = next((own[name] for name in _INNER if name in own), None)


def has_class(thing: Any, name: str) -> bool:
    """`isinstance`, for the classes of libraries that may not be installed."""
    return any(base.__name__ == name for base in type(thing).__mro__)


def mask_method(env: Any) -> Callable[..., Any] | None:
    """Its `action_masks`, which Gymnasium's wrappers do not pass on."""
    owner = next((layer for layer in layers(env) if has_own(layer, "action_masks")), None)
    if owner is None:
        return None
    return owner.action_masks if callable(owner.action_masks) else lambda: owner.action_masks


def state_owner(env: Any) -> Any:
    """The layer that has both `state_space` and `state()`, if any. Many have one by chance."""
    for layer in layers(env):
        if has_own(layer, "state_space") and callable(getattr(type(layer), "state", None)):
            return layer
    return None


def has_own(layer: Any, name: str) -> bool:
    """Unlike `hasattr`, it does not ask the wrapped environment."""
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)
