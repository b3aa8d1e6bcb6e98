"""The page in real Chromium, on a real run."""

import re

import numpy as np
import requests
from gymnasium import spaces
from PIL import Image

import bridge_client
from bridge_client.wire import VERSION
from bridge_client.wire.declaration import Declaration
from tests.server.web.browsing import text_of, wait_for_script, wait_for_text
from tests.support.processes import Process, read_metrics, wait_until
from tests.support.wire import RawClient, in_thread, opening

MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"
TOKEN = "correct-horse"
SPACES = spaces.Box(0, 255, (16, 24, 3), np.uint8), spaces.Discrete(2)
ORANGE = [250, 120, 10]


def play(address, episodes):
    frame = np.full(SPACES[0].shape, ORANGE, np.uint8)
    with bridge_client.connect(
        address, observation_space=SPACES[0], action_space=SPACES[1], name=MARKUP, token=TOKEN
    ) as client:
        for _ in range(episodes):
            episode = client.start_episode()
            for _ in range(4):
                episode.act(frame, 1.0)
            episode.end(frame, 1.0, terminated=True, stats={MARKUP: 0.75})


def open_page(browser, server):
    server.wait_for_output("Live page:")
    url = re.search(r"Live page: (\S+)", server.output)[1]
    browser.get(url.replace("//", f"//me:{TOKEN}@"))
    return url


def test_the_page_follows_a_run_and_then_its_serving(browser, tmp_path):
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    train = ["bridge-server", "--algo", "PPO", "--run-dir", tmp_path, *ports]
    train += ["--set", "train_batch_size=64", "minibatch_size=64", "num_epochs=1"]
    with Process(*train, env={"BRIDGE_TOKEN": TOKEN}) as server:
        url, address = open_page(browser, server), server.wait_for_address(tmp_path)
        wait_for_text(browser, "#state", "waiting for a simulator")
        in_thread(play, address, 50).result(240)
        server.wait_until(lambda: len(read_metrics(tmp_path)) >= 3, "three iterations")

        with RawClient(address, [("authorization", f"Bearer {TOKEN}")]) as raw:
            hello = Declaration.single(*SPACES).to_hello()
            hello.version.CopyFrom(VERSION)
            hello.client_id, hello.name = "x" * 16, MARKUP
            raw.greet(hello)
            refusal = raw.step(**opening(1)).refusal
            wait_for_text(browser, "#clients", refusal)
            assert MARKUP in text_of(browser, "#clients")

        wait_for_text(browser, "#fates", "Trained")
        wait_for_text(browser, "#figures", "Mean return\n4\nSteps\n200\n")
        assert f"{MARKUP}\n0.75" in text_of(browser, "#stats")
        assert re.findall("[A-Z][a-z]+", text_of(browser, "#time")) == [
            *("Simulator", "Inference", "Learner")
        ]
        wait_for_script(browser, "document.querySelector('#curve .stroke')?.getTotalLength() > 99")
        wait_for_script(browser, "document.querySelector('#cameras img').naturalWidth == 24")
        pixel = """
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            pen.drawImage(document.querySelector("#cameras img"), 0, 0);
            return [...pen.getImageData(0, 0, 1, 1).data];"""
        wait_until(lambda: browser.execute_script(pixel) == [*ORANGE, 255], "the frame")

        assert browser.execute_script("return document.images.length") == 2  # And the icon.
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert {re.sub("me:.*@", "", entry["name"])[: len(url)] for entry in loaded} == {url}
        assert browser.get_log("browser") == []

        grounds = set()
        for scheme in ("dark", "light"):
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
            grounds.add(browser.execute_script("return getComputedStyle(document.body).background"))
        assert len(grounds) == 2

        server.popen.terminate()
        assert server.wait() == 0, server.output
    wait_for_text(browser, "#explanation", "The server was stopped by SIGTERM.")
    assert "Steps\n200\n" in text_of(browser, "#figures")
    assert TOKEN not in server.output
    assert Image.open(tmp_path / "learning_curve.png").format == "PNG"

    with Process(*train, "--resume", env={"BRIDGE_TOKEN": TOKEN}) as server:
        server.wait_for_output("Loading RLlib")
        page = re.search(r"Live page: (\S+)", server.output)[1]
        with requests.Session() as session:
            session.trust_env, session.auth = False, ("me", TOKEN)
            assert len(session.get(f"{page}curves.json").json()["returns"]["training"]) >= 3

    serve = ["bridge-server", "serve", tmp_path, "--listen", address, *ports[2:]]
    with Process(*serve, env={"BRIDGE_TOKEN": TOKEN}) as server:
        open_page(browser, server)
        in_thread(play, address, 5).result(240)
        wait_for_text(browser, "#figures", "Mean return\n4\nSteps\n20\n")
        wait_for_script(browser, "document.querySelector('#curve circle') != null")
    wait_for_text(browser, "#explanation", "The server has died, or cannot be reached.")
    assert text_of(browser, "#state") == "no answer from the server"
    browser.get("about:blank")
