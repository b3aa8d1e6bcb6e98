"""RLlib as a user would set it up, with nothing of ours but the environment."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

from bridge_server import BridgeParallelEnv
from bridge_server.rllib.setup.cluster import ensure_ray
from tests.server.envs.simulators import ANY_PORT


def ppo(env: Any, sim: str, **env_config: Any) -> PPOConfig:
    return (
        PPOConfig()
        .environment(env, env_config={**ANY_PORT, "sim": sim, **env_config})
        .env_runners(num_env_runners=0)
        .training(
            lr=3e-3,
            train_batch_size_per_learner=1024,
            minibatch_size=256,
            num_epochs=8,
            lambda_=0.95,
            clip_param=0.2,
            vf_clip_param=1e6,
            use_kl_loss=False,
        )
        .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
        .debugging(seed=0)
    )


def cartpole_ppo(env: Any, count: int, **env_config: Any) -> PPOConfig:
    sim = f"bridge-client gym CartPole-v1 --num-envs {count}"
    return ppo(env, sim, **env_config).env_runners(
        num_envs_per_env_runner=count, env_to_module_connector=lambda *_: MeanStdFilter()
    )


def team_ppo(sim: str) -> PPOConfig:
    register_env("bridge", lambda config: ParallelPettingZooEnv(BridgeParallelEnv(config)))
    return (
        ppo("bridge", sim)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        # RLlib's multi-agent runner takes time quadratic in the episodes of one fragment.
        .env_runners(rollout_fragment_length=32)
    )


@contextlib.contextmanager
def built(config: PPOConfig) -> Iterator[Any]:
    ensure_ray()
    algorithm = config.build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def train_until(config: PPOConfig, bar: float, steps: int) -> tuple[float, int]:
    """Returns RLlib's latest mean return, and the steps taken."""
    with built(config) as algorithm:
        while True:
            results = algorithm.train()["env_runners"]
            mean = float(results.get("episode_return_mean", "nan"))
            taken = int(results["num_env_steps_sampled_lifetime"])
            if mean >= bar or taken >= steps:
                return mean, taken
