"""The part of `watch` that asks for reviews, reads their labels and exports the audit.

The topics of requests and labels are its only store. A request's headers may have the ledger's
`Bookmark`.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache, partial
from itertools import chain, product
from typing import TypeAlias

import msgspec
import numpy as np
from prometheus_client import Metric
from pydantic import ValidationError

from monitor.arrays import Ints
from monitor.audit.live.ledger import (
    Answer,
    Audit,
    Bookmark,
    EarlyLabels,
    Ledger,
    StoredRequest,
    Window,
)
from monitor.audit.live.picker import DAY_MS, Request, ReviewSettings, StratumKey, alarms_in
from monitor.audit.rates import Rate
from monitor.config.reload import Deployment
from monitor.config.settings import KafkaSettings
from monitor.daemon import metrics
from monitor.daemon.job import GROUP_HEADER, Message, SideTopics
from monitor.daemon.jobs.claim_counts import MOST_ALARMS_BYTES
from monitor.daemon.metrics import Counts, Labels
from monitor.drift.claim_batch import ClaimBatch
from monitor.records.batch import MAX_MESSAGE_BYTES, Reject
from monitor.records.decoding.codec import parse
from monitor.records.models import Label, request_for, request_in
from monitor.scoring.probes import Route, Router, Scope
from monitor.validation import describe

log = logging.getLogger(__name__)

_BOOKMARK_HEADER = "bookmark"
_OUTCOMES = ("used", "unrequested", "unreadable")
_RATE_GAUGES = {
    "fpr": metrics.AUDITED_FPR,
    "recall": metrics.AUDITED_RECALL,
    "precision": metrics.AUDITED_PRECISION,
}

_Calibration: TypeAlias = tuple[str, str]
"""A probe, and a calibration's id."""


