"""Reading a group's committed offsets without mistaking an error for "none".

aiokafka ignores the error code of an OffsetFetch response as a whole. While a coordinator moves or
loads, `consumer.committed` therefore returns None, and the partition would be read again from its
start. It also drops an offset's metadata, which tells us whose commit it was.
"""

import asyncio
from collections.abc import Collection
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.structs import OffsetAndMetadata

_RETRY_SECONDS = 0.1
_MOVED = (errors.NotCoordinatorError, errors.CoordinatorNotAvailableError)


async def committed_offsets(
    consumer: Any, sources: Collection[TopicPartition]
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Leaves out only the partitions that the coordinator says have none. Give it a deadline."""
    coordinator = consumer._coordinator
    asked = [(source.topic, [source.partition]) for source in sources]
    while True:
        await coordinator.ensure_coordinator_known()
        response = await coordinator._send_req(OffsetFetchRequest(coordinator.group_id, asked))
        answers = {
            TopicPartition(topic, partition): (OffsetAndMetadata(offset, metadata), code)
            for topic, partitions in response.topics
            for partition, offset, metadata, code in partitions
        }
        codes = [getattr(response, "error_code", 0), *(code for _, code in answers.values())]
        if not any(codes) and answers.keys() == set(sources):
            return {source: found for source, (found, _) in answers.items() if found.offset >= 0}
        error = errors.for_code(next(filter(None, codes), errors.UnknownError.errno))
        if error in _MOVED:
            coordinator.coordinator_dead()
        elif not error.retriable:
            raise error(coordinator.group_id)
        await asyncio.sleep(_RETRY_SECONDS)
