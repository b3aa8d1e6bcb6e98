"""Runs the trials of `bridge-server tune` on a local Ray, and tells a Ranking how they go."""

import contextlib
import logging
import math
import pickle
import random
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from bridge_client.errors import BridgeError
from bridge_server import process
from bridge_server.errors import Interrupted
from bridge_server.rllib.setup.cluster import ensure_ray
from bridge_server.run.metrics_log import figures
from bridge_server.run.stopping import Stop
from bridge_server.tune.plan import Plan
from bridge_server.tune.ranking import LOG, LOG_FORMAT, Ranking, trial_name
from bridge_server.tune.trainable import BridgeTrainable

# After a signal, how long the running trials have to end their iterations and save.
_LAST_ITERATION_S = 20.0
_CHECKPOINTS_KEPT = 2
_OBJECT_STORE_BYTES = 100 * 2**20  # Only results pass through it.
# What Tune adds to a result.
_TUNES_OWN = {
    *("config", "date", "done", "hostname", "node_ip", "pid", "should_checkpoint", "timestamp"),
    *("iterations_since_restore", "time_since_restore", "time_this_iter_s", "time_total_s"),
    *("training_iteration", "trial_id"),
}


def search(options: Mapping[str, Any], plan: Plan, ranking: Ranking, stop: Stop) -> None:
    trials, section = plan.trials, plan.section
    config = {name: value for name, value in options.items() if not any(name in t for t in trials)}
    if section.scheduler == "pbt":
        # It saves at its own interval, and counts on each trial's latest checkpoint being its own.
        config["checkpoint_seconds"] = None
    config["settings"] = tune.grid_search(trials)
    directory = ranking.trials_directory.resolve()
    config["ranking"] = {"directory": str(directory), "metric": section.metric}
    random.seed(options["seed"])  # PBT picks its donors with it.
    with _local_ray(plan.concurrency), contextlib.suppress(Interrupted):
        tune.run(
            _Trial,
            config=config,
            scheduler=_scheduler(plan),
            stop=lambda _trial, _result: stop.reason is not None,
            callbacks=[_Reporter(ranking, stop)],
            reuse_actors=True,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
            storage_path=str(directory.parent),
            name=ranking.trials_directory.name,
            trial_dirname_creator=lambda trial: trial_name(_number(trial)),
            raise_on_failed_trial=False,
            verbose=0,
        )


@contextlib.contextmanager
def _local_ray(concurrency: int) -> Iterator[None]:
    try:
        # Each trial takes one CPU. Tune's own limit would cut a PBT population down to size.
        ensure_ray(
            num_cpus=concurrency,
            num_gpus=0,
            object_store_memory=_OBJECT_STORE_BYTES,
            log_to_driver=False,
        )
        process.silence_search()
        yield
    finally:
        ray.shutdown()


def _scheduler(plan: Plan) -> Any:
    section = plan.section
    # Steps, because iterations differ in size once the batch size is searched.
    common = {"time_attr": "env_steps", "metric": "score", "mode": section.mode}
    if section.scheduler == "asha":
        return ASHAScheduler(
            **common, grace_period=section.grace_steps, reduction_factor=3, max_t=2**62
        )
    if section.scheduler == "pbt":
        return PopulationBasedTraining(
            **common,
            perturbation_interval=section.interval_steps,
            custom_explore_fn=lambda config: config | {"settings": plan.mutate(config["settings"])},
        )
    return None


def _number(trial: Any) -> int:
    return int(trial.trial_id.rpartition("_")[2])


class _Trial(BridgeTrainable):
    """Adds a `score` that is always there, and keeps a log in the trial's directory."""

    _log: logging.Handler | None = None

    def setup(self, config: dict[str, Any]) -> None:
        self._failure: BridgeError | None = None
        try:
            super().setup(self._without_ranking(config))
        except BridgeError as error:
            self._failure = error  # From here, it would arrive only as the death of an actor.

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return super().reset_config(self._without_ranking(new_config))

    def step(self) -> dict[str, Any]:
        if self._failure is not None:
            raise self._failure
        result = super().step()
        return result | {"score": figures(result).get(self._metric, math.nan)}

    def _without_ranking(self, config: dict[str, Any]) -> dict[str, Any]:
        config = dict(config)
        about = config.pop("ranking")
        self._metric = about["metric"]
        directory = Path(about["directory"], trial_name(_number(self)))
        directory.mkdir(parents=True, exist_ok=True)
        logger = logging.getLogger("bridge_server")
        if self._log is not None:
            logger.removeHandler(self._log)
            self._log.close()
        self._log = logging.FileHandler(directory / LOG, encoding="utf-8")
        self._log.setFormatter(logging.Formatter(LOG_FORMAT))
        logger.addHandler(self._log)
        logger.setLevel(logging.INFO)
        return config


class _Reporter(tune.Callback):
    def __init__(self, ranking: Ranking, stop: Stop) -> None:
        self._ranking = ranking
        self._stop = stop
        self._checkpoints: dict[int, list[str]] = {}
        self._last_trials: list[Any] = []
        self._deadline: float | None = None

    def on_step_end(self, trials: list[Any], **_: Any) -> None:
        self._ranking.relay_warnings()
        if self._stop.reason is not None and self._deadline is None:
            self._deadline = time.monotonic() + _LAST_ITERATION_S
            self._last_trials = [t for t in trials if "env_steps" in t.last_result]
            self._ranking.stopping()
        if self._deadline is not None:
            running = any(trial.status == "RUNNING" for trial in self._last_trials)
            if not running or time.monotonic() > self._deadline:
                # Unlike a Stopper's `stop_all`, this leaves clients waiting for the next server.
                raise Interrupted
        self._ranking.check_early_failures()

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        source = trial.checkpoint and trial.checkpoint.path
        donor = next((n for n, paths in self._checkpoints.items() if source in paths), None)
        if self._stop.reason is None:
            self._ranking.started(_number(trial), trial.config["settings"], donor)

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        ours = {name: value for name, value in result.items() if name not in _TUNES_OWN}
        self._ranking.result(_number(trial), ours)

    def on_checkpoint(self, trials: list[Any], trial: Any, checkpoint: Any, **_: Any) -> None:
        self._ranking.saved(_number(trial), Path(checkpoint.path))
        paths = self._checkpoints.setdefault(_number(trial), [])
        if checkpoint.path not in paths:
            paths.append(checkpoint.path)
        # Tune's `num_to_keep` would delete one that another trial is about to exploit.
        needed = {other.checkpoint.path for other in trials if other.checkpoint}
        for path in set(paths[:-_CHECKPOINTS_KEPT]) - needed:
            shutil.rmtree(path, ignore_errors=True)
            paths.remove(path)

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._ranking.ended(_number(trial), interrupted=self._stop.reason is not None)

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._ranking.failed(_number(trial), _failure(trial))


def _failure(trial: Any) -> str:
    """Our own errors in their own words, and any other with its traceback."""
    with contextlib.suppress(Exception):  # Not every error survives being pickled.
        error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
        while isinstance(inner := getattr(error, "cause", None), BaseException):
            error = inner
        if isinstance(error, BridgeError):
            return str(error)
    return Path(trial.error_file).read_text(errors="replace").strip()
