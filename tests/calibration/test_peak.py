"""The `peak` aggregate on real responses, through the commands, and what stopping hides."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from monitor import Calibration, CalibrationError
from tests.support import release
from tests.support.cli import probe_monitor
from tests.support.samples import responses, responses_path

FORMAT_3 = Path(__file__).parents[1] / "fixtures" / "formats" / "calibration-v3.json"


def tokens_of(name, label=None):
    return [each["margins"] for each in responses(name, label)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a calibration for `peak`, and its claims for the live responses."""
    folder = tmp_path_factory.mktemp("peak")
    calibrate = ["calibrate", responses_path("calibration"), "--aggregate", "peak"]
    probe_monitor(*calibrate, "-o", "peak.json", cwd=folder, check=True)
    scored = probe_monitor("score", "peak.json", responses_path("live"), "--fpr=1%", cwd=folder)
    (folder / "claims.jsonl").write_text(scored.stdout)
    return folder


def claims_in(folder):
    return list(map(json.loads, (folder / "claims.jsonl").read_text().splitlines()))


def saved(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


@pytest.mark.parametrize(
    ("aggregate", "figures"),
    [("mean", (0.012, 0.62, 0.01)), ("max", (0.013, 0.64, 0.49)), ("peak", (0.012, 0.65, 0.59))],
)
@pytest.mark.slow
def test_the_fpr_the_recall_and_that_of_a_buried_passage(aggregate, figures):
    calibration = Calibration.fit(tokens_of("calibration"), aggregate=aggregate)
    sets = tokens_of("live", 0), tokens_of("live", 1), tokens_of("buried")
    fpr, *recalls = (calibration.alarms(each, 0.01).mean() for each in sets)
    assert fpr == pytest.approx(figures[0], abs=0.0005)
    assert recalls == pytest.approx(figures[1:], abs=0.0051)


def test_a_claim_says_which_tokens_gave_its_margin(folder):
    for claim, tokens in zip(claims_in(folder), tokens_of("live"), strict=True):
        window = min(16, len(tokens))
        means = np.convolve(tokens, np.ones(window) / window, "valid")
        assert claim["margin"] == pytest.approx(means.max(), abs=1e-12)
        if len(tokens) > 1:
            first, end = claim["span"]
            assert (claim["tokens"], end - first) == (len(tokens), window)
            assert means[first] == pytest.approx(claim["margin"], abs=1e-12)


def test_a_sheet_says_so_too_and_is_read_back(folder, tmp_path):
    sheet = tmp_path / "sheet.csv"
    for _ in range(2):  # A blank sheet may be written again.
        probe_monitor("review", "claims.jsonl", "--budget=30", "-o", sheet, cwd=folder, check=True)
    claims = {claim["id"]: claim for claim in claims_in(folder)}
    rows = list(csv.DictReader(sheet.read_text().splitlines()))
    for row in rows:
        claim = claims[row["id"]]
        assert (int(row["tokens"]), json.loads(row["span"])) == (claim["tokens"], claim["span"])
        row["label"] = claim["label"]
    with sheet.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writerows([dict(zip(rows[0], rows[0], strict=True)), *rows])
    audit = probe_monitor("audit", "claims.jsonl", sheet, "--json", cwd=folder, check=True)
    assert json.loads(audit.stdout)["labels"]["used"] == 30


def test_recalibrating_keeps_the_window_from_claims_as_from_tokens(folder, tmp_path):
    made = []
    for window in (folder / "claims.jsonl", responses_path("live")):
        options = ["--fpr=5%", "--max-positive-rate=0.2", "-o", tmp_path / f"{len(made)}.json"]
        probe_monitor("recalibrate", folder / "peak.json", window, *options, check=True)
        made.append(Calibration.load(options[-1]))
    assert made[0].calibration_id == made[1].calibration_id
    assert (made[0].aggregate, made[0].window, made[0].max_positive_rate) == ("peak", 16, 0.2)


def test_verify_checks_the_span_and_the_verdict_that_was_served(folder, tmp_path):
    own = Calibration.load(folder / "peak.json")
    earlier = Calibration.fit(own.negatives - 50, aggregate="peak")
    other = Calibration.fit(own.negatives - 51, aggregate="mean")
    for name, each in {"own": own, "earlier": earlier, "other": other}.items():
        each.save(tmp_path / f"{name}.json")
    claim = next(each for each in claims_in(folder) if not each["alarms"]["0.01"])

    def served(calibration_id, alarm):
        return {"served": {"calibration_id": calibration_id, "alarms": {"0.01": alarm}}}

    changes = {
        "true": served(earlier.calibration_id, True),
        "false": served(earlier.calibration_id, False),
        "false by its own": served(own.calibration_id, True),
        "of another margin": served(other.calibration_id, False),
        "not here": served("0" * 64, True),
        "short span": {"span": [0, 15]},
    }
    records = (claim | change | {"id": name} for name, change in changes.items())
    done = probe_monitor("verify", tmp_path, saved(tmp_path / "claims.jsonl", records))
    assert [line.split(": ", 1)[1] for line in done.stdout.splitlines()] == [
        "claim false: served.alarms.0.01 is false, but the calibration gives true",
        "claim false by its own: served.alarms.0.01 is true, but the calibration gives false",
        f"claim short span: span cannot be that of {claim['tokens']} tokens",
    ]
    assert probe_monitor("verify", "peak.json", "claims.jsonl", cwd=folder).returncode == 0


@pytest.mark.parametrize("window", ["", "0", "-1", "2.5", "10001", "9" * 30])
def test_a_window_that_cannot_be_is_refused(tmp_path, window):
    options = ["--aggregate=peak", f"--window={window}", "-o", tmp_path / "c.json"]
    done = probe_monitor("calibrate", responses_path("calibration"), *options)
    assert done.returncode == 2 and "window" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("aggregate", "window"), [("mean", 16), *(("peak", it) for it in (0, 2.5, True, "4", 10**9))]
)
def test_in_python_too(aggregate, window):
    with pytest.raises(CalibrationError, match="window"):
        Calibration.fit(range(100), aggregate=aggregate, window=window)


