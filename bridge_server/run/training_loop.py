"""Train until told to stop, writing metrics and checkpoints on the way."""

import contextlib
import functools
import logging
import shlex
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bridge_client.errors import BridgeError
from bridge_server.checkpoints import CheckpointStore, read_checkpoint, write_checkpoint
from bridge_server.config.settings import learns_offline
from bridge_server.errors import CheckpointError, Interrupted, SimulatorFailed, TrainingDiverged
from bridge_server.recording.directory import RecordingError
from bridge_server.run import run_directory, status_text
from bridge_server.run.best import Best, Contest
from bridge_server.run.metrics_log import MetricsLog
from bridge_server.run.run_directory import RunDirectory
from bridge_server.run.stopping import Stop, TimeLimit, condition_met, logged_steps_done, watching
from bridge_server.run.terminal import Terminal
from bridge_server.training.trainer import Trainer
from bridge_server.web.curves import Curves

logger = logging.getLogger(__name__)

WATCH_EVERY_S = 0.25


class TrainingLoop:
    def __init__(
        self,
        trainer: Trainer,
        options: Mapping[str, Any],
        directory: RunDirectory,
        store: CheckpointStore,
        stop: Stop,
        terminal: Terminal,
        curves: Curves,
    ) -> None:
        self._trainer = trainer
        self._options = options
        self._directory = directory
        self._store = store
        self._stop = stop
        self._terminal = terminal
        self._curves = curves
        self._metrics = MetricsLog(directory.path)
        scored = store.best()
        best = None if scored is None else Best(read_checkpoint(scored[0], ()), scored[1])
        resumed = trainer.snapshot(replay=False) if trainer.started else None
        self._contest = Contest(options["best_by"], best, resumed)
        self._result: Mapping[str, Any] | None = None  # The latest of this start.
        self._final_status: Mapping[str, Any] = {}
        self._saved_at: float | None = None
        self._lacks: str | None = None
        self._saves_fail = False
        self._saved_iteration: int | None = None
        self._rollbacks = 0
        self._noted_steps: int | None = None
        self.config_after_checkpoint: str | None = None

    def begin(self, checkpoint: Path | None, address: str) -> None:
        """Bring the metrics in line with the trainer, and say where the run stands."""
        status = self._trainer.status()
        iteration, steps = status["iteration"], status["env_steps"]
        lost = self._metrics.cut_back(iteration, steps)
        with contextlib.suppress(ValueError):
            lost = max(lost, int(self._directory.read(run_directory.STEPS) or 0) - steps)
        self._note_steps(steps)
        self._curves.load(self._metrics.lines())
        if checkpoint is not None:
            logger.info(
                "Resumed from %s, at iteration %s and %s.",
                *(checkpoint, iteration, status_text.count(steps, "step")),
            )
            logger.info("Lost since that checkpoint: %s.", status_text.count(lost, "step"))
            if reason := condition_met(self._options, status):
                self._stop.request(reason)
        elif self._options["resume"]:
            logger.info("No checkpoint yet, so the run starts afresh. Lost: %s steps.", f"{lost:,}")
        if learns_offline(settings := self._trainer.resolved_settings):
            logger.info(
                "%s learns from %s. Simulators that connect evaluate it.",
                *(self._trainer.algo_name, settings["input"]),
            )
        elif not status["clients"] and not self._stop.reason:
            example = f", such as:\n  bridge-client gym CartPole-v1 --address {address}"
            logger.info(
                "%s is waiting for a simulator%s",
                self._trainer.algo_name,
                "." if self._options["sim"] or checkpoint else example,
            )

    def record_config(self, text: str) -> None:
        try:
            self._directory.write(run_directory.CONFIG, text)
        except BridgeError as error:
            logger.warning("%s", error)

    def run(self) -> None:
        with self._watching(), contextlib.closing(self._metrics):
            try:
                with contextlib.suppress(Interrupted):
                    while self._stop.reason is None:
                        self._iterate()
            except (SimulatorFailed, RecordingError):
                if self._result is not None:
                    self._save_or_warn()
                raise
            except TrainingDiverged:
                self._save_best()
                raise
            if self._trainer.started:
                self._save()
            self._final_status = self._trainer.status()

    @contextlib.contextmanager
    def explaining_losses(self) -> Iterator[None]:
        """If the disk fails the run, its last message also says what became of the model."""
        try:
            yield
        except (CheckpointError, RecordingError) as error:
            earlier = error.__context__
            hidden = isinstance(earlier, CheckpointError) and isinstance(error, RecordingError)
            problems = f"{earlier} {error}" if hidden else error
            raise type(error)(f"{problems} {self._describe_saves()}") from None

    def _describe_saves(self) -> str:
        if self._saved_iteration is None:
            return "No checkpoint was written since the start."
        done = self._result["iteration"] if self._result else 0
        if done > self._saved_iteration:
            return f"The model is saved up to iteration {self._saved_iteration} of {done}."
        return f"The model is saved. {self._lacks or ''}".strip()

    def summarize(self) -> None:
        say, status, run_dir = self._terminal.say, self._final_status, self._directory.path
        say(f"Stopped{' by' if self._stop.by_signal else ':'} {self._stop.reason}.", "bold")
        if self._saved_at is None:
            say("No simulator connected, so there is no checkpoint.")
            return
        for line in status_text.final_report(status):
            say(line)
        results = {name: f"{run_directory.CHECKPOINTS}/{name}" for name in ("latest", "best")}
        results |= {"curve": run_directory.CURVE, "recording": run_directory.EPISODES}
        for name, path in results.items():
            if (run_dir / path).exists():
                say(f"  {name:12} {run_dir / path}")
        if self._lacks:
            say(self._lacks)
        if self._stop.by_signal:
            algo = self._options["algo"] or ""
            words = ["--run-dir", str(run_dir), "--resume", *(["--algo", algo] * (":" in algo))]
            say(f"To carry on: bridge-server {shlex.join(words)}")

    def _note_steps(self, steps: int) -> None:
        """So that a resume can tell what a kill has cost, even in the middle of an iteration."""
        if steps != self._noted_steps:
            self._noted_steps = steps
            with contextlib.suppress(BridgeError):
                self._directory.write(run_directory.STEPS, f"{steps}\n", durable=False)

    def _iterate(self) -> None:
        self._result = result = self._trainer.train()
        # The line comes first, so that no checkpoint is ever ahead of the metrics.
        self._metrics.append(result)
        self._curves.add(result)
        self._terminal.show_result(result)
        under_way = sum(each["open_episodes"] for each in self._trainer.status()["simulators"])
        if result.get("rollbacks", 0) > self._rollbacks:
            self._rollbacks = result["rollbacks"]
            self._contest.pass_over()
        with contextlib.suppress(CheckpointError):  # The next save reports it.
            self._contest.enter(result, self._trainer.snapshot(replay=False), under_way)
        if reason := condition_met(self._options, result):
            self._stop.request(reason)
        elif (
            self._saved_at is None
            or time.monotonic() - self._saved_at >= self._options["checkpoint_seconds"]
        ):
            self._save_or_warn()

    def _save(self) -> None:
        try:
            self._save_best()
            self._save_latest()
        finally:
            self._saved_at = time.monotonic()
        if self.config_after_checkpoint is not None:
            self.record_config(self.config_after_checkpoint)
            self.config_after_checkpoint = None

    def _save_latest(self) -> None:
        trainer, iteration = self._trainer, self._trainer.status()["iteration"]
        earlier = self._directory.path / run_directory.CHECKPOINTS / "latest"
        try:
            self._store.save(functools.partial(trainer.save, earlier=earlier), iteration=iteration)
        except CheckpointError as error:
            if not trainer.saves_replay:
                raise
            write = functools.partial(write_checkpoint, checkpoint=trainer.snapshot(replay=False))
            self._store.save(write, iteration=iteration)
            self._lacks = "The last checkpoint has no replay buffer, which did not fit."
            logger.warning("%s It was written without the replay buffer.", error)
        else:
            self._lacks = None
        self._saved_iteration = iteration

    def _save_best(self) -> None:
        if (best := self._contest.best) is not None and self._contest.unsaved:
            write = functools.partial(write_checkpoint, checkpoint=best.checkpoint)
            iteration = best.checkpoint.content["counters"]["iteration"]
            self._store.save(write, iteration=iteration, score=best.score, latest=False)
            self._contest.unsaved = False

    def _save_or_warn(self) -> None:
        try:
            self._save()
        except CheckpointError as error:
            if not self._saves_fail:
                logger.warning("%s Training goes on, and the next checkpoint tries again.", error)
            self._saves_fail = True
        else:
            if self._saves_fail:
                logger.info("Checkpoints are written again.")
            self._saves_fail = False

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Keep the view and the limits going while `train()` waits."""
        seconds, start = self._options["stop_seconds"], self._trainer.status()
        steps = start["env_steps"]
        limit = None if seconds is None else TimeLimit(seconds, steps, time.monotonic())

        def look() -> None:
            status = self._trainer.status()
            self._note_steps(status["env_steps"])
            if limit and (reason := limit.passed(status, time.monotonic())):
                self._stop.request(reason)
            if reason := logged_steps_done(self._options, self._result or start, status):
                self._stop.request(reason)
            self._terminal.show_status(status, stopping=self._stop.reason is not None)

        try:
            with watching(look, WATCH_EVERY_S):
                yield
        finally:
            self._terminal.end_progress()
