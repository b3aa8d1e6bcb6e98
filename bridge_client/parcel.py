"""Turns what calls have handed in into one Step."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bridge_client.records import Lane, Record
from bridge_client.rows import Packed
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns


@dataclass
class Parcel:
    """What one call adds to a Step. All of it has been checked."""

    rows: list[Packed] = field(default_factory=list)
    rewards: dict[Lane, float] = field(default_factory=dict)
    states: dict[Record, Columns] = field(default_factory=dict)
    ends: dict[Record, messages.End] = field(default_factory=dict)


def compose(parcels: Iterable[Parcel]) -> tuple[messages.Step, list[Lane | Record]]:
    """Returns the Step, and the episodes and lanes that it is the first to mention."""
    step = messages.Step()
    joining: dict[Lane, None] = {}
    mentioned: list[Record] = []
    states: dict[Record, Columns] = {}
    for parcel in parcels:
        for packed in parcel.rows:
            step.rows.append(packed.message)
            joining.update((lane, None) for lane in packed.lanes if not lane.announced)
        for lane, reward in parcel.rewards.items():
            step.rewards.lanes.append(lane.number)
            step.rewards.values.append(reward)
            if not lane.announced:
                joining[lane] = None
        states.update(parcel.states)
        step.ends.extend(parcel.ends.values())
        mentioned += parcel.ends
    if states:
        step.states.episodes.extend(record.number for record in states)
        for by_leaf in zip(*states.values(), strict=True):
            step.states.columns.append(b"".join(column.tobytes() for column in by_leaf))
    for lane in joining:
        join = step.joins.add(lane=lane.number, episode=lane.record.number, role=lane.role)
        if isinstance(lane.agent, str):
            join.name = lane.agent
        elif lane.agent is not None:
            join.number = lane.agent
        mentioned.append(lane.record)
    starting = [record for record in dict.fromkeys([*mentioned, *states]) if not record.announced]
    for record in starting:
        step.starts.add(
            episode=record.number, evaluation=not record.train, continued=record.continued
        )
    return step, [*starting, *joining]
