"""Reads the files that describe robots, for any simulator: XML, xacro and ROS packages."""
