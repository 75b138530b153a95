import json

import pytest

from monitor import Calibration, VerifiedClaim
from tests.support.daemon import TARGETS
from tests.support.oracle import Oracle
from tests.support.samples import margins, rows
from tests.support.waiting import eventually


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_the_live_sample_gives_the_brute_force_claims_and_the_known_alarms(
    kafka, new_job, delivery
):
    job, live = new_job(kafka, partitions=3), rows("live.csv")
    daemon = job.start(delivery=delivery).wait_until_ready()
    assert daemon.metric("alarms_total", target_fpr="0.01", truth="negative") == 0
    assert daemon.metric("alarm_rate") is None

    origins = job.send(live)
    claims = job.claims()

    oracle = Oracle(margins("calibration.csv"), TARGETS)
    assert len(claims) == 5000
    assert {claim["origin"]: claim for claim in claims} == {
        origin: oracle.claim(row["margin"], origin, id=row["id"], label=row["label"])
        for origin, row in zip(origins, live, strict=True)
    }
    assert VerifiedClaim.model_validate(claims[0]).model_dump() == claims[0]
    eventually(lambda: daemon.metric("scored_total") == 5000)
    for target, false, true in zip(TARGETS, (397, 27, 2), (663, 301, 115), strict=True):
        assert daemon.metric("alarms_total", target_fpr=target, truth="negative") == false
        assert daemon.metric("alarms_total", target_fpr=target, truth="positive") == true
        assert daemon.metric("alarm_rate", target_fpr=target) == (false + true) / 5000
    assert daemon.metric("claim_latency_seconds_count") == 5000
    assert [sample.value for sample in daemon.samples("consumer_lag_records")] == [0, 0, 0]
    assert [daemon.get(path)[0] for path in ("/-/healthy", "/-/ready", "/")] == [200, 200, 404]
    assert daemon.stop() == 0
    events = [json.loads(line)["event"] for line in daemon.log.splitlines()]
    assert events == [
        "config_loaded",
        "weak_threshold",
        "listening",
        "assigned",
        "ready",
        "stopped",
    ]


def test_a_claim_keeps_key_timestamp_headers_and_partition_number(kafka, new_job):
    job = new_job(kafka, partitions=4, output_partitions=2)
    job.start()
    headers = [("trace", b"abc"), ("empty", None), ("trace", b"\xff")]
    job.send(1, partition=3, key=b"user-7", timestamp=1_700_000_000_123, headers=headers)

    [claim] = kafka.read(job.topics.claims_topic, at_least=1)

    assert (claim.key(), claim.headers(), claim.partition()) == (b"user-7", headers, 1)
    assert claim.timestamp()[1] == 1_700_000_000_123


def test_probes_segments_and_token_lists_share_a_topic(job, start_daemon, tmp_path):
    low = Calibration.fit(range(-100, 0), "other", direction="low", aggregate="max", model="m1")
    low.save(tmp_path / "low.json")
    german = Calibration.fit(range(2000))
    german.save(tmp_path / "de.json")
    config = job.config(probe={"segments": {"de": "de.json"}})
    config["probes"]["refusal"] = {"calibration": "low.json", "target_fprs": ["5%"]}
    daemon = start_daemon(config)
    values = [
        {"probe_id": "truthfulness", "margin": 5, "segment": "fr"},
        {"probe_id": "truthfulness", "margin": 5, "segment": "de"},
        {"probe_id": "refusal", "margins": [3, -99, 0], "model": "m1"},
        {"probe_id": "refusal", "margin": 1, "model": "m2"},
        {"margin": 1},
    ]
    job.send(values, partition=0)

    french, in_german, tokens = job.claims()

    assert french["alarms"]["0.1"] and not in_german["alarms"]["0.1"]
    assert in_german["calibration_id"] == german.calibration_id != french["calibration_id"]
    assert (tokens["probe_id"], tokens["margin"]) == ("refusal", -99)
    assert tokens["alarms"] == {"0.05": True}
    eventually(lambda: daemon.metric("scored_total") == 3)
    assert daemon.metric("scored_total", probe="truthfulness", segment="de") == 1
    assert daemon.metric("scored_total", probe="truthfulness", segment="") == 1
    assert daemon.metric("rejected_total", reason="model_mismatch", probe="refusal") == 1
    assert daemon.metric("rejected_total", reason="unknown_probe", probe="") == 1


def test_a_foreign_message_gives_a_claim_per_probe_or_one_reject(job, start_daemon):
    config = job.config(probe={"margin_field": "scores.truth"}) | {"fields": {"id": "request.id"}}
    config["probes"]["harm"] = config["probes"]["truthfulness"] | {"margin_field": "scores.harm"}
    start_daemon(config)
    good = {"request": {"id": 7}, "scores": {"truth": 1.5, "harm": -2}}
    first, lacking, last = job.send([good, {"scores": {"truth": 1}}, good], partition=0, key=b"k")

    found = [(c["origin"], c["probe_id"], c["id"], c["margin"]) for c in job.claims()]

    assert sorted(found) == [
        (origin, probe, "7", margin)
        for origin in (first, last)
        for probe, margin in (("harm", -2), ("truthfulness", 1.5))
    ]
    assert dict(job.rejects()[lacking].headers())["reject_detail"] == b"scores.harm is missing"


def test_input_in_every_codec(job):
    job.start()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        job.send(500, config={"compression_type": codec, "linger_ms": 50})
    job.assert_exactly_once()


@pytest.mark.parametrize("key", ["margins_topic", "claims_topic", "rejects_topic"])
def test_a_missing_topic_stops_it_at_start_and_is_not_created(job, key):
    daemon = job.start(**{key: f"absent-{key}"})

    assert daemon.process.wait(60) == 2
    assert f"topic 'absent-{key}' (kafka.{key}) does not exist" in daemon.log
    assert f"absent-{key}" not in job.kafka.admin.list_topics(timeout=30).topics


def test_start_from_latest_skips_only_what_came_before_the_first_start(job):
    job.send(10)
    job.origins.clear()
    daemon = job.start(start_from="latest", session_timeout_ms=2000).wait_until_ready()
    daemon.kill()
    job.send(10)

    job.start(start_from="latest", session_timeout_ms=2000)

    job.assert_exactly_once()
