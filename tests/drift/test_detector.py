"""The two facts that the false-alert bound rests on, each against a plainer computation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from monitor import Calibration
from monitor.drift.detection import bands as drift_evidence
from monitor.drift.detection.bands import Bands
from monitor.drift.detection.detector import BLOCK, Detector


@pytest.mark.parametrize(
    ("size", "decimals", "tolerance", "positives", "left_in"),
    [
        (4000, 9, 1, 0, None),
        (4000, 0, 1, 0.05, None),
        (20, 9, 1, 0, None),
        (100_000, 1, 2, 0.5, None),
        (4000, 9, 1, 0, 0.05),
        (4000, 9, 2, 0.3, 0.3),
    ],
)
@pytest.mark.slow
def test_no_distribution_inside_the_bands_gains_evidence(
    size, decimals, tolerance, positives, left_in
):
    negatives = np.sort(np.random.default_rng(0).normal(size=size).round(decimals))
    bands = Bands.around(
        replace(Calibration.fit(negatives), max_positive_rate=left_in), tolerance
    ).with_positives(positives)
    cells = len(bands.levels) + 1
    above = np.triu(np.ones((cells - 1, cells)), k=1)
    for ratios in np.exp(drift_evidence.weights(bands)).T:
        worst = optimize.linprog(
            -ratios,
            A_ub=np.vstack([above, -above]),
            b_ub=np.concatenate([bands.upper, -bands.lower]),
            A_eq=np.ones((1, cells)),
            b_eq=[1],
        )
        assert -worst.fun <= 1 + 1e-9


@pytest.mark.slow
def test_the_bands_hold_the_true_rates():
    random, missed = np.random.default_rng(0), 0
    for _ in range(2000):
        bands = Bands.around(Calibration.fit(random.normal(size=1000)))
        rates = stats.norm.sf(bands.thresholds)
        missed += not ((bands.lower <= rates) & (rates <= bands.upper)).all()
    assert missed <= stats.binom.isf(0.001, 2000, 0.001)


@pytest.mark.parametrize("seed", range(5))
def test_the_start_is_that_of_a_textbook_cusum(seed):
    random = np.random.default_rng(seed)
    bands = Bands.around(Calibration.fit(random.normal(size=4000)))
    stream = np.concatenate([random.normal(size=7000), random.normal(0.3, size=8000)])
    weights = drift_evidence.weights(bands)
    limit = np.log(1e9 / BLOCK * weights.shape[1])
    sums, began = np.zeros(weights.shape[1]), np.zeros(weights.shape[1], dtype=int)
    for end in range(BLOCK, len(stream), BLOCK):
        cells = (stream[end - BLOCK : end, None] > bands.thresholds).sum(axis=1)
        sums = np.maximum(0, sums + weights[cells].sum(axis=0))
        began[sums == 0] = end
        if sums.max() >= limit:
            break
    (change,) = Detector(bands).update(stream)
    assert change.index == end - 1
    (threshold,) = bands.thresholds[bands.levels == change.finding.level]
    assert change.finding.observed_rate == np.mean(stream[began[sums.argmax()] : end] > threshold)
