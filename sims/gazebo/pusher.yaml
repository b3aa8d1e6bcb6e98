# From the repository's root: bridge-server --config sims/gazebo/pusher.yaml
algo: PPO
sim: bridge-client gazebo sims/gazebo/pusher.sdf --copies 8
stop_steps: 96000

settings:
  train_batch_size: 2000
  minibatch_size: 250
  num_epochs: 8
  lr: 0.001
  gamma: 0.98
  lambda: 0.95
  clip_param: 0.2
  use_kl_loss: false
  model:
    fcnet_hiddens: [64, 64]
    vf_share_layers: false
    free_log_std: true
