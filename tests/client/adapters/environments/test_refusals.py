"""What cannot be played gets one line that says what would work."""

import gymnasium
import pytest
from gymnasium import spaces

from bridge_client.cli import main
from tests.client.adapters.environments import forms
from tests.client.adapters.environments.forms import HERE
from tests.support.wire import Server


class ThreeValues(forms.Walk):
    def step(self, action):
        return super().step(action)[:3]


class Wordy(forms.Walk):
    observation_space = spaces.Dict(mission=spaces.Text(5))


class TwinKeys(forms.Walk):
    observation_space = spaces.Dict([(1, spaces.Discrete(2)), ("1", spaces.Discrete(2))])


class Forgetful(gymnasium.vector.VectorWrapper):
    def __init__(self):
        super().__init__(forms.vector("SameStep"))

    def step(self, actions):
        return *super().step(actions)[:4], {}


class LatePay(forms.Walkers):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(self.possible_agents, 1.0) | rewards, *rest


class Unseeded(forms.Walk):
    def reset(self):
        return super().reset()


SHARED = forms.Walk()


def shared():
    return SHARED


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{HERE}:Walk --env-arg=pai=1", 'takes no "pai". Did you mean "pay"?'),
        ("CartPole-v1 --env-arg=g=1", "It takes sutton_barto_reward, render_mode."),
        ("classic/rps_v2 --env-arg=cycles=1", 'takes no "cycles"'),
        (f"{HERE}:vector", "Add --env-arg mode=VALUE."),
        ("MiniGrid-Empty-5x5-v0", "PACKAGE:ID"),
        ("CartPole-v7", "`v1`"),
        ("tictactoe_v3", 'Did you mean "classic/tictactoe-v3"?'),
        ("sims:two_step", "Write sims.two_step:CALLABLE."),
        (f"{HERE}:baselines --num-envs=2", "a vector of 3 environments"),
        (f"{HERE}:Walk --role=a=b", "--role is for several agents"),
        (f"{HERE}:Walkers --role=a=C*", '"C*" matches none of A0, B1.'),
        (f"{__name__}:shared --num-envs=2", "one environment twice"),
        (f"{__name__}:ThreeValues", "step(): expected (observation, reward, terminated"),
        (f"{__name__}:Wordy", "Text is not supported. Use Gymnasium's Box"),
        (f"{__name__}:TwinKeys", "read alike"),
        (f"{__name__}:Forgetful", 'gave no info["final_obs"]'),
    ],
)
def test_a_refusal_is_one_line(server, capsys, words, message):
    import sims.two_step  # noqa: F401

    assert main(["gym", *words.split(), "--address", server.address, "--episodes=9"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("SeedOnly", "SeedOnly.reset() takes no options"),
        ("baselines --env-arg=wrapped=yes", "resets its copies with no options"),
        ("baselines", None),
        ("vector --env-arg=mode=SameStep", None),
        ("vector --env-arg=mode=Disabled --env-arg=wrapped=yes", None),
    ],
)
def test_options_reach_every_episode_or_are_refused(capsys, form, message):
    with Server(attach=False) as server:
        server.attach(options={"level": 2})
        status = main(["gym", *f"{HERE}:{form} --episodes=9".split(), "--address", server.address])
    if message:
        assert status == 1
        assert message in capsys.readouterr().err
    else:
        assert status == 0
        assert forms.RESETS.count((None, {"level": 2})) == 9


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (f"{__name__}:LatePay", "got a reward when it was not in the episode"),
        (f"{__name__}:Unseeded", "its episodes get no seeds"),
        (f"{HERE}:untidy_vector", "only its first reset has a seed"),
    ],
)
def test_what_is_lost_is_said_once(server, caplog, env, message):
    assert main(["gym", env, "--address", server.address, "--episodes=9", "--seed=0"]) == 0
    assert sum(message in line for line in caplog.messages) == 1


@pytest.mark.parametrize("word", ["size", "=1", "a=[1", "a={b:1}"])
def test_a_wrong_env_arg_exits_with_2(capsys, word):
    with pytest.raises(SystemExit, match="2"):
        main(["gym", "CartPole-v1", "--env-arg", word])
    assert "argument --env-arg" in capsys.readouterr().err
