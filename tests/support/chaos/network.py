"""Machines made of network namespaces, behind a router that has no way out."""

import contextlib
import os
import subprocess

import psutil
import pytest

from tests.support.processes import Process, alive, run, wait_until

_HOLD = ("sh", "-c", "echo ready; exec sleep infinity")


def require_namespaces():
    probe = "unshare --map-root-user --net ip link add name a0 type veth peer name a1"
    if subprocess.run(f"{probe} && command -v nsenter", shell=True, capture_output=True).returncode:
        reason = "It needs unshare, nsenter and ip (util-linux, iproute2), and user namespaces."
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


class Machine:
    def __init__(self, stack, *unshare):
        self.host = None
        self._stack, self._processes = stack, []
        holder = stack.enter_context(Process(*unshare, *_HOLD))
        holder.wait_for_output("ready")
        self.pid = holder.popen.pid
        self.enter = ("nsenter", "--target", self.pid, "--user", "--net", "--preserve-credentials")
        self.run("ip", "link", "set", "lo", "up")

    def run(self, *command, **options):
        return run(*self.enter, *command, **options)

    def start(self, *command, **options):
        self._processes.append(self._stack.enter_context(Process(*self.enter, *command, **options)))
        return self._processes[-1]

    def kill(self):
        """Ends every process that was started here, and all of theirs, with no warning."""
        victims = [each for process in self._processes for each in process.tree()]
        for signal in (psutil.Process.suspend, psutil.Process.kill):
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    signal(victim)
        wait_until(lambda: not alive(victims), "the machine's end")
        return victims


class Network(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self._machines = 0
        self._router = Machine(self, "unshare", "--map-root-user", "--net")
        self._router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        return self

    def add_machine(self, only_ports=None):
        """With `only_ports`, as "FIRST-LAST", the router lets it dial nothing else."""
        self._machines += 1
        subnet, cable = f"10.77.{self._machines}", f"cable{self._machines}"
        machine = Machine(self, *self._router.enter, "unshare", "--net")
        machine.host = f"{subnet}.2"
        at_router = [
            f"link add name {cable} type veth peer name eth0 netns {machine.pid}",
            f"address add {subnet}.1/24 dev {cable}",
            f"link set {cable} up",
        ]
        if only_ports:
            at_router += [
                f"rule add pref 10 iif {cable} ipproto tcp dport {only_ports} lookup main",
                f"rule add pref 20 iif {cable} prohibit",
            ]
        at_machine = [
            f"address add {machine.host}/24 dev eth0",
            "link set eth0 up",
            f"route add 10.77.0.0/16 via {subnet}.1",
        ]
        for place, commands in ((self._router, at_router), (machine, at_machine)):
            for command in commands:
                place.run("ip", *command.split())
        return machine
