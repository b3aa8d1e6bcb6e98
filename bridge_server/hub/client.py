"""One client, as the hub sees it: its open episodes, and the Reply that it is owed."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits
from bridge_server.hub.decoding import BoundsWatch, Codec
from bridge_server.hub.lanes import ENDING, GIVEN, Arrival, Block, Episode, Lane, Offer
from bridge_server.hub.step_check import CheckedStep

# The Reply to a Step, an error that ends the stream, or None if the client is to reconnect.
Answer = messages.Reply | BridgeError | None
Deliver = Callable[[Answer], None]
# Sees a Step and its new lanes before it is applied, and raises InvalidData to refuse it.
Vet = Callable[[Arrival, list[Lane]], None]
_RATE_WINDOW_S = 3.0
_LATENCY_SMOOTHING = 0.05


def plain_text(text: str, length: int = 80) -> str:
    """A client's text, safe to show."""
    return "".join(char if char.isprintable() else "?" for char in text[:length])


class ConnectedClient:
    def __init__(
        self, hello: messages.Hello, declaration: Declaration, limits: Limits, watch: BoundsWatch
    ) -> None:
        self.id = hello.client_id
        self.name = plain_text(hello.name) or plain_text(self.id, 8)
        self.codec = Codec(declaration, watch)
        self.limits = limits
        self.multi_agent = declaration.multi_agent
        self.local = hello.local_inference
        self.real_time = hello.action_deadline_s > 0
        self.episodes: dict[int, Episode] = {}
        self.lanes: dict[int, Lane] = {}
        self.offers: dict[int, Offer] = {}
        # The stream that speaks for it; None while the link is cut.
        self.stream: object | None = None
        self.gone = False
        self.arrivals: deque[Arrival] = deque()
        self.unanswered = 0
        # Whether it has ever sent a reward between a lane's turns, for its next row to carry.
        self.carries = False
        self.options = ""
        self.seed: int | None = None
        # The latest Step. `deliver` is set until its Reply has gone out.
        self.sequence = 0
        self.partial = False
        self.deliver: Deliver | None = None
        self.outbox = messages.Reply()
        self.last_reply = messages.Reply()
        # In real time, the latest Step's requests, whose answers the next Step may replace.
        self.asked: dict[Lane, tuple[Block, int]] = {}
        # With local inference, the newest version that it was sent, and the one it said it has.
        self.policy_version = 0
        self.held_version = 0
        # For the status.
        self.steps = 0
        self.misses = 0
        self.policy_lag = 0
        self.heard_at = time.monotonic()
        self.last_error: str | None = None
        self._latency_s = 0.0
        self._marks = [(self.heard_at, 0)] * 2

    def check(self, step: messages.Step, driven: bool, vet: Vet | None) -> CheckedStep:
        """Returns what a Step would do, or raises InvalidData."""
        try:
            checked = CheckedStep(self, step, driven)
            if vet is not None:
                vet(checked.arrival, list(checked.joined.values()))
        except InvalidData:
            self.codec.settle(accepted=False)
            raise
        self.carries |= bool(checked.carried)
        return checked

    def apply(self, step: messages.Step, checked: CheckedStep) -> Arrival:
        self.codec.settle(accepted=True)
        arrival = checked.arrival
        for episode in arrival.started:
            self.episodes[episode.number] = episode
        for number, lane in checked.joined.items():
            lane.episode.lanes[number] = self.lanes[number] = lane
        for lane, reward in checked.carried:
            lane.carried_reward += reward
        _count_steps(arrival)
        for block in arrival.blocks:
            self._advance(block, arrival)
        for end, episode in zip(step.ends, arrival.ended, strict=True) if arrival.ended else ():
            episode.stats = {plain_text(name): value for name, value in end.stats.items()}
            arrival.dropped += self.close_episode(episode, end.abandoned)
        for offer in arrival.offers:
            self.offers[offer.episode] = offer
            self.unanswered += 1
        if self.real_time:
            self._note_real_time(arrival)
        self.steps += len(arrival.stepped)
        return arrival

    def close_episode(self, episode: Episode, abandoned: bool) -> list[Lane]:
        """Returns the lanes that were still open."""
        lanes = list(episode.lanes.values())
        for lane in lanes:
            self.unanswered -= lane.waiting
            lane.waiting = False
            del self.lanes[lane.number]
        episode.lanes.clear()
        episode.abandoned = abandoned or bool(lanes)
        episode.whole &= not episode.abandoned
        del self.episodes[episode.number]
        return lanes

    def note_reply(self) -> None:
        now = time.monotonic()
        share = _LATENCY_SMOOTHING if self.sequence > 2 else 1.0  # The first waits for the model.
        self._latency_s += share * (now - self.heard_at - self._latency_s)
        self.heard_at = now
        if now > self._marks[1][0] + _RATE_WINDOW_S:
            self._marks = [self._marks[1], (now, self.steps)]

    def describe(self) -> dict[str, Any]:
        now, (since, steps) = time.monotonic(), self._marks[0]
        return {
            "name": self.name,
            "inference_mode": "local" if self.local else "remote",
            "steps": self.steps,
            "steps_per_s": round((self.steps - steps) / max(now - since, 1e-3), 1),
            "latency_ms": round(1000 * self._latency_s, 3),
            "deadline_misses": self.misses,
            "policy_lag": self.policy_lag,
            "open_episodes": len(self.episodes),
            # Waiting for the server is not idling.
            "idle_s": 0.0 if self.deliver else round(now - self.heard_at, 3),
            "last_error": self.last_error,
        }

    def _advance(self, block: Block, arrival: Arrival) -> None:
        rewards, multi_agent = block.rewards, self.multi_agent
        for index, lane in enumerate(block.lanes):
            kind = block.kinds[index]
            if lane.carried_reward:
                rewards[index] += lane.carried_reward
                lane.carried_reward = 0.0
            arrival.agent_steps += lane.seen
            if lane.seen or multi_agent:
                lane.total_reward += rewards[index]
                lane.episode.total_reward += rewards[index]
            lane.seen = True
            if kind == messages.ACT:
                lane.waiting = True
                self.unanswered += 1
            elif kind in ENDING:
                del lane.episode.lanes[lane.number], self.lanes[lane.number]
            elif kind == messages.LOGGED:
                lane.episode.whole = False

    def _note_real_time(self, arrival: Arrival) -> None:
        self.asked = {
            lane: (block, index)
            for block in arrival.blocks
            for index, lane in enumerate(block.lanes)
            if block.kinds[index] == messages.ACT
        }
        arrival.misses = sum(len(applied.lanes) for applied in arrival.applied)
        arrival.misses += sum(block.kinds.count(messages.FALLBACK) for block in arrival.blocks)
        self.misses += arrival.misses


def _count_steps(arrival: Arrival) -> None:
    """However many of its agents report on a tick's actions, that was one step of an episode."""
    if (
        len(arrival.blocks) == 1
        and (block := arrival.blocks[0]).actions is None
        and not block.ticks
    ):
        for lane in block.lanes:
            if (episode := lane.episode).acted:
                episode.acted = False
                episode.steps += 1
                arrival.stepped.append(episode)
        return
    rows = [
        (block.ticks[index] if block.ticks else 0, lane.episode, block.kinds[index])
        for block in arrival.blocks
        for index, lane in enumerate(block.lanes)
    ]
    if len(arrival.blocks) > 1:
        rows.sort(key=lambda row: row[0])
    now, acting = 0, list[Episode]()
    for tick, episode, kind in rows:
        while tick != now and acting:
            acting.pop().acted = True
        now = tick
        if episode.acted:
            episode.acted = False
            episode.steps += 1
            arrival.stepped.append(episode)
        if kind in GIVEN:
            acting.append(episode)
    for episode in acting:
        episode.acted = True
