"""The training step of the algorithms that learn from a replay buffer."""

import functools
import uuid
from typing import Any

import numpy as np
import tree
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import metrics as names
from ray.rllib.utils.numpy import convert_to_numpy

from bridge_server.errors import SettingError
from bridge_server.rllib.compat import internals, introspection
from bridge_server.rllib.learning.imitation import Imitation, can_imitate, mean_return
from bridge_server.rllib.learning.learners import Batches
from bridge_server.rllib.learning.loops import BridgeAlgorithm
from bridge_server.rllib.learning.recorded import read_recording, recorded_chunks
from bridge_server.rllib.learning.replay import ReplayBuffer, Segment
from bridge_server.rllib.learning.transitions import Judge, Transitions, would_take
from bridge_server.rllib.models.modules import IMITATION, DefaultModule
from bridge_server.sampling.chunk import Chunk

# Steps reach the replay buffer in chunks of this many, or as their episode ends.
_REPLAY_CHUNK = 32
# Episodes may never end, so waiting for them takes at most this many times `learning_starts`.
_MOST_WAIT = 10


def allow_any_n_step(config: Any) -> None:
    """RLlib holds it to a fragment's length, and fails on a range. ReplayLoop needs no limit."""
    kind = type(config)

    def validate(self: Any) -> None:
        fragment = self.rollout_fragment_length
        internals.set_frozen(self, "rollout_fragment_length", "auto")
        kind.validate(self)
        internals.set_frozen(self, "rollout_fragment_length", fragment)

    config.__class__ = type(kind.__name__, (kind,), {"validate": validate})


