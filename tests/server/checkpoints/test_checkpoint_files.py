"""Checkpoints as files: what they keep, and what survives damage, full disks and kills."""

import errno
import functools
import itertools
import json
import logging
import math
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client.wire.declaration import Declaration, Role
from bridge_server.checkpoints import (
    Checkpoint,
    CheckpointStore,
    Score,
    declaration_from_json,
    declaration_to_json,
    read_checkpoint,
    write_checkpoint,
)
from bridge_server.checkpoints.manifest import FORMAT
from bridge_server.errors import CheckpointError
from tests.server.checkpoints.numbered import listing, number_in, numbered, save
from tests.support.processes import ROOT


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def flip_last_byte(file):
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)


def set_format(checkpoint, number):
    file = checkpoint / "checkpoint.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "format": number}))


def test_arrays_come_back_equal_and_writable(tmp_path):
    grid = np.arange(24.0).reshape(4, 6)
    arrays = {
        "scalar": np.array(3.5),
        "transposed": grid.T,
        "strided": grid[::-2, 1::2],
        "broadcast": np.broadcast_to(np.float32(2), (2, 2)),
        "empty": np.zeros((0, 3), np.int64),
        "flags": np.array([True, False]),
        "pixels/ü.0": np.arange(5, dtype=np.uint8),
        "big_endian": np.arange(3, dtype=">i4"),
        "infinite": np.array([np.inf], np.float16),
    }
    write_checkpoint(tmp_path / "c", Checkpoint({}, {"replay": arrays, "normalizers": {}}))
    tensors = read_checkpoint(tmp_path / "c").tensors
    assert tensors["normalizers"] == {}
    assert tensors["replay"].keys() == arrays.keys()
    for name, array in tensors["replay"].items():
        assert (array.shape, array.dtype.name) == (arrays[name].shape, arrays[name].dtype.name)
        assert np.array_equal(array, arrays[name])
        array[...] = 0
    assert read_checkpoint(tmp_path / "c").tensors["replay"]["scalar"] == 3.5


def test_content_comes_back_equal_from_strict_json(tmp_path):
    content = {
        "limits": [math.inf, -math.inf, 0.1, 2**70, None, True, "ü\n"],
        "by_number": {1: {"$float": "text"}, "1": {"$items": 2}},
        "from_numpy": np.float32(0.5),
    }
    write_checkpoint(tmp_path, Checkpoint(content, {}))
    assert read_checkpoint(tmp_path).content == content
    assert strict_json((tmp_path / "checkpoint.json").read_text())["format"] == FORMAT


def test_a_change_of_line_endings_is_no_damage(tmp_path):
    write_checkpoint(tmp_path, numbered(1))
    file = tmp_path / "checkpoint.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert number_in(tmp_path) == 1


def test_only_the_parts_asked_for_are_read(tmp_path):
    write_checkpoint(tmp_path, numbered(1))
    (tmp_path / "optimizers.safetensors").unlink()
    assert list(read_checkpoint(tmp_path, ["weights", "normalizers"]).tensors) == ["weights"]


def test_all_files_are_as_readable_as_the_umask_says(tmp_path):
    write_checkpoint(tmp_path / "c", numbered(1))
    (tmp_path / "c" / "plain").touch()
    assert len({file.stat().st_mode for file in (tmp_path / "c").iterdir()}) == 1


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        (numbered(math.nan), r'weights\["w"\] holds NaN'),
        (numbered(math.inf), r'weights\["w"\] holds NaN or infinity'),
        (Checkpoint({"settings": {"f": print}}, {}), r'content\["settings"\]\["f"\]'),
        (Checkpoint({}, {"replay": {"infos": np.array([{}])}}), r'replay\["infos"\].*object'),
        (Checkpoint({}, {"../weights": {}}), "lower-case word"),
    ],
)
def test_what_cannot_be_stored_is_named_and_changes_nothing(tmp_path, checkpoint, message):
    write_checkpoint(tmp_path / "old", numbered(1))
    before = listing(tmp_path)
    for path in (tmp_path / "old", tmp_path / "new" / "deep"):
        with pytest.raises(CheckpointError, match=message):
            write_checkpoint(path, checkpoint)
    assert (listing(tmp_path), number_in(tmp_path / "old")) == (before, 1)


def test_replacing_drops_former_parts_and_keeps_the_users_files(tmp_path):
    write_checkpoint(tmp_path, numbered(1, parts=["weights", "replay"]))
    (tmp_path / "policy.onnx").touch()
    write_checkpoint(tmp_path, numbered(2, parts=["weights"]))
    assert listing(tmp_path) == ["checkpoint.json", "policy.onnx", "weights.safetensors"]
    assert number_in(tmp_path) == 2


