"""Record batches: from fetched bytes to records, and from records to a producer's requests."""

import gzip
import logging
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from itertools import chain, count, dropwhile, islice, takewhile
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

from aiokafka.errors import CorruptRecordException
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol import produce
from aiokafka.protocol.types import Int32, String
from aiokafka.record import MemoryRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder, _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint

from monitor.kafka.client.errors import BrokerError
from monitor.kafka.client.protocol import Partition, Versions, by_topic

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

log = logging.getLogger(__name__)

Headers: TypeAlias = list[tuple[str, bytes | None]]

# A batch's header. Its attributes are two bytes, and the second has all that we read.
_HEADER_BYTES, _SHORTEST_OLD_BATCH = 61, 26
_LENGTH_AT, _LENGTH_END, _MAGIC_AT, _ATTRIBUTES_AT, _COUNT_AT = 8, 12, 16, 22, 57
_COMPRESSION_BITS, _APPEND_TIME_BIT = 0b111, 0b1000
_INT32 = struct.Struct(">i")

_CODECS = {"none": 0, "zstd": 4}
# The codecs that can be opened a piece at a time.
_OPENERS: dict[int, Callable[[BytesIO], Any]] = {1: gzip.open, 4: zstd.open}
_PIECE_BYTES, _COSTLY_BYTES, _LONGEST_VARINT = 1 << 20, 512 << 10, 5
# What a record's header costs in memory besides its bytes.
_HEADER_MEMORY = 100
_ALL_REPLICAS = -1
_REPLICATION_TIMEOUT_MS = 20_000  # Event Hubs promises nothing for less.


class Record(Protocol):
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


class FetchedBatch(NamedTuple):
    next_offset: int
    encoded: bytes
    """Empty for a batch that only takes up offsets: a transaction's marker, or an aborted one."""


def split_batches(
    data: bytes, aborted: Sequence[tuple[int, int]], partition: Partition
) -> Iterator[FetchedBatch]:
    """`aborted` has each aborted transaction's producer and first offset. Nothing is unpacked."""
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    start = 0
    while start + _LENGTH_END <= len(data):
        end = start + _LENGTH_END + _INT32.unpack_from(data, start + _LENGTH_AT)[0]
        if end > len(data):  # A fetch ends wherever its limit falls.
            return
        encoded, start = data[start:end], end
        is_old = len(encoded) > _MAGIC_AT and encoded[_MAGIC_AT] < 2
        if len(encoded) < (_SHORTEST_OLD_BATCH if is_old else _HEADER_BYTES):
            raise _unreadable(partition, "its length is wrong")
        try:
            batch = _plain_batch(encoded)
        except CorruptRecordException as error:
            raise _unreadable(partition, error) from None
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            # A producer's next marker ends its transaction. Compaction may have emptied it.
            aborting.discard(batch.producer_id)
        is_hidden = batch.is_control_batch or (
            batch.is_transactional and batch.producer_id in aborting
        )
        yield FetchedBatch(batch.next_offset, b"" if is_hidden else encoded)


class OpenBatch:
    """Gives a batch's records a few at a time.

    With `restores_timestamps`, they are the producer's even where the topic's LogAppendTime hides
    them. They are still in the records, unless the broker has compressed them anew.
    """

    def __init__(
        self, encoded: bytes, partition: Partition, position: int, restores_timestamps: bool
    ) -> None:
        batch = MemoryRecords(encoded).next_batch()
        if not batch.validate_crc():
            raise _unreadable(partition, "its checksum is wrong")
        attributes = encoded[_ATTRIBUTES_AT] if encoded[_MAGIC_AT] >= 2 else None
        if restores_timestamps and attributes and attributes & _APPEND_TIME_BIT:
            _warn_of_append_time(partition.topic)
            cleared = bytes([attributes ^ _APPEND_TIME_BIT])
            encoded = encoded[:_ATTRIBUTES_AT] + cleared + encoded[_ATTRIBUTES_AT + 1 :]
        self._encoded, self._partition, self._position = encoded, partition, position
        self._compression = None if attributes is None else attributes & _COMPRESSION_BITS
        self._bytes_taken = 0
        self._records = self._read(_plain_batch)

    def take(self, most_records: int, most_bytes: int) -> tuple[list[Record], int]:
        """The next records, and about how many bytes they hold. The last may pass `most_bytes`."""
        try:
            try:
                records, size = self._take(most_records, most_bytes)
            except UnicodeDecodeError:
                _warn_of_header_names()
                self._records = self._read(_TolerantBatch)
                records, size = self._take(most_records, most_bytes)
        except Exception as error:  # Each compression library has errors of its own.
            raise _unreadable(self._partition, error) from None
        if records:
            self._position = records[-1].offset + 1
        self._bytes_taken += size
        return records, size

    @property
    def is_costly_to_reopen(self) -> bool:
        return self._compression != 0 and self._bytes_taken > _COSTLY_BYTES

    def _take(self, most_records: int, most_bytes: int) -> tuple[list[Record], int]:
        some, encoded = islice(self._records, most_records), self._encoded
        if self._compression == 0 and len(encoded) <= most_bytes:
            records = list(some)
            (in_all,) = _INT32.unpack_from(encoded, _COUNT_AT)
            return records, len(encoded) * len(records) // (in_all or 1)
        records, size = [], 0
        for record in some:
            records.append(record)
            size += len(record.value or b"") + len(record.key or b"")
            for name, value in record.headers:
                size += len(name) + len(value or b"") + _HEADER_MEMORY
            if size >= most_bytes:
                break
        return records, size

    def _read(self, as_batch: Callable[[bytes], Iterable[Record]]) -> Iterator[Record]:
        encoded, position = self._encoded, self._position
        pieces = _pieces_of(encoded) if self._compression in _OPENERS else [encoded]
        records = chain.from_iterable(map(as_batch, pieces))
        return dropwhile(lambda record: record.offset < position, records)


