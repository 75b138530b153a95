"""One consumer's life in the group: it fetches, and hands records to a worker per partition."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from monitor.transport.kafka.clients import check_fetcher, close_consumer, member_options
from monitor.transport.kafka.partition import CHUNK_RECORDS, PartitionWorker, Shared
from monitor.transport.kafka.tasks import TaskScope, wait_for_event

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 8.0
_START_SECONDS = 10.0
_TURN_SECONDS = 0.25
_SWEEP_SECONDS = 1.0
_PACED_PARTITIONS = 8
_HELD_BYTES = 32 * 1024 * 1024
_FETCH_BYTES = 4 * 1024 * 1024


class Session(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, shared: Shared) -> None:
        self._shared, self._settings = shared, shared.cluster.settings
        self._consumer = AIOKafkaConsumer(
            **member_options(shared.cluster),
            group_id=self._settings.group_id,
            fetch_max_bytes=_FETCH_BYTES,
            fetch_min_bytes=_FETCH_BYTES // 16,
        )
        self._scope = TaskScope()
        self._workers: dict[TopicPartition, PartitionWorker] = {}
        self._worker_tasks: set[asyncio.Task[None]] = set()
        self._freed = asyncio.Event()
        self._failure: BaseException | None = None
        self._has_joined = self._is_closing = False
        self._fetch_records = 16

    def lag(self) -> dict[tuple[str, int], int]:
        lags = {source: worker.lag for source, worker in self._workers.items()}
        return {source: lag for source, lag in lags.items() if lag is not None}

    async def run(self, stopping: asyncio.Event) -> None:
        """Returns when stopped or fenced. Raises ConfigError or one of CLIENT_ERRORS."""
        checking = asyncio.create_task(self._shared.cluster.keep_checking())
        checking.add_done_callback(self._note_failure)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._scope.run(self._consumer.start())
            self._consumer.subscribe([self._settings.margins_topic], listener=self)
            await self._fetch_until(stopping)
        except errors.ProducerFenced:
            # Starting the producer again would fence the other replica, and it us, for ever.
            log.warning("fenced", {"action": "rejoining the group"})
        finally:
            checking.cancel()
            await self._close(_DRAIN_SECONDS if stopping.is_set() else 1.0)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Must not wait: no heartbeat is sent until it returns."""
        self._consumer.pause(*assigned)
        if self._is_closing:
            return
        # A transaction costs as much as several hundred claims, and each partition has its own.
        interval_ms = self._settings.commit_interval_ms * max(len(assigned) / _PACED_PARTITIONS, 1)
        # The broker gathers an interval's worth, so that a trickle takes few fetches too.
        self._consumer._fetcher._fetch_max_wait_ms = int(min(max(interval_ms, 10), 250))
        for source in assigned:
            # Any position will do until the worker seeks; with none, aiokafka goes looking for one.
            self._consumer.seek(source, 0)
            worker = PartitionWorker(
                self._shared, self._consumer, source, self._freed, interval_ms / 1000
            )
            self._workers[source] = worker
            task = asyncio.create_task(worker.run())
            task.add_done_callback(self._note_failure)
            self._worker_tasks.add(task)
        self._has_joined = True
        log.info("assigned", {"partitions": sorted(source.partition for source in assigned)})

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        # The group waits one session timeout for us to rejoin.
        await self._stop_workers(min(self._settings.session_timeout_ms / 3000, _DRAIN_SECONDS))

    async def _fetch_until(self, stopping: asyncio.Event) -> None:
        next_sweep = 0.0
        is_ready = False
        while not stopping.is_set():
            self._shared.health.turn()
            if self._failure is not None:
                raise self._failure
            check_fetcher(self._consumer)
            if not is_ready and self._has_joined:
                is_ready = all(worker.has_started for worker in self._workers.values())
                if is_ready:
                    self._shared.health.clear()
            await self._fetch()
            if time.monotonic() >= next_sweep:
                # Control records and aborted ones move a position without giving a record. Left
                # uncommitted, they would show in outside tools as lag that never goes away.
                await self._hand_over({source: [] for source in self._workers})
                for worker in self._workers.values():
                    worker.check_fetching()
                next_sweep = time.monotonic() + _SWEEP_SECONDS

    async def _fetch(self) -> None:
        workers = self._workers
        wanted = [source for source, worker in workers.items() if worker.wants_records]
        if not wanted or sum([worker.held_bytes for worker in workers.values()]) >= _HELD_BYTES:
            # Ask for a partition that cannot be ours: this takes no records, but it surfaces the
            # group's errors and shows aiokafka that we are alive.
            await self._getmany([TopicPartition("", -1)], 0)
            self._freed.clear()
            await wait_for_event(self._freed, _TURN_SECONDS)
            return
        # A worker that comes to want records must not wait long for this call to end.
        seconds = _TURN_SECONDS if len(wanted) == len(workers) else 0.02
        await self._hand_over(await self._getmany(wanted, seconds))

    async def _getmany(self, sources: list[TopicPartition], seconds: float) -> Any:
        try:
            # In a rebalance, getmany ignores its own timeout.
            with suppress(TimeoutError):
                async with asyncio.timeout(2 * _TURN_SECONDS):
                    return await self._consumer.getmany(
                        *sources, timeout_ms=seconds * 1000, max_records=self._fetch_records
                    )
        except errors.OffsetOutOfRangeError as error:
            # Raised only by a call that took no records. Any other error may have cost us some,
            # so it ends the session, and every partition seeks again.
            for source in error.args[0].keys() & self._workers.keys():
                self._workers[source].fell_out_of_range()
        return {}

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

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._failure = task.exception() or self._failure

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

    async def _close(self, drain_seconds: float) -> None:
        self._is_closing = True
        await self._stop_workers(drain_seconds)
        await close_consumer(self._scope, self._consumer)
