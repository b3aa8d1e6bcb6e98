"""Trains an RLlib algorithm on the simulators that dial in."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import logging
import math
import os
from collections.abc import Container, Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any

from bridge_client.transport.channel import FilePath
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.declaration import Declaration
from bridge_server import process
from bridge_server.checkpoints import (
    Checkpoint,
    declaration_from_json,
    declaration_to_json,
    held_segments,
    read_checkpoint,
    write_checkpoint,
)
from bridge_server.config import settings as schema
from bridge_server.errors import CheckpointError, ConfigError
from bridge_server.policy.observations import has_images
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.recording.directory import Directory
from bridge_server.recording.recorder import Recorder
from bridge_server.sampling.metrics import summarize
from bridge_server.sampling.sampler import Sampler
from bridge_server.training.rollback import Rollback
from bridge_server.training.status import Activity, Progress, custom_figures, learner_figures
from bridge_server.transport.listener import Listener

if TYPE_CHECKING:
    from bridge_server.rllib.engine import Engine
    from bridge_server.rllib.remote.remote_sampler import RemoteSampler
    from bridge_server.rllib.setup.config_builder import ConfigBuilder

logger = logging.getLogger(__name__)

_REMINDER_S = 60.0
# An evaluation between iterations does not wait for longer episodes than this.
_LONGEST_EPISODE = 10_000
# A recording leaves room for this many checkpoints: two latest and a best, and a new one of each.
_CHECKPOINTS_ROOM = 5


class Trainer:
    """Opens its port at once, and builds the algorithm when the first simulator has said hello.

    Simulators get actions only during `train` and `evaluate`.

    Args:
        algo: A name such as "PPO", an Algorithm class, "module:callable" that gives a class or
            a config, or an AlgorithmConfig. A config is taken as it is, with no preset.
        settings: RLlib's settings and ours, nested or dotted.
        listen: HOST:PORT; port 0 picks a free one.
        sim: A command to launch and supervise, in `num_sims` copies.
        seed: Seeds the learner, and the simulators' episodes.
        return_window: How many of the latest episodes make the mean return.
        record: A directory to write every episode to, as Parquet.
        access: `token`, `tls_cert`, `tls_key`, `tls_ca` and `insecure`; and for Ray actors that
            serve the simulators, `runners`, `ray_address` and `runner_port`. All are as
            bridge-server has them.
    """

    def __init__(
        self,
        algo: Any = "PPO",
        settings: Mapping[str, Any] | None = None,
        *,
        listen: str | Listener = DEFAULT_ADDRESS,
        sim: str | Sequence[str] | None = None,
        num_sims: int = 1,
        seed: int | None = None,
        return_window: int = 100,
        record: FilePath | None = None,
        **access: Any,
    ) -> None:
        _require_whole("return_window", return_window, 1)
        if seed is not None:
            _require_whole("seed", seed, 0)
        self._owns_listener = not isinstance(listen, Listener)
        if not isinstance(listen, Listener):
            listen = Listener(listen, sim=sim, num_sims=num_sims, **access)
        elif {"runners", "ray_address", "runner_port"} & access.keys():
            raise ConfigError("With a Listener of your own, give it the arguments for runners.")
        self._listener, self._hub = listen, listen.hub
        self._progress, self._activity = Progress(return_window), Activity()
        self._metrics, self._busy = self._progress.metrics, self._activity.busy
        self._changes: dict[str, Any] = {}
        self._has_suggested = False
        self._rollback = Rollback()
        self._saved_to: str | None = None
        self._builder: ConfigBuilder
        self._engine: Engine | None = None
        self._sampler: Sampler
        self._remote: RemoteSampler | None = None
        self._recorder: Recorder | None = None
        self._changer = concurrent.futures.ThreadPoolExecutor(1, "settings")
        try:
            self._open(algo, settings, seed, os.path.abspath(record) if record else None)
        except BaseException:
            self._close(finished=False)
            raise

    @classmethod
    def restore(
        cls,
        checkpoint: FilePath,
        *,
        config: Any = None,
        settings: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "Trainer":
        """Carries on from a checkpoint.

        `config` supplies a user's own classes, as `algo` does. `settings` go on top of the saved
        ones, and `options` are the constructor's.
        """
        saved = read_checkpoint(checkpoint)
        options.setdefault("return_window", saved.content.get("return_window", 100))
        if options.get("seed") is None:
            options["seed"] = saved.content.get("seed")
        return cls(_Resumption(saved, config), settings, **options)

    @property
    def address(self) -> str:
        return self._listener.address

    @property
    def algorithm(self) -> Any:
        """RLlib's Algorithm. Reading it waits for the first simulator."""
        return self._built().algorithm

    @property
    def algo_name(self) -> str:
        return self._builder.name

    @property
    def started(self) -> bool:
        """Whether the algorithm has been built, so that there is something to save."""
        return self._engine is not None

    @property
    def saves_replay(self) -> bool:
        return self._engine is not None and bool(self._engine.algorithm.buffers_to_save())

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that were given or changed, dotted."""
        return dict(self._builder.settings)

    @property
    def resolved_settings(self) -> dict[str, Any]:
        """The same, with the preset beneath them."""
        return dict(self._builder.values)

    def train(self) -> dict[str, Any]:
        """Runs one iteration, and returns its line of metrics."""
        engine, progress, metrics = self._built(), self._progress, self._metrics
        with self._working():
            steps, seconds = metrics.env_steps, metrics.elapsed_s()
            engine.begin_iteration(self._builder)
            guarding = functools.partial(self._rollback.guarding, engine, self._sampler)
            with self._sampler.paused():
                self._rollback.begin_iteration(engine, progress.iteration)
            results = None
            while results is None:
                with guarding():
                    results = engine.algorithm.train()
            self._rollback.end_iteration()
            engine.end_iteration()
            progress.iteration += 1
            if progress.iteration == 1:
                with self._sampler.paused():
                    sharing = self._sampler.policy_map.describe()
                for sentence in sharing:
                    logger.info("%s", sentence)
            rate = (metrics.env_steps - steps) / max(metrics.elapsed_s() - seconds, 1e-3)
            self._suggest_self_play()
            evaluation = {}
            interval = self._builder.value("evaluation_interval")
            if interval and progress.iteration % interval == 0:
                episodes = self._builder.value("evaluation_duration")
                with guarding():
                    evaluation = self._evaluate(episodes, None, _LONGEST_EPISODE)
            with self._sampler.paused():
                options = progress.curriculum.advance(self._builder.value("curriculum"), metrics)
            if options:
                self._change({"options": options})
            line = self.status()
            if "iteration" in line["evaluation"] or interval:  # Each is reported once.
                line["evaluation"] = evaluation
            for key in ("state", "simulators", "departed", "notes", "algo", "settings", "runners"):
                line.pop(key, None)
            line["steps_per_s"] = round(rate, 1)
            line["learner"] = learner_figures(results.get("learners", {}))
            if custom := custom_figures(results.get("env_runners", {})):
                line["custom"] = custom
            if self._changes:
                line["changes"], self._changes = self._changes, {}
            return line

    def evaluate(self, episodes: int = 10, *, timeout_s: float | None = None) -> dict[str, Any]:
        """Plays the next episodes that start greedily, and does not train on them.

        Returns `episodes`, `episode_return_mean`, `episode_len_mean` and `stats`. At the timeout,
        they cover the episodes that have ended.
        """
        _require_whole("episodes", episodes, 1)
        self._built()
        with self._working():
            return self._evaluate(episodes, timeout_s, math.inf)

    def reset_config(self, settings: Mapping[str, Any]) -> bool:
        """Changes settings while simulators stay connected: all of them, or with an error none."""
        self._change(settings)
        return True

    def save(self, path: FilePath, *, earlier: FilePath | None = None) -> None:
        """Writes a checkpoint, as the directory `path`.

        It shares with an `earlier` one of this run what is unchanged of the replay buffer. By
        default that is the one at `path`, or else the one that was last saved.
        """
        earlier = earlier or (path if held_segments(path) else self._saved_to or path)
        write_checkpoint(path, self.snapshot(held=held_segments(earlier)), earlier)
        self._saved_to = os.path.abspath(path)

    def snapshot(self, replay: bool = True, held: Container[str] = ()) -> Checkpoint:
        """A checkpoint in memory. Without `replay`, it leaves out any replay buffer."""
        if self._hub.declaration is None:
            raise ConfigError("There is nothing to save before the first simulator has connected.")
        engine = self._built()
        with self._working(), self._sampler.paused():
            checkpoint = engine.snapshot(self._builder, replay, held)
            checkpoint.content |= self._progress.get_state() | {"seed": self._seed}
            # A later simulator may have brought the signals.
            checkpoint.content["spaces"] = declaration_to_json(self._hub.declaration)
        return checkpoint

    def load_state(self, saved: Checkpoint) -> None:
        """Takes over a checkpoint's weights and counters, and keeps the present settings."""
        spaces = declaration_from_json(saved.content["spaces"])
        if (ours := self._hub.declaration) and (found := spaces.difference(ours)):
            raise CheckpointError(f"The checkpoint is for other spaces. {found}.")
        self._hub.declare(spaces)
        engine = self._built()
        with self._working(), self._sampler.paused():
            self._progress.set_state(saved.content)
            engine.restore(saved)
            self._rollback.forget()

    def status(self) -> dict[str, Any]:
        """The counters as they stand, with each simulator's state. Any thread may ask."""
        with self._sampler.paused():
            periodic = bool(self._builder.value("evaluation_interval"))
            status = self._progress.describe(self._sampler, periodic)
        if self._builder.value("curriculum"):
            status["curriculum_stage"] = self._progress.curriculum.stage
        if self._rollback.count:
            status["rollbacks"] = self._rollback.count
            status["notes"].append(
                f"Times that the run has diverged and gone back: {self._rollback.count}."
            )
        return status | {
            "state": self._activity.state,
            "algo": self.algo_name,
            "settings": self.resolved_settings,
        }

    def close(self) -> None:
        """Ends the run. Clients are told that it is over, and launched simulators end."""
        self._close(finished=True)

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # After an error the run is not over, so clients wait for its server to come back.
        self._close(finished=error is None)

    @process.quiet()
    def _open(
        self, algo: Any, settings: Mapping[str, Any] | None, seed: int | None, record: str | None
    ) -> None:
        from bridge_server.rllib.state.origin import origin_of

        resumed = None
        if isinstance(algo, _Resumption):
            algo, resumed = algo.config, algo.checkpoint
        self._builder, saved, spaces = origin_of(algo, settings, resumed)
        self._seed = self._builder.config.seed if seed is None else seed
        # A resumed run goes on to new episodes instead of replaying its first ones.
        steps = 0 if saved is None else saved.content["counters"]["env_steps"]
        seeds = None if self._seed is None else [self._seed, steps]
        if record:
            store = Directory(record, lambda: _CHECKPOINTS_ROOM * self._rollback.state_bytes).store
            self._recorder = Recorder(store, self._hub)
        if self._listener.plan.count:
            from bridge_server.rllib.remote.remote_sampler import RemoteSampler

            parts = self._metrics, self._map_policies, self._builder, seeds, self._recorder
            self._sampler = self._remote = RemoteSampler(self._listener, *parts)
        else:
            team = self._builder.spec.needs_team
            self._sampler = Sampler(self._hub, self._metrics, self._map_policies, team)
        options = schema.group(self._builder.values, "options")
        self._hub.attach(self._sampler, declaration=spaces, seed=seeds, options=options)
        if self._remote is not None:
            self._remote.fleet.start()
        if saved is not None:
            self.load_state(saved)
        self._listener.control.status = self.status
        self._listener.control.change = lambda asked: self._changer.submit(self._change, asked)

    def _map_policies(self, declaration: Declaration) -> PolicyMap:
        from bridge_server.rllib.setup.binding import map_policies
        from bridge_server.rllib.setup.memory import require_room

        policy_map = map_policies(self._builder, declaration)
        require_room(self._builder, policy_map)
        return policy_map

    def _built(self) -> "Engine":
        if self._engine is not None:
            return self._engine
        from bridge_server.rllib.engine import Engine

        while not self._hub.wait_for(lambda: self._hub.declaration, _REMINDER_S):
            logger.info("Still waiting for a simulator at %s.", self.address)
        with self._working():
            self._activity.state = "building"
            parts = self._sampler, self._listener.plan.ray_address, self._seed
            self._engine = self._engine or Engine(self._builder, *parts, self._activity.sampling)
            self._activity.state = "updating"
        return self._engine

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Keeps other threads off the algorithm, and tunes the process for it meanwhile."""
        images = has_images(self._sampler.policy_map.declaration)
        seeded, large = self._seed is not None, self._builder.has_large_updates()
        with self._busy, process.tuned(images, seeded, large):
            yield

    def _suggest_self_play(self) -> None:
        builder = self._builder
        if self._has_suggested or builder.value("self_play") or builder.value("policies_to_train"):
            return
        with self._sampler.paused():
            self._has_suggested = self._metrics.is_zero_sum()
        if self._has_suggested:
            logger.warning(
                "The agents' returns always sum to zero, so the mean return cannot show progress. "
                "With --set self_play=true, PPO, APPO and DQN also play their past selves, and "
                "report an Elo rating."
            )

    def _evaluate(self, episodes: int, timeout_s: float | None, longest: float) -> dict[str, Any]:
        with self._activity.sampling():
            outcomes = self._sampler.evaluate(episodes, timeout_s, longest)
        if len(outcomes) < episodes:
            logger.warning("Only %d of %d evaluation episodes ended.", len(outcomes), episodes)
        means = summarize(outcomes)
        with self._sampler.paused():
            self._progress.note_evaluation(means)
        return {"episodes": len(outcomes), **means}

    @process.quiet()
    def _change(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings whose value changed."""
        from bridge_server.rllib.setup import live_settings
        from bridge_server.rllib.setup.memory import require_room

        with self._busy, self._sampler.paused():
            algorithm = None if self._engine is None else self._engine.algorithm
            builder, changes = live_settings.plan(self._builder, settings, algorithm)
            if algorithm is not None:
                require_room(builder, self._sampler.policy_map)
                live_settings.apply(algorithm, changes, self._metrics.env_steps)
                self._sampler.max_policy_lag = builder.value("max_policy_lag")
            if self._remote is not None and changes:
                self._remote.fleet.set_builder(builder)
            self._builder = builder
            self._hub.set_options(schema.group(builder.values, "options"))
            self._changes |= changes
        if changes:
            logger.info("Changed %s.", ", ".join(f"{k} to {v}" for k, v in changes.items()))
        return changes

    def _close(self, finished: bool) -> None:
        self._listener.control.change = None
        with contextlib.ExitStack() as closing:  # In reverse, and each whatever the others raise.
            if self._recorder is not None and self._remote is None:  # Or it closes with the fleet.
                closing.callback(self._recorder.close)
            if self._engine is not None:
                closing.callback(self._engine.close)
            closing.callback(self._changer.shutdown, wait=False)
            if self._owns_listener:
                closing.callback(self._listener.close, finished)


@dataclasses.dataclass(frozen=True)
class _Resumption:
    checkpoint: Checkpoint
    config: Any


def _require_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise ConfigError(f"{name}: expected a whole number from {least}, got {value!r}.")
