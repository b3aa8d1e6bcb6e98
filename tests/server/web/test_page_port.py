"""The page's port: who gets in, and what it serves."""

import contextlib
import io
import socket

import numpy as np
import pytest
import requests
from gymnasium import spaces
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from bridge_server.errors import ConfigError, ListenError
from bridge_server.run import plot
from bridge_server.sampling.metrics import Metrics, Outcome
from bridge_server.sampling.sampler import Sampler
from bridge_server.training.status import describe
from bridge_server.web.curves import Curve, Curves
from bridge_server.web.page import Page
from tests.support.wire import PATIENCE_S, ZEROS, Server

PATHS = ["/", "/page.js", "/state.json", "/curves.json", "/metrics"]
ODD = 'a"b\\<script>'


@contextlib.contextmanager
def page_of(server):
    with contextlib.closing(Page("127.0.0.1:0", server.listener, Curves(), "")) as page:
        yield page.url


def ask(url, method="GET", **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=PATIENCE_S, **options)


@pytest.fixture
def server():
    with Server() as server:
        yield server


def test_only_the_token_opens_it():
    wrong = [None, "s3cret", "Bearer s3cre", "Bearer ü", "Basic s3cret", "Basic ü", "Other s3cret"]
    with Server(token="s3cret") as server, page_of(server) as url:
        for path in [*PATHS, "/camera/0.png"]:
            for header in wrong:
                refusal = ask(url + path, headers={"Authorization": header})
                assert refusal.status_code == 401
                assert refusal.headers["WWW-Authenticate"].startswith("Basic")
        assert ask(url, auth=("s3cret", "other")).status_code == 401
        for path in PATHS:
            assert ask(url + path, auth=("anybody", "s3cret")).status_code == 200
            answer = ask(url + path, headers={"Authorization": "Bearer s3cret", "Host": "a.test"})
            assert answer.status_code == 200
            assert "s3cret" not in answer.text


def test_with_no_token_a_strange_host_name_is_refused():
    with Server(insecure=True) as server, page_of(server) as url:
        for host in ("rebound.test", "127.0.0.1.rebound.test:80", "localhost.test"):
            assert ask(url + "/state.json", headers={"Host": host}).status_code == 403
        for host in ("localhost:8080", "127.0.0.1", "[::1]:9"):
            assert ask(url + "/state.json", headers={"Host": host}).status_code == 200


def test_it_only_reads_and_only_its_own_files(server):
    with page_of(server) as url:
        for method in ("POST", "PUT", "DELETE"):
            assert ask(url + "/state.json", method, data=b"x" * 2**20).status_code == 405
        for path in ("/%2e%2e/page.py", "/static/page.js", "/camera/0.png", "/camera/x.png"):
            assert ask(url + path).status_code == 404
        assert ask(url, "HEAD").status_code == 200


def test_beyond_loopback_it_needs_a_token_and_a_used_port_names_the_flag(server):
    with pytest.raises(ConfigError, match=r"--http 0\.0\.0\.0:0 can be reached from other"):
        Page("0.0.0.0:0", server.listener, Curves(), "")
    with pytest.raises(ListenError, match="Choose another address with --http"):
        Page(server.address, server.listener, Curves(), "")


def test_it_shares_the_tls_of_the_main_port(pem):
    ca = str(pem("ca")["tls_cert"])
    with Server(**pem("server"), tls_ca=ca) as server, page_of(server) as url:
        # A caller that never begins its handshake holds nobody up.
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))):
            assert ask(url, verify=ca, cert=tuple(map(str, pem("client").values()))).ok
        for cert in (None, tuple(map(str, pem("stranger").values()))):
            with pytest.raises(requests.ConnectionError):
                ask(url, verify=ca, cert=cert)


def test_prometheus_reads_the_metrics(server):
    metrics = Metrics(10)
    metrics.add_episode(Outcome(7.5, 3, {ODD: 0.25}), train=True)
    metrics.step_counts.drop(4, "restart")
    server.listener.control.status = lambda: describe(Sampler(server.hub, metrics, None))
    with page_of(server) as url, server.connect(name=ODD) as one, server.connect(name=ODD):
        episode = one.start_episode()
        for _ in range(3):
            episode.act(ZEROS)
        families = text_string_to_metric_families(ask(url + "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    found = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(found) == len(samples)
    assert found["bridge_episode_return_mean",] == 7.5
    assert found["bridge_clients",] == 2
    assert found["bridge_stat", ODD] == 0.25
    assert found["bridge_steps_dropped_total", "restart"] == 4
    assert found["bridge_client_steps_total", ODD] == 2
    assert found["bridge_client_steps_total", f"{ODD} #2"] == 0


def picture(url, index):
    return np.asarray(Image.open(io.BytesIO(ask(f"{url}/camera/{index}.png").content)))


def test_the_camera_follows_one_episode_and_shows_every_kind_of_picture(server):
    rng = np.random.default_rng(0)
    space = spaces.Dict(
        colour=spaces.Box(0, 255, (20, 30, 3), np.uint8),
        depth=spaces.Box(0, 10, (16, 16)),
        first=spaces.Box(0, 255, (3, 8, 9), np.uint8),
        speed=spaces.Box(0, 1, (4,)),
    )

    def look():
        seen = {key: rng.integers(256, size=space[key].shape) for key in ("colour", "first")}
        return seen | {"depth": np.linspace(2, 4, 256).reshape(16, 16), "speed": ZEROS}

    with page_of(server) as url, server.connect(space) as client:
        episodes = [client.start_episode(), client.start_episode()]
        for _ in range(2):
            client.act(episodes, seen := [look(), look()])
        np.testing.assert_array_equal(picture(url, 0), seen[0]["colour"])
        np.testing.assert_array_equal(picture(url, 1).ravel(), np.arange(256))
        np.testing.assert_array_equal(picture(url, 2), np.moveaxis(seen[0]["first"], 0, 2))
        assert len(ask(url + "/state.json").json()["cameras"]) == 3

        episodes[0].end(look(), terminated=True)
        episodes[1].act(look())
        episodes[1].act(last := look())
        np.testing.assert_array_equal(picture(url, 0), last["colour"])


@pytest.mark.parametrize("most", [7, 8])
def test_a_thinned_curve_always_spans_the_whole_run(most):
    curve = Curve(most)
    for steps in range(200):
        curve.add(steps, 2.0 * steps)
        curve.add(steps, None)
        assert (curve.points[0], curve.points[-1]) == ((0, 0), (steps, 2 * steps))
        assert curve.points == sorted(set(curve.points))
        assert min(steps, most // 2) < len(curve.points) <= most + 1


def test_the_picture_takes_any_name_and_a_failure_only_warns(tmp_path, caplog):
    curves = Curves()
    for steps in (100, 200):
        stats = {r"$\nope{$": 1.0, "成功": 0.5}
        curves.add({"env_steps": steps, "episode_return_mean": steps / 10, "stats": stats})
    plot.draw(curves, "$a_$", tmp_path / "curve.png")
    pixels = np.asarray(Image.open(tmp_path / "curve.png").convert("RGB"))
    assert (pixels == (0x25, 0x63, 0xEB)).all(axis=2).sum() > 500
    plot.draw(curves, "", tmp_path / "nowhere" / "curve.png")
    assert "Cannot draw" in caplog.text