class ReviewPart:
    """Until its stored requests have been read, as on a standby, it asks and exports nothing."""

    def __init__(self, kafka: KafkaSettings, dependence_of: Callable[[Scope], float]) -> None:
        self.topic, self._labels_topic = kafka.review_topic, kafka.labels_topic
        self.side_topics: SideTopics | None = None
        self._group, self._dependence_of = kafka.group_id.encode(), dependence_of
        self._settings: dict[str, ReviewSettings] = {}
        self._scopes: dict[str, dict[str, Scope]] = {}
        """By probe and calibration id. Routes that share one go by the first one's scope."""
        self._audits = _Audits([])
        self.restore(has_offsets=False)

    def deploy(self, deployment: Deployment) -> None:
        probes, before = deployment.settings.probes, self._settings
        self._settings = {name: probe.review for name, probe in probes.items() if probe.review}
        routes = [route for probe in deployment.probes for route in probe.routes]
        if _ids_of(routes) != _ids_of(self._audits.routes):
            self._audits = _Audits(routes)
        self._scopes = defaultdict(dict)
        for route in routes:
            self._scopes[route.probe_id].setdefault(route.calibration.calibration_id, route.scope)
        if _windows_of(before) != _windows_of(self._settings):
            # That takes requests which we do not hold, so have the engine restore us.
            self.side_topics = (
                SideTopics(self.topic, self._labels_topic) if self._settings else None
            )
        self._set_up_pickers()

    def restore(self, has_offsets: bool) -> None:
        """Forget everything. The stored requests come next."""
        early = EarlyLabels()
        self._ledgers = {name: Ledger(name, each, early) for name, each in self._settings.items()}
        self._set_up_pickers()
        self._stored = _StoredRequests(self._settings, self._group)
        self._has_offsets = has_offsets
        self._has_all_requests = self._has_all_labels = False
        self._totals = Counts()

    def add_stored_requests(self, messages: Sequence[Message], is_all: bool) -> None:
        self._stored.add(messages)
        if not is_all:
            return
        for probe_id, ledger in self._ledgers.items():
            stored, bookmarks = self._stored.take(probe_id)
            ledger.restore(stored, bookmarks, self._has_offsets)
            self._totals[metrics.REVIEW_REQUESTS][probe_id,] = ledger.picker.requests_made
            oldest = stored[0].request.receipt if stored else None
            if oldest and oldest.number > 1 and oldest.clock_ms > ledger.window().start_ms + DAY_MS:
                advice = f"give {self.topic} a retention of window_days and two days more"
                log.warning("review_requests_missing", {"probe_id": probe_id, "advice": advice})
        self._has_all_requests = True

    def add_labels(self, messages: Sequence[Message], is_all: bool) -> None:
        only = next(iter(self._ledgers)) if len(self._ledgers) == 1 else ""
        outcomes = self._totals[metrics.REVIEW_LABELS]
        for message in messages:
            label = label_in_message(message.value)
            if isinstance(label, str):
                self._count_unreadable(only, label)
            elif not (probe_id := label.probe_id or only):
                self._count_unreadable("", "probe_id is required, as several probes have `review`")
            elif probe_id not in self._ledgers:
                outcomes["", "unrequested"] += 1
            else:
                answer = Answer(max(message.timestamp_ms or 0, 0), message.partition, label.label)
                is_used = self._ledgers[probe_id].add_label(label.id, answer)
                outcomes[probe_id, "used" if is_used else "unrequested"] += 1
        self._has_all_labels |= is_all

    def read(
        self,
        claim_batch: ClaimBatch,
        values: Sequence[bytes | None],
        times_ms: Ints,
        counts: Counts,
    ) -> list[Message]:
        """The requests for these claims, which came out of `values`. Adds them to `counts`."""
        by_probe, messages = defaultdict(list), []
        for key, own in claim_batch.members.items():
            if key.probe_id in self._ledgers and self._has_all_requests:
                by_probe[key.probe_id].append(own)
        for probe_id, parts in by_probe.items():
            indices = np.sort(np.concatenate(parts))
            sources = claim_batch.places[indices]
            picks = self._pick(probe_id, claim_batch, indices, times_ms[sources])
            counts[metrics.REVIEW_REQUESTS][probe_id,] += len(picks)
            for index, (claim_id, receipt, _, _), bookmark in picks:
                headers = {GROUP_HEADER: self._group}
                if bookmark:
                    headers[_BOOKMARK_HEADER] = msgspec.json.encode(bookmark)
                value = request_for(values[sources[index]] or b"", claim_id, receipt)
                messages.append(Message(claim_id.encode(), value, headers, receipt.time_ms))
        return messages

    def count(self, requests: Counts) -> None:
        self._totals.add(requests)

    def collect(self) -> Iterator[Metric]:
        """No rate or backlog until the labels so far have been read."""
        if not self._has_all_requests:
            return iter(())
        outcomes = [*product(self._ledgers, _OUTCOMES), *self._totals[metrics.REVIEW_LABELS]]
        counters = [
            self._totals.metric(metrics.REVIEW_REQUESTS, [(each,) for each in self._ledgers]),
            self._totals.metric(metrics.REVIEW_LABELS, dict.fromkeys(outcomes)),
        ]
        if not self._has_all_labels:
            return iter(counters)
        windows = {probe_id: ledger.window() for probe_id, ledger in self._ledgers.items()}
        return chain(counters, self._audits.metrics_of(windows, self._scopes))

    def _set_up_pickers(self) -> None:
        for probe_id, ledger in self._ledgers.items():
            ledger.picker.settings = self._settings.get(probe_id, ledger.picker.settings)
            ledger.picker.calibration_ids = self._scopes[probe_id].keys()

    def _pick(
        self, probe_id: str, claim_batch: ClaimBatch, indices: Ints, times_ms: Ints
    ) -> list[tuple[int, Request, Bookmark | None]]:
        claims, scopes = [claim_batch.claims[at] for at in indices.tolist()], self._scopes[probe_id]
        # A claim that nobody could answer for, or whose alarms make no sense, is left out.
        keys = [
            _stratum_of(claim.calibration_id, bytes(claim.alarms))
            if claim.id is not None and len(claim.alarms) <= MOST_ALARMS_BYTES
            else None
            for claim in claims
        ]
        return self._ledgers[probe_id].read(
            keys,
            _as_milliseconds(times_ms),
            claim_batch.admitted[indices].tolist(),
            claims,
            lambda calibration_id: self._dependence_of(scopes[calibration_id]),
        )

    def _count_unreadable(self, probe_id: str, cause: str) -> None:
        outcomes = self._totals[metrics.REVIEW_LABELS]
        outcomes[probe_id, "unreadable"] += 1
        if f"{(count := outcomes[probe_id, 'unreadable'])}".rstrip("0") == "1":
            log.warning("label_unreadable", {"cause": cause, "so_far": count})


