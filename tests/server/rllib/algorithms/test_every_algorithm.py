"""What makes an algorithm a full member. One that is registered cannot miss a part."""

import ast
import re

import numpy as np
import pytest
import tree

from benchmarks.suite.rows import ROWS
from bridge_client.inference.policy import Policy
from bridge_server import load_policy
from bridge_server.config.settings import SWITCH
from bridge_server.rllib.algorithms import SPECS, register
from bridge_server.rllib.algorithms.spec import AlgorithmSpec, Setting
from bridge_server.rllib.compat.introspection import has_replay_buffer
from bridge_server.rllib.export.exporter import Exporter
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.support.harness import SIMULATORS, TINY, bench
from tests.support.processes import ROOT


def has_acceptance_row(algo):
    """Whether a test of `make acceptance` that reports is run with this as its `algo`."""
    for path in (ROOT / "tests" / "acceptance").rglob("test_*.py"):
        for test in ast.parse(path.read_text()).body:
            if not isinstance(test, ast.FunctionDef):
                continue
            reports = any(argument.arg == "report" for argument in test.args.args)
            if reports and any({"algo", algo} <= constants(mark) for mark in test.decorator_list):
                return True
    return False


def constants(node):
    return {inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant)}


def moves(run):
    before = run.weights()
    run.train_until(lambda line: line["learner"])
    run.trainer.train()
    return any((value != before[name]).any() for name, value in run.weights().items())


def observations(policy_map, count=20):
    declaration = policy_map.declaration
    for role in declaration.roles.values():
        role.observation_space.seed(0)
    for _ in range(count):
        seen = {name: role.observation_space.sample() for name, role in declaration.roles.items()}
        by_agent = {agent: seen[role] for agent, role in policy_map.agents.items()}
        yield by_agent if declaration.multi_agent else next(iter(seen.values()))


@pytest.mark.parametrize("algo", SPECS)
def test_an_algorithm_is_a_full_member(algo, tmp_path):
    checkpoint, exported = tmp_path / "checkpoint", tmp_path / "policy.onnx"
    builder = ConfigBuilder(algo, TINY[algo])
    assert builder.spec.preset
    assert builder.spec.preset.keys() | builder.spec.settings.keys() <= builder.resolved().keys()
    assert re.search(rf"^\|[^|]*`{algo}`", (ROOT / "docs/algorithms.md").read_text(), re.MULTILINE)
    assert has_acceptance_row(algo) or any(row.algo == algo for row in ROWS)
    assert builder.spec.replays == has_replay_buffer(builder.config)
    assert FastPath.EXPORT in fast_paths(builder.spec.module)

    with bench(algo) as run:
        run.adapter(*SIMULATORS[algo], num_envs=2)
        assert moves(run)
        assert run.learner.fast
        run.trainer.reset_config({"lr": 0})
        assert not moves(run)
        assert run.trainer.status()["clients"] == 1
        run.trainer.save(checkpoint)
        weights, iteration = run.weights(), run.trainer.status()["iteration"]
        policy_set = run.trainer.algorithm.env_runner.policy_set
        exported.write_bytes(Exporter(policy_set).serialize(0))

    in_onnx, in_torch = Policy.load(exported), load_policy(checkpoint)
    for seen in observations(policy_set.policy_map):
        actions = (tree.flatten(policy.act(seen)) for policy in (in_onnx, in_torch))
        np.testing.assert_allclose(*actions, atol=1e-5)

    with bench(restore=checkpoint) as run:
        tree.map_structure(np.testing.assert_array_equal, run.weights(), weights)
        run.adapter(*SIMULATORS[algo], num_envs=2)
        assert not moves(run)
        run.trainer.reset_config({"lr": 0.01})
        assert moves(run)
        assert run.trainer.status()["iteration"] >= iteration + 4


def test_a_setting_cannot_be_registered_with_a_second_meaning():
    with pytest.raises(TypeError, match="gamma is taken, as a number from 0 to 1"):
        register(AlgorithmSpec("OTHER", object, settings={"gamma": Setting(SWITCH)}))
    assert "OTHER" not in SPECS
