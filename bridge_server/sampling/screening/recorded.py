"""The screen for a recording, which holds whatever its simulators sent."""

import logging
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np

from bridge_client.wire.layout import Columns, Layout
from bridge_server.sampling.screening.scale import LeafScales, Occasion, Scale, sample

logger = logging.getLogger(__name__)

_SAMPLED_EPISODES = 64


class _Steps(Protocol):
    observations: Columns
    states: Columns | None
    rewards: np.ndarray
    terminated: bool


_Episode = TypeVar("_Episode", bound=_Steps)


def plausible_episodes(
    episodes: Sequence[_Episode], layout: Layout, state_layout: Layout | None, source: str
) -> list[_Episode]:
    """Leaves out each that has an implausible value, and warns of those."""
    rewards, leaves = Scale("reward", is_reward=True), LeafScales(layout)
    states = None if state_layout is None else LeafScales(state_layout)

    def fields(episode: _Episode) -> Iterator[tuple[LeafScales, Columns]]:
        yield leaves, episode.observations
        if states is not None and episode.states is not None:
            yield states, episode.states

    for episode in sample(episodes, _SAMPLED_EPISODES):
        rewards.show(sample(episode.rewards))
        for scales, columns in fields(episode):
            scales.show(columns)

    def excesses(episode: _Episode) -> Iterator[tuple[Scale, np.ndarray, np.ndarray, int]]:
        earned = episode.rewards[:, None]
        ends = (np.arange(len(earned)) == len(earned) - 1) & episode.terminated
        checks = [(rewards, earned, rewards.exceeds(earned, ends))]
        for scales, columns in fields(episode):
            for at, own in scales.scales.items():
                checks.append((own, columns[at], own.exceeds_in(columns[at])))
        for scale, column, found in checks:
            values, beyond = (each.reshape(-1, scale.width) for each in (column, found))
            for row in np.flatnonzero(beyond.any(axis=1)).tolist():
                yield scale, values[row], beyond[row], row * len(column) // len(values)

    for number, episode in enumerate(episodes):
        last = len(episode.rewards) - 1 if episode.terminated else None
        for scale, row, beyond, step in excesses(episode):
            is_ending = scale is rewards and step == last
            occasion = Occasion(number, step, number, number, number, is_ending)
            scale.proves_lasting(row, beyond, occasion)
    firsts = [next(excesses(episode), None) for episode in episodes]
    if found := [first for first in firsts if first is not None]:
        scale, row, beyond, _ = found[0]
        logger.warning(
            "%s has implausible values, such as %g in %s. Episodes left out for them: %d.",
            *(source, row[beyond][0], scale.name, len(found)),
        )
    return [episode for episode, first in zip(episodes, firsts, strict=True) if first is None]