class _StoredRequests:
    """Gathers ours from the topic, which has no order and may hold far more than the window."""

    def __init__(self, settings: Mapping[str, ReviewSettings], group: bytes) -> None:
        self._settings, self._group = settings, group
        self._requests: dict[str, list[StoredRequest]] = defaultdict(list)
        self._bookmarks: dict[str, dict[str, tuple[Request, bytes]]] = defaultdict(dict)
        """By probe and calibration id: the latest, and the request that carries it."""
        self._tidy_at = 10_000

    def add(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if message.headers.get(GROUP_HEADER) == self._group:
                self._add_one(message)
        if sum(map(len, self._requests.values())) > self._tidy_at:
            for probe_id, stored in self._requests.items():
                newest = max(each.request.receipt.clock_ms for each in stored)
                horizon = newest - self._settings[probe_id].kept_ms
                stored[:] = [each for each in stored if each.request.receipt.clock_ms > horizon]
            self._tidy_at = max(self._tidy_at, 2 * sum(map(len, self._requests.values())))

    def take(self, probe_id: str) -> tuple[list[StoredRequest], dict[Request, Bookmark]]:
        stored = sorted(self._requests.pop(probe_id, []), key=lambda each: each.request.order)
        latest = self._bookmarks.pop(probe_id, {}).values()
        return stored, {request: it for request, text in latest if (it := _bookmark_in(text))}

    def _add_one(self, message: Message) -> None:
        found = request_in(message.value)
        key = found and _stratum_of(found.calibration_id, bytes(found.alarms))
        if not found or not key or found.probe_id not in self._settings:
            return
        request = Request.of(found.id, found.review, found.segment, found.model)
        self._requests[found.probe_id].append(StoredRequest(key, request))
        if text := message.headers.get(_BOOKMARK_HEADER):
            latest = self._bookmarks[found.probe_id]
            if key[0] not in latest or latest[key[0]][0].order < request.order:
                latest[key[0]] = request, text


class _Audits:
    """The audit's gauges, for one deployment. Only the thread that writes the page runs this."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes, self._router = routes, Router(routes)
        self._latest: dict[_Calibration, tuple[Window, Audit | None]] = {}
        """An audit takes milliseconds, so it is kept until its window changes."""

    def metrics_of(
        self, windows: Mapping[str, Window], scopes: Mapping[str, Mapping[str, Scope]]
    ) -> Iterator[Metric]:
        backlogs = [((probe_id,), window.backlog()) for probe_id, window in windows.items()]
        yield metrics.REVIEW_UNANSWERED.of((labels, it.unanswered) for labels, it in backlogs)
        yield metrics.REVIEW_DUE.of((labels, it.due) for labels, it in backlogs)
        yield metrics.REVIEW_OVERDUE.of((labels, it.overdue) for labels, it in backlogs)
        series: dict[metrics.Spec, list[tuple[Labels, float]]] = defaultdict(list)
        for probe_id, window in windows.items():
            for calibration_id, scope in scopes[probe_id].items():
                if audit := self._audit_of(window, probe_id, calibration_id):
                    series[metrics.AUDITED_PREVALENCE] += _bounds(scope, audit.rates.prevalence)
                    for rates, (name, spec) in product(audit.rates.targets, _RATE_GAUGES.items()):
                        series[spec] += _bounds((*scope, rates.target_fpr), getattr(rates, name))
                    series[metrics.AUDITED_FPR_FLOOR] += [
                        ((*scope, target, calibration_id), floor)
                        for target, floor in audit.fpr_floors.items()
                    ]
        yield from (spec.of(rows) for spec, rows in series.items())

    def _audit_of(self, window: Window, probe_id: str, calibration_id: str) -> Audit | None:
        key = probe_id, calibration_id
        if key not in self._latest or self._latest[key][0] is not window:
            self._latest[key] = window, window.audit(calibration_id, partial(self._scores, *key))
        return self._latest[key][1]

    def _scores(self, probe_id: str, calibration_id: str, request: Request) -> bool:
        """Whether that calibration would score the request's claim today."""
        route = self.routes[self._router.route_for(probe_id, request.segment, request.model)]
        return route.calibration.calibration_id == calibration_id


def _ids_of(routes: Sequence[Route]) -> dict[Scope, str]:
    return {route.scope: route.calibration.calibration_id for route in routes}


def _windows_of(settings: Mapping[str, ReviewSettings]) -> dict[str, float]:
    return {probe_id: each.window_days for probe_id, each in settings.items()}


def _bounds(labels: Labels, rate: Rate) -> list[tuple[Labels, float]]:
    return [((*labels, bound), it) for bound, it in asdict(rate).items() if it is not None]


@lru_cache(maxsize=4096)
def _stratum_of(calibration_id: str, alarms: bytes) -> StratumKey | None:
    """One object for the many claims of a stratum."""
    found = alarms_in(parse(alarms, MAX_MESSAGE_BYTES))
    return None if found is None else (calibration_id, found)


def _as_milliseconds(times: Ints) -> list[int]:
    """A producer may stamp in seconds, or not at all."""
    times = np.where((times >= 10**9) & (times < 10**10), times * 1000, times)
    now = int(time.time() * 1000)
    found: list[int] = np.where(times > 0, np.minimum(times, now), now).tolist()
    return found


def _bookmark_in(text: bytes) -> Bookmark | None:
    """None if it is damaged."""
    with suppress(msgspec.DecodeError, ValueError):
        found = msgspec.json.decode(text, type=Bookmark)
        if found.dependence > 0 and all(alarms_in(dict(it)) == it for it, _ in found.strata):
            return found
    return None


def label_in_message(value: bytes | None) -> Label | str:
    """Or what is wrong with it."""
    document = parse(value, MAX_MESSAGE_BYTES)
    if isinstance(document, Reject):
        return document.detail
    try:
        return Label.model_validate(document)
    except ValidationError as error:
        return describe(error)
