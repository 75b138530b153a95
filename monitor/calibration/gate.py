"""Trying a calibration on negatives from other distributions, before it ships.

If a set of n negatives is exchangeable with the N of the calibration, its count above the
threshold of rank k is BetaBinomial(n, N+1−k, k). That allows for the luck of both samples, so a
count far in its upper tail means that the set is different. Ties only lower the count.

Where some of the N may be positives, the count is judged as if they all lay below the threshold
when it is high, and above it when it is low.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from monitor.arrays import Floats
from monitor.calibration import conformal
from monitor.calibration.calibration import (
    MIN_NEGATIVES,
    Calibration,
    alarms_at,
    check_given,
    thresholds_of,
)
from monitor.calibration.file import RecordedGateResult, Verdict
from monitor.calibration.refusals import Check, TokenLists
from monitor.calibration.thresholds import RateLike, Threshold, parse_confidence
from monitor.errors import CalibrationError, InputError
from monitor.records.aggregates import sign_of
from monitor.records.tensors import margins_in

# The chance that a run fails although no set is shifted, shared out over sets and targets.
_FALSE_FAILURE = 0.01
_MIN_EXPECTED_ALARMS = 10
_INTERVAL_TAIL = 0.025
_BEST_FIRST = ("pass", "inconclusive", "fail")


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """One set at one target. A pass means no evidence of excess, so read `fpr_interval` too."""

    file: str
    """The set's name."""
    target_fpr: str
    negatives: int
    alarms: int
    fpr: float
    fpr_interval: tuple[float, float]
    """Clopper-Pearson, at 95%."""
    verdict: Verdict
    negatives_needed: int
    """The fewest with which the verdict can be a pass."""
    is_calibration_set: bool = False
    """Its own negatives cannot try a calibration, so they are inconclusive however many."""
    improbably_low: bool
    """So few alarms suggest that the probe has gone quiet on this set."""


@dataclass(frozen=True, kw_only=True)
class GateOutcome:
    calibration_id: str
    confidence: float | None
    results: tuple[GateResult, ...]
    """By set, then by target, in the order given."""

    @property
    def passed(self) -> bool:
        """Nothing failed, and every set passed at some target."""
        passing = {result.file for result in self.results if result.verdict == "pass"}
        return all(result.verdict != "fail" and result.file in passing for result in self.results)


def gate(
    calibration: Calibration,
    sets: Mapping[str, ArrayLike],
    target_fprs: Iterable[RateLike],
    confidence: RateLike | None = None,
    *,
    accept: Collection[Check] = (),
) -> GateOutcome:
    """Judge each named set of negatives, given as to `Calibration.fit`, at each target.

    Raises InputError for an empty set, a bad margin, a target that is out of reach, or a set that
    fails a check on negatives which `accept` does not name.
    """
    level = parse_confidence(confidence)
    thresholds = thresholds_of(calibration, target_fprs, level)
    if not sets:
        raise InputError("give the gate at least one set of negatives")
    cutoff = _FALSE_FAILURE / (len(sets) * len(thresholds))
    reduction, results = calibration._reduction, []
    for name, margins in sets.items():
        try:
            values = margins_in(margins, reduction, (tokens := TokenLists()).add).present
            check_given(values, np.empty(0), tokens, reduction, accept)
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        if not len(values):
            raise InputError(f"{name} has no negatives, so there is nothing to judge")
        is_own = is_calibration_set(calibration, values * sign_of(calibration.direction))
        results += [_judge(calibration, name, values, is_own, each, cutoff) for each in thresholds]
    return GateOutcome(
        calibration_id=calibration.calibration_id, confidence=level, results=tuple(results)
    )


def record_gate(
    path: Path, judged: Calibration, sets: Mapping[str, Floats], outcome: GateOutcome
) -> list[str]:
    """Store the outcome of these reduced sets in the file of `judged`. Raises InputError.

    Returns the sets that have a failure on record, from now or before.
    """
    for name, margins in sets.items():
        if _was_calibrated_on(judged, margins):
            raise InputError(
                f"{name} holds negatives that were calibrated on, so a pass on it shows nothing; "
                "record the gate on other negatives"
            )
    # Read again: saving what was loaded before a long read could undo another command's work.
    current = Calibration.load(path)
    identity = ("calibration_id", "_reduction", "model", "max_positive_rate")
    if any(getattr(current, name) != getattr(judged, name) for name in identity):
        raise CalibrationError(f"{path} was replaced meanwhile, so nothing was recorded; run again")
    recorded = with_record(current, outcome)
    recorded.save(path)
    return failed_sets(recorded._gate)


