"""One stream of margins in; the starts and ends of its incidents out.

Each hypothesis of `bands` has a CUSUM: its evidence is summed, and floored at zero. While
the records are independent and inside the bands, a CUSUM that is looked at once a block reaches h
at most once in exp(h) blocks on average. An incident starts when any CUSUM reaches the limit that
this gives for one false alert in 10^9 records. Where records are alike, `dependence` multiplies
that limit.

A CUSUM falls far too slowly to say when drift is over. So during an incident all of them start
again from zero each time one reaches half the limit, which *renews* the incident, and it ends after
a stretch without renewal. The stretch, its *patience*, is a multiple of the longest that evidence
has taken to build up, so that faint drift is one long incident rather than many short ones.

A response that was stopped shows only a floor under its margin. Each cell therefore has a twin,
for "this one or any higher", with the lowest of those cells' weights. So such a record never gives
more evidence than the whole response would have, and the limit holds as it is.

Blocks are counted from the first record, and evidence is kept in whole numbers, whose sums are
exact. The verdict therefore does not depend on how the stream is cut into batches.
"""

import math
import sys
from dataclasses import dataclass
from functools import cache

import numpy as np

from monitor.arrays import Flags, Floats, Ints
from monitor.drift.detection.bands import ALARM_LEVEL, Bands, divergence, weights
from monitor.drift.detection.dependence import Cells, RecentRecords
from monitor.drift.settings import RunLength
from monitor.records.aggregates import Direction

BLOCK = 25
# The end of an incident is less urgent than its start, and costs more to look for.
_INCIDENT_BLOCK = 100
_RECORDS_PER_FALSE_ALERT = 1e9
_MIN_PATIENCE = 2000
_PATIENCE_PER_RUN_UP = 5
_UNITS_PER_NAT = 2**24
# Keeps the working arrays in the processor's cache, and BLAS on one thread.
_BLOCKS_AT_ONCE = 200


@dataclass(frozen=True, slots=True)
class Finding:
    """What an event says of the rate at one level."""

    direction: Direction
    level: float
    observed_rate: float
    band_lower: float
    band_upper: float


@dataclass(frozen=True, slots=True)
class Change:
    index: int
    """Of the triggering margin, among those just given."""
    starts: bool
    finding: Finding
    patience: int
    run_up: int
    """Of a start: the records from the onset to the triggering one, both included."""


