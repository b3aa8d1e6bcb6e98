"""Finds a ROS package's folder from the place of a file that names it, with no ROS installed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bridge_client.adapters.robot_files import xml_tree
from bridge_client.errors import TaskError

_SETTINGS = ("AMENT_PREFIX_PATH", "ROS_PACKAGE_PATH", "GZ_SIM_RESOURCE_PATH")
_FIND = re.compile(r"\$\(find +(\S+?) *\)")
_LEVELS_SEARCHED = 4  # from a robot's own folder up to its workspace's src


def find(name: str, file: Path) -> Path:
    """The package around `file`, else one of a sourced ROS, else one near `file`."""
    for folder in _candidates(name, file.resolve()):
        if os.path.isdir(folder):
            return folder
    raise TaskError(
        f'{file}: cannot find the package "{name}" around this file. '
        "Put it beside this file's package, or add its folder to ROS_PACKAGE_PATH."
    )


def locate(uri: str, file: Path) -> Path:
    """The path that a `package://`, `model://` or `file://` URI or a plain path stands for."""
    # A URDF with no macros is not expanded, though ROS's launch files run it through xacro.
    uri = _FIND.sub(lambda match: str(find(match[1], file)), uri)
    scheme, _, rest = uri.strip().rpartition("://")
    if scheme not in ("package", "model"):
        return file.resolve().parent / rest
    name, _, inside = rest.partition("/")
    return find(name, file) / inside


def _candidates(name: str, file: Path) -> Iterator[Path]:
    yield from (folder for folder in file.parents if _declared_name(folder) == name)
    # pybullet's robots write package://meshes for the folder beside them.
    yield file.parent / name
    yield from (folder for folder in file.parents if folder.name == name)
    for setting in _SETTINGS:
        for entry in filter(None, os.environ.get(setting, "").split(os.pathsep)):
            yield from (Path(entry) / "share" / name, Path(entry) / name)
            if Path(entry).name == name:
                yield Path(entry)
    for folder in list(file.parents)[:_LEVELS_SEARCHED]:
        yield folder / name
        # A clone's folder need not have its package's name, and may hold several packages.
        for pattern in ("*/package.xml", f"*/{name}/package.xml"):
            found = (manifest.parent for manifest in sorted(folder.glob(pattern)))
            yield from (package for package in found if _declared_name(package) == name)


def _declared_name(folder: Path) -> str | None:
    try:
        return xml_tree.read(folder / "package.xml").findtext("name", "").strip()
    except TaskError:
        return None
