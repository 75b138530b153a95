"""The contract of `monitor.daemon.job`, held against the in-memory engine and the Kafka one."""

import asyncio
from collections import defaultdict
from dataclasses import replace

import pytest

from monitor.config.settings import KafkaSettings
from monitor.daemon.job import Message, Replies, Result, SideTopics, Topics
from monitor.daemon.memory_engine import MemoryEngine
from monitor.kafka.engine.engine import KafkaEngine
from monitor.records.batch import Batch, Reject
from tests.support.waiting import eventually


class InMemory:
    source, replies, messages, rejects = "source", "replies", "messages", "rejects"

    def __init__(self):
        self._engine, self._sent = MemoryEngine([], on_caught_up=lambda: None), 0

    def engine(self):
        return self._engine

    def send(self, *values):
        origins = [f"source:0:{self._sent + index}" for index in range(len(values))]
        self._sent += len(values)
        self._engine.unread.append(Batch(values, origins))
        return origins

    def read(self, topic):
        return [message for name, message in self._engine.published if name == topic]


class OnKafka:
    def __init__(self, kafka, delivery):
        self._kafka, topics = kafka, kafka.create_topics()
        self.source, self.replies = topics.margins_topic, topics.claims_topic
        self.messages, self.rejects = topics.drift_topic, topics.rejects_topic
        self._settings = KafkaSettings(
            bootstrap_servers=kafka.address, group_id=topics.group_id, delivery=delivery
        )

    def engine(self):
        return KafkaEngine(self._settings)

    def send(self, *values):
        return self._kafka.produce(self.source, values, config={"linger_ms": 100})

    def answer(self, value):
        self._kafka.produce(self.rejects, [value])

    def read(self, topic):
        found = self._kafka.read(topic)
        return [Message(each.key(), each.value(), dict(each.headers() or [])) for each in found]


@pytest.fixture(
    params=[
        "memory",
        pytest.param("exactly_once", marks=pytest.mark.external),
        pytest.param("at_least_once", marks=pytest.mark.external),
    ]
)
def backend(request):
    if request.param == "memory":
        return InMemory()
    return OnKafka(request.getfixturevalue("kafka"), request.param)


with_owners = pytest.mark.parametrize(
    "backend",
    [pytest.param(it, marks=pytest.mark.external) for it in ("exactly_once", "at_least_once")],
    indirect=True,
)


class Shouting:
    """A shared job. It answers each word of a message, and takes note of a question."""

    fan_out, side_topics = 3, None

    def __init__(self, backend):
        self.topics = Topics(
            (backend.source,), (backend.replies, backend.messages), backend.rejects
        )
        self.counted = []

    def process(self, batch):
        words = [(at, word) for at, v in enumerate(batch.values) if v for word in v.split()]
        notes = [Message(b"key", word, {"kind": b"question"}) for _, word in words if b"?" in word]
        return Result(
            counts=list(batch.origins),
            replies={
                self.topics.outputs[0]: Replies(
                    [w.upper() for _, w in words], [at for at, _ in words]
                )
            },
            messages=[(self.topics.outputs[1], note) for note in notes],
            rejects={
                at: Reject("malformed", "empty") for at, v in enumerate(batch.values) if not v
            },
        )

    def count(self, counts):
        self.counted += counts


class Adding:
    """An owner. It adds up numbers, and publishes the total at each 0."""

    fan_out, side_topics = 0, None

    def __init__(self, backend):
        self.topics = Topics((backend.source,), (backend.messages,), owner="adder")
        self.counted, self.restored, self.untold = [], [], []

    def process(self, batch):
        told, self.untold = self.untold, []
        for number in map(int, batch.values):
            self.total += number
            told += [b"%d" % self.total] * (number == 0)
        messages = [(self.topics.outputs[0], Message(b"total", text, {})) for text in told]
        return Result(list(batch.values) + told, messages=messages, checkpoint=self.total)

    def count(self, counts):
        self.counted += counts

    def restore(self, published, checkpoint):
        self.restored.append((list(published), checkpoint))
        self.total = checkpoint


def run(backend, job, until):
    """Gives the engine's status, once `until()` has held and the engine has been stopped."""

    async def main():
        engine, stopping = backend.engine(), asyncio.Event()
        running = asyncio.create_task(engine.run(job, stopping))
        async with asyncio.timeout(90):
            while not running.done() and (engine.status.health.problem or not until()):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            stopping.set()
            try:
                await running
            finally:
                await asyncio.sleep(0.01)  # Closing a connection only cancels its task.
                assert asyncio.all_tasks() == {asyncio.current_task()}
        return engine.status

    return asyncio.run(main())


