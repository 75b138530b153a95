"""One owned input partition, from its first fetch to its last commit.

aiokafka sends no group generation with a transaction's offsets, so the group cannot fence a replica
that stalls and then carries on. The transactional id does it instead: there is one per input
partition, and whoever started a producer under it last is the only one who can commit.

Taking over:
1. Start the producer. That fences the previous owner and settles its open transaction.
2. Only now read the committed offset. Nobody else can move it while our producer is good.
3. Seek there, always, and resume fetching.

Each cycle:
4. Begin, and send the claims and rejects.
5. Wait for every delivery.
6. Commit the position with them.
7. Only now count them.

Records belong to the producer that they were fetched under. After any error we drop both and go
back to step 1, so a replica that was frozen at any point either gets fenced or re-reads the offset.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata

from monitor.transport.base import Job
from monitor.transport.health import Health
from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.failures import CLIENT_ERRORS, explain, needs_an_operator
from monitor.transport.kafka.inbox import Inbox
from monitor.transport.kafka.offsets import committed_offsets
from monitor.transport.kafka.packing import Record
from monitor.transport.kafka.sink import STEP_SECONDS, Receipt, Sink
from monitor.transport.kafka.tasks import Backoff, wait_for_event

log = logging.getLogger(__name__)

CHUNK_RECORDS = 2000
UNSERVED_SECONDS = 30.0
_FULL_BYTES = 8 * 1024 * 1024
_FAILURES_BEFORE_NOT_READY = 3
_REPEAT_LOG_SECONDS = 30.0


@dataclass
class Shared:
    """What all partitions have in common. It outlives consumers."""

    cluster: Cluster
    job: Job
    health: Health
    partitions_at_start: int
    unanswered: dict[int, Receipt] = field(default_factory=dict)
    """By partition, a commit that may or may not have succeeded."""
    _logged_at: dict[str, float] = field(default_factory=dict)

    def log_retry(self, source: TopicPartition, error: Exception) -> None:
        """One line for a cause, however many partitions meet it."""
        kind, now = type(error).__name__, time.monotonic()
        if now - self._logged_at.get(kind, -_REPEAT_LOG_SECONDS) >= _REPEAT_LOG_SECONDS:
            self._logged_at[kind] = now
            log.warning("partition_retry", {"partition": source.partition, "cause": explain(error)})


class PartitionWorker:
    """The partition must be paused when this is made."""

    def __init__(
        self,
        shared: Shared,
        consumer: Any,
        source: TopicPartition,
        freed: asyncio.Event,
        interval_seconds: float,
    ) -> None:
        self._interval_seconds = interval_seconds
        self._shared, self._consumer, self._source, self._freed = shared, consumer, source, freed
        self.has_started = False
        self.is_fetching = False
        self._inbox = Inbox()
        self._publishing_bytes = 0
        self._position = 0
        self._waiting_since = time.time()
        self._committed: int | None = None
        self._is_out_of_range = False
        self._chunk_records = CHUNK_RECORDS // 10
        self._wake, self._hurry, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._backoff = Backoff()

    @property
    def held_bytes(self) -> int:
        return self._inbox.bytes_added + self._publishing_bytes

    @property
    def wants_records(self) -> bool:
        return self.is_fetching and self.held_bytes < _FULL_BYTES

    @property
    def lag(self) -> int | None:
        stable = self._consumer.last_stable_offset(self._source)
        if stable is None or self._committed is None:
            return None
        return int(max(stable - self._committed, 0))

    def accept(self, records: list[Record], position: int) -> None:
        """Take fetched records. `position` is past them, and past any control records after."""
        if records:
            self._inbox.add(records)
            if self._inbox.bytes_added >= _FULL_BYTES // 8:
                self._hurry.set()
        elif self.lag == 0:  # No commit is coming that could show we have recovered.
            self._note_success()
        if position != self._position:
            self._position = position
            self._wake.set()

    def check_fetching(self) -> None:
        """aiokafka retries most fetch errors for ever, and meanwhile the partition looks idle."""
        if not self.is_fetching or self._inbox or self._publishing_bytes:
            self._waiting_since = time.time()
        answered = (self._consumer.last_poll_timestamp(self._source) or 0) / 1000
        health, part = self._shared.health, (self._source, "fetching")
        if time.time() - max(answered, self._waiting_since) > UNSERVED_SECONDS:
            health.report(f"no broker is serving a partition of {self._source.topic}", part)
        else:
            health.clear(part)

    def fell_out_of_range(self) -> None:
        self._stop_fetching()
        self._is_out_of_range = True
        self._wake.set()

    def close(self) -> None:
        """Have `run` commit what it holds and return."""
        self.is_fetching = False
        for event in (self._closing, self._wake, self._hurry):
            event.set()

    async def run(self) -> None:
        """Retries everything but ProducerFenced, after which only the group knows the owner."""
        try:
            while not self._closing.is_set():
                sink = Sink(self._shared.cluster, self._source, self._consumer)
                try:
                    await self._take_over(sink)
                    await self._cycle(sink)
                    continue
                except errors.ProducerFenced:
                    raise
                except CLIENT_ERRORS as error:
                    self._note_failure(error, sink)
                finally:
                    self._drop_records()
                    await sink.discard()
                await self._backoff.wait(self._closing)
        finally:
            self._shared.health.clear(self._source)
            self._shared.health.clear((self._source, "fetching"))

    async def _take_over(self, sink: Sink) -> None:
        await sink.start()
        committed = await self._read_committed()
        unanswered = self._shared.unanswered.pop(self._source.partition, None)
        if unanswered is not None and unanswered.offset == committed:
            unanswered.settle(self._shared.job)
        if committed is None:
            # A partition added while we run holds nothing old, so none of it may be skipped.
            is_new = self._source.partition >= self._shared.partitions_at_start
            first, end = await self._offset_range()
            from_end = self._shared.cluster.settings.start_from == "latest" and not is_new
            await self._jump(sink, end if from_end else first, Receipt())
        else:
            self._committed = committed.offset
            self._fetch_from(committed.offset)
        self.has_started = True

    async def _cycle(self, sink: Sink) -> None:
        due = 0.0
        while True:
            await self._wake.wait()
            if (early := due - time.monotonic()) > 0:
                await wait_for_event(self._hurry, early)
            if sink.is_outdated:
                return
            due = time.monotonic() + self._interval_seconds
            is_last = self._closing.is_set()
            if not is_last:
                self._wake.clear()
                self._hurry.clear()
            if self._position != self._committed:
                await self._publish_inbox(sink)
            if is_last:
                return
            if self._is_out_of_range and not self._inbox:
                await self._skip_gap(sink)

    async def _publish_inbox(self, sink: Sink) -> None:
        inbox, position = self._inbox, self._position
        self._inbox, self._publishing_bytes = Inbox(), inbox.bytes_added
        receipt = Receipt()
        await sink.begin()
        while inbox:
            records = inbox.take(self._chunk_records)
            outputs = await sink.publish(records, self._shared.job, receipt)
            # A message may give many claims; keep a chunk's work, and so the loop's pauses, even.
            self._chunk_records = max(CHUNK_RECORDS * len(records) // max(outputs, len(records)), 1)
            del records
            if inbox:
                await asyncio.sleep(0)
        await self._commit(sink, position, receipt)
        self._publishing_bytes = 0
        self._freed.set()

    async def _commit(self, sink: Sink, position: int, receipt: Receipt) -> None:
        await sink.wait_for_deliveries()
        receipt.offset = sink.sign(position)
        self._shared.unanswered[self._source.partition] = receipt
        await sink.commit(receipt.offset)
        del self._shared.unanswered[self._source.partition]
        self._committed = position
        receipt.settle(self._shared.job)
        self._note_success()

    async def _skip_gap(self, sink: Sink) -> None:
        first, end = await self._offset_range()
        where = {"topic": self._source.topic, "partition": self._source.partition}
        where["offset"] = position = self._position
        receipt = Receipt()
        if position < first:
            lost = first - position
            receipt.counts.append(partial(self._shared.job.expired, self._source.topic, lost))
            receipt.counts.append(partial(log.error, "records_expired", where | {"records": lost}))
            position = first
        elif position > end:
            # Deleting a topic deletes its offsets. If ours is still there, the log was truncated.
            position = first if await self._read_committed() is None else end
            log.error("offset_past_the_end", where | {"resuming_at": position})
        await self._jump(sink, position, receipt)

    async def _jump(self, sink: Sink, position: int, receipt: Receipt) -> None:
        """Commit a starting point before reading from it, so that a restart finds the same one."""
        await sink.begin()
        await self._commit(sink, position, receipt)
        self._fetch_from(position)

    async def _read_committed(self) -> OffsetAndMetadata | None:
        async with asyncio.timeout(STEP_SECONDS):
            return (await committed_offsets(self._consumer, [self._source])).get(self._source)

    async def _offset_range(self) -> tuple[int, int]:
        async with asyncio.timeout(STEP_SECONDS):
            first = await self._consumer.beginning_offsets([self._source])
            end = await self._consumer.end_offsets([self._source])
        return first[self._source], end[self._source]

    def _fetch_from(self, position: int) -> None:
        self._position, self._is_out_of_range = position, False
        if not self._closing.is_set():
            self._consumer.seek(self._source, position)
            self._consumer.resume(self._source)
            self.is_fetching = True
            self._freed.set()

    def _stop_fetching(self) -> None:
        if self.is_fetching:
            self.is_fetching = False
            self._consumer.pause(self._source)

    def _drop_records(self) -> None:
        self._stop_fetching()
        self._inbox, self._publishing_bytes = Inbox(), 0
        self._freed.set()

    def _note_success(self) -> None:
        self._backoff.reset()
        self._shared.health.clear(self._source)

    def _note_failure(self, error: Exception, sink: Sink) -> None:
        if isinstance(error, errors.MessageSizeTooLargeError | errors.RecordListTooLargeError):
            self._shared.cluster.batch_was_too_large(sink.smallest_limit)
        if needs_an_operator(error) or self._backoff.failures >= _FAILURES_BEFORE_NOT_READY:
            self._shared.health.report(explain(error), self._source)
        else:
            self._shared.log_retry(self._source, error)
