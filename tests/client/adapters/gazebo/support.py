"""Worlds for tests, and the real `bridge-client gazebo` playing them as a Gymnasium env."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pytest

from bridge_client.adapters.gazebo import installation
from bridge_client.errors import TaskError
from bridge_server import BridgeEnv
from tests.support.processes import ROOT, Process, read_metrics, run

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


def train(folder: Path, config: str, *flags: Any) -> list[dict[str, Any]]:
    """The metrics of a run of one of the examples."""
    words = ["--listen", "127.0.0.1:0", "--seed", 0, "--run-dir", folder, "--config", SIMS / config]
    run("bridge-server", *words, *flags)
    return read_metrics(folder)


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


_STEADY = """
import json
import numpy as np
from bridge_client.adapters.gazebo import Task

class Steady(Task):
    def __init__(self):
        self.episodes = []

    def reset(self, world):
        super().reset(world)
        self.episodes.append([])

    def act(self, world, action):
        {act}

    def observe(self, world):
        self.episodes[-1].append({{{readings}}})
        return [world.steps]

    def stats(self, world):
        if world.steps > 1:
            text = json.dumps([len(self.episodes), self.episodes[-1]], default=np.ndarray.tolist)
            with open({log!r}, "a") as log:
                print(text, file=log)
        return {{}}
"""


class Played(NamedTuple):
    output: str
    #: In the order of their ends, so by copy within each round. For each reading, all its steps.
    episodes: list[dict[str, np.ndarray]]
    numbers: list[int]  # of each episode in its Task's own count


def play_steadily(world: Path, act: str, readings: dict[str, str], copies=1, members="") -> Played:
    """Two episodes in each copy. `act` and the readings are Python, which may use `world`."""
    log = world.with_name("episodes.jsonl")
    entries = ", ".join(f"{name!r}: {source}" for name, source in readings.items())
    source = _STEADY.format(act=act, readings=entries, log=str(log))
    world.with_name("steady.py").write_text(f"{source}\n    {members}\n")
    end = "</bridge:task>"
    world.write_text(world.read_text().replace(end, f"<python>steady:Steady</python>{end}"))
    flags = ["--check", "--copies", copies, "--episodes", 2 * copies]
    with Process("bridge-client", "gazebo", world, *flags) as process:
        process.wait()
    lines = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    episodes = [{n: np.array([step[n] for step in steps]) for n in readings} for _, steps in lines]
    return Played(process.output, episodes, [number for number, _ in lines])


def write_world(folder: Path, task: str, content: str, *, horizon=20, tick_s=0.01) -> Path:
    (folder / "world.sdf").write_text(
        f"""<sdf version="1.11"><world name="test">
        <bridge:task><control_rate>10</control_rate><horizon>{horizon}</horizon>{task}</bridge:task>
        <physics name="default" type="dart"><max_step_size>{tick_s}</max_step_size></physics>
        {content}</world></sdf>"""
    )
    return folder / "world.sdf"


def slider(name: str, y: float, axis: str = "", more: str = "") -> str:
    """A cube of 1 kg and 0.4 m that slides along x on the joint `name`::rail."""
    return f"""<model name="{name}"><pose>0 {y} 1 0 0 0</pose>
      <link name="cube">
        <collision name="shell"><geometry><box><size>0.4 0.4 0.4</size></box></geometry></collision>
      </link>
      <joint name="rail" type="prismatic">
        <parent>world</parent><child>cube</child><axis><xyz>1 0 0</xyz>{axis}</axis>
      </joint>{more}</model>"""


def system(name: str, settings: str = "") -> str:
    """One of Gazebo's own plugins."""
    dashed = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in name)
    return (
        f'<plugin filename="gz-sim{dashed}-system" name="gz::sim::systems::{name}">'
        f"{settings}</plugin>"
    )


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
