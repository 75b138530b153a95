"""Orders of events in a recovery that a real cluster cannot be made to give on demand."""

import asyncio
from types import SimpleNamespace

import pytest

from monitor.config.settings import KafkaSettings
from monitor.daemon.job import Health, Result, Status, Topics
from monitor.kafka.client import batches, connections, producer
from monitor.kafka.client.cluster import Cluster, TopicSettings
from monitor.kafka.client.cursors import Run
from monitor.kafka.client.errors import BrokerError, Code
from monitor.kafka.client.protocol import FetchAnswer, Offset, Partition
from monitor.kafka.client.reader import Reader
from monitor.kafka.engine.inputs import SharedInput
from monitor.kafka.engine.takeover import Fencing

FIRST, SECOND = Partition("margins", 0), Partition("margins", 1)
SETTINGS = KafkaSettings(bootstrap_servers="one:1")


def test_the_id_in_use_is_claimed_again_even_when_an_earlier_one_has_come_free():
    stuck = set()

    async def ask(kind, name, request, **options):
        if name in stuck:
            raise BrokerError("stuck", Code.CONCURRENT_TRANSACTIONS)
        return SimpleNamespace(producer_id=1, producer_epoch=1)

    async def main():
        group = SimpleNamespace(coordinators=SimpleNamespace(ask=ask))
        fencing = Fencing(group, lambda partition: f"id{partition.number}", Health())
        await fencing.fence([FIRST, SECOND], retried=())
        stuck.add("id0")
        with pytest.raises(BrokerError):
            await fencing.own_identity()
        in_use = await fencing.own_identity()
        stuck.clear()
        await fencing.fence([FIRST], retried=[FIRST])
        return in_use.transactional_id, (await fencing.own_identity()).transactional_id

    assert asyncio.run(main()) == ("id1", "id1")


def test_an_unanswered_commit_is_counted_once_when_its_partition_is_taken_over_last():
    counted, offsets = [], {FIRST: Offset(7, "ours")}
    shared = SharedInput(
        Cluster(SETTINGS), SimpleNamespace(count=counted.append, topics=Topics((), ())), Status()
    )
    shared.work.add(Result("seven claims"), [], is_empty=False)
    shared.work.offsets = offsets

    asyncio.run(shared.resume([SECOND], {}))
    assert counted == []
    for _ in range(2):
        asyncio.run(shared.resume([FIRST], offsets))
    assert counted == ["seven claims"]


@pytest.mark.parametrize(("held", "late"), [(FIRST, SECOND), (SECOND, FIRST)])
def test_a_failing_partition_is_kept_apart_even_when_its_fetch_ends_in_mid_transaction(held, late):
    job = SimpleNamespace(fan_out=1, topics=Topics((), ()))
    holding = [held]

    def take(most_records, most_bytes, among):
        taken = [each for each in holding if not among or each in among]
        holding[:] = [each for each in holding if each not in taken]
        return [Run(each, [SimpleNamespace(offset=0, value=b"", headers=[])], 0) for each in taken]

    reader, taken = SimpleNamespace(holding=holding, take=take), []
    for runs, _ in SharedInput(Cluster(SETTINGS), job, Status()).batches(reader, 1 << 20, {FIRST}):
        taken += [run.partition for run in runs]
        holding += [late] if taken == [held] else []

    assert (taken, holding) == ([held], [late])


def test_a_write_has_the_20_seconds_that_event_hubs_asks_and_can_still_be_committed():
    given = batches.ProduceRequest(None, {}).prepare({0: (3, 7)}).timeout

    assert 20_000 <= given < 1000 * connections.STEP_SECONDS < producer._TRANSACTION_TIMEOUT_MS


def test_one_broker_is_not_believed_for_ever(monkeypatch):
    monkeypatch.setattr("monitor.kafka.client.cluster._CONTACT_SECONDS", 0)
    monkeypatch.setattr("monitor.kafka.client.cluster._REFRESH_SECONDS", 0.01)
    cluster, asked = Cluster(SETTINGS), []

    async def send(address, *_):
        asked.append(address[0])
        if len(asked) > 3:
            raise InterruptedError
        return SimpleNamespace(topics=[], brokers=[(1, "one", 1), (2, "two", 1)])

    cluster.connections.send = send
    with pytest.raises(InterruptedError):
        asyncio.run(cluster.follow())
    assert asked == ["one", "two", "one", "two"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    stand_in = SimpleNamespace(monotonic=lambda: clock.now)
    for module in ("reader", "cluster"):
        monkeypatch.setattr(f"monitor.kafka.client.{module}.time", stand_in)
    return clock


def test_only_a_transaction_that_was_seen_to_stay_open_holds_back(clock):
    reader = Reader(Cluster(SETTINGS), topics=())
    reader.seek(FIRST, 100)

    def held_back_after(seconds, is_fetched):
        clock.now += seconds
        if is_fetched:
            answer = FetchAnswer(FIRST, 0, 105, 100, (), b"")
            reader._accept(answer, reader._cursors.all[FIRST], ("one", 1))
        return reader.held_back()[FIRST]

    assert held_back_after(0, is_fetched=True) == (0, 0)
    assert held_back_after(10, is_fetched=False) == (0, 0)
    assert held_back_after(0, is_fetched=True) == (5, 10)
    assert held_back_after(400, is_fetched=False) == (0, 0)


def test_denied_settings_are_asked_for_again_but_seldom(clock):
    denial = (Code.TOPIC_AUTHORIZATION_FAILED, "", 2, "claims", [])
    answers = [denial, (0, "", 2, "claims", [("max.message.bytes", "5000000")])]

    async def ask(request):
        return SimpleNamespace(resources=[answers.pop(0)])

    settings = TopicSettings(ask)
    settings.topics = ["claims"]
    asked = []
    for _ in range(11):
        asked.append(asyncio.run(settings.read()))
        clock.now += 60

    assert asked == [True, *[False] * 9, True]
    assert settings.max_batch_bytes("claims") == 5_000_000
