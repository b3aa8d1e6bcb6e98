"""Self-play's opponents: the learner's policies of one moment, kept to play against later."""

import dataclasses
from collections.abc import Callable

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from bridge_server.checkpoints import Checkpoint
from bridge_server.config.settings import group
from bridge_server.games.pool import PastSelf, Pool
from bridge_server.games.ratings import Ratings
from bridge_server.games.teams import Teams
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.state.saved_policy import ACTING_PARTS
from bridge_server.rllib.state.snapshot import load_acting_parts
from bridge_server.sampling.actor import Policy
from bridge_server.sampling.matchmaker import Matchmaker
from bridge_server.sampling.sampler import Sampler

_GAMES = "rated_games"


class SelfPlay:
    """The trainer's part: the pool and the ratings. Whoever serves simulators has a matchmaker."""

    def __init__(self, sampler: Sampler, builder: ConfigBuilder) -> None:
        self._sampler, self._pool = sampler, Pool(builder.value("pool_size"))
        self._interval = builder.value("pool_interval")
        self._ratings = sampler.metrics.ratings = Ratings(sampler.metrics.window, self._interval)
        self._on_trial: tuple[int, float, Checkpoint] | None = None

    def nominate(self, snapshot: Callable[[], Checkpoint]) -> None:
        """Sets the learner aside for the pool, if it has moved on and has a rating of its own.

        Its weights may yet turn out to have diverged, and no rollback could take them out of the
        games under way. So only the first ones join before an iteration has been played on them.
        """
        with self._sampler.paused():
            steps, ratings = self._sampler.metrics.env_steps, self._ratings
            if self._pool.members:
                newest = self._pool.members[-1].env_steps
                if steps < newest + self._interval or not ratings.has_enough_since(newest):
                    return
            self._on_trial = steps, ratings.elo(), _acting_parts(snapshot())
            if not self._pool.members:
                self.admit()

    def admit(self) -> None:
        if self._on_trial is not None:
            with self._sampler.paused():
                self._pool.add(*self._on_trial)
                self._sampler.set_pool(self._pool.members)
            self._on_trial = None

    def withdraw(self) -> None:
        self._on_trial = None

    def save(self, checkpoint: Checkpoint) -> None:
        self._pool.save(checkpoint)
        checkpoint.tensors[_GAMES] = self._ratings.get_state()

    def load(self, saved: Checkpoint) -> None:
        self.withdraw()
        self._pool.load(saved)
        self._ratings.set_state(saved.tensors.get(_GAMES, {}))
        self._sampler.set_pool(self._pool.members)


def matchmaker_for(
    builder: ConfigBuilder, policy_map: PolicyMap, config: AlgorithmConfig
) -> Matchmaker:
    def load(past: PastSelf) -> dict[str, Policy]:
        policy_set = PolicySet(builder, policy_map, config)
        load_acting_parts(past.saved, policy_set)
        policy_set.sample_at(past.env_steps)
        return {n: dataclasses.replace(p, is_past=True) for n, p in policy_set.policies.items()}

    teams = Teams(policy_map.declaration, group(builder.values, "team_of"))
    return Matchmaker(teams, load, config.seed)


def _acting_parts(whole: Checkpoint) -> Checkpoint:
    tensors = {
        part: {name: value for name, value in own.items() if "/targets." not in name}
        for part, own in whole.tensors.items()
        if part in ACTING_PARTS
    }
    return Checkpoint({"connectors": whole.content["connectors"]}, tensors)
