"""RLlib's DQN, with the settings that all algorithms with a replay buffer share."""

from ray.rllib.algorithms.dqn import DQN

from bridge_server.config.settings import LIMIT, WHOLE_OR_NULL
from bridge_server.rllib.algorithms.spec import (
    DISCRETE,
    NO_SPREAD,
    NOISE_CORRELATION,
    NORMALIZED,
    RECORDING,
    AlgorithmSpec,
    Setting,
)
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.modules import QModule

REPLAY = {
    **NORMALIZED,
    "grad_clip": 10.0,
    "replay_buffer_config.type": "EpisodeReplayBuffer",
    "replay_buffer_config.capacity": 100_000,
    "num_steps_sampled_before_learning_starts": 1000,
    "train_batch_size_per_learner": 128,
    "min_time_s_per_iteration": None,
    "model.fcnet_hiddens": [128, 128],
    "model.fcnet_activation": "relu",
    # The values of two actions differ by little, and each step of Adam must move them by less.
    "model.value_scale": 0.2,
}
# For the presets that have IMITATION_HALF_LIFE.
IMITATING = {"imitation_half_life": 25_000}
REPLAY_SETTINGS = {
    "input": RECORDING,
    "learning_starts_episodes": Setting(WHOLE_OR_NULL, live=False),
    "replay_recency": Setting(LIMIT),
}
REPLAY_UNUSED = dict.fromkeys(
    ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch"),
    "Set train_batch_size and training_intensity.",
) | {"max_policy_lag": "A replay buffer takes steps of any age."}

SPECS = [
    AlgorithmSpec(
        "DQN",
        DQN,
        {
            **REPLAY,
            "lr": 1e-3,
            "n_step": 5,
            # Under the Huber loss, rare terminations cannot hold back values that keep growing.
            "td_error_loss_fn": "mse",
            "rollout_fragment_length": 32,
            "training_intensity": 8.0,
            "target_network_update_freq": 250,
            "epsilon": [[0, 1.0], [20_000, 0.02]],
            "noise_correlation": "auto",
        },
        QModule,
        ReplayLoop,
        replays=True,
        actions=DISCRETE,
        recurrent=False,
        self_play={},
        unused={**REPLAY_UNUSED, **NO_SPREAD},
        settings={**REPLAY_SETTINGS, **NOISE_CORRELATION},
    )
]
