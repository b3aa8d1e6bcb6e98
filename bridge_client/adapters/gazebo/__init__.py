"""Gazebo worlds as tasks. `bridge-client gazebo WORLD.sdf` runs one; see docs/gazebo.md."""

from bridge_client.adapters.gazebo.task import Task
from bridge_client.adapters.gazebo.world import World

__all__ = ["Task", "World"]
