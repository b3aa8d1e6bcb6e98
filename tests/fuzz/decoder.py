"""The hub, given one client's raw messages.

An input is a byte that chooses a driven hub or not, then ClientMessages between separators.
"""

import contextlib
import math
import random

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from gymnasium import spaces

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.layout import Layout
from bridge_client.wire.limits import Limits
from bridge_server.hub.admission import Full, Unsuited
from bridge_server.hub.arrival import GIVEN
from bridge_server.hub.consumer import Consumer
from bridge_server.hub.hub import Hub

SEPARATOR = b"\xff\xfe\xfd"
LIMITS = Limits(message_bytes=2**16, open_episodes=4, clients=2)


def check(data):
    """Returns the refusals."""
    hub, connected, stream, refusals = Hub(LIMITS), None, None, []
    consumer = Consumer()
    consumer.driven = data[:1] == b"d"
    consumer.add_policy = lambda connected, reply: setattr(connected, "policy_version", 2)
    hub.attach(consumer)
    for raw in data[1:].split(SEPARATOR):
        try:
            message = messages.ClientMessage.FromString(raw)
        except DecodeError:
            continue
        with hub.lock:
            if message.HasField("hello"):  # The link is cut, and somebody dials again.
                if connected is not None:
                    hub.suspend(connected, stream)
                try:
                    connected, _ = hub.greet(message.hello, stream := object())
                except (InvalidData, Unsuited, Full) as error:
                    refusals.append(str(error))
                    connected = None
            elif connected is not None:
                refusals += _step(hub, connected, stream, message.step)
            _consume(hub)
    return refusals


def _step(hub, connected, stream, step):
    replies, before = [], _standing(connected)
    hub.receive(connected, stream, step, replies.append)
    refusals = [reply.refusal for reply in replies if reply and reply.refusal]
    assert not refusals or _standing(connected) == before, "A refused Step changed something."
    _consume(hub)
    assert len(replies) == 1, "A Step is answered once."
    if replies[0] is not None:
        replies[0].SerializeToString()
    return refusals


def _standing(connected):
    lanes = [(n, x.seen, x.waiting, x.carried_reward) for n, x in connected.lanes.items()]
    return (
        connected.sequence,
        connected.steps,
        connected.misses,
        lanes,
        list(connected.episodes),
        list(connected.offers),
    )


def _consume(hub):
    """Answers everything, and holds what was accepted to what a learner relies on."""
    while arrivals := hub.take():
        for arrival in arrivals:
            for block in arrival.blocks:
                _answer(hub, block)
            for applied in arrival.applied:
                role = hub.declaration.roles[applied.lanes[0].role]
                _require_sound(role.action_space, applied.actions, len(applied.lanes))
            for offer in arrival.offers:
                hub.grant(offer, None, None)
    hub.send()
    for connected in hub.clients.values():
        assert connected.unanswered == 0
        assert len(connected.episodes) <= LIMITS.open_episodes
        assert all(lane.episode.number in connected.episodes for lane in connected.lanes.values())


def _answer(hub, block):
    role, rows = hub.declaration.roles[block.role], len(block.lanes)
    _require_sound(role.observation_space, block.observations, rows)
    assert len(block.kinds) == len(block.rewards) == rows
    assert all(map(math.isfinite, block.rewards))
    leaves = Layout(role.action_space, "").leaves
    if given := [row for row, kind in enumerate(block.kinds) if kind in GIVEN]:
        for leaf, column in zip(leaves, block.actions, strict=True):
            assert ((leaf.low <= column[given]) & (column[given] <= leaf.high)).all()
    asking = zip(block.lanes, block.kinds, strict=True)
    if lanes := [lane for lane, kind in asking if kind == messages.ACT and lane.waiting]:
        hub.answer(lanes, [np.zeros((len(lanes), *leaf.shape), leaf.dtype) for leaf in leaves])


def _require_sound(space, columns, rows):
    for leaf, column in zip(Layout(space, "").leaves, columns, strict=True):
        assert (column.shape, column.dtype) == ((rows, *leaf.shape), leaf.dtype)
        assert np.isfinite(column).all()
        assert leaf.is_box or ((leaf.low <= column) & (column <= leaf.high)).all()


def mutate(data, rng):
    parts = data[1:].split(SEPARATOR)
    index = rng.randrange(len(parts))
    try:
        message = messages.ClientMessage.FromString(parts[index])
    except DecodeError:
        return None
    if rng.random() < 0.15:  # Say it once more, later.
        if message.HasField("step"):
            message.step.sequence = len(parts) + 1
        parts.append(message.SerializeToString())
    else:
        with contextlib.suppress(ValueError, TypeError):  # A value beyond its field's type.
            _change(message, rng)
        parts[index] = message.SerializeToString()
    return data[:1] + SEPARATOR.join(parts)


_WHOLES = [0, 1, 1, 2, 2, 3, 4, 5, 6, -1, 2**16, 2**32 - 1, 2**63 - 1, -(2**63), 2**64 - 1]
_REALS = [0.0, 0.5, -1.0, 3e38, 1e300, math.inf, math.nan]
_TEXTS = ["", "a", "b", "{}", '{"a": NaN}', "[1]", '{"a":' * 2000, '{"\\ud800": 1e999}']


