"""MADDPG (Lowe et al., 2017): each actor sees its own observation, and each critic sees everyone.

An agent's critic estimates that agent's own return, so agents may cooperate or compete. The paper
joins a fixed team's observations and actions end to end. Here each agent's are encoded and the
encodings are summed, so that a team can have any size.
"""

from typing import Any

import torch
import tree
from ray.rllib.utils.metrics import TD_ERROR_KEY
from torch import nn
from torch.nn import functional

from bridge_server.rllib.algorithms import td3
from bridge_server.rllib.algorithms.multi_agent.team import TEAM, TeamLoop, add_team
from bridge_server.rllib.algorithms.spec import DISCRETE_OR_BOUNDED, AlgorithmSpec
from bridge_server.rllib.learning.learners import finite
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.distributions import mask_logits
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch, DefaultModule
from bridge_server.rllib.models.networks import Encoder

_CONTEXT = 64
# Keeps an actor's scores out of the flat ends of tanh and softmax.
_SCORE_PENALTY = 1e-3


class CentralCritic(nn.Module):
    """Each agent adds a share to the team's context, and is judged in that context."""

    def __init__(self, actor: td3.NoisyActor) -> None:
        super().__init__()
        self.encoder = Encoder(actor.observation_space, actor.settings, actor.size)
        self.share = nn.Linear(self.encoder.size, _CONTEXT)
        self.hidden = nn.Linear(self.encoder.size + _CONTEXT, _CONTEXT)
        self.output = nn.Linear(_CONTEXT, 1)
        self._scale = actor.settings.value_scale

    def encode(self, observation: Any, action: torch.Tensor) -> torch.Tensor:
        return self.encoder.mlp(torch.cat([self.encoder.features(observation), action], -1))

    def forward(self, encoded: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        joined = torch.cat([encoded, context.expand(*encoded.shape[:-1], -1)], -1)
        return self.output(self.hidden(joined).relu())[..., 0] * self._scale


class AgentModule(td3.NoisyActor):
    fast_paths = FastPath.UPDATE | FastPath.EXPORT
    followed = ("encoder", "policy_head", "critic")
    targets: Any

    def setup(self) -> None:
        super().setup()
        if not self.inference_only:
            self.critic = CentralCritic(self)

    def action(self, scores: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """The action as a critic takes it. A choice is one-hot, with the gradient of a soft one."""
        if self.discrete:
            return functional.gumbel_softmax(mask_logits(scores, mask), hard=True)
        return scores.tanh()

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        """Returns tensors of [step, slot, ...]."""
        seen, next_seen = (tree.map_structure(at, batch["observation"]) for at in (_now, _next))
        taken = _now(batch["action"])
        taken = (
            functional.one_hot(taken, self.size).float() if self.discrete else taken.clamp(-1, 1)
        )
        outputs = {"taken": self.critic.encode(seen, taken)}
        with torch.no_grad():
            following = self.action(self.scores(next_seen, target=True), _next(batch["mask"]))
            outputs["next"] = self.targets["critic"].encode(next_seen, following)
        if self.moves:
            scores = outputs["scores"] = self.scores(seen)
            self.critic.requires_grad_(False)  # The actor's loss must not leave gradients there.
            preferred = self.action(scores, _now(batch["mask"]))
            outputs["preferred"] = self.critic.encode(seen, preferred)
            self.critic.requires_grad_(True)
        return outputs


class StateModule(DefaultModule):
    """The global state's share of the context."""

    fast_paths = FastPath.UPDATE
    followed = ("state",)

    def setup(self) -> None:
        super().setup()
        encoder = Encoder(self.observation_space, self.settings)
        self.state = nn.Sequential(encoder, nn.Linear(encoder.size, _CONTEXT))

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        """Returns tensors of [step, 1, context]."""
        constant = torch.zeros_like(batch["reward"])
        return {
            "taken": self.state(batch.get("state", constant)),
            "next": self.targets["state"](batch.get("next_state", constant)),
        }


class MADDPGLearner(td3.DeterministicLearner):
    fast_paths = FastPath.UPDATE

    def compute_loss_for_module(self, **_: Any) -> torch.Tensor:
        raise NotImplementedError("Each agent's loss depends on all; see compute_losses.")

    def compute_losses(self, *, fwd_out: Batch, batch: Batch) -> Batch:
        agents = {name: self.module[name].unwrapped() for name in sorted(fwd_out.keys() - {TEAM})}
        context, next_context, shares = fwd_out[TEAM]["taken"], fwd_out[TEAM]["next"], {}
        for name, agent in agents.items():
            present = batch[name]["present"][..., None]
            shares[name] = agent.critic.share(fwd_out[name]["taken"]) * _now(present)
            context = context + shares[name].sum(1, keepdim=True)
            following = agent.targets["critic"].share(fwd_out[name]["next"]) * _next(present)
            next_context = next_context + following.sum(1, keepdim=True)
        losses, worst, weights = {}, [], batch[TEAM]["weights"][:, None]
        for name, agent in agents.items():
            own, outputs = batch[name], fwd_out[name]
            present = _now(own["present"]) & batch[TEAM]["real"]
            goes_on = _next(own["present"] & ~own["fresh"])
            later = agent.targets["critic"](outputs["next"], next_context)
            target = _now(own["reward"]) + self.config.gamma * goes_on * later
            # Of an agent that was cut short while others go on, nobody knows what would follow.
            known = present & (goes_on | _now(own["terminated"]))
            values = agent.critic(outputs["taken"], context)
            errors = (values - target) * known
            losses[name] = _mean(errors**2 * weights, known)
            worst.append(errors.detach().abs().amax(1))
            self.metrics.log_value((name, "qf_mean"), _mean(values.detach(), present), window=1)
            if agent.moves:
                others = (context - shares[name]).detach()
                losses[name] = losses[name] + _mean(_actor_loss(agent, outputs, others), present)
        td_errors = torch.stack(worst).amax(0)
        self.metrics.log_value((TEAM, TD_ERROR_KEY), td_errors, reduce="item_series")
        return finite(losses)


def _actor_loss(agent: AgentModule, outputs: Batch, others: torch.Tensor) -> torch.Tensor:
    """Each agent in turn acts anew, while the others do what they did."""
    critic = agent.critic.requires_grad_(False)
    value = critic(outputs["preferred"], others + critic.share(outputs["preferred"]))
    critic.requires_grad_(True)
    return _SCORE_PENALTY * (outputs["scores"] ** 2).mean(-1) - value


def _now(column: torch.Tensor) -> torch.Tensor:
    return column[:, 0]


def _next(column: torch.Tensor) -> torch.Tensor:
    return column[:, 1]


def _mean(values: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)


class MADDPGConfig(td3.DeterministicConfig):
    default_learner, default_module = MADDPGLearner, AgentModule

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or MADDPG)
        self.policy_delay = 1


class MADDPG(TeamLoop):
    step_columns = ("action", "reward", "terminated")

    @classmethod
    def get_default_config(cls) -> MADDPGConfig:
        return MADDPGConfig()


SPECS = [
    AlgorithmSpec(
        "MADDPG",
        MADDPG,
        {
            **td3.PRESET,
            "gamma": 0.95,
            "exploration_noise": [[0, 1.0], [10_000, 0.2]],
            "rollout_fragment_length": 32,
            "training_intensity": 16.0,
            "min_sample_timesteps_per_iteration": 1000,
            "model.fcnet_hiddens": [64, 64],
            "model.value_scale": 1.0,
        },
        AgentModule,
        ReplayLoop,
        replays=True,
        actions=DISCRETE_OR_BOUNDED,
        continuous=True,
        recurrent=False,
        needs_team=True,
        unused={**td3.UNUSED, "policies_to_train": "The critics are trained as a whole."},
        shorthands=td3.SHORTHANDS,
        own_module=False,
        own_connectors=False,
        bind=lambda config, policy_map: add_team(config, policy_map, AgentModule, StateModule),
        settings=td3.SETTINGS,
        runners=False,
    )
]
