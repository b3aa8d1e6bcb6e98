"""What a server prints: messages, and progress as a live view or as plain lines."""

import contextlib
import logging
import math
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from bridge_server.plain_text import one_line, plain
from bridge_server.run import status_text
from bridge_server.web.curves import Curve, headline

LINE_EVERY_S = 5.0
STALL_EVERY_S = 60.0
CURVE_WIDTH = 60
SIMULATORS_SHOWN = 5
NOTES_SHOWN = 5


class Terminal(logging.Handler):
    """Inside its `with` block it shows the server's log. Any thread may call it."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._console = _Console(markup=False, highlight=False, emoji=False)
        self._is_live = sys.stdout.isatty() and not self._console.is_dumb_terminal
        self._live: Live | None = None
        self._guard = threading.RLock()
        self._curve = Curve(CURVE_WIDTH)
        self._results = 0
        self._line_at = -math.inf
        self._progress = ""
        self._noted: set[str] = set()

    def __enter__(self) -> "Terminal":
        logger = logging.getLogger("bridge_server")
        self._former = (logger.level, logger.propagate)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.end_progress()
        logger = logging.getLogger("bridge_server")
        logger.removeHandler(self)
        logger.setLevel(self._former[0])
        logger.propagate = self._former[1]

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
        except Exception:
            self.handleError(record)
            return
        self.say(message, "yellow" if record.levelno >= logging.WARNING else "")

    def say(self, message: str, style: str = "") -> None:
        # A closed terminal or a full log file must not cost the run.
        with self._guard, contextlib.suppress(OSError):
            text = self._encodable(plain(message))
            if self._is_live:
                self._console.print(Text(text, style), soft_wrap=True)
            else:
                sys.stdout.write(text + "\n")
                sys.stdout.flush()

    def show_result(self, result: Mapping[str, Any]) -> None:
        with self._guard:
            self._results += 1
            self._curve.add(result["env_steps"], headline(result))
            evaluation = result.get("evaluation")
            is_fresh = evaluation and "env_steps" not in evaluation  # No later line repeats it.
            if not self._is_live and (is_fresh or time.monotonic() - self._line_at >= LINE_EVERY_S):
                self._line_at = time.monotonic()
                parts = [status_text.progress_line(result), *status_text.details(result)]
                self.say("  ".join(parts))

    def show_status(self, status: Mapping[str, Any], stopping: bool) -> None:
        with self._guard, contextlib.suppress(OSError):
            if self._is_live:
                self._show_live(self._view(status, stopping))
            else:
                self._log_stall_and_notes(status)

    def show_progress(self, text: str) -> None:
        """For a command whose progress is one line."""
        with self._guard, contextlib.suppress(OSError):
            if self._is_live:
                self._show_live(Text(self._encodable(one_line(text)), "cyan"))
            elif time.monotonic() - self._line_at >= (
                STALL_EVERY_S if text == self._progress else LINE_EVERY_S
            ):
                self._line_at, self._progress = time.monotonic(), text
                self.say(one_line(text))

    def end_progress(self) -> None:
        with self._guard, contextlib.suppress(OSError):
            live, self._live = self._live, None
            if live is not None:
                live.stop()

    def _show_live(self, view: RenderableType) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(view, refresh=True)

    def _log_stall_and_notes(self, status: Mapping[str, Any]) -> None:
        # A note's figures change all the time, so it is known by its words.
        notes = {"".join(filter(str.isalpha, note)): note for note in status["notes"]}
        for words in notes.keys() - self._noted:
            self.say(one_line(notes[words], 400))
        self._noted = set(notes)
        if self._results and time.monotonic() - self._line_at >= STALL_EVERY_S:
            self._line_at = time.monotonic()
            self.say(f"{status_text.progress_line(status)}  ({_activity(status)})")

    def _view(self, status: Mapping[str, Any], stopping: bool) -> RenderableType:
        activity = "stopping; Ctrl-C again quits at once" if stopping else _activity(status)
        parts: list[RenderableType] = [Text(), self._line(activity, "bold cyan")]
        if status["env_steps"]:
            table = Table(box=None, header_style="dim", pad_edge=False)
            cells = status_text.progress(status)
            for name, _ in cells:
                table.add_column(name, justify="right", no_wrap=True)
            table.add_row(*(value for _, value in cells))
            parts.append(table)
        means = [mean for _, mean in self._curve.points]
        if len(means) > 1 and self._console.encoding.startswith("utf"):
            span = f"{status_text.figure(min(means))} to {status_text.figure(max(means))}"
            parts.append(self._line(f"{status_text.sparkline(means)}  {span}", "green"))
        parts += [self._line(line) for line in status_text.details(status)]
        parts += [self._line(line, "dim") for line in status_text.accounts(status)]
        # Those in trouble come first.
        simulators = sorted(
            status["simulators"],
            key=lambda about: not (about["last_error"] or about["idle_s"] >= status_text.IDLE_S),
        )
        shown = simulators[:SIMULATORS_SHOWN]
        parts += [self._line(status_text.simulator(about), "dim") for about in shown]
        if len(simulators) > len(shown):
            parts.append(self._line(f"and {len(simulators) - len(shown):,} more", "dim"))
        troubles = [*status["notes"], *map(status_text.departure, status["departed"])]
        parts += [Text(self._encodable(one_line(t, 400)), "yellow") for t in troubles[:NOTES_SHOWN]]
        if (more := len(troubles) - NOTES_SHOWN) > 0:
            parts.append(self._line(f"and {more:,} more, in `bridge-server status`", "yellow"))
        return Group(*parts)

    def _line(self, text: str, style: str = "") -> Text:
        return Text(self._encodable(text), style, no_wrap=True, overflow="crop")

    def _encodable(self, text: str) -> str:
        encoding = self._console.encoding
        return text.encode(encoding, "replace").decode(encoding)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # rich would exit.


def _activity(status: Mapping[str, Any]) -> str:
    if not status["clients"] and status["state"] != "updating":
        return "waiting for a simulator"
    return "building the algorithm" if status["state"] in ("waiting", "building") else "training"
