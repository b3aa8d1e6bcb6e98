import os
import shutil
from pathlib import Path

import pytest

from tests.support.processes import ROOT


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def catch():
    if shutil.which("godot3-server") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("This needs Godot. Run: apt-get install godot3-server")
    return ROOT / "sims/godot"


@pytest.fixture(scope="session")
def counter(catch, tmp_path_factory):
    """The example's project, with arenas whose every transition can be checked."""
    project = shutil.copytree(catch, tmp_path_factory.mktemp("godot") / "a counter")
    shutil.copy(Path(__file__).with_name("counter.gd"), project / "arena.gd")
    return project
