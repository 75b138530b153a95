"""Have `getmany` hand over the parser's own records.

aiokafka copies each into a `ConsumerRecord`, which costs more than decoding its JSON and adds
nothing that we use. What is left has `offset`, `timestamp`, `key`, `value` and a list of `headers`.
"""

from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord


def use_bare_records() -> None:
    """Holds for every consumer of the process."""
    fetcher.PartitionRecords = _BareRecords


class _BareRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def __iter__(self) -> Any:
        return self._records_iterator

    def _consumer_record(self, partition: object, record: Any) -> Any:
        return record

    def _contains_abort_marker(self, batch: Any) -> bool:
        # Compaction leaves empty control batches. aiokafka raises on them, and so gets no further.
        marker = next(batch, None)
        return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)
