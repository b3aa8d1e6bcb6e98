"""A built algorithm, with the sampler that feeds it."""

import contextlib
import functools
import gc
from collections.abc import Callable

from bridge_server.checkpoints import Checkpoint
from bridge_server.hub import Hub
from bridge_server.rllib import internals, live, snapshot
from bridge_server.rllib.binding import bind, map_policies
from bridge_server.rllib.cluster import ensure_ray, limit_threads
from bridge_server.rllib.recipe import Recipe
from bridge_server.rllib.runner import Supply
from bridge_server.sampler import Sampler
from bridge_server.scoreboard import Scoreboard


class Engine:
    def __init__(
        self,
        recipe: Recipe,
        hub: Hub,
        scoreboard: Scoreboard,
        seed: int | None,
        waiting: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        assert hub.declaration is not None
        _freeze_imports()
        policy_map = map_policies(recipe, hub.declaration)
        limit_threads(policy_map.roles.values())
        if not recipe.family.preset or recipe.base.algo_class is not recipe.family.algorithm:
            ensure_ray()  # A training step that we do not know may use it.
        self.sampler = Sampler(hub, policy_map, scoreboard)
        config = bind(recipe, policy_map, seed)
        supply = Supply(recipe, self.sampler, waiting)
        supply.attach(config)
        self.algorithm = config.build_algo()
        self._closed = False
        self.follow(recipe)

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


@functools.cache
def _freeze_imports() -> None:
    """Each full collection would walk all of Ray's and torch's objects, and stall every step."""
    gc.freeze()
