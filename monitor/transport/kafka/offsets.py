"""Reading a group's committed offsets, without the ways in which `consumer.committed` is wrong.

- It ignores the error code of the response as a whole. While a coordinator moves or loads, it
  returns None, and the partition would be read again from its start.
- It does not ask for stable offsets (OffsetFetch v7). A coordinator that has yet to apply a
  finished transaction answers with the offset before it.
- It drops an offset's metadata, which tells us whose commit it was.
"""

import asyncio
from collections.abc import Collection
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)
from aiokafka.structs import OffsetAndMetadata

_RETRY_SECONDS = 0.1
_MOVED = (errors.NotCoordinatorError, errors.CoordinatorNotAvailableError)
_UNSTABLE_OFFSET_COMMIT = 88
_TEXT = CompactString("utf-8")


class _StableResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 9, 7
    _PARTITIONS = CompactArray(
        ("partition", Int32),
        ("offset", Int64),
        ("leader_epoch", Int32),
        ("metadata", _TEXT),
        ("error_code", Int16),
        tagged_fields=(),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("topics", CompactArray(("topic", _TEXT), ("partitions", _PARTITIONS), tagged_fields=())),
        ("error_code", Int16),
        tagged_fields=(),
    )


class _StableRequest(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 9, 7, _StableResponse
    _TOPICS = CompactArray(("topic", _TEXT), ("partitions", CompactArray(Int32)), tagged_fields=())
    SCHEMA = Schema(
        ("group", _TEXT), ("topics", _TOPICS), ("require_stable", Boolean), tagged_fields=()
    )


class _OffsetFetch(OffsetFetchRequest):  # type: ignore[misc]
    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions[self.API_KEY]
        if oldest <= _StableRequest.API_VERSION <= newest:
            return _StableRequest(self._consumer_group, self._partitions, True)
        return super().prepare(versions)  # A broker older than 2.5.


async def committed_offsets(
    consumer: Any, sources: Collection[TopicPartition]
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Leaves out only the partitions that the coordinator says have none. Give it a deadline."""
    coordinator = consumer._coordinator
    asked = [(source.topic, [source.partition]) for source in sources]
    while True:
        await coordinator.ensure_coordinator_known()
        response = await coordinator._send_req(_OffsetFetch(coordinator.group_id, asked))
        answers = {
            TopicPartition(topic, partition): (OffsetAndMetadata(offset, metadata), code)
            for topic, partitions in response.topics
            for partition, offset, *_, metadata, code in partitions
        }
        codes = [getattr(response, "error_code", 0), *(code for _, code in answers.values())]
        if not any(codes) and answers.keys() == set(sources):
            return {source: found for source, (found, _) in answers.items() if found.offset >= 0}
        code = next(filter(None, codes), errors.UnknownError.errno)
        error = errors.for_code(code)
        if error in _MOVED:
            coordinator.coordinator_dead()
        elif not error.retriable and code != _UNSTABLE_OFFSET_COMMIT:
            raise error(coordinator.group_id)
        await asyncio.sleep(_RETRY_SECONDS)
