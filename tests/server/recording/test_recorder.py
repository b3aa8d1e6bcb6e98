"""Recordings, from real clients through a trainer to pandas, and back."""

import errno
import json
import shutil
import signal
import threading

import numpy as np
import pandas
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from pyarrow import parquet

from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.layout import Layout
from bridge_server import ConfigError, Trainer
from bridge_server.checkpoints import disk
from bridge_server.recording import recorder
from bridge_server.recording.directory import RecordingError, recorded_spaces
from bridge_server.recording.reader import read_stretches
from sims import counter
from sims.counter import Counter
from tests.server.rllib.export.models import EVERY_ACTION, EVERY_LEAF, IMAGE
from tests.support.harness import bench, play_env, spaces_of
from tests.support.processes import ROOT, Process, wait_until

FIXTURE = ROOT / "tests" / "fixtures" / "recording_1" / "cartpole"
COUNTER = spaces_of(Counter())


def read(directory):
    return read_stretches(directory, recorded_spaces(directory), "all")


def assert_counts(steps):
    """Holds rows against the counter simulator's rules."""
    for _, own in steps.groupby("episode"):
        seen, episode = np.stack(own.observation), int(own.observation.iloc[0][1])
        assert (seen[:, :2] == seen[0, :2]).all()
        assert list(seen[:, 2]) == list(own.step) == list(range(len(own)))
        assert list(own.reward) == list(map(counter.reward, own.step, own.action))
        assert not (own.terminated | own.truncated).iloc[:-1].any()
        if len(own) == counter.length(episode):
            last = own.iloc[-1]
            assert last.terminated == counter.terminates(episode) != last.truncated
            assert list(last.last_observation) == [*seen[0, :2], len(own)]


def test_every_step_of_every_kind_of_client_is_recorded_as_it_was_played(tmp_path):
    kinds = [("remote", True), ("remote", False), ("local", True)]
    logs = [[] for _ in kinds]
    with bench(record=tmp_path) as run:
        for number, (mode, train) in enumerate(kinds):
            playing = (play_env, Counter(number), 6, logs[number], train)
            run.start(*playing, inference_mode=mode, name=f"sim{number}", **COUNTER)
        for future in run.futures:
            run.serve_until(future)
    steps = pandas.read_parquet(tmp_path)
    assert_counts(steps)
    assert set(steps.source) == {"policy"}
    for number, (_, train) in enumerate(kinds):
        own = steps[steps.client == f"sim{number}"].sort_values(["episode", "step"])
        assert list(own.action) == [action for _, action, *_ in logs[number]]
        assert set(own.evaluation) == {not train}


def test_the_trainers_own_evaluations_are_marked_and_unfinished_episodes_are_truncated(tmp_path):
    with bench(record=tmp_path) as run:
        run.start(play_env, Counter(), **COUNTER)
        run.trainer.evaluate(3)
        run.trainer.train()
    steps = pandas.read_parquet(tmp_path)
    assert_counts(steps)
    episodes = steps.groupby("episode").last()
    assert list(episodes.evaluation[:4]) == [True, True, True, False]
    assert (episodes.terminated | episodes.truncated).all()


def test_logged_values_of_every_space_come_back_unchanged(tmp_path):
    space = Dict(camera=IMAGE, rest=EVERY_LEAF, seed=0)
    EVERY_ACTION.seed(0)
    seen, done = [space.sample() for _ in range(4)], [EVERY_ACTION.sample() for _ in range(3)]
    mask = {"gear": np.arange(1, 5) == done[1]["gear"]}

    def play(client):
        with client.start_episode() as episode:
            for step, action in enumerate(done):
                extras = {"mask": mask, "info": {"wind": 3}} if step == 1 else {}
                episode.log_action(seen[step], action, step / 4, **extras)
            episode.end(seen[3], 7.0, terminated=True, stats={"laps": 2})

    settings = {"options.level": 2, "model.image_features": 2}
    with bench(settings=settings, record=tmp_path) as run:
        run.serve_until(run.start(play, observation_space=space, action_space=EVERY_ACTION))
    steps, (stretch,) = pandas.read_parquet(tmp_path), read(tmp_path)
    assert list(steps.source) == ["logged"] * 3
    assert steps["observation/camera"][1] == seen[1]["camera"].tobytes()
    assert steps["observation/rest/a%2Fb%25"][2] == seen[2]["rest"]["a/b%"]
    texts = steps["info"][1], steps.stats[2], steps.options[0]
    assert [json.loads(text) for text in texts] == [{"wind": 3}, {"laps": 2}, {"level": 2}]
    role = recorded_spaces(tmp_path).roles["default"]
    np.testing.assert_equal(stretch.observations, Layout(role.observation_space, "").pack(seen))
    np.testing.assert_equal(stretch.actions, Layout(role.action_space, "").pack(done))
    assert (list(stretch.rewards), stretch.terminated) == ([0.25, 0.5, 7.0], True)
    assert [list(own.sum(axis=1)) for own in stretch.masks if own is not None][-1] == [4, 1, 4]


