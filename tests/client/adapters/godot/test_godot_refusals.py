"""What no sound game sends comes from a socket of the test's."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bridge_client.adapters.godot.spaces import Observations
from bridge_client.cli import main
from tests.support.processes import free_address, wait_until
from tests.support.wire import Server

SEEN = {"obs": {"space": "box", "size": [2]}}
MOVE = {"move": {"action_type": "discrete", "size": 2}}


def frame(message):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return len(data).to_bytes(4, "little") + data


def hello(**changes):
    """In the form of the plug-in's version 0.3."""
    fields = {"n_agents": 1, "observation_space": SEEN, "action_space": MOVE}
    return frame({"type": "env_info", **fields, **changes})


def step(**changes):
    fields = {"obs": [{"obs": [0, 0]}], "reward": [0], "done": [False]}
    return frame({"type": "step", **fields, **changes})


def box(**entry):
    return {"obs": SEEN["obs"] | entry}


BEGUN = hello() + frame({"type": "reset"})
CAMERA = hello(observation_space={"eye_2d": {"space": "box", "size": [2, 2, 3]}}) + BEGUN[-21:]
FAULTS = [
    (b"GET / HTTP/1.1\r\n", "a message of 542,393,671 bytes, and the limit is 134,217,728"),
    (frame(b'{"type": env}'), "not JSON"),
    (frame(b"[" * 100_000), "nested too deeply"),
    (frame([1]), 'Expected a message of the type "env_info"'),
    (hello()[:-5], "The game has quit"),
    (hello(n_agents=10**9), "n_agents: expected from 1 to 65,536"),
    (hello(action_space=[MOVE, MOVE]), "an entry for each of the 1 agents"),
    (hello(n_agents=2, observation_space=[SEEN, box(size=[3])]), "a policy_name of its own"),
    (hello(observation_space=box(space="repeated")), '"box" or "discrete", got \'repeated\''),
    (hello(observation_space=box(size=[0])), 'whole numbers from 1 for "size"'),
    (hello(observation_space=box(size=[10**6] * 2)), "above the limit"),
    (hello(observation_space=box(low=1, high=0)), "with the lower first"),
    (hello(action_space={"move": {"size": 2}}), 'get_action_space()["move"]: expected the action_'),
    (BEGUN + step(done=[]), '"done": expected a list'),
    (BEGUN + step(obs=[{"ob": [0, 0]}]), 'lacks "obs"'),
    (BEGUN + step(obs=[{"obs": [0]}]), "expected shape (2,), got (1,)"),
    (BEGUN + step() + step(reward=[None]), "reward: expected"),
    (CAMERA + step(obs=[{"eye_2d": "00ff"}]), "expected 12 bytes"),
    (CAMERA + step(obs=[{"eye_2d": "zz"}]), "expected hexadecimal text"),
]


@pytest.fixture(scope="module")
def port():
    return free_address().rpartition(":")[2]


@pytest.mark.parametrize(("sent", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_wrong_message_is_named(port, capsys, caplog, sent, message):
    with Server() as server, ThreadPoolExecutor() as pool:
        flags = ["--port", port, "--timeout=60", "--address", server.address]
        status = pool.submit(main, ["godot", *flags])
        wait_until(lambda: "Press Play" in caplog.text, "the adapter")
        with socket.create_connection(("127.0.0.1", int(port))) as game:
            with contextlib.suppress(OSError):
                game.sendall(sent)
                game.shutdown(socket.SHUT_WR)
            assert status.result() == 1
    assert message in capsys.readouterr().err


def test_what_is_no_game_is_named(tmp_path, capsys):
    (tmp_path / "game.x86_64").write_text("#!/bin/sh\nexit 4\n")
    (tmp_path / "game.pck").touch()
    for words, message in [
        ([tmp_path / "absent"], "no such file"),
        ([tmp_path], "has no project.godot"),
        ([tmp_path / "game.x86_64"], "chmod +x"),
        ([tmp_path / "game.pck", "--godot", tmp_path / "absent"], "was not found"),
        ([tmp_path, "--game-arg=action_repeat=0"], "action_repeat: expected a whole number"),
        (["--gui"], "for a game that we start"),
    ]:
        assert main(["godot", *map(str, words)]) == 1
        assert message in capsys.readouterr().err
    (tmp_path / "game.x86_64").chmod(0o755)
    assert main(["godot", str(tmp_path / "game.x86_64")]) == 1
    assert "Before it connected, the game quit with status 4" in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert main(["godot", "--port", str(other.getsockname()[1])]) == 1
    assert "Another trainer may be waiting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("size", "is_old"), [([3, 2.0, 5.0], False), ([5, 2, 3], True), ([2, 5, 3], False)]
)
def test_an_image_keeps_its_rows_however_its_size_is_declared(size, is_old):
    picture = np.arange(30, dtype=np.uint8).reshape(2, 5, 3)
    camera = Observations({"eye_2d": {"space": "box", "size": size}}, is_old=is_old)
    np.testing.assert_array_equal(camera.read({"eye_2d": picture.tobytes().hex()}), picture)
