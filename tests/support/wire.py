"""A server with no learner, a client written from the proto's comments, and a link to cut."""

import contextlib
import queue
import select
import socket
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import Future
from typing import Any, NamedTuple

import grpc
import numpy as np
from gymnasium import spaces

import bridge_client
from bridge_client.wire import messages
from bridge_client.wire.layout import Layout
from bridge_client.wire.limits import Limits
from bridge_server.hub.arrival import GIVEN
from bridge_server.hub.consumer import Consumer
from bridge_server.transport.listener import Listener
from sims import counter
from tests.support.space_strategies import random_value

VECTOR = spaces.Box(-10, 10, (4,), np.float32)
CHOICE = spaces.Discrete(3)
ZEROS = [0, 0, 0, 0]
PATIENCE_S = 60.0


class Seen(NamedTuple):
    """One row, as the consumer got it."""

    kind: int
    observation: Any
    reward: float
    mask: Any
    info: Any
    action: Any
    # Of a SAMPLED row: its sample, log-probability and policy version.
    draw: Any = None


class Server(Consumer):
    """A real port and hub. Its consumer acts at random, and keeps all that it sees."""

    def __init__(self, listen="127.0.0.1:0", *, attach=True, keep=True, limits=None, **security):
        self.listener = Listener(listen, limits=Limits(**(limits or {})), **security)
        self.hub, self.address = self.listener.hub, self.listener.address
        self.lanes = defaultdict(list)
        self.ended, self.suspended, self.dropped, self.states = [], [], [], []
        self.steps = self.misses = 0
        self.policy, self.evaluate = messages.Policy(), False
        self._keep = keep
        self._rng = np.random.default_rng(0)
        self._faults = []
        self._paused = True
        if attach:
            self.attach()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.close(finished=False)
        assert not self._faults

    def attach(self, driven=False, **arguments):
        with self.hub.lock:
            self.driven = driven
            self.hub.attach(self, **arguments)
            self.resume()

    def publish(self, onnx, upload_rows=16):
        """Gives clients with local inference a new version of the policy."""
        with self.hub.lock:
            version = self.policy.version + 1
            self.policy = messages.Policy(version=version, onnx=onnx, upload_rows=upload_rows)

    def pause(self):
        """Answers nobody, as during an update."""
        with self.hub.lock:
            self._paused = True

    def resume(self):
        with self.hub.lock:
            self._paused = False
            self.serve()

    def wait_for(self, condition):
        assert self.hub.wait_for(condition, PATIENCE_S)

    def wait_for_messages(self, count):
        self.wait_for(lambda: self.hub.steps_received >= count)

    def connect(self, observation_space=VECTOR, action_space=CHOICE, **options):
        if "roles" not in options:
            options.update(observation_space=observation_space, action_space=action_space)
        options.setdefault("timeout_s", PATIENCE_S)
        return bridge_client.connect(options.pop("via", self.address), **options)

    @property
    def rows(self):
        with self.hub.lock:
            return [row for rows in self.lanes.values() for row in rows]

    def add_policy(self, connected, reply):
        reply.evaluate = self.evaluate
        if connected.held_version != self.policy.version:
            reply.policy.CopyFrom(self.policy)
            connected.policy_version = self.policy.version

    def serve(self):
        if self._paused:
            return self.hub.wake()
        try:
            while arrivals := self.hub.take():
                for arrival in arrivals:
                    self._absorb(arrival)
        except Exception as fault:
            self._faults.append(fault)
        self.hub.send()
        self.hub.lock.notify_all()

    def _absorb(self, arrival):
        self.steps += len(arrival.stepped)
        self.misses += arrival.misses
        for applied in arrival.applied if self._keep else ():
            space = self.hub.declaration.roles[applied.lanes[0].role].action_space
            actions = Layout(space, "").values(applied.actions)
            for lane, action in zip(applied.lanes, actions, strict=True):
                self.lanes[lane][-1] = self.lanes[lane][-1]._replace(action=action)
        for block in arrival.blocks:
            self._absorb_rows(block)
        if self._keep:
            self.ended += arrival.ended
            self.suspended += arrival.suspended
            self.dropped += arrival.dropped
            for states in (arrival.states, *arrival.later_states.values()):
                self.states += states.values()

    def _absorb_rows(self, block):
        role = self.hub.declaration.roles[block.role]
        observations = Layout(role.observation_space, "").values(block.observations)
        actions = Layout(role.action_space, "")
        given = block.actions and actions.values(block.actions)
        for index, (lane, kind) in enumerate(zip(block.lanes, block.kinds, strict=True)):
            action, draw = given[index] if kind in GIVEN else None, None
            if kind == messages.ACT and lane.waiting:
                action = random_value(role.action_space, self._rng)
                self.hub.answer([lane], actions.pack([action]))
            if kind == messages.SAMPLED:
                draw = [column[index] for column in vars(block.draws).values()]
            mask = block.masks and [m if m is None else m[index].tolist() for m in block.masks]
            info = block.infos and block.infos[index]
            row = kind, observations[index], block.rewards[index], mask, info
            if self._keep:
                self.lanes[lane].append(Seen(*row, action, draw))


