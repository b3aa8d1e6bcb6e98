"""What the tests of bridge-server's commands share."""

import ipaddress

import psutil

CARTPOLE = ["bridge-client", "gym", "CartPole-v1", "--num-envs", "8"]


def assert_only_loopback(processes):
    sockets = [each for process in processes for each in process.net_connections("inet")]
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    for each in sockets:
        for end in filter(None, (each.laddr, each.raddr)):
            host = ipaddress.ip_address(end.ip.removeprefix("::ffff:"))
            assert host.is_loopback, each


def assert_calm(output):
    for noise in ("Deprecat", "deprecat", "Warning", "WARNING", "INFO", "Traceback", "\x1b"):
        assert noise not in output, output