class Detector:
    """Its state has a constant size. Margins are finite, with higher meaning more suspicious."""

    def __init__(self, bands: Bands, run_length: RunLength = 1) -> None:
        self._bands = bands
        exact = np.floor(weights(bands) * _UNITS_PER_NAT)
        self._weights = np.vstack([exact, np.minimum.accumulate(exact[::-1])[::-1]])
        self._cells, hypotheses = self._weights.shape
        self._limit = math.log(_RECORDS_PER_FALSE_ALERT / BLOCK * hypotheses) * _UNITS_PER_NAT
        self.recent = RecentRecords(bands, run_length)
        self._factors = self.recent.limit_factors()
        # The records of a block that is not yet full.
        self._pending: Cells = np.empty(0, np.uint8)
        self._pending_strides: Ints = np.empty(0, np.intp)
        self._evidence = np.zeros(hypotheses)
        # Records in each cell since each CUSUM last stood at zero.
        self._run_ups = np.zeros((hypotheses, self._cells))
        self._opening: Finding | None = None
        self._patience = 0
        self._since_renewal = np.zeros(self._cells)

    @property
    def is_past_limit(self) -> bool:
        """Whether the evidence as it stands would start an incident among independent records."""
        return self._opening is None and bool(self._evidence.max() >= self._limit)

    def resume(self, opening: Finding, patience: int) -> None:
        """Take over an incident that another detector started."""
        least = math.ceil(min(_MIN_PATIENCE * self._factors.run_length, sys.maxsize))
        self._opening, self._patience = opening, max(patience, least)
        self._start_again()

    def update(
        self, margins: Floats, strides: Ints | None = None, are_floors: Flags | None = None
    ) -> list[Change]:
        """`strides` are those at which the records were admitted, and 0 for one with no id."""
        # Where the first of `cells` stands among all records, and the first of these margins.
        first, first_given = self.recent.seen, self.recent.seen + len(self._pending)
        cells = self._cells_of(margins)
        if are_floors is not None:
            cells[are_floors] += self._cells // 2
        cells = np.concatenate([self._pending, cells])
        strides = np.zeros(len(margins), np.intp) if strides is None else strides
        strides = np.concatenate([self._pending_strides, strides])
        changes: list[Change] = []
        while True:
            opening, done = self._opening, self.recent.seen - first
            size = _INCIDENT_BLOCK if opening else BLOCK
            blocks = min((len(cells) - done) // size, _BLOCKS_AT_ONCE)
            if not blocks:
                self._pending = cells[done:].copy()
                self._pending_strides = strides[done:].copy()
                return changes
            counts = self._count(cells[done : done + blocks * size].reshape(blocks, size))
            blocks, is_due = self._await_renewals(counts) if opening else self._await_limit(counts)
            used = slice(done, done + blocks * size)
            self.recent.append(cells[used], strides[used])
            if is_due:
                self._factors = self.recent.limit_factors()
                index = self.recent.seen - first_given - 1
                if change := self._end(index, opening) if opening else self._start(index):
                    changes.append(change)

    def _cells_of(self, margins: Floats) -> Cells:
        # With so few thresholds, comparing with each is quicker than a binary search.
        is_above = margins > self._bands.thresholds[:, None]
        return np.asarray(is_above.view(np.uint8).sum(axis=0, dtype=np.uint8))

    def _count(self, blocks: Cells) -> Floats:
        """Records in each cell, a row for each block."""
        numbered = blocks + np.arange(len(blocks))[:, None] * self._cells
        counts = np.bincount(numbered.ravel(), minlength=len(blocks) * self._cells)
        return counts.reshape(-1, self._cells).astype(np.float64)

    def _await_limit(self, counts: Floats) -> tuple[int, bool]:
        """Advance until the evidence needs judging. Returns the blocks used, and if it does."""
        totals = counts.cumsum(axis=0)
        # A CUSUM is the plain running sum, less the lowest that this has been, counting zero.
        sums = totals @ self._weights + self._evidence
        evidence = sums - np.minimum(np.minimum.accumulate(sums), 0)
        due = self._first_due(evidence) if evidence.max() >= self._limit else None
        block = len(counts) - 1 if due is None else due
        at_zero = evidence[block::-1] == 0
        self._run_ups = totals[block] + np.where(
            at_zero.any(axis=0)[:, None], -totals[block - at_zero.argmax(axis=0)], self._run_ups
        )
        self._evidence = evidence[block].copy()
        return block + 1, due is not None

    def _first_due(self, evidence: Floats) -> int | None:
        """The first block to reach the limit times its factor, or times 1 once that has expired."""
        high = np.flatnonzero(evidence.max(axis=0) >= self._limit)
        multiples = evidence[:, high] / self._limit
        ends = BLOCK * np.arange(1, len(evidence) + 1)[:, None]
        before = self._run_ups[high].sum(axis=1)
        run_ups = ends - np.maximum.accumulate(np.where(multiples == 0, ends, -before))
        is_expired = self.recent.seen + ends >= self._factors.expires
        is_due = (multiples >= np.where(is_expired, 1, self._factors.at(run_ups))).any(axis=1)
        return int(is_due.argmax()) if is_due.any() else None

    def _start(self, index: int) -> Change | None:
        """Start an incident, if the evidence stands up to fresh factors."""
        factors = self._factors.at(self._run_ups.sum(axis=1))
        leader = int((self._evidence / factors).argmax())
        if self._evidence[leader] / self._limit < factors[leader] or self.recent.are_too_few():
            return None
        run_up = int(self._run_ups[leader].sum())
        finding, onset = self._opening_of(self._run_ups[leader]), self._since_onset(leader, run_up)
        self.resume(finding, _PATIENCE_PER_RUN_UP * run_up)
        return Change(index, True, finding, self._patience, onset)

    def _since_onset(self, hypothesis: int, run_up: int) -> int:
        """The run-up to the record: the stretch up to now that says most for the hypothesis."""
        cells = self.recent.last(run_up + BLOCK)
        if len(cells) < run_up:
            return run_up
        return int(self._weights[cells[::-1], hypothesis].cumsum().argmax()) + 1

    def _await_renewals(self, counts: Floats) -> tuple[int, bool]:
        """Advance until patience or the factors run out. Returns the blocks used, and if so."""
        evidence, renewal = self._evidence, self._limit / 2
        waited, renewed_at, is_due = int(self._since_renewal.sum()), 0, False
        valid_for = self._factors.expires - self.recent.seen
        factor_at = cache(lambda run_up: float(self._factors.at(run_up)))
        for used, step in enumerate(counts @ self._weights, start=1):
            evidence += step
            waited += _INCIDENT_BLOCK
            if evidence[evidence.argmax()] / renewal >= factor_at(waited):
                self._patience = max(self._patience, _PATIENCE_PER_RUN_UP * waited)
                evidence.fill(0)
                waited, renewed_at = 0, used
            else:
                np.maximum(evidence, 0.0, out=evidence)
            if is_due := waited >= self._patience or used * _INCIDENT_BLOCK >= valid_for:
                break
        if renewed_at:
            self._since_renewal.fill(0)
        self._since_renewal += counts[renewed_at:used].sum(axis=0)
        return used, is_due

    def _end(self, index: int, opening: Finding) -> Change | None:
        """End the incident, if its patience has run out."""
        quiet = int(self._since_renewal.sum())
        if quiet < self._patience:
            return None
        level = int(np.abs(self._bands.levels - opening.level).argmin())
        finding = self._finding(opening.direction, level, self._rates(self._since_renewal))
        self._opening = None
        self._start_again()
        # The ups and downs of an incident would pass for dependence, and delay the next one.
        self.recent.keep_only(quiet)
        self._factors = self.recent.limit_factors()
        return Change(index, False, finding, self._patience, 0)

    def _start_again(self) -> None:
        for state in (self._evidence, self._run_ups, self._since_renewal):
            state.fill(0)

    def _opening_of(self, run_up: Floats) -> Finding:
        """Name the level furthest outside its band. Evidence is only positive if there is one."""
        rates = self._rates(run_up)
        edges = np.clip(rates, self._bands.lower, self._bands.upper)
        surprise = divergence(rates, edges)
        # Levels can move opposite ways. Those where alarms are set speak first, if they have at
        # least one nat to say.
        in_the_tail = np.where(self._bands.levels <= ALARM_LEVEL, surprise, 0)
        level = int((in_the_tail if in_the_tail.max() * run_up.sum() >= 1 else surprise).argmax())
        return self._finding("high" if rates[level] > edges[level] else "low", level, rates)

    def _finding(self, direction: Direction, level: int, rates: Floats) -> Finding:
        columns = (self._bands.levels, rates, self._bands.lower, self._bands.upper)
        return Finding(direction, *(float(column[level]) for column in columns))

    def _rates(self, counts: Floats) -> Floats:
        """The share above each threshold, as near to its band as the floors allow."""
        exact, floors = counts.reshape(2, -1)
        least = counts.sum() - (exact + floors).cumsum()[:-1]
        most = counts.sum() - exact.cumsum()[:-1]
        return np.asarray(np.clip(self._bands.lower, least / counts.sum(), most / counts.sum()))
