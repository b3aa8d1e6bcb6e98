"""Checks what a call hands in, and packs it as rows for the wire."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.records import Lane
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.masks import pack_masks
from bridge_client.wire.values import encode_json, finite_number


class Row(NamedTuple):
    lane: Lane
    kind: "messages.RowKind.ValueType"
    observation: Any
    reward: Any
    mask: Any = None
    info: Any = None


class Packed(NamedTuple):
    """Checked rows of one role."""

    lanes: list[Lane]
    columns: Columns
    message: messages.Rows


class RowPacker:
    def __init__(self, declaration: Declaration) -> None:
        roles = declaration.roles.values()
        self.observations = [Layout(role.observation_space, "observation") for role in roles]
        self.actions = [Layout(role.action_space, "action") for role in roles]
        self._states = None
        if declaration.state_space is not None:
            self._states = Layout(declaration.state_space, "state")

    def pack(self, rows: Sequence[Row]) -> list[Packed]:
        by_role: dict[int, list[Row]] = {}
        for row in rows:
            by_role.setdefault(row.lane.role, []).append(row)
        try:
            return [self._pack_role(role, alike) for role, alike in by_role.items()]
        except InvalidData:
            self._blame(rows)
            raise

    def pack_state(self, state: Any) -> Columns:
        if self._states is None:
            raise InvalidData("state: this client has no state_space. Give one to connect().")
        return self._states.pack([state])

    def _pack_role(self, role: int, rows: Sequence[Row]) -> Packed:
        lanes, kinds, observations, rewards, masks, infos = zip(*rows, strict=True)
        columns = self.observations[role].pack(observations)
        message = messages.Rows(
            role=role,
            lanes=[lane.number for lane in lanes],
            kinds=kinds,
            rewards=[finite_number(reward, "reward") for reward in rewards],
            observations=[column.tobytes() for column in columns],
        )
        if any(mask is not None for mask in masks):
            flags = pack_masks(self.actions[role], masks, np.equal(kinds, messages.ACT))
            message.masks.extend(b"" if column is None else column.tobytes() for column in flags)
        if any(info is not None for info in infos):
            message.infos.extend([encode_json(info, "info") for info in infos])
        return Packed(list(lanes), columns, message)

    def _blame(self, rows: Sequence[Row]) -> None:
        """Raises the error of the first bad row, and says whose row it is."""
        for index, row in enumerate(rows):
            try:
                self._pack_role(row.lane.role, [row])
            except InvalidData as error:
                if row.lane.agent is not None:
                    raise InvalidData(f"agent {row.lane.agent!r}: {error}") from None
                if len(rows) > 1:
                    raise InvalidData(f"episodes[{index}]: {error}") from None
