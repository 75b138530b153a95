"""`monitor.Scorer`, held to the daemon's own scorer."""

import gc
import itertools
import json
import pickle
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import Calibration, InputError, Scorer, VerifiedClaim, verify
from monitor.config import reload
from monitor.daemon.jobs.score import ScoreJob
from monitor.records.batch import Batch
from monitor.serving.messages import message_of
from tests.support.tensors import SCALAR_KINDS, TENSOR_KINDS, LikeTorch, Unreadable
from tests.support.waiting import eventually

NEGATIVES = np.random.default_rng(0).normal(size=2000).round(2)
CALIBRATIONS = {
    "plain": {},
    "max": {"aggregate": "max", "model": "llama-3"},
    "max-de": {"aggregate": "max"},
    "mean": {"aggregate": "mean", "direction": "low"},
    "mean-fr": {"aggregate": "mean", "direction": "low", "model": "llama-4"},
    "last": {"aggregate": "last"},
}
TRUTH = {
    "calibration": "max.json",
    "target_fprs": [0.1, 0.01, 0.001],
    "segments": {"de": "max-de.json", "7": "max.json"},
    "models": {
        "llama-4": {"calibration": "mean.json", "segments": {"fr": "mean-fr.json"}},
        "other": "last.json",
    },
}
HARM = {"calibration": "plain.json", "target_fprs": [0.05], "confidence": 0.9}
DEPLOYMENTS = {
    "one": {"truth": TRUTH},
    "two": {"truth": TRUTH, "harm": HARM},
    "mixed": {"truth": TRUTH, "toxicity": HARM | {"margin_field": "scores.toxicity"}},
}

numbers = st.one_of(
    st.sampled_from([*np.sort(NEGATIVES)[[0, 1800, 1980, 1998, -1]].tolist(), -0.0]),
    st.floats(-5, 5),
    st.floats(),
    st.integers(-(10**20), 10**20),
)
odd = st.sampled_from(
    [True, "", "2.5", "half \ud83d", "x" * 600, 7.0, 10**400, float("nan"), {"a": 1}]
) | st.sampled_from([[], [1, True], [1, "2"], [[1, 2], [3, 4]]])


def mostly(usual):
    return st.integers(0, 11).flatmap(lambda roll: odd if roll == 5 else usual)


records = st.fixed_dictionaries(
    {"margin": mostly(numbers | st.lists(numbers, min_size=1, max_size=4))},
    optional={
        "probe_id": mostly(st.sampled_from(["truth", "truth", "harm", None])),
        "id": mostly(st.text(max_size=5) | st.integers()),
        "label": mostly(st.sampled_from([0, 1, False, "1", None])),
        "segment": mostly(st.sampled_from(["de", "fr", 7])),
        "model": mostly(st.sampled_from(["llama-3", "llama-4", "other", "unknown"])),
        "timestamp": mostly(numbers | st.just("2026-01-01")),
        "metadata": mostly(st.dictionaries(st.text(max_size=2), numbers | odd, max_size=2)),
        "conversation_id": mostly(st.text(max_size=3) | st.integers()),
    },
)


