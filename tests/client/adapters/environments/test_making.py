"""What a constructor gets."""

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

from bridge_client import InvalidData
from bridge_client.adapters.environments.making import make_env


class Maze(gymnasium.Env):
    def __init__(self, config):
        self.config = config


class Robot(gymnasium.Env):
    def __init__(self, robot_config="arm.yaml", speed=1):
        self.config = robot_config


@pytest.mark.parametrize(
    ("registered", "arguments", "config"),
    [
        ({"size": 9, "doors": 1}, {}, {"size": 9, "doors": 1}),
        ({"size": 9, "doors": 1}, {"doors": 2}, {"size": 9, "doors": 2}),
        ({"size": 9, "doors": 1}, {"config": {"doors": 2}}, {"size": 9, "doors": 2}),
        ("maze.yaml", {}, "maze.yaml"),
    ],
)
def test_a_registered_config_is_kept(monkeypatch, registered, arguments, config):
    spec = EnvSpec("Maze-v0", Maze, kwargs={"config": registered})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert make_env(spec.id, arguments).unwrapped.config == config


def test_a_slip_does_not_replace_the_name_of_a_file():
    assert make_env(f"{__name__}:Robot", {"robot_config": "leg.yaml"}).config == "leg.yaml"
    with pytest.raises(InvalidData, match='Did you mean "speed"'):
        make_env(f"{__name__}:Robot", {"sped": 2})
