"""What a trainer starts from: nothing, a checkpoint, another run's weights, or a recording."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge_client.wire.declaration import Declaration
from bridge_server.checkpoints import Checkpoint, declaration_from_json
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.state.snapshot import builder_of
from bridge_server.rllib.state.start_from import apply_start_from


class Origin(NamedTuple):
    builder: ConfigBuilder
    saved: Checkpoint | None
    # None if the first simulator is to bring them.
    spaces: Declaration | None


def origin_of(algo: Any, settings: Mapping[str, Any] | None, saved: Checkpoint | None) -> Origin:
    """With a checkpoint to resume, `algo` is None or supplies the user's own classes."""
    if saved is None:
        builder, saved = apply_start_from(ConfigBuilder(algo, settings))
    else:
        builder = builder_of(saved, algo, training=True).changed(settings)
    if saved is not None:
        return Origin(builder, saved, declaration_from_json(saved.content["spaces"]))
    read_spaces = builder.spec.recorded_spaces
    return Origin(builder, None, read_spaces(builder.config) if read_spaces else None)
