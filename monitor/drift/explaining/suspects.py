"""Which slice, if any, explains why records differ from the healthy ones before them.

A record has two *scores*: how far its margin lies from the calibration's median in the direction
of the drift, and how far in the other. Between them they show a shift, a change of spread, and
outliers. They are made from ranks, so no wild margin decides anything.

In each field, the slice that holds most of the rise in the first score is tested, if that is at
least half. The test is the log-likelihood ratio of two accounts of the mean scores: that the slice
has changed and the rest has not, or that both have changed alike. Slices differ in healthy traffic
too, so each is compared with its own past. The records by which a slice has grown have no past of
their own, and are compared with all the traffic's: so a new or a grown slice is a changed one.

Growth is also evidence, and the only evidence where a slice has become all of the traffic. But
mixes change all the time, so it never outweighs clear signs that the rest has drifted.

Length is a matter of degree: a wordier model lengthens the responses of every range. So where no
slice explains the change, length is tried as a number.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from monitor.arrays import Flags, Floats, Ints
from monitor.calibration.calibration import Calibration
from monitor.drift.detection.bands import ALARM_LEVEL, Bands, divergence
from monitor.drift.slices import LENGTH, NO_VALUE, STOPPED, Column, range_of_lengths
from monitor.records.aggregates import Direction, sign_of
from monitor.records.models import Suspect

# Of either score, among the calibration's negatives.
_MEAN = 1 / math.sqrt(2 * math.pi)
_VARIANCE = 1 / 2 - _MEAN**2

_FEWEST_BEFORE = 200
_FEWEST_FOR_A_MIX = 30
_LEAST_SHARE = 0.5
# A slice with a part f of the records needs log(1/f) more, as there can be 1/f such slices.
_NATS_NEEDED = 3.5
# Less than this does not decide between two slices, nor against one that has grown.
_CLEAR_NATS = 3.0
# What it is worth, in records of its own, that a slice is likely to be like the whole.
_PRIOR_RECORDS = 10
_LEAST_GROWTH = 1.5
# With more of its healthy records under new values than this, a field's values come and go.
_RARELY_NEW = 0.02
_LENGTH_NATS = 7.0
# Under a half, since an incident starts on records that happen to be worse than the rest.
_LEAST_LENGTH_SHARE = 0.35
# The test takes over 200 bytes a record, and a window to recalibrate on may have millions.
_MOST_TESTED = 500_000


class _Tested(NamedTuple):
    suspect: Suspect
    evidence: float
    """In nats."""
    is_proven: bool
    records: int
    """In the slice, before the onset and since."""


class Blamed(NamedTuple):
    value: str
    rows: int
    level: float
    alarm_rate: float
    others_alarm_rate: float


def scores_of(margins: Floats, calibration: Calibration, direction: Direction) -> Floats:
    """A row for each score. Margins are oriented. Both are 0 on average if healthy."""
    negatives = calibration.negatives
    ranks = (negatives.searchsorted(margins) + negatives.searchsorted(margins, "right") + 1) / 2
    sigmas = sign_of(direction) * special.ndtri(ranks / (len(negatives) + 1))
    return np.asarray(np.maximum([sigmas, -sigmas], 0) - _MEAN)


def find_suspect(
    scores: Floats, slices: Mapping[str, Column], lengths: Floats, onset: int
) -> Suspect | None:
    """The slice that explains how the records from `onset` on differ from those before.

    Where those are few, or half as bad themselves, the drift may be older than any of them, as
    after a restart. Then there is no past, and a slice must lie far from the rest. Long responses
    always do, so length is not tried then. `lengths` is NaN for a response that is not whole.

    A few records do show the mix, so they are past enough for a slice that has grown.
    """
    fields = {field: column for field, column in slices.items() if field != LENGTH}
    if onset >= _FEWEST_BEFORE:
        suspect = _likeliest(scores, slices, onset) or _by_length(scores, lengths, onset)
        if suspect or abs(scores[0, :onset].mean()) < abs(scores[0, onset:].mean()) / 2:
            return suspect
    else:
        suspect = _likeliest(scores, fields, onset)
        if suspect and has_grown(fields[suspect.field].has(suspect.value), onset):
            return suspect
    since = {field: Column(names, codes[onset:]) for field, (names, codes) in fields.items()}
    return _likeliest(scores[:, onset:], since, 0)


def has_grown(is_inside: Flags, onset: int) -> bool:
    before, since = np.split(is_inside, [onset])
    return onset >= _FEWEST_FOR_A_MIX and bool(since.mean() > _LEAST_GROWTH * before.mean())


def with_traffic(suspect: Suspect, is_inside: Flags, onset: int) -> Suspect:
    """With its share of the records before the onset and since, if there is a past."""
    if onset < _FEWEST_FOR_A_MIX:
        return suspect
    before, after = (round(float(part.mean()), 3) for part in np.split(is_inside, [onset]))
    return suspect.model_copy(update={"traffic_before": before, "traffic_after": after})


def blame(
    calibration: Calibration,
    margins: Floats,
    values: Sequence[str | None],
    max_positive_rate: float,
) -> Blamed | None:
    """The value whose own calibration would do, in place of a new one for all the traffic.

    That is a suspect which alarms too often, while the rest does not. `margins` are oriented and
    independent, and each has a value of one field.
    """
    column = Column.of_names([value or NO_VALUE for value in values])
    random, tested = np.random.default_rng(0), np.arange(len(margins))
    if len(tested) > _MOST_TESTED:
        tested = np.sort(random.choice(tested, _MOST_TESTED, replace=False))
    # What matters is how a value differs from the calibration, so that is every value's past.
    past = random.choice(calibration.negatives, len(tested))
    scores = scores_of(np.concatenate([past, margins[tested]]), calibration, "high")
    twice = Column(column.names, np.tile(column.codes[tested], 2))
    suspect = _likeliest(scores, {"": twice}, len(past))
    if suspect is None or suspect.value == NO_VALUE:
        return None
    bands = Bands.around(calibration).with_positives(max_positive_rate)
    is_used = bands.levels <= ALARM_LEVEL
    levels, healthy = bands.levels[is_used], bands.upper[is_used]
    alarms, is_inside = margins[:, None] > bands.thresholds[is_used], column.has(suspect.value)
    own, others = alarms[is_inside].mean(axis=0), alarms[~is_inside].mean(axis=0)
    if (others > healthy).any() or (own <= healthy).all():
        return None
    at = int((divergence(own, healthy) * (own > healthy)).argmax())
    rates = (float(each[at]) for each in (levels, own, others))
    return Blamed(suspect.value, int(is_inside.sum()), *rates)


def _likeliest(scores: Floats, slices: Mapping[str, Column], onset: int) -> Suspect | None:
    """Fields may tell one story, as a tenant and its language do.

    If the evidence does not decide between them, the narrower slice wins, and then the first field.
    """
    tested = [each for name in slices if (each := _test(scores, name, slices[name], onset))]
    if not any(each.is_proven for each in tested):
        return None
    most = max(each.evidence for each in tested)
    rivals = [each for each in tested if each.evidence > most - _CLEAR_NATS]
    return min(rivals, key=lambda each: each.records).suspect


def _test(scores: Floats, field: str, column: Column, onset: int) -> _Tested | None:
    """The field's likeliest slice, if it holds enough of the rise."""
    codes, values = column.codes, len(column.names)
    if field == LENGTH:  # Alarms make responses short, and that explains nothing.
        is_whole = np.isin(column.names, [STOPPED, NO_VALUE], invert=True)[codes]
        scores, codes, onset = scores[:, is_whole], codes[is_whole], int(is_whole[:onset].sum())
    if not len(since := codes[onset:]):
        return None
    before = codes[:onset]
    scores = scores - scores[:, :onset].sum(axis=1, keepdims=True) / (onset + _PRIOR_RECORDS)
    had, has = (np.bincount(each, minlength=values) for each in (before, since))
    past_sums = np.array([np.bincount(before, score[:onset], values) for score in scores])
    # A value that has grown is given as many more past records, all of them like the whole.
    past = np.maximum(had, has * onset / len(since)) + _PRIOR_RECORDS
    rises = scores[:, onset:] - (past_sums / past)[:, since]
    total = rises[0].sum()
    shares = np.bincount(since, rises[0], values) / (total or math.inf)
    if shares[value := int(shares.argmax())] < _LEAST_SHARE:
        return None

    is_inside, part = since == value, has[value] / len(since)
    is_rest = ~is_inside & (_has_a_past(before, since) | (had[value] > 0))
    evidence = 0.0
    if is_rest.any():
        # Only a value's own change speaks for the rest, and not a change of the mix within it.
        changes = scores[:, onset:] - (past_sums / (had + _PRIOR_RECORDS))[:, since]
        variance = np.maximum(scores[:, onset:].var(axis=1), _VARIANCE)
        inside, rest = rises[:, is_inside].mean(axis=1), changes[:, is_rest].mean(axis=1)
        noise = variance / has[value] + _VARIANCE / past[value]
        rest_noise = variance / is_rest.sum() + _VARIANCE / (onset - had[value] + _PRIOR_RECORDS)
        evidence = ((inside - rest) ** 2 / (noise + rest_noise) - rest**2 / rest_noise).sum() / 2
        # A stray record, such as one from just before the onset, must not decide alone.
        evidence = max(evidence, -_CLEAR_NATS / 2 * is_rest.sum())

    needed = _NATS_NEEDED - math.log(part)
    growth = _growth((had[value] + 1) / (onset + 1), part) * len(since) / _run_length(before)
    evidence += min(growth, needed + _CLEAR_NATS)
    share = round(min(float(shares[value]), 1), 3)
    suspect = Suspect(field=field, value=column.names[value], share=share)
    return _Tested(suspect, evidence, evidence >= needed, had[value] + has[value])


