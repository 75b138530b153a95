import json
import math

import numpy as np
import pytest

from monitor import Calibration, InputError, VerifiedClaim, verify
from monitor.records.batch import Batch
from monitor.scoring.batch_scorer import BatchScorer
from monitor.scoring.probes import Probe
from tests.support.cli import probe_monitor
from tests.support.samples import rows, sample


def scored(calibration, records, confidence=None):
    probe = Probe.deploy("as-deployed", calibration, [0.1, 0.01], confidence)
    values = [json.dumps(record).encode() for record in records]
    claims = (
        BatchScorer([probe]).score(Batch(values, [f"t:0:{n}" for n in range(len(values))])).claims
    )
    assert len(claims) == len(records)
    return claims


@pytest.fixture
def claim(calibration):
    """Alarms at both targets, but only at 0.1 with a confidence of 0.95."""
    return json.loads(scored(calibration, [{"margin": 2.35, "id": "req-7"}])[0])


def fields(calibration, *claims):
    return [difference.field for difference in verify(calibration, claims)]


@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.slow
def test_the_scorers_claims_agree(calibration, confidence):
    at_the_negatives = [{"margin": margin} for margin in [*calibration.negatives, 1e308, -1e308]]
    claims = scored(calibration, rows("live.csv") + at_the_negatives, confidence)
    assert verify(calibration, claims) == []
    assert verify(calibration, map(VerifiedClaim.model_validate_json, claims)) == []


def test_direction_low_tokens_and_model():
    tokens = np.random.default_rng(0).normal(size=(900, 4))
    low = Calibration.fit(tokens[:500], aggregate="max", direction="low", model="m1")
    claims = scored(low, [{"margins": row, "model": "m1"} for row in tokens.tolist()])
    assert verify(low, claims) == []
    assert fields(low, claims[0].replace(b"m1", b"m2")) == ["model"]
    same_id_but_high = Calibration.fit(low.negatives)
    assert "p_value" in fields(same_id_but_high, claims[0])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"margin": -1.0}, ["score", "p_value", "alarms.0.1", "alarms.0.01"]),
        ({"margin": 2.35 + 1e-9}, ["score"]),
        ({"margin": "2.35"}, ["margin"]),
        ({"margin": [2.35]}, ["margin"]),
        ({"margin": math.nan}, ["margin"]),
        ({"margin": 10**400}, ["margin"]),
        ({"score": 0.5}, ["score"]),
        ({"score": 7}, ["score"]),
        ({"p_value": 0.5}, ["p_value"]),
        ({"alarms": {"0.1": True, "0.01": False}}, ["alarms.0.01"]),
        ({"alarms": {"0.1": 1}}, ["alarms.0.1"]),
        ({"alarms": {}}, ["alarms"]),
        ({"alarms": {f"0.5{n}1": True for n in range(33)}}, ["alarms"]),
        ({"alarms": {"0.0001": False}}, ["alarms.0.0001"]),
        ({"alarms": {"10%": True, "x": True}}, ["alarms.10%", "alarms.x"]),
        ({"confidence": 0.95}, ["alarms.0.01"]),
        ({"confidence": 1}, ["confidence"]),
        ({"calibration_id": "0" * 64, "score": 0.1}, ["calibration_id"]),
        ({"calibration_id": "short"}, ["calibration_id"]),
        ({"schema_version": 2}, ["schema_version"]),
        ({"schema_version": True}, ["schema_version"]),
        ({"timestamp": []}, ["timestamp"]),
        ({"schema_version": 1.0, "a_later_field": 1}, []),
    ],
)
def test_each_change_is_named(calibration, claim, change, expected):
    assert fields(calibration, claim | change) == expected
    assert fields(calibration, json.dumps(claim | change)) == expected


def test_each_missing_field_is_named(calibration, claim):
    for name in claim:
        (found,) = verify(calibration, [{key: claim[key] for key in claim if key != name}])
        assert (found.field, found.detail) == (name, "is missing")


def test_only_the_score_may_differ_in_its_last_digit(calibration, claim):
    nudged = {name: math.nextafter(claim[name], 1) for name in ("score", "p_value")}
    assert fields(calibration, claim | nudged) == ["p_value"]


def test_a_repeated_key_is_a_difference_even_if_the_last_is_right(calibration, claim):
    text = json.dumps(claim | {"metadata": {"k": 1}})
    assert fields(calibration, text.replace('{"0.1"', '{"0.1": false, "0.1"')) == ["alarms.0.1"]
    assert fields(calibration, text.replace('"score"', '"score": 0, "score"')) == ["score"]
    assert fields(calibration, text.replace('"k"', '"k": 0, "k"')) == []


@pytest.mark.parametrize("text", [b"", b"{", b"\xff", b"[]", b"3", b"[" * 99_999, b"9" * 9999])
def test_what_is_no_claim_does_not_hide_the_rest(calibration, claim, text):
    found = verify(calibration, [claim] * 5000 + [text, claim | {"score": 0}])
    assert [(each.index, each.id, each.field) for each in found] == [
        (5000, None, ""),
        (5001, "req-7", "score"),
    ]


def test_one_claim_is_not_taken_for_a_list(calibration, claim):
    with pytest.raises(InputError, match="list of claims"):
        verify(calibration, claim)


def test_command_on_a_pipe_from_score(calibration_path):
    claims = probe_monitor("score", calibration_path, sample("live.csv"), "--fpr", 0.01).stdout
    done = probe_monitor("verify", calibration_path, "-", stdin=claims)
    assert (done.returncode, done.stdout) == (0, "")
    assert "checked: 5,000" in done.stderr


def test_command_names_line_claim_and_field(calibration_path, claim, tmp_path):
    tampered = claim | {"id": "a\x1b[2J\nb", "alarms": {"0.01": False}}
    lines = ["\ufeff" + json.dumps(claim), "", json.dumps(tampered), "{oops", "x" * 2**21]
    (tmp_path / "c.jsonl").write_text("\r\n".join(lines))
    done = probe_monitor("verify", calibration_path, "c.jsonl", cwd=tmp_path)
    first, second, third = done.stdout.splitlines()
    assert first == (
        r"c.jsonl:3: claim a\x1b[2J\nb: alarms.0.01 is false, but the calibration gives true"
    )
    assert second.startswith("c.jsonl:4: claim is not valid")
    assert third.startswith("c.jsonl:5: claim cannot be read")
    assert (done.returncode, "with the calibration: 1" in done.stderr) == (1, True)


@pytest.mark.parametrize("stdin", ["", "\n\n", "[]"])
def test_command_refuses_empty_input(calibration_path, stdin):
    done = probe_monitor("verify", calibration_path, "-", stdin=stdin)
    assert (done.returncode, "no claims" in done.stderr) == (2, True)


def test_command_says_that_an_array_was_cut_short(calibration_path, claim, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps([claim, claim])[:-20])
    done = probe_monitor("verify", calibration_path, "c.json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and "cut short" in done.stderr
