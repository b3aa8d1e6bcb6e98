"""Both ways in which the server drives gRPC, and the threads that it spends on calls."""

import contextlib
import itertools
import queue
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest
from grpc._cython import cygrpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from gymnasium import spaces

from bridge_client import InvalidData, ServerStopped
from bridge_server.transport import control
from bridge_server.transport.calls import DirectCall, PublicCall
from tests.support.wire import (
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
    raw_hello,
    raw_rows,
)

STATUS = "/rllib_bridge.v1.Control/GetStatus"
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
        assert {type(connected.stream.call) for connected in server.hub.clients.values()} == {way}
        relay.cut()

    together = threading.Barrier(3, cut)
    with Relay(server.address) as relay:
        for played in [in_thread(play, number) for number in range(3)]:
            played.result(PATIENCE_S)
    server.wait_for(lambda: len(server.ended) == 18)
    assert len(counter_episodes(server)) == 18
    gateway = server.listener._gateway
    server.wait_for(lambda: not gateway._streams and not server.hub.absent)


def test_a_hello_waits_for_the_consumer_and_a_refusal_comes_back():
    with Server(attach=False) as server:
        connecting = in_thread(server.connect)
        gateway = server.listener._gateway
        server.wait_for(lambda: any(own.hello for own in list(gateway._streams)))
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
        server.check_step = lambda *_: 1 / 0
        with pytest.raises(grpc.RpcError, match="ZeroDivisionError"):
            first.step(**opening(0))
        del server.check_step
        assert second.step(rows=[raw_rows(0)]).actions
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.own_process
def test_idle_calls_that_need_no_token_keep_nobody_out(way):
    silence, idle = queue.SimpleQueue(), []
    with Server(token="sesame") as server, grpc.insecure_channel(server.address) as channel:
        for _ in range(100):
            requests = itertools.chain([b""], iter(silence.get, None))
            idle.append(channel.stream_stream(REFLECTION)(requests))
            next(idle[-1])
        if way is DirectCall:
            server.wait_for(lambda: all(own.name != "handler" for own in threading.enumerate()))
        answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=PATIENCE_S)
        assert answer.status == HealthCheckResponse.SERVING
        assert control.fetch_status(server.address, token="sesame") == {"state": "starting"}
        with server.connect(token="sesame") as client:
            assert client.start_episode().act(ZEROS) == server.rows[0].action
        for _ in idle:
            silence.put(None)
        assert {call.code() for call in idle} == {grpc.StatusCode.OK}


def ask(server, stack, local=False):
    """The coming Reply to a new client's first Step."""
    client = stack.enter_context(RawClient(server.address))
    client.greet(raw_hello(local_inference=local))
    return in_thread(client.step, **({} if local else opening(1)))


def test_a_fault_in_one_reply_does_not_lose_those_made_before_it(server, monkeypatch):
    reply, made = server.hub._reply, []

    def third_fails(client):
        if len(made) == 2:
            raise MemoryError
        made.append(client.id)
        reply(client)

    server.pause()
    with contextlib.ExitStack() as stack:
        replies = [ask(server, stack) for _ in range(3)]
        server.wait_for_messages(3)
        coming = dict(zip(server.hub.clients, replies, strict=True))
        monkeypatch.setattr(server.hub, "_reply", third_fails)
        with pytest.raises(MemoryError):
            server.resume()
        monkeypatch.setattr(server.hub, "_reply", reply)
        assert [coming[name].result(PATIENCE_S).sequence for name in made] == [1, 1]


def test_no_action_waits_for_the_policy_of_another_client(server, monkeypatch):
    def add_policy(connected, reply):
        assert all(own.result(PATIENCE_S).actions for own in remote)

    monkeypatch.setattr(server, "add_policy", add_policy)
    server.pause()
    with contextlib.ExitStack() as stack:
        local = ask(server, stack, local=True)
        remote = [ask(server, stack) for _ in range(8)]
        server.wait_for_messages(9)
        server.resume()
        assert local.result(PATIENCE_S).sequence == 1


@pytest.mark.parametrize("way", [DirectCall], indirect=True)
def test_replies_are_all_made_before_a_write_and_outlive_an_interrupt(server, monkeypatch):
    write, unmade = DirectCall.write, []

    def interrupted(call, operations):
        monkeypatch.setattr(DirectCall, "write", write)
        unmade.extend(client for client in server.hub.clients.values() if client.deliver)
        write(call, operations)
        raise KeyboardInterrupt

    server.pause()
    with contextlib.ExitStack() as stack:
        replies = [ask(server, stack) for _ in range(4)]
        server.wait_for_messages(4)
        monkeypatch.setattr(DirectCall, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            server.resume()
        assert not unmade
        assert all(reply.result(PATIENCE_S).actions for reply in replies)


def test_health_is_told_as_its_protocol_has_it(server):
    with grpc.insecure_channel(server.address) as channel:
        health, unknown = HealthStub(channel), HealthCheckRequest(service="other")
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health.Check(unknown)
        with pytest.raises(grpc.RpcError, match="Expected a HealthCheckRequest"):
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"\xff")
        watches = [health.Watch(HealthCheckRequest()), health.Watch(unknown)]
        states = [HealthCheckResponse.ServingStatus.Name(next(own).status) for own in watches]
        assert states == ["SERVING", "SERVICE_UNKNOWN"]
        health.Check(HealthCheckRequest())
        assert not any(watch.done() for watch in watches)


def test_absent_clients_expire_after_a_fault_in_one_dismissal(server, monkeypatch):
    def fail_once(connected):
        monkeypatch.setattr(server.hub, "dismiss", dismiss)
        failed.append(connected)
        raise MemoryError

    dismiss, failed = server.hub.dismiss, []
    monkeypatch.setattr("bridge_server.transport.gateway.RESUME_S", 0)
    monkeypatch.setattr(server.hub, "dismiss", fail_once)
    for done in (failed, server.ended):
        with RawClient(server.address) as client:
            client.greet()
            client.step(**opening(0))
        server.wait_for(done.__len__)


@pytest.mark.parametrize("way", [None])
def test_a_server_outlives_the_main_thread_and_an_open_call_does_not_hold_its_exit(way):
    script = f"""
import queue, threading, grpc
from tests.support.wire import Server, ZEROS

def work():
    threading.main_thread().join()
    server, silence = Server(), queue.SimpleQueue()
    global call
    status = grpc.insecure_channel(server.address).stream_unary({STATUS!r})
    call = status.future(iter(silence.get, None))
    server.wait_for(lambda: any(own.name == "handler" for own in threading.enumerate()))
    with server.connect() as client:
        print(client.start_episode().act(ZEROS) == server.rows[0].action)

threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=PATIENCE_S) == b"True\n"
