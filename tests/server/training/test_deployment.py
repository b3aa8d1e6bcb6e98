"""A checkpoint, its export and `serve` act alike."""

import concurrent.futures
import contextlib
import logging

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import bridge_client
from bridge_client import InvalidData, Policy
from bridge_client.adapters.play import Play
from bridge_client.inference.graph import Graph
from bridge_server import load_policy
from bridge_server.checkpoints import read_checkpoint, write_checkpoint
from bridge_server.cli import main
from bridge_server.recording.directory import recorded_spaces
from bridge_server.rllib.export.exporter import export_checkpoint
from bridge_server.training.serving import serve
from bridge_server.transport.listener import Listener
from tests.support.harness import LOCAL, bench
from tests.support.policies import FIXTURES, spaces_of
from tests.support.recorded_actions import assert_same_actions

# The gauges lie far from 0, so that only a normalised policy responds to them.
ROLE = (
    Dict(gauges=Box(900, 1100, (2,)), action_mask=Dict(gear=MultiBinary(4))),
    Dict(gear=Discrete(4), valve=Box(0, 5, (1,))),
)
SIGNALS = {"gauges": [("inlet", "hPa"), ("outlet", "hPa")]}
SOLO = {"observation_space": ROLE[0], "action_space": ROLE[1], "observation_signals": SIGNALS}
CREW = {
    "roles": {"pilot": ROLE, "mate": ROLE},
    "observation_signals": {"pilot": SIGNALS, "mate": SIGNALS},
}
ROLES = {"pilot_0": "pilot", "mate_0": "mate", "mate_1": "mate"}
OPTIONS = {"pay": 3, "wind": {"bias": 20}}
SETTINGS = {
    "options": OPTIONS,
    "normalize_observations": True,
    "model.use_lstm": True,
    "model.lstm_cell_size": 8,
    "model.max_seq_len": 8,
}
SEEDS, LENGTH = range(3), 8


def play_episode(act, several, seed, options):
    """It passes no mask. Returns the actions, the return, and the last observation and reward."""
    random, agents = np.random.default_rng(seed), list(ROLES) if several else [None]
    rewards, actions, total = dict.fromkeys(agents, 0.0), [], 0.0

    def given(values):
        return values if several else values[None]

    def observe():
        gauges = 1000 + options.get("wind", {}).get("bias", 0) + random.uniform(-50, 50, 2)
        return {"gauges": gauges, "action_mask": {"gear": random.permutation([1, 1, 0, 0])}}

    for _ in range(LENGTH):
        seen = {agent: observe() for agent in agents}
        chosen = act(given(seen), given(rewards))
        actions.append(chosen)
        for agent, action in (chosen if several else {None: chosen}).items():
            assert seen[agent]["action_mask"]["gear"][action["gear"]]
            rewards[agent] = options.get("pay", 1) * float(action["gear"] + action["valve"][0])
        total += sum(rewards.values())
    return actions, total, (given(seen), given(rewards))


def by_client(client, several, seeds=SEEDS):
    played = []
    for seed in seeds:
        with client.start_episode() as episode:
            for agent, role in ROLES.items() if several else ():
                episode.join(agent, role)
            *result, last = play_episode(episode.act, several, seed, episode.options)
            episode.end(*last, terminated=True)
            played.append(result)
    return played


def by_policy(policy, several):
    played = []
    for seed in SEEDS:
        policy.reset()
        played.append(
            play_episode(lambda seen, _: policy.act(seen), several, seed, policy.options)[:2]
        )
    return played


@contextlib.contextmanager
def serving(checkpoint, **arguments):
    listener = Listener(LOCAL)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        served = pool.submit(serve, checkpoint, listener, **arguments)
        try:
            yield listener.address
        finally:
            listener.hub.interrupt()
            served.exception()
            listener.close(finished=True)


def train(folder, declared):
    with bench("PPO", SETTINGS) as run:
        run.start(by_client, "roles" in declared, range(10**6), **declared, period_s=0.1)
        run.trainer.train()
        run.trainer.save(folder / "checkpoint")
    assert main(["export", str(folder / "checkpoint"), "-o", str(folder / "policy.onnx")]) == 0
    return folder / "checkpoint", str(folder / "policy.onnx")


@pytest.fixture(scope="module")
def solo(tmp_path_factory):
    return train(tmp_path_factory.mktemp("solo"), SOLO)


@pytest.mark.parametrize("several", [False, True], ids=["one agent", "several agents"])
def test_every_way_to_deploy_gives_the_same_actions_and_returns(several, solo, tmp_path):
    declared = CREW if several else SOLO
    checkpoint, file = train(tmp_path, CREW) if several else solo
    loaded, exported = load_policy(checkpoint), Policy.load(file)
    assert loaded.options == exported.options == OPTIONS
    expected, others = by_policy(loaded, several), [by_policy(exported, several)]
    with Play(policy=file).connect(**declared) as client:
        others.append(by_client(client, several))
    with serving(checkpoint) as address:
        for mode in ("remote", "local"):
            with bridge_client.connect(address, inference_mode=mode, **declared) as client:
                others.append(by_client(client, several))
    for played in others:
        assert_same_actions(played, expected)

    # The comparison would notice a lost memory, and lost options.
    def forgetful(seen, _):
        exported.reset()
        return exported.act(seen)

    for act, options in [(forgetful, OPTIONS), (lambda seen, _: exported.act(seen), {"pay": 3})]:
        exported.reset()
        with pytest.raises(AssertionError, match="Not equal"):
            assert_same_actions(play_episode(act, several, 0, options)[0], expected[0][0])


