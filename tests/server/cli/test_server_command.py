"""`bridge-server` as users run it: real processes, real RLlib."""

import contextlib
import json
import os
import re
import signal
import socket
import struct
import sys
from types import SimpleNamespace

import pandas
import psutil
import pytest
import requests
import yaml
from tensorboardX.proto.event_pb2 import Event

from bridge_server.checkpoints import read_checkpoint
from bridge_server.cli import main
from bridge_server.config.options import TRAIN, defaults
from bridge_server.run.ports import Ports
from bridge_server.run.stopping import Stop
from sims.demonstrator import demonstrate
from tests.support.commands import CARTPOLE, assert_calm, assert_only_loopback
from tests.support.processes import Process, alive, free_address, read_metrics, run, wait_until

SMALL = ["--set", "train_batch_size=256", "minibatch_size=128", "num_epochs=1"]
ANY_PORT = ["--listen", "127.0.0.1:0"]


def tensorboard_points(run_dir, tag):
    points = []
    for path in run_dir.glob("events.out.tfevents.*"):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            points += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return points


def test_smoke_cartpole_learns_with_the_server_started_first(tmp_path):
    command = ["--algo", "PPO", "--seed", 0, "--stop-return", 60, "--stop-steps", 100_000]
    with Process("bridge-server", *command, *ANY_PORT, cwd=tmp_path) as server:
        (run_dir,) = server.wait_until(lambda: list(tmp_path.glob("runs/*")), "a run directory")
        address = server.wait_for_address(run_dir)
        server.wait_for_output("waiting for a simulator")
        with Process(*CARTPOLE, "--address", address) as client:
            server.wait_until(lambda: read_metrics(run_dir), "an iteration")
            assert_only_loopback(server.tree())
            assert server.wait() == 0, server.output
            assert client.wait() == 0, client.output

    assert f"Listening on {address}" in server.output
    assert "the mean return reached 60" in server.output
    assert_calm(server.output)
    metrics = read_metrics(run_dir)
    assert metrics[-1]["episode_return_mean"] >= 60 > metrics[0]["episode_return_mean"]
    assert metrics[-1]["episodes"] >= 100
    assert tensorboard_points(run_dir, "episodes") == [
        (line["env_steps"], line["episodes"]) for line in metrics
    ]
    assert (run_dir / "checkpoints/latest").is_dir()
    assert (run_dir / "checkpoints/best").is_dir()

    best = run_dir / "checkpoints/best"
    serve = ["bridge-server", "serve", "--record", best, "--set", "options.high=0.01"]
    with Process(*serve, "--listen", address, cwd=tmp_path) as serving:
        played = run(*CARTPOLE, "--address", address, "--episodes", 16, "--json")
        serving.popen.terminate()
        assert serving.wait() == 0, serving.output
    assert json.loads(played.splitlines()[-1])["return_mean"] > 40  # Random play gives 22.
    steps = pandas.read_parquet(next(tmp_path.glob("runs/serve-*/episodes")))
    assert (steps.episode.nunique(), set(steps.options)) == (16, {'{"high": 0.01}'})


