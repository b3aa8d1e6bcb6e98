"""Expands xacro with ROS's own package, which needs no ROS but for finding other packages."""

import importlib
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from bridge_client.adapters.robot_files import packages, xml_tree
from bridge_client.errors import TaskError


def is_xacro(path: Path, root: Any) -> bool:
    # ROS 2's robots often keep macros in a file called .urdf.
    return path.suffix == ".xacro" or any(node.tag.startswith("xacro:") for node in root.iter())


def read(path: Path, arguments: Mapping[str, str]) -> xml_tree.Node:
    """The file's root, with its macros expanded if it has any."""
    root = xml_tree.read(path)
    if is_xacro(path, root):
        return xml_tree.parse(_expand(path, arguments), str(path), lines=False)
    return root


def _expand(path: Path, arguments: Mapping[str, str]) -> bytes:
    try:
        xacro = importlib.import_module("xacro")
    except ImportError:
        raise TaskError(
            f"{path} is xacro, which needs a package: {sys.executable} -m pip install xacro"
        ) from None
    # xacro asks this module of ROS for each $(find NAME).
    index = types.SimpleNamespace(
        get_package_share_directory=lambda name: str(packages.find(name, path))
    )
    modules = {"ament_index_python": index, "ament_index_python.packages": index}
    try:
        with mock.patch.dict(sys.modules, modules):
            return xacro.process_file(str(path), mappings=dict(arguments)).toxml("utf-8")
    except Exception as error:  # a macro runs Python, and may raise anything
        raise TaskError(f"{path}: xacro: {error}") from None
