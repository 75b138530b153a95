"""What `watch` does with claims, reloads and its journal, with no broker."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from monitor import Calibration, DriftEvent
from tests.support import release
from tests.support.watch_job import Watching, deployment, series, told


@pytest.fixture
def journal(normal_calibration, make_claims):
    """Of one open incident."""
    job = Watching(normal_calibration)
    job.read(make_claims(100, 9))
    assert told(job) == [("started",)]
    return job.outbox


def test_probes_are_judged_apart_and_events_keep_their_order(normal_calibration, make_claims):
    job = Watching(normal_calibration, ["a", "b", "c"])
    healthy, shifted = make_claims(500, probe_id="b"), make_claims(500, 9, probe_id="c")
    mixed = [claim for pair in zip(healthy, shifted, strict=True) for claim in pair]
    job.read([*mixed, b"junk", *make_claims(25, -9, probe_id="a")])
    found = told(job, "probe_id", "direction", "records_seen")
    assert found == [("c", "high", 50), ("a", "low", 1025)]


def test_segments_that_share_a_calibration_are_judged_together(
    calibration, normal_calibration, make_claims
):
    job = Watching(calibration, segments=dict.fromkeys(["de", "fr"], normal_calibration))
    claims = [json.loads(claim) for claim in make_claims(2000)]
    halves = [each | {"segment": "de" if each["margin"] > 0 else "fr"} for each in claims]
    job.read([json.dumps(each).encode() for each in halves] + make_claims(50, 9, segment="fr"))
    assert told(job, "segment", "records_seen") == [("de", 2025)]


def test_a_reload_keeps_evidence_and_incidents(normal_calibration, make_claims):
    job = Watching(normal_calibration)
    job.read(make_claims(20, 9))
    job.deploy(deployment(normal_calibration, ["truthfulness", "new"]))
    job.read(make_claims(5, 9))
    job.deploy(deployment(normal_calibration, tolerance=2))
    job.read(make_claims(500, 9))
    assert told(job) == [("started",)]
    job.read(make_claims(2200))
    started, ended = told(job, "incident_id")
    assert started == ended


def test_an_incident_of_a_probe_or_calibration_that_is_gone_is_ended(
    journal, calibration, normal_calibration
):
    ended = [("ended", json.loads(journal[0].value)["incident_id"], None)]
    for job in (
        Watching(calibration, journal=journal),
        Watching(calibration, "x", journal=journal),
    ):
        assert told(job, "state", "incident_id", "origin") == ended
        assert told(Watching(normal_calibration, journal=job.outbox + journal)) == []


def test_another_deployments_incident_is_left_alone(journal, calibration, normal_calibration):
    assert told(Watching(calibration, group="staging", journal=journal)) == []
    unmarked = [replace(entry, headers={}) for entry in journal]
    assert told(Watching(normal_calibration, ["other"], journal=unmarked)) == []


def test_an_event_without_headers_is_restored(journal, normal_calibration, make_claims):
    job = Watching(normal_calibration, journal=[replace(journal[0], headers={})])
    job.read(make_claims(500, 9) + make_claims(2200))
    assert told(job) == [("ended",)]


@pytest.mark.slow
def test_restarts_do_not_make_a_faint_incident_flap(make_claims):
    calibration = Calibration.fit(np.random.default_rng(4).normal(size=4000))
    claims, journal = make_claims(80_000, 0.17, calibration), []
    for first in range(0, len(claims), 20_000):
        job = Watching(calibration, journal=journal)
        job.read(claims[first : first + 20_000])
        journal += job.outbox
    assert [json.loads(entry.value)["state"] for entry in journal] == ["started"]


def test_an_event_stays_small_whatever_its_claim_holds(normal_calibration, make_claims):
    job = Watching(normal_calibration)
    job.read(make_claims(25, 9, timestamp="x" * 500_000))
    assert len(job.outbox[0].value) < 1000
    job = Watching(normal_calibration, slices=["metadata.tenant"])
    widest = dict.fromkeys(["origin", "timestamp"], "\0" * 4200)
    claims = make_claims(2000, metadata={"tenant": "usual"})
    for number in range(25):
        text = "\0" * 4190 + str(number)
        claims += make_claims(1, 9, id=text, metadata={"tenant": "x" * 60_000}, **widest)
    job.read(claims)
    event = DriftEvent.model_validate_json(job.outbox[0].value)
    assert (len(event.suspect.value), len(event.examples)) == (100, 5)
    assert len(job.outbox[0].value) < 250_000


def tenants(make_claims, healthy=2000, drifted=100):
    """After a healthy stretch, every other claim is of acme, and far off."""
    claims = []
    for number in range(healthy + drifted):
        tenant = "acme" if number % 2 else "other"
        mean = 9 if tenant == "acme" and number >= healthy else 0
        claims += make_claims(1, mean, metadata={"tenant": tenant})
    return claims


def test_a_start_is_explained_in_its_event_and_its_log_line(
    normal_calibration, make_claims, caplog
):
    job = Watching(normal_calibration, slices=["metadata.tenant"])
    job.read(tenants(make_claims, 500) + make_claims(2500))
    started, ended = (DriftEvent.model_validate_json(each.value) for each in job.outbox)
    assert (started.suspect.field, started.suspect.value) == ("metadata.tenant", "acme")
    assert (started.onset, len(started.examples)) == ("margins:0:501", 5)
    assert all(int(name) % 2 and 500 < int(name) < 600 for name in started.examples)
    assert (ended.onset, ended.suspect, ended.examples) == (None, None, ())
    assert caplog.records[0].args["drift"] == started.model_dump()


@pytest.mark.parametrize("field", ["segment", "model"])
def test_segment_and_model_are_sought_unasked(normal_calibration, make_claims, field):
    job = Watching(normal_calibration)
    job.read(make_claims(1000) + make_claims(50, -9, **{field: "new"}))
    ((direction, suspect),) = told(job, "direction", "suspect")
    traffic = {"traffic_before": 0, "traffic_after": 1}
    assert (direction, suspect) == ("low", {"field": field, "value": "new", "share": 1} | traffic)


def test_a_reload_keeps_what_explains_an_incident(normal_calibration, make_claims):
    job = Watching(normal_calibration)
    job.read(make_claims(1000) + make_claims(20, 9, model="new"))
    job.deploy(deployment(normal_calibration, ["truthfulness", "another"], targets=[0.5]))
    job.read(make_claims(5, 9, model="new"))
    ((onset, suspect),) = told(job, "onset", "suspect")
    assert (onset, suspect["value"]) == ("margins:0:1000", "new")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"max_positive_rate": 0.3}),
        ({"max_positive_rate": 0.3}, {}),
        ({"max_positive_rate": 0.01}, {"max_positive_rate": 0.04}),
        ({}, {"direction": "low"}),
    ],
)
@pytest.mark.parametrize("label", [None, 0])
def test_a_reloaded_calibration_is_watched_as_after_a_start(
    normal_calibration, make_claims, old, new, label
):
    old, new = (replace(normal_calibration, **each) for each in (old, new))
    stale, reloaded, fresh = jobs = Watching(old), Watching(old), Watching(new)
    reloaded.deploy(deployment(new))
    claims = make_claims(500, 2, label=label)
    for job in jobs:
        job.read(claims)
    assert reloaded.outbox == fresh.outbox
    assert series(reloaded, "max_positive_rate") == series(fresh, "max_positive_rate") != {}
    assert stale.outbox


def test_an_end_by_a_new_calibration_explains_nothing(journal, calibration):
    assert json.loads(journal[0].value)["examples"]
    job = Watching(calibration, journal=journal)
    assert told(job, "state", "onset", "suspect", "examples") == [("ended", None, None, [])]


def test_events_pass_between_this_version_and_the_release(normal_calibration, make_claims):
    job = Watching(normal_calibration)
    job.read(make_claims(1000) + make_claims(50, 9, model="new"))
    (ours,) = job.outbox
    rewrite = "print(monitor.DriftEvent.model_validate_json(input()).model_dump_json())"
    theirs = subprocess.run(
        [sys.executable, "-c", f"import monitor; {rewrite}"],
        input=ours.value,
        cwd=release.folder(),
        capture_output=True,
        check=True,
    ).stdout
    known = json.loads(ours.value)
    del known["suspect"]["traffic_before"], known["suspect"]["traffic_after"]
    assert json.loads(theirs).items() <= known.items()
    heir = Watching(normal_calibration, journal=[replace(ours, value=theirs)])
    heir.read(make_claims(2500))
    assert told(heir, "state", "incident_id") == [("ended", json.loads(theirs)["incident_id"])]
