"""`bridge-client mujoco`."""

import argparse
import contextlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from bridge_client.adapters.arguments import whole_number
from bridge_client.adapters.play import Play
from bridge_client.adapters.video import add_video_arguments
from bridge_client.errors import BridgeError, TaskError

_VIDEO_HEIGHT, _VIDEO_WIDTH = 360, 640
# With fewer, waking a thread costs more than it saves.
_COPIES_PER_THREAD = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, whole_number(1)
    add("world", metavar="ROBOT|WORLD", type=Path, help="a file of URDF, xacro or MJCF")
    add("--task", metavar="FILE", type=Path, required=True, help="the task, in YAML")
    add("--copies", type=count, metavar="N", help="default: the task's `copies`, or 1")
    add("--threads", type=count, metavar="N", help="for the physics (default: up to one a core)")
    add("--gui", action="store_true", help="show the first copy in a window, in real time")
    add_video_arguments(parser)
    add("--camera", metavar="NAME", help="the camera to record (default: an overview)")


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    if not all(map(importlib.util.find_spec, ("mujoco", "charset_normalizer", "ruamel"))):
        raise BridgeError(
            "This command needs Python 3.11 and the mujoco extra, rllib-bridge[mujoco]. "
            'In a clone of the project, run: pip install ".[mujoco]"'
        )
    if importlib.util.find_spec("mujoco.batch") is None:
        raise BridgeError('This command needs MuJoCo 4.2. Run: pip install "mujoco>=4.2"')
    from bridge_client.adapters.mujoco import pictures, settings
    from bridge_client.adapters.mujoco.backend import MujocoBackend
    from bridge_client.adapters.task_copies import play_task
    from bridge_client.tasks import task_file
    from bridge_client.tasks.env import TaskEnv

    if arguments.camera is not None and arguments.video is None:
        raise TaskError("--camera chooses what --video records. Add --video FILE.")
    if arguments.gui and not pictures.has_screen():
        raise TaskError("--gui needs a screen, but DISPLAY is not set. --video FILE needs none.")
    spec = task_file.read(arguments.task)
    count = arguments.copies or spec.copies
    threads = arguments.threads or max(1, min(_cores(), count // _COPIES_PER_THREAD))
    with contextlib.ExitStack() as stack:
        backend = MujocoBackend(arguments.world, settings.read(spec), count, threads)
        stack.callback(backend.close)
        env, simulation = TaskEnv(spec, backend), backend.simulation
        if arguments.gui:
            from bridge_client.adapters.mujoco.window import shown

            stack.enter_context(shown(simulation))
        if arguments.video is None:
            return play_task(env, play)
        if (name := arguments.camera) is not None:
            name = simulation.parts.find("camera", name, simulation.parts.cameras).name
        camera = pictures.Camera(pictures.Display(simulation), name, _VIDEO_HEIGHT, _VIDEO_WIDTH)
        stack.callback(camera.close)
        return play_task(env, play, lambda: camera.colours(0))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
