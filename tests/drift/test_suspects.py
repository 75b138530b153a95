"""An incident's onset, suspect and examples. benchmarks/drift/suspects.py has more streams."""

import tracemalloc
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.drift.sliced_streams import EVERYTHING, ONE_SLICE, Scenario, Stream, make, shift
from benchmarks.drift.suspects import measure, watch
from monitor import Calibration
from monitor.calibration.calibration import threshold_of
from monitor.drift.explaining.suspects import blame
from monitor.drift.incidents import Watched
from monitor.drift.ring import Ring
from monitor.drift.watcher import ClaimWatcher
from tests.support.samples import margins, rows


@pytest.mark.parametrize("name", ONE_SLICE)
@pytest.mark.slow
def test_the_slice_that_caused_an_incident_is_named(name):
    scenario = ONE_SLICE[name]
    for seed, labelled in enumerate([True, True, scenario.labelled_only]):
        rates = measure(scenario, [seed], labelled)
        assert (rates.start, rates.summary) == ((1, 0), (1, 0))


@pytest.mark.parametrize("name", EVERYTHING)
@pytest.mark.slow
def test_a_shift_of_everything_names_none(name):
    for seed, labelled in enumerate([True, False]):
        rates = measure(EVERYTHING[name], [seed], labelled)
        assert (rates.incidents, rates.start.wrong, rates.summary.wrong) == (1, 0, 0)


def of_the_sample(records):
    values = np.array([record["margin"] for record in records])
    columns = {"source": [record["source"] for record in records]}
    return Stream(np.array(margins("calibration.csv")), values, columns, [None] * len(values), 0)


@pytest.mark.parametrize("name", ["shift_negated.csv", "shift_german.csv"])
def test_a_new_source_in_the_sample(name):
    healthy = [record for record in rows("live.csv") if not record["label"]]
    shifted = [record | {"source": "new"} for record in rows(name)]
    for (event,) in watch(of_the_sample(healthy + shifted), labelled=True):
        assert (event.suspect.field, event.suspect.value) == ("source", "new")
        assert 0 <= int(event.onset) - len(healthy) < 10


def test_of_several_new_sources_the_one_with_most_of_the_change_is_named():
    healthy = [record for record in rows("live.csv") if not record["label"]]
    _, (summary,) = watch(of_the_sample(healthy + rows("shift_negated.csv")), labelled=True)
    assert summary.suspect.value == "neg_cities" and 0.5 < summary.suspect.share < 0.7


@pytest.mark.parametrize("shift", [-3, -0.7, 0.7, 3])
def test_the_samples_sources_differ_but_none_is_blamed_for_a_shift_of_all(shift):
    healthy = [record for record in rows("live.csv") if not record["label"]]
    shifted = [record | {"margin": record["margin"] + shift} for record in healthy[2500:]]
    for (event,) in watch(of_the_sample(healthy[:2500] + shifted), labelled=True):
        assert event.suspect is None


