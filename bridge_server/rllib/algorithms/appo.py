"""RLlib's APPO: IMPALA with PPO's clipping, and a target network."""

from ray.rllib.algorithms.appo import APPO

from bridge_server.rllib.algorithms.impala import VTRACE, VTRACE_UNUSED, VtraceLearner, VtraceLoop
from bridge_server.rllib.algorithms.spec import AlgorithmSpec
from bridge_server.rllib.models.modules import ActorCritic

SPECS = [
    AlgorithmSpec(
        "APPO",
        APPO,
        {
            **VTRACE,
            "clip_param": 0.2,
            "target_network_update_freq": 1,
            "circular_buffer_num_batches": 1,
            "circular_buffer_iterations_per_batch": 4,
        },
        ActorCritic,
        VtraceLoop,
        VtraceLearner,
        target_policy=True,
        unused=VTRACE_UNUSED,
    )
]
