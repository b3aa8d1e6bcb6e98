"""The hub's consumer in an evaluation: it grants each episode its seed, and has it played."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_server.envs.slot import Row
from bridge_server.errors import ConfigError, SimulatorFailed
from bridge_server.evaluation.policies import Candidate, Player
from bridge_server.evaluation.traces import Trace, moment_of
from bridge_server.games.teams import Lineup, Teams
from bridge_server.hub.admission import Unsuited
from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import ConnectedClient, Episode, Lane, Offer
from bridge_server.hub.consumer import Consumer
from bridge_server.hub.hub import Hub
from bridge_server.sampling.metrics import Outcome

logger = logging.getLogger(__name__)

_MOST_BREAKS = 5
_PROGRESS_EVERY_S = 0.25
_ENDLESS_STEPS = 100_000
# With the episode's own seed, a player would draw the very numbers that the simulator draws.
_PLAYER_KEY = 0x706C6179


@dataclass(eq=False, slots=True)
class Job:
    """An episode to play. `outcome` and `trace` are set once it has been played to its end."""

    candidate: Candidate
    seed: int
    traced_rows: int = 0
    outcome: Outcome | None = None
    trace: Trace = field(default_factory=list)
    breaks: int = 0
    # Against an opponent: the teams as they played, and the policy's result.
    seats: dict[str, int] = field(default_factory=dict)
    result: int = 0


@dataclass
class Opposition:
    """Who plays the other teams. The seed decides the seat, so the seats take turns."""

    opponent: Candidate
    team_of: Mapping[str, str]
    # Empty until an episode has shown them.
    seats: Sequence[str] = ()

    def seat_on(self, seed: int) -> int:
        return seed % max(len(self.seats), 1)


@dataclass(eq=False)
class _Attempt:
    job: Job
    # False for one that is played only because its client cannot go on without.
    counts: bool
    lineup: Lineup | None = None
    players: dict[Lane, Player] = field(default_factory=dict)
    lanes_seen: int = 0
    trace: Trace = field(default_factory=list)


class Dispatcher(Consumer):
    """It waits for every job, however long, so that short episodes are not favoured.

    Policies act on the thread that calls `play`.
    """

    driven = evaluates = True

    def __init__(
        self,
        hub: Hub,
        candidates: Sequence[Candidate],
        options: Mapping[str, Any],
        opposition: Opposition | None,
    ) -> None:
        self.steps = 0
        self.left = 0
        self._hub, self._candidates, self._options = hub, candidates, options
        self._opposition = opposition
        self._waiting: deque[Job] = deque()
        self._attempts: dict[tuple[ConnectedClient, int], _Attempt] = {}
        self._has_warned = False
        hub.attach(self)

    def needs_states(self) -> bool:
        return False

    def admit(self, declaration: Declaration) -> None:
        if self._opposition is not None and not declaration.multi_agent:
            self._hub.fail(error := ConfigError("--opponent: the simulator has only one agent."))
            raise Unsuited(str(error))
        for candidate in self._candidates:
            try:
                if candidate.trained is not None:
                    candidate.trained.declaration.require_playable(declaration)
            except InvalidData as error:
                raise Unsuited(f"{candidate.name}: {error}") from None

    def serve(self) -> None:
        self._hub.wake()

    def play(self, jobs: Iterable[Job], show_progress: Callable[[], None]) -> None:
        self._waiting = deque(jobs)
        self.left = len(self._waiting)
        while not self._hub.wait_for(self._advance, _PROGRESS_EVERY_S):
            show_progress()

    def _advance(self) -> bool:
        hub = self._hub
        while arrivals := hub.take():
            for arrival in arrivals:
                self._take_in(arrival)
        # Such a client left between a grant and its start.
        for key in [key for key in self._attempts if key[0].gone]:
            if (attempt := self._attempts.pop(key)).counts:
                self._waiting.appendleft(attempt.job)
        if not self.left:
            return True
        for client in hub.clients.values():
            for offer in list(itertools.islice(client.offers.values(), len(self._waiting))):
                self._grant(offer, _Attempt(self._waiting.popleft(), counts=True))
        hub.send()
        # A client that has had no Reply moves its copies together, and needs an episode for each.
        for client in hub.clients.values():
            if client.deliver is not None and (job := self._job_at(client)):
                for offer in list(client.offers.values()):
                    self._grant(offer, _Attempt(job, counts=False))
        hub.send()
        return False

    def _job_at(self, client: ConnectedClient) -> Job | None:
        attempts = self._attempts.items()
        return next((own.job for key, own in attempts if key[0] is client and own.counts), None)

    def _grant(self, offer: Offer, attempt: _Attempt) -> None:
        self._attempts[offer.client, offer.episode] = attempt
        if (opposition := self._opposition) is not None:
            assert self._hub.declaration is not None
            teams = Teams(self._hub.declaration, opposition.team_of)
            attempt.lineup = Lineup(teams, opposition.seat_on(attempt.job.seed), opposition.seats)
        self._hub.grant(offer, attempt.job.seed, self._options)

    def _take_in(self, arrival: Arrival) -> None:
        self.steps += len(arrival.stepped)
        for block in arrival.blocks:
            lanes, actions = [], []
            for place, lane in enumerate(block.lanes):
                attempt = self._attempts.get((arrival.client, lane.episode.number))
                if attempt is None:  # Its client has started it without a grant.
                    self._hub.abort(lane.episode)
                elif (action := self._answer(attempt, Row(block, place))) is not None:
                    lanes.append(lane)
                    actions.append(action)
            if lanes:
                self._hub.answer(lanes, list(map(np.concatenate, zip(*actions, strict=True))))
        for episode in arrival.ended:
            if attempt := self._attempts.pop((arrival.client, episode.number), None):
                self._finish(attempt, episode)

    def _answer(self, attempt: _Attempt, row: Row) -> Columns | None:
        job, lane, action = attempt.job, row.lane, None
        candidate = self._candidate_for(attempt, lane)
        if row.asks and lane.waiting:
            try:
                action = (attempt.players.get(lane) or self._add_player(attempt, lane)).act(row)
            except BridgeError as error:
                raise BridgeError(f"{candidate.name}, on seed {job.seed}: {error}") from None
            except Exception:  # A fault in the user's own code keeps its traceback.
                logger.error("%s failed on seed %d.", candidate.name, job.seed)
                raise
        elif player := attempt.players.pop(lane, None):
            candidate.put_back(lane.role, player)
        if attempt.counts and len(attempt.trace) < job.traced_rows:
            attempt.trace.append(moment_of(row, action))
        if lane.episode.steps == _ENDLESS_STEPS and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "An episode of %s has gone on for %s steps. If it may never end, give the "
                "simulator a time limit.",
                *(job.candidate.name, f"{_ENDLESS_STEPS:,}"),
            )
        return action

    def _candidate_for(self, attempt: _Attempt, lane: Lane) -> Candidate:
        if self._opposition is None or attempt.lineup is None or attempt.lineup.is_own(lane):
            return attempt.job.candidate
        return self._opposition.opponent

    def _add_player(self, attempt: _Attempt, lane: Lane) -> Player:
        assert self._hub.declaration is not None
        job, candidate = attempt.job, self._candidate_for(attempt, lane)
        player = attempt.players[lane] = candidate.take_player(self._hub.declaration, lane.role)
        sequence = np.random.SeedSequence([job.seed, _PLAYER_KEY, attempt.lanes_seen])
        attempt.lanes_seen += 1
        player.reset(int(sequence.generate_state(1)[0]))
        return player

    def _finish(self, attempt: _Attempt, episode: Episode) -> None:
        job = attempt.job
        for lane, player in attempt.players.items():
            self._candidate_for(attempt, lane).put_back(lane.role, player)
        if not attempt.counts:
            return
        if episode.whole:
            total = episode.total_reward
            if (lineup := attempt.lineup) is not None:
                _require_contest(lineup, job.seed)
                total = lineup.own_return()
                job.seats, job.result = lineup.seats, min(lineup.results())
            job.outcome = Outcome(total, episode.steps, episode.stats)
            job.trace = attempt.trace
            self.left -= 1
            return
        job.breaks += 1
        if job.breaks == _MOST_BREAKS:
            raise SimulatorFailed(
                f"The episode of {job.candidate.name} on seed {job.seed} broke off "
                f"{_MOST_BREAKS} times, the last time after {episode.steps:,} steps. Leaving it "
                "out would falsify the mean. See the simulator's own output for the cause."
            )
        self._waiting.appendleft(job)


def _require_contest(lineup: Lineup, seed: int) -> None:
    if not lineup.is_contested:
        raise ConfigError(
            f"--opponent: on seed {seed} the teams were only {lineup.describe()}. Every episode "
            "needs two or more, and equally many. --set team_of.AGENT=TEAM chooses them."
        )