def test_a_format_3_file_opens_whole_and_saves_unchanged(tmp_path):
    calibration = Calibration.load(FORMAT_3)
    assert calibration.negatives.tolist() == [value / 4 for value in range(-40, 0)]
    assert (calibration.aggregate, calibration.window, calibration.direction) == ("peak", 8, "low")
    calibration.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == FORMAT_3.read_text()


@pytest.mark.parametrize("change", [{"window": 9}, {"window": None}, {"format_version": 1}])
def test_its_window_cannot_be_edited(tmp_path, change):
    with pytest.raises(CalibrationError, match=r"was edited|is damaged"):
        Calibration.load(saved(tmp_path / "c.json", [json.loads(FORMAT_3.read_text()) | change]))


@pytest.mark.slow
def test_the_release_refuses_it_clearly():
    options = release.options()
    command = [*options["launcher"], "thresholds", FORMAT_3]
    done = subprocess.run(command, env=options["environment"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "has format_version 3, newer than" in done.stderr and "upgrade" in done.stderr


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("calibrate {} --aggregate=peak -o new.json", 2),
        ("calibrate {} --aggregate=peak --where=stopped!=true -o new.json", 2),
        ("recalibrate peak.json {} --fpr=1% -o new.json", 2),
        ("recalibrate peak.json {} --fpr=1% --where=stopped!=true -o new.json", 2),
        ("gate peak.json {} --fpr=0.002", 2),
        ("compare peak.json peak.json {} --fpr=0.002", 2),
        ("gate peak.json {} --fpr=1%", 1),  # They alarm there, so it judges: too few to pass.
        ("compare peak.json peak.json {} --fpr=1%", 0),
    ],
)
@pytest.mark.parametrize("name", ["stopped.jsonl", "stopped.csv"])
@pytest.mark.filterwarnings("ignore::monitor.CalibrationWarning")
def test_a_stopped_margin_is_not_taken_for_a_whole_one(folder, tmp_path, name, command, code):
    limit = Calibration.load(folder / "peak.json").threshold(0.01).margin
    margins = [each["margin"] for each in claims_in(folder) if each["label"] == 0]
    rows = [{"margin": min(it, limit + it / 1000), "stopped": it > limit} for it in margins]
    saved(tmp_path / "stopped.jsonl", rows)
    lines = (f"{row['margin']},{row['stopped']}\n" for row in rows)
    (tmp_path / "stopped.csv").write_text("margin,stopped\n" + "".join(lines))
    done = probe_monitor(*command.format(tmp_path / name).split(), cwd=folder)
    assert done.returncode == code, done.stderr
    assert ("margins of whole responses" in done.stderr) == (code == 2)
    assert not (folder / "new.json").exists()
