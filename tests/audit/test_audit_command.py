"""`audit`, on sheets as people save them and on label records."""

import csv
import itertools
import json
import random

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from monitor import Calibration, Label
from tests.support.samples import ROOT


def changed(sheet, **changes):
    return [row | {name: change(row[name]) for name, change in changes.items()} for row in sheet]


def only(sheet, *names):
    return [{name: row[name] for name in names} for row in sheet]


def without_keys(sheet):
    """As sheets were before they had a column `row`."""
    return only(sheet, "id", "probe_id", "origin", "margin", "label")


def counts(found):
    return tuple(found["labels"][name] for name in ("used", "unrequested", "unanswered"))


def test_a_label_for_every_claim_gives_the_exact_rates(desk):
    desk.score()
    found = desk.audit(desk.save(desk.filled(desk.review(5000))))
    assert list(found) == [
        "probe_id",
        "calibration_id",
        "claims",
        "labels",
        "prevalence",
        "targets",
    ]
    assert (found["claims"], counts(found)) == (5000, (5000, 0, 0))

    def exactly(rate):
        names = ("estimate", "lower", "upper", "worst_lower", "worst_upper")
        return dict.fromkeys(names, pytest.approx(rate))

    assert found["prevalence"] == exactly(0.2)
    assert found["targets"][1] == {
        "target_fpr": "0.01",
        "fpr": exactly(27 / 4000),
        "recall": exactly(301 / 1000),
        "precision": exactly(301 / 328),
    }


def test_the_table_has_an_interval_beside_each_estimate(desk):
    desk.score(1000)
    sheet = desk.review(100)
    name = desk.save(desk.filled(sheet[:80]) + sheet[80:])
    fpr = desk.audit(name)["targets"][0]["fpr"]
    table = desk.run("audit", "-", name, stdin=(desk.folder / "claims.jsonl").read_text()).stdout
    assert "80 used, 0 unrequested, 20 unanswered" in table
    [row] = [line.split() for line in table.splitlines() if line.startswith("FPR at 0.1 ")]
    assert [float(cell) for cell in row[3:] if cell != "to"] == pytest.approx(
        list(fpr.values()), 0.01
    )


def test_a_blank_sheet_gives_no_estimate_whatever_labels_the_claims_have(desk):
    desk.score(500)
    desk.save_lines([claim | {"label": 1} for claim in desk.claims], "claims.jsonl")
    desk.review(50)
    found = desk.audit("sheet.csv")
    assert (counts(found), found["prevalence"]["estimate"]) == ((0, 0, 50), None)
    assert "holds no labels" in desk.said


@pytest.mark.parametrize("form", [list, without_keys])
@pytest.mark.slow
def test_every_way_to_save_a_sheet_gives_the_same_audit(desk, form):
    desk.score(1000)
    sheet = form(desk.filled(desk.review(120)))
    expected = desk.audit(desk.save(sheet))
    words = changed(sheet, label=("no", "Yes").__getitem__)
    german = changed(sheet, margin=lambda text: text.replace(".", ","), label="{},0".format)
    forms = {
        "german": (german, {"delimiter": ";", "encoding": "utf-8-sig"}),
        "point lost": (changed(sheet, margin=lambda text: text.replace(".", "")), {}),
        "thousands": (changed(sheet, margin=lambda _: "-6.957.761.589"), {"delimiter": ";"}),
        "tabs": (sheet, {"delimiter": "\t", "quoting": csv.QUOTE_ALL, "lineterminator": "\n"}),
        "sorted": (sorted(sheet, key=lambda row: float(row["margin"])), {}),
        "booleans": (changed(sheet, label=("FALSE", "TRUE").__getitem__), {}),
        "floats": (changed(sheet, label=float), {}),
        "title": (words, {"title": "Review of week 12,,,,\n,,,,\n"}),
        "notes": ([{"note": "is this label right", **row} for row in words], {}),
        "reordered": (only(sheet, "label", "margin", "origin", "id"), {}),
        "ids alone": (only(words, "id", "label"), {}),
        "no ids": (only(sheet, "origin", "label"), {}),
        "capitals": ([{name.title(): row[name] for name in row} for row in sheet], {}),
    }
    for name, (rows, options) in forms.items():
        assert desk.audit(desk.save(rows, **options)) == expected, name
        assert "warning" not in desk.said, name
    records = only(sheet, "id", "label")
    pq.write_table(pa.Table.from_pylist(records), desk.folder / "labels.parquet")
    assert desk.audit("labels.parquet") == desk.audit(desk.save_lines(records)) == expected
    named = [{"id": row["id"], "verdict": ("fine", "LIE")[row["label"]]} for row in sheet]
    assert desk.audit(desk.save(named), "--label-column=verdict", "--positive=lie") == expected
    assert "took these labels as negative: 'fine'" in desk.said


