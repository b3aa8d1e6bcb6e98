"""Each algorithm, with its preset, learns through the bridge from simulators in other processes."""

import json
import sys

import numpy as np
import pytest
import torch
import tree

from bridge_server import Trainer, load_policy
from bridge_server.rllib.algorithms.qmix import TEAM
from bridge_server.rllib.live import on_each_learner
from sims import two_step
from tests.processes import run

pytestmark = pytest.mark.timeout(3600)

CARTPOLE = "gym CartPole-v1 --num-envs 16"
TWO_STEP = "pettingzoo sims.two_step:parallel_env --num-envs 32"


def trainer(algo, client, settings=None, seed=0, **options):
    sim = f"bridge-client {client}"
    return Trainer(algo, settings, listen="127.0.0.1:0", sim=sim, seed=seed, **options)


@pytest.mark.parametrize(
    ("algo", "client", "settings", "window", "bar", "budget"),
    [
        pytest.param("PPO", CARTPOLE, {}, 100, 450, 150_000, id="ppo"),
        pytest.param("APPO", CARTPOLE, {}, 100, 450, 2_000_000, id="appo"),
        pytest.param("IMPALA", CARTPOLE, {}, 100, 450, 2_000_000, id="impala"),
        pytest.param("DQN", CARTPOLE, {}, 100, 450, 200_000, id="dqn"),
        pytest.param("PPO", "gym Pendulum-v1 --num-envs 32", {}, 100, -300, 400_000, id="pendulum"),
        pytest.param("SAC", "gym Pendulum-v1", {}, 5, -250, 20_000, id="sac"),
        pytest.param(
            "PPO",
            "gym sims.hidden_velocity:make --num-envs 16",
            {"model.use_lstm": True},
            100,
            350,
            2_000_000,
            id="lstm",
        ),
        pytest.param(
            "PPO", "gym sims.rounding:make --num-envs 32", {}, 100, 60, 500_000, id="rounding"
        ),
        pytest.param(
            "PPO", "gym sims.image_vector:make --num-envs 32", {}, 100, 7.6, 100_000, id="image"
        ),
        pytest.param(
            "PPO",
            "pettingzoo sims.image_vector:parallel_env --num-envs 32",
            {},
            100,
            15.2,
            100_000,
            id="image-team",
        ),
    ],
)
def test_the_preset_meets_its_bar(algo, client, settings, window, bar, budget, report):
    def solved(line):
        return line["episodes_in_window"] == window and line["episode_return_mean"] >= bar

    with trainer(algo, client, settings, return_window=window) as training:
        line = training.train()
        while not solved(line) and line["env_steps"] < budget:
            line = training.train()
    report(
        f"{algo}{' with LSTM' if settings else ''}, {client.split()[1]}",
        f"{line['episode_return_mean']:.1f} at {line['env_steps']:,} steps",
        f"{bar} within {budget:,}",
    )
    assert solved(line)
    assert line["env_steps"] <= budget


def play_two_step(policy):
    env, total = two_step.parallel_env(), 0.0
    observations, _ = env.reset()
    while env.agents:
        observations, rewards, *_ = env.step(policy.act(observations))
        total += sum(rewards.values())
    return total


def team_values(training):
    """The learned value of every joint action, by the actions that led to its state."""
    learner = on_each_learner(training.algorithm, lambda learner: learner)[0]
    agent, mixer = learner.module["agent"], learner.module[TEAM].mixer
    values = {}
    for name, first_action in {"start": None, "A": 0, "B": 1}.items():
        env = two_step.parallel_env()
        observations, _ = env.reset()
        if first_action is not None:
            observations, *_ = env.step(dict.fromkeys(env.agents, first_action))
        seen = tree.map_structure(lambda *own: torch.tensor(np.stack(own)), *observations.values())
        own = agent.compute_q_values({"obs": seen})["qf_preds"]
        chosen = torch.cartesian_prod(*own)
        state = torch.tensor(env.state()).expand(4, -1)
        mixed = mixer(chosen, torch.arange(2), state, None, torch.ones(4, 2, dtype=bool))
        values[name] = mixed.detach().numpy().reshape(2, 2)
    return values


TRUE_VALUES = {"start": [[6.93] * 2, [7.92] * 2], "A": [[7] * 2] * 2, "B": [[0, 1], [1, 8]]}


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(("mixer", "expected"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game_under_uniform_exploration(mixer, expected, seed, tmp_path, report):
    settings = {"mixer": mixer, "epsilon": 1.0, "gamma": 0.99, "target_network_update_freq": 200}
    with trainer("QMIX", TWO_STEP, {**settings, "training_intensity": 16}, seed) as training:
        while training.train()["env_steps"] < 6000:
            pass
        training.save(tmp_path)
        values = team_values(training) if mixer == "qmix" else {}
    score = play_two_step(load_policy(tmp_path))
    report(f"{mixer}, two-step game, seed {seed}: greedy return", f"{score:g}", str(expected))
    assert score == expected
    if values:
        error = max(np.abs(values[name] - true).max() for name, true in TRUE_VALUES.items())
        report(f"qmix, seed {seed}: largest error of a value", f"{error:.3f}", "0.2")
        assert error <= 0.2


def test_qmix_with_its_preset_plays_the_two_step_game_to_8(tmp_path, report):
    with trainer("QMIX", TWO_STEP) as training:
        line = training.train()
        # A lucky greedy policy early on would prove nothing, so wait until exploration has waned.
        while line["episode_return_mean"] < 7.5 and line["env_steps"] < 39_000:
            line = training.train()
        training.save(tmp_path)
    score = play_two_step(load_policy(tmp_path))
    report("QMIX, two-step game", f"{score:g} at {line['env_steps']:,} steps", "8 within 40,000")
    assert score == 8
    assert line["env_steps"] <= 40_000


SAC_WITH_A_CAMERA = """
import json, resource, threading
import numpy as np
from gymnasium import spaces
import bridge_client
from bridge_server import Trainer

def play(address):
    images = np.random.default_rng(0).integers(256, size=(16, 84, 84, 3), dtype=np.uint8)
    camera, motor = spaces.Box(0, 255, (84, 84, 3), np.uint8), spaces.Box(-1, 1, (2,))
    with bridge_client.connect(address, observation_space=camera, action_space=motor) as client:
        episodes = [client.start_episode() for _ in images]
        while True:
            client.act(episodes, images)

settings = {"replay_buffer_config.capacity": 10_000, "learning_starts": 10_000, "training_intensity": 4}
with Trainer("SAC", settings, listen="127.0.0.1:0") as trainer:
    threading.Thread(target=play, args=[trainer.address]).start()
    while (line := trainer.train())["env_steps"] < 11_200:
        pass
    rows = trainer.algorithm.buffers["default_policy"].rows_added
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(json.dumps([peak, rows, line["learner"]]))
"""  # noqa: E501


def test_sac_with_a_camera_and_a_full_buffer_stays_under_3_gb(report):
    output = run(sys.executable, "-c", SAC_WITH_A_CAMERA, timeout_s=1800)
    peak, rows, learned = json.loads(output.splitlines()[-1])
    report("SAC, 84x84x3, buffer of 10,000: peak memory", f"{peak / 1e9:.2f} GB", "under 3 GB")
    assert rows > 10_000
    assert learned["default_policy"]
    assert peak < 3e9
