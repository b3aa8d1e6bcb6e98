"""The config file and `--set`, as people write them."""

import argparse
import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge_server.cli import train
from bridge_server.config import run_config, settings_layer
from bridge_server.errors import ConfigError, SettingError

CLEAN = """\
algo: PPO
stop_steps: 100000
settings:
  lr: 0.0003
  model:
    use_lstm: true
"""
MEANING = ("PPO", 100_000, {"lr": 3e-4, "model.use_lstm": True})
JSON = {"algo": "PPO", "stop_steps": 1e5, "settings": {"lr": 3e-4, "model": {"use_lstm": True}}}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, *words, sections=()):
        (tmp_path / "c.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        parser = argparse.ArgumentParser()
        train.add_arguments(parser)
        return run_config.load(parser.parse_args(["--config", "c.yaml", *words]), sections)

    return load


def settings_of(config):
    return settings_layer.values(config.settings)


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows code page": ("# réglé\n" + CLEAN).encode("cp1252"),
    "tabs": CLEAN.replace("  ", "\t"),
    "one tab": CLEAN.replace("    ", "  \t"),
    "tabs between words": CLEAN.replace(": ", ":\t").replace("\n", "\t# note\n"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "document marks": f"---\n{CLEAN}---\n",
    "dashes": CLEAN.replace("_", "-"),
    "flag as key": CLEAN.replace("stop_steps", "--stop-steps"),
    "capital key": CLEAN.replace("algo", "Algo"),
    "exponents": CLEAN.replace("0.0003", "3e-4").replace("100000", "1e5"),
    "underscores": CLEAN.replace("100000", "100_000"),
    "commas": CLEAN.replace("100000", "100,000"),
    "quoted number": CLEAN.replace("100000", '"100000"'),
    "yes": CLEAN.replace("true", "Yes"),
    "dotted": CLEAN.replace("model:\n    ", "model."),
    "same value twice": CLEAN + "algo: PPO\n",
    "empty keys": CLEAN + "sim:\nseed: null\nstop_return: none\n",
    "merge": CLEAN.replace("lr: 0.0003", "<<: {lr: 1}\n  lr: 0.0003"),
    "set": "algo: PPO\nstop_steps: 1e5\nset: [lr=3e-4, model.use_lstm=true]",
    "json": json.dumps(JSON, separators=(",", ":")),
    "json with a comment": json.dumps(JSON, indent=2).replace("{\n", "{\n  // note: a\n"),
    "json with tabs": json.dumps(JSON, indent="\t"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_means_the_same(load, form):
    config = load(FORMS[form])
    assert (config.options["algo"], config.options["stop_steps"], settings_of(config)) == MEANING
    assert type(config.options["stop_steps"]) is int
    assert config.options["stop_return"] is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 0.0003),
        ("3E-4", 0.0003),
        ("-.5", -0.5),
        ("\N{MINUS SIGN}2", -2),
        ("1.0", 1.0),
        ("1e5", 100_000),
        ("2.5e5", 250_000),
        ("1_000", 1000),
        ("010", 10),
        ("inf", math.inf),
        ("12:30", "12:30"),
        ("2024-01-02", "2024-01-02"),
        ("off", False),
        ("None", None),
        ("none", None),
        ("relu", "relu"),
        ("'3e-4'", 0.0003),
        ('"a: b"', "a: b"),
        ("[64, 64]", [64, 64]),
        ("[[0, 1e-3], [1e6, 0.0]]", [[0, 0.001], [1_000_000, 0.0]]),
    ],
)
def test_a_value_means_the_same_in_the_file_and_after_set(load, text, value):
    for config in (load(f"settings:\n  x: {text}"), load("", "--set", f"x={text}")):
        assert repr(settings_of(config)) == repr({"x": value})


def test_options_stay_as_they_are_written(load):
    config = load("settings: {model: , options: {wind-speed: none, map: '07', goal: {x: 1}}}")
    assert settings_of(config) == {
        "options.goal": {"x": 1},
        "options.wind-speed": "none",
        "options.map": "07",
    }


def test_text_flags_keep_their_spelling(load):
    options = load("run_dir: 007\nsim: [python, my sim.py, 010]").options
    assert (options["run_dir"], options["sim"]) == ("007", "python 'my sim.py' 010")


def test_flags_win_over_the_file_under_any_spelling(load):
    config = load(
        CLEAN + "  num_epochs: 3\nseed: 4\n",
        *("--stop-steps", "5", "--seed", "0", "--set", "model.use-lstm=no", "num_sgd_iter=7"),
    )
    assert (config.options["stop_steps"], config.options["seed"]) == (5, 0)
    assert settings_of(config) == {"lr": 3e-4, "model.use_lstm": False, "num_sgd_iter": 7}


def test_another_command_can_have_a_section_of_its_own(load):
    section = load("algo: PPO\ntune:\n  samples: 4", sections=["tune"]).sections["tune"]
    assert (section.value, section.children["samples"].origin) == ({"samples": 4}, "c.yaml, line 3")