def test_smoke_client_first_then_a_live_change_a_kill_and_a_resume(tmp_path):
    address, run_dir = free_address(), tmp_path / "run"
    secret = {"BRIDGE_TOKEN": "correct-horse-battery"}
    (tmp_path / "token").write_bytes(b"correct-horse-battery\r\n")
    start = ["bridge-server", "--algo", "ppo", "--run-dir", run_dir, "--listen", address, *SMALL]
    start += ["lr=1e-3", "--token-file", tmp_path / "token", "--checkpoint-seconds", 3600]
    with Process(*CARTPOLE, "--address", address, env=secret) as client:
        client.wait_for_output(address)
        with Process(*start) as first:
            first.wait_until(lambda: len(read_metrics(run_dir)) >= 3, "three iterations")
            refusal = run("bridge-server", "--run-dir", run_dir, "--resume", status=2)
            assert "Another server is using" in refusal
        before, noted = read_metrics(run_dir), int((run_dir / ".steps").read_text())
        with (run_dir / "metrics.jsonl").open("a") as file:
            file.write('{"iteration": 99, "env_st')

        with Process("bridge-server", "--run-dir", run_dir, "--resume") as second:
            second.wait_for_output("Lost since")
            lost = re.search(r"checkpoint: ([\d,]+) steps", second.output)[1].replace(",", "")
            assert int(lost) == max(before[-1]["env_steps"], noted) - before[0]["env_steps"]
            second.wait_until(lambda: len(read_metrics(run_dir)) >= 2, "another iteration")
            assert "lr = " in run(
                "bridge-server", "set", "--address", address, "lr=5e-4", env=secret
            )
            asking = ["bridge-server", "status", "--address", address]
            assert json.loads(run(*asking, "--json", env=secret))["clients"] == 1
            assert "8 open episodes" in run(*asking, env=secret)
            second.popen.send_signal(signal.SIGINT)
            assert second.wait() == 0, second.output
        assert "To carry on: bridge-server --run-dir" in second.output

        goal = read_metrics(run_dir)[-1]["env_steps"] + 2000
        third = run(*start, "--resume", "--stop-steps", goal)
        assert "Lost since that checkpoint: 0 steps" in third
        assert "lr stays at 0.0005" in third
        assert client.wait() == 0, client.output

    metrics = read_metrics(run_dir)
    assert [line["iteration"] for line in metrics] == list(range(1, len(metrics) + 1))
    steps = [line["env_steps"] for line in metrics]
    assert steps == sorted(set(steps))
    assert steps[-2] < goal <= steps[-1]
    for output in (first.output, second.output, third):
        assert_calm(output)
        assert "correct-horse" not in output
    files = [path for path in run_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if b"correct-horse" in path.read_bytes()]


def test_training_outlasts_a_killed_simulator_and_failed_checkpoints(tmp_path):
    run_dir = tmp_path / "run"
    sim = " ".join(CARTPOLE)
    command = ["bridge-server", "--algo", "PPO", "--run-dir", run_dir, "--sim", sim, *ANY_PORT]
    wide = ["model.fcnet_hiddens=[512,512]", "--checkpoint-seconds", 0]
    with Process(*command, *SMALL, *wide) as server:
        server.wait_until((run_dir / "checkpoints/latest").exists, "a checkpoint")
        # As on a full disk: the weights no longer fit in a file.
        process = psutil.Process(server.popen.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (2**20, limits[1]))
        server.wait_for_output("Training goes on, and the next checkpoint tries again.")
        read_checkpoint(run_dir / "checkpoints/latest")
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        server.wait_for_output("Checkpoints are written again.")

        simulator = [each for each in server.tree() if "CartPole-v1" in each.cmdline()][-1]
        simulator.kill()
        server.wait_for_output("Simulator 0 was killed by SIGKILL. Starting it again.")
        seen = len(read_metrics(run_dir))
        server.wait_until(lambda: len(read_metrics(run_dir)) > seen + 3, "training to go on")
        family = server.tree()
        server.popen.terminate()
        assert server.wait() == 0, server.output
    assert "Stopped by SIGTERM" in server.output
    wait_until(lambda: not alive(family), "the simulators to end", 30)


def test_a_simulator_that_always_fails_ends_the_run_and_leaves_nothing(tmp_path):
    sim = f'{sys.executable} -c \'raise SystemExit("no " + "licence [red]\\x1b[2J")\''
    output = run("bridge-server", "--algo=PPO", "--sim", sim, *ANY_PORT, cwd=tmp_path, status=1)
    assert "no licence [red]" in output.split("Its last output:")[1]
    assert_calm(output)
    assert not list(tmp_path.iterdir())


