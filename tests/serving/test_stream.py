"""`Scorer.stream`, held to `Scorer.claim`, to the daemon, and to exact arithmetic."""

import json
import tracemalloc
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import Calibration, InputError, Publisher, Scorer, VerifiedClaim, verify
from monitor.config import reload
from monitor.daemon.jobs.score import ScoreJob
from monitor.records.batch import Batch
from tests.support.tensors import TENSOR_KINDS
from tests.support.waiting import eventually
from tests.support.watch_job import series

NEGATIVES = np.random.default_rng(0).normal(size=2000).round(2)
AGGREGATES = [("mean", None), ("max", None), ("last", None), *(("peak", it) for it in (1, 3, 16))]
PROBES = {
    f"{aggregate}{window or ''}-{direction}": {
        "aggregate": aggregate,
        "window": window,
        "direction": direction,
    }
    for (aggregate, window), direction in product(AGGREGATES, ("high", "low"))
}


def deploy(folder, probes, **kafka):
    for name, options in probes.items():
        Calibration.fit(NEGATIVES, name, **options).save(folder / f"{name}.json")
    listed = {name: {"calibration": f"{name}.json", "target_fprs": [0.1, 0.01]} for name in probes}
    kafka = {"bootstrap_servers": "127.0.0.1:1"} | kafka
    (folder / "monitor.yaml").write_text(yaml.safe_dump({"kafka": kafka, "probes": listed}))
    return folder / "monitor.yaml"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return deploy(tmp_path_factory.mktemp("stream"), PROBES | {"plain": {}})


@pytest.fixture(scope="module")
def scorer(config):
    return Scorer.from_config(config)


@pytest.fixture(scope="module")
def daemon(config):
    return ScoreJob(reload.ConfigurationFile(config).current)


def claim_from(daemon, record):
    message = record if isinstance(record, bytes) else json.dumps(record).encode()
    result = daemon.process(Batch([message], ["inline"]))
    daemon.count(result.counts)
    return result.rejects.get(0) or json.loads(result.replies["verified-claims"].values[0])


def exact_peak(tokens, window, sign):
    window = min(window, len(tokens))
    sums = [sum(map(Fraction, tokens[at : at + window])) for at in range(len(tokens) - window + 1)]
    means = [float(each) / window for each in sums]
    first = means.index(max(means, key=lambda mean: sign * mean))
    return means[first], [first, first + window]


TOKENS = st.one_of(
    st.lists(each, min_size=1, max_size=60)
    for each in (
        st.floats(-5, 5),
        st.sampled_from([-0.0, 0.0, 0.1, 0.2, 0.3, -0.1, 2.35]),  # Ties, and sums that nearly tie.
        st.floats(allow_nan=False, allow_infinity=False),
        st.floats(-5, 5) | st.sampled_from([1e17, -1e17]),
    )
)


@settings(max_examples=400)
@given(probe=st.sampled_from(list(PROBES)), tokens=TOKENS, cuts=st.lists(st.integers(0, 60)))
def test_however_it_is_cut_it_gives_the_same_bits_and_takes_no_alarm_back(
    scorer, daemon, probe, tokens, cuts
):
    stream, raised = scorer.stream(probe_id=probe), {"0.1": False, "0.01": False}
    options = PROBES[probe]
    width = 1 if options["aggregate"] == "max" else options["window"]
    for start, end in pairwise([0, *sorted(cuts), 60]):
        piece, so_far = tokens[start:end], tokens[:end]
        alarms = stream.add(piece[0] if len(piece) == 1 else piece)
        if width and len(so_far) >= width:
            assert alarms == scorer.claim(so_far, probe_id=probe).alarms
        else:
            assert alarms == {"0.1": False, "0.01": False}
        raised = {target: raised[target] or alarms[target] for target in raised}
        assert alarms == raised

    claim, daemons = stream.claim(), claim_from(daemon, {"probe_id": probe, "margin": tokens})
    assert claim.model_dump_json() == scorer.claim(tokens, probe_id=probe).model_dump_json()
    assert claim.model_dump_json() == VerifiedClaim(**daemons).model_dump_json()
    assert all(claim.alarms[target] for target in raised if raised[target])
    assert daemons.get("tokens") == (len(tokens) if len(tokens) > 1 else None)
    if not width or len(tokens) == 1:
        assert "span" not in daemons
    elif max(map(abs, tokens)) < 1e300:
        sign = 1 if options["direction"] == "high" else -1
        assert (claim.margin, daemons["span"]) == exact_peak(tokens, width, sign)


@pytest.mark.parametrize("bad", [float("nan"), np.float32("inf"), [1.0, -np.inf], True, None, "x"])
def test_a_token_that_is_not_finite_raises_and_is_not_taken(scorer, bad):
    stream = scorer.stream(probe_id="peak3-high")
    stream.add([0.5, 0.25])
    with pytest.raises(InputError, match="invalid_margin"):
        stream.add(bad)
    assert stream.claim() == scorer.claim([0.5, 0.25], probe_id="peak3-high")


