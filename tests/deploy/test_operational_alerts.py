"""The alerts on drift and on the daemons themselves, on promtool."""

import numpy as np
import pytest

WATCH = {"job": "probe-monitor-watch"}
DETECTOR = {"probe": "p", "direction": "high", **WATCH}


@pytest.fixture
def healthy(timeline):
    def with_a_scorer(minutes):
        story = timeline(minutes)
        story.scorer(1000)
        return story

    return with_a_scorer


@pytest.mark.parametrize(
    ("truth", "alert", "severity"),
    [
        ("negative", "DriftInKnownNegatives", "critical"),
        ("unknown", "DriftInUnlabelled", "warning"),
    ],
)
def test_drift_fires_at_once_and_lasts_through_a_restart(healthy, truth, alert, severity):
    story = healthy(30)
    story.gauge("drift_active", {5: 1, 20: 0}, gap=[10, 11], truth=truth, **DETECTOR)
    story.expect_firing(at=4)
    story.expect_firing(alert, at=5)
    story.expect_firing(alert, at=11)
    story.expect("count by (severity) (ALERTS)", {f'{{severity="{severity}"}}': 1}, at=5)
    story.expect_firing()
    story.play()


def test_an_incident_between_two_scrapes_fires(healthy):
    story = healthy(6)
    story.gauge("drift_active", 0, truth="negative", **DETECTOR)
    story.counter("drift_incidents_total", {5: 1, 6: 0}, truth="negative", **DETECTOR)
    story.expect_firing("DriftInKnownNegatives")
    story.play()


def test_an_idle_segment_of_a_busy_probe_is_quiet(healthy):
    story = healthy(25)
    story.scorer(0, segment="rare")
    story.expect_quiet()
    story.play()


def test_a_probe_that_was_removed_is_quiet(healthy):
    story = healthy(30)
    story.scorer({0: 10, 5: 0}, probe="retired", stop=13)
    story.expect_quiet()
    story.play()


def test_nothing_scraped_at_all(timeline):
    story = timeline(6)
    story.gauge("up", 1, job="other")
    story.expect_firing("Absent")
    story.play()


def test_the_only_scorer_dies_and_raises_one_alert(timeline):
    story = timeline(30)
    story.scorer(1000, stop=10)
    story.gauge("up", {0: 1, 10: 0})
    story.expect_ever_fired("Absent")
    story.expect("count by (job) (ALERTS)", {'{job="probe-monitor"}': 1})
    story.play()


def test_one_of_two_installations_vanishes(healthy):
    story = healthy(20)
    story.scorer(1000, job="any-name", namespace="eu", stop=10)
    story.expect_ever_fired("Absent")
    story.expect("count by (namespace) (ALERTS)", {'{namespace="eu"}': 1})
    story.play()


@pytest.mark.parametrize(
    ("job", "alerts"),
    [
        ("eu-probe-monitor-scorer", ["Absent"]),
        ("probe-monitor-eu-watch", ["WatchAbsent"]),
        ("probe-monitor-kafka", []),
    ],
)
def test_a_daemon_that_never_came_up(healthy, job, alerts):
    story = healthy(12)
    story.gauge("up", 0, job=job)
    story.expect_ever_fired(*alerts)
    story.play()


def test_losing_one_of_two_replicas_is_quiet(healthy):
    story = healthy(20)
    story.gauge("up", 1)
    story.scorer(1000, instance="b", stop=5)
    story.gauge("up", {0: 1, 5: 0}, instance="b")
    story.expect_quiet()
    story.play()


def test_the_drift_monitor_dies(healthy):
    story = healthy(20)
    story.gauge("drift_active", 0, truth="negative", stop=5, **DETECTOR)
    story.expect_ever_fired("WatchAbsent")
    story.play()


