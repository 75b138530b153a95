"""`recalibrate` and `compare`: a calibration from live claims, and what it would change."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from monitor.calibration.thresholds import format_rate, parse_share, warnings_of
from monitor.cli.console import say, warn
from monitor.cli.options import (
    AsJson,
    CalibrationPath,
    CheckedRowOptions,
    ClaimsFile,
    Confidence,
    LabelFiles,
    RowOptions,
    Targets,
    as_typed,
)
from monitor.cli.reading import CONSOLE
from monitor.drift.explaining.suspects import Blamed
from monitor.drift.monitor import DEFAULTS
from monitor.errors import Exit, InputError
from monitor.files.columns import listed
from monitor.files.labels import Labels
from monitor.files.outputs import refuse_to_overwrite
from monitor.files.sheets import check_sheet_path, write_sheet
from monitor.files.traffic import Inputs, read_traffic
from monitor.recalibration.compare import Comparison, Side
from monitor.recalibration.compare import compare as compare_on
from monitor.recalibration.recalibrate import Recalibration, Review
from monitor.recalibration.recalibrate import recalibrate as recalibrate_on
from monitor.recalibration.window import Scoring
from monitor.render.tables import print_comparison

_LONGEST_FILE_NAME = 40


def recalibrate(
    calibration_path: CalibrationPath,
    claims: ClaimsFile,
    targets: Targets,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="NEW", help="The calibration file to write.")
    ],
    labels: LabelFiles = None,
    sheet: Annotated[
        Path | None, typer.Option(metavar="SHEET.csv", help="List the rows to review next here.")
    ] = None,
    max_positive_rate: Annotated[
        str, typer.Option(metavar="P", help="The largest share of true positives in the traffic.")
    ] = str(DEFAULTS.max_positive_rate),
    confidence: Confidence = None,
    *,
    options: CheckedRowOptions,
) -> None:
    """Make a calibration from a window of live claims and a few labels, and show what it costs.

    NEW's FPR is at most A/(1 - P) on average, with any labels or none; they only win back recall.
    Fill in the sheet, and run again with it under --labels. A second sheet nearly always ends the
    review. Nothing is deployed, unless a daemon reads NEW.
    """
    positive_share = parse_share(max_positive_rate, "--max-positive-rate")
    if positive_share == 1:
        raise InputError("--max-positive-rate must be under 1")
    inputs = Inputs(claims, labels, **asdict(options))
    _check_outputs(output, sheet, calibration_path, inputs.files)
    traffic = read_traffic(inputs, [calibration_path], targets, confidence, CONSOLE)
    accept = options.accept or ()
    made = recalibrate_on(traffic.scorings[0], traffic.window, claims, positive_share, accept)
    to_review, label_files = (
        traffic.claims_at(made.to_review.rows) if sheet else [],
        traffic.label_files,
    )
    del traffic  # Saving takes as much memory as the window.
    if sheet:
        check_sheet_path(sheet, label_files)
    if kept := made.calibration.save(output):
        say(f"kept the old {output} as {kept}")
    say(f"wrote {output} from {made.made_from}", *made.guarantee())
    warn(*warnings_of(made.thresholds))
    if sheet:
        write_sheet(sheet, to_review, label_files, is_sample=False)
    say(_next_step(made.to_review, sheet, inputs))
    print_comparison(made.comparison)
    warn(*made.comparison.warnings)
    if suspect := made.comparison.suspect:
        _point_to(*suspect, calibration_path, made, inputs)


def _check_outputs(output: Path, sheet: Path | None, current: Path, inputs: Sequence[str]) -> None:
    refuse_to_overwrite(sys.stdout.fileno(), current, *inputs)
    refuse_to_overwrite(output, *inputs)
    if sheet:
        refuse_to_overwrite(sheet, current, *inputs)
        if os.path.realpath(sheet) == os.path.realpath(output):
            raise InputError(f"{sheet} cannot be both the sheet and the new calibration")


def _next_step(review: Review, sheet: Path | None, inputs: Inputs) -> str:
    if not (waiting := len(review.rows)):
        return "the review is done: more labels would hardly move the threshold"
    if sheet is None:
        return f"reviewing {waiting:,} rows may win back recall; --sheet SHEET.csv lists them"
    how = "give a sure positive the label 1 and any other row 0"
    options = f"`--labels {sheet}` and a new --sheet"
    has_own_spelling = (
        inputs.positive or inputs.negative or Labels(inputs.label_column).named_column
    )
    if has_own_spelling and inputs.labels:
        how = "label them as in the other --labels files, and as positive only if you are sure"
    elif has_own_spelling:
        options += ", with `--label-column none` in place of --label-column and --positive"
    gain = f"reviewing the {waiting:,} rows of {sheet} may win back recall"
    enough = f"From the top, it is enough to find {review.negatives_wanted:,} negatives"
    return f"{gain}: {how}, then add {options}. {enough}"


def compare(
    old_path: Annotated[Path, typer.Argument(metavar="OLD", help="The calibration in use.")],
    new_path: Annotated[Path, typer.Argument(metavar="NEW", help="The candidate.")],
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="The traffic: claims or margins, or - for stdin.")
    ],
    targets: Targets,
    labels: LabelFiles = None,
    min_recall: Annotated[
        str | None,
        typer.Option(metavar="R", help="The least recall that NEW must have at every target."),
    ] = None,
    confidence: Confidence = None,
    *,
    options: RowOptions,
    as_json: AsJson = False,
) -> None:
    """Show what a candidate calibration would have done, beside the one in use.

    Exits 1 if NEW's recall at any target is under --min-recall, or 2 if the labels cannot tell.
    """
    floor = None if min_recall is None else parse_share(min_recall, "--min-recall")
    inputs = Inputs(file, labels, **asdict(options))
    refuse_to_overwrite(sys.stdout.fileno(), old_path, new_path, *inputs.files)
    traffic = read_traffic(inputs, [old_path, new_path], targets, confidence, CONSOLE)
    (old, new), window = traffic.scorings, traffic.window
    found = compare_on(old, new, window)
    if as_json:
        _print_json(found, floor)
    else:
        print_comparison(found)
    warn(*(f"{new_path}: {warning}" for warning in warnings_of(new.thresholds)))
    if len(models := sorted(window.models)) > 1:
        warn(f"the rates are of several models ({listed(models)}); pick with --where model=NAME")
    warn(*found.warnings)
    if found.suspect and any(each.no_longer_alarming for each in found.targets):
        _point_to(*found.suspect, old_path, new, inputs)
    if floor is not None:
        _conclude(found, floor)


def _print_json(found: Comparison, floor: float | None) -> None:
    def side(of: Side) -> dict[str, object]:
        return vars(of) | {"fpr": of.fpr.estimate, "recall": of.recall.estimate}

    targets = [
        {
            "target_fpr": each.target_fpr,
            "old": side(each.old),
            "new": side(each.new),
            "newly_alarming": each.newly_alarming,
            "no_longer_alarming": each.no_longer_alarming,
        }
        for each in found.targets
    ]
    passed = floor is None or all(each.reaches(floor) for each in found.targets)
    print(json.dumps({"passed": passed, "targets": targets}, indent=2, allow_nan=False), flush=True)


def _conclude(found: Comparison, floor: float) -> None:
    least = format_rate(floor)
    if failed := ", ".join(found.targets_where(floor, False)):
        say(f"failed: the new recall is under {least} at {failed}")
        raise typer.Exit(Exit.ANSWER_IS_NO)
    if unknown := ", ".join(found.targets_where(floor, None)):
        raise InputError(f"the labels cannot tell whether the recall reaches {least} at {unknown}")
    say(f"passed: the new recall is {least} or more at every target")


def _point_to(
    field: str,
    suspect: Blamed,
    old_path: Path,
    new: Scoring | Recalibration,
    inputs: Inputs,
) -> None:
    """The command has every option that was given, as one left out could turn the labels round."""
    value = suspect.value
    # Several `=` on one column mean any of them.
    others = [each for each in inputs.where or () if not re.match(rf"\s*{field}\s*=", each, re.I)]
    options = inputs._replace(where=[*others, f"{field}={value}"])._asdict()
    options["fpr"] = [each.target_fpr for each in new.thresholds]
    options["confidence"] = new.thresholds[0].confidence
    if new.calibration.max_positive_rate != DEFAULTS.max_positive_rate:
        options["max_positive_rate"] = new.calibration.max_positive_rate
    command = shlex.join(["probe-monitor", "recalibrate", str(old_path), options.pop("file")])
    name = re.sub(r"\W", "_", value)[:_LONGEST_FILE_NAME]
    say(
        f"{field} {value!r} is to blame: at target {format_rate(suspect.level)}, "
        f"{format_rate(suspect.alarm_rate)} of it alarms, and "
        f"{format_rate(suspect.others_alarm_rate)} of the rest. Recalibrate it alone, and list the "
        f"result under the probe's `{field}s`:",
        f"  {command} {' '.join(as_typed(options))} -o {name}.json",
    )
