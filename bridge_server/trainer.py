"""Trains an RLlib algorithm on the simulators that dial in."""

import concurrent.futures
import contextlib
import dataclasses
import logging
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any

from bridge_client.channel import FilePath
from bridge_client.errors import BridgeError
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.declaration import Declaration
from bridge_server import settings as schema
from bridge_server.checkpoints import (
    Checkpoint,
    declaration_from_json,
    read_checkpoint,
    write_checkpoint,
)
from bridge_server.curriculum import Curriculum
from bridge_server.errors import CheckpointError, ConfigError, SettingError
from bridge_server.hub import Unsuited
from bridge_server.listener import Listener
from bridge_server.scoreboard import Scoreboard, summarize
from bridge_server.status import custom_figures, describe, learner_figures

if TYPE_CHECKING:
    from bridge_server.rllib.engine import Engine

logger = logging.getLogger(__name__)

_REMINDER_S = 60.0
# An evaluation between iterations does not wait for longer episodes than this.
_LONGEST_EPISODE = 10_000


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
        access: `token`, `tls_cert`, `tls_key`, `tls_ca` and `insecure`, as bridge-server has them.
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
        **access: Any,
    ) -> None:
        _require_whole("return_window", return_window, 1)
        if seed is not None:
            _require_whole("seed", seed, 0)
        self._owns_listener = not isinstance(listen, Listener)
        if not isinstance(listen, Listener):
            listen = Listener(listen, sim=sim, num_sims=num_sims, **access)
        self._listener, self._hub = listen, listen.hub
        self._scoreboard = Scoreboard(return_window)
        self._curriculum = Curriculum()
        self._iteration = 0
        self._state = "waiting"
        self._changes: dict[str, Any] = {}
        self._engine: Engine | None = None
        # Held while the algorithm is in use, except while it waits for simulators.
        self._busy = threading.RLock()
        self._changer = concurrent.futures.ThreadPoolExecutor(1, "settings")
        try:
            self._open(algo, settings, seed)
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
        return self._recipe.name

    @property
    def started(self) -> bool:
        """Whether the algorithm has been built, so that there is something to save."""
        return self._engine is not None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that were given or changed, dotted."""
        return dict(self._recipe.settings)

    @property
    def resolved_settings(self) -> dict[str, Any]:
        """The same, with the preset beneath them."""
        return dict(self._recipe.values)

    def train(self) -> dict[str, Any]:
        """Runs one iteration, and returns its line of metrics."""
        engine, board = self._built(), self._scoreboard
        with self._busy:
            steps, seconds = board.env_steps, board.elapsed_s()
            results = engine.algorithm.train()
            self._iteration += 1
            rate = (board.env_steps - steps) / max(board.elapsed_s() - seconds, 1e-3)
            evaluated = {}
            interval = self._recipe.value("evaluation_interval")
            if interval and self._iteration % interval == 0:
                episodes = self._recipe.value("evaluation_duration")
                evaluated["evaluation"] = self._evaluate(episodes, None, _LONGEST_EPISODE)
            if options := self._curriculum.advance(self._recipe.value("curriculum"), board):
                self._change({"options": options})
            line = self.status() | evaluated
            for key in ("state", "simulators", "notes", "algo", "settings"):
                del line[key]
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
        with self._busy:
            return self._evaluate(episodes, timeout_s, math.inf)

    def reset_config(self, settings: Mapping[str, Any]) -> bool:
        """Changes settings while simulators stay connected: all of them, or with an error none."""
        self._change(settings)
        return True

    def save(self, path: FilePath) -> None:
        """Writes a checkpoint, as the directory `path`."""
        if self._hub.declaration is None:
            raise ConfigError("There is nothing to save before the first simulator has connected.")
        engine = self._built()
        with self._busy, self._hub.lock:
            checkpoint = engine.snapshot(self._recipe)
            checkpoint.content["counters"] = {
                "iteration": self._iteration,
                **self._scoreboard.get_state(),
            }
            checkpoint.content["curriculum"] = dataclasses.asdict(self._curriculum)
            checkpoint.content |= {"seed": self._seed, "return_window": self._scoreboard.window}
        write_checkpoint(path, checkpoint)

    def status(self) -> dict[str, Any]:
        """The counters as they stand, with each simulator's state. Any thread may ask."""
        with self._hub.lock:
            status = {
                "iteration": self._iteration,
                **describe(self._hub, self._scoreboard),
                "episodes_in_window": self._curriculum.episodes_in_window(self._scoreboard),
            }
        if self._recipe.value("curriculum"):
            status["curriculum_stage"] = self._curriculum.stage
        rate = status["env_steps"] / status["elapsed_s"] if status["elapsed_s"] else 0.0
        return status | {
            "steps_per_s": round(rate, 1),
            "state": self._state,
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

    def _open(self, algo: Any, settings: Mapping[str, Any] | None, seed: int | None) -> None:
        from bridge_server.rllib.recipe import Recipe
        from bridge_server.rllib.snapshot import recipe_of

        saved = None
        self._recipe: Recipe
        if isinstance(algo, _Resumption):
            saved = algo.checkpoint
            self._recipe = recipe_of(saved, algo.config, training=True).changed(settings)
        else:
            self._recipe = Recipe(algo, settings)
        self._seed = self._recipe.config.seed if seed is None else seed
        # A resumed run goes on to new episodes instead of replaying its first ones.
        steps = 0 if saved is None else saved.content["counters"]["env_steps"]
        with self._hub.lock:
            self._hub.attach(
                admit=self._admit,
                seed=None if self._seed is None else [self._seed, steps],
                options=schema.group(self._recipe.values, "options"),
            )
            if saved is not None:
                self._adopt_spaces(saved)
        if saved is not None:
            self._load(saved)
        self._listener.control.status = self.status
        self._listener.control.change = lambda asked: self._changer.submit(self._change, asked)

    def _admit(self, declaration: Declaration) -> None:
        from bridge_server.rllib.binding import map_policies, step_checks

        if objection := self._recipe.family.objection(declaration):
            raise Unsuited(objection)
        try:
            policy_map = map_policies(self._recipe, declaration)
            self._hub.vet = step_checks(policy_map, self._recipe.family.needs_team)
        except BridgeError as error:
            if isinstance(error, SettingError):  # No other simulator would fare better.
                self._hub.fail(error)
            raise Unsuited(str(error)) from None

    def _built(self) -> "Engine":
        if self._engine is not None:
            return self._engine
        from bridge_server.rllib.engine import Engine

        while not self._hub.wait_for(lambda: self._hub.declaration, _REMINDER_S):
            logger.info("Still waiting for a simulator at %s.", self.address)
        with self._busy:
            self._state = "building"
            self._engine = self._engine or Engine(
                self._recipe, self._hub, self._scoreboard, self._seed, self._waiting
            )
            self._state = "updating"
        return self._engine

    def _adopt_spaces(self, saved: Checkpoint) -> None:
        declaration = declaration_from_json(saved.content["spaces"])
        with self._hub.lock:
            if self._hub.declaration is None:
                self._admit(declaration)
                self._hub.declaration = declaration
            elif found := declaration.difference(self._hub.declaration):
                raise CheckpointError(f"The checkpoint is for other spaces. {found}.")

    def _load(self, saved: Checkpoint) -> None:
        """Takes over a checkpoint's weights and counters, and keeps the present settings."""
        self._adopt_spaces(saved)
        engine = self._built()
        with self._busy, self._hub.lock:
            counters = saved.content["counters"]
            self._scoreboard.set_state(counters)
            engine.restore(saved)
            self._iteration = counters["iteration"]
            self._curriculum = Curriculum(**saved.content.get("curriculum", {}))

    def _evaluate(self, episodes: int, timeout_s: float | None, longest: float) -> dict[str, Any]:
        sampler = self._built().sampler
        with self._waiting():
            outcomes = sampler.evaluate(episodes, timeout_s, longest)
        if len(outcomes) < episodes:
            logger.warning("Only %d of %d evaluation episodes ended.", len(outcomes), episodes)
        return {"episodes": len(outcomes), **summarize(outcomes)}

    def _change(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings whose value changed."""
        from bridge_server.rllib import live

        with self._busy, self._hub.lock:
            algorithm = None if self._engine is None else self._engine.algorithm
            recipe, changes = live.plan(self._recipe, settings, algorithm)
            if algorithm is not None:
                live.apply(algorithm, changes, self._scoreboard.env_steps)
            if self._engine is not None:
                self._engine.follow(recipe)
            self._recipe = recipe
            self._hub.set_options(schema.group(recipe.values, "options"))
            self._changes |= changes
        if changes:
            logger.info("Changed %s.", ", ".join(f"{k} to {v}" for k, v in changes.items()))
        return changes

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Lets settings change during a wait for simulators, which may be long."""
        try:
            self._busy.release()
            held = True
        except RuntimeError:  # The user called the algorithm directly.
            held = False
        self._state = "sampling"
        try:
            yield
        finally:
            self._state = "updating"
            if held:
                self._busy.acquire()

    def _close(self, finished: bool) -> None:
        self._listener.control.change = None
        if self._owns_listener:
            self._listener.close(finished)
        self._changer.shutdown(wait=False)
        if self._engine is not None:
            self._engine.close()


@dataclasses.dataclass(frozen=True)
class _Resumption:
    checkpoint: Checkpoint
    config: Any


def _require_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise ConfigError(f"{name}: expected a whole number from {least}, got {value!r}.")