def _pieces_of(encoded: bytes) -> Iterator[bytes]:
    """Uncompressed batches with the same records. Their checksums are wrong."""
    header = bytearray(encoded[:_HEADER_BYTES])
    stream = _OPENERS[header[_ATTRIBUTES_AT] & _COMPRESSION_BITS](BytesIO(encoded[_HEADER_BYTES:]))
    header[_ATTRIBUTES_AT] &= ~_COMPRESSION_BITS
    (records_left,) = _INT32.unpack_from(header, _COUNT_AT)
    data = bytearray()
    while records_left > 0:
        data += (more := stream.read(_PIECE_BYTES))
        is_last = len(more) < _PIECE_BYTES
        count, size = (records_left, len(data)) if is_last else _whole_records_in(data)
        if count:
            _INT32.pack_into(header, _LENGTH_AT, _HEADER_BYTES - _LENGTH_END + size)
            _INT32.pack_into(header, _COUNT_AT, count)
            yield b"".join([header, data[:size]])
            del data[:size]
            records_left -= count


def _whole_records_in(data: bytearray) -> tuple[int, int]:
    """How many there are at its start, and their bytes."""
    count = end = 0
    while end + _LONGEST_VARINT <= len(data):
        length, start = decode_varint(data, end)
        if length <= 0:
            raise ValueError("a record's length is wrong")
        if start + length > len(data):
            break
        count, end = count + 1, start + length
    return count, end


def _plain_batch(encoded: bytes) -> Any:
    return MemoryRecords(encoded).next_batch()


def _unreadable(partition: Partition, cause: object) -> BrokerError:
    return BrokerError(f"a batch of {partition.topic} cannot be read: {cause}", 0, [partition])


@cache
def _warn_of_append_time(topic: str) -> None:
    harm = "if the broker also compresses anew, a backlog may look like drift; set it to CreateTime"
    setting = "message.timestamp.type=LogAppendTime"
    log.warning("harmful_topic_setting", {"topic": topic, "setting": setting, "harm": harm})


@cache
def _warn_of_header_names() -> None:
    log.warning("bad_header_name", {"action": "replacing what is not UTF-8"})


class _TolerantBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    """Brokers store a header name that is not UTF-8. Read it as Java does, with U+FFFD."""

    _buffer: bytearray

    def __iter__(self) -> Any:
        super().__iter__()  # Decompresses into `_buffer`.
        self._buffer = _TolerantBytes(self._buffer)
        return self


class _TolerantBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _TolerantBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class Columns(NamedTuple):
    """Records to write."""

    timestamps: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers]


@dataclass(frozen=True, slots=True)
class OutgoingBatch:
    target: Partition
    records: int
    size: int
    """Before compression."""
    _builder: Any

    def seal(self, producer_id: int, epoch: int, sequence: int) -> bytearray:
        self._builder.set_producer_state(producer_id, epoch, sequence)
        return cast(bytearray, self._builder.build())


def pack(
    target: Partition, columns: Columns, size: int, compression: str, is_transactional: bool
) -> Iterator[OutgoingBatch]:
    """Batches of at most `size` bytes, except that a record which is larger has one to itself."""
    packed = 0
    while packed < len(columns.values):
        builder = DefaultRecordBatchBuilder(
            2, _CODECS[compression], is_transactional, -1, -1, -1, size
        )
        rest = (column[packed:] for column in columns) if packed else columns
        # `append` gives None for the first record that does not fit.
        records = len(list(takewhile(bool, map(builder.append, count(), *rest))))
        packed += records
        yield OutgoingBatch(target, records, builder.size(), builder)


@dataclass(frozen=True)
class ProduceRequest:
    transactional_id: str | None
    batches: Mapping[Partition, bytearray]

    def prepare(self, versions: Versions) -> Any:
        """Joined in one step, since aiokafka would copy each batch at each level of nesting."""
        request = produce.ProduceRequest(
            self.transactional_id, _ALL_REPLICAS, _REPLICATION_TIMEOUT_MS, []
        ).prepare(versions)
        topics = by_topic((each, each) for each in self.batches)
        parts = [request.encode().removesuffix(Int32.encode(0)), Int32.encode(len(topics))]
        for topic, partitions in topics:
            parts += [String().encode(topic), Int32.encode(len(partitions))]
            for each in partitions:
                batch = self.batches[each]
                parts += [Int32.encode(each.number), Int32.encode(len(batch)), batch]
        request.encode = partial(b"".join, parts)
        return request


def partition_for(key: bytes | None, partitions: int) -> int:
    """As Java's producer chooses, so that a key stays where any other client would put it."""
    numbers = list(range(partitions))
    return int(DefaultPartitioner()(key, numbers, numbers))
