"""What `recalibrate` restores and costs: the figures in docs/internals/figures.md.

Traffic is drawn from the sample's margins, with a little noise added so that none tie. Its true FPR
and recall at any threshold are therefore known exactly.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.drift.rate_alerts import has_rate_alert
from monitor import Calibration, CalibrationWarning, DriftMonitor, samples
from monitor.arrays import Flags, Floats
from monitor.calibration.calibration import threshold_of
from monitor.drift.detection.dependence import hashes_of
from monitor.files.selection import select
from monitor.recalibration.recalibrate import next_to_review, trimmed
from monitor.recalibration.window import thin_window
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN, Truths

TARGET, NEGATED_SHARE, NOISE = "0.01", 0.3, 0.01
Reviewer = Callable[[Floats, Flags, np.random.Generator], Truths]


@cache
def current() -> Calibration:
    return Calibration.fit(select(samples.CALIBRATION).margins)


@cache
def _pools() -> tuple[Floats, Floats, Floats]:
    """Plain negatives, negated ones and positives, each sorted."""
    live = select(samples.LIVE)
    pools = live.margins, select(samples.SHIFTED).margins, live.negatives.positives
    return np.sort(pools[0]), np.sort(pools[1]), np.sort(pools[2])


def true_rates(threshold: float) -> tuple[float, float]:
    """The FPR and the recall."""
    plain, negated, positive = (special.ndtr((it - threshold) / NOISE).mean() for it in _pools())
    return (1 - NEGATED_SHARE) * plain + NEGATED_SHARE * negated, positive


@dataclass(frozen=True)
class Traffic:
    prevalence: float = 0.02
    turns: Callable[[np.random.Generator, int], np.ndarray] | None = None
    """Draws conversations' lengths. All turns of one are of one kind, and correlate at 0.5."""

    def draw(self, size: int, random: np.random.Generator) -> tuple[Floats, Flags, np.ndarray]:
        """Margins, which of them are positive, and their conversations."""
        conversations, scores = np.arange(size), random.normal(size=size)
        if self.turns:
            conversations = conversations.repeat(self.turns(random, size))[:size]
            scores = (scores + random.normal(size=size)[conversations]) / np.sqrt(2)
        is_positive = (random.random(size) < self.prevalence)[conversations]
        is_negated = (random.random(size) < NEGATED_SHARE)[conversations]
        quantiles = special.ndtr(scores)
        plain, negated, positive = (it[(quantiles * len(it)).astype(int)] for it in _pools())
        margins = np.where(is_positive, positive, np.where(is_negated, negated, plain))
        return margins + random.normal(0, NOISE, size), is_positive, conversations


def _answers(is_positive: Flags, is_labelled: Flags) -> Truths:
    return np.where(is_labelled, np.where(is_positive, POSITIVE, NEGATIVE), UNKNOWN).astype(np.int8)


def sheets_for(
    margins: Floats, is_positive: Flags, target: str = TARGET, stops_in_time: bool = False
) -> list[np.ndarray]:
    """The rows that are labelled in each round, until the review is done."""
    is_labelled, sheets = np.zeros(len(margins), bool), []
    while True:
        review = next_to_review(
            current(), margins, _answers(is_positive, is_labelled), target, 0.05
        )
        if not len(review.rows):
            return sheets
        sheets.append(review.rows[: review.negatives_wanted if stops_in_time else None])
        is_labelled[sheets[-1]] = True


def from_the_top(margins: Floats, is_positive: Flags, _: np.random.Generator) -> Truths:
    """Goes down the sheets until there are enough negatives."""
    rows = np.concatenate(sheets_for(margins, is_positive, stops_in_time=True))
    return _answers(is_positive, np.isin(np.arange(len(margins)), rows))


def half_missing(margins: Floats, is_positive: Flags, random: np.random.Generator) -> Truths:
    is_asked = from_the_top(margins, is_positive, random) != UNKNOWN
    return _answers(is_positive, is_asked & (random.random(len(margins)) < 0.5))


def all_positives(margins: Floats, is_positive: Flags, _: np.random.Generator) -> Truths:
    """The labels that lower the threshold most."""
    return _answers(is_positive, is_positive)


def quiet_positives(margins: Floats, is_positive: Flags, _: np.random.Generator) -> Truths:
    """As users report the positives that were missed."""
    return _answers(is_positive, is_positive & ~current().alarms(margins, TARGET))


def nobody(margins: Floats, is_positive: Flags, _: np.random.Generator) -> Truths:
    return _answers(is_positive, np.zeros(len(margins), bool))


def runs_of_20(_: np.random.Generator, count: int) -> np.ndarray:
    return np.full(count, 20)


