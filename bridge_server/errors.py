"""The errors that a trainer can meet."""

from bridge_client.errors import BridgeError
from bridge_client.errors import suggest as suggest


class ConfigError(BridgeError, ValueError):
    """A call or a config was wrong."""


class SettingError(ConfigError):
    """One setting was wrong. `key` is its name as the user gave it, dotted."""

    def __init__(self, key: str, problem: str) -> None:
        # Both stay in `args`, so that the error survives a trip out of a Ray actor.
        super().__init__(key, problem)
        self.key = key

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}"


class NeedsRebuild(SettingError):
    """A setting cannot change while training runs."""


class ListenError(BridgeError):
    """The port could not be opened."""


class SimulatorFailed(BridgeError):
    """A launched simulator keeps failing."""


class CheckpointError(BridgeError):
    """A checkpoint could not be read or written."""


class TrainingDiverged(BridgeError):
    """The policy's numbers are no longer finite."""

    def __str__(self) -> str:
        return f"{self.args[0]} Lower the learning rate, or scale the observations and rewards."


class Interrupted(BridgeError):
    """A wait was ended from outside, as by a signal."""
