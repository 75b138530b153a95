"""Records that one partition has fetched and not yet scored."""

from collections import deque

from monitor.transport.kafka.packing import Record

# What a record, and a header, cost in memory besides their bytes.
_RECORD_OVERHEAD = 400
_HEADER_OVERHEAD = 100


class Inbox:
    def __init__(self) -> None:
        self.bytes_added = 0
        """An estimate of memory, good enough to bound how much is fetched."""
        self._chunks: deque[list[Record]] = deque()

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def add(self, records: list[Record]) -> None:
        first = records[0]  # Its key and headers stand for the others'.
        headers = sum(_HEADER_OVERHEAD + len(name) + len(v or b"") for name, v in first.headers)
        self.bytes_added += len(records) * (_RECORD_OVERHEAD + len(first.key or b"") + headers)
        self.bytes_added += sum([len(record.value or b"") for record in records])
        self._chunks.append(records)

    def take(self, most: int) -> list[Record]:
        """The oldest records. The inbox must not be empty."""
        records = self._chunks.popleft()
        while self._chunks and len(records) + len(self._chunks[0]) <= most:
            records += self._chunks.popleft()
        if len(records) > most:
            self._chunks.appendleft(records[most:])
            del records[most:]
        return records
