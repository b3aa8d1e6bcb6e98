"""What a Hello must be like, and the other reasons to turn a client away."""

import math

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits


class Unsuited(BridgeError):
    """A hello is well formed, and does not suit this run."""


class Full(BridgeError):
    """There is no room for another client."""


class Unready(BridgeError):
    """Nobody can take a client just now, and it should dial again."""


def read_hello(hello: messages.Hello, limits: Limits) -> Declaration:
    if hello.version.major != VERSION.major:
        raise Unsuited(
            f"It speaks protocol {hello.version.major}.{hello.version.minor}, and the server "
            f"{VERSION.major}.{VERSION.minor}. Install the same major version on both sides."
        )
    if not 16 <= len(hello.client_id) <= 128:
        raise InvalidData("client_id: expected a random text of 16 to 128 characters.")
    if not 0 <= hello.action_deadline_s < math.inf:
        raise InvalidData("action_deadline_s: expected a finite number from 0.")
    return Declaration.from_hello(hello, limits)
