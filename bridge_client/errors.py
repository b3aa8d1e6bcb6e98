"""The errors that a simulator can meet."""

import difflib
from collections.abc import Iterable, Sequence


class BridgeError(Exception):
    """The root of every error that the bridge raises."""


class InvalidData(BridgeError, ValueError):
    """A value or a call was wrong. Nothing of the call was applied; the episode stays usable."""


class EpisodeAborted(BridgeError):
    """The trainer reset this episode. It ends the episode's `with` block quietly."""


class ServerStopped(BridgeError):
    """The run is over. It ends the client's `with` block quietly."""


class ServerUnavailable(BridgeError):
    """No server answered within `timeout_s`, or in real time while an action may repeat."""


class TaskError(BridgeError):
    """A fault in a model, in its task, or in how its simulator is installed."""


def suggest(name: object, known: Iterable[object]) -> str:
    """Returns a sentence that names the nearest known name, or nothing if none is near."""
    by_lower = {str(candidate).lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    return f' Did you mean "{by_lower[nearest[0]]}"?' if nearest else ""


def listed(names: Sequence[str], most: int) -> str:
    """Returns the first names, and says how many are left out."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
