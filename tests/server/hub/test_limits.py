"""Each limit: up to it things work, and past it the refusal names both sizes."""

import grpc
import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import InvalidData
from tests.support.wire import (
    CHOICE,
    PATIENCE_S,
    VECTOR,
    ZEROS,
    RawClient,
    Server,
    in_thread,
    opening,
)

MEBIBYTE = spaces.Box(0, 255, (2**20,), np.uint8)


def test_a_batch_of_16_mib_works_and_one_over_the_limit_is_refused(server):
    observation = np.random.default_rng(0).integers(256, size=2**20, dtype=np.uint8)
    with server.connect(MEBIBYTE) as client:
        episodes = [client.start_episode() for _ in range(64)]
        with pytest.raises(InvalidData, match=r"takes 67,1\d\d,\d+ bytes.* is 67,108,864\."):
            client.act(episodes, [observation] * 64)
        assert len(client.act(episodes[:16], [observation] * 16)) == 16
    assert [np.array_equal(row.observation, observation) for row in server.rows] == [True] * 16


def test_a_reply_may_pass_the_default_limit_of_grpc(server):
    with server.connect(action_space=spaces.MultiBinary(5 * 2**20)) as client:
        assert np.array_equal(client.start_episode().act(ZEROS), server.rows[0].action)


def test_the_server_refuses_a_large_message_itself():
    with Server(limits={"message_bytes": 1000}) as server, RawClient(server.address) as raw:
        raw.greet()
        with pytest.raises(grpc.RpcError, match=r"20\d\d vs. 1000") as caught:
            raw.step(**opening(1, infos=[" " * 2000]))
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_ends_that_are_too_large_together_travel_apart(ends_wait):
    with Server(limits={"message_bytes": 1000}) as server:
        with server.connect() as client:
            episodes = [client.start_episode() for _ in range(5)]
            client.act(episodes, [ZEROS] * 5)
            with pytest.raises(InvalidData, match="the limit for one message is 1,000"):
                episodes[0].end(ZEROS, terminated=True, info={"text": "x" * 1000})
            for index, episode in enumerate(episodes):
                if index == 2:
                    episode.act(ZEROS)
                episode.end(ZEROS, 1.0, terminated=True, info={"text": "x" * 600})
        server.wait_for(lambda: len(server.ended) == 5)
        assert [(e.whole, e.total_reward) for e in server.ended] == [(True, 1.0)] * 5


def nested(levels):
    return spaces.Dict(a=nested(levels - 1)) if levels else CHOICE


@pytest.mark.parametrize(
    ("build", "limit", "name"),
    [(nested, 16, "depth"), (lambda leaves: spaces.Tuple([CHOICE] * leaves), 256, "leaves")],
)
def test_the_limits_of_a_space(server, build, limit, name):
    refusal = f"reaches {limit + 1} .*the limit is {limit}.*--max-space-{name}"
    with pytest.raises(InvalidData, match=refusal):
        server.connect(build(limit + 1))
    with Server(limits={f"space_{name}": limit + 1}) as raised:
        for each, space in ((server, build(limit)), (raised, build(limit + 1))):
            with each.connect(space) as client:
                client.start_episode().act(value := space.sample())
            assert each.rows[0].observation == value


def test_the_spaces_of_a_hello_share_the_limit_on_size():
    roles = {f"role {index}": (MEBIBYTE, CHOICE) for index in range(3)}
    with (
        Server(limits={"message_bytes": 2 * 2**20}) as server,
        pytest.raises(InvalidData, match=r"role 2.* reaches 3,145,728 bytes"),
    ):
        server.connect(roles=roles)


def test_the_limit_on_open_episodes(server):
    with server.connect(CHOICE) as client:
        episodes = [client.start_episode() for _ in range(4096)]
        with pytest.raises(InvalidData, match="open episode 4,097, and the limit is 4,096"):
            client.start_episode()
        assert len(client.act(episodes, [0] * 4096)) == 4096
        episodes[0].end(0, terminated=True)
        assert client.start_episode().act(0) in CHOICE


def test_the_server_holds_the_limits_on_episodes_and_lanes_itself():
    with Server(limits={"open_episodes": 1}) as server, RawClient(server.address) as raw:
        raw.greet()
        raw.step(**opening(1))
        assert "2 open episodes, and the limit is 1" in raw.step(**opening(2)).refusal
    with (
        Server(limits={"open_episodes": 1}) as server,
        server.connect(roles={"ant": (VECTOR, CHOICE)}) as client,
    ):
        episode = client.start_episode()
        for agent in range(65):
            episode.join(agent)
        with pytest.raises(InvalidData, match="65 open lanes, and the limit is 64"):
            episode.act(dict.fromkeys(range(65), ZEROS))
        assert len(episode.act(dict.fromkeys(range(64), ZEROS))) == 64


def test_the_limit_on_clients_and_an_absent_one_gives_way():
    with Server(limits={"clients": 2}) as server, server.connect():
        with RawClient(server.address) as raw:
            raw.greet()
            raw.step(**opening(1))
            with pytest.raises(InvalidData, match=r"client 3, and the limit is 2.*--max-clients"):
                server.connect()
        server.wait_for(lambda: server.suspended)
        with server.connect() as client:
            assert client.start_episode().act(ZEROS) in CHOICE


def test_limits_may_be_raised_past_32_bits():
    limits = {"message_bytes": 2**40, "open_episodes": 2**40}
    with Server(limits=limits) as server, server.connect() as client:
        assert client.start_episode().act(ZEROS) in CHOICE


def test_a_client_that_asks_for_nothing_cannot_outrun_the_consumer(server):
    server.pause()
    with RawClient(server.address) as raw:
        raw.greet()
        raw.step(**opening(1, kind="TERMINATED"), ends=[{"episode": 1}])
        second = in_thread(raw.step, **opening(2, kind="TERMINATED"), ends=[{"episode": 2}])
        server.wait_for_messages(2)
        (connected,) = server.hub.clients.values()
        assert connected.deliver is not None
        server.resume()
        assert second.result(PATIENCE_S).sequence == 2
