"""Messages in; claims, rejects and counts out. The same for Kafka, `score` and `demo`.

One pass of NumPy scores a batch of many probes. Only the search among the negatives is done for
each calibration. It yields `below`, the number of negatives strictly under a margin, and the rest
follows from that. A calibration's thresholds are nested, so all margins between two consecutive
ranks have the same *pattern* of alarms. Patterns are numbered across all calibrations, which makes
both a claim's `alarms` and the metrics a lookup by pattern.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Ints
from monitor.calibration import conformal
from monitor.records.aggregates import sign_of
from monitor.records.batch import MAX_MESSAGE_BYTES, TRUTHS, Batch, Reject, Rows, Truths, truths_of
from monitor.records.decoding.codec import Decoder
from monitor.records.decoding.fields import FieldMap
from monitor.records.models import CLAIM_SCHEMA_VERSION, ClaimToWrite, Served
from monitor.scoring.probes import Probe, Route, Router

P_VALUE_BUCKETS = (0.0001, 0.001, 0.01, 0.05, *(tenth / 10 for tenth in range(1, 11)))
# Decoded tokens and metadata are several times their JSON. Hold only this much at a time.
_BYTES_AT_ONCE = 1024 * 1024
_encoder = msgspec.json.Encoder()


@dataclass(frozen=True, slots=True)
class Scored:
    """Each message of the batch is in `sources` (once per claim), in `rejects`, or skipped."""

    claims: list[bytes]
    """Compact JSON, in the order of the messages, with no newline."""
    sources: Sequence[int]
    rejects: Mapping[int, Reject]
    tally: "ScoredCounts"
    skipped: int = 0


class BatchScorer:
    """Immutable and pure: the same batch always gives the same bytes. Never raises on bad input."""

    def __init__(
        self,
        probes: Sequence[Probe],
        fields: Mapping[str, str] | None = None,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        only: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.table = RouteTable([route for probe in probes for route in probe.routes])
        self._router = Router(self.table.routes)
        margin_fields = {probe.probe_id: probe.margin_field for probe in probes}
        optional = [probe.probe_id for probe in probes if not probe.margin_required]
        segments = {it.probe_id: it.segment_field for it in probes if it.segment_field}
        field_map = FieldMap(fields or {}, margin_fields, optional, segments)
        self._decoder = Decoder(field_map, only or {}, max_message_bytes)
        # What the claims of one pattern share, encoded once: a column a pattern, a row a field.
        self._shared = np.empty((4, len(self.table.patterns)), object)
        for index, pattern in enumerate(self.table.patterns):
            route = pattern.route
            self._shared[0, index] = _raw(route.probe_id)
            self._shared[1, index] = _raw(route.calibration.calibration_id)
            self._shared[2, index] = _raw(pattern.alarms)
            self._shared[3, index] = route.confidence

    def score(self, batch: Batch) -> Scored:
        """Raises SchemasNeededError, if the batch has `schemas` and they do not suffice."""
        parts = [(start, self._score_part(part)) for start, part in batch.parts(_BYTES_AT_ONCE)]
        return parts[0][1] if len(parts) == 1 else _joined(parts, len(batch.values))

    def _score_part(self, part: Batch) -> Scored:
        rows, skipped = self._decoder.decode(part)
        return replace(self.score_rows(rows, part.origins), skipped=skipped)

    def score_rows(self, rows: Rows, origins: Sequence[str]) -> Scored:
        """`origins` has one for each message, or line of a file, that the rows came from."""
        rows, routes, margins = self._router.route(rows)
        measured = self.table.measure(routes, margins)
        if rows.sources != range(len(origins)):
            origins = [origins[source] for source in rows.sources]
        return Scored(
            claims=self._encode(rows, origins, measured),
            sources=rows.sources,
            rejects={
                index: replace(reject, probe=self._router.probe_of(reject))
                for index, reject in sorted(rows.rejects.items())
            },
            tally=self.table.tally(routes, truths_of(rows.label), rows.stopped, measured),
        )

    def _encode(self, rows: Rows, origins: Sequence[str], measured: "Measured") -> list[bytes]:
        shared = self._shared[:, measured.patterns]
        probe_ids, calibration_ids, alarms, confidences = shared.tolist()
        try:
            ids = msgspec.convert(rows.id, list[str])
        except msgspec.ValidationError:
            pairs = zip(rows.id, origins, strict=True)
            ids = [origin if given is None else f"{given}" for given, origin in pairs]
        optional: list[Sequence[object]] = [
            rows.label,
            rows.segment,
            rows.model,
            rows.timestamp,
            rows.metadata,
            rows.conversation_id,
            confidences,
            rows.stopped,
        ]
        if rows.reduced:
            _, *tokens_and_spans = zip(*rows.reduced, strict=True)
            served = [it and it.model_dump(include={*Served.model_fields}) for it in rows.served]
            optional += [served, *tokens_and_spans]
        while optional and optional[-1] == [None] * len(ids):  # Each argument takes time.
            optional.pop()
        claims = map(
            ClaimToWrite,
            repeat(CLAIM_SCHEMA_VERSION),
            ids,
            probe_ids,
            calibration_ids,
            rows.margin,
            measured.scores.tolist(),
            measured.p_values.tolist(),
            alarms,
            origins,
            *optional,
        )
        return list(map(_encoder.encode, claims))


class AlarmPattern(NamedTuple):
    route: Route
    alarms: dict[str, bool]


class Measured(NamedTuple):
    """For each margin."""

    scores: Floats
    p_values: Floats
    patterns: Ints


class RouteTable:
    """Every deployed calibration side by side."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = tuple(routes)
        self._signs = np.array([sign_of(route.calibration.direction) for route in routes])
        self._scales = np.array([route.calibration.scale for route in routes])
        self._counts = np.array([len(route.calibration.negatives) for route in routes])
        # Each route's values of `below` get their own stretch of one number line.
        self._starts = np.cumsum(self._counts + 1) - (self._counts + 1)
        self.patterns: list[AlarmPattern] = []
        floors = []
        for route, start in zip(routes, self._starts, strict=True):
            for floor in sorted({0, *(threshold.rank for threshold in route.thresholds)}):
                self.patterns.append(AlarmPattern(route, route.alarms(floor)))
                floors.append(start + floor)
        self._pattern_floors = np.array(floors)

    def measure(self, routes: Ints, margins: Floats) -> Measured:
        """Score finite, reduced margins, each against the route of the same position."""
        oriented = margins * self._signs[routes]
        below = self._count_below(routes, oriented)
        patterns = self._pattern_floors.searchsorted(self._starts[routes] + below, side="right") - 1
        return Measured(
            scores=conformal.scores(oriented, self._scales[routes]),
            p_values=conformal.p_values(below, self._counts[routes]),
            patterns=patterns,
        )

    def _count_below(self, routes: Ints, oriented: Floats) -> Ints:
        order = oriented.argsort()  # Searching for sorted margins more than repays the sort.
        below, ordered_routes = np.empty_like(routes), routes[order]
        for route in np.flatnonzero(np.bincount(routes)).tolist():
            chosen = order[ordered_routes == route]
            below[chosen] = self.routes[route].calibration.negatives.searchsorted(oriented[chosen])
        return below

    def tally(
        self, routes: Ints, truths: Truths, stopped: Sequence[bool | None], measured: Measured
    ) -> "ScoredCounts":
        buckets = routes * len(P_VALUE_BUCKETS) + np.searchsorted(
            P_VALUE_BUCKETS, measured.p_values
        )
        cells = measured.patterns * len(TRUTHS) + truths
        of_stopped = cells[np.array(stopped, bool)] if any(stopped) else cells[:0]
        return ScoredCounts(
            self,
            np.bincount(cells, minlength=len(self.patterns) * len(TRUTHS)),
            np.bincount(of_stopped, minlength=len(self.patterns) * len(TRUTHS)),
            np.bincount(buckets, minlength=len(self.routes) * len(P_VALUE_BUCKETS)),
            np.bincount(routes, weights=measured.p_values, minlength=len(self.routes)),
        )


