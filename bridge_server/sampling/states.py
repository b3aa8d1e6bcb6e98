"""Gives each row the state of its episode, for the critics that train on one."""

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire.layout import Columns, Layout
from bridge_server.hub.arrival import ENDING, Arrival, Block


def require_states(arrival: Arrival, cure: str) -> None:
    """Refuses a step of training that comes without the state."""
    for block in arrival.blocks:
        for index, lane in enumerate(block.lanes):
            states = arrival.states_at(block.ticks[index] if block.ticks else 0)
            episode = lane.episode
            if episode not in states and episode.train and block.kinds[index] not in ENDING:
                raise InvalidData(
                    "state: missing, and this run trains on it. Pass state= with each act(), "
                    f"or {cure}."
                )


def states_of(arrival: Arrival, block: Block, layout: Layout) -> Columns:
    """A row that came with none, such as that of an agent that leaves, gets the latest."""
    rows, blank = [], None
    for index, lane in enumerate(block.lanes):
        episode = lane.episode
        states = arrival.states_at(block.ticks[index] if block.ticks else 0)
        state = episode.state = states.get(episode, episode.state)
        if state is None:  # No action came before this row, or it does not train.
            state = blank = blank or [leaf.nearest_to_zero() for leaf in layout.leaves]
        rows.append(state)
    return [np.array(by_leaf) for by_leaf in zip(*rows, strict=True)]
