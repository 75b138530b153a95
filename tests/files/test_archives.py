"""Workbooks and .npz archives, and files that unpack to far more than they seem."""

import gzip

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor import InputError
from monitor.files import source
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from tests.support.cases import MISTAKES, REFERENCE

LABELS = [at % 4 == 0 for at in range(len(REFERENCE))]
NEGATIVES = [margin for at, margin in enumerate(REFERENCE) if at % 4]


@pytest.mark.parametrize("name", ["ref.npz", "ref.xlsx"])
def test_the_id_is_that_of_the_csv(calibrate, name):
    assert calibrate(MISTAKES / name).id == calibrate(MISTAKES / "ref.csv").id != ""


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"arr_0": NEGATIVES}, {}),
        ({"margins": REFERENCE, "label": LABELS, "layer": 12, "weights": [1.0, 2.0]}, {}),
        ({"logits": REFERENCE, "y": np.array(LABELS, int)}, {"label_column": "y"}),
        ({"clean": NEGATIVES, "harmful": [5.0, 6.0]}, {"column": "clean"}),
        (
            {"margins": np.c_[REFERENCE, [np.nan] * 120], "label": LABELS},
            {"reduction": Reduction("mean")},
        ),
    ],
)
def test_an_archives_arrays_are_columns(tmp_path, arrays, options):
    np.savez_compressed(path := tmp_path / "a.npz", **arrays)
    assert select(path, **options).margins.tolist() == NEGATIVES


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"clean": NEGATIVES, "harmful": [5.0, 6.0]}, "'clean', 'harmful'.*--column"),
        ({"clean": NEGATIVES, "harmful": NEGATIVES}, "--column"),
        ({"margins": REFERENCE, "labels": LABELS}, "--label-column 'labels'"),
        ({"margins": np.array([[1.0], [1.0, 2.0]], object)}, "pickled objects"),
        ({"margins": REFERENCE, "label": LABELS[1:]}, "'label' is not as long"),
        ({"margins": np.ones((30, 4)), "attention_mask": np.ones((30, 4))}, "would be ignored"),
        ({}, "arrays are none"),
    ],
)
def test_an_ambiguous_archive_is_refused(tmp_path, arrays, words):
    np.savez(path := tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=words):
        select(path)


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # Its first sheet stays empty.
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_as_people_keep_one(tmp_path):
    rows = [[f"r{at}", margin, LABELS[at] or None] for at, margin in enumerate(REFERENCE)]
    rows[5][1] = str(rows[5][1])  # A number that is stored as text.
    table = [["Margins, March"], [], ["ID", "Margin", "Label"], *rows[:50], [], *rows[50:]]
    assert select(workbook(tmp_path / "A.XLSX", scores=table)).margins.tolist() == NEGATIVES


@pytest.mark.parametrize(
    ("sheets", "words"),
    [
        ({"a": [["margin"], [1.5]], "b": [["margin"], [2.5]]}, r"several sheets \('a', 'b'\)"),
        ({"a": [["margin"], [1.5], ["#N/A"]]}, "line 3: the margin is '#N/A'"),
    ],
)
def test_an_ambiguous_workbook_is_refused(tmp_path, sheets, words):
    with pytest.raises(InputError, match=words):
        select(workbook(tmp_path / "a.xlsx", **sheets))


@pytest.mark.parametrize("name", ["ref.npz", "ref.xlsx"])
def test_one_that_is_cut_short_or_too_large_is_refused(write, monkeypatch, name):
    whole = (MISTAKES / name).read_bytes()
    with pytest.raises(InputError, match="cut short"):
        select(write(whole[:-200], name))
    monkeypatch.setattr(source, "_MOST_BYTES_HELD", 1000)
    with pytest.raises(InputError, match="over the limit"):
        select(write(whole, name))


@pytest.mark.parametrize("line", [b"\n", b",\r\n"])
def test_endless_empty_lines_are_refused_before_their_end(write, line, progress, monkeypatch):
    monkeypatch.setattr(source, "_MOST_EMPTY_LINES", 100_000)
    part = gzip.compress(line * 1_000_000)
    path = write(gzip.compress(b"id,margin\na,1.5\n") + part * 1000, "a.csv.gz")
    with pytest.raises(InputError, match="100,000 empty lines"):
        select(path, listener=progress.listener)
    assert 0 < progress.done < 200 * len(part)


@pytest.mark.parametrize("short_rows", [0, 100])
def test_a_huge_list_in_parquet_is_refused(tmp_path, short_rows):
    ends = [*range(short_rows + 1), 10_000_000]
    lists = pa.ListArray.from_arrays(ends, np.zeros(ends[-1]))
    pq.write_table(pa.table({"margins": lists}), path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match="over the limit of 1,000,000 values"):
        select(path, reduction=Reduction("mean"))