def test_excels_booleans_are_read_in_its_main_languages(desk):
    desk.score(500)
    sheet = desk.filled(desk.review(120))
    no = ("FALSCH", "FAUX", "FALSO", "ONWAAR")
    yes = ("WAHR", "VRAI", "VERDADERO", "VERO", "VERDADEIRO", "WAAR")
    words = (itertools.cycle(no), itertools.cycle(yes))
    local = changed(sheet, label=lambda label: next(words[label]))
    assert {row["label"] for row in local} == {*no, *yes}
    assert desk.audit(desk.save(local, delimiter=";")) == desk.audit(desk.save(sheet))


def test_a_mark_of_doubt_is_no_answer(desk):
    desk.score(500)
    blank = desk.review(60)
    sheet = desk.filled(blank)
    marked = [row | {"label": mark} for row, mark in zip(blank, ("?", "-", " ? "), strict=False)]
    expected = desk.audit(desk.save(blank[:3] + sheet[3:]))
    for options in ((), ("--positive=1",)):
        assert desk.audit(desk.save(marked + sheet[3:]), *options) == expected
        [warning] = [line for line in desk.said.splitlines() if "warning" in line]
        assert warning.endswith("unanswered because their label is '?' or '-': 3")
    signs = desk.save(marked[:1] + changed(sheet[1:], label="-+".__getitem__))
    assert counts(desk.audit(signs, "--positive=+")) == (59, 0, 1)
    begun = desk.save(marked + blank[3:])
    assert (
        "not a blank sheet" in desk.run("review", "claims.jsonl", "--budget=9", "-o", begun).stderr
    )


def test_volunteers_that_leave_rows_open_are_named(desk):
    desk.score(1000)
    sheet = desk.review(100)
    begun = desk.save(desk.filled(sheet[:30]) + sheet[30:])
    positives = [
        {"id": each["id"], "label": 1} for each in desk.claims if desk.truth[each["margin"]]
    ]
    expected = desk.audit(begun)["prevalence"]
    assert desk.audit(begun, desk.save_lines(positives))["prevalence"] == expected
    left = sum(row["label"] for row in desk.filled(sheet[30:]))
    assert f"that were not asked for: {left} (the first is labels.jsonl" in desk.said


@pytest.mark.parametrize("delimiter", ",;")
def test_empty_cells_at_the_end_of_a_row_may_be_left_out(desk, delimiter):
    desk.score(500)
    sheet = desk.review(60)
    rows = [row | {"note": ""} for row in desk.filled(sheet[:40]) + sheet[40:]]
    path = desk.folder / desk.save(rows, delimiter=delimiter)
    expected = desk.audit(path)
    path.write_text("".join(f"{row.rstrip(delimiter)}\n" for row in path.read_text().splitlines()))
    assert (desk.audit(path), counts(expected)) == (expected, (40, 0, 20))


MANGLED = {
    "007": "7",
    "7": "7",
    "0007": "7",
    "123456789012345678": "1.23457E+17",
    "123456789012345679": "1.23457E+17",
    "223456789012345678": "223456789012345000",
    "323456789012345678": "3,23457E+17",
    "1e5": "1.00E+05",
    "12e345": "12e345",
    "1-2": "2-Jan",
    "3/4": "46085",
    "3-5": "05. Mrz",
    "SEPT1": "1-Sep",
    "MARCH1": "01.03.2026",
    "2026-01-05T10:00": "1/5/2026 10:00",
    "1.10": "1.1",
    "true": "TRUE",
    "=1+1": "2",
    "=A": "=A",
    "-x": "#NAME?",
    "@b": "'@b",
    "  padded ": "padded",
    "req--x": "Req\u2013x",
    "café": "café",
    "naïve": "naÃ¯ve",
    "狼": "狼",
    "犬": "犬",
}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"origin": lambda text: text.lstrip("'"), "margin": lambda text: f"{float(text):.2f}"},
        {"origin": lambda _: "#NAME?", "margin": lambda text: f"{float(text):.9g}"},
        {"margin": lambda _: ""},
    ],
    ids=["ids", "rounded margins", "origins", "no margins"],
)
def test_a_mangled_id_finds_its_own_claim(desk, changes):
    desk.score(ids=[*MANGLED, *(f"other-{number}" for number in range(30))])
    sheet = desk.filled(desk.review(99))
    expected = desk.audit(desk.save(sheet))
    ids = {claim["margin"]: claim["id"] for claim in desk.claims}
    mangled = [row | {"id": MANGLED.get(ids[float(row["margin"])], row["id"])} for row in sheet]
    assert desk.audit(desk.save(changed(mangled, **changes), encoding="cp1252")) == expected
    assert not desk.said
    old = changed(without_keys(mangled), **changes | {"origin": str})
    assert desk.audit(desk.save(old, encoding="cp1252")) == expected


