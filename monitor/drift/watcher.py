"""Claims in, drift events out, for any number of calibrations. The same for `watch` and `drift`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np

from monitor.arrays import Ints
from monitor.drift.claim_batch import ClaimBatch, ClaimRow, WatchKey, claims_in, slices_in
from monitor.drift.explaining.explainer import Explainer
from monitor.drift.incidents import IncidentTracker, ResumableEvent, Trigger, Watched
from monitor.drift.slices import ALWAYS_SOUGHT, LENGTH, STOPPED, Column
from monitor.records.aggregates import sign_of
from monitor.records.batch import map_distinct, truths_of
from monitor.records.models import DriftEvent
from monitor.scoring.probes import Scope

SkipReason: TypeAlias = Literal["unreadable", "unknown_calibration"]
SKIP_REASONS: tuple[SkipReason, ...] = get_args(SkipReason)

_UNKNOWN_CALIBRATION = -1
# The size of the explainers' rings: what all calibrations share, and the least and most for one.
_SHARED_MEMORY, _LEAST_MEMORY, _MOST_MEMORY = 131_072, 1024, 8192
# What an end that no record triggered does not take over from its start.
_UNTRIGGERED = {"origin": None, "timestamp": None, "onset": None, "suspect": None, "examples": ()}
_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class ClaimsRead:
    events: list[tuple[int, ResumableEvent]]
    """Each with the index of its triggering message, in that order."""
    skipped: Counter[SkipReason]
    batches: list[ClaimBatch]
    """The claims that were not skipped."""


class ClaimWatcher:
    """Never raises on bad input. Its state has a bounded size for each calibration.

    A claim counts for the calibration that scored it. Segments that share a calibration are
    watched together, under the first one's name, since no part of its traffic need look like the
    whole. Models that share one are watched apart, since it is meant to fit each. A claim whose
    model is not listed with its calibration, as when the scorer's configuration is older or newer
    than ours, counts for the first that has it. With `any_probe`, the id alone decides.

    `slices` has, by probe, the fields in which to seek a suspect besides ALWAYS_SOUGHT. With
    `summarise`, each incident is remembered for `summaries`.
    """

    def __init__(
        self,
        watched: Iterable[Watched],
        slices: Mapping[str, Sequence[str]] | None = None,
        *,
        any_probe: bool = False,
        summarise: bool = False,
    ) -> None:
        self.records_seen = self.records_admitted = 0
        self._any_probe, self._summarise = any_probe, summarise
        self._trackers: dict[WatchKey, IncidentTracker] = {}
        self._explainers: dict[WatchKey, Explainer] = {}
        self.follow(watched, slices)

    @property
    def trackers(self) -> list[IncidentTracker]:
        return list(self._trackers.values())

    def trackers_of(self, batch: ClaimBatch) -> list[IncidentTracker]:
        return [self._trackers[key] for key in batch.members]

    @property
    def watched(self) -> list[Watched]:
        return [tracker.watched for tracker in self._trackers.values()]

    def open_incidents(self) -> list[ResumableEvent]:
        return [event for tracker in self._trackers.values() for event in tracker.open.values()]

    def summaries(self) -> list[DriftEvent]:
        """Each `started` event so far, explained again from the records of its whole incident."""
        events = [event for each in self._explainers.values() for event in each.summaries()]
        return sorted(events, key=lambda event: event.records_seen)

    def follow(
        self, watched: Iterable[Watched], slices: Mapping[str, Sequence[str]] | None = None
    ) -> list[ResumableEvent]:
        """Watch these from now on.

        Returns the ends of incidents whose calibration is gone, or whose traffic now has its own.
        """
        firsts: dict[WatchKey, Watched] = {}
        for each in watched:
            key = WatchKey(each.probe_id, each.calibration.calibration_id, each.model)
            firsts.setdefault(key, each)
        self._scopes = {each.scope for each in firsts.values()}
        retired, self._trackers = self._trackers, {}
        for key, each in firsts.items():
            goes_on = (
                key in retired
                and _setup(retired[key].watched) == _setup(each)
                and not any(map(self._successors_of, retired[key].open.values()))
            )
            self._trackers[key] = retired.pop(key) if goes_on else IncidentTracker(each)
        kept = {key: each for key, each in self._explainers.items() if key not in retired}
        self._lay_out(slices or {}, kept)
        return self.adopt([event for old in retired.values() for event in old.open.values()])

    def resume_at(self, records_seen: int, published: Iterable[DriftEvent]) -> None:
        """The claims that led to any later event are about to be read again."""
        self.records_seen = records_seen
        for event in sorted(published, key=lambda event: event.records_seen):
            if event.records_seen > records_seen and (tracker := self._tracker_of(event)):
                tracker.skip_to[event.truth] = event.records_seen

    def adopt(self, incidents: Iterable[ResumableEvent]) -> list[ResumableEvent]:
        """Take over open incidents. Returns the ends of those that no detector here can take."""
        ends = []
        for started in incidents:
            event, tracker = started.event, self._tracker_of(started.event)
            if (
                tracker
                and tracker.watched.segment == event.segment
                and event.truth not in tracker.open
                and not self._successors_of(started)
            ):
                tracker.resume(started)
            else:
                end = {**_UNTRIGGERED, "state": "ended", "records_seen": self.records_seen}
                ends.append(ResumableEvent(event.model_copy(update=end)))
        return ends

    def has_outlived_its_traffic(self, batch: ClaimBatch) -> bool:
        """Whether an incident is open though its traffic is among these, under another calibration.

        Claims that were scored before that change may start one after it. `follow` ends it.
        """
        successors = set[Scope]().union(*map(self._successors_of, self.open_incidents()))
        return bool(successors) and any(
            tracker.watched.scope in successors for tracker in self.trackers_of(batch)
        )

    def read(self, values: Sequence[Any]) -> ClaimsRead:
        """Read the next messages: bytes, or None for a tombstone."""
        places, claims = claims_in(values)
        found = self.read_rows(claims)
        found.skipped["unreadable"] = len(values) - len(claims)
        return ClaimsRead(
            [(int(places[index]), event) for index, event in found.events],
            found.skipped,
            [replace(batch, places=places[batch.places]) for batch in found.batches],
        )

    def read_rows(
        self,
        claims: Sequence[ClaimRow],
        columns: Mapping[str, Sequence[str | None]] | None = None,
    ) -> ClaimsRead:
        """Read the next claims.

        `columns` has each claim's value of any fields of `slices`, which may then have any name.
        The other fields are read from the claims.
        """
        routes, seen_before = self._route(claims), self.records_seen
        counts = seen_before + (routes >= 0).cumsum()
        self.records_seen += int(np.count_nonzero(routes >= 0))

        def trigger_at(indices: Ints, position: int) -> Trigger:
            claim, seen = claims[indices[position]], int(counts[indices[position]])
            return Trigger(claim.probe_id, seen, claim.origin, claim.timestamp)

        events, batches = [], []
        # Whatever can be is done for many calibrations at once, as each may have few claims.
        for group, places in _grouped(self._groups[routes]):
            fields = self._explainers[self._keys[group]].fields
            batches.append(batch := self._batch(claims, places, routes, fields, columns or {}))
            conversations = [claim.conversation_id for claim in batch.claims]
            has_ids, has_stopped = any(conversations), STOPPED in batch.slices[LENGTH].names
            for key, own in batch.members.items():
                tracker, margins, stopped = self._trackers[key], batch.margins[own], None
                if has_stopped:
                    stopped = batch.slices[LENGTH].has(STOPPED)[own]
                    lengths = np.array([claim.tokens or np.inf for claim in _at(batch.claims, own)])
                    # Another probe may have stopped it, before this one's margin had settled.
                    width = tracker.watched.calibration._reduction.width or np.inf
                    margins[stopped & (lengths < width)] = -np.inf
                tracked = tracker.update(
                    margins,
                    batch.truths[own],
                    _at(conversations, own) if has_ids else None,
                    partial(trigger_at, places[own]),
                    stopped,
                )
                batch.admitted[own] = tracked.admitted
                found = [(int(own[position]), event) for position, event in tracked.events]
                explained = self._explainers[key].read(batch, own, found)
                events += [(int(places[index]), event) for index, event in explained]
            self.records_admitted += int(np.count_nonzero(batch.admitted))
        events.sort(key=lambda pair: pair[0])
        unknown = len(claims) - (self.records_seen - seen_before)
        return ClaimsRead(events, Counter({"unknown_calibration": unknown}), batches)

    def _batch(
        self,
        claims: Sequence[ClaimRow],
        places: Ints,
        routes: Ints,
        fields: Sequence[str],
        columns: Mapping[str, Sequence[str | None]],
    ) -> ClaimBatch:
        """The claims at `places`, of which none is admitted yet."""
        claims, routes = _at(claims, places), routes[places]
        slices = slices_in(claims, [name for name in fields if name not in columns])
        slices |= {name: Column.of(_at(columns[name], places)) for name in columns}
        margins = np.fromiter([claim.margin for claim in claims], np.float64, len(claims))
        return ClaimBatch(
            members={self._keys[route]: own for route, own in _grouped(routes)},
            claims=claims,
            margins=margins * self._signs[routes],
            truths=truths_of([claim.label for claim in claims]),
            admitted=np.zeros(len(claims), np.bool_),
            slices={name: slices[name] for name in fields},
            places=places,
        )

    def _tracker_of(self, event: DriftEvent) -> IncidentTracker | None:
        return self._trackers.get(WatchKey(event.probe_id, event.calibration_id, event.model))

    def _successors_of(self, started: ResumableEvent) -> set[Scope]:
        """The other calibrations that now serve an incident's suspect, or most of its traffic."""
        event, suspect = started.event, started.event.suspect
        named = [*started.mostly.items(), *([(suspect.field, suspect.value)] if suspect else [])]
        own = (it.segment_field for it in self.watched if it.probe_id == event.probe_id)
        places, of_segments = set(), {"segment", *own}
        for field, value in named:
            if field in of_segments and value not in ("", event.segment):
                places.add(Scope(event.probe_id, value, event.model))
            elif field == "model" and value not in ("", event.model):
                places.add(Scope(event.probe_id, "", value))
        return places & self._scopes

    def _lay_out(
        self, slices: Mapping[str, Sequence[str]], kept: Mapping[WatchKey, Explainer]
    ) -> None:
        """A *route* is a position among the trackers, and a *group* the first with its slices."""
        self._keys, self._explainers = list(self._trackers), {}
        memory = min(max(_SHARED_MEMORY // (len(self._keys) or 1), _LEAST_MEMORY), _MOST_MEMORY)
        groups: list[int] = []
        firsts: dict[tuple[str, ...], int] = {}
        for route, (key, tracker) in enumerate(self._trackers.items()):
            asked = tuple(slices.get(tracker.watched.probe_id, ()))
            groups.append(firsts.setdefault(asked, route))
            fields = (*asked, *(name for name in ALWAYS_SOUGHT if name not in asked))
            explainer = kept.get(key)
            if explainer is None or explainer.fields != fields:
                explainer = Explainer(tracker, fields, memory, self._summarise)
            explainer.resize(memory)
            self._explainers[key] = explainer
        self._groups = np.array([*groups, _UNKNOWN_CALIBRATION])
        self._signs = np.array([sign_of(each.calibration.direction) for each in self.watched])
        # By probe and calibration id, then by model. The first takes any model that is not listed.
        self._routes: dict[tuple[str, str], dict[str | None, int]] = {}
        for route, key in enumerate(self._keys):
            self._routes.setdefault((key.probe_id, key.calibration_id), {})[key.model] = route
        self._has_models = any(key.model for key in self._keys)

    def _route(self, claims: Sequence[ClaimRow]) -> Ints:
        keys = self._keys if self._any_probe else []
        by_id = {key.calibration_id: route for route, key in enumerate(keys)}

        def route_of(probe_id: str, calibration_id: str, model: str | None = None) -> int:
            if self._any_probe:
                return by_id.get(calibration_id, _UNKNOWN_CALIBRATION)
            by_model = self._routes.get((probe_id, calibration_id), {})
            return by_model.get(model, next(iter(by_model.values()), _UNKNOWN_CALIBRATION))

        columns: list[list[Any]] = [
            [claim.probe_id for claim in claims],
            [claim.calibration_id for claim in claims],
        ]
        if self._has_models:
            columns.append([claim.model for claim in claims])
        return np.fromiter(map_distinct(route_of, *columns), np.intp, len(claims))


def _grouped(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each number that is not negative, with the indices at which it stands."""
    order, ends = numbers.argsort(kind="stable"), np.bincount(numbers + 1).cumsum().tolist()
    for number, (start, end) in enumerate(pairwise(ends)):
        if start < end:
            yield number, order[start:end]


def _at(items: Sequence[_Item], indices: Ints) -> Sequence[_Item]:
    return items if len(indices) == len(items) else [items[index] for index in indices.tolist()]


def _setup(watched: Watched) -> tuple[object, ...]:
    """With its key, all that a tracker depends on. The id covers only the negatives."""
    calibration = watched.calibration
    return watched.segment, watched.settings, calibration.direction, calibration.max_positive_rate
