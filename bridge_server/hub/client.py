"""One client, as the hub sees it: its open episodes, and the Reply that it is owed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bridge_client.errors import BridgeError
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import MOST_LATER_ROWS
from bridge_client.wire.masks import Masks

# The Reply to a Step, an error that ends the stream, or None if the client is to reconnect.
Answer = messages.Reply | BridgeError | None
Deliver = Callable[[Answer], None]
_RATE_WINDOW_S = 3.0
_LONGEST_ERROR = 500
_LATENCY_SMOOTHING = 0.05


def plain_text(text: str, length: int = 256) -> str:
    """A client's text, safe to show."""
    return "".join(char if char.isprintable() else "?" for char in text[:length])


@dataclass(eq=False)
class Episode:
    client: "ConnectedClient" = field(repr=False)
    number: int
    train: bool
    # False if only a part of it was seen or played by the policy, so that its return says nothing.
    whole: bool
    # The JSON that its client had been sent when it started.
    options: str = "{}"
    lanes: dict[int, "Lane"] = field(default_factory=dict, repr=False)
    total_reward: float = 0.0
    steps: int = 0
    stats: dict[str, float] = field(default_factory=dict)
    acted: bool = False
    began: float = field(default_factory=time.monotonic)
    # True if it broke off, so that its last rows are no end.
    abandoned: bool = False
    # Its latest state, by leaf, where the sampler's critics take one.
    state: list[Any] | None = field(default=None, repr=False)


@dataclass(eq=False)
class Lane:
    """One agent's stay in an episode."""

    episode: Episode
    number: int
    role: str
    agent: str | int | None
    total_reward: float = 0.0
    # Rewards that came between its turns.
    carried_reward: float = 0.0
    seen: bool = False
    waiting: bool = False


@dataclass(frozen=True)
class Offer:
    """A simulator's readiness to start an episode, for an env adapter to grant."""

    client: "ConnectedClient"
    episode: int
    copy: int


class ConnectedClient:
    def __init__(self, hello: messages.Hello, declaration: Declaration) -> None:
        self.id = hello.client_id
        self.name = plain_text(hello.name) or plain_text(self.id, 8)
        self.multi_agent = declaration.multi_agent
        self.local = hello.local_inference
        self.real_time = hello.action_deadline_s > 0
        # Before protocol 1.2, a client sent all that it had gathered during an outage in one Step.
        self.most_later_rows = MOST_LATER_ROWS * (1 if hello.version.minor >= 2 else 64)
        self.episodes: dict[int, Episode] = {}
        self.lanes: dict[int, Lane] = {}
        self.offers: dict[int, Offer] = {}
        # The stream that speaks for it; None while the link is cut.
        self.stream: object | None = None
        self.gone = False
        # Its arrivals in the inbox, and its lanes and offers that wait for an answer.
        self.unread = 0
        self.unanswered = 0
        # Whether it has ever sent a reward between a lane's turns, for its next row to carry.
        self.carries = False
        # Whether it has ever sent a reward that follows no action.
        self.sent_first_reward = False
        # Whether it declared a state that is not the run's, and is therefore left out.
        self.other_state = False
        self.options = ""
        self.seed: int | None = None
        # The latest Step. `deliver` is set until its Reply has gone out.
        self.sequence = 0
        self.partial = False
        self.deliver: Deliver | None = None
        self.outbox = messages.Reply()
        self.last_reply = messages.Reply()
        # In real time, the latest Step's requests, whose answers the next Step may replace.
        self.asked: dict[Lane, tuple[Masks | None, int]] = {}
        # With local inference, the newest version that it was sent, and the one it said it has.
        self.policy_version = 0
        self.held_version = 0
        # For the status.
        self.steps = 0
        self.misses = 0
        self.policy_lag = 0
        self.heard_at = time.monotonic()
        self.last_error: str | None = None
        self.last_error_at: float | None = None  # Unix time.
        self._latency_s = 0.0
        self._marks = [(self.heard_at, 0)] * 2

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

    def note_answered(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            lane.waiting, lane.episode.acted = False, True
        self.unanswered -= len(lanes)

    def note_reply(self, reply: messages.Reply) -> None:
        self.deliver, self.last_reply = None, reply
        now = time.monotonic()
        share = _LATENCY_SMOOTHING if self.sequence > 2 else 1.0  # The first waits for the model.
        self._latency_s += share * (now - self.heard_at - self._latency_s)
        self.heard_at = now
        if now > self._marks[1][0] + _RATE_WINDOW_S:
            self._marks = [self._marks[1], (now, self.steps)]

    def note_error(self, text: str) -> None:
        self.last_error = plain_text(text, _LONGEST_ERROR)
        self.last_error_at = round(time.time(), 3)

    def idle_s(self) -> float:
        """How long it has been silent. Waiting for the server is not idling."""
        return 0.0 if self.deliver else time.monotonic() - self.heard_at

    def describe(self) -> dict[str, Any]:
        now, (since, steps) = time.monotonic(), self._marks[0]
        if self.idle_s() > 2 * _RATE_WINDOW_S:
            steps = self.steps
        return {
            "name": self.name,
            "inference_mode": "local" if self.local else "remote",
            "steps": self.steps,
            "steps_per_s": round((self.steps - steps) / max(now - since, 1e-3), 1),
            "latency_ms": round(1000 * self._latency_s, 3),
            "deadline_misses": self.misses,
            "policy_lag": self.policy_lag,
            "open_episodes": len(self.episodes),
            "idle_s": round(self.idle_s(), 3),
            "last_error": self.last_error,
            "last_error_at": self.last_error_at,
        }
