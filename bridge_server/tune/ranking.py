"""How the trials of a search stand: in the terminal, and in the run directory."""

import contextlib
import json
import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge_client.errors import BridgeError
from bridge_server.errors import suggest
from bridge_server.run import status_text
from bridge_server.run.metrics_log import MetricsLog, figures
from bridge_server.run.run_directory import CHECKPOINTS, RunDirectory
from bridge_server.run.stopping import condition_met
from bridge_server.run.terminal import Terminal
from bridge_server.tune.section import TuneSection

logger = logging.getLogger(__name__)

TRIALS = "trials"
SUMMARY = "trials.json"
LOG = "log.txt"
LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_WARNING = re.compile(r"^\S+ \S+ (?:WARNING|ERROR) (.*)", re.MULTILINE)
_LINE_EVERY_S = 15.0
_ROWS_SHOWN = 20
# With this many failures before any result, the fault is not in the settings.
_MAX_EARLY_FAILURES = 3


def trial_name(number: int) -> str:
    return f"trial-{number}"


@dataclass
class _TrialRecord:
    settings: Mapping[str, Any]
    state: str = "not started"
    result: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None
    # As they were at that checkpoint.
    saved: Mapping[str, Any] = field(default_factory=dict)
    saved_settings: Mapping[str, Any] | None = None
    exploits: int = 0
    episodes_before_interval: int = 0
    log_position: int = 0
    shown_at: float = 0.0


