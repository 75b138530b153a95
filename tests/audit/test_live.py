"""Small runs of `make bench-audit`, for the audit that `watch` keeps."""

import numpy as np
import pytest

from benchmarks.audit import live
from monitor.audit.live.picker import DAY_MS
from monitor.audit.rates import fpr_floor, rates_of


@pytest.mark.parametrize(
    ("shape", "prevalence", "reviewers"),
    [
        ("tenfold", 0.2, "volunteer positives"),
        ("tenfold", 0.02, "skip positives"),
        ("flood", 0.001, "answer all"),
        ("burst", 0.02, "answer all"),
    ],
)
@pytest.mark.slow
def test_the_intervals_cover_the_truth(shape, prevalence, reviewers):
    """So few runs show only a gross fault. The benchmark has enough to tell 93%."""
    assert live.coverage(25, 20_000, shape, prevalence, reviewers) >= 0.88


@pytest.mark.parametrize("shape", live.SHAPES)
@pytest.mark.parametrize("per_day", [1, 20, 200])
def test_no_24_hours_pass_the_limit(shape, per_day):
    average, fullest = live.spending(0, 40_000, shape, per_day)
    assert fullest <= 1.25
    assert average >= (0.4 if shape == "burst" else 0.5)


@pytest.mark.parametrize("count", [2000, 20_000, 200_000])
def test_a_first_burst_of_any_height_gets_a_good_part_of_the_budget(count):
    assert 0.35 < live.spending(0, count, "burst", 200)[0] < 0.85


@pytest.mark.slow
def test_every_claim_of_a_stratum_has_its_chance_wherever_it_comes():
    places = []
    for seed in range(40):
        traffic = live.Traffic.of(seed, 10_000, 3)
        asked = live.read(live.new_ledger(200), traffic)
        quiet = np.flatnonzero(traffic.passed == 0)
        places += quiet.searchsorted(asked[traffic.passed[asked] == 0])[100:].tolist()
    assert np.bincount(np.array(places) % 8).min() > 0.8 * len(places) / 8


@pytest.mark.parametrize("seed", range(5))
def test_a_flood_does_not_clear_the_alert(seed):
    bound = live.THRESHOLDS[1].fpr_upper
    usual, flood = (
        live.Traffic.of(seed, 30_000, 3, fpr=0.05),
        live.Traffic.of(9, 100_000, 1, "burst", fpr=0.9),
    )
    flood.times += 3 * DAY_MS
    ledger = live.new_ledger(200)
    for traffic in (usual, flood):
        live.answer(ledger, traffic, live.read(ledger, traffic))
    strata, admitted = ledger.window().strata("c")
    assert (
        min(fpr_floor(strata, admitted, "0.01"), rates_of(strata).targets[1].fpr.worst_lower)
        > bound
    )


@pytest.mark.slow
def test_only_a_broken_fpr_raises_the_alert_and_within_a_day():
    assert live.first_alert(0, 15, 2000) is None
    assert all(live.first_alert(seed, 1, 20_000, 0.05)[1] <= 200 for seed in range(10))
