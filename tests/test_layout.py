"""The rules of the layout that the import contracts cannot hold."""

import re
from collections import Counter

from tests.support.processes import ROOT

MOST_MODULES = 13


def modules(*folders):
    found = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert found
    return found


def test_no_folder_is_crowded():
    found = modules("bridge_client", "bridge_server", "tests")
    counts = Counter(path.parent for path in found if not path.name.startswith("__"))
    assert {folder: count for folder, count in counts.items() if count > MOST_MODULES} == {}


def test_no_test_imports_a_test_module():
    imports = re.compile(
        r"^\s*(from (\S+\.)?test_\w+ import|(from \S+ )?import .*\btest_\w+)", re.M
    )
    assert [path for path in modules("tests") if imports.search(path.read_text())] == []


def test_the_folders_of_the_tests_mirror_the_source():
    for side in ("client", "server"):
        tests = ROOT / "tests" / side
        folders = {path.parent.relative_to(tests) for path in modules(tests)}
        assert [own for own in folders if not (ROOT / f"bridge_{side}" / own).is_dir()] == []