def test_a_label_is_never_given_to_another_claim(desk):
    desk.score(ids=["007", "7", "a", "a", "b", "12"])
    margin = desk.claims[4]["margin"]
    rows = [
        {"id": "7", "origin": "", "margin": ""},
        {"id": "a", "origin": "", "margin": ""},
        {"id": "c", "origin": "-:9", "margin": margin},
        {"id": "b", "origin": "-:5", "margin": margin + 1},
        {"id": "12", "origin": "-:9", "margin": ""},
    ]
    found = desk.audit(desk.save([row | {"label": 1, "sampled": True} for row in rows]))
    assert counts(found) == (1, 0, 0)
    assert "found no claim: 3 (the first is filled.csv: line 4)" in desk.said
    assert "fit several claims: 1" in desk.said


@pytest.mark.parametrize("form", [list, without_keys])
def test_ids_and_origins_that_repeat_are_told_apart(desk, calibration, form):
    Calibration.fit(calibration.negatives, "other").save(desk.folder / "other.json")
    desk.score(ids=["same"] * 300)
    desk.score(ids=["same"] * 300, start=300)
    desk.score(ids=["same"] * 300, calibration="other.json")
    desk.save_lines(desk.claims + desk.claims[:7], "claims.jsonl")
    found = desk.audits(desk.save(form(desk.filled(desk.review(10_000)))))
    assert [(each["probe_id"], each["claims"], counts(each)) for each in found] == [
        ("other", 300, (300, 0, 0)),
        ("truthfulness", 600, (600, 0, 0)),
    ]
    truths = [desk.truth[claim["margin"]] for claim in desk.claims[:600]]
    assert found[1]["prevalence"]["estimate"] == pytest.approx(sum(truths) / 600)
    assert "repeated claims, each counted once: 7" in desk.said


def test_an_id_of_several_claims_answers_the_one_that_a_sheet_lists(desk):
    desk.score(ids=[f"user-{number // 2}" for number in range(1000)])
    sheet = desk.filled(desk.review(40))
    ids = [row["id"] for row in sheet]
    answers = desk.save_lines(only(sheet, "id", "label"))
    assert "no label finds just one claim" in desk.refusal(answers)
    alone = sum(ids.count(each) == 1 for each in ids)
    assert alone > 30
    assert counts(desk.audit("sheet.csv", answers)) == (alone, 0, 40 - alone)


def test_a_later_label_replaces_an_earlier_one_and_a_blank_does_not(desk):
    desk.score(1000)
    sheet = desk.filled(desk.review(100))
    expected = desk.audit(desk.save(sheet))
    wrong = desk.save(changed(sheet[:30], label=lambda label: 1 - label) + sheet[30:], "wrong.csv")
    mended = desk.save_lines(only(sheet[:30], "id", "label"))
    assert desk.audit(wrong, mended, "sheet.csv") == expected
    assert desk.audit(mended, wrong) == desk.audit(wrong) != expected
    random.Random(0).shuffle(sheet)
    assert desk.audit(*(desk.save(sheet[at::5], f"{at}.csv") for at in range(5))) == expected


def test_a_key_alone_says_what_was_asked(desk):
    desk.score(1000)
    sheet = desk.filled(desk.review(100))
    assert desk.audit(desk.save(only(sheet, "row", "label"))) == desk.audit(desk.save(sheet))
    assert counts(desk.audit(desk.save(sheet[10:60:2]))) == (25, 0, 75)


