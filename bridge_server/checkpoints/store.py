"""A run's checkpoints.

Numbered directories, which appear and vanish by one rename each, are the truth. The links `latest`
and `best` and the choice of what to keep all follow from them, so no crash leaves them at odds.
"""

import contextlib
import json
import logging
import math
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bridge_server.checkpoints import disk
from bridge_server.checkpoints.files import holds_checkpoint, verify_checkpoint
from bridge_server.checkpoints.manifest import NewerFormat, Unreadable
from bridge_server.errors import CheckpointError

logger = logging.getLogger(__name__)

# The serial number orders them: after a fallback, iterations repeat.
_NUMBERED = re.compile(r"(\d{6,})-(?:(?:best-)?iteration-\d+|copy-of-latest|copy-of-best)")
_UNFINISHED = ".unfinished-"
_SCORE = "score.json"


class Score(NamedTuple):
    """One of a later contest beats any of an earlier."""

    value: float
    metric: str = "episode_return_mean"
    contest: int = 0


class CheckpointStore:
    def __init__(self, path: str | os.PathLike[str], keep: int = 2) -> None:
        """It keeps the `keep` newest checkpoints, and the best."""
        self._path, self._keep = Path(path), keep
        self._problems: dict[Path, CheckpointError | None] = {}

    def save(
        self,
        write: Callable[[Path], None],
        *,
        iteration: int,
        score: Score | None = None,
        latest: bool = True,
    ) -> Path:
        """Has `write` make a checkpoint, which becomes `best` if its score earns that."""
        name = f"iteration-{iteration}" if latest else f"best-iteration-{iteration}"
        draft = self._path / f"{_UNFINISHED}checkpoint"
        try:
            with disk.made_directory(self._path), disk.locked(self._path):
                self._remove_unfinished()
                try:
                    write(draft)
                    if score is not None:
                        disk.write_file(draft / _SCORE, json.dumps(score._asdict()).encode())
                    disk.sync(draft)
                    self._adopt_copies()
                    saved = draft.rename(self._next_path(name))
                    self._problems[saved] = None
                    self._link_and_prune()
                finally:
                    self._remove_unfinished()
        except OSError as error:
            raise CheckpointError(
                f"Cannot write a checkpoint in {self._path}: {error.strerror or error}."
            ) from None
        return saved

    def resumable(self) -> Path | None:
        """The newest sound checkpoint, or None if there never was one."""
        self._problems.clear()
        try:
            candidates = self._numbered()
        except OSError as error:
            raise CheckpointError(f"Cannot read {self._path}: {error.strerror}.") from None
        numbered = set(map(os.path.realpath, candidates))
        for name, position in (("best", len(candidates)), ("latest", 0)):
            link = self._path / name
            if os.path.lexists(link) and os.path.realpath(link) not in numbered:
                candidates.insert(position, link)
        problems: list[str] = []
        for candidate in candidates:
            problem = self._problem(candidate)
            if problem is None:
                for skipped in problems:
                    logger.warning("Passing over a checkpoint for %s. %s", candidate.name, skipped)
                return candidate
            if isinstance(problem, NewerFormat | Unreadable):
                raise problem
            problems.append(str(problem))
        if problems:
            summary = f"Every checkpoint in {self._path} is damaged, so the run cannot resume."
            raise CheckpointError("\n  ".join([summary, *problems]))
        return None

    def best(self) -> tuple[Path, Score] | None:
        """The sound checkpoint with the highest score. A tie goes to the newer."""
        paths = sorted(self._numbered(), key=_serial, reverse=True)
        if not (link := self._path / "best").is_symlink():
            paths.append(link)  # A copy that followed the links has made it a directory.
        scored = [(each, score) for each in paths if (score := _score(each))]
        sound = [pair for pair in scored if self._problem(pair[0]) is None]
        return max(sound, key=lambda pair: (pair[1].contest, pair[1].value), default=None)

    def _numbered(self) -> list[Path]:
        """Newest first. Those saved only for their score come last: a resume prefers the others."""
        names = os.listdir(self._path) if self._path.exists() else []
        numbered = [self._path / name for name in names if _NUMBERED.fullmatch(name)]
        return sorted(numbered, key=lambda each: (_is_history(each), _serial(each)), reverse=True)

    def _next_path(self, name: str) -> Path:
        serial = max(map(_serial, self._numbered()), default=0) + 1
        return self._path / f"{serial:06}-{name}"

    def _problem(self, checkpoint: Path) -> CheckpointError | None:
        if checkpoint not in self._problems:
            try:
                verify_checkpoint(checkpoint)
                self._problems[checkpoint] = None
            except CheckpointError as error:
                self._problems[checkpoint] = error
        return self._problems[checkpoint]

    def _adopt_copies(self) -> None:
        """A copy that followed the links made directories of them, which no link can replace."""
        for name in ("best", "latest"):
            copy = self._path / name
            weights = copy / "weights.safetensors"
            if not copy.is_symlink() and (holds_checkpoint(copy) or weights.exists()):
                # `best` goes last in line, or a crash just now would resume from it.
                first = self._path / f"{0:06}-copy-of-{name}"
                oldest = name == "best" and not first.exists()
                copy.rename(first if oldest else self._next_path(f"copy-of-{name}"))

    def _link_and_prune(self) -> None:
        numbered = self._numbered()
        sound = [each for each in numbered if self._problem(each) is None]
        latest, scored = sound[0], self.best()
        best = latest if scored is None else scored[0]
        for name, target in (("latest", latest), ("best", best)):
            link = self._path / f"{_UNFINISHED}{name}"
            link.symlink_to(target.name)
            link.replace(self._path / name)
        disk.sync(self._path)
        for each in set(numbered) - {best, latest, *filter(_is_history, sound[: self._keep])}:
            if not isinstance(self._problems.pop(each), NewerFormat | Unreadable):
                each.rename(self._path / f"{_UNFINISHED}{each.name}")

    def _remove_unfinished(self) -> None:
        for leftover in self._path.glob(f"{_UNFINISHED}*"):
            if leftover.is_dir() and not leftover.is_symlink():
                shutil.rmtree(leftover, ignore_errors=True)
            else:
                with contextlib.suppress(OSError):
                    leftover.unlink()


def _serial(checkpoint: Path) -> int:
    return int(checkpoint.name.partition("-")[0])


def _is_history(checkpoint: Path) -> bool:
    return "-best-iteration-" not in checkpoint.name


def _score(checkpoint: Path) -> Score | None:
    try:
        noted = json.loads((checkpoint / _SCORE).read_text())
        # Release 0.1.0 noted the mean return alone.
        score = Score(**noted) if isinstance(noted, dict) else Score(noted)
        return score if math.isfinite(score.value) and isinstance(score.contest, int) else None
    except (OSError, TypeError, ValueError):
        return None
