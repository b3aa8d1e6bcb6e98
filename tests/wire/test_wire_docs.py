"""The examples of docs/client.md run, until the server finishes."""

import re

import pytest

from tests.processes import ROOT
from tests.wire.support import PATIENCE_S, in_thread

TEXT = (ROOT / "docs" / "client.md").read_text()
ONE, MANY, SEVERAL = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


@pytest.mark.parametrize("example", [ONE, MANY, SEVERAL], ids=["one", "many", "several"])
def test_an_example_plays_whole_episodes(server, example, monkeypatch):
    monkeypatch.setenv("BRIDGE_ADDRESS", server.address)
    running = in_thread(exec, example, {})
    server.wait_for(lambda: len(server.ended) >= 10 or running.done())
    server.listener.close(finished=True)
    running.result(PATIENCE_S)
    assert [episode.whole and episode.steps > 0 for episode in server.ended[:10]] == [True] * 10
