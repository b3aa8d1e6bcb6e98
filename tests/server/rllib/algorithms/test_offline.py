"""BC and MARWIL, and a run that starts from their result."""

import re
import shutil

import numpy as np
import pandas
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from bridge_client import Policy
from bridge_client.inference.graph import Graph
from bridge_client.wire.declaration import Declaration, Role
from bridge_server import ConfigError, Trainer, load_policy
from bridge_server.checkpoints import read_checkpoint
from bridge_server.recording.directory import DESCRIPTION, describe
from bridge_server.rllib.export.exporter import export_checkpoint
from sims.demonstrator import control
from tests.support.harness import LOCAL, bench
from tests.support.processes import ROOT, read_metrics, run

FIXTURE = ROOT / "tests" / "fixtures" / "recording_1" / "cartpole"
SMALL = {"model.fcnet_hiddens": [16], "train_batch_size": 64, "lr": 0.02}
SIGN = Declaration.single(Box(-1, 1, (1,)), Discrete(2))


def write(directory, declaration, episodes):
    """A recording as a user would make it with pandas. An episode is a list of partial rows."""
    usual = {"reward": 0.0, "source": "logged", "evaluation": False, "truncated": False}
    rows = [
        {"episode": str(number), "step": step, "terminated": step == len(own) - 1, **usual, **row}
        for number, own in enumerate(episodes)
        for step, row in enumerate(own)
    ]
    directory.mkdir(exist_ok=True)
    (directory / DESCRIPTION).write_bytes(describe(declaration))
    pandas.DataFrame(rows).to_parquet(directory / "steps.parquet")
    return directory


def learn(algo, recording, updates=60, iterations=1, **settings):
    """Returns the checkpoint."""
    settings = (
        SMALL | settings | {"input": str(recording), "dataset_num_iters_per_learner": updates}
    )
    with Trainer(algo, settings, listen=LOCAL, seed=0) as trainer:
        for _ in range(iterations):
            trainer.train()
        trainer.save(recording / "learned")
    return recording / "learned"


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    recording = shutil.copytree(FIXTURE, tmp_path_factory.mktemp("cloned") / "episodes")
    return learn("BC", recording, 150, normalize_observations=True)


def test_bc_imitates_with_no_simulator_and_exports(cloned):
    seen = list(pandas.read_parquet(FIXTURE).observation)
    policy = Policy(Graph(export_checkpoint(cloned)))
    assert np.mean([policy.act(each) == control(each) for each in seen]) > 0.9
    assert read_checkpoint(cloned).content["counters"]["env_steps"] == 150 * 64


def test_simulators_evaluate_it_and_teach_it_nothing(cloned):
    lines, weights = [], []
    for connects in (True, False):
        settings = {"dataset_num_iters_per_learner": 2, "evaluation_episodes_per_iteration": 1}
        with bench(restore=cloned, settings=settings) as trial:
            if connects:
                trial.adapter("gym", "CartPole-v1")
            lines += [trial.trainer.train(), trial.trainer.train()][1:]
            weights.append(trial.weights())
            trial.trainer.save(cloned.parent / "later")
        later, first = (read_checkpoint(path) for path in (cloned.parent / "later", cloned))
        np.testing.assert_equal(later.tensors["normalizers"], first.tensors["normalizers"])
    np.testing.assert_equal(*weights)
    assert [line["episodes"] for line in lines] == [2, 0]
    assert lines[0]["episode_return_mean"] > 50


@pytest.mark.parametrize("algo", ["PPO", "APPO"])
def test_another_algorithm_starts_from_the_result(cloned, tmp_path, algo):
    settings = {"start_from": str(cloned), "train_batch_size": 256, "lr": 1e-5}
    settings["min_sample_timesteps_per_iteration"] = 256
    with Trainer(algo, settings, listen=LOCAL, seed=0) as trainer:
        trainer.save(tmp_path)
    begun, source = read_checkpoint(tmp_path), read_checkpoint(cloned)
    assert (begun.content["algorithm"], begun.content["counters"]["env_steps"]) == (algo, 0)
    for part in ("weights", "normalizers"):
        for name, value in source.tensors[part].items():
            np.testing.assert_array_equal(begun.tensors[part][name], value)
    cloned.rename(moved := cloned.with_name("moved"))
    try:
        with bench(restore=tmp_path) as trial:
            trial.adapter("gym", "CartPole-v1")
            line = trial.train_until(lambda line: line["episodes"] and line["learner"])
    finally:
        moved.rename(cloned)
    assert line["episode_return_mean"] > 50