def _change(message, rng):
    present = [field for field, _ in message.ListFields()]
    is_envelope = isinstance(message, messages.ClientMessage)
    keeps_shape = present and (is_envelope or rng.random() < 0.7)
    field = rng.choice(present if keeps_shape else list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)
    if rng.random() < 0.05:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        value[rng.choice(_TEXTS)] = rng.choice(_REALS)
    elif not hasattr(value, "append"):
        if field.message_type:
            _change(value, rng)
        else:
            setattr(message, field.name, _scalar(field, value, rng))
    elif value and rng.random() < 0.25:
        value.append(rng.choice(value))
    elif field.message_type:
        _change(rng.choice(value) if value else value.add(), rng)
    elif value:
        index = rng.randrange(len(value))
        value[index] = _scalar(field, value[index], rng)
    else:
        value.append(_scalar(field, b"\x01" * rng.randrange(1, 9), rng))


def _scalar(field, former, rng: random.Random):
    if field.type == FieldDescriptor.TYPE_BYTES:
        cut = rng.randint(0, len(former))
        changed = former[:cut] + rng.choice([b"\0", b"\x01", b"\x7f", b"\xff"]) + former[cut + 1 :]
        return rng.choice([changed, changed, former[:cut], former * 2, b"\xff" * len(former)])
    if field.type == FieldDescriptor.TYPE_STRING:
        return rng.choice(_TEXTS)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return not former
    is_real = field.type in (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT)
    return rng.choice(_REALS if is_real else _WHOLES)


PLAIN = Role(spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=-1))
NESTED = Role(
    spaces.Dict(
        [
            ("z", spaces.Box(0, 255, (2, 2), np.uint8)),
            ("a", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1, (), np.float64)])),
        ]
    ),
    spaces.Dict([("y", spaces.MultiDiscrete([2, 3])), ("b", spaces.Box(-1, 1, (1,)))]),
)


def _zeros(space, rows):
    leaves = Layout(space, "").leaves
    return [np.zeros((rows, *leaf.shape), leaf.dtype).tobytes() for leaf in leaves]


def _rows(spaces_of_role, lanes, kinds, **more):
    rows = {"lanes": lanes, "kinds": kinds, "rewards": [1.0] * len(lanes), **more}
    rows["observations"] = _zeros(spaces_of_role.observation_space, len(lanes))
    if given := sum(messages.RowKind.Value(kind) in GIVEN for kind in kinds):
        rows["actions"] = _zeros(spaces_of_role.action_space, given)
    return rows


def _talk(declaration, steps, mode=b"-", **greeting):
    hello = declaration.to_hello()
    hello.MergeFrom(
        messages.Hello(version={"major": 1, "minor": 1}, client_id="c" * 16, **greeting)
    )
    said = [messages.ClientMessage(hello=hello)]
    for number, step in enumerate(steps, 1):
        said.append(messages.ClientMessage(step={"sequence": number, **step}) if step else said[0])
    return mode + SEPARATOR.join(message.SerializeToString() for message in said)


def _seeds():
    start = {"starts": [{"episode": 1}], "joins": [{"lane": 1, "episode": 1}]}
    end = {"ends": [{"episode": 1, "stats": {"success": 1}}]}
    for role, masks, width in ((PLAIN, [b"\1\1\0"], 1), (NESTED, [b"\1\0\1\1\0", b""], 3)):
        one = Declaration.single(*role)
        ask = {"rows": [_rows(role, [1], ["ACT"], masks=masks, infos=['{"a": 1}'])]}
        last = {"rows": [_rows(role, [1], ["TERMINATED"])], **end}
        yield _talk(one, [start | ask, ask, None, ask, last, {"last": True}])
        offer = {"offers": [{"episode": 1}], "partial": True}
        yield _talk(one, [offer, start | ask, last | {"offers": [{"episode": 2}]}], b"d")
        late = {"applied": [{"lanes": [1], "columns": _zeros(role.action_space, 1)}]}
        missed = {"rows": [_rows(role, [1, 1], ["FALLBACK", "ACT"], ticks=[0, 1])]}
        yield _talk(one, [start | ask, late | missed, last], action_deadline_s=0.02)
        draws = {"samples": bytes(4 * width), "log_probabilities": [-1], "policy_versions": [1]}
        played = _rows(role, [1] * 3, ["SAMPLED", "LOGGED", "TRUNCATED"], ticks=[0, 1, 2], **draws)
        steps = [{"policy_version": 0}, {**start, "rows": [played], **end, "policy_version": 2}]
        yield _talk(one, steps, local_inference=True)
    team = Declaration({"b": PLAIN, "a": NESTED}, True, PLAIN.observation_space)
    joins = [
        {"lane": 1, "episode": 1, "name": "x"},
        {"lane": 2, "episode": 1, "role": 1, "number": 7},
    ]
    states = {"episodes": [1, 1], "columns": _zeros(team.state_space, 2), "ticks": [0, 1]}
    logged = _rows(NESTED, [2, 2], ["LOGGED", "ACT"], role=1, ticks=[0, 1])
    yield _talk(
        team,
        [
            start
            | {"joins": joins, "rows": [_rows(PLAIN, [1], ["ACT"]), logged], "states": states},
            {
                "joins": [joins[0] | {"lane": 3}],
                "rewards": {"lanes": [2], "values": [1]},
                "rows": [_rows(PLAIN, [1, 3], ["TERMINATED", "ACT"])],
            },
            {"ends": [{"episode": 1, "abandoned": True}]},
        ],
    )


SEEDS = list(_seeds())
