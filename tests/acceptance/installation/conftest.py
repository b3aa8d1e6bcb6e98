"""A fresh clone to install from."""

import pytest

from tests.support.processes import ROOT, run


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "clone"
    run("git", "clone", "--quiet", ROOT, path)
    return path
