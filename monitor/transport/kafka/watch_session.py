"""One consumer's life in the group of `watch`: it stands by, or it is active for a term."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from monitor.core.settings import KafkaSettings
from monitor.transport.health import Health
from monitor.transport.kafka.bare_records import use_bare_records
from monitor.transport.kafka.clients import close_consumer, member_options
from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.election import OldestTakesAll
from monitor.transport.kafka.merge import HELD_BYTES
from monitor.transport.kafka.supervision import supervise
from monitor.transport.kafka.tasks import TaskScope, wait_for_event
from monitor.transport.kafka.watch_term import Progress, Term
from monitor.transport.observer import Observer

log = logging.getLogger(__name__)

_START_SECONDS = 10.0
_DRAIN_SECONDS = 5.0
_TURN_SECONDS = 0.25
_FETCH_BYTES = 2 * 1024 * 1024


class WatchTransport:
    """Claims in, drift events out. `watch_term` has the commit order."""

    def __init__(self, settings: KafkaSettings) -> None:
        """Raises ConfigError for a certificate or password file that cannot be read."""
        self.health = Health()
        self._cluster = Cluster(settings, ["claims_topic", "drift_topic"])
        self._session: _Session | None = None

    def lag(self) -> Mapping[tuple[str, int], int]:
        term = self._session and self._session.term
        return term.lag() if term else {}

    async def run(self, observer: Observer, stopping: asyncio.Event) -> None:
        """Rides out whatever may pass. Raises ConfigError for what must be fixed before a start."""
        use_bare_records()
        progress = Progress(self._cluster, observer, self.health)

        async def run_session() -> None:
            self._session = _Session(progress, stopping)
            await self._session.run()

        await supervise(self._cluster, run_session, self.health, stopping)


class _Session(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, progress: Progress, stopping: asyncio.Event) -> None:
        self._progress, self._stopping = progress, stopping
        claims = progress.cluster.topics[progress.cluster.settings.claims_topic]
        share = HELD_BYTES // 2 // claims.partitions
        self._consumer = AIOKafkaConsumer(
            **member_options(progress.cluster),
            group_id=progress.group_id,
            partition_assignment_strategy=[OldestTakesAll()],
            fetch_max_bytes=_FETCH_BYTES,
            # A fetch ends in part of a batch, which is wasted, so take all that the merge can hold.
            max_partition_fetch_bytes=min(max(share, _FETCH_BYTES // 4), _FETCH_BYTES),
            # The broker gathers records for this long, so a trickle costs few requests.
            fetch_min_bytes=64 * 1024,
            fetch_max_wait_ms=100,
        )
        self._scope = TaskScope()
        self.term: Term | None = None
        self._term_task: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._is_closing = False

    async def run(self) -> None:
        """Returns when stopped or fenced. Raises ConfigError or one of CLIENT_ERRORS."""
        checking = asyncio.create_task(self._progress.cluster.keep_checking())
        checking.add_done_callback(self._note_failure)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._scope.run(self._consumer.start())
            self._consumer.subscribe([self._progress.cluster.settings.claims_topic], listener=self)
            while not self._stopping.is_set():
                await self._turn()
            if self._term_task is not None:
                await asyncio.wait([self._term_task], timeout=_DRAIN_SECONDS)
        except errors.ProducerFenced:
            log.warning("fenced", {"action": "rejoining the group"})
        finally:
            self._is_closing = True
            checking.cancel()
            await self._end_term()
            await close_consumer(self._scope, self._consumer)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Must not wait: no heartbeat is sent until it returns."""
        self._consumer.pause(*assigned)
        if self._is_closing:
            return
        if not assigned:
            self._progress.forget()
            self._progress.health.clear()
            log.info("standing_by")
            return
        for source in assigned:
            # Any position will do until the term seeks; with none, aiokafka goes looking for one.
            self._consumer.seek(source, 0)
        self.term = Term(self._progress, self._consumer, assigned)
        self._term_task = asyncio.create_task(self.term.run(self._stopping))
        self._term_task.add_done_callback(self._note_failure)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self._end_term()

    async def _turn(self) -> None:
        self._progress.health.turn()
        if self._failure is not None:
            raise self._failure
        # Ask for a partition that cannot be ours: this takes no records, but it surfaces the
        # group's errors and shows aiokafka that we are alive. In a rebalance it would not return.
        with suppress(TimeoutError):
            async with asyncio.timeout(_TURN_SECONDS):
                await self._consumer.getmany(TopicPartition("", -1))
        await wait_for_event(self._stopping, _TURN_SECONDS)

    async def _end_term(self) -> None:
        task, self.term = self._term_task, None
        while task is not None and not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=3.0)

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._failure = task.exception() or self._failure
