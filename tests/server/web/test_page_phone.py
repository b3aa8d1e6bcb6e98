"""What the page says when things go wrong or grow large, in Chromium with touch at 390 px."""

import contextlib
import math

import numpy as np
import pytest
from gymnasium import spaces

import bridge_client
from bridge_server.config.options import LISTENING, WEB
from bridge_server.errors import TrainingDiverged
from bridge_server.run.ports import Ports
from bridge_server.run.stopping import Stop
from bridge_server.run.terminal import Terminal
from bridge_server.web import camera
from bridge_server.web.curves import Curves
from bridge_server.web.page import Page
from tests.server.web.browsing import text_of, wait_for_script, wait_for_text
from tests.support.harness import bench
from tests.support.processes import free_address
from tests.support.wire import CHOICE, VECTOR, Server

WIDTH = 390
LONG = "left_front_wheel_" * 7 + "end"
# The elements whose text is off the screen, or cut off.
UNREADABLE = f"""return [...document.body.querySelectorAll(":not(svg, svg *)")].filter((node) => {{
    const {{ left, right }} = node.getBoundingClientRect();
    return left < 0 || right > {WIDTH} || node.scrollWidth > node.clientWidth + 1;
}}).map((node) => node.outerHTML.slice(0, 80))"""


@pytest.fixture
def phone(browser):
    screen = {"width": WIDTH, "height": 844, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    yield browser
    browser.get("about:blank")
    browser.get_log("browser")
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@contextlib.contextmanager
def showing(phone, listener, curves=None):
    with contextlib.closing(Page("127.0.0.1:0", listener, curves or Curves(), LONG)) as page:
        phone.get(page.url)
        yield


def tap(phone, selector, along=None):
    """Touches an element's middle, or a line at that part of its length."""
    script = """const [node, along] = [document.querySelector(arguments[0]), arguments[1]];
        node.scrollIntoView({ block: "center" });
        const { x, y, width, height } = node.getBoundingClientRect();
        const place = along === null ? { x: x + width / 2, y: y + height / 2 }
            : node.getPointAtLength(along * node.getTotalLength())
                .matrixTransform(node.getScreenCTM());
        return { x: place.x, y: place.y };"""
    place = phone.execute_script(script, selector, along)
    for kind, points in (("touchStart", [place]), ("touchEnd", [])):
        phone.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def texts(phone, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return phone.execute_script(script, selector)


def test_a_tap_reads_the_curve_that_it_touches_and_the_curve_goes_on(phone):
    curves = Curves()

    def add(steps, training, evaluation):
        line = {"env_steps": steps, "episode_return_mean": training}
        curves.add(line | {"evaluation": {"episode_return_mean": evaluation}})

    for steps in range(0, 1001, 100):
        add(steps, 5000.001, None if steps % 1000 else 5000.2)
    with Server() as server, showing(phone, server.listener, curves):
        wait_for_text(phone, "#legend", "evaluation")
        labels = texts(phone, "#curve text")
        assert len(set(labels)) == len(labels) > 6

        tap(phone, "#curve .stroke.blue", 0.4)
        wait_for_text(phone, ".reading", "training: 5,000 at 400 steps")
        tap(phone, "#curve .stroke.amber", 0.6)  # Between its only two points.
        wait_for_text(phone, ".reading", "evaluation: 5,000.2 at 1,000 steps")
        assert phone.execute_script(UNREADABLE) == []

        add(40_000, 5000.1, None)
        wait_for_text(phone, "#curve", "40K")
        assert text_of(phone, ".reading")
        tap(phone, "h1")
        wait_for_script(phone, "!document.querySelector('.reading')")


def test_all_statistics_notes_and_errors_can_be_read(phone):
    sensors = spaces.Dict({f"sensor_{n}": spaces.Box(0, 1, (1,)) for n in range(8)})
    outside = {name: [2.0] for name in sensors}
    stats = {LONG: 1.0} | {f"term_{n:03}": n for n in reversed(range(259))}
    declared = {"observation_space": sensors, "action_space": CHOICE}

    def play(client):
        wait_for_text(phone, "#curve", "No step has come yet.")
        with client.start_episode() as episode:
            episode.act(outside)
            episode.act(outside)
            wait_for_text(phone, "#curve", "No episode has been played from its start to its end")
            episode.end(outside, 3.0, terminated=True, stats=stats)
        wait_for_script(phone, "document.querySelector('#curve circle')")  # With no iteration.
        assert phone.execute_script(UNREADABLE) == []

        with pytest.raises(bridge_client.InvalidData):
            client.start_episode().act(outside, math.nan)
        with pytest.raises(bridge_client.InvalidData):
            bridge_client.connect(
                run.trainer.address, observation_space=VECTOR, action_space=CHOICE, name="misfit"
            )
        wait_for_text(phone, "#clients", "reward")
        wait_for_text(phone, "#departed", "misfit refused at")
        assert LONG in text_of(phone, "#clients")
        assert phone.execute_script(UNREADABLE) == []

    with bench("PPO") as run, showing(phone, run.trainer._listener):
        run.serve_until(run.start(play, name=LONG, **declared))
        wait_for_text(phone, "#departed", f"{LONG} failed at")
        wait_for_text(phone, "#figures", "Steps a second\n0\n")

        assert text_of(phone, "#notes-card button") == "Show all 9"
        tap(phone, "#notes-card button")
        wait_for_text(phone, "#notes", "sensor_7")
        assert "Statistics left out: 4." in text_of(phone, "#notes")
        assert text_of(phone, "#stats-card button") == "Show all 256"
        tap(phone, "#stats-card button")
        wait_for_script(phone, "document.querySelectorAll('#stats circle').length == 256")
        assert texts(phone, ".stat span") == sorted(stats)[:256]
        assert phone.execute_script(UNREADABLE) == []


def test_an_rgba_camera_is_in_colour_and_an_old_picture_says_its_age(phone, monkeypatch):
    space = spaces.Box(0, 255, (16, 24, 4), np.uint8)
    pixel = """(() => {
        const pen = new OffscreenCanvas(1, 1).getContext("2d");
        pen.drawImage(document.querySelector("#cameras img"), 0, 0);
        return pen.getImageData(0, 0, 1, 1).data.join() })()"""
    with Server() as server, showing(phone, server.listener), server.connect(space) as client:
        client.start_episode().act(np.full(space.shape, [10, 200, 90, 255], np.uint8))
        wait_for_text(phone, "figcaption", "16\u00d724\u00d74")
        wait_for_script(phone, f"{pixel} == '10,200,90,255'")
        later = camera.time.monotonic() + 3600
        monkeypatch.setattr(camera, "time", type("Later", (), {"monotonic": lambda: later}))
        wait_for_text(phone, "figcaption", "1:0")
        assert " old." in text_of(phone, "figcaption")


def test_each_way_to_lose_the_server_looks_different(phone, monkeypatch):
    http = free_address()
    options = {each.name: each.default for each in (*LISTENING, *WEB)}
    options |= {"listen": "127.0.0.1:0", "http": http}

    @contextlib.contextmanager
    def serving(token):
        monkeypatch.setenv("BRIDGE_TOKEN", token)
        with contextlib.closing(Ports(options, stop := Stop())) as ports:
            ports.open_web(LONG, Terminal())
            yield ports, stop

    def watch():
        phone.get(f"http://me:sesame@{http}/")
        wait_for_text(phone, "#state", "starting")

    with serving("sesame") as (ports, stop):
        watch()
        stop.request("the mean return reached 450")
        ports.finished = True
    wait_for_text(phone, "#explanation", "The run is over: the mean return reached 450.")
    assert text_of(phone, "#state") == "finished"

    with serving("barley"):
        wait_for_text(phone, "#state", "wrong token")
        assert phone.execute_script(UNREADABLE) == []

    with contextlib.suppress(TrainingDiverged), serving("sesame"):
        watch()
        raise TrainingDiverged("the loss is NaN")
    wait_for_text(phone, "#explanation", "The run failed: the loss is NaN")
