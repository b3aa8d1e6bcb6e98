"""Both ways of driving gRPC, and redirects."""

import pytest
from grpc._cython import cygrpc

from bridge_client import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.transport.channel import Endpoint
from bridge_client.transport.stream import DirectStream, PublicStream
from tests.support.processes import free_address
from tests.support.wire import (
    CHOICE,
    PATIENCE_S,
    VECTOR,
    ZEROS,
    Relay,
    Server,
    connect_counter,
    counter_episodes,
    in_thread,
    play_counter,
)


@pytest.fixture(params=[DirectStream, PublicStream])
def way(request, monkeypatch):
    if request.param is PublicStream:
        monkeypatch.delattr(cygrpc, "SegregatedCall")  # As a later gRPC might.
    return request.param


def test_steps_count_once_over_a_link_that_is_cut(server, way):
    with Relay(server.address) as relay, connect_counter(server, via=relay.address) as client:
        assert type(client._session._connection._stream) is way
        play_counter(client, 3, number=0)
        relay.cut()
        play_counter(client, 3, number=1)
    server.wait_for(lambda: len(server.ended) == 6)
    assert len(counter_episodes(server)) == 6


def test_the_token_goes_along_and_a_refusal_comes_back(way):
    with Server(token="sesame") as server, server.connect(token="sesame"):
        with pytest.raises(BridgeError, match="The token is missing or wrong"):
            server.connect(token="barley")
        with pytest.raises(InvalidData, match="Its spaces differ"):
            server.connect(action_space=VECTOR, token="sesame")


@pytest.mark.parametrize("closing", ["client", "server"])
def test_a_wait_ends_when_either_side_closes(server, way, closing):
    server.pause()
    client = server.connect()
    acting = in_thread(client.start_episode().act, ZEROS)
    server.wait_for_messages(1)
    if closing == "server":
        server.listener.close(finished=True)
        assert isinstance(acting.exception(PATIENCE_S), ServerStopped)
    client.close()
    if closing == "client":
        assert str(acting.exception(PATIENCE_S)) == "The client is closed."


def test_after_a_failure_a_redirected_client_asks_the_first_address_again(server):
    with Server() as first, Server() as second:
        server.redirect = lambda _: first.address
        with server.connect() as client:
            episode = client.start_episode()
            assert episode.act(ZEROS) == first.rows[0].action
            server.redirect = lambda _: ":" + second.address.rpartition(":")[2]
            first.listener.close(finished=False)
            assert episode.act(ZEROS) == second.rows[0].action
    assert not server.rows


@pytest.mark.parametrize(
    ("redirect", "expected"), [(":7", "[::1]:7"), ("7", "[::1]:7"), ("localhost:7", "localhost:7")]
)
def test_a_redirect_keeps_the_token_and_by_default_the_host(redirect, expected):
    endpoint = Endpoint.resolve("[::1]:1", "sesame")
    assert endpoint.redirected(redirect) == Endpoint(expected, endpoint.metadata, None)


def test_redirects_that_lead_nowhere_are_named(server):
    nowhere = free_address()
    server.redirect = lambda _: nowhere
    with pytest.raises(ServerUnavailable, match=f"redirects to {nowhere}: nothing listens"):
        server.connect(timeout_s=0)
    server.redirect = lambda _: server.address
    with pytest.raises(BridgeError, match="redirected this client more than 4 times"):
        server.connect(action_space=CHOICE)
