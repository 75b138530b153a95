"""From the records around an incident to where it began, its suspect, and the claims to read.

Each detector has a ring of its latest admitted records. When an incident starts, those since its
onset are compared with those before, and then taken out. None is added while it is open, so the
next incident is compared with healthy traffic too. Evidence that builds up slowly would fill that
ring, so a second one holds every seventh record, and stands in for it then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.drift.claim_batch import FIRST_FIELD, ID, MARGIN, ORIGIN, TOKENS, ClaimBatch, Records
from monitor.drift.explaining.suspects import find_suspect, has_grown, scores_of, with_traffic
from monitor.drift.incidents import DETECTED, IncidentTracker, ResumableEvent
from monitor.drift.ring import Ring
from monitor.drift.slices import Column
from monitor.records.batch import TRUTHS
from monitor.records.models import MAX_EXAMPLES, DriftEvent, Truth

_STEPS = (1, 7)  # A prime, to be out of step with the rhythms of the traffic.
_MOST_RUN_UP = 3 / 4  # Of a ring, so that the rest can say what was usual.
# A suspect's onset is sought as far again before the detector's, and at least this far.
_LEAST_LOOK_BACK = 100
_ENOUGH_FOR_A_MEAN = 500
_MOST_SUMMARISED = 100_000


class _Sample:
    """Every `step`-th of the latest records."""

    def __init__(self, step: int, shape: tuple[int, int]) -> None:
        self.step, self.seen, self.ring = step, 0, Ring(np.empty(shape, object))

    def add(self, records: Records) -> None:
        self.ring.append(records[-self.seen % self.step :: self.step])
        self.seen += len(records)

    def among_last(self, count: int) -> int:
        """How many it holds of the last `count` records that it has seen."""
        earlier = math.ceil(max(self.seen - count, 0) / self.step)
        return min(math.ceil(self.seen / self.step) - earlier, len(self.ring))

    def forget_last(self, count: int) -> None:
        self.ring.drop_last(self.among_last(count))
        self.seen = max(self.seen - count, 0)


@dataclass
class _Incident:
    started: DriftEvent
    parts: list[Records]
    """Every `step`-th record. The first part ends at the start event."""
    step: int
    run_up: int
    """The records of the first part that are since the onset."""
    seen: int = 0
    """Since the start event."""


class Explainer:
    """With `summarise`, it also keeps each incident's records, and explains it again from those."""

    def __init__(
        self, tracker: IncidentTracker, fields: Sequence[str], memory: int, summarise: bool
    ) -> None:
        self.fields = fields
        self._tracker, self._summarise = tracker, summarise
        shape = memory, FIRST_FIELD + len(fields)
        self._healthy = {truth: [_Sample(step, shape) for step in _STEPS] for truth in DETECTED}
        self._open: dict[Truth, _Incident] = {}
        self._summaries: list[DriftEvent] = []

    def resize(self, memory: int) -> None:
        for samples in self._healthy.values():
            for sample in samples:
                sample.ring.resize(memory)

    def read(
        self, batch: ClaimBatch, own: Ints, events: Sequence[tuple[int, ResumableEvent]]
    ) -> list[tuple[int, ResumableEvent]]:
        """Read the claims at `own`, after the tracker. Returns its events, starts explained."""
        explained = []
        own = own[batch.admitted[own]]
        for truth in DETECTED:
            chosen = own[batch.truths[own] == TRUTHS.index(truth)]
            for index, resumable in events:
                if resumable.event.truth != truth:
                    continue
                ends = resumable.event.state == "ended"
                self._keep(truth, batch, chosen[chosen <= index], is_open=ends)
                chosen = chosen[chosen > index]
                explained.append((index, resumable if ends else self._start(resumable)))
                if ends and truth in self._open:
                    self._summaries.append(self._explain(self._open.pop(truth)))
            self._keep(truth, batch, chosen, is_open=truth in self._tracker.open)
        return explained

    def summaries(self) -> list[DriftEvent]:
        return [*self._summaries, *map(self._explain, self._open.values())]

    def _keep(self, truth: Truth, batch: ClaimBatch, chosen: Ints, is_open: bool) -> None:
        if not is_open and len(chosen):
            records = batch.records.take(chosen, axis=0)
            for sample in self._healthy[truth]:
                sample.add(records)
        elif is_open and (incident := self._open.get(truth)):
            step, room = incident.step, max(_MOST_SUMMARISED - incident.seen, 0)
            if len(kept := chosen[-incident.seen % step : room : step]):
                incident.parts.append(batch.records[kept])
            incident.seen += len(chosen)

    def _start(self, started: ResumableEvent) -> ResumableEvent:
        truth = started.event.truth
        dense, sparse = self._healthy[truth]
        memory = len(dense.ring.buffer)
        leaves_a_past = started.run_up <= _MOST_RUN_UP * memory or dense.seen <= memory
        sample = dense if leaves_a_past else sparse
        records, run_up = sample.ring.last(memory), sample.among_last(started.run_up)
        for each in (dense, sparse):
            each.forget_last(started.run_up)
        incident = _Incident(started.event, [records], sample.step, run_up)
        if self._summarise:
            self._open[truth] = incident
        mostly = self._mostly(records[-run_up:])
        explained = replace(started, event=self._explain(incident), mostly=mostly)
        if self._tracker.open.get(truth) is started:  # It may have ended in the same batch.
            self._tracker.open[truth] = explained
        return explained

    def _explain(self, incident: _Incident) -> DriftEvent:
        event, records = incident.started, np.concatenate(incident.parts)
        trigger = len(incident.parts[0]) - 1
        onset = trigger + 1 - incident.run_up
        calibration = self._tracker.watched.calibration
        scores = scores_of(records[:, MARGIN].astype(np.float64), calibration, event.direction)
        end = _end_of(scores[0], onset, trigger)
        records, scores = records[:end], scores[:, :end]

        slices = {name: self._column(records, name) for name in self.fields}
        suspect = find_suspect(scores, slices, records[:, TOKENS].astype(np.float64), onset)
        is_evidence = np.ones(len(records), np.bool_)
        if suspect:
            is_evidence = slices[suspect.field].has(suspect.value)
            own = (scores[0] * is_evidence)[: trigger + 1]
            if has_grown(is_evidence, onset):  # Its scores may always have been high.
                own -= own[:onset].mean()
            onset = _onset_of(own, onset)
            suspect = with_traffic(suspect, is_evidence, onset)
        origins = (origin for origin in records[onset:, ORIGIN] if origin is not None)
        update: dict[str, Any] = {
            "onset": next(origins, None),
            "suspect": suspect,
            "examples": self._examples(records[onset:][is_evidence[onset:]], event),
        }
        return event.model_copy(update=update)

    def _examples(self, records: Records, event: DriftEvent) -> tuple[str, ...]:
        """A random sample of the event's side of its threshold, and the same one in a replay.

        The most extreme would mislead: they are real positives even where most alarms are false.
        """
        bands = self._tracker.bands[event.truth]
        is_beyond = records[:, MARGIN] > bands.thresholds[bands.levels == event.level]
        ids = records[is_beyond == (event.direction == "high"), ID]
        shuffled = np.random.default_rng(event.records_seen).permutation(ids)
        return tuple(dict.fromkeys(each for each in shuffled if each is not None))[:MAX_EXAMPLES]

    def _mostly(self, records: Records) -> dict[str, str]:
        """The segment and the model of over half of these records, if they have such a value."""
        found = {}
        for field in ("segment", "model"):
            names, codes = self._column(records, field)
            counts = np.bincount(codes)
            if counts.max() > len(codes) / 2 and (value := names[counts.argmax()]):
                found[field] = value
        return found

    def _column(self, records: Records, field: str) -> Column:
        return Column.of_names(records[:, FIRST_FIELD + self.fields.index(field)].tolist())


def _onset_of(scores: Floats, roughly: int) -> int:
    """The likeliest record at which the mean went from what it was to what it has been since."""
    usual, drifted = _usual(scores[:roughly]), scores[roughly:].mean()
    earliest = max(roughly - max(len(scores) - roughly, _LEAST_LOOK_BACK), 0)
    return len(scores) - _drifted_length(scores[earliest:][::-1], usual, drifted)


def _end_of(scores: Floats, onset: int, trigger: int) -> int:
    """What starts an incident is often its worst, so it goes on while it is half as bad."""
    usual = _usual(scores[:onset])
    drifted = scores[onset : trigger + 1].mean()
    return trigger + _drifted_length(scores[trigger:], usual, (usual + drifted) / 2)


def _usual(scores: Floats) -> float:
    """Their mean. A few may have drifted already, so the calibration's mean of 0 counts too."""
    return float(scores.sum()) / max(len(scores), _ENOUGH_FOR_A_MEAN)


def _drifted_length(scores: Floats, usual: float, drifted: float) -> int:
    """How many of the first scores most likely have the drifted mean: at least one."""
    return int(((scores - (usual + drifted) / 2) * (drifted - usual)).cumsum().argmax()) + 1
