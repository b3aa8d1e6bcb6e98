# From the repository's root: bridge-server --config sims/gazebo/pusher_camera.yaml
algo: PPO
# Simulators in place of copies, since rendering is most of a step and copies do not share it.
sim: bridge-client gazebo sims/gazebo/pusher_camera.sdf
num_sims: 2
stop_steps: 300000

settings:
  train_batch_size: 2000
  minibatch_size: 250
  num_epochs: 4
  lr: 0.0003
  gamma: 0.98
  lambda: 0.95
  clip_param: 0.2
  use_kl_loss: false
  model:
    free_log_std: true
