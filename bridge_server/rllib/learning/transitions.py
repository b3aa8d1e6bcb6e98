"""One policy's chunks in a replay buffer, and the transitions that are drawn from them."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns

from bridge_server.policy.actions import MASK, NEXT_MASK
from bridge_server.rllib.compat import introspection
from bridge_server.rllib.learning.columnar import as_tensors
from bridge_server.rllib.learning.replay import ReplayBuffer
from bridge_server.sampling.chunk import Chunk

# A recorded chunk's output: false for an action that stood in for a late one.
CHOSEN = "chosen"
_MOST_OPEN_TAILS = 100_000
_RETURN_WINDOW = 5
# Half of a continuous action's range.
_NEAR = 1.0
# Takes observations, actions and masks, and says which of the actions the policy would take now.
Judge = Callable[[dict[str, Any]], np.ndarray]


class Transitions:
    """`like` shows how observations and actions are nested."""

    def __init__(self, buffer: ReplayBuffer, like: Chunk) -> None:
        self.buffer = buffer
        # Of the latest lanes that were added from their start to their end.
        self.returns: deque[float] = deque(maxlen=_RETURN_WINDOW)
        examples = {"observation": like.observations, "action": like.actions}
        self._nesting = tree.map_structure(lambda _: None, examples)
        self._columns = {name: list(_named(name, own)) for name, own in examples.items()}
        # For each lane that goes on, by its id and step, its latest row's serial and its return.
        self._tails: dict[tuple[str, int], tuple[int, float]] = {}

    def add(self, chunk: Chunk) -> None:
        buffer, unknown = self.buffer, (None, math.nan if chunk.start else 0.0)
        tail, earned = self._tails.pop((chunk.id, chunk.start), unknown)
        earned += float(chunk.rewards.sum())
        known = [] if tail is None or not buffer.holds(tail) else [tail]
        leaves = _named("observation", chunk.observations)
        rows = {name: leaf[len(known) :] for name, leaf in leaves.items()}
        serials = np.array([*known, *buffer.append(rows)])
        steps = _named("action", chunk.actions)
        steps["reward"] = chunk.rewards.astype(np.float32)
        steps["terminated"] = np.zeros(len(chunk), bool)
        steps["terminated"][-1] = chunk.terminated
        for name in {MASK, NEXT_MASK, CHOSEN} & chunk.outputs.keys():
            steps[name] = chunk.outputs[name]
        buffer.link(serials, steps)
        if not chunk.done:
            self._tails[chunk.id, chunk.start + len(chunk)] = serials[-1], earned
        elif not math.isnan(earned):
            self.returns.append(earned)
        if len(self._tails) > _MOST_OPEN_TAILS:  # Lanes that vanished just after a cut.
            del self._tails[next(iter(self._tails))]

    def take(
        self, rows: np.ndarray, n_step: int, gamma: float, judge: Judge | None
    ) -> dict[str, Any]:
        """With a judge, a return ends before an action that the policy would not take (Watkins)."""
        path, real = self.buffer.follow(rows, n_step)
        if n_step > 1 and judge is not None:
            agrees = judge(self._steps(path[:, 1:-1].ravel())).reshape(len(rows), -1)
            real[:, 1:] &= np.logical_and.accumulate(agrees, axis=1)
        steps, each, columns = real.sum(axis=1), np.arange(len(rows)), self.buffer.columns
        last = path[each, steps - 1]
        discounts = real * gamma ** np.arange(n_step)
        batch = self._steps(rows) | {
            Columns.NEXT_OBS: self._nested("observation", path[each, steps]),
            Columns.REWARDS: (columns["reward"][path[:, :-1]] * discounts).sum(axis=1),
            Columns.TERMINATEDS: columns["terminated"][last],
            "n_step": steps,
        }
        return batch | {NEXT_MASK: columns[NEXT_MASK][last]} if MASK in columns else batch

    def _steps(self, rows: np.ndarray) -> dict[str, Any]:
        steps = {
            Columns.OBS: self._nested("observation", rows),
            Columns.ACTIONS: self._nested("action", rows),
        }
        columns = self.buffer.columns
        return steps | {MASK: columns[MASK][rows]} if MASK in columns else steps

    def _nested(self, name: str, rows: np.ndarray) -> Any:
        leaves = [self.buffer.columns[key][rows] for key in self._columns[name]]
        nesting = self._nesting[name]
        return leaves[0] if nesting is None else tree.unflatten_as(nesting, leaves)


@torch.no_grad()
def would_take(module: Any, steps: dict[str, Any]) -> np.ndarray:
    """Which of the steps' actions are the module's greedy ones, or near them if continuous."""
    seen, taken = as_tensors({Columns.OBS: steps[Columns.OBS]}), steps[Columns.ACTIONS]
    if introspection.is_epsilon_greedy(module):
        scores = module.compute_q_values(seen)["qf_preds"]
    else:
        scores = module.forward_inference(seen)[Columns.ACTION_DIST_INPUTS]
    if taken.dtype.kind == "f":
        distribution = module.get_inference_action_dist_cls().from_logits(scores)
        return np.abs(distribution.to_deterministic().sample().numpy() - taken).max(1) < _NEAR
    return np.where(steps.get(MASK, True), scores.numpy(), -np.inf).argmax(1) == taken


def _named(name: str, nested: Any) -> dict[str, np.ndarray]:
    return {f"{name}/{index}": leaf for index, leaf in enumerate(tree.flatten(nested))}
