"""`bridge-client ros`: a task on a live ROS 2 system. Only `node` imports rclpy."""
