"""Finds a Python with Gazebo's bindings, and the environment variables that it needs."""

import os
import shutil
import sys
import uuid
from pathlib import Path

import bridge_client
from bridge_client.adapters.gazebo.simulation import bindings
from bridge_client.adapters.gazebo.world_file.scene import resource_paths
from bridge_client.errors import TaskError

SETTING = "BRIDGE_GAZEBO_PYTHON"


def find_python() -> Path:
    if chosen := os.environ.get(SETTING):
        found = shutil.which(chosen)
        if found is None:
            raise TaskError(f'{SETTING}: "{chosen}" is not a program. Name a Python interpreter.')
        return Path(found).absolute()
    if bindings.installed_release() is not None:
        return Path(sys.executable)
    # Beside the virtual environment too, so that the command works from any folder.
    for folder in (Path.cwd(), Path(sys.prefix).parent):
        if (python := folder / ".gazebo" / "bin" / "python").exists():
            return python
    raise TaskError(
        "Gazebo's Python bindings were not found. Run `make gazebo` in a clone of rllib-bridge, "
        f"or set {SETTING} to a Python that can import gz.sim."
    )


def new_partition() -> str:
    """Simulators in one partition would hear each other's sensors and commands."""
    return f"bridge-{uuid.uuid4().hex}"


def environment(python: Path, world_file: Path, folder: Path) -> dict[str, str]:
    """The variables for Gazebo's process. `folder` is its scratch space."""
    variables = dict(os.environ)

    def prepend(name: str, *paths: Path) -> None:
        variables[name] = os.pathsep.join(filter(None, [*map(str, paths), variables.get(name)]))

    # That Python gets this very client, and none of the packages that lie beside it.
    (folder / "path").mkdir()
    (folder / "path" / "bridge_client").symlink_to(Path(bridge_client.__file__).parent)
    prepend("PYTHONPATH", folder / "path")
    prepend("PATH", python.parent)
    variables["GZ_SIM_RESOURCE_PATH"] = os.pathsep.join(map(str, resource_paths(world_file)))
    variables["GZ_PARTITION"] = new_partition()
    variables.setdefault("GZ_IP", "127.0.0.1")
    variables["GZ_TRANSPORT_IMPLEMENTATION"] = "zeromq"  # contact sensors rely on its ordering
    variables.setdefault("MALLOC_ARENA_MAX", "256")  # so that a new thread gets a new heap
    # What `conda activate` would set.
    prefix = python.parent.parent
    for name, path in (("OGRE_RESOURCE_PATH", "OGRE"), ("OGRE2_RESOURCE_PATH", "OGRE-Next")):
        if (prefix / "conda-meta").is_dir() and (prefix / "lib" / path).is_dir():
            variables[name] = str(prefix / "lib" / path)
    return variables
