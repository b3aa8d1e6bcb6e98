"""What a trainer starts from: nothing, a checkpoint, another run's weights, or a recording."""

from collections.abc import Mapping
from typing import Any

from bridge_client.wire.declaration import Declaration
from bridge_server.checkpoints import Checkpoint, declaration_from_json, declaration_to_json
from bridge_server.config.settings import group
from bridge_server.errors import SettingError, suggest
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.models.modules import ActorCritic
from bridge_server.rllib.setup.binding import map_policies
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.state.snapshot import NEW_POLICIES, builder_of
from bridge_server.rllib.state.start_from import Source, copy_policy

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
    """Returns the builder with the saved models' settings, and a checkpoint of them at step 0."""
    # None stands for every policy that has no checkpoint of its own.
    paths = [(None, builder.value("start_from")), *group(builder.values, "start_from").items()]
    sources = {
        policy: Source.read("start_from" if policy is None else f"start_from.{policy}", path)
        for policy, path in paths
        if path is not None
    }
    if not sources:
        return builder, None
    for source in sources.values():
        if source.saved.content["algorithm"] != builder.spec.name:
            source.saved.tensors["weights"] = _for_other_algorithm(source, builder)
    builder = builder.changed(_agreed_settings(builder, sources))
    spaces = _agreed_spaces(list(sources.values()))
    policy_map = map_policies(builder, spaces)
    for policy, source in sources.items():
        if policy is not None and policy not in policy_map.roles:
            known = list(policy_map.roles)
            hint = suggest(policy, known) or " policy_of gives agents a policy of their own."
            raise SettingError(source.setting, f"the run's policies are {known}.{hint}")
    counters = {"iteration": 0, "env_steps": 0, "episodes": 0}
    content = {"spaces": declaration_to_json(spaces), "settings": {}, "counters": counters}
    start = Checkpoint(content | {"agents": {}, NEW_POLICIES: []}, {})
    for policy in policy_map.roles:
        if (own := sources.get(policy, sources.get(None))) is None:
            start.content[NEW_POLICIES].append(policy)
        else:
            copy_policy(own.saved, own.policy_for(policy, policy_map), policy, start)
            start.content["agents"] |= own.saved.content.get("agents", {})
    return builder, start


def _agreed_settings(builder: ConfigBuilder, sources: Mapping[Any, Source]) -> dict[str, Any]:
    """All policies have one model's settings. Only a whole run's checkpoint brings `policy_of`."""
    fitted = {source.setting: fitted_settings(builder, source.saved) for source in sources.values()}
    agreed = {}
    for name in sorted(set().union(*fitted.values())):
        if name.startswith("policy_of."):
            if name in fitted.get("start_from", {}):
                agreed[name] = fitted["start_from"][name]
            continue
        (first, agreed[name]), *others = (
            (setting, own.get(name, builder.value(name))) for setting, own in fitted.items()
        )
        for setting, value in others:
            if value != agreed[name]:
                raise SettingError(
                    setting,
                    f"it was trained with {name}={value}, and that of {first} with "
                    f"{agreed[name]}. All policies of a run have the same model settings.",
                )
    return agreed


def _agreed_spaces(sources: list[Source]) -> Declaration:
    spaces, *others = (declaration_from_json(own.saved.content["spaces"]) for own in sources)
    for source, own in zip(sources[1:], others, strict=True):
        if found := spaces.signal_difference(own) or spaces.difference(own):
            first = sources[0].setting
            raise SettingError(
                source.setting, f"it is for another simulator than {first}. {found}."
            )
    return spaces


def fitted_settings(builder: ConfigBuilder, saved: Checkpoint) -> dict[str, Any]:
    """What saved weights need other than the builder has it, unless the user has chosen."""
    # A setting that the checkpoint lacks is younger than it, and was off.
    bare = ConfigBuilder(builder.base, preset=False)
    fitted = {name: bare.value(name) for name in builder.values} | saved.content["settings"]
    return {
        name: value
        for name, value in fitted.items()
        if name.startswith(_SHAPING)
        and name != "model.initial_std"  # It shapes only new weights.
        and name not in builder.settings
        and value != builder.value(name)
    }


def _for_other_algorithm(start: Source, builder: ConfigBuilder) -> dict[str, Any]:
    saved = start.saved
    source = SPECS.get(saved.content["algorithm"])
    if source is not None and source.module is not builder.spec.module:
        alike = [name for name, spec in SPECS.items() if spec.module is source.module]
        raise SettingError(
            start.setting,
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
