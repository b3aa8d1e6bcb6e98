"""A built algorithm, with the sampler that feeds it."""

import contextlib
import logging
from collections.abc import Callable, Container

from bridge_server.checkpoints import Checkpoint
from bridge_server.errors import ConfigError
from bridge_server.rllib.compat import internals
from bridge_server.rllib.env_runner import RunnerContext
from bridge_server.rllib.remote.remote_sampler import RemoteSampler
from bridge_server.rllib.setup import live_settings
from bridge_server.rllib.setup.binding import bind, map_policies
from bridge_server.rllib.setup.cluster import ensure_ray, reach_ray
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.learner_group import make_room, starting_learners
from bridge_server.rllib.setup.privileged_critic import describe_state
from bridge_server.rllib.state import snapshot
from bridge_server.rllib.state.past_selves import SelfPlay
from bridge_server.sampling.sampler import Sampler

logger = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        builder: ConfigBuilder,
        sampler: Sampler,
        ray_address: str | None,
        seed: int | None,
        waiting: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        # Settings may have changed since the first simulator was admitted.
        sampler.policy_map = map_policies(builder, sampler.policy_map.declaration)
        if use := describe_state(builder, sampler.policy_map.declaration):
            logger.info("%s", use)
        builder = _place_learners(builder, ray_address)
        if builder.spec.own_class:
            # A training step that we do not know may use it.
            if ray_address:
                reach_ray(ray_address)
            else:
                ensure_ray()
        elif (
            ray_address
            and not isinstance(sampler, RemoteSampler)
            and not builder.config.num_learners
        ):
            logger.warning("--ray-address has no effect without --runners or num_learners.")
        config = bind(builder, sampler.policy_map, seed)
        context = RunnerContext(builder, sampler, waiting)
        context.attach(config)
        with starting_learners(config):
            self.algorithm = config.build_algo()
        self._closed = False
        self._self_play = SelfPlay(sampler, builder) if builder.value("self_play") else None
        sampler.max_policy_lag = builder.value("max_policy_lag")
        if isinstance(sampler, RemoteSampler):
            try:
                sampler.begin(self.algorithm.env_runner)
            except ConfigError:
                self.close()
                raise

    def snapshot(self, builder: ConfigBuilder, replay: bool, held: Container[str]) -> Checkpoint:
        checkpoint = snapshot.take(builder, self.algorithm, replay, held)
        if self._self_play is not None:
            self._self_play.save(checkpoint)
        return checkpoint

    def begin_iteration(self, builder: ConfigBuilder) -> None:
        if self._self_play is not None:
            self._self_play.nominate(lambda: snapshot.take(builder, self.algorithm, replay=False))

    def end_iteration(self) -> None:
        if self._self_play is not None:
            self._self_play.admit()

    def learned_state(self) -> Checkpoint:
        return snapshot.learned(self.algorithm)

    def go_back(self, learned: Checkpoint) -> None:
        snapshot.restore(learned, self.algorithm)
        if self._self_play is not None:
            self._self_play.withdraw()

    def restore(self, saved: Checkpoint) -> None:
        counters = saved.content["counters"]
        snapshot.restore(saved, self.algorithm)
        if self._self_play is not None:
            self._self_play.load(saved)
        internals.set_iteration(self.algorithm, counters["iteration"])
        # Otherwise RLlib takes the restored steps for the next iteration's, and ends it at once.
        self.algorithm.take_runner_metrics()
        live_settings.advance_schedules(self.algorithm, counters["env_steps"])

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.algorithm.stop()


def _place_learners(builder: ConfigBuilder, ray_address: str | None) -> ConfigBuilder:
    """A config may have been written for other machines, so only a setting insists on learners."""
    insists = "num_learners" in builder.values or ray_address is not None
    reason = builder.why_one_learner
    try:
        make_room(builder.config, ray_address, may_wait=insists)
    except ConfigError as refusal:
        if insists or not builder.config.num_learners:
            raise
        builder, reason = builder.changed({"num_learners": 0}), str(refusal)
        make_room(builder.config, ray_address, may_wait=False)
    if reason:
        logger.warning("One learner trains in this process, not the config's several. %s", reason)
    return builder