@pytest.mark.parametrize("file", ["c", "c/thesis.tex", "c/checkpoint.json"])
def test_only_a_checkpoint_is_ever_replaced(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text('{"epoch": 3}')
    before = listing(tmp_path)
    with pytest.raises(CheckpointError, match="exists and is not a checkpoint"):
        write_checkpoint(tmp_path / "c", numbered(1))
    assert (listing(tmp_path), (tmp_path / file).read_text()) == (before, '{"epoch": 3}')


@pytest.mark.parametrize("name", ["checkpoint.json", "optimizers.safetensors"])
def test_no_changed_bit_goes_unnoticed(tmp_path, name):
    write_checkpoint(tmp_path, numbered(1))
    data = (tmp_path / name).read_bytes()
    for index in range(len(data)):
        (tmp_path / name).write_bytes(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :])
        with pytest.raises(CheckpointError, match=f"{name} is damaged"):
            read_checkpoint(tmp_path)


def test_a_short_or_missing_file_is_named(tmp_path):
    write_checkpoint(tmp_path, numbered(1))
    os.truncate(tmp_path / "weights.safetensors", 10)
    with pytest.raises(CheckpointError, match=r"weights.safetensors is damaged: .* found 10\."):
        read_checkpoint(tmp_path)
    (tmp_path / "weights.safetensors").unlink()
    with pytest.raises(CheckpointError, match=r"weights.safetensors is damaged: it is missing"):
        read_checkpoint(tmp_path)


def test_a_newer_format_is_refused_and_not_passed_over(tmp_path):
    store = CheckpointStore(tmp_path)
    save(store, 1)
    set_format(save(store, 2), FORMAT + 1)
    for attempt in (store.resumable, lambda: read_checkpoint(tmp_path)):
        with pytest.raises(CheckpointError, match=f"newer checkpoint format {FORMAT + 1}.*Upgrade"):
            attempt()


def test_a_run_directory_stands_for_its_latest_checkpoint(tmp_path):
    store = CheckpointStore(tmp_path / "checkpoints")
    save(store, 1, score=9)
    save(store, 2, score=0)
    for name in (".", "checkpoints", "checkpoints/latest", "checkpoints/latest/checkpoint.json"):
        assert number_in(tmp_path / name) == 2
    assert number_in(str(tmp_path / "checkpoints" / "best")) == 1


def test_a_path_with_no_checkpoint_says_what_is_there(tmp_path):
    (tmp_path / "link").symlink_to("000001-iteration-1")
    (tmp_path / "rllib").mkdir()
    (tmp_path / "rllib" / "rllib_checkpoint.json").touch()
    for name, message in [
        (".", "has no checkpoint.json"),
        ("absent", "No such file"),
        ("link", "link to 000001-iteration-1"),
        ("rllib", "bridge-server import"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            read_checkpoint(tmp_path / name)


@pytest.mark.parametrize("in_store", [False, True])
def test_a_reader_beside_a_writer_always_gets_a_whole_checkpoint(tmp_path, in_store):
    store = CheckpointStore(tmp_path)

    def write(*numbers):
        for number in numbers:
            save(store, number) if in_store else write_checkpoint(tmp_path, numbered(number))

    write(0)
    writer = threading.Thread(target=write, args=range(1, 41))
    writer.start()
    seen = []
    while writer.is_alive():
        seen.append(number_in(tmp_path))
    assert seen == sorted(seen)
    assert number_in(tmp_path) == 40


def test_spaces_survive_strict_json_exactly():
    awkward = np.float32([-np.inf, 0.1, 7.038531e-26, -3.4028235e38])
    observations = spaces.Dict(
        [
            ("z", spaces.Box(awkward, np.inf)),
            ("wide", spaces.Box(0, np.uint64([2**64 - 1, 2**63 + 1]), dtype=np.uint64)),
            ("fine", spaces.Box(np.array([[0.1 + 0.2], [0]]), 1, dtype=np.float64)),
            ("scalar", spaces.Box(0, 1, ())),
            ("flags", spaces.Box(0, 1, (2,), np.bool_)),
            ("a", spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary([2, 2])])),
        ]
    )
    choices = spaces.MultiDiscrete([[2, 3]], start=[[-1, 0]])
    roles = {"b": Role(observations, choices), "a": Role(choices, spaces.Discrete(3, start=-1))}
    declaration = Declaration(roles, multi_agent=True, state_space=spaces.Box(-1, 1, (2,)))
    restored = declaration_from_json(strict_json(json.dumps(declaration_to_json(declaration))))
    assert restored.to_hello() == declaration.to_hello()


