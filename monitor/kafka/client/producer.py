"""Writing batches and offsets, in transactions or not.

Nothing that might have been written is sent again. After any error the producer is dropped and
its id is claimed anew, which aborts what it left open, and the work is redone from the offsets.

A transaction's other requests wait until no batch is in flight. A broker checks a batch with the
coordinator, and refuses it as NOT_ENOUGH_REPLICAS if another such request comes between.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.protocol.transaction import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)

from monitor.kafka.client.batches import OutgoingBatch, ProduceRequest
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.errors import TOO_LARGE, BrokerError, FencedError, abandon, check_each
from monitor.kafka.client.group import Assignment, Group
from monitor.kafka.client.protocol import (
    Address,
    Offset,
    Partition,
    TxnOffsetCommitRequest,
    by_partition,
    by_topic,
)

BATCH_BYTES = 1000 * 1024
"""A request is no larger either, unless one record is, as some services refuse one of 1 MiB."""
# A transaction that a lone replica leaves open holds up every reader of its topics for this long.
# It must outlast the slowest answer that we wait for, or that wait would be for nothing.
_TRANSACTION_TIMEOUT_MS = 30_000
_BYTES_IN_FLIGHT = 3 * BATCH_BYTES
SEQUENCE_LIMIT = 2**31


class Identity(NamedTuple):
    transactional_id: str | None
    producer_id: int
    epoch: int


NO_TRANSACTIONS = Identity(None, -1, -1)


async def claim(group: Group, transactional_id: str, is_patient: bool = True) -> Identity:
    """Fence whoever has used this id, and wait for the end of any transaction of theirs."""
    request = InitProducerIdRequest(transactional_id, _TRANSACTION_TIMEOUT_MS)
    response = await group.coordinators.ask(
        "transaction", transactional_id, request, is_patient=is_patient
    )
    return Identity(transactional_id, response.producer_id, response.producer_epoch)


class Producer:
    def __init__(self, cluster: Cluster, group: Group, identity: Identity) -> None:
        self._cluster, self._group, self._identity = cluster, group, identity
        self.is_transactional = identity != NO_TRANSACTIONS
        self._enlisted: set[Partition] | None = None
        """The partitions of the open transaction, if there is one."""
        self._sequences: Counter[Partition] = Counter()
        self._in_flight: deque[tuple[asyncio.Task[None], int]] = deque()

    async def send(self, batches: Sequence[OutgoingBatch]) -> None:
        """Start writing. Waits only while much is in flight, so a later call may get the error."""
        if not (targets := {batch.target for batch in batches}):
            return await asyncio.sleep(0)
        # First, as a transaction cannot end while one of its partitions is out of reach.
        led = await self._cluster.connect_to_leaders(targets)
        if self.is_transactional:
            await self._enlist(targets)
        for leader, partitions in led.items():
            its_own = set(partitions)
            for some in _into_requests([each for each in batches if each.target in its_own]):
                delivery = asyncio.create_task(self._deliver(leader, some))
                self._in_flight.append((delivery, sum(each.size for each in some.values())))
        await asyncio.sleep(0)
        await self.flush(leaving=_BYTES_IN_FLIGHT)

    async def flush(self, leaving: int = 0) -> None:
        while sum(size for _, size in self._in_flight) > leaving:
            await self._in_flight[0][0]
            self._in_flight.popleft()

    async def commit(self, assignment: Assignment, offsets: Mapping[Partition, Offset]) -> None:
        """Commit the offsets only if every batch was written. May raise and still have worked."""
        await self.flush()
        if not self.is_transactional:
            return await self._group.commit(assignment, offsets)
        await self._enlist(set())
        request = TxnOffsetCommitRequest(
            transactional_id=self._identity.transactional_id,
            producer_id=self._identity.producer_id,
            producer_epoch=self._identity.epoch,
            group=assignment.group,
            generation=assignment.generation,
            member_id=assignment.member_id,
            topics=by_topic(
                (each, (each.number, position, -1, metadata))
                for each, (position, metadata) in offsets.items()
            ),
        )
        try:
            await self._group.coordinators.ask("group", assignment.group, request, may_repeat=False)
        except FencedError:
            # Our heir may have claimed this id before we did. Readers would wait for a timeout.
            with suppress(BrokerError):
                await self._ask(EndTxnRequest(*self._identity, False), is_patient=False)
            raise
        await self._ask(EndTxnRequest(*self._identity, True), may_repeat=False)
        self._enlisted = None

    def drop(self) -> None:
        abandon(delivery for delivery, _ in self._in_flight)

    async def _enlist(self, targets: set[Partition]) -> None:
        if self._enlisted is None:
            await self._ask(AddOffsetsToTxnRequest(*self._identity, self._group.name))
            self._enlisted = set()
        if new := targets - self._enlisted:
            await self.flush()
            topics = by_topic((each, each.number) for each in new)
            await self._ask(AddPartitionsToTxnRequest(*self._identity, topics))
            self._enlisted |= new

    async def _deliver(self, leader: Address, batches: Mapping[Partition, OutgoingBatch]) -> None:
        sealed = {target: self._seal(batch) for target, batch in batches.items()}
        request = ProduceRequest(self._identity.transactional_id, sealed)
        try:
            response = await self._cluster.connections.send(leader, "produce", request)
            check_each({each: answer[1] for each, answer in by_partition(response.topics)})
        except BrokerError as error:
            error.partitions = error.partitions or list(batches)
            if error.code in TOO_LARGE:
                smallest = min(batches[each].size for each in error.partitions)
                self._cluster.topic_settings.batch_was_too_large(smallest)
            raise

    def _seal(self, batch: OutgoingBatch) -> bytearray:
        sequence = self._sequences[batch.target] if self.is_transactional else -1
        self._sequences[batch.target] = (sequence + batch.records) % SEQUENCE_LIMIT
        return batch.seal(self._identity.producer_id, self._identity.epoch, sequence)

    async def _ask(self, request: Any, **options: Any) -> None:
        name = self._identity.transactional_id or ""
        await self._group.coordinators.ask("transaction", name, request, **options)


def _into_requests(batches: Sequence[OutgoingBatch]) -> Iterator[dict[Partition, OutgoingBatch]]:
    """In order. A request may hold only one batch for each partition."""
    request: dict[Partition, OutgoingBatch] = {}
    size = 0
    for batch in batches:
        if request and (batch.target in request or size + batch.size > BATCH_BYTES):
            yield request
            request, size = {}, 0
        request[batch.target] = batch
        size += batch.size + 8  # The partition's number and the batch's length.
    yield request
