"""RLlib's own checkpoints, as fixtures/rllib/make.py had two versions of Ray write them."""

import collections
import json
import lzma
import os
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge_server.checkpoints import read_checkpoint
from bridge_server.errors import CheckpointError
from bridge_server.importing.conversion import import_checkpoint
from bridge_server.importing.unpickling import Stub, UnpicklingError, unpickle
from tests.support.processes import ROOT
from tests.support.recorded_actions import (
    assert_imports_exactly,
    declaration_of,
    start_random_simulator,
    train_on,
    unpack,
)

ARCHIVES = sorted((ROOT / "tests" / "fixtures" / "rllib").glob("*.tar.xz"))
REFUSED = {
    "old_previous_reward": "model.lstm_use_prev_reward",
    "old_camera": "layers for each part of the observation",
    "old_dqn": "trained with DQN",
    "new_dqn": "trained with DQN",
    "new_connector": "the connector Mine",
}


def cases(*, refused):
    found = []
    for archive in ARCHIVES:
        with tarfile.open(archive) as opened:
            names = [name[:-5] for name in opened.getnames() if name.endswith(".json")]
        version = archive.name.removesuffix(".tar.xz")
        found += [f"{version}/{n}" for n in names if "/" not in n and (n in REFUSED) == refused]
    return found


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rllib")
    for archive in ARCHIVES:
        unpack(archive, directory / archive.name.removesuffix(".tar.xz"))
    return directory


@pytest.mark.parametrize("case", cases(refused=False))
def test_an_import_gives_rllibs_logits_values_and_actions(originals, tmp_path, case):
    assert_imports_exactly(originals / case, tmp_path / "ours")


@pytest.mark.parametrize("case", cases(refused=True))
def test_what_cannot_act_alike_is_refused_by_name(originals, tmp_path, case):
    with pytest.raises(CheckpointError, match=REFUSED[Path(case).name]):
        import_checkpoint(originals / case, tmp_path / "ours")
    assert not (tmp_path / "ours").exists()


@pytest.mark.parametrize("version", ["ray-2.34.0", "ray-2.61.0"])
@pytest.mark.parametrize("stack", ["old", "new"])
def test_settings_and_counters_come_along(originals, tmp_path, version, stack):
    notes = import_checkpoint(originals / version / f"{stack}_mlp", tmp_path)
    content = read_checkpoint(tmp_path).content
    expected = {
        **{"lr": 0.003, "gamma": 0.9, "lambda_": 0.8, "entropy_coeff": 0.01, "clip_param": 0.3},
        **{"train_batch_size_per_learner": 48, "minibatch_size": 24, "num_epochs": 2},
        **{"use_kl_loss": True, "vf_clip_param": 10, "model.fcnet_hiddens": [6, 5]},
    }
    assert {name: content["settings"][name] for name in expected} == expected
    counters = [content["counters"][name] for name in ("iteration", "env_steps", "episodes")]
    assert counters == [2, 96, 16 if stack == "new" else 0]
    assert ["count of episodes" in note for note in notes] == [True] * (stack == "old")


@pytest.mark.parametrize(
    ("case", "note"),
    [
        ("old_filter", "clipped at 10 standard deviations"),
        ("old_cnn", "optimiser's state for encoder.leaves.0.cnn.convs.0.weight"),
        ("new_nested_filter", 'observation["gear"] stop adapting'),
        ("new_policies", "declare the roles ['hunter', 'prey']"),
    ],
)
def test_what_is_left_behind_is_named(originals, tmp_path, case, note):
    assert note in "\n".join(import_checkpoint(originals / "ray-2.34.0" / case, tmp_path))


@pytest.mark.parametrize(
    "case",
    [
        "ray-2.34.0/old_nested_filter",
        "ray-2.34.0/new_lstm",
        "ray-2.61.0/old_cnn",
        "ray-2.61.0/new_policies",
    ],
)
def test_an_import_trains_on(originals, tmp_path, case):
    import_checkpoint(originals / case, tmp_path / "before")
    line = train_on(tmp_path / "before", tmp_path / "after")
    assert line["iteration"] == 3
    assert line["env_steps"] >= 96 + 24
    before, after = (read_checkpoint(tmp_path / name).tensors for name in ("before", "after"))
    for name, weight in before["weights"].items():
        # A few steps of Adam at 0.003 move the imported weights, and not far.
        assert 0 < np.abs(after["weights"][name] - weight).max() < 0.1
    steps = [name for name in before["optimizers"] if name.endswith("/step")]
    assert steps
    assert all(after["optimizers"][name] > before["optimizers"][name] for name in steps)


def test_a_run_resumes_from_an_import(originals, tmp_path):
    checkpoints = tmp_path / "checkpoints"
    import_checkpoint(originals / "ray-2.34.0" / "old_mlp", checkpoints / "latest")
    command = ["bridge-server", "--run-dir", tmp_path, "--resume", "--listen", "127.0.0.1:0"]
    with subprocess.Popen([*command, "--stop-steps", "140"]) as server:
        try:
            while not (tmp_path / "address").exists() and server.poll() is None:
                time.sleep(0.05)
            address = (tmp_path / "address").read_text().strip()
            start_random_simulator(address, declaration_of(checkpoints)).join()
            assert server.wait() == 0
        finally:
            server.kill()
    content = read_checkpoint(tmp_path).content
    assert (content["counters"]["iteration"], content["settings"]["lr"]) == (3, 0.003)


