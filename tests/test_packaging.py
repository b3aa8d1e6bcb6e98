"""The wheel, and what the commands do when an extra is missing."""

import re
import shutil
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT, run

PACKAGES = ("bridge_client", "bridge_server")

# Only the wheel and what the client depends on can be imported, as after `pip install .`
CLIENT_ONLY = """
import sys
from importlib.metadata import EntryPoint
extras = "ray torch grpc_health grpc_reflection rich safetensors tensorboardX pydantic"
for name in f"{extras} charset_normalizer ruamel yaml".split():
    sys.modules[name] = None
sys.path.insert(0, sys.argv.pop(1))
main = EntryPoint("", sys.argv.pop(1), "").load()
assert sys.modules[main.__module__].__file__.startswith(sys.path[0])
sys.exit(main())
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory) -> Path:
    """The wheel's content, built from a copy so that the checkout stays clean."""
    work = tmp_path_factory.mktemp("wheel")
    for name in (*PACKAGES, "sims"):
        shutil.copytree(ROOT / name, work / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (ROOT / "pyproject.toml", *ROOT.glob("README.md")):
        shutil.copy(path, work)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=work)
    (wheel,) = work.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(work / "unpacked")
    return work / "unpacked"


@pytest.fixture(scope="module")
def requirements(unpacked) -> list[Requirement]:
    (metadata,) = unpacked.glob("*.dist-info/METADATA")
    lines = message_from_bytes(metadata.read_bytes()).get_all("Requires-Dist")
    return [Requirement(line) for line in lines]


def files_of(root):
    paths = (path for package in PACKAGES for path in (root / package).rglob("*"))
    return {p.relative_to(root) for p in paths if p.is_file() and "__pycache__" not in p.parts}


def command(unpacked, name):
    (entry_points,) = unpacked.glob("*.dist-info/entry_points.txt")
    target = re.search(rf"^{name} = (.+)$", entry_points.read_text(), re.MULTILINE)[1]
    return [sys.executable, "-c", CLIENT_ONLY, unpacked, target]


def test_the_wheel_holds_every_file_of_the_two_packages_and_nothing_else(unpacked):
    # The C++ client is installed by CMake.
    sources = {p for p in files_of(unpacked.parent) if not p.is_relative_to("bridge_client/cpp")}
    assert files_of(unpacked) == sources
    assert {Path(package, "py.typed") for package in PACKAGES} <= files_of(unpacked)
    assert sorted(p.name for p in unpacked.iterdir() if p.suffix != ".dist-info") == list(PACKAGES)


def test_the_client_has_four_dependencies(requirements):
    names = {requirement.name for requirement in requirements if requirement.marker is None}
    assert names == {"grpcio", "gymnasium", "numpy", "protobuf"}


def test_the_constraints_pin_every_dependency_within_its_range(requirements):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    # A package may have a pin for each version of Python.
    pins = [re.match(r"(\S+)==([^\s;]+)", line).groups() for line in lines if line[0] != "#"]
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        if name not in ("rllib-bridge", "setuptools"):
            fits = {version in requirement.specifier for pinned, version in pins if pinned == name}
            assert fits == {True}, requirement


@pytest.mark.parametrize("words", [["--algo", "PPO"], ["serve", "x"], ["import", "x", "-o", "y"]])
def test_the_server_names_its_extra_in_a_client_only_install(unpacked, tmp_path, words):
    output = run(*command(unpacked, "bridge-server"), *words, cwd=tmp_path, status=1)
    assert 'pip install ".[server]"' in output
    assert len(output.splitlines()) == 1


@pytest.mark.parametrize("name", ["bridge-server", "bridge-client"])
def test_help_needs_no_extra(unpacked, tmp_path, name):
    assert f"usage: {name}" in run(*command(unpacked, name), "--help", cwd=tmp_path)
