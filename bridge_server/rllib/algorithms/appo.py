"""RLlib's APPO: IMPALA with PPO's clipping, and a target network."""

from ray.rllib.algorithms.appo import APPO

from bridge_server.rllib.algorithms.impala import VTRACE, VTRACE_UNUSED, VtraceLearner, VtraceLoop
from bridge_server.rllib.algorithms.spec import MAX_KL, AlgorithmSpec
from bridge_server.rllib.models.modules import ActorCritic

SPECS = [
    AlgorithmSpec(
        "APPO",
        APPO,
        {
            **VTRACE,
            # A policy that outruns its critic settles for what pays at once.
            "lr": 3e-4,
            "entropy_coeff": 0.0,
            "rollout_fragment_length": 20,
            "clip_param": 0.2,
            "max_kl": 0.03,
            "target_network_update_freq": 1,
            "circular_buffer_num_batches": 1,
            "circular_buffer_iterations_per_batch": 6,
        },
        ActorCritic,
        VtraceLoop,
        VtraceLearner,
        target_policy=True,
        self_play={},
        settings=MAX_KL,
        unused=VTRACE_UNUSED,
    )
]
