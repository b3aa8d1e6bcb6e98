"""How much a client may ask of a server."""

from dataclasses import dataclass

# gRPC carries no larger message, whatever the limit says.
INT32_MAX = 2**31 - 1
# The rows, and the states, that a Step may have after its first tick. Other clients wait for them.
MOST_LATER_ROWS = 1024


@dataclass(frozen=True)
class Limits:
    message_bytes: int = 64 * 2**20
    space_depth: int = 16
    space_leaves: int = 256
    open_episodes: int = 4096
    clients: int = 1024
