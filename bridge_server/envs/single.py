"""One simulator as a Gymnasium environment."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium

from bridge_client.wire.declaration import SOLE_ROLE
from bridge_server.envs.config import read_config
from bridge_server.envs.lease import Lease
from bridge_server.envs.slot import Reset, Row, Slot
from bridge_server.envs.values import LOST, Translator, fresh_value


class Outcome(NamedTuple):
    """What came of a reset or a step of one agent."""

    row: Row
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated


def take_outcome(slot: Slot, translator: Translator, before: Outcome | None) -> Outcome:
    """Reads a slot that is ready. `before` is None after a reset."""
    if not (rows := slot.take()):
        assert before is not None
        return Outcome(before.row, 0.0, False, True, {LOST: True})
    row = rows[0]
    info = translator.info(row)
    if translator.states is not None and slot.state is not None:
        info.setdefault("state", fresh_value(translator.states, slot.state))
    if slot.ended and row.asks:
        info[LOST] = True
    reward = 0.0 if before is None else row.reward
    return Outcome(row, reward, row.terminated, slot.ended and not row.terminated, info)


class BridgeEnv(gymnasium.Env):
    """A simulator that dials in, as a Gymnasium environment.

    Args:
        config: A mapping, or RLlib's EnvContext. Its main keys, which may also be keywords:
            `listen` (HOST:PORT; port 0 picks a free one), `sim` (a command to launch),
            `num_sims` (copies of it) and `timeout_s` (for any one wait; None is for ever).

    Attributes:
        address: Where simulators connect. It is known at once, whereas reading a space waits for
            the first simulator.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, **keywords: Any) -> None:
        # SyncVectorEnv writes to this, and Gymnasium's own is shared by all environments.
        self.metadata = {"render_modes": []}
        self._lease = Lease(read_config(config, keywords))
        self._latest: Outcome | None = None
        self.address = self._lease.address

    @cached_property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        return copy.deepcopy(self._lease.declaration.roles[SOLE_ROLE].observation_space)

    @cached_property
    def action_space(self) -> gymnasium.Space:  # type: ignore[override]
        return copy.deepcopy(self._lease.declaration.roles[SOLE_ROLE].action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts an episode in the simulator, which gets `seed` and `options`."""
        reset = Reset.checked(seed, options)
        super().reset(seed=reset.seed)
        translator, (slot,) = self._lease.translators[SOLE_ROLE], self._lease.slots
        with self._lease.router() as router:
            self._latest = None
            router.begin(slot, reset)
            router.wait([slot], self._lease.timeout_s)
            self._latest = latest = take_outcome(slot, translator, None)
        return translator.observation(latest.row), latest.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """If the simulator is lost, the episode is truncated with `info["episode_lost"]`."""
        with self._lease.router() as router:
            before = self._latest
            if before is None or before.over:
                raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
            translator, (slot,) = self._lease.translators[SOLE_ROLE], self._lease.slots
            router.answer([before.row.lane], translator.action(action))
            self._latest = None
            router.wait([slot], self._lease.timeout_s)
            self._latest = latest = take_outcome(slot, translator, before)
        row, reward, terminated, truncated, info = latest
        return translator.observation(row), reward, terminated, truncated, info

    def render(self) -> None:
        """Does nothing: the simulator draws its own pictures."""

    def close(self) -> None:
        """Frees the simulator. The last environment on a port ends the run for its clients."""
        self._lease.close()
