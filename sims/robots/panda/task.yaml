# Bring the hand of a Franka Panda to a point, and hold it there.
# The robot is franka_panda/panda.urdf, from the package pybullet_data.
control_rate: 10
horizon: 40
mujoco: {base: fixed, tick: 0.01}
gazebo: {base: fixed, tick: 0.01}

default_pose: {panda_joint2: -0.3, panda_joint4: -2.2, panda_joint6: 1.9, panda_joint7: 0.8}

act:
  - {joint_velocity: "panda_joint?", max: 1}

set_point:
  x: [0.3, 0.65]
  y: [-0.35, 0.35]
  z: [0.15, 0.6]

observe:
  - {joint_position: "panda_joint?", from: default}
  - {position: panda_grasptarget, target: [x, y, z]}

reset:
  - {joint: "panda_joint?", offset: [-0.2, 0.2]}

reward:
  - {name: near, position: panda_grasptarget, target: [x, y, z], shape: abs, weight: -2}
  - {name: there, position: panda_grasptarget, target: [x, y, z], shape: exp, width: 0.1}
  - {name: calm, action: square, weight: -0.02}

success:
  - {name: distance, position: panda_grasptarget, target: [x, y, z],
     over: episode, after: 30, below: 0.03}