@pytest.fixture(scope="module", params=DEPLOYMENTS)
def both(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    for shift, (name, options) in enumerate(CALIBRATIONS.items()):
        Calibration.fit(NEGATIVES + (shift - 1) / 4, **options).save(folder / f"{name}.json")
    kafka = {"bootstrap_servers": "127.0.0.1:1", "max_message_bytes": 1000}
    path = folder / "monitor.yaml"
    path.write_text(yaml.safe_dump({"kafka": kafka, "probes": DEPLOYMENTS[request.param]}))
    return Scorer.from_config(path), ScoreJob(reload.ConfigurationFile(path).current)


@settings(max_examples=120)
@given(record=records)
def test_the_verdict_is_the_daemons(both, record):
    scorer, daemon = both
    origin = "inline"
    given_fields = {name: value for name, value in record.items() if value is not None}
    message = json.dumps(given_fields, separators=(",", ":")).encode()
    result = daemon.process(Batch([message], [origin]))
    if result.rejects:
        with pytest.raises(InputError) as raised:
            scorer.claim(**record)
        # Beside a `margin_field`, the daemon may blame that probe for a record that names none.
        if daemon.fan_out == 1:
            assert str(raised.value).startswith(f"{result.rejects[0].reason}: ")
    else:
        ((claim,),) = (replies.values for replies in result.replies.values())
        ours = scorer.claim(**record).model_copy(update={"origin": origin})
        assert ours.model_dump_json() == VerifiedClaim.model_validate_json(claim).model_dump_json()


@pytest.fixture
def scorer(write_config, tmp_path):
    Calibration.fit(NEGATIVES, aggregate="mean").save(tmp_path / "normal.json")
    return Scorer.from_config(write_config())


@pytest.mark.parametrize(
    "margin",
    [
        2,
        np.float16(2),
        np.float64(2),
        np.longdouble(2),
        np.array(2.0),
        (1, 3),
        range(1, 4),
        np.array([1, 3], np.float32),
        np.array([[1.0], [3.0]]),
        np.array([[[1.0, 3.0]]]),
        np.ma.array([1, 3, np.nan], mask=[0, 0, 1]),
        list(np.ma.array([1, 3, np.nan], mask=[0, 0, 1])),
        [[1.0, 3.0]],
        [[1.0], [3.0]],
        [np.array([1.0, 3.0])],
        np.array([1, 3], np.longdouble),
        pd.Series([Fraction(1), 3]),
        Fraction(2),
        *(kind(2.0) for kind in SCALAR_KINDS),
        *(kind([[1.0, 3.0]]) for kind in TENSOR_KINDS),
        *(kind(2.0) for kind in TENSOR_KINDS),
        *([kind(1.0), kind(3.0)] for kind in (*TENSOR_KINDS, *SCALAR_KINDS)),
        [LikeTorch(1.0), LikeTorch([3.0]), LikeTorch([[2.0]])],
    ],
    ids=lambda margin: type(margin).__name__,
)
def test_a_margin_may_be_an_array_or_a_tensor(scorer, tmp_path, margin):
    assert scorer.claim(margin).model_copy(update={"tokens": None}) == scorer.claim(2.0)
    calibration = Calibration.load(tmp_path / "normal.json")
    for rows in ([margin] * 2, [margin, [1.0, 2.0, 2.0, 3.0]], [[margin]] * 2):
        assert calibration.score(rows, reduced=True).tolist() == [scorer.claim(2.0).score] * len(
            rows
        )


@pytest.mark.parametrize(
    ("margin", "fields", "cause"),
    [
        (np.zeros((2, 3)), {}, r"invalid_margin: .* shape is \(2, 3\); give one request's"),
        (np.array([1, np.nan]), {}, "invalid_margin: margin must be a finite number"),
        (np.array([True]), {}, "invalid_margin"),
        (np.zeros((0, 3)), {}, "invalid_margin"),
        (np.ma.masked_all(3), {}, "invalid_margin"),
        (1j, {}, "invalid_margin: .* of type complex"),
        ([[1.0, 2.0], [3.0]], {}, "invalid_margin: .* 2 rows of tokens; give one request's"),
        ([1.0, []], {}, "invalid_margin"),
        ([np.float32(1), True], {}, "invalid_margin"),
        (TENSOR_KINDS[0]([True]), {}, "invalid_margin"),
        (b"\xd7m\xf8", {}, "invalid_margin: .* of type bytes"),  # 1234 in base64.
        ([bytearray(b"1")], {}, "invalid_margin: .* of type bytearray"),
        (np.timedelta64(3, "ns"), {}, "invalid_margin: .* of type timedelta64"),
        (Unreadable(), {}, "invalid_margin: .* the device is lost"),
        (1, {"label": Unreadable()}, "malformed: label .* the device is lost"),
        (1, {"id": [10**5000]}, "malformed: a field cannot be written as JSON"),
        (None, {}, "invalid_margin"),
        (object(), {}, "invalid_margin: margin cannot be read: it is of type object"),
        (1, {"metadata": {"a": object()}}, "malformed: metadata cannot be written as JSON"),
        (1, {"metadata": {"a": (np.float32("inf"),)}}, "malformed: metadata must be"),
        (1, {"metadata": {"a": "x" * 70_000}}, "too_large: metadata is over the limit"),
        ([0.25] * 300_000, {}, "too_large: the message is"),
        (1, {"probe_id": "other"}, "unknown_probe: probe_id 'other' is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_an_input_error(scorer, margin, fields, cause):
    with pytest.raises(InputError, match=cause):
        scorer.claim(margin, **fields)


def test_a_misspelt_keyword_is_not_ignored(scorer):
    with pytest.raises(TypeError, match="unexpected keyword argument 'segmnet'"):
        scorer.claim(1.0, segmnet="de")


def test_fields_may_be_numpy_values_and_uuids(scorer, tmp_path):
    request = uuid.uuid4()
    fields = {"label": np.True_, "conversation_id": np.int64(5), "metadata": {"n": np.arange(2)}}
    claim = scorer.claim(1.0, id=request, **fields)
    assert (claim.id, claim.origin) == (str(request), f"inline:{request}")
    assert (claim.label, claim.conversation_id, claim.metadata) == (1, "5", {"n": [0, 1]})
    assert verify(Calibration.load(tmp_path / "normal.json"), [claim]) == []


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("timestamp", pd.Timestamp("2026-01-02 03:04"), "2026-01-02T03:04:00"),
        ("timestamp", np.datetime64("2026-01-02T03:04", "ns"), "2026-01-02T03:04:00.000000000"),
        ("timestamp", pd.NaT, None),
        ("segment", pd.NA, None),
        ("id", b"abc", "abc"),
        ("label", TENSOR_KINDS[0](1), 1),
        ("conversation_id", b"c\xff", "c\\xff"),
        ("conversation_id", object(), None),
        ("metadata", {np.int64(1): {(2, 3): Path("/a")}}, {"1": {"[2, 3]": "/a"}}),
        ("metadata", make_dataclass("Request", ["user"])(b"u"), {"user": "u"}),
        ("metadata", {"tokens": TENSOR_KINDS[0]([1, 2])}, {"tokens": [1, 2]}),
    ],
)
def test_a_field_may_be_any_ordinary_value(scorer, tmp_path, name, value, expected):
    claim = scorer.claim(1.0, **{name: value})
    assert getattr(claim, name) == expected
    daemon = ScoreJob(reload.ConfigurationFile(tmp_path / "monitor.yaml").current)
    result = daemon.process(Batch([message_of(1.0, {name: value})], [claim.origin]))
    (written,) = result.replies["verified-claims"].values
    assert VerifiedClaim.model_validate_json(written) == claim


def test_a_probe_with_a_margin_field_is_scored_by_name(write_config, normal_path):
    probe = {"calibration": "normal.json", "target_fprs": [0.1]}
    probes = {name: probe | {"margin_field": f"scores.{name}"} for name in ("truth", "harm")}
    shared = {"fields": {"id": "header:ce_id"}, "only": {"type": "probe.scored"}}
    scorer = Scorer.from_config(write_config(probes=probes, **shared))
    claim = scorer.claim(3.0, probe_id="harm", id="r")
    assert (claim.probe_id, claim.id, claim.alarms) == ("harm", "r", {"0.1": True})
    with pytest.raises(InputError, match="probe_id is missing"):
        scorer.claim(3.0)


PLACES = [
    {},
    {"margin_field": "margin"},
    {"margin_field": "scores.x"},
    {"margin_field": "scores.x", "margin_required": False},
]


def test_it_asks_for_the_probe_unless_the_daemon_gives_one_claim(write_config, normal_path):
    probe = {"calibration": "normal.json", "target_fprs": [0.1]}
    for places in itertools.chain.from_iterable(
        itertools.combinations_with_replacement(PLACES, count) for count in (2, 3)
    ):
        path = write_config(probes={f"p{at}": probe | each for at, each in enumerate(places)})
        scorer, daemon = Scorer.from_config(path), ScoreJob(reload.ConfigurationFile(path).current)
        result = daemon.process(Batch([message_of(1.0, {})], ["inline"]))
        claims = [] if result.rejects else result.replies["verified-claims"].values
        if len(claims) == 1:
            assert scorer.claim(1.0) == VerifiedClaim.model_validate_json(claims[0]), places
        else:
            with pytest.raises(InputError, match="probe_id is missing"):
                scorer.claim(1.0)


def test_a_pickled_scorer_reads_the_same_files(write_config, normal_path, monkeypatch):
    monkeypatch.chdir(write_config().parent)
    scorer = Scorer.from_config("monitor.yaml")
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(scorer)).claim(2.5) == scorer.claim(2.5)
    normal_path.write_text("half a file")
    assert pickle.loads(pickle.dumps(scorer)).claim(2.5) == scorer.claim(2.5)


@pytest.mark.slow
def test_threads_see_whole_calibrations_and_a_bad_file_keeps_the_last_good_one(
    scorer, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(reload, "_STILL_SECONDS", 0.1)
    monkeypatch.setattr(reload, "_POLL_SECONDS", 0.02)
    path, done = tmp_path / "normal.json", threading.Event()
    old, new = Calibration.load(path), Calibration.fit(NEGATIVES + 1)

    def work(margin):
        claims = set()
        while not done.wait(0.001):
            claims.add(scorer.claim(margin).model_dump_json())
        return [*claims, scorer.claim(margin)]

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, margin) for margin in (0.5, 1.5, 2.5, 3.5)]
        try:
            path.write_text("{")
            eventually(lambda: "reload_failed cause=" in caplog.text)
            assert "normal.json" in caplog.text
            assert scorer.claim(1.0).calibration_id == old.calibration_id
            new.save(path)
            eventually(lambda: scorer.claim(1.0).calibration_id == new.calibration_id)
        finally:
            done.set()
    for *claims, last in (worker.result() for worker in workers):
        assert all(not verify(old, [claim]) or not verify(new, [claim]) for claim in claims)
        assert verify(new, [last]) == []


