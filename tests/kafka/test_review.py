"""The audit of `watch`, with its two topics as its only store."""

import csv
import json
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import release
from tests.support.cli import probe_monitor
from tests.support.reviews import DAY_MS, Truthful
from tests.support.waiting import eventually


class Reviewing:
    def __init__(self, watching):
        self.watching, self.kafka = watching, watching.kafka
        group = watching.topics.group_id
        self.topics = {"review_topic": f"{group}-review", "labels_topic": f"{group}-labels"}
        for name in self.topics.values():
            self.kafka.create_topic(name, 2)

    def config(self, review):
        probe = {"target_fprs": [0.1, 0.01], "review": review}
        return {"probe": probe, **self.topics}

    def start(self, review, **settings):
        return self.watching.start(**self.config(review), **settings)

    def send(self, traffic, part):
        producer, topic = self.kafka.producer(), self.watching.topics.claims_topic
        for at in range(len(traffic.claims))[part]:
            time_ms = int(traffic.times[at])
            producer.produce(topic, traffic.claims[at], partition=at % 2, timestamp=time_ms)
        assert producer.flush(60) == 0

    def requests(self, at_least=0):
        return self.kafka.read(self.topics["review_topic"], at_least)

    def answer(self, traffic, requests):
        asked = [json.loads(each.value()) for each in requests]
        labels = [traffic.label_for(each) | {"probe_id": each["probe_id"]} for each in asked]
        self.kafka.produce(self.topics["labels_topic"], labels)


@pytest.fixture
def job(new_watching):
    return Reviewing(new_watching(2))


def test_kills_between_requests_and_labels_lose_and_repeat_nothing(job, normal_calibration):
    traffic = Truthful(normal_calibration, 30_000, days=3)
    job.send(traffic, slice(20_000))
    watch = job.start({"per_day": 200})
    eventually(lambda: watch.metric("review_requests_total"))
    watch.kill()
    job.answer(traffic, first := job.requests())
    job.kafka.produce(job.topics["labels_topic"], [b"junk", {"id": "unasked", "label": 1}])
    job.send(traffic, slice(20_000, None))
    watch = job.start({"per_day": 200})
    job.watching.wait_until_read()
    watch.kill()
    requests, answered = job.requests(), {each.key() for each in first}
    job.answer(traffic, [each for each in requests if each.key() not in answered])

    watch = job.start({"per_day": 200})
    eventually(lambda: watch.metric("review_unanswered") == 0)

    receipts = [json.loads(each.value())["review"] for each in requests]
    assert sorted(each["number"] for each in receipts) == list(range(1, len(requests) + 1))
    assert len({each.key() for each in requests}) == len(requests) > 540
    times = sorted(each.timestamp()[1] for each in requests)
    assert all(late - early > DAY_MS for early, late in zip(times, times[250:], strict=False))
    assert watch.metric("review_requests_total") == len(requests)
    outcomes = {it.labels["outcome"]: it.value for it in watch.samples("review_labels_total")}
    assert outcomes == {"used": len(requests), "unrequested": 1, "unreadable": 1}
    traffic.assert_bracketed(watch.metric)
    # With every answer negative, the FPR is the share of the counted claims that alarm.
    labels = [{"id": each.key().decode(), "label": 0} for each in requests]
    job.kafka.produce(job.topics["labels_topic"], labels)
    alarm_rate = pytest.approx(normal_calibration.alarms(traffic.margins, 0.1).mean(), rel=0.01)
    eventually(
        lambda: watch.metric("audited_fpr", target_fpr="0.1", bound="estimate") == alarm_rate
    )
    assert watch.metric("admitted_total", truth="negative") == 0 and not job.watching.events()


