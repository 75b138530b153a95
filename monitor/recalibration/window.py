"""A window of live traffic with its labels: which rows count, and when it is no fair sample.

Turns of one conversation are alike, so a window is thinned by the drift monitor's rule. It is known
whole, so it has one stride, and its first turns are no likelier than the rest. A row with no
conversation has the same chance as any turn. Otherwise the window's mix of traffic would change,
and the guarantee would be for another one.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from monitor.arrays import Flags, Floats, Ints
from monitor.audit.rates import Stratum, rates_of
from monitor.calibration import conformal
from monitor.calibration.calibration import CUT_SHORT, Calibration
from monitor.calibration.refusals import Negatives, Repeats, TokenLists, check_negatives
from monitor.calibration.thresholds import Threshold, format_rate
from monitor.drift.detection.dependence import LONGEST_STRIDE, MOST_STRIDES, Hashes, offsets_of
from monitor.errors import InputError
from monitor.records.aggregates import sign_of
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN, Truths

# A window is too short to outweigh a bot, so its longest few conversations do not set the stride.
_LONGEST_FEW, _LONGEST_SHARE = 3, 0.001
# Lengths have a heavy tail, which seldom goes this far.
_ENDLESS_STRIDES = 64
_MANY_ENDLESS_TURNS = 0.05
_POSITIVES_BY_CHANCE = 1e-4
_TOPS, _CROWDED_BY_CHANCE = np.array([0.001, 0.01, 0.1, 0.5]), 1e-5
_SUSPICIOUS_P_VALUE = 0.1


class Thinned(NamedTuple):
    admitted: Flags
    late_turns: int
    """Rows so far into their conversations that they had no chance."""
    is_endless: Flags
    """Those of them that are further in than people's conversations go."""


class Evidence(NamedTuple):
    """Each has an entry for each row."""

    truths: Truths
    """From every label, however it came."""
    has_own_label: Flags
    is_sampled: Flags
    """Labelled as part of a random sample of its stratum."""
    strata: Ints


@dataclass(frozen=True, kw_only=True)
class Window:
    """What is known of the rows, but for their margins, which each calibration reduces its way."""

    evidence: Evidence
    thinned: Thinned
    tokens: TokenLists
    repeats: Sequence[Repeats]
    models: Collection[str]
    has_only_alarms: bool
    is_stopped: Flags
    unanswered: int = 0
    """Rows of the random sample that came back with no label."""
    slices: Mapping[str, Callable[[Flags], Sequence[str | None]]]
    """For `segment` and `model`, the values of some rows."""
    origin_of: Callable[[int], str]


class Scoring(NamedTuple):
    """One calibration at work on a window."""

    calibration: Calibration
    thresholds: Sequence[Threshold]
    margins: Floats
    """Each row's, as this calibration reduces them."""

    @property
    def oriented(self) -> Floats:
        return sign_of(self.calibration.direction) * self.margins


def thin_window(conversations: Ints, hashes: Hashes) -> Thinned:
    """For each row, in the order of arrival: a number for its conversation, or 0 if it has none,
    and `hashes_of` that conversation's id, or else of the row's origin."""
    turns, lengths = _turns_and_lengths(conversations)
    outliers = min(max(_LONGEST_FEW, int(_LONGEST_SHARE * len(lengths))), len(lengths) - 1)
    usual = np.minimum(lengths, min(np.sort(lengths)[-1 - outliers], LONGEST_STRIDE))
    stride = round(np.square(usual).sum() / usual.sum())
    is_late = turns >= MOST_STRIDES * stride
    is_chosen = (turns + offsets_of(hashes)) % stride == 0
    endless = np.clip(_ENDLESS_STRIDES * stride, LONGEST_STRIDE, MOST_STRIDES * LONGEST_STRIDE)
    return Thinned(is_chosen & ~is_late, int(is_late.sum()), turns >= endless)


