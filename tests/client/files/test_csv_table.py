"""A time series means the same however a spreadsheet saved it, or the cause is named."""

import pytest

from bridge_client import BridgeError
from bridge_client.files import csv_table


@pytest.fixture
def read(tmp_path):
    def series(content):
        path = tmp_path / "day.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return csv_table.Table(path).series("flow")

    return series


@pytest.mark.parametrize(
    "content",
    [
        "time,flow\n0,0.5\n1800,-2\n5400,1234.5",
        "\ufefftime;flow\r\n0;0,5\r\n1.800;\N{MINUS SIGN}2\r\n5.400;1.234,5\r\n;\r\n;\r\n",
        "Zeit\tFlow [m³/h]\r\n0\t0,5\r\n1800\t-2\r\n5400\t1\xa0234,5\r\n".encode("utf-16"),
        "sep=;\nt;°C;flow\n0;1;50%\n900;2;\n1800;;-2\n5400;3;1,2345E+03\n".encode("cp1252"),
        'Monday,,\n,,\n,time (min),flow\n,0,"0,5"\n,30,-2\n,90,"1234,5"\n',
        '# logged\nflow, time_h\r.5, 0\r-2, 0.5\r"1,234.5", 1.5\r',
        "# time,flow\n0.0e+00,5.0e-01\n# a pause\n1.8e+03,-2.0e+00\n5.4e+03,1.2345e+03\n",
        "t,flow\nmin,m3/h\n0,\uff10\uff0e\uff15\n30,-2\n90,1234.5\n",
        "id,flow,at\n1,0.5,0:00\n2,-2,0:30\n3,1234.5,1:30\n",
        "time,flow\n12:00 AM,0.5\n0:30,-2\n01:30:00,1234.5\n",
        "time (mm:ss),flow\n0:00,0.5\n30:00,-2\n90:00,1234.5\n",
        "at,flow\n2024-03-31T01:00+01:00,0.5\n2024-03-31 00:30Z,-2\n2024-03-31T03:30+0200,1234.5\n",
        "at,flow\n1/31/24 11:30 PM,0.5\n2/1/24,-2\n2/1/24 1:00,1234.5\n",
        "at;flow\n01.02.2024 23:30;0,5\n02.02.2024 00:00;-2\n02.02.2024 01:00;1234,5\n",
    ],
)
def test_each_way_of_saving_gives_the_same_series(read, content):
    assert read(content) == ([0, 1800, 5400], [0.5, -2, 1234.5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,flwo\n0,1\n", ':1: no column "flow". Did you mean "flwo"?'),
        ("time,flow,flow\n0,1,2\n", '2 columns are called "flow"'),
        ("flow\n1\n2\n", "expected a row of names such as `time,flow`"),
        ("flow,other\n1,2\n", "expected a column of times"),
        ("time,flow\n0,\n", "has no numbers"),
        ("time,flow\n0,1\n1,#N/A\n", ':3: flow: expected a number such as 0.5, got "#N/A"'),
        ("time,flow\n0,1\n#REF!,1\n", ":3: time: expected a number"),
        ("time,flow\n0,1\n1,1e999\n", ":3: flow: expected a number"),
        ("time,flow\n0,0,5\n", ":2: expected 2 cells, got 3. A decimal comma needs quotes"),
        ('time,flow\n0,"1,234"\n', "could be a decimal one, or mark thousands"),
        ("time;flow\n0;1.234\n", "could be a decimal one, or mark thousands"),
        ("time;flow\n0;0,5\n1;0.5\n", ':3: flow: expected a number such as 0,5, got "0.5"'),
        ("time,flow\n5,1\n4,1\n", ':3: time: the time "4" is earlier than the one above it'),
        ("time (weeks),flow\n0,1\n", "expected the unit ms, s, min, h or d"),
        ("time,flow\n1/1/2024,1\n1/2/2024,1\n", "could have the day first, or the month"),
        ("time,flow\n2024-01-01,1\nlater,1\n", ':3: time: expected a time like "2024-01-01"'),
        ("time,flow\n1 May 2024,1\n", ":2: time: expected a time such as 90, 6:30 or 2024-01-31"),
        (b"PK\x03\x04", "is a workbook. Save its sheet as CSV"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_refused(read, content, message):
    with pytest.raises(BridgeError, match=r"day\.csv") as refusal:
        read(content)
    assert message in str(refusal.value)


def test_dates_count_from_the_tables_first_row_for_every_column(read):
    assert read("day,flow,level\n2024-01-01,,1\n2024-01-02,5,\n") == ([86400], [5])


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(csv_table, "MAX_BYTES", 9)
    with pytest.raises(BridgeError, match="may hold 9 bytes"):
        read("time,flow\n0,1\n")
