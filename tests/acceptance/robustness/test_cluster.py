"""Two Ray nodes on a network of the test's own making, and several learners."""

import json
import secrets
import sys
import tempfile

import numpy as np
import pytest
import ray

from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.setup.live_settings import on_each_learner
from tests.support.chaos.network import Network, require_namespaces
from tests.support.harness import bench
from tests.support.processes import read_metrics

CARTPOLE = ["bridge-client", "gym", "CartPole-v1", "--num-envs", "8"]
DIAL = """
import socket, sys
with socket.socket() as probe:
    probe.settimeout(10)
    print("open" if probe.connect_ex((sys.argv[1], int(sys.argv[2]))) == 0 else "shut")
"""


def test_training_outlives_a_node(tmp_path, report):
    require_namespaces()
    token = {"BRIDGE_TOKEN": secrets.token_hex(16)}
    rays = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as scratch, Network() as network:
        head, node = network.add_machine(), network.add_machine()
        outsider = network.add_machine(only_ports="9900-9902")
        cluster, address = f"{head.host}:6379", f"{head.host}:9900"
        for machine, role in (
            (head, ["--head", "--include-dashboard=false", "--temp-dir", scratch]),
            (node, ["--address", cluster]),
        ):
            start = ["ray", "start", "--block", "--node-ip-address", machine.host, *role]
            start += ["--num-cpus", 2, "--object-store-memory", 100 * 2**20]
            environment = rays | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
            machine.start(*start, env=environment).wait_for_output("block forever")

        command = ["bridge-server", "--algo", "PPO", "--seed", 0, "--run-dir", tmp_path]
        command += ["--listen", "0.0.0.0:9900", "--ray-address", cluster, "--runners", 2]
        command += ["--runner-port", 9901, "--sim", " ".join(CARTPOLE)]
        server = head.start(*command, env=rays | token)
        for_hand = [outsider.start(*CARTPOLE, "--address", address, env=token) for _ in range(2)]

        def status_with(clients):
            asked = ["bridge-server", "status", "--json", "--address", "127.0.0.1:9900"]
            while True:
                goal = len(read_metrics(tmp_path)) + 3
                server.wait_until(lambda n=goal: len(read_metrics(tmp_path)) >= n, "progress")
                status = json.loads(head.run(*asked, env=token))
                if sum(own["steps"] > 0 for own in status["simulators"]) == clients:
                    return status
                assert goal < 100, server.output

        before = status_with(4)
        assert {own["node"] for own in before["runners"]} == {head.host, node.host}
        assert [own["clients"] for own in before["runners"]] == [2, 2]
        for machine, port, expected in (
            (outsider, 9900, "open"),
            (outsider, 6379, "shut"),
            (node, 6379, "open"),
        ):
            assert machine.run(sys.executable, "-c", DIAL, head.host, port).strip() == expected

        victims = node.kill()
        (lost,) = [own for own in before["runners"] if own["node"] == node.host]
        assert lost["pid"] in [victim.pid for victim in victims]
        server.wait_for_output(f"Runner {lost['index']} was lost")
        server.wait_until(
            lambda: server.output.count(f"Runner {lost['index']} is at") > 1, "another"
        )
        after = status_with(4)
        assert all(client.popen.poll() is None for client in for_hand)
        server.popen.terminate()
        assert server.wait() == 0, server.output

    returns = [
        f"{own['episode_return_mean']:.0f} at {own['env_steps']:,}" for own in (before, after)
    ]
    measured = f"mean return {returns[0]} steps before, {returns[1]} after"
    report("one of two nodes is killed", measured, "training goes on")
    assert [own["node"] for own in after["runners"]] == [head.host] * 2
    assert after["episode_return_mean"] > max(before["episode_return_mean"], 100)
    assert token["BRIDGE_TOKEN"] not in server.output


@pytest.mark.parametrize("algo", ["PPO", "IMPALA", "DQN"])
def test_two_learners_stay_equal_through_a_live_change_and_a_restore(algo, tmp_path, report):
    # These two are local, so that they travel to the learners by value.
    def weights_of(learner):
        parameters = learner.module["default_policy"].unwrapped().named_parameters()
        return {name: value.detach().numpy().copy() for name, value in parameters}

    def rate_of(learner):
        return learner.get_optimizer().param_groups[0]["lr"]

    def equal_weights():
        first, second = on_each_learner(trainer.algorithm, weights_of)
        np.testing.assert_equal(first, second)
        return first

    def differ(one, other):
        return any((one[name] != other[name]).any() for name in one)

    try:
        with bench(algo, {"num_learners": 2}) as run:
            trainer = run.trainer
            run.adapter("gym", "CartPole-v1", num_envs=4)
            run.train_until(lambda line: line["learner"])
            saved = equal_weights()
            trainer.save(tmp_path / "checkpoint")
            trainer.reset_config({"lr": 0.01})
            line = trainer.train()
            assert on_each_learner(trainer.algorithm, rate_of) == [0.01] * 2
            assert differ(equal_weights(), saved)
            trainer.load_state(read_checkpoint(tmp_path / "checkpoint"))
            np.testing.assert_equal(equal_weights(), saved)
            trainer.train()
            assert differ(equal_weights(), saved)
    finally:
        ray.shutdown()
    report(f"{algo} with two learners", f"equal after {line['env_steps']} steps", "equal weights")
