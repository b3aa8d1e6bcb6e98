"""Reads and edits SDF. None of this needs Gazebo."""