def test_other_options_can_be_chosen(solo, tmp_path, caplog):
    checkpoint, file = solo
    typed = {"pay": 9, "rain": True}
    with caplog.at_level(logging.WARNING), Play(policy=file, options=typed).connect(**SOLO) as own:
        assert [own.start_episode().options for _ in range(2)] == [OPTIONS | typed] * 2
    assert caplog.messages == ["Playing with pay=9, in place of the policy's 3."]
    with (
        serving(checkpoint, options={"pay": 5}) as address,
        Play(address, options=typed).connect(**SOLO) as client,
    ):
        assert client.start_episode().options == OPTIONS | {"pay": 5, "rain": True}
    export = ["export", str(checkpoint), "-o", str(tmp_path / "other.onnx"), "--set"]
    assert main([*export, "lr=1"]) == 2
    assert main([*export, "options.pay=1e1"]) == 0
    assert Policy.load(tmp_path / "other.onnx").options == OPTIONS | {"pay": 10}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"observation_signals": {"gauges": ["outlet", "inlet"]}}, '"inlet" in hPa, got "outlet"'),
        ({"period_s": 0.05}, r"expected 0.1 s \(10 Hz\), got 0.05 s \(20 Hz\)"),
    ],
)
def test_other_signals_are_refused_by_the_file_and_by_serve(solo, change, said):
    checkpoint, file = solo
    with pytest.raises(InvalidData, match=f"trained on other signals.*{said}"):
        Play(policy=file).connect(**SOLO | change)
    with serving(checkpoint) as address, pytest.raises(InvalidData, match=said):
        bridge_client.connect(address, **SOLO | change)


def test_a_policy_without_signals_plays_with_any_and_takes_them_on_in_training(tmp_path):
    checkpoint, spaces = FIXTURES / "format_1" / "mlp", spaces_of("mlp")
    with serving(checkpoint) as address:
        for period_s in (0.1, 0.2):
            bridge_client.connect(address, period_s=period_s, **spaces).close()
    with bench(restore=checkpoint) as run:
        bridge_client.connect(run.trainer.address, period_s=0.1, **spaces).close()
        run.trainer.save(tmp_path)
    assert load_policy(tmp_path).declaration.period_s == 0.1


def test_serve_records_with_the_signals(solo, tmp_path):
    import pandas

    with (
        serving(solo[0], record=tmp_path) as address,
        bridge_client.connect(address, **SOLO) as client,
    ):
        played = by_client(client, False)
    steps = pandas.read_parquet(tmp_path)
    returns = steps.groupby("episode", sort=False).reward.sum()
    assert returns.tolist() == pytest.approx([total for _, total in played])
    assert [list(mask) for mask in steps["mask/gear"]] == [
        list(flags) for flags in steps["observation/action_mask/gear"]
    ]
    assert recorded_spaces(tmp_path) == load_policy(solo[0]).declaration


@pytest.mark.parametrize("kind", ["mlp", "dqn", "sac"])
def test_every_way_to_sample_draws_from_the_same_distribution(kind, tmp_path):
    saved = read_checkpoint(FIXTURES / "format_1" / kind)
    saved.content["counters"]["env_steps"] = 10**6
    if kind == "dqn":  # Its first epsilon would choose at random, and its last is greedy.
        saved.content["settings"]["epsilon"] = [[0, 1.0], [2 * 10**6, 0.0]]
    write_checkpoint(checkpoint := tmp_path / "checkpoint", saved)
    (file := tmp_path / "policy.onnx").write_bytes(export_checkpoint(checkpoint))
    loaded, count = load_policy(checkpoint), 600
    spaces = loaded.declaration.roles["default"]._asdict()
    seen = np.zeros(spaces["observation_space"].shape)

    def by_act(policy):
        policy.reset(seed=0)
        return [policy.act(seen, sample=True) for _ in range(count)]

    def by_batch(play):
        with play.connect(**spaces) as client:
            return client.act([client.start_episode() for _ in range(count)], [seen] * count)

    torch.manual_seed(0)
    before = torch.get_rng_state()
    drawn = [by_act(loaded), by_act(Policy.load(file))]
    assert torch.equal(torch.get_rng_state(), before)
    drawn.append(by_batch(Play(policy=str(file), sample=True, seed=1)))
    with serving(checkpoint, sample=True) as address:
        drawn += [by_batch(Play(address, seed=2, inference_mode=m)) for m in ("remote", "local")]
    np.testing.assert_array_equal(by_act(loaded), drawn[0])
    greedy = loaded.act(seen)
    assert_same_actions(greedy, Policy.load(file).act(seen))
    # How far each draw lies from the greedy action, or for a choice whether it is another.
    distances = np.abs(np.array(drawn, float) - greedy).reshape(len(drawn), count, -1)
    if kind == "dqn":
        distances = distances > 0
        assert distances.mean() == pytest.approx(0.5 * 3 / 4, abs=0.04)
    error = distances.std((0, 1)) / count**0.5
    assert (error > 0).all()
    assert (np.abs(distances.mean(1) - distances.mean((0, 1))) < 4 * error).all()


def test_copies_draw_independently():
    policy = Policy(Graph((FIXTURES / "policy_1" / "mlp.onnx").read_bytes()))
    policy.reset(seed=0)
    draws = [
        tuple(own.act([0, 0, 0], sample=True)) for own in (policy.copy(), policy.copy(), policy)
    ]
    assert len(set(draws)) == 3
