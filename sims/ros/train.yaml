# bridge-server --config sims/ros/train.yaml
algo: CrossQ
stop_steps: 4500