def in_thread(function, *arguments, **options):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def connect_counter(server, **options):
    return server.connect(counter.OBSERVATION_SPACE, counter.ACTION_SPACE, **options)


def play_counter(client, episodes, number=0, each_step=lambda: None):
    env = counter.Counter(number)
    for _ in range(episodes):
        with client.start_episode() as episode:
            observation, reward, terminated, truncated = env.reset()[0], 0.0, False, False
            while not (terminated or truncated):
                each_step()
                observation, reward, terminated, truncated, _ = env.step(
                    episode.act(observation, reward)
                )
            episode.end(observation, reward, terminated=terminated)


def counter_episodes(server, kinds=(messages.ACT,)):
    """Checks that every lane is one whole episode, and returns their (client, episode), sorted."""
    found = []
    for rows in server.lanes.values():
        client, episode, _ = map(int, rows[0].observation)
        length = counter.length(episode)
        last = messages.TERMINATED if counter.terminates(episode) else messages.TRUNCATED
        assert [row.observation.tolist() for row in rows] == [
            [client, episode, step] for step in range(length + 1)
        ]
        assert {row.kind for row in rows[:-1]} <= set(kinds)
        assert rows[-1].kind == last
        assert [row.reward for row in rows[1:]] == [
            counter.reward(step, row.action) for step, row in enumerate(rows[:-1])
        ]
        found.append((client, episode))
    assert server.steps == sum(counter.length(episode) for _, episode in found)
    return sorted(found)


def raw_hello(**changes):
    """Declares VECTOR and CHOICE."""
    low, high = (np.array(bound, "<f4").tobytes() for bound in (-10, 10))
    box = {"dtype": "FLOAT32", "shape": [4], "low": low, "high": high}
    role = {"observation_space": {"box": box}, "action_space": {"discrete": {"n": 3}}}
    fields = {"version": {"major": 1, "minor": 1}, "client_id": uuid.uuid4().hex, "roles": [role]}
    return messages.Hello(**{**fields, **changes})


def raw_rows(lane, observation=ZEROS, kind="ACT", reward=0.0, **changes):
    column = np.array(observation, "<f4").tobytes()
    fields = {"lanes": [lane], "kinds": [kind], "rewards": [reward], "observations": [column]}
    return {**fields, **changes}


def opening(number, **changes):
    """The fields of a Step that starts an episode."""
    return {
        "starts": [{"episode": number}],
        "joins": [{"lane": number, "episode": number}],
        "rows": [raw_rows(number, **changes)],
    }


class RawClient:
    """It shares only the message classes with bridge_client."""

    def __init__(self, address, metadata=()):
        self._channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._outgoing = queue.SimpleQueue()
        connect = self._channel.stream_stream("/rllib_bridge.v1.Bridge/Connect")
        self.call = connect(iter(self._outgoing.get, None), metadata=metadata, timeout=PATIENCE_S)
        self._sequence = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._outgoing.put(None)
        self._channel.close()

    def send(self, message):
        self._outgoing.put(message)
        return messages.ServerMessage.FromString(next(self.call))

    def greet(self, hello=None):
        message = messages.ClientMessage(hello=raw_hello() if hello is None else hello)
        return self.send(message.SerializeToString()).welcome

    def step(self, **fields):
        self._sequence = fields.setdefault("sequence", self._sequence + 1)
        return self.send(messages.ClientMessage(step=fields).SerializeToString()).reply


class Relay:
    """Carries TCP between a port of its own and a test's server."""

    def __init__(self, target):
        host, port = target.split(":")
        self._target = (host, int(port))
        self._port = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        self.bytes_up = self.links = 0
        # While False, it hangs up on whoever calls.
        self.open = True
        self._losing = None
        self._cut = threading.Event()
        self._over = False
        self._done = in_thread(self._run)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._over = True
        self._done.result(PATIENCE_S)

    def lose(self, direction):
        """Until the next cut, it swallows what goes "up" to the server, or "down"."""
        self._losing = direction

    def cut(self):
        self._cut.set()
        while self._cut.is_set():
            time.sleep(0.002)

    def _run(self):
        ends = {}
        while not self._over:
            if self._cut.is_set():
                while ends:
                    ends.popitem()[0].close()
                self._losing = None
                self._cut.clear()
            for source in select.select([self._port, *ends], [], [], 0.01)[0][:1]:
                if source is self._port:
                    self._accept(ends)
                elif not self._carry(source, *ends[source]):
                    other = ends.pop(source)[0]
                    del ends[other]
                    source.close()
                    other.close()
        for end in (self._port, *ends):
            end.close()

    def _accept(self, ends):
        near = self._port.accept()[0]
        if not self.open:
            near.close()
            return
        far = socket.create_connection(self._target)
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends.update({near: (far, "up"), far: (near, "down")})
        self.links += 1

    def _carry(self, source, sink, direction):
        with contextlib.suppress(OSError):
            data = source.recv(2**16)
            self.bytes_up += len(data) * (direction == "up")
            if direction != self._losing:
                sink.sendall(data)
            return bool(data)
        return False
