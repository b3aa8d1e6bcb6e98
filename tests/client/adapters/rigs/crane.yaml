control_rate: 10
horizon: 20
gazebo: {tick: 0.002}
mujoco: {tick: 0.002}

reset:
  - {model: ball, x: [3, 6.2], y: [-1, 1], avoid: fence, clearance: 0.3}
act:
  - {joint_velocity: lift, max: 1}
  - {attach: crate, to: hook, within: 0.25}
observe:
  - {position: crate, axes: z}
  - {joint_effort: lift}
  - {position: ball, axes: x}
