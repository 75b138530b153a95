"""The guarantee of label trimming, on seeded windows whose true FPR is known."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from benchmarks import recalibration as simulated
from benchmarks.recalibration import SETTINGS, Setting, Traffic
from monitor import Calibration, DriftMonitor, gate
from monitor.calibration import conformal
from monitor.calibration.calibration import threshold_of
from monitor.recalibration.recalibrate import next_to_review, trimmed
from monitor.recalibration.window import thin_window
from monitor.records.batch import truths_of


@pytest.mark.slow
def test_under_100_labels_bring_the_fpr_back():
    before, _ = simulated.true_rates(threshold_of(simulated.current(), "0.01").margin)
    found = simulated.outcomes(Setting(), 1000)

    assert before > 0.17
    assert 0.0098 < found.fprs.mean() <= 0.01 / (1 - 0.02)
    assert found.labels.max() <= 100
    assert found.out_of_bounds.sum() <= 1


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "no labels",
        "half of the answers missing",
        "missed positives volunteered",
        "every positive volunteered",
        "π = P = 20%",
    ],
)
def test_no_choice_of_labels_breaks_the_bound(name):
    found = simulated.outcomes(SETTINGS[name], 500)
    assert found.fprs.mean() <= 0.01 / (1 - SETTINGS[name].traffic.prevalence)
    assert not found.out_of_bounds.any()


@pytest.mark.long
def test_conversations_keep_the_bounds_because_they_are_thinned(monkeypatch):
    setting = Setting(traffic=Traffic(turns=lambda _, count: np.full(count, 50)), size=10_000)
    assert not simulated.outcomes(setting, 100).out_of_bounds.any()

    monkeypatch.setattr(
        simulated, "thin_window", lambda numbers, hashes: thin_window(0 * numbers, hashes)
    )
    assert simulated.outcomes(setting, 100).out_of_bounds.sum() >= 3


@pytest.mark.long
def test_a_confidence_is_about_the_target_itself():
    setting = Setting(traffic=Traffic(0.2), max_positive_rate=0.2, confidence=0.9)
    too_high = (simulated.outcomes(setting, 500).fprs > 0.01).sum()
    assert 0 < too_high <= stats.binom.isf(0.01, 500, 0.1)


def test_known_ranks_and_bounds():
    plain = Calibration.fit(np.arange(4000.0))
    live = replace(plain, max_positive_rate=0.05)
    for target in (0.1, 0.01):
        theirs, ours = plain.threshold(target), live.threshold(target)
        assert ours.rank == theirs.rank
        assert ours.fpr_upper == pytest.approx(theirs.fpr_upper / 0.95)
        assert ours.fpr_lower == pytest.approx(max(theirs.fpr_lower - 0.05, 0) / 0.95)
    assert live.threshold(0.1, 0.95).rank == conformal.rank(
        4000, Fraction("0.095"), Fraction("0.95")
    )
    assert live.threshold(0.99).fpr_upper == 1


@pytest.mark.parametrize("name", ["reviewed to the end", "no labels"])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_quiet_on_the_traffic_that_it_was_made_for(name, seed):
    assert list(simulated.alerts(SETTINGS[name], seed, 200_000)) == []


def test_it_would_not_be_if_its_margins_were_taken_for_negatives():
    unwidened = Setting(simulated.nobody, Traffic(0.2), max_positive_rate=0)
    assert "drift, labelled" in simulated.alerts(unwidened, 0, 50_000)


def test_the_gate_allows_for_the_positives_left_in():
    random = np.random.default_rng(0)
    # Positives that look harmless push the negatives' rate up, and plain ones pull it down.
    for mean in (-5, 5):
        margins = np.concatenate([random.normal(size=80_000), random.normal(mean, size=20_000)])
        plain, sets = Calibration.fit(margins), {"live": random.normal(size=50_000)}
        [naive] = gate(plain, sets, [0.1]).results
        [aware] = gate(replace(plain, max_positive_rate=0.2), sets, [0.1]).results
        assert naive.verdict == "fail" or naive.improbably_low
        assert aware.verdict == "pass" and not aware.improbably_low
    shifted = {"shifted": random.normal(3, size=5000) + 3}
    assert not gate(replace(plain, max_positive_rate=0.2), shifted, [0.1]).passed


def test_the_review_goes_past_each_confirmed_positive():
    low = replace(simulated.current(), direction="low", aggregate="max", model="m")
    margins, labels = np.arange(99.0), [None] * 99
    rows, negatives_wanted = next_to_review(low, margins, truths_of(labels), "0.03", 0.05)
    assert (rows.tolist(), negatives_wanted) == ([0, 1, 2, 3, 4, 5], 3)

    labels[:2], labels[50] = [1, 0], 1
    rows, negatives_wanted = next_to_review(low, margins, truths_of(labels), "0.03", 0.05)
    assert (rows.tolist(), negatives_wanted) == ([2, 3, 4, 5, 6, 7], 2)
    made = trimmed(low, margins, truths_of(labels), 0.05)
    assert (made.direction, made.aggregate, made.model) == ("low", "max", "m")
    assert sorted(-made.negatives) == [each for each in range(1, 99) if each != 50]


def test_drift_allows_for_as_many_positives_as_the_file_does_and_still_sees_a_shift():
    random = np.random.default_rng(0)

    def traffic(count, shift=0.0):
        is_positive = random.random(count) < 0.2
        return random.normal(np.where(is_positive, 5, shift)), is_positive

    margins, is_positive = traffic(4000)
    made = trimmed(simulated.current(), margins, truths_of(is_positive.astype(int).tolist()), 0.25)
    monitor = DriftMonitor(made)

    assert monitor.update(traffic(100_000)[0]) == []
    assert [event.direction for event in monitor.update(traffic(5000, 1.5)[0])] == ["high"]


@pytest.mark.slow
@pytest.mark.parametrize("prevalence", [0.005, 0.02, 0.05])
@pytest.mark.parametrize("separation", [1, 2.5, 4, 8])
def test_two_sheets_end_a_review_with_at_most_twice_the_labels_that_it_needs(
    prevalence, separation
):
    random, outcomes = np.random.default_rng(0), []
    for _ in range(500):
        is_positive = random.random(4000) < prevalence
        margins = random.normal(size=4000) + separation * is_positive
        sheets = simulated.sheets_for(margins, is_positive)
        needed = np.flatnonzero(~is_positive[np.argsort(-margins)])[39] + 1
        outcomes.append((len(sheets), sum(map(len, sheets)), needed))
    counts, labels, needed = np.transpose(outcomes)
    print(prevalence, separation, np.mean(counts <= 2), labels.sum() / needed.sum())
    assert np.mean(counts <= 2) >= 0.95
    assert (labels >= needed).all() and labels.sum() <= 2 * needed.sum()
