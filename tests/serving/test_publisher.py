"""`monitor.Publisher`: with no broker at all, and on the shared one."""

import asyncio
import json
import pickle
import threading
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from monitor import InputError, Publisher
from monitor.config.reload import ConfigurationFile
from monitor.daemon.jobs.score import ScoreJob
from monitor.kafka.client.batches import ProduceRequest
from monitor.kafka.client.connections import Connections
from monitor.kafka.client.errors import BrokerError, UnansweredError
from monitor.records.batch import Batch
from monitor.serving import publisher as limits
from monitor.serving.messages import message_of
from tests.support.waiting import eventually

PATIENCE = 120
PROBE = {"calibration": "absent.json", "target_fprs": [0.1]}


def counts(publisher):
    return publisher.sent, publisher.buffered, publisher.dropped


def probes(**margin_fields):
    return {name: PROBE | {"margin_field": field} for name, field in margin_fields.items()}


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"fields": {"id": "request.id"}}, "fields.id is 'request.id'"),
        ({"fields": {"probe": "name"}}, "fields.probe_id is 'name'"),
        ({"fields": {"id": "header:ce_id"}}, "fields.id is 'header:ce_id'"),
        ({"only": {"type": "probe.scored"}}, "`only` skips"),
        ({"probes": probes(a="scores.a")}, "probes.a.margin_field is 'scores.a'"),
        ({"probes": probes(a="margin", b="scores.b", c=None)}, "probes.b.margin_field"),
        ({"kafka": {"tls": {"ca_file": "absent.pem"}}}, "kafka.tls.ca_file"),
    ],
)
def test_a_configuration_that_cannot_work_is_refused(write_config, sections, cause):
    with pytest.raises(InputError, match=cause):
        Publisher.from_config(write_config(**sections))


@pytest.mark.parametrize(
    "sections",
    [
        {"fields": {"id": "id", "margin": "margin"}},
        {"probes": probes(a="margin", b="margin")},
        {"probes": probes(a="scores.a", b=None)},
        {"probes": probes(a="margin") | {"b": probes(b="b")["b"] | {"margin_required": False}}},
    ],
)
def test_one_that_reads_our_records_is_not(write_config, normal_calibration, sections):
    path = write_config(**sections)
    assert counts(Publisher.from_config(path)) == (0, 0, 0)
    normal_calibration.save(path.with_name("absent.json"))
    normal_calibration.save(path.with_name("normal.json"))
    daemon = ScoreJob(ConfigurationFile(path).current)
    result = daemon.process(Batch([message_of(1.0, {"id": "r"})], ["origin"]))
    assert result.replies["verified-claims"].values and not result.rejects


@pytest.mark.parametrize("other", [None, "margin"])
def test_a_record_for_a_probe_that_would_not_read_it_raises(write_config, other):
    elsewhere = PROBE | {"margin_field": "scores.x", "margin_required": False}
    publisher = Publisher.from_config(write_config(probes=probes(a=other) | {"7": elsewhere}))
    for probe_id in ("7", np.int64(7)):
        with pytest.raises(InputError, match=r"probes\.7\.margin_field is 'scores\.x'"):
            publisher.publish(1.0, probe_id=probe_id)
    for probe_id in ("a", None):
        publisher.publish(1.0, probe_id=probe_id)
    assert counts(publisher) == (0, 2, 0)
    publisher.close(0)


def test_a_pickled_publisher_starts_empty_and_holds_no_password(write_config):
    sasl = {"mechanism": "PLAIN", "username": "app", "password": "s3cret"}
    publisher = Publisher.from_config(write_config({"sasl": sasl}), max_buffered=1)
    publisher.publish(1.0)
    pickled = pickle.dumps(publisher)
    copy = pickle.loads(pickled)
    copy.publish(1.0)
    copy.publish(1.0)
    assert (counts(publisher), counts(copy)) == ((0, 1, 0), (0, 1, 1))
    assert b"s3cret" not in pickled
    publisher.close(0)
    copy.close(0)


def test_one_that_is_let_go_with_no_broker_gives_up_and_says_so(write_config, monkeypatch, caplog):
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.1)
    before = set(threading.enumerate())
    Publisher.from_config(write_config()).publish(1.0)
    eventually(lambda: "closed with 1 unsent" in caplog.text)
    eventually(lambda: set(threading.enumerate()) <= before, what="its threads to end")


def test_a_bad_margin_raises_and_is_not_buffered(write_config):
    with Publisher.from_config(write_config()) as publisher:
        for margin in (float("nan"), [], True, np.zeros((2, 2))):
            with pytest.raises(InputError, match="invalid_margin"):
                publisher.publish(margin)
        assert counts(publisher) == (0, 0, 0)


