"""A built algorithm, with the sampler that feeds it."""

import contextlib
import logging
from collections.abc import Callable

from bridge_server.checkpoints import Checkpoint
from bridge_server.errors import ConfigError
from bridge_server.listener import Listener
from bridge_server.rllib import internals, live, snapshot
from bridge_server.rllib.binding import bind, map_policies
from bridge_server.rllib.cluster import ensure_ray, reach_ray, tune_process
from bridge_server.rllib.learner_group import make_room
from bridge_server.rllib.recipe import Recipe
from bridge_server.rllib.remote.fleet import Fleet
from bridge_server.rllib.remote.pool import Pool
from bridge_server.rllib.runner import Supply
from bridge_server.sampler import Sampler
from bridge_server.scoreboard import Scoreboard

logger = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        recipe: Recipe,
        listener: Listener,
        fleet: Fleet | None,
        scoreboard: Scoreboard,
        seed: int | None,
        waiting: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        hub, ray_address = listener.hub, listener.plan.ray_address
        assert hub.declaration is not None
        policy_map = map_policies(recipe, hub.declaration)
        tune_process(policy_map.roles.values())
        recipe = _place_learners(recipe, ray_address)
        if not recipe.family.preset or recipe.base.algo_class is not recipe.family.algorithm:
            # A training step that we do not know may use it.
            if ray_address:
                reach_ray(ray_address)
            else:
                ensure_ray()
        elif ray_address and fleet is None and not recipe.config.num_learners:
            logger.warning("--ray-address has no effect without --runners or num_learners.")
        self.sampler = (
            Sampler(hub, policy_map, scoreboard)
            if fleet is None
            else Pool(fleet, policy_map, scoreboard)
        )
        config = bind(recipe, policy_map, seed)
        supply = Supply(recipe, self.sampler, waiting)
        supply.attach(config)
        self.algorithm = config.build_algo()
        self._closed = False
        self.follow(recipe)
        if isinstance(self.sampler, Pool):
            try:
                self.sampler.begin(self.algorithm.env_runner)
            except ConfigError:
                self.close()
                raise

    def follow(self, recipe: Recipe) -> None:
        """Takes over the live settings that are the sampler's."""
        self.sampler.max_policy_lag = recipe.value("max_policy_lag")

    def snapshot(self, recipe: Recipe) -> Checkpoint:
        return snapshot.take(recipe, self.algorithm)

    def restore(self, saved: Checkpoint) -> None:
        counters = saved.content["counters"]
        snapshot.restore(saved, self.algorithm)
        internals.set_iteration(self.algorithm, counters["iteration"])
        # Otherwise RLlib takes the restored steps for the next iteration's, and ends it at once.
        self.algorithm.take_runner_metrics()
        live.advance_schedules(self.algorithm, counters["env_steps"])

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.algorithm.stop()


def _place_learners(recipe: Recipe, ray_address: str | None) -> Recipe:
    """A config may have been written for other machines, so only a setting insists on learners."""
    insists = "num_learners" in recipe.values or ray_address is not None
    reason = recipe.why_one_learner
    try:
        make_room(recipe.config, ray_address, may_wait=insists)
    except ConfigError as refusal:
        if insists or not recipe.config.num_learners:
            raise
        recipe, reason = recipe.changed({"num_learners": 0}), str(refusal)
        make_room(recipe.config, ray_address, may_wait=False)
    if reason:
        logger.warning("One learner trains in this process, not the config's several. %s", reason)
    return recipe
