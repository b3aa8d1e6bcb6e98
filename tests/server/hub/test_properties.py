"""Random spaces through the codec, and random Steps, right and wrong, through the hub."""

import copy
import itertools
import uuid

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from bridge_client import InvalidData
from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.layout import Layout
from bridge_client.wire.limits import Limits
from bridge_server.hub.admission import Unsuited
from bridge_server.hub.consumer import Consumer
from bridge_server.hub.hub import Hub
from tests.support.space_strategies import seeded, spaces_of, values_of
from tests.support.wire import CHOICE, VECTOR, Server, raw_rows


def same(one, other):
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, tuple):
        return type(other) is tuple and len(one) == len(other) and all(map(same, one, other))
    one, other = np.asarray(one), np.asarray(other)
    return one.dtype == other.dtype and np.array_equal(one, other)


def reversed_keys(space):
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, reversed_keys(space[key])) for key in reversed(space.spaces)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([reversed_keys(child) for child in space])
    return space


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(value[key]) for key in sorted(value)}
    return (
        [as_lists(part) for part in value] if isinstance(value, tuple) else np.array(value).tolist()
    )


def hello_of(declaration):
    hello = declaration.to_hello()
    hello.version.CopyFrom(VERSION)
    hello.client_id = uuid.uuid4().hex
    return hello


@pytest.fixture(scope="module")
def shared_server():
    with Server() as server:
        yield server


@seeded(100)
@given(observed=spaces_of(), acted=spaces_of(), data=st.data())
def test_random_spaces_and_values_cross_the_wire_unchanged(shared_server, observed, acted, data):
    server = shared_server
    values = data.draw(st.lists(values_of(observed), min_size=1, max_size=3))
    server.attach()
    for arrange, loosen in ((copy.copy, copy.copy), (reversed_keys, as_lists)):
        server.lanes.clear()
        with server.connect(arrange(observed), arrange(acted)) as client:
            actions = client.act([client.start_episode() for _ in values], [*map(loosen, values)])
        for row, value, action in zip(server.rows, values, actions, strict=True):
            assert same(row.observation, value)
            assert same(row.action, action)
            assert action in acted
    assert not server.hub.watch.counts


@seeded(300)
@given(space=spaces_of(), data=st.data())
def test_a_damaged_hello_is_accepted_or_refused_and_nothing_else(space, data):
    hello = hello_of(Declaration.single(space, CHOICE))
    packed = bytearray(hello.roles[0].SerializeToString())
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    hub = Hub(Limits(message_bytes=100_000))
    try:
        hello.roles[0].ParseFromString(bytes(packed))
    except (DecodeError, UnicodeDecodeError):  # The second is from protobuf in pure Python.
        return
    try:
        hub.greet(hello, object())
    except (InvalidData, Unsuited):
        assert (hub.declaration, hub.clients) == (None, {})
    else:
        assert hub.greet(hello_of(hub.declaration), object())[1].version == VERSION


class Player:
    """Makes right Steps, and keeps its own account of what the consumer should get."""

    def __init__(self, rng, multi_agent):
        self.rng, self.multi_agent = rng, multi_agent
        self.episodes = {}  # The open lanes of each.
        self.carried, self.rows, self.numbers = {}, [], 0

    def step(self):
        step, chance = messages.Step(), self.rng.random
        if chance() < 0.5:
            self.numbers += 1
            step.starts.add(episode=self.numbers)
            self.episodes[self.numbers] = []
        for episode, lanes in list(self.episodes.items()):
            if chance() < 0.4 if self.multi_agent else not lanes:
                self.numbers += 1
                step.joins.add(lane=self.numbers, episode=episode, number=self.numbers)
                lanes.append(self.numbers)
            ends = chance() < 0.2
            for lane in list(lanes):
                self._move(step, lane, lanes, ends)
            if self.multi_agent and chance() < 0.3:
                step.states.episodes.append(episode)
                step.states.columns[:] = [bytes(8 * len(step.states.episodes))]
            if ends or not (lanes or self.multi_agent):
                step.ends.add(episode=episode, stats={"a": 1})
                del self.episodes[episode]
        return step

    def _move(self, step, lane, lanes, ends):
        reward, luck = float(self.rng.integers(-5, 6)), self.rng.random()
        if luck < 0.2:
            step.rewards.lanes.append(lane)
            step.rewards.values.append(reward)
            self.carried[lane] = self.carried.get(lane, 0) + reward
        elif luck < 0.8:
            kind = int(self.rng.integers(1, 3)) if ends or luck < 0.3 else messages.ACT
            observation = self.rng.integers(-11, 12, 4).tolist()
            extras = {"masks": [b"\1\0\1"], "infos": ["{}"]} if luck > 0.6 else {}
            step.rows.add(**raw_rows(lane, observation, kind, reward, **extras))
            self.rows.append((lane, kind, observation, reward + self.carried.pop(lane, 0)))
            if kind != messages.ACT:
                lanes.remove(lane)


