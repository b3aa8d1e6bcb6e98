"""What the two actors share: calling a module, masking its logits, and checking what it gives."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.columns import Columns as Column
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from bridge_client.wire.layout import Columns, Layout
from bridge_server.errors import ConfigError, TrainingDiverged
from bridge_server.policy.actions import MASK, ActionMap
from bridge_server.rllib.acting.correlated_noise import CorrelatedNoise
from bridge_server.rllib.acting.episodes import as_episode
from bridge_server.rllib.models.distributions import mask_output
from bridge_server.rllib.models.modules import CHOSEN_VALUE, RANDOM_VALUES, QModule
from bridge_server.sampling.actor import Rows
from bridge_server.sampling.chunk import Chunk


class ModuleActor:
    takes_runs = False
    decides_early = False

    def __init__(
        self,
        name: str,
        module: Any,
        config: AlgorithmConfig,
        observations: Layout,
        actions: ActionMap,
        keeps_next_masks: bool,
    ) -> None:
        self.name = name
        self.module: Any = module.eval() if isinstance(module, torch.nn.Module) else module
        self.observations = observations
        self.actions = actions
        self.weights_version = 0
        self.lookback = max(config.episode_lookback_horizon, 1)
        self.keeps_next_masks = keeps_next_masks
        self.initial_state = None
        if module.is_stateful():
            self.initial_state = tree.map_structure(np.asarray, module.get_initial_state())
        self.explore = config.explore
        # If set, evaluations explore too, as training did after this many steps.
        self.samples_at: int | None = None
        self._multi_policy = config.is_multi_agent
        takes_noise = isinstance(module, QModule) or not actions.takes_masks
        correlation = getattr(config, "noise_correlation", None) if takes_noise else None
        self.noise = CorrelatedNoise.of(correlation, sum(own.size for own in actions.layout.leaves))

    def explores(self, rows: Rows) -> bool:
        return (rows.train or self.samples_at is not None) and self.explore

    def decide(self, rows: Rows) -> Columns:
        raise NotImplementedError

    def anticipate(self, rows: Rows) -> None:
        raise NotImplementedError

    def forward(self, batch: dict[str, Any], rows: Rows, env_steps: int) -> dict[str, Any]:
        # A new thread runs matrix products on every core, until torch is asked for its limit there.
        torch.get_num_threads()
        mask = None
        if rows.mask is not None:
            timed = rows.mask if self.initial_state is None else rows.mask[:, None]
            mask = batch[MASK] = torch.from_numpy(timed)
        noise = self.noise if rows.train and self.explore else None
        if noise is not None and isinstance(self.module, QModule):
            batch[RANDOM_VALUES] = noise.draw(rows.lanes, self.module.action_space.n, env_steps)
        with torch.no_grad():
            if self.explores(rows):
                steps = env_steps if self.samples_at is None else self.samples_at
                outputs = self.module.forward_exploration(batch, t=steps)
            else:
                outputs = self.module.forward_inference(batch)
        numbers = outputs.pop(CHOSEN_VALUE, outputs.get(Column.ACTION_DIST_INPUTS))
        if isinstance(numbers, torch.Tensor) and not (numbers.detach().numpy() < np.inf).all():
            raise self.diverged()
        if rows.restricts():
            mask_output(outputs, Column.ACTION_DIST_INPUTS, mask)
        if noise is not None and Column.ACTIONS not in outputs:
            logits = outputs[Column.ACTION_DIST_INPUTS]
            kind = self.module.get_exploration_action_dist_cls()
            outputs[Column.ACTIONS] = noise.sample(rows.lanes, logits, kind, env_steps)
        return outputs

    def forget(self, lane: Hashable) -> None:
        if self.noise is not None:
            self.noise.forget(lane)

    def checked(self, actions: Any, rows: Rows) -> Columns:
        """Returns actions as columns, unless they are not fit to leave the server."""
        columns = [np.asarray(column) for column in self.actions.layout.split(actions)]
        if any(column.dtype.kind == "f" and not np.isfinite(column).all() for column in columns):
            raise self.diverged()
        mask = rows.mask
        if mask is not None and rows.restricts() and not self.actions.allows(columns, mask):
            raise ConfigError(
                f'The RLModule of "{self.name}" chose an action that the simulator had masked. '
                f'A module that picks its own actions must heed batch["{MASK}"].'
            )
        return columns

    def labelled(self, chunk: Chunk, lane: Any) -> Chunk:
        chunk.agent = lane.agent
        return chunk

    def episode_of(self, chunk: Chunk) -> SingleAgentEpisode:
        spaces = self.observations.space, self.actions.layout.space
        return as_episode(chunk, *spaces, several=self._multi_policy)

    def diverged(self) -> TrainingDiverged:
        return TrainingDiverged(f'The policy "{self.name}" gave NaN or infinity for an action.')
