"""Play a Gymnasium environment."""

import argparse
import bisect
import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium

from bridge_client.adapters.arguments import add_num_envs
from bridge_client.adapters.driver import Copies, check_unchanged, drive
from bridge_client.adapters.play import Play
from bridge_client.batch import Batch, Ending
from bridge_client.errors import InvalidData
from bridge_client.loading import load_callable
from bridge_client.steps.infos import find_mask, find_stats, json_part
from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import PendingRows, Row
from bridge_client.wire import messages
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
            drive(client, GymCopies(envs, role), play)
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


class GymCopies(Copies):
    """It makes columns of what the environments give, with no object for a single step."""

    def __init__(self, envs: Sequence[gymnasium.Env], declared: Role) -> None:
        self.count, self._envs = len(envs), envs
        # Equal to those declared. While they are an environment's own, they need no comparing.
        self._spaces: list[tuple[gymnasium.Space, gymnasium.Space]] = [declared] * len(envs)
        self._may_hold_masks = isinstance(declared.observation_space, gymnasium.spaces.Dict)
        # Each is a copy's number, lane, observation, reward and info. They are in order.
        self._rows: list[tuple[int, Lane, Any, Any, Any]] = []

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        for record in records:
            env, known = self._envs[record.copy], self._spaces[record.copy]
            observation, info = env.reset(seed=record.seed, options=record.options or None)
            current = self._spaces[record.copy] = env.observation_space, env.action_space
            check_unchanged("observation_space", known[0], current[0])
            check_unchanged("action_space", known[1], current[1])
            bisect.insort(self._rows, (record.copy, record.lanes[None], observation, 0.0, info))

    def observe(self, batch: Batch) -> PendingRows:
        if not self._rows:
            return PendingRows()
        _, lanes, observations, rewards, infos = zip(*self._rows)  # noqa: B905
        pack = batch.packer.pack_single_agent
        if not (self._may_hold_masks or any(infos)):
            return pack(lanes, observations, rewards)
        masks = list(map(find_mask, observations, infos))
        return pack(lanes, observations, rewards, masks, list(map(json_part, infos)))

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        envs, endings = self._envs, []
        rows = self._rows = []
        try:
            for record in records:
                copy, lane = record.copy, record.lanes[None]
                observation, reward, terminated, truncated, info = envs[copy].step(lane.action)
                if terminated or truncated:
                    endings.append(_ending(lane, observation, reward, bool(terminated), info))
                else:
                    rows.append((copy, lane, observation, reward, info))
        finally:  # What has ended still counts, if a later environment fails.
            if endings:
                batch.end(endings)


def _ending(lane: Lane, observation: Any, reward: Any, terminated: bool, info: Any) -> Ending:
    kind = messages.TERMINATED if terminated else messages.TRUNCATED
    mask = None if terminated else find_mask(observation, info)
    row = Row(lane, kind, observation, reward, mask, json_part(info))
    return row, find_stats(info) if info else None
