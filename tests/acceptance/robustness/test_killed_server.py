"""`kill -9` at any moment leaves a run that resumes."""

import random
import time

from tests.support.processes import Process, free_address, read_metrics, run

KILLS = 20


def test_a_run_survives_kills_at_random_moments(tmp_path, report):
    moments = random.Random(0)
    address, run_dir = free_address(), tmp_path / "run"
    checkpoints = run_dir / "checkpoints"
    # Tiny iterations, a wide network and a checkpoint after each: much of the time is writing.
    command = ["bridge-server", "--algo", "PPO", "--run-dir", run_dir, "--listen", address]
    command += ["--checkpoint-seconds", 0, "--set", "train_batch_size=64", "minibatch_size=64"]
    command += ["num_epochs=1", "model.fcnet_hiddens=[512,512]"]

    def is_writing():
        return any(checkpoints.glob(".unfinished-*"))

    torn_writes = 0
    with Process("bridge-client", "gym", "CartPole-v1", "--address", address) as client:
        for kill in range(KILLS):
            had_checkpoint = (checkpoints / "latest").exists()
            with Process(*command, *["--resume"] * (kill > 0)) as server:
                server.wait_for_output("Listening on")
                if kill % 5:  # The others die while they load or restore.
                    server.wait_for_output("Resumed from" if had_checkpoint else "starts afresh")
                    goal = len(read_metrics(run_dir)) + 2
                    server.wait_until(lambda n=goal: len(read_metrics(run_dir)) >= n, "progress")
                time.sleep(moments.uniform(0, 1 if kill % 5 else 5))
                deadline = time.monotonic() + 30
                while kill % 5 in (1, 3) and not is_writing() and time.monotonic() < deadline:
                    time.sleep(0.001)
                assert server.popen.poll() is None, server.output
                server.popen.kill()
            torn_writes += is_writing() and kill % 5 > 0
            assert "damaged" not in server.output

        goal = read_metrics(run_dir)[-1]["env_steps"] + 500
        output = run("bridge-server", "--run-dir", run_dir, "--resume", "--stop-steps", goal)
        assert "Resumed from" in output
        assert client.wait() == 0, client.output

    metrics = read_metrics(run_dir)
    measured = f"{KILLS} resumed, {torn_writes} killed inside a checkpoint's write"
    report("kill -9 at random moments", measured, f"{KILLS} resumed")
    assert [line["iteration"] for line in metrics] == list(range(1, len(metrics) + 1))
    assert metrics[-1]["env_steps"] >= goal
    assert torn_writes > 0
