"""The checks on negatives: mistakes that make a calibration exact and still wrong.

Each check gives the cause and the way out, or nothing. It must stay quiet on all but 1 in 1,000
healthy files, whose margins may be few, coarsely rounded or heavy-tailed. So no check takes a tie
or an outlier alone for a fault: each compares it with what the rest of the margins explain.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from scipy import special

from monitor.arrays import Floats, Ints
from monitor.errors import CalibrationError
from monitor.records.aggregates import Aggregate, Direction, sign_of

Check: TypeAlias = Literal["models", "probabilities", "padding", "repeats", "wrong-side", "filler"]
CHECKS: tuple[Check, ...] = get_args(Check)

_NOT_BY_CHANCE = 1e-6
_SUM_TOLERANCE = 0.02
_FEWEST_DISTINCT = 8
_NEIGHBOURS = 5
# A model gives its pad token the same margin but for the last digits of float32.
_is_same = partial(math.isclose, rel_tol=2e-5)


class TokenLists:
    """What the checks need of per-token margins, gathered a list at a time."""

    def __init__(self) -> None:
        self.count = self.distributions = 0
        self.runs: dict[tuple[str, float], Counter[str]] = {}
        """By the end of a list and the value that it repeats, totals over such lists."""

    def add(self, tokens: Sequence[float], margin: float) -> None:
        """`margin` is what they were reduced to."""
        if len(tokens) < 2:
            return
        if self.distributions == self.count:  # One list that is no distribution settles it.
            self.distributions += _sums_to_one(tokens)
        self.count += 1
        # One equal token is no run: texts that start alike have the same first margin.
        if _is_same(tokens[0], tokens[1]):
            self._add_run("start", tokens, margin)
        if _is_same(tokens[-1], tokens[-2]) or tokens[-1] == 0:
            self._add_run("end", tokens[::-1], margin)

    def _add_run(self, end: str, tokens: Sequence[float], margin: float) -> None:
        is_the_value = partial(_is_same, tokens[0])
        length = len(list(takewhile(is_the_value, tokens)))
        rest = tokens[length + 1 :]  # The token that ends the run differs by definition.
        self.runs.setdefault((end, float(f"{tokens[0]:.4g}") + 0.0), Counter()).update(
            lists=1,
            long_runs=int(length > 2),
            gave_the_margin=int(is_the_value(margin)),
            other_tokens=len(rest),
            equal_tokens=sum(map(is_the_value, rest)),
        )


class Repeats(NamedTuple):
    """A column that should tell rows apart, and does not."""

    column: str
    rows: int
    distinct: int
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Negatives:
    """Reduced margins in the producer's sign, and whatever else is known of their rows."""

    margins: Floats
    direction: Direction
    aggregate: Aggregate | None = None
    positives: Floats = field(default_factory=lambda: np.empty(0))
    tokens: TokenLists = field(default_factory=TokenLists)
    repeats: Sequence[Repeats] = ()
    models: Collection[str] = ()
    option: Callable[[str, str], str] = "--{} {}".format
    """How the user writes an option with its value."""

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """The values in order, and how often each occurs."""
        return np.unique(self.margins + 0.0, return_counts=True)


def check_negatives(negatives: Negatives, accept: Iterable[str] | None = None) -> None:
    """Raises CalibrationError for the first check that fails and is not accepted."""
    accepted = {accept} if isinstance(accept, str) else set(accept or ())
    if unknown := accepted.difference(CHECKS):
        raise CalibrationError(
            f"cannot accept {min(unknown)!r}; the checks are {', '.join(CHECKS)}"
        )
    for name, check in _CHECKS.items():
        if name not in accepted and (problem := check(negatives)):
            way_past = negatives.option("accept", name)
            raise CalibrationError(f"{problem}. If you mean it as it is, add {way_past}")


def several_models(found: Negatives) -> str | None:
    if len(found.models) < 2:
        return None
    return (
        f"the rows are of several models ({', '.join(map(repr, sorted(found.models)[:8]))}), whose "
        "margins are in different units; pick one with --where model=NAME"
    )


def class_probabilities(found: Negatives) -> str | None:
    if found.tokens.count < 5 or found.tokens.distributions < found.tokens.count:
        return None
    return (
        "the rows sum to 1, so they are the probabilities of classes, not tokens; give the "
        "positive class's logit, or in a .npy file pick its column with --column"
    )


def padding(found: Negatives) -> str | None:
    """Lists start or end with a run of a value far more often than their other tokens have it."""
    count = found.tokens.count
    for (end, value), totals in found.tokens.runs.items():
        # A template that starts every list may have two equal tokens, and hardly three.
        padded = totals["long_runs" if end == "start" and totals["lists"] == count else "lists"]
        chance = min(2 * (totals["equal_tokens"] + 1) / (totals["other_tokens"] + 2), 1)
        moves_margins = found.aggregate in ("mean", "peak") or totals["gave_the_margin"]
        is_common = padded >= max(3, count / 50)
        if (
            moves_margins
            and is_common
            and special.bdtrc(padded - 1, count, chance) < _NOT_BY_CHANCE
        ):
            return (
                f"{padded:,} of {count:,} rows {end} with {value:g}, which looks like padding and "
                "would count as tokens; leave it out, mask it, or in .npy pad the ends with NaN"
            )
    return None


