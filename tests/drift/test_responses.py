"""Drift in streamed responses: length as a suspect, and the far tail that stopping hides."""

import json

import numpy as np
import pytest

from monitor import Calibration, DriftMonitor
from monitor.drift.slices import range_of_lengths
from monitor.records.batch import Batch
from monitor.scoring.batch_scorer import BatchScorer
from monitor.scoring.probes import Probe
from tests.support.cli import probe_monitor
from tests.support.samples import responses
from tests.support.watch_job import Watching, series, told

PROBE = "truthfulness"


@pytest.fixture(scope="module")
def real():
    """The real negatives' peaks, lengths and sources."""
    negatives = responses("calibration") + responses("live", 0)
    calibration = Calibration.fit([each["margins"] for each in negatives], aggregate="peak")
    reduced = [calibration._reduction.of(each["margins"]) for each in negatives]
    columns = [it.margin for it in reduced], [it.tokens or 1 for it in reduced]
    return *map(np.array, columns), np.array([each["source"] for each in negatives])


def claims_of(calibration, margins, tokens, stopped=None):
    stopped = np.zeros(len(margins), bool) if stopped is None else stopped
    shared = {"probe_id": PROBE, "calibration_id": calibration.calibration_id, "label": 0}
    columns = (
        margins.tolist(),
        tokens.tolist(),
        stopped.tolist(),
        calibration.alarms(margins, 0.1, reduced=True).tolist(),
    )
    return [
        json.dumps(
            shared | {"margin": margin, "tokens": count, "stopped": flag, "alarms": {"0.1": alarm}}
        ).encode()
        for margin, count, flag, alarm in zip(*columns, strict=True)
    ]


def suspects(job):
    starts = [suspect for state, suspect in told(job, "state", "suspect") if state == "started"]
    return [suspect and suspect["field"] for suspect in starts]


def test_the_ranges():
    names = [range_of_lengths(tokens, False) for tokens in (None, 2, 255, 256, 1023, 1024)]
    assert names == ["", "1-3", "64-255", "256-1023", "256-1023", "1024-4095"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("before", [["terse"], ["terse", "medium"], ["terse", "medium", "wordy"]])
@pytest.mark.slow
def test_a_wordier_model_is_named_as_tokens(real, before, seed):
    (margins, tokens, sources), random = real, np.random.default_rng(seed)
    usual, wordy = np.flatnonzero(np.isin(sources, before)), np.flatnonzero(sources == "wordy")
    calibration = Calibration.fit(margins[random.choice(usual, 4000)], aggregate="peak")
    rows = np.r_[random.choice(usual, 3000), random.choice(wordy, 3000)]
    job = Watching(calibration)
    job.read(claims_of(calibration, margins[rows], tokens[rows]))
    assert suspects(job) == ["tokens"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("shift", [0.3, 1.5])
@pytest.mark.slow
def test_a_shift_at_every_length_is_not(real, shift, stops, seed):
    (margins, tokens, _), random = real, np.random.default_rng(seed)
    calibration = Calibration.fit(random.choice(margins, 4000), aggregate="peak")
    rows = random.integers(len(margins), size=6000)
    margins, tokens = margins[rows] + shift * (np.arange(6000) >= 3000), tokens[rows]
    limit = calibration.threshold(0.01).margin
    is_stopped = stops & (margins > limit)
    margins[is_stopped], tokens[is_stopped] = limit + 0.01, 35
    job = Watching(calibration)
    job.read(claims_of(calibration, margins, tokens, is_stopped))
    assert suspects(job) == [None] and told(job, "direction") == [("high",)]


def test_the_command_needs_no_option_and_no_claims(tmp_path):
    random = np.random.default_rng(0)
    Calibration.fit(random.normal(size=(2000, 8)), aggregate="peak", window=4).save(tmp_path / "c")
    lists = [*random.normal(size=(1000, 8)).tolist(), *random.normal(size=(200, 70)).tolist()]
    (tmp_path / "live").write_text("".join(json.dumps({"margin": it}) + "\n" for it in lists))
    done = probe_monitor("drift", "c", "live", cwd=tmp_path)
    suspect = json.loads(done.stdout)["suspect"]
    assert suspect["value"] == "64-255"
    assert suspect["traffic_before"] < 0.05 and suspect["traffic_after"] > 0.9
    by_length = probe_monitor("drift", "c", "live", "--by=tokens", cwd=tmp_path).stderr
    assert "tokens=4-15" in by_length and "warning" not in by_length


@pytest.fixture(scope="module")
def tight():
    """So many negatives that the bands would show the missing tail at once."""
    return Calibration.fit(np.random.default_rng(0).normal(size=200_000), aggregate="peak")


@pytest.mark.parametrize("target", [0.05, 0.01])
@pytest.mark.parametrize(("shift", "expected"), [(0, []), (0.3, ["high"]), (-0.3, ["low"])])
def test_stopping_is_no_drift_and_hides_none(tight, target, shift, expected):
    margins = np.random.default_rng(1).normal(shift, size=200_000)
    is_stopped = margins > (limit := tight.threshold(target).margin)
    margins[is_stopped] = limit + 0.001
    events = DriftMonitor(tight).update(margins, 0, stopped=is_stopped)
    assert [event.direction for event in events] == expected
    if not shift:  # As they would be read with no flag.
        assert DriftMonitor(tight).update(margins, 0)[0].direction == "low"


@pytest.mark.parametrize("aggregate", ["peak", "mean"])
@pytest.mark.slow
def test_nor_is_it_for_a_probe_whose_responses_another_one_stopped(aggregate):
    random = np.random.default_rng(0)
    calibration = Calibration.fit(random.normal(size=(20_000, 48)), PROBE, aggregate=aggregate)
    records = [
        {"margin": tokens[: 4 if at % 20 == 0 else 48], "stopped": at % 20 == 0, "label": 0}
        for at, tokens in enumerate(random.normal(size=(8000, 48)).round(3).tolist())
    ]
    scorer = BatchScorer([Probe.deploy(PROBE, calibration, [0.1])])
    batch = Batch([json.dumps(each).encode() for each in records], ["origin"] * len(records))
    job = Watching(calibration, slices=["tokens"])
    job.read(scorer.score(batch).claims)
    assert told(job) == []
    assert series(job, "slice_scored_total", "value") == {"16-63": 7600, "stopped": 400}
    assert series(job, "slice_admitted_total", "value") == {"16-63": 7600, "stopped": 0}


@pytest.mark.parametrize("aggregate", [None, "peak"])
def test_a_stopped_margin_that_is_one_number_still_shows_drift(aggregate):
    random = np.random.default_rng(0)
    calibration = Calibration.fit(random.normal(size=(4000, 1)), aggregate=aggregate)
    margins = np.where(random.random(3000) < 0.25, 2.6, random.normal(size=3000))
    job = Watching(calibration)
    job.read(claims_of(calibration, margins, np.full(3000, None), stopped=margins > 2.5))
    assert "started" in [state for state, _ in told(job, "state", "suspect")]
