# Population-based training of four PPO trials:
#   bridge-server tune --config sims/cartpole_pbt.yaml
algo: PPO
sim: bridge-client gym CartPole-v1 --num-envs 4
seed: 0
return_window: 10
stop_steps: 20_000
tune:
  scheduler: pbt
  samples: 4
  concurrency: 2
  interval_steps: 4000
  mutations:
    lr: {loguniform: [1e-5, 5e-3]}
    lambda: {uniform: [0.9, 1.0]}
    clip_param: {uniform: [0.1, 0.4]}
    num_sgd_iter: {integer: [2, 8]}
    sgd_minibatch_size: {integer: [128, 512]}
    train_batch_size: {integer: [500, 2000]}
