"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2015) as TD3 without its three changes.

A deterministic actor climbs a critic's Q-value. Against the critic's optimism, TD3 takes the lesser
of two critics, blurs the target's action with noise, and moves the actor less often than they.
"""

import math
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors import learner as connectors
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME, TD_ERROR_KEY
from torch import nn

from bridge_server.config.settings import COUNT, NOT_NEGATIVE, SCHEDULE
from bridge_server.rllib.algorithms.dqn import IMITATING, REPLAY, REPLAY_SETTINGS, REPLAY_UNUSED
from bridge_server.rllib.algorithms.spec import (
    BOUNDED,
    IMITATION_HALF_LIFE,
    NOISE_CORRELATION,
    AlgorithmSpec,
    Setting,
    is_discrete,
)
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.loops import BridgeConfig
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import (
    IMITATION,
    Batch,
    Critic,
    DefaultModule,
    imitation_loss,
    values_of,
)
from bridge_server.rllib.models.networks import Encoder, Head

_ACTOR = ("encoder", "policy_head")
# A spread of 0 has no logarithm.
_LEAST_NOISE = 1e-6


class NoisyActor(DefaultModule):
    """Acts within -1 and 1, and explores with Gaussian noise. For a Discrete it gives logits."""

    # The learner says whether the present update moves the actor.
    moves = True

    def setup(self) -> None:
        super().setup()
        self.discrete = is_discrete(self.action_space)
        self.size = int(self.action_space.n) if self.discrete else self.action_space.shape[0]
        self.encoder = Encoder(self.observation_space, self.settings)
        self.policy_head = Head(self.encoder.size, self.size, self.settings)
        # Buffers travel with the weights: to the actors, to clients and into checkpoints.
        self.log_noise: torch.Tensor
        self.updates: torch.Tensor
        self.register_buffer("log_noise", torch.zeros(self.size))
        self.register_buffer("updates", torch.tensor(0))

    def scores(self, observation: Any, *, target: bool = False) -> torch.Tensor:
        """Logits, or an action before it is squashed."""
        encoder, head = (self.targets[name] if target else getattr(self, name) for name in _ACTOR)
        return head(encoder(observation))

    def _forward(self, batch: Batch, **_: Any) -> Batch:
        scores = self.scores(batch[Columns.OBS])
        if not self.discrete:
            scores = torch.cat([scores.tanh(), self.log_noise.expand_as(scores)], -1)
        return {Columns.ACTION_DIST_INPUTS: scores}


class TD3Module(NoisyActor):
    fast_paths = FastPath.UPDATE | FastPath.EXPORT
    followed = (*_ACTOR, "critics")

    def setup(self) -> None:
        super().setup()
        count = 0 if self.inference_only else 2 if self.model_config["twin_q"] else 1
        self.critics: Any = nn.ModuleList(
            Critic(self.observation_space, self.action_space, self.settings) for _ in range(count)
        )

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        observation, first = batch[Columns.OBS], self.critics[0]
        taken = batch[Columns.ACTIONS].clamp(-1, 1)  # As the simulator got it.
        features = [critic.encoder.features(observation) for critic in self.critics]
        values = [critic(seen, taken) for critic, seen in zip(self.critics, features, strict=True)]
        outputs = {"values": torch.stack(values)}
        if self.moves:
            first.requires_grad_(False)  # The actor's loss must not leave gradients there.
            scores = self.scores(observation)
            outputs["policy_loss"] = -first(features[0].detach(), scores.tanh()).mean()
            first.requires_grad_(True)
            if IMITATION in batch:
                outputs["policy_loss"] += imitation_loss(scores, batch)
        return outputs


def set_noise(learner: Any, policy: str, noise: Any, env_steps: int) -> None:
    if isinstance(module := learner.module[policy].unwrapped(), NoisyActor):
        if isinstance(noise, list | tuple):
            noise = np.interp(env_steps, *np.transpose(noise))
        module.log_noise.fill_(math.log(max(noise, _LEAST_NOISE)))


class DeterministicLearner(MaskingLearner):
    """All but the loss: an optimiser each for actor and critic, target networks, and the noise."""

    def build(self) -> None:
        super().build()
        for module in self.module.values():
            module.unwrapped().make_target_networks()
        self.follow_noise(0)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        named = dict(self.module[module_id].named_parameters())
        # Named as SAC's are, so that the same setters change their rates.
        for name, rate in (("policy", config.actor_lr), ("qf", config.critic_lr)):
            if own := [v for key, v in named.items() if key.startswith(_ACTOR) == (name != "qf")]:
                self.register_optimizer(
                    module_id=module_id,
                    optimizer_name=name,
                    optimizer=self.make_adam(own),
                    params=own,
                    lr_or_lr_schedule=rate,
                )

    def before_gradient_based_update(self, *, timesteps: Batch) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        actors = [own.unwrapped() for own in self.module.values()]
        actors = [own for own in actors if isinstance(own, NoisyActor)]
        self._actors_move = int(actors[0].updates) % self.config.policy_delay == 0
        for actor in actors:
            actor.moves = self._actors_move
            actor.updates += 1

    @torch.no_grad()
    def after_gradient_based_update(self, *, timesteps: Batch) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        self.follow_noise(timesteps.get(NUM_ENV_STEPS_SAMPLED_LIFETIME, 0))
        for policy, module in self.module.items() if self._actors_move else ():
            module.unwrapped().move_targets(self.config.get_config_for_module(policy).tau)

    def follow_noise(self, env_steps: int) -> None:
        for policy in self.module.keys():  # noqa: SIM118 (a MultiRLModule is no mapping)
            noise = self.config.get_config_for_module(policy).exploration_noise
            set_noise(self, policy, noise, env_steps)


class TD3Learner(DeterministicLearner):
    fast_paths = FastPath.UPDATE

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> torch.Tensor:
        module, following = self.module[module_id].unwrapped(), batch[Columns.NEXT_OBS]
        with torch.no_grad():
            action = module.scores(following, target=True).tanh()
            noise = module.noise_like(action) * config.target_noise
            action += noise.clamp(-config.target_noise_clip, config.target_noise_clip)
            values = values_of(module.targets["critics"], following, action.clamp(-1, 1))
            later = torch.minimum(values[0], values[-1])
            discount = ~batch[Columns.TERMINATEDS].bool() * config.gamma ** batch["n_step"]
            target = batch[Columns.REWARDS] + discount * later
        errors = fwd_out["values"] - target
        loss = (errors**2 * batch["weights"]).mean(1).sum()
        log = self.metrics.log_value
        log((module_id, TD_ERROR_KEY), errors[0].detach().abs(), reduce="item_series")
        log((module_id, "qf_loss"), loss.detach(), window=1)
        log((module_id, "qf_mean"), fwd_out["values"].detach().mean(), window=1)
        return loss + fwd_out["policy_loss"] if module.moves else loss


class DeterministicConfig(BridgeConfig):
    """What TD3 shares with MADDPG."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.lr = None
        self.actor_lr = self.critic_lr = 1e-3
        self.tau = 0.005
        self.policy_delay = 2
        self.exploration_noise: Any = 0.1
        self.replay_buffer_config = {"type": "EpisodeReplayBuffer", "capacity": 100_000}
        self.store_buffer_in_checkpoints = True
        self.num_steps_sampled_before_learning_starts = 1000
        self.training_intensity = None
        self.train_batch_size_per_learner = 128
        self.rollout_fragment_length = 1
        self.min_sample_timesteps_per_iteration = 400

    def get_rollout_fragment_length(self, worker_index: int = 0) -> int:
        return 1 if self.rollout_fragment_length == "auto" else int(self.rollout_fragment_length)

    def validate(self) -> None:
        super().validate()
        if self.lr is not None:
            raise ValueError("lr has no effect in this config. Set actor_lr and critic_lr.")
        if not self.normalize_actions:
            raise ValueError("normalize_actions must be true: the actor's output is -1 to 1.")
        if not isinstance(self.replay_buffer_config["type"], str):
            raise ValueError("It takes no replay buffer class of your own.")


