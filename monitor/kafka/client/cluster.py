"""What the cluster is like: its brokers, and our topics' settings, partitions and leaders."""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka.conn import collect_hosts
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy

from monitor.config.settings import KafkaSettings
from monitor.kafka.client.connections import STEP_SECONDS, Connections, HungUpError
from monitor.kafka.client.errors import BrokerError, Code, MisconfiguredError, check, check_each
from monitor.kafka.client.protocol import (
    READ_COMMITTED,
    Address,
    ListOffsetsRequest,
    MetadataRequest,
    Partition,
    by_partition,
    by_topic,
    topics_in,
)
from monitor.waiting import Backoff, wait_for_event

log = logging.getLogger(__name__)

_USUAL_BROKER_SECONDS = 4.0
_REFRESH_SECONDS, _CONTACT_SECONDS, _SETTINGS_SECONDS = 2.0, 30.0, 60.0
_HIGHEST_TIMESTAMP = -3
# A little under Kafka's default, so that a request with such a batch is within Event Hubs' limit.
_USUAL_LIMIT = 1_045_000
TOPIC_RESOURCE, _LIMIT = 2, "max.message.bytes"
_HARM = {
    ("cleanup.policy", "compact"): (
        "records that share a key will be deleted, and one with no key is refused; set it to delete"
    ),
    ("message.timestamp.type", "LogAppendTime"): (
        "readers will not see the timestamps that we write; set it to CreateTime"
    ),
}


class Cluster:
    """It asks only about the topics that it is given, and never has one created."""

    def __init__(self, settings: KafkaSettings) -> None:
        """Raises ConfigError for a certificate or secret file that cannot be read."""
        self.settings, self.connections = settings, Connections(settings)
        self.topics: Collection[str] = ()
        self.topic_settings = TopicSettings(self.ask_any)
        self.partition_counts: Mapping[str, int] = {}
        """By topic; empty until the first `refresh` succeeds."""
        self.topic_ids: Mapping[str, str] = {}
        """Each is empty on a broker that has none."""
        self.cluster_id = ""
        self.is_stale = asyncio.Event()
        """Set it on a sign that a leader has moved, to have `follow` look at once."""
        self._bootstrap = [each[:2] for each in collect_hosts(settings.bootstrap_servers)]
        self._contact: Address | None = None
        self._brokers: dict[int, Address] = {}
        self._leaders: dict[tuple[str, int], Address | None] = {}

    async def refresh(self) -> None:
        self.connections.follow_credentials()
        response = await self.ask_any(MetadataRequest(list(self.topics)))
        topics = list(topics_in(response))
        keys = {value: key for key, value in self.settings if key.endswith("_topic")}
        absent = [it.name for it in topics if it.code == Code.UNKNOWN_TOPIC_OR_PARTITION]
        if missing := [f"topic {it!r} (kafka.{keys.get(it)}) does not exist" for it in absent]:
            remedy = "correct the name, or create it, as `probe-monitor topics --create` does"
            raise MisconfiguredError(f"{', '.join(missing)}; {remedy}")
        for code, name, *_ in topics:
            check(code, name)
        for _, name, topic_id, _ in topics:
            if topic_id and self.topic_ids.get(name, "") not in ("", topic_id):
                log.warning("topic_recreated", {"topic": name, "id": topic_id})
        self._brokers = {node: (host, port) for node, host, port, *_ in response.brokers}
        self._leaders = {
            (topic.name, number): self._brokers.get(leader)
            for topic in topics
            for number, leader in topic.leaders.items()
        }
        self.partition_counts = {topic.name: len(topic.leaders) for topic in topics}
        self.topic_ids = {topic.name: topic.topic_id for topic in topics}
        self.cluster_id = getattr(response, "cluster_id", None) or ""
        await self.topic_settings.read()

    async def follow(self) -> None:
        """Refresh until that fails, and raise its error. Nothing else would notice an outage."""
        backoff, contact_due = Backoff(), time.monotonic() + _CONTACT_SECONDS
        while True:
            await asyncio.sleep(min(backoff.next_pause(), _REFRESH_SECONDS / 2))
            await wait_for_event(self.is_stale, _REFRESH_SECONDS)
            if not self.is_stale.is_set():
                backoff = Backoff()
            self.is_stale.clear()
            # A broker that is cut off from the rest goes on answering, with what it last knew.
            if time.monotonic() > contact_due:
                others = [each for each in self._brokers.values() if each != self._contact]
                self._contact = random.choice(others) if others else self._contact
                contact_due = time.monotonic() + _CONTACT_SECONDS
            await self.refresh()

    def partitions_of(self, topics: Iterable[str]) -> list[Partition]:
        counts = self.partition_counts
        return [Partition(topic, number) for topic in topics for number in range(counts[topic])]

    def leader_of(self, partition: Partition) -> Address | None:
        if (leader := self._leaders.get(partition)) is None:
            self.is_stale.set()
        return leader

    def address_of(self, node: int) -> Address | None:
        if (address := self._brokers.get(node)) is None:
            self.is_stale.set()
        return address

    async def connect_to_leaders(
        self, partitions: Iterable[Partition]
    ) -> dict[Address, list[Partition]]:
        """Sort partitions by leader. Raises an error that blames those with none in reach."""
        led: dict[Address, list[Partition]] = defaultdict(list)
        leaderless: list[Partition] = []
        for partition in partitions:
            leader = self.leader_of(partition)
            (leaderless if leader is None else led[leader]).append(partition)
        if leaderless:
            raise BrokerError(f"a partition of {leaderless[0].topic} has no leader", 0, leaderless)
        for leader, its_partitions in led.items():
            try:
                await self.connections.connect(leader, "produce")
            except BrokerError as error:
                error.partitions = its_partitions
                raise
        return led

    async def offset_ranges(
        self, partitions: Collection[Partition], *, committed_only: bool = True
    ) -> dict[Partition, tuple[int, int]]:
        """Each partition's first offset, and its last stable one or else its high watermark."""
        firsts = await self.offsets_at(partitions, OffsetResetStrategy.EARLIEST, committed_only)
        ends = await self.offsets_at(partitions, OffsetResetStrategy.LATEST, committed_only)
        return {partition: (first, ends[partition]) for partition, first in firsts.items()}

    async def offsets_at(
        self, partitions: Collection[Partition], timestamp: int, committed_only: bool = True
    ) -> dict[Partition, int]:
        """Each partition's first offset whose timestamp is at least this one, or else -1.

        It may be a transaction's marker, or an aborted record. A negative time names an edge.
        """
        found: dict[Partition, int] = {}
        for leader, led in (await self.connect_to_leaders(partitions)).items():
            asked = by_topic((each, (each.number, timestamp)) for each in led)
            request = OffsetRequest(-1, READ_COMMITTED if committed_only else 0, asked)
            response = await self.connections.send(leader, "produce", request)
            answers = dict(by_partition(response.topics))
            check_each({partition: answer[1] for partition, answer in answers.items()})
            found |= {partition: answer[-1] for partition, answer in answers.items()}
        return found

    async def newest_timestamps(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """For those whose broker can say. It may be that of a record that was just deleted."""
        found: dict[Partition, int] = {}
        for leader, led in (await self.connect_to_leaders(partitions)).items():
            asked = by_topic((each, (each.number, -1, _HIGHEST_TIMESTAMP)) for each in led)
            request = ListOffsetsRequest(-1, 0, asked)
            with suppress(MisconfiguredError):
                response = await self.connections.send(leader, "produce", request)
                for partition, (_, code, timestamp, *_) in by_partition(response.topics):
                    if not code and timestamp >= 0:
                        found[partition] = timestamp
        return found

    async def ask_any(self, request: Any) -> Any:
        """If the usual broker fails, ask all at once, so that one that hangs hides no other."""
        if self._contact is not None:
            with suppress(BrokerError):
                return await self._ask(self._contact, request, _USUAL_BROKER_SECONDS)
        self._contact = None
        addresses = sorted({*self._bootstrap, *self._brokers.values()})
        attempts = [asyncio.create_task(self._ask(address, request)) for address in addresses]
        failures = []
        try:
            for attempt in asyncio.as_completed(attempts):
                try:
                    return await attempt
                except BrokerError as error:
                    failures.append(error)
        finally:
            for task in attempts:
                task.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)
        most_telling = (MisconfiguredError, HungUpError, BrokerError)
        raise next(error for kind in most_telling for error in failures if isinstance(error, kind))

    async def _ask(self, address: Address, request: Any, seconds: float = STEP_SECONDS) -> Any:
        response = await self.connections.send(address, "metadata", request, seconds)
        self._contact = self._contact or address
        return response


