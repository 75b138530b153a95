"""The guarantees, against independent implementations, by property and by simulation."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest
from crepes import ConformalClassifier
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from monitor import Calibration, UnreachableTargetError
from monitor.calibration import conformal
from monitor.calibration.calibration import threshold_of
from monitor.calibration.refusals import CHECKS
from monitor.calibration.thresholds import find_threshold
from tests.support.samples import margins

values = st.one_of(st.integers(-5, 5).map(float), st.floats(-1e6, 1e6, allow_subnormal=False))
negative_sets = st.lists(values, min_size=20, max_size=150).filter(lambda x: len(set(x)) > 1)
targets = st.integers(50, 999).map(lambda thousandths: f"0.{thousandths:03}")


def fit(negatives, target=0.5, **options):
    """Whatever the ties. It gives up on an example where the target cannot be reached."""
    calibration = Calibration.fit(negatives, accept=CHECKS, **options)
    try:
        threshold_of(calibration, target)
    except UnreachableTargetError:
        assume(False)
    return calibration


@pytest.mark.parametrize("suffix", ["", "_bf16"])
def test_p_values_equal_those_of_crepes(suffix):
    negatives = np.array(margins(f"calibration{suffix}.csv"))
    live = np.concatenate([margins(f"live{suffix}.csv"), negatives])
    expected = ConformalClassifier().fit(negatives).predict_p(live[:, None], smoothing=False)
    assert Calibration.fit(negatives).p_value(live).tolist() == expected[:, 0].tolist()


@pytest.mark.parametrize("count", [299, 1000, 4000, 100_000])
@pytest.mark.parametrize(("target", "confidence"), [(0.1, 0.9), (0.01, 0.95), (0.3, 0.999)])
def test_confidence_ranks_equal_those_of_scipy(count, target, confidence):
    ranks = np.arange(1.0, count + 1)
    test = stats.quantile_test(ranks, p=1 - target, alternative="less")
    expected = test.confidence_interval(confidence).high
    assert threshold_of(Calibration.fit(ranks), target, confidence).rank == expected


@given(st.integers(1, 40), st.integers(1, 19), st.integers(13, 19))
def test_confidence_ranks_equal_exact_arithmetic_where_floats_could_tie(count, target, confidence):
    alpha, level = Fraction(target, 20), Fraction(confidence, 20)

    def risk(k):
        terms = range(k, count + 1)
        return sum(comb(count, j) * (1 - alpha) ** j * alpha ** (count - j) for j in terms)

    expected = next(k for k in range(1, count + 2) if risk(k) <= 1 - level)
    assert conformal.rank(count, alpha, level) == expected


@pytest.mark.parametrize(
    ("target", "confidence", "needed"), [("0.5", "0.875", 3), ("0.9", "0.99", 2)]
)
def test_a_risk_exactly_at_the_limit_is_allowed(target, confidence, needed):
    assert conformal.negatives_needed(Fraction(target), Fraction(confidence)) == needed


@given(negative_sets, st.randoms())
def test_the_id_and_scale_do_not_depend_on_order(negatives, random):
    first, second = (fit(random.sample(negatives, len(negatives))) for _ in "ab")
    assert (first.calibration_id, first.scale) == (second.calibration_id, second.scale)


@given(negative_sets, targets)
def test_the_calibration_fpr_never_exceeds_the_target_whatever_the_ties(negatives, target):
    calibration = fit(negatives, target)
    alarms = int(calibration.alarms(negatives, target).sum())
    assert Fraction(alarms, len(negatives)) <= Fraction(target)
    assert threshold_of(calibration, target).calibration_fpr == alarms / len(negatives)


@given(negative_sets, st.lists(values, max_size=20), targets, st.sampled_from(["high", "low"]))
def test_an_alarm_is_a_p_value_at_most_the_target(negatives, live, target, direction):
    calibration = fit(negatives, target, direction=direction)
    live = [*live, *negatives, *np.nextafter(negatives, np.inf)]
    assert (calibration.alarms(live, target) == (calibration.p_value(live) <= float(target))).all()


@given(negative_sets, targets, st.sampled_from([0.5, 0.9, 0.99]))
def test_confidence_is_never_looser(negatives, target, confidence):
    calibration = fit(negatives, target)
    try:
        strict = threshold_of(calibration, target, confidence)
    except UnreachableTargetError:
        assume(False)
    assert strict.rank >= threshold_of(calibration, target).rank


def true_fprs(levels, runs, target, confidence=None):
    """Each calibration's exact FPR. Negatives are uniform, rounded down to `levels` values."""
    random, thresholds = np.random.default_rng(2026), []
    for _ in range(runs):
        negatives = np.sort(np.floor(random.random(499) * levels))
        thresholds.append(find_threshold(negatives, 1.0, 1.0, target, confidence, None))
    return 1 - (np.array([each.margin for each in thresholds]) + 1) / levels, thresholds


UNTIED, TIED = 2**40, 60


@pytest.mark.parametrize("levels", [UNTIED, TIED])
def test_the_fpr_is_at_most_the_target_on_average(levels):
    fprs, _ = true_fprs(levels, 4000, 0.05)
    noise = 3.5 * stats.sem(fprs)
    assert noise < 1 / 500 / 2  # So one rank too few would show.
    assert fprs.mean() <= 0.05 + noise
    if levels == UNTIED:
        assert fprs.mean() >= 0.05 - noise
        assert 0.4 < (fprs > 0.05).mean() < 0.5


@pytest.mark.parametrize("levels", [UNTIED, TIED])
@pytest.mark.slow
def test_with_confidence_nearly_every_calibration_is_under_the_target(levels):
    fprs, _ = true_fprs(levels, 4000, 0.05, confidence=0.9)
    assert (fprs <= 0.05).mean() >= 0.9
    if levels == UNTIED:
        assert (fprs <= 0.05).mean() < 0.94


@pytest.mark.long
@pytest.mark.parametrize("levels", [UNTIED, TIED])
def test_the_true_fpr_lies_within_the_bounds(levels):
    fprs, thresholds = true_fprs(levels, 20_000, 0.05)
    # 2 misses are expected on each side at most; over 8 has a chance of 0.0002.
    assert (fprs < [each.fpr_lower for each in thresholds]).sum() <= 8
    assert (fprs > [each.fpr_upper for each in thresholds]).sum() <= 8


def test_the_bounds_are_the_beta_quantiles():
    tied = threshold_of(Calibration.fit([*range(3950), *[4000] * 30, *range(5000, 5020)]), 0.01)
    assert tied.fpr_upper == pytest.approx(stats.beta.ppf(0.9999, 40, 3961), rel=1e-10)
    assert tied.fpr_lower == pytest.approx(stats.beta.ppf(0.0001, 20, 3981), rel=1e-10)
    assert threshold_of(Calibration.fit(range(99)), 0.01).fpr_lower == 0
