"""The scorer's fast decoder and encoder, held to the pydantic models."""

import json
import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from monitor import Calibration, MarginRecord, VerifiedClaim
from monitor.records.aggregates import Reduction
from monitor.records.batch import Batch, Reject
from monitor.scoring.batch_scorer import BatchScorer
from monitor.scoring.probes import Probe
from tests.support.oracle import Oracle

TARGETS = ["0.1", "0.5"]
CALIBRATION = Calibration.fit(range(-50, 50), aggregate="mean")
SCORER = BatchScorer([Probe.deploy("p", CALIBRATION, TARGETS)])


def score(*values, scorer=SCORER):
    return scorer.score(Batch(values, [f"t:{index}" for index in range(len(values))]))


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-1, 2),
    st.integers(-(2**80), 2**80),
    st.floats(),
    st.text(max_size=5),
    st.sampled_from(["p", "2.5", " 1e3 ", "nan", "1e999", "1_0", "", "x" * 513, 10**400]),
)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)
finite = st.floats(allow_nan=False, allow_infinity=False) | st.integers()
good = st.fixed_dictionaries(
    {"margin": finite | st.lists(finite, min_size=1, max_size=4)},
    optional={
        "id": st.text() | st.integers(),
        "label": st.sampled_from([0, 1, True, False, None, 1.0]),
        "segment": st.text() | finite,
        "conversation_id": anything,
        "timestamp": st.text() | finite,
        "metadata": st.dictionaries(st.text(), anything, max_size=2),
    },
)
keys = st.sampled_from([*MarginRecord.model_fields, "margins", "other"])
other_cases = st.dictionaries(st.sampled_from(["Margin", "Label", "LABEL", "ID"]), anything)
documents = st.builds(dict.__or__, good, st.dictionaries(keys, anything, max_size=1))
encoded = st.builds(
    lambda document, is_ascii: json.dumps(document, ensure_ascii=is_ascii).encode(),
    documents
    | st.dictionaries(keys, anything, max_size=3)
    | st.builds(dict.__or__, documents | st.just({"MARGIN": 1}), other_cases),
    st.booleans(),
)
damaged = st.builds(
    lambda value, at, junk: value[: at % len(value)] + junk + value[at % len(value) + 1 :],
    encoded,
    st.integers(0, 1000),
    st.binary(max_size=2),
)
messages = st.one_of(encoded, encoded, damaged, st.binary())

TRICKY = [
    b'{"margin":1,"other":"\xff"}',
    b'{"margin":1,"other":"\x01"}',
    b'{"margin":1,"other":01}',
    b'{"margin":1,"other":1e999}',
    b'{"margin":1,"other":' + b"9" * 5000 + b"}",
    b'{"margin":1,"margin":2}',
    b'{"m\\u0061rgin":3}',
    b'{"margin":null,"margins":2}',
    b'{"margin":1,"margins":"x"}',
    b'{"margin":-0}',
    b'{"margin":-0.0,"timestamp":-0}',
    b'{"margin":9007199254740993,"metadata":{"n":18446744073709551616}}',
    b'{"margin":1,"metadata":{"n":[' + b"1e15," * 13_000 + b"1]}}",
    b'{"margin":1}{"margin":2}',
    b"null",
    b'{"margin":1,"metadata":{"n":[' + b"1e16," * 11_000 + b"1]}}",
    b'{"margin":1,"metadata":{"a":null,"b":"NaN"},"other":NaN}',
    b'{"margin":1,"metadata":{"n":[' + b"{}," * 300 + b"1]}}",
    b'{"margin":1,"o":' + rb'["]\\","\"]",' * 201 + b"1" + b"]" * 201 + b"}",
    *(b'{"margin":1,"o":' + b"[" * depth + b"]" * depth + b"}" for depth in (180, 199, 201, 900)),
]


def with_tricky_examples(test):
    for value in TRICKY:
        test = example(value)(test)
    return test


@settings(max_examples=200)
@given(messages)
@example(b'{"margin": 0, "Label": null, "LABEL": false}')
@with_tricky_examples
def test_a_message_means_what_the_model_says_it_means(value):
    scored = score(value)
    try:
        record = MarginRecord.model_validate_json(value)
    except ValidationError:
        record = None
    if record is None or record.probe_id not in (None, "p"):
        assert (scored.claims, list(scored.rejects)) == ([], [0])
        return
    [claim] = scored.claims
    margin = json.loads(claim)["margin"] if isinstance(record.margin, list) else record.margin
    expected = VerifiedClaim(
        **record.model_dump(exclude={"id", "probe_id", "margin"}),
        id="t:0" if record.id is None else str(record.id),
        probe_id="p",
        calibration_id=CALIBRATION.calibration_id,
        margin=margin,
        score=CALIBRATION.score([record.margin])[0],
        p_value=CALIBRATION.p_value([record.margin])[0],
        alarms={each: bool(CALIBRATION.alarms([record.margin], each)[0]) for each in TARGETS},
        origin="t:0",
        tokens=len(record.margin) if np.size(record.margin) > 1 else None,
    )
    # Through json, so that key order, the sign of zero and 1 against true all count.
    assert json.dumps(json.loads(claim)) == json.dumps(expected.model_dump())
    assert VerifiedClaim.model_validate_json(claim) == expected
    assert b"\n" not in claim


