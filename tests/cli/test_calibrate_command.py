"""`calibrate` and `thresholds`, run as a user runs them."""

import hashlib
import json
import os

import numpy as np
import pytest

from monitor import Calibration
from tests.support.cli import probe_monitor, probe_monitor_process
from tests.support.samples import margins, sample
from tests.support.terminal import on_a_terminal


def id_of(negatives):
    return hashlib.sha256(np.sort(np.array(negatives, "<f8")).tobytes()).hexdigest()


def test_positives_are_left_out_and_counted(tmp_path):
    done = probe_monitor("calibrate", sample("live.csv"), "-o", tmp_path / "cal.json")
    assert (done.returncode, done.stdout) == (0, id_of(margins("live.csv", label=0)) + "\n")
    assert "left out 1,000 rows labelled positive" in done.stderr
    saved = Calibration.load(tmp_path / "cal.json")
    assert (saved.probe_id, len(saved.negatives)) == ("live", 4000)


def test_the_options_are_stored(tmp_path):
    options = ["--probe=p", "--direction=low", "--aggregate=mean", "--model=m"]
    numbers = "".join(f"{number}\n" for number in range(1, 21))
    probe_monitor("calibrate", "-", "-o", tmp_path / "cal.json", *options, stdin=numbers)
    saved = Calibration.load(tmp_path / "cal.json")
    assert (saved.probe_id, saved.direction, saved.aggregate) == ("p", "low", "mean")
    assert (saved.model, saved.calibration_id) == ("m", id_of(range(-20, 0)))


def rows_of(column, *values):
    rows = (f"{number}.5,{value}\n" for value in values for number in range(20))
    return f"margin,{column}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("1\n" * 19, [], "needs 20 negatives"),
        ("1\n" * 20, [], "all negatives are equal"),
        ("1\n2\nNaN\n", [], "line 3"),
        (rows_of("model", "a", "b"), ["--model=a"], "rows of model 'b'"),
        (rows_of("probe_id", "a", "b"), [], "--where probe_id=NAME"),
        (rows_of("lang", "de"), ["--where=lang=DE"], "its values are 'de'"),
    ],
    ids=["few", "equal", "nan", "other model", "two probes", "no match"],
)
def test_a_refusal_exits_2_and_keeps_the_old_calibration(write, contents, options, message):
    output = write("old", "cal.json")
    done = probe_monitor("calibrate", write(contents), "-o", output, *options)
    assert (done.returncode, done.stdout, output.read_text()) == (2, "", "old")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_input_is_never_overwritten(write, tmp_path):
    path = write(contents := rows_of("lang", "de"))
    (link := tmp_path / "link.json").symlink_to(path)
    done = probe_monitor("calibrate", path, "-o", link)
    assert (done.returncode, path.read_text()) == (2, contents)


@pytest.mark.slow
def test_a_terminal_shows_progress(tmp_path):
    done, screen = on_a_terminal("calibrate", sample("calibration.csv"), "-o", tmp_path / "c.json")
    assert "100%" in screen
    assert done.stdout == id_of(margins("calibration.csv")) + "\n"


def test_the_default_table_names_what_an_unreachable_target_needs(calibration_path):
    done = probe_monitor("thresholds", calibration_path)
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("0.")]
    assert [row[:3] for row in rows[:3]] == [
        ["0.1", "3601", "0.479523"],
        ["0.01", "3961", "2.33022"],
        ["0.001", "3997", "3.8942"],
    ]
    assert (rows[3][0], rows[3][-2]) == ("0.0001", "9,999")
    assert done.returncode == 0
    assert "warning: target 0.001: fewer than 10" in done.stderr


def test_json_is_exact_and_in_the_order_asked(calibration, calibration_path):
    asked = ["--fpr=1%", "--fpr=1e-1", "--confidence=0.95"]
    document = json.loads(probe_monitor("thresholds", calibration_path, *asked, "--json").stdout)
    negatives = sorted(margins("calibration.csv"))
    found = document.pop("thresholds")
    assert document == {
        "calibration_id": id_of(negatives),
        "negatives": 4000,
        "scale": np.std(negatives),
    }
    assert [(each["target_fpr"], each["rank"], each["margin"]) for each in found] == [
        ("0.01", 3971, negatives[3970]),
        ("0.1", 3632, negatives[3631]),
    ]
    assert list(found[0])[3:] == ["score", "calibration_fpr", "fpr_lower", "fpr_upper"]


def test_an_unreachable_target_that_was_asked_for_is_refused(calibration_path):
    done = probe_monitor("thresholds", calibration_path, "--fpr=0.0001")
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs 9,999 negatives" in done.stderr


@pytest.mark.slow
def test_a_name_that_the_locale_cannot_encode_is_spelled_out(tmp_path):
    Calibration.fit(range(20), probe_id="größe").save(tmp_path / "cal.json")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = probe_monitor_process("thresholds", tmp_path / "cal.json", env=ascii_only)
    assert (done.returncode, done.stdout.split()[1]) == (0, "gr\\xf6\\xdfe")


def test_a_table_shows_a_name_as_it_is(calibration_path, write):
    file = write("0.5\n" * 100, "[red]:smile:\x1b.txt")
    done = probe_monitor("gate", calibration_path, file.name, "--fpr=0.1", cwd=file.parent)
    assert "[red]:smile:\\x1b.txt " in done.stdout


def test_ties_are_warned_of(tmp_path):
    Calibration.fit([0] * 50 + [1] * 50).save(tmp_path / "cal.json")
    assert "ties" in probe_monitor("thresholds", tmp_path / "cal.json", "--fpr=0.1").stderr
