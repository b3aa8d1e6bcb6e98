"""Bytes to text, on files too short for their encoding to be told by statistics."""

import pytest

from bridge_client.files.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["é", "µs", "20 °C", "ÀÉ", "m²", "€", "§§§ ¿¡ «»"])
def test_a_short_file_is_not_taken_for_another_encoding(word, encoding):
    # Almost any even number of bytes is also UTF-16, so both lengths are tried.
    for text in (f"sim: {word}", f"sim: {word}\n", f"{word}: 1", f"# coding: cp1252\n{word}"):
        assert decode(text.encode(encoding)) == text


def test_bytes_of_no_known_encoding_are_no_text():
    assert decode(b"algo: \x81\x8d") is None
