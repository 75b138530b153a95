"""Allowing for records that are alike, as the turns of one conversation are.

With ids, the traffic is *thinned*. A record's *turn* is the number of earlier records with its id.
The mean of 2 × turn + 1 is the length of the conversation that a typical record belongs to, and
that is the *stride*. One turn in each stride is *admitted*, from an offset that the id's hash
gives, for at most four strides. So first turns count no more than later ones, and a bot counts only
a few times. No margin is read, so thinning cannot hide a shift. All sums are whole numbers, and
decay at fixed counts of records, so the choice does not depend on how the stream is cut up.

Without ids, a detector multiplies its limit. A number as `run_length` is that factor itself, less
what thinning has allowed for. With `auto` it follows from the *inflation*: the variance of a sum of
consecutive records, over what it would be if they were independent. That grows with the length of
the sum: among many conversations at a time, a few records in a row are still nearly independent,
so blatant drift stays quick.

The inflation is a heuristic estimate, made at each *scale* (1, 2, 4, … records) from differences of
adjacent block sums, which a lasting shift touches only where it begins. The largest step is taken
out beforehand, and outlying differences are clipped, so that drift does not pass for dependence.
Only what is beyond chance counts, so independent records come out at 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import special

from monitor.arrays import Floats, Ints
from monitor.drift.detection.bands import Bands
from monitor.drift.ring import Ring
from monitor.drift.settings import RunLength

Hashes = NDArray[np.uint32]
Cells = NDArray[np.uint8]

# Thinning.
NO_ID = 0
LONGEST_STRIDE = 256  # Later turns do not lengthen it, or one bot would thin out everyone else.
MOST_STRIDES = 4
_TABLE_RECORDS = 100_000
_HALF_LIFE = 10_000
_FEWEST_TO_JUDGE_IDS = 2000
# A row of the table is an id's hash above its count. The last row lies beyond every hash.
_COUNT_BITS = 24
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_EMPTY_TABLE = np.array([np.iinfo(np.int64).max])

# The limit's factors.
_MEMORY = 65_536
_RECENT = 2048
_LONGEST_VALIDITY = 16_384
_LENGTHS: Floats = np.exp2(np.arange(4, 14))
_USUAL_RUN_UP = 256

# The first records cannot show whether they are alike: 200 of them, or 400 if neighbours are closer
# than in the calibration. They are taken for runs of equal ones, which must still be far out.
_FEWEST_TO_ESTIMATE = 200
_FEWEST_IF_CLOSE = 400
_CLOSE = 0.75
_ASSUMED_RUN = 25
_BLATANT_SIGMAS = 2.6

# The estimate.
_LARGEST_SCALE = 4096
_FEWEST_BLOCKS = 5
# Small scales look at recent records only, and so follow traffic whose concurrency changes.
_MOST_BLOCKS = 256
# The median of a squared normal difference is 0.45, so this is three standard deviations.
_MOST_MEDIANS = 20

# How often independent records may pass for dependent at one scale. Many conversations at a time
# take long to prove, but can only fake slow evidence, so that gets a weaker test.
_P_VALUE = 0.002
_SLOW_P_VALUE = 0.05
_SLOW_SCALE = 128
_SLOW_LENGTH = 1024
_P_VALUE_TO_WARN = 1e-9
_LEAST_TO_WARN = 1.5
# With fewer degrees of freedom, the start and end of an incident or two would be enough.
_FREEDOM_TO_WARN = 20

# A short history shows that there are runs well before it shows how long they are.
_SHORT_HISTORY = 2500
_RUN_SIGMAS = 2.3
_ASSUMED_INFLATION = 16


def hashes_of(conversation_ids: Sequence[str | None]) -> Hashes:
    """The same in every process. None and the empty string give NO_ID."""
    try:
        hashes = [crc32(name.encode()) if name else NO_ID for name in conversation_ids]
    except UnicodeEncodeError:
        hashes = [crc32((name or "").encode(errors="surrogatepass")) for name in conversation_ids]
    return np.fromiter(hashes, np.uint32, len(hashes))


def offsets_of(hashes: Hashes) -> Hashes:
    """A CRC's low bits follow the id's too closely to be an offset."""
    return (hashes * np.uint32(0x9E3779B1)) >> np.uint32(8)


class Thinner:
    """Thins one stream of records that have ids. It holds 800 kB at most, however long they are."""

    def __init__(self) -> None:
        self._seen = 0
        self._table = _EMPTY_TABLE.copy()
        # Sums that decay: the stride's numerator and denominator; records, and the late ones.
        self._lengths = self._measured = self._recent = self._capped = 0

    @property
    def capped_share(self) -> float:
        """Of recent records, those past the cap or the longest stride. 0 while there are few."""
        return self._capped / self._recent if self._recent >= _FEWEST_TO_JUDGE_IDS else 0.0

    def admit(self, hashes: Hashes) -> Ints:
        """For each record, the stride at which it is admitted, or 0 if it is not."""
        cuts = range(_HALF_LIFE - self._seen % _HALF_LIFE, len(hashes), _HALF_LIFE)
        return np.concatenate([self._admit(part) for part in np.split(hashes, cuts)])

    def _admit(self, hashes: Hashes) -> Ints:
        if not len(hashes):
            return np.empty(0, np.intp)
        if self._seen % _HALF_LIFE == 0:
            self._forget()
        turns = self._count_turns(hashes)
        is_measured = turns < LONGEST_STRIDE
        lengths = self._lengths + ((2 * turns + 1) * is_measured).cumsum()
        measured = self._measured + is_measured.cumsum()
        strides = np.rint(lengths / measured).astype(np.intp)
        is_capped = turns >= MOST_STRIDES * strides
        self._lengths, self._measured = int(lengths[-1]), int(measured[-1])
        self._capped += int(np.count_nonzero(is_capped | ~is_measured))
        self._recent += len(hashes)
        self._seen += len(hashes)
        return np.where(((turns + offsets_of(hashes)) % strides == 0) & ~is_capped, strides, 0)

    def _forget(self) -> None:
        if self._measured >= 2 * LONGEST_STRIDE:  # Halving less would round the stride away.
            self._lengths, self._measured = self._lengths // 2, self._measured // 2
        if self._seen % _TABLE_RECORDS == 0:
            self._table = _EMPTY_TABLE.copy()
            # No sooner, or the share would dip each time that all turns start again from 0.
            self._recent, self._capped = self._recent // 2, self._capped // 2

    def _count_turns(self, hashes: Hashes) -> Ints:
        """Each record's turn. The table of known ids is sorted, and takes these in."""
        places = np.arange(len(hashes))
        # A stable argsort, several times quicker than NumPy's.
        packed = np.sort(hashes.astype(np.int64) << _COUNT_BITS | places)
        order, ordered = packed & _COUNT_MASK, packed & ~_COUNT_MASK
        firsts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
        distinct, counts = ordered[firsts], np.diff(firsts, append=len(hashes))

        rows = self._table.searchsorted(distinct)
        found = self._table[rows]
        is_known = (found & ~_COUNT_MASK) == distinct
        self._table[rows[is_known]] += counts[is_known]
        if not is_known.all():
            self._table = np.concatenate([self._table, (distinct + counts)[~is_known]])
            self._table.sort(kind="stable")  # Merges the two sorted runs.
        turns = np.empty_like(places)
        turns[order] = places + ((found & _COUNT_MASK) * is_known - firsts).repeat(counts)
        return turns


