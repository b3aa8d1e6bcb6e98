# From the repository's root: bridge-server --config sims/gazebo/cartpole.yaml
algo: PPO
sim: bridge-client gazebo sims/gazebo/cartpole.sdf --copies 16
stop_return: 475
stop_steps: 300000

settings:
  train_batch_size: 2000
  minibatch_size: 250
  num_epochs: 8
  lr: 0.001
  gamma: 0.98
  lambda: 0.95
  model:
    fcnet_hiddens: [64, 64]
    free_log_std: true
