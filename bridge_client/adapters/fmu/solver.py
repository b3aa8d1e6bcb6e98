"""Integrates a model-exchange unit with FMPy's CVode, and handles its events."""

import ctypes
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from fmpy import fmi2
from fmpy.fmi1 import FMICallException
from fmpy.sundials import CVodeSolver
from fmpy.sundials.cvode import CVodeSVtolerances
from fmpy.sundials.libraries import sundials_cvode

from bridge_client.adapters.fmu.model import Model, UnitFailed

# A tenth of FMPy's default, since CVode starts anew at each step and the errors add up.
_TOLERANCE = 1e-6
# Beyond these, a step is taken to be stuck: CVode's steps between two events, the events, and
# the rounds of one event.
_MOST_STEPS, _MOST_EVENTS, _MOST_ROUNDS = 100_000, 10_000, 1_000

_set_stop_time = sundials_cvode.CVodeSetStopTime
_set_stop_time.argtypes = [ctypes.c_void_p, ctypes.c_double]


class Solver:
    """Between two calls, the unit is in FMI's continuous-time mode."""

    def __init__(self, model: Model, fmu: Any) -> None:
        self._model, self._fmu = model, fmu
        self._update = fmu.newDiscreteStates if model.is_fmi2 else fmu.updateDiscreteStates
        self._cvode: _CVode | None = None
        self._next_event = math.inf

    def start(self, time: float) -> None:
        """Follows the unit's initialisation, which leaves it in event mode."""
        if self._finish_event():
            raise UnitFailed("It ended its simulation at the start.")
        # One serves all episodes, since FMPy frees only part of its memory.
        self._cvode = self._cvode or _CVode(self._model, self._fmu, time)

    def advance(self, time: float, seconds: float, set_inputs: Callable[[], None]) -> bool:
        """Returns whether the model has ended its simulation."""
        assert self._cvode is not None
        fmu, end = self._fmu, time + seconds
        rounding = 1e-9 * seconds + 8 * math.ulp(end)
        # New inputs are an event: only then may discrete ones and parameters change.
        fmu.enterEventMode()
        set_inputs()
        if self._finish_event():
            return True
        for _ in range(_MOST_EVENTS):
            # An event that rounding puts just beyond the end belongs to this step.
            target = self._next_event if self._next_event <= end + rounding else end
            if target - time > rounding:
                crossed, time = self._cvode.integrate(time, target)
            else:
                crossed, time = False, max(time, target)
            fmu.setTime(time)
            asked = ended = False
            if self._model.interface.needsCompletedIntegratorStep:
                asked, ended = fmu.completedIntegratorStep()
            if not ended and (crossed or asked or time >= self._next_event):
                fmu.enterEventMode()
                ended = self._finish_event()
            if ended or time >= end - rounding:
                return bool(ended)
        raise UnitFailed(f"It had {_MOST_EVENTS:,} events in one step, the last at {time:g} s.")

    def _finish_event(self) -> bool:
        for _ in range(_MOST_ROUNDS):
            again, ended, _, _, has_next, next_event = self._update()
            if ended:
                return True
            if not again:
                self._next_event = next_event if has_next else math.inf
                self._fmu.enterContinuousTimeMode()
                return False
        raise UnitFailed(f"An event had not settled after {_MOST_ROUNDS:,} rounds.")


class _CVode(CVodeSolver):
    def __init__(self, model: Model, fmu: Any, time: float) -> None:
        self._failure: FMICallException | None = None
        super().__init__(
            nx=model.description.numberOfContinuousStates,
            nz=model.description.numberOfEventIndicators,
            get_x=fmu.getContinuousStates,
            set_x=fmu.setContinuousStates,
            get_dx=fmu.getDerivatives if model.is_fmi2 else fmu.getContinuousStateDerivatives,
            get_z=fmu.getEventIndicators,
            get_nominals=fmu.getNominalsOfContinuousStates,
            set_time=fmu.setTime,
            input=SimpleNamespace(apply=lambda time: None),  # They hold for the whole step.
            startTime=time,
            relativeTolerance=model.tolerance or _TOLERANCE,
            maxNumSteps=_MOST_STEPS,
        )

    def integrate(self, time: float, target: float) -> tuple[bool, float]:
        """Returns whether an event indicator crossed zero on the way, and the time reached."""
        self._failure = None
        self.reset(time)
        # FMPy's reset reads the states' new nominal values, but does not pass them on.
        CVodeSVtolerances(self.cvode_mem, self.reltol, self.abstol)
        # Otherwise CVode evaluates the model beyond the target, where it may not be valid.
        _set_stop_time(self.cvode_mem, target)
        try:
            _, roots, reached = self.step(time, target)
        except RuntimeError:
            raise self._failure or UnitFailed(f"CVode failed: {self.error_info[-1]}") from None
        return bool(roots.any()), reached

    def f(self, *arguments: Any) -> int:
        return self._status(super().f, arguments)

    def g(self, *arguments: Any) -> int:
        return self._status(super().g, arguments)

    def _status(self, evaluate: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        """An exception cannot pass through CVode, which would go on with stale numbers."""
        try:
            return evaluate(*arguments)
        except FMICallException as failure:
            self._failure = failure
            # After a positive number, CVode tries a shorter step.
            return 1 if failure.status == fmi2.fmi2Discard else -1