def test_an_image_space_is_short_and_bounds_are_readable():
    by_channel = np.broadcast_to(np.float32([4.8, 1, np.inf]), (84, 84, 3))
    declaration = Declaration.single(spaces.Box(0, by_channel), spaces.Discrete(2))
    data = declaration_to_json(declaration)
    space = data["roles"]["default"]["observation_space"]
    assert (space["low"], space["high"]) == (0, [4.8, 1, "inf"])
    assert declaration_from_json(data).to_hello() == declaration.to_hello()


def test_spaces_that_cannot_be_read_are_a_checkpoint_error():
    with pytest.raises(CheckpointError, match="Graph"):
        declaration_from_json({"roles": {"a": {"observation_space": {"type": "Graph"}}}})


def kept(directory):
    return sorted(number_in(path) for path in directory.iterdir() if not path.is_symlink())


def test_the_store_keeps_latest_its_fallback_and_best(tmp_path):
    store = CheckpointStore(tmp_path / "checkpoints")
    assert store.resumable() is None
    assert not (tmp_path / "checkpoints").exists()
    best = []
    for number, score in enumerate([None, None, -5, 0, -1, None, math.nan, 0]):
        store = CheckpointStore(tmp_path / "checkpoints")  # Nothing depends on its memory.
        saved = save(store, number, score)
        best.append(number_in(tmp_path / "checkpoints" / "best"))
    assert best == [0, 1, 2, 3, 3, 3, 3, 7]
    assert kept(tmp_path / "checkpoints") == [6, 7]
    assert store.resumable() == saved == (tmp_path / "checkpoints" / "latest").resolve()


def test_a_checkpoint_saved_for_its_score_is_neither_latest_nor_part_of_the_history(tmp_path):
    def save_best(number, score):
        write = functools.partial(write_checkpoint, checkpoint=numbered(number))
        store.save(write, iteration=number, score=score, latest=False)
        return number_in(tmp_path / "best")

    store = CheckpointStore(tmp_path, keep=3)
    save(store, 10)
    assert save_best(4, Score(9)) == 4
    assert save_best(5, Score(9)) == 5
    assert save_best(6, Score(1, contest=1)) == 6
    assert kept(tmp_path) == [6, 10]
    assert number_in(store.resumable()) == number_in(tmp_path / "latest") == 10
    for number in (11, 12, 13):
        save(store, number)
    assert kept(tmp_path) == [6, 11, 12, 13]


def test_a_score_as_the_first_release_noted_it_still_counts(tmp_path):
    store = CheckpointStore(tmp_path)
    (save(store, 1) / "score.json").write_text("7.5")
    for number in (2, 3, 4):
        save(store, number, score=7)
    assert store.best() == ((tmp_path / "best").resolve(), Score(7.5))


def test_the_last_save_is_latest_whatever_its_iteration(tmp_path):
    store = CheckpointStore(tmp_path)
    for number in (5, 5, 3):
        saved = save(store, number)
        assert store.resumable() == saved


def test_resume_names_a_damaged_checkpoint_and_falls_back(tmp_path, caplog):
    store = CheckpointStore(tmp_path)
    good, bad = save(store, 1, score=1), save(store, 2, score=9)
    flip_last_byte(bad / "optimizers.safetensors")
    store = CheckpointStore(tmp_path)
    with caplog.at_level(logging.WARNING):
        assert store.resumable() == good
    assert f"{bad / 'optimizers.safetensors'} is damaged" in caplog.text
    save(store, 2, score=0)
    assert (kept(tmp_path), number_in(tmp_path / "best")) == ([1, 2], 1)


def test_a_run_whose_checkpoints_are_all_lost_does_not_start_afresh(tmp_path):
    store = CheckpointStore(tmp_path)
    first, second = save(store, 1), save(store, 2)
    flip_last_byte(first / "weights.safetensors")
    (second / "checkpoint.json").unlink()
    with pytest.raises(CheckpointError, match=f"(?s)cannot resume.*{second.name}.*{first.name}"):
        store.resumable()
    shutil.rmtree(first)
    shutil.rmtree(second)
    with pytest.raises(CheckpointError, match="cannot resume"):
        store.resumable()


