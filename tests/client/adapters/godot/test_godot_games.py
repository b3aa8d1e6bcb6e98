"""Games in a real Godot."""

import contextlib
import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from bridge_client.cli import main
from bridge_client.wire import messages
from bridge_server import BridgeEnv, evaluate
from bridge_server.rllib.export.exporter import export_checkpoint
from bridge_server.transport.listener import Listener
from tests.support.harness import LOCAL, bench
from tests.support.processes import free_address, wait_until
from tests.support.wire import PATIENCE_S, Server


def words(game, *flags, **arguments):
    given = [f"--game-arg={key}={value}" for key, value in {"arenas": 4, **arguments}.items()]
    return ["godot", str(game), "--seed=1", *map(str, flags), *given]


def play(game, *flags, **arguments):
    """Returns the server, once it has seen 24 episodes end."""
    with Server() as server:
        flags = *flags, "--episodes=24", "--address", server.address
        assert main(words(game, *flags, **arguments)) == 0
        server.wait_for(lambda: len(server.ended) == 24)
    assert all(episode.whole for episode in server.ended)
    return server


def counts(rows):
    """For each row: agent, episode, tick and the steering that the game holds."""
    seen = [row.observation for row in rows]
    return np.array([own["obs"] if isinstance(own, dict) else own for own in seen])


def assert_stays_in_one_episode(rows, repeat):
    seen = counts(rows)
    assert len({(agent, episode) for agent, episode, *_ in seen}) == 1
    goes_on = seen[:-1] if rows[-1].kind == messages.TERMINATED else seen
    assert set(np.diff(goes_on[:, 2])) <= {repeat}


@pytest.mark.parametrize(("resets", "repeat"), [("at_once", 1), ("later", 1), ("later", 4)])
def test_no_transition_joins_two_episodes(counter, resets, repeat):
    server = play(counter, resets=resets, action_repeat=repeat)
    for rows in server.lanes.values():
        assert_stays_in_one_episode(rows, repeat)
        seen = counts(rows)
        # The game plays on while it answers the first reset.
        assert seen[0, 2] <= (3 if seen[0, 1] == 1 else 2) * repeat
        assert rows[-1].kind == messages.TERMINATED
        assert [row.reward for row in rows[:-1]] == [0] + [repeat] * (len(rows) - 2)
        # The game declares steer before brake, and the Box has them sorted.
        np.testing.assert_allclose(seen[1:-1, 3], [row.action[2] for row in rows[:-2]], atol=1e-5)
    assert {episode.stats["success"] for episode in server.ended} == {1}
    assert not [own for own in psutil.Process().children() if "godot" in own.name()]


def test_a_game_that_resets_at_once_can_lose_no_step(counter, capfd):
    server = play(counter, "--resets-at-once", resets="at_once", ticks=1, action_repeat=1)
    assert {(episode.steps, episode.total_reward) for episode in server.ended} == {(1, 1)}
    with Server() as server:
        short = words(counter, "--address", server.address, ticks=1)
        assert main(short) == 1
    assert "give --resets-at-once" in capfd.readouterr().err


@pytest.mark.parametrize("resets", ["silently", "later"])
def test_max_steps_ends_an_episode_before_the_games_own_limit(counter, resets):
    server = play(counter, "--max-steps=10", resets=resets, ticks=14, action_repeat=1)
    for rows in server.lanes.values():
        assert_stays_in_one_episode(rows, 1)
        assert (len(rows), rows[-1].kind) == (11, messages.TRUNCATED)


def test_a_silent_reset_at_the_plugins_default_limit_is_found(counter, caplog):
    server = play(counter, resets="silently", ticks=1001, action_repeat=8, arenas=6)
    for rows in server.lanes.values():
        assert len({episode for _, episode, _, _ in counts(rows)}) == 1
        assert rows[-1].kind == messages.TRUNCATED
    assert len(rows) == 122
    assert "Episodes now end after 121 steps" in caplog.text


@pytest.mark.parametrize("ticks", [1001, 1100])
def test_a_game_that_reports_its_limit_is_not_cut_short(counter, ticks):
    server = play(counter, ticks=ticks, action_repeat=16, arenas=8)
    assert min(episode.steps for episode in server.ended) >= ticks // 16 - 3
    assert {rows[-1].kind for rows in server.lanes.values()} == {messages.TERMINATED}


