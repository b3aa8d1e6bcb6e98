"""The default RLModules: actor-critic for PPO, APPO and IMPALA, Q-values for DQN, and SAC's."""

import copy
import functools
from typing import Any

import torch
import tree
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import (
    TARGET_NETWORK_ACTION_DIST_INPUTS,
    QNetAPI,
    TargetNetworkAPI,
    ValueFunctionAPI,
)
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.schedules.scheduler import Scheduler
from torch import nn

from bridge_client.wire.layout import Layout
from bridge_server.config.model_settings import ModelSettings
from bridge_server.policy.actions import MASK, NEXT_MASK
from bridge_server.policy.observations import ObservationAndState
from bridge_server.rllib.compat import torch_internals
from bridge_server.rllib.models.distributions import (
    DistributionFactory,
    SquashedGaussian,
    mask_logits,
    squashed_sample,
)
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.networks import Encoder, Head, PolicyHead, ValueHead

Batch = dict[str, Any]
# The Q module adds the value of its choice, since an index cannot show a NaN.
CHOSEN_VALUE = "chosen_value"
# If its batch has these, it explores by the largest of them. Otherwise it draws its own.
RANDOM_VALUES = "random_values"
# In a train batch, how much each row's action is to be imitated. In the outputs, the loss for that.
IMITATION = "imitation"


class DefaultModule(TorchRLModule, TargetNetworkAPI):
    """What the default modules share. `targets` holds slow copies of the `followed` networks."""

    followed: tuple[str, ...] = ()
    # Whether its observation space may be an ObservationAndState.
    critic_takes_state = False
    model_config: dict[str, Any]

    def setup(self) -> None:
        self.settings = ModelSettings.model_validate(self.model_config)
        self.model_config = {**self.model_config, "max_seq_len": self.settings.max_seq_len}
        self.actions = Layout(self.action_space, "action")
        self.action_dist_cls: Any = DistributionFactory(self.actions)
        self.targets = nn.ModuleDict()
        # The actors draw on torch's own generator, maybe while the learner works.
        self.generator = torch.Generator().manual_seed(torch.initial_seed() ^ 1)

    def noise_like(self, values: torch.Tensor) -> torch.Tensor:
        """Standard normal numbers for the learner."""
        return torch.randn(values.shape, generator=self.generator).to(values.device)

    # RLlib's versions switch every layer to eval and back on each call. None of ours has modes.
    def forward_inference(self, batch: Batch, **kwargs: Any) -> Batch:
        return self._forward_inference(batch, **kwargs)

    def forward_exploration(self, batch: Batch, **kwargs: Any) -> Batch:
        return self._forward_exploration(batch, **kwargs)

    def forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        return self._forward_train(batch, **kwargs)

    def get_state(self, *args: Any, inference_only: bool = False, **kwargs: Any) -> Batch:
        state = super().get_state(*args, **kwargs)
        if inference_only:
            return {name: value for name, value in state.items() if not name.startswith("targets.")}
        return state

    def make_target_networks(self) -> None:
        for name in self.followed:
            self.targets[name] = copy.deepcopy(getattr(self, name)).requires_grad_(False)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(getattr(self, name), target) for name, target in self.targets.items()]

    @torch.no_grad()
    def move_targets(self, tau: float) -> None:
        """Polyak averaging, of the parameters alone: buffers are the same in both."""
        torch_internals.lerp(*self._slow_and_fast, tau)

    @functools.cached_property
    def _slow_and_fast(self) -> tuple[list[Any], list[Any]]:
        followed = nn.ModuleList(getattr(self, name) for name in self.targets)
        return list(self.targets.parameters()), list(followed.parameters())

    def forward_target(self, batch: Batch) -> Any:
        raise NotImplementedError

    def get_initial_state(self) -> Batch:
        if not self.settings.use_lstm:
            return {}
        return {name: torch.zeros(self.settings.lstm_cell_size) for name in self.state_names()}

    def state_names(self) -> list[str]:
        return ["h", "c"]


def encode(encoder: Any, batch: Batch, state_out: Batch, prefix: str = "") -> torch.Tensor:
    """Encodes a batch, and adds the recurrent state that results, if any, to `state_out`."""
    encoded = encoder(batch[Columns.OBS])
    if encoder.lstm is None:
        return encoded
    names = f"{prefix}h", f"{prefix}c"
    encoded, state = encoder.remember(encoded, [batch[Columns.STATE_IN][name] for name in names])
    state_out.update(zip(names, state, strict=True))
    return encoded


