# Give it the robot: bridge-server --config sims/robots/panda/train.yaml \
#   --sim "bridge-client mujoco panda.urdf --task sims/robots/panda/task.yaml --copies 64"
algo: PPO
stop_steps: 200000

settings:
  gamma: 0.9
  lambda: 0.8
  lr: [[0, 0.001], [200000, 0.0001]]
