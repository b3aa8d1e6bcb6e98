"""Chooses the fastest way to copy and reset a world in which it behaves as if freshly loaded."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bridge_client.adapters.gazebo import probe
from bridge_client.adapters.gazebo.prepared_world import (
    Launch,
    Plan,
    PreparedWorld,
    Reset,
    Use,
    prepare,
)
from bridge_client.adapters.gazebo.simulation import bindings
from bridge_client.adapters.gazebo.survey import Survey, survey
from bridge_client.adapters.gazebo.task_class.task import named_in
from bridge_client.adapters.gazebo.workers import Crash, Worker
from bridge_client.adapters.gazebo.world_file.needs import Needs
from bridge_client.errors import TaskError, listed

_TICKS_TO_LET_GO = 3
_MOST_LOADS = 8  # four surveys, a reference, the copies, and two kinds of reset


@dataclass(frozen=True)
class _Ways:
    """What is worth a probe, and why the rest is not."""

    count: int
    resets: dict[Reset, str]  # in order of preference, each with what rules it out, or ""
    against_copies: str
    unknown: list[str]


def choose(launch: Launch, folder: Path) -> Plan:
    """To be called before this process loads Gazebo or any user's code, since it forks."""
    bindings.load()  # once, for all the forks
    with contextlib.ExitStack() as stack:
        forks = [
            stack.enter_context(contextlib.closing(Worker("fork"))) for _ in range(_MOST_LOADS)
        ]
        bindings.start_discovery()

        def rehearse(plan: Plan, method: str, *arguments: Any) -> Any:
            """Calls `_Rehearsal` in a new process, whose output is shown only if that fails."""
            worker, log = forks.pop(), folder / "rehearsal.log"
            log.write_bytes(b"")
            worker.hold(functools.partial(_Rehearsal, launch, folder, plan, log))
            try:
                return worker.call(method, *arguments)
            except TaskError:
                print(log.read_text(errors="replace"), end="", file=sys.stderr)
                raise
            finally:
                worker.close()

        return _choose(launch, rehearse)


def _choose(launch: Launch, rehearse: Callable[..., Any]) -> Plan:
    if isinstance(first := rehearse(Plan(), "survey"), Needs):
        first = rehearse(Plan(needs=first), "survey")
    found, ways = first
    for note in found.notes:
        print(note, file=sys.stderr)
    plan = _take_joints(found, ways.unknown, rehearse)

    def compare(way: Plan, reference: probe.Trace | None) -> str:
        try:
            return str(rehearse(way, "compare", found.script, reference))
        except Crash:
            return f"Gazebo crashed in the probe of {'copies' if way.together else 'a reset'}"

    reasons, resets = [], dict(ways.resets)
    if ways.count > 1:
        together = replace(plan, together=True, reset=Reset.IN_PLACE)
        reason = resets[Reset.IN_PLACE] or ways.against_copies
        if not reason:
            reason = compare(together, rehearse(plan, "record", found.script))
        if not reason:
            return together
        reasons.append(f"each copy gets a process of its own: {reason}")
    for reset, against in resets.items():
        if not against:
            resets[reset] = compare(replace(plan, reset=reset), None)
        if not resets[reset]:
            break
    else:
        reset = Reset.NEW_PROCESS
        causes = "; ".join(dict.fromkeys(resets.values()))
        reasons.append(f"each episode gets a new process, which is slow: {causes}")
    for reason in reasons:
        print(f"{launch.world}: {reason}.", file=sys.stderr)
    return replace(plan, reset=reset)


def _take_joints(found: Survey, suspects: list[str], rehearse: Callable[..., Any]) -> Plan:
    """Has Gazebo's controllers step aside, and then whatever else still holds a task's joint."""
    plan = Plan(driven=found.driven, claimed=found.claimed, extent=found.extent, needs=found.needs)
    held = found.held
    if held & found.claimed:
        held = rehearse(plan, "survey")[0].held
    if held & found.claimed:
        plan = replace(plan, contested=held & found.claimed)
        held = rehearse(plan, "survey")[0].held
    if stuck := sorted(held & found.claimed):
        raise TaskError(
            f"{listed(stuck, 5)}: a plugin applies a force here without naming the joint, so "
            "Gazebo ignores the task's velocities and positions. Drive it with joint_force, or "
            f"remove the plugin: {listed(suspects, 5)}."
        )
    return replace(plan, held=held)


class _Rehearsal:
    def __init__(self, launch: Launch, folder: Path, plan: Plan, log: Path) -> None:
        self._prepare = functools.partial(prepare, launch, folder, plan, named_in(launch.spec))
        self._log = log

    def survey(self) -> tuple[Survey, _Ways] | Needs:
        prepared = self._prepare(Use.SURVEY)
        tasks = prepared.new_tasks()
        self._be_quiet()
        found = survey(prepared, tasks)
        return found if isinstance(found, Needs) else (found, _ways(prepared, found))

    def record(self, script: probe.Script) -> probe.Trace:
        self._be_quiet()
        return probe.record(self._prepare(Use.PROBE), script)

    def compare(self, script: probe.Script, reference: probe.Trace | None) -> str:
        self._be_quiet()
        return probe.compare(self._prepare(Use.PROBE), script, reference)

    def _be_quiet(self) -> None:
        sys.stdout.flush()
        with self._log.open("ab") as log:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)


def _ways(prepared: PreparedWorld, found: Survey) -> _Ways:
    outline, choice = prepared.outline, prepared.spec.setting("reset_world")
    wanted = None if choice is None else choice.word(None)
    if choice is not None and wanted not in ("true", "false"):
        raise choice.error(f'expected true or false, got "{wanted}".')
    resets = {Reset.WORLD: "", Reset.IN_PLACE: ""}
    if outline.unknown and wanted != "false":
        resets[Reset.IN_PLACE] = f"{listed(outline.unknown, 3)} may keep state between episodes"
    if found.in_pieces:
        resets[Reset.IN_PLACE] = f'"{found.in_pieces[0]}" has links that no joint connects'
    if not outline.survives_world_reset:
        resets[Reset.WORLD] = "Gazebo's reset of the world ends buoyancy and contact sensors"
    if found.needs.has_messages:
        resets[Reset.WORLD] = "Gazebo's reset of the world ends contacts and attachments"
    if wanted is not None:
        resets[Reset.IN_PLACE if wanted == "true" else Reset.WORLD] = f"<reset_world> is {wanted}"
    if not bindings.load().resets_in_place:
        resets[Reset.WORLD] = "Gazebo Harmonic cannot reset a world"
        if found.has_free_bodies:
            resets[Reset.IN_PLACE] = "Gazebo Harmonic cannot put a free body at rest"
    against_copies = outline.against_copies
    if found.needs.holders and prepared.ticks < _TICKS_TO_LET_GO:
        against_copies = f"letting go of a model and resetting it takes {_TICKS_TO_LET_GO} ticks"
    return _Ways(prepared.count, resets, against_copies, outline.unknown)
