"""Arrays, spaces, optimisers and filters, from the forms in which RLlib pickles them."""

import base64
import io
import pickletools
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_server.importing.saved import Filter, Parameter, Refusal
from bridge_server.importing.unpickling import Stub, UnpicklingError, unpickle

_STORAGES = {"torch FloatStorage": "<f4", "torch DoubleStorage": "<f8", "torch LongStorage": "<i8"}
_LARGEST_ARRAY = 2**28
# What MeanStdFilter adds to the standard deviation.
_SMALL_NUMBER = 1e-6


def load(file: Path) -> Any:
    try:
        return unpickle(file.read_bytes())
    except UnpicklingError as error:
        raise Refusal(f"{file} is damaged: it {error}. Use another copy.") from None
    except OSError as error:
        if file.with_suffix(".msgpack").exists() or file.with_suffix(".msgpck").exists():
            raise Refusal("it is in RLlib's msgpack format. Save it again as a pickle.") from None
        raise Refusal(f"cannot read {file}: {error.strerror}.") from None


def attributes(value: Any) -> dict[str, Any]:
    """Ray's versions pickle the same thing now as an object, now as its dict."""
    return dict(value.state if isinstance(value, Stub) else value)


def is_rllibs(value: Any) -> bool:
    """Whether a class or function came with RLlib. One pickled whole is always the user's."""
    return isinstance(value, Stub) and value.name.startswith("ray.rllib.")


def short_name(value: Any) -> str:
    if isinstance(value, Stub) and value.name.endswith("._make_skeleton_class") and value.args:
        return str(value.args[1])
    return value.name.rpartition(".")[2] if isinstance(value, Stub) else str(value)


def to_array(value: Any) -> np.ndarray:
    if isinstance(value, str):
        packed = zlib.decompressobj().decompress(base64.b64decode(value), _LARGEST_ARRAY)
        value = np.load(io.BytesIO(packed), allow_pickle=False)
    elif isinstance(value, Stub) and value.name == "torch._utils._rebuild_tensor_v2" and value.args:
        storage, offset, shape, strides = value.args[:4]
        flat = _torch_storage(storage.args[0])
        steps = [stride * flat.itemsize for stride in strides]
        value = np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, steps)
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise TypeError(f"expected an array, got {type(value).__name__}")
    return np.array(value)


def _torch_storage(data: bytes) -> np.ndarray:
    """Torch writes five pickles, of which one names the type; then a length, then the numbers."""
    stream = io.BytesIO(data)
    names = [
        argument
        for _ in range(5)
        for opcode, argument, _ in pickletools.genops(stream)
        if opcode.name == "GLOBAL"
    ]
    return np.frombuffer(stream.read()[8:], _STORAGES[str(names[0])])


def to_space(value: Any, *, sort: bool) -> spaces.Space:
    """Rebuilds a pickled Gymnasium space, or one from RLlib's `gym_space_to_dict`."""
    fields = attributes(value)
    kind = short_name(value) if isinstance(value, Stub) else fields["space"]
    match kind.lower().replace("-", ""):
        case "box":
            low, high = to_array(fields["low"]), to_array(fields["high"])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Gymnasium remarks on equal bounds.
                return spaces.Box(low, high, low.shape, np.dtype(fields["dtype"]).type)
        case "discrete":
            return spaces.Discrete(int(fields["n"]), start=int(fields.get("start", 0)))
        case "multidiscrete":
            start = fields.get("start")
            return spaces.MultiDiscrete(to_array(fields["nvec"]), start=start)
        case "multibinary":
            return spaces.MultiBinary(fields["n"])
        case "tuple":
            return spaces.Tuple([to_space(child, sort=sort) for child in fields["spaces"]])
        case "dict":
            keys = sorted(fields["spaces"]) if sort else fields["spaces"]
            return spaces.Dict([(key, to_space(fields["spaces"][key], sort=sort)) for key in keys])
    raise Refusal(f"it has a space of the kind {kind}, which no simulator can declare.")


def to_parameters(weights: dict[str, Any], optimizer: Any) -> dict[str, Parameter]:
    """Pairs weights with Adam's state, which knows them only by their position."""
    parameters = {name: Parameter(to_array(value)) for name, value in weights.items()}
    groups = optimizer["param_groups"] if optimizer else []
    if [len(group["params"]) for group in groups] != [len(parameters)]:
        return parameters
    for index, parameter in zip(groups[0]["params"], parameters.values(), strict=True):
        state = optimizer["state"].get(index, {})
        if state.keys() == {"step", "exp_avg", "exp_avg_sq"}:
            adam = {key: to_array(value).astype(np.float32) for key, value in state.items()}
            if adam["exp_avg"].shape == adam["exp_avg_sq"].shape == parameter.value.shape:
                parameter.adam = adam
    return parameters


def to_filter(state: dict[str, Any]) -> Filter:
    switches = "demean", "de_mean_to_zero", "destd", "de_std_to_one"
    if not all(state.get(key, True) for key in switches):
        raise Refusal("its MeanStdFilter only centres or only scales, and ours does both.")
    means, deviations = [], []
    for stats in state["running_stats"]:
        count = float(stats["num_pushes"])
        if count < 2:
            raise Refusal("its MeanStdFilter was saved without its statistics.")
        squares = to_array(stats.get("sum_sq_diff_array") or stats["std_array"])
        means.append(to_array(stats["mean_array"]).ravel())
        deviations.append(np.sqrt(np.maximum(squares / (count - 1), 0)).ravel())
    clip = state.get("clip", state.get("clip_by_value")) or None
    return Filter(count, np.concatenate(means), np.concatenate(deviations) + _SMALL_NUMBER, clip)
