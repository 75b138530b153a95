"""One spell as the active `watch`: take over, then read, publish and commit.

Taking over:

1. Start the producer, which fences the previous `watch`, then read the journal and the offsets.
2. If the offsets carry this process's signature, nobody else has been at work, and the observer
   goes on from memory. Otherwise it is restored from the journal, and reads from the offsets.
3. Commit, which signs the offsets.

An entry is never in the journal before the offsets of the messages that caused it are committed, so
no replay can cause it again. With transactions both go in one. Without, the offsets go first: the
group refuses them from a member that it has replaced, and a crash between the two loses the entry,
where the other order would end and restart an incident on the replay.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata

from monitor.transport.health import Health
from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.journal import Journal
from monitor.transport.kafka.merge import TimestampMerge
from monitor.transport.kafka.offsets import committed_offsets
from monitor.transport.kafka.sink import STEP_SECONDS
from monitor.transport.observer import Entry, Observer

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_REJOIN_SECONDS = 5.0
_POLL_MS = 200
_MOST_RECORDS = 10_000
_POLL_BYTES = 8 * 1024 * 1024


@dataclass
class Progress:
    """What outlives terms and consumers."""

    cluster: Cluster
    observer: Observer
    health: Health
    positions: Mapping[int, int] = field(default_factory=dict)
    """By partition, the offset after all that the observer has read."""
    signature: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def group_id(self) -> str:
        return f"{self.cluster.settings.group_id}-watch"

    def forget(self) -> None:
        """Another `watch` is at work, so what we remember is out of date."""
        self.positions, self.signature = {}, uuid.uuid4().hex
        self.observer.restore([], 0)


class Term:
    """Its partitions must be paused. `run` may be cancelled at any point, and loses nothing."""

    def __init__(self, progress: Progress, consumer: Any, sources: Collection[Any]) -> None:
        self._progress, self._observer, self._consumer = progress, progress.observer, consumer
        self._sources: dict[int, TopicPartition] = {each.partition: each for each in sources}
        self._committed: Mapping[int, int] = {}
        self._poll_records = 16

    def lag(self) -> dict[tuple[str, int], int]:
        return {
            source: max(end - self._committed[number], 0)
            for number, source in self._sources.items()
            if self._committed and (end := self._consumer.last_stable_offset(source)) is not None
        }

    async def run(self, stopping: asyncio.Event) -> None:
        """Raises one of CLIENT_ERRORS, after which a new term can go on."""
        journal = Journal(self._progress.cluster, self._progress.group_id)
        try:
            await self._take_over(await journal.open())
            while not stopping.is_set():
                with suppress(errors.OffsetOutOfRangeError):
                    await self._follow(journal, stopping)
            await self._commit(journal)
        finally:
            await asyncio.shield(journal.discard())

    async def _take_over(self, entries: list[Entry]) -> None:
        progress = self._progress
        async with asyncio.timeout(STEP_SECONDS):
            found = await committed_offsets(self._consumer, self._sources.values())
        marks = [(offset.metadata or "").partition(":") for offset in found.values()]
        is_unbroken = {signature for signature, _, _ in marks} == {progress.signature}
        if is_unbroken:
            written = {entry.value for entry in entries}
            self._observer.published(sum(each.value in written for each in self._observer.outbox))
        else:
            progress.forget()
            progress.positions = {each.partition: found[each].offset for each in found}
            counts = [int(count) for _, _, count in marks if count.isdecimal()]
            self._observer.restore(entries, max(counts, default=0))
        log.info("active", {"partitions": len(self._sources), "restored": not is_unbroken})

    async def _follow(self, journal: Journal, stopping: asyncio.Event) -> None:
        progress = self._progress
        await self._seek()
        await self._commit(journal)
        progress.health.clear()
        # A scorer that dies leaves its partitions silent until the group has replaced it.
        failover_seconds = progress.cluster.settings.session_timeout_ms / 1000 + _REJOIN_SECONDS
        merge = TimestampMerge(progress.positions, failover_seconds)
        due = time.monotonic() + _COMMIT_SECONDS
        while not stopping.is_set():
            await self._fetch(merge)
            paused = merge.paused
            if values := merge.release(time.monotonic()):
                self._observer.read(values)
            progress.positions = merge.positions
            self._consumer.pause(*(self._sources[number] for number in merge.paused - paused))
            self._consumer.resume(*(self._sources[number] for number in paused - merge.paused))
            is_due = time.monotonic() >= due and progress.positions != self._committed
            if is_due or self._observer.outbox:
                await self._commit(journal)
                due = time.monotonic() + _COMMIT_SECONDS
            await asyncio.sleep(0)  # A poll that finds records waiting never yields.

    async def _seek(self) -> None:
        """Read on from our positions, or from the nearest offsets that still exist."""
        sources, known = list(self._sources.values()), self._progress.positions
        self._consumer.pause(*sources)
        async with asyncio.timeout(STEP_SECONDS):
            firsts = await self._consumer.beginning_offsets(sources)
            ends = await self._consumer.end_offsets(sources)
        # A partition that was added later holds nothing old, so none of it may be skipped.
        from_end = self._progress.cluster.settings.start_from == "latest" and not known
        positions = {}
        for number, source in self._sources.items():
            first, end = firsts[source], ends[source]
            position = known.get(number, end if from_end else first)
            where = {"topic": source.topic, "partition": number, "offset": position}
            if position < first:
                self._observer.expired(first - position)
                log.error("records_expired", where | {"records": first - position})
            elif position > end:
                log.error("offset_past_the_end", where | {"resuming_at": end})
            positions[number] = min(max(position, first), end)
            self._consumer.seek(source, positions[number])
        self._progress.positions = positions
        self._consumer.resume(*sources)

    async def _fetch(self, merge: TimestampMerge) -> None:
        fetched = await self._consumer.getmany(timeout_ms=_POLL_MS, max_records=self._poll_records)
        now, clock_ms = time.monotonic(), int(time.time() * 1000)
        for source, records in fetched.items():
            merge.add(source.partition, records, now, clock_ms)
        for number, source in self._sources.items():
            position = await self._consumer.position(source)
            merge.fetched(number, position, self._consumer.last_stable_offset(source))
        if fetched:
            # Large messages can be tiny on the wire, so the fetch size alone does not bound them.
            size = max(1, *(len(records[-1].value or b"") for records in fetched.values()))
            most = min(_MOST_RECORDS, 4 * self._poll_records, _POLL_BYTES // size)
            self._poll_records = max(most, 1)

    async def _commit(self, journal: Journal) -> None:
        positions, entries = self._progress.positions, list(self._observer.outbox)
        mark = f"{self._progress.signature}:{self._observer.count}"
        offsets = {self._sources[at]: OffsetAndMetadata(positions[at], mark) for at in positions}
        if offsets and not (entries and journal.is_transactional):
            async with asyncio.timeout(STEP_SECONDS):
                await self._consumer.commit(offsets)
        if entries:
            await journal.append(entries, offsets)
            self._observer.published(len(entries))
        self._committed = positions
        self._observer.committed()
