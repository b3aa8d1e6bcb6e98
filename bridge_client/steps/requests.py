"""Turns one episode's observations, by agent or for its only one, into rows."""

from collections.abc import Iterable
from typing import Any

from bridge_client.steps.pending_rows import PendingRows
from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import Row, RowPacker
from bridge_client.wire import messages
from bridge_client.wire.values import finite_number


class Request:
    """One episode's call for actions."""

    def __init__(
        self,
        record: Record,
        observation: Any,
        reward: Any = 0.0,
        mask: Any = None,
        info: Any = None,
        state: Any = None,
    ) -> None:
        if record.closed:
            record.check_open()
        self.record, self.state = record, state
        # Of the agents whose turn it is not.
        self.rewards: dict[Lane, float] = {}
        lanes = record.lanes
        if not record.multi_agent:
            self.rows = [Row(lanes[None], messages.ACT, observation, reward, mask, info)]
            return
        observations = record.by_agent(observation, "observation")
        rewards = record.by_agent(reward, "reward")
        masks, infos = record.by_agent(mask, "mask"), record.by_agent(info, "info")
        self.rows = [
            Row(lanes[a], messages.ACT, seen, rewards.get(a, 0.0), masks.get(a), infos.get(a))
            for a, seen in observations.items()
        ]
        for agent in rewards:
            if agent not in observations:
                self.rewards[lanes[agent]] = finite_number(rewards[agent], f"reward[{agent!r}]")

    def actions(self) -> Any:
        if self.record.closed:
            self.record.check_open()
        if self.record.multi_agent:
            return {row.lane.agent: row.lane.action for row in self.rows}
        return self.rows[0].lane.action


def gather(packer: RowPacker, requests: Iterable[Request]) -> PendingRows:
    """Checks and packs the requests, for one message."""
    rows, pending = [], PendingRows()
    for request in requests:
        rows += request.rows
        if request.rewards:
            pending.rewards.update(request.rewards)
        if request.state is not None:
            pending.states[request.record] = packer.pack_state(request.state)
    pending.rows = packer.pack(rows)
    return pending
