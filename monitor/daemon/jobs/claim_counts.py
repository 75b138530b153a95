"""The counters of `watch`: claims and their alarms, by calibration and by slice.

A batch is first sorted into *kinds*, of claims that all count alike, so that Python runs once for
each kind and not for each claim.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np
from prometheus_client import Metric

from monitor.arrays import Floats, Ints
from monitor.config.reload import Deployment
from monitor.daemon import metrics
from monitor.daemon.metrics import Counts, Labels, Spec
from monitor.drift.claim_batch import ClaimBatch, WatchKey, json_in
from monitor.drift.slices import LENGTH, OTHER, STOPPED, Column, TopValues
from monitor.records.batch import TRUTHS
from monitor.scoring.probes import Route, Scope

MOST_ALARMS_BYTES = 2048
"""A claim's `alarms` that are longer are not the scorer's."""

_Targets: TypeAlias = tuple[str, ...]
_Field: TypeAlias = tuple[str, str]
"""A probe, and one of its `slices`."""


class _Counters(NamedTuple):
    claims: Spec
    alarms: Spec


_ADMITTED = _Counters(metrics.ADMITTED, metrics.ADMITTED_ALARMS)
_SLICE = _Counters(metrics.SLICE_SCORED, metrics.SLICE_ALARMS)
_SLICE_ADMITTED = _Counters(metrics.SLICE_ADMITTED, metrics.SLICE_ADMITTED_ALARMS)


class ClaimCounts(NamedTuple):
    counts: Counts
    top_values: Mapping[_Field, frozenset[str]]
    """Those that have series from now on."""


class _Kind(NamedTuple):
    scope: Scope
    truth: str
    is_admitted: bool
    alarming: _Targets


class _Scoring(NamedTuple):
    """How a probe's model uses one calibration, which several of its segments may share."""

    routes: dict[str | None, int]
    """Indices, by segment, with the default one first if it is among them."""
    limits: Floats
    """The thresholds, from the loosest."""


class ClaimCounter:
    """Series follow the deployment. Those of a route start at 0, and a value's with its claims."""

    def __init__(self) -> None:
        self._rankings: dict[_Field, TopValues] = {}
        self._top_values: dict[_Field, frozenset[str]] = {}
        """As far as they are committed."""
        self._totals = Counts()

    def deploy(self, deployment: Deployment) -> None:
        self._routes = [route for probe in deployment.probes for route in probe.routes]
        self._fields = {name: probe.slices for name, probe in deployment.settings.probes.items()}
        fields = [(probe_id, field) for probe_id, some in self._fields.items() for field in some]
        for field in self._top_values.keys() - fields:
            self._drop_series(field, self._top_values.pop(field) | {OTHER})
        self._rankings = {field: self._rankings.get(field) or TopValues() for field in fields}
        self._targets: dict[str, _Targets] = {}
        """By probe, from the loosest. Its routes share them."""
        self._scorings: dict[WatchKey, _Scoring] = {}
        for index, route in enumerate(self._routes):
            ordered = sorted(route.thresholds, key=lambda each: -float(each.target_fpr))
            self._targets[route.probe_id] = tuple(each.target_fpr for each in ordered)
            limits = route.calibration.negatives[[each.rank - 1 for each in ordered]]
            key = WatchKey(route.probe_id, route.calibration.calibration_id, route.model)
            self._scorings.setdefault(key, _Scoring({}, limits)).routes[route.segment] = index

    def read(self, claim_batch: ClaimBatch) -> ClaimCounts:
        (kinds, kind_at), counts = self._kinds_in(claim_batch), Counts()
        for kind, claims in zip(kinds, np.bincount(kind_at).tolist(), strict=True):
            if kind.is_admitted:
                _add(counts, _ADMITTED, (*kind.scope, kind.truth), kind.alarming, claims)
        top_values: dict[_Field, frozenset[str]] = {}
        for field in self._fields[kinds[0].scope.probe_id]:
            top_values |= self._count_field(
                field, claim_batch.slices[field], kinds, kind_at, counts
            )
        return ClaimCounts(counts, top_values)

    def count(self, batches: Sequence[ClaimCounts]) -> None:
        for counts, top_values in batches:
            self._totals.add(counts)
            for field, values in top_values.items():
                if field in self._rankings:  # A reload may have taken it away since.
                    self._drop_series(field, self._top_values.get(field, values) - values)
                    self._top_values[field] = values

    def collect(self) -> Iterator[Metric]:
        return _metrics_of(
            Counts(self._totals), self._routes, self._targets, self._top_values.copy()
        )

    def _kinds_in(self, claim_batch: ClaimBatch) -> tuple[list[_Kind], Ints]:
        """Those that occur, and the index of each claim's."""
        claims = claim_batch.claims
        routes, passed = np.empty((2, len(claims)), np.intp)
        for key, own in claim_batch.members.items():
            scoring = self._scorings[key]
            routes[own] = first = next(iter(scoring.routes.values()))
            if len(scoring.routes) > 1:
                routes[own] = [scoring.routes.get(claims[at].segment, first) for at in own.tolist()]
            passed[own] = scoring.limits.searchsorted(claim_batch.margins[own])
        numbers: dict[bytes, int] = defaultdict(count().__next__)
        said = np.fromiter([numbers[bytes(claim.alarms)] for claim in claims], np.intp, len(claims))
        texts = [text if len(text) <= MOST_ALARMS_BYTES else b"null" for text in numbers]
        rows, kind_at = _distinct_rows(
            routes, claim_batch.truths, claim_batch.admitted, passed, said
        )
        kinds = []
        for route, truth, is_admitted, by_margin, text in rows:
            scope = self._routes[route].scope
            alarming = _alarming(self._targets[scope.probe_id], texts[text], by_margin)
            kinds.append(_Kind(scope, TRUTHS[truth], bool(is_admitted), alarming))
        return kinds, kind_at

    def _count_field(
        self, field: str, column: Column, kinds: Sequence[_Kind], kind_at: Ints, counts: Counts
    ) -> dict[_Field, frozenset[str]]:
        """Gives each probe's top values. All others count as OTHER."""
        rows, row_at = _distinct_rows(column.codes, kind_at)
        cells = [
            (column.names[value], kinds[kind], claims)
            for (value, kind), claims in zip(rows, np.bincount(row_at).tolist(), strict=True)
        ]
        seen: dict[_Field, Counter[str]] = defaultdict(Counter)
        for value, kind, claims in cells:
            seen[kind.scope.probe_id, field][value] += claims
        for each, values in seen.items():
            self._rankings[each].see(values)
        top_values = {each: self._rankings[each].placed for each in seen}
        for value, ((probe_id, _, _), truth, is_admitted, alarming), claims in cells:
            labels = probe_id, field, value if value in top_values[probe_id, field] else OTHER
            _add(counts, _SLICE, labels, alarming, claims)
            if is_admitted and truth != "positive" and (field, value) != (LENGTH, STOPPED):
                _add(counts, _SLICE_ADMITTED, labels, alarming, claims)
        return top_values

    def _drop_series(self, field: _Field, values: frozenset[str]) -> None:
        for value in values:
            for claims, alarms in (_SLICE, _SLICE_ADMITTED):
                del self._totals[claims][*field, value]
                for target in self._targets[field[0]]:
                    del self._totals[alarms][*field, value, target]


