"""The drift monitor on records that are alike, with conversation ids and without."""

import uuid
import warnings

import numpy as np
import pytest

from benchmarks.drift import conversations, traffic
from benchmarks.drift.conversations import draw
from benchmarks.drift.detectors import events, ours
from benchmarks.drift.rate_alerts import has_rate_alert
from benchmarks.drift.traffic import INDEPENDENT, INTERLEAVED, RUNS
from monitor import Calibration, DriftMonitor, InputError
from monitor.drift.incidents import IncidentTracker, Trigger, Watched
from monitor.drift.monitor import drift_settings
from monitor.records.batch import NEGATIVE
from tests.support.samples import margins, rows

pytestmark = [
    pytest.mark.filterwarnings("ignore:the records look dependent"),
    pytest.mark.filterwarnings("ignore::monitor.CalibrationWarning"),
]
KINDS = traffic.USUAL | traffic.OTHER


def track(negatives, values, ids=None):
    tracker = IncidentTracker(Watched("probe", "", Calibration.fit(negatives)))
    truths = np.full(len(values), NEGATIVE, np.int8)
    return tracker, tracker.update(values, truths, ids, lambda index: Trigger("probe", index))


def warnings_of(negatives, values, ids=None, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        list(events(negatives, values, ids=ids, **options))
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.slow
def test_with_ids_healthy_traffic_raises_no_alert_and_no_warning(name):
    for seed in range(2):
        negatives, stream = draw(KINDS[name], seed, 110_000)
        tracker, tracked = track(negatives, stream.margins, stream.ids)
        assert (tracked.events, tracker.dependence(), tracker.oversized_id_share()) == (
            [],
            None,
            None,
        )
        assert not has_rate_alert(Calibration.fit(negatives), stream.margins, tracked.admitted)


def test_the_bot_would_raise_both_alerts_without_its_id():
    negatives, stream = draw(traffic.WITH_BOT, 0, 30_000)
    assert any(ours(negatives, stream.margins))
    assert has_rate_alert(Calibration.fit(negatives), stream.margins, np.ones(30_000, bool))


@pytest.mark.parametrize(("label", "most"), [(0, 1500), (None, 3000)])
def test_with_ids_a_shift_is_found_in_time(label, most):
    counts = []
    for seed in range(15):
        negatives, healthy = draw(INTERLEAVED, seed, 70_000)
        stream = healthy.shifted(20_000, 0.5)
        found = next(ours(negatives, stream.margins, label=label, ids=stream.ids))
        counts.append(len(set(stream.ids[20_000:found])))
    assert min(counts) > 0
    assert np.median(counts) <= most


@pytest.mark.parametrize("run_length", [1, 7.5])
def test_distinct_ids_change_nothing(run_length):
    negatives, healthy = draw(INDEPENDENT, 0, 10_000)
    stream = healthy.shifted(2000, 0.5)
    expected = list(events(negatives, stream.margins, run_length=run_length))
    assert len(expected) == 1
    assert (
        list(events(negatives, stream.margins, ids=stream.ids, run_length=run_length)) == expected
    )


def test_a_run_length_does_not_allow_twice_for_what_thinning_did():
    negatives, healthy = draw(RUNS, 0, 120_000)
    stream = healthy.shifted(40_000, 0.5)
    auto, same, longer = (
        next(ours(negatives, stream.margins, ids=stream.ids, run_length=each)) - 40_000
        for each in ("auto", 20, 100)
    )
    assert same == pytest.approx(auto, rel=0.2)
    assert longer > 3 * auto


@pytest.mark.parametrize("kind", [RUNS, INTERLEAVED], ids=["runs", "interleaved"])
@pytest.mark.long
def test_without_ids_most_healthy_streams_are_quiet(kind):
    streams = [draw(kind, seed, 200_000) for seed in range(16)]
    auto, plain = (
        sum(any(ours(negatives, each.margins, run_length=length)) for negatives, each in streams)
        for length in ("auto", 1)
    )
    assert auto <= 1 < 6 <= plain


@pytest.mark.long
def test_the_first_conversations_raise_nothing():
    streams = (draw(RUNS, seed, 1000) for seed in range(200))
    assert not any(any(ours(negatives, stream.margins)) for negatives, stream in streams)


def test_records_without_an_id_among_others_are_allowed_for():
    for seed in range(4):
        negatives, stream = draw(RUNS, seed, 60_000)
        ids = np.where(stream.conversations % 2, stream.ids, None).tolist()
        assert not any(ours(negatives, stream.margins, ids=ids))
        assert any(ours(negatives, stream.margins, ids=ids, run_length=1))


@pytest.mark.parametrize(("before", "shift"), [(2000, 0.5), (2000, -0.5), (0, 0.5), (20_000, 0.3)])
@pytest.mark.long
def test_independent_records_are_not_delayed(before, shift):
    delays = []
    for seed in range(40):
        negatives, healthy = draw(INDEPENDENT, seed, before + 5000)
        values = healthy.shifted(before, shift).margins
        delays.append([next(ours(negatives, values, run_length=n)) - before for n in ("auto", 1)])
    auto, plain = np.median(delays, axis=0)
    assert plain <= auto <= 1.1 * plain


@pytest.mark.parametrize(("kind", "most"), [(INTERLEAVED, 100), (RUNS, 500)], ids=["50", "runs"])
def test_without_ids_blatant_drift_is_quick_and_its_incident_ends(kind, most):
    for seed in range(5):
        negatives, healthy = draw(kind, seed, 120_000)
        values = healthy.shifted(50_000, 2.5).shifted(60_000, -2.5).margins
        started, ended = events(negatives, values)
        assert 50_000 < started.records_seen <= 50_000 + most
        assert (ended.state, ended.records_seen > 60_000) == ("ended", True)


def test_an_incident_does_not_delay_the_next():
    negatives, healthy = draw(INDEPENDENT, 0, 12_000)
    values = healthy.shifted(2000, 3).shifted(5000, -3).shifted(9000, 0.5).margins
    assert list(ours(negatives, values)) == list(ours(negatives, values, run_length=1))
    assert warnings_of(negatives, values) == []


@pytest.mark.parametrize("name", ["negated", "german", "smaller_than", "conjunctions"])
@pytest.mark.parametrize("labelled", [True, False])
def test_each_shifted_sample_in_its_own_order_is_caught(calibration, name, labelled):
    live, shifted = rows("live.csv"), margins(f"shift_{name}.csv")
    labels = [row["label"] for row in live] + [0] * len(shifted) if labelled else None
    monitor = DriftMonitor(calibration, max_positive_rate=0.2)
    with warnings.catch_warnings(action="error"):
        (event,) = monitor.update([row["margin"] for row in live] + shifted, labels)
    assert 0 < event.records_seen - len(live) <= (50 if name == "negated" else 300)


@pytest.mark.parametrize(
    ("kind", "shift", "has_ids", "most"),
    [
        (INDEPENDENT, 5, False, 1),
        (INDEPENDENT, 0.5, False, 25),
        (RUNS, 0.5, False, 400),
        (RUNS, 0.5, True, 25),
    ],
)
@pytest.mark.slow
def test_the_run_up_leads_back_to_the_onset(kind, shift, has_ids, most):
    errors = []
    for seed in range(11):
        negatives, healthy = draw(kind, seed, 50_000)
        stream = healthy.shifted(20_013, shift)
        _, tracked = track(negatives, stream.margins, stream.ids if has_ids else None)
        index, started = tracked.events[0]
        errors.append(abs(started.run_up - tracked.admitted[20_013 : index + 1].sum()))
    assert np.median(errors) <= most


@pytest.mark.parametrize("run_length", ["auto", 3])
@pytest.mark.parametrize("share_with_ids", [0, 0.5, 1])
@pytest.mark.slow
def test_batch_sizes_make_no_difference(share_with_ids, run_length):
    random = np.random.default_rng(0)
    negatives, healthy = draw(traffic.Traffic(traffic.fixed(4), at_a_time=3), 0, 90_000)
    stream = healthy.shifted(20_000, 0.6).shifted(30_000, -0.6).shifted(80_000, -1)
    ids = np.where(stream.conversations % 2 < 2 * share_with_ids, stream.ids, None)
    found = []
    for cuts in ([], np.sort([*random.integers(90_000, size=150), *range(0, 500, 7)])):
        monitor = DriftMonitor(Calibration.fit(negatives), run_length=run_length)
        batches = zip(np.split(stream.margins, cuts), np.split(ids, cuts), strict=True)
        found.append([event for part, its in batches for event in monitor.update(part, 0, its)])
    assert [event.state for event in found[0]] == ["started", "ended", "started"]
    assert found[0] == found[1]


def test_a_resumed_incident_lasts_as_long_as_the_drift():
    negatives, healthy = draw(RUNS, 0, 160_000)
    values = healthy.shifted(30_000, 1).shifted(80_000, -1).margins
    ((_, started),) = track(negatives, values[:50_000])[1].events
    successor, _ = track(negatives, values[:0])
    successor.resume(started)
    truths = np.full(110_000, NEGATIVE, np.int8)
    tracked = successor.update(values[50_000:], truths, None, lambda index: Trigger("probe", index))
    ((index, ended),) = tracked.events
    assert (ended.event.incident_id, index > 30_000) == (started.event.incident_id, True)


@pytest.mark.parametrize("kind", [RUNS, INTERLEAVED], ids=["runs", "interleaved"])
def test_dependent_records_give_one_warning_that_points_to_ids(kind):
    negatives, stream = draw(kind, 0, 100_000)
    (message,) = warnings_of(negatives, stream.margins)
    assert "pass conversation_ids" in message
    assert warnings_of(negatives, stream.margins, run_length=20) == []
    assert warnings_of(negatives, stream.margins, stream.ids) == []


def test_the_estimate_is_near_the_truth():
    negatives, stream = draw(RUNS, 0, 70_000)
    assert track(negatives, stream.margins)[0].dependence() == pytest.approx(1 + 19 / 2, rel=0.2)


def test_one_id_for_everything_gives_one_warning(normal_calibration):
    monitor = DriftMonitor(normal_calibration)
    with pytest.warns(UserWarning, match="nothing larger") as caught:
        assert [monitor.update(np.full(5000, 9.0), 0, "tenant") for _ in range(2)] == [[], []]
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    "form",
    [
        lambda numbers: numbers,
        lambda numbers: numbers.astype(str),
        lambda numbers: numbers.astype(float),
        lambda numbers: tuple(numbers.astype(np.uint16)),
        lambda numbers: [each if each % 2 else str(each) for each in numbers.tolist()],
    ],
    ids=["integers", "strings", "floats", "scalars", "mixed"],
)
def test_an_id_is_the_same_in_every_form(normal_calibration, form):
    numbers, values = np.arange(2000) // 10, np.full(2000, 9.0)
    (expected,) = DriftMonitor(normal_calibration).update(values, 0, list(map(str, numbers)))
    assert expected.records_seen > 100
    assert DriftMonitor(normal_calibration).update(values, 0, form(numbers)) == [expected]


