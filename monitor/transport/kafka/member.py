"""One consumer's life in a group, as far as it is the same for both daemons."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from monitor.transport.health import Health
from monitor.transport.kafka.clients import close_consumer
from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.tasks import TaskScope

log = logging.getLogger(__name__)

TURN_SECONDS = 0.25
_START_SECONDS = 10.0


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """Never reused. Subclasses do their work in tasks, and pass each to `_note_failure`."""

    def __init__(self, cluster: Cluster, health: Health, topic: str, **options: Any) -> None:
        self._cluster, self._health, self._topic = cluster, health, topic
        session_ms = cluster.settings.session_timeout_ms
        self._consumer = AIOKafkaConsumer(
            **cluster.client_options(),
            **options,
            enable_auto_commit=False,
            isolation_level="read_committed",
            # Any other value skips expired records without telling us.
            auto_offset_reset="none",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 1000),
            request_timeout_ms=session_ms + 20_000,
            metadata_max_age_ms=5_000,
        )
        self._failure: BaseException | None = None
        self._is_closing = False

    async def run(self, stopping: asyncio.Event) -> None:
        """Returns when stopped or fenced. Raises ConfigError or one of CLIENT_ERRORS."""
        scope = TaskScope()
        checking = asyncio.create_task(self._cluster.keep_checking())
        checking.add_done_callback(self._note_failure)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await scope.run(self._consumer.start())
            self._consumer.subscribe([self._topic], listener=self)
            while not stopping.is_set():
                self._health.turn()
                self._raise_any_failure()
                await self._turn()
        except errors.ProducerFenced:
            # Starting the producer again would fence the other replica, and it us, for ever.
            log.warning("fenced", {"action": "rejoining the group"})
        finally:
            self._is_closing = True
            checking.cancel()
            await self._finish(may_drain=stopping.is_set())
            await close_consumer(scope, self._consumer)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Must not wait: no heartbeat is sent until it returns."""
        self._consumer.pause(*assigned)
        for source in assigned:
            # Any position will do until the work seeks; with none, aiokafka goes looking for one.
            self._consumer.seek(source, 0)
        if not self._is_closing:
            self._begin(assigned)

    @abstractmethod
    def _begin(self, assigned: Collection[TopicPartition]) -> None:
        """Start the tasks that work on these paused partitions."""

    @abstractmethod
    async def _turn(self) -> None:
        """Must return within a few TURN_SECONDS, and call `_getmany` or `_keep_alive`."""

    @abstractmethod
    async def _finish(self, may_drain: bool) -> None:
        """End the tasks, within a deadline."""

    async def _getmany(self, *sources: TopicPartition, **options: Any) -> Any:
        # In a rebalance, getmany ignores its own timeout.
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * TURN_SECONDS):
                return await self._consumer.getmany(*sources, **options)
        return {}

    async def _keep_alive(self) -> None:
        """Takes no records, but surfaces the group's errors and shows aiokafka that we are here."""
        await self._getmany(TopicPartition("", -1))

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._failure = task.exception() or self._failure

    def _raise_any_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
        # Once aiokafka's fetching task has died, `getmany` just looks idle.
        fetching = self._consumer._fetcher.error_future
        if fetching.done():
            cause = None if fetching.cancelled() else fetching.exception()
            raise errors.KafkaError("the consumer stopped fetching") from cause
