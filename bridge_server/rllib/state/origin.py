"""What a trainer starts from: nothing, a checkpoint, another run's weights, or a recording."""

from collections.abc import Mapping
from typing import Any

from bridge_client.wire.declaration import Declaration
from bridge_server.checkpoints import Checkpoint, declaration_from_json, read_checkpoint
from bridge_server.errors import CheckpointError, SettingError
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.models.modules import ActorCritic
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.state.saved_policy import ACTING_PARTS
from bridge_server.rllib.state.snapshot import STATISTICS, builder_of

# The settings that the weights were fitted to.
_SHAPING = ("normalize_", "frame_stack", "policy_of.", "model.")
_TARGETS = "/targets."


def origin_of(
    algo: Any, settings: Mapping[str, Any] | None, saved: Checkpoint | None
) -> tuple[ConfigBuilder, Checkpoint | None, Declaration | None]:
    """The spaces are None if the first simulator is to bring them.

    With a checkpoint to resume, `algo` is None or supplies the user's own classes.
    """
    if saved is None:
        builder, saved = _apply_start_from(ConfigBuilder(algo, settings))
    else:
        builder = builder_of(saved, algo, training=True).changed(settings)
    if saved is not None:
        return builder, saved, declaration_from_json(saved.content["spaces"])
    read_spaces = builder.spec.recorded_spaces
    return builder, None, read_spaces(builder.config) if read_spaces else None


def _apply_start_from(builder: ConfigBuilder) -> tuple[ConfigBuilder, Checkpoint | None]:
    """Returns the builder with the saved model's settings, and a checkpoint of it at step 0."""
    if (path := builder.value("start_from")) is None:
        return builder, None
    try:
        saved = read_checkpoint(path, (*ACTING_PARTS, STATISTICS))
    except CheckpointError as error:
        raise SettingError("start_from", str(error)) from None
    content, tensors = saved.content, dict(saved.tensors)
    if content["algorithm"] != builder.spec.name:
        tensors["weights"] = _for_other_algorithm(saved, builder)
    kept = ("spaces", "agents", "connectors")
    fresh: dict[str, Any] = {key: content[key] for key in kept if key in content}
    fresh |= {"settings": {}, "counters": {"iteration": 0, "env_steps": 0, "episodes": 0}}
    return builder.changed(fitted_settings(builder, saved)), Checkpoint(fresh, tensors)


def fitted_settings(builder: ConfigBuilder, saved: Checkpoint) -> dict[str, Any]:
    """What saved weights need other than the builder has it, unless the user has chosen."""
    # A setting that the checkpoint lacks is younger than it, and was off.
    bare = ConfigBuilder(builder.base, preset=False)
    fitted = {name: bare.value(name) for name in builder.values} | saved.content["settings"]
    return {
        name: value
        for name, value in fitted.items()
        if name.startswith(_SHAPING)
        and name not in builder.settings
        and value != builder.value(name)
    }


def _for_other_algorithm(saved: Checkpoint, builder: ConfigBuilder) -> dict[str, Any]:
    source = SPECS.get(saved.content["algorithm"])
    if source is not None and source.module is not builder.spec.module:
        alike = [name for name, spec in SPECS.items() if spec.module is source.module]
        raise SettingError(
            "start_from",
            f"{builder.name} has other networks than {source.name}, which trained that checkpoint. "
            f"It can start {', '.join(alike)}.",
        )
    weights = {
        name: value for name, value in saved.tensors["weights"].items() if _TARGETS not in name
    }
    if builder.spec.target_policy:
        for name, value in list(weights.items()):
            policy, _, parameter = name.partition("/")
            if parameter.partition(".")[0] in ActorCritic.followed:
                weights[f"{policy}{_TARGETS}{parameter}"] = value
    return weights