class TD3Config(DeterministicConfig):
    default_learner, default_module = TD3Learner, TD3Module

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TD3)
        self.n_step = 1
        self.twin_q = True
        self.target_noise = 0.2
        self.target_noise_clip = 0.5

    def build_learner_connector(self, *args: Any, **kwargs: Any) -> Any:
        pipeline = super().build_learner_connector(*args, **kwargs)
        following = connectors.AddNextObservationsFromEpisodesToTrainBatch()
        pipeline.insert_after(connectors.AddObservationsFromEpisodesToBatch, following)
        return pipeline

    @property
    def _model_config_auto_includes(self) -> Batch:
        return super()._model_config_auto_includes | {"twin_q": self.twin_q}


class TD3(ReplayLoop):
    @classmethod
    def get_default_config(cls) -> TD3Config:
        return TD3Config()

    def send_weights(self) -> None:
        # The updates knew only of the steps before the rollout that they ran beside.
        steps = self.env_runner.sampler.metrics.env_steps
        for result in self.learner_group.foreach_learner(lambda own: own.follow_noise(steps)):
            result.get()
        super().send_weights()


class DDPG(TD3):
    @classmethod
    def get_default_config(cls) -> TD3Config:
        config = TD3Config(DDPG)
        config.twin_q, config.target_noise, config.policy_delay = False, 0.0, 1
        return config


PRESET = {
    **REPLAY,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "tau": 0.02,
    # Wide at first, in place of the paper's random actions.
    "exploration_noise": [[0, 1.0], [3000, 0.1]],
    "rollout_fragment_length": 8,
    "training_intensity": 64.0,
}
SETTINGS = {
    "exploration_noise": Setting(SCHEDULE, setter=set_noise),
    "policy_delay": Setting(COUNT),
}
UNUSED = {
    **REPLAY_UNUSED,
    "normalize_actions": "The actor's -1 to 1 always spans the bounds.",
    **dict.fromkeys(("model.free_log_std", "model.initial_std"), "Set exploration_noise."),
}
SHORTHANDS = {"lr": ("actor_lr", "critic_lr")}

SPECS = [
    AlgorithmSpec(
        algorithm.__name__,
        algorithm,
        {**PRESET, **IMITATING, "gamma": 0.98},
        TD3Module,
        ReplayLoop,
        replays=True,
        actions=BOUNDED,
        continuous=True,
        recurrent=False,
        unused=UNUSED,
        shorthands=SHORTHANDS,
        own_module=False,
        settings={
            **SETTINGS,
            **REPLAY_SETTINGS,
            **IMITATION_HALF_LIFE,
            **NOISE_CORRELATION,
            "target_noise": Setting(NOT_NEGATIVE),
            "target_noise_clip": Setting(NOT_NEGATIVE),
        },
    )
    for algorithm in (TD3, DDPG)
]
