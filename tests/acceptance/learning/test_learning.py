"""The algorithms whose results are no learning curve. `make learning` has the others."""

import json
import sys

import numpy as np
import pytest
import torch
import tree

from bridge_server import Trainer, load_policy
from bridge_server.rllib.algorithms.multi_agent.team import TEAM
from bridge_server.rllib.setup.live_settings import on_each_learner
from sims import carry, two_step
from tests.support.processes import run

pytestmark = pytest.mark.timeout(3600)

SEEDS = [0, 1, 2]
NAVIGATION = "gym sims.navigation:make --num-envs {}"
TWO_STEP = "pettingzoo sims.two_step:parallel_env --num-envs 32"


def trainer(algo, client, settings=None, seed=0, **options):
    sim = f"bridge-client {client}"
    return Trainer(algo, settings, listen="127.0.0.1:0", sim=sim, seed=seed, **options)


def train_for(training, steps):
    while (line := training.train())["env_steps"] < steps:
        pass
    return line


def play_team(env, act, seed=None):
    total, (observations, _) = 0.0, env.reset(seed=seed)
    while env.agents:
        observations, rewards, *_ = env.step(act(observations))
        total += sum(rewards.values())
    return total


def play_two_step(policy):
    return play_team(two_step.parallel_env(), policy.act)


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


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("mixer", "expected"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game_under_uniform_exploration(mixer, expected, seed, tmp_path, report):
    settings = {"mixer": mixer, "epsilon": 1.0, "gamma": 0.99, "target_network_update_freq": 200}
    settings |= {"training_intensity": 16, "normalize_returns": False}
    with trainer("QMIX", TWO_STEP, settings, seed) as training:
        train_for(training, 6000)
        training.save(tmp_path)
        values = team_values(training) if mixer == "qmix" else {}
    score = play_two_step(load_policy(tmp_path))
    report(f"{mixer}, two-step game, seed {seed}: greedy return", f"{score:g}", str(expected))
    assert score == expected
    if values:
        error = max(np.abs(values[name] - true).max() for name, true in TRUE_VALUES.items())
        report(f"qmix, seed {seed}: largest error of a value", f"{error:.3f}", "0.2")
        assert error <= 0.2


@pytest.mark.parametrize("algo", ["QMIX"])
def test_qmix_with_its_preset_plays_the_two_step_game_to_8(algo, tmp_path, report):
    with trainer(algo, TWO_STEP) as training:
        line = training.train()
        # A lucky greedy policy early on would prove nothing, so wait until exploration has waned.
        while line["episode_return_mean"] < 7.5 and line["env_steps"] < 39_000:
            line = training.train()
        training.save(tmp_path)
    score = play_two_step(load_policy(tmp_path))
    report("QMIX, two-step game", f"{score:g} at {line['env_steps']:,} steps", "8 within 40,000")
    assert score == 8
    assert line["env_steps"] <= 40_000


def check_beats(check, ours, theirs, report):
    """By more than two standard errors of the difference, over 100 episodes each."""
    assert len(ours) == len(theirs) == 100
    error = np.sqrt((np.var(ours, ddof=1) + np.var(theirs, ddof=1)) / 100)
    lead = (np.mean(ours) - np.mean(theirs)) / error
    measured = f"{np.mean(ours):.2f} against {np.mean(theirs):.2f}: {lead:.1f} standard errors"
    report(check, measured, "over 2")
    return lead > 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algo", ["MADDPG"])
def test_maddpg_plays_the_two_step_game(algo, seed, tmp_path, report):
    with trainer(algo, TWO_STEP, seed=seed) as training:
        mean = train_for(training, 6000)["episode_return_mean"]
        training.save(tmp_path)
    score = play_two_step(load_policy(tmp_path))
    measured = f"{score:g} greedy, {mean:.2f} in training"
    report(f"{algo}, two-step game, seed {seed}", measured, "7 greedy")
    assert score >= 7
    # An untrained policy is often lucky when greedy, but earns 4.75 when it explores.
    assert mean > 6.5


@pytest.mark.parametrize("seed", SEEDS)
def test_maddpg_carries_better_than_random_actions(seed, tmp_path, report):
    with trainer("MADDPG", "pettingzoo sims.carry:parallel_env --num-envs 16", seed=seed) as run:
        train_for(run, 8000)
        run.save(tmp_path)
    env, policy = carry.parallel_env(), load_policy(tmp_path)
    space = env.action_space("carrier_0")
    space.seed(seed)
    learned, random = (
        [play_team(env, act, episode) for episode in range(100)]
        for act in (policy.act, lambda seen: {agent: space.sample() for agent in seen})
    )
    assert check_beats(f"MADDPG against random, sims.carry, seed {seed}", learned, random, report)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algo", ["MAML"])
def test_maml_adapts_to_unseen_goals_better_than_ppo(algo, seed, report):
    def returns_on_unseen_goals(weights):
        """One episode before the step and one after it, for each of 100 goals."""
        with trainer(algo, NAVIGATION.format(20), seed=1000 + seed) as run:
            learner = on_each_learner(run.algorithm, lambda learner: learner)[0]
            policy = learner.module["default_policy"]
            policy.load_state_dict({name: weights[name] for name in policy.state_dict()})
            run.algorithm.send_weights()
            tasks = run.algorithm.play_tasks(100)[:100]
        return np.array([[t.support[0].total_reward, t.query[0].total_reward] for t in tasks]).T

    returns = {}
    # With no task among its options, each of PPO's episodes draws its own goal.
    for name, envs in ((algo, 20), ("PPO", 100)):
        with trainer(name, NAVIGATION.format(envs), seed=seed) as training:
            train_for(training, 80_000)
            weights = training.algorithm.env_runner.module.state_dict()
        returns[name] = returns_on_unseen_goals(weights)
    (before, after), check = returns[algo], f"{algo} after a step, seed {seed}, against"
    improves = check_beats(f"{check} itself before", after, before, report)
    assert check_beats(f"{check} PPO after one", after, returns["PPO"][1], report)
    assert improves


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
