"""`bridge-client gym` and `bridge-client pettingzoo`. Either plays any kind of environment."""

import argparse
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from bridge_client.adapters.arguments import add_num_envs, key_value, nested
from bridge_client.adapters.driver import drive
from bridge_client.adapters.environments import metadata, normalizers
from bridge_client.adapters.environments.kinds import make_copies
from bridge_client.adapters.environments.making import make_env
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.filming import filmed
from bridge_client.adapters.play import Play
from bridge_client.adapters.video import add_video_arguments
from bridge_client.checking.client import CheckingClient


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("env", metavar="ENV", help="a registered id, PACKAGE:ID, or module:callable")
    add(
        "--env-arg",
        type=key_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for the environment's constructor, or for its config; may be repeated",
    )
    add_num_envs(parser)
    add_video_arguments(parser)
    add(
        "--role",
        type=_role,
        action="append",
        default=[],
        metavar="NAME=PATTERN",
        help="the role of the agents whose ids match, as in north='A*'; may be repeated",
    )


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    values, indices = nested(arguments.env_arg), itertools.count()

    def make() -> Any:
        if (index := next(indices)) == 0 and play.video is not None:
            return metadata.make_to_render(arguments.env, values)
        return make_env(arguments.env, values, index)

    return play_envs(make, arguments.num_envs, play, arguments.role)


def play_envs(
    make: Callable[[], Any], count: int, play: Play, roles: Sequence[tuple[str, str]] = ()
) -> dict[str, Any]:
    notify.cache_clear()
    envs = []
    with contextlib.ExitStack() as stack:

        def make_and_keep() -> Any:
            envs.append(env := make())
            if callable(getattr(env, "close", None)):
                stack.callback(env.close)
            return env

        copies = make_copies(make_and_keep, count, roles)
        with play.connect(**copies.declaration, **metadata.declared_signals(envs[0])) as client:
            findings = list(normalizers.findings(envs[0]))
            if isinstance(client, CheckingClient):
                client.findings += findings
                normalizers.freeze(envs)
            else:
                for finding in findings:
                    notify(f"{finding.message} {finding.cure}")
            render = functools.partial(metadata.render, envs[0])
            with filmed(copies, play, render, metadata.frames_per_s(envs[0])) as played:
                drive(client, played, play)
        return client.summary()


def _role(text: str) -> tuple[str, str]:
    name, _, pattern = (part.strip() for part in text.partition("="))
    if not name or not pattern:
        raise argparse.ArgumentTypeError(f'expected NAME=PATTERN, such as north=A*, got "{text}"')
    return name, pattern
