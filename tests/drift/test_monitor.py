"""The drift monitor as a library: what it finds, what it leaves alone, and how incidents end."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import Calibration, DriftEvent, DriftMonitor, InputError
from tests.support.samples import margins, rows

# Independent records, drifting or not, must not pass for dependent ones.
pytestmark = pytest.mark.filterwarnings("error")

SHIFTED_SETS = ["negated", "german", "smaller_than", "conjunctions"]


def normal(seed, size=4000, **options):
    random = np.random.default_rng(seed)
    return random, DriftMonitor(Calibration.fit(random.normal(size=size)), **options)


def states(events):
    return [event.state for event in events]


@pytest.mark.parametrize("suffix", ["", "_bf16"])
def test_the_live_sample_raises_nothing(suffix):
    calibration = Calibration.fit(margins(f"calibration{suffix}.csv"))
    live = rows(f"live{suffix}.csv")
    values, labels = [row["margin"] for row in live], [row["label"] for row in live]
    assert DriftMonitor(calibration).update(values, labels) == []
    assert DriftMonitor(calibration, max_positive_rate=0.2).update(values) == []
    # A fifth of it is positive, which is drift to a monitor that allows for a twentieth.
    assert states(DriftMonitor(calibration).update(values)) == ["started"]


@pytest.mark.parametrize("name", SHIFTED_SETS)
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.slow
def test_each_shifted_sample_is_caught_within_300_records(calibration, name, labelled):
    live = rows("live.csv")
    for seed in range(10):
        monitor = DriftMonitor(calibration, max_positive_rate=0.2)
        labels = [row["label"] for row in live] if labelled else None
        assert monitor.update([row["margin"] for row in live], labels) == []
        shifted = np.random.default_rng(seed).permutation(margins(f"shift_{name}.csv"))
        (event,) = monitor.update(shifted[:300], 0 if labelled else None)
        assert (event.state, event.direction) == ("started", "high")
        assert event.truth == ("negative" if labelled else "unknown")


@pytest.mark.parametrize(
    ("move", "direction", "most"),
    [
        (lambda x, _: x + 0.5, "high", 350),
        (lambda x, _: x - 0.5, "low", 350),
        (lambda x, _: x * 1.5, "high", 350),
        (lambda x, _: x / 1.5, "low", 450),
        (lambda x, random: x + 4 * (random.random(len(x)) < 0.03), "high", 1100),
        (lambda x, _: np.minimum(x, 1.2), "low", 700),
        (lambda x, _: np.zeros(len(x)), "low", 100),
    ],
    ids=["up", "down", "wider", "narrower", "outliers", "clipped", "stuck"],
)
@pytest.mark.long
def test_median_delay_and_direction(move, direction, most):
    delays = []
    for seed in range(60):
        random, monitor = normal(seed)
        assert monitor.update(random.normal(size=2000), 0) == []
        event = monitor.update(move(random.normal(size=6000), random), 0)[0]
        assert event.direction == direction
        if direction == "high":
            assert event.observed_rate > event.band_upper
        else:
            assert event.observed_rate < event.band_lower
        delays.append(event.records_seen - 2000)
    assert np.median(delays) <= most


def test_an_event_gives_the_rate_at_its_level(calibration):
    (event,) = DriftMonitor(calibration).update([50.0] * 100, 0)
    assert (event.level, event.observed_rate, event.records_seen) == (0.001, 1.0, 25)
    assert event.band_lower < 0.001 < event.band_upper
    assert (event.probe_id, event.calibration_id) == ("truthfulness", calibration.calibration_id)
    assert DriftEvent.model_validate_json(event.model_dump_json()) == event


@pytest.mark.long
def test_a_shift_is_one_incident_that_ends_soon_after_it():
    waits = []
    for seed in range(100):
        random, monitor = normal(seed)
        stream = random.normal(size=32_000)
        stream[2000:22_000] += 0.5
        started, ended = monitor.update(stream, 0)
        assert (started.state, ended.state) == ("started", "ended")
        assert (started.incident_id, started.level) == (ended.incident_id, ended.level)
        assert ended.records_seen > 22_000
        assert abs(ended.observed_rate - ended.level) < 0.07
        waits.append(ended.records_seen - 22_000)
    assert np.median(waits) <= 2500


def test_a_faint_shift_does_not_flap():
    for seed in range(20):
        random, monitor = normal(seed)
        assert states(monitor.update(random.normal(0.2, size=100_000), 0)) == ["started"]


def test_a_second_shift_is_a_new_incident():
    random, monitor = normal(0)
    stream = np.concatenate([random.normal(mean, size=5000) for mean in (1, 0, -1, 0)])
    events = monitor.update(stream, 0)
    assert states(events) == ["started", "ended"] * 2
    assert [event.direction for event in events] == ["high", "high", "low", "low"]
    assert events[0].incident_id != events[2].incident_id


@settings(max_examples=8)
@given(st.integers(0, 1000), st.lists(st.integers(0, 24_000), max_size=40), st.integers(1, 700))
def test_batch_sizes_make_no_difference(seed, cuts, step):
    random, whole = normal(seed)
    stream = np.concatenate([random.normal(mean, size=6000) for mean in (0, 1, 0, 0)])
    labels = random.choice([0, 0, np.nan, np.nan, 1], len(stream))
    expected = whole.update(stream, labels)
    assert sorted(states(expected)) == ["ended", "ended", "started", "started"]
    _, pieces = normal(seed)
    cuts = sorted([*cuts, *range(5900, 7000, step)])
    batches = zip(np.split(stream, cuts), np.split(labels, cuts), strict=True)
    assert [event for batch in batches for event in pieces.update(*batch)] == expected


@pytest.mark.parametrize("size", [20, 100, 4000, 100_000])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.normal(size=n),
        lambda random, n: random.standard_cauchy(n),
        lambda random, n: np.round(random.normal(size=n)),
        lambda random, n: np.maximum(random.normal(size=n), 0.5),
        lambda random, n: np.minimum(random.normal(size=n), 1),
    ],
    ids=["normal", "cauchy", "rounded", "floored", "saturated"],
)
@pytest.mark.slow
def test_healthy_streams_are_quiet(draw, size):
    for seed in range(3):
        random = np.random.default_rng(seed)
        monitor = DriftMonitor(Calibration.fit(draw(random, size), accept=["filler"]))
        assert monitor.update(draw(random, 200_000), 0) == []
        assert states(monitor.update(np.full(2000, -1e9), 0)) == ["started"]


def test_true_positives_are_not_drift():
    for seed in range(10):
        random, monitor = normal(seed)
        positive = random.random(200_000) < 0.03
        stream = random.normal(size=len(positive)) + 6 * positive
        assert monitor.update(stream) == []
        assert monitor.update(stream, positive) == []
        assert monitor.update(np.full(5000, 9.0), 1) == []


def test_run_length_quiets_clustered_traffic():
    def clustered(random):
        return (random.normal(size=(5000, 1)) + random.normal(size=(5000, 20))).ravel() / 2**0.5

    random, plain = normal(0, run_length=1)
    with pytest.warns(UserWarning, match="conversation_ids"):
        assert plain.update(clustered(random), 0) != []
    for seed in range(10):
        random, monitor = normal(seed, run_length=20)
        assert monitor.update(clustered(random), 0) == []
        assert states(monitor.update(clustered(random) + 0.5, 0)) == ["started"]


def test_tolerance_passes_a_small_shift_and_not_a_large_one():
    random, monitor = normal(0, tolerance=3)
    assert monitor.update(random.normal(0.25, size=100_000), 0) == []
    assert states(monitor.update(random.normal(1.5, size=1000), 0)) == ["started"]


def test_a_few_retries_of_one_odd_request_raise_nothing(calibration):
    healthy = margins("live.csv", label=0)
    assert DriftMonitor(calibration).update([*healthy[:2000], *[99] * 8, *healthy[2000:]], 0) == []


def test_direction_low_and_per_token_margins():
    random = np.random.default_rng(0)
    calibration = Calibration.fit(random.normal(size=(4000, 5)), aggregate="max", direction="low")
    monitor = DriftMonitor(calibration)
    assert monitor.update(random.normal(size=(3000, 5)), 0) == []
    (event,) = monitor.update(random.normal(-1, size=(300, 5)), 0)
    assert event.direction == "high"


def test_state_does_not_grow():
    random, monitor = normal(0)
    monitor.update(random.normal(size=1010), 0)
    before = len(pickle.dumps(monitor))
    monitor.update(random.normal(size=500_000), 0)
    assert len(pickle.dumps(monitor)) <= before + 16


@pytest.mark.parametrize(
    ("values", "labels", "message"),
    [
        ([0.0, float("nan")], None, "row 2 is nan"),
        ([[0.0, 1.0]], None, "aggregate"),
        ([0.0, 1.0], [0], "one for each of the 2"),
        ([0.0, 1.0], [0, 2], "labels must be"),
        ([0.0, 1.0], "negative", "labels must be"),
    ],
)
def test_bad_input_is_refused_and_not_counted(calibration, values, labels, message):
    monitor = DriftMonitor(calibration)
    with pytest.raises(InputError, match=message):
        monitor.update(values, labels)
    assert monitor.update([50.0] * 25, 0)[0].records_seen == 25


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_positive_rate", 1), ("run_length", 0), ("tolerance", 0.5), ("tolerance", float("nan"))],
)
def test_bad_settings_are_refused_by_name(calibration, name, value):
    with pytest.raises(InputError, match=name):
        DriftMonitor(calibration, **{name: value})


@pytest.mark.parametrize("name", ["run_length", "tolerance"])
def test_enormous_settings_only_silence_it(calibration, name):
    assert DriftMonitor(calibration, **{name: 1e308}).update([50.0] * 1000, 0) == []
