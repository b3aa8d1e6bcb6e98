"""`bridge-server evaluate`, as a process."""

import json
import signal

import bridge_client
from bridge_server.cli import main
from bridge_server.evaluation.seeds import FIRST_SEED
from tests.support.evaluations import Uneven, length_of
from tests.support.harness import play_env, spaces_of
from tests.support.policies import path_of
from tests.support.processes import Process, free_address, run


def test_it_prints_a_table_a_verdict_and_json(tmp_path):
    policy, sim = str(path_of("cartpole")), "bridge-client gym CartPole-v1 --num-envs 4"
    words = ["--sim", sim, "--listen", "127.0.0.1:0", "--episodes", 5, "-o", tmp_path, "--json"]
    output = run("bridge-server", "evaluate", "random", policy, *words)
    result = json.loads(output.splitlines()[-1])
    assert [(own["name"], own["episodes"]) for own in result["policies"]] == [
        ("random", 5),
        (policy, 5),
    ]
    assert result["differences"][0]["ci95"][0] > 100
    assert f"{policy} is better than random" in output
    assert "Played 0 of 10 episodes" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["episodes.csv", "report.html"]


def test_ctrl_c_reports_the_seeds_before_the_first_that_is_unfinished():
    address = free_address()
    with (
        Process("bridge-server", "evaluate", "random", "--listen", address, "--json") as server,
        bridge_client.connect(address, **spaces_of(Uneven)) as client,
    ):
        play_env(client, Uneven(), 3)
        client.start_episode().act([1])
        play_env(client, Uneven(), 2)
        client.start_episode()
        server.popen.send_signal(signal.SIGINT)
        assert server.wait() == 130
    result = json.loads(server.output.splitlines()[-1])
    (policy,) = result["policies"]
    assert 3 * policy["return_mean"] == sum(length_of(FIRST_SEED + k) for k in range(3))
    assert result["notes"] == ["It was cut short, after 3 of 100 seeds."]


def test_a_wrong_command_leaves_nothing(tmp_path, capsys):
    assert main(["evaluate", "nowhere.onnx", "-o", str(tmp_path / "new")]) == 2
    assert main(["evaluate", "random", "--set", "lr=1"]) == 2
    errors = capsys.readouterr().err
    assert "nothing at nowhere.onnx" in errors
    assert "expected options.KEY=VALUE" in errors
    assert list(tmp_path.iterdir()) == []
