"""Files of format 1, which must open for ever, and the command that writes them."""

import json
import pickle
import re
import shutil
import sys

import gymnasium
import onnx
import pytest

from bridge_client import BridgeError, InvalidData, Policy
from bridge_client.inference.graph import Graph
from bridge_server.cli import main
from bridge_server.importing.conversion import import_checkpoint
from bridge_server.rllib.export.exporter import Exporter, export_checkpoint
from tests.support.harness import UNSCALED, bench
from tests.support.processes import ROOT, run
from tests.support.recorded_actions import assert_same_actions, unpack

FIXTURES = ROOT / "tests" / "fixtures"
KINDS = ["mlp", "impala", "image_dict", "lstm", "normalizer_frames", "multi_agent", "dqn"]
NOT_IMPORTED = {"new_connector", "new_dqn", "old_previous_reward"}
CARTPOLE = FIXTURES / "policy_1" / "cartpole.onnx"


def episode_of(kind):
    record = json.loads((FIXTURES / "format_1" / f"{kind}.json").read_text())
    return record["observations"], record["actions"]


def load(kind):
    return Policy.load(FIXTURES / "policy_1" / f"{kind}.onnx")


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_of_format_1_gives_the_recorded_actions_again_after_a_reset(kind):
    (observations, actions), policy = episode_of(kind), load(kind)
    for _ in range(2):
        assert_same_actions([policy.act(seen) for seen in observations], actions)
        policy.reset()


@pytest.mark.parametrize("copy", [Policy.copy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_a_copy_goes_on_alone_from_the_same_point(copy):
    (observations, actions), policy = episode_of("normalizer_frames"), load("normalizer_frames")
    policy.act(observations[0])
    for each in (copy(policy), policy):
        assert_same_actions([each.act(seen) for seen in observations[1:]], actions[1:])


def test_a_wrong_call_is_explained_and_moves_no_state():
    (observations, actions), policy = episode_of("lstm"), load("lstm")
    with pytest.raises(
        InvalidData, match=r"expected shape \(3,\), got \(2,\). The policy takes Box"
    ):
        policy.act([1, 2])
    assert_same_actions(policy.act(observations[0]), actions[0])
    with pytest.raises(InvalidData, match=r"""agent 'huntr' is unknown. Did you mean "hunter"?"""):
        load("multi_agent").act({"huntr": [0, 0, 0]})


def test_a_mask_is_heeded():
    masks = [[choice == legal for choice in range(4)] for legal in range(4)]
    assert [load("dqn").act([0, 0, 0], mask) for mask in masks] == [1, 2, 3, 4]


def test_the_cartpole_balances():
    policy, env = Policy.load(CARTPOLE), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(500):
        observation, _, fell, _, _ = env.step(policy.act(observation))
        assert not fell


def with_metadata(**changes):
    model = onnx.load(CARTPOLE)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata |= {f"bridge.{key}": value for key, value in changes.items()}
    onnx.helper.set_model_props(model, {k: v for k, v in metadata.items() if v is not None})
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "not an ONNX file"),
        (lambda: CARTPOLE.read_bytes()[:1000], "not an ONNX file"),
        (lambda: with_metadata(format=None), "Write one with `bridge-server export`"),
        (lambda: with_metadata(format="2"), "format 2, and this release reads format 1"),
        (lambda: with_metadata(policies="[]"), "metadata is damaged"),
        (lambda: with_metadata(policies='{"policies":{},"roles":{},"agents":{}}'), "is damaged"),
        (lambda: with_metadata(hello="?"), "roles: expected"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "p.onnx").write_bytes(content())
    with pytest.raises(InvalidData, match=rf"p\.onnx: .*{cause}"):
        Policy.load(tmp_path / "p.onnx")


def test_a_wrong_path_or_a_missing_extra_says_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(InvalidData, match="No such file"):
        Policy.load(tmp_path / "absent.onnx")
    with pytest.raises(InvalidData, match="first run: bridge-server export"):
        Policy.load(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BridgeError, match=r"rllib-bridge\[onnx\]"):
        Policy.load(CARTPOLE)


def test_the_command_writes_a_whole_file_or_leaves_the_former(tmp_path, capsys):
    checkpoint, file = str(FIXTURES / "format_1" / "lstm"), tmp_path / "new" / "policy.onnx"
    assert main(["export", checkpoint, "-o", str(file)]) == 0
    assert main(["export", str(tmp_path), "-o", str(file)]) == 1
    (observations, actions), policy = episode_of("lstm"), Policy.load(file)
    assert_same_actions([policy.act(seen) for seen in observations], actions)
    assert str(ROOT).encode() not in file.read_bytes()
    assert main(["export", str(tmp_path / "absent"), "-o", str(file)]) == 2
    assert main(["export", checkpoint, "-o", str(tmp_path)]) == 2
    assert main(["export", checkpoint, "-o", str(file / "within.onnx")]) == 1
    assert "Cannot write" in capsys.readouterr().err
    assert list(file.parent.iterdir()) == [file]


def test_checkpoints_imported_from_rllib_export(tmp_path):
    unpack(FIXTURES / "rllib" / "ray-2.61.0.tar.xz", tmp_path)
    records = [path for path in tmp_path.glob("*.json") if path.stem not in NOT_IMPORTED]
    assert len(records) > 15
    for number, path in enumerate(records):
        import_checkpoint(path.with_suffix(""), tmp_path / f"imported{number}")
        policy = Policy(Graph(export_checkpoint(tmp_path / f"imported{number}")))
        by_policy = json.loads(path.read_text())
        for name, record in by_policy.items():
            if len(by_policy) == 1:
                actions = [policy.act(seen) for seen in record["observations"]]
            else:
                actions = [policy.act({name: seen})[name] for seen in record["observations"]]
            assert_same_actions(actions, record["actions"])


def test_the_manuals_examples_run_with_no_ray_and_no_torch(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    assert len(blocks) == 2
    shutil.copy(CARTPOLE, tmp_path / "policy.onnx")
    check = "import sys; assert not {'ray', 'torch', 'bridge_server'} & sys.modules.keys()"
    assert run(sys.executable, "-c", "".join(blocks) + check, cwd=tmp_path).split() == ["1", "[1]"]


@pytest.mark.parametrize("setting", ["normalize_observations", "model.normalize_inputs"])
def test_a_file_tells_what_training_saw(setting):
    def play(client):
        while True:
            with client.start_episode() as episode:
                for sign in (1, -1) * 8:
                    episode.act([5 + 2 * sign, sign / 10])
                episode.end([5, 0], terminated=True)

    box = gymnasium.spaces.Box(-9, 9, (2,))
    with bench("PPO", {**UNSCALED, setting: True, "frame_stack": 2}) as made:
        made.start(play, observation_space=box, action_space=box)
        made.trainer.train()
        exporter = Exporter(made.trainer.algorithm.env_runner.policy_set)
    seen = Graph(exporter.serialize(0)).observed["observation"]
    assert seen["mean"] == pytest.approx([5, 0], abs=0.2)
    assert seen["deviation"] == pytest.approx([2, 0.1], rel=0.1)
