"""The client reads a value on the command line as the server does, with no YAML library."""

import pytest

from bridge_client.files.scalars import parse_word
from bridge_server.config.config_file import READER


@pytest.mark.parametrize(
    "text",
    [
        *(
            "4",
            "1e5",
            "3e-4",
            "off",
            "None",
            "none",
            "-inf",
            "a b",
            "a,b",
            "C:/nets/a.xml",
            "'007'",
        ),
        *("[]", "[1, 2.5,yes, a b,]", "[[0,1],[2]]", "[\"a, b\", \"\\u00e9\", 'it''s']"),
        *("{a: 1, 2: [null, x:y]}", '{"a":{"b":true}}', "[http://host/a]"),
    ],
)
def test_a_value_means_what_it_does_after_set(text):
    assert repr(parse_word(text)) == repr(READER.parse_value(text, "--set").value)
