"""QMIX (Rashid et al., 2018), and VDN (Sunehag et al., 2017) as its simplest mixer.

Each agent has Q-values from its own observation, and acts on those alone. In training, a mixer
joins the chosen values into the team's. It is monotonic in each, so the agents' best actions are
the team's best.
"""

from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from ray.rllib.utils.metrics import TD_ERROR_KEY
from torch import nn
from torch.nn import functional

from bridge_server.config.model_settings import ModelSettings
from bridge_server.config.settings import COUNT, choice
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.algorithms.dqn import REPLAY, REPLAY_UNUSED
from bridge_server.rllib.algorithms.multi_agent.team import TEAM, TeamLoop, add_team
from bridge_server.rllib.algorithms.spec import DISCRETE, NO_SPREAD, AlgorithmSpec, Setting
from bridge_server.rllib.learning.learners import finite
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch, DefaultModule, QModule
from bridge_server.rllib.models.networks import Encoder

_CONTEXT = 64
# Slots beyond this many for a policy share their embeddings.
_SLOTS = 64


class AgentModule(QModule):
    """In training, its batches are [sequence, time, slot, ...]."""

    fast_paths = FastPath.UPDATE | FastPath.EXPORT

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        values, encoded = self._unroll(self.encoder, self.q_head, batch)
        with torch.no_grad():
            target, target_encoded = self._unroll(self.targets.encoder, self.targets.q_head, batch)
            chooser = values if self.model_config["double_q"] else target
            best = torch.where(batch["mask"], chooser, -torch.inf).argmax(-1, keepdim=True)
        taken = values[:, :-1].gather(-1, batch["action"][..., None])[..., 0]
        return {
            "taken": taken * batch["present"][:, :-1],
            "best_next": (target.gather(-1, best)[..., 0] * batch["present"])[:, 1:],
            "encoded": encoded.detach()[:, :-1],
            "encoded_next": target_encoded[:, 1:],
        }

    def _unroll(self, encoder: Any, head: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        encoded = encoder(batch["observation"])
        if encoder.lstm is not None:
            # Each sequence starts from the state that was stored when it was played.
            state = [batch["memory"][name][:, 0].flatten(0, 1) for name in ("h", "c")]
            outputs = []
            for time in range(encoded.shape[1]):
                present = batch["present"][:, time].reshape(-1, 1)
                state = [part * ~batch["fresh"][:, time].reshape(-1, 1) for part in state]
                output, moved = encoder.remember(encoded[:, time].flatten(0, 1)[:, None], state)
                state = [
                    torch.where(present, new, old) for new, old in zip(moved, state, strict=True)
                ]
                outputs.append(output.reshape(len(encoded), encoded.shape[2], -1))
            encoded = torch.stack(outputs, 1)
        return head(encoded, None)["qf_preds"], encoded


class Mixer(nn.Module):
    """Draws each agent's weights from the state and its slot, so a team can have any size."""

    def __init__(self, state_space: spaces.Space | None, config: Batch) -> None:
        super().__init__()
        settings, width = ModelSettings.model_validate(config), config["mixing_embed_dim"]
        self.state_encoder = self.observer = None
        if state_space is not None:
            shape = {"fcnet_hiddens": [_CONTEXT], "fcnet_activation": "relu", "use_lstm": False}
            self.state_encoder = Encoder(state_space, settings.model_copy(update=shape))
        else:
            size = settings.lstm_cell_size if settings.use_lstm else settings.fcnet_hiddens[-1]
            self.observer = nn.Linear(size, _CONTEXT)
        # Checkpoints know the slots' embeddings by this name.
        self.seats = nn.Embedding(config["policies"] * _SLOTS, _CONTEXT)
        self.situation = nn.Linear(_CONTEXT, _CONTEXT)
        self.first_weights = nn.Linear(_CONTEXT, width)
        self.first_bias = nn.Linear(_CONTEXT, width)
        self.second_weights = nn.Linear(_CONTEXT, width)
        self.value = nn.Sequential(nn.Linear(_CONTEXT, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(
        self,
        values: torch.Tensor,
        slots: torch.Tensor,
        state: Any,
        encoded: torch.Tensor,
        present: torch.Tensor,
    ) -> torch.Tensor:
        embedded = self.seats(slots)
        if self.state_encoder is not None:
            context = self.state_encoder(state)
        else:
            # With no global state, what the agents observe stands in for it.
            assert self.observer is not None
            seen = (self.observer(encoded) + embedded).relu() * present[..., None]
            context = seen.sum(-2) / present.sum(-1, keepdim=True).clamp(min=1)
        first = self.first_weights((self.situation(context)[..., None, :] + embedded).relu()).abs()
        hidden = functional.elu((values[..., None] * first).sum(-2) + self.first_bias(context))
        return (hidden * self.second_weights(context).abs()).sum(-1) + self.value(context)[..., 0]


class MixerModule(DefaultModule):
    fast_paths = FastPath.UPDATE
    followed = ("mixer",)

    def setup(self) -> None:
        super().setup()
        state_space = self.observation_space if self.model_config["has_state"] else None
        self.mixer = Mixer(state_space, self.model_config)

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        return {}


class QMIXLearner(DQNTorchLearner):
    fast_paths = FastPath.UPDATE

    @classmethod
    def rl_module_required_apis(cls) -> list[type]:
        return [TargetNetworkAPI]

    def compute_losses(self, *, fwd_out: Batch, batch: Batch) -> Batch:
        config, team = self.config, batch[TEAM]
        policies = sorted(fwd_out.keys() - {TEAM})
        taken, best_next, encoded, encoded_next = (
            torch.cat([fwd_out[policy][key] for policy in policies], 2)
            for key in ("taken", "best_next", "encoded", "encoded_next")
        )
        present = torch.cat([batch[policy]["present"] for policy in policies], 2)
        counted = team["real"][..., None]
        if config.mixer == "none":
            counted = counted & present[:, :-1]
        elif config.mixer == "vdn":
            taken, best_next = taken.sum(-1, keepdim=True), best_next.sum(-1, keepdim=True)
        else:
            module = self.module[TEAM].unwrapped()
            widths = [batch[policy]["present"].shape[2] for policy in policies]
            slots = torch.cat([n * _SLOTS + torch.arange(w) % _SLOTS for n, w in enumerate(widths)])
            taken = module.mixer(taken, slots, team.get("state"), encoded, present[:, :-1])
            slow, state = module.targets["mixer"], team.get("next_state")
            best_next = slow(best_next, slots, state, encoded_next, present[:, 1:])
            taken, best_next = taken[..., None], best_next[..., None]
        going_on = ~team["terminated"][..., None]
        target = (team["reward"][..., None] + config.gamma * going_on * best_next).detach()
        penalty = (
            functional.huber_loss if config.td_error_loss_fn == "huber" else functional.mse_loss
        )
        losses = penalty(taken, target, reduction="none") * team["weights"][:, None, None]
        loss = (losses * counted).sum() / counted.sum().clamp(min=1)
        errors = ((taken - target).abs() * counted).amax((1, 2))
        self.metrics.log_value((TEAM, TD_ERROR_KEY), errors, reduce="item_series")
        self.metrics.log_value((TEAM, "qf_mean"), taken[counted].mean(), window=1)
        return finite({TEAM: loss})


class QMIXConfig(DQNConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or QMIX)
        self.mixer = "qmix"
        self.mixing_embed_dim = 32

    def get_default_learner_class(self) -> type:
        return QMIXLearner


class QMIX(TeamLoop):
    @classmethod
    def get_default_config(cls) -> QMIXConfig:
        return QMIXConfig()


def _add_mixer(config: QMIXConfig, policy_map: PolicyMap) -> None:
    sizes = {"policies": len(policy_map.roles), "mixing_embed_dim": config.mixing_embed_dim}
    add_team(config, policy_map, AgentModule, MixerModule, **sizes)


SPECS = [
    AlgorithmSpec(
        "QMIX",
        QMIX,
        {
            **REPLAY,
            "lr": 1e-3,
            "dueling": False,
            "td_error_loss_fn": "mse",
            "rollout_fragment_length": 32,
            "training_intensity": 8.0,
            "target_network_update_freq": 500,
            "epsilon": [[0, 1.0], [20_000, 0.02]],
            "model.fcnet_hiddens": [64, 64],
            "model.lstm_cell_size": 64,
            "model.value_scale": 1.0,
        },
        AgentModule,
        ReplayLoop,
        replays=True,
        actions=DISCRETE,
        needs_team=True,
        unused={
            **REPLAY_UNUSED,
            **NO_SPREAD,
            **dict.fromkeys(
                ("n_step", "num_atoms", "v_min", "v_max", "policies_to_train"),
                "The team is trained as a whole, on one-step targets.",
            ),
        },
        own_module=False,
        own_connectors=False,
        bind=_add_mixer,
        settings={
            "mixer": Setting(choice("qmix", "vdn", "none"), live=False),
            "mixing_embed_dim": Setting(COUNT, live=False),
        },
        runners=False,
    )
]
