"""What both demos need: processes in one namespace, and a node that watches the plant."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rclpy

from sims.ros import isolation

ROOT = Path(__file__).parents[2]


class Bench:
    def __init__(self) -> None:
        os.environ.update(isolation.variables())
        rclpy.init()
        self._namespace = isolation.namespace()
        self.node = rclpy.create_node("judge", namespace=self._namespace)

    def plant(self, name: str) -> contextlib.AbstractContextManager[subprocess.Popen]:
        return self._ros_process(f"sims.ros.{name}_plant")

    def client(self, *flags: object) -> contextlib.AbstractContextManager[subprocess.Popen]:
        return self._ros_process("bridge_client", "ros", *flags)

    def spin(self, until: Callable[[], Any], patience_s: float = 60.0) -> None:
        deadline = time.monotonic() + patience_s
        while not until():
            if time.monotonic() > deadline:
                sys.exit(f"The demo has waited {patience_s:g} s in vain.")
            rclpy.spin_once(self.node, timeout_sec=0.02)

    def _ros_process(self, *words: object) -> contextlib.AbstractContextManager[subprocess.Popen]:
        return process(sys.executable, "-m", *words, "--ros-args", "-r", f"__ns:={self._namespace}")


@contextlib.contextmanager
def process(*words: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, words)), cwd=ROOT) as running:
        try:
            yield running
        finally:
            running.terminate()
