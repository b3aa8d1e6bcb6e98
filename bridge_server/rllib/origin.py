"""What a trainer starts from: nothing, a checkpoint, another run's weights, or a recording."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge_client.wire.declaration import Declaration
from bridge_server.checkpoints import Checkpoint, declaration_from_json
from bridge_server.rllib.head_start import head_start
from bridge_server.rllib.recipe import Recipe
from bridge_server.rllib.snapshot import recipe_of


class Origin(NamedTuple):
    recipe: Recipe
    saved: Checkpoint | None
    # None if the first simulator is to bring them.
    spaces: Declaration | None


def origin_of(algo: Any, settings: Mapping[str, Any] | None, saved: Checkpoint | None) -> Origin:
    """With a checkpoint to resume, `algo` is None or supplies the user's own classes."""
    if saved is None:
        recipe, saved = head_start(Recipe(algo, settings))
    else:
        recipe = recipe_of(saved, algo, training=True).changed(settings)
    if saved is not None:
        return Origin(recipe, saved, declaration_from_json(saved.content["spaces"]))
    if "input" in recipe.family.settings:
        from bridge_server.rllib.algorithms.offline import input_spaces

        return Origin(recipe, None, input_spaces(recipe.config))
    return Origin(recipe, None, None)
