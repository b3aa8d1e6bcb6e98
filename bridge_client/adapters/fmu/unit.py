"""One running instance of a model, with the same methods under FMI 2 and FMI 3."""

import contextlib
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from fmpy import fmi2, fmi3
from fmpy.fmi1 import FMICallException

from bridge_client.adapters.fmu.interrupts import interrupts
from bridge_client.adapters.fmu.messages import log
from bridge_client.adapters.fmu.model import Model, UnitFailed, Variable
from bridge_client.errors import TaskError

logger = logging.getLogger("bridge_client")

Values = Mapping[Variable, Sequence[Any]]

# Some units log every call, which is slow. After this many notes, one logs only its problems.
_MOST_NOTES = 100
_PROBLEMS = ("logStatusWarning", "logStatusDiscard", "logStatusError", "logStatusFatal")


class Isolation(NamedTuple):
    """What keeps an episode apart from the earlier ones, and from the other copies."""

    restart: Literal["reset", "new instance", "reload"] = "reset"
    own_library: bool = False


class Unit:
    def __init__(self, model: Model, isolation: Isolation) -> None:
        self.model, self.isolation = model, isolation
        self._exists = self._running = False
        self._notes = 0
        self._folder = model.unpack(own=isolation.own_library)
        self._load()

    def start(self, time: float, values: Values) -> None:
        """Begins a simulation."""
        if self._running and self.isolation.restart == "reset":
            log.clear()
            try:
                with self._calling():
                    self._fmu.terminate()
                    self._fmu.reset()
                    self._initialize(time, values)
                return
            except UnitFailed as failure:
                self.isolation = self.isolation._replace(restart="new instance")
                logger.warning(
                    "%s could not be reset, so each episode gets a new instance. %s",
                    self.model.path,
                    failure,
                )
        self.close()
        if self.isolation.restart == "reload":
            self._fmu.freeLibrary()
            self._load()
        log.clear()
        with self._calling():
            self._instantiate()
            self._initialize(time, values)

    def advance(self, time: float, seconds: float, inputs: Values) -> bool:
        """Returns whether the model has ended its simulation."""
        log.clear()
        with self._calling():
            if self._solver is not None:
                ended = self._solver.advance(time, seconds, lambda: self._set(inputs))
            else:
                self._set(inputs)
                ended = self._do_step(time, seconds)
            if ended and log.has_error:
                raise UnitFailed("It ended its simulation with an error.")
            if log.notes and self._notes < _MOST_NOTES and not ended:
                self._notes += log.notes
                self._limit_logging()
        return ended

    def get(self, variable: Variable, *, finite: bool = True) -> list[float]:
        count = () if self.model.is_fmi2 else (variable.size,)
        with self._calling():
            got = getattr(self._fmu, f"get{variable.type}")([variable.reference], *count)
            if finite and not all(map(math.isfinite, got)):
                shown = got[0] if len(got) == 1 else list(got)
                raise UnitFailed(f'"{variable.name}": expected a finite number, got {shown}.')
        return [float(value) for value in got]

    def close(self) -> None:
        """Frees the instance. The library stays loaded, since many crash when they are unloaded."""
        with interrupts.held_back():
            if self._running:
                with contextlib.suppress(UnitFailed), self._calling():
                    self._fmu.terminate()
            if self._exists:
                version = 2 if self.model.is_fmi2 else 3
                getattr(self._fmu, f"fmi{version}FreeInstance")(self._fmu.component)
            self._exists = self._running = False

    def _load(self) -> None:
        model, here = self.model, os.getcwd()
        slave, exchanged = (
            (fmi2.FMU2Slave, fmi2.FMU2Model) if model.is_fmi2 else (fmi3.FMU3Slave, fmi3.FMU3Model)
        )
        try:
            self._fmu = (slave if model.has_solver else exchanged)(
                guid=model.description.guid,
                modelIdentifier=model.interface.modelIdentifier,
                unzipDirectory=self._folder,
            )
        except Exception as error:  # FMPy raises nothing more specific.
            raise TaskError(f"{model.path}: its library cannot be loaded. {error}") from None
        finally:
            os.chdir(here)  # FMPy stays in the library's folder if that fails.
        self._solver = None if model.has_solver else _solver(model, self._fmu)

    def _instantiate(self) -> None:
        # Without loggingOn, FMI lets a unit keep the reason for a failure to itself.
        try:
            if self.model.is_fmi2:
                self._fmu.instantiate(loggingOn=True, callbacks=log.fmi2_callbacks)
            else:
                self._fmu.instantiate(loggingOn=True, logMessage=log.add)
        except Exception:  # FMPy raises nothing more specific.
            raise UnitFailed("The unit made no instance.") from None
        self._exists = True

    def _limit_logging(self) -> None:
        if self._notes >= _MOST_NOTES:
            declared = [category.name for category in self.model.description.logCategories]
            if problems := [name for name in _PROBLEMS if name in declared]:
                self._fmu.setDebugLogging(False, declared)
                self._fmu.setDebugLogging(True, problems)

    def _initialize(self, time: float, values: Values) -> None:
        self._limit_logging()
        experiment = {"tolerance": self.model.tolerance, "startTime": time}
        if self.model.is_fmi2:
            self._fmu.setupExperiment(**experiment)
        self._set({v: values[v] for v in values if v.causality != "input"})
        self._fmu.enterInitializationMode(**({} if self.model.is_fmi2 else experiment))
        self._set({v: values[v] for v in values if v.causality == "input"})
        self._fmu.exitInitializationMode()
        if self._solver is not None:
            self._solver.start(time)
        self._running = True

    def _set(self, values: Values) -> None:
        for variable, each in values.items():
            if variable.kind == "whole":
                each = [round(value) for value in each]
            getattr(self._fmu, f"set{variable.type}")([variable.reference], each)

    def _do_step(self, time: float, seconds: float) -> bool:
        if not self.model.is_fmi2:
            return bool(self._fmu.doStep(time, seconds)[1])
        try:
            self._fmu.doStep(time, seconds)
        except FMICallException as failure:
            if failure.status == fmi2.fmi2Discard and self._has_ended():
                return True
            raise
        return False

    def _has_ended(self) -> bool:
        try:
            return self._fmu.getBooleanStatus(fmi2.fmi2Terminated)
        except FMICallException:
            return False

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        with interrupts.held_back():
            try:
                yield
            except (FMICallException, UnitFailed) as failure:
                fatal = isinstance(failure, FMICallException) and failure.status == fmi2.fmi2Fatal
                self._running, self._exists = False, self._exists and not fatal
                raise UnitFailed(log.explain(str(failure)), fatal=fatal) from None


def _solver(model: Model, fmu: Any) -> Any:
    try:
        from bridge_client.adapters.fmu.solver import Solver
    except OSError as error:
        raise TaskError(
            f"{model.path} has no solver of its own, and FMPy has none for this platform. "
            f"Export it for co-simulation. {error}"
        ) from None
    return Solver(model, fmu)
