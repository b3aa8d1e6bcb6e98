"""A simulator that writes down each transition before it tells the server.

python -m tests.support.chaos.player ADDRESS counter|cartpole NUMBER JOURNAL PAUSE_S

SIGUSR1 cuts its TCP links, wherever they lead. SIGUSR2 makes its next reward or observation huge.
It does not write down the steps into and out of that row, since no learner may get them.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import socket
import sys
import time

import gymnasium
import psutil

import bridge_client
from sims.counter import Counter
from tests.support.chaos.glitches import SIZES

glitches_due = []


def fingerprint(observation, action_index, reward, following, terminated):
    """Counter's observations never repeat, and neither do CartPole's with distinct seeds."""
    before, after = (values.astype("<f4").tobytes().hex() for values in (observation, following))
    return f"{before} {int(action_index)} {float(reward)} {after} {bool(terminated)}"


def cut_links(*_):
    for link in psutil.Process().net_connections("tcp"):
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(link.fd)) as copy:
            copy.shutdown(socket.SHUT_RDWR)


def play(address, kind, number, journal, pause_s):
    env = Counter(number) if kind == "counter" else gymnasium.make("CartPole-v1")
    declared = {"observation_space": env.observation_space, "action_space": env.action_space}
    chance = random.Random(number)
    with bridge_client.connect(address, **declared, timeout_s=None) as client:
        for seed in itertools.count(number * 10**6):
            with client.start_episode() as episode:
                observation, _ = env.reset(seed=seed)
                reward, terminated, truncated, was_huge = 0.0, False, False, False
                while not (terminated or truncated):
                    action, before = episode.act(observation, reward), observation
                    observation, reward, terminated, truncated, _ = env.step(action)
                    index = action - env.action_space.start
                    made = fingerprint(before, index, reward, observation, terminated)
                    if is_huge := bool(glitches_due and glitches_due.pop()):
                        size = chance.choice(SIZES[1:])  # Counter's observations may be 1e6.
                        if chance.random() < 0.5:
                            reward = size
                        else:
                            observation = observation * 0 + size
                    if not (is_huge or was_huge):
                        journal.write(json.dumps([time.monotonic(), made]).encode() + b"\n")
                    was_huge = is_huge
                    time.sleep(pause_s)
                episode.end(observation, reward, terminated=terminated)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, cut_links)
    signal.signal(signal.SIGUSR2, lambda *_: glitches_due.append(True))
    with open(sys.argv[4], "ab", buffering=0) as file:
        play(sys.argv[1], sys.argv[2], int(sys.argv[3]), file, float(sys.argv[5]))
