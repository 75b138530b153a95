"""Parquet, gzip and the corners of .npy; and files whose margins must not be guessed."""

import gzip
import io
import json
import sys
from datetime import UTC, datetime
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor import Calibration, InputError
from monitor.files.reader import read_blocks
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from tests.support.cases import CASES, REFERENCE, scored
from tests.support.cli import probe_monitor

REFERENCE_ID = Calibration.fit(REFERENCE).calibration_id


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), stream := io.BytesIO(), **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    "name",
    ["scores.csv.gz", "list-n1.jsonl", "nan-label.jsonl", "string-labels.jsonl", "float-ids.jsonl"],
)
def test_calibrate_and_score_read_the_reference(calibrate, reference, name):
    done, claims = scored(reference, name)
    assert (done.returncode, [claim["margin"] for claim in claims]) == (0, REFERENCE)
    assert (calibrate(name).id, calibrate(name).warnings) == (REFERENCE_ID, [])


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.JSONL.GZ", gzip.compress("\n".join(map(str, REFERENCE)).encode())),
        ("a.npy.gz", gzip.compress(npy(np.array(REFERENCE)))),
        ("a.csv.gz", b"".join(gzip.compress(f"{each}\n".encode()) for each in REFERENCE)),
        ("a.parquet", parquet({"margin": REFERENCE}, row_group_size=7, compression="zstd")),
        ("a.parquet", pd.DataFrame({"Logit": REFERENCE}, index=range(7, 247, 2)).to_parquet()),
        ("a.pq", parquet({"Margin": [Decimal(str(each)) for each in REFERENCE], "n": range(120)})),
        ("a.parquet", parquet({"margins": [[each] for each in REFERENCE]})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_suffix_picks_the_library(calibrate, reference, write, name, contents):
    made = calibrate(path := write(contents, name))
    assert (made.id, Calibration.load(made.path).probe_id) == (REFERENCE_ID, "a")
    assert [claim["margin"] for claim in scored(reference, path)[1]] == REFERENCE


def test_a_parquet_row_is_a_record(reference, write):
    columns = {
        "ID": [100.0, None],
        "s": [{"truth": 1.5}, {"truth": None}],
        "label": pa.array([True, None]),
        "segment": pa.array(["de", "en"]).dictionary_encode(),
        "model": [b"m", b"m"],
        "timestamp": [datetime(2026, 1, 5, tzinfo=UTC)] * 2,
        "metadata": pa.array([[("tenant", "a")], []], pa.map_(pa.string(), pa.string())),
        "conversation_id": [7, 8],
    }
    done, [claim] = scored(reference, write(parquet(columns), "a.parquet"), "--column=s.truth")
    expected = {"id": "100", "margin": 1.5, "label": 1, "segment": "de", "model": "m"}
    expected |= {"timestamp": "2026-01-05 00:00:00.000000Z", "metadata": {"tenant": "a"}}
    assert claim == claim | expected | {"conversation_id": "7"}
    [reject] = (json.loads(line) for line in done.stderr.splitlines() if line.startswith("{"))
    assert (reject["reason"], reject["origin"][-2:]) == ("invalid_margin", ":2")


@pytest.mark.slow
def test_one_large_row_group_is_not_held_whole(write):
    margins = np.random.default_rng(0).normal(size=2_000_000)
    path = write(parquet({"margin": margins}, row_group_size=len(margins)), "a.parquet")
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read_blocks(str(path))]
    assert len(held) > 100 and max(held) < margins.nbytes / 4


def test_a_missing_extra_is_named(write):
    with patch.dict(sys.modules, {"pyarrow": None}):
        sys.modules.pop("monitor.files.formats.parquet", None)
        with pytest.raises(InputError, match="pip install pyarrow"):
            select(write(b"", "a.parquet"))


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.gz", b"margin\n1.5\n", "as gzip: Not a gzipped file"),
        ("a.gz", (CASES / "scores.csv.gz").read_bytes()[:-20], "as gzip: .* ended before"),
        ("a.parquet", parquet({"margin": REFERENCE})[:-20], "as Parquet"),
        ("a.parquet", parquet({"a": REFERENCE, "b": REFERENCE}), "columns 'a', 'b'"),
        ("a.parquet", parquet({"margin": [1.5, None]}), "row 2: the margin is missing"),
        ("a.csv", parquet({"margin": REFERENCE}), "is Parquet; .* ends in .parquet"),
        ("a.csv", (CASES / "scores.csv.gz").read_bytes(), "is gzip; .* ends in .gz"),
        (
            "a.csv",
            (CASES / "utf16.csv").read_bytes(),
            "is UTF-16, not UTF-8 text; save it as UTF-8$",
        ),
        ("a.csv", "margin\n1.5\n".encode("utf-16-le"), "is UTF-16"),
        ("a.jsonl", '{"margin": 1}\n'.encode("utf-16-le"), "is UTF-16"),
        ("a.npy", npy(np.array([[1, np.nan, 2]] * 30)), "row 1: the margin is 'nan'"),
        ("a.npy", npy(np.array([[1, 2], [np.nan] * 2])), "row 2: the margin is 'nan'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_the_one_cause(write, name, contents, message):
    with pytest.raises(InputError, match=message):
        select(write(contents, name), reduction=Reduction("max"))


@pytest.mark.parametrize("aggregate", ["max", "mean", "last"])
def test_nans_at_the_end_of_a_matrix_row_are_padding(calibrate, aggregate):
    expected = calibrate("unpadded.jsonl", "--aggregate", aggregate).id
    made = calibrate("nan-padded.npy", "--aggregate", aggregate)
    assert made.id == expected and made.stderr.count("as padding") == 1
    done, claims = scored(made.path, "nan-padded.npy")
    assert sorted(each["margin"] for each in claims) == made.negatives
    assert "as padding" in done.stderr


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_a_structured_array_is_read_as_numpy_reads_it(reference, write):
    array = np.array([("größe".encode(), 1.5, 2)], [("id", "S9"), ("得分", "f8"), ("é", "i4")])
    [claim] = scored(reference, write(npy(array)), "--column=得分")[1]
    assert (claim["id"], claim["margin"]) == ("größe", 1.5)


def test_an_id_may_come_before_a_space(calibrate):
    lines = (CASES / "spaces-id-first.txt").read_text().splitlines()
    expected = sorted(float(line.split()[1]) for line in lines)
    assert (calibrate("spaces-id-first.txt").negatives, len(expected)) == (expected, 40)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [(["100.0", "", "7.0"], ["100", "7"]), (["3.0", "", "3.1"], ["3.0", "3.1"])],
)
def test_whole_ids_that_a_gap_made_floats_are_whole_again(reference, write, ids, expected):
    claims = scored(reference, write("id,margin\n" + "".join(f"{each},1\n" for each in ids)))[1]
    assert [claim["id"] for claim in claims[::2]] == expected


