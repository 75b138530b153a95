"""Kafka's errors, sorted by what to do about them and put into an operator's words."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from enum import IntEnum

from aiokafka import errors

from monitor.kafka.client.protocol import Partition


class Code(IntEnum):
    """The codes that we act on, or that aiokafka cannot name, as the protocol guide has them."""

    OFFSET_OUT_OF_RANGE = 1
    UNKNOWN_TOPIC_OR_PARTITION = 3
    MESSAGE_TOO_LARGE = 10
    COORDINATOR_LOAD_IN_PROGRESS = 14
    COORDINATOR_NOT_AVAILABLE = 15
    NOT_COORDINATOR = 16
    RECORD_LIST_TOO_LARGE = 18
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    TOPIC_ALREADY_EXISTS = 36
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    DUPLICATE_SEQUENCE_NUMBER = 46
    INVALID_PRODUCER_EPOCH = 47
    INVALID_TRANSACTION_TIMEOUT = 50
    CONCURRENT_TRANSACTIONS = 51
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    OPERATION_NOT_ATTEMPTED = 55
    UNKNOWN_PRODUCER_ID = 59
    MEMBER_ID_REQUIRED = 79
    INVALID_RECORD = 87
    UNSTABLE_OFFSET_COMMIT = 88
    PRODUCER_FENCED = 90
    UNKNOWN_TOPIC_ID = 100


TOO_LARGE = (Code.MESSAGE_TOO_LARGE, Code.RECORD_LIST_TOO_LARGE)
_NAMES: dict[int, str] = {code: error.message for code, error in errors.kafka_errors.items()}
_NAMES |= {code: code.name for code in Code}
_FENCING = {
    Code.ILLEGAL_GENERATION,
    Code.UNKNOWN_MEMBER_ID,
    Code.REBALANCE_IN_PROGRESS,
    Code.INVALID_PRODUCER_EPOCH,
    Code.PRODUCER_FENCED,
}
_REMEDIES: dict[int, str] = {
    Code.TOPIC_AUTHORIZATION_FAILED: "not authorised for a topic; grant the ACL",
    Code.GROUP_AUTHORIZATION_FAILED: "not authorised for the consumer group; grant the ACL",
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: (
        "not authorised for the transactional id; grant the ACL on the prefix `{group_id}:`"
    ),
    Code.CLUSTER_AUTHORIZATION_FAILED: "not authorised on the cluster; grant the ACL",
    Code.INVALID_SESSION_TIMEOUT: "the broker does not allow this kafka.session_timeout_ms",
    Code.INCONSISTENT_GROUP_PROTOCOL: "another application uses this kafka.group_id",
    Code.INVALID_TRANSACTION_TIMEOUT: "the broker's transaction.max.timeout.ms is too low",
    Code.CONCURRENT_TRANSACTIONS: (
        "a transaction cannot end; look for an offline or under-replicated output partition"
    ),
    Code.INVALID_RECORD: (
        "an output topic refuses a record, as one with cleanup.policy=compact refuses any that "
        "has no key; set cleanup.policy=delete"
    ),
    Code.INVALID_TIMESTAMP: (
        "an output topic refuses the margins' timestamps; relax its message.timestamp.* limits"
    ),
}


class BrokerError(Exception):
    """Kafka did not do what we asked, and may do so later. Any other exception is a bug."""

    def __init__(self, cause: str, code: int = 0, partitions: Collection[Partition] = ()) -> None:
        super().__init__(cause)
        self.code = code
        self.partitions = partitions
        """Those that are to blame, when the others may work."""


class UnansweredError(BrokerError):
    """The broker is out of reach. If the request had left, it may have taken effect."""


class MisconfiguredError(BrokerError):
    """It is likely to last until someone mends the cluster or the configuration."""


class FencedError(BrokerError):
    """Another replica may have our partitions, and only the group can say."""


def name_of(code: int) -> str:
    return _NAMES.get(code, f"error {code}")


def check(code: int, subject: str, partitions: Collection[Partition] = ()) -> None:
    """Raise the error that a response's code stands for, if any."""
    if not code:
        return
    cause = f"{name_of(code)}: {subject}"
    if code in _REMEDIES:
        raise MisconfiguredError(f"{_REMEDIES[code]} ({cause})", code, partitions)
    raise (FencedError if code in _FENCING else BrokerError)(cause, code, partitions)


def check_each(codes: Mapping[Partition, int]) -> None:
    """Raise the first partition's error, and blame all that share it."""
    for partition, code in codes.items():
        if code and code != Code.OPERATION_NOT_ATTEMPTED:
            check(code, partition.topic, [each for each in codes if codes[each] == code])


def abandon(requests: Iterable[asyncio.Task[None]]) -> None:
    """Cancel requests whose outcome no longer matters. A bug in one that has ended still does."""
    for request in requests:
        if not request.cancel() and not request.cancelled():
            with suppress(BrokerError):
                request.result()
