"""Training steps for simulators that come at their own pace.

RLlib's own steps for these algorithms assume that each `sample()` holds a fixed number of steps.
"""

import secrets
import tempfile
import uuid
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils import metrics as names
from ray.rllib.utils.numpy import convert_to_numpy

from bridge_client.wire.layout import Layout
from bridge_server.errors import ConfigError
from bridge_server.policy.actions import MASK, NEXT_MASK
from bridge_server.rllib.compat import internals, introspection, torch_internals
from bridge_server.rllib.learning.normalization import Normalization
from bridge_server.rllib.learning.replay import ReplayBuffer

# Steps reach the replay buffer in chunks of this many, or as their episode ends.
_REPLAY_CHUNK = 32
_MOST_OPEN_TAILS = 100_000


def as_batch(columns: dict[str, dict[str, Any]], env_steps: int) -> MultiAgentBatch:
    """Each policy's columns, as a learner takes them."""
    tensors = {name: SampleBatch(_as_tensors(own)) for name, own in columns.items()}
    return MultiAgentBatch(tensors, env_steps)


def _as_tensors(nested: Any) -> Any:
    """As RLlib's convert_to_torch_tensor, in a tenth of the time."""
    if isinstance(nested, dict):
        return {key: _as_tensors(value) for key, value in nested.items()}
    if isinstance(nested, tuple):
        return tuple(map(_as_tensors, nested))
    tensor = torch.as_tensor(nested)
    return tensor.float() if tensor.is_floating_point() else tensor


class BridgeConfig(AlgorithmConfig):
    """For an algorithm that RLlib lacks. A subclass names its parts, and adds its settings."""

    default_learner: ClassVar[type]
    default_module: ClassVar[type]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.rollout_fragment_length: int | str = "auto"

    def get_default_learner_class(self) -> type:
        return self.default_learner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.default_module)


