"""Keeping a job at work on Kafka, through outages and one session after another."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence
from typing import Any

from monitor.config.settings import KafkaSettings
from monitor.daemon.job import Job, SideTopics, Status
from monitor.errors import ConfigError
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.errors import BrokerError, FencedError, MisconfiguredError
from monitor.kafka.client.group import Assignment, Group
from monitor.kafka.engine.failing_partitions import FailingPartitions
from monitor.kafka.engine.inputs import Input, SharedInput
from monitor.kafka.engine.owned_input import OwnedInput
from monitor.kafka.engine.session import Session
from monitor.kafka.engine.takeover import abort_without_heir
from monitor.kafka.schema_registry import Schemas
from monitor.waiting import Backoff, first_of, wait_for_event

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 8.0
_STEADY_SECONDS = 30.0
_SIDE_TOPICS_SECONDS = 0.5
# A rolling change of an output topic looks like two deployments, and must have time to finish.
_ROLLOUT_SECONDS = 600.0
# A topic that was created a moment ago may not have reached the broker that we ask.
_FIRST_CONTACT_TRIES = 5


class KafkaEngine:
    def __init__(self, settings: KafkaSettings) -> None:
        """Raises ConfigError for a certificate or password file that cannot be read."""
        self.status = Status()
        self._cluster, self._health = Cluster(settings), self.status.health
        self._failing = FailingPartitions(self._health)
        self._schemas: Schemas | None = None
        self._job_topics: list[str] = []
        self._shared_since: float | None = None
        self.status.throttled_seconds = self._cluster.connections.throttling.seconds

    async def run(self, job: Job[Any], stopping: asyncio.Event) -> None:
        cluster, topics = self._cluster, job.topics
        if cluster.settings.schema_registry and not topics.owner:
            (topic,) = topics.inputs
            self._schemas = Schemas(cluster.settings.schema_registry, topic, self._health)
        written = [*topics.outputs, *filter(None, [topics.rejects])]
        self._job_topics = [*topics.inputs, *written]
        cluster.topic_settings.topics = () if topics.owner else written
        name = "-".join(filter(None, [cluster.settings.group_id, topics.owner]))
        group = Group(cluster, name, topics)
        try:
            await self._ride_out_outages(job, group, stopping)
        finally:
            await group.leave()
            cluster.connections.close()

    async def _ride_out_outages(self, job: Job[Any], group: Group, stopping: asyncio.Event) -> None:
        """A wrong topic or login ends the process only at the start. Later, it may come back."""
        backoff, refusals = Backoff(), 0
        job_input: Input | None = None
        side_topics, has_started = job.side_topics, False
        while not stopping.is_set():
            self._health.turn()
            if job.side_topics is not side_topics:
                side_topics, job_input = job.side_topics, None
            group.also_read = [side_topics.followed] if side_topics else []
            also_written = [side_topics.written] if side_topics else []
            self._cluster.topics = [*self._job_topics, *group.also_read, *also_written]
            began = time.monotonic()
            try:
                await first_of(self._cluster.refresh(), stopping.wait())
                if not stopping.is_set() and job.side_topics is side_topics:
                    has_started = True
                    kind = OwnedInput if job.topics.owner else SharedInput
                    job_input = job_input or kind(self._cluster, job, self.status)
                    sessions = self._run_sessions(job, job_input, group, stopping)
                    await first_of(
                        sessions, self._cluster.follow(), _until_replaced(job, side_topics)
                    )
            except BrokerError as error:
                # A missing ACL has a code. It is often granted a moment after the deployment.
                if has_started or error.code or not isinstance(error, MisconfiguredError):
                    self._health.report(str(error))
                elif (refusals := refusals + 1) >= _FIRST_CONTACT_TRIES:
                    raise ConfigError(str(error)) from None
            if time.monotonic() - began > _STEADY_SECONDS:
                backoff = Backoff()
            await wait_for_event(stopping, backoff.next_pause())

    async def _run_sessions(
        self, job: Job[Any], job_input: Input, group: Group, stopping: asyncio.Event
    ) -> None:
        while not stopping.is_set():
            joining = self._join(job, job_input, group)
            assignment = await first_of(joining, self._stay_healthy_until(stopping))
            if assignment is None:
                return
            session = Session(
                self._cluster,
                group,
                assignment,
                job,
                job_input,
                self._failing,
                self._schemas,
                self.status,
            )
            ending = asyncio.Event()
            # The group waits one session timeout for us to rejoin.
            to_rejoin = min(self._cluster.settings.session_timeout_ms / 3000, _DRAIN_SECONDS)
            try:
                await first_of(
                    self._report_foreign_members(job, assignment.foreign_topics),
                    session.run(ending, stopping),
                    _end_after(group.stay(assignment), ending, to_rejoin),
                    _end_after(stopping.wait(), ending, _DRAIN_SECONDS),
                )
            except FencedError as error:
                # Claiming the id again would fence the other replica, and it us, for ever.
                log.warning("fenced", {"action": "rejoining the group"})
                self._failing.record(error, assignment.partitions, time.monotonic())

    async def _join(self, job: Job[Any], job_input: Input, group: Group) -> Assignment:
        """Each step may wait for longer than SIGTERM allows."""
        assignment = await group.join()
        await self._cluster.refresh()  # The group's leader may know of partitions before we do.
        ids = map(job_input.transactional_id, self._cluster.partitions_of(job.topics.inputs))
        await abort_without_heir(group, job_input.written_under, ids)
        job_input.written_under = None
        return assignment

    async def _report_foreign_members(self, job: Job[Any], foreign_topics: Sequence[str]) -> None:
        """Runs until cancelled."""
        if foreign_topics:
            problem = (
                f"another deployment, which uses {', '.join(foreign_topics)}, has the same "
                "kafka.group_id and takes work from this one; give each a group_id of its own"
            )
            if not job.topics.owner:
                log.error("group_shared", {"cause": problem})
                self._shared_since = self._shared_since or time.monotonic()
                await asyncio.sleep(self._shared_since + _ROLLOUT_SECONDS - time.monotonic())
            self._health.report(problem, Group)
        else:
            self._shared_since = None
            self._health.clear(Group)
        await asyncio.Future()

    async def _stay_healthy_until(self, stopping: asyncio.Event) -> None:
        """Waiting for the group's other members is not being stuck."""
        while not stopping.is_set():
            self._health.turn()
            await wait_for_event(stopping, 1.0)


async def _until_replaced(job: Job[Any], side_topics: SideTopics | None) -> None:
    while job.side_topics is side_topics:  # noqa: ASYNC110
        await asyncio.sleep(_SIDE_TOPICS_SECONDS)


async def _end_after(cause: Awaitable[object], ending: asyncio.Event, grace_seconds: float) -> None:
    """Tell the session when to end, and return once it has had time enough."""
    await cause
    ending.set()
    await asyncio.sleep(grace_seconds)
