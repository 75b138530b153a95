"""Kafka's nouns, and the versions of requests that aiokafka lacks.

A connection calls a request's `prepare` with the versions that its broker speaks. Where an older
version will do, that falls back on aiokafka's own request.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple, TypeAlias

from aiokafka.protocol import commit, fetch, metadata
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactBytes,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
)

Address: TypeAlias = tuple[str, int]
Field: TypeAlias = tuple[str, Any]
Versions: TypeAlias = dict[int, tuple[int, int]]

READ_COMMITTED = 1
_NO_ID = bytes(16)


class Partition(NamedTuple):
    topic: str
    number: int


class Offset(NamedTuple):
    position: int
    metadata: str


def by_topic(entries: Iterable[tuple[Partition, Any]]) -> list[tuple[str, list[Any]]]:
    """Nest a request's entries under their topics, as the wire format does."""
    topics: dict[str, list[Any]] = {}
    for partition, entry in entries:
        topics.setdefault(partition.topic, []).append(entry)
    return list(topics.items())


def by_partition(topics: Iterable[Any]) -> Iterator[tuple[Partition, Any]]:
    """The reverse, for a response. Each entry starts with its partition's number."""
    return ((Partition(name, entry[0]), entry) for name, entries in topics for entry in entries)


def speaks(versions: Versions, request: Any) -> bool:
    oldest, newest = versions.get(request.API_KEY, (0, -1))
    return bool(oldest <= request.API_VERSION <= newest)


def _define(
    name: str, key: int, version: int, request: Sequence[Field], response: Sequence[Field]
) -> Any:
    """The class of one version of a request, in the flexible encoding."""

    class Answer(Response):  # type: ignore[misc]
        API_KEY, API_VERSION, SCHEMA = key, version, Schema(*response, tagged_fields=())

    class Request(RequestStruct):  # type: ignore[misc]
        API_KEY, API_VERSION, SCHEMA = key, version, Schema(*request, tagged_fields=())
        RESPONSE_TYPE = Answer

        def prepare(self, versions: Versions) -> Any:
            if not speaks(versions, self):
                raise NotImplementedError(f"version {version} of {name}")
            return self

    Request.__name__ = name
    return Request


def _array(name: str, *fields: Field) -> Field:
    return name, CompactArray(*fields, tagged_fields=())


def _topics(topic: Field, *partition_fields: Field) -> Field:
    return _array("topics", topic, _array("partitions", ("partition", Int32), *partition_fields))


def _all(kind: Any, *names: str) -> list[Field]:
    return [(name, kind) for name in names]


class _TopicId:
    """As Kafka's tools print it, or empty for none."""

    @staticmethod
    def encode(text: str) -> bytes:
        return base64.urlsafe_b64decode(text + "==") if text else _NO_ID

    @staticmethod
    def decode(data: BytesIO) -> str:
        found = data.read(len(_NO_ID))
        return "" if found == _NO_ID else base64.urlsafe_b64encode(found).decode().rstrip("=")


_TEXT, _NUMBERS = CompactString("utf-8"), CompactArray(Int32)
_NAME, _ID, _EPOCH = ("topic", _TEXT), ("topic_id", _TopicId), ("leader_epoch", Int32)
_THROTTLE, _ERROR = ("throttle_time_ms", Int32), ("error_code", Int16)
_OFFSET = (("offset", Int64), _EPOCH, ("metadata", _TEXT))

