"""Takes a run that has diverged back to its last sound state."""

import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bridge_server.checkpoints import Checkpoint
from bridge_server.errors import TrainingDiverged
from bridge_server.sampling.sampler import Sampler

if TYPE_CHECKING:
    from bridge_server.rllib.engine import Engine

logger = logging.getLogger(__name__)

MOST_ROLLBACKS = 3


class Rollback:
    """Weights can be finite and yet far too large, so only an iteration on them proves them sound.

    The counters, the settings and the replay buffer never go back.
    """

    def __init__(self) -> None:
        self.count = 0
        # With the iteration after which each was taken.
        self._sound: tuple[Checkpoint, int] | None = None
        self._on_trial: tuple[Checkpoint, int] | None = None

    @property
    def state_bytes(self) -> int:
        parts = self._sound[0].tensors.values() if self._sound else ()
        return sum(array.nbytes for part in parts for array in part.values())

    def begin_iteration(self, engine: "Engine", done: int) -> None:
        self._on_trial = engine.learned_state(), done
        self._sound = self._sound or self._on_trial

    def end_iteration(self) -> None:
        self._sound = self._on_trial

    def forget(self) -> None:
        """Other weights have been loaded."""
        self._sound = None

    @contextlib.contextmanager
    def guarding(self, engine: "Engine", sampler: Sampler) -> Iterator[None]:
        """A divergence ends the block, and is raised only if there is no way back."""
        try:
            yield
        except TrainingDiverged as error:
            sampler.check_running()
            assert self._sound is not None
            state, iteration = self._on_trial = self._sound
            if self.count >= MOST_ROLLBACKS:
                problem = f"{error.args[0]} The run has gone back {self.count} times already."
                raise TrainingDiverged(problem) from None
            self.count += 1
            with sampler.paused():
                engine.go_back(state)
                sampler.recover()
            logger.warning(
                "%s The run goes back to its state after iteration %d (%d of at most %d times). "
                "If this recurs, lower the learning rate.",
                *(error.args[0], iteration, self.count, MOST_ROLLBACKS),
            )