class TopicSettings:
    """The largest batch that each output topic takes, and warnings of its harmful settings."""

    def __init__(self, ask: Callable[[Any], Awaitable[Any]]) -> None:
        self.topics: Collection[str] = ()
        """Asking about any that we do not fill would take an ACL for nothing."""
        self._ask = ask
        self._limits: dict[str, int] = {}
        self._assumed_limit, self._read_at = _USUAL_LIMIT, -float("inf")
        self._denied_at: dict[str, float] = {}
        self._warned: set[tuple[str, str]] = set()

    def max_batch_bytes(self, topic: str) -> int:
        return self._limits.get(topic, self._assumed_limit)

    def batch_was_too_large(self, size: int) -> None:
        """Read the limits again, and lower the guess that stands in for one that we may not."""
        self._assumed_limit = max(min(self._assumed_limit, size // 2), 1024)
        self._read_at = -float("inf")

    async def read(self, if_older_than: float = _SETTINGS_SECONDS) -> bool:
        """Gives whether it did."""
        # The broker logs each denial, so ask again much later.
        long_ago = time.monotonic() - 10 * if_older_than
        topics = [name for name in self.topics if self._denied_at.get(name, long_ago) <= long_ago]
        if not topics or time.monotonic() < self._read_at + if_older_than:
            return False
        names = [_LIMIT, *(name for name, _ in _HARM)]
        request = DescribeConfigsRequest([(TOPIC_RESOURCE, topic, names) for topic in topics])
        try:
            described = (await self._ask(request)).resources
        except MisconfiguredError:  # Not every service that speaks Kafka has this request.
            described = []
        self._read_at = time.monotonic()
        for code, *_, topic, entries in described:
            if code == Code.TOPIC_AUTHORIZATION_FAILED:
                if topic not in self._denied_at:
                    remedy = "grant DescribeConfigs, or large claims may be rejected for nothing"
                    log.warning("topic_settings_denied", {"topic": topic, "remedy": remedy})
                self._denied_at[topic] = self._read_at
                self._limits.pop(topic, None)
            # By name, since some brokers give every entry whatever was asked.
            settings = {name: value or "" for name, value, *_ in entries}
            if settings.get(_LIMIT):
                self._limits[topic] = int(settings[_LIMIT])
            for (name, value), harm in _HARM.items():
                if value in settings.get(name, "") and (topic, name) not in self._warned:
                    self._warned.add((topic, name))
                    details = {"topic": topic, "setting": f"{name}={value}", "harm": harm}
                    log.warning("harmful_topic_setting", details)
        return True
