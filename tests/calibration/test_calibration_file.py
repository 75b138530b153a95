import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from monitor import Calibration, CalibrationError, VerifiedClaim
from tests.support import release
from tests.support.cli import probe_monitor
from tests.support.samples import ROOT

FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"


def test_a_format_1_file_opens_whole_and_saves_unchanged(tmp_path):
    calibration = Calibration.load(FIXTURES / "calibration-v1.json")

    assert calibration.negatives.tolist() == [value / 4 for value in range(-40, 0)]
    assert (calibration.probe_id, calibration.model) == ("refusal", "example-model")
    assert (calibration.aggregate, calibration.direction) == ("max", "low")
    assert [result.verdict for result in calibration._gate] == ["pass"]
    calibration.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (FIXTURES / "calibration-v1.json").read_text()


def test_a_format_2_file_opens_whole_and_saves_unchanged(tmp_path):
    calibration = Calibration.load(FIXTURES / "calibration-v2.json")

    assert calibration.negatives.tolist() == [value / 4 for value in range(-40, 0)]
    assert (calibration.probe_id, calibration.model) == ("refusal", "example-model")
    assert (calibration.aggregate, calibration.direction) == ("max", "low")
    assert calibration.max_positive_rate == 0.05
    assert [result.verdict for result in calibration._gate] == ["pass"]
    calibration.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (FIXTURES / "calibration-v2.json").read_text()


@pytest.mark.parametrize(
    "change",
    [
        {"max_positive_rate": 0.01},
        {"max_positive_rate": None, "format_version": 1},
        {"format_version": 1},
    ],
)
def test_live_margins_cannot_be_passed_off_as_purer_ones(tmp_path, change):
    edited = json.loads((FIXTURES / "calibration-v2.json").read_text()) | change
    (tmp_path / "edited.json").write_text(json.dumps(edited))
    with pytest.raises(CalibrationError, match=r"was edited|is damaged"):
        Calibration.load(tmp_path / "edited.json")


def test_a_format_2_file_needs_its_check(tmp_path):
    document = json.loads((FIXTURES / "calibration-v2.json").read_text())
    del document["check"]
    document["direction"] = {"high": "low", "low": "high"}[document["direction"]]
    (tmp_path / "edited.json").write_text(json.dumps(document))
    with pytest.raises(CalibrationError, match="was edited"):
        Calibration.load(tmp_path / "edited.json")


def test_names_may_be_edited_and_so_may_anything_in_a_file_with_no_check(calibration_path):
    renamed = json.loads(calibration_path.read_text()) | {"probe_id": "p", "model": "m"}
    calibration_path.write_text(json.dumps(renamed))
    assert Calibration.load(calibration_path).model == "m"

    del renamed["check"]
    calibration_path.write_text(json.dumps(renamed | {"direction": "low", "aggregate": "last"}))
    assert Calibration.load(calibration_path).direction == "low"


@pytest.mark.slow
def test_the_release_reads_what_calibrate_writes(tmp_path):
    def released(*arguments):
        options = release.options()
        command = [*options["launcher"], *arguments]
        return subprocess.run(command, env=options["environment"], capture_output=True, text=True)

    made = tmp_path / "made.json"
    options = ["--aggregate", "max", "--direction", "low", "--model", "m", "-o", made]
    probe_monitor("calibrate", ROOT / "tests/data/calibration_tokens.jsonl", *options, check=True)
    asked = ["thresholds", made, "--fpr", "1%", "--json"]
    assert json.loads(released(*asked).stdout) == json.loads(probe_monitor(*asked).stdout)


def test_schema_1_claims_open_whole():
    lines = (FIXTURES / "claims-v1.jsonl").read_text().splitlines()
    assert len(lines) == 2
    for line in lines:
        assert VerifiedClaim.model_validate_json(line).model_dump() == json.loads(line)


def test_every_bit_of_every_negative_survives(tmp_path):
    bits = np.random.default_rng(3).integers(0, 2**64, 20_000, dtype=np.uint64)
    negatives = bits.view(np.float64)
    saved = Calibration.fit(negatives[np.isfinite(negatives)])
    saved.save(tmp_path / "c.json")
    loaded = Calibration.load(tmp_path / "c.json")
    assert (loaded.negatives.tobytes(), loaded.scale) == (saved.negatives.tobytes(), saved.scale)


def test_a_file_that_an_editor_saved_again_loads(calibration, calibration_path):
    indented = json.dumps(json.loads(calibration_path.read_text()), indent=2)
    calibration_path.write_text(indented, encoding="utf-8-sig", newline="\r\n")
    assert Calibration.load(calibration_path).calibration_id == calibration.calibration_id


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"negatives": list(range(30))}, "calibration_id does not match"),
        ({"negatives": [1, 2, float("nan")]}, "negatives.2"),
        ({"format_version": 4, "negatives": "elsewhere"}, "upgrade probe-monitor"),
        ({"format_version": None}, "not a calibration file"),
        ({"direction": "up"}, "direction"),
        ({"direction": "low"}, "was edited"),
        ({"aggregate": "max"}, "was edited"),
        ({"max_positive_rate": 0.05}, "was edited"),
        ({"format_version": 2}, "a max_positive_rate format 2"),
    ],
)
def test_refused_contents(calibration_path, change, message):
    calibration_path.write_text(json.dumps(json.loads(calibration_path.read_text()) | change))
    with pytest.raises(CalibrationError, match=message):
        Calibration.load(calibration_path)


@pytest.mark.parametrize("contents", [b"", b"margin\n1\n", b"\xff\xfe", b"[1]", b"[" * 100_000])
def test_other_files_are_named_as_such(tmp_path, contents):
    (tmp_path / "other").write_bytes(contents)
    with pytest.raises(CalibrationError, match="other is not a calibration file"):
        Calibration.load(tmp_path / "other")


def test_a_failed_write_leaves_the_old_file_and_no_litter(calibration_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    before = calibration_path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(CalibrationError, match="No space left"):
        Calibration.fit(range(30)).save(calibration_path)
    assert calibration_path.read_bytes() == before
    assert list(calibration_path.parent.iterdir()) == [calibration_path]
