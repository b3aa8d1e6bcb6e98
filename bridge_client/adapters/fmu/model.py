"""An .fmu file: its variables, and its library unpacked."""

import math
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fmpy

from bridge_client.errors import TaskError
from bridge_client.tasks import backend

_REALS = ("Real", "Float32", "Float64")
_NO_NUMBERS = ("String", "Binary", "Clock")
# For no limit, some tools write the end of a type's range, or Modelica's infinity of 1e60.
_ENDLESS_REAL, _ENDLESS_WHOLE = 1e30, 2**31 - 1


class UnitFailed(TaskError):
    """A call into the unit failed. After a `fatal` one, FMI allows no other."""

    def __init__(self, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


@dataclass(frozen=True, eq=False, kw_only=True)
class Variable(backend.Variable):
    name: str
    reference: int
    type: str  # as in the names of FMI's getters and setters
    causality: str
    #: Whether it may be set before an episode, and between two steps.
    starts: bool
    steers: bool


class Model:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = _describe(path)
        self.is_fmi2 = self.description.fmiVersion == "2.0"
        #: Whether it is for co-simulation, which is taken if it offers model exchange too.
        self.has_solver = self.description.coSimulation is not None
        self.interface = self.description.coSimulation or self.description.modelExchange
        self.fixed_step_s = float(getattr(self.interface, "fixedInternalStepSize", None) or 0.0)
        self.variables: dict[str, Variable] = {}
        for described in self.description.modelVariables:
            variable = _variable(described, self.is_fmi2)
            for named in (described, *getattr(described, "aliases", ())):
                self.variables[named.name] = variable
        clocks = (v for v in self.variables.values() if v.causality == "independent")
        self.clock = next((v for v in clocks if v.type != "Float32"), None)
        experiment = self.description.defaultExperiment
        self.start_time = float(getattr(experiment, "startTime", None) or 0.0)
        self.tolerance = float(getattr(experiment, "tolerance", None) or 0.0) or None
        self._folders: list[tempfile.TemporaryDirectory] = []
        self._shared: str | None = None

    def unpack(self, *, own: bool) -> str:
        """The folder to load an instance from. A library in its `own` has its own globals."""
        if self._shared is not None and not own:
            return self._shared
        # Windows cannot remove a library that is loaded.
        folder = tempfile.TemporaryDirectory(prefix="bridge-fmu-", ignore_cleanup_errors=True)
        self._folders.append(folder)
        try:
            fmpy.extract(self.path, folder.name)
        except Exception as error:  # FMPy raises nothing more specific.
            raise TaskError(f"{self.path}: it cannot be unpacked: {error}") from None
        if not own:
            self._shared = folder.name
        return folder.name

    def close(self) -> None:
        while self._folders:
            self._folders.pop().cleanup()


def _describe(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if "modelDescription.xml" not in names:
            raise ValueError("it has no modelDescription.xml at its top")
        # Many exporters break small rules that do not matter here.
        description = fmpy.read_model_description(str(path), validate=False)
    except OSError as error:
        raise TaskError(f"{path}: {error.strerror or error}.") from None
    except Exception as error:  # FMPy raises nothing more specific.
        raise TaskError(f"{path}: not a valid FMU: {str(error).rstrip('.')}.") from None
    if description.fmiVersion == "1.0":
        raise TaskError(f"{path}: expected FMI 2 or 3, got FMI 1. Export it again as one of those.")
    if description.coSimulation is None and description.modelExchange is None:
        raise TaskError(f"{path}: export it for co-simulation or for model exchange.")
    platform = fmpy.platform if description.fmiVersion == "2.0" else fmpy.platform_tuple
    built = {name.split("/")[1] for name in names if name.startswith("binaries/")} - {""}
    if platform not in built:
        raise TaskError(
            f"{path}: expected a library for {platform}, got {', '.join(sorted(built)) or 'none'}. "
            "Export it for this platform; if it holds its C sources, `fmpy compile` builds them."
        )
    return description


def _variable(described: Any, is_fmi2: bool) -> Variable:
    def bound(name: str, default: float) -> float:
        own, declared = (getattr(each, name, None) for each in (described, described.declaredType))
        limit = float(next(value for value in (own, declared, default) if value is not None))
        endless = _ENDLESS_REAL if described.type in _REALS else _ENDLESS_WHOLE
        return limit if abs(limit) < endless else default

    kind, causality = described.type, described.causality
    low, high = (0, 1) if kind == "Boolean" else (bound("min", -math.inf), bound("max", math.inf))
    items = []
    if kind == "Enumeration":
        kind = "Integer" if is_fmi2 else "Int64"
        items = sorted({int(item.value) for item in getattr(described.declaredType, "items", ())})
        if items:
            low, high = max(low, min(items)), min(high, max(items))
    has_start = described.variability != "constant" and described.initial in ("exact", "approx")
    tunable = causality == "parameter" and described.variability == "tunable"
    return Variable(
        size=math.prod(described.shape or ()),
        unit=described.unit or getattr(described.declaredType, "unit", None) or "",
        kind="real" if kind in _REALS else "text" if kind in _NO_NUMBERS else "whole",
        low=max(low, 0) if kind.startswith("UInt") else low,
        high=high,
        items=tuple(items),
        name=described.name,
        reference=described.valueReference,
        type=kind,
        causality=causality,
        starts=causality == "input" or (has_start and causality != "structuralParameter"),
        steers=causality == "input" or tunable,
    )
