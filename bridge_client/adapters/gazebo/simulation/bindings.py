"""Imports Gazebo's Python bindings, whose names carry a number before the Jetty release."""

import functools
import importlib
import importlib.util
import os
from dataclasses import dataclass
from typing import Any
from unittest import mock

from bridge_client.errors import TaskError

# The suffixes of gz.sim, gz.math and sdformat.
_RELEASES = {"Jetty": ("", "", ""), "Harmonic": ("8", "7", "14")}


@dataclass(frozen=True)
class Bindings:
    sim: Any
    math: Any
    transport: Any  # None where it is not installed
    # Harmonic cannot reset a world from Python, and freezes a body whose velocity is set.
    resets_in_place: bool


def message_class(name: str) -> Any:
    return getattr(sensor_module(f"gz.msgs.{name.lower()}_pb2"), name)


def sensor_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise TaskError(
            f"sensors and --video need the Python module {name} ({error}). "
            "`make gazebo` installs a Gazebo that has it."
        ) from None


@functools.cache
def start_discovery() -> object:
    """Gazebo runs no world until its process has listened for others for two seconds.

    This starts those seconds, and keeps what listens. It leaves threads: fork before it.
    """
    gz = load()
    if gz.transport is not None:
        return gz.transport.Node()
    # An empty world does as well, in a partition where no window finds it.
    with mock.patch.dict(os.environ, GZ_PARTITION=f"bridge-idle-{os.getpid()}"):
        return gz.sim.Server(gz.sim.ServerConfig())


def installed_release() -> str | None:
    """The release whose bindings this Python has, found without loading them."""
    if importlib.util.find_spec("gz") is not None:
        for release, suffixes in _RELEASES.items():
            if importlib.util.find_spec(f"gz.sim{suffixes[0]}") is not None:
                return release
    return None


@functools.cache
def load() -> Bindings:
    release = installed_release()
    if release is None:
        raise TaskError(f"this Python has no bindings of Gazebo {' or '.join(_RELEASES)}.")
    sim, math, sdformat = _RELEASES[release]
    # gz.sim returns types of these two modules, and fails unless they are loaded.
    math_module = importlib.import_module(f"gz.math{math}")
    importlib.import_module(f"sdformat{sdformat}")
    sim_module = importlib.import_module(f"gz.sim{sim}")
    has_transport = importlib.util.find_spec("gz.transport") is not None
    transport = importlib.import_module("gz.transport") if has_transport else None
    return Bindings(sim_module, math_module, transport, release != "Harmonic")
