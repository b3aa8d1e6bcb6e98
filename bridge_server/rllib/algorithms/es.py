"""Evolution strategies (Salimans et al., 2017).

Episodes are played in pairs, by the weights plus and minus the same noise. The weights then move
towards the noise of those that ranked best. Only returns count, so there is no discount.

Nobody waits for a generation to end. A pair that is under way at an update counts in a later one,
since dropping it would favour short episodes.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from bridge_server.config.settings import COUNT, NOT_NEGATIVE, POSITIVE
from bridge_server.rllib.algorithms.spec import (
    NO_CRITIC,
    NO_SPREAD,
    ONE_STEP,
    VARIANTS,
    AlgorithmSpec,
    Setting,
)
from bridge_server.rllib.algorithms.variants import Variant, VariantActor, VariantModule
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.loops import BridgeAlgorithm, BridgeConfig
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch

# The steps themselves are not needed, so no more than about this many are kept.
_MOST_STEPS = 4096


@dataclass
class Pair:
    noise: torch.Tensor
    # By the sign of the noise.
    returns: dict[int, float] = field(default_factory=dict)


class Population:
    """One policy's pairs."""

    def __init__(self, module: VariantModule, config: Any, seed: list[int]) -> None:
        self.pairs_drawn = 0
        self.waiting: list[Member] = []
        self.finished: list[Pair] = []
        self._module, self._config, self._seed = module, config, seed

    def draw_variant(self, _options: str) -> Variant:
        if not self.waiting:
            centre = self._module.weights().detach()
            random = np.random.default_rng([*self._seed, self.pairs_drawn])
            pair = Pair(torch.from_numpy(random.standard_normal(len(centre), np.float32)))
            shift = self._config.noise_stdev * pair.noise
            self.waiting = [Member(centre + sign * shift, sign, pair, self) for sign in (-1, 1)]
            self.pairs_drawn += 1
        return self.waiting.pop()

    def is_ready(self) -> bool:
        return 2 * len(self.finished) >= self._config.episodes_per_batch


class Member(Variant):
    def __init__(
        self, weights: torch.Tensor, sign: int, pair: Pair, population: Population
    ) -> None:
        super().__init__(weights)
        self._sign, self._pair, self._population = sign, pair, population

    def end(self, total_reward: float | None) -> None:
        if total_reward is None:
            self._population.waiting.append(self)  # Another episode takes its place.
            return
        self._pair.returns[self._sign] = total_reward
        if len(self._pair.returns) == 2:
            self._population.finished.append(self._pair)


class ESActor(VariantActor):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.explore = False  # The noise in the weights is all the exploration.


def centred_ranks(returns: torch.Tensor) -> torch.Tensor:
    """From -0.5 for the worst to 0.5 for the best. Equal returns share their rank."""
    ordered = returns.flatten().sort().values
    first, after = (torch.searchsorted(ordered, returns, right=right) for right in (False, True))
    return (first + after - 1) / 2 / (len(ordered) - 1) - 0.5


class ESLearner(MaskingLearner):
    fast_paths = FastPath.UPDATE

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> torch.Tensor:
        weights, ranks = self.module[module_id].weights(), centred_ranks(batch["returns"])
        ascent = (ranks[:, 0] - ranks[:, 1]) @ batch["noise"] / ranks.numel()
        # A loss whose gradient is the estimate, so that the optimiser takes it like any other.
        return config.l2_coeff * (weights @ weights) / 2 - weights @ ascent


class ESConfig(BridgeConfig):
    default_learner, default_module = ESLearner, VariantModule

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ES)
        self.episodes_per_batch = 64
        self.noise_stdev = 0.1
        self.l2_coeff = 0.005


class ES(BridgeAlgorithm):
    @classmethod
    def get_default_config(cls) -> ESConfig:
        return ESConfig()

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.populations: dict[str, Population] = {}
        trained = self.config.policies_to_train
        for number, (name, actor) in enumerate(self.env_runner.policy_set.actors.items()):
            if trained is None or callable(trained) or name in trained:
                own = Population(actor.module, self.config, [self.own_seed, number])
                self.populations[name], actor.draw_variant = own, own.draw_variant

    def training_step(self) -> None:
        def ready() -> dict[str, Population]:
            return {name: own for name, own in self.populations.items() if own.is_ready()}

        steps = 0
        while True:  # Even if an evaluation has made it ready, or the rollout would pile up.
            steps += self.collect_rollout(
                lambda rollout: bool(ready()) or rollout.env_steps >= _MOST_STEPS,
                chunk_length=_MOST_STEPS // 8,
            ).env_steps
            if ready():
                break
        batches = {}
        with self.env_runner.sampler.paused():
            for name, population in ready().items():
                pairs, population.finished = population.finished, []
                noise = torch.stack([pair.noise for pair in pairs])
                returns = torch.tensor([[pair.returns[1], pair.returns[-1]] for pair in pairs])
                batches[name] = {"noise": noise, "returns": returns}
        self.publish(self.fit(batches, steps))

    def own_state(self) -> dict[str, np.ndarray]:
        return {
            f"{n}/pairs_drawn": np.array(own.pairs_drawn) for n, own in self.populations.items()
        }

    def load_own_state(self, state: dict[str, np.ndarray]) -> None:
        for name, population in self.populations.items():
            population.pairs_drawn = int(state.get(f"{name}/pairs_drawn", 0))


SPECS = [
    AlgorithmSpec(
        "ES",
        ES,
        {
            "lr": 0.03,
            # Noise in the weights does little to a policy whose inputs are small.
            "normalize_observations": True,
            "model.fcnet_hiddens": [32, 32],
            "model.free_log_std": True,
        },
        VariantModule,
        recurrent=False,
        unused={
            **NO_CRITIC,
            **NO_SPREAD,
            **VARIANTS,
            **ONE_STEP,
            "gamma": "Episodes are ranked by their whole return.",
            "train_batch_size_per_learner": "Set episodes_per_batch.",
            "explore": "Set noise_stdev.",
            "max_policy_lag": "Every pair of episodes counts.",
        },
        own_module=False,
        own_connectors=False,
        settings={
            "episodes_per_batch": Setting(COUNT),
            "noise_stdev": Setting(POSITIVE),
            "l2_coeff": Setting(NOT_NEGATIVE),
        },
        actor=ESActor,
        local_inference=False,
        runners=False,
    )
]
