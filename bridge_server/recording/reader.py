"""Reads a recording back as stretches of consecutive steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from bridge_client.errors import InvalidData
from bridge_client.inference.graph import tensor_name
from bridge_client.transport.channel import FilePath
from bridge_client.wire.declaration import SOLE_ROLE, Declaration
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import Masks, choice_counts, is_legal
from bridge_server.recording.directory import RecordingError, files_of, spaces_of_file
from bridge_server.recording.steps import FALLBACK, LOGGED
from bridge_server.recording.table import flat_values, role_prefix

# The steps that each value of the setting `learn_from` takes.
SELECTIONS: dict[str, Callable[[dict[str, np.ndarray]], np.ndarray]] = {
    "training": lambda columns: ~columns["evaluation"],
    "logged": lambda columns: (columns["source"] == LOGGED) & ~columns["evaluation"],
    "all": lambda columns: np.ones(len(columns["step"]), bool),
}
_PLAIN = {"episode": object, "step": np.int64, "reward": float, "source": object}
_PLAIN |= dict.fromkeys(("terminated", "truncated", "evaluation"), bool)
_OF_AGENTS = {"agent": object, "role": object, "life": np.int64}
_OPTIONAL = ("last_observation", "state", "last_state", "mask")
_NO_STATE = "To train without the state, set model.privileged_critic=false."


@dataclass
class Stretch:
    """Consecutive steps of one lane."""

    role: str
    agent: str | None
    # A row more than the others have. Where the recording lacks it, the last one is repeated.
    observations: Columns
    masks: Masks
    actions: Columns
    rewards: np.ndarray
    # False for an action that stood in for a late one: nobody chose it.
    chosen: np.ndarray
    terminated: bool
    # Whether the recording has the observation after the last step.
    has_last: bool
    # As many rows as the observations, if they were asked for.
    states: Columns | None = None


def read_stretches(
    recording: FilePath, expected: Declaration, selection: str, *, with_states: bool = False
) -> list[Stretch]:
    """Raises a RecordingError that names the file if any is damaged, or has other spaces."""
    if not with_states:
        expected = replace(expected, state_space=None)
    parts: dict[str, list[dict[str, np.ndarray]]] = {role: [] for role in expected.roles}
    for file in files_of(recording):
        recorded = spaces_of_file(file)
        if found := expected.difference(replace(recorded, state_space=expected.state_space)):
            raise RecordingError(f"{file} has other spaces than this run. {found}.")
        if with_states and (found := expected.difference(recorded)):
            raise RecordingError(f"{file} has another state than this run. {found}. {_NO_STATE}")
        for role, columns in _read_file(file, expected, selection):
            parts[role].append(columns)
    stretches: list[Stretch] = []
    for role, own in parts.items():
        if own:
            whole = {name: np.concatenate([part.pop(name) for part in own]) for name in [*own[0]]}
            stretches += _cut(whole, expected, role)
    return stretches


def _read_file(
    file: Path, declaration: Declaration, selection: str
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    try:
        table = parquet.ParquetFile(file).read()
        kinds = _PLAIN | (_OF_AGENTS if declaration.multi_agent else {})
        plain = {name: _plain(table, name, kind) for name, kind in kinds.items()}
        if not np.isfinite(plain["reward"]).all():
            raise InvalidData("reward: expected finite numbers.")
        roles = plain.get("role", np.full(len(table), SOLE_ROLE, object))
        if unknown := set(roles) - declaration.roles.keys():
            raise InvalidData(f'role: "{min(unknown)}" is none of {list(declaration.roles)}.')
        for role in declaration.roles:
            if (taken := SELECTIONS[selection](plain) & (roles == role)).any():
                columns = {name: column[taken] for name, column in plain.items()}
                yield role, columns | _leaf_columns(table.filter(taken), declaration, role)
    except (InvalidData, OSError, pa.ArrowException) as error:
        raise RecordingError(f"Cannot read {file}: {error}") from None


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    if name not in table.column_names:
        raise InvalidData(f'it has no column "{name}".')
    return table[name]


def _plain(table: pa.Table, name: str, kind: Any) -> np.ndarray:
    column = _column(table, name)
    if column.null_count:
        raise InvalidData(f"{name}: some values are missing.")
    target = pa.string() if kind is object else pa.from_numpy_dtype(kind)
    try:
        return column.cast(target).to_numpy()
    except pa.ArrowException:
        raise InvalidData(f"{name}: expected {target}, got {column.type}.") from None


def _leaf_columns(table: pa.Table, declaration: Declaration, role: str) -> dict[str, np.ndarray]:
    prefix, spaces = role_prefix(declaration, role), declaration.roles[role]

    def given(kind: str, leaf: Leaf, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns which rows have a value, and those values."""
        name = tensor_name("" if kind.endswith("state") else prefix, kind, leaf.path)
        optional = kind in _OPTIONAL
        is_left_out = optional and name not in table.column_names
        column = pa.chunked_array([pa.nulls(len(table))]) if is_left_out else _column(table, name)
        rows = column.is_valid().to_numpy() if optional else np.ones(len(column), bool)
        if not rows.any():
            return rows, np.zeros((0, width), leaf.dtype)
        try:
            return rows, flat_values(compute.drop_null(column) if optional else column, width)
        except ValueError as error:
            raise InvalidData(f"{name}: {error}.") from None

    def checked(leaf: Leaf, flat: np.ndarray) -> np.ndarray:
        return leaf.pack(flat.reshape(-1, *leaf.shape))  # type: ignore[arg-type]

    def last_values(kind: str, leaf: Leaf) -> np.ndarray:
        rows, flat = given(kind, leaf, leaf.size)
        last = np.full(len(rows), None, object)
        for row, value in zip(np.flatnonzero(rows), checked(leaf, flat), strict=True):
            last[row] = value
        return last

    columns = {}
    for number, leaf in enumerate(Layout(spaces.observation_space, "observation").leaves):
        columns[f"observation{number}"] = checked(leaf, given("observation", leaf, leaf.size)[1])
        columns[f"last_observation{number}"] = last_values("last_observation", leaf)
    for number, leaf in enumerate(_state_leaves(declaration)):
        rows, flat = given("state", leaf, leaf.size)
        if not rows.all():
            raise InvalidData(f"state: some steps have none. {_NO_STATE}")
        columns[f"state{number}"] = checked(leaf, flat)
        columns[f"last_state{number}"] = last_values("last_state", leaf)
    for number, leaf in enumerate(Layout(spaces.action_space, "action").leaves):
        action = checked(leaf, given("action", leaf, leaf.size)[1])
        leaf.check_bounds(action)
        columns[f"action{number}"] = action
        if counts := choice_counts(leaf.space):
            rows, flat = given("mask", leaf, sum(counts))
            mask = columns[f"mask{number}"] = np.ones((len(rows), sum(counts)), bool)
            mask[rows] = flat
            if not is_legal(leaf, action, mask).all():
                raise InvalidData(f"{leaf.label}: a step's mask forbids its action.")
    return columns


