"""The Trainer, for Ray Tune.

Tune hands a used actor to another trial with `reset`. If that trial has a past, as after a pause
or an exploit, `restore` follows. If it is new, nothing does, so only the first `step` can tell.
"""

import logging
import math
import os
import tempfile
import time
from pathlib import Path
from typing import IO, Any

from ray import tune

from bridge_client.errors import BridgeError
from bridge_server.checkpoints import Checkpoint, read_checkpoint
from bridge_server.config.options import LISTENING, NOT_OF_A_SEARCH
from bridge_server.errors import CheckpointError, ConfigError, NeedsRebuild
from bridge_server.process import tune_process
from bridge_server.rllib.state.origin import fitted_settings
from bridge_server.run.stopping import condition_met
from bridge_server.training.trainer import Trainer
from bridge_server.transport.listener import Listener
from bridge_server.tune import trial_config
from bridge_server.tune.shared_address import EndOfSearch, SharesAddress, open_shared_port

logger = logging.getLogger(__name__)

_OF_THE_LISTENER = [option.name for option in LISTENING]
_OF_THE_TRAINER = ("algo", "seed", "return_window")
_MEANS = ("episode_return_mean", "episode_len_mean")

EndOfSearch.install()


class BridgeTrainable(SharesAddress, tune.Trainable):
    """Trains on simulators that dial in, as one trial.

    The config has the keys of bridge-server's config file, such as `algo`, `sim`, `stop_steps` and
    `settings`. A setting may also stand at the top level, where it wins.
    """

    def setup(self, config: dict[str, Any]) -> None:
        tune_process()  # Tune gives each trial a process of its own.
        self._config: dict[str, Any] = {}
        self._options: dict[str, Any] = {}
        self._listener: Listener | None = None
        self._port_lock: IO[bytes] | None = None
        self._trainer: Trainer | None = None
        self._is_inherited = False  # Whether the weights and counters are another trial's.
        try:
            self._configure(config)
        except BaseException:
            self.cleanup()
            raise

    @property
    def trainer(self) -> Trainer:
        """The Trainer of the moment. A rebuild replaces it."""
        if self._trainer is None:
            raise BridgeError("This trial has stopped.")
        return self._trainer

    def step(self) -> dict[str, Any]:
        self._get_ready()
        result = self.trainer.train()
        seconds = self._options["stop_seconds"]
        done = bool(condition_met(self._options, result))
        done |= seconds is not None and result["elapsed_s"] >= seconds
        result["evaluation"] = self._latest_evaluation(result, done)
        for figures in (result, result["evaluation"]):
            # Tune's schedulers fail on a metric that is missing or None, and pass over NaN.
            figures |= {name: math.nan for name in _MEANS if figures.get(name) is None}
        every = self._options["checkpoint_seconds"]
        return result | {
            "address": self.trainer.address,
            "settings": self.trainer.settings,
            "done": done,
            "should_checkpoint": every is not None and time.monotonic() - self._saved_at >= every,
        }

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self._get_ready()
        self.trainer.save(checkpoint_dir)
        self._saved_at = time.monotonic()

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Takes the checkpoint's weights, optimisers and counters, and keeps its own settings."""
        self._take_over(read_checkpoint(checkpoint))

    def reset(self, new_config: dict[str, Any], *args: Any, **kwargs: Any) -> bool:
        self._is_inherited, self._config = True, {}
        return super().reset(new_config, *args, **kwargs)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Changes what it can live, and otherwise rebuilds on the same port and simulators.

        What `new_config` leaves out stays. So do the weights, as long as they fit.
        """
        self._configure(new_config)
        self.config = dict(self._config)
        return True

    def cleanup(self) -> None:
        self._close_trainer()
        listener, self._listener = self._listener, None
        if listener is not None:
            # On a shared address, clients wait for the next trial, or for the end of the search.
            listener.close(finished=self._port_lock is None or self.trial_id == "default")
        if self._port_lock is not None:
            self._port_lock.close()
            self._port_lock = None

    def _configure(self, config: dict[str, Any]) -> None:
        if self.trial_id != "default" and "TUNE_ORIG_WORKING_DIR" in os.environ:
            # Tune has just left the directory that the user's paths and modules start from.
            os.chdir(os.environ["TUNE_ORIG_WORKING_DIR"])
        config = trial_config.merge(self._config, config)
        options = trial_config.options_of(config)
        for option in NOT_OF_A_SEARCH:
            if options[option.name] != option.default:
                raise ConfigError(f"{option.name}: it is for training. A search does not take it.")
        builder, repairs = trial_config.builder_for(config)
        if builder.config.num_learners:
            logger.warning("num_learners is ignored: a trial learns in its own process.")
            builder = builder.changed({"num_learners": 0})
        for repair in repairs:
            logger.warning("%s", repair)
        changed = {name for name in options if options[name] != self._options.get(name)}
        self._config, self._options, self._builder = config, options, builder
        moves = self._listener is None or not changed.isdisjoint(_OF_THE_LISTENER)
        if not moves and changed.isdisjoint(_OF_THE_TRAINER) and self._change_live():
            return
        saved = self._own_state()
        if moves:
            self.cleanup()
            self._listener, self._port_lock = open_shared_port(options, Path(self.logdir).parent)
        self._rebuild()
        if saved is not None:
            try:
                self._take_over(saved)
            except CheckpointError as error:
                logger.warning("Training starts afresh. %s", error)
                self._rebuild()

    def _change_live(self) -> bool:
        if self.trainer.settings.keys() - self._builder.settings.keys():
            return False  # Only a rebuild takes a setting back to its default.
        try:
            self.trainer.reset_config(self._builder.settings)
        except NeedsRebuild:
            return False
        self._apply_curriculum()
        return True

    def _own_state(self) -> Checkpoint | None:
        if self._is_inherited or self._trainer is None or not self._trainer.started:
            return None
        with tempfile.TemporaryDirectory() as directory:
            self._trainer.save(directory)
            return read_checkpoint(directory)

    def _rebuild(self, fitted: dict[str, Any] | None = None) -> None:
        assert self._listener is not None
        self._close_trainer()
        self._trainer = Trainer(
            **{name: self._options[name] for name in _OF_THE_TRAINER},
            settings=self._builder.settings | (fitted or {}),
            listen=self._listener,
        )
        self._begin()

    def _take_over(self, saved: Checkpoint) -> None:
        assert self._listener is not None
        ours, theirs = self._builder.spec.name, saved.content["algorithm"]
        if ours != theirs:
            raise CheckpointError(f"The checkpoint was trained with {theirs}, not {ours}.")
        if fitted := fitted_settings(self._builder, saved):  # As from a former preset.
            self._rebuild(fitted)
        self.trainer.load_state(saved)
        self._listener.hub.discount_episodes()  # Other weights began them.
        self._begin()
        self._apply_curriculum()

    def _begin(self) -> None:
        self._is_inherited = False
        self._evaluation: dict[str, Any] = {}
        self._saved_at = time.monotonic()

    def _apply_curriculum(self) -> None:
        """The config holds the first options, and not those of the stages reached since."""
        reached = 0 if self._is_inherited else self.trainer.status().get("curriculum_stage", 0)
        for stage in self._builder.value("curriculum")[:reached]:
            self.trainer.reset_config({"options": stage["options"]})

    def _get_ready(self) -> None:
        """Drops another trial's weights if no checkpoint replaced them, and awaits a simulator."""
        if self._is_inherited:
            self._rebuild()
        assert self._listener is not None
        hub = self._listener.hub
        # A launched simulator that fails is reported by its launcher.
        seconds = None if self._options["sim"] else self._options["stop_seconds"]
        if not hub.wait_for(lambda: hub.declaration, seconds):
            raise BridgeError(
                f"No simulator connected to {self._listener.address} within stop_seconds, "
                f"{seconds:g} s."
            )

    def _latest_evaluation(self, result: dict[str, Any], done: bool) -> dict[str, Any]:
        """Every result has one to be ranked by, and the last result's is of the last weights."""
        interval = self._builder.value("evaluation_interval")
        if not interval or result["iteration"] % interval == 0:
            self._evaluation = result["evaluation"]
        elif done or not self._evaluation:
            self._evaluation = self.trainer.evaluate(self._builder.value("evaluation_duration"))
        return dict(self._evaluation)

    def _close_trainer(self) -> None:
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.close()
