"""Plays several environments through one client, with one message for all their steps."""

import argparse
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.play import Play
from bridge_client.client import Client
from bridge_client.episode import Episode, Request, send
from bridge_client.errors import EpisodeAborted, InvalidData
from bridge_client.wire.spaces import difference
from bridge_client.wire.values import encode_json, finite_number

Env = TypeVar("Env")
# Resets an environment and plays it to `episode.end`: it yields a Request and is sent the actions.
Script = Generator[Request, Any, None]


def drive(
    client: Client, envs: Sequence[Env], script: Callable[[Env, Episode], Script], play: Play
) -> None:
    """Plays until `play.episodes` have ended, or for ever."""
    session = client._session
    # The environments draw from one supply of episodes.
    supply = itertools.count() if play.episodes is None else iter(range(play.episodes))

    def occupy(seat: int, env: Env) -> Iterator[Request | None]:
        """Yields each new request, and None while it waits."""
        for _ in supply:
            aborted = True
            while aborted:
                record = session.open(play.train, seat)
                while not record.granted:
                    yield None
                turns, actions = script(env, Episode(session, record)), None
                with contextlib.closing(turns), contextlib.suppress(StopIteration, EpisodeAborted):
                    while True:
                        yield (request := turns.send(actions))
                        while not request.is_answered():
                            yield None
                        actions = request.actions()
                aborted = record.aborted

    seats = [occupy(seat, env) for seat, env in enumerate(envs)]
    # While the lock is held, no answer can arrive between looking at the seats and waiting.
    with session.lock:
        while seats:
            taken, requests = [], []
            for seat in seats:
                for request in seat:  # At most one turn.
                    taken.append(seat)
                    if request is not None:
                        requests.append(request)
                    break
            if seats := taken:
                # An env adapter steps its environments one by one, so take answers as they come.
                send(session, requests, partial=True)


def add_num_envs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--num-envs",
        type=whole_number(1),
        default=1,
        metavar="N",
        help="environments that share each message (default: 1)",
    )


def whole_number(least: int) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        try:
            if int(text) >= least:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f'expected a whole number from {least}, got "{text}"')

    return parse


def check_unchanged(name: str, declared: spaces.Space, current: spaces.Space) -> None:
    """Refuses an environment whose space is no longer the one that the policy was built for."""
    if current is not declared and (found := difference(name, declared, current)):
        raise InvalidData(
            f"The environment changed its spaces. {found}. Declare one space that covers "
            "every episode."
        )


def find_mask(observation: Any, info: Any) -> Any:
    """The action mask, from either of the places where environments put it."""
    if info and isinstance(info, Mapping) and "action_mask" in info:
        return info["action_mask"]
    # Most are arrays, for which the test for a Mapping is slow.
    if type(observation) is not np.ndarray and isinstance(observation, Mapping):
        return observation.get("action_mask")
    return None


def json_part(info: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The entries of an environment's info that JSON can carry."""
    if not info:
        return None
    if _is_json(info):
        return dict(info)
    return {key: value for key, value in info.items() if _is_json({key: value})}


def find_stats(info: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers among `stats` in its last info, and `is_success` as `success`."""
    stats = dict(info["stats"]) if isinstance(info.get("stats"), Mapping) else {}
    if "is_success" in info:
        stats.setdefault("success", info["is_success"])
    # An environment may keep anything under these names, and was not written for us.
    numbers = {}
    for name, value in stats.items():
        with contextlib.suppress(InvalidData):
            numbers[name] = finite_number(value, name)
    return numbers


def _is_json(info: Mapping[str, Any]) -> bool:
    try:
        encode_json(info, "info")
    except InvalidData:
        return False
    return True
