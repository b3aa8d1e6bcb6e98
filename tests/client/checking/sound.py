"""Simulators in which the check must find no error, and the command that checks them."""

import contextlib
import io
import json
import math
from unittest import mock

from bridge_client import cli
from bridge_client.checking import session

CLASSIC_CONTROL = [
    f"gym {name}"
    for name in (
        "Acrobot-v1",
        "CartPole-v1",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
    )
]
OURS = [
    "gym sims.hidden_velocity:make",
    "gym sims.image_vector:make",
    "gym sims.rounding:make",
    "pettingzoo sims.crowd:parallel_env",
    "pettingzoo sims.image_vector:parallel_env",
    "pettingzoo sims.two_step:parallel_env",
]


def no_time_limit():
    """On a loaded machine, the check's own would make a test a matter of luck."""
    return mock.patch.object(session, "MAX_SECONDS", math.inf)


def check_command(*words: object) -> tuple[int, dict]:
    """Runs `bridge-client ... --check --json`, and returns its exit status and last line."""
    with no_time_limit(), contextlib.redirect_stdout(io.StringIO()) as output:
        status = cli.main([*map(str, words), "--check", "--json"])
    return status, json.loads(output.getvalue().splitlines()[-1])


def errors(summary: dict) -> list[dict]:
    return [finding for finding in summary["findings"] if finding["severity"] == "error"]
