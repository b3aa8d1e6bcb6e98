"""Worlds for tests, and the real `bridge-client gazebo` playing them as a Gymnasium env."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pytest

from bridge_client.adapters.gazebo import installation
from bridge_client.errors import TaskError
from bridge_server import BridgeEnv
from tests.support.processes import ROOT

SIMS = ROOT / "sims" / "gazebo"
LAB = Path(__file__).parent / "worlds" / "lab.sdf"
PACE = "<control_rate>10</control_rate><horizon>50</horizon>"
RAIL = '<observe joint_position="rail"/><act joint_velocity="rail" max="10"/>'


def require_gazebo() -> None:
    try:
        installation.find_python()
    except TaskError as missing:
        if os.environ.get("CI") == "true":
            pytest.fail(str(missing))
        pytest.skip(str(missing))


def lab(folder: Path, task: str, *, pace: str = PACE, python: str | None = None) -> Path:
    """The lab world with this task. `python` is the source of a class called Custom."""
    if python is not None:
        header = "import numpy as np\nfrom gymnasium import spaces\n"
        header += "from bridge_client.adapters.gazebo import Task\n"
        (folder / "custom.py").write_text(header + python)
        task += "<python>custom:Custom</python>"
    text = LAB.read_text().replace("<bridge:task/>", f"<bridge:task>{pace}{task}</bridge:task>")
    (folder / "lab.sdf").write_text(text)
    return folder / "lab.sdf"


def edited(folder: Path, name: str, *changes: tuple[str, str]) -> Path:
    """One of the example worlds, with some text replaced."""
    text = (SIMS / name).read_text().replace("<uri>models/", f"<uri>{SIMS}/models/")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / name).write_text(text)
    return folder / name


def open_env(world: Path, kind: Any = BridgeEnv) -> Any:
    return kind({"listen": "127.0.0.1:0", "sim": ["bridge-client", "gazebo", str(world)]})


def step(env: Any, *action: float) -> Any:
    return env.step(np.array(action, np.float32))


def record(env: Any, seed: int, steps: int) -> bytes:
    """Every observation and reward of an episode whose actions follow from its seed."""
    random, space = np.random.default_rng(seed), env.action_space
    values = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        # Mostly forwards, so that the pusher meets the box.
        action = random.uniform(0.3 * space.low, space.high)
        observation, reward, terminated, truncated, _ = step(env, *action)
        values += [observation, np.float64(reward)]
        if terminated or truncated:
            break
    leaves = (leaf for v in values for leaf in (v.values() if isinstance(v, dict) else [v]))
    return b"".join(leaf.tobytes() for leaf in leaves)


def gazebo_process(parent: psutil.Process, world: Path) -> psutil.Process:
    """The process below `parent` that holds this world's Gazebo."""
    (found,) = [
        process
        for process in parent.children(recursive=True)
        if process.status() != psutil.STATUS_ZOMBIE
        and "bridge_client.adapters.gazebo.process" in process.cmdline()
        and str(world) in process.parent().cmdline()
    ]
    return found


def connections(process: psutil.Process, address: str) -> set[int]:
    """The local ports of the process's connections to a server."""
    port = int(address.rpartition(":")[2])
    return {c.laddr.port for c in process.net_connections() if c.raddr and c.raddr.port == port}
