"""A file as people save it holds the same negatives as a clean one, bit for bit."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from monitor.files import source
from monitor.files.reader import read_batches
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from tests.support.samples import rows

ROWS = rows("live.csv")[:300]
NEGATIVES = [row["margin"] for row in ROWS if row["label"] == 0]
FRAME = pd.DataFrame(ROWS)
SERIES = pd.Series(NEGATIVES)
CLEAN = FRAME.to_csv(index=False)
NUMBERS = "".join(f"{margin!r}\n" for margin in NEGATIVES)
JSON_LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS)


def table(frame=FRAME, **options):
    return frame.to_csv(**{"index": False, **options})


def under(header, text=CLEAN):
    return header + "\n" + text.partition("\n")[2]


def savetxt(array, **options):
    np.savetxt(stream := io.StringIO(), array, **options)
    return stream.getvalue()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


WITH_LABELS = FRAME[["margin", "label"]].to_numpy()
RENAMED = FRAME.rename(columns={"margin": "logit"})
FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + table(FRAME[["margin", "label"]]),
    "bom and numbers": "\ufeff" + NUMBERS,
    "bom and json lines": "\ufeff" + JSON_LINES,
    "bom and json array": "\ufeff" + json.dumps(NEGATIVES),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "semicolons": table(sep=";"),
    "decimal commas": table(sep=";", decimal=","),
    "decimal commas and tabs": table(sep="\t", decimal=","),
    "quoted decimal commas": table(decimal=","),
    "one column of decimal commas": "Margin\n" + NUMBERS.replace(".", ","),
    "one column of decimal commas, other name": "Wert\n" + NUMBERS.replace(".", ","),
    "decimal commas, other name": table(RENAMED, sep=";", decimal=","),
    "decimal commas, no header": table(
        FRAME[["id", "margin"]][FRAME.label == 0], sep=";", decimal=",", header=False
    ),
    "tabs": table(sep="\t"),
    "pipes": table(sep="|"),
    "spaces": table(sep=" "),
    "aligned": FRAME.to_string(index=False, float_format=lambda value: repr(float(value))),
    "spaces after commas": CLEAN.replace(",", ", "),
    "every cell quoted": table(quoting=1),
    "quoted line breaks": table(FRAME.assign(text='one, "two"\n\n3,4,5,6,7\n{"margin": 1}')),
    "quoted line breaks, other name": table(RENAMED.assign(text="a\n{}\n1,2\nmargin\n3")),
    "line break in the header": table(FRAME.rename(columns={"source": "the\nsource"})),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows alone": under(
        "id,margin,label,source", CLEAN.replace("\n", ",\n")
    ),
    "title": "Probe margins, held out\n\n" + CLEAN,
    "title that is the column's name": "Margins\n" + CLEAN,
    "padded title": "Margins,,,\n,,,\n" + CLEAN,
    "title in brackets": "[draft] export\n" + CLEAN,
    "title that is a year": "2026\n\n" + CLEAN,
    "details above": "Exported,2026-01-05\nRows,300\n\n" + CLEAN,
    "separator line": "sep=;\n" + table(sep=";"),
    "title above one column": "Probe margins\nmargin\n" + NUMBERS,
    "title above another name": "Layer 20 of 32\n\nlogit\n" + NUMBERS,
    "title above other names": "Margins\n" + table(RENAMED),
    "padded title above other names": "Export,,,\n" + table(RENAMED),
    "details above other names": "Rows,300\n" + table(RENAMED),
    "empty rows": CLEAN.replace("0,cities\n", "0,cities\n\n,,,\n  \n") + ",,,\n",
    "empty rows under one column": "margin\n" + NUMBERS + ",\n;;\n",
    "header as a comment": "#" + table(FRAME[["label", "margin"]]),
    "empty first lines": "\n\n" + NUMBERS + "\n",
    "header case and spaces": under(" ID , MARGIN , Label ,Source"),
    "margins": under("id,margins,label,source"),
    "pandas index": table(index=True),
    "pandas index, other name": table(RENAMED, index=True),
    "pandas index saved twice": table(
        pd.read_csv(io.StringIO(table(RENAMED, index=True)), dtype=str), index=True
    ),
    "pandas series": SERIES.to_csv(),
    "pandas series, no header": SERIES.to_csv(header=False),
    "numeric ids, other name": table(RENAMED.assign(id=range(300), timestamp=1.7e9)),
    "savetxt": savetxt(NEGATIVES),
    "savetxt header": savetxt(NEGATIVES, header="margin"),
    "savetxt comments": savetxt(NEGATIVES, header="layer 20\nheld out", footer="the end"),
    "savetxt columns": savetxt(WITH_LABELS, header="margin label"),
    "savetxt columns, other name": savetxt(WITH_LABELS, header="logit label"),
    "savetxt commas": savetxt(WITH_LABELS, header="margin,label", delimiter=","),
    "savetxt bare header": savetxt(WITH_LABELS, header="margin,label", delimiter=",", comments=""),
    "float labels": table(FRAME.astype({"label": float})),
    "float labels with decimal commas": table(FRAME.astype({"label": float}), sep=";", decimal=","),
    "boolean labels": table(FRAME.astype({"label": bool})),
    "spreadsheet booleans": table(FRAME.astype({"label": bool})).upper(),
    "typographic minus": NUMBERS.replace("\n-", "\n−"),
    "plus signs": "".join(f"{margin:+}\n" for margin in NEGATIVES),
    "words that totals use": table(FRAME.assign(id="Total")),
    "another encoding in an unused column": table(FRAME.assign(note="größe")).encode("cp1252"),
    "numbers": NUMBERS,
    "json lines": JSON_LINES,
    "json lines, letter case": JSON_LINES.replace('"margin"', '"Margin"').replace("label", "Label"),
    "json lines, other key": JSON_LINES.replace('"margin"', '"logit"'),
    "json lines, blank lines and crlf": JSON_LINES.replace("\n", "\r\n \r\n"),
    "json lines, boolean labels": JSON_LINES.replace('"label": 0', '"label": false').replace(
        '"label": 1', '"label": true'
    ),
    "json lines, numeric strings": "".join(f'{{"margin": "{each!r}"}}\n' for each in NEGATIVES),
    "json array of numbers": json.dumps(NEGATIVES),
    "json array of numbers, indented": json.dumps(NEGATIVES, indent=2),
    "json array of objects": json.dumps([{**row, "text": '\\"],{\\'} for row in ROWS]),
    "json array of objects, indented": json.dumps(ROWS, indent=2),
    "json array, one object a line": "[" + ",\n".join(map(json.dumps, ROWS)) + "]\n",
    "npy": npy(np.array(NEGATIVES)),
    "npy column": npy(np.array(NEGATIVES)[:, None]),
    "npy big-endian": npy(np.array(NEGATIVES, ">f8")),
    "npy long double": npy(np.array(NEGATIVES, np.longdouble)),
    "npy records": npy(FRAME[["margin", "label"]].to_records(index=False)),
}


@pytest.fixture(params=FORMS, ids=str)
def saved(request, write):
    return write(FORMS[request.param])


@pytest.mark.parametrize("block_bytes", [source.BLOCK_BYTES, 61])
def test_the_negatives_are_those_of_the_clean_file(saved, block_bytes, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    assert select(saved).margins.tolist() == NEGATIVES


def test_streaming_gives_the_same_rows_and_refuses_none(saved):
    batches = list(read_batches(str(saved)))
    messages = [json.loads(value) for batch in batches for value in batch.values]
    assert [float(each["margin"]) for each in messages if not each.get("label")] == NEGATIVES
    assert not any(batch.refused for batch in batches)
    assert len({origin for batch in batches for origin in batch.origins}) == len(messages)


@pytest.mark.parametrize("width", [np.float16, np.float32, np.int16])
def test_narrow_arrays_are_widened_exactly(write, width):
    array = np.array(NEGATIVES).astype(width)
    assert select(write(npy(array))).margins.tolist() == array.tolist()


def test_every_float_is_parsed_as_python_parses_it(write):
    generator = np.random.default_rng(0)
    values = generator.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    texts = [form % value for value in values[np.isfinite(values)] for form in ("%.17g", "%.18e")]
    texts += ["0.1000000000000000055511151231257827", "9007199254740993", "2.2250738585072011e-308"]
    texts += ["9007199254740992.5000000000000000001", "1" + "0" * 30, "18446744073709553665"]
    path = write("margin\n" + "\n".join(texts))
    assert select(path).margins.tolist() == list(map(float, texts))


TOKENS = [[1.5, -2.0, 0.25], [4.0, 8.0, -1.0]]


@pytest.mark.parametrize(
    "contents",
    [
        "".join(f'{{"margins": {each}}}\n' for each in TOKENS),
        "".join(f"{each}\n" for each in TOKENS),
        json.dumps(TOKENS),
        table(pd.DataFrame({"id": ["a", "b"], "margins": TOKENS})),
        table(pd.DataFrame({"margins": TOKENS}), sep="\t"),
        table(pd.DataFrame({"margins": list(np.array(TOKENS))})),
        npy(np.array(TOKENS)),
        npy(np.asfortranarray(TOKENS)),
    ],
    ids=["objects", "lists", "array", "csv", "tsv", "csv of arrays", "npy", "fortran npy"],
)
def test_per_token_margins_are_reduced_in_every_format(write, contents):
    path = write(contents)
    assert select(path, reduction=Reduction("max")).margins.tolist() == [1.5, 8.0]
    assert select(path, reduction=Reduction("max", "low")).margins.tolist() == [-2.0, -1.0]
    assert select(path, reduction=Reduction("last")).margins.tolist() == [0.25, -1.0]
    messages = [json.loads(value) for batch in read_batches(str(path)) for value in batch.values]
    assert [each.get("margin") or each["margins"] for each in messages] == TOKENS


def test_what_was_skipped_or_inferred_is_told(write):
    negatives = select(write("Export\nof today\n" + table(RENAMED)))
    assert [note.partition(": ")[2] for note in negatives.notes] == [
        "skipped lines 1 to 2, above the table",
        "took the margins from 'logit', the only numeric column",
    ]
    assert negatives.positives == len(ROWS) - len(NEGATIVES)