@pytest.mark.parametrize("together", [1, 2])
def test_policies_become_roles_with_images_and_mixed_actions(counter, together):
    server = play(counter, f"--agents-per-episode={together}", seers=1, action_repeat=1)
    agents = {}
    for lane, rows in server.lanes.items():
        assert_stays_in_one_episode(rows, 1)
        agent = int(counts(rows)[0, 0])
        assert lane.role == ("seer" if agent % 2 else "walker")
        agents.setdefault(lane.episode, set()).add(agent)
        for before, row in itertools.pairwise(rows[:-1] if agent % 2 else ()):
            assert row.observation["gear"] == before.action["gear"]
            assert np.argwhere(row.observation["camera_2d"]).tolist() == [[0, 4, 1]]
    expected = {(0,), (1,), (2,), (3,)} if together == 1 else {(0, 1), (2, 3)}
    assert {tuple(sorted(own)) for own in agents.values()} == expected


def test_a_game_from_the_editor_is_waited_for(counter, caplog):
    port = free_address().rpartition(":")[2]
    with Server() as server, ThreadPoolExecutor() as pool:
        flags = ["--port", port, "--episodes=3", "--timeout=60", "--address", server.address]
        waiting = pool.submit(main, ["godot", *flags])
        wait_until(lambda: "Press Play" in caplog.text, "the adapter")
        game = ["godot3-server", "--path", counter, "--fixed-fps", "60", f"--port={port}"]
        assert subprocess.run(game, timeout=PATIENCE_S, check=False).returncode == 0
        assert waiting.result() == 0
        server.wait_for(lambda: len(server.ended) == 3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("quits", "The game quit with status 3"), ("nan", "sent NaN or infinity")],
)
def test_a_fault_in_the_game_is_named(counter, capfd, fault, message):
    with Server() as server:
        assert main(words(counter, "--address", server.address, **{fault: 1})) == 1
    assert message in capfd.readouterr().err


def test_an_env_adapter_can_reset_a_lone_agent_at_any_time(counter):
    with ThreadPoolExecutor() as pool, BridgeEnv(listen=LOCAL, timeout_s=PATIENCE_S) as env:
        pool.submit(main, words(counter, "--address", env.address, arenas=1, action_repeat=1))
        starts = []
        for _ in range(3):
            starts.append(env.reset()[0])
            assert env.step([0, 0, 0])[0][2] == starts[-1][2] + 1
    assert len({episode for _, episode, _, _ in starts}) == 3
    assert max(tick for _, _, tick, _ in starts) <= 2


def test_evaluate_sees_each_episode_from_its_start(counter):
    listener = Listener(LOCAL)
    flags = "--resets-at-once", "--address", listener.address
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(listener.close, finished=True)
        pool.submit(main, words(counter, *flags, resets="at_once", ticks=12))
        results = evaluate("random", listen=listener, episodes=20)
    lengths = [row["length"] for row in results["episodes"]]
    # The reset at the game's start costs each of its four agents two steps.
    assert lengths.count(3) >= 16


def test_the_example_is_learned_and_then_plays_with_no_server(catch, tmp_path, capfd):
    settings = {"train_batch_size": 1024, "minibatch_size": 256, "num_epochs": 8, "lr": 0.01}
    with ThreadPoolExecutor() as pool, bench("PPO", settings) as run:
        game = pool.submit(main, words(catch, "--address", run.trainer.address, arenas=16))
        game.add_done_callback(lambda _: run.trainer._hub.fail(RuntimeError("The game ended.")))
        first = run.trainer.train()
        run.train_until(lambda line: line["episode_return_mean"] > 0.93, most=30)
        run.trainer.save(tmp_path / "saved")
    assert first["episode_return_mean"] < 0.6
    (policy := tmp_path / "policy.onnx").write_bytes(export_checkpoint(tmp_path / "saved"))
    capfd.readouterr()
    assert main(words(catch, "--policy", policy, "--episodes=100", "--json", "--seed=2")) == 0
    assert json.loads(capfd.readouterr().out)["stats"]["success"] >= 0.9


def test_the_check_asks_for_no_seeds(catch, capfd):
    assert main(words(catch, "--check", "--json")) == 0
    report = json.loads(capfd.readouterr().out)
    assert [own for own in report["findings"] if own["fault"] != "slow"] == []
    assert "takes no seed" in report["skipped"][0]