@pytest.mark.parametrize("limit", [{"max_buffered": 10}, {"max_buffered_bytes": 10 * 14}])
@pytest.mark.slow
def test_with_no_broker_it_buffers_then_drops_counts_and_logs(write_config, caplog, limit):
    before = set(threading.enumerate())
    publisher = Publisher.from_config(write_config(), **limit)
    for _ in range(1000):
        publisher.publish(1.5)
    assert counts(publisher) == (0, 10, 990)
    assert 1 <= caplog.text.count("margins_dropped cause=") < 10
    eventually(lambda: "publishing_delayed cause=" in caplog.text)
    assert not publisher.flush(0.01)
    publisher.close(0.01)
    assert "closed with 10 unsent: no broker answers at 127.0.0.1" in caplog.text
    assert "total=1000" in caplog.text
    publisher.publish(1.5)
    publisher.close()
    assert counts(publisher) == (0, 0, 1001)
    eventually(lambda: set(threading.enumerate()) <= before, what="its threads to end")


def test_the_event_loop_goes_on_while_it_waits(write_config):
    async def serve():
        publisher = Publisher.from_config(write_config())
        publisher.publish(1.0)
        flushing = asyncio.create_task(publisher.aflush(None))
        await asyncio.sleep(0.05)
        assert not flushing.done()
        await publisher.aclose(0)
        await flushing
        return counts(publisher)

    assert asyncio.run(serve()) == (0, 0, 1)


@pytest.fixture
def topic():
    return f"{uuid.uuid4().hex[:8]}-margins"


@pytest.fixture
def config(kafka, topic, write_config):
    return write_config({"bootstrap_servers": kafka.address, "margins_topic": topic})


def ids_in(kafka, topic):
    return [record["id"] for record in kafka.read_json(topic)]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_conversations_keep_their_partition_and_order_though_answers_are_lost(
    kafka, topic, write_config, monkeypatch, compression
):
    send, answers = Connections.send, []

    async def losing_every_other_answer(self, address, purpose, request, *rest):
        response = await send(self, address, purpose, request, *rest)
        if isinstance(request, ProduceRequest):
            answers.append(response)
            if len(answers) % 2:
                raise UnansweredError("the answer was lost")
        return response

    def converse(thread):
        for turn in range(300):
            publisher.publish(turn, id=turn, conversation_id=f"c-{thread}-{turn % 3}")
            if turn % 100 == 0:
                assert publisher.flush(PATIENCE)

    monkeypatch.setattr(Connections, "send", losing_every_other_answer)
    kafka.create_topic(topic, 5)
    own = {"bootstrap_servers": kafka.address, "margins_topic": topic, "compression": compression}
    publisher = Publisher.from_config(write_config(own))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(converse, range(4)))
    publisher.close(PATIENCE)
    assert counts(publisher) == (1200, 0, 0) and len(answers) >= 6
    turns, places = defaultdict(list), set()
    for message in kafka.read(topic):
        turns[message.key()].append(json.loads(message.value())["id"])
        places.add((message.key(), message.partition()))
    assert turns == {
        f"c-{thread}-{first}".encode(): list(range(first, 300, 3))
        for thread in range(4)
        for first in range(3)
    }
    assert len(places) == 12 and len({partition for _, partition in places}) > 1
    for key, partition in sorted(places)[:3]:  # Where Java's producer would put them.
        java = {"partitioner": "murmur2"}
        (origin,) = kafka.produce(topic, [b""], partition=-1, config=java, key=key)
        assert origin.split(":")[1] == str(partition)


def test_from_asyncio_and_over_every_partition(kafka, topic, config):
    async def serve():
        async with Publisher.from_config(config) as publisher:
            for number in range(6):
                publisher.publish(np.array([[number], [0.5]], np.float32), id=np.int64(number))
                assert await publisher.aflush(PATIENCE)

    kafka.create_topic(topic, 3)
    asyncio.run(serve())
    assert len({message.partition() for message in kafka.read(topic)}) > 1
    records = sorted(kafka.read_json(topic), key=lambda record: record["id"])
    assert records == [{"margin": [number, 0.5], "id": number} for number in range(6)]


def test_a_margin_that_the_topic_refuses_is_dropped_alone(kafka, topic, config, caplog):
    kafka.create_topic(topic, config={"max.message.bytes": 2000})
    publisher = Publisher.from_config(config)
    for number in range(200):
        publisher.publish(1.0, id=number, metadata={"text": "x" * (3000 if number == 50 else 30)})
    publisher.close(PATIENCE)
    assert counts(publisher) == (199, 0, 1)
    assert ids_in(kafka, topic) == [number for number in range(200) if number != 50]
    assert "raise the topic's max.message.bytes" in caplog.text


