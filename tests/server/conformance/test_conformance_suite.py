"""The conformance suite passes the Python client, and names the slip of a faulty one."""

import re
import sys

import pytest

from bridge_client.wire import messages
from bridge_server.conformance import plays
from bridge_server.conformance.__main__ import main
from bridge_server.conformance.harness import run_scenario
from bridge_server.conformance.scenarios import SCENARIOS
from tests.support.processes import PATIENCE_S, ROOT, run

PYTHON_CLIENT = [sys.executable, str(ROOT / "sims/conformance.py")]
SLIPS = [
    ("speaks 1.0", "episodes", "expected 1.1 or a later minor version, got 1.0"),
    ("counts from 0", "episodes", r"expected Discrete\(3, start=1\), got Discrete\(3\)"),
    ("packs big-endian", "episodes", "little-endian FLOAT32"),
    ("sums its rewards", "episodes", "k=0, t=2: the reward"),
    ("always terminates", "episodes", "expected TRUNCATED, got TERMINATED"),
    ("sends no end", "episodes", "Is an End missing"),
    ("redials after the run", "episodes", "dialled again after the stream ended with OK"),
    ("keeps the size limit", "seed-and-options", "4 MiB"),
    ("ignores new options", "seed-and-options", '"level": expected 2, got 1'),
    ("changes its id", "cut-link", "client_id has changed"),
    ("numbers a repeat anew", "cut-link", "unanswered Step 2 again, unchanged"),
    ("ignores a lost session", "lost-session", "lane 0, which is not open"),
    ("forgets continued", "lost-session", "needs Start.continued"),
    ("hides a refusal", "refused-step", "never showed Reply.refusal"),
    ("hides the details", "refused-hello", "never showed the details"),
    ("redials after a refusal", "wrong-token", "dialled again after UNAUTHENTICATED"),
    ("sends no token", "token", "authorization"),
    ("ignores a redirect", "redirect", "a server that had redirected it"),
    ("stays redirected", "redirect", "begin again at the first address"),
    ("knows no offers", "driven", "has no Grant"),
]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_python_client_conforms(name):
    verdict = run_scenario(SCENARIOS[name](), PYTHON_CLIENT, PATIENCE_S)
    assert verdict.outcome == "passed", verdict


def test_the_python_client_refuses_a_server_of_protocol_1_0(monkeypatch):
    monkeypatch.setattr(
        "bridge_server.conformance.base_scenario.VERSION", messages.Version(major=1)
    )
    verdict = run_scenario(SCENARIOS["episodes"](), PYTHON_CLIENT, PATIENCE_S)
    assert "speaks protocol 1.0, and this client 1.2" in verdict.output


@pytest.mark.parametrize(("slip", "name", "said"), SLIPS)
def test_a_slip_is_named(slip, name, said):
    command = [sys.executable, str(ROOT / "tests/server/conformance/faulty_client.py"), slip]
    verdict = run_scenario(SCENARIOS[name](), command, PATIENCE_S)
    assert verdict.outcome == "failed"
    assert re.search(said, verdict.reason), verdict


def clear(field):
    return lambda step: step.ClearField(field)


def clear_in_rows(field):
    return lambda step: [rows.ClearField(field) for rows in step.rows]


def clear_evaluation(step):
    for start in step.starts:
        start.evaluation = False


def clear_samples(step):
    for rows in step.rows:
        rows.samples = bytes(len(rows.samples))


def clear_part(step):
    for rows in step.rows:
        rows.observations[-1] = bytes(len(rows.observations[-1]))


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("spaces", clear_part, 'the part "wide"'),
        ("masks", clear_in_rows("masks"), "the mask: expected"),
        ("agents", clear("states"), "expected the state"),
        ("evaluation", clear_evaluation, "Start.evaluation"),
        ("logged", clear_in_rows("actions"), "action: expected 1 columns"),
        ("deadline", clear("applied"), "the action that was applied"),
        ("local", clear_samples, "training explores"),
    ],
)
def test_a_step_that_lacks_something_is_caught(name, damage, said):
    class Damaged(SCENARIOS[name]):
        def exchange(self, step: messages.Step):
            damage(step)
            return super().exchange(step)

    verdict = run_scenario(Damaged(), PYTHON_CLIENT, PATIENCE_S)
    assert verdict.outcome == "failed"
    assert said in verdict.reason, verdict


@pytest.mark.parametrize(
    ("damage", "outcome", "said"),
    [
        (clear("period_s"), "failed", "Hello.period_s: expected 0.25"),
        (
            lambda hello: hello.roles[0].action_space.ClearField("signals"),
            "failed",
            '"choice"; got',
        ),
        (lambda hello: setattr(hello.version, "minor", 1), "skipped", "the client speaks 1.1"),
    ],
)
def test_a_hello_that_lacks_signals_does_not_pass(damage, outcome, said):
    class Damaged(SCENARIOS["signals"]):
        def greet(self, hello, port_index):
            damage(hello)
            return super().greet(hello, port_index)

    verdict = run_scenario(Damaged(), PYTHON_CLIENT, PATIENCE_S)
    assert (verdict.outcome, said in verdict.reason) == (outcome, True), verdict


def test_the_command_reports_each_scenario_and_loads_neither_ray_nor_torch():
    only = "--only", "batch,masks,episodes", "--skip", "episodes"
    client = f'test "$BRIDGE_PLAY" = masks && exit 77; exec {" ".join(PYTHON_CLIENT)}'
    suite = sys.executable, "-X", "importtime", "-m", "bridge_server.conformance"
    output = run(*suite, *only, "--", "sh", "-c", client)
    assert not re.search(r"\| +(ray|torch)$", output, re.M)
    assert [line for line in output.splitlines() if not line.startswith("import time")] == [
        "passed   batch",
        'skipped  masks: the client does not know the play "masks"',
        "1 passed, 0 failed, 1 skipped",
    ]


@pytest.mark.parametrize(
    ("script", "timeout_s", "said"),
    [
        ("echo no luck; exit 3", 60, "exited with 3, and the server was waiting for a Hello"),
        ("echo no luck; exit 3", 60, "| no luck"),
        ("true", 60, "exited with 0, and the server was waiting"),
        ("exit 77", 60, "0 passed, 0 failed, 1 skipped"),
        ("sleep 60", 0.1, "waited 0.1 s in vain for a Hello"),
    ],
)
def test_a_client_that_never_plays_does_not_pass(script, timeout_s, said, capsys):
    assert main(["--only", "episodes", f"--timeout={timeout_s}", "--", "sh", "-c", script]) == 1
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "command is missing"),
        (["--only", "cutlink", "true"], 'Did you mean "cut-link"?'),
        (["--timeout", "nan", "true"], "expected seconds above 0"),
        (["./absent"], 'cannot run "./absent"'),
    ],
)
def test_a_wrong_call_is_explained(words, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert said in capsys.readouterr().err


def test_the_manual_names_every_scenario_and_play():
    manual = (ROOT / "docs/conformance.md").read_text()
    names = [play.name for play in vars(plays).values() if isinstance(play, plays.Play)]
    assert [name for name in [*SCENARIOS, *names] if f"`{name}`" not in manual] == []
