"""The three alerts that compare a rate with its bound, on promtool."""

import pytest

from deploy.generate.alerts import RECORDINGS
from tests.deploy.timeline import WATCH, bounds, written

FPR, HIGH, LOW = "FPRAboveBound", "AlarmRateHigh", "AlarmRateLow"
BUSY = 600_000


def test_a_shift_among_known_negatives_pages_within_minutes_and_then_resolves(timeline, rules):
    story = timeline(110)
    story.scorer(1000, {0: 0.01, 61: 0.56, 71: 0.01})
    story.expect_firing(at=60)
    story.expect_firing(FPR, at=63)
    story.expect_firing(FPR, HIGH, at=70)
    story.expect_ever_fired(since=100)
    story.play(rules)


def test_the_page_names_the_probe_and_the_rate(timeline):
    story = timeline(10)
    story.scorer(1000, alarms=563, segment="de", namespace="eu")
    where = {"job": "probe-monitor", "namespace": "eu", "probe": "p", "segment": "de"}
    story.expect_notification(
        FPR,
        where | {"target_fpr": "0.01"},
        "The false-positive rate of p/de at target 0.01 is above its bound",
        "56.3% of recent known negatives raised an alarm. "
        "The calibration no longer fits the traffic.",
    )
    story.play()


def test_sparse_canaries_page_through_the_longer_windows(timeline):
    story = timeline(200)
    every_tenth = [minute % 10 == 0 for minute in range(201)]
    story.scorer(every_tenth, alarms=every_tenth)
    story.scorer(1000, truth="unknown", instance="b")
    story.expect("max_over_time(probe_monitor:fpr_excess:sigmas1h[4h]) > 6", {})
    story.expect_firing(FPR)
    story.play()


def test_unlabelled_detections_warn_and_do_not_page(timeline, rules):
    story = timeline(15)
    story.scorer(1000, 0.12, truth="unknown")
    story.expect_ever_fired(HIGH)
    story.play(rules)


@pytest.mark.parametrize("has_watch", [False, True])
def test_unlabelled_traffic_may_hold_positives_up_to_the_limit(timeline, rules, has_watch):
    story, (lower, upper), fired = timeline(8), bounds("0.01"), {}
    for probe, limit, truth, rate, alert in [
        ("2% positives", 0.05, "unknown", 0.03, None),
        ("all of them alarm", 0.2, "unknown", upper + 0.2 * (1 - upper), None),
        ("none of them alarms", 0.2, "unknown", 0.8 * lower, None),
        ("not scraped", None, "unknown", 0.06, None),
        ("a rise", 0.2, "unknown", upper + 0.2, HIGH),
        ("a rise, not scraped", None, "unknown", 0.07, HIGH),
        ("no positives are expected", 0, "unknown", 0.03, HIGH),
        ("known negatives", 0.2, "negative", 0.03, HIGH),
        ("a fall", 0.2, "unknown", 0.7 * lower, LOW),
        ("a fall in known negatives", 0.2, "negative", 0.8 * lower, LOW),
    ]:
        story.scorer(BUSY, 0.5 if has_watch else rate, truth=truth, probe=probe)
        if has_watch:
            story.watch(BUSY, rate, truth=truth, probe=probe)
        for job in ["probe-monitor", WATCH][: 1 + has_watch] if limit is not None else ():
            story.gauge("max_positive_rate", limit, probe=probe, job=job)
        if alert:
            fired[written({"probe": probe, "alertname": f"ProbeMonitor{alert}"})] = 1
    warnings = 'last_over_time(ALERTS{alertstate="firing", alertname=~".*AlarmRate.*"}[1h])'
    story.expect(f"count by (probe, alertname) ({warnings})", fired)
    story.play(rules)


@pytest.mark.parametrize("label", ["namespace", "job", "segment"])
def test_a_neighbours_positives_excuse_nothing(timeline, label):
    story = timeline(8)
    for name, limit in [("wide", 0.3), ("narrow", 0.01)]:
        story.scorer(BUSY, 0.04, truth="unknown", **{label: name})
        story.gauge("max_positive_rate", limit, probe="p", **{label: name})
    story.expect(f"count by ({label}) (ALERTS)", {written({label: "narrow"}): 1})
    story.play(only=HIGH)


def test_a_probe_that_goes_blind_warns(timeline, rules):
    story = timeline(80)
    story.scorer(1000, {0: 0.01, 61: 0}, truth="unknown")
    story.expect_firing(at=60)
    story.expect_firing(LOW)
    story.play(rules)


@pytest.mark.parametrize("with_watch", [False, True])
@pytest.mark.parametrize(("stopped", "expected"), [(0.01, []), (0.0002, [LOW])])
def test_responses_that_another_probe_stopped_may_have_alarmed(
    timeline, rules, with_watch, stopped, expected
):
    story = timeline(30)
    story.scorer(10_000, 0.001, truth="unknown")
    story.counter("stopped_total", 10_000 * stopped, probe="p", segment="", truth="unknown")
    if with_watch:
        story.watch(10_000, 0.001, truth="unknown")
    story.expect_ever_fired(*expected)
    story.play(rules, only=LOW)


@pytest.mark.parametrize("rate", [0.013, 0.007])
def test_a_healthy_calibration_off_its_target_is_quiet_at_high_volume(timeline, rules, rate):
    story = timeline(70)
    story.scorer(BUSY, rate)
    story.expect_quiet()
    story.play(rules)


