"""The wire format, which the client and the server share."""

from bridge_client.wire import messages

DEFAULT_ADDRESS = "127.0.0.1:9900"
PACKAGE = "rllib_bridge.v1"
VERSION = messages.Version(major=1, minor=2)


def is_supported(version: messages.Version) -> bool:
    """Whether the other side's version will do: 1.1, or any later minor version."""
    return version.major == VERSION.major and version.minor >= 1