def with_record(calibration: Calibration, outcome: GateOutcome) -> Calibration:
    """The calibration with this outcome added to what it has on record.

    A result replaces an earlier one for the same set, target and confidence, unless that was a
    failure: a name says too little of a set for a later pass to prove that the fault is gone.
    """
    recorded = {(old.file, old.target_fpr, old.confidence): old for old in calibration._gate}
    for result in outcome.results:
        key = (result.file, result.target_fpr, outcome.confidence)
        if key not in recorded or recorded[key].verdict != "fail" or result.verdict == "fail":
            recorded[key] = RecordedGateResult(confidence=outcome.confidence, **vars(result))
    return replace(calibration, _gate=tuple(recorded.values()), _has_check=True)


def failed_sets(results: Iterable[GateResult | RecordedGateResult]) -> list[str]:
    return list(dict.fromkeys(each.file for each in results if each.verdict == "fail"))


def targets_with(outcome: GateOutcome, verdict: Verdict) -> list[str]:
    """The targets at which this is the worst verdict of any set."""
    worst: dict[str, Verdict] = {}
    for result in sorted(outcome.results, key=lambda each: _BEST_FIRST.index(each.verdict)):
        worst[result.target_fpr] = result.verdict
    return [target for target in worst if worst[target] == verdict]


def is_calibration_set(calibration: Calibration, margins: Floats) -> bool:
    return len(margins) == len(calibration.negatives) and np.array_equal(
        np.sort(margins * sign_of(calibration.direction)), calibration.negatives
    )


def _was_calibrated_on(calibration: Calibration, margins: Floats) -> bool:
    """Whether these are its own negatives, or mostly drawn from them."""
    both = np.r_[calibration.negatives, margins * sign_of(calibration.direction)]
    with np.errstate(over="ignore"):  # A copy may have been saved as float32.
        values, codes = np.unique(both.astype(np.float32), return_inverse=True)
    count = len(calibration.negatives)
    own, given = (np.bincount(part, minlength=len(values)) for part in np.split(codes, [count]))
    shared, new_share = np.minimum(own, given).sum(), np.count_nonzero(own == 1) / count
    if new_share > 0.9:  # The share of fresh margins that would match none (Good-Turing).
        return bool(shared > max(len(margins) / 2, MIN_NEGATIVES))
    # Rounded margins match by chance, but not all of so many.
    is_most = len(margins) >= count / 2 and len(margins) * new_share >= 10
    return bool(shared == len(margins) and (is_most or shared == count))


def _judge(
    calibration: Calibration,
    name: str,
    values: Floats,
    is_own: bool,
    threshold: Threshold,
    cutoff: float,
) -> GateResult:
    from scipy.stats import hypergeom  # Slow to import, and no daemon needs it.

    negatives, rank, size = calibration.negatives, threshold.rank, len(values)
    alarms = int(np.count_nonzero(alarms_at(calibration, threshold, values)))
    # The set has x or more above the j-th largest negative exactly when it holds x or more of the
    # top x + j − 1 of both together, which makes the tails hypergeometric.
    positives = math.ceil(len(negatives) * (calibration.max_positive_rate or 0))
    both = len(negatives) - min(positives, rank - 1) + size
    above = conformal.count_above(negatives, rank) - positives
    as_many = hypergeom.sf(alarms - 1, both, size, alarms + len(negatives) - rank)
    as_few = hypergeom.cdf(alarms, both, size, alarms + above) if above > 0 else 1.0
    needed = math.ceil(_MIN_EXPECTED_ALARMS / Fraction(threshold.target_fpr))
    otherwise: Verdict = "pass" if size >= needed and not is_own else "inconclusive"
    return GateResult(
        file=name,
        target_fpr=threshold.target_fpr,
        negatives=size,
        alarms=alarms,
        fpr=alarms / size,
        fpr_interval=rate_interval(alarms, size),
        verdict="fail" if as_many < cutoff else otherwise,
        is_calibration_set=is_own,
        negatives_needed=needed,
        improbably_low=bool(as_few < cutoff),
    )


def rate_interval(hits: int, size: int) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of a rate."""
    misses = size - hits
    lower = float(special.betaincinv(hits, misses + 1, _INTERVAL_TAIL)) if hits else 0.0
    upper = float(special.betainccinv(hits + 1, misses, _INTERVAL_TAIL)) if misses else 1.0
    return lower, upper
