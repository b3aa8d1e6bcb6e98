"""A game that has connected: its agents, and the calls that move them on."""

import json
import reprlib
from typing import Any, NamedTuple

from bridge_client.adapters.godot.frames import Frames
from bridge_client.adapters.godot.spaces import Actions, Observations
from bridge_client.errors import TaskError
from bridge_client.wire.spaces import difference

_MOST_AGENTS = 2**16
_DEFAULT_POLICY = "shared_policy"


class Controller(NamedTuple):
    """What an AIController declares."""

    policy: str
    observations: Observations
    actions: Actions


class Report(NamedTuple):
    """What one agent reports after a step. `sent` is for `Observations.read`."""

    sent: Any
    reward: Any
    done: Any
    info: Any


class Game:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        # A plug-in of another version prints a warning, and goes on.
        frames.send("handshake", major_version="0", minor_version="7")
        frames.send("env_info")
        described = frames.receive("env_info")
        count: Any = described.get("n_agents")
        if type(count) not in (int, float) or not 1 <= count <= _MOST_AGENTS:
            raise TaskError(
                f"n_agents: expected from 1 to {_MOST_AGENTS:,}, got {reprlib.repr(count)}. "
                "The game needs AIController nodes whose control mode is Training."
            )
        self._count = int(count)
        #: By name, the first controller of each policy.
        self.policies: dict[str, Controller] = {}
        self.controllers = self._read_controllers(described)

    def reset(self) -> None:
        """Resets every agent. The game runs on after its answer, so that is of no use."""
        self._frames.send("reset")
        self._frames.receive("reset")

    def step(self, actions: list[dict[str, Any]]) -> list[Report]:
        self._frames.send("action", action=actions)
        message = self._frames.receive("step")
        message.setdefault("info", [None] * self._count)
        columns = (self._by_agent(message, key) for key in ("obs", "reward", "done", "info"))
        return list(map(Report, *columns))

    def _by_agent(self, message: dict[str, Any], key: str) -> list[Any]:
        values = message.get(key)
        if not isinstance(values, list) or len(values) != self._count:
            raise TaskError(
                f'"{key}": expected a list with an entry for each of the {self._count:,} agents, '
                f"got {reprlib.repr(values)}."
            )
        return values

    def _read_controllers(self, described: dict[str, Any]) -> list[Controller]:
        # Before agents could differ, the plug-in sent one pair of spaces for all.
        is_old = isinstance(described.get("observation_space"), dict)
        for key in ("observation_space", "action_space"):
            if isinstance(described.get(key), dict):
                described[key] = [described[key]] * self._count
        described.setdefault("agent_policy_names", [_DEFAULT_POLICY] * self._count)
        keys = "agent_policy_names", "observation_space", "action_space"
        known: dict[str, Controller] = {}
        controllers = []
        for own in zip(*(self._by_agent(described, key) for key in keys), strict=True):
            if (text := json.dumps(own)) not in known:
                name, seen, actions = own
                controller = known[text] = Controller(
                    str(name or _DEFAULT_POLICY),
                    Observations(seen, is_old=is_old),
                    Actions(actions),
                )
                _require_alike(self.policies.setdefault(controller.policy, controller), controller)
            controllers.append(known[text])
        return controllers


def _require_alike(first: Controller, other: Controller) -> None:
    found = difference("observation_space", first.observations.space, other.observations.space)
    if found := found or difference("action_space", first.actions.space, other.actions.space):
        raise TaskError(
            f'The agents of the policy "{first.policy}" have different spaces. {found}. Give '
            "each kind of AIController a policy_name of its own."
        )
