"""The commands of docs/demonstrations.md, as they stand there."""

import json
import re
import shlex
import signal

import pandas
import pytest

from tests.support.processes import ROOT, Process, read_metrics, run

MANUAL = (ROOT / "docs" / "demonstrations.md").read_text()
RECORD, DEMONSTRATE, CLONE, GO_ON = re.findall(r"^(?:bridge-server|python) .*", MANUAL, re.M)
LOCAL = ("--listen", "127.0.0.1:0", "--seed", 0)


def serve(command, home, *more):
    run(*shlex.split(command), *LOCAL, *more, cwd=home, timeout_s=1800)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("demonstrations")
    with Process(*shlex.split(RECORD), *LOCAL, cwd=home) as server:
        address = server.wait_for_address(home / "runs/demos")
        run(*shlex.split(DEMONSTRATE), env={"BRIDGE_ADDRESS": address}, timeout_s=1800)
        server.popen.send_signal(signal.SIGINT)
        assert server.wait() == 0, server.output
    steps = pandas.read_parquet(home / "runs/demos/episodes")
    assert (steps.episode.nunique(), set(steps.source)) == (50, {"logged"})
    return home


@pytest.mark.parametrize("algo", ["BC", "MARWIL"])
def test_fifty_episodes_teach_cartpole(home, report, algo):
    serve(CLONE, home, "--algo", algo, "--run-dir", algo)
    run("bridge-server", "export", algo, "-o", f"{algo}.onnx", cwd=home)
    output = run(
        *("bridge-client", "gym", "CartPole-v1", "--policy", f"{algo}.onnx", "--json"),
        *("--episodes", 100, "--num-envs", 20, "--seed", 0),
        cwd=home,
    )
    mean = json.loads(output.splitlines()[-1])["return_mean"]
    report(f"{algo} from 50 episodes, CartPole", f"return {mean:.0f}", "450")
    assert mean >= 450


def test_ppo_goes_on_from_the_clone(home, report):
    serve(CLONE, home)
    serve(GO_ON, home, "--run-dir", "ppo", "--return-window", 10, "--stop-steps", 20_000)
    last = read_metrics(home / "ppo")[-1]
    measured = f"return {last['episode_return_mean']:.0f} after {last['env_steps']:,} steps"
    report("PPO from the clone, CartPole", measured, "450 in 20,000")
    assert last["episode_return_mean"] >= 450
