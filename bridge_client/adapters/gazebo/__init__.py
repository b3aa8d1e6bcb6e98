"""Gazebo worlds as tasks. `bridge-client gazebo WORLD.sdf` runs one; see docs/gazebo.md."""

from bridge_client.adapters.gazebo.simulation.world import World
from bridge_client.adapters.gazebo.tasks.task import Task

__all__ = ["Task", "World"]
