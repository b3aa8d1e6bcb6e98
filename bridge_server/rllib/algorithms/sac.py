"""RLlib's SAC."""

from ray.rllib.algorithms.sac import SAC

from bridge_server.rllib.algorithms.dqn import REPLAY, REPLAY_UNUSED
from bridge_server.rllib.algorithms.spec import DISCRETE_OR_BOUNDED, AlgorithmSpec
from bridge_server.rllib.learning.loops import ReplayLoop
from bridge_server.rllib.models.modules import SoftActorCritic

SPECS = [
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
            "rollout_fragment_length": 8,
            "training_intensity": 64.0,
            "min_sample_timesteps_per_iteration": 400,
            "model.value_scale": 10.0,
        },
        SoftActorCritic,
        ReplayLoop,
        replays=True,
        actions=DISCRETE_OR_BOUNDED,
        continuous=True,
        recurrent=False,
        unused=REPLAY_UNUSED,
        shorthands={"lr": ("actor_lr", "critic_lr", "alpha_lr")},
    )
]
