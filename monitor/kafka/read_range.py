"""Reading a range of a topic once, with no group: by offsets, or for a command by time.

Timestamps may be in any order. Kafka finds the first record that is at or after a time, so all
before it can be skipped. Nothing finds the last record that is before a time, so every range of
time runs to the end of the partition.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime, timedelta
from statistics import median_high
from typing import NamedTuple

from monitor.config.settings import KafkaSettings
from monitor.errors import ConfigError, RunError
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.cursors import Run
from monitor.kafka.client.errors import BrokerError, MisconfiguredError
from monitor.kafka.client.protocol import Partition
from monitor.kafka.client.reader import UNSERVED_SECONDS, Reader
from monitor.waiting import Backoff

CONTACT_SECONDS = 10.0
STALL_SECONDS = UNSERVED_SECONDS + 1  # By then the reader can name the cause.
BYTES_AT_ONCE = 2 << 20
_RECORDS_AT_ONCE, _FEWEST_BYTES = 4000, 32 << 10
_THROTTLED_STALL_SECONDS = 300.0
# A topic that was created a moment ago may not have reached the broker that we ask.
_REFUSALS = 4
# A busy writer always has a transaction open. Only one that stays open holds anything back.
_TRANSACTION_SECONDS, _POLL_SECONDS = 2.0, 0.05
_MOST_NAMED = 8
_YEAR_10000 = 253_402_300_800_000


class RangeReader:
    """Reads each partition from the first of its two offsets up to the second."""

    def __init__(
        self,
        cluster: Cluster,
        ranges: Mapping[Partition, tuple[int, int]],
        bytes_each: int = BYTES_AT_ONCE,
    ) -> None:
        self._cluster, self._bytes_each = cluster, max(bytes_each, _FEWEST_BYTES)
        self._ends = {each: end for each, (start, end) in ranges.items() if start < end}
        self._topic_ids = {topic: cluster.topic_ids[topic] for topic, _ in ranges}
        self._reader = Reader(cluster, self._topic_ids, partition_bytes=self._bytes_each)
        for partition in self._ends:
            self._reader.seek(partition, ranges[partition][0])
        self.unread = {each: end - ranges[each][0] for each, end in self._ends.items()}
        """How many offsets are left, for the partitions that have any."""
        self.overtaken = 0
        """The offsets that were deleted while we were on our way to them."""
        self.stalled_seconds = 0.0
        """Spent in `read` since it last got anywhere."""

    async def read(self, paused: Collection[Partition] = ()) -> list[Run]:
        """Wait a moment for records. Raises BrokerError."""
        reader, ends, began = self._reader, self._ends, time.monotonic()
        reader.pause_only({*paused, *(ends.keys() - self.unread.keys())})
        await reader.fetch()
        await asyncio.sleep(0)  # The fetches in flight need their turn.
        if not self._topic_ids.items() <= self._cluster.topic_ids.items():
            raise BrokerError("the topic was deleted and made again")
        await self._pass_deleted_records()
        runs = reader.take(_RECORDS_AT_ONCE, BYTES_AT_ONCE, bytes_each=self._bytes_each)
        for partition, records, _ in runs:
            while records and records[-1].offset >= ends[partition]:
                records.pop()
        unread = {each: ends[each] - at for each, at in reader.positions.items() if at < ends[each]}
        stalled = self.stalled_seconds + time.monotonic() - began
        self.stalled_seconds, self.unread = stalled if unread == self.unread else 0.0, unread
        return [run for run in runs if run.records]

    def problem(self) -> str | None:
        return self._reader.problem()

    def close(self) -> None:
        self._reader.drop_all()

    async def _pass_deleted_records(self) -> None:
        lost = self._reader.out_of_range()
        with suppress(BrokerError):  # The next read tries again.
            for partition, (first, _) in (await self._cluster.offset_ranges(lost)).items():
                if lost[partition] < first:
                    self.overtaken += max(min(first, self._ends[partition]) - lost[partition], 0)
                    self._reader.seek(partition, first)


class Piece(NamedTuple):
    partition: Partition
    reached: int
    """About the time that the partition has been read to."""
    messages: list[tuple[int, bytes]]
    """The timestamps and values of those in the range. A tombstone's value is empty."""


