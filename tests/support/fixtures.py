"""Fixtures for the tests of a client: a server with no learner, and ffmpeg."""

import os
import shutil

import pytest

from tests.support.processes import ROOT
from tests.support.wire import PATIENCE_S, Server


@pytest.fixture(autouse=True)
def patient_greeting(monkeypatch):
    """With a timeout of 0 a client dials once, and a loaded machine must not fail that dial."""
    monkeypatch.setattr("bridge_client.transport.connection._GREETING_S", PATIENCE_S)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def ends_wait(monkeypatch):
    """An end never travels alone, however slowly the test runs."""
    monkeypatch.setattr("bridge_client.sessions.blocking._LINGER_S", 3600.0)


@pytest.fixture
def ffmpeg(monkeypatch):
    if shutil.which("ffmpeg") is None:
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{ROOT / '.gazebo/bin'}")
    if shutil.which("ffmpeg") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("ffmpeg is missing. Install it, or run `make gazebo`.")
