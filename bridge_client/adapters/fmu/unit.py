"""One running instance of a model, with the same methods under FMI 2 and FMI 3."""

import collections
import contextlib
import ctypes
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fmpy import calloc, fmi2, fmi3, free
from fmpy.fmi1 import FMICallException

from bridge_client.adapters.fmu.interrupts import interrupts
from bridge_client.adapters.fmu.model import Model, Variable
from bridge_client.errors import TaskError

logger = logging.getLogger("bridge_client")

# What the units have complained of in their latest call. FMPy has one logger for a process.
_complaints: collections.deque[str] = collections.deque(maxlen=5)


class UnitFailed(TaskError):
    """A call into the unit failed. After a `fatal` one, FMI allows no other."""

    def __init__(self, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


def _log(*arguments: Any) -> None:
    status, _, message = arguments[-3:]
    if status >= fmi2.fmi2Warning and message:
        _complaints.append(message.decode(errors="replace").strip())


def _fmi2_callbacks() -> Any:
    callbacks = fmi2.fmi2CallbackFunctions()
    callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(_log)
    callbacks.allocateMemory = fmi2.fmi2CallbackAllocateMemoryTYPE(calloc)
    callbacks.freeMemory = fmi2.fmi2CallbackFreeMemoryTYPE(free)
    # It fills in a message's printf arguments, and is not built for every platform.
    with contextlib.suppress(OSError):
        from fmpy.logging import addLoggerProxy

        addLoggerProxy(ctypes.byref(callbacks))
    return callbacks


_FMI2_CALLBACKS = _fmi2_callbacks()


class Unit:
    def __init__(self, model: Model, *, new_instance: bool) -> None:
        self._model = model
        self._resets = not new_instance
        self._exists = self._running = False
        self._fmu = _load(model)

    def start(self, time: float, values: Mapping[Variable, Sequence[Any]]) -> None:
        """Begins a simulation, on the same instance if that can be reset."""
        if self._running and self._resets:
            try:
                with self._calling():
                    self._fmu.terminate()
                    self._fmu.reset()
                    self._initialize(time, values)
                return
            except UnitFailed as failure:
                self._resets = False
                logger.warning(
                    "%s could not be reset, so each episode gets a new instance. %s",
                    self._model.path,
                    failure,
                )
        self.close()
        with self._calling():
            self._instantiate()
            self._initialize(time, values)

    def advance(self, time: float, seconds: float) -> bool:
        """Returns whether the model has ended its simulation."""
        with self._calling():
            if not self._model.is_fmi2:
                return bool(self._fmu.doStep(time, seconds)[1])
            try:
                self._fmu.doStep(time, seconds)
            except FMICallException as failure:
                if failure.status == fmi2.fmi2Discard and self._has_ended():
                    return True
                raise
        return False

    def get(self, variable: Variable) -> list[float]:
        count = () if self._model.is_fmi2 else (variable.size,)
        with self._calling():
            got = getattr(self._fmu, f"get{variable.type}")([variable.reference], *count)
        if not all(map(math.isfinite, got)):
            self._running = False
            shown = got[0] if len(got) == 1 else list(got)
            raise UnitFailed(f'"{variable.name}": expected a finite number, got {shown}.')
        return [float(value) for value in got]

    def set(self, variable: Variable, values: Sequence[Any]) -> None:
        if variable.is_number and not variable.is_real:
            values = [round(value) for value in values]
        with self._calling():
            getattr(self._fmu, f"set{variable.type}")([variable.reference], values)

    def close(self) -> None:
        """Frees the instance. The library stays loaded, since many crash when they are unloaded."""
        with interrupts.held_back():
            if self._running:
                with contextlib.suppress(UnitFailed), self._calling():
                    self._fmu.terminate()
            if self._exists:
                version = 2 if self._model.is_fmi2 else 3
                getattr(self._fmu, f"fmi{version}FreeInstance")(self._fmu.component)
            self._exists = self._running = False

    def _instantiate(self) -> None:
        try:
            if self._model.is_fmi2:
                self._fmu.instantiate(callbacks=_FMI2_CALLBACKS)
            else:
                self._fmu.instantiate(logMessage=_log)
        except Exception:  # FMPy raises nothing more specific.
            raise UnitFailed(_with_complaints("The unit made no instance.")) from None
        self._exists = True

    def _initialize(self, time: float, values: Mapping[Variable, Sequence[Any]]) -> None:
        experiment = {"tolerance": self._model.tolerance, "startTime": time}
        if self._model.is_fmi2:
            self._fmu.setupExperiment(**experiment)
        for variable in values:
            if variable.causality != "input":
                self.set(variable, values[variable])
        self._fmu.enterInitializationMode(**({} if self._model.is_fmi2 else experiment))
        for variable in values:
            if variable.causality == "input":
                self.set(variable, values[variable])
        self._fmu.exitInitializationMode()
        self._running = True

    def _has_ended(self) -> bool:
        try:
            return self._fmu.getBooleanStatus(fmi2.fmi2Terminated)
        except FMICallException:
            return False

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        _complaints.clear()
        with interrupts.held_back():
            try:
                yield
            except FMICallException as failure:
                fatal = failure.status == fmi2.fmi2Fatal
                self._running, self._exists = False, self._exists and not fatal
                raise UnitFailed(_with_complaints(str(failure)), fatal=fatal) from None


def _load(model: Model) -> Any:
    folder, here = model.unpack(), os.getcwd()
    try:
        return (fmi2.FMU2Slave if model.is_fmi2 else fmi3.FMU3Slave)(
            guid=model.description.guid,
            modelIdentifier=model.description.coSimulation.modelIdentifier,
            unzipDirectory=folder,
        )
    except Exception as error:  # FMPy raises nothing more specific.
        raise TaskError(f"{model.path}: its library cannot be loaded. {error}") from None
    finally:
        os.chdir(here)  # FMPy stays in the library's folder if that fails.


def _with_complaints(message: str) -> str:
    return f"{message} It logged: {' / '.join(_complaints)}" if _complaints else message
