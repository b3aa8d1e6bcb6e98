"""A replay buffer that keeps columns, and each observation once.

A row holds an observation. When the next one of its lane arrives, `link` adds what happened in
between, and the row can be sampled. Rows are overwritten oldest first, so a link never dangles.
"""

import secrets
from collections.abc import Mapping, Sequence

import numpy as np
import psutil

from bridge_server.errors import SettingError

_NO_ROW = -1
_LEAST_PRIORITY = 1e-6
# A full buffer is saved in so many segments, of which few change from one save to the next.
_SEGMENTS = 64
Segment = dict[str, np.ndarray]


class ReplayBuffer:
    """With `alpha` above 0, rows are drawn in proportion to their error to that power."""

    def __init__(self, capacity: int, alpha: float, seed: int | None) -> None:
        self.capacity = capacity
        self.columns: dict[str, np.ndarray] = {}
        self.rows_added = 0
        self.steps_added = 0
        self.alpha = alpha
        self._next = np.full(capacity, _NO_ROW)
        self._priorities = np.zeros(capacity)
        self._top_priority = 1.0
        self._random = np.random.default_rng(seed)
        # It tells this buffer's segments from those of any other, or of itself before a load.
        self._mark = secrets.token_hex(6)

    def append(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Adds rows, and returns their serial numbers."""
        count = len(next(iter(columns.values())))
        serials = np.arange(self.rows_added, self.rows_added + count)
        self.rows_added += count
        rows = serials % self.capacity
        self._next[rows], self._priorities[rows] = _NO_ROW, 0.0
        self._write(rows, columns)
        return serials

    def link(self, serials: np.ndarray, steps: Mapping[str, np.ndarray]) -> None:
        """Joins each row to the next one given, with a row of `steps` for each join."""
        alive = serials[:-1] >= self.rows_added - self.capacity
        rows = serials[:-1][alive] % self.capacity
        self._next[rows] = serials[1:][alive] % self.capacity
        self._priorities[rows] = self._top_priority
        self._write(rows, {name: column[alive] for name, column in steps.items()})
        self.steps_added += len(rows)

    def holds(self, serial: int) -> bool:
        return serial >= self.rows_added - self.capacity

    def sample(self, count: int, beta: float, recency: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Returns rows and their importance weights; none if no row is linked.

        A row's chance grows with its place, counted from the oldest, to the power of `recency`.
        """
        size = min(self.rows_added, self.capacity)
        oldest = self.rows_added - size
        if not self.alpha:
            # Nearly every row is linked, so a second draw is rarely needed.
            places = size * self._random.random(4 * count) ** (1 / (1 + recency))
            rows = (oldest + places.astype(int)) % self.capacity
            rows = rows[self._next[rows] != _NO_ROW][:count]
            if len(rows) == count:
                return rows, np.ones(count, np.float32)
        chances = self._priorities[:size]
        if recency:
            chances = chances * np.roll(np.arange(1, size + 1) / size, oldest) ** recency
        cumulative = chances.cumsum()
        if not size or not cumulative[-1]:
            return np.empty(0, int), np.empty(0, np.float32)
        rows = cumulative.searchsorted(self._random.random(count) * cumulative[-1], side="right")
        weights = self._priorities[rows] ** -beta
        return rows, (weights / weights.max()).astype(np.float32)

    def follow(self, rows: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row with its next `steps`, and which of those steps exist.

        A path that ends early stays on its last row.
        """
        path = np.empty((len(rows), steps + 1), int)
        path[:, 0] = rows
        real = np.empty((len(rows), steps), bool)
        for step in range(steps):
            following = self._next[path[:, step]]
            real[:, step] = following != _NO_ROW
            path[:, step + 1] = np.where(real[:, step], following, path[:, step])
        return path, real

    def prioritize(self, rows: np.ndarray, errors: np.ndarray) -> None:
        if self.alpha and np.isfinite(errors).all():
            self._priorities[rows] = (np.abs(errors) + _LEAST_PRIORITY) ** self.alpha
            self._top_priority = max(self._top_priority, self._priorities[rows].max())

    def segments(self) -> dict[str, range]:
        """The serial numbers of each segment, by a name that changes whenever its content does."""
        size, oldest = -(-self.capacity // _SEGMENTS), max(self.rows_added - self.capacity, 0)
        found = {}
        for start in range(oldest - oldest % size, self.rows_added, size):
            serials = range(max(start, oldest), min(start + size, self.rows_added))
            links = np.count_nonzero(self._next[self._rows(serials)] != _NO_ROW)
            found[f"{self._mark}_{serials.start}_{serials.stop}_{links}"] = serials
        return found

    def segment(self, serials: range) -> Segment:
        """A copy of those rows. `ahead` is how many rows later each one's next comes, or 0."""
        rows = self._rows(serials)
        following = self._next[rows]
        return {
            "first": np.array(serials.start),
            "ahead": np.where(following == _NO_ROW, 0, (following - rows) % self.capacity),
            **{f"columns/{name}": column[rows] for name, column in self.columns.items()},
        }

    def priorities(self) -> Segment:
        """They change all the time, so no segment holds them."""
        serials = range(max(self.rows_added - self.capacity, 0), self.rows_added)
        values = self._priorities[self._rows(serials)].astype(np.float32)
        return {"first": np.array(serials.start), "values": values}

    def load(self, segments: Sequence[Segment], priorities: Segment) -> None:
        """Some segments may be missing. A smaller buffer keeps the newest rows."""
        segments = sorted(segments, key=lambda own: int(own["first"]))
        serials = np.concatenate([own["first"] + np.arange(len(own["ahead"])) for own in segments])
        skipped = max(len(serials) - self.capacity, 0)
        serials = serials[skipped:]
        wanted = serials + np.concatenate([own["ahead"] for own in segments])[skipped:]
        size = self.rows_added = len(serials)
        following = serials.searchsorted(wanted).clip(max=size - 1)
        linked = (wanted > serials) & (serials[following] == wanted)
        self._next[:], self._priorities[:] = _NO_ROW, 0.0
        self._next[:size] = np.where(linked, following, _NO_ROW)
        saved = priorities["values"][serials - priorities["first"]] if priorities else 1.0
        self._priorities[:size] = linked * saved
        self._top_priority = float(self._priorities.max(initial=1.0))
        self.steps_added, self._mark = int(linked.sum()), secrets.token_hex(6)
        self.columns.clear()
        start = -skipped
        for own in segments:
            rows = np.arange(start, start + len(own["ahead"]))
            kept = slice(max(-start, 0), None)
            names = [name for name in own if name.startswith("columns/")]
            self._write(rows[kept], {n.removeprefix("columns/"): own[n][kept] for n in names})
            start += len(rows)

    def _rows(self, serials: range) -> np.ndarray:
        return np.arange(serials.start, serials.stop) % self.capacity

    def _write(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        for name, values in columns.items():
            column = self.columns.get(name)
            if column is None or column.shape[1:] != values.shape[1:]:
                column = self._allocate(name, values)
            if column.shape[1:] == values.shape[1:]:
                column[rows] = values
            else:
                column[rows] = 0
                column[rows, : values.shape[1]] = values

    def _allocate(self, name: str, values: np.ndarray) -> np.ndarray:
        """Makes a column, or widens one: a team's columns grow as more agents join."""
        old = self.columns.get(name)
        if old is not None and old.shape[1] >= values.shape[1]:
            return old
        others = sum(column.nbytes for key, column in self.columns.items() if key != name)
        needed = others + self.capacity * values.itemsize * int(np.prod(values.shape[1:]))
        if needed > (memory := psutil.virtual_memory().total):
            raise SettingError(
                "replay_buffer_config.capacity",
                f"{self.capacity:,} steps take over {needed / 1e9:.1f} GB, and this machine has "
                f"{memory / 1e9:.1f} GB. Lower it.",
            )
        # Untouched pages of zeros take no memory, so the buffer grows only as it fills.
        column = self.columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
        if old is not None:
            column[: self.rows_added, : old.shape[1]] = old[: self.rows_added]
        return column