def test_agents_with_their_own_spaces_turns_and_lives(tmp_path):
    roles = {"cat": Role(Discrete(9), Discrete(2)), "dog": Role(Box(0, 9, (1,)), Box(-1, 1, (2,)))}

    def play(client):
        with client.start_episode() as episode:
            episode.join("tom", "cat")
            episode.join(7, "dog")
            episode.act({"tom": 0, 7: [0]}, state=[0])
            episode.act({7: [1]}, {"tom": 1, 7: 10}, state=[1])
            episode.leave("tom", 2, 2, terminated=True)
            episode.join("tom", "cat")
            episode.act({"tom": 3, 7: [2]}, {7: 20}, state=[2])
            episode.end({"tom": 4, 7: [3]}, {"tom": 4, 7: 30}, terminated=False, state=[3])

    with bench(record=tmp_path) as run:
        run.serve_until(run.start(play, roles=roles, state_space=Box(0, 9, (1,))))
    steps = pandas.read_parquet(tmp_path).sort_values(["agent", "life", "step"])
    assert list(steps.agent) == ["7", "7", "7", "tom", "tom"]
    assert list(steps.reward) == [10, 20, 30, 3, 4]
    assert [state[0] for state in steps.state] == [0, 1, 2, 0, 2]
    assert list(steps["cat/observation"].dropna()) == [0, 3]
    lives = [
        (own.agent, own.observations[0].ravel().tolist(), own.terminated) for own in read(tmp_path)
    ]
    assert lives == [("tom", [0, 2], True), ("tom", [3, 4], False), ("7", [0, 1, 2, 3], False)]


def test_a_late_action_is_recorded_as_the_one_that_was_applied(tmp_path):
    log = []

    def play(client):
        env = Counter()
        play_env(client, env, 1)
        with run.trainer._hub.lock:  # The server can answer nothing meanwhile.
            play_env(client, env, 1, log)

    with bench(record=tmp_path) as run:
        late = {"action_deadline_s": 0.01, "fallback_action": 3, **COUNTER}
        connecting = run._submit(lambda: run.start(play, **late).result())
        run.serve_until(connecting)
    steps = pandas.read_parquet(tmp_path)
    assert_counts(steps)
    assert list(steps.source[1:]) == ["fallback"] * len(log)
    assert not read(tmp_path)[1].chosen.any()


def log_pictures(client, count):
    with client.start_episode() as episode:
        for step in range(count):
            episode.log_action(np.full(IMAGE.shape, step, np.uint8), 0)
        episode.end(np.zeros(IMAGE.shape, np.uint8), 0, terminated=False)


PICTURES = {"observation_space": IMAGE, "action_space": Discrete(2)}


def test_a_long_episode_is_written_in_parts_on_another_thread_however_slow_the_disk(
    tmp_path, monkeypatch
):
    threads, write = set(), parquet.write_table

    def slowly(*arguments, **options):
        threads.add(threading.current_thread().name)
        threading.Event().wait(0.1)
        write(*arguments, **options)

    monkeypatch.setattr(recorder, "FILE_BYTES", 3 * IMAGE.low.size)
    monkeypatch.setattr(parquet, "write_table", slowly)
    with bench(record=tmp_path) as run:
        run.serve_until(run.start(log_pictures, 60, **PICTURES))
    assert threads == {"recorder"}
    assert max(parquet.read_metadata(file).num_rows for file in tmp_path.glob("*.parquet")) <= 12
    (stretch,) = read(tmp_path)
    assert list(stretch.observations[0][:-1, 0, 0, 0]) == list(range(60))


@pytest.mark.parametrize("failures", [2, 10**9])
def test_a_full_disk_loses_nothing_if_it_recovers_and_is_an_error_if_not(
    tmp_path, monkeypatch, failures
):
    tries = []

    def failing(draft):
        tries.append(draft)
        if 1 < len(tries) <= 1 + failures:  # The first is the description.
            raise OSError(errno.ENOSPC, "full")

    def record():
        with bench(record=tmp_path) as run:
            run.serve_until(run.start(log_pictures, 5, **PICTURES))
            wait_until(lambda: len(tries) > 3, "three tries")

    monkeypatch.setattr(recorder, "FILE_SECONDS", 0.01)
    monkeypatch.setattr(disk, "sync", failing)
    if failures == 2:
        record()
        assert list(pandas.read_parquet(tmp_path).step) == list(range(5))
    else:
        with pytest.raises(RecordingError, match=r"No space left on device\. 5 steps are not"):
            record()
        assert [path.name for path in tmp_path.iterdir()] == ["_recording.json"]


