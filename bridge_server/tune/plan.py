"""Turn a `tune:` section into trials, each of them checked."""

import os
import random
from collections.abc import Mapping
from typing import Any

from bridge_server.config import settings_layer
from bridge_server.config.run_config import RunConfig, locating_algo_errors
from bridge_server.config.settings_layer import Layer, identity
from bridge_server.errors import ConfigError, SettingError
from bridge_server.rllib.setup import live_settings
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.tune import trial_config
from bridge_server.tune.search_space import Dimension, draw_trials
from bridge_server.tune.section import SEARCHABLE_OPTIONS, TuneSection

_SIZES = {"train_batch_size_per_learner", "minibatch_size"}


class Plan:
    """`trials` holds each trial's settings, with `algo` and `seed` if those are searched."""

    def __init__(self, config: RunConfig, section: TuneSection) -> None:
        self._config = config
        self.section = section
        self._rng = random.Random(config.options["seed"])
        self._bases: dict[str, ConfigBuilder] = {}
        # One spelling for each setting, wherever it stands.
        keys = [*config.settings, *section.search, *section.mutations]
        spelling = {identity(key): key for key in keys}
        fixed = {spelling[identity(key)]: entry.value for key, entry in config.settings.items()}
        space = {spelling[identity(key)]: each for key, each in section.search.items()}
        self.varied = list(dict.fromkeys([*space, *section.mutations]))
        drawn = draw_trials(space, section.samples, self._rng)
        self.trials = [
            {key: each.draw(self._rng) for key, each in section.mutations.items()} | fixed | own
            for own in drawn
        ]
        self._check(space)
        self.trials = [self._fitted(trial) for trial in self.trials]
        # By default, as many as have a core for themselves and for each of their simulators.
        room = len(os.sched_getaffinity(0)) // (1 + config.options["num_sims"])
        default = max(room, 1) if config.options["sim"] else 1
        self.concurrency = min(section.concurrency or default, len(self.trials))

    def mutate(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        mutations = self.section.mutations.items()
        changes = {key: each.mutate(settings[key], self._rng) for key, each in mutations}
        return self._fitted({**settings, **changes})

    def _check(self, space: Mapping[str, Dimension]) -> None:
        section, fixed = self.section, self._config.settings
        searched = settings_layer.merge(fixed, section.searched_at)
        mutated = settings_layer.merge(searched, section.mutated_at)
        starts = settings_layer.merge(section.mutated_at, searched)
        for first in {repr(trial.get("algo")): trial for trial in self.trials}.values():
            self._try(first, starts)
            for dimensions, origins in ((space, searched), (section.mutations, mutated)):
                for key, each in dimensions.items():
                    for value in each.values if key != "algo" else ():
                        self._try({**first, key: value}, origins)
        for trial in self.trials:
            self._try(trial, starts)
        for key, entry in section.mutated_at.items():
            if not live_settings.is_live(identity(key)):
                raise ConfigError(
                    f"{entry.origin}: {key}: it cannot change while a trial runs. "
                    "Move it under `search:`."
                )

    def _try(self, trial: Mapping[str, Any], origins: Layer) -> None:
        with settings_layer.locating_errors(origins):
            trial_config.options_of({"seed": trial.get("seed")})
            settings = {k: v for k, v in self._fitted(trial).items() if k not in SEARCHABLE_OPTIONS}
            try:
                self._base(trial).changed(settings)
            except SettingError as error:
                raise SettingError(error.key, error.args[1] + self._advice(error)) from None

    def _advice(self, error: SettingError) -> str:
        dimensions = [*self.section.search.items(), *self.section.mutations.items()]
        kinds = [each.kind for key, each in dimensions if identity(key) == identity(error.key)]
        is_real = any(kind.endswith("uniform") for kind in kinds)
        return " Use `integer:` or a list." if is_real and "whole number" in str(error) else ""

    def _base(self, trial: Mapping[str, Any]) -> ConfigBuilder:
        algo = str(trial.get("algo", self._config.options["algo"]))
        if algo not in self._bases:
            with locating_algo_errors({**self._config.given, **self.section.searched_at}["algo"]):
                self._bases[algo] = ConfigBuilder(algo)
        return self._bases[algo]

    def _fitted(self, trial: Mapping[str, Any]) -> dict[str, Any]:
        if _SIZES.isdisjoint(map(identity, self.varied)):
            return dict(trial)
        return trial_config.fit_minibatch(self._base(trial), trial)
