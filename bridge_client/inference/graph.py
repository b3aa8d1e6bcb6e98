"""Runs a policy's ONNX file on columns. docs/export.md holds the file's contract."""

import functools
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from bridge_client.errors import BridgeError, InvalidData, suggest
from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks
from bridge_client.wire.spaces import Path, walk
from bridge_client.wire.values import decode_json

FORMAT = 1
FORMAT_KEY, HELLO_KEY, POLICIES_KEY = "bridge.format", "bridge.hello", "bridge.policies"
OPTIONS_KEY, OBSERVED_KEY = "bridge.options", "bridge.observed"


def tensor_name(prefix: str, kind: str, path: Path = ()) -> str:
    """Names an input or an output: observation/arm/0."""
    keys = (str(key).replace("%", "%25").replace("/", "%2F") for key in path)
    return "/".join([prefix + kind, *keys])


def guess_role(agent: object, roles: Collection[str], seen: Mapping[str, str]) -> str | None:
    """The role of an agent that is known only by its id, if that can be told."""
    if len(roles) == 1:
        return next(iter(roles))
    guesses = (seen.get(str(agent)), str(agent), re.sub(r"[_-]?\d+$", "", str(agent)))
    return next((role for role in guesses if role in roles), None)


class Decision(NamedTuple):
    """What a policy gives for a batch. Each array has the batch's rows."""

    actions: Columns
    state: np.ndarray | None
    # Only with exploration.
    sample: np.ndarray | None
    log_probability: np.ndarray | None


