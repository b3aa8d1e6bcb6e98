"""A task on probed units, in which a step that fails only cuts its episode short."""

import contextlib
import functools
import logging
from collections.abc import Iterator

from bridge_client.adapters.fmu.backend import UnitBackend
from bridge_client.adapters.fmu.model import Model, UnitFailed
from bridge_client.adapters.fmu.probe import Baseline, Probe
from bridge_client.adapters.fmu.unit import Unit
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Start
from bridge_client.tasks.env import TaskEnv
from bridge_client.tasks.spec import Spec

logger = logging.getLogger("bridge_client")

# So many episodes in a row are a fault, if nothing shows that a policy could avoid their failures.
_FAILURES_IN_A_ROW = 10


@contextlib.contextmanager
def open_env(
    model: Model, spec: Spec, count: int = 1, *, strict: bool = False
) -> Iterator[TaskEnv]:
    """With `strict`, the first step that fails is an error."""
    endings = spec.entries("success") + spec.entries("failure")
    if spec.node.find(".//reward") is None and not any("reward" in e.attrib for e in endings):
        raise spec.node.lacks("reward", "[{variable: NAME, target: 1, shape: abs, weight: -1}]")
    with contextlib.closing(_TolerantBackend(model, spec, count, strict)) as backend:
        yield TaskEnv(spec, backend)


class _TolerantBackend(UnitBackend):
    def __init__(self, model: Model, spec: Spec, count: int, strict: bool) -> None:
        super().__init__(model, spec, count)
        self._spec, self._strict = spec, strict
        self._in_a_row = [0] * count
        self._broken: set[int] = set()
        self._has_failed = False

    def open(self) -> None:
        self._probe = Probe(self.model, self._spec, self.count)
        self.units = [Unit(self.model, self._probe.isolation) for _ in range(self.count)]

    def reset(self, copy: int, start: Start) -> None:
        if copy not in self._broken:
            self._in_a_row[copy] = 0
        self._broken.discard(copy)
        super().reset(copy, start)

    def usual_cost(self) -> float:
        return self._baseline.usual_cost

    def failed(self, copy: int, failure: UnitFailed) -> None:
        """Raises only if there is no hope of learning from it."""
        stops = failure.fatal or self._strict
        avoidable = not stops and not self.in_first_step(copy) and self._baseline.can_finish
        self._broken.add(copy)
        self._in_a_row[copy] = count = 0 if avoidable else self._in_a_row[copy] + 1
        message = f"{self.model.path} failed {self.describe(copy)}: {failure}"
        if stops or count >= _FAILURES_IN_A_ROW:
            again = f" So ended {count} episodes in a row." if count > 1 else ""
            raise TaskError(
                f"{message}{again} Narrow the ranges under act and reset, add a failure that comes "
                "first, or give a shorter communication_step."
            ) from None
        if not self._has_failed:
            logger.warning("%s Such episodes are cut short, and count in solver_failure.", message)
        self._has_failed = True

    @functools.cached_property
    def _baseline(self) -> Baseline:
        """For an episode that has ended. A lone copy's unit may not bear a second instance."""
        if self.count == 1:
            self.close()
        return self._probe.baseline
