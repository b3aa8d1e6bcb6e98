"""Steps Gymnasium environments side by side, with one message for all their steps."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from bridge_client.adapters.driver import check_unchanged, find_mask, find_stats, json_part
from bridge_client.adapters.play import Play
from bridge_client.client import Client
from bridge_client.episode import Episode
from bridge_client.parcel import Parcel
from bridge_client.records import Lane
from bridge_client.wire.declaration import Role


class _Seat:
    __slots__ = ("env", "lane", "number", "playing", "spaces")

    def __init__(self, number: int, env: gymnasium.Env, declared: Role) -> None:
        self.number, self.env = number, env
        # Equal to those declared. While they are the environment's own, they need no comparing.
        self.spaces = declared
        # That of its present episode, and whether the environment has been reset for it.
        self.lane: Lane | None = None
        self.playing = False


class Seats:
    """Each pass makes columns of what the environments give, with no object for a single step."""

    def __init__(
        self, client: Client, envs: Sequence[gymnasium.Env], declared: Role, play: Play
    ) -> None:
        self._session, self._train = client._session, play.train
        self._seats = [_Seat(number, env, declared) for number, env in enumerate(envs)]
        # The environments draw from one supply of episodes.
        self._supply: Iterator[int] = (
            itertools.count() if play.episodes is None else iter(range(play.episodes))
        )

    def play(self) -> None:
        """Plays until the supply has run out and all its episodes have ended, or for ever."""
        session = self._session
        # While the lock is held, no answer can arrive between looking at the seats and waiting.
        with session.lock:
            while True:
                parcel = self._take_turns()
                if not self._seats:
                    return
                # An env adapter steps its environments one by one, so take answers as they come.
                session.ask(parcel, partial=True)

    def _take_turns(self) -> Parcel:
        lanes: list[Lane] = []
        observations, rewards = [], []
        masks: dict[int, Any] = {}
        infos: dict[int, Any] = {}
        for seat in self._seats:
            lane, reward = seat.lane, 0.0
            if lane is not None and seat.playing and not lane.record.aborted:
                if lane.waiting:
                    continue
                observation, reward, terminated, truncated, info = seat.env.step(lane.action)  # type: ignore[assignment]
                if terminated or truncated:
                    self._end(seat, observation, reward, bool(terminated), info)
            # If its episode has just ended, the next begins in the same pass.
            if lane is None or not seat.playing or lane.record.aborted:
                if (lane := self._open(seat)) is None:
                    continue
                (observation, info), reward = self._reset(seat, lane), 0.0
            if info or type(observation) is not np.ndarray:
                masks[len(lanes)], infos[len(lanes)] = find_mask(observation, info), json_part(info)
            lanes.append(lane)
            observations.append(observation)
            rewards.append(reward)
        if not lanes:
            return Parcel()
        extras = [list(map(own.get, range(len(lanes)))) for own in (masks, infos)] if masks else ()
        return Parcel([self._session.packer.pack_requests(lanes, observations, rewards, *extras)])

    def _open(self, seat: _Seat) -> Lane | None:
        """Returns the lane of the seat's next episode, once that may start."""
        lane, seat.playing = seat.lane, False
        # An episode that the trainer has aborted is played again, and uses up no supply.
        if lane is None and next(self._supply, None) is None:
            self._seats = [other for other in self._seats if other is not seat]
            return None
        if lane is None or lane.record.aborted:
            lane = seat.lane = self._session.open(self._train, seat.number).lanes[None]
        return lane if lane.record.granted else None

    def _reset(self, seat: _Seat, lane: Lane) -> tuple[Any, Any]:
        env, record, seat.playing = seat.env, lane.record, True
        first = env.reset(seed=record.seed, options=record.options or None)
        spaces = Role(env.observation_space, env.action_space)
        for name, known, current in zip(Role._fields, seat.spaces, spaces, strict=True):
            check_unchanged(name, known, current)
        seat.spaces = spaces
        return first

    def _end(self, seat: _Seat, observation: Any, reward: Any, terminated: bool, info: Any) -> None:
        assert seat.lane is not None
        Episode(self._session, seat.lane.record).end(
            observation,
            reward,
            terminated=terminated,
            mask=None if terminated else find_mask(observation, info),
            info=json_part(info),
            stats=find_stats(info) if info else None,
        )
        seat.lane, seat.playing = None, False
