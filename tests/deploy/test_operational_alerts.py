"""The alerts on drift and on the daemons themselves, on promtool."""

import numpy as np
import pytest

WATCH = {"job": "probe-monitor-watch"}
DETECTOR = {"probe": "p", "direction": "high", **WATCH}


@pytest.fixture
def healthy(timeline):
    def with_a_scorer(minutes, scrapes=1):
        story = timeline(minutes, scrapes)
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


def test_the_drift_alert_says_where_to_look(healthy):
    story = healthy(1)
    story.gauge("drift_active", 1, truth="negative", **DETECTOR)
    story.expect_notification(
        "DriftInKnownNegatives",
        DETECTOR | {"truth": "negative"},
        "Known negatives of p have drifted high",
        "They no longer look like the calibration, so its guarantee does not hold. For the onset "
        "and example claims, read the latest drift_started line for p in the "
        "log of probe-monitor-watch, or its event in the drift topic.",
    )
    story.play()


def test_the_drift_alert_names_one_suspect_from_its_start_to_its_end(healthy, rules):
    story, detector = healthy(30), DETECTOR | {"truth": "unknown"}
    story.gauge("drift_active", {5: 1, 12: 0, 14: 1, 20: 0}, gap=[8, 9], **detector)
    for value, start, stop in [("acme", 5, 12), ("other", 14, 20)]:
        suspect = {"field": "metadata.tenant", "value": value}
        story.gauge(
            "drift_suspect_info", 1, start=start, stop=stop, gap=[8, 9], **detector, **suspect
        )
    for minute, value in [(5, "acme"), (9, "acme"), (13, "acme"), (14, "other"), (23, "other")]:
        story.expect("count by (value) (ALERTS)", {f'{{value="{value}"}}': 1}, at=minute)
    story.expect_firing()
    story.play(rules, only="DriftInUnlabelled")


def test_ids_that_stay_too_broad_fire_and_a_bot_or_missing_ids_do_not(timeline):
    story = timeline(100)
    for job, too_broad, scored, admitted in [
        ("tenants-as-ids", 1, 1000, 1),
        ("a-bot-in-light-traffic", 1, {0: 10, 1: 5000, 10: 10}, np.arange(101) % 5 == 0),
        ("no-ids", 0, 1000, 1000),
    ]:
        where = {"probe": "p", "job": f"{job}-watch"}
        story.scorer(scored, job=job)
        story.watch(admitted, **where)
        story.gauge("drift_ids_too_broad", too_broad, gap=[20, 21], **where)
        story.gauge("drift_records_dependent", job == "no-ids", **where)
    fired = 'last_over_time(ALERTS{alertstate="firing"}[2h])'
    expected = '{alertname="ProbeMonitorConversationIdsTooBroad", job="tenants-as-ids"}'
    story.expect(f"count by (alertname, job) ({fired})", {expected: 1})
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


@pytest.mark.parametrize(
    ("scorer", "watch"),
    [("probe-monitor", "probe-monitor-watch"), ("eu-scorer", "eu-watch")],
)
def test_an_idle_installation_is_not_stalled_by_a_busy_neighbour(timeline, rules, scorer, watch):
    story = timeline(15)
    story.scorer(0, job=scorer)
    story.scorer(1000, job="us-scorer")
    for job in (watch, "us-watch", "named-otherwise"):
        story.gauge("drift_active", 0, truth="negative", probe="p", job=job)
        story.counter("last_commit_timestamp_seconds", 0, job=job)
    story.expect(
        'count by (job) (ALERTS{alertname="ProbeMonitorWatchStalled"})',
        {'{job="us-watch"}': 1, '{job="named-otherwise"}': 1},
    )
    story.play(rules)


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


PARTITION = {"topic": "probe-margins", "partition": "0"}
# Twenty minutes of scrapes, four to a minute.
SCRAPES = np.arange(81)


