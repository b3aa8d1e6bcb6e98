# From the repository's root: bridge-server --config sims/robots/quadruped/train.yaml
algo: PPO
sim: >-
  bridge-client mujoco sims/robots/quadruped/robot.urdf
  --task sims/robots/quadruped/task.yaml --copies 192
stop_steps: 2000000

settings:
  train_batch_size: 4608
  minibatch_size: 1152
  num_epochs: 5
  lr: [[0, 0.001], [2000000, 0.0001]]
  gamma: 0.97
  lambda: 0.9
  entropy_coeff: 0.003
  grad_clip: 1
  max_kl: 0.04
  # The task scales the action, so the policy's first spread is 1 and not the whole range.
  normalize_actions: false
  model:
    fcnet_hiddens: [128, 128]
    fcnet_activation: elu
    initial_std: 1
