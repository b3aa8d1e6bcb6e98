"""What the task languages of the Gazebo and FMU adapters have in common."""
