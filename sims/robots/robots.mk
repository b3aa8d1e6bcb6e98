.PHONY: demo-quadruped bench bench-mujoco

# Gazebo's environment also has the ffmpeg that writes the film.
demo-quadruped: setup gazebo
	PATH="$$PATH:$(CURDIR)/$(GAZEBO)/bin" $(BIN)/python -m sims.robots.demo

bench: bench-mujoco

bench-mujoco: setup
	$(BIN)/python -m benchmarks.mujoco_speed