def reports_in(kafka, topic):
    headers = (dict(message.headers() or ()) for message in kafka.read(topic))
    return [int(each["probe_monitor_dropped"]) for each in headers if each]


def test_a_report_that_is_dropped_is_made_again_and_no_other(kafka, topic, config):
    kafka.create_topic(topic, config={"max.message.bytes": 2000})
    with Publisher.from_config(config) as publisher:
        for size in (3000, 3000, 3000, 1, 1, 3000, 1):
            publisher.publish(1.0, metadata={"text": "x" * size})
            assert publisher.flush(PATIENCE)
    assert (publisher.dropped, reports_in(kafka, topic)) == (4, [3, 1])


@pytest.mark.parametrize("limit", [{"max_buffered": 10}, {"max_buffered_bytes": 10 * 14}])
def test_drops_behind_the_last_batch_are_reported_at_closing(
    kafka, topic, config, monkeypatch, limit
):
    send, is_out, may_answer = Connections.send, threading.Event(), threading.Event()

    async def losing_answers(self, address, purpose, request, *rest):
        response = await send(self, address, purpose, request, *rest)
        if isinstance(request, ProduceRequest) and not may_answer.is_set():
            is_out.set()
            raise UnansweredError("the answer was lost")
        return response

    monkeypatch.setattr(Connections, "send", losing_answers)
    publisher = Publisher.from_config(config, **limit)
    for _ in range(15):
        publisher.publish(1.5)
    kafka.create_topic(topic)
    assert is_out.wait(PATIENCE)
    for _ in range(7):
        publisher.publish(1.5)
    may_answer.set()
    publisher.close(PATIENCE)
    assert (counts(publisher), reports_in(kafka, topic)) == ((10, 0, 12), [5, 7])


def test_a_compacted_topic_is_named_and_holds_nothing_up(kafka, topic, config, caplog):
    kafka.create_topic(topic, config={"cleanup.policy": "compact"})
    with Publisher.from_config(config) as publisher:
        for number, conversation in enumerate(["c", None, "c"]):
            publisher.publish(1.0, id=number, conversation_id=conversation)
            assert publisher.flush(PATIENCE)
    assert counts(publisher) == (2, 0, 1) and ids_in(kafka, topic) == [0, 2]
    assert "cleanup.policy" in caplog.text


def test_a_topic_that_comes_late_and_is_made_again(kafka, topic, config, caplog):
    def publish(numbers):
        for number in numbers:
            publisher.publish(1.0, id=number, conversation_id=number)

    with Publisher.from_config(config) as publisher:
        publish(range(20))
        eventually(lambda: "(kafka.margins_topic) does not exist" in caplog.text)
        kafka.create_topic(topic, 4)
        assert publisher.flush(PATIENCE) and sorted(ids_in(kafka, topic)) == list(range(20))
        kafka.recreate_topic(topic, 2)
        publish(range(20, 40))
        assert publisher.flush(PATIENCE) and sorted(ids_in(kafka, topic)) == list(range(20, 40))


def test_a_partition_that_fails_holds_up_no_other(kafka, topic, config, monkeypatch):
    send, is_failing = Connections.send, True

    async def without_partition_0(self, address, purpose, request, *rest):
        if is_failing and isinstance(request, ProduceRequest) and (topic, 0) in request.batches:
            others = {each: batch for each, batch in request.batches.items() if each.number}
            if not others:
                raise BrokerError("partition 0 is away")
            response = await send(self, address, purpose, ProduceRequest(None, others), *rest)
            not_leader = 6
            response.topics[0][1].append((0, not_leader))
            return response
        return await send(self, address, purpose, request, *rest)

    monkeypatch.setattr(Connections, "send", without_partition_0)
    kafka.create_topic(topic, 2)
    with Publisher.from_config(config) as publisher:
        for number in range(40):
            publisher.publish(1.0, id=number, conversation_id=number)
        sent = eventually(lambda: publisher.sent)
        for number in range(40, 50):
            publisher.publish(1.0, id=number)
        eventually(lambda: publisher.sent >= sent + 10)
        assert publisher.buffered
        is_failing = False
        assert publisher.flush(PATIENCE)
    assert sorted(ids_in(kafka, topic)) == list(range(50))


