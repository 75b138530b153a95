"""The counters of `watch`, held to the scorer's on the same claims."""

import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from monitor import Calibration
from monitor.daemon.jobs.score import ScoreJob
from monitor.records.batch import Batch
from tests.support.watch_job import Watching, deployment, series, told

TARGETS = [0.01, 0.5, 0.1]
TENANT = ["metadata.tenant"]


class Scoring(ScoreJob):
    def __init__(self, *arguments, **options):
        super().__init__(deployment(*arguments, **options))

    def claims(self, records):
        values = [json.dumps(record).encode() for record in records]
        result = self.process(Batch(values, [f"margins:0:{at}" for at in range(len(values))]))
        self.count(result.counts)
        return list(result.replies["verified-claims"].values)


def records(count, **choices):
    random = np.random.default_rng(count)
    columns = {
        name: [values[at] for at in random.integers(len(values), size=count)]
        for name, values in choices.items()
    }
    margins = random.normal(size=count).tolist()
    return [
        {"margin": margin, **{name: column[at] for name, column in columns.items()}}
        for at, margin in enumerate(margins)
    ]


def of_tenants(make_claims, tenants):
    (claim,) = map(json.loads, make_claims(1, label=1))
    return [json.dumps(claim | {"metadata": {"tenant": each}}).encode() for each in tenants]


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("count", [0, 3000])
def test_with_no_ids_admitted_series_are_the_scorers(confidence, count):
    negatives = np.random.default_rng(5).normal(size=(2, 900))
    default, other = (Calibration.fit(each, direction="low") for each in negatives)
    segments = {"de": other, "fr": other, "en": default}
    setup = {"segments": segments, "targets": TARGETS, "confidence": confidence}
    scorer, job = (kind(default, ["a", "b"], **setup) for kind in (Scoring, Watching))
    choices = {"segment": [*segments, "unlisted", None], "label": [0, 1, None]}
    if count:
        job.read(scorer.claims(records(count, probe_id="ab", **choices)))
    labels = "probe", "segment", "truth"
    assert series(job, "admitted_total", *labels) == series(scorer, "scored_total", *labels)
    alarms = series(job, "admitted_alarms_total", *labels, "target_fpr")
    assert alarms == series(scorer, "alarms_total", *labels, "target_fpr")
    assert len(alarms) == 2 * 4 * 3 * 3


def test_a_claims_own_alarms_count_and_its_margin_speaks_for_a_new_target(normal_calibration):
    scorer = Scoring(normal_calibration, targets=[0.1, 0.01], confidence=0.999)
    traffic, job = records(3000), Watching(normal_calibration, targets=[0.5, 0.1])
    job.read(scorer.claims(traffic))
    margins = [record["margin"] for record in traffic]
    own = series(scorer, "alarms_total", "target_fpr")["0.1"]
    assert own < normal_calibration.alarms(margins, 0.1).sum()
    expected = {"0.1": own, "0.5": normal_calibration.alarms(margins, 0.5).sum()}
    assert series(job, "admitted_alarms_total", "target_fpr") == expected


def test_counters_go_on_across_a_reload_that_changes_targets_and_slices(normal_calibration):
    claims = Scoring(normal_calibration).claims(records(500, model="xy", segment="s"))
    job = Watching(normal_calibration, slices=["model", "segment"])
    job.read(claims)
    alarms = series(job, "slice_alarms_total", "value", field="model")
    late = job.process(Batch(claims, ()))
    job.deploy(deployment(normal_calibration, targets=[0.5, 0.1], slices=["model"], tolerance=2))
    job.count(late.counts)
    assert series(job, "admitted_total") == {(): 1000}
    assert series(job, "slice_scored_total", "field") == {"model": 1000}
    assert series(job, "slice_alarms_total", "value", "target_fpr") == {
        **{(value, "0.1"): 2 * count for value, count in alarms.items()},
        **{(value, "0.5"): 0 for value in "xy"},
    }


def test_only_what_is_committed_shows_and_a_scrape_is_a_snapshot(normal_calibration, make_claims):
    job = Watching(normal_calibration, slices=TENANT)
    job.read(of_tenants(make_claims, "a"))
    before, snapshot = list(job.collect()), job.collect()
    result = job.process(Batch(of_tenants(make_claims, "ab"), ()))
    assert series(job, "slice_scored_total", "value") == {"a": 1}
    job.count(result.counts)
    assert series(job, "slice_scored_total", "value") == {"a": 2, "b": 1}
    assert list(snapshot) == before


