"""Reading past a header name that is not UTF-8.

Brokers store such a name, and Java's client reads it with replacement characters. aiokafka raises
from `getmany` instead, on every attempt, which would stop the partition for good. It has no setting
for this, so after the first such message we give its fetcher a parser that does as Java does. That
parses each batch twice, which is why it is not the default.
"""

from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


def tolerate_bad_header_names() -> None:
    """Holds for every consumer of the process, from its next fetch."""
    fetcher.MemoryRecords = _TolerantRecords


class _TolerantRecords(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        encoded = self._next_slice
        batch = super().next_batch()
        try:
            if isinstance(batch, DefaultRecordBatch):
                list(DefaultRecordBatch(encoded))
        except UnicodeDecodeError:
            return _TolerantBatch(encoded)
        return batch


class _TolerantBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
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
