"""RLlib in-process, RLlink, Stable-Baselines3 and SBX, as they are installed.

RLlink's two ends run as: python -m benchmarks.peers server PORT SEED, and client PORT.
"""

import importlib
import multiprocessing
import sys
import time
import types
from typing import Any

import gymnasium
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.external.env_runner_server_for_external_inference import (
    EnvRunnerServerForExternalInference,
)
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.examples.envs.classes.utils import dummy_external_client

from benchmarks import meter


def local(envs: int = 1, seed: int = 0, env: Any = "CartPole-v1", **env_config: Any) -> PPOConfig:
    config = PPOConfig().environment(env, env_config=env_config).debugging(seed=seed)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=envs)


def with_published_settings(config: PPOConfig) -> PPOConfig:
    """RLlib's own example for CartPole."""
    network = {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True}
    return config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).rl_module(
        model_config=network
    )


def with_our_preset(config: PPOConfig, our_module: bool) -> PPOConfig:
    """RLlib's default module has the same layers, but takes no uint8 images."""
    from bridge_server.config import settings
    from bridge_server.rllib.algorithms import SPECS

    spec = SPECS["PPO"]
    model = settings.group(spec.preset, "model")
    config.training(**{name: value for name, value in spec.preset.items() if hasattr(config, name)})
    if our_module:
        return config.rl_module(rl_module_spec=RLModuleSpec(spec.module), model_config=model)
    shared = ("fcnet_hiddens", "vf_share_layers")
    return config.rl_module(model_config={name: model[name] for name in shared})


def over_rllink(config: PPOConfig, port: int) -> PPOConfig:
    like = gymnasium.make("CartPole-v1")
    return config.environment(
        None,
        env_config={"port": port},
        observation_space=like.observation_space,
        action_space=like.action_space,
    ).env_runners(env_runner_cls=EnvRunnerServerForExternalInference)


def rllib_rate(seconds: float, envs: int, batch: int, camera: bool = False) -> dict[str, float]:
    from benchmarks.simulators import Camera

    config = local(envs, env=Camera if camera else "CartPole-v1")
    return _runner_rate(with_our_preset(config, our_module=camera), seconds, batch)


def unary_rate(seconds: float, batch: int) -> dict[str, float]:
    from benchmarks.transport import UnaryEnv, serving

    with serving("unary") as address:
        config = with_our_preset(local(env=UnaryEnv, address=address), our_module=False)
        return _runner_rate(config, seconds, batch)


def rllink_rate(seconds: float) -> dict[str, float]:
    from benchmarks.processes import free_port
    from benchmarks.sampling import rate

    port = free_port()
    config = over_rllink(with_our_preset(local(), our_module=False), port)
    multiprocessing.get_context("fork").Process(target=rllink_client, args=[port]).start()
    runner = EnvRunnerServerForExternalInference(config=config)

    def sample() -> list[Any]:
        chunks = runner.sample()
        runner.set_state({})  # The client waits for weights after each batch.
        return chunks

    return {"rate": rate(sample, seconds)}


def train_rllib(seed: int, envs: int, published: bool) -> None:
    meter.install()
    config = local(envs, seed)
    _train(with_published_settings(config) if published else with_our_preset(config, True))


def train_ppo(seed: int, package: str) -> None:
    """SBX has Stable-Baselines3's interface, and gets its settings."""
    from stable_baselines3.common.env_util import make_vec_env

    meter.install()
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    _learn(
        importlib.import_module(package).PPO, make_vec_env("CartPole-v1", 8, seed), seed, settings
    )


def train_sac(seed: int, package: str) -> None:
    meter.install()
    _learn(importlib.import_module(package).SAC, gymnasium.make("Pendulum-v1"), seed, {})


def _learn(algorithm: Any, env: Any, seed: int, settings: dict[str, Any]) -> None:
    algorithm("MlpPolicy", env, learning_rate=1e-3, seed=seed, device="cpu", **settings).learn(
        10**9
    )


def rllink_client(port: int) -> None:
    # It sleeps for 5 s when its server is not yet there, which would count against its start.
    dummy_external_client.time = types.SimpleNamespace(sleep=lambda _: time.sleep(0.02))
    dummy_external_client._dummy_external_client(port)


def _runner_rate(config: PPOConfig, seconds: float, batch: int) -> dict[str, float]:
    from benchmarks.sampling import rate

    runner = SingleAgentEnvRunner(config=config)
    return {"rate": rate(lambda: runner.sample(num_timesteps=batch), seconds)}


def _train(config: PPOConfig) -> None:
    ray.init(address="local", include_dashboard=False)
    algorithm = config.build_algo()
    while True:
        algorithm.train()


if __name__ == "__main__":
    if sys.argv[1] == "client":
        meter.install()
        rllink_client(int(sys.argv[2]))
    else:
        seeded = local(seed=int(sys.argv[3]))
        _train(over_rllink(with_published_settings(seeded), int(sys.argv[2])))
