"""A scripted controller balances CartPole, and logs what it does for others to learn from.

python -m sims.demonstrator --episodes 50
"""

import argparse

import gymnasium
import numpy as np

import bridge_client

# For the cart's position and speed, and the pole's angle and its rate.
GAINS = np.array([0.1, 0.3, 3.0, 1.0])


def control(observation: np.ndarray) -> int:
    return int(GAINS @ observation > 0)


def demonstrate(address: str | None, episodes: int, longest: int = 500) -> list[float]:
    """Returns each episode's return."""
    env, returns = gymnasium.make("CartPole-v1", max_episode_steps=longest), []
    spaces: dict = {"observation_space": env.observation_space, "action_space": env.action_space}
    with bridge_client.connect(address, name="demonstrator", **spaces) as client:
        for _ in range(episodes):
            with client.start_episode() as episode:
                observation, _ = env.reset(seed=episode.seed)
                reward, total, terminated, truncated = 0.0, 0.0, False, False
                while not (terminated or truncated):
                    action = control(observation)
                    episode.log_action(observation, action, reward)
                    observation, earned, terminated, truncated, _ = env.step(action)
                    reward = float(earned)
                    total += reward
                episode.end(observation, reward, terminated=terminated)
                returns.append(total)
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="default: BRIDGE_ADDRESS, then 127.0.0.1:9900")
    parser.add_argument("--episodes", type=int, default=50)
    arguments = parser.parse_args()
    earned = demonstrate(arguments.address, arguments.episodes)
    print(f"Logged {len(earned)} episodes. Mean return: {sum(earned) / max(len(earned), 1):.1f}")
