"""One agent: what reaches the consumer, and in how many messages."""

import numpy as np
import pytest

import bridge_client
from bridge_client import BridgeError, InvalidData
from bridge_client.wire import messages
from sims import counter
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


def test_a_step_is_one_round_trip_across_episode_boundaries(server, ends_wait):
    with connect_counter(server) as client:
        play_counter(client, 30)
        assert server.hub.steps_received == sum(map(counter.length, range(30)))
    server.wait_for(lambda: len(server.ended) == 30)
    assert counter_episodes(server) == [(0, episode) for episode in range(30)]
    summary = client.summary()
    assert (summary["episodes"], summary["steps"]) == (30, server.steps)
    assert summary["return_mean"] == np.mean([episode.total_reward for episode in server.ended])


def test_interleaved_episodes_of_three_clients_stay_whole_and_unmixed(server):
    def interleave(number, count):
        rng = np.random.default_rng(number)
        with connect_counter(server) as client:
            playing = {client.start_episode(): (index, 0, 0.0) for index in range(count)}
            while playing:
                chosen = [episode for episode in playing if rng.random() < 0.4]
                chosen = [chosen[place] for place in rng.permutation(len(chosen))]
                observations = [[number, *playing[episode][:2]] for episode in chosen]
                actions = client.act(chosen, observations, [playing[e][2] for e in chosen])
                for episode, action in zip(chosen, actions, strict=True):
                    index, step, _ = playing[episode]
                    reward = counter.reward(step, action)
                    playing[episode] = (index, step + 1, reward)
                    if step + 1 == counter.length(index):
                        last = [number, index, step + 1]
                        episode.end(last, reward, terminated=counter.terminates(index))
                        del playing[episode]

    counts = [200, 20, 3]
    for future in [in_thread(interleave, *each) for each in enumerate(counts)]:
        future.result(PATIENCE_S)
    server.wait_for(lambda: len(server.ended) == sum(counts))
    expected = [(number, index) for number, count in enumerate(counts) for index in range(count)]
    assert counter_episodes(server) == expected


def test_threads_may_share_a_client(server):
    with connect_counter(server) as client:
        for future in [in_thread(play_counter, client, 8, number) for number in range(3)]:
            future.result(PATIENCE_S)
    server.wait_for(lambda: len(server.ended) == 24)
    assert len(counter_episodes(server)) == 24


def test_an_end_that_no_step_follows_still_arrives(server):
    with server.connect() as client:
        episode = client.start_episode()
        episode.act(ZEROS, 99.0, info={"at": np.arange(2)})
        episode.end([1, 2, 3, 4], 0.1, terminated=False, info={"why": None}, stats={"hits": 2})
        server.wait_for(lambda: server.ended)
    first, last = server.rows
    assert (first.info, last.info) == ({"at": [0, 1]}, {"why": None})
    assert (last.kind, last.observation.tolist()) == (messages.TRUNCATED, [1, 2, 3, 4])
    (ended,) = server.ended
    # The first reward follows no action, and 0.1 is not a float32.
    assert (ended.total_reward, ended.stats, ended.whole) == (0.1, {"hits": 2}, True)


def test_an_episode_left_without_an_end_is_abandoned(server):
    with server.connect() as client:
        with client.start_episode() as episode:
            episode.act(ZEROS)
        client.start_episode(train=False).act(ZEROS)
    server.wait_for(lambda: len(server.ended) == 2)
    assert [(e.whole, e.train) for e in server.ended] == [(False, True), (False, False)]
    assert len(server.dropped) == 2
    assert client.summary()["episodes"] == 0


