"""The numbers and sources of the report, apart from how they are shown."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Self

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.audit.rates import CountedRate, Rate
from monitor.audit.sheets.audit import Audit, CalibrationAudit
from monitor.calibration import conformal
from monitor.calibration.calibration import MAX_NEGATIVES, MIN_NEGATIVES, Calibration, alarms_at
from monitor.calibration.file import digest_of
from monitor.calibration.gate import GateOutcome, gate, is_calibration_set
from monitor.calibration.refusals import CHECKS, wrong_side
from monitor.calibration.thresholds import FEW_ABOVE, Threshold
from monitor.errors import InputError
from monitor.files.selection import CodedColumn, Selection
from monitor.files.source import STDIN, as_text
from monitor.records.aggregates import sign_of
from monitor.records.batch import NEGATIVE, POSITIVE, TRUTHS, UNKNOWN
from monitor.render.responses import AggregateRecalls, Responses, recalls_by_aggregate

_MOST_SEGMENTS_SHOWN = 40
_USUAL_CONFIDENCE = 0.95
_TIGHTER_TARGETS = 3


@dataclass(frozen=True)
class AtTarget:
    """The rates of some rows, beside what the calibration promised."""

    calibration: Calibration
    threshold: Threshold
    fpr: Rate
    recall: Rate

    @property
    def is_over(self) -> bool:
        """Whether the FPR is above the promise by more than luck or unanswered requests explain."""
        # A recalibrated file with no confidence promises a little more than the target.
        positives = 0 if self.threshold.confidence else self.calibration.max_positive_rate or 0
        return self.fpr.worst_lower > float(self.threshold.target_fpr) / (1 - positives)


@dataclass(frozen=True)
class Observed(AtTarget):
    """Only the rows labelled negative measure an FPR."""

    fpr: CountedRate
    recall: CountedRate
    unlabelled: CountedRate


@dataclass(frozen=True)
class Audited(AtTarget):
    precision: Rate

    @property
    def is_beyond_bounds(self) -> bool:
        """Whether the FPR is also more than the calibration's own luck explains."""
        return self.fpr.worst_lower > self.threshold.fpr_upper


@dataclass(frozen=True)
class FileFindings:
    name: str
    rows: Selection
    negatives: Floats
    """What the gate judges: every row not labelled positive."""
    positives: Floats
    """Oriented and sorted."""
    is_calibration_set: bool
    is_reversed: bool
    overall: Sequence[Observed]
    by_segment: Sequence[tuple[str, Sequence[Observed]]]
    """The largest segments first."""
    other_segments: int
    others: Sequence[Observed]
    """The segments that are not shown, together."""
    by_length: Sequence[tuple[str, Sequence[Observed]]]

    @property
    def segments_over(self) -> list[str]:
        return [name for name, cells in self.by_segment if any(cell.is_over for cell in cells)]


@dataclass(frozen=True)
class Need:
    """How many negatives a target takes, in all."""

    target_fpr: str
    at_least: int
    steady: int
    """With this many, and no ties, FEW_ABOVE lie above the threshold."""
    confident: int


@dataclass(frozen=True)
class Findings:
    calibration: Calibration
    thresholds: Sequence[Threshold]
    confidence: float | None
    files: Sequence[FileFindings]
    gate: GateOutcome | None
    needs: Sequence[Need]
    needs_confidence: float
    responses: Mapping[str, Responses]
    """Of the files that have per-token margins."""
    recalls: AggregateRecalls


@dataclass(frozen=True)
class AuditedFile:
    name: str
    audit: CalibrationAudit
    targets: Sequence[Audited]
    warnings: Sequence[str]

    @classmethod
    def of(
        cls,
        name: str,
        found: Audit,
        warnings: Sequence[str],
        calibration: Calibration,
        thresholds: Sequence[Threshold],
    ) -> Self:
        """Raises InputError unless it has claims of this calibration at one of the targets."""
        own = [
            each for each in found.calibrations if each.calibration_id == calibration.calibration_id
        ]
        if len(own) != 1:
            raise InputError(
                f"{name}: --labels needs this calibration's claims, under one probe_id; "
                "`audit` gives the rates of any others"
            )
        rates = {each.target_fpr: each for each in own[0].rates.targets}
        targets = [
            Audited(calibration, at, its.fpr, its.recall, its.precision)
            for at in thresholds
            if (its := rates.get(at.target_fpr))
        ]
        judged = f"the claims were judged only at {', '.join(rates)}"
        if not targets:
            raise InputError(f"{name}: {judged}; give --fpr one of those")
        if missing := [each.target_fpr for each in thresholds if each.target_fpr not in rates]:
            warnings = [*warnings, f"there is no audit at {', '.join(missing)}, as {judged}"]
        return cls(name, own[0], targets, warnings)


@dataclass(frozen=True)
class Sources:
    """Paths are as they were typed."""

    calibration: str | None = None
    labels: Sequence[str] = ()
    options: Sequence[str] = ()
    """Those that say how the files of margins were read."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file. A pipe has none, as it cannot be read twice."""

    @classmethod
    def of(
        cls, calibration: str, files: Sequence[str], labels: Sequence[str], options: Sequence[str]
    ) -> Self:
        stored = (it for it in (calibration, *files, *labels) if it != STDIN and Path(it).is_file())
        digests = {as_text(path): digest_of(Path(path)) for path in stored}
        return cls(as_text(calibration), [*map(as_text, dict.fromkeys(labels))], options, digests)


