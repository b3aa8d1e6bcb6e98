"""A client that is served in its own process, by the check."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import spaces

from bridge_client.checking.report import Finding, Report
from bridge_client.checking.session import CheckSession
from bridge_client.client import Client
from bridge_client.errors import BridgeError, InvalidData, ServerStopped
from bridge_client.wire.declaration import Declaration, declare

_SLOW_STEPS_PER_S = 100.0
_STEPS_TO_TIME = 20
_NOT_FINITE = re.compile(r"expected a finite .* got .*\b(nan|inf)\b")


def check(
    loop: Callable[[Client], object],
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    roles: Mapping[str, tuple[spaces.Space, spaces.Space]] | None = None,
    state_space: spaces.Space | None = None,
    observation_signals: Any = None,
    action_signals: Any = None,
    period_s: float | None = None,
    seed: int | None = None,
    episodes: int | None = None,
) -> Report:
    """Examines a simulator for common faults, with no server.

    Args:
        loop: Plays episodes through the client that it is given, as it would for training. It
            may run for ever: `ServerStopped` ends it.
        observation_space: With the arguments up to `period_s`, as for `connect`.
        seed: The first of the seeds that episodes get; by default 0.
        episodes: How many to play, however long they take. By default as many as the check
            needs, for two minutes at most.
    """
    if not callable(loop):
        raise InvalidData(f"loop: expected a function that takes a client, got {loop!r:.80}.")
    declaration = declare(
        observation_space,
        action_space,
        roles,
        state_space,
        observation_signals,
        action_signals,
        period_s,
    )
    client = CheckingClient(declaration, seed, episodes)
    with client:
        loop(client)
    return client.report()


class CheckingClient(Client):
    """Its `with` block turns an error of the bridge's into a finding."""

    def __init__(self, declaration: Declaration, seed: int | None, episodes: int | None) -> None:
        for name, value, least in (("seed", seed, 0), ("episodes", episodes, 1)):
            if value is not None and not (hasattr(value, "__index__") and value >= least):
                raise InvalidData(f"{name}: expected a whole number from {least}, got {value!r}.")
        declaration.to_hello()  # Refuses the spaces that cannot be sent.
        self._check = CheckSession(declaration, int(seed or 0), episodes)
        self._refusals: list[Finding] = []
        #: What an adapter has found by looking at the simulator, and not by playing it.
        self.findings: list[Finding] = []
        super().__init__(self._check)

    def ignore_seeds(self) -> None:
        """For an adapter whose simulator takes no seed for an episode, so that none repeats."""
        self._check.ignore_seeds()

    def report(self) -> Report:
        played = super().summary()
        steps, seconds = played["steps"], self._check.simulator_s
        steps_per_s = steps / seconds if seconds else 0.0
        findings, skipped = self._check.conclude()
        findings = self._refusals + self.findings + findings
        if steps >= _STEPS_TO_TIME and steps_per_s < _SLOW_STEPS_PER_S:
            findings.append(_slow(steps_per_s))
        if not steps and not self._refusals:
            cure = "Start episodes, call episode.act() at each step, and episode.end() after them."
            findings.append(Finding("error", "failure", "No step was played.", cure))
        findings.sort(key=lambda finding: finding.severity)
        return Report(findings, skipped, played["episodes"], steps, steps_per_s)

    def summary(self) -> dict[str, Any]:
        return {**super().summary(), **self.report().to_summary()}

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, BridgeError) and not isinstance(error, ServerStopped):
            self._refusals.append(_refusal(error, self._check.location()))
        self.close()
        return isinstance(error, BridgeError)


def _refusal(error: BridgeError, location: str) -> Finding:
    text = str(error)
    if _NOT_FINITE.search(text):
        fault = "not-finite"
        cure = (
            "Look for a division by zero, a solver step that is too long, or a sensor with no "
            "reading. End an episode before its state blows up, and give the Box an infinite "
            "bound where a sensor reports infinity."
        )
    elif isinstance(error, InvalidData) and "expected a value of" in text:
        fault = "outside-space"
        cure = "Declare a space that has every value. Discrete(n) counts from 0 to n - 1."
    else:
        fault = "failure"
        cure = "This would stop training too. Mend it, and check again for what lies behind it."
    return Finding("error", fault, text + location, cure)


def _slow(steps_per_s: float) -> Finding:
    return Finding(
        "warning",
        "slow",
        f"At {steps_per_s:.3g} steps a second, a million steps take "
        f"{1e6 / steps_per_s / 3600:.1f} hours.",
        "Turn off rendering and real-time pacing, run several simulators (--num-sims), or choose "
        "SAC or DQN, which need fewer steps.",
    )
