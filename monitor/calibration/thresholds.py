"""Target rates, and the threshold that a set of negatives gives for one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from monitor.arrays import Floats
from monitor.calibration import conformal
from monitor.errors import InputError, UnreachableTargetError
from monitor.records.models import MAX_TARGETS

RateLike: TypeAlias = float | str | Decimal

USUAL_TARGETS = ("0.1", "0.01", "0.001", "0.0001")
FEW_ABOVE = 10
"""With fewer negatives above it, a threshold is warned of."""
_MAX_DECIMAL_PLACES = 24
_RATE = re.compile(r"\s*(\+?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,3})?)\s*(%?)\s*")


@dataclass(frozen=True, kw_only=True)
class Threshold:
    """A margin strictly beyond `margin` (in the producer's sign) is an alarm."""

    target_fpr: str
    confidence: float | None
    rank: int
    margin: float
    score: float
    calibration_fpr: float
    fpr_lower: float
    fpr_upper: float
    warnings: tuple[str, ...]


class SaturatedError(UnreachableTargetError):
    """The threshold lies where the margins were clipped, so more negatives would not help."""


def parse_target(value: RateLike) -> str:
    """Return `0.01`, `1e-2` or `1%` as a plain decimal with no exponent or trailing zero."""
    return _parse_rate(value, "target FPR", "0.01, 1e-2 or 1%")


def parse_targets(values: Iterable[RateLike]) -> tuple[str, ...]:
    """Parse each target, keeping the order and dropping repeats."""
    targets = tuple(dict.fromkeys(map(parse_target, values)))
    if not targets:
        raise InputError("give at least one target FPR, such as 0.01")
    if len(targets) > MAX_TARGETS:
        raise InputError(f"{len(targets)} targets given; a probe takes at most {MAX_TARGETS}")
    return targets


def parse_confidence(value: RateLike | None) -> float | None:
    """Return `0.95` or `95%` as a float, whose shortest decimal is the exact value we use."""
    if value is None:
        return None
    confidence = float(_parse_rate(value, "confidence", "0.95 or 95%"))
    if confidence == 1:
        raise InputError(f"confidence {value} is too close to 1; use at most 15 decimal places")
    return confidence


def parse_share(value: RateLike, name: str) -> float:
    """Return `0.05` or `5%` as a float. Unlike a target, it may be 0 or 1."""
    share = _decimal(value)
    if share is None or share > 1:
        raise InputError(f"{name} {str(value)[:40]!r} is not from 0 to 1; write it as 0.05 or 5%")
    return float(share)


def format_rate(value: float) -> str:
    """Three significant digits as a plain decimal, as targets are written."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def format_interval(lower: float, upper: float) -> str:
    return f"{format_rate(lower)} to {format_rate(upper)}"


def _decimal(value: RateLike) -> Decimal | None:
    # str() of a float is its shortest decimal, which is what the user typed.
    if (match := _RATE.fullmatch(str(value))) is None:
        return None
    _, digits, exponent = Decimal(match[1]).as_tuple()
    return Decimal((0, digits, int(exponent) - (2 if match[2] else 0)))


def _parse_rate(value: RateLike, name: str, examples: str) -> str:
    rate = _decimal(value)
    if rate is None or not 0 < rate < 1:
        raise InputError(
            f"{name} {str(value)[:40]!r} is not a rate above 0 and below 1; write it as {examples}"
        )
    text = format(rate, "f").rstrip("0")
    if len(text) - len("0.") > _MAX_DECIMAL_PLACES:
        raise InputError(f"{name} {value} has more than {_MAX_DECIMAL_PLACES} decimal places")
    return text


def find_threshold(
    negatives: Floats,
    scale: float,
    sign: float,
    target_fpr: RateLike,
    confidence: RateLike | None,
    positives: float | None,
) -> Threshold:
    """Raises UnreachableTargetError if there is none, or if nothing could lie beyond it."""
    target, level = parse_target(target_fpr), parse_confidence(confidence)
    count = len(negatives)
    rank = rank_for(count, target, level, positives)
    above = conformal.count_above(negatives, rank)
    if not above and (ties := _ties_at_a_ceiling(negatives, sign)):
        raise SaturatedError(
            f"target {target} is out of reach: the margins saturate at "
            f"{sign * negatives[-1] + 0.0:g} (ties there: {ties:,} of {count:,}), so nothing could "
            "alarm; calibrate on the probe's logits, with no clipping, or raise the target"
        )
    lower, upper = conformal.fpr_bounds(negatives, rank, positives=positives)
    return Threshold(
        target_fpr=target,
        confidence=level,
        rank=rank,
        margin=float(sign * negatives[rank - 1]) + 0.0,
        score=float(conformal.scores(negatives[rank - 1], scale)),
        calibration_fpr=above / count,
        fpr_lower=lower,
        fpr_upper=upper,
        warnings=_warnings(target, count, rank, above, _remedy(positives)),
    )


def rank_for(count: int, target: str, confidence: float | None, positives: float | None) -> int:
    """Raises UnreachableTargetError rather than clamp the rank, which would break the target."""
    level = None if confidence is None else Fraction(str(confidence))
    ranked = conformal.target_to_rank(Fraction(target), level, positives)
    if (rank := conformal.rank(count, ranked, level)) > count:
        needed = conformal.negatives_needed(ranked, level)
        asked = f"target {target}" + ("" if level is None else f" with confidence {confidence}")
        raise UnreachableTargetError(
            f"{asked} needs {needed:,} negatives and the calibration has {count:,}; "
            f"{_remedy(positives)} or raise the target",
            needed,
        )
    return rank


def warnings_of(thresholds: Iterable[Threshold]) -> list[str]:
    return [warning for threshold in thresholds for warning in threshold.warnings]


def _ties_at_a_ceiling(negatives: Floats, sign: float) -> int:
    """At a probability of 0 or 1, or where the negatives end at once and not in a tail; else 0."""
    *nearer, ties = np.unique(negatives, return_counts=True)[1][-3:].tolist()
    is_certainty = negatives[-1] == max(sign, 0) and negatives[0] >= negatives[-1] - 1
    is_pile = ties >= 4 * max(nearer) + 3
    is_end_of_a_scale = ties >= max(20, len(negatives) / 20, nearer[-1] / 2)
    return int(ties) if is_certainty or is_pile or is_end_of_a_scale else 0


def _remedy(positives: float | None) -> str:
    return "calibrate on more negatives" if positives is None else "recalibrate on more claims"


def _warnings(target: str, count: int, rank: int, above: int, remedy: str) -> tuple[str, ...]:
    found = []
    if above < count - rank and Fraction(above, count) < Fraction(target) / 2:
        found.append(
            f"target {target}: ties at the threshold leave the calibration FPR at "
            f"{above / count:.3g}, under half the target, which costs recall; "
            "emit margins at a higher precision"
        )
    if above < FEW_ABOVE:
        found.append(
            f"target {target}: fewer than {FEW_ABOVE} negatives lie above the threshold "
            f"({above}), so the true FPR may be far from the target; {remedy}"
        )
    return tuple(found)
