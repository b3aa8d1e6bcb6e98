"""A simulator that went wrong stays in the status, with when and why."""

import contextlib
import math
import sys
import time

import pytest
from gymnasium import spaces

from bridge_client import BridgeError, InvalidData
from bridge_server.hub.departures import MOST_DEPARTURES, Departures
from tests.support.processes import Process, wait_until
from tests.support.wire import ZEROS, Relay, Server

NAN = [0, math.nan, 0, 0]
SCRIPT = """
import os, sys, bridge_client
from gymnasium import spaces
client = bridge_client.connect(
    observation_space=spaces.Box(-10, 10, (4,)), action_space=spaces.Discrete(3), name="rover"
)
client.start_episode().act([0, 0, 0, 0])
"""


@pytest.fixture
def server():
    with Server() as server:
        yield server


def departure(server, name, event):
    def find():
        listed = server.hub.departures.describe()
        return [each for each in listed if (each["name"], each["event"]) == (name, event)]

    return wait_until(find, f"{name} to be listed as {event}", 60)[0]


def test_one_that_is_killed_is_listed_with_the_time(server):
    began = time.time()
    code = SCRIPT + "os.kill(os.getpid(), 9)"
    with Process(sys.executable, "-c", code, env={"BRIDGE_ADDRESS": server.address}):
        lost = departure(server, "rover", "lost")
    assert "died" in lost["reason"]
    assert began < lost["at"] < time.time() + 1


def test_a_launched_one_that_crashes_is_listed_with_its_error_and_counted():
    with Server(sim=[sys.executable, "-c", SCRIPT + "{}['wheel']"]) as server:
        assert departure(server, "rover", "failed")["reason"].endswith("KeyError: 'wheel'")
        wait_until(lambda: departure(server, "simulator 0", "crashed")["times"] > 1, "a restart")
        reason = departure(server, "simulator 0", "crashed")["reason"]
        assert reason == "It exited with status 1. Its last output: KeyError: 'wheel'"


def test_one_that_is_refused_is_listed_with_the_reason():
    with Server(token="sesame") as server, server.connect(token="sesame"):
        with pytest.raises(InvalidData):
            server.connect(spaces.Discrete(5), name="misfit", token="sesame")
        assert "spaces differ" in departure(server, "misfit", "refused")["reason"]
        with pytest.raises(BridgeError):
            server.connect(token="barley")
        assert "token" in departure(server, "a client at 127.0.0.1", "refused")["reason"]


@pytest.mark.parametrize("options", [{}, {"action_deadline_s": 30}])
def test_an_error_on_the_clients_side_is_shown_even_if_it_is_caught(server, options):
    with server.connect(name="rover", **options) as client:
        with pytest.raises(InvalidData) as caught:
            client.start_episode().act(NAN)
        wait_until(lambda: server.hub.describe_clients()[0]["last_error"], "its error", 60)
        assert server.hub.describe_clients()[0]["last_error"] == str(caught.value)
    assert str(caught.value) in departure(server, "rover", "failed")["reason"]


def test_the_error_that_ends_a_client_is_told_without_the_token():
    with Server(token="sesame") as server:
        client = server.connect(name="rover", token="sesame")
        with pytest.raises(OSError, match="sesame"), contextlib.closing(client):
            raise OSError("no sesame\n\udc80")
        assert departure(server, "rover", "failed")["reason"].endswith("OSError: no [token] ?")


def test_a_cut_link_is_told_from_a_death_and_a_clean_end_is_not_listed():
    with Server() as server, Relay(server.address) as relay:
        server.connect(name="tidy").close()
        episode = (client := server.connect(name="rover", via=relay.address)).start_episode()
        episode.act(ZEROS)
        relay.cut()
        departure(server, "rover", "lost")
        episode.act(ZEROS)
        client.close()
        listed = [(each["name"], each["event"]) for each in server.hub.departures.describe()]
    assert listed == [("rover", "reconnected")]


def test_only_the_latest_are_kept():
    departures = Departures()
    for number in range(3 * MOST_DEPARTURES):
        departures.add(str(number), str(number), "lost", "")
    names = [int(each["name"]) for each in departures.describe()]
    assert names == [*reversed(range(3 * MOST_DEPARTURES))][:MOST_DEPARTURES]
