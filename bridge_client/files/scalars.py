"""What an unquoted word means, in a file and after `--set` alike.

These are YAML 1.2's rules, and what people write besides: yes, off, None, inf, 1e5 for a count.
"""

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