class PolicyModule(DefaultModule):
    """A policy. It has no critic of its own."""

    fast_paths = FastPath.UPDATE | FastPath.ACTING | FastPath.EXPORT

    def setup(self) -> None:
        super().setup()
        self.encoder = Encoder(self.observation_space, self.settings)
        self.policy_head = PolicyHead(self.encoder.size, self.actions, self.settings)

    def _forward(self, batch: Batch, **_: Any) -> Batch:
        state: Batch = {}
        logits = self.policy_head(encode(self.encoder, batch, state))
        outputs: Batch = {Columns.ACTION_DIST_INPUTS: logits}
        return outputs | {Columns.STATE_OUT: state} if state else outputs


class ActorCritic(PolicyModule, ValueFunctionAPI):
    fast_paths = FastPath.UPDATE | FastPath.ACTING | FastPath.EXPORT
    followed = ("encoder", "policy_head")
    critic_takes_state = True

    def setup(self) -> None:
        super().setup()
        self.value_encoder = None
        if not self.settings.vf_share_layers:
            self.value_encoder = Encoder(self.observation_space, self.settings, privileged=True)
        self.value_head = ValueHead(self.encoder.size, 1, self.settings)

    def state_names(self) -> list[str]:
        return ["h", "c"] if self.settings.vf_share_layers else ["h", "c", "value_h", "value_c"]

    def _forward(self, batch: Batch, **_: Any) -> Batch:
        state: Batch = {}
        logits = self.policy_head(encode(self.encoder, batch, state))
        if not state:
            return {Columns.ACTION_DIST_INPUTS: logits}
        if (
            isinstance(self.observation_space, ObservationAndState)
            and batch[Columns.OBS][1] is None
        ):
            state = batch[Columns.STATE_IN] | state  # An export, which leaves the critic out.
        elif self.value_encoder is not None:
            encode(self.value_encoder, batch, state, "value_")
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.STATE_OUT: state}

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        encoded = encode(self.encoder, batch, {})
        outputs = {Columns.ACTION_DIST_INPUTS: self.policy_head(encoded)}
        if self.value_encoder is None:
            outputs[Columns.EMBEDDINGS] = encoded
        return outputs

    def compute_values(self, batch: Batch, embeddings: torch.Tensor | None = None) -> torch.Tensor:
        if self.value_encoder is not None:
            embeddings = encode(self.value_encoder, batch, {}, "value_")
        elif embeddings is None:
            embeddings = encode(self.encoder, batch, {})
        return self.value_head(embeddings).squeeze(-1) * self.settings.value_scale

    def forward_target(self, batch: Batch) -> Batch:
        logits = self.targets["policy_head"](encode(self.targets["encoder"], batch, {}))
        return {TARGET_NETWORK_ACTION_DIST_INPUTS: logits}


class QHead(nn.Module):
    """Q-values, with dueling streams and a distribution over atoms as options."""

    def __init__(self, inputs: int, choices: int, config: Batch, settings: ModelSettings) -> None:
        super().__init__()
        count = config["num_atoms"]
        self._shape = (choices, count)
        self._scale = settings.value_scale
        self.advantage = Head(inputs, choices * count, settings)
        self.value = Head(inputs, count, settings) if config["dueling"] else None
        self.atoms: torch.Tensor
        atoms = torch.linspace(config["v_min"], config["v_max"], count)
        self.register_buffer("atoms", atoms, persistent=False)

    def forward(self, encoded: torch.Tensor, mask: torch.Tensor | None) -> Batch:
        scores = self.advantage(encoded).unflatten(-1, self._shape)
        if self.value is not None:
            scores = scores - scores.mean(-2, keepdim=True) + self.value(encoded)[..., None, :]
        if len(self.atoms) == 1:
            outputs = {"qf_preds": scores[..., 0] * self._scale}
        else:
            probs = scores.softmax(-1)
            outputs = {"qf_preds": probs @ self.atoms, "qf_logits": scores, "qf_probs": probs}
        if mask is not None:
            # RLlib's loss knows -inf, and only that, as illegal.
            outputs["qf_preds"] = torch.where(mask.bool(), outputs["qf_preds"], -torch.inf)
        return outputs


