"""A recording that fills the disk leaves the model its room, and the last message says so."""

import errno
import shutil
import types

import pytest

from bridge_server.checkpoints import files, read_checkpoint
from bridge_server.cli import main
from bridge_server.recording import recorder
from tests.support.processes import read_metrics


@pytest.mark.own_process
def test_the_run_ends_with_its_model_saved(tmp_path, monkeypatch, capsys):
    def usage(_):
        used = sum(file.stat().st_size for file in tmp_path.glob("episodes/*.parquet"))
        return types.SimpleNamespace(free=2**20 + 300_000 - used)

    def save_file(arrays, file):
        if file.name.startswith("replay_"):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(arrays, file)

    real = files.save_file
    monkeypatch.setattr(files, "save_file", save_file)
    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(recorder, "FILE_BYTES", 100_000)
    command = ["--algo", "DQN", "--run-dir", str(tmp_path), "--listen", "127.0.0.1:0", "--record"]
    command += ["--sim", "bridge-client gym CartPole-v1 --num-envs 16", "--set"]
    command += ["model.fcnet_hiddens=[8]", "min_sample_timesteps_per_iteration=64"]
    assert main([*command, "learning_starts=1e6"]) == 1
    assert capsys.readouterr().err.endswith(
        "steps are not recorded. The model is saved. The last checkpoint has no replay buffer, "
        "which did not fit.\n"
    )
    iteration = read_checkpoint(tmp_path).content["counters"]["iteration"]
    assert iteration == read_metrics(tmp_path)[-1]["iteration"] > 1
    assert 2**20 < usage(None).free < 2**20 + 300_000
