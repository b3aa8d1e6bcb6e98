# Follow a commanded velocity, with only the senses that a real robot has.
control_rate: 50
horizon: 400
mujoco: {tick: 0.005}
gazebo: {tick: 0.005}

default_pose: {"*_hip_joint": 0, "*_thigh_joint": 0.85, "*_calf_joint": -1.45}

act:
  - {pd: "*_joint", kp: 40, kd: 1, scale: 0.25, max: 3}

set_point:
  vx: {value: [-1, 1], every: 200}
  vy: {value: [-0.5, 0.5], every: 200}
  yaw_rate: {value: [-1, 1], every: 200}

observe:
  # An IMU, the operator's command, the encoders, and what the policy did last.
  - {angular_velocity: trunk, frame: trunk, noise: 0.2}
  - {gravity: trunk, noise: 0.05}
  - {variable: [vx, vy, yaw_rate]}
  - {joint_position: "*_joint", from: default, noise: 0.01}
  - {joint_velocity: "*_joint", noise: 1}
  - {action: last}
  # Only the value function sees these, and only in training.
  - {linear_velocity: trunk, frame: trunk, for: critic}
  - {position: trunk, axes: z, for: critic}
  - {contact: "*_foot", for: critic}

reset:
  - {model: robot, z: 0.36}
  - {joint: "*_joint", offset: [-0.1, 0.1]}

randomize:
  - {mass: trunk, add: [-1, 1.5]}
  - {friction: "*_foot", value: [0.5, 1.25]}
  - {gains: "*_joint", scale: [0.85, 1.15]}

push:
  - {body: trunk, every: [100, 200], x: [-0.4, 0.4], y: [-0.4, 0.4]}

# In a trot, each front leg does what the rear leg across from it does.
quantity:
  rear_feet: {contact: [RR_foot, RL_foot]}
  rear_legs: {joint_position: [RR_thigh_joint, RR_calf_joint, RL_thigh_joint, RL_calf_joint]}

reward:
  - {name: speed, linear_velocity: trunk, frame: trunk, axes: [x, y], target: [vx, vy],
     shape: exp, width: 0.5, weight: 2}
  - {name: turn, angular_velocity: trunk, frame: trunk, axes: z, target: yaw_rate,
     shape: exp, width: 0.5, weight: 0.75}
  - {constant: 0.75}
  - {name: steady, linear_velocity: trunk, frame: trunk, axes: z, shape: square, weight: -1}
  - {name: steady, angular_velocity: trunk, frame: trunk, axes: [x, y], shape: square, weight: -0.05}
  - {name: posture, gravity: trunk, axes: [x, y], shape: square, weight: -5}
  - {name: posture, position: trunk, axes: z, target: 0.3, shape: square, weight: -20}
  - {name: posture, joint_position: "*_joint", target: default, shape: square, weight: -0.1}
  - {name: trot, contact: [FL_foot, FR_foot], target: rear_feet, shape: abs, weight: -0.2}
  - {name: trot, joint_position: [FL_thigh_joint, FL_calf_joint, FR_thigh_joint, FR_calf_joint],
     target: rear_legs, shape: square, weight: -0.5}
  - {name: stride, air_time: "*_foot", target: 0.2, while: [vx, vy, yaw_rate], weight: 5}
  - {name: smooth, action_rate: square, weight: -0.01}
reward_floor: 0
reward_scale: 0.1

failure:
  - {tilt: trunk, above: 1}
  - {position: trunk, axes: z, below: 0.16, for: training}

success:
  - {name: speed_error, linear_velocity: trunk, frame: trunk, axes: [x, y], target: [vx, vy],
     over: episode, after: 50, below: 0.25}
  - {name: turn_error, angular_velocity: trunk, frame: trunk, axes: z, target: yaw_rate,
     over: episode, after: 50, below: 0.3}
