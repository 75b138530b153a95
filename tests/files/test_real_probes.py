"""Per-token margins, direction, model and segments, on the sample and through the commands."""

import json
import math

import pytest

from tests.support.cli import probe_monitor
from tests.support.samples import rows, sample

REDUCE = {
    "max": max,
    "mean": lambda each: math.fsum(each) / len(each),
    "last": lambda each: each[-1],
}


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def token_rows(name):
    return parsed(sample(name).read_text())


@pytest.fixture
def calibrate(tmp_path):
    def calibrate(file, *options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        done = probe_monitor("calibrate", file, "-o", path, *options)
        assert done.returncode == 0, done.stderr
        return path

    return calibrate


def score(calibration, file, *targets):
    done = probe_monitor("score", calibration, file, *(f"--fpr={each}" for each in targets))
    assert done.returncode == 0, done.stderr
    return parsed(done.stdout)


def thresholds(calibration, *targets):
    done = probe_monitor("thresholds", calibration, "--json", *(f"--fpr={a}" for a in targets))
    return json.loads(done.stdout)["thresholds"]


def fpr(claims, target):
    alarms = [claim["alarms"][target] for claim in claims if claim["label"] == 0]
    return sum(alarms) / len(alarms)


@pytest.mark.parametrize("aggregate", REDUCE)
def test_the_token_stream_keeps_its_fpr_within_the_bounds(calibrate, aggregate):
    calibration = calibrate(sample("calibration_tokens.jsonl"), "--aggregate", aggregate)
    claims = score(calibration, sample("live_tokens.jsonl"), "0.1", "0.01")
    reduce = REDUCE[aggregate]
    assert [claim["margin"] for claim in claims] == [
        reduce(row["margins"]) for row in token_rows("live_tokens.jsonl")
    ]
    negatives = sorted(reduce(row["margins"]) for row in token_rows("calibration_tokens.jsonl"))
    for each, rank in zip(thresholds(calibration, "0.1", "0.01"), (901, 991), strict=True):
        assert each["margin"] == negatives[rank - 1]
        assert each["fpr_lower"] <= fpr(claims, each["target_fpr"]) <= each["fpr_upper"]


def test_tokens_are_rejected_by_a_calibration_with_no_aggregate(calibration_path):
    done = probe_monitor("score", calibration_path, sample("live_tokens.jsonl"), "--fpr=0.1")
    assert (done.returncode, done.stdout) == (1, "")
    assert "1,000 invalid_margin" in done.stderr


def test_direction_low_mirrors_direction_high(calibrate, write):
    def negated(name):
        flipped = ({**row, "margins": [-m for m in row["margins"]]} for row in token_rows(name))
        return write("\n".join(map(json.dumps, flipped)), name)

    high = calibrate(sample("calibration_tokens.jsonl"), "--aggregate=max")
    low = calibrate(negated("calibration_tokens.jsonl"), "--aggregate=max", "--direction=low")
    mirrored = score(low, negated("live_tokens.jsonl"), "0.1")
    for claim, other in zip(score(high, sample("live_tokens.jsonl"), "0.1"), mirrored, strict=True):
        assert {**claim, "margin": -claim["margin"], "origin": other["origin"]} == other


def test_a_row_of_another_model_is_rejected(calibrate, write):
    calibration = calibrate(sample("calibration.csv"), "--model=small")
    file = write("id,margin,model\na,1.5,small\nb,1.5,large\nc,1.5,\n")
    done = probe_monitor("score", calibration, file, "--fpr=0.1")
    assert [claim["id"] for claim in parsed(done.stdout)] == ["a", "c"]
    assert (done.returncode, json.loads(done.stderr.splitlines()[0])["reason"]) == (
        1,
        "model_mismatch",
    )


def test_a_segment_gets_its_target_from_a_calibration_of_its_own(calibrate, calibration_path):
    def fpr_of(source, calibration):
        pairs = zip(rows("live.csv"), score(calibration, sample("live.csv"), "0.1"), strict=True)
        return fpr([claim for row, claim in pairs if row["source"] == source], "0.1")

    assert fpr_of("larger_than", calibration_path) == 1 / 363
    own = calibrate(sample("calibration.csv"), "--where", "source=larger_than")
    rest = calibrate(sample("calibration.csv"), "--where", "source!=larger_than")
    (bounds,) = thresholds(own, "0.1")
    assert bounds["fpr_lower"] <= fpr_of("larger_than", own) <= bounds["fpr_upper"]
    parts = [json.loads(path.read_text())["negatives"] for path in (own, rest)]
    assert sorted(parts[0] + parts[1]) == sorted(row["margin"] for row in rows("calibration.csv"))
