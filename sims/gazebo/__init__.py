"""Gazebo worlds, their training configs, and the demo."""
