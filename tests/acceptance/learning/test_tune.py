"""Whole searches with `bridge-server tune`."""

import json
import os
import signal
import sys

from bridge_server.checkpoints import read_checkpoint
from bridge_server.config.settings import FORMER_NAMES
from tests.support.commands import assert_calm, assert_only_loopback
from tests.support.processes import Process, alive, read_metrics, run, wait_until

LONG_S = 1800
MUTATED = ("lr", "lambda", "clip_param", "num_sgd_iter", "sgd_minibatch_size", "train_batch_size")
CARTPOLE = """\
algo: PPO
sim: bridge-client gym CartPole-v1 --num-envs 16
seed: 0
return_window: 30
"""

FRAGILE = """\
from ray.rllib.algorithms.ppo import PPO

class Fragile(PPO):
    def training_step(self):
        if self.config.lr == 0.5:
            raise RuntimeError("a fault of the user's")
        super().training_step()
"""

PLAY = """\
import sys
from bridge_server import load_policy
from sims.two_step import parallel_env

policy, game, total = load_policy(sys.argv[1]), parallel_env(), 0.0
observations, _ = game.reset()
while game.agents:
    actions = policy.act({agent: seen.tolist() for agent, seen in observations.items()})
    observations, rewards, *_ = game.step(actions)
    total += sum(rewards.values())
try:
    policy.act({"agent_0": [1, 0, 0]})
except Exception as error:
    print(error)
print(total)
"""


def search(config, run_dir):
    command = ["bridge-server", "tune", "--config", config, "--run-dir", run_dir]
    output = run(*command, timeout_s=LONG_S)
    print(output)
    assert_calm(output)
    return json.loads((run_dir / "trials.json").read_text())


def test_pbt_mutates_six_settings_on_cartpole(tmp_path, report):
    trials = search("sims/cartpole_pbt.yaml", tmp_path)
    histories = [read_metrics(tmp_path / "trials" / trial["trial"]) for trial in trials]
    # Each trial's first line has a drawn value. One that no trial began with is a mutation's.
    mutated = []
    for key in MUTATED:
        name = FORMER_NAMES.get(key, key)
        drawn = {lines[0]["settings"][name] for lines in histories}
        if {line["settings"][name] for lines in histories for line in lines} - drawn:
            mutated.append(key)
    exploits = sum(trial["exploits"] for trial in trials)
    report("PBT: settings mutated", f"{len(mutated)}, in {exploits} exploits", "6")
    report("PBT: best mean return at 20,000 steps", f"{trials[0]['score']:.0f}", "60 or more")
    assert [trial["state"] for trial in trials] == ["finished"] * 4
    assert tuple(mutated) == MUTATED
    assert trials[0]["score"] >= 60
    for line in (line for lines in histories for line in lines):
        (learner,) = line["learner"].values()
        assert abs(learner["default_optimizer_learning_rate"] / line["settings"]["lr"] - 1) < 1e-4


def test_asha_stops_a_hopeless_trial_and_a_failure_costs_only_its_own(tmp_path, report):
    (tmp_path / "mine.py").write_text(FRAGILE)
    (tmp_path / "asha.yaml").write_text(
        f"{CARTPOLE}stop_steps: 12000\n"
        "tune:\n  scheduler: asha\n  grace_steps: 6000\n  concurrency: 1\n"
        "  search: {lr: [2e-3, 0, 0.5]}\n"
    )
    command = ["--config", "asha.yaml", "--run-dir", "run", "--algo", "mine:Fragile"]
    print(output := run("bridge-server", "tune", *command, cwd=tmp_path, timeout_s=LONG_S))
    rows = json.loads((tmp_path / "run" / "trials.json").read_text())
    sound, hopeless, broken = sorted(rows, key=lambda row: row["trial"])
    report("ASHA: steps of a trial with lr 0", f"{hopeless['env_steps']:,}", "under 12,000")
    assert (sound["state"], hopeless["state"]) == ("finished", "stopped early")
    assert hopeless["env_steps"] < 12_000 <= sound["env_steps"]
    assert broken["state"] == "failed"
    assert "trial-2 failed: " in output
    assert "RuntimeError: a fault of the user's" in output
    assert "Best: trial-0" in output


def test_the_best_mixer_plays_the_two_step_game_to_8(tmp_path, report):
    trials = search("sims/two_step_mixers.yaml", tmp_path)
    scores = {trial["settings"]["mixer"] or "none": trial["score"] for trial in trials}
    *_, error, total = run(sys.executable, "-c", PLAY, tmp_path / "checkpoints/best").splitlines()
    report("Mixers: greedy returns", json.dumps(scores), "qmix first")
    report("Mixers: load_policy(best) in a new process", total, "8.0")
    assert scores.keys() == {"none", "vdn", "qmix"}
    assert trials[0]["settings"]["mixer"] == "qmix"
    assert float(total) == 8
    assert "expected shape (5,)" in error
    assert "The policy takes {'agent_0': Box(" in error


def test_a_signal_to_the_whole_group_saves_and_leaves_no_process(tmp_path, report):
    (tmp_path / "long.yaml").write_text(
        f"{CARTPOLE}stop_steps: 1e9\nsettings: {{train_batch_size: 512, num_epochs: 1}}\n"
        "tune:\n  concurrency: 2\n  search: {lr: [1e-3, 2e-3, 3e-3]}\n"
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        run_dir = tmp_path / number.name
        command = ["--config", tmp_path / "long.yaml", "--run-dir", run_dir]
        with Process("bridge-server", "tune", *command) as server:
            first = [
                server.wait_until(lambda at=run_dir / "trials" / name: read_metrics(at), name)[0]
                for name in ("trial-0", "trial-1")
            ]
            processes = server.tree()
            assert_only_loopback(processes)
            os.killpg(server.popen.pid, number)
            assert server.wait() == 0, server.output
        wait_until(lambda ours=processes: not alive(ours), "every process to end", timeout_s=60)
        report(f"Tune: processes left after {number.name}", f"0 of {len(processes)}", "0")
        print(server.output)
        assert_calm(server.output)
        assert first[0]["address"] != first[1]["address"]
        rows = json.loads((run_dir / "trials.json").read_text())
        states = {row["trial"]: row["state"] for row in rows}
        assert states["trial-0"] == states["trial-1"] == "interrupted"
        saved = read_checkpoint(run_dir / "checkpoints" / "best").content["counters"]
        last = read_metrics(run_dir / "trials" / rows[0]["trial"])[-1]
        assert saved["iteration"] == last["iteration"]
