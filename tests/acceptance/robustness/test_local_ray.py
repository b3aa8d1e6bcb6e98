"""A Ray that the bridge starts, without the environment that keeps the other tests on loopback."""

import ipaddress
import sys

import psutil

from tests.support.processes import Process, alive, wait_until

PROGRAM = """
import os, signal
del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
from bridge_server import Trainer
import ray

settings = {"train_batch_size": 32, "num_epochs": 1, "num_learners": 2}
with Trainer("PPO", settings, listen="127.0.0.1:0", sim="bridge-client gym CartPole-v1") as trainer:
    print("Trained", trainer.train()["iteration"], flush=True)
    signal.pause()
"""


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_ray_and_its_learners_stay_on_loopback_and_end_with_a_killed_server():
    with Process(sys.executable, "-c", PROGRAM) as server:
        server.wait_until(lambda: "Trained 1" in server.output, "an iteration", 900)
        processes = alive(server.tree())
        ports = {
            (process.name(), *socket.laddr)
            for process in processes
            for socket in process.net_connections()
            if socket.status == psutil.CONN_LISTEN
        }
        server.popen.kill()
        try:
            wait_until(lambda: not alive(processes), "the end of Ray", 30)
        finally:
            for process in alive(processes):
                process.kill()
    assert {"raylet", "gcs_server"} < {name for name, _, _ in ports}
    assert [port for port in ports if not is_loopback(port[1])] == []