def test_the_time_limit_fires_with_no_simulator_and_the_config_can_be_used_again(tmp_path):
    (tmp_path / "c.yaml").write_text("algo: dqn\nstop-seconds: 0.5\nsettings:\n  lr: 3e-4\n")
    output = run("bridge-server", "--config", "c.yaml", "--run-dir", "a", *ANY_PORT, cwd=tmp_path)
    assert "0.5 s have passed, and no step came" in output
    run("bridge-server", "train", "--config", "a/config.yaml", "--run-dir", "b", cwd=tmp_path)
    first, second = (yaml.safe_load((tmp_path / n / "config.yaml").read_text()) for n in "ab")
    assert first == second
    assert first["settings"]["lr"] == 3e-4
    assert len(first["settings"]) > 1  # The preset is written out.


DIVERGING = """
from bridge_server.errors import TrainingDiverged
from ray.rllib.algorithms.ppo import PPOConfig

def diverge(algorithm, **_):
    if algorithm.iteration >= 2:
        raise TrainingDiverged("The weights are not finite.")

def build():
    return PPOConfig().callbacks(on_train_result=diverge)
"""


def test_no_checkpoint_follows_a_divergence(tmp_path):
    (tmp_path / "mine.py").write_text(DIVERGING)
    command = ["bridge-server", "--algo", "mine:build", "--run-dir", "run", *ANY_PORT, *SMALL]
    output = run(*command, "--sim", " ".join(CARTPOLE), cwd=tmp_path, status=1)
    cause = "The weights are not finite. The run has gone back 3 times already. Lower"
    assert output.splitlines()[-1].startswith(f"bridge-server: {cause}")
    latest = read_checkpoint(tmp_path / "run/checkpoints/latest")
    assert latest.content["counters"]["env_steps"] == read_metrics(tmp_path / "run")[0]["env_steps"]


def test_a_run_of_logged_steps_stops_at_its_limit_though_no_iteration_ends(tmp_path):
    command = ["bridge-server", "--algo", "PPO", "--run-dir", tmp_path, "--stop-steps", 40]
    with Process(*command, *ANY_PORT) as server:
        demonstrate(server.wait_for_address(tmp_path), episodes=1, longest=40)
        assert server.wait() == 0, server.output
    assert "40 steps are done" in server.output
    assert read_checkpoint(tmp_path / "checkpoints/latest").content["counters"]["env_steps"] == 40


def test_a_token_from_a_pipe_is_read_once_and_guards_the_page_too():
    reading, writing = os.pipe()
    os.write(writing, b"s3cret\n")
    os.close(writing)
    given = {"listen": "127.0.0.1:0", "http": "127.0.0.1:0", "token_file": f"/dev/fd/{reading}"}
    options, said = defaults(TRAIN.values()) | given, []
    terminal = SimpleNamespace(say=lambda text, _: said.append(text))
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, reading)
        ports = stack.enter_context(contextlib.closing(Ports(options, Stop())))
        ports.open_web("run", terminal)
        session = stack.enter_context(requests.Session())
        session.trust_env, url = False, re.search(r"http://\S+", said[0])[0]
        assert session.get(url).status_code == 401
        assert session.get(url, auth=("", "s3cret")).status_code == 200


