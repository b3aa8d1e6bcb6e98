"""Long checks record what they measured, and the run ends with a table of it."""

from collections.abc import Callable

import pytest

PROPERTY = "acceptance"


@pytest.fixture
def report(request: pytest.FixtureRequest) -> Callable[[str, str, str], None]:
    """Call `report(check, measured, target)` before asserting, so that a miss is listed too."""

    def add_row(check: str, measured: str, target: str) -> None:
        # User properties reach the main process under pytest-xdist as well.
        request.node.user_properties.append((PROPERTY, (check, measured, target)))

    return add_row


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    rows = [
        (*row, outcome)
        for outcome in ("passed", "failed")
        for test in terminalreporter.stats.get(outcome, ())
        if test.when == "call"
        for name, row in test.user_properties
        if name == PROPERTY
    ]
    if not rows:
        return
    rows.insert(0, ("Check", "Measured", "Target", "Result"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    terminalreporter.section("acceptance")
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        terminalreporter.line("| " + " | ".join(cells) + " |")
