algo: PPO
checkpoint_seconds: 60
return_window: 100
stop_steps: 1000
listen: 127.0.0.1:9900
sim: "python 'v\xE9lo sim.py' --at 12:30"
num_sims: 1
insecure: false
max_message_bytes: 67108864
max_space_depth: 16
max_space_leaves: 256
max_open_episodes: 4096
max_clients: 1024
record: false
runners: 0
settings:
  lr: 1.0e-05
  grad_clip: null
  vf_clip_param: .inf
  options.x: ["no", "010", 100000.0]
tune: {"search": {"gamma": {"uniform": [1e-05, 1]}}}
