"""Make text that came from a client or a simulator safe to print."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Control characters, line separators, marks that reorder text, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Later lines are indented, so that none can pass for a message of the server's."""
    text = _UNPRINTABLE.sub(" ", _ESCAPE_SEQUENCE.sub("", text))
    return re.sub(r"\n(?! )", "\n  ", text)


def one_line(text: object, width: int = 200) -> str:
    line = " ".join(plain(str(text)).split())
    return line if len(line) <= width else line[: width - 3] + "..."