@pytest.mark.parametrize("kind", [*TENSOR_KINDS, np.float32, lambda values: list(map(int, values))])
def test_tokens_may_be_of_any_kind(scorer, kind):
    stream = scorer.stream(probe_id="peak3-high", id=7)
    stream.add(kind([1.0, 2.0]))
    stream.add(np.float32(6.0))
    assert stream.claim() == scorer.claim([1, 2, 6], probe_id="peak3-high", id=7)


def test_what_cannot_give_a_claim_says_so(scorer):
    with pytest.raises(InputError, match="needs a calibration made with an aggregate"):
        scorer.stream(probe_id="plain")
    with pytest.raises(InputError, match="unknown_probe"):
        scorer.stream(probe_id="absent")
    with pytest.raises(InputError, match="no token"):
        scorer.stream(probe_id="max-high").claim()


@pytest.mark.parametrize("probe", ["peak16-high", "mean-high"])
def test_its_memory_does_not_grow(scorer, probe):
    stream, tokens = scorer.stream(probe_id=probe), NEGATIVES.tolist() * 5
    tracemalloc.start()
    for token in tokens:
        stream.add(token)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000 and stream.claim().tokens == 10_000


@pytest.fixture
def sent(monkeypatch):
    """What publishers would send."""
    values = []
    monkeypatch.setattr("monitor.serving.outbox.Outbox.put", lambda _, key, it: values.append(it))
    return values


def test_a_claim_keeps_the_verdict_that_was_served_through_a_reload(tmp_path, monkeypatch, sent):
    monkeypatch.setattr(reload, "_STILL_SECONDS", 0)
    path = deploy(tmp_path, {"a": {"aggregate": "peak", "window": 2}, "b": {}})
    scorer, old = Scorer.from_config(path), Calibration.load(tmp_path / "a.json")
    stream = scorer.stream(probe_id="a", id="req-7", conversation_id="c")
    stream.add(0.0)
    new = Calibration.fit(NEGATIVES + 5, "a", aggregate="peak", window=2)
    new.save(tmp_path / "a.json")
    eventually(lambda: scorer.claim(0, probe_id="a").calibration_id == new.calibration_id)
    assert stream.add([4.0, 4.0])["0.01"]

    Publisher.from_config(path).publish([0, 4, 4], served=stream.claim(), stopped=True)
    daemon = ScoreJob(reload.ConfigurationFile(path).current)
    claim = claim_from(daemon, sent[0])

    served = {"calibration_id": old.calibration_id, "alarms": {"0.1": True, "0.01": True}}
    assert claim["served"] == json.loads(sent[0])["served"] == served
    assert (claim["calibration_id"], claim["alarms"]["0.01"]) == (new.calibration_id, False)
    assert (claim["id"], claim["conversation_id"], claim["stopped"]) == ("req-7", "c", True)
    assert (claim["tokens"], claim["span"], verify(new, [claim])) == (3, [1, 3], [])
    counts = series(daemon, "stopped_total", "probe", truth="unknown")
    assert counts == {"a": 1, "b": 0}


def test_a_response_too_long_for_a_message_still_gets_its_claim(config, scorer, daemon, sent):
    tokens = np.random.default_rng(1).normal(size=200_000)
    stream = scorer.stream(probe_id="peak16-high")
    stream.add(tokens)
    Publisher.from_config(config).publish(tokens, served=(served := stream.claim()))
    claim = VerifiedClaim(**claim_from(daemon, sent[0]))
    assert claim.tokens == 200_000 and claim.model_copy(update={"served": None}) == served


@pytest.mark.parametrize("value", ["stop", 1, [True], {"by": "node-7"}])
def test_a_producers_own_fields_of_those_names_are_ignored(daemon, value):
    record = {"probe_id": "plain", "margin": 1}
    own = {"stopped": value, "served": value, "tokens": value, "span": value}
    assert claim_from(daemon, record | own) == claim_from(daemon, record)


@pytest.mark.parametrize("served", [{"alarms": {"1%": True}}, {"alarms": {}}, {}])
def test_a_broken_verdict_is_rejected(daemon, served):
    record = {"probe_id": "plain", "margin": 1, "served": {"calibration_id": "0" * 64} | served}
    assert claim_from(daemon, record).detail.startswith("served must have a calibration_id")


@pytest.mark.parametrize("fields", [{"served": {"0.01": True}}, {"stopped": "yes"}])
def test_a_caller_is_told_of_a_field_that_the_daemon_would_ignore(config, fields):
    with pytest.raises(InputError, match=f"malformed: {next(iter(fields))} must be"):
        Publisher.from_config(config).publish(1.0, **fields)
