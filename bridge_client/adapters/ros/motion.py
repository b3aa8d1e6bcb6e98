"""Commands at the task's rate: the ease into the start pose, and then the policy's."""

import logging
import math
import time
from collections.abc import Callable, Mapping

from bridge_client.adapters.ros.commander import Commander
from bridge_client.adapters.ros.node import RosNode
from bridge_client.adapters.ros.outputs import POSITION
from bridge_client.adapters.ros.section import Section

logger = logging.getLogger("bridge_client")

# The longest that a deployed policy's positions take to fade in.
_FADE_S = 0.5
# A simulator's clock must be polled, and a stop must be noticed within a long step.
_POLL_S, _LONGEST_SLEEP_S = 0.001, 0.05
_PAUSE_NOTICE_S = 5.0
_ROUNDING_S = 1e-6
# The highest speed along `_between`, over the mean.
_PEAK = 1.5


class Motion:
    def __init__(
        self, node: RosNode, section: Section, commander: Commander, *, fade: bool
    ) -> None:
        self._node, self._commander, self._step_s = node, commander, section.step_s
        self._ease_s = section.ease_s
        # A learner must be told the action that was applied, so training has no fade.
        self._fade_steps = min(section.ease_s, _FADE_S) / section.step_s if fade else 0.0
        self._pose: dict[str, float] = {}
        self._followed = 0
        self._due: float | None = None
        #: Steps that began half a step or more after their time.
        self.late_steps = 0
        self._next_notice = 10

    def ease(self, pose: Mapping[str, float], after_step: Callable[[], None]) -> None:
        """Moves the joints that take positions to `pose`. The others get their safe command."""
        commander, self._due, self._followed = self._commander, None, 0
        present, self._pose = commander.positions(), dict(pose)
        others = {n: own.safe for n, own in commander.channels.items() if own.mode != POSITION}
        least_s = [
            _PEAK * abs(pose[name] - at) / commander.channels[name].top_speed
            for name, at in present.items()
        ]
        step, steps = 0, math.ceil(max([self._ease_s, *least_s]) / self._step_s - _ROUNDING_S) or 1
        while present and (step <= steps or not commander.has_sent(self._pose)):
            self._step({**others, **_between(present, self._pose, step / steps)})
            after_step()
            step += 1

    def follow(self, commands: Mapping[str, float]) -> None:
        self._followed += 1
        if self._followed < self._fade_steps:
            share = self._followed / self._fade_steps
            commands = {**commands, **_between(self._pose, commands, share)}
        self._step(commands)

    def _step(self, commands: Mapping[str, float]) -> None:
        now = self._node.now()
        # Lost time is not made up for, since that would be a burst of commands.
        if self._due is None or now - self._due >= self._step_s / 2:
            self.late_steps += self._due is not None
            self._due = now
        self._commander.send(commands)
        self._due += self._step_s
        if self.late_steps >= self._next_notice:
            logger.warning("%d steps have come late: the task's rate is not kept.", self.late_steps)
            self._next_notice *= 10
        self._wait(self._due)

    def _wait(self, due: float) -> None:
        longest_s = _POLL_S if self._node.uses_sim_time else _LONGEST_SLEEP_S
        notice_at = time.monotonic() + self._step_s + _PAUSE_NOTICE_S
        while (left_s := due - self._node.now()) > _ROUNDING_S:
            self._commander.check()
            if time.monotonic() > notice_at:
                logger.warning("Waiting for /clock to go on. The latest command still holds.")
                notice_at = math.inf
            time.sleep(min(left_s, longest_s))
        self._commander.check()


def _between(
    first: Mapping[str, float], last: Mapping[str, float], share: float
) -> dict[str, float]:
    """It leaves the first and reaches the last at no speed."""
    if share >= 1:
        return {name: last[name] for name in first}
    share = share * share * (3 - 2 * share)
    return {name: at + share * (last[name] - at) for name, at in first.items()}
