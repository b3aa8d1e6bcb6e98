"""PPO's preset as a config that writes down what its learner gets, a line for each batch."""

import json
import os

from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.support.chaos.player import fingerprint


def fingerprints(chunk):
    observations = chunk.get_observations()
    ends = [False] * (len(chunk) - 1) + [chunk.is_terminated]
    steps = (observations[:-1], chunk.get_actions(), chunk.get_rewards(), observations[1:], ends)
    return [fingerprint(*step) for step in zip(*steps, strict=True)]


def write_down(*, samples, **_):
    with open(os.environ["WITNESS_FILE"], "a") as file:
        file.write(json.dumps([made for chunk in samples for made in fingerprints(chunk)]) + "\n")


def config():
    preset = ConfigBuilder("PPO").config
    preset._rl_module_spec = None
    return preset.callbacks(on_sample_end=write_down)
