"""A client's text stays text in the terminal."""

import logging
import sys

import pytest

from bridge_server.run.terminal import Terminal

TEXT = "[bold]a\x1b[2Jb\x07\u202e:smile:"
STATUS = {
    "state": "sampling",
    "iteration": 3,
    "env_steps": 12_000,
    "episodes": 40,
    "episode_return_mean": None,
    "clients": 1,
    "elapsed_s": 75.0,
    "steps_per_s": 160.0,
    "stats": {TEXT: 1.0},
    "simulators": [
        {
            "name": TEXT,
            "steps": 9,
            "open_episodes": 1,
            "steps_per_s": 0.0,
            "latency_ms": 0.0,
            "inference_mode": "remote",
            "idle_s": 8,
            "last_error": TEXT,
        }
    ],
    "notes": [TEXT],
    "departed": [{"name": TEXT, "event": "lost", "reason": TEXT, "at": 0.0, "times": 2}],
}


@pytest.mark.parametrize(("is_terminal", "copies"), [(False, 3), (True, 7)])
def test_markup_and_control_characters_have_no_effect(capsys, monkeypatch, is_terminal, copies):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    with Terminal() as terminal:
        logging.getLogger("bridge_server.anywhere").info("%s\nStopped.", TEXT)
        terminal.show_result(STATUS)
        terminal.show_status(STATUS, stopping=False)
    output = capsys.readouterr().out
    assert output.count("[bold]ab") >= copies
    assert "12,000" in output
    assert ":smile:" in output
    assert not [part for part in ("\x1b[2J", "\x07", "\u202e", "\nStopped.") if part in output]


def test_the_view_accounts_for_steps_time_and_lateness(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    fates = {"trained": 9000, "queued": 0, "evaluation": 500, "dropped": {"restart": 2500}}
    client = {"steps_per_s": 49.8, "latency_ms": 1.25, "deadline_misses": 1, "policy_lag": 2}
    status = STATUS | {
        "steps": {"received": 12_000, **fates},
        "time_s": {"simulator": 6.0, "inference": 1.0, "learner": 3.0},
        "deadline_misses": 7,
        "policies": {"hunter": {"return_mean": 1.0}, "prey": {"return_mean": -1.0}},
        "simulators": [STATUS["simulators"][0] | client],
    }
    with Terminal() as terminal:
        terminal.show_status(status, stopping=False)
    output = capsys.readouterr().out
    for line in (
        "12,000 steps received: 9,000 trained, 500 evaluation, 2,500 dropped",
        "dropped steps: 2,500 (restart)",
        "time spent: simulator 60%, inference 10%, learner 30%",
        "7 missed deadlines",
        "mean returns: hunter 1, prey -1",
        "50 steps/s, 1.25 ms, 1 missed deadline, policy lag 2",
    ):
        assert line in output
