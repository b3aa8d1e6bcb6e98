"""One policy's recorded steps, as its model takes them, to draw batches from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns as Column
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from bridge_server.policy.actions import MASK
from bridge_server.rllib.learning.recorded import model_observations
from bridge_server.sampling.actor import Policy

if TYPE_CHECKING:
    from bridge_server.recording.reader import Stretch

# The batch column that is False where nobody chose the action.
CHOSEN = "chosen"
_ROWS_AT_ONCE = 1024


class OfflineDataset:
    """Each stretch has a row for each step, and then one for its last observation alone.

    Rows are drawn in sequences of consecutive ones; without memory, those are single rows. Each
    sequence starts from the state in which the one before it ended, when that was last drawn.
    """

    def __init__(self, stretches: Sequence["Stretch"], policy: Policy, module: Any) -> None:
        self._module, self._policy = module, policy
        sizes = np.array([len(stretch.rewards) + 1 for stretch in stretches])
        self._last_rows = sizes.cumsum() - 1
        self._stretch_of = np.repeat(np.arange(len(sizes)), sizes)
        self._is_step = np.ones(sizes.sum(), bool)
        self._is_step[self._last_rows] = False
        self.steps = int(self._is_step.sum())
        self.observations = model_observations(stretches, policy)
        by_leaf = zip(*(stretch.actions for stretch in stretches), strict=True)
        actions = policy.actions.to_model([np.concatenate(parts) for parts in by_leaf])
        self._actions = [self._by_row([column]) for column in actions]
        self._rewards = self._by_row([stretch.rewards for stretch in stretches])
        self._chosen = self._by_row([stretch.chosen for stretch in stretches])
        self._masks = None
        if policy.actions.takes_masks:
            flags = [policy.actions.logit_mask(s.masks, len(s.rewards)) for s in stretches]
            self._masks = self._by_row(flags) | ~self._is_step[:, None]
        self._goes_on = np.array([not stretch.terminated for stretch in stretches])

        self._length = module.model_config["max_seq_len"] if module.is_stateful() else 1
        offsets = np.arange(len(self._is_step)) - (self._last_rows + 1 - sizes)[self._stretch_of]
        self._starts = np.flatnonzero(offsets % self._length == 0)
        self._drawable = np.flatnonzero(self._is_step[self._starts])
        self._states = {
            name: np.tile(np.asarray(initial), (len(self._starts), 1))
            for name, initial in module.get_initial_state().items()
        }
        self._gamma = np.nan
        self._returns = self._discounts = self._targets = np.zeros(0)

    def returns(self, gamma: float) -> np.ndarray:
        """For each row, the discounted sum of the recorded rewards from there on."""
        if gamma != self._gamma:
            self._gamma, self._returns = gamma, np.zeros(len(self._rewards))
            later, steps = 0.0, self._is_step.tolist()
            for row, reward in reversed(list(enumerate(self._rewards.tolist()))):
                self._returns[row] = later = reward + gamma * later if steps[row] else 0.0
            self._discounts = gamma ** (self._last_rows[self._stretch_of] - np.arange(len(steps)))
        return self._returns

    def estimate_returns(self, gamma: float, reward_scale: float) -> None:
        """Where a stretch was cut short, the critic's present value stands for what follows."""
        recorded = self.returns(gamma) * reward_scale
        values, cut = np.zeros(len(self._last_rows)), np.flatnonzero(self._goes_on)
        at_once = max(_ROWS_AT_ONCE // self._length, 1)
        for stretches in (cut[start : start + at_once] for start in range(0, len(cut), at_once)):
            rows = self._last_rows[stretches]
            sequences = np.searchsorted(self._starts, rows, "right") - 1
            found = self._run(self._module.compute_values, sequences).cpu().numpy()
            places = np.arange(len(rows)), rows - self._starts[sequences]
            values[stretches] = found.reshape(len(rows), -1)[places]
        self._targets = recorded + self._discounts * values[self._stretch_of]

    def draw(self, steps: int, random: np.random.Generator) -> dict[str, Any]:
        sequences = random.choice(self._drawable, max(steps // self._length, 1))
        rows, batch = self._rows(sequences), self._inputs(sequences)
        batch[Column.ACTIONS] = self._policy.actions.layout.join([a[rows] for a in self._actions])
        batch[Column.VALUE_TARGETS] = self._targets[rows].astype(np.float32)
        batch[Column.LOSS_MASK], batch[CHOSEN] = self._is_step[rows], self._chosen[rows]
        if self._masks is not None:
            batch[MASK] = self._masks[rows]
        if self._states:
            batch[Column.SEQ_LENS] = self._is_step[rows].sum(axis=1)
            reached = self._run(self._module.forward_inference, sequences)[Column.STATE_OUT]
            followed = self._is_step[rows[:, -1]]
            for name, state in reached.items():
                self._states[name][sequences[followed] + 1] = state.cpu().numpy()[followed]
        return batch

    def _by_row(self, by_step: list[np.ndarray]) -> np.ndarray:
        steps = np.concatenate(by_step)
        rows = np.zeros((len(self._is_step), *steps.shape[1:]), steps.dtype)
        rows[self._is_step] = steps
        return rows

    def _rows(self, sequences: np.ndarray) -> np.ndarray:
        """A stretch's last row pads its last sequence."""
        starts = self._starts[sequences]
        if not self._states:
            return starts
        last = self._last_rows[self._stretch_of[starts]]
        return np.minimum(starts[:, None] + np.arange(self._length), last[:, None])

    def _inputs(self, sequences: np.ndarray) -> dict[str, Any]:
        rows = self._rows(sequences)
        seen = self._policy.observations.layout.join([leaf[rows] for leaf in self.observations])
        states = tree.map_structure(lambda state: state[sequences], self._states)
        return {Column.OBS: seen, Column.STATE_IN: states} if states else {Column.OBS: seen}

    @torch.no_grad()
    def _run(self, method: Any, sequences: np.ndarray) -> Any:
        device = next(self._module.parameters()).device
        return method(convert_to_torch_tensor(self._inputs(sequences), device))
