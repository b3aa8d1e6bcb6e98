control_rate: 10
horizon: 10
gazebo: {tick: 0.002}
mujoco: {tick: 0.002}

option: {height: 0.05, yaw: 0, kick: 0}
reset:
  - {model: robot, x: 1, y: 2, z: $height, yaw: $yaw}
randomize:
  - {friction: brick, value: 0.5}
  - {mass: brick, add: 1}
push:
  - {body: brick, every: 3, y: $kick}
act:
  - {force: brick, axes: x, max: 30}
observe:
  - {position: robot}
  - {orientation: robot}
  - {linear_velocity: brick}
  - {contact: brick}
  - {contact_force: brick}
