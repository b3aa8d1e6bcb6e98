"""An environment's signals and period reach the server, and the command's options reach it."""

import gymnasium
import pytest

from bridge_client.cli import main
from sims import counter

HERE = "tests.client.adapters.test_declared_signals"


class Named(counter.Counter):
    metadata = {  # noqa: RUF012
        "observation_signals": ["client", "episode", ("time", "s")],
        "action_signals": "choice",
        "period_s": 0.5,
    }

    def reset(self, *, seed=None, options=None):
        info = {"given": repr(options)}
        for value in (options or {}).values():
            if isinstance(value, list):
                value.clear()
        return super().reset(seed=seed)[0], info


def limited():
    return gymnasium.wrappers.TimeLimit(Named(), 99)


def stacked():
    return gymnasium.wrappers.FrameStackObservation(Named(), 2)


@pytest.mark.parametrize(
    ("form", "observed"),
    [("limited", ["client", "episode", "time"]), ("stacked", [])],
)
def test_the_metadata_holds_unless_a_wrapper_changes_the_space(server, form, observed):
    assert main(["gym", f"{HERE}:{form}", "--address", server.address, "--episodes", "1"]) == 0
    declaration = server.hub.declaration
    names = [[s.name for s in own.leaves[0].signals] for own in declaration.layouts("default")]
    assert (names, declaration.period_s) == ([observed, ["choice"]], 0.5)


def test_an_option_fills_in_what_the_server_leaves_out(server, caplog):
    server.attach(options={"level": 2})
    words = ["--option", "level=1", "--option", "goal=[1, 2e-1]", "--episodes", "2"]
    assert main(["gym", f"{HERE}:Named", "--address", server.address, *words]) == 0
    given = [rows[0].info["given"] for rows in server.lanes.values()]
    assert given == ["{'level': 2, 'goal': [1, 0.2]}"] * 2
    assert caplog.text.count("--option level has no effect, since the server gives 2") == 1
