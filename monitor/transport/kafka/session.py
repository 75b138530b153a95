"""The scorer's consumer: it fetches, and hands records to a worker per partition."""

import asyncio
import logging
import time
from collections.abc import Collection
from typing import Any

from aiokafka import TopicPartition, errors

from monitor.transport.kafka.member import TURN_SECONDS, GroupMember
from monitor.transport.kafka.partition import CHUNK_RECORDS, PartitionWorker, Shared
from monitor.transport.kafka.tasks import wait_for_event

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 8.0
_SWEEP_SECONDS = 1.0
_PACED_PARTITIONS = 8
_HELD_BYTES = 32 * 1024 * 1024
_FETCH_BYTES = 4 * 1024 * 1024


class Session(GroupMember):
    def __init__(self, shared: Shared) -> None:
        self._shared, self._settings = shared, shared.cluster.settings
        super().__init__(
            shared.cluster,
            shared.health,
            self._settings.margins_topic,
            group_id=self._settings.group_id,
            fetch_max_bytes=_FETCH_BYTES,
            fetch_min_bytes=_FETCH_BYTES // 16,
        )
        self._workers: dict[TopicPartition, PartitionWorker] = {}
        self._worker_tasks: set[asyncio.Task[None]] = set()
        self._freed = asyncio.Event()
        self._is_taking_over = False
        self._fetch_records = 16
        self._next_sweep = 0.0

    def lag(self) -> dict[tuple[str, int], int]:
        lags = {source: worker.lag for source, worker in self._workers.items()}
        return {source: lag for source, lag in lags.items() if lag is not None}

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._is_taking_over = False
        # The group waits one session timeout for us to rejoin.
        await self._stop_workers(min(self._settings.session_timeout_ms / 3000, _DRAIN_SECONDS))

    def _begin(self, assigned: Collection[TopicPartition]) -> None:
        # A transaction costs as much as several hundred claims, and each partition has its own.
        interval_ms = self._settings.commit_interval_ms * max(len(assigned) / _PACED_PARTITIONS, 1)
        # The broker gathers an interval's worth, so that a trickle takes few fetches too.
        self._consumer._fetcher._fetch_max_wait_ms = int(min(max(interval_ms, 10), 250))
        for source in assigned:
            worker = PartitionWorker(
                self._shared, self._consumer, source, self._freed, interval_ms / 1000
            )
            self._workers[source] = worker
            task = asyncio.create_task(worker.run())
            task.add_done_callback(self._note_failure)
            self._worker_tasks.add(task)
        self._is_taking_over = True
        log.info("assigned", {"partitions": sorted(source.partition for source in assigned)})

    async def _turn(self) -> None:
        if self._is_taking_over and all(worker.has_started for worker in self._workers.values()):
            self._is_taking_over = False
            self._health.clear()
        await self._fetch()
        if time.monotonic() >= self._next_sweep:
            # Control records and aborted ones move a position without giving a record. Left
            # uncommitted, they would show in outside tools as lag that never goes away.
            await self._hand_over({source: [] for source in self._workers})
            for worker in self._workers.values():
                worker.check_fetching()
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS

    async def _finish(self, may_drain: bool) -> None:
        await self._stop_workers(_DRAIN_SECONDS if may_drain else 1.0)

    async def _fetch(self) -> None:
        workers = self._workers
        wanted = [source for source, worker in workers.items() if worker.wants_records]
        if not wanted or sum([worker.held_bytes for worker in workers.values()]) >= _HELD_BYTES:
            await self._keep_alive()
            self._freed.clear()
            await wait_for_event(self._freed, TURN_SECONDS)
            return
        # A worker that comes to want records must not wait long for this call to end.
        timeout_ms = TURN_SECONDS * 1000 if len(wanted) == len(workers) else 20
        try:
            fetched = await self._getmany(
                *wanted, timeout_ms=timeout_ms, max_records=self._fetch_records
            )
        except errors.OffsetOutOfRangeError as error:
            # Raised only by a call that took no records. Any other error may have cost us some,
            # so it ends the session, and every partition seeks again.
            for source in error.args[0].keys() & self._workers.keys():
                self._workers[source].fell_out_of_range()
        else:
            await self._hand_over(fetched)

    async def _hand_over(self, fetched: dict[TopicPartition, list[Any]]) -> None:
        """Never yields, since an assigned partition always has a position."""
        largest = 0
        for source, records in fetched.items():
            worker = self._workers.get(source)
            if worker is not None and worker.is_fetching:
                worker.accept(records, await self._consumer.position(source))
            if records:
                largest = max(largest, len(records[-1].value or b""), 1)
        if largest:
            # Large messages can be tiny on the wire, so the fetch size alone does not bound them.
            most = min(CHUNK_RECORDS, 4 * self._fetch_records, _FETCH_BYTES // largest)
            self._fetch_records = max(most, 1)

    async def _stop_workers(self, seconds: float) -> None:
        for worker in self._workers.values():
            worker.close()
        self._workers = {}
        if tasks := set(self._worker_tasks):
            _, late = await asyncio.wait(tasks, timeout=seconds)
            while late:
                for task in late:
                    task.cancel()
                _, late = await asyncio.wait(late, timeout=1.0)
            self._worker_tasks -= tasks