def test_slices_count_every_claim_and_apart_those_to_judge(normal_calibration):
    tenants = [{"tenant": "a"}, {"tenant": 7}, {}, None]
    traffic = records(4000, probe_id="pq", metadata=tenants, label=[0, 1, None])
    traffic += [{"margin": 9, "probe_id": "p", "metadata": {"tenant": "bot"}}] * 1000
    traffic[4000:] = [each | {"conversation_id": "one"} for each in traffic[4000:]]
    claims = Scoring(normal_calibration, "pq").claims(traffic)
    job = Watching(normal_calibration, "pq", slices=TENANT)
    job.read(claims)
    expected = {name: Counter() for name in ("scored", "alarms", "admitted", "admitted_alarms")}
    for claim in map(json.loads, claims):
        key = claim["probe_id"], str(claim.get("metadata", {}).get("tenant", ""))
        is_judged, alarms = claim.get("label") != 1, claim["alarms"]["0.1"]
        for name, counts in zip(expected, (1, alarms, is_judged, is_judged & alarms), strict=True):
            expected[name][key] += counts
    for name, counts in expected.items():
        found = series(job, f"slice_{name}_total", "probe", "value", field="metadata.tenant")
        if name.startswith("admitted"):
            assert 0 < found.pop(("p", "bot")) < counts.pop(("p", "bot")) / 50
        assert found == counts


def test_users_text_stays_text_and_apart(normal_calibration, make_claims):
    plain = ['a"b', "a\nb", "a\\nb", "{0}<1>", "ünï", 'x"} 1\nup{a="']
    odd = ["(other)", "\ud800", "\udc00", "?", "x" * 5000 + "a", "x" * 5000 + "b"]
    job = Watching(normal_calibration, slices=TENANT)
    job.read(of_tenants(make_claims, plain + odd))
    found = series(job, "slice_scored_total", "value")
    assert list(found.values()) == [1] * 12
    assert found.keys() > set(plain) and "(other)" not in found
    assert max(map(len, found)) == 100


def test_junk_is_bounded_and_gives_way_to_a_late_busy_value(normal_calibration, make_claims):
    job = Watching(normal_calibration, slices=TENANT)
    job.read(of_tenants(make_claims, range(3000)))
    for first in range(3000, 6000, 100):
        job.read(of_tenants(make_claims, [*range(first, first + 100), *["busy"] * 5]))
    found = series(job, "slice_scored_total", "value")
    assert len(found) == 101
    assert found["busy"] >= 135 and found["(other)"] > 5800


def test_doubts_about_ids_show_in_gauges_and_once_in_the_log(
    normal_calibration, make_claims, caplog
):
    job = Watching(normal_calibration, ["fine", "no ids", "one id"], max_positive_rate=0.2)
    (claim,), random = map(json.loads, make_claims(1)), np.random.default_rng(0)
    for _ in range(3):
        runs = (random.normal(size=150).repeat(20) + random.normal(size=3000)) / 2**0.5
        claims = [claim | {"probe_id": "no ids", "margin": each} for each in runs.tolist()]
        job.read([json.dumps(each).encode() for each in claims])
        job.read(make_claims(1000, probe_id="fine"))
        job.read(make_claims(3000, probe_id="one id", conversation_id="tenant"))
    quiet = {"fine": 0, "no ids": 0, "one id": 0}
    assert series(job, "drift_records_dependent", "probe") == quiet | {"no ids": 1}
    assert series(job, "drift_ids_too_broad", "probe") == quiet | {"one id": 1}
    assert series(job, "max_positive_rate", "probe") == dict.fromkeys(quiet, 0.2)
    lines = [each for each in caplog.records if "advice" in each.args]
    assert sorted((each.msg, each.args["probe_id"]) for each in lines) == [
        ("conversation_ids_too_broad", "one id"),
        ("records_look_dependent", "no ids"),
    ]
    assert all("conversation_id" in each.args["advice"] for each in lines)

    job.restore([], 0)  # It stands by.
    assert series(job, "drift_records_dependent", "probe") == quiet
    assert series(job, "drift_ids_too_broad", "probe") == quiet


def test_probes_with_other_slices_are_explained_and_counted_apart(normal_calibration, make_claims):
    job, setup = Watching(normal_calibration), deployment(normal_calibration, "abc", slices=TENANT)
    probes = setup.settings.probes
    probes["b"] = probes["b"].model_copy(update={"slices": ("model",)})
    job.deploy(setup)
    usual, odd = {"metadata": {"tenant": "t"}, "model": "m"}, {"metadata": {"tenant": "u"}}
    by_probe = [
        make_claims(1000, probe_id=name, **usual) + make_claims(25, 9, probe_id=name, **fields)
        for name, fields in {"a": usual | odd, "b": usual | odd, "c": usual}.items()
    ]
    job.read([claim for claims in zip(*by_probe, strict=True) for claim in claims])
    suspect = {"field": "metadata.tenant", "value": "u", "share": 1}
    suspect |= {"traffic_before": 0, "traffic_after": 1}
    assert told(job, "probe_id", "suspect") == [("a", suspect), ("b", None), ("c", None)]
    counts = {("a", "t"): 1000, ("a", "u"): 25, ("b", "m"): 1025, ("c", "t"): 1025}
    assert series(job, "slice_scored_total", "probe", "value") == counts


def test_nothing_large_in_a_claim_is_kept(normal_calibration, make_claims):
    job = Watching(normal_calibration, slices=[*TENANT, "model"])
    tracemalloc.start()
    try:
        for number in range(40):
            text = f"{number:02}" * 25_000
            job.read(make_claims(1, metadata={"tenant": text}, model=text, conversation_id=text))
        assert tracemalloc.get_traced_memory()[0] < 1_000_000
    finally:
        tracemalloc.stop()
