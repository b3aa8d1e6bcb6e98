"""Plays a few episodes of its own, to learn what a unit's description does not say.

Their seeds and actions are fixed, so every client comes to the same answers.
"""

import contextlib
import functools
import itertools
import logging
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bridge_client.adapters.fmu.model import Model, UnitFailed
from bridge_client.adapters.fmu.trial import Trial
from bridge_client.adapters.fmu.unit import Isolation
from bridge_client.errors import TaskError
from bridge_client.tasks.spec import Spec

logger = logging.getLogger("bridge_client")

# Each call gives the share of its range that the next number of an action takes.
Shares = Callable[[], float]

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
    def __init__(self, model: Model, spec: Spec, copies: int = 1) -> None:
        self._model, self._spec, self._copies = model, spec, copies
        self._length = min(spec.horizon, _COMPARED_STEPS)
        new_instance = _wants_new_instance(spec)
        own = model.interface.canBeInstantiatedOnlyOncePerProcess
        allowed = [
            each
            for each in _ISOLATIONS
            if (each.own_library or not own) and (each.restart != "reset" or not new_instance)
        ]
        try:
            self.isolation = self._choose(allowed)
        except UnitFailed:
            # It did not start, or failed for good. The real episodes report that, on a sound
            # library, unless their options avoid it.
            self.isolation = Isolation("new instance", own_library=True)

    @functools.cached_property
    def baseline(self) -> Baseline:
        policies = [*map(_held, (0.0, 0.5, 1.0)), *map(_random, range(3))]
        length = min(self._spec.horizon, _COST_STEPS)
        lasted: list[float] = []
        failed: list[float] = []
        can_finish = False
        with self._open(self.isolation) as trial:
            for seed, shares in enumerate(policies):
                started = False
                with _unless_fatal():
                    trial.start(seed)
                    started = True
                    while trial.steps < length and not trial.terminated:
                        trial.advance(shares)
                if started:
                    sound = trial.steps == length or trial.terminated
                    can_finish |= sound
                    costs = lasted if sound and not trial.failed[0] else failed
                    costs.append(-trial.total / (trial.steps or 1))
        cost = statistics.median_high(lasted) if lasted else max(failed, default=0.0)
        return Baseline(cost, can_finish)

    def _choose(self, allowed: Sequence[Isolation]) -> Isolation:
        """The first of them under which episodes are those of a unit that was just loaded."""
        path, fastest = self._model.path, allowed[0]
        expected = self._play_once(fastest)
        isolation, difference = self._try(fastest, expected)
        if difference is not None:
            # A start that fails on a new unit too says nothing about state.
            for seed in (1, 2):
                with self._open(Isolation(own_library=True)) as trial:
                    trial.start(seed)
            if _difference(expected, self._play_once(Isolation(own_library=True))):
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
        with contextlib.ExitStack() as stack:
            trial = stack.enter_context(self._open(isolation))
            beside: Iterable[object] = ()
            if self._copies > 1:
                other = stack.enter_context(self._open(isolation))
                beside = self._play(other, 2, _random(1), self._length)
            try:
                list(self._play(trial, 1, _random(1), self._length))
                for _ in range(2):
                    # After a failed step comes a new instance, which leaves the reset untested.
                    again = self._play(trial, 0, _random(0), len(expected) - 1)
                    # One step of each in turn, as the copies are played.
                    turns = itertools.zip_longest(again, beside)
                    played = [state for state, _ in turns if state is not None]
                    if difference := _difference(expected, played):
                        return isolation, difference
            except UnitFailed as failure:
                if failure.fatal:
                    raise
                return isolation, str(failure).rstrip(".")
            # The unit has changed it, if its reset failed.
            return trial.unit.isolation, None

    def _check_clock(self, states: Sequence[_State]) -> None:
        """FMI 2 cannot declare a fixed internal step, but the unit's clock may show one."""
        # The first step may be special, and the last may have ended the simulation.
        steps = np.diff([state.clock for state in states[1:-1]])
        if steps.size and np.ptp(steps) > 0.01 * self._spec.step_s:
            raise self._spec.step_node.error(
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
        for extreme in (0.0, 1.0):
            with self._open(isolation) as trial:
                shares = _between(moves, extreme, trial)
                played = self._play(trial, 0, shares, self._length)
                if list(map(self._outputs, played)) != outputs:
                    return
        raise self._spec.step_node.error(
            f"the unit moves only about every {gaps.mean() * self._spec.step_s:.2g} s, and "
            "ignores the actions in between. Give a whole number of its own steps."
        )

    def _outputs(self, state: _State) -> list[list[float]]:
        """The readings that do not just echo an input."""
        variables = self._model.variables
        return [each for name, each in sorted(state.readings.items()) if not variables[name].steers]

    def _play_once(self, isolation: Isolation) -> list[_State]:
        with self._open(isolation) as trial:
            return list(self._play(trial, 0, _random(0), self._length))

    def _play(self, trial: Trial, seed: int, shares: Shares, steps: int) -> Iterator[_State]:
        """Yields the start, and each step until the episode ends or a step fails."""
        clock, time = self._model.clock, trial.backend.time()
        trial.start(seed)
        yield _State(trial.readings(), time().item())
        with _unless_fatal():
            while trial.steps < steps and not trial.terminated:
                trial.advance(shares)
                yield _State(trial.readings(), trial.unit.get(clock)[0] if clock else time().item())

    def _open(self, isolation: Isolation) -> contextlib.closing[Trial]:
        return contextlib.closing(Trial(self._model, self._spec, isolation))


def _wants_new_instance(spec: Spec) -> bool:
    if (node := spec.setting("new_instance")) is None:
        return False
    if (word := node.word(None).lower()) not in ("true", "false", "yes", "no"):
        raise node.error(f'expected true or false, got "{node.text}".')
    return word in ("true", "yes")


def _held(share: float) -> Shares:
    return lambda: share


def _random(seed: int) -> Shares:
    return np.random.default_rng([seed, 1]).random  # Not the numbers that draw the start.


def _between(moves: Sequence[int], extreme: float, trial: Trial) -> Shares:
    """The first random actions in the steps `moves`, and the extreme in the others."""
    random = _random(0)
    return lambda: (extreme, random())[trial.steps in moves]


def _difference(expected: Sequence[_State], played: Sequence[_State]) -> str | None:
    for step, (one, other) in enumerate(zip(expected, played, strict=False)):
        for name, values in one.readings.items():
            if not np.allclose(values, other.readings[name], rtol=1e-9, atol=0, equal_nan=True):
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
