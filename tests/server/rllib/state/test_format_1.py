"""Checkpoints of format 1, as the first release wrote them. They must load for ever."""

import json
import re

import numpy as np
import pytest

from bridge_server import Trainer
from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.state import replay_state
from tests.support.processes import ROOT
from tests.support.recorded_actions import assert_same_actions, greedy_actions, train_on

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
KINDS = [
    *("mlp", "image_dict", "lstm", "normalizer_frames", "multi_agent"),
    *("appo", "impala", "dqn", "sac", "qmix"),
]

pytestmark = pytest.mark.parametrize("kind", KINDS)


def test_it_gives_the_recorded_actions(kind):
    record = json.loads((FIXTURES / f"{kind}.json").read_text())
    assert len(set(map(json.dumps, record["actions"]))) > 1
    assert_same_actions(greedy_actions(FIXTURES / kind, record["observations"]), record["actions"])


def test_a_restore_loses_nothing(kind, tmp_path):
    with Trainer.restore(FIXTURES / kind, listen="127.0.0.1:0") as trainer:
        trainer.save(tmp_path)
    before, after = read_checkpoint(FIXTURES / kind), read_checkpoint(tmp_path)
    for policy, ((whole,), _) in replay_state.read(before).items():
        segments = sorted(replay_state.read(after)[policy][0], key=lambda own: own["first"])
        for name in whole.keys() - {"first"}:
            joined = np.concatenate([segment[name] for segment in segments])
            np.testing.assert_array_equal(joined, whole[name], err_msg=name)
    before.tensors.pop("replay", None)
    for part, arrays in before.tensors.items():
        for name, array in arrays.items():
            np.testing.assert_array_equal(after.tensors[part][name], array, err_msg=name)
    for key in ("spaces", "coefficients", "counters", "settings"):
        assert {name: after.content[key][name] for name in before.content[key]} == before.content[
            key
        ]


def test_it_trains_on(kind, tmp_path):
    line = train_on(FIXTURES / kind, tmp_path, iterations=2)
    before, after = read_checkpoint(FIXTURES / kind), read_checkpoint(tmp_path)
    assert line["iteration"] == 4
    assert line["env_steps"] > before.content["counters"]["env_steps"]
    weights = before.tensors["weights"]
    assert any((after.tensors["weights"][name] != weights[name]).any() for name in weights)


def test_it_names_nothing_of_rays(kind):
    checkpoint = read_checkpoint(FIXTURES / kind)
    names = [name for arrays in checkpoint.tensors.values() for name in arrays]
    assert not re.search(r"\bray\b|Torch|RLModule|\.net\.", json.dumps([checkpoint.content, names]))
