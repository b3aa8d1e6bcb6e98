"""Gymnasium's and SB3's vector environments behind one interface, which has a row for each copy."""

import abc
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from bridge_client.adapters.environments.wrappers import has_class, mask_method
from bridge_client.errors import InvalidData
from bridge_client.steps.infos import hit_time_limit


class Start(NamedTuple):
    observation: Any
    info: Any


class Outcome(NamedTuple):
    """What a step gave one copy."""

    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any
    #: The next episode's, if this step has also reset the copy.
    start: Start | None = None


class Vector(abc.ABC):
    #: Gymnasium's word for when an ended copy is reset: "NextStep", "SameStep" or "Disabled".
    autoreset: str
    #: Whether `reset_one` leaves the other copies alone, and passes through every wrapper.
    can_reset_one: bool

    def __init__(self, env: Any, observation_space: Any, action_space: Any) -> None:
        self.env, self.count = env, int(env.num_envs)
        self.observation_space, self.action_space = observation_space, action_space
        self._mask_method = mask_method(env)

    @abc.abstractmethod
    def reset(self, seed: int | None, options: Any) -> list[Start]:
        """Copy i gets the seed `seed + i`."""

    @abc.abstractmethod
    def reset_one(self, index: int, seed: int | None, options: Any) -> Start: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[Any]) -> list[Outcome]: ...

    def masks(self) -> Sequence[Any] | None:
        """What `action_masks` gives for each copy, if there is such a method."""
        return None if self._mask_method is None else self._mask_method()

    def _observations(self, batch: Any) -> list[Any]:
        return _unstack(self.observation_space, batch)


class GymnasiumVector(Vector):
    def __init__(self, env: gymnasium.vector.VectorEnv) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        core: Any = env.unwrapped
        # The metadata may be a class's, into which another vector environment has written since.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.autoreset = getattr(mode, "value", mode) or "NextStep"
        made_of_envs = has_class(core, "SyncVectorEnv") or has_class(core, "AsyncVectorEnv")
        # Gymnasium 1.0 has no modes and no reset_mask. With no shared memory, AsyncVectorEnv
        # forgets that a copy was reset, and would do it again in place of the next step.
        heeds_mask = made_of_envs and mode is not None and getattr(core, "shared_memory", True)
        self.can_reset_one = self.autoreset == "Disabled" or (heeds_mask and env is core)
        # A call that fails would end the workers of an AsyncVectorEnv.
        if made_of_envs and all(core.call("has_wrapper_attr", "action_masks")):
            self._mask_method = self._mask_method or (lambda: core.call("action_masks"))

    def reset(self, seed: int | None, options: Any) -> list[Start]:
        return self._starts(*self.env.reset(seed=seed, options=options))

    def reset_one(self, index: int, seed: int | None, options: Any) -> Start:
        chosen = np.arange(self.count) == index
        # A single number would be counted up from the first copy.
        seeds = None if seed is None else [seed if own else None for own in chosen]
        result = self.env.reset(seed=seeds, options={**(options or {}), "reset_mask": chosen})
        return self._starts(*result)[index]

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        observations, *columns, infos = self.env.step(_stack(self.action_space, actions))
        outcomes = []
        for (observation, info), reward, terminated, truncated in zip(
            self._starts(observations, infos), *map(_listed, columns), strict=True
        ):
            start = None
            if self.autoreset == "SameStep" and (terminated or truncated):
                last, last_info = _pop_last(info, "final_obs"), info.pop("final_info", {})
                start, observation, info = Start(observation, info), last, last_info
            outcomes.append(Outcome(observation, reward, terminated, truncated, info, start))
        return outcomes

    def _starts(self, observations: Any, infos: Any) -> list[Start]:
        each = infos if isinstance(infos, list) else _split_infos(infos, self.count)
        return list(map(Start, self._observations(observations), each))


class BaselinesVector(Vector):
    autoreset = "SameStep"

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)
        # A call of the copy's own reset would get past the wrappers of the whole.
        self.can_reset_one = has_class(env, "DummyVecEnv") or has_class(env, "SubprocVecEnv")
        # Those that are not made of Gymnasium's environments may leave has_attr out.
        with contextlib.suppress(AttributeError, NotImplementedError):
            if not self._mask_method and env.has_attr("action_masks"):
                self._mask_method = lambda: env.env_method("action_masks")

    def reset(self, seed: int | None, options: Any) -> list[Start]:
        if seed is not None:
            self.env.seed(seed)
        if options:
            self.env.set_options(options)
        observations = self._observations(self.env.reset())
        return [Start(seen, self._reset_info(index)) for index, seen in enumerate(observations)]

    def reset_one(self, index: int, seed: int | None, options: Any) -> Start:
        keywords = {"options": options} if options else {}
        return Start(*self.env.env_method("reset", indices=[index], seed=seed, **keywords)[0])

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        nested = hasattr(self.action_space, "spaces")
        batch = list(actions) if nested else _stack(self.action_space, actions)
        observations, rewards, dones, infos = self.env.step(batch)
        rows = zip(self._observations(observations), _listed(rewards), dones, infos, strict=True)
        outcomes = []
        for index, (observation, reward, done, given) in enumerate(rows):
            info = {key: value for key, value in given.items() if key != "TimeLimit.truncated"}
            start, truncated = None, bool(done) and hit_time_limit(given)
            if done:
                start = Start(observation, self._reset_info(index))
                observation = _pop_last(info, "terminal_observation")
            terminated = bool(done) and not truncated
            outcomes.append(Outcome(observation, reward, terminated, truncated, info, start))
        return outcomes

    def _reset_info(self, index: int) -> Any:
        # Each wrapper has such a list too, which it never fills.
        infos = getattr(self.env.unwrapped, "reset_infos", None)
        return infos[index] if infos else {}


def _pop_last(info: dict[str, Any], key: str) -> Any:
    if info.get(key) is None:
        raise InvalidData(
            f'The vector environment reset a copy and gave no info["{key}"]. Put the last '
            "observation of the episode there."
        )
    return info.pop(key)


def _listed(column: Any) -> list[Any]:
    return np.asarray(column).reshape(len(column)).tolist()


def _stack(space: Any, values: Sequence[Any]) -> Any:
    if has_class(space, "Dict"):
        return {key: _stack(own, [v[key] for v in values]) for key, own in space.spaces.items()}
    if has_class(space, "Tuple"):
        return tuple(map(_stack, space.spaces, zip(*values, strict=True)))
    return np.array(values, space.dtype)


def _unstack(space: Any, batch: Any) -> list[Any]:
    if has_class(space, "Dict"):
        by_key = [_unstack(own, batch[key]) for key, own in space.spaces.items()]
        return [dict(zip(space.spaces, row, strict=True)) for row in zip(*by_key, strict=True)]
    if has_class(space, "Tuple"):
        return list(zip(*map(_unstack, space.spaces, batch), strict=True))
    return list(batch)


def _split_infos(infos: Mapping[Any, Any], count: int) -> list[dict[Any, Any]]:
    """Gymnasium gives an array for each key, and under `_key` which copies have a value in it."""
    each: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, values in infos.items():
        if str(key).startswith("_") and str(key)[1:] in map(str, infos):
            continue
        if isinstance(values, Mapping):
            values = _split_infos(values, count)
        is_sequence = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
        by_copy = is_sequence and len(values) == count
        for index in np.flatnonzero(infos.get(f"_{key}", np.ones(count))):
            each[index][key] = values[index] if by_copy else values
    return each
