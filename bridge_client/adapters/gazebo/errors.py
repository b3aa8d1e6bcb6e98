"""What goes wrong in a world or its task, and how a wrong name is explained."""

from collections.abc import Collection

from bridge_client.errors import suggest
from bridge_client.tasks.nodes import TaskError

_NAMES_SHOWN = 60


def resolve(name: str, known: Collection[str], kind: str) -> str:
    """Finds the scoped name that `name` stands for: itself, or the only one that ends so."""
    if name in known:
        return name
    matches = [scoped for scoped in known if scoped.endswith(f"::{name}")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise TaskError(f'"{name}" could be {" or ".join(matches)}. Write the full name.')
    listed = ", ".join(list(known)[:_NAMES_SHOWN]) or "none"
    if len(known) > _NAMES_SHOWN:
        listed += f" and {len(known) - _NAMES_SHOWN} more"
    spellings = [*known, *(scoped.rpartition("::")[2] for scoped in known)]
    raise TaskError(f'no {kind} "{name}".{suggest(name, spellings)} The world has: {listed}.')
