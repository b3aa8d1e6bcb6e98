"""From RLlib's config to our settings."""

from typing import Any

import numpy as np

from bridge_client.wire.layout import Layout
from bridge_client.wire.masks import choice_counts
from bridge_server.config import settings as schema
from bridge_server.config.model_settings import ModelSettings
from bridge_server.errors import SettingError
from bridge_server.importing import pickled
from bridge_server.importing.layers import shape_settings
from bridge_server.importing.saved import Refusal, SavedPolicy, SavedRun
from bridge_server.policy.actions import ActionMap, bounded, logit_counts
from bridge_server.policy.policy_map import policy_name

_SAME_NAME = (
    *("lr", "gamma", "lambda_", "clip_param", "vf_clip_param", "vf_loss_coeff", "entropy_coeff"),
    *("use_critic", "use_kl_loss", "kl_coeff", "kl_target", "grad_clip", "grad_clip_by"),
    *("num_epochs", "minibatch_size", "shuffle_batch_per_epoch", "batch_mode"),
)
# Of several names for one setting, the last that has a value wins.
_OTHER_NAMES = {
    "num_epochs": ["num_sgd_iter"],
    "minibatch_size": ["sgd_minibatch_size", "mini_batch_size_per_learner"],
    "train_batch_size_per_learner": [
        "train_batch_size",
        "train_batch_size_per_learner",
        "_train_batch_size_per_learner",
    ],
    "lr": ["lr_schedule"],
    "entropy_coeff": ["entropy_coeff_schedule"],
}
_LEFT_BEHIND = {
    "_learner_class": "The custom Learner class: RLlib's PPO loss is used.",
    "_learner_connector": "The custom learner connectors.",
    "_module_to_env_connector": "The custom module-to-env connectors, which may change actions.",
    "_torch_lr_scheduler_classes": "The torch learning rate schedulers: give lr a schedule.",
    "algorithm_config_overrides_per_module": "The settings of single modules: all share one set.",
    "clip_rewards": "clip_rewards: clip them in the simulator.",
    "evaluation_interval": "The evaluation settings.",
    "observation_fn": "observation_fn: the simulator must send what it returned.",
}


def convert_settings(run: SavedRun, notes: list[str]) -> dict[str, Any]:
    models = [policy.model | shape_settings(policy.parameters) for policy in run.policies.values()]
    settings = {f"model.{key}": value for key, value in ModelSettings().model_dump().items()}
    for key in {key: None for model in models for key in model}:
        values = [model[key] for model in models if key in model]
        if any(value != values[0] for value in values):
            raise Refusal(f"its policies differ in model.{key}, and ours share their settings.")
        try:
            settings[f"model.{key}"] = schema.convert(f"model.{key}", values[0])
        except SettingError as error:
            raise Refusal(str(error)) from None
    filtered = {policy.filter is not None for policy in run.policies.values()}
    if len(filtered) > 1:
        raise Refusal("only some of its policies have a MeanStdFilter.")
    settings["normalize_observations"] = filtered.pop()
    settings["normalize_actions"] = _normalizes_actions(run, notes)
    for name, value in _training_values(run.config).items():
        try:
            settings[name] = schema.convert(name, value)
        except SettingError as error:
            notes.append(f"{error} RLlib's default is used.")
    _fit_batches(settings, notes)
    _note_the_rest(run, notes)
    return settings


def _training_values(config: dict[str, Any]) -> dict[str, Any]:
    values = {name: config[name] for name in _SAME_NAME if name in config}
    for name, others in _OTHER_NAMES.items():
        for other in others:
            if config.get(other) not in (None, -1):  # RLlib marks a retired name with -1.
                values[name] = config[other]
    for name in ("lr", "entropy_coeff"):
        # The old stack allows a schedule of one point.
        if isinstance(schedule := values[name], list | tuple) and len(schedule) == 1:
            values[name] = schedule[0][1]
    if not config.get("enable_rl_module_and_learner"):
        values["grad_clip_by"] = "global_norm"  # The old stack knows no other way.
    if not config.get("use_gae", True):
        values["lambda_"] = 1.0
    trained = config.get("policies_to_train")
    if trained is not None:
        is_names = isinstance(trained, list | tuple | set)
        values["policies_to_train"] = sorted(map(policy_name, trained)) if is_names else trained
    return values


def _fit_batches(settings: dict[str, Any], notes: list[str]) -> None:
    size = settings.get("minibatch_size")
    least = 2 * settings["model.max_seq_len"]
    if size and settings["model.use_lstm"] and size < least:
        notes.append(f"minibatch_size {size}: it is now {least}, to hold two sequences.")
        size = settings["minibatch_size"] = least
    if size and size > settings.get("train_batch_size_per_learner", size):
        settings["train_batch_size_per_learner"] = size


def _normalizes_actions(run: SavedRun, notes: list[str]) -> bool:
    """RLlib stretches -1..1 over a Box only if all of it has bounds; we do so by element."""
    boxes = []
    for policy in run.policies.values():
        _check_actions(policy)
        leaves = Layout(policy.role.action_space, "action").leaves
        boxes += [leaf for leaf in leaves if leaf.is_box and leaf.dtype.kind == "f"]
    limited = [leaf for leaf in boxes if bounded(leaf).any()]
    whole = [leaf for leaf in limited if bounded(leaf).all()]
    if run.config["normalize_actions"] and len(whole) == len(limited):
        return True
    if run.config["normalize_actions"] and whole:
        raise Refusal("its action space mixes Boxes that have all their bounds with others.")
    if limited and (run.config["normalize_actions"] or not run.config["clip_actions"]):
        notes.append("Unclipped actions: they now stay within their Box.")
    return False


def _check_actions(policy: SavedPolicy) -> None:
    actions = ActionMap(policy.role.action_space, unsquash=False)
    for leaf in actions.target.leaves:
        if choice_counts(leaf.space) and np.any(leaf.low):
            raise Refusal(f"{leaf.label} does not count from 0, and RLlib's actions always do.")
    outputs = sum(
        len(policy.parameters[name].value)
        for name in ("policy_head.output.bias", "policy_head.log_std")
        if name in policy.parameters
    )
    if outputs != (expected := sum(logit_counts(actions.layout))):
        raise Refusal(
            f"its model has {outputs} outputs, and ours has {expected} for the action space "
            f"{policy.role.action_space}."
        )


def _note_the_rest(run: SavedRun, notes: list[str]) -> None:
    notes += [note for key, note in _LEFT_BEHIND.items() if run.config.get(key)]
    callbacks = [value for key, value in run.config.items() if key.startswith("callbacks_")]
    if any(callback and not pickled.is_rllibs(callback) for callback in callbacks):
        notes.append("The callbacks.")
    if run.multi_agent:
        notes.append(
            "policy_mapping_fn: each policy now serves the role of its name, so simulators must "
            f"declare the roles {sorted(run.policies)}."
        )
