"""Plays a few episodes of its own, to learn what a unit's description does not say.

Their seeds and actions are fixed, so every client comes to the same answers.
"""

import contextlib
import functools
import itertools
import logging
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bridge_client.adapters.fmu.episode import Episode
from bridge_client.adapters.fmu.model import Model, UnitFailed, Variable
from bridge_client.adapters.fmu.task import Task
from bridge_client.adapters.fmu.unit import Isolation, Unit
from bridge_client.errors import TaskError

logger = logging.getLogger("bridge_client")

Inputs = dict[Variable, list[float]]

# The most steps of an episode that is compared, and of one whose costs are measured.
_COMPARED_STEPS, _COST_STEPS = 50, 1000
# From the fastest to the safest, with what a user is told.
_ISOLATIONS = {
    Isolation("reset"): "",
    Isolation("new instance"): "each episode gets a new instance",
    Isolation("reset", True): "each copy gets a library of its own",
    Isolation("new instance", True): "each episode gets a new instance, and each copy a library",
    Isolation("reload", True): "its library is loaded again for each episode",
}


class _State(NamedTuple):
    """What the task has read after a step, by name, and the time that the unit has reached."""

    readings: dict[str, list[float]]
    clock: float


class Baseline(NamedTuple):
    """How some simple policies fare."""

    #: What a step costs those that do not fail, or at worst one that does.
    usual_cost: float
    #: Whether any of them played an episode with no failed step.
    can_finish: bool


