"""Reads time series from a CSV file, as a spreadsheet of any country saves it."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from bridge_client.errors import TaskError, listed, suggest
from bridge_client.files.text import decode

MAX_BYTES = 32 * 2**20
_DELIMITERS = (";", "\t", ",")
# Minus signs, odd spaces, invisible marks, and the wide forms of East Asian keyboards.
_PLAIN = str.maketrans("\u2212\u00a0\u2009\u202f\u3000", "-    ", "\u200b\u2060\ufeff")
_PLAIN |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_HEAD = 50  # lines, among which the names of the columns are looked for
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_TIME = re.compile(r"(date)?time(stamp)?(?![a-z])", re.IGNORECASE)
# Unlike a spreadsheet's error, such as #N/A.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s*([AP]M)?", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:[T ,]+(.*?))?\s*(Z|[+-]\d\d:?\d\d)?")
# 1,234 may be a thousand or not. 0,234 and 1,23 are not.
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# A row's line, and its cell in some column.
Cells = Sequence[tuple[int, str]]


class Table:
    """The first row that has the wanted name gives the names of the columns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = _read(path)

    def series(self, column: str, time: str | None = None) -> tuple[list[float], list[float]]:
        """Seconds and values, without the rows where the column is empty.

        By default, the times are in the column that is called so or holds dates, or in the first.
        """
        delimiter, head, names = self._header(column)
        own = self._index(names, column, head)
        rows = self._body(delimiter, head, len(names))
        if rows and not any(map(_has_number, rows[0][1])):  # a row of units
            units = (unit.strip("()[]") for unit in rows.pop(0)[1])
            labels = [
                f"{n} ({u})" if u.strip("-") else n for n, u in zip(names, units, strict=False)
            ]
        else:
            labels = names
        if not any(row[own] for _, row in rows):
            raise self._error(head, f'the column "{column}" has no numbers.')
        clock = _times_index(names, rows[0][1]) if time is None else self._index(names, time, head)
        if clock == own:
            raise self._error(head, f'expected a column of times beside "{column}".')
        # Dates count from the table's first row, so that all its columns agree.
        rows = [(line, row) for line, row in rows if row[own] or _has_number(row[clock])]
        point = _decimal_point(rows, (clock, own), delimiter)
        cells = [(line, row[clock]) for line, row in rows]
        times = self._times(labels[clock], cells, point)
        for (line, cell), before, now in zip(cells[1:], times, times[1:], strict=False):
            if now < before:
                message = f'{names[clock]}: the time "{cell}" is earlier than the one above it.'
                raise self._error(line, message)
        filled = [(at, *each) for at, each in zip(times, rows, strict=True) if each[1][own]]
        values = [self._number(line, names[own], row[own], point) for _, line, row in filled]
        return [at for at, *_ in filled], values

    def _body(self, delimiter: str, head: int, width: int) -> list[tuple[int, list[str]]]:
        rows = [(line, row) for line, row in self._rows(delimiter) if line > head and any(row)]
        rows = [(line, row) for line, row in rows if not _COMMENT.match(row[0])]
        for line, row in rows:
            if any(row[width:]):
                cure = " A decimal comma needs quotes here." if delimiter == "," else ""
                raise self._error(line, f"expected {width} cells, got {len(row)}.{cure}")
            row += [""] * (width - len(row))
        return rows

    def _rows(self, delimiter: str, most: int | None = None) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = itertools.islice(reader, most)
            return [(reader.line_num, [cell.strip() for cell in row]) for row in rows]
        except csv.Error as error:
            raise self._error(reader.line_num, f"not valid CSV: {error}.") from None

    def _header(self, column: str) -> tuple[str, int, list[str]]:
        """The delimiter, and the line and the cells of the names."""
        heads = [
            (delimiter, line, _trimmed(row))
            for delimiter in _DELIMITERS
            for line, row in self._rows(delimiter, _HEAD)
            if sum(map(bool, row)) > 1
        ]
        heads.sort(key=lambda head: head[1])
        for head in heads:
            if _called(head[2], column):
                return head
        if not heads:
            raise TaskError(
                f"{self._path}: expected a row of names such as `time,{column}`, and rows of "
                "numbers below it. Separate the cells with commas, semicolons or tabs."
            )
        return heads[0]

    def _index(self, names: list[str], wanted: str, line: int) -> int:
        found = _called(names, wanted)
        if len(found) > 1:
            raise self._error(line, f'{len(found)} columns are called "{wanted}".')
        if not found:
            raise self._error(
                line,
                f'no column "{wanted}".{suggest(wanted, names)} '
                f"The names are: {listed(names, 20)}.",
            )
        return found[0]

    def _number(self, line: int, name: str, cell: str, point: str | None) -> float:
        if cell.lower() in ("true", "false"):
            return float(cell.lower() == "true")
        text = cell.removesuffix("%").rstrip()
        if point is None and _EITHER.fullmatch(text):
            raise self._error(
                line,
                f'{name}: the mark in "{cell}" could be a decimal one, or mark thousands. '
                "Save the numbers with no mark for thousands, or with one more decimal.",
            )
        value = math.nan
        if _NUMBERS[point := point or "."].fullmatch(text):
            value = float(re.sub(rf"[^\deE+\-{point}]", "", text).replace(",", "."))
        if not math.isfinite(value):
            raise self._error(
                line, f'{name}: expected a number such as 0{point}5, got "{cell:.40}".'
            )
        return value / 100 if cell.endswith("%") else value

    def _times(self, name: str, cells: Cells, point: str | None) -> list[float]:
        if _DATE.fullmatch(cells[0][1]):
            return self._dates(name, cells)
        if _CLOCK.fullmatch(cells[0][1]):
            in_minutes = re.fullmatch(r"m[a-z]*:s[a-z]*", _unit(name))
            return [
                own / (60 if in_minutes else 1) for own in self._each(name, cells, _clock_seconds)
            ]
        if not any(pattern.fullmatch(cells[0][1]) for pattern in _NUMBERS.values()):
            raise self._error(
                cells[0][0],
                f"{name}: expected a time such as 90, 6:30 or 2024-01-31 13:00; "
                f'got "{cells[0][1]:.40}".',
            )
        word = _unit(name) or re.split(r"[\s_/]", name.lower())[-1]
        factor = _SECONDS.get(word) or _SECONDS.get(word.removesuffix("s"))
        if factor is None and _unit(name):
            raise TaskError(f'{self._path}: "{name}": expected the unit ms, s, min, h or d.')
        return [self._number(line, name, cell, point) * (factor or 1) for line, cell in cells]

    def _dates(self, name: str, cells: Cells) -> list[float]:
        """Seconds since the first. Only the rows can tell whether 1/2 is in January."""
        readings, refusals = [], []
        for day_first in (True, False):
            try:
                times = self._each(name, cells, lambda cell: _date_seconds(cell, day_first))  # noqa: B023
                readings.append([time - times[0] for time in times])
            except TaskError as refusal:
                refusals.append(refusal)
        if not readings:
            raise refusals[0]
        first, *others = [own for own in readings if own == sorted(own)] or readings[:1]
        if others and others[0] != first:
            raise self._error(
                cells[0][0],
                f"{name}: the dates could have the day first, or the month. "
                "Write them as in 2024-01-31 13:00.",
            )
        return first

    def _each(self, name: str, cells: Cells, seconds: Callable[[str], float]) -> list[float]:
        times = []
        for line, cell in cells:
            try:
                times.append(seconds(cell))
            except ValueError:
                raise self._error(
                    line, f'{name}: expected a time like "{cells[0][1]}", got "{cell:.40}".'
                ) from None
        return times

    def _error(self, line: int, message: str) -> TaskError:
        return TaskError(f"{self._path}:{line}: {message}")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TaskError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise TaskError(f"{path}: a CSV file may hold {MAX_BYTES:,} bytes, and this holds more.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise TaskError(f"{path} is a workbook. Save its sheet as CSV.")
    if (text := decode(data)) is None or "\0" in text:
        raise TaskError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return re.sub(r"\r*\n|\r", "\n", text).translate(_PLAIN)


def _trimmed(row: list[str]) -> list[str]:
    while not row[-1]:
        row = row[:-1]
    return [row[0].removeprefix("#").lstrip(), *row[1:]]  # as NumPy writes the names


def _unit(name: str) -> str:
    return match[1].strip().lower() if (match := _UNIT.search(name)) else ""


def _called(names: Sequence[str], wanted: str) -> list[int]:
    """The columns of just that name, or else of that name in any case and with a unit."""
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or [
        index
        for index, name in enumerate(names)
        if wanted.casefold() in (name.casefold(), _UNIT.sub("", name).casefold())
    ]


def _has_number(cell: str) -> bool:
    return bool(re.match(r"[+\-.,]*\d", cell))


def _times_index(names: Sequence[str], first_row: Sequence[str]) -> int:
    named = [index for index, name in enumerate(names) if _TIME.match(name)]
    dated = [
        i for i, cell in enumerate(first_row) if _DATE.fullmatch(cell) or _CLOCK.fullmatch(cell)
    ]
    first = next(index for index, name in enumerate(names) if name)
    return (*_called(names, "time"), *named, *dated, first)[0]


def _decimal_point(
    rows: Sequence[tuple[int, list[str]]], used: Sequence[int], delimiter: str
) -> str | None:
    """What the first number that leaves no doubt has. The columns in use are heard first."""
    in_use = [row[index] for _, row in rows for index in used]
    for cell in itertools.chain(in_use, (cell for _, row in rows for cell in row)):
        text = cell.removesuffix("%").rstrip()
        fitting = [point for point, pattern in _NUMBERS.items() if pattern.fullmatch(text)]
        if len(fitting) == 1:
            return fitting[0]
    # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    return None if any(other in cell and _EITHER.fullmatch(cell) for cell in in_use) else usual


def _clock_seconds(text: str) -> float:
    if (match := _CLOCK.fullmatch(text)) is None:
        raise ValueError(text)
    hours = int(match[1])
    if match[4]:
        hours = hours % 12 + 12 * (match[4].upper() == "PM")
    return 3600 * hours + 60 * int(match[2]) + float((match[3] or "0").replace(",", "."))


def _date_seconds(text: str, day_first: bool) -> float:
    if (match := _DATE.fullmatch(text)) is None:
        raise ValueError(text)
    first, mark, second, third, clock, zone = match.groups()
    if len(first) == 4:
        year, month, day = first, second, third
    elif day_first or mark == ".":
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    days = datetime(int(year) + 2000 * (len(year) <= 2), int(month), int(day)).toordinal()
    ahead = datetime.strptime(zone or "Z", "%z").utcoffset()
    # From a near day, so that fractions of a second keep their digits.
    seconds = 86400 * (days - 738000) + _clock_seconds(clock or "0:00")
    return seconds - (ahead.total_seconds() if ahead else 0)
