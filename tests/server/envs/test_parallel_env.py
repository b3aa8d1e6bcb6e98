import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import parallel_api_test

import bridge_client
from bridge_client import InvalidData
from bridge_server import BridgeParallelEnv
from sims import crowd
from tests.server.envs.simulators import ANY_PORT, COUNTER, command, on_thread, playing
from tests.support.processes import PATIENCE_S

ROLES = {"ant": tuple(COUNTER.values())}


@pytest.fixture
def env():
    with contextlib.closing(BridgeParallelEnv(ANY_PORT)) as env:
        yield env


def listed(observations):
    return {agent: observation.tolist() for agent, observation in observations.items()}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("module", ["two_step", "image_vector"])
def test_pettingzoos_checker_passes(env, module):
    with playing(env, "pettingzoo", f"sims.{module}:parallel_env"):
        parallel_api_test(env)


def test_agents_that_join_leave_and_return_match_the_simulator_run_directly(env):
    direct, returns = crowd.parallel_env(), 0
    with playing(env, "pettingzoo", "sims.crowd:parallel_env", "--num-envs", 2):
        assert env.possible_agents == ["walker_0", "drone_0"]
        for agent in direct.possible_agents:
            assert env.observation_space(agent) == direct.observation_space(agent)
            assert env.action_space(agent) == direct.action_space(agent)
        assert env.state_space == direct.state_space
        for seed in (1, None, None):
            observations, infos = env.reset(seed=seed)
            assert data_equivalence(observations, direct.reset(seed=seed)[0], exact=True)
            gone = set()
            while direct.agents:
                actions = {a: np.flatnonzero(infos[a]["action_mask"])[0] for a in env.agents}
                *results, infos = env.step(actions)
                assert data_equivalence(results, list(direct.step(actions)[:4]), exact=True)
                assert sorted(env.agents) == sorted(direct.agents)
                assert env.state().tolist() == direct.state().tolist()
                returns += len(gone.intersection(env.agents))
                gone = (gone | actions.keys()) - set(env.agents)
            assert env.step({}) == ({}, {}, {}, {}, {})
        assert returns > 10
        assert sorted(env.possible_agents) == sorted(direct.possible_agents)
        with pytest.raises(InvalidData, match="named after none of the roles"):
            env.action_space("tank_0")


def test_bad_actions_name_the_agent_and_lose_nothing(env):
    with playing(env, "pettingzoo", "sims.two_step:parallel_env"):
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step({})
        env.reset()
        for actions, message in [
            ([1, 1], "expected a mapping such as {'agent_0': action}"),
            ({"agent_0": 0}, "agent 'agent_1' is missing"),
            ({"agent_0": 0, "agent1": 0}, 'Did you mean "agent_1"'),
            ({"agent_0": 0, "agent_1": 2}, "agent 'agent_1': action: expected a value of"),
        ]:
            with pytest.raises(InvalidData, match=message):
                env.step(actions)
        both = {"agent_0": 1, "agent_1": 1}
        env.step(both)
        assert env.step(both)[1] == {"agent_0": 4, "agent_1": 4}
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(both)


def test_a_lost_simulator_truncates_every_agent(env):
    def simulate():
        with bridge_client.connect(env.address, roles=ROLES) as client:
            episode = client.start_episode()
            episode.join(1), episode.join("queen")
            episode.act({1: [1, 0], "queen": [2, 0]})

    on_thread(simulate)
    assert listed(env.reset()[0]) == {1: [1, 0], "queen": [2, 0]}
    assert not hasattr(env, "state_space")
    with pytest.raises(NotImplementedError, match="no state_space"):
        env.state()
    observations, _, terminations, truncations, infos = env.step({1: 0, "queen": 0})
    assert listed(observations) == {1: [1, 0], "queen": [2, 0]}
    assert (terminations, truncations) == ({1: False, "queen": False}, {1: True, "queen": True})
    assert infos == {1: {"episode_lost": True}, "queen": {"episode_lost": True}}
    assert env.agents == []


def test_an_agent_that_leaves_and_returns_at_once_takes_two_steps(env):
    def simulate():
        with bridge_client.connect(env.address, roles=ROLES) as client:
            episode = client.start_episode()
            episode.join("a"), episode.join("b")
            episode.act({"a": [0, 0], "b": [0, 0]})
            with client._session.lock:  # Otherwise the leaving may travel alone.
                episode.leave("a", [0, 1], 5.0, terminated=True)
                episode.join("a")
                actions = episode.act({"a": [1, 0], "b": [0, 1]})
            episode.end(terminated=True)
            return actions

    simulator = on_thread(simulate)
    env.reset()
    observations, rewards, terminations, *_ = env.step({"a": 0, "b": 0})
    assert listed(observations) == {"a": [0, 1], "b": [0, 1]}
    assert (rewards["a"], terminations["a"], env.agents) == (5.0, True, ["b"])
    assert listed(env.step({"b": 7})[0]) == {"a": [1, 0]}
    assert env.step({"a": 8, "b": 9})[2] == {"a": True, "b": True}
    assert simulator.result(PATIENCE_S) == {"a": 8, "b": 7}


def test_a_simulator_with_one_agent_is_told_which_class_it_needs(env, capsys):
    assert command(env, "gym", "CartPole-v1").result(PATIENCE_S) == 1
    assert "needs BridgeEnv" in capsys.readouterr().err