# It names the member and its generation, so the group refuses one that it has replaced.
TxnOffsetCommitRequest = _define(
    "TxnOffsetCommitRequest",
    key=28,
    version=3,
    request=[
        *_all(_TEXT, "transactional_id", "group"),
        ("producer_id", Int64),
        ("producer_epoch", Int16),
        ("generation", Int32),
        *_all(_TEXT, "member_id", "group_instance_id"),
        _topics(_NAME, *_OFFSET),
    ],
    response=[_THROTTLE, _topics(_NAME, _ERROR)],
)
# The first version that can be asked for a partition's highest timestamp.
ListOffsetsRequest = _define(
    "ListOffsetsRequest",
    key=2,
    version=7,
    request=[("replica", Int32), ("isolation", Int8), _topics(_NAME, _EPOCH, ("timestamp", Int64))],
    response=[_THROTTLE, _topics(_NAME, _ERROR, *_all(Int64, "timestamp", "offset"), _EPOCH)],
)
# The first flexible version. A count of -1 is the broker's default.
CreateTopicsRequest = _define(
    "CreateTopicsRequest",
    key=19,
    version=5,
    request=[
        _array(
            "topics",
            _NAME,
            ("partitions", Int32),
            ("replicas", Int16),
            _array("assignments", ("partition", Int32), ("nodes", _NUMBERS)),
            _array("settings", *_all(_TEXT, "name", "value")),
        ),
        ("timeout_ms", Int32),
        ("validate_only", Boolean),
    ],
    response=[
        _THROTTLE,
        _array(
            "topics",
            _NAME,
            _ERROR,
            ("message", _TEXT),
            ("partitions", Int32),
            ("replicas", Int16),
            _array(
                "settings",
                *_all(_TEXT, "name", "value"),
                ("is_fixed", Boolean),
                ("source", Int8),
                ("is_secret", Boolean),
            ),
        ),
    ],
)
_OffsetFetchV7 = _define(
    "OffsetFetchRequest",
    key=9,
    version=7,
    request=[
        ("group", _TEXT),
        _array("topics", _NAME, ("partitions", _NUMBERS)),
        ("require_stable", Boolean),
    ],
    response=[_THROTTLE, _topics(_NAME, *_OFFSET, _ERROR), _ERROR],
)
_LEADERS = _array(
    "partitions",
    _ERROR,
    *_all(Int32, "partition", "leader", "leader_epoch"),
    *_all(_NUMBERS, "replicas", "in_sync", "offline"),
)
_MetadataV10 = _define(
    "MetadataRequest",
    key=3,
    version=10,
    request=[
        _array("topics", _ID, _NAME),
        *_all(Boolean, "may_create", "cluster_acl", "topic_acl"),
    ],
    response=[
        _THROTTLE,
        _array("brokers", ("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT)),
        ("cluster_id", _TEXT),
        ("controller", Int32),
        _array("topics", _ERROR, _NAME, _ID, ("internal", Boolean), _LEADERS, ("acl", Int32)),
        ("acl", Int32),
    ],
)
_FETCH_FROM = (_EPOCH, ("offset", Int64), ("last_fetched_epoch", Int32), ("first_offset", Int64))
_FETCHED = (
    *_all(Int64, "high_watermark", "last_stable_offset", "first_offset"),
    _array("aborted", *_all(Int64, "producer_id", "first_offset")),
    ("preferred_replica", Int32),
    ("records", CompactBytes),
)
_FetchV13 = _define(
    "FetchRequest",
    key=1,
    version=13,
    request=[
        *_all(Int32, "replica", "wait_ms", "fewest_bytes", "most_bytes"),
        ("isolation", Int8),
        *_all(Int32, "session", "session_epoch"),
        _topics(_ID, *_FETCH_FROM, ("most_bytes", Int32)),
        _array("forgotten", _ID, ("partitions", _NUMBERS)),
        ("rack", _TEXT),
    ],
    response=[_THROTTLE, _ERROR, ("session", Int32), _topics(_ID, _ERROR, *_FETCHED)],
)


def can_fence_by_group(connection: Any) -> bool:
    needed = (_OffsetFetchV7, TxnOffsetCommitRequest)
    return all(speaks(connection._versions, request) for request in needed)


@dataclass(frozen=True)
class StableOffsetFetchRequest:
    """It is refused while a transaction may yet move an offset, and so never gives a stale one."""

    group: str
    partitions: Sequence[Partition]

    def prepare(self, versions: Versions) -> Any:
        topics = by_topic((each, each.number) for each in self.partitions)
        if speaks(versions, _OffsetFetchV7):
            return _OffsetFetchV7(self.group, topics, True)
        return commit.OffsetFetchRequest(self.group, topics).prepare(versions)  # For at_least_once.


class TopicAnswer(NamedTuple):
    code: int
    name: str
    topic_id: str
    leaders: dict[int, int]
    """The node of each partition."""


@dataclass(frozen=True)
class MetadataRequest:
    """It never has a topic created, and gives topics' ids from Kafka 2.8 on (KIP-516).

    A topic that is deleted and made again keeps its name. Only its id shows that our positions
    mean nothing in it.
    """

    topics: list[str]

    def prepare(self, versions: Versions) -> Any:
        if speaks(versions, _MetadataV10):
            return _MetadataV10([("", name) for name in self.topics], False, False, False)
        return metadata.MetadataRequest(self.topics, False).prepare(versions)


def topics_in(response: Any) -> Iterator[TopicAnswer]:
    has_ids = isinstance(response, _MetadataV10.RESPONSE_TYPE)
    for code, name, *rest in response.topics:
        topic_id, partitions = (rest[0], rest[2]) if has_ids else ("", rest[-1])
        leaders = {number: leader for _, number, leader, *_ in partitions}
        yield TopicAnswer(code, name, topic_id, leaders)


class FetchAnswer(NamedTuple):
    partition: Partition
    code: int
    high_watermark: int
    last_stable_offset: int
    aborted: Sequence[tuple[int, int]]
    records: bytes
    preferred_replica: int = -1
    """The node to ask instead, or -1."""


@dataclass(frozen=True)
class FetchRequest:
    """For committed records, outside any fetch session; by topic id if the broker can."""

    offsets: Iterable[tuple[Partition, int]]
    topic_ids: Mapping[str, str]
    wait_ms: int
    most_bytes: int
    partition_bytes: int
    rack: str = ""

    def prepare(self, versions: Versions) -> Any:
        limits, size = (self.wait_ms, 1, self.most_bytes, READ_COMMITTED), self.partition_bytes
        if not (speaks(versions, _FetchV13) and all(self.topic_ids.values())):
            named = by_topic((each, (each.number, at, size)) for each, at in self.offsets)
            return fetch.FetchRequest(*limits, named, self.rack).prepare(versions)
        named = by_topic((each, (each.number, -1, at, -1, -1, size)) for each, at in self.offsets)
        topics = [(self.topic_ids[name], partitions) for name, partitions in named]
        return _FetchV13(-1, *limits, 0, -1, topics, [], self.rack)

    def answers_in(self, response: Any) -> Iterator[FetchAnswer]:
        names = {topic_id: name for name, topic_id in self.topic_ids.items()}
        knows_racks = response.API_VERSION >= 11
        for topic, entries in response.topics:
            name = names[topic] if was_by_id(response) else topic
            for number, code, high_watermark, end, *rest, records in entries:
                aborted, preferred = rest[-2:] if knows_racks else (rest[-1], -1)
                found = (code, high_watermark, end, aborted or (), records, preferred)
                yield FetchAnswer(Partition(name, number), *found)


def was_by_id(fetch_response: Any) -> bool:
    return isinstance(fetch_response, _FetchV13.RESPONSE_TYPE)