def find(
    calibration: Calibration,
    thresholds: Sequence[Threshold],
    files: Mapping[str, Selection],
    responses: Mapping[str, Responses] | None = None,
) -> Findings:
    confidence = thresholds[0].confidence
    targets = [threshold.target_fpr for threshold in thresholds]
    found = [_file(calibration, thresholds, name, rows) for name, rows in files.items()]
    sets = {
        each.name: each.negatives
        for each in found
        if len(each.negatives) and not each.is_calibration_set
    }
    level = confidence or _USUAL_CONFIDENCE
    responses = {name: each for name, each in (responses or {}).items() if each.examples}
    own = [each.name for each in found if each.is_calibration_set and each.name in responses]
    return Findings(
        calibration=calibration,
        thresholds=thresholds,
        confidence=confidence,
        files=found,
        gate=gate(calibration, sets, targets, confidence, accept=CHECKS) if sets else None,
        needs=[
            _need(target, level, calibration.max_positive_rate)
            for target in _tighter(targets, len(calibration.negatives))
        ],
        needs_confidence=level,
        responses=responses,
        recalls=recalls_by_aggregate(responses, own[:1]),
    )


def short_names(paths: Iterable[str], longest: int) -> dict[str, str]:
    """For each path, as little of its end as tells it from the others. No two are the same."""
    parts = {path: path.split("/") for path in paths}
    names = {}
    for path, own in parts.items():
        others = [each for other, each in parts.items() if other != path]
        depth = 1
        while any(each[-depth:] == own[-depth:] for each in others):
            depth += 1
        end = own[-depth:]
        name = "/".join([end[0], "…", end[-1]] if len(end) > 2 else end)
        names[path] = "stdin" if path == STDIN else _without_its_middle(name, longest)
    counts = Counter(names.values())
    return {
        path: f"{name} ({number})" if counts[name] > 1 else name
        for number, (path, name) in enumerate(names.items(), 1)
    }


def _file(
    calibration: Calibration, thresholds: Sequence[Threshold], name: str, rows: Selection
) -> FileFindings:
    oriented = rows.margins * sign_of(calibration.direction)
    alarms = [alarms_at(calibration, each, oriented) for each in thresholds]

    def observer(column: CodedColumn | None) -> Callable[[Sequence[str]], list[Observed]]:
        """It gives the rates of the rows that have any of some values."""
        names = column.names if column else {"": 0}
        cells = (np.array(column.codes, np.intp) if column else 0) * len(TRUTHS) + rows.truths
        sizes, *hits = (
            np.bincount(chosen, minlength=len(names) * len(TRUTHS)).reshape(len(names), -1)
            for chosen in (cells, *(cells[each] for each in alarms))
        )

        def rate(counts: Ints, values: Sequence[str], truth: int) -> CountedRate:
            at = [names[value] for value in values], truth
            return CountedRate.of(int(counts[at].sum()), int(sizes[at].sum()))

        return lambda values: [
            Observed(
                calibration, each, *(rate(its, values, it) for it in (NEGATIVE, POSITIVE, UNKNOWN))
            )
            for each, its in zip(thresholds, hits, strict=True)
        ]

    of_segments, of_lengths = observer(rows.segments), observer(rows.lengths)
    totals = rows.segments.counts() if rows.segments else {}
    order = sorted(totals, key=lambda value: (-totals[value], value))
    shown, rest = order[:_MOST_SEGMENTS_SHOWN], order[_MOST_SEGMENTS_SHOWN:]
    # Shorter ranges have shorter names, or else earlier ones.
    ranges = sorted(
        rows.lengths.counts() if rows.lengths else (),
        key=lambda it: (not it[:1].isdigit(), len(it), it),
    )
    negatives = rows.negatives.margins
    return FileFindings(
        name=name,
        rows=rows,
        negatives=negatives,
        positives=np.sort(oriented[rows.truths == POSITIVE]),
        is_calibration_set=is_calibration_set(calibration, negatives),
        is_reversed=wrong_side(rows.negatives) is not None,
        overall=of_segments(order or [""]),
        by_segment=[(value, of_segments([value])) for value in shown],
        other_segments=len(rest),
        others=of_segments(rest),
        by_length=[(value, of_lengths([value])) for value in ranges],
    )


def _tighter(targets: Sequence[str], count: int) -> list[str]:
    """The tightest target, then powers of ten below it until one is out of reach."""
    found = [min(targets, key=Fraction)]
    for places in range(1, len(str(MAX_NEGATIVES))):
        is_enough = len(found) >= _TIGHTER_TARGETS and 10 ** (places - 1) - 1 > count
        if Fraction(1, 10**places) < Fraction(found[0]) and not is_enough:
            found.append(f"0.{1:0{places}}")
    return found


def _need(target: str, confidence: float, positives: float | None) -> Need:
    rate, level = Fraction(target), Fraction(str(confidence))
    with_confidence = conformal.target_to_rank(rate, level, positives)
    return Need(
        target_fpr=target,
        at_least=max(MIN_NEGATIVES, conformal.negatives_needed(rate)),
        # N − k is ⌊(N+1)α⌋ − 1.
        steady=max(MIN_NEGATIVES, math.ceil((FEW_ABOVE + 1) / rate) - 1),
        confident=max(MIN_NEGATIVES, conformal.negatives_needed(with_confidence, level)),
    )


def _without_its_middle(name: str, longest: int) -> str:
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"
