"""What a Step brings, once it is checked, and the inbox in which it waits for the consumer."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks
from bridge_server.hub.client import ConnectedClient, Episode, Lane, Offer

# Rows that bring their action, and rows that end their lane.
GIVEN = frozenset({messages.SAMPLED, messages.LOGGED, messages.FALLBACK})
ENDING = frozenset({messages.TERMINATED, messages.TRUNCATED})


@dataclass
class Draws:
    """How a client's policy drew its actions. Rows that are not SAMPLED hold zeros."""

    samples: np.ndarray
    log_probabilities: np.ndarray
    versions: np.ndarray

    def select(self, indices: list[int] | slice) -> "Draws":
        return Draws(self.samples[indices], self.log_probabilities[indices], self.versions[indices])


@dataclass(slots=True)
class Block:
    """Checked rows of one role. Columns follow the run's leaves, not the client's order."""

    role: str
    lanes: list[Lane]
    kinds: list[int]  # messages.RowKind
    rewards: list[float]  # Summed since each lane's previous row.
    observations: Columns
    masks: Masks | None = None
    infos: list[dict[str, Any]] | None = None
    # None if all are 0. Otherwise a lane may be there several times, in order.
    ticks: list[int] | None = None
    # None if no row is given. Rows that are not given hold zeros.
    actions: Columns | None = None
    draws: Draws | None = None
    # The sampler adds each row's state, where its critics take one.
    states: Columns | None = None

    def select(self, indices: list[int] | range) -> "Block":
        at = slice(indices.start, indices.stop) if isinstance(indices, range) else indices
        return Block(
            self.role,
            _pick(self.lanes, at),
            _pick(self.kinds, at),
            _pick(self.rewards, at),
            [column[at] for column in self.observations],
            self.masks and [None if mask is None else mask[at] for mask in self.masks],
            self.infos and _pick(self.infos, at),
            self.ticks and _pick(self.ticks, at),
            self.actions and [column[at] for column in self.actions],
            self.draws and self.draws.select(at),
            self.states and [column[at] for column in self.states],
        )


def _pick(values: list[Any], at: list[int] | slice) -> list[Any]:
    return values[at] if isinstance(at, slice) else [values[index] for index in at]


@dataclass
class Applied:
    """What a simulator did in place of the latest actions that some lanes of one role were sent."""

    lanes: list[Lane]
    actions: Columns


@dataclass(slots=True)
class Arrival:
    """What happened at one client, in the order of the fields."""

    client: ConnectedClient
    applied: Sequence[Applied] = ()
    started: list[Episode] = field(default_factory=list)
    joined: Sequence[Lane] = ()
    # Rewards for lanes that have no row.
    carried: Sequence[tuple[Lane, float]] = ()
    blocks: list[Block] = field(default_factory=list)
    # The global states at tick 0, and at later ticks: one value for each leaf of the state space.
    states: dict[Episode, list[np.ndarray]] = field(default_factory=dict)
    later_states: dict[int, dict[Episode, list[np.ndarray]]] = field(default_factory=dict)
    # Episodes whose latest action these rows report on: one step of the simulator each.
    stepped: list[Episode] = field(default_factory=list)
    # Lanes that are gone without a last row.
    dropped: list[Lane] = field(default_factory=list)
    ended: list[Episode] = field(default_factory=list)
    offers: Sequence[Offer] = ()
    # Episodes whose link is cut. They may go on, or be dropped later.
    suspended: Sequence[Episode] = ()
    # Rows that tell the result of an action, and deadlines that were missed.
    agent_steps: int = 0
    misses: int = 0
    # Whether a reward, an observation or a state is larger than most simulators' ever are.
    large: bool = False

    def states_at(self, tick: int) -> dict[Episode, list[np.ndarray]]:
        return self.later_states.get(tick, {}) if tick else self.states

    def has_ticks(self) -> bool:
        return bool(self.later_states) or any(block.ticks for block in self.blocks)

    def by_tick(self) -> list["Arrival"]:
        """The same news as arrivals with one tick each. The counts stay with the last."""
        if not self.has_ticks():
            return [self]
        blocks: dict[int, list[Block]] = defaultdict(list)
        for block in self.blocks:
            places: dict[int, list[int]] = defaultdict(list)
            for index, tick in enumerate(block.ticks or [0] * len(block.lanes)):
                places[tick].append(index)
            for tick, indices in places.items():
                blocks[tick].append(replace(block.select(indices), ticks=None))
        states = {0: self.states, **self.later_states}
        parts = [
            Arrival(self.client, blocks=blocks[tick], states=states.get(tick, {}), large=self.large)
            for tick in sorted(blocks.keys() | states.keys())
        ]
        last = parts.pop()
        parts.append(replace(self, applied=(), started=[], blocks=last.blocks, states=last.states))
        parts[-1].later_states = {}
        parts[0].applied, parts[0].started = self.applied, self.started
        return parts


class Inbox:
    """Each client's arrivals stay in order. It gets no Reply while more than one is here."""

    def __init__(self) -> None:
        self.queues: dict[ConnectedClient, deque[Arrival]] = {}

    def put(self, arrival: Arrival) -> None:
        self.queues.setdefault(arrival.client, deque()).append(arrival)
        arrival.client.unread += 1

    def take(self, wanted: Callable[[ConnectedClient], bool] | None = None) -> list[Arrival]:
        """Returns the oldest arrival of each client that is wanted."""
        taken = []
        for client in list(filter(wanted, self.queues)):
            taken.append(self.queues[client].popleft())
            client.unread -= 1
            if not client.unread:
                del self.queues[client]
        return taken

    def peek(self) -> list[Arrival]:
        return [arrival for queue in self.queues.values() for arrival in queue]
