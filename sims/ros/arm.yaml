# Hold an arm at an angle, against gravity, with the torque of its motor.
control_rate: 25
horizon: 50

act:
  - {joint_force: shoulder, max: 2}

set_point:
  target: [-1, 1]

observe:
  - {joint_position: shoulder, from: target}
  - {joint_velocity: shoulder}
  - target

reward:
  - {joint_position: shoulder, target: target, shape: abs, weight: -1}

success:
  - {name: angle_error, joint_position: shoulder, target: target, over: episode, after: 25, below: 0.1}

ros:
  reset: {service: reset}
  set_point:
    target: {topic: target}
