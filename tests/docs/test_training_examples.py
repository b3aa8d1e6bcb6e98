"""The examples of the training pages run as they are written."""

import re

import pytest
import yaml

from bridge_server.config.settings import KINDS
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.live_settings import LIVE
from tests.support.processes import ROOT


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("code", blocks("docs/training.md", "python"), ids=["named", "own"])
def test_the_trainers_of_the_manual_train(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["trainer"].status()["iteration"] == 1


def test_the_controller_of_the_manual_beats_random():
    names = {}
    exec("\n".join(blocks("docs/evaluation.md", "python")), names)
    assert names["result"]["differences"][0]["ci95"][0] > 100


@pytest.mark.parametrize("page", ["docs/settings.md", "docs/agents.md"])
def test_the_settings_of_the_manual_are_accepted(page):
    for text in blocks(page, "yaml"):
        assert ConfigBuilder("PPO", yaml.safe_load(text)["settings"]).settings


def test_the_manual_lists_every_setting_and_which_are_live():
    pages = ("settings.md", "spaces.md", "algorithms.md", "demonstrations.md")
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    assert not [name for name in KINDS if f"{name.rpartition('.')[2]}`" not in text]
    lines = (ROOT / "docs/settings.md").read_text().splitlines()
    rows = [line.split("|") for line in lines if re.match(r"\| (All|[A-Z]{3})", line)]
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row[2])}
    elsewhere = {name for spec in SPECS.values() for name in spec.settings}
    assert listed == LIVE - elsewhere - {"curriculum", "max_policy_lag"}
