"""The server, as a client sees it that was written from the proto's comments alone."""

import struct

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from bridge_client.wire import messages
from tests.support.wire import CHOICE, PATIENCE_S, ZEROS, RawClient, opening, raw_hello, raw_rows

Code = grpc.StatusCode


@pytest.fixture
def raw(server):
    with RawClient(server.address) as raw:
        yield raw


def ending_of(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code(), caught.value.details()


def test_the_smallest_client(server, raw):
    welcome = raw.greet()
    assert (welcome.version.major, welcome.resumed, welcome.driven) == (1, False, False)
    assert (welcome.max_message_bytes, welcome.max_open_episodes) == (64 * 2**20, 4096)
    replies = [raw.step(**opening(1)), raw.step(rows=[raw_rows(1, [1, 2, 3, 4], reward=0.5)])]
    boundary = opening(2)
    boundary["rows"].append(raw_rows(1, kind="TERMINATED", reward=2.0))
    replies.append(raw.step(**boundary, ends=[{"episode": 1}]))
    assert [(r.sequence, list(r.actions[0].lanes)) for r in replies] == [
        (1, [1]),
        (2, [1]),
        (3, [2]),
    ]
    assert [struct.unpack("<q", reply.actions[0].columns[0])[0] for reply in replies] == [
        row.action for row in server.rows if row.kind == messages.ACT
    ]
    assert not raw.step(last=True).refusal
    assert (list(raw.call), raw.call.code()) == ([], Code.OK)
    server.wait_for(lambda: len(server.ended) == 2)
    assert [(e.total_reward, e.whole) for e in server.ended] == [(2.5, True), (0, False)]


def rows(*arguments, **changes):
    return {"rows": [raw_rows(1, *arguments, **changes)]}


BAD_STEPS = [
    (rows([0] * 5), "observation: expected 16 bytes (1 x shape (4,) of float32), got 20."),
    (rows([0]), "observation: expected 16 bytes"),
    (rows(observations=[]), "observation: expected 1 columns"),
    (rows([0, 0, np.nan, 0]), "observation[2]: expected a finite number, got nan."),
    (rows([np.inf, 0, 0, 0]), "observation[0]: expected a finite number, got inf."),
    (rows(reward=np.nan), "reward: expected a finite number"),
    (rows(reward=1e300), "reward: expected a number that fits float32"),
    (rows(rewards=[]), "a kind and a reward for each"),
    (rows(kind=7), "unknown kind 7"),
    (rows(role=1), "role 1 was not declared"),
    (rows(masks=[b"\0\0\0"]), "mask: no action is legal"),
    (rows(masks=[b"\1\2\0"]), "mask: expected 1 (legal) or 0 (illegal), got 2"),
    (rows(masks=[b"\1"]), "mask: expected 3 bytes, got 1"),
    (rows(infos=["[]"]), "info: expected a JSON object"),
    (rows(infos=["[" * 100_000]), "info: expected a JSON object"),
    ({"rows": [raw_rows(9)]}, "lane 9 is not open"),
    ({"rows": [raw_rows(1), raw_rows(1)]}, "lane 1: its previous row has no answer"),
    ({**rows(), "ends": [{"episode": 1}]}, "asks for an action as it ends"),
    ({**rows(), "last": True}, "asks for an action as it ends"),
    (opening(1), "episode 1 is open already"),
    ({"joins": [{"lane": 2, "episode": 1}]}, "without multi_agent, it has one lane"),
    ({"rewards": {"lanes": [1]}}, "rewards: expected one value for each lane"),
    ({"states": {"episodes": [1]}}, "declared no state_space"),
    ({"ends": [{"episode": 1, "stats": {"x": np.inf}}]}, "stats: expected a finite"),
    ({"ends": [{"episode": 1}] * 2}, "an episode is there twice"),
    ({"offers": [{"episode": 5}]}, "only for a driven server"),
]


def test_a_bad_step_is_refused_and_disturbs_nobody(server, raw):
    raw.greet(raw_hello(name="sloppy\x1b[2J"))
    raw.step(**opening(1))
    with server.connect() as other:
        episode = other.start_episode()
        for step, message in BAD_STEPS:
            reply = raw.step(**step)
            assert message in reply.refusal
            assert not reply.actions
            assert episode.act(ZEROS) in CHOICE
    status = server.hub.describe_clients()[0]
    assert (status["name"], status["last_error"]) == ("sloppy?[2J", reply.refusal)
    assert raw.step(**rows()).actions
    assert [len(life) for life in server.lanes.values()] == [2, len(BAD_STEPS)]


def test_a_repeated_step_gets_the_same_reply_and_an_older_one_is_refused(server, raw):
    raw.greet()
    assert "sequence: expected a number above 0" in raw.step(sequence=0).refusal
    first = raw.step(sequence=5, **opening(1))
    assert raw.step(sequence=5, **opening(1)) == first
    assert "expected a number above 5" in raw.step(sequence=4, **rows()).refusal
    assert len(server.rows) == 1


def test_an_agent_cannot_have_two_lanes(server, raw):
    hello = raw_hello(multi_agent=True)
    hello.roles[0].name = "player"
    raw.greet(hello)
    first, second = ({"lane": lane, "episode": 1, "name": "ann"} for lane in (1, 2))
    assert "has an open lane" in raw.step(starts=[{"episode": 1}], joins=[first, second]).refusal
    assert raw.step(starts=[{"episode": 1}], joins=[first], **rows()).actions
    assert "has an open lane" in raw.step(joins=[second]).refusal
    assert "it needs an agent" in raw.step(joins=[{"lane": 2, "episode": 1}]).refusal
    assert raw.step(joins=[second], rows=[raw_rows(2), raw_rows(1, kind="TRUNCATED")]).actions


def observing(space):
    return {"roles": [{"observation_space": space, "action_space": {"discrete": {"n": 3}}}]}


def keyed(*keys):
    return {"dict": {"entries": [{"key": key, "space": {"discrete": {"n": 9}}} for key in keys]}}


def test_a_client_that_returns_with_its_keys_in_another_order_starts_over(server, raw):
    raw.greet(raw_hello(client_id="x" * 16, **observing(keyed("a", "b"))))
    step = opening(1, observations=[struct.pack("<q", 1), struct.pack("<q", 2)])
    raw.step(**step)
    with RawClient(server.address) as again:
        assert not again.greet(raw_hello(client_id="x" * 16, **observing(keyed("b", "a")))).resumed
        again.step(**step)
    assert [row.observation for row in server.rows] == [{"a": 1, "b": 2}, {"a": 2, "b": 1}]


BYTE = {"dtype": "UINT8", "low": b"\0", "high": b"\1"}
BAD_HELLOS = [
    ({"client_id": "short"}, "client_id: expected a random text"),
    ({"roles": []}, "roles: expected one role"),
    ({"roles": [{}, {}]}, "roles: expected one role"),
    (observing({}), "observation_space: missing or unknown"),
    (observing({"discrete": {"n": 0}}), "expected at least 1 choice"),
    (observing({"discrete": {"n": 2, "start": 2**63 - 1}}), "all within int64"),
    (observing({"box": {"shape": [1]}}), "dtype is missing"),
    (observing({"box": {**BYTE, "low": b"\2"}}), "low <= high"),
    (observing({"box": {**BYTE, "shape": [3], "low": b"\0\0"}}), "a bound of 1 or 3 uint8"),
    (observing({"box": {**BYTE, "shape": [2**31, 2**31]}}), "--max-message-bytes"),
    (observing({"multi_discrete": {"shape": [2], "nvec": [2]}}), "an nvec and a start for each"),
    (observing(keyed("a", "a")), "none twice"),
]


def test_a_bad_hello_is_refused_and_fixes_no_spaces(server):
    for changes, message in BAD_HELLOS:
        with RawClient(server.address) as raw:
            code, details = ending_of(raw.greet, raw_hello(**changes))
        assert (code, message in details) == (Code.INVALID_ARGUMENT, True), details
    assert server.hub.declaration is None


def test_a_message_out_of_turn_ends_the_stream(server):
    with RawClient(server.address) as raw:
        assert ending_of(raw.step) == (Code.INVALID_ARGUMENT, "Expected a hello, got a step.")
    with RawClient(server.address) as raw:
        raw.greet()
        assert ending_of(raw.greet) == (Code.INVALID_ARGUMENT, "Expected a step, got a hello.")
    with RawClient(server.address) as raw:
        assert "Expected a ClientMessage" in ending_of(raw.send, b"\xff\xff")[1]


def test_a_newer_minor_version_works(raw):
    unknown_field = b"\xf8\x07\x01"
    hello = raw_hello(version={"major": 1, "minor": 7}).SerializeToString() + unknown_field
    assert raw.greet(messages.Hello.FromString(hello)).version.minor == 2
    assert raw.step(**opening(1)).actions


@pytest.mark.parametrize("major", [0, 2])
def test_another_major_version_is_refused_naming_both(raw, major):
    code, details = ending_of(raw.greet, raw_hello(version={"major": major, "minor": 3}))
    assert code == Code.FAILED_PRECONDITION
    assert f"protocol {major}.3, and the server 1.2" in details


def test_silent_clients_hold_nobody_up_and_the_status_names_them(server, raw):
    with server.connect(name="dozing"), server.connect(name="busy") as client:
        episode = client.start_episode()
        for _ in range(20):
            episode.act(ZEROS)
        dozing, busy = server.hub.describe_clients()
        assert (dozing["name"], dozing["steps"], busy["steps"]) == ("dozing", 0, 19)
        assert dozing["idle_s"] > busy["idle_s"]


def test_a_stream_that_never_says_hello_is_ended(server, monkeypatch):
    monkeypatch.setattr("bridge_server.transport.gateway._HELLO_S", 0.01)
    with RawClient(server.address) as raw:
        assert raw.call.code() == Code.UNAVAILABLE


def test_health_and_reflection(server):
    bridge = "rllib_bridge.v1.Bridge"
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for service in ("", bridge):
            request = health_pb2.HealthCheckRequest(service=service)
            answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE_S)
            assert answer.status == health_pb2.HealthCheckResponse.SERVING
        ask = reflection_pb2.ServerReflectionRequest
        listed, described = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            iter([ask(list_services=""), ask(file_containing_symbol=bridge)]), timeout=PATIENCE_S
        )
    names = {service.name for service in listed.list_services_response.service}
    assert names >= {bridge, "rllib_bridge.v1.Control", "grpc.health.v1.Health"}
    (file,) = described.file_descriptor_response.file_descriptor_proto
    assert (
        descriptor_pb2.FileDescriptorProto.FromString(file).service[0].method[0].name == "Connect"
    )
