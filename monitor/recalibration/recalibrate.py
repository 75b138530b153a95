"""A new calibration from a window of live traffic and a few labels, by label trimming.

Take M live margins, of which a share π is positive, and delete those that a reviewer confirms as
positive. What is left still holds every negative. Its threshold at α is its j-th largest, with
j ≤ α(M+1), so that lies no lower than the j-th largest of the negatives. On average over windows
the FPR is therefore at most α/(1 − π), whichever labels are missing, and however they were chosen.

Labels only win back recall: a positive that stays in the list raises the threshold. Only the top
α(M+1) can do that, so the review goes from the top down, and ends when that many are left in.

The method is from Bashari, Sesia and Romano, arXiv:2502.04807.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.calibration.calibration import Calibration, thresholds_of
from monitor.calibration.refusals import CHECKS
from monitor.calibration.thresholds import Threshold, format_interval, format_rate
from monitor.errors import InputError
from monitor.recalibration.compare import Comparison, compare
from monitor.recalibration.window import Scoring, Window, refuse_a_biased_window
from monitor.records.aggregates import sign_of
from monitor.records.batch import POSITIVE, UNKNOWN, Truths


@dataclass(frozen=True)
class Recalibration:
    calibration: Calibration
    thresholds: tuple[Threshold, ...]
    made_from: str
    """In words."""
    late_turns: int
    to_review: Ints
    """Rows of the window, the most suspicious first."""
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
    waiting = next_to_review(old.calibration, margins, truths, max(targets, key=float))
    rows = np.flatnonzero(admitted)[waiting]
    comparison = compare(old, Scoring(new, thresholds, old.margins), window)
    return Recalibration(new, thresholds, made_from, window.thinned.late_turns, rows, comparison)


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


def next_to_review(current: Calibration, margins: Floats, truths: Truths, target: str) -> Ints:
    """The unlabelled rows that may still move the threshold, the most suspicious first."""
    depth = math.floor(Fraction(target) * (len(margins) + 1))
    order = np.argsort(-sign_of(current.direction) * margins, kind="stable")
    top = order[truths[order] != POSITIVE][:depth]
    return np.compress(truths[top] == UNKNOWN, top)
