"""A new calibration from a window of live traffic and a few labels, by label trimming.

Take M live margins, of which a share π is positive, and delete those that a reviewer confirms as
positive. What is left still holds every negative. Its threshold at α is its j-th largest, with
j ≤ α(M+1), so that lies no lower than the j-th largest of the negatives. On average over windows
the FPR is therefore at most α/(1 − π), whichever labels are missing, and however they were chosen.

Labels only win back recall: a positive that stays in the list raises the threshold. Only the top
α(M+1) can do that, so the review goes from the top down, and ends when that many are left in. A
sheet goes deeper than that, to make up for the positives that it will turn out to hold.

The method is from Bashari, Sesia and Romano, arXiv:2502.04807.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import special

from monitor.arrays import Floats, Ints
from monitor.calibration.calibration import Calibration, thresholds_of
from monitor.calibration.refusals import CHECKS
from monitor.calibration.thresholds import Threshold, format_interval, format_rate
from monitor.errors import InputError
from monitor.recalibration.compare import Comparison, compare
from monitor.recalibration.window import Scoring, Window, refuse_a_biased_window
from monitor.records.aggregates import sign_of
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN, Truths

_FEWEST_TO_JUDGE_BY, _NEARLY_ALWAYS = 10, 0.96


class Review(NamedTuple):
    rows: Ints
    """Unlabelled, the most suspicious first. There are none once the review is done."""
    negatives_wanted: int
    """It is done when this many of them, from the top, have turned out negative."""


@dataclass(frozen=True)
class Recalibration:
    calibration: Calibration
    thresholds: tuple[Threshold, ...]
    made_from: str
    """In words."""
    late_turns: int
    to_review: Review
    comparison: Comparison

    def guarantee(self) -> Iterator[str]:
        """At each target, and then what it rests on."""
        positives = self.calibration.max_positive_rate or 0.0
        for each in self.thresholds:
            promise = f"{each.target_fpr} with probability {each.confidence}"
            if each.confidence is None:
                negatives = 1 - Decimal(str(positives))
                limit = Context(3, ROUND_UP).divide(Decimal(each.target_fpr), negatives)
                promise = f"{format_rate(min(float(limit), 1))} on average over such windows"
            yield (
                f"guarantee at target {each.target_fpr}: the FPR is at most {promise}, and this "
                f"file's lies within {format_interval(each.fpr_lower, each.fpr_upper)}"
            )
        late = f" less its {self.late_turns:,} late turns of long conversations"
        yield (
            f"that holds while traffic is like this window{late if self.late_turns else ''}, at "
            f"most {format_rate(positives)} of it is positive, and every row labelled 1 really is. "
            "It promises nothing about recall"
        )


def recalibrate(
    old: Scoring, window: Window, name: str, max_positive_rate: float, accept: Iterable[str] = ()
) -> Recalibration:
    """At the targets of `old`. Raises InputError, which calls the window by `name`."""
    admitted, targets = window.thinned.admitted, [each.target_fpr for each in old.thresholds]
    margins, truths = old.margins[admitted], window.evidence.truths[admitted]
    thinned = f", thinned by conversation to {len(truths):,} independent ones"
    made_from = (
        f"{len(admitted):,} claims of {name}{'' if admitted.all() else thinned}, "
        f"less {(truths == POSITIVE).sum():,} confirmed positives"
    )
    try:
        refuse_a_biased_window(old, window, max_positive_rate, accept)
        new = trimmed(old.calibration, margins, truths, max_positive_rate)
        thresholds = thresholds_of(new, targets, old.thresholds[0].confidence)
    except InputError as error:
        raise InputError(f"{made_from}: {error}") from None
    loosest = max(targets, key=float)
    waiting = next_to_review(old.calibration, margins, truths, loosest, max_positive_rate)
    review = waiting._replace(rows=np.flatnonzero(admitted)[waiting.rows])
    comparison = compare(old, Scoring(new, thresholds, old.margins), window)
    return Recalibration(new, thresholds, made_from, window.thinned.late_turns, review, comparison)


def trimmed(
    current: Calibration, margins: Floats, truths: Truths, max_positive_rate: float
) -> Calibration:
    """From independent live margins, reduced and in the producer's sign.

    It reads margins as `current` does, and has passed no gate. Raises CalibrationError.
    """
    fitted = Calibration.fit(
        margins[truths != POSITIVE],
        current.probe_id,
        direction=current.direction,
        model=current.model,
        accept=CHECKS,
    )
    rate = max_positive_rate or None
    return replace(
        fitted,
        aggregate=current.aggregate,
        window=current.window,
        max_positive_rate=rate,
        _collected_with=current._collected_with,
    )


def next_to_review(
    current: Calibration, margins: Floats, truths: Truths, target: str, max_positive_rate: float
) -> Review:
    """A sheet goes at most twice as deep as the review must, unless no negative has turned up."""
    wanted = math.floor(Fraction(target) * (len(margins) + 1))
    order = np.argsort(-sign_of(current.direction) * margins, kind="stable")
    certain = int((truths[order] != POSITIVE).cumsum().searchsorted(wanted)) + 1
    top = truths[order[:certain]]
    known, waiting = top[top != UNKNOWN], int((top == UNKNOWN).sum())
    depth = 2 * certain if waiting else 0
    if waiting and (known == NEGATIVE).any():
        # Further down, negatives are only more common than among the last that were labelled.
        last = known[-max(len(known) // 4, _FEWEST_TO_JUDGE_BY) :]
        share = ((last == NEGATIVE).sum() + 0.5) / (len(last) + 0.5)
        depth = min(depth, certain - waiting + math.ceil((math.sqrt(waiting) + 2) ** 2 / share))
    elif waiting and len(known) >= 2 * wanted:
        most_positives = special.bdtrik(_NEARLY_ALWAYS, len(margins), max_positive_rate or 1e-9)
        depth = max(depth, wanted + math.ceil(most_positives))
    return Review(np.compress(truths[order[:depth]] == UNKNOWN, order[:depth]), waiting)
