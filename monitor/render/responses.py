"""What the report says of per-token margins: the aggregates side by side, and early alarms."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.audit.rates import CountedRate
from monitor.calibration.calibration import Calibration
from monitor.calibration.thresholds import Threshold, rank_for
from monitor.errors import UnreachableTargetError
from monitor.records.aggregates import DEFAULT_WINDOW, Reduced, Reduction, RunningMargin, sign_of
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN

# By truth, and by whether it alarms. An unlabelled response is neither right nor wrong.
_KINDS = {
    POSITIVE: ("a positive that is missed", "a positive that alarms"),
    NEGATIVE: ("a negative that passes", "a false alarm"),
    UNKNOWN: ("unlabelled, and passes", "unlabelled, and alarms"),
}
_OF_EACH_KIND = 1, 2


class Example(NamedTuple):
    kind: str
    tokens: Floats
    reduced: Reduced


class EarlyAlarms(NamedTuple):
    """Of the positives, at one target."""

    target_fpr: str
    stopped: CountedRate
    """Those that alarm before their last token."""
    median_tokens: float
    """Of those, at the alarm."""
    median_length: float


class Responses:
    """Give it one file's lists of tokens. It keeps a few numbers of each, and a few whole."""

    def __init__(self, calibration: Calibration, thresholds: Sequence[Threshold]) -> None:
        self.reduction, self._sign = calibration._reduction, sign_of(calibration.direction)
        self.reductions = [
            Reduction("peak", calibration.direction, calibration.window or DEFAULT_WINDOW),
            *(Reduction(name, calibration.direction) for name in ("max", "mean", "last")),
        ]
        self.thresholds = thresholds
        self.strictest = min(thresholds, key=lambda each: float(each.target_fpr))
        self.examples: list[Example] = []
        self._positives, self._negatives = array("d"), array("d")
        self._alarms_after: list[tuple[int, ...]] = []
        """For each positive: its length, and by target its tokens at the first alarm."""

    @property
    def positives(self) -> Floats:
        """Oriented, with a column for each of `reductions`."""
        return np.reshape(self._positives, (-1, len(self.reductions)))

    @property
    def negatives(self) -> Floats:
        return np.reshape(self._negatives, (-1, len(self.reductions)))

    def add(self, tokens: list[float], truth: int) -> None:
        if self.reduction not in self.reductions:
            return
        found = [each.of(tokens) or Reduced(0) for each in self.reductions]
        margins = self._positives if truth == POSITIVE else self._negatives
        margins.extend(self._sign * each.margin for each in found)
        if truth == POSITIVE and self.reduction.width:
            self._alarms_after.append((len(tokens), *self._first_alarms(tokens)))
        own = found[self.reductions.index(self.reduction)]
        alarms = self._sign * own.margin > self._sign * self.strictest.margin
        kind = _KINDS[truth][alarms]
        if own.tokens and sum(each.kind == kind for each in self.examples) < _OF_EACH_KIND[alarms]:
            self.examples.append(Example(kind, np.array(tokens), own))

    def early_alarms(self) -> list[EarlyAlarms]:
        if not self._alarms_after:
            return []
        (lengths, *by_target), found = np.array(self._alarms_after).T, []
        for threshold, tokens in zip(self.thresholds, by_target, strict=True):
            is_early = tokens < lengths
            medians = (np.median(it[is_early]) if is_early.any() else 0 for it in (tokens, lengths))
            stopped = CountedRate.of(int(is_early.sum()), len(lengths))
            found.append(EarlyAlarms(threshold.target_fpr, stopped, *map(float, medians)))
        return found

    def _first_alarms(self, tokens: list[float]) -> list[int]:
        running, firsts = RunningMargin(self.reduction), [len(tokens)] * len(self.thresholds)
        for token in tokens:
            if running.add(token):
                for at, threshold in enumerate(self.thresholds):
                    if self._sign * (running.settled or 0) > self._sign * threshold.margin:
                        firsts[at] = min(firsts[at], running.end)
        return firsts


@dataclass(frozen=True)
class AggregateRecalls:
    """A calibration keeps only reduced margins, so each aggregate gets its thresholds afresh."""

    negatives: int
    sources: Sequence[str]
    """The files that those are from."""
    are_own: bool
    """Whether that is the file that was calibrated on."""
    by_file: Mapping[str, Sequence[tuple[Reduction, Sequence[CountedRate | None]]]]
    """With a recall for each target, or None where the negatives are too few."""


def recalls_by_aggregate(files: Mapping[str, Responses], own: Sequence[str]) -> AggregateRecalls:
    """`own` names the file that was calibrated on, if it is here. Otherwise all are used."""
    sources = [name for name in own or files if len(files[name].negatives)]
    negatives = np.sort(np.vstack([np.empty((0, 4)), *(files[it].negatives for it in sources)]), 0)

    def recall(positives: Floats, column: int, at: Threshold) -> CountedRate | None:
        with suppress(UnreachableTargetError):
            limit = negatives[rank_for(len(negatives), at.target_fpr, at.confidence, None) - 1]
            return CountedRate.of(int((positives > limit)[:, column].sum()), len(positives))
        return None

    by_file = {
        name: [
            (reduction, [recall(file.positives, column, each) for each in file.thresholds])
            for column, reduction in enumerate(file.reductions)
        ]
        for name, file in files.items()
        if len(file.positives)
    }
    return AggregateRecalls(len(negatives), sources, bool(own), by_file)
