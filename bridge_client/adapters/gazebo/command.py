"""`bridge-client gazebo`: starts Gazebo's process, and sees it to its end."""

import argparse
import contextlib
import json
import math
import os
import pickle
import signal
import subprocess
import tempfile
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bridge_client.adapters.arguments import number, whole_number
from bridge_client.adapters.gazebo import installation, process, workers
from bridge_client.adapters.gazebo.prepared_world import Launch
from bridge_client.adapters.gazebo.world_file.scene import Scene
from bridge_client.adapters.play import Play
from bridge_client.adapters.video import add_video_arguments
from bridge_client.errors import TaskError
from bridge_client.tasks.spec import Spec

_SCREEN = ("DISPLAY", "WAYLAND_DISPLAY")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("world", metavar="ROBOT|WORLD", help="a file in URDF, xacro or SDF")
    add("--task", metavar="FILE", help="a task in YAML (default: the world's <bridge:task>)")
    add(
        "--copies",
        type=whole_number(1),
        metavar="N",
        help="copies of the task in one Gazebo (default: the task's, or 1)",
    )
    add("--gui", action="store_true", help="show the world in Gazebo's window")
    add(
        "--real-time-factor",
        type=number(float, lambda value: 0 <= value < math.inf, "a number from 0,"),
        metavar="F",
        help="the pace; 0 is as fast as possible (default: 1 with --gui, otherwise 0)",
    )
    add_video_arguments(parser)
    add("--camera", metavar="NAME", help="the camera sensor to record (default: an overview)")


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    _check(arguments)
    world = Path(arguments.world)
    with tempfile.TemporaryDirectory(prefix="bridge-gazebo-") as scratch:
        folder = Path(scratch)
        python = installation.find_python()
        variables = installation.environment(python, world, folder)
        launch = Launch(
            arguments.world,
            read_spec(world, arguments.task, folder, variables),
            arguments.copies,
            arguments.real_time_factor,
            arguments.gui,
            arguments.video,
            arguments.camera,
            # The check expects a seed to give one episode, whichever copy plays it.
            None if play.check else play.seed or 0,
            play.options,
        )
        (folder / "launch.pickle").write_bytes(pickle.dumps((launch, play)))
        with _viewer(variables) if arguments.gui else contextlib.nullcontext():
            result = _supervise(python, folder, variables)
    if "interrupted" in result:
        if "summary" in result:
            # The client lived in Gazebo's process. This stands in for it, for the closing line.
            stand_in: Any = types.SimpleNamespace(summary=lambda: result["summary"])
            play.clients.append(stand_in)
        raise KeyboardInterrupt
    if "error" in result:
        raise TaskError(result["error"])
    return result["summary"]


def read_spec(world: Path, task: str | None, folder: Path, variables: Mapping[str, str]) -> Spec:
    """It also converts xacro and URDF into `folder`, for Gazebo's Python, which may lack xacro."""
    if task is None:
        return Spec(Scene(world, folder, variables).task())
    try:
        from bridge_client.tasks import task_file
    except ImportError as error:
        raise TaskError(
            f'--task needs the extra gazebo ({error}): pip install "rllib-bridge[gazebo]"'
        ) from None
    spec = task_file.read(Path(task))
    Scene(world, folder, variables, spec.section("gazebo"))
    return spec


def _check(arguments: argparse.Namespace) -> None:
    if arguments.camera is not None and arguments.video is None:
        raise TaskError("--camera chooses what --video records. Add --video FILE.")
    if arguments.gui and not any(os.environ.get(name) for name in _SCREEN):
        raise TaskError("--gui needs a screen, but DISPLAY is not set. --video FILE needs none.")


@contextlib.contextmanager
def _viewer(variables: dict[str, str]) -> Iterator[None]:
    try:
        # `gz` is a wrapper that starts the window as its child, so both get a group to be ended by.
        viewer = subprocess.Popen(["gz", "sim", "-g"], env=variables, start_new_session=True)
    except FileNotFoundError:
        raise TaskError("--gui needs the command `gz` on the PATH.") from None
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(viewer.pid, signal.SIGKILL)
        viewer.wait()


def _supervise(python: Path, folder: Path, variables: dict[str, str]) -> dict[str, Any]:
    """Gazebo has its own process, so that a crash can be reported and a hang can be ended."""
    # With no screen in sight, sensors render through EGL.
    variables = {name: value for name, value in variables.items() if name not in _SCREEN}
    parent_pipe, holder = os.pipe()
    command = [str(python), "-m", process.__name__, str(folder), str(parent_pipe)]
    handlers = {
        # Inherited, so that Ctrl-C during the child's imports prints no traceback.
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, signal.default_int_handler),
    }
    child = subprocess.Popen(command, env=variables, pass_fds=[parent_pipe])
    result: dict[str, Any] = {}
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        child.wait()
    except KeyboardInterrupt:
        result["interrupted"] = True
    finally:
        os.close(holder)
        os.close(parent_pipe)
        try:
            child.wait(process.GRACE_S)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            child.kill()
            child.wait()
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
    if (folder / "result.json").exists():
        return {**json.loads((folder / "result.json").read_text()), **result}
    return result or {"error": _describe_death(python, child.returncode)}


def _describe_death(python: Path, status: int) -> str:
    if status < 0:
        return workers.describe_death(status)
    return (
        f"{python} ended with status {status}; its message is above. It needs Gazebo's bindings, "
        "grpcio, protobuf, numpy and gymnasium."
    )
