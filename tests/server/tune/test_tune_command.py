"""Searches on a real Ray: `bridge-server tune`, and BridgeTrainable in a user's script."""

import json
import sys

import pytest

from bridge_server.checkpoints import read_checkpoint
from bridge_server.cli import main
from tests.support.commands import CARTPOLE, assert_calm
from tests.support.processes import Process, alive, free_address, read_metrics, wait_until

SEARCH = """\
algo: PPO
listen: 127.0.0.1:0
seed: 0
stop_steps: 500
settings: {train_batch_size: 256, num_epochs: 1}
tune:
  search:
    lr: [0.001, 0.01]
"""

OWN_CONFIG = """\
from ray.rllib.algorithms.ppo import PPOConfig

def config():
    return PPOConfig().training(train_batch_size_per_learner=128, minibatch_size=64, num_epochs=1)
"""

SCRIPT = """\
import json, os, sys

from bridge_server import BridgeTrainable, Trainer
import ray
from ray import tune

ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=2**27)

trainer = ray.remote(Trainer).remote(
    "PPO", {"train_batch_size": 128}, listen="127.0.0.1:0", sim="bridge-client gym CartPole-v1"
)
trainer.reset_config.remote({"lr": 0.005})
in_actor = ray.get(trainer.train.remote())
ray.get(trainer.save.remote("from_actor"))
ray.get(trainer.close.remote())
ray.kill(trainer)

space = {"algo": "mine:config", "listen": sys.argv[1], "token_file": "token", "stop_steps": 256}
results = tune.Tuner(
    BridgeTrainable,
    param_space=space | {"lambda": tune.grid_search([0.5, 0.9])},
    run_config=tune.RunConfig(storage_path=os.path.abspath("results"), verbose=0),
).fit()
assert not results.errors, results.errors
trials = [[r.metrics["settings"]["lambda_"], r.metrics["iteration"]] for r in results]
with open("outcome.json", "w") as file:
    json.dump([in_actor, trials, results[0].checkpoint.path], file)
"""


def test_trials_take_turns_on_a_simulator_started_by_hand(tmp_path):
    (tmp_path / "search.yaml").write_text(SEARCH)
    run_dir, home, token = tmp_path / "my run", tmp_path / "home", "s3cret-of-this-test"
    home.mkdir()
    command = ["bridge-server", "tune", "--config", "search.yaml", "--run-dir", run_dir]
    env = {"BRIDGE_TOKEN": token, "HOME": str(home)}
    with Process(*command, cwd=tmp_path, env=env) as server:
        address = server.wait_for_address(run_dir)
        with Process(*CARTPOLE, "--address", address, env=env) as client:
            server.wait_until(lambda: read_metrics(run_dir / "trials" / "trial-0"), "a result")
            processes = server.tree()
            assert server.wait() == 0, server.output
            assert client.wait() == 0, client.output
    wait_until(lambda: not alive(processes), "Ray's processes to end")

    assert "Traceback" not in client.output
    assert_calm(server.output)
    for number, lr in enumerate([0.001, 0.01]):
        lines = read_metrics(run_dir / "trials" / f"trial-{number}")
        assert [line["iteration"] for line in lines] == [1, 2]
        assert {(line["address"], line["settings"]["lr"]) for line in lines} == {(address, lr)}
    best, other = json.loads((run_dir / "trials.json").read_text())
    assert best["score"] == read_metrics(run_dir / "trials" / best["trial"])[-1]["score"]
    assert best["score"] >= other["score"]
    assert f"Best: {best['trial']}" in server.output
    assert str(run_dir / best["checkpoint"]) in server.output
    saved = read_checkpoint(run_dir / "checkpoints" / "best")
    assert saved.content["settings"]["lr"] == best["settings"]["lr"]

    assert {path.name for path in tmp_path.iterdir()} == {"search.yaml", "my run", "home"}
    assert not list(home.iterdir())
    for path in run_dir.rglob("*"):
        assert path.is_dir() or token.encode() not in path.read_bytes(), path


def test_a_script_runs_a_trainer_in_an_actor_and_then_a_tuner(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mine.py").write_text(OWN_CONFIG)
    (tmp_path / "token").write_text("secret")
    address = free_address()
    env = {"HOME": str(tmp_path)}
    with Process(sys.executable, "script.py", address, cwd=tmp_path, env=env) as script:
        script.wait_until((tmp_path / "from_actor").exists, "the actor's checkpoint")
        with Process(*CARTPOLE, "--address", address, env={"BRIDGE_TOKEN": "secret"}) as client:
            assert script.wait() == 0, script.output
            assert client.wait() == 0, client.output

    in_actor, trials, checkpoint = json.loads((tmp_path / "outcome.json").read_text())
    assert in_actor["env_steps"] >= 128
    assert read_checkpoint(tmp_path / "from_actor").content["settings"]["lr"] == 0.005
    # Tune had room for both at once, and each had an actor of its own.
    assert trials == [[0.5, 2], [0.9, 2]]
    assert read_checkpoint(checkpoint).content["settings"]["lambda_"] == 0.5


@pytest.mark.parametrize("taken_by", ["metrics.jsonl", "trials.json"])
def test_an_existing_run_is_not_overwritten(tmp_path, monkeypatch, capsys, taken_by):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "search.yaml").write_text(SEARCH)
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / taken_by).write_text("mine")
    assert main(["tune", "--config", "search.yaml", "--run-dir", "run"]) == 2
    assert "run already holds a run. Choose another --run-dir." in capsys.readouterr().err
    assert {p.name: p.read_text() for p in (tmp_path / "run").iterdir()} == {taken_by: "mine"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SEARCH.replace("0.01", "fast"), "search.yaml, line 8: lr: expected a number"),
        (SEARCH.partition("tune:")[0], "a file with a `tune:` section"),
        (SEARCH + "resume: true", "line 9: a search cannot resume"),
        (SEARCH + "record: true", "line 9: record is for bridge-server train"),
        (SEARCH + "sim: no-such-simulator", '"no-such-simulator" was not found'),
    ],
)
def test_a_wrong_file_is_refused_before_ray_starts(tmp_path, monkeypatch, capsys, text, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "search.yaml").write_text(text)
    assert main(["tune", "--config", "search.yaml"]) == 2
    printed = capsys.readouterr()
    assert words in printed.err
    assert "Starting Ray" not in printed.out
    assert [path.name for path in tmp_path.iterdir()] == ["search.yaml"]