class Graph:
    """With a client's `declaration`, the spaces must match it, and columns follow its leaves."""

    def __init__(self, onnx: bytes, declaration: Declaration | None = None) -> None:
        self._onnx = onnx
        self._session = open_session(onnx)
        metadata = self._session.get_modelmeta().custom_metadata_map
        if FORMAT_KEY not in metadata:
            raise InvalidData(
                f'The ONNX file has no "{FORMAT_KEY}" in its metadata. '
                "Write one with `bridge-server export`."
            )
        if metadata[FORMAT_KEY] != str(FORMAT):
            raise InvalidData(
                f"The policy has format {metadata[FORMAT_KEY]}, and this release reads format "
                f"{FORMAT}. Upgrade rllib-bridge."
            )
        try:
            self.declaration = Declaration.from_base64(metadata[HELLO_KEY])
            if declaration is not None:
                self.declaration.require_playable(declaration)
                self.declaration = declaration
            # What the run gave its simulators at each reset.
            self.options = decode_json(metadata.get(OPTIONS_KEY, ""), OPTIONS_KEY)
            # By input, the mean and the deviation of what training saw, where those were kept.
            self.observed = json.loads(metadata.get(OBSERVED_KEY, "{}"))
            described = json.loads(metadata[POLICIES_KEY])
            # The role of each agent that training saw.
            self.agents: dict[str, str] = dict(described["agents"])
            self._roles = described["roles"]
            self._policies = {
                (role, name): GraphPolicy(self._session, name, described["policies"][name], spaces)
                for role, spaces in self.declaration.roles.items()
                for name in {self._roles[role]["policy"], *self._roles[role]["agents"].values()}
                if name
            }
        except InvalidData:
            raise
        except (AttributeError, DecodeError, KeyError, TypeError, ValueError) as error:
            raise InvalidData(f"The policy's metadata is damaged: {error!r}.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self._onnx, self.declaration)  # A session cannot be copied or pickled.

    def policy_for(self, role: str, agent: object = None) -> "GraphPolicy":
        """Agents of one role that share a policy get the same object, and can share a batch."""
        assigned = self._roles[role]
        name = (assigned["agents"] and assigned["agents"].get(str(agent))) or assigned["policy"]
        if not name:
            raise InvalidData(
                f"agent {agent!r} has no policy: a policy_mapping_fn or a pattern chose them, and "
                f"training never saw this agent.{suggest(agent, assigned['agents'])}"
            )
        return self._policies[role, name]


class GraphPolicy:
    """One policy of a graph. It keeps no state, so any number of episodes can share it."""

    def __init__(self, session: Any, name: str, described: Mapping[str, Any], role: Role) -> None:
        def names(kind: str, space: Any) -> list[str]:
            return [tensor_name(prefix, kind, path) for path, _ in walk(space)]

        prefix = described["prefix"]
        self.name = name
        self.state_size: int = described["state_size"]
        # The wrapper's checks of the arguments cost a tenth of a small policy's time.
        self._run = getattr(session, "_sess", session).run
        self._session, self._options = session, require_onnxruntime().RunOptions()
        self._observations = names("observation", role.observation_space)
        self._masks = names("mask", role.action_space)
        self._state = f"{prefix}state"
        self._normal = f"{prefix}normal_noise", described["normal_noise_size"]
        self._gumbel = f"{prefix}gumbel_noise", described["gumbel_noise_size"]
        self._leaves = len(self._masks)
        self._greedy_outputs = [*names("action", role.action_space), f"{prefix}log_probability"]
        if self.state_size:
            self._greedy_outputs.append(f"{prefix}next_state")
        self._exploring_outputs = [*self._greedy_outputs, f"{prefix}sample"]

    def run(
        self,
        observations: Columns,
        masks: Masks | None = None,
        state: np.ndarray | None = None,
        random: Any = None,
    ) -> Decision:
        """Takes checked columns. It explores with `random`, a generator, and is greedy without."""
        rows = len(observations[0])
        feeds: dict[str, Any] = {}
        for index, name in enumerate(self._observations):
            feeds[name] = observations[index]
        if masks:
            feeds.update(
                pair for pair in zip(self._masks, masks, strict=True) if pair[1] is not None
            )
        if self.state_size:
            feeds[self._state] = (
                np.zeros((rows, self.state_size), np.float32) if state is None else state
            )
        if random is None:
            outputs = self._run(self._greedy_outputs, feeds, self._options)
        else:
            name, size = self._normal
            if size:
                feeds[name] = random.standard_normal((rows, size), np.float32)
            name, size = self._gumbel
            if size:
                feeds[name] = random.gumbel(size=(rows, size)).astype(np.float32, copy=False)
            outputs = self._run(self._exploring_outputs, feeds, self._options)
        log_probability = outputs[self._leaves]
        if not math.isfinite(log_probability.item() if rows == 1 else log_probability.sum()):
            raise self._diverged()
        actions = outputs[: self._leaves]
        state = outputs[self._leaves + 1] if self.state_size else None
        if random is None:
            return Decision(actions, state, None, None)
        return Decision(actions, state, outputs[-1], log_probability)

    def for_one_row(self, example: Columns, random: Any) -> Callable[[Columns], Decision] | None:
        """Returns `run` for one thread's single rows with no mask, or None if it keeps a state.

        Its arrays stay bound to the graph, which saves a third of a small policy's time.
        """
        if self.state_size:
            return None
        binding, options = self._session.io_binding(), self._options

        def bound(bind: Callable[..., None], name: str, like: np.ndarray) -> np.ndarray:
            array = np.zeros(like.shape, like.dtype)
            bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
            return array

        inputs = list(
            map(functools.partial(bound, binding.bind_input), self._observations, example)
        )
        noises = [
            (bound(binding.bind_input, name, np.empty((1, size), np.float32)), draw)
            for (name, size), draw in [
                (self._normal, random.standard_normal),
                (self._gumbel, random.gumbel),
            ]
            if size
        ]
        names = self._exploring_outputs
        likes = self._run(names, dict(zip(self._observations, example, strict=True)), options)
        *actions, log_probability, sample = map(
            functools.partial(bound, binding.bind_output), names, likes
        )
        try:  # The wrapper takes longer to read the options than the policy to run.
            inner = self._session._sess.run_with_iobinding
            run_bound = functools.partial(inner, binding._iobinding, options)
        except AttributeError:
            run_bound = functools.partial(self._session.run_with_iobinding, binding)

        def run(observations: Columns) -> Decision:
            for index, array in enumerate(inputs):
                array[...] = observations[index]
            for array, draw in noises:
                array[...] = draw(array.shape)
            run_bound()
            if not math.isfinite(log_probability.item()):
                raise self._diverged()
            columns = list(map(np.ndarray.copy, actions))
            return Decision(columns, None, sample.copy(), log_probability.copy())

        return run

    def _diverged(self) -> BridgeError:
        return BridgeError(f'The policy "{self.name}" gave NaN or infinity for an action.')


def require_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise BridgeError(
            "Running a policy here needs onnxruntime, from the extra rllib-bridge[onnx]. "
            'In a clone of the project, run: pip install ".[onnx]"'
        ) from None
    return onnxruntime


def open_session(onnx: bytes) -> Any:
    onnxruntime = require_onnxruntime()
    options = onnxruntime.SessionOptions()
    # More threads would spin on the simulator's cores, and start again with each new version.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Its errors come as exceptions too.
    try:
        return onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no other root.
        raise InvalidData(f"The policy is not an ONNX file that can be run: {error}") from None
