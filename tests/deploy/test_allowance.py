"""How often the rate alerts fire by chance, and how soon after a shift. `-s` prints the figures.

Months of a fleet are too much for promtool, so a NumPy model of the rule stands in for it. The
first test holds that model to the shipped rule, minute by minute.
"""

import functools
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from deploy.generate.alarm_counts import EXCESS_LIMIT, SHORTFALL_LIMIT, STILL_LIMIT, WINDOW_PAIRS
from monitor.calibration import conformal
from tests.deploy.timeline import bounds

DAY = 24 * 60


def minutes_in(window):
    return int(window[:-1]) * {"m": 1, "h": 60}[window[-1]]


def excess(alarms, mean):
    return 2 * (np.sqrt(alarms) - np.sqrt(mean))


def shortfall(alarms, mean):
    return -excess(alarms, mean)


def beyond(distance, limit, alarms, mean):
    """For each minute, whether the rule holds, given each minute's alarms and allowed mean."""
    totals = np.cumsum([alarms, mean], axis=1)

    @functools.cache
    def over(window):
        counts, length = totals.copy(), minutes_in(window)
        counts[:, length:] -= totals[:, :-length]
        return distance(*counts)

    pairs = [(over(long) > limit) & (over(short) > STILL_LIMIT) for long, short in WINDOW_PAIRS]
    return np.any(pairs, axis=0)


def test_the_model_is_the_shipped_rule(timeline):
    story = timeline(120)
    records = np.r_[0, np.full(120, 300)]
    rate = np.r_[np.full(31, 0.01), np.full(40, 0.05), np.full(50, 0.01)]
    alarms = np.random.default_rng(1).binomial(records, rate)
    story.scorer(records, alarms=alarms)
    holds = beyond(excess, EXCESS_LIMIT, alarms, records * bounds("0.01")[1])
    changes = np.flatnonzero(np.diff(holds)) + 1
    assert len(changes) >= 2
    # Prometheus 3 leaves out a window's first sample and extrapolates, so it may be a minute off.
    for minute in range(121):
        if np.abs(changes - minute - 0.5).min() > 1.5:
            active = 'count(ALERTS{alertname="ProbeMonitorFPRAboveBound"})'
            story.expect(active, {"{}": 1} if holds[minute] else {}, at=minute)
    story.play()


@pytest.mark.parametrize("extrapolation", [1, 15 / 14])
def test_the_exact_chance_of_passing_a_limit_is_tiny_at_every_count(extrapolation):
    records = np.unique(np.geomspace(1, 1e9, 2000).astype(int))[:, None]
    rate = np.geomspace(1e-7, 0.99, 40)
    root = np.sqrt(records * rate)
    # `increase` scales the alarms and the records alike, which narrows the allowance.
    above, below = (limit / 2 / np.sqrt(extrapolation) for limit in (EXCESS_LIMIT, SHORTFALL_LIMIT))
    too_many = stats.binom.sf(np.floor((root + above) ** 2), records, rate).max()
    too_few = stats.binom.cdf(np.ceil(np.maximum(root - below, 0) ** 2) - 1, records, rate).max()
    print(f"\nworst chance per look: {too_many:.2g} above, {too_few:.2g} below")
    assert 0 < too_many < 5e-9
    assert 0 < too_few < 5e-8


@pytest.mark.slow
def test_a_healthy_fleet_is_quiet_for_months():
    random = np.random.default_rng(0)
    daily_cycle = 1 + 0.9 * np.sin(np.arange(90 * DAY) * 2 * np.pi / DAY)
    noisy = {"shipped": 0, "normal approximation": 0}
    for _ in range(50):
        negatives = int(random.choice([1000, 4000, 100_000]))
        records = random.poisson(10 ** random.uniform(-1, 5) * daily_cycle)
        for target in ("0.1", "0.01", "0.001"):
            rank = conformal.rank(negatives, Fraction(target))
            alarms = random.binomial(records, random.beta(negatives + 1 - rank, rank))
            least, most = (records * bound for bound in bounds(target, negatives))
            noisy["shipped"] += bool(
                beyond(excess, EXCESS_LIMIT, alarms, most).any()
                or beyond(shortfall, SHORTFALL_LIMIT, alarms, least).any()
            )
            noisy["normal approximation"] += bool(beyond(z_score, EXCESS_LIMIT, alarms, most).any())
    print(f"\nof 150 thresholds, those that met a rule's condition in 90 days: {noisy}")
    assert noisy["shipped"] == 0
    assert noisy["normal approximation"] > 10


@pytest.mark.parametrize(("run_length", "at_most"), [(5, 0), (20, 3)])
def test_conversations_strain_the_allowance_only_when_long(run_length, at_most):
    """Runs of normal margins with correlation 0.5, each inside one minute."""
    random, minutes, episodes = np.random.default_rng(0), 90 * DAY, {}
    for records in (1, 10, 100):
        runs = random.poisson(records / run_length, minutes)
        minute = np.repeat(np.arange(minutes), runs)
        rates = stats.norm.sf(stats.norm.isf(0.01) * np.sqrt(2) - random.normal(size=len(minute)))
        alarms = np.bincount(minute, random.binomial(run_length, rates), minutes)
        holds = beyond(excess, EXCESS_LIMIT, alarms, runs * run_length * bounds("0.01")[1])
        episodes[records] = int((holds[1:] & ~holds[:-1]).sum())
    print(f"\nruns of {run_length}, false alerts in 90 days by records a minute: {episodes}")
    assert max(episodes.values()) <= at_most


def z_score(alarms, mean):
    return (alarms - mean) / np.sqrt(np.maximum(mean, 1e-12))


@pytest.mark.parametrize(
    ("records", "rate", "at_most"),
    [
        (1, 0.56, 35),
        (100, 0.56, 3),
        (10_000, 0.56, 2),
        (1, 0.1, 320),
        (100, 0.1, 8),
        (10_000, 0.1, 3),
        (100, 0.03, 65),
        (10_000, 0.03, 8),
        (100, 0, 65),
        (10_000, 0, 12),
    ],
)
def test_minutes_until_a_shift_shows(records, rate, at_most):
    random = np.random.default_rng(0)
    healthy = 360
    rates = np.r_[np.full(healthy, 0.01), np.full(720, rate)]
    lower, upper = bounds("0.01")
    rule, bound = ((excess, EXCESS_LIMIT), upper) if rate else ((shortfall, SHORTFALL_LIMIT), lower)
    delays = []
    for _ in range(200):
        counts = random.poisson(records, len(rates))
        holds = beyond(*rule, random.binomial(counts, rates), counts * bound)[healthy:]
        delays.append(holds.argmax() + 1 if holds.any() else np.inf)
    print(f"\n{records} records a minute, rate {rate}: median {np.median(delays):.0f} minutes")
    assert np.median(delays) <= at_most
