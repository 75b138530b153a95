"""The part of `watch` that tells of drift: in events, in the log and in metrics.

The drift topic is its only store. An incident is open if it has a start there and no end, and the
start's headers hold what a detector needs to take it over.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple, get_args

from prometheus_client import Metric

from monitor.config.reload import Deployment
from monitor.config.settings import KafkaSettings
from monitor.daemon import metrics
from monitor.daemon.job import GROUP_HEADER, Message
from monitor.daemon.metrics import Counts, Labels
from monitor.drift.claim_batch import ClaimBatch
from monitor.drift.incidents import (
    IncidentTracker,
    OneTimeWarnings,
    ResumableEvent,
    TrafficCheck,
    Watched,
)
from monitor.drift.watcher import SKIP_REASONS, ClaimWatcher
from monitor.records.aggregates import Direction
from monitor.records.models import DriftEvent, Truth
from monitor.scoring.probes import Scope

log = logging.getLogger(__name__)

_PATIENCE_HEADER = "quiet_records"
_MOSTLY_HEADERS = {"segment": "main_segment", "model": "main_model"}


class _IdWarning(NamedTuple):
    """That the claims' conversation ids are not what the detectors need."""

    gauge: metrics.Spec
    event: str
    figure: str
    advice: str


_ID_WARNINGS: dict[TrafficCheck, _IdWarning] = {
    IncidentTracker.dependence: _IdWarning(
        metrics.DRIFT_RECORDS_DEPENDENT,
        "records_look_dependent",
        "run_length",
        "claims look like turns of conversations, which can raise false alerts; "
        "give each margin its conversation_id",
    ),
    IncidentTracker.oversized_id_share: _IdWarning(
        metrics.DRIFT_IDS_TOO_BROAD,
        "conversation_ids_too_broad",
        "share_left_out",
        "most claims come too late under their conversation_id to count, so drift in them goes "
        "unseen; it should name one conversation, not a user or a tenant",
    ),
}


