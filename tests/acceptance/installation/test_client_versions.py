"""The Python client under old and new libraries, and the released client against this server."""

import re
import shutil
import sys

import pytest

from tests.support.processes import ROOT, read_metrics, run

pytestmark = pytest.mark.timeout(2400)

RELEASED = "edbed3c"
TOOLS = ["hypothesis", "psutil", "pytest", "pytest-timeout"]
# The lowest that pyproject.toml allows.
OLDEST = ["grpcio==1.51.3", "gymnasium==1.0.0", "numpy==1.23.5", "onnxruntime==1.17.3"]
NEWEST = ["grpcio", "gymnasium", "numpy", "onnxruntime", "protobuf"]
# The tests' server needs these two, in a release whose generated code that protobuf can load.
SERVICES = ("grpcio-health-checking", "grpcio-reflection")
WITHOUT_RAY = [
    *(f"tests/client/{name}" for name in ("policy_client", "sessions", "transport", "wire")),
    *(f"tests/client/test_{name}.py" for name in ("agents", "episodes", "logged_actions")),
    *(f"tests/client/adapters/test_{name}.py" for name in ("driver", "gym_command")),
    *(f"tests/server/transport/test_{name}.py" for name in ("calls", "security")),
    "tests/server/hub",
    "tests/docs/test_client_examples.py",
]
# One runs protoc. The other wants silence from two servers, for which gRPC 1.51 logs errors.
NOT_THE_CLIENTS = ("match_the_proto", "two_servers_share_a_process")
VERSIONS = """
import platform, grpc, google.protobuf as proto
print(f"Python {platform.python_version()}, protobuf {proto.__version__}, gRPC {grpc.__version__}")
"""


@pytest.mark.parametrize(
    ("python", "packages", "services"),
    [
        pytest.param("3.10", [*OLDEST, "protobuf==3.12.4"], "==1.37.1", id="protobuf-3.12"),
        # Protobuf 3.21 calls its Python package 4.21.
        pytest.param("3.10", [*OLDEST, "protobuf==4.21.12"], "==1.51.3", id="protobuf-3.21"),
        pytest.param("3.13", NEWEST, "", id="newest"),
    ],
)
def test_the_clients_tests_pass(tmp_path, report, python, packages, services):
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        pytest.fail("This needs micromamba, mamba or conda, to get other Pythons.")
    programs = tmp_path / "env" / "bin"
    create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    run(conda, *create, "--prefix", programs.parent, f"python={python}", "pip", timeout_s=900)
    install = [programs / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    run(*install, *packages, *TOOLS, *(name + services for name in SERVICES), timeout_s=900)
    source = tmp_path / "source"
    shutil.copytree(ROOT / "bridge_client", source / "bridge_client")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(*install, "--no-deps", source, timeout_s=900)

    chosen = [*WITHOUT_RAY, "-k", f"not ({' or '.join(NOT_THE_CLIENTS)})", "-p", "no:cacheprovider"]
    output = run(programs / "python", "-m", "pytest", "-q", *chosen, timeout_s=1800)
    versions = run(programs / "python", "-c", VERSIONS).strip()
    report(f"Client's tests, {versions}", re.findall(r"\d+ passed", output)[-1], "all")
    assert "skipped" not in output


def test_the_released_client_trains(tmp_path, report):
    run("git", "archive", "--output", tmp_path / "old.tar", RELEASED, "bridge_client")
    run("tar", "-xf", "old.tar", cwd=tmp_path)
    # With -m and -c, Python looks in the current folder first.
    file = run(sys.executable, "-c", "import bridge_client as c; print(c.__file__)", cwd=tmp_path)
    assert file.startswith(str(tmp_path))
    sim = f"env -C {tmp_path} {sys.executable} -m bridge_client gym CartPole-v1 --num-envs 16"
    run(
        *("bridge-server", "--algo", "PPO", "--listen", "127.0.0.1:0", "--seed", 0, "--sim", sim),
        *("--run-dir", tmp_path / "run", "--stop-return", 450, "--stop-steps", 150_000),
        timeout_s=1800,
    )
    line = read_metrics(tmp_path / "run")[-1]
    measured = f"{line['episode_return_mean']:.0f} at {line['env_steps']:,} steps"
    report("CartPole, from the released client", measured, "450 within 150,000")
    assert line["episode_return_mean"] >= 450
