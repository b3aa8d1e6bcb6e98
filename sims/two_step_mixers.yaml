# Which mixer wins the two-step game? From the project's root:
#   bridge-server tune --config sims/two_step_mixers.yaml
algo: QMIX
sim: bridge-client pettingzoo sims.two_step:parallel_env --num-envs 32
seed: 0
stop_steps: 8000
settings:
  # Acting at random throughout, as in the paper, makes all training returns alike.
  # The trials are therefore ranked by greedy episodes.
  epsilon: 1.0
  evaluation_interval: 5
  evaluation_duration: 32
tune:
  search:
    mixer: {grid: [none, vdn, qmix]}
