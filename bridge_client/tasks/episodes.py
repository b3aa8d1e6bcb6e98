"""Where each copy stands in its episode, and what terms remember of it."""

from collections.abc import Callable, Hashable

import numpy as np

from bridge_client.tasks.backend import Backend, Reader
from bridge_client.tasks.ranges import Options, Steps
from bridge_client.tasks.spec import Spec

MOST_STEPS_BACK = 100
NEVER = 2**62  # steps


class Episodes:
    """What all terms share."""

    def __init__(self, spec: Spec, backend: Backend) -> None:
        self.spec, self.backend, self.count = spec, backend, backend.count
        self.steps = np.zeros(self.count, np.int64)
        self.start_time = np.zeros(self.count)
        self.options: list[Options] = [spec.options] * self.count
        #: For starts and set points.
        self.random = [np.random.default_rng() for _ in range(self.count)]
        #: For noise, delays, pushes and randomisation, so that adding those changes no start.
        self.noise = [np.random.default_rng() for _ in range(self.count)]
        # Of the latest step: the copies that began in it, and those that began or acted.
        self.starting = self.moved = np.zeros(0, np.int64)
        self.has_moved = np.zeros(self.count, bool)
        self.sums = Sums(self.count)
        self._readers: dict[Hashable, Reader] = {}
        self._values: dict[int, np.ndarray] = {}

    def time(self) -> np.ndarray:
        # A product, because a sum of steps would drift.
        return self.start_time + self.steps * self.spec.step_s

    def shared(self, key: Hashable, make: Callable[[], Reader]) -> Reader:
        """The reader that `make` gives. It is made once for each key, and read once in a step."""
        if key not in self._readers:
            read, values, index = make(), self._values, len(self._readers)

            def remembered() -> np.ndarray:
                if (value := values.get(index)) is None:
                    value = values[index] = read()
                return value

            self._readers[key] = remembered
        return self._readers[key]

    def note_step(self, acting: np.ndarray, starting: np.ndarray) -> None:
        """Takes a flag for each copy."""
        self._values.clear()
        self.steps += acting
        self.has_moved = acting | starting
        (self.moved,), (self.starting,) = self.has_moved.nonzero(), starting.nonzero()


class Sums:
    """Sums over each copy's episode. A term fills its row of `latest` in each step."""

    def __init__(self, count: int) -> None:
        self.latest = self.totals = self._before = np.zeros((0, count))

    def new_row(self) -> int:
        rows, count = self.latest.shape
        self.latest, self.totals, self._before = np.zeros((3, rows + 1, count))
        return rows

    def add(self) -> None:
        self._before, self.totals = self.totals, self.totals + self.latest

    def take_back(self, copy: int) -> None:
        self.totals[:, copy] = self._before[:, copy]

    def clear(self, copy: int) -> None:
        self.totals[:, copy] = 0


class Past:
    """Each copy's values in its last few steps. An episode's first value also fills its past."""

    def __init__(self, episodes: Episodes, length: int, size: int) -> None:
        self._steps, self._length = episodes.steps, length
        self._ring = np.zeros((episodes.count, length, size))
        self._rows = self._ring.reshape(episodes.count * length, size)

    def put(self, copies: np.ndarray, values: np.ndarray) -> None:
        steps = self._steps[copies]
        self._ring[copies, steps % self._length] = values
        if np.count_nonzero(steps) < len(steps):
            first = steps == 0
            self._ring[copies[first]] = values[first, None]

    def get(self, copies: np.ndarray, back: np.ndarray) -> np.ndarray:
        """The two arrays are broadcast."""
        slots = (self._steps[copies] - back) % self._length
        return self._rows.take(copies * self._length + slots, axis=0)


class Delay:
    """A number of steps that is drawn for each episode."""

    def __init__(self, steps: Steps, episodes: Episodes, size: int) -> None:
        self._range, self._episodes = steps, episodes
        self._past = Past(episodes, steps.most + 1, size)
        self._back = np.zeros(episodes.count, np.int64)

    def begin(self, copy: int) -> None:
        episodes = self._episodes
        self._back[copy] = self._range.draw(episodes.noise[copy], episodes.options[copy])

    def __call__(self, copies: np.ndarray, values: np.ndarray) -> np.ndarray:
        self._past.put(copies, values)
        return self._past.get(copies, self._back[copies])