@pytest.mark.parametrize(
    ("algo", "settings", "cause"),
    [
        ("BC", {}, "input: BC learns from a recording"),
        ("BC", {"input": "absent"}, "input: There is no recording at absent"),
        ("BC", {"input": str(FIXTURE), "beta": 0.5}, "Use MARWIL"),
        ("PPO", {"input": str(FIXTURE)}, "belongs to another algorithm"),
        ("PPO", {"start_from": "absent"}, "start_from: .*absent"),
        ("DQN", {"start_from": str(FIXTURE.parents[1] / "format_1/mlp")}, "can start PPO, "),
    ],
)
def test_wrong_settings_are_refused_at_once(algo, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Trainer(algo, settings, listen=LOCAL)


def test_marwil_prefers_the_rewarded_action_and_bc_the_usual_one(tmp_path):
    rows = [[{"observation": [0.0], "action": a, "reward": float(a)}] for a in (0, 0, 0, 1, 1)]
    recording = write(tmp_path, SIGN, rows)
    chosen = [load_policy(learn(algo, recording)).act([0]) for algo in ("BC", "MARWIL")]
    assert chosen == [0, 1]


def test_beta_changes_while_it_runs(tmp_path):
    rows = [[{"observation": [0.0], "action": a, "reward": float(a)}] for a in (0, 0, 0, 1, 1)]
    settings = SMALL | {
        "input": str(write(tmp_path, SIGN, rows)),
        "dataset_num_iters_per_learner": 60,
    }
    with Trainer("MARWIL", settings, listen=LOCAL, seed=0) as trainer:
        for beta in (1, 0):
            trainer.reset_config({"beta": beta})
            trainer.train()
            trainer.save(tmp_path / "learned")
            assert load_policy(tmp_path / "learned").act([0]) == beta


@pytest.mark.parametrize(("terminated", "value"), [(True, 1.0), (False, 2.0)])
def test_the_critic_looks_beyond_a_time_limit(tmp_path, terminated, value):
    row = {"observation": [0.0], "last_observation": [0.0], "action": 0, "reward": 1.0}
    recording = write(tmp_path, SIGN, [[row | {"terminated": terminated}]])
    settings = SMALL | {"input": str(recording), "dataset_num_iters_per_learner": 15, "gamma": 0.5}
    with Trainer("BC", settings | {"lr": 0.003}, listen=LOCAL, seed=0) as trainer:
        for _ in range(10):
            trainer.train()
        found = trainer.algorithm.env_runner.module.compute_values({"obs": torch.zeros(1, 1)})
        found /= trainer.algorithm.normalization.reward_scale("default_policy")
    assert found.item() == pytest.approx(value, abs=0.1)


def test_it_learns_from_the_steps_that_were_asked_for_and_never_from_a_fallback(tmp_path):
    kinds = [(0, "logged", False)] + [(1, "policy", False)] * 3 + [(2, "policy", True)] * 9
    kinds += [(3, "fallback", False)] * 20
    rows = [[{"observation": 0, "action": a, "source": s, "evaluation": e}] for a, s, e in kinds]
    declaration = Declaration.single(Discrete(1), Discrete(4))
    recording = write(tmp_path, declaration, rows)
    for action, kind in enumerate(["logged", "training", "all"]):
        assert load_policy(learn("BC", recording, 30, learn_from=kind)).act(0) == action
    with pytest.raises(ConfigError, match='no steps of the kind "logged"'):
        learn("BC", write(tmp_path, declaration, rows[1:]), learn_from="logged")


@pytest.mark.parametrize(
    "memory",
    [{"frame_stack": 6}, {"model": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4}}],
)
def test_it_learns_what_takes_memory_across_sequences(tmp_path, memory):
    def seen(cue):
        return [[2.0 * cue - 1], *[[0.0]] * 5]

    rows = [[{"observation": each, "action": cue} for each in seen(cue)] for cue in (0, 1)]
    policy = load_policy(learn("BC", write(tmp_path, SIGN, rows), 80, **memory))
    for cue in (0, 1):
        policy.reset()
        assert [policy.act(each) for each in seen(cue)] == [cue] * 6


def test_each_role_learns_its_own_actions_in_the_simulators_units(tmp_path):
    arm = Dict(force=Box(300, 500, (1,)), gear=Discrete(2, start=4))
    roles = {"arm": Role(Discrete(2), arm), "lamp": Role(Discrete(2), Discrete(2))}
    by_arm = {"role": "arm", "agent": "arm_0", "life": 0, "arm/observation": 1}
    by_arm |= {"arm/action/force": [450.0], "arm/action/gear": 5}
    by_lamp = {"role": "lamp", "agent": "3", "life": 0, "lamp/observation": 0, "lamp/action": 1}
    recording = write(tmp_path, Declaration(roles, True), [[by_arm], [by_lamp]])
    actions = load_policy(learn("BC", recording, 80, lr=0.005)).act({"arm_0": 1, 3: 0})
    assert actions == {"arm_0": {"force": pytest.approx([450], abs=5), "gear": 5}, 3: 1}


def test_the_command_trains_with_no_simulator_until_it_is_told_to_stop(tmp_path):
    output = run(
        *("bridge-server", "--algo", "BC", "--listen", LOCAL, "--run-dir", tmp_path),
        *("--set", f"input={FIXTURE}", "dataset_num_iters_per_learner=2", "--stop-steps", 1000),
    )
    assert [line["env_steps"] for line in read_metrics(tmp_path)] == [512, 1024]
    assert "Learning from 200 recorded steps" in output
    assert "waiting for a simulator" not in output
    assert load_policy(tmp_path).act([0, 0, 0, 0]) in (0, 1)


def test_the_manuals_python_runs(tmp_path, monkeypatch):
    text = (ROOT / "docs/demonstrations.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    shutil.copytree(FIXTURE, tmp_path / "runs/demos/episodes")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert load_policy(learn("BC", tmp_path / "best", 1)).act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize("glitch", [{"reward": -1e6}, {"observation": [1e9]}])
def test_a_recorded_episode_with_an_implausible_value_is_left_out(glitch, tmp_path, caplog):
    episodes = [[{"observation": [0.5], "action": 1, "reward": 1.0}] * 4 for _ in range(20)]
    episodes[0][1] = episodes[0][1] | glitch
    with bench("MARWIL", {"input": str(write(tmp_path, SIGN, episodes))}) as marwil:
        marwil.trainer.train()
        statistics = marwil.trainer.snapshot().tensors["statistics"]
    assert statistics["default_policy/0/count"] == 19 * 5
    assert max(np.abs(value).max() for value in statistics.values()) < 100
    assert "Episodes left out for them: 1." in caplog.text
