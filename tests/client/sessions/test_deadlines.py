"""Real time: a late action gives way to a fallback, and the server hears what was applied."""

import contextlib
import json
import types

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import InvalidData, ServerStopped, ServerUnavailable
from bridge_client.cli import main
from bridge_client.sessions import fallback
from bridge_client.wire import messages
from tests.support.policies import connect_local
from tests.support.processes import wait_until
from tests.support.wire import (
    CHOICE,
    PATIENCE_S,
    VECTOR,
    ZEROS,
    Server,
    connect_counter,
    counter_episodes,
    in_thread,
    play_counter,
)

ACT, FALLBACK = messages.ACT, messages.FALLBACK
FORCE = spaces.Box(np.float32([-1, 300]), np.float32([1, 500]))
AMPLE = {"action_deadline_s": PATIENCE_S}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The one that limits the repeats of an action. It stands until a test moves it."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(fallback, "time", clock)
    return clock


def hurry(client, deadline_s=1e-9):
    """A test decides which calls miss by moving the deadline, and not by timing."""
    client._session._fallback.deadline_s = deadline_s


def stall(server, client):
    server.pause()
    hurry(client, 0.001)


def recover(server, client):
    server.resume()
    hurry(client, PATIENCE_S)


def test_with_time_enough_nothing_is_missed(server):
    with connect_counter(server, **AMPLE) as client:
        play_counter(client, 12)
        server.wait_for(lambda: len(server.ended) == 12)
    assert len(counter_episodes(server)) == 12
    assert client.summary()["deadline_misses"] == server.misses == 0


def test_the_last_action_is_held_and_the_server_learns_what_was_applied(server):
    with server.connect(action_space=FORCE, **AMPLE) as client:
        episode = client.start_episode()
        first = episode.act(ZEROS)
        held = first.tolist()
        first[:] = 0  # The simulator may do as it likes with its action.
        stall(server, client)
        assert [episode.act([step] * 4, 1.0).tolist() for step in (1, 2, 3)] == [held] * 3
        recover(server, client)
        fresh = episode.act([4] * 4, 1.0).tolist()
        episode.end(ZEROS, 1.0, terminated=True)
        server.wait_for(lambda: server.ended)
    assert [row.kind for row in server.rows[:5]] == [ACT, ACT, FALLBACK, FALLBACK, ACT]
    assert [row.action.tolist() for row in server.rows[:5]] == [held] * 4 + [fresh]
    assert client.summary()["deadline_misses"] == server.misses == 3
    assert (server.ended[0].total_reward, server.ended[0].whole) == (5, True)


def test_stalls_across_episode_ends_leave_every_transition_right(server):
    calls = []

    def each_step():
        calls.append(None)
        (stall if len(calls) % 13 < 8 else recover)(server, client)

    with connect_counter(server, **AMPLE, fallback_action=3) as client:
        play_counter(client, 20, each_step=each_step)
        server.resume()
        server.wait_for(lambda: len(server.ended) == 20)
    assert len(counter_episodes(server, [ACT, FALLBACK])) == 20
    missed = sum(call % 13 < 8 for call in range(1, len(calls) + 1))
    assert client.summary()["deadline_misses"] == server.misses == missed


MIXED = spaces.Dict(push=FORCE, gear=spaces.Discrete(3, start=1), arms=spaces.MultiDiscrete([2, 3]))
NAMED = {"push": [0.5, 400], "gear": 3, "arms": [1, 1]}
MASK = {"gear": [0, 1, 0], "arms": ([0, 1], [0, 0, 1])}


@pytest.mark.parametrize(
    ("named", "mask", "expected"),
    [
        (None, None, {"push": [0, 300], "gear": 1, "arms": [0, 0]}),
        (NAMED, None, NAMED),
        (NAMED, MASK, {"push": [0.5, 400], "gear": 2, "arms": [1, 2]}),
    ],
    ids=["nearest to zero", "named", "masked"],
)
def test_a_miss_on_the_first_step_is_legal(server, named, mask, expected):
    with server.connect(action_space=MIXED, **AMPLE, fallback_action=named) as client:
        stall(server, client)
        action = client.start_episode().act(ZEROS, mask=mask)
        server.resume()
        server.wait_for(lambda: server.misses)
    for seen in (action, server.rows[0].action):
        assert {key: np.asarray(value).tolist() for key, value in seen.items()} == expected


