"""Both ways in which the server drives gRPC, and the threads that it spends on calls."""

import contextlib
import queue
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest
from grpc._cython import cygrpc
from gymnasium import spaces

from bridge_client import InvalidData, ServerStopped
from bridge_server import control
from bridge_server.calls import DirectCall, PublicCall
from bridge_server.handler_threads import HandlerThreads
from tests.wire.support import (
    PATIENCE_S,
    VECTOR,
    ZEROS,
    RawClient,
    Relay,
    Server,
    connect_counter,
    counter_episodes,
    in_thread,
    opening,
    play_counter,
    raw_rows,
)

REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


@pytest.fixture(params=[DirectCall, PublicCall], autouse=True)
def way(request, monkeypatch):
    if request.param is PublicCall:
        monkeypatch.delattr(cygrpc, "BatchOperationEvent")  # As a later gRPC might.
    return request.param


def test_steps_of_several_clients_count_once_over_a_link_that_is_cut(server, way):
    def play(number):
        with connect_counter(server, via=relay.address) as client:
            play_counter(client, 3, number)
            together.wait(PATIENCE_S)
            play_counter(client, 3, number + 10)

    def cut():
        assert {type(peer.stream.call) for peer in server.hub.peers.values()} == {way}
        relay.cut()

    together = threading.Barrier(3, cut)
    with Relay(server.address) as relay:
        for played in [in_thread(play, number) for number in range(3)]:
            played.result(PATIENCE_S)
    server.wait_for(lambda: len(server.ended) == 18)
    assert len(counter_episodes(server)) == 18
    gateway = server.listener._gateway
    server.wait_for(lambda: not gateway._conversations and not gateway._absent)


def test_a_hello_waits_for_the_consumer_and_a_refusal_comes_back():
    with Server(attach=False) as server:
        connecting = in_thread(server.connect)
        gateway = server.listener._gateway
        server.wait_for(lambda: any(own.hello for own in list(gateway._conversations)))
        server.attach()
        with connecting.result(PATIENCE_S), pytest.raises(InvalidData, match="Its spaces differ"):
            server.connect(action_space=VECTOR)


def test_the_last_reply_comes_before_the_status(server):
    with RawClient(server.address) as client:
        client.greet()
        assert client.step(last=True).sequence == 1
        assert client.call.code() == grpc.StatusCode.OK


def test_the_end_of_a_run_is_told_in_the_middle_of_a_long_reply(server):
    wide = spaces.Box(0, 1, (2**21,), np.float32)
    server.pause()
    with server.connect(action_space=wide, timeout_s=0) as client:
        episode = client.start_episode()
        acting = in_thread(episode.act, ZEROS)
        server.wait_for_messages(1)
        server.resume()
        server.listener.close(finished=True)
        with contextlib.suppress(ServerStopped):
            assert acting.result(PATIENCE_S).shape == wide.shape
        with pytest.raises(ServerStopped):
            episode.act(ZEROS)


def test_a_fault_of_the_servers_ends_one_call(server, caplog):
    with RawClient(server.address) as first, RawClient(server.address) as second:
        first.greet()
        second.greet()
        second.step(**opening(0))
        server.hub.vet = lambda *_: 1 / 0
        with pytest.raises(grpc.RpcError, match="ZeroDivisionError"):
            first.step(**opening(0))
        server.hub.vet = None
        assert second.step(rows=[raw_rows(0)]).actions
    assert "ZeroDivisionError" in caplog.text


def test_idle_calls_that_need_no_token_keep_nobody_out(monkeypatch):
    monkeypatch.setattr("bridge_server.gateway._OPEN_THREADS", 2)
    silence = queue.SimpleQueue()
    with Server(token="sesame") as server, grpc.insecure_channel(server.address) as channel:
        calls = [channel.stream_stream(REFLECTION)(iter(silence.get, None)) for _ in range(4)]
        server.wait_for(lambda: len(server.listener._gateway._open_threads._waiting) == 2)
        assert control.fetch_status(server.address, token="sesame") == {"state": "starting"}
        with server.connect(token="sesame") as client:
            assert client.start_episode().act(ZEROS) == server.rows[0].action
        for _ in calls:
            silence.put(None)
        assert [call.code() for call in calls] == [grpc.StatusCode.OK] * 4


@pytest.mark.parametrize("way", [None])
def test_handlers_beyond_the_limit_wait_their_turn(way):
    threads, gate = HandlerThreads(most=2), threading.Event()
    blocked = [threads.submit(gate.wait, PATIENCE_S) for _ in range(2)]
    late = threads.submit(gate.is_set)
    gate.set()
    assert all(future.result(PATIENCE_S) for future in [*blocked, late])


@pytest.mark.parametrize("way", [None])
def test_a_server_outlives_the_main_thread_and_an_open_call_does_not_hold_its_exit(way):
    script = f"""
import queue, threading, grpc
from tests.wire.support import Server, ZEROS

def work():
    threading.main_thread().join()
    server, silence = Server(), queue.SimpleQueue()
    global call
    call = grpc.insecure_channel(server.address).stream_stream({REFLECTION!r})(iter(silence.get, 0))
    silence.put(b"")
    next(call)
    with server.connect() as client:
        print(client.start_episode().act(ZEROS) == server.rows[0].action)

threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=PATIENCE_S) == b"True\n"