@dataclass(frozen=True, slots=True)
class ScoredCounts:
    """Counts of claims, laid out by the table that scored them."""

    table: RouteTable
    by_pattern: Ints
    """And by truth."""
    stopped_by_pattern: Ints
    by_bucket: Ints
    """By route, and then by bucket of P_VALUE_BUCKETS."""
    p_value_sums: np.ndarray

    def __add__(self, other: "ScoredCounts") -> "ScoredCounts":
        """Only for tallies of one table."""
        return ScoredCounts(
            self.table,
            self.by_pattern + other.by_pattern,
            self.stopped_by_pattern + other.stopped_by_pattern,
            self.by_bucket + other.by_bucket,
            self.p_value_sums + other.p_value_sums,
        )


def _joined(parts: Sequence[tuple[int, Scored]], messages: int) -> Scored:
    """Each part comes with the index of its first message."""
    sources = [start + source for start, part in parts for source in part.sources]
    first, *others = (part.tally for _, part in parts)
    return Scored(
        claims=[claim for _, part in parts for claim in part.claims],
        sources=range(messages) if sources == list(range(messages)) else sources,
        rejects={start + at: each for start, part in parts for at, each in part.rejects.items()},
        tally=sum(others, first),
        skipped=sum(part.skipped for _, part in parts),
    )


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(_encoder.encode(value))
