"""bridge-client pettingzoo, seen through BridgeParallelEnv."""

import contextlib
import json
import sys

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils.conversions import parallel_to_aec

from bridge_client import cli
from bridge_server import BridgeParallelEnv
from sims import crowd, two_step
from tests.server.envs.simulators import ANY_PORT, command, on_thread, playing
from tests.support.processes import PATIENCE_S, run

BOTH = {"agent_0": 1, "agent_1": 1}


class Growing(two_step.TwoStep):
    def reset(self, seed=None, options=None):
        if options:
            self.action_spaces["agent_1"] = spaces.Discrete(3)
        return super().reset()


class Unsupported(two_step.TwoStep):
    def observation_space(self, agent):
        return spaces.Text(5)


class Careless(two_step.TwoStep):
    """It lists no possible agents, and at the end it keeps one agent and forgets the other."""

    def __init__(self):
        super().__init__()
        del self.possible_agents

    def reset(self, seed=None, options=None):
        self.agents = list(BOTH)
        return dict.fromkeys(BOTH, np.ones(5)), None

    def step(self, actions):
        self.agents = ["agent_0"]
        infos = {"agent_0": {"stats": {"laps": 1}}, "agent_1": {"stats": {"laps": 2}}}
        return {"agent_0": np.zeros(5)}, {"agent_1": 3}, {}, {"agent_0": True}, infos


def crowd_by_turns():
    env = crowd.parallel_env()
    env.render_mode = None
    return parallel_to_aec(env)


@pytest.fixture
def env():
    with contextlib.closing(BridgeParallelEnv(ANY_PORT)) as env:
        yield env


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("pettingzoo.classic.tictactoe.tictactoe:env", tictactoe.env),
        (f"{__name__}:crowd_by_turns", crowd_by_turns),
    ],
)
def test_turns_match_the_environment_run_directly(env, name, make):
    direct, random, paid = make(), np.random.default_rng(0), 0
    with playing(env, "pettingzoo", name):
        for seed in range(4):
            direct.reset(seed=seed)
            observations, infos = env.reset(seed=seed)
            assert sorted(env.agents) == sorted(direct.agents)
            rewards = dict.fromkeys(observations, 0)
            terminations = truncations = dict.fromkeys(observations, False)
            for agent in direct.agent_iter():
                observation, reward, terminated, truncated, _ = direct.last()
                space = direct.observation_space(agent)
                seen = spaces.flatten(space, observations.pop(agent))
                assert seen.tolist() == spaces.flatten(space, observation).tolist()
                assert (rewards[agent], terminations[agent]) == (reward, terminated)
                assert truncations[agent] == truncated
                paid += abs(reward)
                if terminated or truncated:
                    direct.step(None)
                    continue
                assert not observations
                action = random.choice(np.flatnonzero(infos[agent]["action_mask"]))
                direct.step(action)
                observations, rewards, terminations, truncations, infos = env.step({agent: action})
            assert not env.agents
    assert paid >= 4


def test_a_change_of_spaces_at_a_reset_is_refused(env, capsys):
    client = command(env, "pettingzoo", f"{__name__}:Growing")
    env.reset()
    on_thread(env.reset, None, {"grow": True})
    assert client.result(PATIENCE_S) == 1
    message = "action_space('agent_1'): expected Discrete(2), got Discrete(3)"
    assert message in capsys.readouterr().err


def test_a_careless_environment_still_ends_well(env, capsys):
    client = command(env, "pettingzoo", f"{__name__}:Careless", "--episodes", 1, "--json")
    env.reset()
    observations, rewards, terminations, truncations, _ = env.step(BOTH)
    assert [observations[agent].sum() for agent in BOTH] == [0, 5]
    assert rewards == {"agent_0": 0, "agent_1": 3}
    assert terminations == {"agent_0": False, "agent_1": True}
    assert truncations == {"agent_0": True, "agent_1": False}
    assert client.result(PATIENCE_S) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (summary["steps"], summary["return_mean"], summary["stats"]) == (1, 3, {"laps": 1.5})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sims.two_step:paralel_env", 'Did you mean "parallel_env"'),
        ("sims.two_step", "expected module:callable"),
        (f"{__name__}:Unsupported", 'roles["agent_0"].observation_space: Text is not supported'),
    ],
)
def test_a_wrong_environment_gets_one_line(env, name, message, capsys):
    assert cli.main(["pettingzoo", name, "--address", env.address]) == 1
    assert message in capsys.readouterr().err


def test_a_missing_extra_is_named():
    script = (
        "import sys; sys.modules['pettingzoo'] = None; from bridge_client.cli import main; "
        "sys.exit(main(['pettingzoo', 'sims.two_step:parallel_env']))"
    )
    output = run(sys.executable, "-c", script, status=1)
    assert "rllib-bridge[pettingzoo]" in output
    assert "Traceback" not in output
