"""Keeps implausible values, such as those of a physics engine that has blown up, out of a run."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary, ref

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_server.hub.arrival import Arrival, Block
from bridge_server.hub.client import Episode, Lane
from bridge_server.hub.magnitudes import ORDINARY_READING
from bridge_server.sampling.screening.scale import (
    STEPS_AS_EPISODE,
    LeafScale,
    LeafScales,
    Occasion,
    Scale,
    sample,
)

logger = logging.getLogger(__name__)

_MOST_STATS = 256
# After this many, only each tenfold of the count gets a warning.
_MOST_WARNINGS = 30


@dataclass
class _Finding:
    scale: Scale
    episode: Episode
    place: str
    element: int
    value: float


class Screen:
    """It follows every arrival, and looks closely only at those that the hub found `large`."""

    def __init__(self, declaration: Declaration) -> None:
        self._roles: dict[str, tuple[Scale, LeafScales]] = {}
        for role in declaration.roles:
            prefix = f"{role}: " if declaration.multi_agent else ""
            leaves = LeafScales(declaration.layouts(role)[0], prefix)
            self._roles[role] = Scale(f"{prefix}reward", is_reward=True), leaves
        state = declaration.state_space
        self._states = None if state is None else LeafScales(Layout(state, "state"))
        self._stats: dict[str, Scale] = {}
        self._steps = self._episodes = self._warnings = 0
        self._reported: WeakKeyDictionary[Episode, dict[Scale, int]] = WeakKeyDictionary()
        # What was found before there was enough to compare it with.
        self._unconfirmed: list[_Finding] = []

    def doubts(self, arrival: Arrival) -> bool:
        """Whether it must be cleaned before it is taken in."""
        if not arrival.large:
            return False
        for block in arrival.blocks:
            rewards, leaves = self._roles[block.role]
            if rewards.exceeds(*_rewards_of(block)).any() or leaves.exceeded_by(block.observations):
                return True
        ticks = [arrival.states, *arrival.later_states.values()]
        states = [state for tick in ticks for state in tick.values()]
        return bool(states and self._states and self._states.exceeded_by(_stacked(states)))

    def clean(self, arrival: Arrival) -> tuple[Arrival, list[Lane]]:
        """Takes one tick. Returns a copy with stand-ins for its implausible values, and the lanes
        that had them. Their episodes' returns no longer count.
        """
        spoilt: dict[Lane, None] = {}
        blocks = [self._clean_block(block, spoilt) for block in arrival.blocks]
        states = arrival.states
        if self._states is not None and states:
            episodes = list(states)
            columns, rows = self._clean_columns(self._states, _stacked(states.values()), episodes)
            states = {own: [column[at] for column in columns] for at, own in enumerate(episodes)}
            hit = {episodes[row] for row in rows}
            spoilt |= {lane: None for b in blocks for lane in b.lanes if lane.episode in hit}
        return replace(arrival, blocks=blocks, states=states), list(spoilt)

    def follow(self, arrival: Arrival) -> None:
        """Learns the scales from a clean arrival, and removes its implausible statistics."""
        for block in arrival.blocks:
            rewards, leaves = self._roles[block.role]
            if leaves.is_due():
                rewards.show(sample(block.rewards))
                leaves.show(block.observations)
        if arrival.states and self._states is not None and self._states.is_due():
            self._states.show(_stacked(sample(list(arrival.states.values()))))
        for episode in arrival.ended:
            if episode.stats and episode.whole:
                stats = episode.stats.items()
                episode.stats = {n: value for n, value in stats if self._passes(n, value, episode)}
        self._steps += len(arrival.stepped)
        self._episodes += len(arrival.ended)
        if self._unconfirmed:
            waiting, self._unconfirmed = self._unconfirmed, []
            for finding in waiting:
                self._report(finding, is_late=True)

    def _clean_block(self, block: Block, spoilt: dict[Lane, None]) -> Block:
        scale, leaves = self._roles[block.role]
        episodes = [lane.episode for lane in block.lanes]
        rewards, ends = _rewards_of(block)
        rows = self._judge(scale, rewards, scale.exceeds(rewards, ends), episodes, ends=ends)
        rewards[rows] = 0.0
        observations, more = self._clean_columns(leaves, block.observations, episodes)
        spoilt |= {block.lanes[row]: None for row in rows + more}
        return replace(block, rewards=rewards[:, 0].tolist(), observations=observations)

    def _clean_columns(
        self, leaves: LeafScales, columns: Columns, episodes: list[Episode]
    ) -> tuple[Columns, list[int]]:
        cleaned, found = list(columns), []
        for index, scale in leaves.scales.items():
            beyond = scale.exceeds_in(column := columns[index])
            if rows := self._judge(scale, column, beyond, episodes):
                # An evaluation trains nothing, so its policy may see what the simulator sent.
                mended = [row for row in rows if episodes[row].train]
                stand_in = scale.stand_in(column, beyond)
                cleaned[index] = column.copy()
                cleaned[index][mended] = np.where(beyond[mended], stand_in, column[mended])
                found += rows
        return cleaned, found

    def _passes(self, name: str, value: float, episode: Episode) -> bool:
        if (scale := self._stats.get(name)) is None:
            scale = Scale(f'stats["{name}"]')
            if len(self._stats) < _MOST_STATS:
                self._stats[name] = scale
        passes = abs(value) <= ORDINARY_READING
        if not passes:
            row = np.array([[value]])
            passes = not self._judge(scale, row, scale.exceeds(row), [episode], discounts=False)
        scale.show([value] * passes)
        return passes

    def _judge(
        self,
        scale: Scale,
        column: np.ndarray,
        beyond: np.ndarray,
        episodes: list[Episode],
        discounts: bool = True,
        ends: np.ndarray | None = None,
    ) -> list[int]:
        """Returns the rows that must go: those with values `beyond`, unless these are lasting."""
        if not beyond.any():
            return []
        found, lasting = [], None
        played = self._episodes or self._steps // STEPS_AS_EPISODE
        column, beyond = (own.reshape(len(episodes), -1) for own in (column, beyond))
        for row in np.flatnonzero(beyond.any(axis=1)).tolist():
            episode = episodes[row]
            element = int(np.where(beyond[row], np.abs(column[row]), 0).argmax())
            value = float(column[row, element])
            place = scale.name
            if isinstance(scale, LeafScale):
                named = scale.leaf.place(map(int, np.unravel_index(element, scale.leaf.shape)))
                place += named.removeprefix(scale.leaf.label)
            own = slice(None) if scale.width > 1 else slice(element, element + 1)
            now, is_ending = time.monotonic(), ends is not None and bool(ends[row])
            # Not the episode itself, which the scale would keep alive together with its client.
            occasion = Occasion(ref(episode), episode.steps, episode.began, now, played, is_ending)
            if scale.proves_lasting(column[row, own], beyond[row, own], occasion):
                lasting = place, value
                continue
            found.append(row)
            episode.whole &= not discounts
            # A simulator that stays blown up gets one warning for each field, not each step.
            reported = self._reported.setdefault(episode, {})
            if reported.get(scale) != occasion.part:
                reported[scale] = occasion.part
                self._report(_Finding(scale, episode, place, element % scale.width, value))
        if lasting is not None:
            logger.info("%s keeps reaching sizes like %g, so such values now count.", *lasting)
        return found

    def _report(self, finding: _Finding, is_late: bool = False) -> None:
        if finding.scale.is_opening:
            self._unconfirmed = [*self._unconfirmed, finding][:_MOST_WARNINGS]
            return
        limit = finding.scale.limit()[finding.element]
        if is_late and abs(finding.value) <= limit:
            return
        client = finding.episode.client
        text = f"{finding.place} was {finding.value:g}, where up to {limit:.3g} is plausible"
        client.note_error(f"{text}.")
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS or str(self._warnings).rstrip("0") == "1":
            logger.warning(
                'The client "%s" sent an implausible value: %s. It is left out of training and of '
                "the metrics. Such cases so far: %d.",
                *(client.name, text, self._warnings),
            )


def _rewards_of(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return np.array(block.rewards)[:, None], np.equal(block.kinds, messages.TERMINATED)


def _stacked(states: Iterable[Sequence[np.ndarray]]) -> Columns:
    return [np.array(by_leaf) for by_leaf in zip(*states, strict=True)]
