"""A user's process is left as it was, unless they ask for the command's tuning."""

import gc
import logging
import os
import sys
import warnings

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from tests.support.processes import run

SIM = "bridge-client gym CartPole-v1 --action-deadline 5"
SMALL = {"train_batch_size": 64, "minibatch_size": 64, "num_epochs": 1}
TUNED = {"threshold", "switch interval", "threads", "blas", "deterministic"}
IMPORTS = """
import gc, os, sys, warnings
import grpc, gymnasium
os.environ.pop("GRPC_ENABLE_FORK_SUPPORT", None)

def state():
    return dict(os.environ), gc.get_threshold(), sys.getswitchinterval(), list(warnings.filters)

before = state()
import bridge_client, bridge_server
bridge_server.Trainer, bridge_server.BridgeEnv
assert state() == before
"""


def state():
    import torch

    return {
        "environment": dict(os.environ),
        "threshold": gc.get_threshold(),
        "frozen": gc.get_freeze_count() > 0,
        "switch interval": sys.getswitchinterval(),
        "threads": torch.get_num_threads(),
        "blas": ThreadpoolController().select(user_api="blas").info(),
        "deterministic": (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.deterministic,
        ),
        "warnings": list(warnings.filters),
        "log": list(logging.getLogger("ray._common.deprecation").filters),
    }


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def train(folder):
    """Returns what differs from the start: between calls, during `train`, and at the end."""
    import torch

    from bridge_server import Trainer, load_policy
    from tests.support.harness import preset_config

    del os.environ["OMP_NUM_THREADS"]
    torch.set_num_threads(2)
    threadpool_limits(2, "blas")
    before, during = state(), []
    config = preset_config("PPO", on_sample_end=lambda **_: during.append(state()))
    with Trainer(config, SMALL, listen="127.0.0.1:0", sim=SIM, seed=0) as trainer:
        between = changed(before, state())
        for call in (trainer.train, lambda: trainer.evaluate(1), lambda: trainer.save(folder)):
            call()
            between |= changed(before, state())
    load_policy(folder)
    return between, changed(before, during[0]), changed(before, state())


def test_importing_changes_nothing():
    assert run(sys.executable, "-c", IMPORTS) == ""


def test_ray_stays_on_loopback_if_it_was_imported_first():
    program = """
import os
del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
import ray, bridge_server.rllib
assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER  # Or the next line would probe the LAN.
print(ray.util.get_node_ip_address(), os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"])
"""
    assert run(sys.executable, "-c", program) == "127.0.0.1 0\n"


@pytest.mark.own_process
def test_a_trainer_tunes_the_process_only_while_it_works(tmp_path):
    between, during, after = train(tmp_path)
    assert between == after == set()
    assert during == TUNED | {"warnings", "log"}


@pytest.mark.own_process
def test_a_process_that_asks_stays_tuned(tmp_path):
    from bridge_server import tune_process

    tune_process()
    _, _, after = train(tmp_path)
    assert after == TUNED | {"frozen"}


@pytest.mark.own_process
def test_large_updates_get_half_of_the_cores():
    from bridge_server import Trainer
    from tests.support.harness import preset_config

    del os.environ["OMP_NUM_THREADS"]
    os.sched_getaffinity, during = lambda _: set(range(8)), []
    config = preset_config("PPO", on_sample_end=lambda **_: during.append(state()))
    for width, threads in [(256, 1), (512, 4)]:
        sizes = {"train_batch_size": 256, "minibatch_size": 256, "model.fcnet_hiddens": [width] * 2}
        with Trainer(config, SMALL | sizes, listen="127.0.0.1:0", sim=SIM) as trainer:
            trainer.train()
        blas = {own["num_threads"] for own in during[-1]["blas"]}
        assert {during[-1]["threads"]} == blas == {threads}
