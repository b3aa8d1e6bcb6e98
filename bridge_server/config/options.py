"""The options of a run, each declared once.

An option is a flag of the commands and a key of the config file. Tune's trials and the env
adapters take some of them in Python. The algorithms' settings are in `settings`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.limits import Limits
from bridge_server.config import option_types as types
from bridge_server.config.option_types import OptionType, Refused, path, real, text, whole
from bridge_server.errors import SettingError


@dataclass(frozen=True)
class Option:
    name: str
    type: OptionType
    help: str
    default: Any = None
    secret: bool = False  # No error shows its value.

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def parse(self, word: str) -> Any:
        """The value of a word from the command line or a file."""
        try:
            return self.type.parse(word)
        except Refused as refusal:
            raise self._error(refusal, word[:100]) from None

    def check(self, value: Any) -> Any:
        """The value of an object from Python code."""
        if isinstance(value, self.type.verbatim):
            return value
        try:
            if not isinstance(value, self.type.spelled):
                raise Refused
            return self.type.parse(str(value))
        except Refused as refusal:
            raise self._error(refusal, value) from None

    def _error(self, refusal: Refused, value: Any) -> SettingError:
        expected = refusal.expected or self.type.expected
        shown = f"a {type(value).__name__}" if self.secret else repr(value)
        return SettingError(self.name, f"expected {expected}, got {shown}.{refusal.hint}")


RUN_DIR = Option(
    "run_dir", path("DIR"), "for metrics and checkpoints (default: a new one under runs/)"
)
RESUME = Option("resume", types.SWITCH, "carry on with the run in --run-dir", False)
RUN = (
    Option("algo", text("NAME", (object,)), "PPO, APPO, IMPALA, DQN, SAC, ..., or module:callable"),
    RUN_DIR,
    RESUME,
    Option("seed", whole(0, 2**32 - 1), "seeds the trainer and the episodes"),
    Option("checkpoint_seconds", types.SECONDS, "time between checkpoints", 60),
    Option("return_window", whole(1, 10**7), "episodes in the mean return", 100),
)
_RETURN = real("R", "a number, such as 450, 0.5 or 3e-4", math.isfinite)
STOPPING = (
    Option("stop_return", _RETURN, "stop when the mean return of a full window reaches R"),
    Option("stop_steps", whole(1), "stop after N steps, resumes included"),
    Option("stop_seconds", types.SECONDS, "stop S seconds after the first step, or if none comes"),
)

LISTEN = Option("listen", types.ADDRESS, "port 0 picks a free one", DEFAULT_ADDRESS)
SIMULATORS = (
    Option("sim", types.COMMAND, "launch and supervise a simulator; it gets BRIDGE_ADDRESS"),
    Option("num_sims", whole(1), "copies of it, for each runner", 1),
)
TOKEN_FILE = Option("token_file", types.FILE, "holds the shared token (or set BRIDGE_TOKEN)")
SECURITY = (
    Option("tls_cert", types.FILE, "the server's certificate, in PEM"),
    Option("tls_key", types.FILE, "its private key"),
    Option("tls_ca", types.FILE, "admit only clients with a certificate from this authority"),
    Option("insecure", types.SWITCH, "listen beyond loopback with no token", False),
)
_COUNT = whole(1, 2**31 - 1)
LIMITS = (
    Option("max_message_bytes", types.SIZE, "of one message", Limits().message_bytes),
    Option("max_space_depth", _COUNT, "levels of a space", Limits().space_depth),
    Option("max_space_leaves", _COUNT, "leaves of a space", Limits().space_leaves),
    Option("max_open_episodes", _COUNT, "of one client", Limits().open_episodes),
    Option("max_clients", _COUNT, "connected at once", Limits().clients),
)
# By their headings in the commands' help.
LISTENING_GROUPS = {
    "simulators": (LISTEN, *SIMULATORS),
    "security": (TOKEN_FILE, *SECURITY),
    "limits": LIMITS,
}
LISTENING = tuple(option for group in LISTENING_GROUPS.values() for option in group)

POLICY_SERVER = Option("policy_server", types.ADDRESS, "also accept RLlib's own PolicyClient")
WEB = (
    Option("http", types.ADDRESS, "serve a live page, and /metrics for Prometheus"),
    POLICY_SERVER,
)
RECORD = Option(
    "record", types.SWITCH, "write every episode to RUN_DIR/episodes, as Parquet", False
)
KEEPING = (
    Option("best_by", types.METRIC, "what checkpoints/best has most of", "episode_return_mean"),
    Option("keep_checkpoints", whole(1), "the newest to keep, besides the best", 2),
)
SCALING = (
    Option("runners", whole(0, 10_000), "Ray actors that serve simulators and launch --sim", 0),
    Option("ray_address", text("ADDRESS"), "HOST:PORT of the Ray cluster to join, or auto"),
    Option("runner_port", whole(1, 65535, "PORT"), "runner N, from 0, listens on PORT + N"),
)
SPACES = (
    Option("observation_space", types.SPACE, "such as 'Box(-inf, inf, (4,), float32)'"),
    Option("action_space", types.SPACE, "such as 'Discrete(2)'"),
    Option("state_space", types.SPACE, "what training may see, and the policy never does"),
)
EPISODES = Option("episodes", whole(1, 10**6), "for each policy", 100)
EVALUATION_SEED = Option(
    "seed", whole(0, 2**32 - 1), "picks the set of seeds; an episode's own seed starts there", 0
)
MAX_CONFIG_BYTES = Option("max_config_bytes", types.SIZE, "of the config file", 2**20)

# These say where and how one start runs. A config.yaml leaves them out, and Tune has its own say.
OF_ONE_START = (RUN_DIR, RESUME)
NOT_OF_A_SEARCH = (RECORD, *KEEPING, *SCALING, *WEB, *SPACES)
TRAIN = {option.name: option for option in (*RUN, *STOPPING, *LISTENING, *NOT_OF_A_SEARCH)}


def defaults(options: Iterable[Option]) -> dict[str, Any]:
    return {option.name: option.default for option in options}


def given(values: Mapping[str, Any], options: Iterable[Option]) -> dict[str, Any]:
    """Those of the values that belong to the options. None stands for one that was left out."""
    return {each.name: values[each.name] for each in options if values.get(each.name) is not None}


def listener_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """What a Listener takes for these values, but for its address, token and spaces."""
    limits = {name.removeprefix("max_"): value for name, value in given(values, LIMITS).items()}
    return {**given(values, (*SIMULATORS, *SECURITY, *SCALING)), "limits": Limits(**limits)}
