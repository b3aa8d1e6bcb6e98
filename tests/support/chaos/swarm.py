"""Many clients in one process, each on a thread: python -m tests.support.chaos.swarm --help"""

import argparse
import math
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
from gymnasium import spaces

import bridge_client


def observation_space(side):
    if side:
        return spaces.Box(0, 255, (side, side, 3), np.uint8)
    return spaces.Box(-1, 1, (4,), np.float32)


def play(options, seed):
    """Plays until the run is over, as a new client after every `visit` messages."""
    space = observation_space(options.image)
    space.seed(seed)
    views = [space.sample() for _ in range(7)]
    while True:
        with bridge_client.connect(
            options.address, observation_space=space, action_space=spaces.Discrete(2)
        ) as client:
            visit(client, options, views)
            continue
        return  # ServerStopped has ended the block.


def visit(client, options, views):
    episodes = [client.start_episode() for _ in range(options.envs)]
    tick = 0
    while tick < options.visit:
        view = views[tick % len(views)]
        if tick and tick % options.length == 0:
            for episode in episodes:
                episode.end(view, 1.0, terminated=True, stats={"ticks": tick})
            episodes = [client.start_episode() for _ in episodes]
        client.act(episodes, [view] * options.envs, [1.0] * options.envs)
        tick += 1
        time.sleep(options.pause)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("address")
    parser.add_argument("--clients", type=int, default=1)
    parser.add_argument("--envs", type=int, default=1, help="episodes in each message")
    parser.add_argument("--length", type=int, default=20, help="steps in an episode")
    parser.add_argument("--image", type=int, default=0, help="its side; 0 for a vector")
    parser.add_argument("--pause", type=float, default=0.0, help="seconds after each step")
    parser.add_argument("--visit", type=float, default=math.inf, help="steps before it leaves")
    options = parser.parse_args()
    pool = ThreadPoolExecutor(options.clients)
    futures = [pool.submit(play, options, seed) for seed in range(options.clients)]
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()


if __name__ == "__main__":
    main()
