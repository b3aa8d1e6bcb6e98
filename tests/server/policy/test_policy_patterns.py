"""Patterns in policy_of."""

import logging

import pytest
from gymnasium import spaces

from bridge_client import Policy
from bridge_client.wire.declaration import Declaration, Role
from bridge_server.errors import SettingError
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.export.exporter import export_checkpoint
from tests.support.harness import bench

SMALL, LARGE = (Role(spaces.Discrete(2), spaces.Discrete(n)) for n in (2, 3))
GRID = {"agent": SMALL}
MIXED = {"red": SMALL, "rose": SMALL, "tank": LARGE}


@pytest.mark.parametrize(
    ("roles", "chosen", "expected"),
    [
        (GRID, {"A*": "west"}, {"agent/A0": "west", "agent/B0": "agent"}),
        (GRID, {"a*": "low"}, {"agent/a0": "low", "agent/b0": "agent"}),
        (GRID, {"*": "all", "[AB]0": "edge"}, {"agent/B0": "edge", "agent/C0": "all"}),
        (
            GRID,
            {"A12": "one", "A1?": "few", "A*": "many"},
            {"agent/A12": "one", "agent/A13": "few", "agent/A2": "many"},
        ),
        (MIXED, {"r*": "team"}, {"red/x": "team", "rose/y": "team", "tank/r": "tank"}),
        (MIXED, {"tank_[01]": "front"}, {"tank/tank_1": "front", "tank/tank_2": "tank"}),
        (MIXED, {"r*/*_0": "lead"}, {"red/a_0": "lead", "rose/b_0": "lead", "red/a_1": "red"}),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_the_most_exact_key_decides(roles, chosen, expected, order):
    policy_map = PolicyMap(Declaration(roles, True), dict(order(chosen.items())))
    assert {key: policy_map.policy_for(*key.split("/")) for key in expected} == expected


def test_a_pattern_that_could_mean_agents_with_different_spaces_is_refused():
    with pytest.raises(SettingError, match='"role/agent"'):
        PolicyMap(Declaration(MIXED, True), {"*_0": "lead"})


def test_the_sharing_is_said_and_an_export_has_it(caplog, tmp_path):
    caplog.set_level(logging.INFO)
    with bench("PPO", {"policy_of": {"A*": "west", "Z*": "east"}}) as run:
        run.adapter("pettingzoo", "tests.client.adapters.environments.forms:Walkers")
        run.trainer.train()
        run.trainer.save(tmp_path / "checkpoint")
    (path := tmp_path / "policy.onnx").write_bytes(export_checkpoint(tmp_path / "checkpoint"))
    assert "The policies and their agents: west (A0), agent (B1)." in caplog.messages
    assert "No agent so far matches what policy_of gives east." in caplog.messages
    graph = Policy.load(path).graph
    assert [graph.policy_for("agent", agent).name for agent in ("A0", "B1")] == ["west", "agent"]