def test_a_directory_that_cannot_be_used_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RecordingError, match="Cannot record to"):
        Trainer(listen="127.0.0.1:0", record=tmp_path / "file")
    used = shutil.copytree(FIXTURE, tmp_path / "used")
    with pytest.raises(RecordingError, match="other spaces"), bench(record=used) as run:
        run.serve_until(run.start(log_pictures, 2, **PICTURES))
    assert len(pandas.read_parquet(used)) == 200


def test_a_killed_run_leaves_readable_files_and_its_resumption_adds_to_them(tmp_path):
    episodes, counts = tmp_path / "episodes", []
    command = ["bridge-server", "--run-dir", tmp_path, "--resume"]
    first = ["--algo", "PPO", "--listen", "127.0.0.1:0", "--record", "--set", "num_epochs=1"]
    first += ["train_batch_size=64", "--sim", "bridge-client gym sims.counter:Counter"]
    with Process(*command, *first) as server:
        server.wait_until(lambda: list(episodes.glob("*.parquet")), "a file")
        server.popen.send_signal(signal.SIGKILL)
    counts.append(len(pandas.read_parquet(episodes)))
    with Process(*command, "--stop-seconds", 0.5) as server:
        assert server.wait() == 0, server.output
    steps = pandas.read_parquet(episodes)
    assert 0 < counts[0] < len(steps)
    assert_counts(steps)


def test_a_recording_of_format_1_can_be_read():
    stretches = read(FIXTURE)
    assert [(len(own.rewards), own.terminated) for own in stretches] == [(50, False)] * 4
    assert recorded_spaces(FIXTURE).roles["default"].action_space == Discrete(2)
    assert stretches[0].observations[0].shape == (51, 4)


def rewritten(directory, edit):
    shutil.copy(FIXTURE / "_recording.json", directory)
    edit(pandas.read_parquet(FIXTURE)).to_parquet(directory / "edited.parquet")
    return directory


def test_rows_that_pandas_has_filtered_and_shuffled_are_put_in_order(tmp_path):
    rewritten(tmp_path, lambda steps: steps[steps.step != 10].sample(frac=1, random_state=0))
    stretches, whole = read(tmp_path), read(FIXTURE)
    assert [len(own.rewards) for own in stretches] == [10, 39] * 4
    np.testing.assert_equal(stretches[1].observations[0], whole[0].observations[0][11:])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"action": 2}, "action: expected a value of Discrete"),
        ({"action": None}, "action: some values are missing"),
        ({"action": "left"}, "action: expected numbers"),
        ({"reward": np.inf}, "reward: expected finite"),
        ({"step": "one"}, "step: expected int64"),
        ({"observation": [[1.0]] * 200}, "expected 4 numbers in each row, got 1"),
        ({"observation": [[np.inf] * 4] * 200}, r"observation\[0\]: expected a finite"),
        ({"mask": [[True, False]] * 200}, "mask forbids its action"),
    ],
)
def test_wrong_values_are_named_with_their_file(tmp_path, changes, cause):
    with pytest.raises(RecordingError, match=rf"edited\.parquet: .*{cause}"):
        read(rewritten(tmp_path, lambda steps: steps.assign(**changes)))


def test_wrong_files_are_named(tmp_path):
    with pytest.raises(ConfigError, match=r"no \.parquet file"):
        read(tmp_path)
    with pytest.raises(RecordingError, match='no column "reward"'):
        read(rewritten(tmp_path, lambda steps: steps.drop(columns="reward")))
    with pytest.raises(RecordingError, match="other spaces than this run"):
        read_stretches(FIXTURE, Declaration.single(IMAGE, Discrete(2)), "all")
    for description, cause in [('{"format": 2}', "format 2, and this"), ("[", "does not describe")]:
        (tmp_path / "_recording.json").write_text(description)
        with pytest.raises(RecordingError, match=cause):
            read(tmp_path)
    (tmp_path / "_recording.json").unlink()
    with pytest.raises(RecordingError, match=r"copy that one's _recording\.json"):
        read(tmp_path)
    (tmp_path / "edited.parquet").write_bytes(b"PAR1")
    with pytest.raises(RecordingError, match=r"Cannot read .*edited\.parquet"):
        read(tmp_path)
