"""Tables for a terminal, and the cells and phrases that the report shares with them.

No estimate is shown without its interval.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from monitor.audit.rates import Rate
from monitor.audit.sheets.audit import CalibrationAudit, LabelCounts
from monitor.calibration.calibration import Calibration
from monitor.calibration.gate import GateOutcome, GateResult, rate_interval
from monitor.calibration.per_conversation import TooFewConversationsError
from monitor.calibration.thresholds import SaturatedError, Threshold, format_interval, format_rate
from monitor.drift.claim_batch import SliceRow
from monitor.errors import UnreachableTargetError, visible
from monitor.recalibration.compare import Comparison, Side

_MOST_SLICES = 10
_GATE_HEADINGS = ("set", "target FPR", "negatives", "alarms", "FPR", "95% interval", "verdict")
_THRESHOLD_HEADINGS = ("rank", "margin", "score", "calibration FPR", "true FPR within")
_SIDE_HEADINGS = ("", "margin", "alarm rate", "FPR (95% interval)", "recall (95% interval)")


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        is_text = position == 0 or heading == "verdict"
        table.add_column(heading, justify="left" if is_text else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(visible, row))
    return table


def print_table(table: Table, file: TextIO | None = None) -> None:
    """By default to stdout. At its natural width: a narrow terminal must never cut digits off."""
    file = file or sys.stdout
    console = Console(file=file, width=1000, highlight=False, markup=False, emoji=False)
    # Rich only draws it: if it wrote too, it would answer a closed pipe with exit code 1.
    print("".join(each.text for each in console.render(table)), end="", file=file, flush=True)


def print_heading(calibration: Calibration, confidence: float | None) -> None:
    is_live = calibration.max_positive_rate is not None
    facts = {
        "probe": calibration.probe_id,
        "calibration_id": calibration.calibration_id,
        "model": calibration.model,
        stored_margins(calibration): what_is_stored(calibration),
        "guarantee": live_guarantee(calibration, confidence) if is_live else None,
        "alarm": alarm_rule(calibration),
        "confidence": None if confidence is None else str(confidence),
    }
    _print_facts(**facts)


def thresholds_table(
    thresholds: Mapping[str, Threshold],
    extra: Mapping[str, Sequence[str]],
    unreachable: Mapping[str, UnreachableTargetError] | None = None,
) -> Table:
    """One row a target. `extra` has further columns by heading, with a cell for each threshold."""
    rows = [
        [target, *threshold_cells(threshold), *(column[at] for column in extra.values())]
        for at, (target, threshold) in enumerate(thresholds.items())
    ]
    for target, error in (unreachable or {}).items():
        rows.append([target, "-", "-", "-", "unreachable", _shortfall(error)])
    return table_of(["target FPR", *_THRESHOLD_HEADINGS, *extra], rows)


def print_gate(outcome: GateOutcome) -> None:
    def cells(result: GateResult) -> list[str]:
        counts = [f"{result.negatives:,}", f"{result.alarms:,}"]
        rates = [format_rate(result.fpr), format_interval(*result.fpr_interval)]
        why = "it was calibrated on"
        if not result.is_calibration_set:
            why = f"needs {result.negatives_needed:,} negatives"
        verdict = f"inconclusive: {why}" if result.verdict == "inconclusive" else result.verdict
        return [result.file, result.target_fpr, *counts, *rates, verdict]

    print_table(table_of(_GATE_HEADINGS, map(cells, outcome.results)))


def slices_table(slices: Sequence[SliceRow]) -> Table:
    """Each field's worst values first, by the least that their counts make plausible."""
    targets, has_labels = list(slices[0].alarms), any(row.negatives for row in slices)
    headings = ["slice", "records", *(f"alarm rate at {target}" for target in targets)]
    headings += ["negatives", *(f"FPR at {target}" for target in targets)] if has_labels else []

    def badness(row: SliceRow) -> float:
        hits, size = (row.false_alarms, row.negatives) if has_labels else (row.alarms, row.records)
        return rate_interval(hits[targets[0]], size)[0]

    def cells(hits: Mapping[str, int], size: int) -> list[str]:
        return [f"{size:,}", *(format_rate(hits[at] / size) if size else "-" for at in targets)]

    rows = []
    for field in dict.fromkeys(row.field for row in slices):
        own = sorted((row for row in slices if row.field == field), key=badness, reverse=True)
        for row in own[:_MOST_SLICES]:
            name = f"{field}={row.value or '(none)'}"
            labelled = cells(row.false_alarms, row.negatives) if has_labels else []
            rows.append([name, *cells(row.alarms, row.records), *labelled])
        if len(own) > _MOST_SLICES:
            rows.append([f"{field}: {len(own) - _MOST_SLICES:,} more"])
    return table_of(headings, rows)