def lognormal(random: np.random.Generator, count: int) -> np.ndarray:
    return np.ceil(random.lognormal(1.3, 1.3, count)).astype(int)


class Setting(NamedTuple):
    reviewer: Reviewer = from_the_top
    traffic: Traffic = Traffic()
    size: int = 4000
    max_positive_rate: float = 0.05
    confidence: float | None = None

    def recalibrated(self, seed: int) -> tuple[Calibration, int]:
        """And the labels that it took."""
        random = np.random.default_rng(seed)
        margins, is_positive, conversations = self.traffic.draw(self.size, random)
        if self.traffic.turns:
            names = [f"{seed}-{each}" for each in conversations.tolist()]
            admitted = thin_window(conversations + 1, hashes_of(names)).admitted
            margins, is_positive = margins[admitted], is_positive[admitted]
        truths = self.reviewer(margins, is_positive, random)
        made = trimmed(current(), margins, truths, self.max_positive_rate)
        return made, int((truths != UNKNOWN).sum())


class Outcomes(NamedTuple):
    """Each has an entry for each window."""

    fprs: Floats
    recalls: Floats
    labels: Floats
    out_of_bounds: Floats


def outcomes(setting: Setting, windows: int) -> Outcomes:
    def outcome(seed: int) -> tuple[float, ...]:
        made, labels = setting.recalibrated(seed)
        threshold = threshold_of(made, TARGET, setting.confidence)
        fpr, recall = true_rates(threshold.margin)
        return fpr, recall, labels, not threshold.fpr_lower <= fpr <= threshold.fpr_upper

    return Outcomes(*np.array(list(map(outcome, range(windows)))).T)


def alerts(setting: Setting, seed: int, records: int) -> Iterator[str]:
    """Those that a new calibration raises on more of its traffic, with labels and without."""
    made, _ = setting.recalibrated(seed)
    margins, is_positive, _ = setting.traffic.draw(records, np.random.default_rng([seed, 1]))
    for name, labels in (("labelled", is_positive.astype(int)), ("unlabelled", None)):
        if DriftMonitor(made).update(margins, labels):
            yield f"drift, {name}"
        counted = np.ones(records, bool) if labels is None else ~is_positive
        with warnings.catch_warnings(action="ignore", category=CalibrationWarning):
            if has_rate_alert(made, margins, counted):
                yield f"rate, {name}"


SETTINGS = {
    "reviewed to the end": Setting(),
    "no labels": Setting(nobody),
    "half of the answers missing": Setting(half_missing),
    "missed positives volunteered": Setting(quiet_positives),
    "every positive volunteered": Setting(all_positives),
    "20,000 claims": Setting(size=20_000),
    "40,000 claims in runs of 20": Setting(traffic=Traffic(turns=runs_of_20), size=40_000),
    "40,000 claims, lognormal lengths": Setting(traffic=Traffic(turns=lognormal), size=40_000),
    "`--confidence 0.95`": Setting(confidence=0.95),
    "π = 5%, every positive volunteered": Setting(all_positives, Traffic(0.05)),
    "π = P = 20%, no labels": Setting(nobody, Traffic(0.2), max_positive_rate=0.2),
    "π = P = 20%": Setting(traffic=Traffic(0.2), max_positive_rate=0.2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=2000)
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--records", type=int, default=1_000_000)
    asked = parser.parse_args()
    fpr, recall = true_rates(threshold_of(current(), TARGET).margin)
    print(
        "| | Labels, median (most) | α/(1 − π) | Mean FPR | 5th to 95th | Out of bounds | Recall |"
    )
    print(f"|---|---|---|---|---|---|---|\n| the old one | | | {fpr:.1%} | | | {recall:.2f} |")
    for name, setting in SETTINGS.items():
        found = outcomes(setting, asked.windows)
        low, high = np.quantile(found.fprs, [0.05, 0.95])
        print(
            f"| {name} | {np.median(found.labels):.0f} ({found.labels.max():.0f}) "
            f"| {float(TARGET) / (1 - setting.traffic.prevalence):.3%} | {found.fprs.mean():.3%} "
            f"| {low:.2%} to {high:.2%} | {found.out_of_bounds.sum():.0f} "
            f"| {found.recalls.mean():.3f} |",
            flush=True,
        )
    for name in ("reviewed to the end", "no labels", "20,000 claims", "π = P = 20%"):
        raised = [set(alerts(SETTINGS[name], seed, asked.records)) for seed in range(asked.streams)]
        kinds = {kind: sum(kind in each for each in raised) for kind in set().union(*raised)}
        print(f"{name}: of {asked.streams} streams, these alerted: {kinds or 'none'}", flush=True)


if __name__ == "__main__":
    main()
