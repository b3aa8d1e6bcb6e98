"""`bridge-client fmu`."""

import argparse
import contextlib
import importlib.util
from pathlib import Path
from typing import Any

from bridge_client.adapters.arguments import add_num_envs
from bridge_client.adapters.fmu.interrupts import interrupts
from bridge_client.adapters.play import Play
from bridge_client.adapters.task_copies import play_task
from bridge_client.errors import BridgeError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("unit", metavar="MODEL.fmu", type=Path, help="a unit of FMI 2 or FMI 3")
    add("--task", metavar="FILE", type=Path, required=True, help="the task, in YAML")
    add_num_envs(parser)
    parser.set_defaults(num_envs=None)  # the task's copies, which are 1 by default


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    if not all(map(importlib.util.find_spec, ("fmpy", "charset_normalizer", "ruamel"))):
        raise BridgeError(
            "This command needs the fmu extra, rllib-bridge[fmu]. "
            'In a clone of the project, run: pip install ".[fmu]"'
        )
    from bridge_client.adapters.fmu.env import open_env
    from bridge_client.adapters.fmu.messages import prints_to_stderr
    from bridge_client.adapters.fmu.model import Model
    from bridge_client.tasks import task_file

    with (
        interrupts.handled(),
        prints_to_stderr(),
        contextlib.closing(Model(arguments.unit)) as model,
    ):
        spec = task_file.read(arguments.task)
        with open_env(model, spec, arguments.num_envs or spec.copies, strict=play.check) as env:
            return play_task(env, play)
