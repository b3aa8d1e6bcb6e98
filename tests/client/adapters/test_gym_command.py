"""bridge-client gym, and what the client's package ships and imports."""

import json
import signal
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bridge_client.cli import main
from sims import counter
from tests.support.processes import ROOT, Process, free_address, run
from tests.support.wire import PATIENCE_S, counter_episodes

HERE = "tests.client.adapters.test_gym_command"


class Chatty(counter.Counter):
    def step(self, action):
        *result, _ = super().step(action)
        stats = {"hits": np.int8(2), "map": "forest", "ratio": np.nan}
        mask = np.array([0, 1, 1])
        return *result, {"self": self, "stats": stats, "is_success": True, "action_mask": mask}


class Fickle(counter.Counter):
    def reset(self, **arguments):
        self.action_space = spaces.Discrete(4)
        return super().reset(**arguments)


def summary_of(capsys, server, *words):
    assert main(["gym", *words, "--address", server.address, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    server.wait_for(lambda: len(server.ended) == summary["episodes"])
    return summary


def test_the_summary_agrees_with_the_server(server, capsys):
    summary = summary_of(capsys, server, "sims.counter:Counter", "--episodes", "12")
    assert counter_episodes(server) == [(0, episode) for episode in range(12)]
    assert summary.pop("steps_per_s") > 0
    mean = np.mean([episode.total_reward for episode in server.ended])
    assert summary == {"episodes": 12, "steps": server.steps, "return_mean": mean, "stats": {}}


def test_many_environments_share_each_message_and_get_their_seeds(server, capsys):
    words = ["--num-envs", "8", "--episodes", "8", "--seed", "3", "--no-train"]
    assert summary_of(capsys, server, "CartPole-v1", *words)["episodes"] == 8
    goodbye = 1
    assert server.hub.steps_received == max(episode.steps for episode in server.ended) + goodbye
    assert not any(episode.train for episode in server.ended)
    env = gymnasium.make("CartPole-v1")
    firsts = [rows[0].observation.tolist() for rows in server.lanes.values()]
    assert firsts == [env.reset(seed=seed)[0].tolist() for seed in range(3, 11)]


def test_masks_and_numbers_are_picked_from_an_info_and_the_rest_does_no_harm(server, capsys):
    summary = summary_of(capsys, server, f"{HERE}:Chatty", "--episodes", "2")
    assert summary["stats"] == server.ended[0].stats == {"hits": 2, "success": 1}
    assert server.rows[-2].mask == [[0, 1, 1]]
    assert set(server.rows[-2].info) == {"stats", "is_success", "action_mask"}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`?"),
        ("sims.counter:Countr", 'Did you mean "Counter"?'),
        ("no_such_module:make", 'no module "no_such_module"'),
        ("builtins:dict", "expected a Gymnasium environment, got a dict"),
        (f"{HERE}:Fickle", "changed its spaces. action_space: expected Discrete(3, start=1)"),
    ],
)
def test_a_wrong_environment_gets_one_line(server, capsys, env, message):
    assert main(["gym", env, "--address", server.address]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("flag", ["--num-envs=0", "--episodes=x", "--seed=-1", "--timeout=nan"])
def test_a_wrong_flag_exits_with_2(server, capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        main(["gym", "CartPole-v1", "--address", server.address, "--episodes=1", flag])
    assert f"argument {flag.split('=')[0]}: expected" in capsys.readouterr().err


def test_no_server_exits_with_1(capsys):
    address = free_address()
    assert main(["gym", "CartPole-v1", "--address", address, "--timeout", "0"]) == 1
    assert f"No server answered at {address}" in capsys.readouterr().err


@pytest.mark.parametrize(("ending", "status"), [("finish", 0), ("ctrl-c", 130), ("kill", -9)])
def test_how_the_command_ends(server, ending, status):
    # A test run in a shell's background would hand down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = ["bridge-client", "gym", "CartPole-v1", "--num-envs", 2]
    with Process(*command, env={"BRIDGE_ADDRESS": server.address}) as process:
        process.wait_until(lambda: server.ended, "an episode")
        if ending == "finish":
            server.listener.close(finished=True)
        else:
            process.popen.send_signal(signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        assert process.wait(PATIENCE_S) == status
    assert "Traceback" not in process.output
    if ending == "kill":
        server.wait_for(lambda: len(server.suspended) == 2)
    else:
        assert "mean return" in process.output


def test_the_client_loads_neither_ray_nor_torch():
    code = "import sys, bridge_client.cli, bridge_client.adapters.gym; print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in run(sys.executable, "-c", code).split()}
    assert "grpc" in loaded
    assert not loaded & {"ray", "torch", "bridge_server"}


def test_the_shipped_descriptors_and_stubs_match_the_proto(tmp_path):
    run(sys.executable, "proto/generate.py", tmp_path)
    for name in ("messages.binpb", "messages.pyi"):
        shipped = ROOT / "bridge_client" / "wire" / name
        assert shipped.read_bytes() == (tmp_path / name).read_bytes(), "Run make proto."
