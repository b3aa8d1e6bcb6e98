"""A task's episodes on a live system: what happens before each, and after it."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from bridge_client.adapters.driver import drive
from bridge_client.adapters.play import Play
from bridge_client.adapters.ros import resets
from bridge_client.adapters.ros.backend import RosBackend
from bridge_client.adapters.ros.commander import Commander
from bridge_client.adapters.ros.description import unscoped
from bridge_client.adapters.ros.interrupts import ending_safely
from bridge_client.adapters.ros.motion import Motion
from bridge_client.adapters.ros.outputs import POSITION
from bridge_client.adapters.task_copies import TaskCopies
from bridge_client.tasks.env import Outcome, TaskEnv
from bridge_client.tasks.ranges import Options
from bridge_client.tasks.spec import Spec
from bridge_client.tasks.terms.endings import Ending

logger = logging.getLogger("bridge_client")

# A stop that was latched before this node began must have time to be discovered.
_DISCOVERY_S = 1.0
# What was sent before a reset may still be on its way.
_IN_FLIGHT_S = 0.05
_POLL_S, _NOTICE_S = 0.01, 3.0


def play_live(spec: Spec, ros: RosBackend, play: Play, *, remote: bool) -> dict[str, Any]:
    """Plays to the end, and returns the summary."""
    env = LiveEnv(spec, ros, play.episodes, deploy=play.policy is not None)
    for message in env.dead_ranges():
        logger.warning("%s", message)
    live = play
    if play.policy is None and not remote:
        # With a deadline, the client never waits for the server.
        deadline_s = play.action_deadline_s or spec.step_s
        live = dataclasses.replace(play, inference_mode="local", action_deadline_s=deadline_s)
    # The safe command comes before the goodbye to the server, which takes time.
    with live.connect(**env.declaration()) as client, ending_safely(env.commander):
        play.clients[:] = [client]
        drive(client, TaskCopies(env), play)
    return {**client.summary(), "late_steps": env.motion.late_steps}


class LiveEnv(TaskEnv):
    """With `deploy`, the first episode begins where the robot stands, and a failure stops it."""

    def __init__(self, spec: Spec, ros: RosBackend, episodes: int | None, *, deploy: bool) -> None:
        super().__init__(spec, ros, deploy=deploy)
        self._ros, self._deploy, self._needs_reset = ros, deploy, not deploy
        if deploy and episodes is None:
            self.horizon = math.inf
        if not deploy or (episodes or 1) > 1:
            self._check_reset()
        refuse_random_set_points(self, ros)
        self.commander = Commander(
            ros.node, ros.section, ros.channels, ros.outputs, ros.sources, ros.joints
        )
        self.motion = Motion(ros.node, ros.section, self.commander, fade=deploy)
        ros.advance = lambda: self.motion.follow(ros.wanted)
        self._discovered_at = time.monotonic() + _DISCOVERY_S
        self._has_begun = False

    def reset(self, copy: int, seed: int | None = None, options: Options | None = None) -> None:
        self.commander.rest()  # The trainer may have aborted an episode.
        self._wait_until_ready()
        if self._needs_reset:
            self._put_back()
        self._needs_reset = True
        # The start is drawn twice: to learn its pose, and to forget the steps on the way there.
        seed = int(self.random[copy].integers(2**63)) if seed is None else seed
        super().reset(copy, seed, options)
        # In training, the way to the start pose may lead out of the last episode's failure.
        tolerated = set() if self._deploy else set(self.endings.failures)

        def look() -> None:
            TaskEnv.step(self)
            met = self.endings.failures_met(copy)
            self._stop_for([each for each in met if each not in tolerated])
            tolerated.intersection_update(met)

        look()
        pose = {name: self.quantities.default_of(name) for name in self.commander.positions()}
        drawn = {unscoped(name): at for name, (at,) in self._ros.start.joint_positions.items()}
        self.motion.ease({name: drawn.get(name, at) for name, at in pose.items()}, look)
        self._stop_for(self.endings.failures_met(copy), " after the reset")
        super().reset(copy, seed, options)

    def step(self) -> Outcome:
        outcome = super().step()
        if self._deploy:
            self._stop_for(self.endings.failures_met(0))
        if outcome.ends:
            self.commander.rest()
        return outcome

    def _stop_for(self, failures: list[Ending], when: str = "") -> None:
        for failure in failures:
            self.commander.stop(f"{failure.node.where}: this failure holds{when}.")
            self.commander.check()

    def _check_reset(self) -> None:
        section = self._ros.section
        if section.reset == "prompt":
            resets.require_operator()
        elif section.reset == "service":
            with section.node.blamed():
                self._ros.node.resolve(section.reset_service, service=True)
        elif all(own.mode != POSITION for own in self._ros.channels.values()):
            raise section.node.error("reset: no joint takes positions, so none can move to a pose.")

    def _put_back(self) -> None:
        ros, check = self._ros, self.commander.check
        if ros.section.reset == "pose":
            return
        if ros.section.reset == "prompt":
            resets.prompt(check)
        else:
            resets.call(ros.node, ros.section.reset_service, ros.wait_s, check)
        time.sleep(_IN_FLIGHT_S)
        ros.node.take_messages()
        for each in ros.sources:
            each.forget()
        self._wait_until_ready()

    def _wait_until_ready(self) -> None:
        ros = self._ros
        while time.monotonic() < self._discovered_at:
            self.commander.check()
            time.sleep(_POLL_S)

        def missing() -> str:
            faults = [output.connect() for output in ros.outputs]
            return " ".join(filter(None, [ros.input_faults(), *faults]))

        if fault := wait_for(missing, ros.wait_s, self.commander.check):
            self.commander.stop(fault)
        self.commander.check()
        if not self._has_begun:
            self._has_begun = True
            for notice in ros.notices():
                logger.warning("%s", notice)


def wait_for(missing: Callable[[], str], wait_s: float, check: Callable[[], None]) -> str:
    """Returns what is still missing after `wait_s`."""
    began, noticed = time.monotonic(), False
    while (fault := missing()) and (waited_s := time.monotonic() - began) < wait_s:
        check()
        if waited_s > _NOTICE_S and not noticed:
            logger.warning("Waiting up to %g s: %s", wait_s, fault)
            noticed = True
        time.sleep(_POLL_S + waited_s / 100)
    return fault


def refuse_random_set_points(env: TaskEnv, ros: RosBackend) -> None:
    for name, varies in ros.set_points.unmapped.items():
        node = env.spec.named("set_point")[name]
        # A policy's options may have made a range of one value.
        if name in env.quantities.used and (varies or "$" in node.get("value", "")):
            raise node.error(
                f'a robot would follow values of "{name}" that nobody chose. Give their source '
                f"in the ros section, as in set_point: {{{name}: {{topic: {name}}}}}."
            )