class Probe:
    def __init__(self, model: Model, task: Task, copies: int = 1) -> None:
        self._model, self._task, self._copies = model, task, copies
        self._length = min(task.horizon, _COMPARED_STEPS)
        self._actions = list(itertools.islice(self._random_actions(0), self._length))
        own = model.interface.canBeInstantiatedOnlyOncePerProcess
        allowed = [
            each
            for each in _ISOLATIONS
            if (each.own_library or not own) and (each.restart != "reset" or not task.new_instance)
        ]
        try:
            self.isolation = self._choose(allowed)
        except UnitFailed:
            # It did not start, or failed for good. The real episodes report that, on a sound
            # library, unless their options avoid it.
            self.isolation = Isolation("new instance", own_library=True)

    @functools.cached_property
    def baseline(self) -> Baseline:
        held = [itertools.repeat(self._held(share)) for share in (0.0, 0.5, 1.0)]
        length = min(self._task.horizon, _COST_STEPS)
        lasted: list[float] = []
        failed: list[float] = []
        can_finish = False
        with self._open(self.isolation) as unit:
            for seed, actions in enumerate([*held, *map(self._random_actions, range(3))]):
                episode = None
                with _unless_fatal():
                    episode = self._start(unit, seed)
                    while episode.steps < length and not episode.terminated:
                        episode.step(next(actions))
                if episode is not None:
                    sound = episode.steps == length or episode.terminated
                    can_finish |= sound
                    costs = lasted if sound and not episode.failures else failed
                    costs.append(-episode.mean_reward)
        cost = statistics.median_high(lasted) if lasted else max(failed, default=0.0)
        return Baseline(cost, can_finish)

    def _choose(self, allowed: Sequence[Isolation]) -> Isolation:
        """The first of them under which episodes are those of a unit that was just loaded."""
        path, fastest = self._model.path, allowed[0]
        expected = self._play_once(fastest, self._actions)
        isolation, difference = self._try(fastest, expected)
        if difference is not None:
            # A start that fails on a new unit too says nothing about state.
            for seed in (1, 2):
                with self._open(Isolation(own_library=True)) as unit:
                    self._start(unit, seed)
            if _difference(expected, self._play_once(Isolation(own_library=True), self._actions)):
                logger.warning(
                    "%s does not repeat an episode even when it is loaded anew: %s. So its reset "
                    "cannot be tested, and each episode gets a new instance. If it has noise of "
                    "its own, draw the seed for that under reset.",
                    path,
                    difference,
                )
                return Isolation("new instance", fastest.own_library or self._copies > 1)
            fault = f"{path} keeps state from one episode or copy to another: {difference}."
            trials = (self._try(each, expected) for each in allowed[1:])
            cure = next((each for each, differs in trials if differs is None), None)
            if cure is None:
                raise TaskError(f"{fault} Not even loading it again clears that. Export it anew.")
            logger.warning("%s So %s.", fault, _ISOLATIONS[cure])
            isolation = cure
        self._check_clock(expected)
        self._check_actions(isolation, expected)
        return isolation

    def _try(self, isolation: Isolation, expected: list[_State]) -> tuple[Isolation, str | None]:
        """Repeats an episode after others, and beside another copy. Says where it then differs."""
        # After a failed step comes a new instance, which would leave the reset untested.
        actions = self._actions[: len(expected) - 1]
        others = list(itertools.islice(self._random_actions(1), self._length))
        with contextlib.ExitStack() as stack:
            unit = stack.enter_context(self._open(isolation))
            beside: Iterable[object] = ()
            if self._copies > 1:
                beside = self._play(stack.enter_context(self._open(isolation)), 2, others)
            try:
                list(self._play(unit, 1, others))
                for _ in range(2):
                    # One step of each in turn, as the copies are played.
                    turns = itertools.zip_longest(self._play(unit, 0, actions), beside)
                    played = [state for state, _ in turns if state is not None]
                    if difference := _difference(expected, played):
                        return isolation, difference
            except UnitFailed as failure:
                if failure.fatal:
                    raise
                return isolation, str(failure).rstrip(".")
            # The unit has changed it, if its reset failed.
            return unit.isolation, None

    def _check_clock(self, states: Sequence[_State]) -> None:
        """FMI 2 cannot declare a fixed internal step, but the unit's clock may show one."""
        # The first step may be special, and the last may have ended the simulation.
        steps = np.diff([state.clock for state in states[1:-1]])
        if steps.size and np.ptp(steps) > 0.01 * self._task.step_s:
            raise self._task.step_error(
                f"the unit has a fixed step of its own: its clock moves by {steps.min():g} s in "
                f"some steps and by {steps.max():g} s in others. Give a whole number of its steps."
            )

    def _check_actions(self, isolation: Isolation, states: Sequence[_State]) -> None:
        """Finds a fixed internal step by the actions that it ignores."""
        outputs = [self._outputs(state) for state in states]
        moves = [step for step in range(len(states) - 1) if outputs[step] != outputs[step + 1]]
        gaps = np.diff(moves)
        if len(gaps) < 2 or gaps.max() < 2 or np.ptp(gaps) > 1 or moves[0] >= gaps.max():
            return
        for extreme in (self._held(0.0), self._held(1.0)):
            actions = [own if step in moves else extreme for step, own in enumerate(self._actions)]
            if list(map(self._outputs, self._play_once(isolation, actions))) != outputs:
                return
        raise self._task.step_error(
            f"the unit moves only about every {gaps.mean() * self._task.step_s:.2g} s, and "
            "ignores the actions in between. Give a whole number of its own steps."
        )

    def _outputs(self, state: _State) -> list[list[float]]:
        """The readings that do not just echo an input."""
        variables = self._model.variables
        return [each for name, each in sorted(state.readings.items()) if not variables[name].steers]

    def _play_once(self, isolation: Isolation, actions: Sequence[Inputs]) -> list[_State]:
        with self._open(isolation) as unit:
            return list(self._play(unit, 0, actions))

    def _play(self, unit: Unit, seed: int, actions: Sequence[Inputs]) -> Iterator[_State]:
        """Yields the start, and each step until the episode ends or a step fails."""
        episode, clock = self._start(unit, seed), self._model.clock
        yield _State(episode.readings, episode.time)
        with _unless_fatal():
            for inputs in actions:
                episode.step(inputs)
                yield _State(episode.readings, unit.get(clock)[0] if clock else episode.time)
                if episode.terminated:
                    return

    def _start(self, unit: Unit, seed: int) -> Episode:
        return Episode(unit, self._task, np.random.default_rng(seed), self._task.options)

    def _open(self, isolation: Isolation) -> contextlib.closing[Unit]:
        return contextlib.closing(Unit(self._model, isolation))

    def _held(self, share: float) -> Inputs:
        return self._task.inputs_at(lambda: share)

    def _random_actions(self, seed: int) -> Iterator[Inputs]:
        random = np.random.default_rng([seed, 1])  # Not the numbers that draw the start.
        while True:
            yield self._task.inputs_at(random.random)


def _difference(expected: Sequence[_State], played: Sequence[_State]) -> str | None:
    for step, (one, other) in enumerate(zip(expected, played, strict=False)):
        for name, values in one.readings.items():
            if not np.allclose(values, other.readings.get(name, np.nan), rtol=1e-9, atol=0):
                return f'"{name}" differs {f"at step {step}" if step else "at the start"}'
    return None if len(expected) == len(played) else "the episode's length differs"


@contextlib.contextmanager
def _unless_fatal() -> Iterator[None]:
    """Lets a failed call end the block."""
    try:
        yield
    except UnitFailed as failure:
        if failure.fatal:
            raise