def damage(message, rng):
    """Changes, repeats or removes one value, at any depth."""
    fields = message.ListFields()
    if not fields:
        return
    field, value = fields[rng.integers(len(fields))]
    if field.name == "stats":
        value["b"] = np.nan
    elif hasattr(value, "ListFields"):
        damage(value, rng)
    elif not hasattr(value, "extend"):
        setattr(message, field.name, spoilt(value, rng))
    else:
        index, luck = int(rng.integers(len(value))), rng.random()
        if luck < 0.15:
            del value[index]
        elif luck < 0.3:
            value.append(value[index])
        elif hasattr(value[index], "ListFields"):
            damage(value[index], rng)
        else:
            value[index] = spoilt(value[index], rng)


def spoilt(value, rng):
    choices = {
        bytes: [b"", b"\0\0\0", b"\xff" * 8, b"\xff" * 16, b"\1"],
        str: ["{", "[]", ""],
        float: [np.nan, np.inf, 1e300],
        int: range(12),
    }[type(value)]
    return choices[rng.integers(len(choices))]


def state_of(hub, connected):
    def plain(thing):
        return {k: v for k, v in vars(thing).items() if isinstance(v, int | float | str)}

    episodes = [(plain(e), [*map(plain, e.lanes.values())]) for e in connected.episodes.values()]
    counts = (
        connected.sequence,
        connected.steps,
        connected.unread,
        connected.unanswered,
        hub.steps_received,
    )
    return episodes, counts, [*connected.lanes], [*connected.offers], dict(hub.watch.counts)


def consume(hub, got):
    with hub.lock:
        for arrival in hub.take():
            for block in arrival.blocks:
                (column,) = block.observations
                assert np.isfinite(column).all()
                assert np.isfinite(block.rewards).all()
                numbers = [lane.number for lane in block.lanes]
                got += zip(numbers, block.kinds, column.tolist(), block.rewards, strict=True)
                waiting = [lane for lane in block.lanes if lane.waiting]
                hub.answer(waiting, Layout(CHOICE, "").pack([1] * len(waiting)) if waiting else [])
        hub.send()


@seeded(120)
@given(seed=st.integers(0, 2**32), multi_agent=st.booleans(), driven=st.booleans())
def test_a_refused_step_changes_nothing_and_a_right_one_arrives_whole(seed, multi_agent, driven):
    rng = np.random.default_rng(seed)
    roles = {"default": Role(VECTOR, CHOICE)}
    hello = hello_of(Declaration(roles, multi_agent, CHOICE if multi_agent else None))
    player, history = Player(rng, multi_agent), []

    def send(session, step):
        """Returns whether the Step was accepted."""
        hub, connected, got = session
        step.sequence, replies, before = connected.sequence + 1, [], state_of(hub, connected)
        hub.receive(connected, "stream", step, replies.append)
        if replies and replies[0].refusal:
            assert (state_of(hub, connected), hub.take()) == (before, [])
            return False
        consume(hub, got)
        (reply,) = replies
        pairs = (zip(rows.lanes, rows.kinds, strict=True) for rows in step.rows)
        asked = [lane for lane, kind in itertools.chain(*pairs) if kind == messages.ACT]
        assert [lane for actions in reply.actions for lane in actions.lanes] == asked
        assert connected.unanswered == 0
        return True

    def replay():
        hub = Hub()
        consumer = Consumer()
        consumer.driven = driven
        hub.attach(consumer)
        session = hub, hub.greet(hello, "stream")[0], []
        assert all(send(session, step) for step in history)
        return session

    session = replay()
    for _ in range(10):
        step = player.step()
        for _ in range(2):
            damaged = copy.deepcopy(step)
            damage(damaged, rng)
            if send(session, damaged):
                session = replay()  # The damage happened to make another right Step.
        assert send(session, step)
        history.append(step)
    assert session[2] == player.rows