def test_a_fault_of_our_own_is_logged_and_loses_nothing(kafka, topic, config, monkeypatch, caplog):
    send, faults = Connections.send, [KeyError("a bug"), KeyError("a bug")]

    async def failing_twice(self, address, purpose, request, *rest):
        response = await send(self, address, purpose, request, *rest)
        if faults and isinstance(request, ProduceRequest):
            raise faults.pop()
        return response

    monkeypatch.setattr(Connections, "send", failing_twice)
    kafka.create_topic(topic)
    with Publisher.from_config(config) as publisher:
        publisher.publish(1.0, id=1)
        assert publisher.flush(PATIENCE)
    assert ids_in(kafka, topic) == [1] and "KeyError: 'a bug'" in caplog.text


def test_one_that_is_let_go_sends_its_margins_and_ends(kafka, topic, config, monkeypatch):
    monkeypatch.setattr(limits, "WAIT_SECONDS", 10 * PATIENCE)
    kafka.create_topic(topic)
    before = set(threading.enumerate())
    Publisher.from_config(config).publish(1.0, id="only")
    eventually(lambda: set(threading.enumerate()) <= before, PATIENCE, what="its threads to end")
    assert ids_in(kafka, topic) == ["only"]


def test_workers_flush_after_their_last_thread(kafka, topic, config, run_script):
    """Whether a publisher was first used at import, in the worker's function, or after it."""
    script = """
import multiprocessing, threading
from monitor import Publisher
from monitor.serving import publisher as limits

limits.WAIT_SECONDS = 120
used, unused, at_import = (Publisher.from_config(sys.argv[1]) for _ in range(3))
if __name__ != "__main__":  # As a model's warm-up would.
    at_import.publish(1.0, id="import")

def linger(method, threads_to_come):
    threading.main_thread().join()
    if threads_to_come:
        threading.Thread(target=linger, args=[method, threads_to_come - 1]).start()
        return
    for name, publisher in {"used": used, "unused": unused, "at_import": at_import}.items():
        publisher.publish(1.0, id=f"{method}-{name}")

def serve(method):
    used.publish(1.0, id=f"{method}-main")
    threading.Thread(target=linger, args=[method, 1]).start()

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload([])
    for method in ("fork", "forkserver", "spawn"):
        worker = multiprocessing.get_context(method).Process(target=serve, args=[method])
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    worker = multiprocessing.get_context("forkserver").Process(target=int)
    worker.start()
    worker.join()
    serve("parent")
"""
    kafka.create_topic(topic)
    done = run_script(script, config)
    expected = [
        f"{method}-{name}"
        for method in ("fork", "forkserver", "spawn", "parent")
        for name in ("main", "used", "unused", "at_import")
    ]
    assert sorted(ids_in(kafka, topic)) == sorted(expected + ["import"] * 3)
    assert done.stderr == ""


def test_forked_workers_each_send_their_own_and_all_flush_at_exit(kafka, topic, config, run_script):
    script = """
import multiprocessing, os
from monitor import Publisher
from monitor.serving import publisher as limits

limits.WAIT_SECONDS = 120
publisher = Publisher.from_config(sys.argv[1])

def serve(name):
    for number in range(50):
        publisher.publish(1.0, id=f"{name}-{number}")

serve("connected")
assert publisher.flush(120)
serve("buffered")
if not (child := os.fork()):  # As gunicorn does.
    serve("forked")
    assert publisher.sent + publisher.buffered == 50
    sys.exit()
worker = multiprocessing.get_context("fork").Process(target=serve, args=["worker"])
worker.start()
worker.join()
assert (os.waitpid(child, 0)[1], worker.exitcode) == (0, 0)
serve("last")
"""
    kafka.create_topic(topic, 2)
    done = run_script(script, config)
    names = ("connected", "buffered", "forked", "worker", "last")
    expected = [f"{name}-{number}" for name in names for number in range(50)]
    assert sorted(ids_in(kafka, topic)) == sorted(expected)
    assert done.stderr == ""


def test_the_flush_at_exit_can_still_look_up_a_host(kafka, topic, write_config, run_script):
    script = """
import asyncio, threading
from monitor import Publisher
from monitor.kafka.client.appender import Appender
from monitor.serving import publisher as limits

async def only_once_python_is_exiting(self, run=Appender.run):
    while threading.main_thread().is_alive():
        await asyncio.sleep(0.01)
    await run(self)

limits.WAIT_SECONDS, Appender.run = 60, only_once_python_is_exiting
Publisher.from_config(sys.argv[1]).publish(1.0, id="last")
"""
    kafka.create_topic(topic)
    by_name = kafka.address.replace("127.0.0.1", "localhost")
    run_script(script, write_config({"bootstrap_servers": by_name, "margins_topic": topic}))
    assert ids_in(kafka, topic) == ["last"]