@pytest.mark.parametrize("at_a_time", [1, 2])
def test_where_tenants_come_and_go_the_one_at_the_onset_is_not_blamed(at_a_time):
    random, numbers = np.random.default_rng(0), np.arange(5200)
    values = random.normal(size=5200) + 5 * (numbers >= 5000)
    columns = {"tenant": (numbers // 50 * 2 + numbers % at_a_time).astype(str).tolist()}
    stream = Stream(random.normal(size=4000), values, columns, [None] * 5200, 5000)
    (start,), (summary,) = watch(stream, labelled=True)
    assert (start.onset, start.suspect, summary.suspect) == ("5000", None, None)


def evidence_of(event, stream, end):
    """The records from which its examples are to be drawn."""
    limit = threshold_of(Calibration.fit(stream.negatives), event.level).margin
    since = np.arange(int(event.onset), end)
    if suspect := event.suspect:
        since = since[np.array(stream.columns[suspect.field])[since] == suspect.value]
    return since[(stream.margins[since] > limit) == (event.direction == "high")]


@pytest.mark.parametrize("name", ["10%, +4σ", "20%, −2σ", "+0.5σ", "−0.5σ"])
def test_examples_are_among_the_claims_that_make_the_evidence(name):
    stream = make((ONE_SLICE | EVERYTHING)[name], 0, labelled=True)
    (start,), _ = watch(stream, labelled=True)
    examples, evidence = (
        set(map(int, start.examples)),
        evidence_of(start, stream, start.records_seen),
    )
    assert len(examples) == min(len(evidence), 5) > 0 and examples <= set(evidence)
    assert abs(int(start.onset) - stream.change) < 50


def with_positives(seed, shift, prevalence, length=4000):
    """After 1,000 records with 2% positives, a tenant's negatives shift or its positives grow."""
    random = np.random.default_rng(seed)
    tenants = random.choice(["acme", "other"], length)
    is_changed = (tenants == "acme") & (np.arange(length) >= 1000)
    is_real = random.random(length) < np.where(is_changed, prevalence, 0.02)
    values = random.normal(size=length) + np.where(is_real, 4, shift * is_changed)
    columns = {"tenant": tenants.tolist()}
    return Stream(random.normal(size=4000), values, columns, [None] * length, 1000), is_real


@pytest.mark.parametrize(
    ("shift", "prevalence"), [(1.25, 0.02), (1.25, 0.2), (0, 0.4)], ids=["FPR 14%", "both", "wave"]
)
@pytest.mark.long
def test_examples_are_as_often_real_positives_as_the_evidence_is(shift, prevalence):
    shares = []
    for seed in range(60):
        stream, is_real = with_positives(seed, shift, prevalence)
        (start,), (summary,) = watch(stream, labelled=False)
        for event, end in [(start, start.records_seen), (summary, len(is_real))]:
            examples, evidence = list(map(int, event.examples)), evidence_of(event, stream, end)
            shares.append([is_real[examples].mean(), is_real[evidence].mean()])
    of_examples, of_evidence = np.reshape(shares, (-1, 2, 2)).mean(axis=0).T
    error = np.sqrt(of_evidence * (1 - of_evidence) / (5 * 60))
    assert (abs(of_examples - of_evidence) < 3 * error).all()


@pytest.mark.slow
def test_examples_of_a_long_incident_favour_no_margin_and_no_time():
    ranks = []
    for seed in range(12):
        stream, _ = with_positives(seed, 1.25, 0.02, length=30_000)
        _, (summary,) = watch(stream, labelled=False)
        evidence = evidence_of(summary, stream, len(stream.margins))
        for at in map(int, summary.examples):
            is_lower = stream.margins[evidence] < stream.margins[at]
            ranks.append([is_lower.mean(), (evidence < at).mean()])
    assert len(ranks) == 60
    assert (stats.kstest(ranks, "uniform").pvalue > 0.01).all()


def test_a_second_incident_is_compared_with_healthy_traffic():
    first = make(ONE_SLICE["10%, +4σ"], 0, labelled=True)
    columns = {name: values * 2 for name, values in first.columns.items()}
    both = np.concatenate([first.margins, first.margins])
    stream = replace(first, margins=both, columns=columns, conversation_ids=[None] * len(both))
    for events in watch(stream, labelled=True):
        assert [event.suspect.value for event in events] == ["0", "0"]
        assert abs(int(events[1].onset) - len(first.margins) - first.change) < 50


@pytest.mark.parametrize("name", ["3% of the traffic, +3σ", "20%, +2σ, conversations with ids"])
def test_batches_and_junk_fields_make_no_difference(name):
    stream = make(ONE_SLICE[name], 1, labelled=True)
    expected = watch(stream, labelled=True, batch=len(stream.margins))
    assert expected[0][0].suspect
    stream.columns["request"] = list(map(str, range(len(stream.margins))))
    for batch in (67, 1013):
        assert watch(stream, labelled=True, batch=batch) == expected


@given(st.lists(st.tuples(st.sampled_from(["append", "keep", "drop"]), st.integers(0, 20))))
def test_a_ring_holds_what_a_list_would(steps):
    ring, expected, numbers = Ring(np.zeros(8, int)), [], count()
    for step, size in steps:
        if step == "append":
            added = list(islice(numbers, size))
            ring.append(np.array(added, int))
            expected = (expected + added)[-8:]
        elif step == "keep":
            ring.keep_last(size)
            expected = expected[max(len(expected) - size, 0) :]
        else:
            ring.drop_last(size)
            expected = expected[: max(len(expected) - size, 0)]
        assert (ring.last(99).tolist(), ring.last(3).tolist()) == (expected, expected[-3:])


@pytest.mark.slow
def test_a_detectors_memory_is_small_among_200_probes(normal_calibration, make_claims):
    watcher = ClaimWatcher([Watched("truthfulness", "", normal_calibration)])
    watcher.read(make_claims(2000, segment="usual"))
    others = [Watched(f"probe-{number}", "", normal_calibration) for number in range(199)]
    watcher.follow([*watcher.watched, *others])
    claims = make_claims(10_000, probe_id="probe-0")
    tracemalloc.start()
    watcher.read(claims)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 400_000
    ((_, started),) = watcher.read(make_claims(50, 9, segment="new")).events
    assert started.event.suspect.value == "new"


def test_evidence_that_outlasts_the_least_memory_is_explained_all_the_same(monkeypatch):
    monkeypatch.setattr("monitor.drift.watcher._MOST_MEMORY", 1024)
    stream = make(ONE_SLICE["3% of the traffic, +3σ"], 1, labelled=True)
    (start,), (summary,) = found = watch(stream, labelled=True)
    assert (start.suspect.value, summary.suspect.value) == ("0", "0")
    assert stream.change - 1024 < int(start.onset) < start.records_seen - 1024
    assert set(map(int, start.examples)) <= set(evidence_of(start, stream, start.records_seen))
    assert watch(stream, labelled=True, batch=67) == found


@pytest.mark.parametrize("healthy", [100, 3000])
@pytest.mark.parametrize("after", [1, 0.9])
@pytest.mark.parametrize("cause", [{"culprit_mean": 2}, {"move": shift(2)}], ids=["mix", "shift"])
def test_a_slice_that_has_grown_is_named_with_its_traffic(cause, after, healthy):
    scenario = Scenario("tenant", shares=(1 / 3, after), healthy=healthy, changed=1000, **cause)
    for labelled in (True, False):
        (start,), (summary,) = watch(make(scenario, 0, labelled), labelled)
        for suspect in (start.suspect, summary.suspect):
            assert (suspect.field, suspect.value) == ("tenant", "0")
            traffic = suspect.traffic_before, suspect.traffic_after
            assert traffic == pytest.approx((1 / 3, after), abs=0.15)  # 3σ of 100 records.


def test_with_no_past_a_suspect_has_no_traffic():
    scenario = Scenario("tenant", shift(4), (0.3, 0.3), healthy=0, changed=500)
    _, (summary,) = watch(make(scenario, 0, labelled=True), labelled=True)
    assert (summary.suspect.traffic_before, summary.suspect.traffic_after) == (None, None)


@pytest.mark.parametrize(
    ("own_shift", "others_shift", "is_blamed"), [(1.2, 0, True), (0, 0, False), (4, 1, False)]
)
def test_a_value_is_blamed_only_if_the_rest_is_healthy(
    normal_calibration, own_shift, others_shift, is_blamed
):
    values = np.array(["de"] * 400 + ["en"] * 3600)
    shifted = np.random.default_rng(1).normal(np.where(values == "de", own_shift, others_shift))
    found = blame(normal_calibration, shifted, values.tolist(), 0.05)
    assert (found and found[:2]) == (("de", 400) if is_blamed else None)
    if found:
        alarms = normal_calibration.alarms(shifted, found.level)
        assert found[3:] == (alarms[:400].mean(), alarms[400:].mean())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_any_margins_can_be_explained(seed):
    """Ties, constants and huge values, after any number of healthy records, with any slices."""
    random = np.random.default_rng(seed)
    scale = random.choice([1e-300, 1, 1e300])
    negatives = random.normal(size=random.choice([100, 4000])).round(random.choice([0, 9])) * scale
    parts, values = [], []
    for healthy in random.choice([0, 1, 30, 3000], 3):
        odd = [0, scale, -1.7e308, 1.7e308, *random.choice(negatives, 2)]
        parts += [random.choice(negatives, healthy), random.choice(random.choice(odd, 2), 1000)]
        for part in parts[-2:]:
            values += random.integers(random.choice([1, 2, 10**6]), size=len(part)).tolist()
    columns = {
        "value": list(map(str, values)),
        "run": [str(at // 700) for at in range(len(values))],
    }
    stream = Stream(negatives, np.concatenate(parts), columns, [None] * len(values), 0)
    starts, summaries = watch(stream, labelled=bool(seed % 2), batch=700)
    assert len(starts) == len(summaries) > 0
    for event in starts + summaries:
        assert int(event.onset) < event.records_seen and event.examples
