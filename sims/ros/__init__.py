"""Plants that speak only ROS 2, and demos that train and deploy on them."""
