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
    rewards: np.ndarray
    terminated: bool


_Episode = TypeVar("_Episode", bound=_Steps)


def plausible_episodes(episodes: Sequence[_Episode], layout: Layout, source: str) -> list[_Episode]:
    """Leaves out each that has an implausible value, and warns of those."""
    rewards, leaves = Scale("reward", is_reward=True), LeafScales(layout)
    for episode in sample(episodes, _SAMPLED_EPISODES):
        rewards.show(sample(episode.rewards))
        leaves.show(episode.observations)

    def excesses(episode: _Episode) -> Iterator[tuple[Scale, np.ndarray, np.ndarray]]:
        earned = episode.rewards[:, None]
        ends = (np.arange(len(earned)) == len(earned) - 1) & episode.terminated
        checks = [(rewards, earned, rewards.exceeds(earned, ends))]
        for at, own in leaves.scales.items():
            checks.append((own, episode.observations[at], own.exceeds_in(episode.observations[at])))
        for scale, values, beyond in checks:
            values, beyond = (each.reshape(-1, scale.width) for each in (values, beyond))
            for row in np.flatnonzero(beyond.any(axis=1)):
                yield scale, values[row], beyond[row]

    for number, episode in enumerate(episodes):
        for scale, row, beyond in excesses(episode):
            scale.proves_lasting(row, beyond, Occasion(number, 0, number, number, number))
    firsts = [next(excesses(episode), None) for episode in episodes]
    if found := [first for first in firsts if first is not None]:
        scale, row, beyond = found[0]
        logger.warning(
            "%s has implausible values, such as %g in %s. Episodes left out for them: %d.",
            *(source, row[beyond][0], scale.name, len(found)),
        )
    return [episode for episode, first in zip(episodes, firsts, strict=True) if first is None]
