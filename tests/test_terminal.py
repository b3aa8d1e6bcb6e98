"""A client's text stays text in the terminal."""

import logging
import sys

import pytest

from bridge_server.cli.terminal import Terminal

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
    "simulators": [{"name": TEXT, "steps": 9, "open_episodes": 1, "idle_s": 8, "last_error": TEXT}],
    "notes": [TEXT],
}


@pytest.mark.parametrize(("is_terminal", "copies"), [(False, 3), (True, 5)])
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
