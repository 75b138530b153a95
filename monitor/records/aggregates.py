"""From what a producer sends to one number per record: direction and per-token reduction."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

Aggregate: TypeAlias = Literal["mean", "max", "last"]
Direction: TypeAlias = Literal["high", "low"]

NEEDS_AGGREGATE = (
    "a list of per-token margins needs a calibration made with an aggregate (mean, max or last)"
)


def sign_of(direction: Direction) -> float:
    """The factor that makes higher mean more suspicious."""
    return 1.0 if direction == "high" else -1.0


def reduce_tokens(
    tokens: Sequence[float], aggregate: Aggregate | None, direction: Direction
) -> float | None:
    """Reduce finite per-token margins, in the producer's sign. `max` is the most suspicious.

    A list of one is that number. Any other gives None without an aggregate.
    """
    if aggregate is None:
        return tokens[0] if len(tokens) == 1 else None
    if aggregate == "last":
        return tokens[-1]
    if aggregate == "max":
        return max(tokens) if direction == "high" else min(tokens)
    # The sum is correctly rounded, so the mean is the same on every machine.
    try:
        return math.fsum(tokens) / len(tokens)
    except OverflowError:
        shift = len(tokens).bit_length()
        shrunk = math.fsum(math.ldexp(token, -shift) for token in tokens) / len(tokens)
        return math.ldexp(shrunk, shift)
