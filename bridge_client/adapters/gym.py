"""Play a Gymnasium environment."""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium

from bridge_client.adapters.driver import add_num_envs
from bridge_client.adapters.gym_seats import Seats
from bridge_client.adapters.play import Play
from bridge_client.errors import InvalidData
from bridge_client.loading import load_callable
from bridge_client.wire.declaration import Role


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, or module:callable")
    add_num_envs(parser)


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    return play_envs(lambda: _make(arguments.env), arguments.num_envs, play)


def play_envs(make: Callable[[], gymnasium.Env], count: int, play: Play) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(contextlib.closing(make())) for _ in range(count)]
        role = Role(envs[0].observation_space, envs[0].action_space)
        with play.connect(**role._asdict()) as client:
            Seats(client, envs, role, play).play()
        return client.summary()


def _make(name: str) -> gymnasium.Env:
    # Gymnasium's own "module:Name-v0" imports a module that registers the id.
    if ":" in name and name.rpartition(":")[2].replace(".", "_").isidentifier():
        env = load_callable(name)()
    else:
        try:
            env = gymnasium.make(name, disable_env_checker=True)
        except (gymnasium.error.Error, ModuleNotFoundError) as error:
            raise InvalidData(f"{name}: {error}") from None
    if not isinstance(getattr(env, "action_space", None), gymnasium.Space):
        raise InvalidData(
            f"{name}: expected a Gymnasium environment, got a {type(env).__name__}. "
            "For several agents, use bridge-client pettingzoo."
        )
    return env
