"""From a response's per-token margins to one number, all at once or as the tokens come.

Both ways give the same bits, on any machine: a mean is the exact sum of its tokens, rounded once,
and divided by their number.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from monitor.arrays import quick_array

Aggregate: TypeAlias = Literal["mean", "max", "last", "peak"]
Direction: TypeAlias = Literal["high", "low"]
Span: TypeAlias = tuple[int, int]

DEFAULT_WINDOW, MAX_WINDOW = 16, 10_000
NEEDS_AGGREGATE = (
    "a list of per-token margins needs a calibration made with an aggregate "
    "(peak, mean, max or last)"
)
_MANY_TOKENS = 1000
# Every float is a whole multiple of 2^-1074, so in that unit Python's integers add them exactly.
_UNIT_BITS = 1074
_ONE = 1 << _UNIT_BITS


def sign_of(direction: Direction) -> float:
    """The factor that makes higher mean more suspicious."""
    return 1.0 if direction == "high" else -1.0


class Reduced(NamedTuple):
    margin: float
    tokens: int | None = None
    """Their number, if there were two or more."""
    span: Span | None = None
    """With `peak` or `max`, the earliest tokens that give the margin: the first, and the end."""


class Reduction(NamedTuple):
    """How a calibration reads a list. Margins are finite, and in the producer's sign."""

    aggregate: Aggregate | None = None
    direction: Direction = "high"
    window: int | None = None

    @property
    def width(self) -> int | None:
        """Once there are this many tokens, more can only make the margin more suspicious."""
        return 1 if self.aggregate == "max" else self.window

    def of(self, tokens: Sequence[float]) -> Reduced | None:
        """A list of one is that number. Any other gives None without an aggregate."""
        if (count := len(tokens)) == 1:
            return Reduced(tokens[0])
        if self.aggregate is None:
            return None
        if self.aggregate == "last":
            return Reduced(tokens[-1], count)
        if self.aggregate == "mean":
            return Reduced(_mean(tokens), count)
        if self.aggregate == "max" or not self.window or self.window == 1:
            values = quick_array(tokens)
            first = int(values.argmax() if self.direction == "high" else values.argmin())
            return Reduced(tokens[first], count, (first, first + 1))
        start, end = self._around_the_peak(tokens, self.window)
        if end - start <= self.window:
            return Reduced(_mean(tokens[start:end]), count, (start, end))
        running = RunningMargin(self, first=start)
        for token in tokens[start:end]:
            running.add(token)
        return running.reduced()._replace(tokens=count)

    def _around_the_peak(self, tokens: Sequence[float], window: int) -> Span:
        """The stretch outside which rounded sums rule it out. That is nearly always one window."""
        if (count := len(tokens)) <= window:
            return 0, count
        values = quick_array(tokens)
        if not 1e-290 < (largest := float(abs(values).max())) < 1e290:
            return 0, count
        totals = values.cumsum() if self.direction == "high" else -values.cumsum()
        sums = totals[window - 1 :].copy()
        sums[1:] -= totals[:-window]
        near = (sums >= sums.max() - largest * count**2 * 2.0**-48).nonzero()[0]
        return int(near[0]), int(near[-1]) + window


class RunningMargin:
    """Takes one token at a time, each in constant time and memory."""

    def __init__(self, reduction: Reduction, first: int = 0) -> None:
        """`first` is the position of the first token that it is given."""
        self._aggregate, self._width = reduction.aggregate, reduction.width
        self._sign = int(sign_of(reduction.direction))
        self.end, self._last, self._span = first, 0.0, (0, 0)
        self._recent: deque[int] = deque()
        self._total, self._best_total = 0, 0
        self.settled: float | None = None
        """The margin so far, once no later token can make it less suspicious."""

    def add(self, token: float) -> bool:
        """Gives whether `settled` has changed."""
        numerator, denominator = token.as_integer_ratio()
        exact = numerator << (_UNIT_BITS + 1 - denominator.bit_length())
        self.end, self._last, self._total = self.end + 1, token, self._total + exact
        if not (width := self._width):
            return False
        self._recent.append(exact)
        if len(self._recent) < width:
            return False
        total, sign = self._total, self._sign
        self._total -= self._recent.popleft()
        if self.settled is not None and sign * total <= sign * self._best_total:
            return False
        self._best_total, mean = total, token if width == 1 else _mean_of_exact(total, width)
        if mean == self.settled:  # It rounds to the same, so the earlier tokens stay the span.
            return False
        self.settled, self._span = mean, (self.end - width, self.end)
        return True

    def reduced(self) -> Reduced:
        """As if the tokens ended here. There must be one."""
        if (count := self.end) == 1:
            return Reduced(self._last)
        if self.settled is not None:
            return Reduced(self.settled, count, self._span)
        margin = self._last if self._aggregate == "last" else _mean_of_exact(self._total, count)
        return Reduced(margin, count, (0, count) if self._width else None)


def _mean(tokens: Sequence[float]) -> float:
    try:
        return (_exact_sum(tokens) + 0.0) / len(tokens)
    except OverflowError:
        running = RunningMargin(Reduction("mean"))
        for token in tokens:
            running.add(token)
        return running.reduced().margin


def _exact_sum(tokens: Sequence[float]) -> float:
    """What `math.fsum` gives, in half the time for a long list.

    Adding and subtracting a large power of two rounds each token to a grid so coarse that their
    sum is exact. What that leaves over is tiny, so the error in its sum hardly ever matters.
    """
    if (count := len(tokens)) >= _MANY_TOKENS:
        values = quick_array(tokens)
        if 1e-200 < (largest := float(np.abs(values).max())) < 1e200:
            large = 2.0 ** math.frexp(4 * count * largest)[1]
            rounded = values + large - large
            coarse, fine = float(rounded.sum()), float((values - rounded).sum())
            error = count**2 * large * 2.0**-104
            if coarse + (fine - error) == coarse + (fine + error):
                return coarse + fine
    return math.fsum(tokens)


def _mean_of_exact(total: int, count: int) -> float:
    try:
        return total / _ONE / count
    except OverflowError:
        shift = count.bit_length()
        return math.ldexp(total / (_ONE << shift) / count, shift)
