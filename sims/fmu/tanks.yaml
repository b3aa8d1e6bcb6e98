# From the repository's root, after `make fmu`: bridge-server --config sims/fmu/tanks.yaml
algo: PPO
sim: bridge-client fmu sims/fmu/Tanks.fmu --task sims/fmu/tanks_task.yaml --num-envs 16
stop_steps: 40000

settings:
  train_batch_size: 2000
  minibatch_size: 250
  num_epochs: 8
  lr: 0.001
  gamma: 0.9
  lambda: 0.9
  model:
    fcnet_hiddens: [64, 64]
    free_log_std: true