class DriftPart:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._group, self._may_replay = kafka.group_id.encode(), kafka.delivery == "at_least_once"
        self._watcher = ClaimWatcher([])
        self._unsent: list[ResumableEvent] = []
        """Also the ends of incidents that a reload or a restore has brought about."""
        self._warnings = OneTimeWarnings(_ID_WARNINGS)
        self._active: dict[str, DriftEvent] = {}
        """By id, the incidents whose start is committed and whose end is not."""
        self._totals = Counts()

    @property
    def records_seen(self) -> int:
        return self._watcher.records_seen

    def dependence_of(self, scope: Scope) -> float:
        """About how many claims with no conversation id say as much as one independent claim."""
        return (scope in self._trackers and self._trackers[scope].dependence()) or 1

    def deploy(self, deployment: Deployment) -> None:
        probes = deployment.settings.probes
        self._slices = {probe_id: probe.slices for probe_id, probe in probes.items()}
        self._follow(
            [
                Watched(
                    it.probe_id,
                    it.segment,
                    it.calibration,
                    probes[it.probe_id].drift,
                    it.model,
                    probe.segment_field,
                )
                for probe in deployment.probes
                for it in probe.routes
            ]
        )

    def restore(self, published: Sequence[Message], checkpoint: int | None) -> None:
        ours = list(filter(None, map(self._event_in, published)))
        # By id and not by order, which adding partitions to the topic would upset.
        ended = {each.event.incident_id for each in ours if each.event.state == "ended"}
        by_id = {each.event.incident_id: each for each in ours}
        watched, self._watcher = self._watcher.watched, ClaimWatcher([])
        self._follow(watched)
        if checkpoint is None or not self._may_replay:
            checkpoint = max([checkpoint or 0, *(each.event.records_seen for each in ours)])
        self._watcher.resume_at(checkpoint, [each.event for each in ours])
        self._unsent = self._watcher.adopt(by_id[name] for name in by_id if name not in ended)
        started = [each.event for each in self._watcher.open_incidents()]
        self._active = {event.incident_id: event for event in started}

    def read(self, values: Sequence[bytes | None], skipped: Counts) -> list[ClaimBatch]:
        """Gives the claims that count for a calibration, and adds the others to `skipped`."""
        read = self._watcher.read(values)
        self._unsent += [event for _, event in read.events]
        skipped[metrics.DRIFT_SKIPPED].update({(why,): it for why, it in read.skipped.items()})
        for claim_batch in read.batches:
            for tracker in self._watcher.trackers_of(claim_batch):
                for warning, figure in self._warnings.take(tracker):
                    details = {warning.figure: round(figure, 2), "advice": warning.advice}
                    log.warning(warning.event, tracker.watched.scope._asdict() | details)
        if any(map(self._watcher.has_outlived_its_traffic, read.batches)):
            self._follow(self._watcher.watched)
        return read.batches

    def take_events(self) -> list[tuple[DriftEvent, Message]]:
        events, self._unsent = self._unsent, []
        return [(each.event, self._message_of(each)) for each in events]

    def count(self, events: Sequence[DriftEvent], skipped: Counts) -> None:
        self._totals.add(skipped)
        for event in events:
            if event.state == "started":
                self._active[event.incident_id] = event
                self._totals[metrics.DRIFT_INCIDENTS][_labels_of(event)] += 1
                log.warning("drift_started", {"drift": event.model_dump()})
            else:
                self._active.pop(event.incident_id, None)
                log.info("drift_ended", {"drift": event.model_dump()})

    def collect(self) -> Iterator[Metric]:
        trackers, active = (
            self._trackers.items(),
            {_labels_of(it): it for it in self._active.values()},
        )
        suspects = [
            (*at, it.field, it.value) for at, event in active.items() if (it := event.suspect)
        ]
        detectors = product(self._trackers, get_args(Truth), get_args(Direction))
        series = [(*scope, truth, direction) for scope, truth, direction in detectors]
        # Sorted, so that the largest of a probe's calibrations stands.
        rates = sorted(((scope.probe_id,), it.watched.max_positive_rate) for scope, it in trackers)
        found = [
            metrics.DRIFT_ACTIVE.of((labels, labels in active) for labels in series),
            metrics.DRIFT_SUSPECT.of((labels, 1) for labels in suspects),
            self._totals.metric(metrics.DRIFT_INCIDENTS, series),
            self._totals.metric(metrics.DRIFT_SKIPPED, [(why,) for why in SKIP_REASONS]),
            metrics.MAX_POSITIVE_RATE.of(dict(rates).items()),
        ]
        for measure, warning in _ID_WARNINGS.items():
            raised = ((scope, measure(tracker) is not None) for scope, tracker in trackers)
            found.append(warning.gauge.of(raised))
        return iter(found)

    def _follow(self, watched: Sequence[Watched]) -> None:
        self._unsent += self._watcher.follow(watched, self._slices)
        self._trackers = {each.watched.scope: each for each in self._watcher.trackers}

    def _message_of(self, resumable: ResumableEvent) -> Message:
        event = resumable.event
        key = f"{event.probe_id}:{event.segment}" if event.segment else event.probe_id
        key += f"@{event.model}" if event.model else ""
        headers = {GROUP_HEADER: self._group, _PATIENCE_HEADER: b"%d" % resumable.patience}
        headers |= {_MOSTLY_HEADERS[name]: it.encode() for name, it in resumable.mostly.items()}
        return Message(key.encode(), event.model_dump_json().encode(), headers)

    def _event_in(self, message: Message) -> ResumableEvent | None:
        """None for what is not ours: other deployments, and other services, may share the topic."""
        with suppress(ValueError):
            event = DriftEvent.model_validate_json(message.value or b"")
            group = message.headers.get(GROUP_HEADER)
            is_watched = (event.probe_id, event.segment, event.model) in self._trackers
            if group == self._group or (group is None and is_watched):
                patience = int(message.headers.get(_PATIENCE_HEADER) or 0)
                mostly = {
                    name: value.decode()
                    for name, header in _MOSTLY_HEADERS.items()
                    if (value := message.headers.get(header))
                }
                return ResumableEvent(event, patience, mostly=mostly)
        return None


def _labels_of(event: DriftEvent) -> Labels:
    return event.probe_id, event.segment, event.model, event.truth, event.direction
