"""Holds each Step to the protocol and to the simulator's rules, and chooses the actions.

It is written from proto/ and shares no logic with the hub, so that either shows the other's slips.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Layout
from bridge_server.conformance import plays
from bridge_server.conformance.plays import Fault, Play
from bridge_server.conformance.rows import GIVEN, Draw, Reader, Row

_Item = TypeVar("_Item")
_KIND_NAMES: dict[int, str] = {number: name for name, number in messages.RowKind.items()}
_LAST = (messages.TERMINATED, messages.TRUNCATED)


@dataclass
class Run:
    """Episode k of the simulator. It outlasts a lost session."""

    k: int
    seed: int
    level: int
    actions: list[int] = field(default_factory=list)
    parts: Any = None


@dataclass(eq=False)
class Episode:
    start: messages.Start
    run: Run | None = None
    joined: int = 0


@dataclass(eq=False)
class Lane:
    number: int
    episode: Episode
    role: int
    agent: str | int | None
    # The t of its latest row.
    t: int | None = None
    carried: float = 0.0


class Checker:
    def __init__(self, play: Play, declaration: Declaration) -> None:
        self.play = play
        # What episodes must show if they start now. A Grant gives both for one episode.
        self.seed: int | None = None
        self.level = 0
        self.grants: dict[int, tuple[int, int]] | None = None
        self.policy_version = 0
        # How often each thing has happened: row kinds by name, "ended", "applied", "continued".
        self.seen: Counter[str] = Counter()
        self.episodes: dict[int, Episode] = {}
        self._reader = Reader(declaration)
        self._runs: dict[int, Run] = {}
        self._lanes: dict[int, Lane] = {}
        self._waiting: list[Lane] = []
        self._answered: dict[int, Lane] = {}
        self._has_forgotten = False
        self._random = np.random.default_rng(0)

    def forget(self) -> None:
        """As a server that has restarted."""
        self.episodes, self._lanes, self._answered = {}, {}, {}
        self._has_forgotten = True

    def abort(self, number: int) -> None:
        episode = self.episodes.pop(number)
        self._lanes = {n: lane for n, lane in self._lanes.items() if lane.episode is not episode}
        self._waiting = [lane for lane in self._waiting if lane.episode is not episode]

    def apply(self, step: messages.Step) -> None:
        for actions in step.applied:
            for number, action in self._reader.applied(actions):
                self._replace_action(number, action)
        for start in step.starts:
            self._start(start)
        for join in step.joins:
            self._join(join)
        if len(step.rewards.lanes) != len(step.rewards.values):
            raise Fault("Rewards: expected one value for each lane.")
        for number, value in zip(step.rewards.lanes, step.rewards.values, strict=True):
            _find("lane", number, self._lanes).carried += value
        states = self._reader.states(step.states)
        for row in self._reader.rows(step):
            self._take_row(row, states)
        for end in step.ends:
            self._end(end)
        self._check_pace()

    def answer(self) -> list[messages.Actions]:
        """The actions for the lanes that wait, last first: no client may count on an order."""
        waiting, self._waiting = self._waiting[::-1], []
        self._answered = {lane.number: lane for lane in waiting}
        answers = []
        for role, layout in enumerate(self._reader.actions):
            if lanes := [lane for lane in waiting if lane.role == role]:
                columns = layout.pack([self._choose(lane, layout) for lane in lanes])
                packed = [column.tobytes() for column in columns]
                numbers = [lane.number for lane in lanes]
                answers.append(messages.Actions(role=role, lanes=numbers, columns=packed))
        return answers

    def _choose(self, lane: Lane, layout: Layout) -> Any:
        run = lane.episode.run
        assert run is not None
        leaf = layout.leaves[0]
        legal = np.arange(leaf.low, leaf.high + 1)
        if self.play is plays.MASKS:
            legal = legal[plays.mask(len(run.actions))]
        elif self.play is plays.DEADLINE:
            legal = legal[legal != plays.FALLBACK_ACTION]
        run.actions.append(int(self._random.choice(legal)))
        if self.play is not plays.SPACES:
            return run.actions[-1]
        plays.PARTS.seed(int(self._random.integers(2**30)))
        run.parts = plays.PARTS.sample()
        return run.actions[-1], run.parts

    def _replace_action(self, number: int, action: int) -> None:
        lane = self._answered.pop(number, None)
        if lane is None or lane.episode.run is None:
            raise Fault(f"Step.applied names lane {number}, which the last Reply gave no action.")
        _expect(f"Step.applied, lane {number}: the action", plays.FALLBACK_ACTION, action)
        lane.episode.run.actions[-1] = action
        self.seen["applied"] += 1

    def _start(self, start: messages.Start) -> None:
        if start.episode in self.episodes:
            raise Fault(f"Start: episode {start.episode} is open already.")
        if self.grants is not None and start.episode not in self.grants:
            raise Fault(f"Start: episode {start.episode} has no Grant. Send an Offer, and wait.")
        if start.continued and not self._has_forgotten:
            raise Fault(f"Start: episode {start.episode} is `continued`, and no server lost it.")
        self.episodes[start.episode] = Episode(start)

    def _join(self, join: messages.Join) -> None:
        episode = _find("episode", join.episode, self.episodes)
        if join.lane in self._lanes:
            raise Fault(f"Join: lane {join.lane} is open already.")
        role, agent = self._reader.role(join.role), None
        episode.joined += 1
        if self.play is plays.TURNS:
            kind = join.WhichOneof("agent")
            agent = kind and getattr(join, kind)
            if (found := (agent, self._reader.roles[role])) not in plays.AGENTS:
                raise Fault(f"Join: expected an agent and role among {plays.AGENTS}, got {found}.")
        if episode.joined > len(self.play.declaration.roles):
            raise Fault(f"Join: episode {join.episode} has all its lanes already.")
        self._lanes[join.lane] = Lane(join.lane, episode, role, agent)

    def _take_row(self, row: Row, states: list[tuple[int, list[float]]]) -> None:
        lane = _find("lane", row.lane, self._lanes)
        _expect(f"Lane {lane.number}: Rows.role", lane.role, row.role)
        if lane in self._waiting:
            raise Fault(f"Lane {lane.number} has a row after an ACT row that has no answer yet.")
        counter = row.observation[0] if self.play is plays.SPACES else row.observation
        if not all(float(number).is_integer() and number >= -1 for number in counter):
            raise Fault(
                f"Lane {lane.number}: expected the observation (k, t, action, seed, level) as "
                f"little-endian FLOAT32, got {counter.tolist()}."
            )
        k, t, previous, seed, level = map(int, counter)
        run = lane.episode.run = lane.episode.run or self._begin(lane.episode, k, t, previous)
        where = f"Episode k={run.k}, t={len(run.actions)}:"
        _expect(f"{where} the observation's (k, t)", (run.k, len(run.actions)), (k, t))
        _expect(f"{where} the action that was applied", run.actions[-1] if t else 0, previous)
        _expect(f"{where} the seed", run.seed, seed)
        _expect(f'{where} the option "level"', run.level, level)
        kinds = [plays.last_kind(k)] if t == plays.length(k) else self.play.kinds(t)
        if row.kind not in kinds:
            expected = " or ".join(map(_kind_name, kinds))
            raise Fault(f"{where} the row's kind: expected {expected}, got {_kind_name(row.kind)}.")
        if lane.t is not None or not lane.episode.start.continued:
            earned = sum(plays.reward(i, run.actions[i]) for i in range(lane.t or 0, t))
            _expect(f"{where} the reward of lane {lane.number}", earned, row.reward + lane.carried)
        lane.t, lane.carried = t, 0.0
        self.seen[_kind_name(row.kind)] += 1
        if self.play is plays.SPACES:
            _check_echo(where, run.parts, row.observation[1])
        if row.kind in _LAST:
            del self._lanes[lane.number]
            return
        if self.play is plays.MASKS:
            _expect(f"{where} the mask", plays.mask(t), row.mask)
            _expect(f"{where} the info", {"t": t}, row.info)
        if self.play is plays.TURNS:
            _expect(f"{where} the agent whose turn it is", plays.AGENTS[t % 2][0], lane.agent)
            if (lane.episode.start.episode, [k, t]) not in states:
                raise Fault(f"{where} expected the state {[k, t]} in the same Step, got {states}.")
        if row.kind in GIVEN:
            self._check_given(where, row, lane.episode.start, t)
            run.actions.append(row.action)
        else:
            self._waiting.append(lane)

    def _begin(self, episode: Episode, k: int, t: int, previous: int) -> Run:
        start = episode.start
        if self.play is not plays.LOCAL:
            evaluation = self.play is plays.EVALUATION and k % 2 == 1
            _expect(f"Episode k={k}: Start.evaluation", evaluation, start.evaluation)
        if not start.continued and (t or k in self._runs):
            cure = "An episode that goes on needs Start.continued."
            raise Fault(
                f"Episode k={k} starts at t={t}{', a second time' * (k in self._runs)}. "
                + (cure if self._has_forgotten else "Each starts once, at t=0.")
            )
        seed, level = -1 if self.seed is None else self.seed + k, self.level
        if self.grants is not None:
            seed, level = self.grants.pop(start.episode)
        run = self._runs.setdefault(k, Run(k, seed, level))
        self.seen["continued"] += start.continued
        self.seen["evaluation"] += start.evaluation
        if start.continued and self.play is plays.LOCAL:
            # The rows that it held are gone with the server.
            run.actions += [previous] * (min(t, plays.length(k)) - len(run.actions))
        return run

    def _check_given(self, where: str, row: Row, start: messages.Start, t: int) -> None:
        if row.draw is not None:
            self._check_draw(where, row.draw, start, t)
            expected = plays.local_action(row.draw.version, t)
        else:
            expected = plays.LOGGED_ACTION if row.kind == messages.LOGGED else plays.FALLBACK_ACTION
        _expect(f"{where} the action of a {_kind_name(row.kind)} row", expected, row.action)

    def _check_draw(self, where: str, draw: Draw, start: messages.Start, t: int) -> None:
        if not 1 <= draw.version <= self.policy_version:
            raise Fault(
                f"{where} this server never sent policy version {draw.version}. After "
                "Welcome.resumed = false, drop the rows that wait, and ask for a policy anew."
            )
        self.seen[f"version {draw.version}"] += 1
        state, *noise = draw.sample.tolist()
        _expect(f"{where} the log-probability", -(draw.version + t), draw.log_probability)
        _expect(f"{where} the policy's `state`, which `next_state` counts up from 0", t, state)
        if start.evaluation and any(noise):
            raise Fault(f"{where} an evaluation is greedy, and the policy got the noise {noise}.")
        if not start.evaluation and not all(noise):
            raise Fault(f"{where} training explores. Feed `normal_noise` and `gumbel_noise`.")

    def _end(self, end: messages.End) -> None:
        episode = _find("episode", end.episode, self.episodes)
        if end.abandoned or episode.run is None:
            raise Fault(f"End: episode {end.episode} was abandoned. The simulator never does that.")
        k = episode.run.k
        if any(lane.episode is episode for lane in self._lanes.values()):
            raise Fault(f"Episode k={k} ends with an open lane. Each needs its last row first.")
        _expect(f"Episode k={k}: End.stats", {"length": plays.length(k)}, dict(end.stats))
        del self.episodes[end.episode]
        self.seen["ended"] += 1

    def _check_pace(self) -> None:
        if len(self.episodes) > self.play.width:
            raise Fault(f"Episodes {list(self.episodes)} are all open. Is an End missing?")
        if self._waiting and len(self._waiting) != self.play.width:
            raise Fault(f"Expected {self.play.width} ACT rows in a Step, got {len(self._waiting)}.")
        if not self._has_forgotten and sorted(self._runs) != list(range(len(self._runs))):
            raise Fault(f"An episode was skipped: these k have come: {sorted(self._runs)}.")


def _check_echo(where: str, sent: Any, echoed: Any) -> None:
    for key in plays.PARTS.spaces:
        expected = np.zeros_like(echoed[key]) if sent is None else sent[key]
        _expect(f'{where} the part "{key}"', expected.tolist(), echoed[key].tolist())


def _kind_name(kind: int) -> str:
    return _KIND_NAMES.get(kind, str(kind))


def _expect(what: str, expected: object, got: object) -> None:
    if expected != got:
        raise Fault(f"{what}: expected {expected!r}, got {got!r}.")


def _find(noun: str, number: int, known: dict[int, _Item]) -> _Item:
    if number not in known:
        opener = "Join" if noun == "lane" else "Start"
        raise Fault(f"It names {noun} {number}, which is not open. Is its {opener} missing?")
    return known[number]
