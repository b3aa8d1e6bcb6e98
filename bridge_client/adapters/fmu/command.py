"""`bridge-client fmu`."""

import argparse
import contextlib
import importlib.util
from pathlib import Path
from typing import Any

from bridge_client.adapters.arguments import add_num_envs
from bridge_client.adapters.fmu.interrupts import interrupts
from bridge_client.adapters.gym import play_envs
from bridge_client.adapters.play import Play
from bridge_client.errors import BridgeError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("unit", metavar="MODEL.fmu", type=Path, help="a unit of FMI 2 or FMI 3")
    add("--task", metavar="FILE", type=Path, required=True, help="the task, in YAML")
    add_num_envs(parser)


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    if not all(map(importlib.util.find_spec, ("fmpy", "charset_normalizer", "ruamel"))):
        raise BridgeError(
            "This command needs the fmu extra, rllib-bridge[fmu]. "
            'In a clone of the project, run: pip install ".[fmu]"'
        )
    from bridge_client.adapters.fmu.env import UnitEnv
    from bridge_client.adapters.fmu.messages import prints_to_stderr
    from bridge_client.adapters.fmu.model import Model
    from bridge_client.adapters.fmu.probe import Probe
    from bridge_client.adapters.fmu.task import Task

    with (
        interrupts.handled(),
        prints_to_stderr(),
        contextlib.closing(Model(arguments.unit)) as model,
    ):
        task = Task(arguments.task, model)
        probe = Probe(model, task, copies := arguments.num_envs)
        return play_envs(lambda: UnitEnv(model, task, probe, strict=play.check), copies, play)
