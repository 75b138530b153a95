import json
import os

from tests.support.waiting import eventually

GOOD = {"margin": 1}
BAD = [
    (b'{"margin": 1', "malformed"),
    (b'{"margin": 1, "note": "\xff"}', "malformed"),
    (b"", "malformed"),
    (None, "malformed"),
    (b'{"margin": 1, "note": ' + b"[" * 50_000 + b"]" * 50_000 + b"}", "malformed"),
    (b'{"margin": NaN}', "invalid_margin"),
    (b'{"margins": [1, 2]}', "invalid_margin"),
    (b'{"margin": 1, "probe_id": "a\\"\\n}"}', "unknown_probe"),
    (json.dumps({"margin": 1, "id": "x" * 513}).encode(), "too_large"),
    (json.dumps({"margin": 1, "metadata": {"text": "x" * 70_000}}).encode(), "too_large"),
]


def test_bad_messages_are_forwarded_whole_and_never_stop_the_partition(job):
    daemon = job.start()
    values = [each for value, _ in BAD for each in (value, GOOD)]
    origins = job.send(values, partition=0, key=b"k", headers=[("trace", b"t")])

    job.assert_exactly_once()
    rejects = job.rejects()
    assert len(rejects) == len(BAD)
    for origin, (value, reason) in zip(origins[::2], BAD, strict=True):
        reject, headers = rejects[origin], dict(rejects[origin].headers())
        assert (reject.key(), reject.value(), headers["trace"]) == (b"k", value, b"t")
        assert headers["reject_reason"].decode() == reason
        assert headers["reject_detail"] and "truncated" not in headers
    eventually(lambda: daemon.metric("rejected_total") == len(BAD))
    probes = {sample.labels["probe"] for sample in daemon.samples("rejected_total")}
    assert probes == {"", "truthfulness"}


def test_a_message_over_the_limit_is_cut_and_marked(job):
    job.kafka.configure_topic(job.topics.margins_topic, "max.message.bytes", 8 << 20)
    job.start()
    huge = json.dumps({"margin": 1, "note": "x" * (3 << 20)}).encode()
    origin, _ = job.send([huge, GOOD], partition=0)

    job.assert_exactly_once()
    reject = job.rejects()[origin]
    headers = dict(reject.headers())
    assert (headers["reject_reason"], headers["truncated"]) == (b"too_large", b"true")
    assert len(reject.value()) > 1_000_000 and huge.startswith(reject.value())


def test_a_margin_whose_claim_would_not_fit_is_rejected(kafka, new_job):
    job = new_job(kafka, output_config={"max.message.bytes": "2000"})
    daemon = job.start()
    job.send(50)
    too_large = job.send([{"margin": 1, "metadata": {"text": "x" * 1750}}])
    too_large += job.send(1, key=os.urandom(3000))
    too_large += job.send(1, headers=[("blob", os.urandom(3000))])
    job.send([{"margin": 1, "metadata": {"text": "x" * 1400}}])

    job.assert_exactly_once()
    assert sorted(job.rejects()) == sorted(too_large)
    eventually(lambda: daemon.metric("rejected_total", reason="too_large") == 3)
    assert daemon.metric("scored_total") == 51


def test_a_reject_that_is_copied_back_is_scored_or_rejected_afresh(job, start_daemon):
    first = job.start()
    job.send([{"margin": 1, "probe_id": "later"}, b"junk"])
    rejects = job.rejects().values()
    first.stop()
    config = job.config()
    config["probes"]["later"] = config["probes"]["truthfulness"]
    start_daemon(config)

    for reject in rejects:
        job.send([reject.value()], key=reject.key(), headers=reject.headers())

    job.assert_exactly_once()
    assert [claim["probe_id"] for claim in job.claims()] == ["later"]
    for reject in job.rejects().values():
        assert [name for name, _ in reject.headers()] == [
            "reject_reason",
            "reject_detail",
            "origin",
        ]
