"""What the server does to a client in each scenario. Each docstring is shown by --list."""

import importlib.util
import json
import secrets
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

import grpc

from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits
from bridge_server.conformance import plays, policy
from bridge_server.conformance.base_scenario import Cut, EndStream, Scenario, Skip
from bridge_server.conformance.plays import Fault


def asks(step: messages.Step) -> bool:
    return any(messages.ACT in rows.kinds for rows in step.rows)


def is_mid_episode(step: messages.Step) -> bool:
    return asks(step) and not step.starts


class Episodes(Scenario):
    """Whole episodes, of which some terminate and some are cut short; then the run ends."""

    name = "episodes"


class SeedAndOptions(Scenario):
    """A seed and options in the Welcome; new options in a Reply of 5 MiB."""

    name = "seed-and-options"
    _due = "a Step"

    def welcome(self, port_index: int) -> messages.Welcome:
        if self.hellos > 1:
            raise Fault(f"It hung up, and the server was waiting for {self._due}.")
        welcome = super().welcome(port_index)
        welcome.seed.value = self.checker.seed = 0  # Present, though it is zero.
        self.checker.level, welcome.options = 1, '{"level": 1}'
        return welcome

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        if is_mid_episode(step) and self.checker.seen["ended"] == self.checker.level == 1:
            self.checker.level = 2
            reply.options = json.dumps({"level": 2, "padding": " " * 5 * 2**20})
            self._due = self.awaited = "a Step after a Reply past gRPC's default limit of 4 MiB"

    def is_done(self) -> bool:
        return self.checker.seen["ended"] >= 3


class Batch(Scenario):
    """Three episodes in each message, answered in another order."""

    name, play = "batch", plays.BATCH


class Spaces(Scenario):
    """Every kind of space, nested, in observations and actions."""

    name, play = "spaces", plays.SPACES


class Signals(Scenario):
    """Names, a unit and a period in the Hello."""

    name, play = "signals", plays.SIGNALS

    def greet(self, hello: messages.Hello, port_index: int) -> messages.Welcome:
        if hello.version.minor == 1:
            raise Skip("signals came with protocol 1.2, and the client speaks 1.1")
        welcome = super().greet(hello, port_index)
        # To a real server, what is left out is no difference.
        expected, got = self.play.declaration, Declaration.from_hello(hello, Limits())
        if got.signals != expected.signals:
            raise Fault(f"Space.signals: expected {_listed(expected)}; got {_listed(got)}.")
        if got.period_s is None:
            raise Fault(f"Hello.period_s: expected {expected.period_s}, got 0.")
        return welcome


def _listed(declaration: Declaration) -> str:
    leaves = (leaf for space in declaration.signals.values() for leaf in space.values())
    return ", ".join(str(signal) for leaf in leaves for signal in leaf) or "none"


class Masks(Scenario):
    """Masks and infos."""

    name, play = "masks", plays.MASKS


class Agents(Scenario):
    """Two roles that take turns, rewards between turns, and a global state."""

    name, play = "agents", plays.TURNS


class Evaluation(Scenario):
    """Episodes that are not trained on."""

    name, play = "evaluation", plays.EVALUATION


class Logged(Scenario):
    """Actions that were chosen elsewhere."""

    name, play = "logged", plays.LOGGED


class NewerServer(Scenario):
    """A server of a later minor version, with fields that nobody knows yet."""

    name = "newer-server"
    _UNKNOWN_FIELD = b"\xc0\x3e\x01"  # Number 1000, with the value 1.

    def welcome(self, port_index: int) -> messages.Welcome:
        welcome = super().welcome(port_index)
        welcome.version.minor = 99
        welcome.MergeFromString(self._UNKNOWN_FIELD)
        return welcome

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        reply.MergeFromString(self._UNKNOWN_FIELD)


class LateServer(Scenario):
    """The first two dials fail."""

    name = "late-server"

    def welcome(self, port_index: int) -> messages.Welcome:
        if self.hellos > 2:
            return super().welcome(port_index)
        self.awaited = "it to dial again, after a dial that failed"
        raise Cut if self.hellos == 1 else EndStream(grpc.StatusCode.UNAVAILABLE, "not yet")


class CutLink(Scenario):
    """The link breaks, before and after a Step is applied. Each Step must count once."""

    name = "cut-link"

    def intercept(self, step: messages.Step) -> None:
        if self._is_due(step, first=1):
            raise Cut

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        if self._is_due(step, first=3):
            raise Cut

    def is_done(self) -> bool:
        return self.hellos > 4 and super().is_done()

    def _is_due(self, step: messages.Step, first: int) -> bool:
        """Once within an episode, and then once at a start."""
        if self.hellos == first:
            return is_mid_episode(step)
        return self.hellos == first + 1 and bool(step.starts)


class LostSession(Scenario):
    """The server restarts, within an episode and between two. The open one goes on."""

    name = "lost-session"

    def intercept(self, step: messages.Step) -> None:
        within = self.hellos == 1 and is_mid_episode(step)
        if within or (self.hellos == 2 and step.starts and not step.starts[0].continued):
            self.lose_session()
            raise Cut

    def is_done(self) -> bool:
        return self.hellos > 2 and super().is_done()


