"""Read a config file's text, however an editor saved it."""

import codecs
import re
from pathlib import Path

from bridge_server.errors import ConfigError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ODD_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text, with plain spaces and plain line ends."""
    try:
        with path.open("rb") as file:
            # By blocks, because it may be a pipe, whose size nobody knows.
            data = bytearray()
            while len(data) <= max_bytes and (block := file.read(1 << 16)):
                data += block
        size = path.stat().st_size
    except OSError as error:
        raise ConfigError(f"Cannot read the config file {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        met = f"{size:,} bytes" if size > max_bytes else "more"
        raise ConfigError(
            f"{path}: a config file may hold {max_bytes:,} bytes, and this one holds {met}. "
            "Raise the limit with --max-config-bytes."
        )
    try:
        text = decode(bytes(data))
    except UnicodeError:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    text = re.sub(r"\r*\n|\r", "\n", text).rstrip("\x1a")
    return _INVISIBLE.sub("", _ODD_SPACES.sub(" ", text))


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a mark, or else Windows' code page."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if 0 in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")