def _by_length(scores: Floats, lengths: Floats, onset: int) -> Suspect | None:
    """Length, if it has plainly changed, and by enough to account for the change in the scores."""
    is_whole = lengths > 0
    scores, lengths, onset = scores[:, is_whole], lengths[is_whole], int(is_whole[:onset].sum())
    if onset < _FEWEST_BEFORE or onset == len(lengths):
        return None
    table = np.vstack([np.log(lengths), scores])
    before, since = np.split(table, [onset], axis=1)
    change = since.mean(axis=1) - before.mean(axis=1)
    within = np.hstack([part - part.mean(axis=1, keepdims=True) for part in (before, since)])
    spread, rise = max(float(within[0].var()), 1e-9), change[1:]
    run_length = _run_length((before[0] > before[0].mean()).astype(np.intp))
    if change[0] ** 2 / 2 < _LENGTH_NATS * spread * run_length * (1 / onset + 1 / len(since[0])):
        return None
    # The part of the rise that the scores' usual slope on length predicts, and its error.
    along = rise @ within[1:] / (rise @ rise or math.inf) * change[0]
    share, error = (along * within[0]).mean() / spread, along.std() / math.sqrt(spread * len(along))
    if share + 2 * error < _LEAST_LENGTH_SHARE:
        return None
    ranges = Column.of_names([range_of_lengths(int(each), False) for each in lengths])
    rises = scores[0, onset:] - before[1].mean()
    value = np.bincount(ranges.codes[onset:], rises * np.sign(rise[0]) + 1e-9).argmax()
    share = 1.0 if error > 1 else round(float(np.clip(share, 0, 1)), 3)
    return Suspect(field=LENGTH, value=ranges.names[value], share=share)


def _growth(part_before: float, part_since: float) -> float:
    """The evidence, in nats a record, that a slice's part of the traffic has plainly grown."""
    usual = _LEAST_GROWTH * part_before
    return float(divergence(part_since, usual)) if part_since > usual else 0.0


def _has_a_past(before: Ints, since: Ints) -> Flags:
    """New traffic often brings several values, and then the others say nothing of the old traffic.

    In a field whose values come and go, a new one is the old traffic.
    """
    earlier, later = np.array_split(before, 2)
    is_steady = np.isin(later, earlier, invert=True).sum() < _RARELY_NEW * len(later)
    return np.isin(since, before) | (not is_steady)


def _run_length(codes: Ints) -> float:
    """How many consecutive records say as much of a field's values as one independent record."""
    changes_expected = len(codes) - np.square(np.bincount(codes)).sum() / max(len(codes), 1)
    changes = np.count_nonzero(np.diff(codes))
    return max(float(2 * changes_expected / (changes + 1) - 1), 1.0)