BOMB = "settings:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)
)
MISTAKES = [
    ("algo: PPO\nstop_retrun: 4", 'line 2: unknown key "stop_retrun". Did you mean "stop_return"'),
    ("algo: PPO\nlr: 3e-4", 'line 2: unknown key "lr". .* under `settings:`'),
    ("settings:\n  stop_steps: 4", 'line 2: "stop_steps" is not a setting. Move it'),
    ("seed: 1\nalgo: PPO\nseed: 2", 'line 3: "seed" is given a second time.* c.yaml, line 1'),
    ("stop-steps: 1\nstop_steps: 2", "line 2: .* second time"),
    ("settings:\n  model: {a: 1}\n  model.a: 2", 'line 3: "model.a" .* second time'),
    ("settings:\n  num_epochs: 1\n  num_sgd_iter: 2", "line 3: .* second time"),
    ("\nstop_steps: 1.5", "line 2: stop_steps: expected a whole number of 1 or more, got '1.5'"),
    ("stop_steps: 100.000", "thousands or decimals"),
    ("stop_return: 0,5", "stop_return: expected a number"),
    ("stop_return: .nan", "stop_return: expected a number"),
    ("stop_seconds: -1", "stop_seconds: expected a number of seconds"),
    ("num_sims: true", "num_sims: expected a whole number"),
    ("insecure: maybe", "insecure: expected true or false"),
    ("listen: 9900", "listen: expected HOST:PORT"),
    ("listen: 127.0.0.1:99000", "port up to 65535"),
    ("algo: [PPO, DQN]", "algo: expected one value, got a list"),
    ('run_dir: "runs\\new"', "run_dir: .* in place of a backslash"),
    ('run_dir: "C:\\Users"', "line 1: .* single quotes"),
    ("algo:PPO", "line 1: .* Write `algo: VALUE`"),
    ("algo:PPO\nseed: 1", "line 1: .* Write `algo: VALUE`"),
    ("seed: 1\nalgo=PPO\nsim: x", "line 2: .* Write `algo: VALUE`"),
    ("settings:\n  lr=3e-4", "settings: .* Write `lr: VALUE`"),
    ("settings:\n    lr: 1\n  gamma: 1", "line 3: .* Check the indentation"),
    ("settings:\n  model:\n\tuse_lstm: true", "line 3: tabs and spaces are mixed"),
    ("settings:\n  x: [1, 2\n  y: 3", "opens on line 2"),
    ("algo: PPO\n---\nalgo: DQN", "line 3: a second document"),
    ("- algo: PPO", "line 1: expected lines of `key: value`"),
    ("algo: !!python/name:os.getcwd ''", "line 1: the tag !!python/name:os.getcwd"),
    ("settings: &a {x: *a}", "an alias of itself"),
    (BOMB, "aliases expand to .* the limit is 1,048,576"),
    ("settings: " + "[" * 600, "levels deep"),
    ("algo: PPO\nsim: \x00\x01", "line 2: a control character"),
    (CLEAN.encode("utf-16-be"), "line 1: .* save it as UTF-8"),
    (f"```yaml\n{CLEAN}```\n", "line 1: .* Remove the lines of ```"),
    ("settings: {options: {a:, b: 1}}", "line 1: put a space after the colon of `a:`"),
    ("algo: PPO\nsettings:\u2028seed: 1", "line 2: remove the line separator U.2028"),
    ("%YAML 1.3\n---\nalgo: PPO", "not valid YAML"),
]


@pytest.mark.parametrize(("content", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_located_and_explained(load, content, message):
    with pytest.raises(ConfigError, match=f"^c.yaml.*{message}"):
        load(content)


def test_the_size_limit_names_both_sizes_and_can_be_raised(load):
    content = CLEAN + "#" * 2**20
    with pytest.raises(ConfigError, match=f"1,048,576 bytes.* {len(content):,} bytes"):
        load(content)
    assert load(content, "--max-config-bytes", "2MiB").options["algo"] == "PPO"


@pytest.mark.parametrize("word", ["lr", "lr=", "=3", "x=[1,"])
def test_a_broken_set_is_refused(load, word):
    with pytest.raises(ConfigError, match=r"^--set"):
        load("", "--set", word)


@pytest.mark.parametrize(("key", "origin"), [("model.use_lstm", "c.yaml, line 6"), ("g", "--set")])
def test_the_trainers_complaint_gets_the_settings_origin(load, key, origin):
    layer = load(CLEAN, "--set", "g=1").settings
    with pytest.raises(ConfigError, match=f"^{origin}: "), settings_layer.locating_errors(layer):
        raise SettingError(key, "wrong")


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False)
    | st.text(st.characters(codec="utf-8"))
    | st.sampled_from(["1e5", "no", "none", "None", "1_0", "inf", "", " 1"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(value=VALUES)
def test_a_written_config_reads_back_the_same(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(run_config.RunConfig().to_yaml({"options.x": value}))
    config = run_config.read(path, 2**20)
    assert settings_of(config) == {"options.x": value}
    assert config.options == run_config.RunConfig().options


def test_a_config_that_release_0_1_wrote_opens_whole(load):
    config = load((Path(__file__).parent / "config-0.1.yaml").read_bytes(), sections=["tune"])
    assert config.options == run_config.RunConfig().options | {
        "algo": "PPO",
        "sim": "python 'vélo sim.py' --at 12:30",
        "stop_steps": 1000,
    }
    assert repr(settings_of(config)) == repr(
        {"lr": 1e-5, "grad_clip": None, "vf_clip_param": math.inf, "options.x": ["no", "010", 1e5]}
    )
    assert config.sections["tune"].value == {"search": {"gamma": {"uniform": [1e-5, 1]}}}


PIECES = [
    *"\n\t :-[]{},'\"\\#&*!|>?%",
    "a",
    "1",
    "<<",
    "settings",
    "set",
    "sim",
    "seed",
    "\n  ",
    ": ",
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(text=st.lists(st.sampled_from(PIECES), max_size=16).map("".join))
def test_any_text_is_read_or_refused_by_the_files_name(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "random.yaml"
    path.write_text(text)
    refusal = str(path)
    try:
        run_config.read(path, 2**20)
    except ConfigError as error:
        refusal = str(error)
    assert refusal.startswith(str(path))
