"""The running Gazebo: its server, bodies, motors and sensors."""
