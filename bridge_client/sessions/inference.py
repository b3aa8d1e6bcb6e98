"""Acts on rows from a policy's graph, in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge_client.graph import Decision, Graph, GraphPolicy
from bridge_client.records import Lane
from bridge_client.rows import Packed
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks

# Keeps the noise apart from the simulator's own random stream, which has the same seed.
_NOISE_KEY = 0x6E6F697365


class _NoNoise:
    """Stands in for a generator. The action is then greedy, and still comes with its sample."""

    def standard_normal(self, size: tuple[int, int], dtype: Any) -> np.ndarray:
        return np.zeros(size, dtype)

    def gumbel(self, size: tuple[int, int]) -> np.ndarray:
        return np.zeros(size)


class Actor:
    """Explores in training episodes, and is greedy in the others."""

    def __init__(self, declaration: Declaration, seed: int | None) -> None:
        self._roles = list(declaration.roles)
        self._multi_agent = declaration.multi_agent
        random = np.random.default_rng(None if seed is None else [seed, _NOISE_KEY])
        self._noise: dict[bool, Any] = {True: random, False: _NoNoise()}

    def decide(self, graph: Graph, rows: Sequence[Packed]) -> list[Decision]:
        """Returns a decision for each role's rows, and moves their lanes' states on."""
        decisions, states = [], list[tuple[Lane, np.ndarray]]()
        for packed in rows:
            decisions.append(self._decide(graph, packed, states))
        # Only now, so that a call that fails changes nothing.
        for lane, state in states:
            lane.state = state
        return decisions

    def _decide(
        self, graph: Graph, packed: Packed, states: list[tuple[Lane, np.ndarray]]
    ) -> Decision:
        role, lanes = self._roles[packed.role], packed.lanes
        groups: dict[tuple[Any, bool], list[int]] = {}
        policy = None if self._multi_agent else graph.policy_for(role)
        for index, lane in enumerate(lanes):
            key = policy or graph.policy_for(role, lane.agent), lane.record.train
            groups.setdefault(key, []).append(index)
        if len(groups) == 1:
            return self._run(*key, lanes, packed.columns, packed.masks, states)
        parts = []
        for key, rows in groups.items():
            columns = [column[rows] for column in packed.columns]
            masks = packed.masks and [None if m is None else m[rows] for m in packed.masks]
            parts.append(self._run(*key, [lanes[row] for row in rows], columns, masks, states))
        return _merge(parts, np.argsort(np.concatenate(list(groups.values()))))

    def _run(
        self,
        policy: GraphPolicy,
        explore: bool,
        lanes: Sequence[Lane],
        columns: Columns,
        masks: Masks | None,
        states: list[tuple[Lane, np.ndarray]],
    ) -> Decision:
        if not policy.state_size:
            return policy.run(columns, masks, None, self._noise[explore])
        state = np.zeros((len(lanes), policy.state_size), np.float32)
        for index, lane in enumerate(lanes):
            # A new server may have another model.
            if lane.state is not None and len(lane.state) == policy.state_size:
                state[index] = lane.state
        decision = policy.run(columns, masks, state, self._noise[explore])
        assert decision.state is not None
        states += zip(lanes, decision.state, strict=True)
        return decision


def _merge(parts: Sequence[Decision], order: np.ndarray) -> Decision:
    def gather(pieces: Sequence[Any]) -> np.ndarray:
        return np.concatenate(pieces)[order]

    actions, _, samples, log_probabilities = zip(*parts, strict=True)
    columns = [gather(by_leaf) for by_leaf in zip(*actions, strict=True)]
    return Decision(columns, None, gather(samples), gather(log_probabilities))