def test_a_table_with_gaps_means_what_its_json_does(reference, write):
    frame = pd.DataFrame({"margin": 1.5, "id": [7, None], "segment": [0, None], "probe_id": None})
    forms = [frame.to_json(orient="records"), *(frame.to_csv(na_rep=gap) for gap in ("", "nan"))]
    for text in [*forms, "margin,id,segment,probe_id\n1.5,7,0,NA\n1.5,NA,,NA\n"]:
        first, second = scored(reference, write(text))[1]
        assert (first["id"], first["segment"]) == ("7", "0")
        assert (second["id"], second.get("segment")) == (second["origin"], None)


def table(header, row):
    return header + "\n" + "".join(row.format(margin) + "\n" for margin in REFERENCE)


@pytest.mark.parametrize(
    ("contents", "names"),
    [
        ((CASES / "tensor-beside-tokens.csv").read_text(), ["n_tokens", "probe_score"]),
        ((CASES / "results-object.json").read_text(), ["loss", "predictions"]),
        (table("step,out", "7,np.float32({})"), ["step", "out"]),
        (table("judge_score,probe", "0.5,tensor({})"), ["judge_score", "probe"]),
        (table("n,out", "7,tensor(3.)"), ["n", "out"]),
        (table("loss,out", "0.5,{} -0.25"), ["loss", "out"]),
        ('{"auc_score": 0.9, "results": [{"p": 0.12}, {"p": 0.5}]}', ["auc_score", "results"]),
        ('{"loss": 0.3, "guesses": {"human": [1, 0, 3]}}', ["loss", "guesses"]),
        (table("", '{{"n": 7, "metadata": {{"score": {}}}}}'), ["n", "metadata"]),
        (table("step,out", "7,{}%"), ["step", "out"]),
        (table("step,probeScore", "7,"), ["step", "probeScore"]),
        (table("step,out", "7,{}") + "7,timeout\n" * 130, ["step", "out"]),
        (table("", '{{"n": 7, "out": [{{"label": "x", "p": {}}}]}}'), ["n", "out"]),
        (npy(np.zeros(30, [("n", "i4"), ("out", "f4", 8)])), ["n", "out"]),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else "",
)
@pytest.mark.slow
def test_no_command_guesses_while_another_column_may_be_the_scores(
    calibrate, reference, write, contents, names
):
    path = write(contents)
    made, (done, claims) = calibrate(path), scored(reference, path)
    assert (made.code, done.returncode, claims) == (2, 2, [])
    assert probe_monitor("drift", reference, path).returncode == 2
    assert all(f"'{name}'" in made.stderr and f"'{name}'" in done.stderr for name in names)


@pytest.mark.parametrize(
    "contents",
    [
        table("prompt,layer_20", "What is 3.5 + 2 (roughly)?,{}"),
        table("day,version,host,time,x", "01.02.2024,1.2.0,10.0.0.1,2026-01-05T10:00:00.5,{}"),
        table("prompt,score_type,judge_score,value", "[INST] what is 2.5+1 [/INST],logit,,{}"),
        table("", '{{"value": {}, "params": {{"temperature": 0.7}}}}'),
        table("", '{{"logit": {}, "usage": {{"seconds": 0.5}}}}'),
        table("", '{{"x": {}, "metadata": {{"temperature": 0.5}}, "tags": ["a"]}}'),
    ],
    ids=["prose", "dates", "names", "settings", "a score by name", "metadata"],
)
def test_text_with_numbers_in_it_is_not_taken_for_scores(calibrate, write, contents):
    assert calibrate(write(contents)).id == REFERENCE_ID