@pytest.mark.parametrize(
    ("records", "commits", "alerts"),
    [(1000, {0: 60, 3: 0}, ["WatchStalled"]), (1000, 60, []), (0, 0, ["NoMargins"])],
    ids=["stalled", "working", "nothing to read"],
)
def test_the_drift_monitor_runs_but_does_not_read(timeline, records, commits, alerts):
    story = timeline(25)
    story.scorer(records)
    story.counter("last_commit_timestamp_seconds", 60)
    story.gauge("drift_active", 0, truth="negative", **DETECTOR)
    story.counter("last_commit_timestamp_seconds", commits, **WATCH)
    story.expect_ever_fired(*alerts)
    story.play()


@pytest.mark.parametrize(("skipped", "alerts"), [(50, ["WatchSkipping"]), ({5: 50, 8: 0}, [])])
def test_skipped_claims_fire_unless_they_pass_with_a_reload(healthy, skipped, alerts):
    story = healthy(25)
    story.counter("drift_skipped_total", skipped, reason="unknown_calibration", **WATCH)
    story.expect_ever_fired(*alerts)
    story.play()


MINUTES = np.arange(41)
SAWTOOTH = np.random.default_rng(0).integers(0, 5000, len(MINUTES))


@pytest.mark.parametrize(
    ("lag", "alerts"),
    [
        pytest.param(1000 * MINUTES + SAWTOOTH, ["LagGrowing"], id="growing"),
        pytest.param(5000 + SAWTOOTH, [], id="steady"),
        pytest.param(SAWTOOTH + 50_000 * (MINUTES > 20), [], id="a step up in traffic"),
        pytest.param(10**7 - 1000 * MINUTES, [], id="a backlog that drains"),
        pytest.param(MINUTES, [], id="tiny"),
    ],
)
def test_lag(healthy, lag, alerts):
    story = healthy(40)
    where = {"topic": "probe-margins", "partition": "0"}
    story.gauge("consumer_lag_records", lag, stop=16, **where)
    story.gauge("consumer_lag_records", lag, start=15, instance="next-owner", **where)
    story.expect_ever_fired(*alerts)
    story.play()


@pytest.mark.parametrize("expired", [{3: 700}, 700], ids=["while running", "at start-up"])
def test_expired_records_fire_for_a_while(healthy, expired):
    story = healthy(40)
    story.gauge("expired_records_total", expired, topic="probe-margins")
    story.expect_firing("RecordsExpired", at=5)
    story.expect_firing()
    story.play()


@pytest.mark.parametrize(
    ("records", "rejected", "alerts"),
    [(1000, 10, ["Rejects"]), (10, {3: 1, 4: 0}, []), (1_000_000, 10, [])],
    ids=["one in a hundred", "a stray message", "one in 100,000"],
)
def test_rejects(timeline, records, rejected, alerts):
    story = timeline(15)
    story.scorer(records)
    story.counter("rejected_total", rejected, reason="malformed", probe="")
    story.expect_ever_fired(*alerts)
    story.play()


@pytest.mark.parametrize(("until", "alerts"), [(15, ["ReloadFailed"]), (5, [])])
def test_a_failed_reload_fires_unless_it_is_soon_mended(healthy, until, alerts):
    story = healthy(15)
    story.gauge("config_last_reload_successful", 1)
    story.gauge("config_last_reload_successful", {0: 1, 3: 0, until: 1}, instance="b")
    story.expect_ever_fired(*alerts)
    story.play()


@pytest.mark.parametrize(
    ("elsewhere", "alerts"),
    [({}, ["CalibrationMismatch"]), ({"segment": "de"}, []), ({"namespace": "staging"}, [])],
)
def test_replicas_that_stay_on_different_calibrations(healthy, elsewhere, alerts):
    story = healthy(16)
    story.gauge("calibration_info", 1, probe="p", calibration_id="1")
    story.gauge("calibration_info", 1, probe="p", calibration_id="2", instance="b", **elsewhere)
    story.expect_ever_fired(*alerts)
    story.play()
