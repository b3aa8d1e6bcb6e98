import ctypes.util
import os
import sys

import pytest

# MuJoCo has no build for older versions, so the extra installs nothing there.
collect_ignore_glob = ["test_*.py"] if sys.version_info < (3, 11) else []


@pytest.fixture
def opengl():
    if sys.platform == "linux" and ctypes.util.find_library("EGL") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs EGL: apt-get install libegl1 libgl1 libgl1-mesa-dri")
