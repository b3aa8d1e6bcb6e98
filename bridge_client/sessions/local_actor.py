"""Acts on rows from a policy's graph, in this process."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bridge_client.inference.graph import Decision, Graph, GraphPolicy
from bridge_client.inference.noise import NOISE_KEY, Noise, NoNoise
from bridge_client.steps.records import Lane
from bridge_client.steps.rows import Packed
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks

_States = list[tuple[Lane, np.ndarray]]


class Actor:
    """Explores in training episodes, and is greedy in the others."""

    def __init__(self, declaration: Declaration, seed: int | None) -> None:
        self._roles = list(declaration.roles)
        noise = Noise(None if seed is None else [seed, NOISE_KEY])
        self._noise: dict[bool, Any] = {True: noise, False: NoNoise()}
        # The latest graph's quick ways to act on one row, by policy and whether it explores.
        self._graph: Graph | None = None
        self._quick: dict[tuple[GraphPolicy, bool], Callable[[Columns], Decision] | None] = {}

    def decide(self, graph: Graph, rows: Sequence[Packed]) -> None:
        """Fills in the rows' actions, samples and log-probabilities, and moves the states on."""
        if graph is not self._graph:
            self._graph, self._quick = graph, {}
        states: _States = []
        for packed in rows:
            lanes, quick = packed.lanes, None
            policy = graph.policy_for(self._roles[packed.role], lanes[0].agent)
            if len(lanes) == 1 and packed.masks is None:
                if (key := (policy, lanes[0].record.train)) not in self._quick:
                    self._quick[key] = policy.for_one_row(packed.columns, self._noise[key[1]])
                quick = self._quick[key]
            if quick is not None:
                decision = quick(packed.columns)
            elif len(lanes) == 1 or _are_alike(lanes):
                decision = self._run(policy, lanes, packed.columns, packed.masks, states)
            else:
                decision = self._run_in_groups(graph, packed, states)
            packed.actions, _, packed.samples, packed.log_probabilities = decision
        # Only now, so that a call that fails changes nothing.
        for lane, state in states:
            lane.state = state

    def watch(self, graph: Graph, rows: Sequence[Packed]) -> None:
        """Shows a recurrent policy rows whose actions were chosen elsewhere."""
        self.decide(graph, [dataclasses.replace(packed) for packed in rows])

    def _run_in_groups(self, graph: Graph, packed: Packed, states: _States) -> Decision:
        role, lanes = self._roles[packed.role], packed.lanes
        groups: dict[tuple[GraphPolicy, bool], list[int]] = {}
        for index, lane in enumerate(lanes):
            key = graph.policy_for(role, lane.agent), lane.record.train
            groups.setdefault(key, []).append(index)
        parts = []
        for (policy, _), rows in groups.items():
            columns = [column[rows] for column in packed.columns]
            masks = packed.masks and [None if m is None else m[rows] for m in packed.masks]
            parts.append(self._run(policy, [lanes[row] for row in rows], columns, masks, states))
        return _merge(parts, np.argsort(np.concatenate(list(groups.values()))))

    def _run(
        self,
        policy: GraphPolicy,
        lanes: Sequence[Lane],
        columns: Columns,
        masks: Masks | None,
        states: _States,
    ) -> Decision:
        noise = self._noise[lanes[0].record.train]
        if not policy.state_size:
            return policy.run(columns, masks, None, noise)
        state = np.zeros((len(lanes), policy.state_size), np.float32)
        for index, lane in enumerate(lanes):
            # A new server may have another model.
            if lane.state is not None and len(lane.state) == policy.state_size:
                state[index] = lane.state
        decision = policy.run(columns, masks, state, noise)
        assert decision.state is not None
        states += zip(lanes, decision.state, strict=True)
        return decision


def _are_alike(lanes: Sequence[Lane]) -> bool:
    return lanes[0].agent is None and len({lane.record.train for lane in lanes}) == 1


def _merge(parts: Sequence[Decision], order: np.ndarray) -> Decision:
    def gather(pieces: Sequence[Any]) -> np.ndarray:
        return np.concatenate(pieces)[order]

    actions, _, samples, log_probabilities = zip(*parts, strict=True)
    columns = [gather(by_leaf) for by_leaf in zip(*actions, strict=True)]
    return Decision(columns, None, gather(samples), gather(log_probabilities))