def test_a_used_port_names_the_port_and_the_flag(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        output = run("bridge-server", "--algo", "PPO", "--listen", address, cwd=tmp_path, status=1)
    assert address in output
    assert "--listen" in output
    assert len(output.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_the_port_opens_before_rllib_loads(tmp_path):
    program = """
import os, sys
from bridge_server.cli import main

def exit_at_rllib(event, arguments):
    if event == "import" and arguments[0] in ("ray", "torch"):
        os._exit(7 if os.path.exists("run/address") else 8)

sys.addaudithook(exit_at_rllib)
main(["--algo", "PPO", "--run-dir", "run", "--listen", "127.0.0.1:0"])
"""
    run(sys.executable, "-c", program, cwd=tmp_path, status=7)


@pytest.mark.parametrize("module", ["numpy", "rich"])
def test_ctrl_c_during_the_first_imports_ends_it_with_no_traceback(tmp_path, module):
    program = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
from bridge_server.cli import main
sys.exit(main(["--algo", "PPO", "--run-dir", "run", "--listen", "127.0.0.1:0"]))
"""
    assert run(sys.executable, "-c", program, cwd=tmp_path, status=130) == ""


WRONG_CALLS = [
    ([], "Name an algorithm"),
    (["trian"], 'Did you mean "train"'),
    (["--algo", "PPO", "--stop_return", "5"], 'Did you mean "--stop-return"'),
    (["--algo", "PPO", "--sim", "python", "sim.py"], 'Unexpected word "sim.py"'),
    (["--algo", "PPO", "--stop-steps", "-1e3"], "--stop-steps: expected a whole number"),
    (["--algo", "PPO", "--num-sims", "2"], "--sim, which is not given"),
    (["--algo", "PPO", "--sim", "no-such-sim"], '"no-such-sim" was not found'),
    (["--algo", "PPO", "--token-file", "nowhere"], "cannot read nowhere"),
    (["--algo", "PPO", "--run-dir", "c.yaml"], "it is a file"),
    (["--algo", "PPO", "--resume"], "--resume needs --run-dir"),
    (["--run-dir", "a/b", "--resume"], "holds no run to resume"),
    (["--config", "nowhere.yaml"], "Cannot read the config file nowhere.yaml"),
    (["--algo", "PPPO"], 'Did you mean "PPO"'),
    (["--algo", "PPO", "--set", "gama=0.9"], 'Did you mean "gamma"'),
    (["--config", "c.yaml", "--run-dir", "a/b"], "c.yaml, line 4: "),
    (["--algo", "PPO", "--action-space", "Discrete(2)"], "observation_space is missing"),
    (["--algo", "PPO", "--http", "0.0.0.0:0"], "--http 0.0.0.0:0 can be reached"),
    (["--algo", "PPO", "--runner-port", "9000"], "--runners, which is not given"),
    (["serve", "nowhere"], "no checkpoint at nowhere"),
    (["serve", ".", "--set", "lr=1"], 'expected options.KEY=VALUE, got "lr"'),
    (["serve", ".", "--run-dir", "a"], "Add --record"),
    (["import", "somewhere"], "-o/--output"),
    (["set", "lr"], "expected KEY=VALUE"),
]


@pytest.mark.parametrize(("words", "message"), WRONG_CALLS, ids=[m for _, m in WRONG_CALLS])
def test_a_wrong_call_exits_with_2_and_leaves_nothing(
    tmp_path, monkeypatch, capsys, words, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("algo: PPO\nsettings:\n  lr: 3e-4\n  num-epohcs: 3\n")
    trains = words[:1] not in (["import"], ["set"])
    assert main([*words, *(ANY_PORT if trains else [])]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"]


@pytest.mark.parametrize(
    ("algo", "words", "message"),
    [
        ("PPO", ["--algo", "PPO"], "already holds a run"),
        ("PPO", ["--algo", "DQN", "--resume"], "a run of PPO, which cannot resume as DQN"),
        ("PPO", ["--resume", "--set", "gama=1"], 'Did you mean "gamma"'),
        ("mine:build", ["--resume"], "Add --algo mine:build"),
    ],
)
def test_a_refused_call_leaves_an_existing_run_alone(tmp_path, capsys, algo, words, message):
    files = {"config.yaml": f"algo: {algo}\n", "metrics.jsonl": '{"iteration": 1}\n'}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main([*words, "--run-dir", str(tmp_path), *ANY_PORT]) == 2
    assert message in capsys.readouterr().err
    assert {name: (tmp_path / name).read_text() for name in files} == files
