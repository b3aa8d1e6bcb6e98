"""From one of RLlib's checkpoints to one of ours."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import SOLE_ROLE, Declaration
from bridge_server.checkpoints import Checkpoint, declaration_to_json, write_checkpoint
from bridge_server.checkpoints.files import holds_checkpoint
from bridge_server.errors import CheckpointError
from bridge_server.importing import pickled
from bridge_server.importing.inputs import fit_inputs
from bridge_server.importing.new_stack import CONSTRUCTOR, read_new_stack
from bridge_server.importing.old_stack import read_old_stack
from bridge_server.importing.saved import Refusal, SavedRun
from bridge_server.importing.settings import convert_settings
from bridge_server.policy.policy_map import policy_name

_MARKER = "rllib_checkpoint.json"
_STATE = "algorithm_state.pkl"
_OLDEST_RAY = (2, 34)
# A pickle may hold anything where we expect a config or an array.
_SURPRISES = (
    *(ArithmeticError, AssertionError, AttributeError, EOFError, LookupError, RecursionError),
    *(TypeError, ValueError, zlib.error),
)


def import_checkpoint(
    source: str | os.PathLike[str], destination: str | os.PathLike[str]
) -> list[str]:
    """Writes `source` in our format, and returns what could not be carried over."""
    source, notes = Path(source), list[str]()
    if holds_checkpoint(Path(destination)):
        raise CheckpointError(f"{destination} already holds a checkpoint. Choose a new directory.")
    version = "an unknown version"
    try:
        version = _ray_version(source)
        checkpoint = _convert(_read(source), notes)
    except (Refusal, InvalidData) as refusal:
        raise CheckpointError(f"Cannot import {source}: {refusal}") from None
    except OSError as error:
        raise CheckpointError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except _SURPRISES as error:
        raise CheckpointError(
            f"Cannot import {source}: it is damaged, or Ray {version} writes checkpoints in a way "
            f"that this release does not know ({error!r:.200})."
        ) from error
    write_checkpoint(destination, checkpoint)
    return list(dict.fromkeys(notes))


def _ray_version(source: Path) -> str:
    if holds_checkpoint(source):
        raise Refusal("it is in our format already, and needs no import.")
    if not any(source.glob("algorithm_state.*")):
        os.listdir(source.parent if source.is_file() else source)  # Names a path that is missing.
        near = [*source.resolve().parents, *sorted(source.glob("checkpoint_*"), reverse=True)]
        hint = next((f" Try {path}." for path in near if os.path.exists(path / _STATE)), "")
        raise Refusal(f"expected the directory that Algorithm.save wrote, with {_STATE}.{hint}")
    version = str(json.loads((source / _MARKER).read_bytes())["ray_version"])
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_RAY:
        raise Refusal(f"Ray {version} wrote it, and only Ray 2.34 and newer are known.")
    return version


def _read(source: Path) -> SavedRun:
    state = pickled.load(source / _STATE)
    is_new = (source / CONSTRUCTOR).exists()
    algorithm = pickled.load(source / CONSTRUCTOR)["class"] if is_new else state["algorithm_class"]
    if pickled.short_name(algorithm) != "PPO":
        raise Refusal(f"it was trained with {pickled.short_name(algorithm)}, not RLlib's PPO.")
    run = read_new_stack(source, state) if is_new else read_old_stack(source, state)
    if not run.policies:
        raise Refusal("it holds no policy.")
    return run


def _convert(run: SavedRun, notes: list[str]) -> Checkpoint:
    settings = convert_settings(run, notes)
    tensors: dict[str, dict[str, np.ndarray]] = {"weights": {}, "optimizers": {}, "normalizers": {}}
    coefficients: dict[str, Any] = {}
    for theirs, policy in run.policies.items():
        name = policy_name(theirs)
        for key, array in fit_inputs(policy, notes).items():
            tensors["normalizers"][f"{name}/{key}"] = array
        for key, parameter in policy.parameters.items():
            tensors["weights"][f"{name}/{key}"] = parameter.value.astype(np.float32)
            for moment, array in parameter.adam.items():
                tensors["optimizers"][f"{name}/{key}/{moment}"] = array
        if fresh := [key for key, parameter in policy.parameters.items() if not parameter.adam]:
            which = "all layers" if len(fresh) == len(policy.parameters) else ", ".join(fresh)
            notes.append(f"The optimiser's state for {which} of {name}: it starts afresh.")
        if policy.kl_coeff is not None:
            coefficients[name] = {"kl_coeff": float(policy.kl_coeff)}
        elif settings.get("use_kl_loss"):
            notes.append(f"The adapted KL coefficient of {name}: it starts again from kl_coeff.")
    if len(set(map(policy_name, run.policies))) < len(run.policies):
        raise Refusal(f"the names of its policies {sorted(run.policies)} are too alike.")
    if run.episodes is None:
        notes.append("The count of episodes, which the checkpoint lacks: it starts from 0.")
    roles = {n if run.multi_agent else SOLE_ROLE: policy.role for n, policy in run.policies.items()}
    declaration = Declaration(roles, run.multi_agent).canonical()
    declaration.to_hello()  # Refuses spaces that no simulator could declare.
    content = {
        "algorithm": "PPO",
        "spaces": declaration_to_json(declaration),
        "settings": settings,
        "given_settings": settings,
        "coefficients": coefficients,
        "counters": {
            "iteration": run.iteration,
            "env_steps": run.env_steps,
            "episodes": run.episodes or 0,
        },
    }
    return Checkpoint(content, {part: arrays for part, arrays in tensors.items() if arrays})
