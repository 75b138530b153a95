"""Streaming loses no row, whatever the rows hold and wherever the blocks end."""

import csv
import io
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import InputError
from monitor.files import source
from monitor.files.formats.json_values import split_array
from monitor.files.formats.table import TableReader
from monitor.files.reader import RowReader, read_batches, read_blocks
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from monitor.records.batch import MAX_MESSAGE_BYTES, Reject


def messages(path):
    """Each row's line, and its message or its reject's reason."""
    return [
        (int(origin.rpartition(":")[2]), batch.refused[at].reason if at in batch.refused else value)
        for batch in read_batches(str(path))
        for at, (origin, value) in enumerate(zip(batch.origins, batch.values, strict=True))
    ]


def in_blocks(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


def test_a_bad_json_line_costs_only_itself_and_is_kept_as_it_was(write):
    lines = [b"\xff\x00", b"[1, 2]", b'{"margin":  1, "x": [NaN]}', b"", b"7", b'{"id": "a"}']
    path = write(b"\n".join(lines))
    assert messages(path) == [
        (1, "malformed"),
        (2, "malformed"),
        (3, b'{"margin":1.0}'),
        (5, "malformed"),
        (6, "invalid_margin"),
    ]
    values = [value for batch in read_batches(str(path)) for value in batch.values]
    assert values == [*lines[:2], b'{"margin":1.0}', *lines[4:]]


def test_a_table_row_carries_the_fields_of_a_record(write):
    path = write(
        "ID;Probe ID;margin;label;segment;model;timestamp;other\n"
        "007;p;1,5;TRUE; de ;m;1700000000;x\n"
        ";;-2;;;;2026-01-05T10:00:00Z;\n"
    )
    assert [json.loads(message) for _, message in messages(path)] == [
        {
            "margin": 1.5,
            "id": "007",
            "label": 1,
            "segment": "de",
            "model": "m",
            "probe_id": "p",
            "timestamp": 1700000000,
        },
        {"margin": -2.0, "timestamp": "2026-01-05T10:00:00Z"},
    ]


def test_a_bad_row_costs_only_itself(write):
    rows = [b"id,margin,label", b"a,1.5,0", b"b,nan,0", b"c,1.5,2", b"d,1.5", b"\xe9,1.5,0"]
    rows += [b'"f,1.5,0', b"g,1.5,0", b"h," + b"1" * 3 * MAX_MESSAGE_BYTES + b",0", b"i,2.5,1"]
    assert messages(write(b"\n".join(rows))) == [
        (2, b'{"margin":1.5,"id":"a","label":0}'),
        (3, "invalid_margin"),
        (4, "malformed"),
        (5, "malformed"),
        (6, "malformed"),
        (7, "malformed"),
        (8, b'{"margin":1.5,"id":"g","label":0}'),
        (9, "too_large"),
        (10, b'{"margin":2.5,"id":"i","label":1}'),
    ]


@pytest.mark.parametrize("excess", [0, 1, 5 * MAX_MESSAGE_BYTES])
def test_the_limit_on_a_line_is_exact(write, excess):
    line = b'{"margin": 1}'.ljust(MAX_MESSAGE_BYTES + excess)
    expected = "too_large" if excess else b'{"margin":1.0}'
    found = messages(write(b"\r\n".join([line, b"{}", line])))
    assert found == [(1, expected), (2, "invalid_margin"), (3, expected)]


def test_column_moves_a_nested_margin_into_place(write):
    path = write('{"id": "a", "margin": 9, "s": {"t": 1.5}}\n{"id": "b", "margin": 9}\n')
    [(block, _)] = read_blocks(str(path), column="s.t")
    rows = RowReader().rows(block)
    assert (rows.id, rows.margin) == (["a"], [1.5])
    assert rows.rejects == {1: Reject("invalid_margin", "'s.t' is missing")}


@given(st.text("a \r\n", max_size=30).map(str.encode), st.integers(1, 8))
def test_lines_do_not_depend_on_where_blocks_end(data, size):
    found = [
        pair
        for lines in source.split_lines(in_blocks(data, size))
        for pair in zip(lines.numbers, lines.values, strict=True)
    ]
    assert found == list(enumerate(data.splitlines(), start=1))


AWKWARD = st.text('a1,;"[]{}\\\n #', max_size=6)
JSON_VALUES = st.recursive(
    st.integers() | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(JSON_VALUES, max_size=5), st.integers(1, 20), st.sampled_from([None, 1]))
def test_an_array_is_cut_into_the_items_that_json_finds(items, size, indent):
    found = list(split_array(in_blocks(json.dumps(items, indent=indent).encode(), size)))
    assert [json.loads(value) for lines in found for value in lines.values] == items
    assert [number for lines in found for number in lines.numbers] == [*range(1, len(items) + 1)]


@pytest.mark.parametrize("end", ["]", ",\n]\n"])
def test_a_bad_item_of_an_array_as_python_writes_it_costs_only_itself(write, end):
    path = write('[{"margin": 0.1, "label": NaN}, {"margin": NaN}, {"margin": 2}' + end)
    assert messages(path) == [(1, b'{"margin":0.1}'), (2, "invalid_margin"), (3, b'{"margin":2.0}')]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("streaming") / "margins"


@given(
    st.lists(st.tuples(AWKWARD, st.floats(allow_nan=False, allow_infinity=False)), min_size=1),
    st.sampled_from(",;\t"),
    st.integers(4, 200),
)
def test_what_the_csv_module_writes_is_read_back(scratch, rows, delimiter, size):
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows([("note", "margin"), *rows])
    scratch.write_text(stream.getvalue(), newline="")
    with mock.patch.object(source, "BLOCK_BYTES", size):
        assert select(scratch).margins.tolist() == [margin for _, margin in rows]


PIECES = ["1", "2.5", "a", ",", ",", ";", '"', " ", "\n", "\n", "# ", "[", "]", "nan", "\t"]
JUNK = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@settings(max_examples=300)
@given(st.sampled_from(["margin\n0\n", "id,margin\na,0\n", "id margin\na 0\n"]), JUNK)
@pytest.mark.slow
def test_the_quick_way_and_the_slow_way_give_the_same_rows(scratch, start, junk):
    scratch.write_text(start + junk)
    quick = messages(scratch)
    with mock.patch.object(TableReader, "_all_at_once", return_value=None):
        assert messages(scratch) == quick


@settings(max_examples=250)
@given(
    st.lists(st.sampled_from([*PIECES, "margin", "{", "}", "0", "\udcff", "\0"]), max_size=20),
    st.sampled_from([None, "1", "a"]),
)
def test_any_text_is_read_or_refused_by_name(scratch, pieces, column):
    scratch.write_bytes("".join(pieces).encode(errors="surrogateescape"))
    try:
        negatives = select(scratch, column=column, reduction=Reduction("max"))
    except InputError as error:
        assert str(error).startswith(f"{scratch}: ")
    else:
        blocks = read_blocks(str(scratch), column=column)
        assert sum(len(origins) for _, origins in blocks) == len(negatives.margins)
