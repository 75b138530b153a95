"""A calibration's two detectors, and the events that tell of their incidents."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from monitor.arrays import Flags, Floats, Ints
from monitor.calibration.calibration import Calibration
from monitor.drift.detection.bands import Bands
from monitor.drift.detection.dependence import NO_ID, Thinner, hashes_of
from monitor.drift.detection.detector import Change, Detector, Finding
from monitor.drift.settings import DriftSettings
from monitor.records.batch import TRUTHS, Truths
from monitor.records.models import DriftEvent, Timestamp, Truth
from monitor.scoring.probes import Scope

DETECTED: tuple[Truth, ...] = ("unknown", "negative")
"""The records that have a detector. Positives are left out."""
_Words = TypeVar("_Words")


@dataclass(frozen=True)
class Watched:
    """A calibration to watch. `segment` and `model` are empty for a probe's default one."""

    probe_id: str
    segment: str
    calibration: Calibration
    settings: DriftSettings = field(default_factory=DriftSettings)
    model: str = ""
    segment_field: str | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.probe_id, self.segment, self.model)

    @property
    def max_positive_rate(self) -> float:
        """A calibration made from live traffic knows how much of that may be positive."""
        return max(self.settings.max_positive_rate, self.calibration.max_positive_rate or 0)


@dataclass(frozen=True, slots=True)
class Trigger:
    """The record at which an incident starts or ends."""

    probe_id: str
    records_seen: int
    origin: str | None = None
    timestamp: Timestamp | None = None


@dataclass(frozen=True, slots=True)
class ResumableEvent:
    """An event, with what another detector needs in order to take its incident over."""

    event: DriftEvent
    patience: int = 0
    run_up: int = 0
    """Of a start: the admitted records of its truth from the onset to the trigger, inclusive."""
    mostly: Mapping[str, str] = field(default_factory=dict)
    """Of a start: the segment and the model that most of those records had, if any."""


@dataclass(frozen=True, slots=True)
class Tracked:
    """What a batch of records came to."""

    events: list[tuple[int, ResumableEvent]]
    """Each with the index of its triggering record, in that order."""
    admitted: Flags
    """For each record, whether thinning by conversation left it. One with no id is always left."""


