"""Tasks in Gazebo. `bridge-client gazebo WORLD` runs one; see docs/gazebo.md."""

from bridge_client.adapters.gazebo.task_class.task import Task
from bridge_client.adapters.gazebo.task_class.world import World

__all__ = ["Task", "World"]
