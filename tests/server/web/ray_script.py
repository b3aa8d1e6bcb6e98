"""CartPole through Ray's own PolicyClient: python -m tests.server.web.ray_script URL"""

import itertools
import sys

import gymnasium
import requests
from ray.rllib.env.policy_client import PolicyClient

SPACES = {
    "observation_space": str(gymnasium.make("CartPole-v1").observation_space),
    "action_space": "Discrete(2)",
}


def play(client, episodes):
    env = gymnasium.make("CartPole-v1")
    for seed in episodes:
        episode, (observation, _), over = client.start_episode(), env.reset(seed=seed), False
        while not over:
            observation, reward, fell, timed_out, info = env.step(
                client.get_action(episode, observation)
            )
            client.log_returns(episode, reward, info=info)
            over = fell or timed_out
        client.end_episode(episode, observation)


def direct_session():
    session = requests.Session()
    session.trust_env = False  # No proxy.
    return session


if __name__ == "__main__":
    play(PolicyClient(sys.argv[1], "remote", session=direct_session()), itertools.count())