@pytest.mark.parametrize("none", [None, np.nan, "", [None] * 25, np.full(25, np.nan)])
def test_the_ways_to_give_no_id(normal_calibration, none):
    assert len(DriftMonitor(normal_calibration).update([9] * 25, 0, none)) == 1


@pytest.mark.parametrize("one", ["x" * 25, 0, np.int64(7), np.array("chat"), uuid.UUID(int=1)])
def test_one_id_serves_a_whole_batch(normal_calibration, one):
    assert DriftMonitor(normal_calibration).update([9] * 25, 0, one) == []


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a"], "each of the 2; there are 1"),
        ([1, 0.5], "float"),
        ([[1], [2]], "list"),
        (True, "bool"),
    ],
)
def test_bad_ids_are_refused_and_nothing_is_read(normal_calibration, ids, message):
    monitor = DriftMonitor(normal_calibration)
    with pytest.raises(InputError, match=f"conversation_ids must .*{message}"):
        monitor.update([0.0, 1.0], 0, ids)
    assert monitor.update([9] * 25, 0)[0].records_seen == 25


def test_run_length_is_auto_or_a_number():
    assert [drift_settings(0, each, 1).run_length for each in ("auto", "20", 1)] == ["auto", 20, 1]
    for bad in ("often", "0.5", "inf", float("nan")):
        with pytest.raises(
            InputError, match=r"^run_length: must be auto, or a number that is 1 or"
        ):
            drift_settings(0, bad, 1)


@pytest.mark.long
def test_the_benchmark_reports_a_missed_target(monkeypatch, capsys):
    monkeypatch.setattr(conversations, "MOST_CONVERSATIONS", (1, np.inf))
    monkeypatch.setattr(conversations, "OTHER", {})
    report = conversations.Conversations(stream_count=1, length=20_000)
    report.run()
    assert "| and a bot of 5,000 requests | 0 / 0 | 0 / 0 | 1 / 1 |" in capsys.readouterr().out
    assert len(report.misses) == len(traffic.USUAL)
    assert all("conversations until a shift is found" in miss for miss in report.misses)
