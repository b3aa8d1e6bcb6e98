"""The README's examples run. Those of the tutorials, and the set-up, do in the acceptance tests."""

import pytest

from tests.client.adapters.gazebo.support import require_gazebo
from tests.docs.examples import README, TUTORIALS, Example, Reader, examples_in


def test_the_examples_of_the_readme_run(tmp_path):
    examples = [each for each in examples_in(README.read_text()) if each.kind != "setup"]
    assert {example.kind for example in examples} == {"bridge", "python"}
    if any("gazebo" in example.text for example in examples):
        require_gazebo()
    with Reader(tmp_path) as reader:
        reader.follow(examples)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_every_example_of_a_tutorial_has_a_way_to_run(page):
    assert examples_in(page.read_text())


@pytest.mark.parametrize(
    "text", ["```\ncurl x\n```", "```cpp\nint a;\n```", "```\nmake a | b\n```"]
)
def test_an_example_that_nothing_runs_is_a_failure(text):
    with pytest.raises(AssertionError):
        examples_in(text)


def test_commands_count_in_running_text_too_and_mere_names_do_not():
    text = "`make demo`, `bridge-server tune`, `bridge-server set KEY=VALUE`, `--seed 1 a`, "
    text += "`bridge-server --algo PPO`\n```\nbridge-client gym \\\n  a  # note\n\n```"
    assert examples_in(text) == [
        Example("setup", "make demo"),
        Example("bridge", "bridge-server --algo PPO"),
        Example("bridge", "bridge-client gym a"),
    ]


def test_a_block_that_names_its_file_is_saved_for_a_later_command(tmp_path):
    page = "```python\n# answer.py\nprint(6 * 7)\n```\n```\npython answer.py\n```"
    with Reader(tmp_path) as reader:
        reader.follow(examples_in(page))
    assert reader.output == "42\n"


def test_a_wrong_example_is_a_failure(tmp_path):
    with Reader(tmp_path) as reader, pytest.raises(AssertionError, match="Unknown flag"):
        reader.follow([Example("bridge", "bridge-server --algo PPO --no-such-flag")])
