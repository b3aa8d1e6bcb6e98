"""Several simulators as a Gymnasium vector environment."""

import copy
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import SOLE_ROLE
from bridge_client.wire.layout import Columns
from bridge_server.envs.config import NUM_ENVS, read_config
from bridge_server.envs.lease import Lease
from bridge_server.envs.single import Outcome, take_outcome
from bridge_server.envs.slot import Reset, Slot
from bridge_server.envs.values import Translator
from bridge_server.errors import ConfigError

_MODES = {"nextstep": AutoresetMode.NEXT_STEP, "samestep": AutoresetMode.SAME_STEP}


class BridgeVectorEnv(VectorEnv):
    """`num_envs` simulators that step at the same time, from any number of clients.

    It takes the config of `BridgeEnv`, and also `num_envs` and `autoreset_mode`: "NextStep" (the
    default) or "SameStep", which a client that batches with `client.act` needs.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, **keywords: Any) -> None:
        self.closed = True  # Until there is something for `__del__` to close.
        settings = read_config(config, keywords, ("num_envs", "autoreset_mode"))
        self.num_envs = NUM_ENVS.check(settings.own.get("num_envs", NUM_ENVS.default))
        self.autoreset_mode = _mode(settings.own.get("autoreset_mode", "NextStep"))
        if settings.under_rllib and "num_envs" not in settings.own:
            raise ConfigError(
                "Under RLlib, BridgeVectorEnv needs "
                'config.env_runners(gym_env_vectorize_mode="vector_entry_point").'
            )
        if settings.under_rllib and self.autoreset_mode is not AutoresetMode.NEXT_STEP:
            raise ConfigError(
                'autoreset_mode: RLlib\'s own runners expect "NextStep". To train on a client that '
                "batches with client.act(), use bridge-server or Trainer."
            )
        self.metadata = {"render_modes": [], "autoreset_mode": self.autoreset_mode}
        self._lease = Lease(settings, slots=self.num_envs)
        self._latest: dict[Slot, Outcome] = {}
        self.address = self._lease.address
        self.closed = False

    @cached_property
    def single_observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        return copy.deepcopy(self._lease.declaration.roles[SOLE_ROLE].observation_space)

    @cached_property
    def single_action_space(self) -> gymnasium.Space:  # type: ignore[override]
        return copy.deepcopy(self._lease.declaration.roles[SOLE_ROLE].action_space)

    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> gymnasium.Space:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def _translator(self) -> Translator:
        return self._lease.translators[SOLE_ROLE]

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Environment i gets `seed + i`, or `seed[i]`. `options["reset_mask"]` resets only some."""
        mask = None
        if isinstance(options, Mapping) and "reset_mask" in options:
            options = dict(options)
            mask = options.pop("reset_mask")
        resets = [Reset.checked(each, options) for each in self._seeds(seed)]
        chosen = {self._lease.slots[index]: index for index in self._chosen(mask)}
        if isinstance(seed, numbers.Integral):
            super().reset(seed=int(seed))
        translator = self._translator
        infos: dict[str, Any] = {}
        with self._lease.router() as router:
            latest, self._latest = self._latest, {}
            for slot, index in chosen.items():
                router.begin(slot, resets[index])
            router.wait(list(chosen), self._lease.timeout_s)
            for slot, index in chosen.items():
                latest[slot] = take_outcome(slot, translator, None)
                self._add_info(infos, latest[slot].info, index)
            self._latest = latest
        return self._observations(), infos

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        slots = self._lease.slots
        finals: dict[Slot, Outcome] = {}
        with self._lease.router() as router:
            self._require_reset()
            translator, columns = self._translator, self._pack(actions)
            before, self._latest = self._latest, {}
            acting = [index for index, slot in enumerate(slots) if not before[slot].over]
            lanes = [before[slots[index]].row.lane for index in acting]
            router.answer(lanes, [column[acting] for column in columns])
            for slot in slots:
                if before[slot].over:
                    del before[slot]
                    router.begin(slot, Reset())

            def restart(slot: Slot) -> None:
                finals[slot] = take_outcome(slot, translator, before.pop(slot))
                router.begin(slot, Reset())

            same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
            router.wait(slots, self._lease.timeout_s, restart if same_step else None)
            self._latest = {s: take_outcome(s, translator, before.get(s)) for s in slots}
        infos: dict[str, Any] = {}
        for index, slot in enumerate(slots):
            if final := finals.get(slot):
                last = {"final_obs": translator.observation(final.row), "final_info": final.info}
                self._add_info(infos, last, index)
            self._add_info(infos, self._latest[slot].info, index)
        outcomes = [finals.get(slot) or self._latest[slot] for slot in slots]
        _, *fields, _ = zip(*outcomes, strict=True)
        rewards, terminations, truncations = map(np.array, fields)
        return self._observations(), rewards, terminations, truncations, infos

    def render(self) -> None:
        """Does nothing: the simulators draw their own pictures."""

    def close_extras(self, **kwargs: Any) -> None:
        self._lease.close()

    def _add_info(self, vector_infos: dict, env_info: dict, env_num: int) -> dict[str, Any]:
        # Gymnasium takes the dtype from the first value, and would cut a later 0.5 to 0.
        for key, value in env_info.items():
            held = vector_infos.get(key)
            if type(value) is float and isinstance(held, np.ndarray) and held.dtype.kind in "bi":
                vector_infos[key] = held.astype(float)
        return super()._add_info(vector_infos, env_info, env_num)

    def _require_reset(self) -> None:
        if not self._latest:
            raise gymnasium.error.ResetNeeded("No episodes are under way. Call reset() first.")

    def _observations(self) -> Any:
        return self._translator.observations([self._latest[s].row for s in self._lease.slots])

    def _seeds(self, seed: Any) -> Sequence[Any]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, numbers.Integral):
            return range(int(seed), int(seed) + self.num_envs)
        if _length(seed) != self.num_envs:
            raise InvalidData(
                f"seed: expected a whole number or a list of {self.num_envs}, got {seed!r}."
            )
        return seed

    def _chosen(self, mask: Any) -> list[int]:
        if mask is None:
            return list(range(self.num_envs))
        flags = np.asarray(mask)
        if flags.shape != (self.num_envs,) or flags.dtype != bool:
            raise InvalidData(
                f'options["reset_mask"]: expected {self.num_envs} booleans, got {mask!r}.'
            )
        if not flags.all():
            self._require_reset()
        return np.flatnonzero(flags).tolist()

    def _pack(self, actions: Any) -> Columns:
        layout = self._translator.wide_actions
        columns = []
        for leaf, batch in zip(layout.leaves, layout.split(actions), strict=True):
            if _length(batch) != self.num_envs:
                raise InvalidData(
                    f"{leaf.label}: expected a batch of {self.num_envs}, one for each "
                    f"environment, got {reprlib.repr(batch)}."
                )
            try:
                columns.append(leaf.pack(batch))
            except InvalidData:
                for index, action in enumerate(batch):
                    try:
                        leaf.pack([action])
                    except InvalidData as error:
                        raise InvalidData(f"environment {index}: {error}") from None
                raise
        return self._translator.clipped(columns)


def _length(batch: Any) -> int | None:
    try:
        return None if isinstance(batch, str | Mapping) else len(batch)
    except TypeError:
        return None


def _mode(value: Any) -> AutoresetMode:
    name = str(getattr(value, "value", value)).lower().replace("_", "").replace("-", "")
    if name not in _MODES:
        raise ConfigError(f'autoreset_mode: expected "NextStep" or "SameStep", got {value!r}.')
    return _MODES[name]