def _state_leaves(declaration: Declaration) -> list[Leaf]:
    space = declaration.state_space
    return [] if space is None else Layout(space, "state").leaves


def _with_last(columns: dict[str, np.ndarray], name: str, rows: np.ndarray) -> np.ndarray:
    values, last = columns[name][np.append(rows, rows[-1])], columns[f"last_{name}"][rows[-1]]
    if last is not None:
        values[-1] = last
    return values


def _cut(columns: dict[str, np.ndarray], declaration: Declaration, role: str) -> Iterator[Stretch]:
    spaces = declaration.roles[role]
    seen, done = (range(len(Layout(space, "").leaves)) for space in spaces)
    stated = range(len(_state_leaves(declaration)))
    episodes = np.unique(columns["episode"], return_inverse=True)[1]
    lanes = columns.get("life", np.zeros_like(episodes))
    order = np.lexsort([columns["step"], lanes, episodes])
    follows = (np.diff(episodes[order]) == 0) & (np.diff(lanes[order]) == 0)
    follows &= np.diff(columns["step"][order]) == 1
    follows &= ~(columns["terminated"] | columns["truncated"])[order[:-1]]
    for rows in np.split(order, np.flatnonzero(~follows) + 1):
        end = rows[-1]
        yield Stretch(
            role,
            columns["agent"][end] if declaration.multi_agent else None,
            [_with_last(columns, f"observation{number}", rows) for number in seen],
            [columns[f"mask{n}"][rows] if f"mask{n}" in columns else None for n in done],
            [columns[f"action{number}"][rows] for number in done],
            columns["reward"][rows],
            columns["source"][rows] != FALLBACK,
            bool(columns["terminated"][end]),
            all(columns[f"last_observation{number}"][end] is not None for number in seen),
            [_with_last(columns, f"state{number}", rows) for number in stated] or None,
        )