def moved(value, paths):
    """The same record, with its fields at these paths."""
    document = {}
    for name, field in json.loads(value).items():
        *steps, last = paths.get(name, name).split(".")
        reduce(lambda parent, step: parent.setdefault(step, {}), steps, document)[last] = field
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    "paths",
    [
        {"id": "request.id", "label": "request.review.label", "metadata": "extra"},
        {"id": "a.0", "segment": "a.1", "timestamp": 'a "quoted" name'},
    ],
)
@settings(max_examples=30)
@given(st.lists(documents.map(json.dumps), max_size=4))
def test_a_record_means_the_same_wherever_its_fields_are(paths, values):
    scorer = BatchScorer([Probe.deploy("p", CALIBRATION, TARGETS)], paths)
    foreign = score(*(moved(value, paths) for value in values), scorer=scorer)
    own = score(*map(str.encode, values))
    assert foreign.claims == own.claims
    assert {at: each.reason for at, each in foreign.rejects.items()} == {
        at: each.reason for at, each in own.rejects.items()
    }


def test_a_path_may_lead_into_another_field_a_list_or_nothing():
    paths = {"segment": "metadata.lang", "id": "ids.1", "model": "a.b"}
    scored = score(
        b'{"margin": 1, "metadata": {"lang": "de"}, "ids": [7, 8], "a": {"b": "m"}}',
        b'{"margin": 1, "metadata": null, "ids": [7], "a": null}',
        b'{"margin": 1, "ids": {"1": "x"}, "a": 5}',
        b'{"margin": 1, "metadata": {"lang": [5]}}',
        scorer=BatchScorer([Probe.deploy("p", CALIBRATION, TARGETS)], paths),
    )
    found = [(c["id"], c.get("segment"), c.get("model")) for c in map(json.loads, scored.claims)]
    assert found == [("8", "de", "m"), ("t:1", None, None), ("x", None, None)]
    assert scored.rejects == {3: Reject("malformed", "metadata.lang must be a string or a number")}


def test_a_large_batch_is_scored_as_its_messages_are_alone():
    values = [json.dumps({"margin": [at] * 30_000}).encode() for at in range(20)]
    origins = [f"t:{at}" for at in range(20)]
    whole = SCORER.score(Batch(values, origins))
    assert whole.sources == range(20)
    assert [json.loads(claim)["margin"] for claim in whole.claims] == list(range(20))
    assert whole.tally.by_pattern.sum() == 20

    values[11], refusal = b"{", Reject("too_large", "its claim would not fit")
    scored = SCORER.score(Batch(values, origins, {17: refusal}))
    assert (list(scored.rejects), scored.rejects[17]) == ([11, 17], refusal)
    assert scored.claims == [whole.claims[at] for at in range(20) if at not in (11, 17)]
    assert scored.sources == [at for at in range(20) if at not in (11, 17)]


@settings(max_examples=30)
@given(st.lists(messages | st.none(), max_size=8))
def test_every_input_gives_one_claim_or_one_reject_whatever_its_neighbours(values):
    scored = score(*values)
    assert sorted([*scored.sources, *scored.rejects]) == list(range(len(values)))
    alone = [SCORER.score(Batch([value], [f"t:{at}"])) for at, value in enumerate(values)]
    assert scored.claims == [claim for each in alone for claim in each.claims]
    assert scored.tally.by_pattern.sum() == len(scored.claims)


def test_two_broken_messages_never_make_good_ones():
    assert len(score(b'{"margin": 1},{"margin": 2, "id": "', b'"}').rejects) == 2


