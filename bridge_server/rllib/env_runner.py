"""The EnvRunner through which RLlib draws on the sampler."""

import contextlib
import math
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils import metrics as names
from ray.rllib.utils.checkpoints import Checkpointable

from bridge_server.rllib.acting.episodes import as_chunk
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.compat import internals
from bridge_server.rllib.export.live_export import LiveExport
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.state.past_selves import matchmaker_for
from bridge_server.sampling.chunk import Chunk
from bridge_server.sampling.rollout import Rollout
from bridge_server.sampling.sampler import Sampler

_EPISODE_CALLBACKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")
# Whatever the batch mode, an episode that never ends must not fill the memory.
_LONGEST_CHUNK = 100_000
_BATCH_SIZE = "train_batch_size_per_learner"


@dataclass
class RunnerContext:
    """What a runner works with. RLlib copies and pickles its config, so that holds only a key."""

    builder: ConfigBuilder
    sampler: Sampler
    # Entered while the runner waits for simulators.
    waiting: Callable[[], contextlib.AbstractContextManager[None]]

    def attach(self, config: AlgorithmConfig) -> None:
        _CONTEXTS[id(self)] = self
        config.env_config = {"context": id(self)}
        config.env_runner_cls = BridgeEnvRunner


_CONTEXTS: weakref.WeakValueDictionary[int, RunnerContext] = weakref.WeakValueDictionary()


class BridgeEnvRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: AlgorithmConfig, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._context = _CONTEXTS[config.env_config["context"]]
        self.sampler = self._context.sampler
        self._callbacks = [kind() for kind in force_list(config.callbacks_class)]
        notify = self._notify if self._has_callback(*_EPISODE_CALLBACKS) else None
        self._watches_samples = self._has_callback("on_sample_end")
        self.policy_set = PolicySet(
            self._context.builder, self.sampler.policy_map, self.config, notify
        )
        self.sampler.set_policies(self.policy_set.policies, LiveExport(self.policy_set))
        if (builder := self._context.builder).value("self_play"):
            self.sampler.start_self_play(matchmaker_for(builder, self.sampler.policy_map, config))
        spec = self.policy_set.spec
        self.sampler.on_policy = not spec.replays
        self.sampler.rollout_is_batch = not spec.replays and _BATCH_SIZE not in spec.unused
        self.sampler.batch_steps = self.config.total_train_batch_size
        self.sampler.collector.whole_episodes = self.config.batch_mode == "complete_episodes"
        modules = self.policy_set.module
        self.module = modules if config.is_multi_agent else modules[DEFAULT_MODULE_ID]
        self._weights_version = 0
        self._steps_reported = 0
        self.on_rollout: Callable[[Rollout], None] = lambda _: None

    def sample(self, *, num_timesteps: int | None = None, **_: Any) -> list[SingleAgentEpisode]:
        """For training steps that are not ours."""
        return self.episodes_of(self.gather_batch(num_timesteps).chunks)

    def episodes_of(self, chunks: list[Chunk]) -> list[SingleAgentEpisode]:
        return [self.policy_set.actors[chunk.policy].episode_of(chunk) for chunk in chunks]

    def gather_batch(self, size: int | None = None) -> Rollout:
        """Returns a train batch that reaches each lane's latest step, so none of it goes stale."""
        sampler = self.sampler
        if self.policy_set.spec.replays:
            size = size or self.config.get_rollout_fragment_length()
        # The setting is read each time, so that one that was mistyped can be taken back at once.
        if sampler.collector.whole_episodes:
            return self.gather(lambda own: own.chunk_steps >= (size or sampler.batch_steps))
        return self.gather(
            lambda own: own.env_steps >= (size or sampler.batch_steps),
            cut_all=True,
            least_steps=size or self.config.total_train_batch_size,
        )

    def gather(
        self,
        enough: Callable[[Rollout], bool],
        *,
        chunk_length: float = math.inf,
        cut_all: bool = False,
        least_steps: int = 0,
        meanwhile: Callable[[], None] | None = None,
    ) -> Rollout:
        """Serves simulators until the rollout is `enough`.

        A `chunk_length` cuts each lane on its own, so that more simulators do not mean shorter
        chunks. A rollout of fewer than `least_steps` is never enough. They are served during
        `meanwhile` too, which therefore must not touch the actors.
        """
        collector = self.sampler.collector
        collector.cuts_silent = not collector.whole_episodes and chunk_length < math.inf
        collector.chunk_length = chunk_length if collector.cuts_silent else _LONGEST_CHUNK
        self.sampler.batch_steps = self.config.total_train_batch_size
        if meanwhile is not None:
            with self.sampler.serving(lambda: enough(self.sampler.rollout)):
                meanwhile()
        with self._context.waiting():
            self.sampler.run(lambda: enough(self.sampler.rollout), least_steps=least_steps)
            rollout = self.sampler.take_rollout(cut_all=cut_all)
        self._log(rollout)
        if self._watches_samples:
            episodes = self.episodes_of(rollout.chunks)
            self._notify("on_sample_end", samples=episodes)
            # The callback may have changed them.
            rollout.chunks = [
                as_chunk(own, own.module_id or DEFAULT_MODULE_ID, own.agent_id) for own in episodes
            ]
        self.on_rollout(rollout)
        return rollout

    def get_spaces(self) -> dict[str, Any]:
        first = next(iter(self.policy_set.spaces.values()))
        return {INPUT_ENV_SPACES: first, INPUT_ENV_SINGLE_SPACES: first, **self.policy_set.spaces}

    def get_metrics(self) -> dict[str, Any]:
        # RLlib's schedules run on its lifetime count, which must follow ours through a restore.
        total = self.sampler.metrics.env_steps
        gain, self._steps_reported = total - self._steps_reported, total
        self.metrics.log_value(names.NUM_ENV_STEPS_SAMPLED_LIFETIME, gain, reduce="lifetime_sum")
        return self.metrics.reduce()

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        state = {names.NUM_ENV_STEPS_SAMPLED_LIFETIME: self.sampler.metrics.env_steps}
        if internals.is_wanted(self, COMPONENT_RL_MODULE, components, not_components):
            state[COMPONENT_RL_MODULE] = self.policy_set.module.get_state(**kwargs)
            state[names.WEIGHTS_SEQ_NO] = self._weights_version
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        # Unlike RLlib's runners it takes older weights too, which is what a rollback needs.
        if COMPONENT_RL_MODULE in state:
            self._weights_version = state.get(names.WEIGHTS_SEQ_NO, 0)
            with self.sampler.paused():  # Simulators with a deadline are being served.
                self.policy_set.set_weights(state[COMPONENT_RL_MODULE], self._weights_version)
                self.sampler.note_new_weights()

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        self.sampler.check_running()

    def _has_callback(self, *callbacks: str) -> bool:
        return any(
            getattr(self.config, f"callbacks_{name}")
            or any(
                getattr(type(own), name) is not getattr(RLlibCallback, name)
                for own in self._callbacks
            )
            for name in callbacks
        )

    def _notify(self, name: str, **arguments: Any) -> None:
        if name in _EPISODE_CALLBACKS:
            arguments["env"] = None
        make_callback(
            name,
            callbacks_objects=self._callbacks,
            callbacks_functions=getattr(self.config, f"callbacks_{name}"),
            kwargs={"env_runner": self, "metrics_logger": self.metrics, **arguments},
        )

    def _log(self, rollout: Rollout) -> None:
        log = self.metrics.log_value
        log(names.NUM_ENV_STEPS_SAMPLED, rollout.env_steps, reduce="sum")
        for policy in self.policy_set.policies:
            steps = rollout.agent_steps.get(policy, 0)
            log((names.NUM_AGENT_STEPS_SAMPLED, policy), steps, reduce="sum")
            log((names.NUM_AGENT_STEPS_SAMPLED_LIFETIME, policy), steps, reduce="lifetime_sum")
        if rollout.outcomes:
            log(names.NUM_EPISODES, len(rollout.outcomes), reduce="sum")
        window = self.config.metrics_num_episodes_for_smoothing
        for outcome in rollout.outcomes[-window:]:
            log(names.EPISODE_RETURN_MEAN, outcome.total_reward, window=window)
            log(names.EPISODE_LEN_MEAN, outcome.steps, window=window)
