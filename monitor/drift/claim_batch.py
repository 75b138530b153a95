"""Claims as the drift monitor reads them: one by one, as a batch of columns, and counted by slice.

A claim is readable if its probe, calibration, margin and label are. Whatever else is odd in it is
made text or left out, so that no producer's metadata can hide its margins from the detectors.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from itertools import compress
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Flags, Floats, Ints
from monitor.calibration.calibration import Calibration
from monitor.calibration.thresholds import rank_for
from monitor.drift.slices import (
    ALWAYS_SOUGHT,
    LENGTH,
    NO_VALUE,
    OTHER,
    Column,
    TopValues,
    range_of_lengths,
)
from monitor.errors import UnreachableTargetError
from monitor.records.batch import NEGATIVE, Truths, map_distinct
from monitor.records.decoding.paths import Shape, Wanted, first_present, places_of

Records: TypeAlias = NDArray[np.object_]
"""What is remembered of claims: a row for each, with these columns, and then one for each field."""
MARGIN, ID, ORIGIN, TOKENS, FIRST_FIELD = range(5)

# A tombstone raises TypeError, and bytes that are not UTF-8 a plain ValueError.
_DECODE_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
_ESSENTIAL = ("probe_id", "calibration_id", "margin", "label", "schema_version")
# An event that was too large for its topic could never be published.
_MAX_TEXT_CHARACTERS = 4200
_ShortText = Annotated[str, msgspec.Meta(max_length=_MAX_TEXT_CHARACTERS)]
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_NULL = msgspec.Raw(b"null")
_MOST_DIGITS = 4000  # Python refuses to read an integer of many more.
_TABLE_TARGETS = ("0.1", "0.01")
_TABLE_VALUES = 10_000


class ClaimRow(msgspec.Struct, gc=False):
    """What the drift monitor needs of a `VerifiedClaim`."""

    probe_id: str
    calibration_id: str
    margin: float
    label: Literal[0, 1] | bool | None = None
    schema_version: Literal[1] = 1
    id: _ShortText | None = None
    origin: _ShortText | None = None
    timestamp: _ShortText | int | float | None = None
    conversation_id: str | None = None
    segment: str | None = None
    model: str | None = None
    alarms: msgspec.Raw = _NULL
    metadata: msgspec.Raw = _NULL
    tokens: _Tokens | None = None
    stopped: bool | None = None


_decode_claim = msgspec.json.Decoder(ClaimRow).decode


class WatchKey(NamedTuple):
    """What has detectors of its own."""

    probe_id: str
    calibration_id: str
    model: str


@dataclass(frozen=True)
class ClaimBatch:
    """Claims whose probes have the same slices. Each column has an entry for each claim."""

    members: Mapping[WatchKey, Ints]
    """The indices of the claims that count for each."""
    claims: Sequence[ClaimRow]
    margins: Floats
    """Oriented, so that higher is more suspicious."""
    truths: Truths
    admitted: Flags
    slices: Mapping[str, Column]
    """By field."""
    places: Ints
    """Each claim's index among the messages, or the rows, that were read."""

    @cached_property
    def records(self) -> Records:
        """They do not refer to the claims, each of which holds its whole message."""
        records = np.empty((len(self.claims), FIRST_FIELD + len(self.slices)), object)
        records[:, MARGIN] = self.margins
        records[:, ID] = [claim.id for claim in self.claims]
        records[:, ORIGIN] = [claim.origin for claim in self.claims]
        if self.slices[LENGTH].names != [NO_VALUE]:
            records[:, TOKENS] = [None if claim.stopped else claim.tokens for claim in self.claims]
        for field, (names, codes) in enumerate(self.slices.values(), FIRST_FIELD):
            records[:, field] = np.array(names, object)[codes]
        return records


@dataclass(frozen=True, slots=True)
class SliceRow:
    field: str
    value: str
    records: int
    alarms: dict[str, int]
    """By target."""
    negatives: int
    """The records that are labelled negative."""
    false_alarms: dict[str, int]
    """Their alarms, by target."""