class Ranking:
    def __init__(
        self,
        trials: Sequence[Mapping[str, Any]],
        varied: Sequence[str],
        section: TuneSection,
        options: Mapping[str, Any],
        directory: RunDirectory,
        terminal: Terminal,
    ) -> None:
        self.trials_directory = directory.path / TRIALS
        self._trials = [_TrialRecord(settings) for settings in trials]
        self._varied = varied
        self._section = section
        self._options = options
        self._directory = directory
        self._say = terminal.say
        self._metrics: dict[int, MetricsLog] = {}
        self._best_link = directory.path / CHECKPOINTS / "best"
        self._warned_of_metric = self._warned_of_interval = False

    @property
    def has_results(self) -> bool:
        return any(trial.result for trial in self._trials)

    def started(self, number: int, settings: Mapping[str, Any], donor: int | None) -> None:
        trial = self._trials[number]
        trial.settings = dict(settings)
        if trial.state == "not started":
            trial.state, trial.shown_at = "running", time.monotonic()
            self._tell(number, f"starts with {self._describe(settings)}")
        elif donor is not None:
            self._check_interval(trial)
            trial.episodes_before_interval = self._trials[donor].saved["episodes"]
        if donor not in (None, number):
            trial.exploits += 1
            self._tell(number, f"copies {trial_name(donor)}, with {self._describe(settings)}")

    def result(self, number: int, result: Mapping[str, Any]) -> None:
        trial = self._trials[number]
        trial.result = json.loads(json.dumps(result), parse_constant=lambda _: None)
        if number not in self._metrics:
            self._metrics[number] = MetricsLog(self.trials_directory / trial_name(number))
        self._metrics[number].append(trial.result)
        if trial.result["score"] is None and result["episodes"] and not self._warned_of_metric:
            self._warned_of_metric = True
            metric = self._section.metric
            logger.warning("No result has %s yet.%s", metric, suggest(metric, figures(result)))
        if time.monotonic() - trial.shown_at >= _LINE_EVERY_S:
            trial.shown_at = time.monotonic()
            self._tell(number, f"is at {self._progress(trial.result)}")

    def saved(self, number: int, checkpoint: Path) -> None:
        trial = self._trials[number]
        trial.checkpoint = self.trials_directory / trial_name(number) / checkpoint.name
        trial.saved, trial.saved_settings = trial.result, trial.settings
        self._record()

    def ended(self, number: int, interrupted: bool) -> None:
        trial, seconds = self._trials[number], self._options["stop_seconds"]
        timed_out = seconds is not None and trial.result["elapsed_s"] >= seconds
        if timed_out or condition_met(self._options, trial.result):
            self._close(number, "finished")
        else:
            self._close(number, "interrupted" if interrupted else "stopped early")
        self._tell(number, f"{trial.state} at {self._progress(trial.result)}")

    def failed(self, number: int, reason: str) -> None:
        self._close(number, "failed")
        self._tell(number, f"failed: {reason}", "yellow")

    def stopping(self) -> None:
        self._say("Stopping after this iteration. Ctrl-C again quits at once.")

    def check_early_failures(self) -> None:
        failures = sum(trial.state == "failed" for trial in self._trials)
        if failures >= _MAX_EARLY_FAILURES and not self.has_results:
            raise BridgeError(f"The first {failures} trials failed at their start.")

    def relay_warnings(self) -> None:
        for number, trial in enumerate(self._trials):
            path = self.trials_directory / trial_name(number) / LOG
            if trial.state == "running":
                with contextlib.suppress(OSError), path.open("rb") as log:
                    log.seek(trial.log_position)
                    lines, end, _ = log.read().rpartition(b"\n")
                    trial.log_position += len(lines + end)
                    for warning in _WARNING.findall(lines.decode(errors="replace")):
                        self._say(f"{trial_name(number)}: {warning}", "yellow")

    def close(self) -> None:
        for number, trial in enumerate(self._trials):
            if trial.state == "running":
                self._close(number, "interrupted")

    def summarize(self) -> bool:
        """Shows the ranking. Returns whether there is a best trial."""
        ranking, metric = self._ranking(), self._section.metric
        rows = [("trial", "state", "steps", metric, "settings")]
        for number in ranking[:_ROWS_SHOWN]:
            row = self._row(number)
            steps, score = f"{row['env_steps']:,}", status_text.figure(row["score"])
            rows.append((row["trial"], row["state"], steps, score, self._describe(row["settings"])))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self._say("")
        for cells in rows:
            self._say("  ".join(map(str.ljust, cells, widths)).rstrip())
        if len(ranking) > _ROWS_SHOWN:
            self._say(f"All {len(ranking):,} are in {self._directory.path / SUMMARY}.")
        best = self._row(ranking[0])
        if best["score"] is None:
            return False
        score = status_text.figure(best["score"])
        self._say("")
        self._say(f"Best: {best['trial']}, with {metric} {score}", "bold")
        self._say(f"  settings    {self._describe(best['settings'])}")
        self._say(f"  checkpoint  {self._trials[ranking[0]].checkpoint}")
        if self._best_link.exists():
            self._say(f"  also at     {self._best_link}")
        return True

    def _check_interval(self, trial: _TrialRecord) -> None:
        """An episode that spans two of PBT's intervals is nobody's, so short ones hide it."""
        ended = trial.result["episodes"] - trial.episodes_before_interval
        is_greedy = self._section.metric.startswith("evaluation.")
        too_few = 2 * ended < self._options["return_window"]
        if too_few and not (is_greedy or self._warned_of_interval):
            self._warned_of_interval = True
            logger.warning(
                "A trial ended only %s in its turn, so its mean return is mostly old. Raise "
                "interval_steps, lower return_window, or rank by evaluation_interval.",
                status_text.count(max(ended, 0), "episode"),
            )

    def _ranking(self) -> list[int]:
        """By each trial's last checkpoint, so that the figure is that of the weights named."""
        sign = -1 if self._section.mode == "max" else 1

        def place(number: int) -> tuple[Any, ...]:
            trial = self._trials[number]
            if (score := trial.saved.get("score")) is None:
                return (2,)
            return trial.state == "failed", sign * score, trial.saved["env_steps"]

        return sorted(range(len(self._trials)), key=place)

    def _row(self, number: int) -> dict[str, Any]:
        trial = self._trials[number]
        path = trial.checkpoint and str(trial.checkpoint.relative_to(self._directory.path))
        return {
            "trial": trial_name(number),
            "state": trial.state,
            "score": trial.saved.get("score"),
            "env_steps": (trial.saved or trial.result).get("env_steps", 0),
            "exploits": trial.exploits,
            "settings": trial.saved_settings or trial.settings,
            "checkpoint": path,
        }

    def _record(self) -> None:
        """Keeps the files current, so that even a search that is killed leaves its best."""
        rows = [self._row(number) for number in self._ranking()]
        try:
            if rows[0]["score"] is not None:
                self._best_link.parent.mkdir(exist_ok=True)
                draft = self._best_link.with_name(".best.tmp")
                draft.unlink(missing_ok=True)
                draft.symlink_to(Path(os.pardir, rows[0]["checkpoint"]))
                draft.replace(self._best_link)
            self._directory.write(SUMMARY, json.dumps(rows, indent=2) + "\n")
        except (OSError, BridgeError) as error:
            logger.warning("The ranking could not be written. %s", error)

    def _close(self, number: int, state: str) -> None:
        self.relay_warnings()
        self._trials[number].state = state
        if number in self._metrics:
            self._metrics.pop(number).close()
        self._record()

    def _tell(self, number: int, news: str, style: str = "") -> None:
        self._say(f"{trial_name(number)} {news}", style)

    def _progress(self, result: Mapping[str, Any]) -> str:
        steps = status_text.count(result["env_steps"], "step")
        return f"{steps}, {self._section.metric} {status_text.figure(result['score'])}"

    def _describe(self, settings: Mapping[str, Any]) -> str:
        """As `--set` takes them."""
        return " ".join(f"{key}={_word(settings[key])}" for key in self._varied)


def _word(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "none" if value is None else value
    return json.dumps(value, separators=(",", ":"))
