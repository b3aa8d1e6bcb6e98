"""The tutorials' examples run, and so do the manual's pip and make commands."""

import os
import re
import shlex
import sys

import pytest

from tests.client.adapters.gazebo.support import require_gazebo
from tests.docs.examples import README, TUTORIALS, Reader, examples_in
from tests.support.processes import INSTALL_S, ROOT, run

SETUP = sorted(
    {
        example.text
        for page in (README, *TUTORIALS)
        for example in examples_in(page.read_text())
        # That one is running now.
        if example.kind == "setup" and example.text != "make acceptance"
    }
)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_the_examples_of_a_tutorial_run(page, tmp_path, report):
    if "bridge-client gazebo" in page.read_text():
        require_gazebo()
    examples = [example for example in examples_in(page.read_text()) if example.kind != "setup"]
    with Reader(tmp_path) as reader:
        reader.follow(examples)
    report(f"Examples of {page.name}", f"{len(examples)} ran", "all")


def test_the_first_tutorial_ends_with_a_policy_that_parks_the_cart(tmp_path, report):
    with Reader(tmp_path, in_full=True) as reader:
        reader.follow(examples_in((ROOT / "docs/tutorial.md").read_text()))
    parked = int(re.search(r"Parked (\d+) of 100", reader.output)[1])
    report("The tutorial's deployed policy", f"parked {parked} of 100 carts", "95")
    assert "0 errors and 0 warnings" in reader.output
    assert parked >= 95


@pytest.mark.parametrize("command", [each for each in SETUP if not each.startswith("pip")])
def test_a_command_of_the_checkout_runs(command):
    run("bash", "-c", command, env={"FUZZ_SECONDS": "5"}, timeout_s=7000)


@pytest.mark.parametrize("command", [each for each in SETUP if each.startswith("pip")])
def test_an_install_command_runs(command, clone, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    pins = {"PIP_CONSTRAINT": os.fspath(ROOT / "constraints.txt")}
    run(tmp_path / "bin/pip", *shlex.split(command)[1:], cwd=clone, env=pins, timeout_s=INSTALL_S)
    run(tmp_path / "bin/bridge-client", "--help", cwd=tmp_path)