def refuse_a_biased_window(
    old: Scoring, window: Window, max_positive_rate: float, accept: Iterable[str]
) -> None:
    """Raises InputError if the guarantee of a calibration on it would be false."""
    admitted, _, is_endless = window.thinned
    if stopped := int((window.is_stopped & (window.evidence.truths != POSITIVE)).sum()):
        raise InputError(CUT_SHORT.format(stopped))
    check_negatives(_negatives(old, window), accept)
    # Equal margins are in order too, and have a refusal of their own.
    is_sorted = old.margins[0] != old.margins[-1] and (np.diff(old.oriented) <= 0).all()
    if is_sorted or window.has_only_alarms:
        how, option = ("are in order of margin", "--top") if is_sorted else ("all alarm", "--alarm")
        raise InputError(
            f"the claims {how}, as from `claims {option}`; give all the traffic of some period, "
            "or a random sample of it, in the order in which it came"
        )
    if is_endless.mean() > _MANY_ENDLESS_TURNS:
        example = window.origin_of(int(np.flatnonzero(is_endless)[-1]))
        raise InputError(
            f"{is_endless.sum():,} claims, such as {example}, are hundreds of turns into a "
            "conversation; leave out an id of a tenant or a bot with `--where conversation_id!=ID`"
        )
    size, confirmed = int(admitted.sum()), int((window.evidence.truths[admitted] == POSITIVE).sum())
    positives = max(confirmed, int(_least_prevalence(window.evidence) * size))
    # A window may hold more than the traffic's share by chance.
    if positives and special.bdtrc(positives - 1, size, max_positive_rate) < _POSITIVES_BY_CHANCE:
        raise InputError(
            f"the labels show that {format_rate(positives / size)} or more of this window is "
            f"positive, and the guarantee needs at most {format_rate(max_positive_rate)}; unless "
            "this is a wave of real positives, give a --max-positive-rate above the true share"
        )


def own_labels_follow_the_margin(scoring: Scoring, evidence: Evidence) -> bool:
    """Whether the labels that came with the margins seem to be those of reviewed alarms."""
    from scipy.stats import hypergeom  # Slow to import, and no daemon needs it.

    is_own, margins = evidence.has_own_label, scoring.oriented
    if is_own.all() or not is_own.any():
        return False
    is_negative = is_own & (evidence.truths == NEGATIVE)
    if not is_negative.any():
        # Positives should lie high. But with no quiet one, none may ever have been looked for.
        negatives = scoring.calibration.negatives
        p_values = conformal.p_values(negatives.searchsorted(margins[is_own]), len(negatives))
        return bool((p_values <= _SUSPICIOUS_P_VALUE).all())
    # Negatives picked blindly are no more suspicious than the unlabelled rows, positives and all.
    pool = margins[is_negative | ~is_own]
    cuts = np.quantile(pool, 1 - _TOPS)[:, None]
    at_the_top, in_all = ((each > cuts).sum(axis=1) for each in (margins[is_negative], pool))
    chances = hypergeom.sf(at_the_top - 1, len(pool), is_negative.sum(), in_all)
    return bool(chances.min() < _CROWDED_BY_CHANCE)


def rows_to_count(old: Scoring, evidence: Evidence) -> Flags:
    """Those whose labels may simply be counted."""
    if (evidence.truths != UNKNOWN).all():
        return np.ones(len(evidence.truths), bool)
    if own_labels_follow_the_margin(old, evidence):
        return np.zeros(len(evidence.truths), bool)
    return evidence.has_own_label


def _turns_and_lengths(conversations: Ints) -> tuple[Ints, Ints]:
    """How many rows of its conversation came before each row, and each conversation's rows."""
    order = conversations.argsort(kind="stable")
    ordered = conversations[order]
    starts = np.flatnonzero(np.append(True, (ordered[1:] != ordered[:-1]) | (ordered[1:] == 0)))
    lengths = np.diff(starts, append=len(order))
    turns = ordered  # Its memory is free by now.
    turns[order] = np.arange(len(order)) - starts.repeat(lengths)
    return turns, lengths


def _negatives(old: Scoring, window: Window) -> Negatives:
    admitted, is_positive = window.thinned.admitted, window.evidence.truths == POSITIVE
    # Positives that were reported because the probe missed them lie low under any probe.
    is_fair = window.evidence.is_sampled | rows_to_count(old, window.evidence)
    return Negatives(
        margins=old.margins[admitted & ~is_positive],
        positives=old.margins[admitted & is_positive & is_fair],
        direction=old.calibration.direction,
        aggregate=old.calibration.aggregate,
        tokens=window.tokens,
        repeats=window.repeats,
        models=window.models,
    )


def _least_prevalence(evidence: Evidence) -> float:
    """By the labels that are a random sample."""
    strata = [
        Stratum({}, size, evidence.truths[evidence.is_sampled & (evidence.strata == number)])
        for number, size in enumerate(np.bincount(evidence.strata).tolist())
    ]
    share = rates_of(strata).prevalence
    # The interval's end is too high for 1 sample in 40. Half as far again, it is for 1 in 1,000.
    return share.lower * math.sqrt(share.lower / (share.estimate or share.upper))