def test_calls_out_of_order_are_refused_and_make_no_transition(server):
    with server.connect() as client, server.connect() as other:
        episode, foreign = client.start_episode(), other.start_episode()
        wrong_calls = {
            "twice": lambda: client.act([episode, episode], [ZEROS, ZEROS]),
            "this client started": lambda: client.act([foreign], [ZEROS]),
            "a sequence of episodes": lambda: client.act(episode, ZEROS),
            "observations: expected a sequence of 1": lambda: client.act([episode], ZEROS),
            "rewards: expected a sequence": lambda: client.act([episode], [ZEROS], np.array(1.0)),
            "join.. is for several agents": lambda: episode.join("a"),
            "leave.. is for several": lambda: episode.leave("a", ZEROS, terminated=True),
            "observation: expected numbers": lambda: episode.end(terminated=True),
            "terminated: expected True or": lambda: episode.end(ZEROS, terminated="no"),
            r'stats\["x"\]': lambda: episode.end(ZEROS, terminated=True, stats={"x": np.nan}),
            "no state_space": lambda: episode.act(ZEROS, state=ZEROS),
            "info: expected JSON": lambda: episode.act(ZEROS, info={"x": object()}),
        }
        for message, call in wrong_calls.items():
            with pytest.raises(InvalidData, match=message):
                call()
        episode.act(ZEROS)
        episode.end(ZEROS, 1.0, terminated=True)
        for late in (lambda: episode.act(ZEROS), lambda: episode.end(ZEROS, terminated=True)):
            with pytest.raises(InvalidData, match="This episode has ended"):
                late()
        client.start_episode().end(ZEROS, 5.0, terminated=True)
        unfinished = client.start_episode()
    for closed in (
        client.start_episode,
        lambda: unfinished.act(ZEROS),
        lambda: unfinished.end(ZEROS, terminated=True),
    ):
        with pytest.raises(BridgeError, match="The client is closed"):
            closed()
    server.wait_for(lambda: len(server.ended) == 2)
    assert [(e.steps, e.total_reward) for e in server.ended] == [(1, 1.0), (0, 0.0)]


def test_the_caller_may_reuse_its_buffer_and_change_its_action(server, ends_wait):
    buffer = np.ones(4, np.float32)
    with server.connect(VECTOR, VECTOR) as client:
        episode = client.start_episode()
        episode.act(buffer)[:] = 0
        episode.end(buffer, terminated=True)
        buffer[:] = 7
    server.wait_for(lambda: server.ended)
    assert server.rows[1].observation.tolist() == [1, 1, 1, 1]


def seeds_of(server, **options):
    with server.connect(**options) as client:
        return [client.start_episode().seed for _ in range(3)]


def test_seeds_come_from_the_client_or_else_the_run(server):
    assert seeds_of(server) == [None] * 3
    server.attach(seed=[5])
    first, second = seeds_of(server), seeds_of(server)
    assert first == [first[0], first[0] + 1, first[0] + 2]
    assert not set(first) & set(second)
    assert seeds_of(server, seed=0) == [0, 1, 2]
    with Server(attach=False) as again:
        again.attach(seed=[5])
        assert seeds_of(again) == first


def test_changed_options_reach_the_episodes_that_start_afterwards(server):
    server.attach(options={"level": 1})
    with server.connect() as client:
        episode = client.start_episode()
        client.start_episode().options["level"] = "spoilt"
        for options in ({"level": [2, "b"]}, {}):
            server.hub.set_options(options)
            episode.act(ZEROS)
            assert (episode.options, client.start_episode().options) == ({"level": 1}, options)


SINGLE = {"observation_space": VECTOR, "action_space": CHOICE}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs observation_space and action_space"),
        ({**SINGLE, "roles": {"a": (VECTOR, CHOICE)}}, "not both"),
        ({"roles": {"a": VECTOR}}, "roles: expected"),
        ({**SINGLE, "action_space": 3}, "action_space: int is not supported"),
        ({**SINGLE, "seed": -1}, "seed: expected a whole number"),
        ({**SINGLE, "timeout_s": float("nan")}, "timeout_s: expected seconds"),
        ({**SINGLE, "timeout_s": "5"}, "timeout_s: expected seconds"),
        ({**SINGLE, "address": "http://127.0.0.1:1"}, "address: expected HOST:PORT"),
        ({**SINGLE, "address": "127.0.0.1:70000"}, "address: expected HOST:PORT"),
        ({**SINGLE, "token": "two\nlines"}, "token: expected one line"),
        ({**SINGLE, "token": b"bytes"}, "token: expected one line"),
        ({**SINGLE, "tls_ca": "absent.pem"}, "tls_ca: cannot read absent.pem"),
        ({**SINGLE, "tls_cert": "client.pem"}, "give both or neither"),
    ],
)
def test_a_wrong_connect_names_the_argument(server, arguments, message):
    with pytest.raises(InvalidData, match=message):
        bridge_client.connect(**{"address": server.address, **arguments})
