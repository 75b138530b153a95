"""The drift topic: where `watch` publishes, and what it restores itself from."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from monitor.transport.kafka.clients import close_consumer, discard_producer
from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.sink import STEP_SECONDS
from monitor.transport.kafka.tasks import TaskScope
from monitor.transport.observer import Entry

# A transaction left open holds up every reader of the topic for this long.
_TRANSACTION_TIMEOUT_MS = 20_000


class Journal:
    """Never reused after an error. Each method but `discard` may raise one of CLIENT_ERRORS."""

    def __init__(self, cluster: Cluster, group_id: str) -> None:
        self._cluster, self._group_id = cluster, group_id
        self._topic = cluster.settings.drift_topic
        self.is_transactional = cluster.settings.delivery == "exactly_once"
        self._producer = AIOKafkaProducer(
            **cluster.client_options(),
            transactional_id=f"{cluster.settings.group_id}:watch"
            if self.is_transactional
            else None,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            acks="all",
        )
        self._scope = TaskScope()

    async def open(self) -> list[Entry]:
        """Fence the previous writer, and only then read all that was written."""
        async with asyncio.timeout(STEP_SECONDS):
            await self._scope.run(self._producer.start())
        scope = TaskScope()
        reader = AIOKafkaConsumer(
            **self._cluster.client_options(),
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,
        )
        try:
            return await scope.run(self._read(reader))
        finally:
            await asyncio.shield(close_consumer(scope, reader))

    async def append(self, entries: Sequence[Entry], offsets: Mapping[Any, Any]) -> None:
        """With transactions, commits `offsets` too. If this raises, it may still have worked."""
        async with asyncio.timeout(STEP_SECONDS):
            if self.is_transactional:
                await self._producer.begin_transaction()
            # One at a time, so that what was written is always a prefix. Entries are rare.
            for entry in entries:
                await self._producer.send_and_wait(
                    self._topic, entry.value, entry.key, headers=list(entry.headers.items())
                )
            if self.is_transactional:
                await self._producer.send_offsets_to_transaction(offsets, self._group_id)
                await self._producer.commit_transaction()

    async def discard(self) -> None:
        await discard_producer(self._scope, self._producer)

    async def _read(self, reader: Any) -> list[Entry]:
        numbers = range(self._cluster.topics[self._topic].partitions)
        unfinished = {TopicPartition(self._topic, number) for number in numbers}
        entries: list[Entry] = []
        ends: dict[TopicPartition, int] = {}
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(STEP_SECONDS) as deadline:
            await reader.start()
            reader.assign(unfinished)
            while unfinished:
                for records in (await reader.getmany(timeout_ms=50)).values():
                    entries += [Entry(each.key, each.value, dict(each.headers)) for each in records]
                    deadline.reschedule(loop.time() + STEP_SECONDS)
                for source in list(unfinished):
                    # The last stable offset could hide our entries behind another's transaction.
                    if (end := reader.highwater(source)) is not None:
                        ends.setdefault(source, end)
                        if await reader.position(source) >= ends[source]:
                            unfinished.remove(source)
        return entries
