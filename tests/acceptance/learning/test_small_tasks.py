"""What PPO's preset learns, it keeps, and `best` holds it."""

import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3

from bridge_server import Trainer, load_policy
from tests.server.rllib.algorithms import tasks
from tests.support.processes import run

pytestmark = pytest.mark.timeout(3600)


def sim(task, envs):
    return f"bridge-client gym {tasks.__name__}:{task} --num-envs {envs}"


def train(folder, simulator, seed, *flags):
    flags = "--listen", "127.0.0.1:0", "--seed", seed, "--run-dir", folder, *flags
    run("bridge-server", "--algo", "PPO", "--sim", simulator, *map(str, flags), timeout_s=1800)


@pytest.mark.parametrize("seed", range(5))
def test_a_solved_task_stays_solved(seed, report):
    returns, task = [], sim("GuessFromImages", 128)
    # A whole batch makes the mean, since 100 episodes can reach 0.95 by luck.
    with Trainer("PPO", listen="127.0.0.1:0", sim=task, seed=seed, return_window=2048) as ppo:
        while sum(own >= 0.95 for own in np.maximum.accumulate(returns)) < 7:
            assert len(returns) < 30
            returns.append(ppo.train()["episode_return_mean"])
    report(f"PPO, six iterations past 0.95, seed {seed}", f"least {min(returns[-6:]):.2f}", "0.95")
    assert min(returns[-6:]) >= 0.95


def test_a_run_that_stops_at_its_return_leaves_a_best_that_earns_it(tmp_path, report):
    train(tmp_path, sim("GuessFromImages", 128), 0, "--stop-return", 0.99)
    policy, env = load_policy(tmp_path / "checkpoints/best"), tasks.GuessFromImages()
    earned = np.mean([env.step(policy.act(env.reset(seed=n)[0]))[1] for n in range(200)])
    report("PPO, best after a stop at 0.99", f"{earned:.2f}", "0.99")
    assert earned >= 0.99


@pytest.mark.parametrize("seed", range(3))
def test_an_image_that_fills_little_of_its_range_is_learned_from(seed, report):
    with Trainer("PPO", listen="127.0.0.1:0", sim=sim("GuessFromCodes", 64), seed=seed) as ppo:
        while (line := ppo.train())["episode_return_mean"] < 0.95 and line["env_steps"] < 16_000:
            pass
    measured = f"{line['episode_return_mean']:.2f} at {line['env_steps']:,} steps"
    report(f"PPO, an image of small codes, seed {seed}", measured, "0.95 within 16,000")
    assert line["env_steps"] <= 16_000


def score_against_random(policy, games=400):
    env, random, total = tictactoe_v3.env(), np.random.default_rng(0), 0.0
    for game in range(games):
        env.reset(seed=game)
        ours = env.possible_agents[game % 2]
        for agent in env.agent_iter():
            seen, reward, terminated, _, _ = env.last()
            total += reward * (agent == ours)
            if terminated:
                env.step(None)
            elif agent == ours:
                env.step(policy.act({agent: seen})[agent])
            else:
                env.step(random.choice(np.flatnonzero(seen["action_mask"])))
    return total / games


def test_in_a_game_whose_returns_sum_to_0_best_is_as_strong_as_latest(tmp_path, report):
    simulator = "bridge-client pettingzoo pettingzoo.classic.tictactoe_v3:env --num-envs 32"
    train(tmp_path, simulator, 0, "--stop-steps", 42_000)
    best, latest = (
        score_against_random(load_policy(tmp_path / "checkpoints" / name))
        for name in ("best", "latest")
    )
    report("Tic-tac-toe against random: best, latest", f"{best:.2f}, {latest:.2f}", "within 0.1")
    assert best > 0.5
    assert best >= latest - 0.1
