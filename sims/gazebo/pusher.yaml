# From the repository's root: bridge-server --config sims/gazebo/pusher.yaml
algo: PPO
sim: bridge-client gazebo sims/gazebo/pusher.sdf --copies 4
num_sims: 2
stop_steps: 70000

settings:
  train_batch_size: 1000
  minibatch_size: 250
  num_epochs: 10
  lr: [[0, 0.0025], [70000, 0.0003]]
  gamma: 0.97
  lambda: 0.9
  clip_param: 0.2
  use_kl_loss: false
  model:
    fcnet_hiddens: [64, 64]
    vf_share_layers: false
    free_log_std: true
