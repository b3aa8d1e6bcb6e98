"""The scenarios in which the client acts without waiting for the server."""

import importlib.util
import time
from pathlib import Path

from bridge_client.wire import messages
from bridge_server.conformance import plays, policy
from bridge_server.conformance.base_scenario import Cut, Scenario, Skip, asks
from bridge_server.conformance.plays import Fault


class Deadline(Scenario):
    """Replies are held back. The client goes on with its fallback, and reports each miss."""

    name, play = "deadline", plays.DEADLINE
    _hold_s = 4 * plays.DEADLINE_S
    _asked = 0

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        self._asked += asks(step)
        if not asks(step) or self._asked % 3 or self._has_missed():
            return
        # Longer each time, until even a client on a busy machine must have missed twice.
        if self._hold_s > 200 * plays.DEADLINE_S:
            raise Fault("Replies came seconds late, with no Step.applied and FALLBACK row after.")
        time.sleep(self._hold_s)
        self._hold_s *= 3

    def is_done(self) -> bool:
        return self._has_missed() and super().is_done()

    def _has_missed(self) -> bool:
        return bool(self.checker.seen["applied"] and self.checker.seen["FALLBACK"])


class Local(Scenario):
    """Local inference: new versions, evaluations, a cut link, and then a lost session."""

    name, play = "local", plays.LOCAL
    _UPLOAD_ROWS = 8
    _newest = 1
    _rows_of_newest = 0

    def prepare(self, folder: Path) -> None:
        if importlib.util.find_spec("onnx") is None:
            raise Skip("it needs the package onnx: pip install onnx")

    def intercept(self, step: messages.Step) -> None:
        if step.policy_version > self.checker.policy_version:
            raise Fault(f"Step.policy_version: this server never sent {step.policy_version}.")
        rows = sum(list(rows.kinds).count(messages.SAMPLED) for rows in step.rows)
        if rows > 2 * self._UPLOAD_ROWS:
            raise Fault(f"It held {rows} rows, and Policy.upload_rows is {self._UPLOAD_ROWS}.")
        self._rows_of_newest += rows
        if self._rows_of_newest > 50 * self._UPLOAD_ROWS:
            raise Fault(
                f"It does not follow Reply.{'evaluate' if self._newest == 2 else 'policy'}."
            )
        if self._newest == 3 and self.hellos == 2 and self.checker.seen["version 3"]:
            self.lose_session()
            self.checker.policy_version = self.checker.seen["version 1"] = 0
            self._publish(1)
            raise Cut

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        seen = self.checker.seen
        if self.hellos <= 2 and self._newest == 1 and seen["version 1"]:
            self._publish(2)
        elif self._newest == 2 and seen["version 2"] and seen["evaluation"]:
            self._publish(3)
        reply.evaluate = self._newest == 2
        if step.policy_version != self._newest:
            reply.policy.version = self.checker.policy_version = self._newest
            reply.policy.onnx = policy.build(self._newest)
            reply.policy.upload_rows = self._UPLOAD_ROWS
        if self._newest == 2 and self.hellos == 1:
            raise Cut

    def is_done(self) -> bool:
        return self.hellos > 2 and self.checker.seen["version 1"] >= 2 * self._UPLOAD_ROWS

    def _publish(self, version: int) -> None:
        self._newest, self._rows_of_newest = version, 0
