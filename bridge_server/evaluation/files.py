"""The directory that an evaluation leaves."""

import contextlib
import csv
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bridge_client.errors import BridgeError
from bridge_server.checkpoints.disk import made_directory, write_whole
from bridge_server.errors import ConfigError
from bridge_server.evaluation import report
from bridge_server.evaluation.results import Results

EPISODES, REPORT = "episodes.csv", "report.html"


@contextlib.contextmanager
def writable(directory: Path | None) -> Iterator[Path | None]:
    """Tries the directory before any episode is played. If none is, a new one is removed again."""
    with contextlib.ExitStack() as stack:
        try:
            if directory is not None:
                stack.enter_context(made_directory(directory))
                tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            cause = "It is a file" if isinstance(error, FileExistsError) else error.strerror
            raise ConfigError(f"Cannot write to the directory {directory}: {cause}.") from None
        yield directory


def write(results: Results, directory: Path) -> None:
    _write_text(directory / EPISODES, _as_csv(results.rows()))
    _write_text(directory / REPORT, report.render(results))


def _as_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in [rows[0], *map(dict.values, rows)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _write_text(path: Path, text: str) -> None:
    content = text.encode(errors="backslashreplace")  # A path need not be UTF-8.
    try:
        write_whole(path, lambda draft: draft.write_bytes(content))
    except OSError as error:
        raise BridgeError(f"Cannot write {path}: {error.strerror}.") from None