def print_audits(audits: Sequence[CalibrationAudit]) -> None:
    for position, audit in enumerate(audits):
        if position:
            print()
        _print_facts(
            probe=audit.probe_id,
            calibration_id=audit.calibration_id,
            claims=f"{audit.claims:,}",
            labels=label_counts(audit.labels),
        )
        rates = {
            f"{name} at {each.target_fpr}": getattr(each, name.lower())
            for each in audit.rates.targets
            for name in ("FPR", "recall", "precision")
        }
        worst = ["whatever the unanswered are"] if audit.labels.unanswered else []
        rows = [
            [name, estimate(rate), interval(rate), *([worst_interval(rate)] if worst else [])]
            for name, rate in (rates | {"prevalence": audit.rates.prevalence}).items()
        ]
        print_table(table_of(["rate", "estimate", "95% interval", *worst], rows))


def print_comparison(found: Comparison) -> None:
    def cell(rate: Rate) -> str:
        return "unknown" if rate.estimate is None else f"{estimate(rate)} ({interval(rate)})"

    def cells(it: Side) -> list[str]:
        return [f"{it.margin:.6g}", format_rate(it.alarm_rate), cell(it.fpr), cell(it.recall)]

    first, rows = found.targets[0], []
    labels = f"{found.labelled:,} labelled, {found.positives:,} as positive"
    traffic = f"{found.rows:,} margins; {labels}"
    _print_facts(old=first.old.calibration_id, new=first.new.calibration_id, traffic=traffic)
    for each in found.targets:
        changes = f"{each.no_longer_alarming:,} alarms fewer, {each.newly_alarming:,} more"
        rows += [[each.target_fpr, "old", *cells(each.old)], ["", "new", *cells(each.new), changes]]
    print_table(table_of(["target FPR", *_SIDE_HEADINGS, "verdicts that change"], rows))


def estimate(rate: Rate) -> str:
    return "-" if rate.estimate is None else format_rate(rate.estimate)


def interval(rate: Rate) -> str:
    return format_interval(rate.lower, rate.upper)


def worst_interval(rate: Rate) -> str:
    return format_interval(rate.worst_lower, rate.worst_upper)


def threshold_cells(threshold: Threshold) -> list[str]:
    return [
        str(threshold.rank),
        f"{threshold.margin:.6g}",
        f"{threshold.score:.4f}",
        format_rate(threshold.calibration_fpr),
        format_interval(threshold.fpr_lower, threshold.fpr_upper),
    ]


def label_counts(labels: LabelCounts) -> str:
    return (
        f"{labels.used:,} used, {labels.unrequested:,} unrequested, "
        f"{labels.unanswered:,} unanswered"
    )


def alarm_rule(calibration: Calibration) -> str:
    """What raises an alarm, in the producer's terms."""
    is_high = calibration.direction == "high"
    subject = {
        None: "a margin",
        "mean": "the mean of the tokens' margins",
        "max": f"the {'highest' if is_high else 'lowest'} of the tokens' margins",
        "peak": f"the {'highest' if is_high else 'lowest'} mean of {calibration.window} "
        "consecutive tokens' margins",
        "last": "the last token's margin",
    }[calibration.aggregate]
    return f"{subject} strictly {'above' if is_high else 'below'} the threshold"


def stored_margins(calibration: Calibration) -> str:
    return "negatives" if calibration.max_positive_rate is None else "live margins"


def what_is_stored(calibration: Calibration) -> str:
    count = f"{len(calibration.negatives):,}"
    if calibration.max_positive_rate is None:
        return count
    return f"{count}, with the confirmed positives removed; other positives may be left"


def share_of_negatives(calibration: Calibration) -> str:
    """1 − π, exactly."""
    return str(1 - Decimal(str(calibration.max_positive_rate)))


def live_guarantee(calibration: Calibration, confidence: float | None) -> str:
    """Of a calibration that `recalibrate` made."""
    promise = (
        f"FPR at most the target / {share_of_negatives(calibration)} on average"
        if confidence is None
        else f"FPR at most the target with probability {confidence}"
    )
    return (
        f"{promise}; bounds are widened for a positive rate up to {calibration.max_positive_rate}"
    )


def _shortfall(error: UnreachableTargetError) -> str:
    if isinstance(error, SaturatedError):
        return "the margins saturate"
    count = f"{error.negatives_needed:,}" if error.negatives_needed else "more"
    what = "conversations" if isinstance(error, TooFewConversationsError) else "negatives"
    return f"needs {count} {what}"


def _print_facts(**facts: str | None) -> None:
    for name, value in facts.items():
        if value is not None:
            print(f"{name:<16}{visible(value)}")
    print()
