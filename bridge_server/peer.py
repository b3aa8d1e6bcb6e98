"""One client, as the hub sees it: its open episodes, and the Reply that it is owed."""

import reprlib
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits
from bridge_server.decoding import BoundsWatch, Codec, check_numbers
from bridge_server.lanes import Arrival, Block, Episode, Lane, Offer

# Takes the Reply to a Step, or None if the client is to reconnect.
Deliver = Callable[[messages.Reply | None], None]
# Sees a Step and its new lanes before it is applied, and raises InvalidData to refuse it.
Vet = Callable[[Arrival, list[Lane]], None]
_Item = TypeVar("_Item")
_LANES_PER_EPISODE = 64


def plain_text(text: str, length: int = 80) -> str:
    """A client's text, safe to show."""
    return "".join(char if char.isprintable() else "?" for char in text[:length])


class Peer:
    def __init__(
        self, hello: messages.Hello, declaration: Declaration, limits: Limits, watch: BoundsWatch
    ) -> None:
        self.id = hello.client_id
        self.name = plain_text(hello.name) or plain_text(self.id, 8)
        self.codec = Codec(declaration, watch)
        self.episodes: dict[int, Episode] = {}
        self.offers: dict[int, Offer] = {}
        self.steps = 0
        self.heard_at = time.monotonic()
        self.last_error: str | None = None
        # The stream that speaks for it; None while the link is cut.
        self.stream: object | None = None
        self.gone = False
        self.queued = 0
        self.unanswered = 0
        self.options = ""
        self.seed: int | None = None
        # The latest Step. `deliver` is set until its Reply has gone out.
        self.sequence = 0
        self.partial = False
        self.deliver: Deliver | None = None
        self.outbox = messages.Reply()
        self.last_reply = messages.Reply()
        self._lanes: dict[int, Lane] = {}
        self._multi_agent = declaration.multi_agent
        self._limits = limits

    def apply(self, step: messages.Step, driven: bool, vet: Vet | None = None) -> Arrival:
        """Applies a Step whole, or raises InvalidData and changes nothing."""
        arrival = Arrival(self)
        try:
            joined, carried = self._check(step, arrival, driven)
            if vet is not None:
                vet(arrival, joined)
        except InvalidData:
            self.codec.settle(accepted=False)
            raise
        self.codec.settle(accepted=True)
        self.episodes.update((episode.number, episode) for episode in arrival.started)
        for lane in joined:
            lane.episode.lanes[lane.number] = self._lanes[lane.number] = lane
        for lane, reward in carried:
            lane.carried_reward += reward
        for block in arrival.blocks:
            self._advance(block, arrival)
        for end, episode in zip(step.ends, arrival.ended, strict=True):
            episode.stats = {plain_text(name): value for name, value in end.stats.items()}
            arrival.dropped += self.close_episode(episode, end.abandoned)
        self.offers.update((offer.episode, offer) for offer in arrival.offers)
        self.unanswered += len(arrival.offers)
        self.steps += len(arrival.stepped)
        return arrival

    def close_episode(self, episode: Episode, abandoned: bool) -> list[Lane]:
        """Returns the lanes that were still open."""
        lanes = list(episode.lanes.values())
        for lane in lanes:
            self.unanswered -= lane.waiting
            lane.waiting = False
            del self._lanes[lane.number]
        episode.lanes.clear()
        episode.whole &= not (abandoned or lanes)
        del self.episodes[episode.number]
        return lanes

    def _advance(self, block: Block, arrival: Arrival) -> None:
        rewards = block.rewards
        for index, (lane, kind) in enumerate(zip(block.lanes, block.kinds, strict=True)):
            episode = lane.episode
            if lane.carried_reward:
                rewards[index] += lane.carried_reward
                lane.carried_reward = 0.0
            if lane.seen or self._multi_agent:
                lane.total_reward += rewards[index]
                episode.total_reward += rewards[index]
            lane.seen = True
            if episode.acted:
                episode.acted = False
                episode.steps += 1
                arrival.stepped.append(episode)
            if kind == messages.ACT:
                lane.waiting = True
                self.unanswered += 1
            else:
                del episode.lanes[lane.number], self._lanes[lane.number]

    def _check(
        self, step: messages.Step, arrival: Arrival, driven: bool
    ) -> tuple[list[Lane], list[tuple[Lane, float]]]:
        """Fills in the arrival, and returns the new lanes and the rewards without a row."""
        started: dict[int, Episode] = {}
        for start in step.starts:
            _require_new("episode", start.episode, self.episodes, started)
            if driven and start.evaluation:
                raise InvalidData("evaluation: a driven server cannot keep it out of training.")
            started[start.episode] = Episode(
                self, start.episode, train=not start.evaluation, whole=not start.continued
            )
        arrival.started = list(started.values())
        joined = self._check_joins(step, started) if step.joins else {}
        carried = []
        if step.HasField("rewards"):
            if len(step.rewards.lanes) != len(step.rewards.values):
                raise InvalidData("rewards: expected one value for each lane.")
            check_numbers(step.rewards.values, "reward")
            lanes = [_find("lane", number, self._lanes, joined) for number in step.rewards.lanes]
            carried = list(zip(lanes, step.rewards.values, strict=True))
        self._check_rows(step, arrival, joined)
        if joined and self._multi_agent:
            _check_agents(list(joined.values()), arrival.blocks)
        if step.HasField("states"):
            columns = self.codec.decode_states(step.states)
            for row, number in enumerate(step.states.episodes):
                episode = _find("episode", number, self.episodes, started)
                arrival.states[episode] = [column[row] for column in columns]
        if step.ends or step.last:
            self._check_ends(step, arrival, started)
        offers: dict[int, Offer] = {}
        for offer in step.offers:
            if not driven or step.last:
                raise InvalidData("offers: only for a driven server, and not in the last Step.")
            _require_new("episode", offer.episode, self.offers, offers)
            offers[offer.episode] = Offer(self, offer.episode, offer.seat)
        arrival.offers = list(offers.values())
        count = len(self.episodes) + len(self.offers) + len(started) + len(offers) - len(step.ends)
        _require_within("open episodes", count, self._limits.open_episodes)
        return list(joined.values()), carried

    def _check_joins(self, step: messages.Step, started: dict[int, Episode]) -> dict[int, Lane]:
        count = len(self._lanes) + len(step.joins)
        _require_within("open lanes", count, self._limits.open_episodes * _LANES_PER_EPISODE)
        joined: dict[int, Lane] = {}
        occupied = set()
        for join in step.joins:
            _require_new("lane", join.lane, self._lanes, joined)
            episode = _find("episode", join.episode, self.episodes, started)
            agent = None
            if self._multi_agent:
                if (kind := join.WhichOneof("agent")) is None:
                    raise InvalidData(f"lane {join.lane}: with multi_agent, it needs an agent.")
                agent = getattr(join, kind)
            elif episode in occupied or episode.lanes or episode.steps:
                raise InvalidData(f"episode {join.episode}: without multi_agent, it has one lane.")
            occupied.add(episode)
            joined[join.lane] = Lane(episode, join.lane, self.codec.role(join.role, "joins"), agent)
        return joined

    def _check_rows(self, step: messages.Step, arrival: Arrival, joined: dict[int, Lane]) -> None:
        seen: set[Lane] = set()
        for rows in step.rows:
            lanes = [_find("lane", number, self._lanes, joined) for number in rows.lanes]
            block = self.codec.decode_rows(rows, lanes)
            for lane in lanes:
                if lane.role != block.role:
                    raise InvalidData(f'lane {lane.number}: it joined with the role "{lane.role}".')
                if lane.waiting or lane in seen:
                    raise InvalidData(f"lane {lane.number}: its previous row has no answer yet.")
                seen.add(lane)
            arrival.blocks.append(block)

    def _check_ends(
        self, step: messages.Step, arrival: Arrival, started: dict[int, Episode]
    ) -> None:
        for end in step.ends:
            check_numbers(end.stats.values(), "stats")
            arrival.ended.append(_find("episode", end.episode, self.episodes, started))
        ended = set(arrival.ended)
        if len(ended) != len(arrival.ended):
            raise InvalidData("ends: an episode is there twice.")
        for block in arrival.blocks:
            for lane, kind in zip(block.lanes, block.kinds, strict=True):
                if kind == messages.ACT and (step.last or lane.episode in ended):
                    raise InvalidData(f"lane {lane.number}: it asks for an action as it ends.")