class IncidentTracker:
    """Thins a calibration's records, and turns what its detectors find into events."""

    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        self.open: dict[Truth, ResumableEvent] = {}
        self.skip_to: dict[Truth, int] = {}
        """A detector passes over records up to this count, which would undo an event of its own."""
        bands = Bands.around(watched.calibration, watched.settings.tolerance)
        self.bands = {"unknown": bands.with_positives(watched.max_positive_rate), "negative": bands}
        self._detectors = {
            truth: Detector(self.bands[truth], watched.settings.run_length) for truth in DETECTED
        }
        # One for each truth: where few turns are labelled, those need little thinning.
        self._thinners = {truth: Thinner() for truth in TRUTHS}

    def resume(self, started: ResumableEvent) -> None:
        finding = Finding(*(getattr(started.event, each.name) for each in fields(Finding)))
        self._detectors[started.event.truth].resume(finding, started.patience)
        self.open[started.event.truth] = started

    def dependence(self) -> float | None:
        """About how many records with no id say as much as one independent record would.

        None unless they plainly look dependent, for known negatives or for unlabelled records. The
        user should then send `conversation_id`: the rate alerts make no allowance without it, and
        the drift monitor only a rough one. It holds whatever `run_length` is, is cheap enough to
        ask after every batch, and may be some 16,000 records old.
        """
        estimates = (detector.recent.dependence() for detector in self._detectors.values())
        return max(filter(None, estimates), default=None)

    def oversized_id_share(self) -> float | None:
        """The share of recent records with an id that are past its cap or its 256th turn.

        None unless that is most of them, for known negatives or for unlabelled records. The id
        then names something larger than a conversation, such as a tenant, or a bot sends most of
        the traffic. Drift in those records goes unseen, so the user must be told.
        """
        share = max(self._thinners[truth].capped_share for truth in self._detectors)
        return share if share > 0.5 else None

    @property
    def has_enough_records(self) -> bool:
        """Whether a detector has had enough records to look at their evidence."""
        return any(detector.recent.seen for detector in self._detectors.values())

    @property
    def held_back(self) -> list[Truth]:
        """The detectors that would start an incident, but for what `auto` allows for dependence."""
        if self.watched.settings.run_length != "auto":
            return []
        return [truth for truth, detector in self._detectors.items() if detector.is_past_limit]

    def update(
        self,
        margins: Floats,
        truths: Truths,
        conversation_ids: Sequence[str | None] | None,
        trigger_at: Callable[[int], Trigger],
        stopped: Flags | None = None,
    ) -> Tracked:
        """Read oriented margins. `conversation_ids` is None if no record has one.

        A margin that is `stopped` is a floor under that of the whole response.
        """
        admitted, strides = self._thin(truths, conversation_ids)
        events = []
        for truth, detector in self._detectors.items():
            chosen = (admitted & (truths == TRUTHS.index(truth))).nonzero()[0]
            if len(chosen) and (last := self.skip_to.get(truth)):
                skipped = bisect_right(chosen, last, key=lambda at: trigger_at(at).records_seen)
                if len(chosen := chosen[skipped:]):
                    del self.skip_to[truth]
            if not len(chosen):
                continue
            are_floors = None if stopped is None else stopped[chosen]
            for change in detector.update(margins[chosen], strides[chosen], are_floors):
                index = int(chosen[change.index])
                events.append((index, self._event(truth, change, trigger_at(index))))
        return Tracked(sorted(events, key=lambda pair: pair[0]), admitted)

    def _thin(
        self, truths: Truths, conversation_ids: Sequence[str | None] | None
    ) -> tuple[Flags, Ints]:
        """Whether each record is admitted, and at what stride: 0 if it is not, or has no id."""
        strides = np.zeros(len(truths), np.intp)
        if conversation_ids is None or not any(conversation_ids):
            return np.ones(len(truths), np.bool_), strides
        hashes = hashes_of(conversation_ids)
        has_id = hashes != NO_ID
        for truth, thinner in self._thinners.items():
            if len(chosen := (has_id & (truths == TRUTHS.index(truth))).nonzero()[0]):
                strides[chosen] = thinner.admit(hashes[chosen])
        return (strides > 0) | ~has_id, strides

    def _event(self, truth: Truth, change: Change, trigger: Trigger) -> ResumableEvent:
        calibration_id, segment = self.watched.calibration.calibration_id, self.watched.segment
        if change.starts:
            # No clock and no chance, so that a replay gives the same bytes.
            name = ascii((calibration_id, truth, *asdict(trigger).values()))
            incident_id = hashlib.sha256(name.encode()).hexdigest()[:32]
        else:
            incident_id = self.open.pop(truth).event.incident_id
        event = DriftEvent(
            calibration_id=calibration_id,
            state="started" if change.starts else "ended",
            incident_id=incident_id,
            segment=segment,
            model=self.watched.model,
            truth=truth,
            **asdict(trigger),
            **asdict(change.finding),
        )
        resumable = ResumableEvent(event, change.patience, change.run_up)
        if change.starts:
            self.open[truth] = resumable
        return resumable


TrafficCheck: TypeAlias = Callable[[IncidentTracker], float | None]
"""The figure for a warning about the traffic, or None while all is well."""


class OneTimeWarnings(Generic[_Words]):
    """Warnings that are each given once for a scope, even if its tracker is replaced."""

    def __init__(self, words: Mapping[TrafficCheck, _Words]) -> None:
        self._words = words
        self._told: set[tuple[Scope, TrafficCheck]] = set()

    def take(self, tracker: IncidentTracker) -> Iterator[tuple[_Words, float]]:
        """The words and the figure of each warning that is new."""
        for measure, words in self._words.items():
            key = tracker.watched.scope, measure
            if key not in self._told and (figure := measure(tracker)) is not None:
                self._told.add(key)
                yield words, figure