def values(backend, topic, count):
    eventually(lambda: len(backend.read(topic)) >= count)
    return [message.value for message in backend.read(topic)]


def test_each_output_reaches_its_topic_in_order(backend):
    job = Shouting(backend)
    origins = backend.send(b"one", None, b"two why? three", b"", b"four")

    status = run(backend, job, until=lambda: len(job.counted) == 5)

    assert values(backend, backend.replies, 5) == [b"ONE", b"TWO", b"WHY?", b"THREE", b"FOUR"]
    assert values(backend, backend.rejects, 2) == [None, b""]
    assert [reject.headers for reject in backend.read(backend.rejects)] == [
        {"reject_reason": b"malformed", "reject_detail": b"empty", "origin": origins[at].encode()}
        for at in (1, 3)
    ]
    assert values(backend, backend.messages, 1) == [b"why?"]
    assert backend.read(backend.messages) == [Message(b"key", b"why?", {"kind": b"question"})]
    assert job.counted == origins
    assert status.latency_counts.sum() == 5 and status.last_commit > 0


def test_a_result_is_counted_only_once_others_can_read_it(backend):
    job, seen_when_counted = Shouting(backend), defaultdict(list)
    job.count = lambda counts: seen_when_counted[counts[0]].extend(
        values(backend, backend.replies, 1)
    )
    [origin] = backend.send(b"word")

    run(backend, job, until=lambda: seen_when_counted)

    assert seen_when_counted == {origin: [b"WORD"]}


def test_a_second_run_goes_on_where_the_first_stopped(backend):
    first, second = Shouting(backend), Shouting(backend)
    backend.send(b"a", b"b")
    run(backend, first, until=lambda: len(first.counted) == 2)
    origins = backend.send(b"c")

    run(backend, second, until=lambda: second.counted)

    assert second.counted == origins
    assert values(backend, backend.replies, 3) == [b"A", b"B", b"C"]


@pytest.mark.parametrize("bug", [KeyError, AssertionError, TimeoutError, OSError])
def test_a_bug_in_a_job_comes_through_and_loses_nothing(backend, bug):
    broken, mended = Shouting(backend), Shouting(backend)
    origins = backend.send(b"a", b"b")

    def process(batch):
        raise bug("in the job")

    broken.process = process
    with pytest.raises(bug, match="in the job"):
        run(backend, broken, until=lambda: False)
    assert broken.counted == backend.read(backend.replies) == []

    run(backend, mended, until=lambda: len(mended.counted) == 2)
    assert mended.counted == origins
    assert values(backend, backend.replies, 2) == [b"A", b"B"]


@with_owners
def test_an_owner_is_restored_from_its_outputs_and_its_checkpoint(backend):
    first, second = Adding(backend), Adding(backend)
    backend.send(b"1", b"2", b"0", b"4")
    run(backend, first, until=lambda: b"4" in first.counted)
    backend.send(b"10", b"0")

    run(backend, second, until=lambda: b"17" in second.counted)

    assert first.restored == [([], 0)]
    assert second.restored == [([(backend.messages, Message(b"total", b"3", {}))], 7)]
    assert second.counted == [b"10", b"0", b"17"]
    assert values(backend, backend.messages, 2) == [b"3", b"17"]


class Noting(Adding):
    """An owner with side topics. It writes an entry for each number, and notes what it reads."""

    def __init__(self, backend):
        super().__init__(backend)
        self.side_topics = SideTopics(backend.replies, backend.rejects)
        self.noted, self.ended = [], set()

    def process(self, batch):
        self.noted += batch.values
        entry = self.side_topics.written, Message(None, b"entry", {})
        return replace(super().process(batch), messages=[entry] * len(batch.values))

    def read_side(self, topic, messages, is_at_end):
        self.noted += [each.value for each in messages]
        self.ended |= {topic} if is_at_end else set()


@with_owners
def test_an_owner_reads_its_side_output_then_its_input_then_all_its_side_input(backend):
    first, second = Noting(backend), Noting(backend)
    backend.answer(b"early")
    backend.send(b"1")
    run(backend, first, until=lambda: first.counted and len(first.ended) == 2)
    backend.answer(b"late")
    backend.send(b"2")

    run(backend, second, until=lambda: len(second.ended) == 2)

    assert first.noted == [b"1", b"early"]
    assert second.noted == [b"entry", b"2", b"early", b"late"]
    assert second.restored == [([], 1)]


@with_owners
def test_an_owner_can_publish_with_no_input(backend):
    job = Adding(backend)
    job.untold = [b"hello"]

    run(backend, job, until=lambda: job.counted)

    assert values(backend, backend.messages, 1) == job.counted == [b"hello"]
