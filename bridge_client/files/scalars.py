"""What an unquoted word means, in a file and after `--set` alike.

These are YAML 1.2's rules, and what people write besides: yes, off, None, inf, 1e5 for a count.
"""

import ast
import json
import re
from decimal import Decimal
from typing import Any

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "none")),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
_DIGITS = r"[0-9]{1,40}(?:_[0-9]{1,40}){0,20}"
_WHOLE = re.compile(rf"[-+]?{_DIGITS}")
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,32}")
_REAL = re.compile(rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(e[-+]?[0-9]{{1,3}})?")
_NOT_FINITE = re.compile(r"[-+]?\.?(?:inf|infinity|nan)")
# In brackets and braces: text in double quotes, in single quotes, or in none.
_SCALAR = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:''|[^'])*'|[^\s\[\]{},:'"](?:[^\[\]{},:]|:(?![\s,\]}]))*"""
)


def resolve(text: str) -> Any:
    """The number, boolean or None that `text` spells; otherwise `text` itself."""
    word = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if word in _WORDS:
        # "none" is also a common name for a choice. Its key decides.
        return text if text == "none" else _WORDS[word]
    if len(word) > 200:
        return text
    if _WHOLE.fullmatch(word):
        return int(word)
    if _HEXADECIMAL.fullmatch(word):
        return int(word, 16)
    if _NOT_FINITE.fullmatch(word):
        return float(word.replace(".", ""))
    if real := _REAL.fullmatch(word):
        exact = Decimal(word)
        # People write 1e5 for a count.
        if real[1] and 0 < abs(exact) < 10**15 and exact == int(exact):
            return int(exact)
        return float(word)
    return text


def parse_word(text: str) -> Any:
    """A scalar, or YAML's `[a, b]` and `{key: value}`, for a client that has no YAML library."""
    if not text.startswith(("[", "{", '"', "'")):
        return resolve(text)
    scalars: list[str] = []

    def number(match: re.Match[str]) -> str:
        scalars.append(match[0].strip())
        return f" {len(scalars) - 1} "

    def fill(node: Any, *, is_key: bool = False) -> Any:
        if isinstance(node, list):
            return [fill(item) for item in node]
        if isinstance(node, dict):
            return {fill(key, is_key=True): fill(value) for key, value in node.items()}
        scalar = scalars[node]
        if scalar[0] == '"':
            return json.loads(scalar)
        if scalar[0] == "'":
            return scalar[1:-1].replace("''", "'")
        return scalar if is_key else resolve(scalar)

    # With each scalar replaced by its number, what is left is also Python.
    try:
        return fill(ast.literal_eval(_SCALAR.sub(number, text).strip()))
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f"expected a value such as 5, text, [1, 2] or {{size: 5}}, got {text:.80}"
        ) from None