class QModule(DefaultModule, QNetAPI):
    fast_paths = FastPath.UPDATE | FastPath.EXPORT
    followed = ("encoder", "q_head")

    def setup(self) -> None:
        super().setup()
        self.epsilon_schedule = Scheduler(self.model_config["epsilon"])
        self.encoder = Encoder(self.observation_space, self.settings)
        choices = int(self.action_space.n)
        self.q_head = QHead(self.encoder.size, choices, self.model_config, self.settings)

    def compute_q_values(self, batch: Batch) -> Batch:
        state: Batch = {}
        outputs = self.q_head(encode(self.encoder, batch, state), batch.get(MASK))
        return {**outputs, Columns.STATE_OUT: state} if state else outputs

    def forward_target(self, batch: Batch) -> Batch:
        return self.targets["q_head"](self.targets["encoder"](batch[Columns.OBS]), batch.get(MASK))

    def _forward_inference(self, batch: Batch, **_: Any) -> Batch:
        return self._choose(batch, epsilon=0.0)

    def _forward_exploration(self, batch: Batch, t: int = 0, **_: Any) -> Batch:
        return self._choose(batch, self.epsilon_schedule.update(t))

    @torch.no_grad()
    def _choose(self, batch: Batch, epsilon: float) -> Batch:
        outputs = self.compute_q_values(batch)
        values = outputs["qf_preds"]
        if epsilon:
            explores = torch.rand_like(values[..., :1]) < epsilon
            random = batch[RANDOM_VALUES] if RANDOM_VALUES in batch else torch.rand_like(values)
            values = torch.where(explores & values.isfinite(), random, values)
        best, actions = values.max(-1)
        chosen = {Columns.ACTIONS: actions, CHOSEN_VALUE: best}
        if Columns.STATE_OUT in outputs:
            chosen[Columns.STATE_OUT] = outputs[Columns.STATE_OUT]
        return chosen

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        outputs = self.compute_q_values(batch)
        following = {Columns.OBS: batch[Columns.NEXT_OBS], MASK: batch.get(NEXT_MASK)}
        with torch.no_grad():
            target = self.forward_target(following)
            if self.model_config["double_q"]:
                outputs["qf_next_preds"] = self.compute_q_values(following)["qf_preds"]
        outputs["qf_target_next_preds"] = target["qf_preds"]
        if "qf_probs" in target:
            outputs |= {"atoms": self.q_head.atoms, "qf_target_next_probs": target["qf_probs"]}
        return outputs


class Critic(nn.Module):
    """The Q-value of a continuous action, or those of all discrete ones."""

    def __init__(self, observations: spaces.Space, actions: Any, settings: ModelSettings) -> None:
        super().__init__()
        discrete = isinstance(actions, spaces.Discrete)
        extra_inputs = 0 if discrete else actions.shape[0]
        self.encoder = Encoder(observations, settings, extra_inputs, privileged=True)
        self.head = Head(self.encoder.size, int(actions.n) if discrete else 1, settings)
        self._scale = settings.value_scale

    def forward(self, features: torch.Tensor, actions: torch.Tensor | None) -> torch.Tensor:
        if actions is None:
            return self.head(self.encoder.mlp(features)) * self._scale
        return self.head(self.encoder.mlp(torch.cat([features, actions], -1)))[..., 0] * self._scale


