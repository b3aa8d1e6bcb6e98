"""Reads the rows of a Step in the order of their ticks, and checks their form."""

from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Layout
from bridge_client.wire.masks import unpack_masks
from bridge_client.wire.values import decode_json
from bridge_server.conformance.plays import Fault

GIVEN = (messages.SAMPLED, messages.LOGGED, messages.FALLBACK)


class Draw(NamedTuple):
    sample: np.ndarray
    log_probability: float
    version: int


class Row(NamedTuple):
    tick: int
    role: int
    lane: int
    kind: int
    observation: Any
    reward: float
    mask: list[bool] | None
    info: dict[str, Any]
    action: Any
    draw: Draw | None


class Reader:
    """Follows the order of roles and leaves in the client's own Hello."""

    def __init__(self, declaration: Declaration) -> None:
        self.roles = list(declaration.roles)
        roles = declaration.roles.values()
        self.actions = [Layout(role.action_space, "action") for role in roles]
        self._observations = [Layout(role.observation_space, "observation") for role in roles]
        self._state_space = declaration.state_space

    def role(self, index: int) -> int:
        if index >= len(self.roles):
            raise Fault(f"Role {index} was not declared; the Hello has {len(self.roles)}.")
        return index

    def rows(self, step: messages.Step) -> list[Row]:
        if any(rows.ticks for rows in step.rows):
            if len({rows.role for rows in step.rows}) < len(step.rows):
                raise Fault("A Step with ticks has at most one Rows for a role.")
            if step.rewards.lanes:
                raise Fault("A Step with ticks has no Rewards: add them to each lane's next row.")
        found = [row for rows in step.rows for row in self._read(rows)]
        if len({(row.lane, row.tick) for row in found}) < len(found):
            raise Fault("A lane has two rows in one tick. Number them in Rows.ticks.")
        return sorted(found, key=lambda row: row.tick)

    def applied(self, actions: messages.Actions) -> Iterator[tuple[int, Any]]:
        layout = self.actions[self.role(actions.role)]
        values = layout.values(layout.unpack(actions.columns, len(actions.lanes)))
        return zip(actions.lanes, values, strict=True)

    def states(self, states: messages.States) -> list[tuple[int, list[float]]]:
        if not states.episodes:
            return []
        if self._state_space is None:
            raise Fault("It sent States, and the Hello has no state_space.")
        (column,) = Layout(self._state_space, "state").unpack(states.columns, len(states.episodes))
        return list(zip(states.episodes, column.tolist(), strict=True))

    def _read(self, rows: messages.Rows) -> Iterator[Row]:
        count, role = len(rows.lanes), self.role(rows.role)
        if not count:
            raise Fault("A Rows has no lanes. Leave it out.")
        _require_count("kinds", rows.kinds, count)
        _require_count("rewards", rows.rewards, count)
        ticks, infos = list(rows.ticks) or [0] * count, rows.infos or [""] * count
        _require_count("ticks", ticks, count)
        _require_count("infos", infos, count)
        if ticks != sorted(ticks):
            raise Fault(f"Rows.ticks must never fall, and they are {ticks}.")
        layout, actions = self._observations[role], self.actions[role]
        observations = layout.values(layout.unpack(rows.observations, count))
        masks = None
        if rows.masks:
            masks = unpack_masks(actions, rows.masks, np.equal(rows.kinds, messages.ACT))[0]
        given = sum(kind in GIVEN for kind in rows.kinds)
        chosen = iter(actions.values(actions.unpack(rows.actions, given)) if given else ())
        draws = iter(_draws(rows))
        for index, kind in enumerate(rows.kinds):
            yield Row(
                ticks[index],
                role,
                rows.lanes[index],
                kind,
                observations[index],
                rows.rewards[index],
                None if masks is None else masks[index].tolist(),
                decode_json(infos[index], "info"),
                next(chosen) if kind in GIVEN else None,
                next(draws) if kind == messages.SAMPLED else None,
            )


def _draws(rows: messages.Rows) -> list[Draw]:
    count = list(rows.kinds).count(messages.SAMPLED)
    _require_count("log_probabilities", rows.log_probabilities, count, "SAMPLED row")
    _require_count("policy_versions", rows.policy_versions, count, "SAMPLED row")
    if len(rows.samples) != count * 12:
        raise Fault(
            f"Rows.samples: expected {count * 12} bytes, which is three FLOAT32 for each SAMPLED "
            f"row; got {len(rows.samples)}."
        )
    samples = np.frombuffer(rows.samples, "<f4").reshape(count, 3)
    return list(map(Draw, samples, rows.log_probabilities, rows.policy_versions))


def _require_count(field: str, values: Sized, count: int, each: str = "lane") -> None:
    if len(values) != count:
        raise Fault(f"Rows.{field}: expected {count}, one for each {each}; got {len(values)}.")
