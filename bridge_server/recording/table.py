"""Steps to an Arrow table, and a leaf's values back from one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bridge_client.inference.graph import tensor_name
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Layout, Leaf
from bridge_client.wire.masks import choice_counts
from bridge_server.recording.directory import METADATA_KEY, describe
from bridge_server.recording.steps import Row, Step


def role_prefix(declaration: Declaration, role: str) -> str:
    """Roles may differ in their spaces, so each of several has its own columns."""
    return f"{role}/" if len(declaration.roles) > 1 else ""


def to_table(steps: Sequence[Step], declaration: Declaration) -> pa.Table:
    """Every table of a declaration has the same schema, so that they can be read as one."""
    text, whole, flag = pa.string(), pa.int64(), pa.bool_()
    lanes = [step.recorded.lane for step in steps]
    rows: dict[str, list[Row | None]] = {
        "": [step.seen for step in steps],
        "last_": [step.last_seen for step in steps],
    }
    columns = {"episode": pa.array([step.recorded.episode for step in steps], text)}
    if declaration.multi_agent:
        columns["agent"] = pa.array([str(lane.agent) for lane in lanes], text)
        columns["role"] = pa.array([lane.role for lane in lanes], text)
        columns["life"] = pa.array([step.recorded.number for step in steps], whole)
    columns["step"] = pa.array([step.number for step in steps], whole)
    for role in declaration.roles:
        columns |= _role_columns(steps, declaration, role)
    columns |= {
        "reward": pa.array([step.reward for step in steps], pa.float64()),
        "terminated": pa.array([step.terminated for step in steps], flag),
        "truncated": pa.array([bool(s.last_seen) and not s.terminated for s in steps], flag),
        "source": pa.array([step.source for step in steps], text),
        "evaluation": pa.array([step.is_evaluation for step in steps], flag),
        "client": pa.array([lane.episode.client.name for lane in lanes], text),
        "options": pa.array([lane.episode.options for lane in lanes], text),
        "stats": pa.array([step.stats for step in steps], text),
    }
    state = declaration.state_space
    for when, seen in rows.items():
        columns[f"{when}info"] = pa.array([row and row.info for row in seen], text)
        for number, leaf in enumerate([] if state is None else Layout(state, "state").leaves):
            values = [row.state[number] if row and row.state else None for row in seen]
            columns[tensor_name(when, "state", leaf.path)] = _leaf_array(leaf, values)
    return pa.table(columns, metadata={METADATA_KEY: describe(declaration)})


def _role_columns(steps: Sequence[Step], declaration: Declaration, role: str) -> dict[str, Any]:
    def observation(row: Row | None, number: int) -> Any:
        return row and row.block.observations[number][row.index]

    def mask(row: Row, number: int) -> Any:
        flags = row.block.masks[number] if row.block.masks else None
        return None if flags is None else flags[row.index]

    spaces, prefix = declaration.roles[role], role_prefix(declaration, role)
    own = [step if step.recorded.lane.role == role else None for step in steps]
    columns = {}
    for number, leaf in enumerate(Layout(spaces.observation_space, "observation").leaves):
        for kind, field in [("observation", "seen"), ("last_observation", "last_seen")]:
            values = [step and observation(getattr(step, field), number) for step in own]
            columns[tensor_name(prefix, kind, leaf.path)] = _leaf_array(leaf, values)
    for number, leaf in enumerate(Layout(spaces.action_space, "action").leaves):
        places = [step and step.action for step in own]
        values = [place and place[0][number][place[1]] for place in places]
        columns[tensor_name(prefix, "action", leaf.path)] = _leaf_array(leaf, values)
        if width := sum(choice_counts(leaf.space)):
            values = [step and mask(step.seen, number) for step in own]
            columns[tensor_name(prefix, "mask", leaf.path)] = _array(values, np.dtype(bool), width)
    return columns


def _leaf_array(leaf: Leaf, values: list[Any]) -> pa.Array:
    if leaf.dtype == np.uint8 and len(leaf.shape) > 1:
        # Parquet would store each pixel of a list as four bytes with two markers, slowly.
        return pa.array([None if v is None else v.tobytes() for v in values], pa.large_binary())
    # Not every reader knows float16.
    dtype = np.dtype(np.float32) if leaf.dtype == np.float16 else leaf.dtype
    return _array(values, dtype, leaf.size if leaf.shape else None)


def _array(values: list[Any], dtype: np.dtype, width: int | None) -> pa.Array:
    """Flat lists of `width`, or with None plain numbers. A value may be None."""
    absent = np.array([value is None for value in values], bool)
    flat = np.array([value for value in values if value is not None], dtype).ravel()
    if width is None:
        numbers = np.zeros(len(values), dtype)
        numbers[~absent] = flat
        return pa.array(numbers, mask=absent)
    offsets = np.concatenate([[0], np.cumsum(~absent) * width])
    return pa.LargeListArray.from_arrays(offsets, flat, mask=pa.array(absent))


def flat_values(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """A column without nulls as [rows, width]. Raises ValueError if it is anything else."""
    if column.null_count:
        raise ValueError("some values are missing")
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        rows = column.to_pylist()
        sizes, flat = {len(row) for row in rows}, np.frombuffer(b"".join(rows), np.uint8)
    elif hasattr(column.type, "value_type"):
        lists = column.combine_chunks()
        sizes = set(lists.value_lengths().unique().to_pylist())
        flat = lists.flatten().to_numpy(zero_copy_only=False)
    else:
        sizes, flat = {1}, column.to_numpy()
    if wrong := sizes - {width}:
        raise ValueError(f"expected {width} numbers in each row, got {min(wrong)}")
    if flat.dtype.kind not in "biuf":
        raise ValueError(f"expected numbers, got {column.type}")
    return flat.reshape(len(column), width)
