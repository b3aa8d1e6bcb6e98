"""Training steps for simulators that come at their own pace.

RLlib's own steps for these algorithms assume that each `sample()` holds a fixed number of steps.
"""

import functools
import secrets
import tempfile
from typing import Any, ClassVar, NoReturn

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils import metrics as names

from bridge_client.wire.layout import Layout
from bridge_server.errors import ConfigError
from bridge_server.rllib.compat import internals, torch_internals
from bridge_server.rllib.learning.columnar import as_tensors
from bridge_server.rllib.learning.learners import Batches
from bridge_server.rllib.learning.normalization import Normalization
from bridge_server.rllib.learning.replay import ReplayBuffer
from bridge_server.sampling.chunk import Chunk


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

    # The policies that began this run with the weights of another.
    inherited: frozenset[str] = frozenset()

    def setup(self, config: Any) -> None:
        # For random choices that are the algorithm's own.
        self.own_seed = secrets.randbits(32) if self.config.seed is None else self.config.seed
        with (
            internals.without_object_store(),
            internals.without_source_lookups(),
            torch_internals.without_compiler(),
        ):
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

    @functools.cached_property
    def local_learner(self) -> Any:
        """None if the learners are remote."""
        if self.config.num_learners:
            return None
        return next(iter(self.learner_group.foreach_learner(lambda learner: learner))).get()

    def learn(self, chunks: list[Chunk], **options: Any) -> None:
        """Updates the learner, and sends the actors its weights."""
        options.setdefault("timesteps", self.timesteps())
        if self.local_learner is not None and self.local_learner.takes_chunks:
            self.publish([self.local_learner.fit_chunks(chunks, **options)])
        else:
            episodes = self.env_runner.episodes_of(chunks)
            self.publish(self.learner_group.update(episodes=episodes, **options))

    def fit(self, batches: Batches, env_steps: int, report: bool = True, **options: Any) -> Any:
        """Updates the learner on columns that are ready for its loss. Returns its results."""
        learner, options["timesteps"] = self.local_learner, self.timesteps()
        if learner is not None and learner.fast:
            tensors = as_tensors(batches, learner.device)
            return [learner.fit(tensors, env_steps, report=report, **options)]
        if learner is None:
            options["report"] = report
        by_policy = {policy: SampleBatch(as_tensors(own)) for policy, own in batches.items()}
        return self.learner_group.update(batch=MultiAgentBatch(by_policy, env_steps), **options)

    def publish(self, results: Any) -> None:
        """An update's results go to the metrics, and its weights to the actors."""
        self.metrics.aggregate(results, key=names.LEARNER_RESULTS)
        self.send_weights()

    def timesteps(self) -> dict[str, int]:
        """For the learner's schedules. Steps that arrive during an update do not count yet."""
        sampler = self.env_runner.sampler
        with sampler.paused():
            steps = sampler.metrics.env_steps - sampler.rollout.env_steps
        return {names.NUM_ENV_STEPS_SAMPLED_LIFETIME: steps}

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