@dataclass(frozen=True, eq=False)
class LimitFactors:
    """How many times the usual evidence a detector asks for."""

    factors: Floats
    """For run-ups of each of `_LENGTHS`."""
    run_length: float
    """How many times longer than usual it takes to see that drift is over."""
    expires: int
    """The count of records at which to look again."""

    def at(self, run_ups: Floats | Ints | float) -> Floats:
        return np.asarray(np.interp(run_ups, _LENGTHS, self.factors))


class RecentRecords:
    """A detector's last records, as cells. Its size is constant."""

    def __init__(self, bands: Bands, run_length: RunLength) -> None:
        self.seen = 0
        self._run_length = run_length
        self._scores = np.tile(_normal_scores(bands.levels), 2)  # Each cell has a twin.
        self._cells = Ring(np.zeros(_MEMORY, np.uint8))
        self._strides = Ring(np.zeros(_RECENT, np.uint16))
        self._last_without_id = 0
        self._dependence: float | None = None
        self._dependence_expires = 0

    def append(self, cells: Cells, strides: Ints) -> None:
        """`strides` are those at which the records were admitted, and 0 for one with no id."""
        self._cells.append(cells)
        self._strides.append(strides)
        self.seen += len(cells)
        if not strides.all():
            self._last_without_id = self.seen - int(strides[::-1].argmin())

    def keep_only(self, count: int) -> None:
        self._cells.keep_last(count)

    def last(self, count: int) -> Cells:
        """Up to that many, oldest first."""
        return self._cells.last(count)

    def limit_factors(self) -> LimitFactors:
        if self._run_length == "auto" and self._lack_ids:
            inflation = np.maximum.accumulate(self._estimate().inflation(_LENGTHS))
            # More than the inflation: the estimate errs low, most of all when it is just above 1,
            # and the sums of conversations have heavier tails than their variance suggests.
            factors = np.minimum(4 * inflation - 3, 2 * inflation + 3)
            run_length = float(np.interp(_USUAL_RUN_UP, _LENGTHS, inflation))
            return LimitFactors(factors, run_length, self._expiry)
        factor = 1 if self._run_length == "auto" else self._left_by_thinning(self._run_length)
        return LimitFactors(np.full(len(_LENGTHS), factor), factor, self._expiry)

    def are_too_few(self) -> bool:
        """Whether these are the first records, and one or two conversations could explain them."""
        if self._run_length != "auto" or self.seen >= _FEWEST_IF_CLOSE or not self._lack_ids:
            return False
        scores = self._scores[self.last(self.seen)]
        if self.seen >= _FEWEST_TO_ESTIMATE and np.square(np.diff(scores)).mean() / 2 > _CLOSE:
            return False
        sigmas = scores[::-1].cumsum() / np.sqrt(_ASSUMED_RUN * np.arange(1, len(scores) + 1))
        return bool(np.abs(sigmas).max() < _BLATANT_SIGMAS)

    def dependence(self) -> float | None:
        """How many records say as much as one independent one, if plainly more than one."""
        if self.seen >= self._dependence_expires:
            self._dependence = self._estimate().plain_inflation() if self._lack_ids else None
            self._dependence_expires = self._expiry
        return self._dependence

    @property
    def _lack_ids(self) -> bool:
        return self._last_without_id > max(self.seen - _RECENT, 0)

    @property
    def _expiry(self) -> int:
        return self.seen + min(len(self._cells) // 4 + 1, _LONGEST_VALIDITY)

    def _estimate(self) -> "Dependence":
        return Dependence.of(self._scores.take(self.last(_MEMORY)))

    def _left_by_thinning(self, run_length: float) -> float:
        strides = np.maximum(self._strides.buffer[: max(self.seen, 1)], 1)
        return run_length * float(np.maximum(1 / strides, 1 / run_length).mean())


@dataclass(frozen=True, eq=False)
class Dependence:
    """The arrays have one entry a scale."""

    scales: Floats
    ratios: Floats
    """The variance of differences at this scale, over what independent records would give."""
    contrasts: Floats
    """The same against neighbours' differences. Runs lower those, so this shows them sooner."""
    freedom: Floats
    has_unmeasured_runs: bool = False

    @classmethod
    def of(cls, scores: Floats) -> Self:
        if len(scores) < _FEWEST_BLOCKS:
            return cls(np.ones(1), np.ones(1), np.ones(1), np.ones(1))
        residuals = sums = _without_largest_step(scores)
        steps = np.diff(residuals)
        rows, scale = [], 1
        while len(sums) >= _FEWEST_BLOCKS and scale <= _LARGEST_SCALE:
            squares = np.square(np.diff(sums[-_MOST_BLOCKS:])) / (2 * scale)
            # Compared with the same records, as drift may have changed their spread.
            span = (len(squares) + 1) * scale
            variance, neighbours = _mean_square(residuals[-span:]), _mean_square(steps[-span:]) / 2
            median = np.partition(squares, len(squares) // 2)[len(squares) // 2]
            spread = np.minimum(squares, _MOST_MEDIANS * max(median, variance / 2)).mean()
            # Adjacent differences share a block, which costs a third of the degrees of freedom.
            rows.append((scale, spread / variance, spread / neighbours, 2 * len(squares) / 3))
            sums = sums[len(sums) % 2 :]
            sums, scale = sums[::2] + sums[1::2], scale * 2
        scales, ratios, contrasts, freedom = np.array(rows).T
        has_runs = len(scores) < _SHORT_HISTORY and _has_runs(residuals)
        return cls(scales, ratios, contrasts, freedom, has_runs)

    def inflation(self, lengths: Floats) -> Floats:
        """At each length, as far as chance does not explain it."""
        is_slow = (lengths[:, None] >= _SLOW_LENGTH) & (self.scales >= _SLOW_SCALE)
        chance = np.where(is_slow, self._chance(_SLOW_P_VALUE), self._chance(_P_VALUE))
        shown = np.minimum(self.contrasts / chance, self.ratios)
        least = np.minimum(self.scales, _ASSUMED_INFLATION) if self.has_unmeasured_runs else 1
        shown = np.maximum.accumulate(np.maximum(shown, least), axis=1)
        # A sum's variance is half that at its own scale, a quarter of that at the next, and so on.
        shares = np.diff(np.maximum(1 - lengths[:, None] / self.scales[1:], 0), prepend=0, append=1)
        return np.asarray(1 + ((shown - 1) * shares).sum(axis=1))

    def plain_inflation(self) -> float | None:
        """The inflation of long stretches, if it is plainly above 1."""
        # The χ² that stands in for these statistics has a slightly lighter tail than they do.
        is_plain = self.contrasts >= 1.1 * self._chance(_P_VALUE_TO_WARN)
        has_enough = self.freedom >= _FREEDOM_TO_WARN
        if not (is_plain & has_enough & (self.ratios >= _LEAST_TO_WARN)).any():
            return None
        # The largest of many noisy ratios is too large, so each is taken a little low.
        cautious = (self.ratios / self._chance(0.2))[has_enough]
        return max(float(cautious.max()), _LEAST_TO_WARN)

    def _chance(self, p_value: float) -> Floats:
        """The ratio at each scale that independent records pass with this probability."""
        return np.asarray(special.chdtri(self.freedom, p_value) / self.freedom)


def _has_runs(residuals: Floats) -> bool:
    """Von Neumann's test."""
    variance = _mean_square(residuals)
    correlation = 1 - _mean_square(np.diff(residuals)) / (2 * variance)
    return bool(residuals.std() > 1e-4) and correlation * math.sqrt(len(residuals)) > _RUN_SIGMAS


def _mean_square(values: Floats) -> float:
    """Never 0, so that a stuck probe divides nothing by it."""
    return max(float(np.einsum("i,i", values, values)) / len(values), 1e-9)


def _without_largest_step(scores: Floats) -> Floats:
    """The residuals from the two means, before and after one point, that fit best."""
    count = len(scores)
    residuals = scores - scores.mean()
    before = np.arange(1.0, count)
    sums = residuals.cumsum()[:-1]
    last = int((sums * sums / (before * before[::-1])).argmax())
    residuals[: last + 1] -= sums[last] / (last + 1)
    residuals[last + 1 :] += sums[last] / (count - last - 1)
    return np.asarray(residuals)


def _normal_scores(levels: Floats) -> Floats:
    """Each cell's mean if healthy margins were normal, scaled to a variance of 1."""
    densities = np.exp(-np.square(special.ndtri(levels)) / 2) / math.sqrt(2 * math.pi)
    shares = -np.diff(levels, prepend=1, append=0)
    means = -np.diff(densities, prepend=0, append=0) / shares
    return np.asarray(means / np.sqrt(shares @ np.square(means)))