def test_a_scorer_that_is_let_go_ends_its_thread(write_config, normal_path):
    before = set(threading.enumerate())
    scorer = Scorer.from_config(write_config())
    started = {each for each in threading.enumerate() if each.name == "probe-monitor-reload"}
    (thread,) = started - before
    del scorer
    gc.collect()
    eventually(lambda: not thread.is_alive())


@pytest.mark.slow
def test_a_forked_worker_follows_large_files_with_no_kafka(write_config, tmp_path, run_script):
    """A file over 4 MiB is one that the daemon would load in a spawned process."""
    random = np.random.default_rng(0)
    for name in ("normal", "next"):
        Calibration.fit(random.normal(size=250_000)).save(tmp_path / f"{name}.json")
    assert (tmp_path / "next.json").stat().st_size > 4 * 2**20
    sasl = {"mechanism": "PLAIN", "username": "monitor", "password_file": "absent"}
    script = """
import multiprocessing, os, time
from monitor import Scorer
from monitor.config import reload

reload._STILL_SECONDS, reload._POLL_SECONDS = 0.1, 0.02
print("started", flush=True)
os.chdir(sys.argv[1])
scorer = Scorer.from_config("monitor.yaml")
os.chdir("/")
first = scorer.claim(1.0).calibration_id

def wait_for_the_change():
    while scorer.claim(1.0).calibration_id == first:
        time.sleep(0.05)

worker = multiprocessing.get_context("fork").Process(target=wait_for_the_change, daemon=True)
worker.start()
os.replace(f"{sys.argv[1]}/next.json", f"{sys.argv[1]}/normal.json")
worker.join(120)
wait_for_the_change()
print(worker.exitcode, {"aiokafka", "aiohttp", "prometheus_client"} & set(sys.modules))
"""
    done = run_script(script, write_config({"sasl": sasl, "tls": {"ca_file": "absent"}}).parent)
    assert (done.stdout, done.stderr) == ("started\n0 set()\n", "")
