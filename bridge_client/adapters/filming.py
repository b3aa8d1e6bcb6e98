"""Films the episodes of a simulator's first copy, whatever its adapter."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.play import Play
from bridge_client.adapters.video import Video
from bridge_client.batch import Batch
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows


@contextlib.contextmanager
def filmed(
    copies: Copies, play: Play, render: Callable[[], Any], frames_per_s: float
) -> Iterator[Copies]:
    """Gives the copies to drive. `render` gives the first one's picture as it stands."""
    if play.video is None:
        yield copies
        return
    with contextlib.closing(Video(play.video, frames_per_s)) as video:
        yield _FilmedCopies(copies, render, video, play.video_every)


class _FilmedCopies(Copies):
    """One frame for each observation, the last included."""

    def __init__(self, inner: Copies, render: Callable[[], Any], video: Video, every: int) -> None:
        self.count, self.lockstep = inner.count, inner.lockstep
        self._inner, self._render, self._video, self._every = inner, render, video, every
        self._episodes = 0
        # The episode that is being filmed, and whether it has moved since its latest frame.
        self._record: Record | None = None
        self._moved = False

    def require_seeds(self) -> None:
        self._inner.require_seeds()
        self.count = self._inner.count

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        self._inner.reset(batch, records)
        for record in records:
            if record.copy == 0:
                self._moved = self._episodes % self._every == 0
                self._record = record if self._moved else None
                self._episodes += 1

    def observe(self, batch: Batch) -> PendingRows:
        # Some simulators move only here.
        rows = self._inner.observe(batch)
        self._take_frame()
        return rows

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        self._inner.act(batch, records := list(records))
        if self._record is not None and self._record in records:
            self._moved = True
            if self._record.closed:  # The next reset comes before the next `observe`.
                self._take_frame()

    def _take_frame(self) -> None:
        if self._moved and self._video.wants_frames:
            self._video.add(self._render())
        self._moved = False
