"""RLlib's own algorithms, with presets that suit small control tasks."""

from ray.rllib.algorithms.appo import APPO
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.sac import SAC

from bridge_server.rllib.algorithms.spec import AlgorithmSpec, is_discrete, is_discrete_or_bounded
from bridge_server.rllib.learning.learners import PpoLearner, VtraceLearner
from bridge_server.rllib.learning.loops import ReplayLoop, VtraceLoop
from bridge_server.rllib.models.modules import ActorCritic, QModule, SoftActorCritic

_ACTOR_CRITIC = {
    "gamma": 0.98,
    "vf_loss_coeff": 0.5,
    "model.fcnet_hiddens": [64, 64],
    "model.vf_share_layers": False,
    "model.free_log_std": True,
    "model.value_scale": 10.0,
    "model.lstm_cell_size": 64,
}
_VTRACE = {
    **_ACTOR_CRITIC,
    "lr": 1e-3,
    "entropy_coeff": 0.005,
    "train_batch_size_per_learner": 500,
    "rollout_fragment_length": 50,
    "min_time_s_per_iteration": None,
    "min_sample_timesteps_per_iteration": 4000,
}
_VTRACE_UNUSED = dict.fromkeys(
    ("lambda_", "epsilon", "shuffle_batch_per_epoch"), "V-trace has no use for it."
)
REPLAY = {
    "replay_buffer_config.type": "EpisodeReplayBuffer",
    "replay_buffer_config.capacity": 100_000,
    "num_steps_sampled_before_learning_starts": 1000,
    "min_time_s_per_iteration": None,
    "model.fcnet_activation": "relu",
}
REPLAY_UNUSED = dict.fromkeys(
    ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch"),
    "Set train_batch_size and training_intensity.",
) | {"max_policy_lag": "A replay buffer takes steps of any age."}

SPECS = [
    AlgorithmSpec(
        "PPO",
        PPO,
        {
            **_ACTOR_CRITIC,
            "lr": 2e-3,
            "lambda_": 0.95,
            "clip_param": 0.2,
            "train_batch_size_per_learner": 2048,
            "minibatch_size": 256,
            "num_epochs": 8,
            "use_kl_loss": False,
            # RLlib clips the squared error itself, so its default of 10 stops most learning.
            "vf_clip_param": 1e12,
        },
        ActorCritic,
        learner=PpoLearner,
        unused={"rollout_fragment_length": "Set train_batch_size."},
    ),
    AlgorithmSpec(
        "IMPALA", IMPALA, _VTRACE, ActorCritic, VtraceLoop, VtraceLearner, unused=_VTRACE_UNUSED
    ),
    AlgorithmSpec(
        "APPO",
        APPO,
        {
            **_VTRACE,
            "clip_param": 0.2,
            "target_network_update_freq": 1,
            "circular_buffer_num_batches": 1,
            "circular_buffer_iterations_per_batch": 4,
        },
        ActorCritic,
        VtraceLoop,
        VtraceLearner,
        unused=_VTRACE_UNUSED,
    ),
    AlgorithmSpec(
        "DQN",
        DQN,
        {
            **REPLAY,
            "lr": 1e-3,
            "n_step": 10,
            # Under the Huber loss, rare terminations cannot hold back values that keep growing.
            "td_error_loss_fn": "mse",
            "train_batch_size_per_learner": 128,
            "rollout_fragment_length": 32,
            "training_intensity": 8.0,
            "target_network_update_freq": 1000,
            "epsilon": [[0, 1.0], [20_000, 0.02]],
            "model.fcnet_hiddens": [128, 128],
            "model.value_scale": 10.0,
        },
        QModule,
        ReplayLoop,
        actions=(is_discrete, "a Discrete"),
        recurrent=False,
        unused=REPLAY_UNUSED,
    ),
    AlgorithmSpec(
        "SAC",
        SAC,
        {
            **REPLAY,
            "actor_lr": 1e-3,
            "critic_lr": 1e-3,
            "alpha_lr": 1e-3,
            "initial_alpha": 0.2,
            "tau": 0.01,
            "train_batch_size_per_learner": 128,
            "rollout_fragment_length": 8,
            "training_intensity": 64.0,
            "min_sample_timesteps_per_iteration": 400,
            "model.fcnet_hiddens": [128, 128],
            "model.value_scale": 10.0,
        },
        SoftActorCritic,
        ReplayLoop,
        actions=(is_discrete_or_bounded, "a Discrete, or a Box with finite bounds"),
        continuous=True,
        recurrent=False,
        unused=REPLAY_UNUSED,
        shorthands={"lr": ("actor_lr", "critic_lr", "alpha_lr")},
    ),
]
