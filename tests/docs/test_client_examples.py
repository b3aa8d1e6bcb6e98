"""The examples of the client's pages run, until the server finishes."""

import re

import gymnasium
import pytest

from bridge_client import ServerStopped
from bridge_client.wire.declaration import Declaration
from tests.support.processes import ROOT
from tests.support.wire import PATIENCE_S, Server, in_thread


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


ONE, MANY, SEVERAL = examples("client.md")
(DEADLINE,) = examples("real-time.md")
(SIGNALS,) = examples("signals.md")
(MIGRATED,) = examples("migrating.md")


@pytest.mark.parametrize(
    ("example", "episodes"),
    [(ONE, 10), (MANY, 10), (SEVERAL, 10), (DEADLINE, 1), (SIGNALS, 10)],
    ids=["one", "many", "several", "deadline", "signals"],
)
def test_an_example_plays_whole_episodes(server, example, episodes, monkeypatch):
    monkeypatch.setenv("BRIDGE_ADDRESS", server.address)
    running = in_thread(exec, example, {})
    server.wait_for(lambda: len(server.ended) >= episodes or running.done())
    server.listener.close(finished=True)
    running.result(PATIENCE_S)
    assert [e.whole and e.steps > 0 for e in server.ended[:episodes]] == [True] * episodes


def test_the_migrated_script_plays_whole_episodes():
    env, names = gymnasium.make("CartPole-v1"), {}
    with Server(spaces=Declaration.single(env.observation_space, env.action_space)) as server:
        running = in_thread(exec, MIGRATED.replace("localhost:9900", server.address), names)
        server.wait_for(lambda: len(server.ended) >= 10 or running.done())
        server.listener.close(finished=True)
        assert isinstance(running.exception(PATIENCE_S), ServerStopped)
    names["client"].close()
    assert [e.whole and e.total_reward == e.steps > 0 for e in server.ended[:10]] == [True] * 10
