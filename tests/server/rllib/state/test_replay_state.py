"""A resume keeps the replay buffer, and a save writes only what is new in it."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from bridge_server.checkpoints import CheckpointStore
from sims.counter import Counter
from tests.support.harness import bench, play_env, spaces_of
from tests.support.processes import ROOT

POLICY = "default_policy"
SETTINGS = {"buffer_size": 640, "learning_starts": 10**6, "min_sample_timesteps_per_iteration": 32}


def transitions(run):
    buffer = run.trainer.algorithm.buffer(POLICY)
    path, real = buffer.follow(np.arange(min(buffer.rows_added, buffer.capacity)), 1)
    seen, (rows, following) = buffer.columns["observation/0"], path[real[:, 0]].T
    steps = np.column_stack([seen[rows], buffer.columns["reward"][rows], seen[following]])
    return set(map(tuple, steps.tolist()))


def inodes(checkpoint):
    return {file.stat().st_ino for file in checkpoint.glob("replay_*")}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A buffer that has wrapped round, saved twice to a store and twice to one path."""
    folder, files = tmp_path_factory.mktemp("replay"), []
    store = CheckpointStore(folder / "checkpoints")
    with bench("DQN", SETTINGS) as run:
        run.start(play_env, Counter(), **spaces_of(Counter))
        for steps in (700, 750):
            run.train_until(lambda line, steps=steps: line["env_steps"] >= steps)
            latest = folder / "checkpoints/latest"
            store.save(lambda to, own=latest: run.trainer.save(to, earlier=own), iteration=steps)
            run.trainer.save(folder / "again")
            files.append((inodes(latest), inodes(folder / "again")))
        return folder, files, transitions(run)


def test_a_second_save_shares_most_files_with_the_first(saved):
    folder, files, _ = saved
    for first, second in zip(*files, strict=True):
        assert len(second) >= 64
        assert 0 < len(second - first) < 16
    assert not list((folder / "again").glob(".*"))


@pytest.mark.parametrize("name", ["checkpoints", "again"])
def test_a_resume_has_every_transition_by_default(saved, name):
    with bench(restore=saved[0] / name) as run:
        assert len(saved[2]) > 500
        assert transitions(run) == saved[2]


def test_damage_to_a_shared_file_costs_its_steps_alone(saved, tmp_path, caplog):
    copy = shutil.copytree(saved[0] / "checkpoints", tmp_path / "checkpoints", symlinks=True)
    sorted((copy / "latest").glob("replay_*"))[20].write_bytes(b"damaged")
    with bench(restore=(latest := CheckpointStore(copy).resumable())) as run:
        assert transitions(run) < saved[2]
        assert len(saved[2] - transitions(run)) <= 11
    assert latest.name.endswith("iteration-750")
    assert "The replay buffer lacks 1 of its files." in caplog.text


def test_the_buffer_of_the_first_release_opens_whole():
    path = ROOT / "tests/fixtures/format_1/dqn"
    whole = load_file(path / "replay.safetensors")
    with bench(restore=path) as run:
        buffer, following = run.trainer.algorithm.buffer(POLICY), whole[f"{POLICY}/next"]
    rows = np.arange(len(following))
    assert (buffer.follow(rows, 1)[0][:, 1] == np.where(following < 0, rows, following)).all()
    for name, column in buffer.columns.items():
        np.testing.assert_array_equal(column[rows], whole[f"{POLICY}/columns/{name}"])