class SoftActorCritic(DefaultModule, QNetAPI):
    fast_paths = FastPath.UPDATE | FastPath.EXPORT
    followed = ("critics",)
    critic_class = Critic
    critic_takes_state = True
    # Where between the two critics' values the one that counts lies. At 0 it is the lesser.
    optimism = 0.0
    # Whether a critic takes the present and the next pairs in one pass.
    joins_pairs = False
    # Whether the present update moves the actor, and asks the target networks.
    moves = uses_targets = True

    def setup(self) -> None:
        super().setup()
        self._discrete = isinstance(self.action_space, spaces.Discrete)
        if not self._discrete:
            self.action_dist_cls = SquashedGaussian
        self.encoder = Encoder(self.observation_space, self.settings)
        self.policy_head = PolicyHead(self.encoder.size, self.actions, self.settings)
        count = 0 if self.inference_only else 2 if self.model_config["twin_q"] else 1
        self.critics: Any = nn.ModuleList(
            self.critic_class(self.observation_space, self.action_space, self.settings)
            for _ in range(count)
        )

    # The names by which RLlib's learner finds each optimiser's parameters.
    pi_encoder = property(lambda self: self.encoder)
    pi = property(lambda self: self.policy_head)
    qf_encoder = property(lambda self: self.critics[0].encoder)
    qf = property(lambda self: self.critics[0].head)
    qf_twin_encoder = property(lambda self: self.critics[1].encoder)
    qf_twin = property(lambda self: self.critics[1].head)

    def compute_q_values(self, batch: Batch) -> torch.Tensor:
        return self.combine(values_of(self.critics, batch[Columns.OBS], batch.get(Columns.ACTIONS)))

    def forward_target(self, batch: Batch) -> torch.Tensor:
        critics = self.targets["critics"]
        return self.combine(values_of(critics, batch[Columns.OBS], batch.get(Columns.ACTIONS)))

    def _forward(self, batch: Batch, **_: Any) -> Batch:
        return {Columns.ACTION_DIST_INPUTS: self.policy_head(self.encoder(batch[Columns.OBS]))}

    def judge(self, features: list[torch.Tensor], actions: torch.Tensor) -> list[torch.Tensor]:
        """Each critic's values, for the actor's loss, which must leave no gradients in them."""
        weights = self._slow_and_fast[1]
        for weight in weights:
            weight.requires_grad = False
        values = [c(seen.detach(), actions) for c, seen in zip(self.critics, features, strict=True)]
        for weight in weights:
            weight.requires_grad = True
        return values

    def combine(self, values: list[torch.Tensor]) -> torch.Tensor:
        least = torch.minimum(values[0], values[-1])
        if not self.optimism:
            return least
        return least.lerp(torch.maximum(values[0], values[-1]), self.optimism)

    def sample(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Continuous actions, with their log-probabilities."""
        return squashed_sample(logits, self.noise_like(logits[..., ::2]))

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        return self._train_discrete(batch) if self._discrete else self._train_continuous(batch)

    def _train_discrete(self, batch: Batch) -> Batch:
        observation, following = batch[Columns.OBS], batch[Columns.NEXT_OBS]
        logits = self.policy_head(self.encoder(observation))
        with torch.no_grad():
            next_logits = self.policy_head(self.encoder(following))
        log_p = mask_logits(logits, batch.get(MASK)).log_softmax(-1)
        next_log_p = mask_logits(next_logits, batch.get(NEXT_MASK)).log_softmax(-1)
        values = values_of(self.critics, observation, None)
        return {
            "qf_preds": values[0],
            "qf_twin_preds": values[-1],
            "q_target_next": self.forward_target({Columns.OBS: following}),
            "action_probs": log_p.exp(),
            "action_log_probs": log_p,
            "action_probs_next": next_log_p.exp(),
            "action_log_probs_next": next_log_p,
        }

    def _train_continuous(self, batch: Batch) -> Batch:
        observation, count = batch[Columns.OBS], len(batch[Columns.ACTIONS])
        with torch.no_grad():
            next_logits = self.policy_head(self.encoder(batch[Columns.NEXT_OBS]))
            next_actions, next_log_p = self.sample(next_logits)
        present: Any = observation, batch[Columns.ACTIONS]
        following: Any = batch[Columns.NEXT_OBS], next_actions
        if self.joins_pairs:
            present = following = tree.map_structure(
                lambda *own: torch.cat(own), present, following
            )
        features = [critic.encoder.features(present[0]) for critic in self.critics]
        values = [c(seen, present[1]) for c, seen in zip(self.critics, features, strict=True)]
        later = values_of(self.targets["critics"], *following) if self.uses_targets else values
        # While the actor rests, the temperature goes by the next actions.
        judged, log_p, outputs = [own.detach()[:count] for own in values], next_log_p, {}
        if self.moves:
            actions, log_p = self.sample(logits := self.policy_head(self.encoder(observation)))
            outputs = {IMITATION: imitation_loss(logits, batch)} if IMITATION in batch else {}
            judged = self.judge([seen[:count] for seen in features], actions)
        return outputs | {
            "qf_preds": values[0][:count],
            "qf_twin_preds": values[-1][:count],
            "q_target_next": self.combine(later).detach()[-count:],
            "logp_next_resampled": next_log_p,
            "q_curr": self.combine(judged),
            "logp_resampled": log_p,
        }


def imitation_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    """The greedy actions' squared error. An actor's logits start with them, before their tanh."""
    taken = batch[Columns.ACTIONS]
    return ((logits[:, : taken.shape[1]].tanh() - taken).square().mean(1) * batch[IMITATION]).mean()


def values_of(critics: Any, observation: Any, actions: torch.Tensor | None) -> list[torch.Tensor]:
    return [critic(critic.encoder.features(observation), actions) for critic in critics]
