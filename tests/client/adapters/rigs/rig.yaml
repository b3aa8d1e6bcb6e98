control_rate: 10
horizon: 20
gazebo: {tick: 0.002, base: fixed}
mujoco: {tick: 0.002, base: fixed}

default_pose: {spring: 0.5}
act:
  - {joint_force: rail, max: 10}
  - {pd: spring, kp: 50, kd: 10, scale: 0.25}
  - {pd: weak, kp: 1000, kd: 0.1, effort: 1, scale: 5}
  - {pd: stiff, kp: 400, kd: 40}
  - {joint_velocity: [hoist, pivot], max: 2}
  - {joint_position: servo, speed: 0.5, max: 1}
  - {force: bob, frame: bob, axes: y, max: 9}
  - {torque: disc, axes: z, max: 1}
  - {pd: knee, kp: 200, kd: 100, scale: 0.1}
  - {pd: latch, kp: 400, kd: 40}
randomize:
  - {mass: bob, scale: 2, add: 1}
  - {gains: spring, scale: 2}

observe:
  - {joint_position: [rail, spring, stiff, servo, echo, latch]}
  - {joint_velocity: [rail, weak, axle, spindle, pivot]}
  - {joint_position: pivot}
  - {joint_effort: [rail, spring, weak, hoist, axle]}
  - {position: tip}
  - {orientation: tip}
  - {gravity: tip}
  - {linear_velocity: tip, frame: tip}
  - {angular_velocity: tip, frame: tip}
  - {sensor: imu}
  - {contact: [shin, sole], touching: floor}
  - {contact_force: [shin, sole]}
  - {sensor: lidar, rays: 3}
