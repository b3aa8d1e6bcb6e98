"""The files that an evaluation leaves, with the report in real Chromium."""

import csv
import re

import numpy as np
import pytest
from gymnasium import spaces

import bridge_client
from bridge_server.evaluation import charts
from bridge_server.evaluation.seeds import FIRST_SEED
from tests.support.evaluations import evaluate_on, holding

MARKUP = "</style></title><img src=x onerror=document.title='run'>"
FORMULA = '=HYPERLINK("x", "a,b")'
LONG = "runs/" + "long" * 30
SPACES = {
    "observation_space": spaces.Dict(
        level=spaces.Box(0, 9, (2,)), camera=spaces.Box(0, 255, (32, 32, 3), np.uint8)
    ),
    "action_space": spaces.Box(0, 1, (1,)),
}
SIGNALS = {"observation_signals": {"level": [("upper", "m"), (MARKUP, "<b>")]}, "period_s": 5}


def play(address):
    frame = np.zeros((32, 32, 3), np.uint8)
    with bridge_client.connect(address, **SPACES, **SIGNALS) as client:
        while True:
            episode, reward = client.start_episode(), 0.0
            place = episode.seed - FIRST_SEED
            for step in range(4):
                seen = {"level": [step, place], "camera": frame}
                reward = float(episode.act(seen, reward)[0]) - place
            stats = {MARKUP: place, "return": 1.5} | ({FORMULA: 2} if place == 1 else {})
            episode.end(seen, reward, terminated=True, stats=stats)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation") / "new"
    policies = {LONG: holding([0.5]), MARKUP: holding([1.0]), FORMULA: "random"}
    evaluate_on(play, policies, episodes=7, options={"note": MARKUP}, output=folder)
    return folder


def test_the_csv_has_a_row_for_each_episode_and_no_formula(output):
    with (output / "episodes.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["policy", "seed", "return", "length", MARKUP, f"'{FORMULA}", "stats.return"]
    assert [row[0] for row in rows] == [LONG] * 7 + [MARKUP] * 7 + [f"'{FORMULA}"] * 7
    assert rows[1][1:] == [str(FIRST_SEED + 1), "-2.0", "4", "1.0", "2.0", "1.5"]
    assert rows[2][5] == ""


def test_the_csv_has_every_statistic_however_many_the_episodes_give_together(tmp_path):
    def many(address):
        with bridge_client.connect(address, **SPACES) as client:
            seen = SPACES["observation_space"].sample()
            while True:
                episode = client.start_episode()
                episode.act(seen)
                stats = {f"{episode.seed}-{number}": 1 for number in range(60)}
                episode.end(seen, 0.0, terminated=True, stats=stats)

    evaluate_on(many, {"random": "random"}, episodes=5, output=tmp_path)
    with (tmp_path / "episodes.csv").open(newline="") as file:
        assert len(next(csv.reader(file))) == 4 + 5 * 60
    assert "Of 300 statistics, the 256" in (tmp_path / "report.html").read_text()


def test_the_report_shows_text_as_text_and_fits_a_phone(output, browser):
    def texts(selector):
        script = (
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())"
        )
        return browser.execute_script(script, selector)

    def shown_lines():
        script = "return [...document.querySelectorAll('.line1')].map(e => e.checkVisibility())"
        return set(browser.execute_script(script))

    browser.switch_to.new_window("tab")
    try:
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get((output / "report.html").as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        assert texts("img, script, [src], [href]") == []
        assert MARKUP in browser.title
        assert texts(".verdict")[0].startswith(f"{MARKUP} is better than {LONG}. ")
        assert texts("#means tbody:first-child tr:nth-child(3) td")[2] == "+2 no spread"
        assert texts("#worst table:first-child td")[:2] == [str(FIRST_SEED + 6), "-22"]
        names = ["reward", "action[0]", 'mean of observation["camera"]', "upper (m)"]
        assert texts("#signals figcaption > span") == [*names, f"{MARKUP} (<b>)"]
        assert texts("#signals .across span")[-1] == "20"
        assert shown_lines() == {True}
        browser.execute_script("document.getElementById('show1').click()")
        assert shown_lines() == {False}
    finally:
        browser.close()
        browser.switch_to.window(browser.window_handles[0])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_beams_that_hit_nothing_are_drawn_on_the_edge(tmp_path):
    ranges = spaces.Tuple([spaces.Box(0, np.inf, (size,)) for size in (2, 1080)])

    def scan(address):
        with bridge_client.connect(address, **SPACES | {"observation_space": ranges}) as client:
            while True:
                episode = client.start_episode()
                wide = np.append(np.full(1079, episode.seed % 7), np.inf)
                episode.act(([1, np.inf], wide))
                episode.end(([np.inf, np.inf], wide), episode.seed % 7, terminated=True)

    assert evaluate_on(scan, ["random", holding([0])], episodes=4, output=tmp_path)["notes"] == []
    lines = re.findall(r'line0" d="M(.*)h0"', (tmp_path / "report.html").read_text())
    assert lines[2:] == ["0.00,50.0 100.00,0.0", "0.00,0.0 100.00,0.0", "0.00,50.0 100.00,50.0"]


def test_a_long_signal_keeps_its_spike():
    times, values = np.arange(10_000.0), np.zeros(10_000)
    values[4321] = 1
    path = charts.line(times, values, charts.Axis(times), charts.Axis(values))
    assert "43.21,0.0" in path
    assert len(path.split()) < 1000
