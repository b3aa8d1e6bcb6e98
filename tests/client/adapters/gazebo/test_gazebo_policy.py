"""A policy that runs in Gazebo's own process."""

import json

import pytest

from bridge_client import Policy
from bridge_client.wire import messages
from tests.client.adapters.gazebo.support import lab
from tests.support.policies import path_of
from tests.support.processes import run
from tests.support.wire import Server

# It has the spaces of the policy "impala", and pays the action's number.
TASK = """
class Custom(Task):
    observation_space = spaces.Box(-8, 8, (3,))
    action_space = spaces.Discrete(4, start=1)

    def observe(self, world):
        return [world.steps - 4, 6, -2 * world.steps + 4]

    def act(self, world, action):
        self.action = action

    def reward(self, world):
        return self.action
"""


@pytest.fixture
def command(gazebo, tmp_path):
    pace = "<control_rate>10</control_rate><horizon>6</horizon>"
    world = lab(tmp_path, "", pace=pace, python=TASK)
    return ["bridge-client", "gazebo", world, "--episodes", 2, "--json"]


def test_a_world_plays_from_a_file_with_no_server(command):
    summary = json.loads(run(*command, "--policy", path_of("impala")).splitlines()[-1])
    policy = Policy.load(path_of("impala"))
    expected = sum(policy.act([step - 4, 6, -2 * step + 4]) for step in range(6))
    assert (summary["steps"], summary["return_mean"]) == (12, expected)


def test_a_world_trains_with_local_inference(command):
    with Server() as server:
        server.publish(path_of("impala").read_bytes())
        run(*command, "--inference-mode", "local", "--address", server.address)
        server.wait_for(lambda: len(server.ended) == 2)
    assert [row.kind for row in server.rows] == ([messages.SAMPLED] * 6 + [messages.TRUNCATED]) * 2
    for rows in server.lanes.values():
        assert [row.reward for row in rows[1:]] == [row.action for row in rows[:-1]]
