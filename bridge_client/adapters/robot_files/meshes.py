"""Finds the meshes that a URDF names."""

import sys
from pathlib import Path
from typing import Any

from bridge_client.adapters.robot_files import packages, xml_tree
from bridge_client.errors import TaskError


def locate(robot: xml_tree.Node, path: Path) -> None:
    """Gives each its absolute path. A visual whose mesh is missing is left out, with a note."""
    shapes = [(link, node) for link in robot.findall("link") for node in link]
    for link, holder in shapes:
        meshes: list[Any] = holder.findall("geometry/mesh[@filename]")
        for mesh in meshes:
            try:
                mesh.set("filename", str(_mesh_file(mesh, path)))
            except TaskError as error:
                if holder.tag == "collision":
                    raise
                link.remove(holder)  # A simulator would refuse the robot.
                print(f"{error} Cameras and lidars will not see the mesh.", file=sys.stderr)


def _mesh_file(mesh: xml_tree.Node, path: Path) -> Path:
    uri = mesh.attrib["filename"]
    if not (file := packages.locate(uri, path)).is_file():
        raise mesh.error(f'cannot find "{uri}" at {file}.')
    return file