class SliceTable:
    """Exact for up to 10,000 values of a field. Past that, the quietest count as OTHER."""

    def __init__(self, calibration: Calibration, fields: Sequence[str]) -> None:
        self._limits: dict[str, float] = {}
        for target in _TABLE_TARGETS:
            with suppress(UnreachableTargetError):  # Any calibration has enough for the first.
                count, positives = len(calibration.negatives), calibration.max_positive_rate
                rank = rank_for(count, target, None, positives)
                self._limits[target] = calibration.negatives[rank - 1]
        self._top_values = {field: TopValues(_TABLE_VALUES) for field in fields}
        # A row for all records and one for negatives: their number, then each target's alarms.
        self._counts: dict[str, dict[str, Ints]] = {field: {} for field in fields}

    def add(self, batch: ClaimBatch) -> None:
        passes = batch.margins[:, None] > np.array([-np.inf, *self._limits.values()])
        cells = np.stack([passes, passes & (batch.truths == NEGATIVE)[:, None]], axis=1)
        for field, top in self._top_values.items():
            (names, codes), counts = batch.slices[field], self._counts[field]
            sums = np.zeros((len(names), *cells.shape[1:]), np.intp)
            np.add.at(sums, codes, cells)
            for name, added in zip(names, sums, strict=True):
                counts[name] = counts.get(name, 0) + added
            top.see(dict(zip(names, sums[:, 0, 0].tolist(), strict=True)))
            if len(counts) > _TABLE_VALUES:
                for name in counts.keys() - top.placed - {OTHER}:
                    counts[OTHER] = counts.get(OTHER, 0) + counts.pop(name)

    def rows(self) -> list[SliceRow]:
        """Field by field, with the busiest values first."""
        rows = []
        for field, counts in self._counts.items():
            found = [self._row(field, value, cells) for value, cells in counts.items()]
            rows += sorted(found, key=lambda row: (row.value == OTHER, -row.records, row.value))
        return rows

    def _row(self, field: str, value: str, cells: Ints) -> SliceRow:
        (records, negatives), by_target = cells[:, 0].tolist(), cells[:, 1:].tolist()
        alarms, false_alarms = (dict(zip(self._limits, each, strict=True)) for each in by_target)
        return SliceRow(field, value, records, alarms, negatives, false_alarms)


def claims_in(values: Sequence[Any]) -> tuple[Ints, list[ClaimRow]]:
    """The indices of the messages that are claims, and those. A message is bytes, or None."""
    with suppress(*_DECODE_ERRORS):
        return np.arange(len(values)), list(map(_decode_claim, values))
    claims = list(map(claim_in, values))
    return np.fromiter(compress(range(len(values)), claims), np.intp), list(filter(None, claims))


def claim_in(value: Any) -> ClaimRow | None:
    try:
        return _decode_claim(value)
    except _DECODE_ERRORS:
        pass
    with suppress(*_DECODE_ERRORS):
        return _odd_claim(json_in(value))
    return None


def json_in(text: bytes | msgspec.Raw) -> Any:
    """Takes NaN, lone surrogates and bytes that are not UTF-8 too. None if it is not JSON."""
    with suppress(*_DECODE_ERRORS):
        return msgspec.json.decode(text)
    with suppress(*_DECODE_ERRORS):
        return json.loads(str(text, errors="surrogateescape"), parse_int=_integer)
    return None


def slices_in(claims: Sequence[ClaimRow], fields: Sequence[str]) -> dict[str, Column]:
    """These fields of the claims: those of ALWAYS_SOUGHT, or paths under metadata."""
    paths = tuple(field for field in fields if field not in ALWAYS_SOUGHT)
    values = _metadata_reader(paths).read([claim.metadata for claim in claims]) if paths else {}
    values |= {name: list(map(attrgetter(name), claims)) for name in fields if name not in paths}
    if LENGTH in values:
        stopped = [claim.stopped for claim in claims]
        if any(values[LENGTH]) or any(stopped):
            values[LENGTH] = map_distinct(range_of_lengths, values[LENGTH], stopped)
    return {field: Column.of(values[field]) for field in fields}


def _odd_claim(claim: Any) -> ClaimRow | None:
    row = msgspec.convert({name: claim[name] for name in _ESSENTIAL if name in claim}, ClaimRow)
    row.id, row.origin = _quotable(claim.get("id")), _quotable(claim.get("origin"))
    time = claim.get("timestamp")
    is_number = type(time) is int or (type(time) is float and math.isfinite(time))
    row.timestamp = time if is_number else _quotable(time)
    for name in ("conversation_id", "segment", "model"):
        setattr(row, name, _text_in(claim.get(name)))
    row.stopped = claim.get("stopped") is True
    with suppress(msgspec.ValidationError):
        row.tokens = msgspec.convert(claim.get("tokens"), _Tokens)
    for name in ("alarms", "metadata"):
        setattr(row, name, msgspec.Raw(json.dumps(claim.get(name))))
    return row if math.isfinite(row.margin) else None


def _quotable(value: Any) -> str | None:
    """As text, if an event can carry that."""
    text = _text_in(value)
    is_unicode = text is not None and text.encode(errors="ignore").decode() == text
    return text if is_unicode and len(text or "") <= _MAX_TEXT_CHARACTERS else None


def _text_in(value: Any) -> str | None:
    return str(value) if type(value) in (str, int) else None


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _MOST_DIGITS else digits


class _MetadataReader:
    """Builds only the wanted values. A path is read as in a file or in a margin's message."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._places = {path: places_of(path.removeprefix("metadata.")) for path in paths}
        every_place = [place for places in self._places.values() for place in places]
        self._shape = Shape({place: Wanted(place, Any, None) for place in every_place})
        self._decode = msgspec.json.Decoder(self._shape.type).decode

    def read(self, metadata: list[msgspec.Raw]) -> dict[str, list[Any]]:
        try:
            found = self._shape.columns(list(map(self._decode, metadata)))
        except _DECODE_ERRORS:
            found = self._shape.follow(list(map(json_in, metadata)))
        first = partial(first_present, nothing=None)
        return {
            path: reduce(first, (found[place] for place in places))
            for path, places in self._places.items()
        }


_metadata_reader = lru_cache(maxsize=1024)(_MetadataReader)