def test_the_command_imports_without_ray_or_torch(originals, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "bridge_server", "import"]
    command += [originals / "ray-2.34.0" / "old_filter", "-o", tmp_path / "ours"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Not carried over" in done.stdout + done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"numpy", "ray", "torch"} == {"numpy"}
    assert read_checkpoint(tmp_path / "ours").content["algorithm"] == "PPO"


def test_a_wrong_path_says_what_to_give(originals, tmp_path):
    source = originals / "ray-2.34.0" / "old_mlp"
    shutil.copytree(source, tmp_path / "trial" / "checkpoint_000003")
    import_checkpoint(source, tmp_path / "ours")
    for path, message in [
        (source / "policies" / "default_policy", f"Try {source}"),
        (source / "algorithm_state.pkl", f"Try {source}"),
        (tmp_path / "trial", "Try .*checkpoint_000003"),
        (tmp_path / "absent", "No such file"),
        (tmp_path / "ours", "our format already"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            import_checkpoint(path, tmp_path / "other")
    with pytest.raises(CheckpointError, match="already holds a checkpoint"):
        import_checkpoint(source, tmp_path / "ours")
    with pytest.raises(CheckpointError, match="not a checkpoint"):
        import_checkpoint(source, source)


def test_an_older_ray_is_refused(originals, tmp_path):
    source = shutil.copytree(originals / "ray-2.34.0" / "old_mlp", tmp_path / "theirs")
    (source / "rllib_checkpoint.json").write_text(json.dumps({"ray_version": "2.9.3"}))
    with pytest.raises(CheckpointError, match=r"Ray 2\.9\.3 wrote it"):
        import_checkpoint(source, tmp_path / "ours")


@pytest.mark.parametrize("case", ["ray-2.34.0/old_filter", "ray-2.61.0/new_filter"])
def test_a_lost_or_spoilt_file_never_gives_another_policy(originals, tmp_path, case):
    source = shutil.copytree(originals / case, tmp_path / "theirs")
    import_checkpoint(source, tmp_path / "sound")
    sound = read_checkpoint(tmp_path / "sound").content
    refusals = 0
    for file in sorted(source.rglob("*.pkl")):
        data = file.read_bytes()
        for spoilt in (None, data[: len(data) // 2], pickle.dumps([1])):
            file.unlink() if spoilt is None else file.write_bytes(spoilt)
            try:
                import_checkpoint(source, tmp_path / "ours")
            except CheckpointError:
                refusals += 1
            else:  # The import has no use for this file.
                assert read_checkpoint(tmp_path / "ours").content == sound
                shutil.rmtree(tmp_path / "ours")
        file.write_bytes(data)
    assert refusals >= 6


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_the_fixtures_hold_no_path_of_their_makers_machine(archive):
    assert not re.findall(rb"(?<![\w/])/\w\w+/[\w./-]{8,}", lzma.decompress(archive.read_bytes()))


class MakesDirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_a_pickle_is_executed(originals, tmp_path):
    source = shutil.copytree(originals / "ray-2.61.0" / "new_mlp", tmp_path / "theirs")
    payload = pickle.dumps({"extra": MakesDirectory(tmp_path / "ran")})
    (source / "env_runner" / "state.pkl").write_bytes(payload)
    import_checkpoint(source, tmp_path / "ours")
    assert not (tmp_path / "ran").exists()
    pickle.loads(payload)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_unpickler_rebuilds_plain_data_and_arrays(protocol):
    shared = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = [shared, shared, shared.T, shared[:, ::2], np.array(True), np.zeros((0, 2), np.int8)]
    arrays += [np.arange(3, dtype=">u2"), np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)]
    plain = {
        (1, "a"): [None, True, -(2**70), 0.5, "ü", b"\xff", b"", (), {1}, frozenset({2})],
        np.str_("ordered"): collections.OrderedDict(b=np.float32(1.5), a=np.int64(2)),
    }
    found, same = unpickle(pickle.dumps((arrays, plain), protocol), strict=True)
    assert same == plain
    for one, other in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(one, other)
        assert one.dtype.name == other.dtype.name


@pytest.mark.parametrize(
    "value",
    [len, Path("a"), collections.deque([1]), np.array([None]), np.zeros(1, "f4,i4"), np.ndarray],
)
def test_anything_else_is_a_stub_or_in_strict_form_an_error(value):
    data = pickle.dumps([value])
    assert isinstance(unpickle(data)[0], Stub)
    with pytest.raises(UnpicklingError):
        unpickle(data, strict=True)


def test_a_short_pickle_cannot_claim_much_time_or_memory():
    nested = ()
    for _ in range(60):
        nested = (nested, nested)
    as_key = b"\x80\x02}" + pickle.dumps(nested, 2)[2:-1] + b"Ns."
    huge_bytes = b"\x80\x05\x96" + (2**40).to_bytes(8, "little")
    for data in (as_key, huge_bytes):
        with pytest.raises(UnpicklingError):
            unpickle(data)
    assert unpickle(b"\x80\x02K\x07r\xff\xff\xff\x7f.") == 7  # A huge index into the memo.


def test_an_array_over_a_buffer_that_numpy_refuses_is_unsound():
    columns = pickle.dumps((np.zeros((2, 2), order="F"), np.dtype("f8"), (4,), "C"), 2)
    with pytest.raises(UnpicklingError, match="not a sound pickle"):
        unpickle(b"cnumpy.core.numeric\n_frombuffer\n" + columns[:-1] + b"R.")


SAMPLE = pickle.dumps({"a": [np.ones(2), np.int8(1), {2}], "b": collections.deque("c")}, 4)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.integers(0, len(SAMPLE) - 1), st.integers(0, 255), max_size=3))
@pytest.mark.filterwarnings("ignore:invalid escape")
def test_a_garbled_pickle_raises_only_its_own_error(changes):
    data = bytes(changes.get(index, byte) for index, byte in enumerate(SAMPLE))
    try:
        unpickle(data)
    except UnpicklingError:
        assert data != SAMPLE