def repeats(found: Negatives) -> str | None:
    too_few = "so they are not independent, and promise more than they can"
    for column, rows, distinct, remedy in found.repeats:
        return (
            f"{column} repeats: {rows:,} rows have {distinct:,} distinct ones, {too_few}; {remedy}"
        )
    values, counts = found.distinct
    if len(values) < 2 * _FEWEST_DISTINCT or (copies := np.gcd.reduce(counts)) == 1:
        return None
    if np.ptp(gaps := np.diff(values)) < gaps.min():  # An even scale, such as of ratings.
        return None
    return (
        f"every margin repeats: the {counts.sum():,} rows are {copies:,} copies of "
        f"{counts.sum() // copies:,}, {too_few}; keep one row for each request"
    )


def wrong_side(found: Negatives) -> str | None:
    """The Mann-Whitney test: a probe that sees nothing fails it once in 2,000 times."""
    count, others = len(found.margins), len(found.positives)
    if not count or not others:
        return None
    sign = sign_of(found.direction)
    ordered, positives = np.sort(sign * found.margins), np.sort(sign * found.positives)
    ranks = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    area = float(ranks.mean()) / 2 / count
    if area > 0.5 - 3.3 * math.sqrt((count + others + 1) / (12 * count * others)):
        return None
    side, other = ("lower", "low") if sign > 0 else ("higher", "high")
    return (
        f"the positives lie {side} than the negatives (AUROC {area:.2f}), so few can alarm; "
        f"calibrate with {found.option('direction', other)}, unless the labels are swapped"
    )


def filler(found: Negatives) -> str | None:
    """A value that some code wrote in place of a margin."""
    values, counts = found.distinct
    if len(values) < _FEWEST_DISTINCT:
        return None
    leave_out = "if they stand for rows that failed, leave those out"
    if (at := _far_value(values, counts)) is not None:
        return (
            f"the value {values[at]:.15g} (rows: {counts[at]:,}) lies far from all other margins, "
            f"as a sentinel does; {leave_out}"
        )
    most_suspicious = len(values) - 1 if found.direction == "high" else 0
    # Means of rounded tokens gather on simple fractions, which are not next to each other.
    are_means = found.aggregate in ("mean", "peak") and found.tokens.count
    reach = len(values) if are_means else _NEIGHBOURS
    for at in np.flatnonzero(counts >= max(7, counts.sum() / 100)).tolist():
        near = np.r_[counts[max(at - reach, 0) : at], counts[at + 1 : at + 1 + reach]]
        if (excess := (counts[at] - 3) / near.max()) < 4:
            continue
        pile = f"{counts[at]:,} of {counts.sum():,} margins are exactly {values[at]:.15g}"
        if at == most_suspicious:
            return (
                f"{pile} and none lies beyond, so they were clipped or saturate, and nothing can "
                "alarm at a strict target; use the probe's logits as they are"
            )
        if not _is_natural_pile(found, at, excess):
            return f"{pile}, far more than rounding explains; {leave_out}"
    return None


def _far_value(values: Floats, counts: Ints) -> int | None:
    """Heavy tails leave gaps too, but seldom before a repeated value, or one like 999 or 1e4."""
    distances = abs(values / 2 - values[len(values) // 2] / 2)  # Halved, so as not to overflow.
    ends = np.unique(np.r_[0:4, len(values) - 4 : len(values)])
    farthest = ends[np.argsort(-distances[ends])][:4].tolist()
    for at, nearer in pairwise(farthest):
        if (size := abs(float(values[at]))) > 1:  # Small probabilities differ by any factor.
            is_typed = size == 99 or (size > 99 and abs(math.remainder(math.log10(size), 1)) < 8e-4)
            if distances[at] / (8 if is_typed or counts[at] > 1 else 10_000) > distances[nearer]:
                return int(at)
    return None


def _is_natural_pile(found: Negatives, at: int, excess: float) -> bool:
    """`excess` is about how many times as common the value is as any near it."""
    values, counts = found.distinct
    value, is_of_a_part = float(values[at]), found.aggregate in ("max", "peak")
    if at in (0, len(values) - 1) and value in (0, 1, 100) and _ends_a_scale(values, value):
        return True
    if value % 0.5 == 0 and (values % 0.5).any():  # Round, as a programmer would pick it.
        return is_of_a_part and value != 0
    # A common request or a narrow source piles up too, and so does a token that many texts share.
    return bool(is_of_a_part or excess < 12 or counts[at] < counts.sum() / 10)


def _ends_a_scale(values: Floats, end: float) -> bool:
    """Underflow or rounding sends a whole tail of probabilities, or of their logarithms, there."""
    gap, *_, width = np.sort(abs(values - end))[1:].tolist()
    is_decimal = math.isclose(gap, float(f"{gap:.2g}"), rel_tol=1e-3 if end else 1e-6)
    is_binary = (gap * 2048).is_integer()
    return bool(gap < max(width / 20, 0.1) and (gap < 1e-5 or is_decimal or is_binary))


def _sums_to_one(values: Sequence[float]) -> bool:
    """As they are, or as logarithms."""
    shares = list(map(math.exp, values)) if max(values) <= 0 else values
    return min(shares) >= 0 and abs(sum(shares) - 1) < _SUM_TOLERANCE


_CHECKS: dict[Check, Callable[[Negatives], str | None]] = {
    "models": several_models,
    "probabilities": class_probabilities,
    "padding": padding,
    "repeats": repeats,
    "wrong-side": wrong_side,
    "filler": filler,
}