def test_each_role_has_its_own_fallback(server):
    roles = {"pilot": (VECTOR, CHOICE), "engine": (VECTOR, FORCE)}
    with server.connect(roles=roles, **AMPLE, fallback_action={"engine": [1, 500]}) as client:
        episode = client.start_episode()
        for agent, role in {"ann": "pilot", 7: "engine", "bob": "pilot"}.items():
            episode.join(agent, role)
        everyone = dict.fromkeys(["ann", 7, "bob"], ZEROS)
        episode.log_action(everyone, {"ann": 2, 7: [0, 400], "bob": 1})
        stall(server, client)
        late = episode.act(everyone)
        assert (late["ann"], late[7].tolist(), late["bob"]) == (2, [1, 500], 1)
        episode.act({"ann": ZEROS}, {"bob": 2.0})
        episode.end(reward={"bob": 1.0}, terminated=True)
        server.resume()
        server.wait_for(lambda: server.ended)
    assert client.summary()["deadline_misses"] == server.misses == 4
    assert server.ended[0].total_reward == client.summary()["return_mean"] == 3


def test_play_goes_on_with_a_dead_server_and_joins_the_next(server, clock):
    with server.connect(**AMPLE, fallback_action=2) as client:
        episode = client.start_episode()
        episode.act(ZEROS)
        server.listener.close(finished=False)
        hurry(client, 0.001)
        assert [episode.act(ZEROS) for clock.now in range(5)] == [2] * 5
        with client.start_episode() as other:
            other.log_action(ZEROS, 1)
            other.end(ZEROS, terminated=True)
        with Server(server.address) as new:
            hurry(client, PATIENCE_S)
            assert episode.act([1, 2, 3, 4]) == new.rows[-1].action
            episode.end(ZEROS, terminated=True)
            new.wait_for(lambda: new.ended)
    assert [episode.whole for episode in new.ended] == [False]
    assert client.summary()["deadline_misses"] == 5


@pytest.mark.parametrize("is_dead", [True, False], ids=["dead", "frozen"])
def test_the_last_action_is_repeated_for_a_second_at_most(server, clock, is_dead):
    with server.connect(**AMPLE) as client, contextlib.ExitStack() as stack:
        episode = client.start_episode()
        episode.act([0] * 4)
        stall(server, client)
        episode.act([1] * 4)
        clock.now = 5.0
        recover(server, client)
        last = episode.act([2] * 4)  # An answer in time starts the second anew.

        stall(server, client)
        if is_dead:
            server.listener.close(finished=False)
        for clock.now in (10.0, 10.99):
            assert episode.act([3] * 4) == last
        for clock.now in (11.0, 11.01):
            with pytest.raises(ServerUnavailable, match=r"for 1 s.*fallback_action"):
                episode.act([4] * 4)

        if is_dead:
            server = stack.enter_context(Server(server.address))
        recover(server, client)
        episode.act([8] * 4)
        episode.end([9] * 4, terminated=True)
        server.wait_for(lambda: server.rows and server.rows[-1].kind == messages.TERMINATED)
    # No step leads across the gap, in which the simulator did what it liked.
    assert [row.observation[0] for row in list(server.lanes.values())[-1]] == [8, 9]
    assert not any(episode.whole for episode in server.ended)


def test_a_backlog_that_grows_too_large_is_dropped_with_no_wrong_transition(
    server, monkeypatch, caplog
):
    monkeypatch.setattr("bridge_client.sessions.uploader._FULL_BYTES", 2000)
    with server.connect(**AMPLE) as client:
        episode = client.start_episode()
        episode.act([0] * 4)
        stall(server, client)
        episode.act([1] * 4)
        server.wait_for_messages(3)
        hurry(client)
        for step in range(2, 200):
            episode.act([step] * 4)
            assert client._session._uploader._bytes < 5000
        recover(server, client)
        episode.act([200] * 4)
        episode.end([201] * 4, terminated=True)
        server.wait_for(lambda: len(server.ended) == 2)
    lanes = [[row.observation[0] for row in rows] for rows in server.lanes.values()]
    assert lanes == [[0, 1], [200, 201]]
    assert not any(episode.whole for episode in server.ended)
    assert caplog.text.count("is not keeping up") == 1