@pytest.mark.parametrize("scrapes", [1, 4])
@pytest.mark.parametrize("growth", [0, 100], ids=["constant", "growing"])
def test_a_transaction_that_stays_open_fires_until_it_ends(healthy, rules, growth, scrapes):
    story = healthy(13, scrapes)
    minutes = np.arange(13 * scrapes + 1) / scrapes
    is_open = (minutes >= 3) & (minutes < 12)
    story.gauge("held_back_records", (7 + growth * minutes) * is_open, **PARTITION)
    story.gauge("held_back_records", minutes % 2, **PARTITION | {"partition": "1"})
    story.expect_firing(at=7)
    story.expect_firing("RecordsHeldBack", at=8)
    story.expect("count by (partition) (ALERTS)", {'{partition="0"}': 1}, at=11)
    story.expect_firing(at=12)
    story.play(rules)


@pytest.mark.parametrize(
    "held",
    [
        pytest.param(100 + 250 * (SCRAPES % 4), id="a commit a minute"),
        pytest.param((1 + SCRAPES % 4) * (100 + SCRAPES // 4), id="and rising traffic"),
        pytest.param(1 + SCRAPES % 18, id="a commit in four and a half minutes"),
        pytest.param(SCRAPES % 12 != 5, id="one record in each transaction"),
        pytest.param(SCRAPES > 70, id="the first transaction in a long while"),
    ],
)
def test_long_transactions_that_end_are_quiet(healthy, held):
    story = healthy(20, scrapes=4)
    story.gauge("held_back_records", held, **PARTITION)
    story.expect_quiet()
    story.play()


@pytest.mark.parametrize(
    ("seconds", "alerts"), [(50, []), (15 * SCRAPES, ["RecordsHeldBack"])], ids=["in step", "stuck"]
)
def test_commits_in_step_with_the_scrapes_are_told_from_none(healthy, seconds, alerts):
    story = healthy(20, scrapes=4)
    story.gauge("held_back_records", 100, **PARTITION)
    story.gauge("held_back_seconds", seconds, **PARTITION)
    story.expect_firing(*alerts)
    story.play()


@pytest.mark.parametrize("after", [0, 1 + SCRAPES % 16], ids=["nothing", "another"])
def test_a_transaction_that_ends_during_a_rebalance_is_quiet(healthy, after):
    story = healthy(20, scrapes=4)
    story.gauge("held_back_records", 1 + SCRAPES, stop=16, **PARTITION)
    story.gauge("held_back_records", after, start=17, instance="next-owner", **PARTITION)
    story.expect_quiet()
    story.play()


def test_an_open_transaction_keeps_firing_through_a_rebalance(healthy):
    story = healthy(20, scrapes=4)
    story.gauge("held_back_records", 70, stop=39, **PARTITION)
    story.gauge("held_back_records", {42: 70}, start=41, instance="next-owner", **PARTITION)
    for minute in range(5, 21):
        story.expect_firing("RecordsHeldBack", at=minute)
    story.expect_notification(
        "RecordsHeldBack",
        PARTITION | {"job": "probe-monitor"},
        "An open transaction blocks probe-monitor on partition 0 of probe-margins",
        "70 records wait behind a transaction that has been open for 5 minutes or more. "
        "They do not count as lag.",
    )
    story.play()


@pytest.mark.parametrize("label", ["cluster", "namespace", "job"])
def test_a_healthy_installation_does_not_hide_anothers_open_transaction(healthy, label):
    story = healthy(20, scrapes=4)
    story.gauge("held_back_records", 7, **PARTITION, **{label: "eu"})
    story.gauge("held_back_records", 100 + SCRAPES % 4, **PARTITION, **{label: "us"})
    story.expect(f"count by ({label}) (ALERTS)", {f'{{{label}="eu"}}': 1})
    story.play()


@pytest.mark.parametrize("expired", [{3: 700}, 700], ids=["while running", "at start-up"])
def test_expired_records_fire_for_a_while(healthy, expired):
    story = healthy(40)
    story.gauge("expired_records_total", expired, topic="probe-margins")
    story.expect_firing("RecordsExpired", at=5)
    story.expect_firing()
    story.play()


@pytest.mark.parametrize("dropped", [{3: 1}, 1], ids=["while running", "at start-up"])
def test_one_dropped_margin_fires_for_a_while(timeline, rules, dropped):
    story = timeline(40)
    story.gauge("publisher_dropped_total", dropped)
    story.gauge("publisher_dropped_total", 0, instance="b")
    story.expect_firing("PublisherDropping", at=5)
    story.expect_firing()
    story.play(rules, only="PublisherDropping")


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
