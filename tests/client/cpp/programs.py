"""Finds the C++ programs that make has built."""

import os
from pathlib import Path

import pytest

from tests.support.processes import ROOT

# `make cpp-ci` points this at its other builds.
BUILD = ROOT / os.environ.get("BRIDGE_CPP_BUILD", "build/cpp")
os.environ["LSAN_OPTIONS"] = (
    f'suppressions="{ROOT}/tests/client/cpp/leaks.supp":print_suppressions=0'
)


def require(path: Path, target: str = "cpp") -> Path:
    if not path.exists():
        missing = f"{path.name} is not built. Run `make {target}`."
        if os.environ.get("CI") == "true":
            pytest.fail(missing)
        pytest.skip(missing)
    return path


def program(name: str) -> Path:
    return require(BUILD / "bin" / name)


def has_local_inference() -> bool:
    return "BRIDGE_CLIENT_ONNX:BOOL=ON" in require(BUILD / "CMakeCache.txt").read_text()