class Scan:
    """A topic's messages from `since` to before `until`. Raises ConfigError and RunError.

    `warn` is told of what Kafka can no longer, or not yet, give. `progress` is given the bytes
    read, and an estimate of their total.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        since: int | None,
        until: int | None,
        warn: Callable[[str], None],
        progress: Callable[[int, int | None], None] | None = None,
    ) -> None:
        # It writes nothing, so a broker that cannot give exactly_once will do.
        self._cluster = Cluster(settings.model_copy(update={"delivery": "at_least_once"}))
        self._cluster.topics = [topic]
        self._topic, self._warn, self._progress = topic, warn, progress
        self._since = -float("inf") if since is None else since
        self._until = float("inf") if until is None else until
        self._runner = asyncio.Runner()
        self.ranges: dict[Partition, tuple[int, int]] = {}
        self._trimmed: set[Partition] = set()
        """Records were deleted, and nothing from before the range is left between them and it."""
        self._compacted: set[Partition] = set()
        """As far as the first record shows. Reading the topic's settings would take another ACL."""
        self._trouble: BrokerError | None = None

    def open(self) -> None:
        """Fix where the scan starts and ends."""
        backoff, deadline = Backoff(), time.monotonic() + CONTACT_SECONDS
        while True:
            try:
                return self._runner.run(self._find_ranges())
            except BrokerError as error:
                is_late = time.monotonic() > deadline  # A broker may hold back each refusal.
                if isinstance(error, MisconfiguredError) and (
                    is_late or backoff.failures >= _REFUSALS
                ):
                    raise ConfigError(str(error)) from None
                if is_late:
                    raise RunError(f"cannot read {self._topic}: {error}") from None
            self._runner.run(asyncio.sleep(min(backoff.next_pause(), 1.0)))

    def close(self) -> None:
        self._cluster.connections.close()
        self._runner.close()

    def read(
        self,
        bytes_each: int = BYTES_AT_ONCE,
        ahead: Callable[[Collection[Partition]], Collection[Partition]] = lambda _: (),
        header: tuple[str, bytes] | None = None,
    ) -> Iterator[Piece]:
        """`ahead` is given the unfinished partitions, and names those that should wait. With a
        `header`, only the messages that have it are given."""
        reader = RangeReader(self._cluster, self.ranges, bytes_each)
        following = self._runner.get_loop().create_task(self._follow_leaders())
        total, bytes_read = sum(reader.unread.values()), 0
        first_times, counts = dict[Partition, int](), Counter[Partition]()
        with closing(reader):
            while reader.unread:
                for partition, records, size in self._next_runs(reader, ahead(reader.unread)):
                    times = [-1 if each.timestamp is None else each.timestamp for each in records]
                    first_times.setdefault(partition, times[0])
                    counts[partition] += len(records)
                    bytes_read += size
                    messages = [
                        (at, record.value or b"")
                        for at, record in zip(times, records, strict=True)
                        if self._since <= at < self._until
                        and (not header or header in record.headers)
                    ]
                    # The median, which a few wrong clocks cannot move.
                    yield Piece(partition, median_high(times), messages)
                if following.done():
                    following.result()
                if self._progress and (done := total - sum(reader.unread.values())):
                    self._progress(bytes_read, bytes_read * total // done)
        self._warn_of_losses(first_times, counts, reader.overtaken)

    async def _find_ranges(self) -> None:
        cluster = self._cluster
        await cluster.refresh()
        partitions = cluster.partitions_of([self._topic])
        written = await cluster.offset_ranges(partitions, committed_only=False)
        ends = await _stable_ends(cluster, {each: end for each, (_, end) in written.items()})
        oldest = await cluster.offsets_at(partitions, 0, committed_only=False)
        starts = await _starts(cluster, written, self._since)
        for partition, (first, last) in written.items():
            is_at_the_head = starts[partition] <= max(first, oldest[partition])
            self.ranges[partition] = first if is_at_the_head else starts[partition], ends[partition]
            if first > 0 and is_at_the_head:
                self._trimmed.add(partition)
            if first < oldest[partition] < last:
                self._compacted.add(partition)
        held = {each: end - ends[each] for each, (_, end) in written.items() if end > ends[each]}
        if held:
            self._warn(
                f"an open transaction holds back up to {sum(held.values()):,} claims in "
                f"{_named(held)}; they are left out, so try again when it has ended"
            )

    def _next_runs(self, reader: RangeReader, paused: Collection[Partition]) -> list[Run]:
        try:
            runs = self._runner.run(reader.read(paused))
            if not (seconds := reader.stalled_seconds):
                self._trouble = None
            is_throttled = self._cluster.connections.throttling.seconds["fetch"] > 0
            if seconds > (_THROTTLED_STALL_SECONDS if is_throttled else STALL_SECONDS):
                usual = "a quota throttles our fetches" if is_throttled else "no broker serves it"
                cause = self._trouble or reader.problem() or usual
                raise BrokerError(f"nothing came for {seconds:.0f} s: {cause}")
        except MisconfiguredError as error:
            raise ConfigError(str(error)) from None
        except BrokerError as error:
            problem = f"cannot read {self._topic} to its end, so the output is incomplete: {error}"
            raise RunError(problem) from None
        return runs

    async def _follow_leaders(self) -> None:
        while True:
            try:
                await self._cluster.follow()
            except BrokerError as error:
                self._trouble = error

    def _warn_of_losses(
        self, first_times: Mapping[Partition, int], counts: Counter[Partition], overtaken: int
    ) -> None:
        """Kafka keeps no word of a deleted record's timestamp."""
        emptied = self._trimmed - first_times.keys()
        if late := [each for each in self._trimmed - emptied if first_times[each] > self._since]:
            moment = iso_time(max(first_times[each] for each in late)) or "an unknown time"
            self._warn(
                f"retention has deleted the start of {_named(late)}, "
                f"so claims from before {moment} may be missing"
            )
        if emptied:
            self._warn(
                f"retention has deleted every claim of {_named(emptied)}, "
                "and some may have been in the range"
            )
        if overtaken:
            self._warn(f"retention deleted up to {overtaken:,} claims before they could be read")
        with_gaps = {each for each, (at, end) in self.ranges.items() if counts[each] < end - at}
        if thinned := with_gaps & self._compacted:
            self._warn(
                f"compaction has deleted claims that shared a key from {_named(thinned)}, "
                "and some may have been in the range; set cleanup.policy=delete"
            )


def iso_time(timestamp: int) -> str | None:
    """A record's timestamp in UTC, if it has such a form."""
    if not 0 <= timestamp < _YEAR_10000:
        return None
    moment = datetime(1970, 1, 1) + timedelta(milliseconds=timestamp)
    return moment.isoformat(timespec="milliseconds") + "Z"


async def _starts(
    cluster: Cluster, ranges: Mapping[Partition, tuple[int, int]], since: float
) -> dict[Partition, int]:
    if since <= 0:
        return {each: first for each, (first, _) in ranges.items()}
    starts = await cluster.offsets_at(ranges, int(since), committed_only=False)
    # A broker searches only the first segment whose highest timestamp is late enough. If that was
    # a deleted record's, it may find nothing, though later segments are in the range.
    doubted = [each for each, (first, _) in ranges.items() if starts[each] < 0 < first]
    newest = await cluster.newest_timestamps(doubted)
    starts |= {each: ranges[each][0] for each in doubted if newest.get(each, since) >= since}
    return {each: ranges[each][1] if start < 0 else start for each, start in starts.items()}


async def _stable_ends(cluster: Cluster, written: dict[Partition, int]) -> dict[Partition, int]:
    """How much of what was written can be read, once the transactions of this moment are over."""
    deadline = time.monotonic() + _TRANSACTION_SECONDS
    while True:
        ranges = await cluster.offset_ranges(written)
        ends = {each: min(stable, written[each]) for each, (_, stable) in ranges.items()}
        if ends == written or time.monotonic() > deadline:
            return ends
        await asyncio.sleep(_POLL_SECONDS)


def _named(partitions: Collection[Partition]) -> str:
    numbers = sorted(each.number for each in partitions)
    more = f" and {len(numbers) - _MOST_NAMED:,} more" if len(numbers) > _MOST_NAMED else ""
    return f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"
