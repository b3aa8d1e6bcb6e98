"""Servers that are late, gone, back or finished, and links that are cut."""

import errno
import gc
import logging
import signal
import socket
import sys
import threading

import psutil
import pytest

import bridge_client
from bridge_client import ServerStopped, ServerUnavailable
from bridge_client.wire import messages
from bridge_server.errors import ConfigError, ListenError
from tests.support.processes import Process, free_address, run, wait_until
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

SPACES = {"observation_space": VECTOR, "action_space": CHOICE}


@pytest.fixture
def relay(server):
    with Relay(server.address) as relay:
        yield relay


def test_a_client_waits_for_its_server_and_says_so(caplog):
    address = free_address()
    dialling = in_thread(bridge_client.connect, address, **SPACES)
    wait_until(lambda: f"Waiting for a server at {address} ..." in caplog.text, "the notice")
    with Server(address), dialling.result(PATIENCE_S) as client:
        assert client.start_episode().act(ZEROS) in CHOICE


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "mute"])
def test_with_no_server_the_timeout_names_the_address(listening, monkeypatch):
    monkeypatch.setattr("bridge_client.transport.connection._GREETING_S", 0.1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(ServerUnavailable, match=f"at {address} within 0.2 s"):
            bridge_client.connect(address, **SPACES, timeout_s=0.2)


def test_a_second_server_on_a_used_port_is_refused(server):
    with pytest.raises(ListenError, match=f"{server.address}: Address already in use.*--listen"):
        Server(server.address)
    with pytest.raises(ConfigError, match="--listen: expected HOST:PORT"):
        Server("127.0.0.1")


def test_a_port_that_may_not_be_bound_is_named(monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    # Injected, because root may bind any port.
    monkeypatch.setattr(socket.socket, "bind", refuse)
    with pytest.raises(ListenError, match=r"127\.0\.0\.1:80: Permission denied.*--listen"):
        Server("127.0.0.1:80")


@pytest.mark.parametrize("lost", ["the step", "the reply", "nothing yet"])
@pytest.mark.parametrize("moment", [1, 2, 5], ids=["first step", "boundary", "middle"])
def test_a_step_counts_once_when_the_link_is_cut(server, relay, ends_wait, lost, moment):
    calls, cuts = [], []

    def cut_when(condition):
        wait_until(condition, "the step")
        relay.cut()
        wait_until(lambda: relay.links == 2, "the client's return")
        server.resume()

    def each_step():
        calls.append(None)
        if len(calls) != moment:
            return
        if lost == "the step":
            before = relay.bytes_up
            relay.lose("up")
            cuts.append(in_thread(cut_when, lambda: relay.bytes_up > before + 40))
            return
        if lost == "the reply":
            relay.lose("down")
        else:
            server.pause()
        cuts.append(in_thread(cut_when, lambda: server.hub.steps_received == moment))

    with connect_counter(server, via=relay.address) as client:
        play_counter(client, 3, each_step=each_step)
    cuts[0].result(PATIENCE_S)
    server.wait_for(lambda: len(server.ended) == 3)
    assert counter_episodes(server) == [(0, 0), (0, 1), (0, 2)]
    assert all(episode.whole for episode in server.ended)


def test_closing_delivers_the_last_end_over_a_link_that_was_cut(server, relay, ends_wait):
    with server.connect(via=relay.address) as client:
        episode = client.start_episode()
        episode.act(ZEROS)
        relay.cut()
        episode.end(ZEROS, 3.0, terminated=True)
    server.wait_for(lambda: server.ended)
    assert (server.ended[0].whole, server.ended[0].total_reward) == (True, 3.0)


def test_a_call_that_is_repeated_after_a_timeout_makes_no_wrong_transition(server, relay):
    with server.connect(via=relay.address, timeout_s=0) as client:
        episode = client.start_episode()
        episode.act([0, 0, 0, 0])
        relay.lose("down")
        acting = in_thread(episode.act, [1, 0, 0, 0], 1.0)
        server.wait_for_messages(2)
        relay.open = False
        relay.cut()
        assert isinstance(acting.exception(PATIENCE_S), ServerUnavailable)
        relay.open = True
        episode.act([1, 0, 0, 0], 1.0)
    assert [[row.observation[0] for row in rows] for rows in server.lanes.values()] == [[0, 1], [1]]


def test_the_episodes_of_a_client_that_never_returns_are_dropped(server, relay, monkeypatch):
    monkeypatch.setattr("bridge_server.transport.gateway.RESUME_S", 0.05)
    with server.connect(via=relay.address) as client, server.connect() as other:
        episode = client.start_episode()
        episode.act(ZEROS)
        relay.cut()
        server.wait_for(lambda: server.ended)
        assert (server.suspended, server.ended[0].whole) == (server.ended, False)
        assert other.start_episode().act(ZEROS) in CHOICE
        assert episode.act(ZEROS) in CHOICE


@pytest.mark.parametrize("how", ["restart", "restart mid-wait", "new consumer"])
def test_episodes_go_on_under_a_new_server_and_stay_out_of_its_returns(server, how, ends_wait):
    with server.connect(roles={"r": (VECTOR, CHOICE)}) as client:
        over, going = client.start_episode(), client.start_episode(train=False)
        for episode in (over, going):
            episode.join("ann")
            episode.act({"ann": ZEROS})
        over.end(terminated=True)
        if how == "new consumer":
            server.attach()
        elif how == "restart":
            server.listener.close(finished=False)
        else:
            server.pause()
        acting = in_thread(going.act, {"ann": [1, 2, 3, 4]}, {"ann": 1.0})
        if how == "restart mid-wait":
            server.wait_for_messages(3)
            server.listener.close(finished=False)
        with Server("127.0.0.1:0" if how == "new consumer" else server.address) as new:
            current = server if how == "new consumer" else new
            assert acting.result(PATIENCE_S)["ann"] == current.rows[-1].action
            going.end(terminated=True)
            fresh = client.start_episode()
            fresh.join("bob")
            fresh.end(terminated=True)
            client.close()
            current.wait_for(lambda: len(current.ended) == 2)
    assert [(e.whole, e.train) for e in current.ended] == [(False, False), (True, True)]


@pytest.mark.parametrize("when", ["mid-wait", "between steps", "after an end"])
def test_a_finished_server_stops_its_client(server, when):
    stopped = None
    with server.connect(timeout_s=5) as client:
        episode = client.start_episode()
        episode.act(ZEROS)
        if when == "mid-wait":
            server.pause()
            acting = in_thread(episode.act, ZEROS)
            server.wait_for_messages(2)
        server.listener.close(finished=True)
        if when == "mid-wait":
            assert isinstance(acting.exception(PATIENCE_S), ServerStopped)
        if when == "after an end":
            episode.end(ZEROS, terminated=True)
            wait_until(lambda: client._session._failure, "the Step with only the end")
        try:
            with client.start_episode() as episode:
                episode.act(ZEROS)
        except ServerStopped as error:
            stopped = error
            raise
    assert server.address in str(stopped)


def test_a_server_that_finishes_during_the_hello_ends_the_block_quietly():
    waits = threading.Event()

    def simulate(server):
        with server.connect() as client:
            client.start_episode()
            return "played"
        return "left quietly"

    class Unattached:
        def __bool__(self):
            waits.set()
            return False

    with Server(attach=False) as server:
        server.hub.attached = Unattached()
        simulating = in_thread(simulate, server)
        assert waits.wait(PATIENCE_S)
        server.listener.close(finished=True)
    assert simulating.result(PATIENCE_S) == "left quietly"


@pytest.mark.parametrize("steps", [1, 8, 30])
def test_busy_clients_all_stop_whenever_the_server_finishes(server, steps, caplog):
    def simulate(client):
        with client:
            play_counter(client, 10**9)

    playing = [in_thread(simulate, connect_counter(server, timeout_s=5)) for _ in range(4)]
    server.wait_for_messages(steps)
    server.listener.close(finished=True)
    assert [future.exception(PATIENCE_S) for future in playing] == [None] * 4
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_a_start_that_timed_out_is_not_offered_again(server, relay):
    def grant_the_offers():
        server.wait_for(lambda: any(connected.offers for connected in server.hub.clients.values()))
        with server.hub.lock:
            offers = [
                offer
                for connected in server.hub.clients.values()
                for offer in connected.offers.values()
            ]
            for offer in offers:
                server.hub.grant(offer, 7, {"level": 2})
            server.hub.send()
        return len(offers)

    server.attach(driven=True)
    with server.connect(via=relay.address, timeout_s=0) as client:
        relay.open = False
        relay.cut()
        with pytest.raises(ServerUnavailable):
            client.start_episode()
        relay.open = True
        granted = in_thread(grant_the_offers)
        episode = client.start_episode()
        assert (granted.result(PATIENCE_S), episode.seed, episode.options) == (1, 7, {"level": 2})
        assert episode.act(ZEROS) in CHOICE


def test_two_servers_share_a_process_quietly(server, caplog, ends_wait):
    with Server() as other:
        clients = [connect_counter(each) for each in (server, other)]
        for future in [in_thread(play_counter, client, 30) for client in clients]:
            future.result(PATIENCE_S)
    with clients[0], clients[1]:
        play_counter(clients[0], 1)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_closing_ends_the_wait_of_another_thread(server):
    server.pause()
    client = server.connect()
    acting = in_thread(client.start_episode().act, ZEROS)
    server.wait_for_messages(1)
    client.close()
    assert str(acting.exception(PATIENCE_S)) == "The client is closed."


SIMULATOR = """
import signal, sys, time
from gymnasium import spaces
import bridge_client

signal.signal(signal.SIGINT, signal.default_int_handler)
address, wait = sys.argv[1:]
declared = dict(observation_space=spaces.Discrete(2), action_space=spaces.Discrete(2))
if wait == "none":
    bridge_client.connect(address, **declared).start_episode().end(0, terminated=True)
    sys.exit()
with bridge_client.connect(address, **declared) as client, client.start_episode() as episode:
    if wait == "lone end":
        for early in [client.start_episode(), client.start_episode()]:
            early.end(0, terminated=True)
            while client._session._unsent:
                time.sleep(0.01)
    episode.act(0)
"""


@pytest.mark.parametrize("wait", ["server", "action", "lone end"])
def test_ctrl_c_ends_any_wait(server, wait):
    server.pause()
    address = free_address() if wait == "server" else server.address
    with Process(sys.executable, "-c", SIMULATOR, address, wait) as process:
        if wait == "server":
            process.wait_for_output("Waiting for a server")
        else:
            count = 1 if wait == "action" else 2
            process.wait_until(lambda: server.hub.steps_received == count, "the step")
        process.popen.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == -signal.SIGINT
    assert process.output.count("Traceback") == 1


def test_a_script_that_never_closes_still_delivers_its_end(server):
    assert run(sys.executable, "-c", SIMULATOR, server.address, "none") == ""
    server.wait_for(lambda: server.ended)
    assert [row.kind for row in server.rows] == [messages.TERMINATED]


@pytest.mark.own_process
def test_2000_cycles_leave_no_thread_descriptor_or_memory(capfd, caplog):
    me = psutil.Process()

    def play(cycles):
        for _ in range(cycles):
            with connect_counter(server) as client:
                play_counter(client, 1)
        wait_until(lambda: threading.active_count() == threads, "the threads to end", PATIENCE_S)
        gc.collect()

    with Server(keep=False) as server:
        threads = threading.active_count()
        play(200)
        native, descriptors = me.num_threads(), me.num_fds()
        objects, memory = len(gc.get_objects()), me.memory_info().rss
        play(1800)
        wait_until(lambda: me.num_fds() <= descriptors, "descriptors to close", PATIENCE_S)
        assert (server.steps, server.hub.clients) == (2000, {})
        # gRPC's own pool grows by a thread or two under load.
        assert me.num_threads() < native + 10, me.num_threads() - native
        assert len(gc.get_objects()) < objects + 900, len(gc.get_objects()) - objects
        assert me.memory_info().rss < memory + 10 * 2**20, me.memory_info().rss - memory
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