COPIES = {
    "moved": shutil.move,
    "with links": lambda source, target: shutil.copytree(source, target, symlinks=True),
    "links followed": shutil.copytree,
    "links dropped": lambda source, target: shutil.copytree(
        source, target, ignore=shutil.ignore_patterns("latest", "best")
    ),
    "only what the links name": lambda source, target: shutil.copytree(
        source, target, ignore=shutil.ignore_patterns("0*")
    ),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copied_run_carries_on(tmp_path, way):
    for number, score in enumerate([9, 1, 2, 3]):
        save(CheckpointStore(tmp_path / "a"), number, score)
    COPIES[way](tmp_path / "a", tmp_path / "b")
    shutil.rmtree(tmp_path / "a", ignore_errors=True)
    store = CheckpointStore(tmp_path / "b")
    assert number_in(store.resumable()) == 3
    save(store, 4, score=5)
    assert (kept(tmp_path / "b"), number_in(tmp_path / "b" / "best")) == ([0, 3, 4], 0)
    assert number_in(tmp_path / "b" / "latest") == 4


def test_a_failing_writer_leaves_no_trace(tmp_path):
    def write(path):
        write_checkpoint(path, numbered(1))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        CheckpointStore(tmp_path / "checkpoints").save(write, iteration=1, score=None)
    assert listing(tmp_path) == []


# This runs in a mount namespace of its own, so that the small disk ends with it.
FULL_DISK = """
import sys
from pathlib import Path
import pytest
from bridge_server.checkpoints import CheckpointStore, write_checkpoint
from bridge_server.checkpoints.manifest import FORMAT
from bridge_server.checkpoints import Score
from bridge_server.errors import CheckpointError
from tests.server.checkpoints.numbered import listing, number_in, numbered, save

disk = Path(sys.argv[1])
store = CheckpointStore(disk / "checkpoints")
save(store, 1)
write_checkpoint(disk / "single", numbered(1))
before = listing(disk)
for attempt in (
    lambda: save(store, 2, size=40_000),
    lambda: write_checkpoint(disk / "single", numbered(2, size=40_000)),
    lambda: write_checkpoint(disk / "new", numbered(2, size=40_000)),
):
    with pytest.raises(CheckpointError, match="No space left on device"):
        attempt()
    assert listing(disk) == before
assert number_in(store.resumable()) == number_in(disk / "single") == 1
assert number_in(save(store, 3)) == 3
"""


def test_a_full_disk_keeps_the_previous_checkpoint(tmp_path):
    mount = 'mount -t tmpfs -o size=256k tmpfs "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("This machine does not allow mounting a tmpfs.")
    command = [*on_small_disk, sys.executable, "-c", FULL_DISK, tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)


def test_a_disk_that_fills_at_any_flush_keeps_a_whole_checkpoint(tmp_path, monkeypatch):
    fsync = os.fsync
    outcomes = set()
    for failing in itertools.count():
        store = CheckpointStore(tmp_path / str(failing))
        save(store, 1)
        calls = itertools.count()

        def flush(descriptor, calls=calls, failing=failing):
            if next(calls) >= failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", flush)
            try:
                save(store, 2)
                break
            except CheckpointError as error:
                message = str(error)
        assert "No space left on device" in message
        assert not list((tmp_path / str(failing)).rglob(".*"))
        outcomes.add(number_in(store.resumable()))
    assert outcomes == {1, 2}


# For each call that touches the file system, a forked writer gets SIGKILL just before it.
KILLS = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from bridge_server.checkpoints import CheckpointStore, write_checkpoint
from tests.server.checkpoints.numbered import numbered, save

def write(directory, number):
    save(CheckpointStore(directory / "run"), number, score=number)
    write_checkpoint(directory / "single", numbered(number, parts=["weights", f"p{number}"]))

for moment in itertools.count():
    directory = Path(sys.argv[1], str(moment))
    shutil.copytree(Path(sys.argv[1], "start"), directory, symlinks=True)
    if os.fork() == 0:
        calls = itertools.count()
        def hook(event, arguments):
            if event.startswith(("open", "os.")) and event != "os.kill" and next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        write(directory, 3)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status != -signal.SIGKILL:
        sys.exit(status)
"""


@pytest.mark.parametrize("first", [True, False])
def test_a_kill_at_any_step_of_a_write_loses_nothing(tmp_path, first):
    (tmp_path / "start").mkdir()
    for number in () if first else (1, 2):
        save(CheckpointStore(tmp_path / "start" / "run"), number, score=number)
        write_checkpoint(tmp_path / "start" / "single", numbered(number))
    subprocess.run([sys.executable, "-c", KILLS, tmp_path], cwd=ROOT, check=True)
    directories = sorted(tmp_path.glob("[0-9]*"), key=lambda path: int(path.name))
    assert len(directories) > 40
    found = []
    for directory in directories:
        store = CheckpointStore(directory / "run")
        found.append(number_in(path) if (path := store.resumable()) else 0)
        if not first:
            for path in ("single", "run/latest", "run/best"):
                assert number_in(directory / path) in (2, 3)
        save(store, 4, score=0)
        write_checkpoint(directory / "single", numbered(4, parts=["weights"]))
        assert number_in(directory / "run" / "best") == (found[-1] or 4)
        assert listing(directory / "single") == ["checkpoint.json", "weights.safetensors"]
        assert not list(directory.rglob(".*"))
    assert found == sorted(found)
    assert set(found) == {0 if first else 2, 3}
