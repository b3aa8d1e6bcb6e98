"""`bridge-client godot`."""

import argparse
import contextlib
import math
import os
import secrets
import sys
from typing import Any

from bridge_client.adapters.arguments import number, whole_number
from bridge_client.adapters.driver import drive
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.godot.copies import GameCopies
from bridge_client.adapters.godot.game import Game
from bridge_client.adapters.godot.process import connected, game_command
from bridge_client.adapters.godot.time_limit import ACTION_REPEAT, TimeLimit
from bridge_client.adapters.play import Play
from bridge_client.checking.client import CheckingClient
from bridge_client.errors import TaskError

PLUGIN_PORT = 11008
# One frame for each physics tick, as in play, with no waiting between them.
_UNPACED = ["--speedup=1", "--fixed-fps", "60"]
_UNSEEN = ["--headless", "--disable-render-loop"]
# A short --timeout is meant for the server. The plug-in alone waits for a second at its start.
_LEAST_WAIT_S = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "game",
        nargs="?",
        metavar="GAME",
        help="an exported game, or a project's folder; without it, wait for Play in the editor",
    )
    add(
        "--port",
        type=number(int, lambda value: 0 < value < 2**16, "a port from 1 to 65535,"),
        metavar="N",
        help=f"the port that the game dials (default: {PLUGIN_PORT}, or with GAME a free one)",
    )
    add("--godot", metavar="PROGRAM", help="the Godot that runs a project (default: from PATH)")
    add(
        "--game-arg",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="given to the game as --KEY=VALUE, such as action_repeat=4; may be repeated",
    )
    add("--gui", action="store_true", help="show the game, in real time")
    add(
        "--agents-per-episode",
        type=whole_number(1),
        default=1,
        metavar="N",
        help="each N agents in a row play together, as in one arena (default: 1)",
    )
    add(
        "--max-steps",
        type=whole_number(1),
        metavar="N",
        help="cut episodes short after N steps; choose it just below the game's own time limit",
    )
    add(
        "--resets-at-once",
        action="store_true",
        help="the observation that comes with `done` always belongs to the next episode",
    )


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    notify.cache_clear()
    if arguments.game is None and (arguments.godot or arguments.game_arg or arguments.gui):
        raise TaskError("--godot, --game-arg and --gui are for a game that we start. Name it.")
    limit = TimeLimit(arguments.max_steps, _action_repeat(arguments.game_arg))
    # By default the plug-in has one seed, so several games would all play the same episodes.
    seed = secrets.randbelow(2**31) if play.seed is None else play.seed
    with contextlib.ExitStack() as stack:
        game = _open(stack, arguments, play, seed, window=arguments.gui)
        has_images = any(own.observations.has_images for own in game.policies.values())
        if has_images and arguments.game is not None and not arguments.gui:
            if _has_display():
                notify("The game has cameras, which need a window. Starting it again with one.")
                stack.close()
                game = _open(stack, arguments, play, seed, window=True)
            else:
                notify("There is no display, so the game's cameras are blind. Use xvfb-run.")
        copies = GameCopies(
            game, arguments.agents_per_episode, limit, arguments.resets_at_once, seed
        )
        with play.connect(**copies.declaration()) as client:
            if isinstance(client, CheckingClient):
                client.ignore_seeds()
            drive(client, copies, play)
    return client.summary()


def _action_repeat(game_args: list[str]) -> int:
    given = dict(own.lstrip("-").partition("=")[::2] for own in game_args)
    text = given.get("action_repeat", str(ACTION_REPEAT))
    if not (text.isdecimal() and int(text)):
        raise TaskError(f"--game-arg action_repeat: expected a whole number from 1, got {text!r}.")
    return int(text)


def _open(
    stack: contextlib.ExitStack, arguments: argparse.Namespace, play: Play, seed: int, window: bool
) -> Game:
    command, port = None, arguments.port or PLUGIN_PORT
    if arguments.game is not None:
        command, port = game_command(arguments.game, arguments.godot, window=window), arguments.port
        command += [] if arguments.gui else _UNPACED
        command += [] if window else _UNSEEN
        command += [f"--env_seed={seed}", *(f"--{own.lstrip('-')}" for own in arguments.game_arg)]
    timeout_s = math.inf if play.timeout_s is None else max(play.timeout_s, _LEAST_WAIT_S)
    return Game(stack.enter_context(connected(command, port or 0, timeout_s)))


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
