RCLPY := .rclpy
# A third party's build of ROS 2 Kilted, for tests and demos only. Users have their own ROS.
ROS_PACKAGES := "ros-rclpy[fastrtps]==9.1.2" \
	$(foreach name,geometry-msgs nav-msgs sensor-msgs std-msgs std-srvs trajectory-msgs,ros-$(name)==5.5.1)

.PHONY: ros demo-ros demo-ros-quadruped

ros: $(RCLPY)/.installed

$(RCLPY)/.installed: pyproject.toml constraints.txt sims/ros/ros.mk
	test -x $(RCLPY)/bin/python || $(PYTHON) -m venv $(RCLPY)
	$(RCLPY)/bin/python -m pip install --quiet -c constraints.txt $(ROS_PACKAGES) -e ".[mujoco,ros]"
	touch $@

demo-ros: setup ros
	$(RCLPY)/bin/python -m sims.ros.demo $(BIN)/bridge-server

demo-ros-quadruped: ros
	$(RCLPY)/bin/python -m sims.ros.quadruped_demo