class BridgeAlgorithm(Algorithm):
    """What every algorithm gets."""

    def setup(self, config: Any) -> None:
        # For random choices that are the algorithm's own.
        self.own_seed = secrets.randbits(32) if self.config.seed is None else self.config.seed
        with internals.without_object_store(), torch_internals.without_compiler():
            super().setup(config)
        # The group's own way also goes through the object store.
        self.env_runner_group.sync_weights = lambda *_, **__: self.send_weights()
        inputs = bool(self.config.model_config.get("normalize_inputs"))
        self.normalization = Normalization(self.layouts(), inputs, self.config.normalize_returns)
        self.env_runner.on_rollout = self.take_statistics

    def layouts(self) -> dict[str, Layout]:
        """What each trained module observes."""
        trained = self.config.policies_to_train
        return {
            name: policy.observations.layout
            for name, policy in self.env_runner.policy_set.policies.items()
            if trained is None or (trained(name, None) if callable(trained) else name in trained)
        }

    def take_statistics(self, rollout: Any) -> None:
        if self.normalization.add_chunks(rollout.chunks, self.config.gamma):
            self.normalize_learners()

    def normalize_learners(self) -> None:
        for result in self.learner_group.foreach_learner(self.normalization.for_learners()):
            result.get()

    def _setup_logdir(self) -> None:
        # Otherwise each run leaves an empty folder in ~/ray_results.
        self._scratch = tempfile.TemporaryDirectory(prefix="rllib-bridge-")
        self._logdir = self._scratch.name

    def cleanup(self) -> None:
        super().cleanup()
        self._scratch.cleanup()

    def evaluate(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigError("Use Trainer.evaluate(): RLlib's own cannot reset these simulators.")

    def send_weights(self) -> None:
        state = self.learner_group.get_state(
            components=f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}", inference_only=True
        )
        self.env_runner.set_state(state[COMPONENT_LEARNER])

    def learn(self, **arguments: Any) -> None:
        """Updates the learner on `episodes` or a `batch`, and sends the actors its weights."""
        arguments.setdefault("timesteps", {names.NUM_ENV_STEPS_SAMPLED_LIFETIME: self._env_steps})
        self.metrics.aggregate(self.learner_group.update(**arguments), key=names.LEARNER_RESULTS)
        self.send_weights()

    def own_state(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold besides the modules' state and the optimisers'."""
        return {}

    def load_own_state(self, state: dict[str, np.ndarray]) -> None:
        """Takes what `own_state` gave, after the weights have been restored."""

    def buffers_to_save(self) -> dict[str, ReplayBuffer]:
        return {}

    def take_runner_metrics(self) -> None:
        self.metrics.aggregate([self.env_runner.get_metrics()], key=names.ENV_RUNNER_RESULTS)

    def collect_rollout(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments of the env runner's `gather`."""
        rollout = self.env_runner.gather(*args, **kwargs)
        self.take_runner_metrics()
        return rollout

    @property
    def _env_steps(self) -> int:
        return self.env_runner.sampler.metrics.env_steps


class ReplayLoop(DQN, BridgeAlgorithm):
    """DQN, SAC and TD3: replay `training_intensity` steps for each one that arrives."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.buffers: dict[str, ReplayBuffer] = {}
        self._updates_owed = 0.0
        self._has_learner_connector = bool(internals.own_parts(self.config)["learner_connector"])
        # For each lane that goes on, by its id and step, the serial number of its latest row.
        self._tails: dict[tuple[str, int], int] = {}
        # For each policy, an observation and an action, to show how they are nested.
        self._nesting: dict[str, dict[str, Any]] = {}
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

    def load_buffer(self, name: str, state: dict[str, np.ndarray]) -> None:
        self.buffer(name).set_state(state)
        self._tails.clear()

    def training_step(self) -> None:
        config = self.config
        fragment = config.get_rollout_fragment_length()
        rollout = self.collect_rollout(
            lambda own: own.env_steps >= fragment, chunk_length=_REPLAY_CHUNK
        )
        self.store(rollout.chunks)
        # Counted in the buffer, so that it fills again after a resume without one.
        stored = sum(buffer.steps_added for buffer in self.buffers.values())
        if stored >= config.num_steps_sampled_before_learning_starts:
            intensity = config.training_intensity or config.total_train_batch_size / fragment
            self._updates_owed += rollout.env_steps * intensity / config.total_train_batch_size
        updates, self._updates_owed = divmod(self._updates_owed, 1)
        for left in reversed(range(int(updates))):
            # Metrics cost as much as a small network's update, so only priorities get them all.
            self._update(report=not left or any(own.alpha for own in self.buffers.values()))
        # New chunks have moved the scales of the inputs.
        if updates or rollout.chunks:
            self.send_weights()

    def store(self, chunks: list[SingleAgentEpisode]) -> None:
        for chunk in chunks:
            policy = chunk.module_id or DEFAULT_MODULE_ID
            buffer = self.buffer(policy)
            observations, actions = chunk.get_observations(), chunk.get_actions()
            self._nesting.setdefault(policy, {"observation": observations, "action": actions})
            tail = self._tails.pop((chunk.id_, chunk.t_started), None)
            known = [] if tail is None or not buffer.holds(tail) else [tail]
            leaves = _named("observation", observations)
            rows = {name: leaf[len(known) :] for name, leaf in leaves.items()}
            serials = np.array([*known, *buffer.append(rows)])
            steps = _named("action", actions)
            steps["reward"] = np.asarray(chunk.get_rewards(), np.float32)
            steps["terminated"] = np.zeros(len(chunk), bool)
            steps["terminated"][-1] = chunk.is_terminated
            for name in {MASK, NEXT_MASK} & chunk.extra_model_outputs.keys():
                steps[name] = chunk.get_extra_model_outputs(name)
            buffer.link(serials, steps)
            if not chunk.is_done:
                self._tails[chunk.id_, chunk.t_started + len(chunk)] = serials[-1]
        while len(self._tails) > _MOST_OPEN_TAILS:  # Lanes that vanished just after a cut.
            del self._tails[next(iter(self._tails))]

    def draw(self) -> dict[str, dict[str, Any]]:
        """Returns a batch for each policy that has steps."""
        batches = {}
        for policy in self._nesting:
            rows, weights = self.draw_rows(policy)
            if len(rows):
                batches[policy] = {**self._transitions(policy, rows), "weights": weights}
        return batches

    def draw_rows(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        beta = self.config.replay_buffer_config.get("beta") or 0.0
        rows, weights = self.buffer(name).sample(self.config.total_train_batch_size, beta)
        self._drawn[name] = rows
        return rows, weights

    def _transitions(self, policy: str, rows: np.ndarray) -> dict[str, Any]:
        buffer, n_step = self.buffers[policy], self.config.n_step
        if not isinstance(n_step, int):
            n_step = int(self._random.integers(n_step[0], n_step[1], endpoint=True))
        path, real = buffer.follow(rows, n_step)
        if n_step > 1:
            # Watkins's rule: what follows an action that the policy would not take says nothing.
            agrees = self._would_take(policy, path[:, 1:-1].ravel()).reshape(len(rows), -1)
            real[:, 1:] &= np.logical_and.accumulate(agrees, axis=1)
        steps, each, columns = real.sum(axis=1), np.arange(len(rows)), buffer.columns
        last = path[each, steps - 1]
        discounts = real * self.config.gamma ** np.arange(n_step)
        batch = {
            Columns.OBS: self._nested(policy, "observation", rows),
            Columns.NEXT_OBS: self._nested(policy, "observation", path[each, steps]),
            Columns.ACTIONS: self._nested(policy, "action", rows),
            Columns.REWARDS: (columns["reward"][path[:, :-1]] * discounts).sum(axis=1),
            Columns.TERMINATEDS: columns["terminated"][last],
            "n_step": steps,
        }
        if MASK in columns:
            batch |= {MASK: columns[MASK][rows], NEXT_MASK: columns[NEXT_MASK][last]}
        return batch

    def _nested(self, policy: str, name: str, rows: np.ndarray) -> Any:
        nesting, columns = self._nesting[policy][name], self.buffers[policy].columns
        leaves = [columns[key][rows] for key in _named(name, nesting)]
        return leaves[0] if isinstance(nesting, np.ndarray) else tree.unflatten_as(nesting, leaves)

    @torch.no_grad()
    def _would_take(self, policy: str, rows: np.ndarray) -> np.ndarray:
        """Which rows' actions the present policy would take; all, where that cannot be told."""
        module, columns = self.env_runner.policy_set.module[policy], self.buffers[policy].columns
        if not introspection.is_epsilon_greedy(module) or self._has_learner_connector:
            return np.ones(len(rows), bool)
        batch = {Columns.OBS: self._nested(policy, "observation", rows)}
        values = module.compute_q_values(_as_tensors(batch))["qf_preds"].numpy()
        if MASK in columns:
            values = np.where(columns[MASK][rows], values, -np.inf)
        return values.argmax(axis=1) == self._nested(policy, "action", rows)

    def _update(self, report: bool) -> None:
        if not (batches := self.draw()):
            return
        if not self._has_learner_connector:
            for name, own in batches.items():
                if Columns.REWARDS in own:  # The learner scales those of episodes itself.
                    own[Columns.REWARDS] *= self.normalization.reward_scale(name)
            data: dict[str, Any] = {"batch": as_batch(batches, self.config.total_train_batch_size)}
        else:
            data = {"episodes": [e for item in batches.items() for e in self._as_episodes(*item)]}
        results = self.learner_group.update(
            **data, timesteps={names.NUM_ENV_STEPS_SAMPLED_LIFETIME: self._env_steps}, report=report
        )
        if not report:
            return
        for name, rows in self._drawn.items():
            logged = [result.get(name, {}).pop(names.TD_ERROR_KEY, None) for result in results]
            errors = [convert_to_numpy(e) for stats in logged if stats for e in stats.peek()]
            if errors and len(flat := np.concatenate(errors, axis=None)) == len(rows):
                self.buffers[name].prioritize(rows, flat)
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


def _named(name: str, nested: Any) -> dict[str, np.ndarray]:
    return {f"{name}/{index}": leaf for index, leaf in enumerate(tree.flatten(nested))}