def _check_agents(joined: list[Lane], blocks: list[Block]) -> None:
    """An agent has one lane, though it may leave and return within one Step."""
    leaving = {
        lane
        for block in blocks
        for lane, kind in zip(block.lanes, block.kinds, strict=True)
        if kind != messages.ACT
    }
    episodes = dict.fromkeys(lane.episode for lane in joined)
    present = set()
    for lane in [*(lane for episode in episodes for lane in episode.lanes.values()), *joined]:
        if (lane.episode, lane.agent) in present:
            raise InvalidData(
                f"lane {lane.number}: agent {reprlib.repr(lane.agent)} has an open lane already."
            )
        if lane not in leaving:
            present.add((lane.episode, lane.agent))


def _find(noun: str, number: int, known: Mapping[int, _Item], new: Mapping[int, _Item]) -> _Item:
    found = known.get(number) or new.get(number)
    if found is None:
        raise InvalidData(f"{noun} {number} is not open.")
    return found


def _require_new(noun: str, number: int, *taken: Mapping[int, object]) -> None:
    if any(number in numbers for numbers in taken):
        raise InvalidData(f"{noun} {number} is open already.")


def _require_within(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InvalidData(
            f"This would be {count:,} {what}, and the limit is {limit:,}. End some, or raise the "
            "server's --max-open-episodes."
        )