class RefusedStep(Scenario):
    """Steps are refused. Nothing of them counts, the stream lives, and the reason is shown."""

    name = "refused-step"
    _REASON = "The suite refuses this Step on purpose."
    _asked = 0

    def intercept(self, step: messages.Step) -> messages.Reply | None:
        if self.hellos > 1:
            raise Fault("It dialled again after a refusal. The stream lives.")
        self._asked += asks(step)
        if not asks(step) or self._asked % 2:
            return None
        self.awaited = "the refused Step's content again, with a greater sequence"
        return messages.Reply(sequence=step.sequence, refusal=self._REASON)

    def check_exit(self, status: int, output: str) -> None:
        super().check_exit(status, output)
        if self._REASON not in output:
            raise Fault("It never showed Reply.refusal.")


class RefusedHello(Scenario):
    """FAILED_PRECONDITION. The client shows the details and fails, with no second dial."""

    name = "refused-hello"
    code = grpc.StatusCode.FAILED_PRECONDITION
    _DETAILS = "The suite refuses this client on purpose."

    def welcome(self, port_index: int) -> messages.Welcome:
        self.stop_reason = f"{self.code.name}, which waiting cannot cure"
        self.awaited = f"it to exit, after {self.code.name}"
        raise EndStream(self.code, self._DETAILS)

    def check_exit(self, status: int, output: str) -> None:
        if not self.stop_reason:
            super().check_exit(status, output)
        if not status:
            raise Fault(f"It exited with 0 after {self.code.name}.")
        if self._DETAILS not in output:
            raise Fault(f"It never showed the details of {self.code.name}.")


class WrongToken(RefusedHello):
    """Likewise, with UNAUTHENTICATED."""

    name, code = "wrong-token", grpc.StatusCode.UNAUTHENTICATED


class Token(Scenario):
    """BRIDGE_TOKEN travels as metadata."""

    name = "token"

    def prepare(self, folder: Path) -> None:
        self.environment["BRIDGE_TOKEN"] = secrets.token_hex(8)

    def admit(self, metadata: Mapping[str, str | bytes]) -> None:
        expected = f"Bearer {self.environment['BRIDGE_TOKEN']}"
        if (got := metadata.get("authorization")) != expected:
            raise Fault(f'The metadata "authorization": expected {expected!r}, got {got!r}.')


class Tls(Scenario):
    """TLS, with the certificate in BRIDGE_TLS_CA."""

    name = "tls"

    def prepare(self, folder: Path) -> None:
        if shutil.which("openssl") is None:
            raise Skip("it needs the openssl command")
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "
            "/CN=conformance -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )
        made = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
        if made.returncode:
            raise Skip(f"openssl made no certificate: {made.stderr.strip()}")
        pair = (folder / "key.pem").read_bytes(), (folder / "cert.pem").read_bytes()
        self.credentials = grpc.ssl_server_credentials([pair])
        self.environment["BRIDGE_TLS_CA"] = str(folder / "cert.pem")
        self.awaited = "a Hello over TLS"


class Redirect(Token):
    """The Welcome names another port. After a cut link, the client begins at the first one."""

    name, port_count = "redirect", 2

    def welcome(self, port_index: int) -> messages.Welcome:
        if port_index == self.hellos % 2:
            raise Fault(
                "After a failure it must begin again at the first address."
                if port_index
                else "It dialled the first address again, and not that of Welcome.redirect."
            )
        if port_index:
            return super().welcome(port_index)
        redirect = f"{'127.0.0.1' * (self.hellos > 1)}:{self.ports[1]}"
        self.awaited = f'the same Hello at the redirect "{redirect}"'
        return messages.Welcome(version=VERSION, redirect=redirect)

    def intercept(self, step: messages.Step) -> None:
        if self.hellos % 2:
            raise Fault("It sent a Step to a server that had redirected it.")
        if self.hellos == 2 and is_mid_episode(step):
            raise Cut


class Driven(Scenario):
    """Each episode waits for a Grant with its seed and options, and some are aborted."""

    name = "driven"
    _granted = 0

    def welcome(self, port_index: int) -> messages.Welcome:
        welcome = super().welcome(port_index)
        welcome.driven, self.checker.grants = True, {}
        return welcome

    def amend(self, step: messages.Step, reply: messages.Reply) -> None:
        assert self.checker.grants is not None
        if is_mid_episode(step) and self._granted % 3 == 2:
            reply.aborted.extend(self.checker.episodes)
            del reply.actions[:]
            for number in reply.aborted:
                self.checker.abort(number)
        for offer in step.offers:
            if offer.seat:
                raise Fault(f"Offer.seat: a lone simulator has the seat 0, and got {offer.seat}.")
            self._granted += 1
            seed, level = self.checker.grants[offer.episode] = 100 * self._granted, self._granted
            options = json.dumps({"level": level})
            reply.grants.add(episode=offer.episode, seed={"value": seed}, options=options)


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


SCENARIOS: dict[str, type[Scenario]] = {
    scenario.name: scenario
    for scenario in (
        *(Episodes, SeedAndOptions, Batch, Spaces, Signals, Masks, Agents, Evaluation, Logged),
        *(NewerServer, LateServer, CutLink, LostSession),
        *(RefusedStep, RefusedHello, WrongToken, Token, Tls, Redirect, Driven, Deadline, Local),
    )
}