def test_a_local_client_with_a_deadline_is_never_held_back(server):
    with connect_local(server, upload_rows=4, **AMPLE) as client:
        server.pause()
        play_counter(client, 20)
        server.resume()
        server.wait_for(lambda: len(server.ended) == 20)
        assert len(counter_episodes(server, [messages.SAMPLED])) == 20
        server.listener.close(finished=False)
        play_counter(client, 20)
    assert client.summary()["deadline_misses"] == 0


def test_local_inference_that_takes_too_long_is_a_miss(server):
    with connect_local(server, **AMPLE, fallback_action=4) as client:
        hurry(client)
        assert client.start_episode().act([0, 0, 0]) == 4
        server.wait_for(lambda: server.rows)
    assert (server.rows[0].kind, server.rows[0].action) == (FALLBACK, 4)
    assert client.summary()["deadline_misses"] == server.misses == 1


def test_connect_waits_until_the_server_can_act(server):
    server.pause()
    connecting = in_thread(server.connect, **AMPLE)
    server.wait_for_messages(1)
    assert not connecting.done()
    server.resume()
    connecting.result(PATIENCE_S).close()


@pytest.mark.parametrize(("finished", "error"), [(True, ServerStopped), (False, ServerUnavailable)])
def test_the_end_of_the_server_reaches_the_simulator(server, finished, error):
    client = connect_counter(server, action_deadline_s=0.01, fallback_action=3, timeout_s=0)
    playing = in_thread(play_counter, client, 10**9)
    server.wait_for_messages(3)
    server.listener.close(finished=finished)
    assert isinstance(playing.exception(PATIENCE_S), error)
    client.close()
    wait_until(lambda: not client._session._uploader._thread.is_alive(), "the uploader's end")


ROLES = {"roles": {"pilot": (VECTOR, CHOICE)}, **AMPLE}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_deadline_s": 0}, "action_deadline_s: expected seconds above 0"),
        ({"action_deadline_s": float("nan")}, "action_deadline_s: expected seconds above 0"),
        ({"action_deadline_s": "20ms"}, "action_deadline_s: expected seconds above 0"),
        ({"fallback_action": 0}, "Give action_deadline_s"),
        ({**AMPLE, "fallback_action": 3}, r"fallback_action: expected a value of Discrete\(3\)"),
        ({**AMPLE, "action_space": FORCE, "fallback_action": [0, 0]}, r"fallback_action\[1\]"),
        ({**ROLES, "fallback_action": 0}, "expected a mapping by role"),
        ({**ROLES, "fallback_action": {"pilots": 0}}, 'Did you mean "pilot"'),
    ],
)
def test_wrong_arguments(server, options, message):
    with pytest.raises(InvalidData, match=message):
        server.connect(**options)


def test_the_command_applies_its_fallback_and_counts(server, capsys):
    words = ["sims.counter:Counter", "--address", server.address, "--episodes", "3", "--json"]
    assert main(["gym", *words, "--action-deadline", "1e-9", "--fallback-action", "2"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["deadline_misses"] == summary["steps"] == 13
    assert summary["return_mean"] == (0 + 28 + 6 + 13 * 2 / 8) / 3


def test_a_long_backlog_goes_in_steps_within_the_limit_on_ticks(server):
    with server.connect(**AMPLE, fallback_action=CHOICE.start) as client:
        episode = client.start_episode()
        episode.act(ZEROS)
        stall(server, client)
        episode.act(ZEROS)
        hurry(client)
        for _ in range(2500):
            episode.act(ZEROS)
        recover(server, client)
        episode.act(ZEROS)
    assert len(server.rows) == 2503
