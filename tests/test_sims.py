import itertools
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from sims import carry, crowd, hidden_velocity, image_vector, navigation, rounding, two_step


def play(env, policy, seed):
    """Returns the rewards of one episode."""
    observation, _ = env.reset(seed=seed)
    rewards, ending = [], [False]
    while not any(ending):
        observation, reward, *ending, _ = env.step(policy(observation))
        rewards.append(reward)
    return rewards


def read_bits(observation):
    red, _, blue = observation["image"].sum(axis=(0, 1), dtype=int)
    return int(blue > red), int(observation["vector"][0] > 0)


@pytest.mark.parametrize("module", [rounding, image_vector, navigation])
def test_gymnasiums_checker_passes(module):
    check_env(gymnasium.envs.registration.EnvSpec("Sim-v0", module.make).make().unwrapped)


@pytest.mark.parametrize("module", [two_step, image_vector, carry])
def test_pettingzoos_checkers_pass(module):
    parallel_api_test(module.parallel_env())
    parallel_seed_test(module.parallel_env)


def test_the_two_step_game_pays_as_in_the_paper():
    env = two_step.parallel_env()
    for choice, other, first, second in itertools.product((0, 1), repeat=4):
        env.reset()
        observations, rewards, *_ = env.step({"agent_0": choice, "agent_1": other})
        assert sum(rewards.values()) == 0
        assert env.state().tolist() == [0, 1 - choice, choice]
        assert observations["agent_1"].tolist() == [0, 1 - choice, choice, 0, 1]
        rewards = env.step({"agent_0": first, "agent_1": second})[1]
        payoff = [[0, 1], [1, 8]][first][second] if choice else 7
        assert rewards == {"agent_0": payoff / 2, "agent_1": payoff / 2}
        assert env.agents == []


@pytest.mark.parametrize(("wrong", "reward"), [((0, 0), 2), ((1, 0), 0), ((1, 1), -2)])
def test_rounding_pays_for_each_axis(wrong, reward):
    def policy(observation):
        return np.array([observation["foo"][0] > 0.5, observation["bar"][0] > 0.5]) ^ wrong

    assert play(rounding.make(), policy, seed=0) == [reward] * 33


def test_the_image_and_the_vector_each_tell_one_independent_bit():
    seen = Counter()

    def policy(observation):
        blue, positive = bits = read_bits(observation)
        seen[bits] += 1
        return 2 * blue + positive

    env = image_vector.make()
    assert all(play(env, policy, seed) == [1] * 8 for seed in range(250))
    assert len(seen) == 4
    assert all(440 < count < 560 for count in seen.values())


def test_each_agent_has_a_puzzle_of_its_own():
    env, differences = image_vector.parallel_env(), 0
    observations, _ = env.reset(seed=0)
    while env.agents:
        actions = {agent: np.dot(read_bits(seen), [2, 1]) for agent, seen in observations.items()}
        differences += actions["agent_0"] != actions["agent_1"]
        observations, rewards, *_ = env.step(actions)
        assert rewards == {"agent_0": 1, "agent_1": 1}
    assert differences


def test_hidden_velocity_shows_position_and_angle():
    hidden, full = hidden_velocity.make(), gymnasium.make("CartPole-v1")
    hidden.reset(seed=0), full.reset(seed=0)
    observation = hidden.step(1)[0]
    assert observation in hidden.observation_space
    assert observation.tolist() == full.step(1)[0][::2].tolist()


def test_the_crowd_turns_over_and_refuses_wrong_actions():
    env, replaced, refusals = crowd.parallel_env(), 0, 0
    for seed in range(20):
        observations, infos = env.reset(seed=seed)
        for _ in range(crowd.TICKS):
            assert env.agents
            assert all(seen in env.observation_space(a) for a, seen in observations.items())
            masks = {a: (infos[a] or observations[a])["action_mask"] for a in env.agents}
            best = {agent: np.flatnonzero(mask)[-1] for agent, mask in masks.items()}
            with pytest.raises(ValueError, match="Expected actions for"):
                env.step({**best, "walker_9": 0})
            for agent in (agent for agent, mask in masks.items() if not mask.all()):
                refusals += 1
                with pytest.raises(ValueError, match="is illegal"):
                    env.step({**best, agent: masks[agent].argmin()})
            observations, rewards, _, _, infos = env.step(best)
            assert sum(rewards.values()) == len(best)
            replaced += bool(env.agents) and best.keys().isdisjoint(env.agents)
        assert not env.agents
    assert refusals
    assert replaced


def test_navigation_takes_its_goal_from_the_options():
    def goal(seed, **options):
        env.reset(seed=seed, options=options)
        return env.goal.tolist()

    env = navigation.make()
    assert goal(0) != goal(1)
    assert goal(0, task=7) == goal(1, task=7) != goal(0, task=8)
    assert goal(0, task=7, goal=[0.3, 0.5]) == [0.3, 0.5]
    assert env.step([0, 5])[1] == pytest.approx(-0.5)
    with pytest.raises(ValueError, match=r"options.goal: expected \[x, y\], got 3"):
        goal(0, goal=3)


def test_carriers_pay_nothing_only_with_the_pole_over_the_goal():
    env = carry.parallel_env()
    observations, _ = env.reset(seed=0)
    ends = dict(zip(env.agents, ([carry.POLE / 2, 0], [-carry.POLE / 2, 0]), strict=True))
    costs = []
    while env.agents:
        moves = {agent: seen[:2] + ends[agent] for agent, seen in observations.items()}
        observations, rewards, _, truncated, _ = env.step(moves)
        costs.append(-sum(rewards.values()))
    assert (len(costs), all(truncated.values())) == (carry.STEPS, True)
    assert costs[0] > 0.1
    assert costs[-1] == pytest.approx(0, abs=1e-6)