def test_true_rates_exactly_on_their_bounds_are_quiet_at_every_volume(timeline):
    story = timeline(90)
    for records in (1, 10, 100, 10_000):
        for edge, rate in enumerate(bounds("0.01")):
            story.scorer(records, rate, probe=f"{records}-{edge}", restarts=[40], gap=[39])
    story.expect_quiet()
    story.play()


@pytest.mark.parametrize("target", ["0.01", "0.001"])
def test_one_alarm_among_ten_records_is_quiet(timeline, rules, target):
    story = timeline(12)
    # Between the first two scrapes, where `increase` extrapolates the most.
    story.scorer({1: 10, 2: 0}, alarms={1: 1, 2: 0}, target=target)
    story.expect_quiet()
    story.play(rules)


def test_known_positives_are_meant_to_alarm(timeline):
    story = timeline(15)
    story.scorer(1000, 0.01)
    story.scorer(1000, 0.9, truth="positive", instance="b")
    story.expect_quiet()
    story.play()


def test_an_idle_probe_raises_only_its_own_alert_and_no_nan(timeline):
    story = timeline(90)
    story.scorer({0: 1000, 11: 0}, probe="stopped")
    story.scorer(0, probe="never-used")
    story.expect_ever_fired("NoMargins")
    story.expect('count(ALERTS{alertstate="firing"})', {"{}": 2})
    for name in RECORDINGS:
        # A sum with a NaN in it is NaN, the only value that differs from itself.
        story.expect(f"sum_over_time({name}[2h]) != sum_over_time({name}[2h])", {})
    story.play()


def test_a_lower_bound_of_zero_cannot_be_undercut(timeline):
    story = timeline(20)
    band = bounds("0.001", negatives=999)
    assert band[0] == 0
    story.scorer(BUSY, 0, target="0.001", band=band)
    story.expect_quiet()
    story.play()


def test_a_restart_is_quiet(timeline, rules):
    story = timeline(45)
    story.scorer(BUSY, 0.013, restarts=[22], gap=[20, 21])
    story.gauge("up", {0: 1, 20: 0, 22: 1})
    story.expect_quiet()
    story.play(rules)


def test_a_restart_does_not_hide_a_shift(timeline):
    story = timeline(30)
    story.scorer(100, 0.1, restarts=[5, 10, 15, 20, 25])
    story.expect_firing(FPR, HIGH)
    story.play()


@pytest.mark.parametrize("sizes", [(200, 400_000), (400_000, 200)])
def test_a_rolling_reload_to_other_bounds_is_quiet(timeline, rules, sizes):
    # The small calibration's true rates lie far outside the large one's narrow band.
    story = timeline(60)
    old, new = (bounds("0.01", negatives) for negatives in sizes)
    for probe, rate_when_small in [("high", 0.04), ("low", 0.001)]:
        before, after = (rate_when_small if size == 200 else 0.01 for size in sizes)
        for instance, minute in [("a", 20), ("b", 28)]:
            where = {"probe": probe, "instance": instance}
            band = [{0: was, minute: now} for was, now in zip(old, new, strict=True)]
            story.scorer(BUSY, {0: before, minute + 1: after}, band=band, **where)
            story.gauge("calibration_info", 1, calibration_id="old", stop=minute, **where)
            story.gauge("calibration_info", 1, calibration_id="new", start=minute, **where)
    story.expect_quiet()
    story.play(rules)


def test_replacing_a_pod_with_one_on_other_bounds_is_quiet(timeline):
    story = timeline(50)
    story.scorer(BUSY, 0.04, band=bounds("0.01", 200), instance="old", stop=21)
    story.scorer(BUSY, 0.01, band=bounds("0.01", 400_000), instance="new", start=20)
    story.expect_quiet()
    story.play()


@pytest.mark.parametrize("change", [{"start": 40}, {"stop": 10}], ids=["added", "removed"])
def test_a_target_that_a_reload_adds_or_removes_does_not_look_blind(timeline, change):
    story = timeline(60)
    story.scorer(BUSY, 0.01)
    where = {"probe": "p", "segment": "", "target_fpr": "0.1", **change}
    for truth in ("unknown", "negative", "positive"):
        story.counter("alarms_total", BUSY // 10 * (truth == "negative"), truth=truth, **where)
    for name, bound in zip(("lower", "upper"), bounds("0.1"), strict=True):
        story.gauge(f"fpr_{name}_bound", bound, **where)
    story.expect_quiet()
    story.play()


def test_one_busy_and_one_idle_replica_are_counted_together(timeline):
    story = timeline(70)
    story.scorer(BUSY, alarms=BUSY // 100, instance="busy")
    story.scorer({30: 2, 31: 0}, alarms={30: 1, 31: 0}, instance="nearly-idle")
    story.scorer(0, instance="idle")
    story.expect_quiet()
    story.expect("sum(round(1000 * probe_monitor:fpr:ratio1h))", {"{}": 10})
    story.play()


@pytest.mark.parametrize("label", ["cluster", "namespace", "job", "probe", "segment"])
def test_a_busy_neighbour_neither_hides_a_shift_nor_shares_its_alert(timeline, label):
    story = timeline(8)
    story.scorer(BUSY, 0.01, **{label: "healthy"})
    story.scorer(100, 0.56, **{label: "shifted"})
    firing = f'count by ({label}) (ALERTS{{alertstate="firing", severity="critical"}})'
    story.expect(firing, {f'{{{label}="shifted"}}': 1})
    story.play()
