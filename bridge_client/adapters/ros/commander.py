"""The one way from the task to the command topics, and the rules that close it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from bridge_client.adapters.ros.inputs.base import Input
from bridge_client.adapters.ros.inputs.joints import JointStates, part_of
from bridge_client.adapters.ros.node import RosNode
from bridge_client.adapters.ros.outputs import POSITION, Channel, Output
from bridge_client.adapters.ros.section import Section
from bridge_client.errors import BridgeError

logger = logging.getLogger("bridge_client")

STOP_KIND = "std_msgs/msg/Bool"
# A best-effort subscriber may lose one.
_SAFE_REPEATS, _REPEAT_S = 2, 0.01


class Commander:
    """It is *moving* from a `send` until the safe command, and then a watchdog guards it.

    The watchdog runs on the node's thread, so it works while the policy hangs. A stop is final.
    """

    def __init__(
        self,
        node: RosNode,
        section: Section,
        channels: Mapping[str, Channel],
        outputs: Sequence[Output],
        inputs: Sequence[Input],
        joints: JointStates,
    ) -> None:
        self.channels = channels
        #: Set by a signal's handler, which must take no lock.
        self.interrupted = False
        #: Why it has stopped.
        self.reason = ""
        self._node, self._outputs, self._joints = node, outputs, joints
        self._stop_topic = section.stop_topic
        self._inputs = [each for each in inputs if each.required]
        self._step_s, self._patience_s = section.step_s, section.step_s + section.timeout_s
        self._lock = threading.RLock()
        self._moving = False
        self._sent: dict[str, float] = {}
        self._sent_at = 0.0
        # The safe command, from its first message until `rest` has delivered it.
        self._safe: dict[str, float] | None = None
        with section.node.blamed():
            topic = node.resolve(section.stop_topic)
        node.on_error, node.on_tick = self.stop, self._watch
        node.subscribe_to_state(
            STOP_KIND, section.stop_topic, lambda got: self._hear_stop(topic, got.data)
        )

    def send(self, commands: Mapping[str, float]) -> None:
        """Publishes within each channel's limits, or raises why it must not."""
        with self._lock:
            # The watchdog does not see how long an episode's first command has taken.
            sampled_at = min((each.sampled_at for each in self._inputs), default=math.inf)
            if (late_s := self._node.now() - sampled_at) > self._patience_s:
                self.stop(f"The policy gave no command for {late_s:.2f} s.")
            if fault := self.fault():
                self.stop(fault)
            for name, value in commands.items():
                if not math.isfinite(value):
                    self.stop(f'The command for "{name}" is {value}.')
            self.check()
            present = self.positions()
            limited = dict(commands)
            for name, position in present.items():
                limited[name] = _near(commands[name], position, self.channels[name].reach)
            if not self._moving:
                self._sent = {**limited, **present}
            self._moving = True
            self._sent, self._sent_at = self._slewed(limited), self._node.now()
            for output in self._outputs:
                output.publish(self._sent)

    def positions(self) -> dict[str, float]:
        """Of the joints that take positions, as of the latest step."""
        wanted = (name for name, own in self.channels.items() if own.mode == POSITION)
        return {name: self._joints.values[part_of(POSITION, name)] for name in wanted}

    def has_sent(self, commands: Mapping[str, float]) -> bool:
        """Whether no limit of speed has held the latest `send` back."""
        slow = (name for name, own in self.channels.items() if own.speed < math.inf)
        return all(self._sent[name] == commands[name] for name in slow)

    def fault(self) -> str:
        """Says why nothing may move now, if that is so."""
        if self._moving:
            idle_s = self._node.now() - self._sent_at
            if idle_s < 0:
                return "The clock went back."
            if idle_s > self._patience_s:
                return f"The policy gave no command for {idle_s:.2f} s."
        faults: list[Callable[[], str]] = [each.fault for each in self._inputs]
        faults += [each.fault for each in self._outputs]
        return next(filter(None, (fault() for fault in faults)), "")

    def check(self) -> None:
        """Raises once it has stopped."""
        if self.interrupted:
            raise KeyboardInterrupt
        if self.reason:
            outcome = "The safe command was sent." if self._sent else "No command was sent."
            raise BridgeError(f"{self.reason} Stopped. {outcome}")

    def stop(self, reason: str) -> None:
        with self._lock:
            self.reason = self.reason or reason
            self._begin_safe()

    def rest(self) -> None:
        """Sends the safe command, unless that holds already, and sees that it arrives."""
        with self._lock:
            self._begin_safe()
            if (safe := self._safe) is None:
                return
        repeats = 0
        while repeats < _SAFE_REPEATS:
            repeats += (arrived := self._sent == safe)
            time.sleep(_REPEAT_S if arrived else self._step_s)
            self._publish_safe(safe)
        for output in self._outputs:
            output.flush()
        self._safe = None

    def _hear_stop(self, topic: str, stop: bool) -> None:
        if stop:
            self.stop(f"{topic} says to stop.")

    def _watch(self) -> None:
        with self._lock:
            if self._moving and (fault := "Interrupted." if self.interrupted else self.fault()):
                self.stop(fault)
            # It cannot be read, and whoever sends it wants a stop.
            if fault := self._node.wrong_type(self._stop_topic, STOP_KIND):
                self.stop(fault)

    def _begin_safe(self) -> None:
        if self._moving:
            self._moving = False
            self._safe = {name: self._safe_value(name) for name in self.channels}
            self._publish_safe(self._safe)

    def _safe_value(self, name: str) -> float:
        if not math.isnan(safe := self.channels[name].safe):
            return safe
        # To hold an old position would throw the joint back to it.
        present = self._joints.latest(part_of(POSITION, name), 2 * self._step_s)
        return self._sent[name] if present is None else present

    def _publish_safe(self, safe: Mapping[str, float]) -> None:
        # A joint that is to hold must not be pushed on toward its last target.
        holding = {name: at for name, at in safe.items() if math.isnan(self.channels[name].safe)}
        self._sent = {**self._slewed(safe), **holding}
        for output in self._outputs:
            try:
                output.publish(self._sent)
            except Exception as error:  # The other topics must still get theirs.
                logger.error("The safe command was not sent on %s: %r", output.resolved, error)

    def _slewed(self, commands: Mapping[str, float]) -> dict[str, float]:
        return {
            name: _near(value, self._sent[name], self.channels[name].speed * self._step_s)
            for name, value in commands.items()
        }


def _near(value: float, origin: float, distance: float) -> float:
    return min(max(value, origin - distance), origin + distance)