@pytest.mark.parametrize(
    ("record", "reason", "detail"),
    [
        ({}, "invalid_margin", "margin is missing"),
        ({"margin": True}, "invalid_margin", "finite number"),
        ({"margin": float("nan")}, "invalid_margin", "finite number"),
        ({"margin": "inf"}, "invalid_margin", "finite number"),
        ({"margins": []}, "invalid_margin", "non-empty"),
        ({"margins": [1, None]}, "invalid_margin", "finite number"),
        ({"margin": 1, "label": 2}, "malformed", "label must be"),
        ({"margin": 1, "id": 1.5}, "malformed", "id must be"),
        ({"margin": 1, "timestamp": float("inf")}, "malformed", "timestamp must be"),
        ({"margin": 1, "metadata": {"a": [float("nan")]}}, "malformed", "metadata must be"),
        ([1], "malformed", "JSON object"),
        ({"margin": 1, "probe_id": "q"}, "unknown_probe", "'q' is unknown; loaded: p"),
        ({"margin": 1, "id": "é" * 513}, "too_large", "512 characters"),
        ({"margin": 1, "metadata": {"a": "x" * 65_529}}, "too_large", "64 KiB"),
        ({"margin": 1, "other": "x" * 2**20}, "too_large", "limit is 1,048,576"),
    ],
)
def test_reasons(record, reason, detail):
    [reject] = score(json.dumps(record).encode()).rejects.values()
    assert reject.reason == reason and detail in reject.detail


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        (b'{"margin": 1, "label": "0"}', {"label": 0}),
        (b'{"margin": 1, "label": " TRUE"}', {"label": 1}),
        (b'{"margin": 1, "label": "1.0"}', {"label": 1}),
        (b'{"margin": 1, "label": ""}', {}),
        (b'{"margin": 1, "Label": 1}', {"label": 1}),
        (b'{"margin": 1, "label": NaN, "LABEL": "false"}', {"label": 0}),
        (b'{"margin": 1, "label": 0, "Label": 1}', {"label": 0}),
        (b'{"margin": 1, "Label": "spam", "ID": [], "Segment": "de"}', {}),
        (b'{"Margin": 1, "ID": "a", "Label": 1}', {"id": "a", "label": 1}),
        (b'{"margin": 1, "id": 100.0, "segment": 0}', {"id": "100", "segment": "0"}),
        (b'{"margin": 1, "segment": 2.0, "model": 3.1}', {"segment": "2", "model": "3.1"}),
        (b'{"margin": 1, "id": NaN, "segment": NaN, "timestamp": NaN, "metadata": NaN}', {}),
        (b'{"margin": 1, "conversation_id": 7}', {"conversation_id": "7"}),
        (b'{"margin": 1, "conversation_id": 7.0}', {"conversation_id": "7"}),
        (b'{"margin": 1, "conversation_id": "c-1"}', {"conversation_id": "c-1"}),
        *(
            (b'{"margin": 1, "conversation_id": %b}' % other, {})
            for other in (b'""', b"true", b"1.5", b"[1]", b"{}", b"NaN", b"1e999")
        ),
        (b'\xef\xbb\xbf{"margin": 1}', {}),
        (rb'{"margin": 1, "x": "\ud83d", "\udc00": 1}', {}),
        (rb'{"margin": 1, "id": "\uD83D\ud83d\ude00 \\ud83d"}', {"id": "\ufffd😀 \\ud83d"}),
        (rb'{"margin": 1, "metadata": {"a": "\ude00"}}', {"metadata": {"a": "\ufffd"}}),
        (b'{"margin": [1]}', {}),
    ],
)
def test_an_ordinary_margin_gets_its_claim(message, fields):
    scorer = BatchScorer([Probe.deploy("p", Calibration.fit(range(50)), TARGETS)])
    found, plain = (score(each, scorer=scorer).claims for each in (message, b'{"margin": 1}'))
    assert list(map(json.loads, found)) == [json.loads(plain[0]) | fields]


@pytest.mark.parametrize(
    "message",
    [
        {"attributes": {"probe.truth.margin": 2.5}},
        {"attributes": {"probe": {"truth": {"margin": 2.5}}, "probe.truth.margin": "x"}},
        {"attributes.probe": {"truth": {"margin": 2.5}}},
        {"attributes": {"probe.truth": {"margin": 2.5}}},
        {"attributes.probe.truth.margin": 2.5, "attributes": 7},
    ],
)
def test_a_key_on_a_path_may_have_dots(message):
    path, value = "attributes.probe.truth.margin", json.dumps(message | {"a.id": "x"}).encode()
    for scorer in (
        BatchScorer([Probe.deploy("p", CALIBRATION, TARGETS)], {"margin": path, "id": "a.id"}),
        BatchScorer([Probe.deploy("p", CALIBRATION, TARGETS, margin_field=path)], {"id": "a.id"}),
    ):
        [claim] = map(json.loads, score(value, scorer=scorer).claims)
        assert (claim["margin"], claim["id"]) == (2.5, "x")


def test_a_margin_alone_names_the_only_plain_probe():
    field = Probe.deploy("field", CALIBRATION, TARGETS, margin_field="scores.1")
    plain = [Probe.deploy(name, CALIBRATION, TARGETS) for name in ("plain", "other")]
    messages = [
        b'{"id": "x", "margin": 3}',
        b'{"margins": [4], "scores": [0, 5]}',
        b'{"margin": null, "scores": [0, 6]}',
        b'{"margin": "x", "scores": [0, 7]}',
    ]

    def outcomes(*probes):
        scored = score(*messages, scorer=BatchScorer(probes))
        claims = [(each["probe_id"], each["margin"]) for each in map(json.loads, scored.claims)]
        return claims, {at: each.probe for at, each in scored.rejects.items()}

    expected = [("plain", 3), ("field", 5), ("plain", 4), ("field", 6)]
    assert outcomes(plain[0], field) == (expected, {3: "plain"})
    assert outcomes(*plain, field) == ([("field", 5), ("field", 6), ("field", 7)], {0: "field"})


