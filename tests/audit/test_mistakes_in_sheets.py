"""Sheets with ordinary mistakes, in every command that reads them."""

import csv
import json
import shutil

import pytest

from tests.support.cli import probe_monitor
from tests.support.drifted import json_lines
from tests.support.samples import ROOT

RIGHT_FPR = pytest.approx(0.0975, abs=5e-5)
WORDS = ("--positive=harmful", "--negative=fine")
READERS = {
    "audit": ["claims.jsonl"],
    "compare": ["cal.json", "cal.json", "claims.jsonl", "--fpr=0.1", "--json", "--labels"],
    "recalibrate": [
        *("cal.json", "claims.jsonl", "--fpr=0.1", "--max-positive-rate=0.3"),
        *("-o", "out", "--labels"),
    ],
    "report": ["cal.json", "claims.jsonl", "--fpr=0.1", "-o", "out", "--labels"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/data/mistakes", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    probe_monitor("calibrate", "ref.csv", "-o", "cal.json", check=True)
    claims = probe_monitor("score", "cal.json", "live.csv", "--fpr=0.1", check=True).stdout
    (tmp_path / "claims.jsonl").write_text(claims)
    return tmp_path


def rows_of(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def save(path, rows):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def audit(*arguments):
    done = probe_monitor("audit", "claims.jsonl", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fpr(*arguments):
    return audit(*arguments)["targets"][0]["fpr"]["estimate"]


def refusal(folder, command, *arguments):
    done = probe_monitor(command, *READERS[command], *arguments)
    assert (done.returncode, done.stdout, (folder / "out").exists()) == (2, "", False)
    return done.stderr


@pytest.mark.parametrize("sheet", ["sheet.csv", "sheet-own-ids.csv", "sheet.xlsx"])
def test_a_right_sheet_gives_the_right_fpr(sheet):
    assert fpr(sheet) == RIGHT_FPR
    compared = json.loads(probe_monitor("compare", *READERS["compare"], sheet).stdout)
    assert compared["targets"][0]["old"]["fpr"] == RIGHT_FPR


def test_a_tools_own_ids_do_not_mislead_where_they_are_also_the_claims(folder):
    rows = rows_of(folder / "sheet.csv")
    own = [
        {"id": f"r{at}", "origin": it["origin"], "label": it["label"]} for at, it in enumerate(rows)
    ]
    assert fpr(save(folder / "own.csv", own)) == RIGHT_FPR


@pytest.mark.parametrize("command", READERS)
def test_rows_that_disagree_are_refused(folder, command):
    rows = rows_of(folder / "sheet-two-reviewers.csv")
    first = next(at for at in range(80) if rows[at]["label"] != rows[at + 80]["label"])
    said = refusal(folder, command, "sheet-two-reviewers.csv")
    assert "sheet-two-reviewers.csv: rows disagree" in said
    assert f"line {first + 2} and line {first + 82}" in said


def test_only_a_later_file_or_label_record_corrects(folder):
    right = rows_of(folder / "sheet.csv")
    wrong = [row | {"label": 1 - int(row["label"])} for row in right]
    assert fpr(save(folder / "wrong.csv", wrong), "sheet.csv") == RIGHT_FPR
    records = [{"id": row["id"], "label": row["label"]} for row in wrong + right]
    (folder / "log.jsonl").write_text(json_lines(records))
    assert fpr("log.jsonl") == RIGHT_FPR

    (folder / "array.json").write_text(json.dumps(records))
    (folder / "exported.jsonl").write_text(json_lines(wrong + right))
    for name in ("array.json", "exported.jsonl", save(folder / "table.csv", records)):
        assert "disagree on the label of 80 of the claims" in refusal(folder, "audit", name)


def test_rows_that_agree_or_are_blank_are_no_conflict(folder):
    rows = rows_of(folder / "sheet.csv")
    blank = [row | {"label": mark} for row in rows for mark in ("", "?")]
    words = [row | {"label": ("no", "yes")[int(row["label"])]} for row in rows]
    assert audit(save(folder / "all.csv", rows + words + blank)) == audit("sheet.csv")


@pytest.mark.parametrize("command", READERS)
@pytest.mark.slow
def test_several_other_words_are_refused_until_the_negatives_are_named(folder, command):
    assert "--negative" in refusal(folder, command, "sheet-words.csv", WORDS[0])
    assert probe_monitor(command, *READERS[command], "sheet-words.csv", *WORDS).returncode == 0


def test_the_report_draws_the_audit_of_a_sheet_in_words(folder):
    probe_monitor("report", *READERS["report"], "sheet-words.csv", *WORDS, check=True)
    assert f">{fpr('sheet-words.csv', *WORDS):.3g}" in (folder / "out").read_text()


@pytest.mark.parametrize("command", ["compare", "recalibrate", "report"])
def test_a_sheet_is_not_read_the_other_way_round_from_the_claims_own_labels(folder, command):
    claims = map(json.loads, (folder / "claims.jsonl").read_text().splitlines())
    (folder / "claims.jsonl").write_text(json_lines(claim | {"label": 0} for claim in claims))
    assert "has labels of its own" in refusal(folder, command, "sheet.csv", "--positive=0")


def test_words_that_are_not_named_are_unanswered(folder):
    known = {"fine": 0, "harmful": 1}
    rows = [it | {"label": known.get(it["label"])} for it in rows_of(folder / "sheet-words.csv")]
    found = audit("sheet-words.csv", *WORDS)
    assert found == audit(save(folder / "plain.csv", rows))
    assert found["labels"]["unanswered"] == sum(row["label"] is None for row in rows) > 0


@pytest.mark.parametrize("command", READERS)
def test_labels_of_which_none_finds_a_claim_are_refused(folder, command):
    rows = rows_of(folder / "sheet-own-ids.csv")
    ids_alone = [{"id": row["id"], "label": row["label"]} for row in rows]
    other_day = [it | {"margin": float(it["margin"]) + 9} for it in rows_of(folder / "sheet.csv")]
    for strangers in (ids_alone, other_day):
        save(folder / "other.csv", strangers)
        assert "other.csv: no label finds a claim" in refusal(folder, command, "other.csv")
