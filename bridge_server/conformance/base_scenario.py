"""A server that behaves well, and keeps a client to its turns. Scenarios change parts of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import grpc

from bridge_client.wire import VERSION, is_supported, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits
from bridge_server.conformance import plays
from bridge_server.conformance.checker import Checker
from bridge_server.conformance.plays import Fault


class Skip(Exception):
    """The scenario cannot be played. The message says why."""


class EndStream(Exception):
    def __init__(self, code: grpc.StatusCode, details: str = "") -> None:
        self.code, self.details = code, details


class Cut(Exception):
    """Breaks the TCP connection, with no word to the client."""


class Scenario:
    name: ClassVar[str]
    play: ClassVar[plays.Play] = plays.SINGLE
    # How many ports the server has.
    port_count: ClassVar[int] = 1
    checker: Checker

    def __init__(self) -> None:
        self.ports: list[int] = []
        self.environment: dict[str, str] = {}
        self.credentials: grpc.ServerCredentials | None = None
        self.hello: messages.Hello | None = None
        self.hellos = 0
        # Why the client must not dial again, once it has been told.
        self.stop_reason = ""
        # What the client is to do next, for when it never does.
        self.awaited = "a Hello at BRIDGE_ADDRESS"
        self._known = False
        self._sequence = 0
        self._unanswered: messages.Step | None = None
        self._reply = messages.Reply()

    def prepare(self, folder: Path) -> None:
        """Runs before the ports open."""

    def admit(self, metadata: Mapping[str, str | bytes]) -> None:
        """Sees each new stream."""

    def welcome(self, port_index: int) -> messages.Welcome:
        resumed, self._known = self._known, True
        return messages.Welcome(
            version=VERSION,
            resumed=resumed,
            max_message_bytes=Limits().message_bytes,
            max_open_episodes=Limits().open_episodes,
        )

    def intercept(self, step: messages.Step) -> messages.Reply | None:
        """Sees a new Step first. With a Reply or an exception, nothing of it is applied."""
        return None

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        """Sees the Reply to a Step that has been applied."""

    def is_done(self) -> bool:
        return self.checker.seen["ended"] >= 6

    def check_exit(self, status: int, output: str) -> None:
        if not self.stop_reason:
            raise Fault(f"It exited with {status}, and the server was waiting for {self.awaited}.")
        if status:
            raise Fault(f"The stream ended with OK, so the run is over. It exited with {status}.")

    def lose_session(self) -> None:
        self._known, self._sequence, self._unanswered = False, 0, None
        self.checker.forget()

    def greet(self, hello: messages.Hello, port_index: int) -> messages.Welcome:
        if self.stop_reason:
            raise Fault(f"It dialled again after {self.stop_reason}.")
        if self.hello is None:
            self.checker = Checker(self.play, self._check_hello(hello))
        elif hello != self.hello:
            changed = "client_id" if hello.client_id != self.hello.client_id else "content"
            raise Fault(f"It must send the same Hello each time, and its {changed} has changed.")
        self.hello = hello
        self.hellos += 1
        self.awaited = "a Step"
        return self.welcome(port_index)

    def exchange(self, step: messages.Step) -> messages.Reply:
        self.awaited = "the next Step"
        unanswered, self._unanswered = self._unanswered, None
        if unanswered is not None and step != unanswered:
            raise Fault(
                f"After Welcome.resumed it must send the unanswered Step {unanswered.sequence} "
                f"again, unchanged. It sent another, with the sequence {step.sequence}."
            )
        if unanswered is not None and step.sequence == self._sequence:
            return self._reply
        if step.sequence <= self._sequence:
            raise Fault(f"Step.sequence: expected one above {self._sequence}, got {step.sequence}.")
        if step.last:
            raise Fault("It sent its last Step. The simulator plays until the run is over.")
        if step.offers and self.checker.grants is None:
            raise Fault("It sent an Offer, and Welcome.driven is false.")
        try:
            return self._answer(step)
        except Cut:
            self._unanswered = step if self._known else None
            self.awaited = "it to dial again, after a cut link"
            raise

    def _answer(self, step: messages.Step) -> messages.Reply:
        reply = self.intercept(step)
        self._sequence = step.sequence
        if reply is not None:
            return reply
        self.checker.apply(step)
        if self.is_done():
            self.stop_reason = "the stream ended with OK, which means that the run is over"
            self.awaited = "it to exit, since the stream ended with OK"
            raise EndStream(grpc.StatusCode.OK)
        self._reply = messages.Reply(sequence=step.sequence, actions=self.checker.answer())
        self.amend(step, self._reply)
        return self._reply

    def _check_hello(self, hello: messages.Hello) -> Declaration:
        if not is_supported(version := hello.version):
            raise Fault(
                "Hello.version: expected 1.1 or a later minor version, "
                f"got {version.major}.{version.minor}."
            )
        if not 16 <= len(hello.client_id) <= 128:
            raise Fault(f"Hello.client_id: expected 16 to 128 characters, got {hello.client_id!r}.")
        declaration = Declaration.from_hello(hello, Limits())
        if found := self.play.declaration.difference(declaration):
            raise Fault(f'The Hello is not that of the play "{self.play.name}": {found}.')
        expected = (self.play is plays.LOCAL, plays.DEADLINE_S * (self.play is plays.DEADLINE))
        if (got := (hello.local_inference, hello.action_deadline_s)) != expected:
            raise Fault(
                f"Hello.local_inference and action_deadline_s: expected {expected}, got {got}."
            )
        return declaration
