"""What a transport and the scorer hand each other: messages, their rows and their rejects."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Ints
from monitor.records.aggregates import Reduced
from monitor.records.decoding.paths import PathsRead
from monitor.records.models import MarginRecord, ServedMargin, Timestamp

Reason: TypeAlias = Literal[
    "invalid_margin", "unknown_probe", "model_mismatch", "too_large", "malformed"
]
REASONS: tuple[Reason, ...] = get_args(Reason)
MAX_MESSAGE_BYTES = 1024 * 1024
FIELDS = tuple(MarginRecord.model_fields)
# In an array, a record's label is its *truth*: an index into these names.
TRUTHS = ("unknown", "negative", "positive")
UNKNOWN, NEGATIVE, POSITIVE = range(len(TRUTHS))
Truths: TypeAlias = NDArray[np.int8]
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Reject:
    """Why a message gave no claim. `probe` is a configured name, or empty when not known."""

    reason: Reason
    detail: str
    probe: str = ""


class Schema(Protocol):
    """One from a Schema Registry."""

    kind: str

    def as_json(self, payload: bytes, paths: PathsRead) -> bytes:
        """At least what the paths lead to. Raises if the record is broken."""


class OversizedError(Exception):
    """The record is sound, but what is read of it is too large."""


class SchemasNeededError(Exception):
    """Offer the batch again, with these among its `schemas`."""

    def __init__(self, schema_ids: Collection[bytes]) -> None:
        self.schema_ids = schema_ids


class Envelope(Protocol):
    """What a message has besides its value."""

    @property
    def key(self) -> bytes | None: ...

    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


@dataclass(frozen=True, slots=True)
class Batch:
    """Messages in order. A value of None is a tombstone."""

    values: Sequence[bytes | None]
    origins: Sequence[str]
    refused: Mapping[int, Reject] = field(default_factory=dict)
    """Messages, by index, that the reader or transport already knows it cannot carry."""
    times_ms: Ints | None = None
    """Each message's timestamp. Only an owner is given these, by an engine that has them."""
    envelopes: Sequence[Envelope] = ()
    """One for each message, if the transport has keys and headers."""
    has_headers: bool = True
    """False if none of them has any, which spares a look at each."""
    schemas: Mapping[bytes, Schema | Reject] | None = None
    """By schema id, what the registry has answered so far. None if there is no registry."""

    def headers_named(self, name: str) -> Sequence[bytes | None]:
        """Of several with one name, the last counts, as in Kafka's own clients."""
        if not self.envelopes:
            return [None] * len(self.values)
        return [dict(each.headers).get(name) if each.headers else None for each in self.envelopes]

    def parts(self, size: int) -> Iterator[tuple[int, "Batch"]]:
        """Runs of messages of `size` bytes on average, each with the index of its first."""
        total = sum(map(len, filter(None, self.values)))
        if total <= size:
            yield 0, self
            return
        count = max(1, len(self.values) * size // total)
        for start in range(0, len(self.values), count):
            yield start, self.subset(range(len(self.values))[start : start + count])

    def subset(self, indices: Sequence[int]) -> "Batch":
        """Of a shared input. The indices ascend."""
        if len(indices) == len(self.values):
            return self
        refused = self.refused
        return Batch(
            [self.values[at] for at in indices],
            [self.origins[at] for at in indices],
            refused and {new: refused[at] for new, at in enumerate(indices) if at in refused},
            envelopes=self.envelopes and [self.envelopes[at] for at in indices],
            schemas=self.schemas,
        )


@dataclass(slots=True)
class Rows:
    """Valid records in order, a list for each field. A message is in `sources` or in `rejects`."""

    sources: Sequence[int]
    """For each row, the index of its message."""
    rejects: dict[int, Reject]
    margin: list[float | list[float]]
    probe_id: list[str | None]
    id: list[str | int | None]
    label: list[int | None]
    segment: list[str | None]
    model: list[str | None]
    timestamp: list[Timestamp | None]
    metadata: list[msgspec.Raw | None]
    """As compact JSON, which is far smaller than the objects, and ready for the claim."""
    conversation_id: list[str | None]
    stopped: list[bool | None]
    served: list[ServedMargin | None]
    reduced: Sequence[Reduced] = ()
    """From routing, unless each margin was a lone number."""

    def rejecting(self, rejects: dict[int, Reject]) -> "Rows":
        """These rows, less all those of the messages in `rejects`."""
        if not rejects:
            return self
        kept = [source not in rejects for source in self.sources]
        columns = {name: list(compress(getattr(self, name), kept)) for name in FIELDS}
        return Rows(list(compress(self.sources, kept)), self.rejects | rejects, **columns)


def too_large(value: bytes, max_bytes: int) -> Reject:
    return Reject("too_large", f"the message is {len(value):,} bytes; the limit is {max_bytes:,}")


def truths_of(labels: Sequence[int | None]) -> Truths:
    return np.frombuffer(bytes(map_distinct((None, 0, 1).index, labels)), np.int8)


def map_distinct(function: Callable[..., _Result], *columns: Sequence[Any]) -> list[_Result]:
    """`map`, for columns that hold few values: `function` is called once for each combination."""
    if all(column and column.count(column[0]) == len(column) for column in columns):
        return [function(*(column[0] for column in columns))] * len(columns[0])
    return list(map(cache(function), *columns))