def _add(counts: Counts, to: _Counters, labels: Labels, alarming: _Targets, claims: int) -> None:
    counts[to.claims][labels] += claims
    for target in alarming:
        counts[to.alarms][*labels, target] += claims


def _distinct_rows(*columns: np.ndarray) -> tuple[list[list[int]], Ints]:
    """Of small whole numbers: the rows that occur, and the index of each row among those."""
    shape = [int(column.max()) + 1 for column in columns]
    codes, indices = np.unique(np.ravel_multi_index(columns, shape), return_inverse=True)
    return np.transpose(np.unravel_index(codes, shape)).tolist(), indices


@lru_cache(maxsize=4096)
def _alarming(targets: _Targets, text: bytes, by_margin: int) -> _Targets:
    """A claim's `alarms` decide where it alarms. Its margin speaks for a target that they lack.

    Targets are nested, so the number of those at which a claim alarms says which they are.
    """
    alarms = json_in(text)
    said = [alarms.get(target) if type(alarms) is dict else None for target in targets]
    fewest = max((at + 1 for at, alarm in enumerate(said) if alarm is True), default=0)
    most = min((at for at, alarm in enumerate(said) if alarm is False), default=len(said))
    return targets[: max(min(by_margin, most), fewest)]


def _metrics_of(
    counts: Counts,
    routes: Sequence[Route],
    targets: Mapping[str, _Targets],
    top_values: Mapping[_Field, frozenset[str]],
) -> Iterator[Metric]:
    yield metrics.DRIFT_CALIBRATION_INFO.of(
        ((*route.scope, route.calibration.calibration_id), 1) for route in routes
    )
    by_route: list[Labels] = [(*route.scope, truth) for route in routes for truth in TRUTHS]
    by_value: list[Labels] = [
        (*field, value)
        for field, values in top_values.items()
        for value in [*sorted(values), OTHER]
        if counts[_SLICE.claims][*field, value]
    ]
    for counters, series in (_ADMITTED, by_route), (_SLICE, by_value), (_SLICE_ADMITTED, by_value):
        yield counts.metric(counters.claims, series)
        at_targets = ((*labels, target) for labels in series for target in targets[labels[0]])
        yield counts.metric(counters.alarms, at_targets)
