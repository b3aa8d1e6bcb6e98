"""Decides how each episode is played, when enough is known, and what it all means."""

import itertools
from collections.abc import Sequence

from bridge_client.checking import effects, endings, payoffs
from bridge_client.checking.effects import Probe
from bridge_client.checking.repeats import Repeats
from bridge_client.checking.report import Finding
from bridge_client.checking.roles import FlatRole
from bridge_client.checking.traces import LONG_HOLD, Trace, Trial

# Actions that change at every step cancel out, and leave a simulator near its start.
_HOLDS = (1, 8, 1, LONG_HOLD)
_FEW_EPISODES, _MANY_EPISODES = 8, 200
_ENOUGH_STEPS = 1000


class Plan:
    def __init__(self, roles: Sequence[FlatRole], seed: int) -> None:
        self.traces: list[Trace] = []
        #: Without seeds no episode can be played twice, so there are no repeats or twins.
        self.takes_seeds = True
        self._roles = roles
        self._trials = map(Trial, itertools.count(seed), itertools.cycle(_HOLDS))
        self._repeats = Repeats(next(self._trials))
        self._probes = {control: Probe(control) for role in roles for control in role.controls}
        self._distinct: list[Trace] = []  # closed, and no repeat or twin of another
        self._latest: dict[int, Trace] = {}

    def begin(self, copy: int) -> Trace:
        """The next episode of this copy of the simulator."""
        trace = self._latest[copy] = self._choose(self._latest.get(copy))
        self.traces.append(trace)
        return trace

    def note(self, trace: Trace) -> None:
        """Takes in an episode that has been closed."""
        if trace.trial.varied is not None:
            self._probes[trace.trial.varied].note(trace)
            return
        if trace.trial == self._repeats.trial:
            self._repeats.note(trace)
        if trace.trial != self._repeats.trial or trace is self.traces[0]:
            self._distinct.append(trace)

    @property
    def complete(self) -> bool:
        episodes, steps = len(self._distinct), sum(trace.steps for trace in self._distinct)
        explored = episodes >= (_FEW_EPISODES if steps >= _ENOUGH_STEPS else _MANY_EPISODES)
        if explored and episodes < _MANY_EPISODES:
            explored = not endings.may_hide_time_limit(self._distinct)
        settled = self._repeats.settled or not self.takes_seeds
        return explored and settled and not any(map(self._is_open, self._unsure()))

    @property
    def has_enough_data(self) -> bool:
        """Whether the values so far are more than those of one short episode."""
        steps = sum(trace.steps for trace in self.traces)
        return len(self._distinct) >= endings.ENOUGH_EPISODES or steps >= _ENOUGH_STEPS

    def conclude(self) -> tuple[list[Finding], list[str]]:
        """The findings, and what could not be examined."""
        whole = [trace for trace in self._distinct if trace.whole]
        time_limit = list(endings.time_limit(whole))
        findings = [*self._repeats.findings(whole), *time_limit]
        findings += endings.flat_return(whole)
        skipped = []
        steered = all(trace.steered for trace in self.traces)
        reason = "too few episodes ended" if steered else "the loop chose actions itself"
        if not self.takes_seeds:
            reason = "this simulator takes no seed for an episode"
        if not (self._repeats.agree or self._repeats.differ):
            skipped.append(f"the seed and leftover state, because {reason}.")
        if len(whole) < endings.ENOUGH_EPISODES:
            skipped.append("the time limit, because too few episodes ended.")
        for role in self._roles:
            if not time_limit:  # Until that is mended, a termination need not be a failure.
                findings += payoffs.failing_pays(role, whole)
            found = self._effects(role)
            findings += found or []
            if found is None:
                skipped.append(f"{role.prefix}the effect of actions, because too few were tried.")
        return findings, skipped

    def _choose(self, previous: Trace | None) -> Trace:
        if self.takes_seeds and self._repeats.wants(previous):
            self._repeats.traces.append(Trace(self._repeats.trial, previous))
            return self._repeats.traces[-1]
        # The least tried first, so that one idle control does not use up the time.
        for probe in sorted(self._unsure(), key=lambda probe: len(probe.twins)):
            if not probe.running and (original := probe.next_original(self._distinct)):
                twin = Trace(original.trial._replace(varied=probe.control), previous)
                probe.twins[twin] = original
                return twin
        return Trace(next(self._trials), previous)

    def _unsure(self) -> list[Probe]:
        if self._repeats.differ or not self.takes_seeds:
            return []  # Any twin would differ.
        return [probe for probe in self._probes.values() if not probe.tried]

    def _is_open(self, probe: Probe) -> bool:
        """Whether waiting would tell more. A role may never turn up."""
        return probe.running or (bool(probe.twins) and len(self._distinct) < _MANY_EPISODES)

    def _effects(self, role: FlatRole) -> list[Finding] | None:
        probes = [self._probes[control] for control in role.controls]
        if self._repeats.agree and all(probe.tried for probe in probes):
            return list(effects.from_twins(role, probes))
        if self._repeats.agree and any(probe.moves_observation for probe in probes):
            return None
        return effects.from_statistics(role, self.traces)