def audit_of(watch):
    """Its metrics of the audit, once it has read the labels."""

    def read():
        return {
            (sample.name.removeprefix("probe_monitor_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(watch.get("/metrics")[1])
            for sample in family.samples
            if sample.name.startswith(("probe_monitor_audited", "probe_monitor_review"))
        }

    eventually(lambda: watch.metric("review_unanswered") == 0)
    return read()


def test_with_200_probes_a_kill_loses_no_request_or_label_and_moves_no_rate(
    job, normal_calibration, start_daemon
):
    traffic, names = Truthful(normal_calibration, 150, days=1), [f"p{at}" for at in range(200)]
    traffic.claims = [
        each.replace(b"truthfulness", name.encode()) for each in traffic.claims for name in names
    ]
    traffic.times = traffic.times.repeat(len(names))
    config = job.watching.config(**job.config({"per_day": 10}))
    config["probes"] = {name: dict(config["probes"]["truthfulness"]) for name in names}
    job.send(traffic, slice(None))
    watch = start_daemon(config, "watch").wait_until_ready()
    job.watching.wait_until_read()
    job.answer(traffic, requests := job.requests())
    before = audit_of(watch)
    watch.kill()

    assert audit_of(start_daemon(config, "watch").wait_until_ready()) == before
    assert len(job.requests()) == len(requests)
    assert sum(before["review_labels_total", "used", name] for name in names) == len(requests)
    assert all(("audited_fpr", "upper", name, "", "0.1") in before for name in names)


def test_the_requests_and_offsets_of_the_release_still_count(job, normal_calibration):
    traffic = Truthful(normal_calibration, 10_000, days=2)
    job.send(traffic, slice(9000))
    released = job.start({}, options=release.options())
    job.watching.wait_until_read()
    job.answer(traffic, first := job.requests())
    estimates = {key: it for key, it in audit_of(released).items() if "estimate" in key}
    assert released.stop() == 0

    watch = job.start({})
    after = audit_of(watch)
    assert {key: after[key] for key in estimates} == pytest.approx(estimates, rel=0.02)
    assert watch.metric("review_requests_total") == len(first)

    job.send(traffic, slice(9000, None))
    job.watching.wait_until_read()
    numbers = sorted(json.loads(each.value())["review"]["number"] for each in job.requests())
    assert numbers == list(range(1, len(numbers) + 1)) and 25 < len(numbers) - len(first) < 55
    eventually(lambda: watch.metric("admitted_total") == 1000)


def test_without_transactions_a_crash_among_requests_miscounts_nothing(
    job, normal_calibration, traps
):
    traffic, review = Truthful(normal_calibration, 10_000, days=1), {"per_day": 200}
    job.send(traffic, slice(None))
    traps.arm("dies_after_write_90")
    job.watching.launch(options=traps.options, delivery="at_least_once", **job.config(review))
    traps.wait("dies_after_write_90")
    watch = job.start(review, delivery="at_least_once")
    job.watching.wait_until_read()

    requests = job.requests()
    numbers = sorted(json.loads(each.value())["review"]["number"] for each in requests)
    assert numbers == list(range(1, len({each.key() for each in requests}) + 1))
    assert len(numbers) > 150
    labels = [{"id": each.key().decode(), "label": 0} for each in requests]
    job.kafka.produce(job.topics["labels_topic"], labels)
    eventually(lambda: watch.metric("review_unanswered") == 0)
    alarm_rate = pytest.approx(normal_calibration.alarms(traffic.margins, 0.1).mean(), rel=0.01)
    eventually(
        lambda: watch.metric("audited_fpr", target_fpr="0.1", bound="estimate") == alarm_rate
    )


def test_a_reload_turns_it_on_and_off_and_the_labels_topic_may_change(job, normal_calibration):
    def reload(review):
        watch.write_config(job.watching.config(**job.config(review)))
        watch.process.send_signal(signal.SIGHUP)

    traffic, watch = Truthful(normal_calibration, 60, days=0.001), job.start(None)
    assert watch.metric("review_requests_total") is None
    reload({"per_day": 100_000})
    eventually(lambda: watch.metric("review_unanswered") == 0)
    job.send(traffic, slice(None))
    eventually(lambda: watch.metric("review_unanswered") == 60)

    requests = job.requests(at_least=60)
    job.answer(traffic, requests[:20])
    eventually(lambda: watch.metric("review_unanswered") == 40)
    job.kafka.recreate_topic(job.topics["labels_topic"], 3)
    job.answer(traffic, requests[20:])
    eventually(lambda: watch.metric("review_unanswered") == 0)

    reload(None)
    eventually(lambda: watch.metric("review_requests_total") is None)
    assert watch.wait_until_ready().stop() == 0


def test_a_burst_at_a_cold_start_gets_half_of_the_budget_and_is_measured(job, normal_calibration):
    traffic, watch = Truthful(normal_calibration, 20_000, 0.001, shift=0.7), job.start({})
    job.send(traffic, slice(None))
    job.watching.wait_until_read()
    job.answer(traffic, requests := job.requests())
    eventually(lambda: watch.metric("review_unanswered") == 0)

    assert 100 < len(requests) < 150
    fpr = normal_calibration.alarms(traffic.margins[~traffic.is_positive], 0.01).mean()
    assert 0 < watch.metric("audited_fpr_floor", target_fpr="0.01") < fpr
    upper, lower = (
        watch.metric("audited_fpr", target_fpr="0.01", bound=it) for it in ("upper", "lower")
    )
    assert fpr / 4 < lower < fpr < upper < 2.5 * fpr


def test_a_missing_topic_is_named(job):
    job.topics["labels_topic"] += "-absent"
    watch = job.watching.launch(**job.config({}))
    assert watch.process.wait(60) == 2 and "kafka.labels_topic" in watch.log


def test_a_spreadsheet_is_all_that_a_reviewer_needs(job, normal_calibration, tmp_path):
    traffic, topic = Truthful(normal_calibration, 10_000, days=1), job.topics["labels_topic"]
    traffic.claims = [
        it.replace(b'"id": "', b'"id": "=00').replace(b'"id":"', b'"id":"=00')
        for it in traffic.claims
    ]
    job.send(traffic, slice(None))
    watch = job.start({"per_day": 50})
    job.watching.wait_until_read()
    ids = [json.loads(each.value())["id"] for each in job.requests(at_least=10)]
    foreign = json.loads(job.requests()[0].value()) | {"id": "of-another-deployment"}
    job.kafka.produce(job.topics["review_topic"], [foreign, b"junk"], headers={"group_id": "other"})

    def run(command, *arguments):
        return probe_monitor(command, "--config", watch.config_path, *arguments, cwd=tmp_path)

    def open_rows(name):
        assert run("review", "-o", name).returncode == 0
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    def send(rows, labels):
        with (tmp_path / "filled.csv").open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[0]), delimiter=";")
            writer.writeheader()
            writer.writerows(it | {"label": label} for it, label in zip(rows, labels, strict=False))
        return run("labels", "filled.csv")

    rows = open_rows("first.csv")
    assert sorted(row["id"] for row in rows) == sorted(f"'{each}" for each in ids)
    stray = rows[1] | {"id": "x", "origin": "x", "row": "top-1-of-1-0123456789abcdef"}
    for bad in (send(rows, [1, 0, "maybe"]), send([rows[0], stray], [1, 0])):
        assert bad.returncode == 2 and "filled.csv" in bad.stderr
    assert job.kafka.read(topic) == []

    assert "sent: 3; already there: 0" in send(rows, ["yes", 0, "", 0]).stderr
    assert "sent: 0; already there: 3" in send(rows, ["yes", 0, "", 0]).stderr
    assert "sent: 1; already there: 1" in send(rows, [0, 0]).stderr
    assert len(job.kafka.read(topic)) == 4
    eventually(lambda: watch.metric("review_unanswered") == len(ids) - 3)
    assert [row["id"] for row in open_rows("second.csv")] == [
        it["id"] for it in [rows[2], *rows[4:]]
    ]
    written = list(map(json.loads, run("labels").stdout.splitlines()))
    assert {it["id"]: it["label"] for it in written} == {rows[at]["id"][1:]: 0 for at in (0, 1, 3)}
    assert len(written) == 3 and {it["probe_id"] for it in written} == {"truthfulness"}
    assert run("review", "--probe=other", "-o", "third.csv").returncode == 2
