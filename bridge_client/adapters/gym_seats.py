"""Steps Gymnasium environments side by side, with one message for all their steps."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium

from bridge_client.adapters.driver import check_unchanged, find_mask, find_stats, json_part
from bridge_client.adapters.play import Play
from bridge_client.client import Client
from bridge_client.errors import InvalidData
from bridge_client.steps.pending_rows import PendingRows
from bridge_client.steps.records import Lane
from bridge_client.steps.rows import Row
from bridge_client.wire import messages
from bridge_client.wire.declaration import Role
from bridge_client.wire.values import checked_stats

# A lane with its observation, reward and info; None for a seat that has nothing to ask.
_Turn = tuple[Lane, Any, Any, Any] | None
_Ending = tuple[Row, dict[str, float] | None]


class _Seat:
    __slots__ = ("env", "lane", "number", "playing", "spaces")

    def __init__(self, number: int, env: gymnasium.Env, declared: Role) -> None:
        self.number, self.env = number, env
        # Equal to those declared. While they are the environment's own, they need no comparing.
        self.spaces: tuple[gymnasium.Space, gymnasium.Space] = declared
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
        self._may_hold_masks = isinstance(declared.observation_space, gymnasium.spaces.Dict)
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

    def _take_turns(self) -> PendingRows:
        """Steps each environment that has its action, and then resets those that need it."""
        turns: list[Any] = []
        # The seats that have no episode under way, with their places among the turns.
        vacant: list[tuple[int, _Seat]] = []
        endings: list[_Ending] = []
        try:
            for seat in self._seats:
                if (lane := seat.lane) is not None and seat.playing and not lane.record.aborted:
                    if lane.waiting:
                        continue
                    observation, reward, terminated, truncated, info = seat.env.step(lane.action)
                    if not (terminated or truncated):
                        turns.append((lane, observation, reward, info))
                        continue
                    endings.append(_ending(lane, observation, reward, bool(terminated), info))
                    seat.lane = None
                vacant.append((len(turns), seat))
                turns.append(None)
        finally:  # What has ended still counts, if a later environment fails.
            if endings:
                self._end(endings)
        if vacant:
            for place, seat in vacant:
                turns[place] = self._begin(seat)
            turns = list(filter(None, turns))
        if not turns:
            return PendingRows()
        lanes, observations, rewards, infos = zip(*turns)  # noqa: B905
        pack = self._session.packer.pack_requests
        if not (self._may_hold_masks or any(infos)):
            return PendingRows([pack(lanes, observations, rewards)])
        masks = list(map(find_mask, observations, infos))
        return PendingRows([pack(lanes, observations, rewards, masks, list(map(json_part, infos)))])

    def _end(self, endings: list[_Ending]) -> None:
        session, ends = self._session, {}
        for row, stats in endings:
            ends[row.lane.record] = messages.End(episode=row.lane.record.number, stats=stats)
        try:
            session.tell(PendingRows(session.packer.pack([row for row, _ in endings]), ends))
        except InvalidData:
            if len(endings) == 1:
                raise
        else:
            return
        for ending in endings:  # They are too large together, or one is to blame.
            self._end([ending])

    def _begin(self, seat: _Seat) -> _Turn:
        """Returns the first turn of the seat's next episode, once that may start."""
        lane, env, seat.playing = seat.lane, seat.env, False
        # An episode that the trainer has aborted is played again, and uses up no supply.
        if lane is None and next(self._supply, None) is None:
            self._seats.remove(seat)
            return None
        if lane is None or lane.record.aborted:
            lane = seat.lane = self._session.open(self._train, seat.number).lanes[None]
        if not lane.record.granted:
            return None
        observation, info = env.reset(seed=lane.record.seed, options=lane.record.options or None)
        (known_observations, known_actions), seat.playing = seat.spaces, True
        seat.spaces = env.observation_space, env.action_space
        check_unchanged("observation_space", known_observations, seat.spaces[0])
        check_unchanged("action_space", known_actions, seat.spaces[1])
        return lane, observation, 0.0, info


def _ending(lane: Lane, observation: Any, reward: Any, terminated: bool, info: Any) -> _Ending:
    kind = messages.TERMINATED if terminated else messages.TRUNCATED
    mask = None if terminated else find_mask(observation, info)
    row = Row(lane, kind, observation, reward, mask, json_part(info))
    return row, checked_stats(find_stats(info)) if info else None
