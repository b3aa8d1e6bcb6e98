"""The calls of Gym before 0.26, and of environments that have left it only in part."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium import spaces

from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.environments.wrappers import has_class, layers
from bridge_client.errors import InvalidData
from bridge_client.steps.infos import hit_time_limit


def modernize(env: Any) -> None:
    """Has `reset` take `seed` and `options`, under however many wrappers.

    Gymnasium's wrappers also get the results that they expect. Gym's own go on getting Gym's.
    """
    stack = list(layers(env))
    for outer, layer in zip([None, *stack], stack, strict=False):
        if (reset := _with_keywords(layer, innermost=layer is stack[-1])) is not None:
            layer.reset = reset
            if isinstance(outer, gymnasium.Wrapper) and not has_class(layer, "MultiAgentEnv"):
                _give_new_results(layer)


def reset_result(result: Any, space: Any) -> tuple[Any, Any]:
    """The observation and the info, though Gym gave the observation alone."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return result, {}
    second = result[1]
    if not (isinstance(second, Mapping | None) or (isinstance(second, list) and not second)):
        return result, {}
    # An observation may itself be a pair that ends in a mapping.
    parts: Any = space.spaces if has_class(space, "Tuple") else ()
    if len(parts) == 2 and has_class(parts[1], "Dict") and set(second or ()) == set(parts[1]):
        return result, {}
    return result[0], second or {}


def step_result(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Five values, though Gym gave four."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise InvalidData(
            "step(): expected (observation, reward, terminated, truncated, info), or "
            f"(observation, reward, done, info); got {reprlib.repr(result)}."
        )
    if len(result) == 5:
        return tuple(result)
    observation, reward, done, info = result
    if isinstance(done, Mapping):
        # An agent's info may tell of the time limit, or the info as a whole.
        cut = {agent for agent in done if hit_time_limit(info) or _cut_short(info, agent)}
        if any(_cut_short(info, agent) for agent in info or ()):
            cut.add("__all__")
        terminated = {agent: flag and agent not in cut for agent, flag in done.items()}
        truncated = {agent: flag and agent in cut for agent, flag in done.items()}
        return observation, reward, terminated, truncated, info
    cut_short = bool(done) and hit_time_limit(info)
    return observation, reward, bool(done) and not cut_short, cut_short, info


def _cut_short(infos: Any, agent: Any) -> bool:
    return isinstance(infos, Mapping) and hit_time_limit(infos.get(agent))


def _with_keywords(layer: Any, *, innermost: bool) -> Callable[..., Any] | None:
    """None if the layer's `reset` is right as it is."""
    reset, name = layer.reset, type(layer).__name__
    try:
        parameters = inspect.signature(reset).parameters
    except (TypeError, ValueError):  # Compiled code need not have one.
        return None
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    seeders = [own for each in layers(layer) if callable(own := getattr(each, "seed", None))]
    takes_seed, takes_options = (takes_any or key in parameters for key in ("seed", "options"))
    # A wrapper passes **kwargs on. An environment for Gym may well ignore them.
    heeds_any = takes_any and (not innermost or isinstance(layer, gymnasium.Env))
    calls_seed = bool(seeders) and "seed" not in parameters and not heeds_any
    if takes_seed and takes_options and not calls_seed:
        return None

    def adapted(*, seed: int | None = None, options: Any = None, **keywords: Any) -> Any:
        if options and not takes_options:
            raise InvalidData(
                f"{name}.reset() takes no options, so it cannot get {reprlib.repr(options)}. "
                "Give it that argument, or pass the values to its constructor with --env-arg."
            )
        if options:
            keywords["options"] = options
        if seed is not None and calls_seed:
            seeders[0](seed)
        if takes_seed:
            keywords["seed"] = seed
        elif seed is not None and not calls_seed:
            notify(f"{name} has neither reset(seed=) nor seed(), so its episodes get no seeds.")
        return reset(**keywords)

    return adapted


def _give_new_results(layer: Any) -> None:
    reset, step = layer.reset, layer.step
    space: spaces.Space | None = getattr(layer, "observation_space", None)
    layer.reset = lambda **keywords: reset_result(reset(**keywords), space)
    layer.step = lambda action: step_result(step(action))