class ReplayLoop(DQN, BridgeAlgorithm):
    """Replays `training_intensity` steps for each one that arrives.

    The updates for one rollout run while the simulators play the next. The actors get the weights
    between two rollouts, so a seed gives the same run however fast either side is.
    """

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.buffers: dict[str, ReplayBuffer] = {}
        self._updates_owed = 0.0
        self._has_learner_connector = bool(internals.own_parts(self.config)["learner_connector"])
        self._played: dict[str, Transitions] = {}
        # Read at the first step, so that a restored trainer can act without it.
        self._recorded: dict[str, Transitions] | None = None
        self._imitations: dict[str, Imitation] = {}
        self._drawn: dict[str, np.ndarray] = {}
        self._random = np.random.default_rng(self.config.seed)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> None:
        return None

    def buffer(self, name: str) -> ReplayBuffer:
        if name not in self.buffers:
            settings = self.config.replay_buffer_config
            alpha = settings.get("alpha", 0.6) if "Prioritized" in str(settings["type"]) else 0.0
            self.buffers[name] = ReplayBuffer(int(settings["capacity"]), alpha, self.config.seed)
        return self.buffers[name]

    def buffers_to_save(self) -> dict[str, ReplayBuffer]:
        return self.buffers if self.config.store_buffer_in_checkpoints else {}

    def load_buffer(self, name: str, segments: list[Segment], priorities: Segment) -> None:
        self.buffer(name).load(segments, priorities)
        self._played.pop(name, None)
        self._updates_owed = 0.0

    def overlaps(self) -> bool:
        """Other modules draw on torch's one generator as they learn, and the actors do too."""
        learner = self.local_learner  # A remote one has a process of its own.
        return learner is None or (
            learner.fast and all(isinstance(own, DefaultModule) for own in learner.module.values())
        )

    def training_step(self) -> None:
        config = self.config
        if self._recorded is None:
            self._recorded = self._read_recording()
        updates = self._take_owed()
        rollout = self.collect_rollout(
            lambda own: own.env_steps >= config.get_rollout_fragment_length(),
            chunk_length=_REPLAY_CHUNK,
            meanwhile=functools.partial(self.replay, updates) if updates else None,
        )
        self.store(rollout.chunks)
        if self._has_started():
            fragment = config.get_rollout_fragment_length()
            intensity = config.training_intensity or config.total_train_batch_size / fragment
            self._updates_owed += rollout.env_steps * intensity / config.total_train_batch_size
        if not self.overlaps():
            self.replay(updates := self._take_owed())
        # New chunks have moved the scales of the inputs.
        if updates or rollout.chunks:
            self.send_weights()

    def replay(self, updates: int) -> None:
        for policy, imitation in self._imitations.items():
            if updates and policy in self._played:
                imitation.fit_if_new(self._played[policy].returns)
        for left in reversed(range(updates)):
            # Metrics cost as much as a small network's update, so only priorities get them all.
            self._update(report=not left or any(own.alpha for own in self.buffers.values()))

    def store(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            if chunk.policy not in self._played:
                self._played[chunk.policy] = Transitions(self.buffer(chunk.policy), chunk)
            self._played[chunk.policy].add(chunk)

    def draw(self) -> Batches:
        """Returns a batch for each policy that has steps. A recording gives half of it."""
        config, batches = self.config, {}
        if not isinstance(n_step := config.n_step, int):
            n_step = int(self._random.integers(n_step[0], n_step[1], endpoint=True))
        for policy, played in self._played.items():
            recorded, judge = (self._recorded or {}).get(policy), self._judge(policy)
            lent = 0 if recorded is None else config.total_train_batch_size // 2
            rows, weights = self.draw_rows(policy, config.total_train_batch_size - lent)
            if not len(rows):
                continue
            batch = played.take(rows, n_step, config.gamma, judge) | {"weights": weights}
            if recorded is not None and lent:
                rows, weights = recorded.buffer.sample(lent, 0.0)
                # Uncut, these returns show the worth of what the policy does not do yet.
                more = recorded.take(rows, n_step, config.gamma, None) | {"weights": weights}
                if imitation := self._imitations.get(policy):
                    batch[IMITATION] = np.zeros_like(batch["weights"])
                    more[IMITATION] = imitation.weights(rows, played.returns)
                batch = tree.map_structure(lambda *halves: np.concatenate(halves), batch, more)
            if not self._has_learner_connector:  # The learner scales those of episodes itself.
                batch[Columns.REWARDS] *= self.normalization.reward_scale(policy)
            batches[policy] = batch
        return batches

    def draw_rows(self, name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        beta = self.config.replay_buffer_config.get("beta") or 0.0
        recency = getattr(self.config, "replay_recency", None) or 0.0
        rows, weights = self.buffer(name).sample(count, beta, recency)
        self._drawn[name] = rows
        return rows, weights

    def _read_recording(self) -> dict[str, Transitions]:
        if not (path := getattr(self.config, "input", None)):
            return {}
        if internals.own_parts(self.config)["env_to_module_connector"]:
            raise SettingError("input", "your env-to-module connectors cannot run on a recording.")
        sampler, recorded = self.env_runner.sampler, {}
        # Restored weights are fitted to the statistics that came with them.
        is_new = self.normalization.is_new
        for name, stretches in read_recording(path, sampler.policy_map, "all").items():
            with sampler.paused():  # Simulators with a deadline use the normaliser too.
                chunks = recorded_chunks(name, stretches, sampler.policies[name])
            if is_new:
                self.normalization.add_chunks(chunks, self.config.gamma)
            if chunks:
                buffer = ReplayBuffer(sum(len(own) + 1 for own in chunks), 0.0, self.config.seed)
                recorded[name] = Transitions(buffer, chunks[0])
                if name in self.layouts() and can_imitate(self.env_runner.policy_set.module[name]):
                    goal = mean_return(chunks)
                    self._imitations[name] = Imitation(self, name, recorded[name], goal)
            for chunk in chunks:
                recorded[name].add(chunk)
        return recorded

    def _judge(self, policy: str) -> Judge | None:
        """None where a user's own parts hide what the policy would do."""
        module = self.env_runner.policy_set.module[policy]
        known = isinstance(module, DefaultModule) or introspection.is_epsilon_greedy(module)
        if known and not self._has_learner_connector:
            return functools.partial(would_take, module)
        return None

    def _has_started(self) -> bool:
        # Counted in the buffer, so that it fills again after a resume without one.
        stored = sum(buffer.steps_added for buffer in self.buffers.values())
        steps = self.config.num_steps_sampled_before_learning_starts
        episodes = getattr(self.config, "learning_starts_episodes", None) or 0
        explored = self.env_runner.sampler.metrics.episodes >= episodes
        return stored >= steps * (1 if explored else _MOST_WAIT)

    def _take_owed(self) -> int:
        updates, self._updates_owed = divmod(self._updates_owed, 1)
        return int(updates)

    def _update(self, report: bool) -> None:
        if not (batches := self.draw()):
            return
        if self._has_learner_connector:
            episodes = [own for item in batches.items() for own in self._as_episodes(*item)]
            results = self.learner_group.update(episodes=episodes, timesteps=self.timesteps())
        else:
            results = self.fit(batches, self.config.total_train_batch_size, report=report)
        if not report:
            return
        for name, rows in self._drawn.items():
            logged = [result.get(name, {}).pop(names.TD_ERROR_KEY, None) for result in results]
            errors = [convert_to_numpy(e) for stats in logged if stats for e in stats.peek()]
            flat = np.concatenate(errors or [[]], axis=None)
            if len(flat) == self.config.total_train_batch_size:
                self.buffers[name].prioritize(rows, flat[: len(rows)])
        self.metrics.aggregate(results, key=names.LEARNER_RESULTS)

    def _as_episodes(self, policy: str, batch: dict[str, Any]) -> list[SingleAgentEpisode]:
        """One-step episodes, as a user's learner connectors expect them of a replay buffer."""
        episodes = []
        for index in range(len(batch["weights"])):
            step = tree.map_structure(lambda column, at=index: column[at], batch)
            episode = SingleAgentEpisode(
                observations=[step.pop(Columns.OBS), step.pop(Columns.NEXT_OBS)],
                actions=[step.pop(Columns.ACTIONS)],
                rewards=[step.pop(Columns.REWARDS)],
                terminated=bool(step.pop(Columns.TERMINATEDS)),
                extra_model_outputs={name: [value] for name, value in step.items()},
                len_lookback_buffer=0,
            )
            if self.config.is_multi_agent:
                episode.agent_id = episode.module_id = policy
                episode.multi_agent_episode_id = uuid.uuid4().hex
            episodes.append(episode)
        return episodes