@pytest.mark.parametrize(
    ("path", "message", "probes"),
    [
        ("margin", {"margin": 3}, ["field", "plain"]),
        ("margins", {"margins": [1, 2]}, ["field"]),
        ("margin.f", {"margin": {"f": 2}}, ["field"]),
        ("margin.f", {"margin": 2}, ["plain"]),
    ],
)
def test_another_probes_margins_under_that_key_name_nobody(path, message, probes):
    field = Probe.deploy("field", CALIBRATION, TARGETS, margin_field=path)
    scorer = BatchScorer([field, Probe.deploy("plain", Calibration.fit(range(50)), TARGETS)])
    claims = score(json.dumps(message).encode(), scorer=scorer).claims
    assert [json.loads(claim)["probe_id"] for claim in claims] == probes


def test_values_at_the_limits_pass():
    record = {"margin": "2.5", "id": "é" * 512, "metadata": {"a": "x" * 65_528}}
    assert json.loads(score(json.dumps(record).encode()).claims[0])["margin"] == 2.5


def test_a_mixed_batch_equals_brute_force():
    random = np.random.default_rng(7)
    sets = {f"p{n}": random.normal(n, 3, 50 + 40 * n).round(1).tolist() for n in range(5)}
    targets = {name: ["0.5", "0.02", "0.021", "0.2"][n % 3 :] for n, name in enumerate(sets)}
    scorer = BatchScorer([Probe.deploy(n, Calibration.fit(sets[n]), targets[n]) for n in sets])
    oracles = {name: Oracle(sets[name], targets[name], name) for name in sets}
    names = random.choice(["p0", "p1", "p3", "p4"], 2000).tolist()
    records = list(zip(names, random.normal(2, 6, 2000).round(1).tolist(), strict=True))

    scored = score(
        *(json.dumps({"probe_id": n, "margin": m}).encode() for n, m in records), scorer=scorer
    )

    expected = [oracles[name].claim(margin, f"t:{at}") for at, (name, margin) in enumerate(records)]
    assert list(map(json.loads, scored.claims)) == expected


def test_confidence_is_in_the_claim_and_leaves_the_p_value_alone():
    strict = BatchScorer([Probe.deploy("p", CALIBRATION, ["0.1"], "95%")])
    plain, sure = (
        json.loads(score(b'{"margin":41}', scorer=s).claims[0]) for s in (SCORER, strict)
    )
    assert (plain["alarms"]["0.1"], sure["alarms"]["0.1"]) == (True, False)
    assert (sure["confidence"], sure["p_value"]) == (0.95, plain["p_value"])


def test_probes_with_and_without_a_margin_field_share_a_topic():
    field = Probe.deploy("field", CALIBRATION, TARGETS, margin_field="scores.1")
    scorer = BatchScorer([field, Probe.deploy("named", CALIBRATION, TARGETS)])
    scored = score(
        b'{"scores": [0, 1]}',
        b'{"probe_id": "named", "margin": 2}',
        b'{"probe_id": "named", "margin": 3, "scores": [0, 4]}',
        b'{"probe_id": "named", "scores": [0, 5]}',
        scorer=scorer,
    )
    found = [(claim["probe_id"], claim["margin"]) for claim in map(json.loads, scored.claims)]
    assert found == [("field", 1), ("named", 2), ("field", 4), ("named", 3)]
    assert (list(scored.sources), scored.rejects[3].probe) == ([0, 1, 2, 2], "named")


@pytest.mark.parametrize("seed", range(5))
def test_the_mean_of_many_tokens_is_correctly_rounded(seed):
    random = np.random.default_rng(seed)
    normal = random.normal(size=(12, int(random.integers(500, 5000))))
    lists = [
        *normal,
        *normal.round(2),
        *normal.astype(np.float32),
        *(normal * 10.0 ** random.integers(-300, 300, (12, 1))),
        *(normal * 10.0 ** random.integers(-20, 20, normal.shape)),
        [*normal[0], *-normal[0], 1e-40],
        [2.0**53, 1.0, 2.0**-80] + [0.0] * 600,  # Just past halfway between two floats.
        [0.0] * 600,
    ]
    for tokens in ([float(token) for token in each] for each in lists):
        assert Reduction("mean").of(tokens).margin == math.fsum(tokens) / len(tokens)
