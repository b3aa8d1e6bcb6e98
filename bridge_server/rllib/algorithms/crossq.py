"""CrossQ (Bhatt et al., 2024): SAC whose critics have batch normalisation.

A critic takes the present and the next pairs in one pass, so that both meet the same statistics.
The paper's critics are 2,048 wide and need no target networks. Those that a CPU can afford learn
much sooner with them, as in the authors' later work; with a `tau` of 1 there are none.
"""

from typing import Any

import torch
from ray.rllib.algorithms.sac import SAC, SACConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import nn
from torch.nn import functional

from bridge_server.config.model_settings import ModelSettings
from bridge_server.config.settings import COUNT
from bridge_server.rllib.algorithms.dqn import IMITATING, REPLAY, REPLAY_SETTINGS, REPLAY_UNUSED
from bridge_server.rllib.algorithms.sac import RATES, SacLearner
from bridge_server.rllib.algorithms.spec import (
    BOUNDED,
    IMITATION_HALF_LIFE,
    NOISE_CORRELATION,
    AlgorithmSpec,
    Setting,
)
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch, Critic, SoftActorCritic

_MOMENTUM, _EPSILON = 0.01, 1e-3
_BETAS = (0.5, 0.999)
# Of the weights into one unit, as torch starts them.
_WEIGHT_NORM = 3**-0.5


class NormalizedHead(nn.Module):
    """A critic's layers. Batch normalisation comes first, and again before each ReLU."""

    # Otherwise it uses the running statistics, and leaves them as they are.
    by_batch = True

    def __init__(self, inputs: int, sizes: list[int]) -> None:
        super().__init__()
        widths = [inputs, *sizes]
        self.norms: Any = nn.ModuleList(nn.BatchNorm1d(own, _EPSILON, _MOMENTUM) for own in widths)
        self.layers: Any = nn.ModuleList(
            nn.Linear(before, size, bias=False) for before, size in zip(widths, sizes, strict=False)
        )
        self.output = nn.Linear(widths[-1], 1)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        first, *norms = self.norms
        values = self._normalized(first, values)
        for layer, norm in zip(self.layers, norms, strict=True):
            values = self._normalized(norm, functional.linear(values, layer.weight)).relu_()
        return self.output(values)

    def sequence(self) -> list[nn.Module | str]:
        first, *norms = self.norms
        hidden = zip(self.layers, norms, strict=True)
        return [first, *(own for pair in hidden for own in (*pair, "relu")), self.output]

    @torch.no_grad()
    def normalize_weights(self) -> None:
        """Their size makes no difference to the output. As it grew, learning would slow down."""
        for layer in self.layers:
            layer.weight.mul_(_WEIGHT_NORM / layer.weight.norm(dim=1, keepdim=True))

    def _normalized(self, norm: Any, values: torch.Tensor) -> torch.Tensor:
        state = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return functional.batch_norm(values, *state, self.by_batch, norm.momentum, norm.eps)


class NormalizedCritic(Critic):
    def __init__(self, observations: Any, actions: Any, settings: ModelSettings) -> None:
        super().__init__(observations, actions, settings.model_copy(update={"fcnet_hiddens": []}))
        sizes = settings.fcnet_hiddens + settings.head_fcnet_hiddens
        self.head: Any = NormalizedHead(self.encoder.size, sizes)


class CrossQModule(SoftActorCritic):
    fast_paths = FastPath.UPDATE | FastPath.EXPORT
    critic_class = NormalizedCritic
    targets: Any
    optimism = 0.25
    joins_pairs = True

    def setup(self) -> None:
        super().setup()
        self.updates: torch.Tensor
        self.register_buffer("updates", torch.tensor(0))

    def judge(self, features: list[torch.Tensor], actions: torch.Tensor) -> list[torch.Tensor]:
        for critic in self.critics:
            critic.head.by_batch = False
        values = super().judge(features, actions)
        for critic in self.critics:
            critic.head.by_batch = True
        return values


class CrossQLearner(SacLearner):
    fast_paths = FastPath.UPDATE
    one_pass = True

    def _get_target_entropy(self, module_id: str) -> Any:
        given = self.config.get_config_for_module(module_id).target_entropy
        return super()._get_target_entropy(module_id) / (3 if given in (None, "auto") else 1)

    def register_optimizer(self, *, optimizer: Any, params: Any, **arguments: Any) -> None:
        optimizer = self.make_adam(params, betas=_BETAS, eps=optimizer.defaults["eps"])
        super().register_optimizer(optimizer=optimizer, params=params, **arguments)

    def before_gradient_based_update(self, *, timesteps: Batch) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        for policy, module in self.module.items():
            config = self.config.get_config_for_module(policy)
            module.moves = int(module.updates) % config.policy_delay == 0
            module.uses_targets = config.tau < 1
            module.updates += 1

    def after_gradient_based_update(self, *, timesteps: Batch) -> None:
        for policy, module in self.module.items():
            # Rounding would move weights that are meant to rest.
            learns = self.get_optimizer(policy, "qf").param_groups[0]["lr"] > 0
            if learns and self.should_module_be_updated(policy, None):
                for critic in module.critics:
                    critic.head.normalize_weights()
        super().after_gradient_based_update(timesteps=timesteps)


class CrossQConfig(SACConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or CrossQ)
        self.policy_delay = 3

    def get_default_learner_class(self) -> type:
        return CrossQLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(CrossQModule)


class CrossQ(SAC):
    @classmethod
    def get_default_config(cls) -> CrossQConfig:
        return CrossQConfig()


SPECS = [
    AlgorithmSpec(
        "CrossQ",
        CrossQ,
        {
            **REPLAY,
            **IMITATING,
            **dict.fromkeys(RATES, 1e-3),
            "actor_lr": 7e-4,
            "initial_alpha": 0.01,
            "gamma": 0.993,
            "tau": 0.03,
            "policy_delay": 1,
            "noise_correlation": "auto",
            "replay_recency": 1.0,
            "num_steps_sampled_before_learning_starts": 400,
            "learning_starts_episodes": 3,
            "n_step": 3,
            "rollout_fragment_length": 16,
            "training_intensity": 128.0,
            "min_sample_timesteps_per_iteration": 400,
            "model.fcnet_use_layernorm": True,
            "model.value_scale": 0.1,
        },
        CrossQModule,
        ReplayLoop,
        CrossQLearner,
        replays=True,
        actions=BOUNDED,
        continuous=True,
        recurrent=False,
        own_module=False,
        unused=REPLAY_UNUSED,
        shorthands={"lr": RATES},
        settings={
            **REPLAY_SETTINGS,
            **NOISE_CORRELATION,
            **IMITATION_HALF_LIFE,
            "policy_delay": Setting(COUNT),
        },
    )
]
