"""Two calibrations' verdicts on the same traffic, and what labels can tell of their errors.

Labels give an FPR or a recall only if a row's margin had no say in whether it has one, or a known
say. So they count in three cases:

- Every row has one.
- They are a random sample of each stratum, as `review` asks for. The two thresholds then cut the
  strata into *cells*, in each of which the sample is still random. Both sides are read from those
  same cells, so their difference is not a difference between samples. A cell that the sample
  missed takes its stratum's share of positives, and its interval allows for any.
- They came with the margins, and do not crowd at the top.

The rows that `recalibrate` asks for are none of these. They help only where they fill a cell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from monitor.arrays import Flags, Floats
from monitor.audit.rates import CountedRate, Rate, Stratum, rates_of
from monitor.calibration.calibration import Calibration, alarms_at, hidden_verdicts
from monitor.calibration.thresholds import Threshold, format_interval, format_rate
from monitor.drift.explaining.suspects import Blamed, blame
from monitor.drift.monitor import DEFAULTS
from monitor.errors import InputError
from monitor.recalibration.window import (
    Evidence,
    Scoring,
    Window,
    own_labels_follow_the_margin,
    rows_to_count,
)
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN, Truths

Basis: TypeAlias = Literal["every row", "sample", "own labels"]

# An estimate whose interval is wider says next to nothing.
_VAGUE = 0.5
# The share of its recall that a calibration may lose before that is spelt out.
_NOTABLE_LOSS = 0.1


@dataclass(frozen=True)
class Side:
    calibration_id: str
    margin: float
    alarm_rate: float
    fpr: Rate
    recall: Rate


@dataclass(frozen=True)
class TargetComparison:
    target_fpr: str
    old: Side
    new: Side
    newly_alarming: int
    no_longer_alarming: int
    basis: Basis
    """Which labels the rates rest on."""

    @property
    def is_recall_vague(self) -> bool:
        recall = self.new.recall
        return self.basis != "every row" and recall.upper - recall.lower > _VAGUE

    def reaches(self, floor: float) -> bool | None:
        """Whether the new recall does. None if the labels cannot tell."""
        recall = self.new.recall
        if recall.estimate is None:
            return None
        if self.is_recall_vague and recall.lower < floor <= recall.upper:
            return None
        return recall.estimate >= floor


@dataclass(frozen=True)
class Comparison:
    targets: list[TargetComparison]
    rows: int
    labelled: int
    positives: int
    warnings: list[str]
    """What the rates lose, and what they cannot tell."""
    suspect: tuple[str, Blamed] | None
    """`segment` or `model`, and a value that alarms far too often while the rest is healthy."""

    def targets_where(self, floor: float, is_reached: bool | None) -> list[str]:
        return [each.target_fpr for each in self.targets if each.reaches(floor) is is_reached]


def refuse_two_models(old: Calibration, new: Calibration) -> None:
    if old.model and new.model and old.model != new.model:
        raise InputError(
            f"OLD is for model {old.model!r} and NEW for {new.model!r}, whose margins are in "
            "different units; `report` each on its own model's traffic"
        )


def compare(old: Scoring, new: Scoring, window: Window) -> Comparison:
    """At each of their targets, which must be the same. Raises InputError."""
    for calibration, thresholds, margins in (old, new):
        is_cut_short = window.is_stopped & (window.evidence.truths != POSITIVE)
        if problem := hidden_verdicts(calibration, thresholds, margins[is_cut_short]):
            raise InputError(problem)
    truths = window.evidence.truths
    targets = list(_at_each_target(old, new, window.evidence))
    return Comparison(
        targets,
        rows=len(truths),
        labelled=int((truths != UNKNOWN).sum()),
        positives=int((truths == POSITIVE).sum()),
        warnings=list(_warnings(targets, old, window)),
        suspect=_suspect(old, new, window),
    )


class _Errors(NamedTuple):
    fpr: Rate
    recall: Rate


def _at_each_target(old: Scoring, new: Scoring, evidence: Evidence) -> Iterator[TargetComparison]:
    counted = rows_to_count(old, evidence)
    for was, will_be in zip(old.thresholds, new.thresholds, strict=True):
        before = alarms_at(old.calibration, was, old.oriented)
        after = alarms_at(new.calibration, will_be, new.oriented)
        errors = [_counted(each[counted], evidence.truths[counted]) for each in (before, after)]
        basis: Basis = "every row" if counted.all() else "own labels"
        if evidence.is_sampled.any() and not counted.all():
            estimated = _estimated(before, after, evidence)
            if estimated[1].recall.estimate is not None or not counted.any():
                errors, basis = estimated, "sample"
        yield TargetComparison(
            was.target_fpr,
            old=_side(old, was, before, errors[0]),
            new=_side(new, will_be, after, errors[1]),
            newly_alarming=int((after & ~before).sum()),
            no_longer_alarming=int((before & ~after).sum()),
            basis=basis,
        )


def _side(scoring: Scoring, threshold: Threshold, alarms: Flags, errors: _Errors) -> Side:
    return Side(scoring.calibration.calibration_id, threshold.margin, float(alarms.mean()), *errors)


def _counted(alarms: Flags, truths: Truths) -> _Errors:
    groups = (alarms[truths == NEGATIVE], alarms[truths == POSITIVE])
    return _Errors(*(CountedRate.of(int(each.sum()), len(each)) for each in groups))


class _Cell(NamedTuple):
    alarms: tuple[bool, ...]
    """The old verdict and the new."""
    claims: int
    answers: Truths
    positives: float
    """An estimate, or NaN."""


def _estimated(before: Flags, after: Flags, evidence: Evidence) -> list[_Errors]:
    cells, truths = [], evidence.truths
    for stratum in np.unique(evidence.strata).tolist():
        in_stratum = evidence.strata == stratum
        for verdicts in product((False, True), repeat=2):
            inside = in_stratum & (before == verdicts[0]) & (after == verdicts[1])
            is_whole = (truths[inside] != UNKNOWN).all()
            answers = truths[inside if is_whole else inside & evidence.is_sampled]
            nearest = answers if len(answers) else truths[in_stratum & evidence.is_sampled]
            share = float(np.mean(nearest == POSITIVE)) if len(nearest) else np.nan
            if size := int(inside.sum()):
                cells.append(_Cell(verdicts, size, answers, size * share))
    return [_errors_of(side, cells) for side in (0, 1)]


def _errors_of(side: int, cells: Sequence[_Cell]) -> _Errors:
    # `rates_of` wants a target's name, and any will do.
    strata = [Stratum({"0.5": it.alarms[side]}, it.claims, it.answers) for it in cells]
    [intervals] = rates_of(strata).targets
    positives = np.array([cell.positives for cell in cells])
    negatives = np.array([cell.claims for cell in cells]) - positives
    alarming = np.array([cell.alarms[side] for cell in cells])

    def with_estimate(rate: Rate, counts: Floats) -> Rate:
        if not counts.sum() > 0:
            return replace(rate, estimate=None)
        estimate = float(counts[alarming].sum() / counts.sum())
        lower, upper = min(rate.lower, estimate), max(rate.upper, estimate)
        return Rate(estimate, lower, upper, lower, upper)

    return _Errors(
        with_estimate(intervals.fpr, negatives), with_estimate(intervals.recall, positives)
    )


def _warnings(targets: Sequence[TargetComparison], old: Scoring, window: Window) -> Iterator[str]:
    unknown, bases = [], set()
    for each in targets:
        before, after = each.old.recall.estimate, each.new.recall.estimate
        if before is not None or each.old.fpr.estimate is not None:
            bases.add(each.basis)
        if before is None or after is None:
            unknown.append(each.target_fpr)
        elif each.is_recall_vague:
            yield (
                f"target {each.target_fpr}: the labels are too few to tell the recall well: it is "
                f"{format_interval(each.new.recall.lower, each.new.recall.upper)}; review more"
            )
        elif after < (1 - _NOTABLE_LOSS) * before:
            fall = f"from {format_rate(before)} to {format_rate(after)}"
            yield f"target {each.target_fpr}: recall falls {fall}"
    if unknown:
        yield (
            f"the labels cannot tell the recall at {', '.join(unknown)}: "
            f"{_why_not(old, window.evidence)}; give --labels a filled sheet from `review`"
        )
    if "sample" in bases and window.unanswered:
        yield (
            f"{window.unanswered:,} rows of the sample are unanswered, and the estimates take them "
            "to be like the rest; `audit` shows the worst case"
        )
    if "own labels" in bases:
        yield (
            f"the rates are of the {window.evidence.has_own_label.sum():,} rows that came with a "
            "label, so they hold only if those were picked without regard to the margin"
        )


def _why_not(old: Scoring, evidence: Evidence) -> str:
    if (evidence.truths == UNKNOWN).all():
        return "there are none"
    if own_labels_follow_the_margin(old, evidence):
        return "they are on the most suspicious rows, and not a random sample"
    sampled_strata = set(evidence.strata[evidence.is_sampled].tolist())
    if not evidence.has_own_label.any() and sampled_strata != set(evidence.strata.tolist()):
        return "they are not a random sample of all the traffic"
    if not (evidence.truths == POSITIVE).any():
        return "none is positive"
    return "none that was picked at random is positive"


def _suspect(old: Scoring, new: Scoring, window: Window) -> tuple[str, Blamed] | None:
    admitted = window.thinned.admitted
    allowed = (each.calibration.max_positive_rate or 0 for each in (old, new))
    positives = max(DEFAULTS.max_positive_rate, *allowed)
    for field, values_of in window.slices.items() if admitted.any() else ():
        if it := blame(old.calibration, old.oriented[admitted], values_of(admitted), positives):
            return field, it
    return None
