"""A job's result into record batches that their topics will take."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, islice
from operator import iadd
from typing import Any, TypeAlias

from monitor.arrays import Floats, quick_array
from monitor.daemon.job import DROPPED_HEADER, Message, Replies, Result, reject_headers
from monitor.kafka.client.batches import (
    Columns,
    Headers,
    OutgoingBatch,
    Record,
    pack,
    partition_for,
)
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.cursors import Run
from monitor.kafka.client.producer import BATCH_BYTES
from monitor.kafka.client.protocol import Partition
from monitor.records.batch import Batch, Reject
from monitor.records.registry.framing import SCHEMA_HEADER

Row: TypeAlias = tuple[int, bytes | None, bytes | None, Headers]
"""A record to write: its timestamp in milliseconds, key, value and headers."""

# Upper bounds on what Kafka's format adds to a one-record batch, and to a header.
_RECORD_OVERHEAD = 100
_HEADER_OVERHEAD = 10


@dataclass
class Packed:
    batches: list[OutgoingBatch] = field(default_factory=list)
    routes: set[tuple[Partition, Partition]] = field(default_factory=set)
    """Each input partition with an output partition that it needs."""
    message_times: list[Floats] = field(default_factory=list)
    oversized: dict[int, Reject] = field(default_factory=dict)
    """The messages, by index, that have a reply which is too large for its topic."""


class Packer:
    def __init__(self, cluster: Cluster, rejects_topic: str | None) -> None:
        self._cluster, self._rejects_topic = cluster, rejects_topic or ""
        self._limit_of = cluster.topic_settings.max_batch_bytes

    def pack_result(self, runs: Sequence[Run], batch: Batch, result: Result[Any]) -> Packed:
        """The replies and rejects. `runs` hold the records of `batch`, in the same order."""
        packed, records = Packed(), _joined(run.records for run in runs)
        for topic, replies in result.replies.items():
            self._pack_replies(packed, topic, replies, runs, records, batch.has_headers)
        rejected, room = sorted(result.rejects), self._room_in(self._rejects_topic)
        for target, spans in self._route(packed, self._rejects_topic, rejected, runs).items():
            rows = (
                _reject_row(records[at], batch.origins[at], result.rejects[at], room)
                for span in spans
                for at in rejected[span]
            )
            packed.batches += self._pack(target, _as_columns(rows))
        return packed

    def pack_messages(self, messages: Iterable[tuple[str, Message]]) -> list[OutgoingBatch]:
        rows: dict[Partition, list[Row]] = defaultdict(list)
        for topic, message in messages:
            number = partition_for(message.key, self._cluster.partition_counts[topic])
            time_ms = message.timestamp_ms or _now_ms()
            row = (time_ms, message.key, message.value, list(message.headers.items()))
            rows[Partition(topic, number)].append(row)
        return [batch for target in rows for batch in self._pack(target, _as_columns(rows[target]))]

    def _pack_replies(
        self,
        packed: Packed,
        topic: str,
        replies: Replies,
        runs: Sequence[Run],
        records: list[Record],
        has_headers: bool,
    ) -> None:
        values, sources, room = replies.values, replies.sources, self._room_in(topic)
        if sources != range(len(records)):
            records = [records[source] for source in sources]
        times = _timestamps(records)
        packed.message_times.append(quick_array(times, "q") / 1000)
        keys, headers = [each.key for each in records], [Headers()] * len(records)
        if has_headers:
            headers = [each.headers for each in records]
            # A reader of the reply would take it for a record of that schema.
            left_off = DROPPED_HEADER, self._cluster.settings.schema_registry and SCHEMA_HEADER
            if any(name in left_off for name, _ in chain.from_iterable(headers)):
                headers = [[it for it in each if it[0] not in left_off] for each in headers]
        columns = (times, keys, values, headers)
        for target, spans in self._route(packed, topic, sources, runs).items():
            its_own = (_joined(column[span] for span in spans) for column in columns)
            rows_before = 0
            for batch in self._pack(target, Columns(*its_own)):
                packed.batches.append(batch)
                if batch.size > room:
                    in_order = chain.from_iterable(sources[span] for span in spans)
                    packed.oversized[next(islice(in_order, rows_before, None))] = Reject(
                        "too_large",
                        f"the claim, with its key and headers, takes {batch.size:,} bytes; "
                        f"max.message.bytes of {topic} is {self._limit_of(topic):,}",
                    )
                rows_before += batch.records

    def _route(
        self, packed: Packed, topic: str, sources: Sequence[int], runs: Sequence[Run]
    ) -> dict[Partition, list[slice]]:
        """For each of the topic's partitions, the stretches of `sources` that go to it."""
        spans: dict[Partition, list[slice]] = defaultdict(list)
        start = records_so_far = 0
        for partition, records, _ in runs:
            records_so_far += len(records)
            if (stop := bisect_left(sources, records_so_far, start)) > start:
                target = Partition(topic, partition.number % self._cluster.partition_counts[topic])
                spans[target].append(slice(start, stop))
                packed.routes.add((partition, target))
            start = stop
        return spans

    def _pack(self, target: Partition, columns: Columns) -> Iterator[OutgoingBatch]:
        settings, size = self._cluster.settings, min(BATCH_BYTES, self._room_in(target.topic))
        return pack(
            target, columns, size, settings.compression, settings.delivery == "exactly_once"
        )

    def _room_in(self, topic: str) -> int:
        """The uncompressed size that is sure to fit: compression can grow random bytes a little."""
        limit = self._limit_of(topic)
        return limit - limit // 1024 - 64


def _joined(parts: Iterable[Sequence[Any]]) -> list[Any]:
    return reduce(iadd, parts, [])


def _as_columns(rows: Iterable[Row]) -> Columns:
    return Columns(*zip(*rows, strict=True))


def _now_ms() -> int:
    return int(time.time() * 1000)


def _timestamps(records: Sequence[Record]) -> list[int]:
    """Each record's own, or the present for one that has none."""
    now_ms = _now_ms()
    return [now_ms if (own := each.timestamp) is None or own < 0 else own for each in records]


def _reject_row(record: Record, origin: str, reject: Reject, room: int) -> Row:
    """The message's own key, value and headers, cut only as far as `room` demands."""
    key, value = record.key, record.value
    theirs = [header for header in record.headers if header[0] != DROPPED_HEADER]
    ours = list(reject_headers(reject, origin).items())
    if _size(key, theirs + ours) + len(value or b"") > room:
        ours.append(("truncated", b"true"))
        if _size(key, theirs + ours) > room:
            theirs = []
        if _size(key, ours) > room:
            key = None
        value = value and value[: max(room - _size(key, theirs + ours), 0)]
    return _now_ms(), key, value, theirs + ours


def _size(key: bytes | None, headers: Headers) -> int:
    of_headers = sum(len(n.encode()) + len(v or b"") + _HEADER_OVERHEAD for n, v in headers)
    return _RECORD_OVERHEAD + len(key or b"") + of_headers
