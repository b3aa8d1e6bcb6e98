"""The troubleshooting page quotes real messages, and the server's page lists every flag."""

import ast
import re

from bridge_server.cli.dispatch import COMMANDS
from bridge_server.config.options import TRAIN
from bridge_server.web import prometheus
from tests.support.processes import ROOT

GAP = "\N{HORIZONTAL ELLIPSIS}"


def template(node):
    """A piece of source as text, with a gap for each value that is filled in."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(template, node.values))
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return re.sub(r"%[.\d]*[sdf]", GAP, node.value)
    return GAP


def messages_in_the_source():
    for path in (*ROOT.glob("bridge_client/**/*.py"), *ROOT.glob("bridge_server/**/*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        yield from (template(node) for node in nodes if node not in docstrings)


def test_each_quoted_message_is_in_the_source():
    source = "\n".join(set(messages_in_the_source()))
    rows = re.findall(r"^\| (.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    quotes = [quote for row in rows for quote in re.findall(r"`(.*?)`", row)]
    assert len(quotes) > 40
    assert [quote for quote in quotes if quote not in source or len(quote) < 12] == []


def test_the_server_page_lists_every_command_and_flag():
    text = (ROOT / "docs/server.md").read_text()
    names = [f"bridge-server {name}" for name in COMMANDS] + [each.flag for each in TRAIN.values()]
    assert [name for name in names if not re.search(rf"`{name}[ `]", text)] == []


def test_the_monitoring_page_lists_every_metric():
    text = (ROOT / "docs/monitoring.md").read_text()
    tables = (*prometheus._SINGLE, *prometheus._LABELLED, *prometheus._OF_A_CLIENT)
    names = {name + "_total" * (kind is prometheus._COUNTER) for name, kind, *_ in tables}
    assert set(re.findall(r"`bridge_(\w+)", text)) == names