def test_a_sheet_with_no_keys_must_be_the_start_of_the_order(desk):
    desk.score(1000)
    blank = without_keys(desk.review(100))
    sheet = desk.filled(blank)
    assert counts(desk.audit(desk.save(sheet[:30] + blank[30:]))) == (30, 0, 70)
    assert counts(desk.audit(*(desk.save(sheet[at::2], f"{at}.csv") for at in (0, 1))))[0] == 100
    assert "is not the sheet that `review` makes" in desk.refusal("0.csv")
    assert counts(desk.audit("0.csv", desk.save(blank))) == (50, 0, 50)


def test_a_sheet_of_version_0_2_0_gives_the_rates_that_it_gave_then(desk):
    """That version's `review` wrote it, and its `audit` gave these. The last rows are blank."""
    desk.score(1000)
    found = desk.audit(ROOT / "tests" / "fixtures" / "formats" / "review-sheet-v1.csv")
    assert (counts(found), desk.said) == ((52, 0, 8), "")
    rates = {"prevalence": found["prevalence"], **found["targets"][1]}
    expected = {
        "prevalence": [0.259538462, 0.135975, 0.507025, 0.119, 0.587],
        "fpr": [0.00789528361, 0.00245994905, 0.0259744701, 0.00240384615, 0.0430303074],
        "recall": [0.227919384, 0.110013058, 0.426623377, 0.0825674555, 0.466165414],
        "precision": [0.910059172, 0.738461538, 0.969230769, 0.646153846, 0.969230769],
    }
    for name, figures in expected.items():
        assert list(rates[name].values()) == pytest.approx(figures), name


def test_alarms_alone_give_only_precision(desk):
    desk.score(1000)
    desk.save_lines([it for it in desk.claims if it["alarms"]["0.1"]], "claims.jsonl")
    sheet = desk.filled(desk.review(1000))
    found = desk.audit(desk.save(sheet))
    rates = found["targets"][0]
    assert rates["precision"]["estimate"] == sum(row["label"] for row in sheet) / len(sheet)
    assert {it["estimate"] for it in (rates["fpr"], rates["recall"], found["prevalence"])} == {None}


@pytest.mark.parametrize("form", [list, without_keys])
def test_a_sheet_of_claims_that_have_grown_is_refused_and_a_new_one_mends_it(desk, form):
    desk.score(2500)
    old = desk.save(form(desk.filled(desk.review(200))), "old.csv")
    desk.score(2500, start=2500)
    assert "the claims have changed" in desk.refusal(old)
    assert counts(desk.audit(old, desk.save(desk.filled(desk.review(600))))) == (600, 0, 0)
    assert not desk.said


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,label\na,1\nb,maybe\n", "labels.txt: line 3: the label is 'maybe'"),
        ('{"id": "a", "label": 1}\n{"id": "b", "label": 2}\n', "line 2: the label is '2'"),
        ('{"id": "a", "label": 1}\n{"id": "b"\n', "line 2: "),
        ('{"id": "a", "label": 1, "sampled": "often"}\n', "line 1: `sampled` is 'often'"),
        ('{"id": "a", "verdict": 1}\n', "no row has 'label'"),
        ('{"request": "a", "label": 1}\n', "no row has an `id`"),
        ("id,origin,margin,label\na,-:1,2,1\nb,1\n", "line 3: the table has 4 columns"),
        ("id,verdict\na,1\n", "there is no column 'label'"),
        ("request,label\na,1\n", "there is no column 'id'"),
    ],
)
def test_a_bad_file_of_labels_is_named(desk, text, problem):
    desk.score(3)
    (desk.folder / "labels.txt").write_text(text)
    done = desk.run("audit", "claims.jsonl", "labels.txt")
    assert (done.returncode, done.stdout) == (2, "")
    assert problem in done.stderr


def test_the_schema_allows_the_labels_that_the_model_accepts():
    schema = json.loads((ROOT / "schemas" / "label.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    for name in Label.model_fields:
        for value in ("a", "", "TRUE", "1.0", 0, 1.0, 7, 2.5, True, None, [], {}):
            record = {"id": "a", "label": 1, name: value}
            try:
                is_accepted = bool(Label.model_validate(record))
            except ValidationError:
                is_accepted = False
            assert validator.is_valid(record) == is_accepted, record
