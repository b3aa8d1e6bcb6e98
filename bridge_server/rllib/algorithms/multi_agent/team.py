"""What QMIX and MADDPG share: replaying the steps of whole teams, and a module for the team."""

from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from bridge_client.wire.layout import Layout
from bridge_server.config.model_settings import ModelSettings
from bridge_server.policy.observations import ObservationMap
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.algorithms.multi_agent.team_recorder import TeamRecorder
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.modules import Batch

# Names the team's module, its replay buffer, and its columns in a batch.
TEAM = "__team__"


class TeamLoop(ReplayLoop):
    """A policy's batches are [sequence, time, slot, ...]; the team's have no slots."""

    # What a policy's batch holds of each step, besides what was observed before and after.
    step_columns: tuple[str, ...] = ("action",)

    def setup(self, config: Any) -> None:
        super().setup(config)
        sampler = self.env_runner.sampler
        self._states = _state_map(sampler.policy_map)
        sampler.watcher = TeamRecorder(self.buffer(TEAM), sampler.policies, self._states)
        self._rows_counted = 0

    def layouts(self) -> dict[str, Layout]:
        states = _state_map(self.env_runner.sampler.policy_map)
        return super().layouts() | ({} if states is None else {TEAM: states.layout})

    def take_statistics(self, rollout: Any) -> None:
        if self._states is not None and rollout.chunks:
            with self.env_runner.sampler.paused():
                buffer, leaves = self.buffer(TEAM), range(len(self._states.layout.leaves))
                rows = np.arange(self._rows_counted, buffer.rows_added) % buffer.capacity
                self._rows_counted = buffer.rows_added
                states = [buffer.columns[f"state/{leaf}"][rows] for leaf in leaves]
            self.normalization.add_inputs(TEAM, [states])
        super().take_statistics(rollout)

    def overlaps(self) -> bool:
        """Steps enter the buffer as they come, so their timing would decide what is drawn."""
        return False

    def store(self, chunks: list[Any]) -> None:
        """The team's steps are in the buffer already."""

    def draw(self) -> dict[str, Batch]:
        # Simulators with a deadline are answered, and so recorded, during updates too.
        with self.env_runner.sampler.paused():
            rows, weights = self.draw_rows(TEAM, self.config.total_train_batch_size)
            return self._sequences(rows, weights) if len(rows) else {}

    def _sequences(self, rows: np.ndarray, weights: np.ndarray) -> dict[str, Batch]:
        buffer, model = self.buffer(TEAM), ModelSettings.model_validate(self.config.model_config)
        path, real = buffer.follow(rows, model.max_seq_len if model.use_lstm else 1)
        length = real.sum(axis=1).max()
        path, real = path[:, : length + 1], real[:, :length]
        columns, steps = buffer.columns, path[:, :-1]

        def nested(prefix: str, layout: Layout, at: np.ndarray) -> Any:
            return layout.join([columns[f"{prefix}/{n}"][at] for n in range(len(layout.leaves))])

        team = {key: columns[key][steps] for key in ("reward", "terminated")}
        policies = self.env_runner.sampler.policies
        # The team earns the sum of its agents' rewards.
        typical = self.normalization.typical_return
        team["reward"] /= sum(typical(n) * columns[f"{n}/present"].shape[1] for n in policies) or 1
        batches = {TEAM: {**team, "real": real, "weights": weights}}
        if self._states is not None:
            batches[TEAM]["state"] = nested("state", self._states.layout, steps)
            batches[TEAM]["next_state"] = nested("state", self._states.layout, path[:, 1:])
        for name, policy in policies.items():
            batch = {key: columns[f"{name}/{key}"][path] for key in ("present", "fresh", "mask")}
            batch["observation"] = nested(f"{name}/observation", policy.observations.layout, path)
            batch |= {key: columns[f"{name}/{key}"][steps] for key in self.step_columns}
            if "reward" in batch:
                batch["reward"] *= self.normalization.reward_scale(name)
            if model.use_lstm:
                batch["memory"] = {
                    key: columns[f"{name}/memory/{key}"][path[:, :1]] for key in "hc"
                }
            batches[name] = batch
        return batches


def add_team(config: Any, policy_map: PolicyMap, agent: type, team: type, **settings: Any) -> None:
    """Gives each policy the module `agent`, and the learner the module `team` besides.

    That one observes the global state; with none, it observes a constant.
    """
    states = _state_map(policy_map)
    spec = RLModuleSpec(
        team,
        spaces.Discrete(1) if states is None else states.layout.space,
        spaces.Discrete(1),
        learner_only=True,
        model_config={"has_state": states is not None, **settings},
    )
    agents = {name: RLModuleSpec(agent) for name in policy_map.roles}
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={**agents, TEAM: spec}))


def _state_map(policy_map: PolicyMap) -> ObservationMap | None:
    space = policy_map.declaration.state_space
    return None if space is None else ObservationMap(space, normalize=False, frame_stack=1)
