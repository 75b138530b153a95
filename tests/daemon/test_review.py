"""What `watch` asks of reviewers and makes of their labels, with no broker."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from monitor import Calibration, DriftEvent, Label, VerifiedClaim
from monitor.audit.live import ledger
from monitor.config.reload import Deployment
from monitor.config.settings import Settings
from monitor.daemon.job import Message
from monitor.daemon.jobs.watch import WatchJob
from monitor.records.batch import Batch
from monitor.scoring.probes import Probe
from tests.support.reviews import DAY_MS, Truthful
from tests.support.watch_job import series

PROBE = "truthfulness"
FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"


def deployment(calibration, names=(PROBE,), group="g", own=None, **review):
    probe = {"calibration": "unused", "target_fprs": [0.1, 0.01], "review": review}
    kafka = {"bootstrap_servers": "b:1", "group_id": group}
    settings = Settings.model_validate({"kafka": kafka, "probes": dict.fromkeys(names, probe)})
    probes = (Probe.deploy(name, calibration, [0.1, 0.01], **own or {}) for name in names)
    return Deployment(settings, tuple(probes))


class Reviewed(WatchJob):
    def __init__(self, deployment, published=(), checkpoint=2**40):
        """By default, all the claims that led to those requests are committed."""
        super().__init__(deployment)
        self.published = list(published)
        self.restore([], checkpoint if published else 0)
        self.read_side("review-requests", self.published[::-1], is_at_end=True)
        self.tell([])

    def read(self, traffic, part=slice(None)):
        return self.take(Batch(traffic.claims[part], (), times_ms=traffic.times[part]))

    def take(self, batch):
        result = self.process(batch)
        self.published += [each for topic, each in result.messages if topic == "review-requests"]
        self.count(result.counts)
        return self

    @property
    def requests(self):
        return [json.loads(each.value) for each in self.published]

    def tell(self, labels, time_ms=0, partition=0):
        values = [
            each if isinstance(each, bytes | None) else json.dumps(each).encode() for each in labels
        ]
        messages = [Message(None, each, {}, time_ms, partition) for each in values]
        self.read_side("review-labels", messages, is_at_end=True)

    def value(self, name, **labels):
        return series(self, name, **labels).get(())

    def audit(self):
        return series(self, "audited_fpr", "target_fpr", "bound")

    def claims_audited(self, calibration):
        strata, _ = self._review._ledgers[PROBE].window().strata(calibration.calibration_id)
        return sum(each.claims for each in strata)


@pytest.fixture(scope="module")
def traffic(normal_calibration):
    return Truthful(normal_calibration, 30_000, days=3)


@pytest.fixture
def job(normal_calibration, traffic):
    return Reviewed(deployment(normal_calibration)).read(traffic)


def test_a_request_is_its_claim_and_answers_measure_the_rates(job, traffic):
    claims = {claim["id"]: claim for claim in map(json.loads, traffic.claims)}
    for message, request in zip(job.published, job.requests, strict=True):
        assert request == request | claims[request["id"]] and message.key.decode() == request["id"]
        assert message.timestamp_ms == traffic.times[int(request["id"][2:])]
    assert VerifiedClaim.model_validate(request) and Label.model_validate(request | {"label": 1})
    assert job.value("review_requests_total") == job.value("review_unanswered") == len(job.requests)
    assert 540 < len(job.requests) < 660 and job.audit() == {}
    assert 380 < job.value("review_overdue") == job.value("review_due") < 450

    job.tell(map(traffic.label_for, job.requests))

    traffic.assert_bracketed(job.value)
    assert job.value("review_unanswered") == job.value("review_overdue") == 0
    assert job.value("audited_fpr_floor", target_fpr="0.01") < 0.01
    assert job.value("admitted_total", truth="unknown") == job.value("admitted_total") == 30_000


@pytest.mark.parametrize("cuts", [[1, 2, 50], [10_000], [5000, 15_000, 29_000]])
@pytest.mark.slow
def test_a_restart_changes_no_request_and_no_count(normal_calibration, traffic, job, cuts):
    """If the last batch before it had a request, and so a bookmark."""
    published = []
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        heir = Reviewed(deployment(normal_calibration), published)
        published = heir.read(traffic, slice(start, end)).published
    assert heir.requests == job.requests
    for each in (job, heir):
        each.tell(map(traffic.label_for, job.requests))
    assert heir.audit() == job.audit() != {}
    assert heir.value("review_requests_total") == len(published)


def audit_metrics(job):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for metric in job.collect()
        for sample in metric.samples
        if sample.name.startswith(("probe_monitor_audited", "probe_monitor_review"))
    }


@pytest.mark.parametrize(
    ("probes", "days"), [(1, 2), (1, 0.001), pytest.param(200, 0.001, marks=pytest.mark.long)]
)
def test_a_restart_loses_no_request_or_label_and_moves_no_rate(normal_calibration, probes, days):
    """Each stratum has claims after its last request, and the last batch may give none at all."""
    one, names = Truthful(normal_calibration, 300, days), [f"p{at}" for at in range(probes)]
    batches = [
        Batch(
            [
                it.replace(PROBE.encode(), name.encode())
                for it in one.claims[part]
                for name in names
            ],
            (),
            times_ms=one.times[part].repeat(probes),
        )
        for part in (slice(150), slice(150, 295), slice(295, None))
    ]

    job = Reviewed(setup := deployment(normal_calibration, names, per_day=15))
    for batch in batches:
        job.take(batch)
    labels = [one.label_for(each) | {"probe_id": each["probe_id"]} for each in job.requests][1:]
    job.tell(labels)
    heir = Reviewed(setup, job.published).take(Batch([], ()))
    heir.tell(labels)

    assert audit_metrics(heir) == (before := audit_metrics(job))
    assert heir.published == job.published
    for name in names:
        assert 0 < before["probe_monitor_audited_fpr", name, "", "0.1", "upper"] < 1
    assert sum(before["probe_monitor_review_unanswered", name] for name in names) == 1


@pytest.mark.slow
def test_restarts_amid_live_traffic_lose_too_few_claims_to_show(normal_calibration, traffic):
    """With every answer negative, the FPR is the share of the counted claims that alarm."""
    job = Reviewed(deployment(normal_calibration))
    for start in range(0, 30_000, 20):
        if start % 3000 == 0:
            job = Reviewed(deployment(normal_calibration), job.published)
        job.read(traffic, slice(start, start + 20))
    job.tell({"id": each["id"], "label": 0} for each in job.requests)
    assert 29_500 < job.claims_audited(normal_calibration) < 30_000
    for target in ("0.1", "0.01"):
        alarm_rate = normal_calibration.alarms(traffic.margins, target).mean()
        assert job.audit()[target, "estimate"] == pytest.approx(alarm_rate, rel=0.01)


def test_a_restart_keeps_what_the_floor_allows_for_dependence(normal_calibration, monkeypatch):
    def floor_of(job):
        job.tell(map(shifted.label_for, job.requests))
        return job.value("audited_fpr_floor", target_fpr="0.01")

    setup, shifted = deployment(normal_calibration), Truthful(normal_calibration, 5000, 2, shift=1)
    independent = Reviewed(setup).read(shifted)
    with monkeypatch.context() as patch:
        patch.setattr("monitor.daemon.jobs.drift.DriftPart.dependence_of", lambda *_: 10)
        job = Reviewed(setup).read(shifted)
    assert 0 < floor_of(Reviewed(setup, job.published)) == floor_of(job) < floor_of(independent)


def test_what_earlier_versions_stored_opens_whole_and_is_restored():
    events, requests, labels = (
        (FIXTURES / f"{name}-v1.jsonl").read_bytes().splitlines()
        for name in ("drift-event", "review-request", "label")
    )
    for model, lines in [(DriftEvent, events), (Label, labels)]:
        for line in lines:
            assert model.model_validate_json(line).model_dump().items() >= json.loads(line).items()
    for line in requests:
        request, claim = json.loads(line), VerifiedClaim.model_validate_json(line).model_dump()
        assert request == claim | {name: request[name] for name in ("recorded_at", "review")}

    job, ours = Reviewed(deployment(Calibration.fit(range(1000)), per_day=12)), {"group_id": b"g"}
    job.restore([("drift-events", Message(None, each, ours)) for each in events], 4200)
    job.read_side("review-requests", [Message(None, it, ours) for it in requests], is_at_end=True)
    result = job.process(Batch([b"junk"], ()))
    job.count(result.counts)
    job.tell(labels)

    assert series(job, "drift_active", "truth", direction="high") == {"negative": 1, "unknown": 0}
    assert not result.messages
    assert series(job, "review_requests_total") == {(): 21}
    assert series(job, "review_labels_total", outcome="used") == {(): 19}
    assert series(job, "review_unanswered") == {(): 2}
    # As version 0.2.0 gave them. It also knew the claims after each stratum's last request,
    # which matter with so few requests.
    rates = series(job, "audited_fpr", "target_fpr", bound="estimate")
    assert rates == pytest.approx({"0.1": 0.0907, "0.01": 0.0056}, rel=0.3)


def test_odd_labels_are_counted_and_change_nothing(normal_calibration, traffic, job):
    labels = list(map(traffic.label_for, job.requests))
    job.tell(labels)
    other = Reviewed(deployment(normal_calibration))
    other.tell(labels[:20])  # Early.
    other.read(traffic)
    other.tell([each | {"label": 1 - each["label"]} for each in labels[20:90]], time_ms=9)
    other.tell([each | {"label": str(each["label"]), "probe_id": PROBE} for each in labels[20:]], 3)
    other.tell(labels[90:100], time_ms=4)  # Repeated.
    other.tell(
        [labels[99] | {"label": 1 - labels[99]["label"]}], time_ms=2, partition=1
    )  # Overtaken.
    asked = {each["id"] for each in labels}
    positives = [name for name in np.array(traffic.ids)[traffic.is_positive] if name not in asked]
    other.tell([{"id": name, "label": 1, "sampled": True} for name in positives])
    other.tell([None, b"{", b"[]", {"id": "a"}, {"label": 1}, {"id": "a", "label": "maybe"}])
    other.tell([labels[0] | {"probe_id": "another"}])

    assert other.audit() == job.audit()
    assert series(other, "review_labels_total", "probe", "outcome") == {
        (PROBE, "used"): 70 + len(labels) - 20 + 11,
        (PROBE, "unrequested"): 20 + len(positives),
        (PROBE, "unreadable"): 6,
        ("", "unrequested"): 1,
    }


def test_with_several_probes_a_label_must_name_one(normal_calibration, traffic):
    job = Reviewed(deployment(normal_calibration, [PROBE, "other"])).read(traffic, slice(100))
    label = traffic.label_for(job.requests[0])
    job.tell([label, label | {"probe_id": "other"}, label | {"probe_id": PROBE}])
    counts = series(job, "review_labels_total", "probe", "outcome")
    expected = {("", "unreadable"), ("other", "unrequested"), (PROBE, "used")}
    assert {labels for labels, count in counts.items() if count} == expected


@pytest.mark.parametrize("field", ["segment", "model"])
@pytest.mark.slow
def test_the_floor_forgives_the_traffic_that_has_got_its_own_calibration(normal_calibration, field):
    shifted = Truthful(normal_calibration, 20_000, days=2, shift=1)
    for at, margin in enumerate(shifted.margins):
        name = "guilty" if margin > 1.5 else "innocent"
        shifted.claims[at] = json.dumps(json.loads(shifted.claims[at]) | {field: name}).encode()
    job = Reviewed(deployment(normal_calibration)).read(shifted)
    labels = list(map(shifted.label_for, job.requests))
    job.tell(labels)
    rates, other = job.audit(), Calibration.fit(normal_calibration.negatives + 1)

    for name, is_high in [("innocent", True), ("guilty", False)]:
        own = {f"{field}s": {name: other if field == "segment" else {"": other}}}
        job.deploy(deployment(normal_calibration, own=own))
        heir = Reviewed(deployment(normal_calibration, own=own), job.published)
        heir.tell(labels)
        for each in (job, heir):
            floor = each.value("audited_fpr_floor", target_fpr="0.01")
            assert floor > 0.05 if is_high else floor == 0
            assert each.audit() == rates


def test_a_model_is_audited_on_its_own_claims(normal_calibration):
    traffic = Truthful(normal_calibration, 20_000, days=2)
    traffic.times -= 2 * DAY_MS
    new = Calibration.fit(normal_calibration.negatives + 0.001)
    shifted = Truthful(new, 20_000, days=2, shift=1, seed=1)
    shifted.claims = [each[:-1] + b',"model":"new"}' for each in shifted.claims]
    job = Reviewed(deployment(normal_calibration, own={"models": {"new": {"": new}}}))
    asked = len(job.read(traffic).requests)
    job.read(shifted)
    job.tell(map(traffic.label_for, job.requests[:asked]))
    job.tell(map(shifted.label_for, job.requests[asked:]))
    floors = series(job, "audited_fpr_floor", "model", target_fpr="0.01")
    assert floors[""] < 0.01 and floors["new"] > 0.05


def test_a_new_calibration_is_judged_on_its_own_claims(normal_calibration):
    shifted = Truthful(normal_calibration, 20_000, days=2, shift=1)
    shifted.times -= 2 * DAY_MS
    job = Reviewed(deployment(normal_calibration)).read(shifted)
    job.tell(map(shifted.label_for, job.requests))
    assert job.value("audited_fpr_floor", target_fpr="0.01") > 0.05
    asked, side_topics = len(job.requests), job.side_topics

    fixed = Calibration.fit(normal_calibration.negatives + 1, PROBE)
    job.deploy(deployment(fixed))
    assert job.side_topics is side_topics and job.audit() == {}
    later = Truthful(fixed, 20_000, days=2, shift=1, seed=1)
    job.tell(map(later.label_for, job.read(later).requests[asked:]))

    assert 340 < len(job.requests) - asked < 480
    assert job.value("audited_fpr_floor", target_fpr="0.01") < 0.01
    assert job.value("audited_fpr", target_fpr="0.01", bound="upper") < 0.02


def test_memory_follows_the_budget_and_the_window(normal_calibration, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_EARLY_LABELS", 100)
    traffic = Truthful(normal_calibration, 20_000, days=40)
    job = Reviewed(deployment(normal_calibration, per_day=20, window_days=3))
    for start in range(0, 20_000, 500):
        job.read(traffic, slice(start, start + 500))
        job.tell({"id": name, "label": 0} for name in traffic.ids[start : start + 500])
    kept = job._review._ledgers[PROBE]
    assert len(job.requests) > 700 and len(kept._answers) <= len(kept._latest_request) < 90
    assert len(kept._early._newer) + len(kept._early._older) <= 200
    assert job.claims_audited(normal_calibration) == pytest.approx(1500, rel=0.1)


def test_another_deployments_requests_and_damaged_headers_do_no_harm(
    normal_calibration, job, caplog
):
    junk = [Message(None, value, {"group_id": b"g"}) for value in (None, b"{}", b"\xff")]
    damage = {"bookmark": b'[[[[["x",true]],[1,1,1]]],1]'}
    damaged = [replace(each, headers=each.headers | damage) for each in job.published]
    heir = Reviewed(deployment(normal_calibration), damaged + junk)
    assert heir.claims_audited(normal_calibration) == pytest.approx(30_000, rel=0.01)
    stranger = Reviewed(deployment(normal_calibration, group="staging"), job.published)
    assert (heir.value("review_unanswered"), stranger.value("review_unanswered")) == (
        len(job.published),
        0,
    )
    assert "review_requests_missing" not in caplog.text
    Reviewed(deployment(normal_calibration), job.published[300:])
    assert "review_requests_missing" in caplog.text


def test_odd_claims_stop_nothing(normal_calibration, traffic):
    claim = json.loads(traffic.claims[0])
    odd = [claim | {"alarms": each} for each in (None, {"x": True}, {"0.1": 1}, {})]
    odd += [claim | {"id": None}, claim | {"id": "big", "segment": "x" * 900_000}]
    job = Reviewed(deployment(normal_calibration, per_day=10_000))
    result = job.process(Batch([b"junk", *(json.dumps(each).encode() for each in odd)], ()))
    [(_, request)] = result.messages
    assert request.key == b"big" and len(request.value) < 1000


def test_a_claim_that_is_not_strict_json_is_asked_about_and_recalled(normal_calibration, traffic):
    claim = json.loads(traffic.claims[0])
    odd = [claim | {"id": 7}, claim | {"id": "nan", "metadata": {"a": float("nan"), "b": "\ud83d"}}]
    settings = deployment(normal_calibration, per_day=10_000)
    result = Reviewed(settings).process(Batch([json.dumps(each).encode() for each in odd], ()))
    heir = Reviewed(settings, [request for _, request in result.messages])
    assert [each["id"] for each in heir.requests] == ["7", "nan"]
    assert heir.value("review_unanswered") == 2


def test_a_restart_in_the_middle_of_a_replay_repeats_nothing(normal_calibration, traffic, job):
    heir = Reviewed(deployment(normal_calibration), job.published)
    heir.read(traffic, slice(10_000, 25_000))
    assert heir.requests == job.requests
    assert heir.claims_audited(normal_calibration) == job.claims_audited(normal_calibration)


def test_offsets_that_are_reset_repeat_no_request_and_no_count(normal_calibration, traffic, job):
    heir = Reviewed(deployment(normal_calibration), job.published, None).read(traffic)
    assert heir.claims_audited(normal_calibration) == 30_000
    assert len({each["id"] for each in heir.requests}) == len(heir.requests) < len(job.requests) + 4


@pytest.mark.parametrize("written", [1, 100, 300])
@pytest.mark.slow
def test_a_crash_among_requests_miscounts_nothing(normal_calibration, traffic, job, written):
    heir = Reviewed(deployment(normal_calibration), job.published[:written], 0).read(traffic)
    assert heir.claims_audited(normal_calibration) == 30_000
    assert len({each["id"] for each in heir.requests}) == len(heir.requests)


def test_claims_that_come_late_keep_to_their_own_days_limit(normal_calibration, traffic):
    job = Reviewed(deployment(normal_calibration))
    for partition in range(3):
        job.read(traffic, slice(partition, None, 3))
    times = sorted(each.timestamp_ms for each in job.published)
    assert min(late - early for early, late in zip(times, times[250:], strict=False)) > DAY_MS


def test_a_standby_exports_none_of_it(job):
    job.restore([], 0)
    assert job.value("review_requests_total") is None
