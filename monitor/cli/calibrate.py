"""`calibrate` and `thresholds`: making a calibration, and reading its thresholds."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from monitor.arrays import Floats
from monitor.audit.rates import CountedRate
from monitor.calibration.calibration import Calibration, reduction_for
from monitor.calibration.per_conversation import clean_maxima, threshold_to_deploy
from monitor.calibration.refusals import CHECKS
from monitor.calibration.thresholds import (
    USUAL_TARGETS,
    Threshold,
    parse_confidence,
    parse_targets,
    warnings_of,
)
from monitor.cli.console import say, warn
from monitor.cli.options import AsJson, CalibrationPath, CheckedRowOptions, Confidence
from monitor.cli.reading import read_rows, read_rows_for
from monitor.errors import CalibrationError, InputError, UnreachableTargetError
from monitor.files.columns import quoted
from monitor.files.outputs import refuse_to_overwrite
from monitor.files.source import STDIN, as_text, stem_of
from monitor.records.aggregates import DEFAULT_WINDOW, Aggregate, Direction, sign_of
from monitor.records.batch import POSITIVE
from monitor.render import tables

_JSON_FIELDS = ("rank", "margin", "score", "calibration_fpr", "fpr_lower", "fpr_upper")


def calibrate(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="Margins of negatives that the probe was not trained on: CSV, TSV, JSON Lines, "
            "JSON, Parquet, .xlsx, .npy, .npz or a number a line.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="CAL", help="The calibration file to write.")
    ],
    probe: Annotated[
        str | None, typer.Option(metavar="ID", help="The probe's id. By default FILE's stem.")
    ] = None,
    *,
    options: CheckedRowOptions,
    aggregate: Annotated[
        Aggregate | None, typer.Option(help="How to reduce a list of per-token margins to one.")
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help=f"How many consecutive tokens `peak` averages. By default {DEFAULT_WINDOW}.",
        ),
    ] = None,
    direction: Annotated[
        Direction, typer.Option(help="Which end of the margins is suspicious.")
    ] = "high",
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|none",
            help="The model that was probed; margins of others are rejected. "
            "By default the one that FILE names.",
        ),
    ] = None,
) -> None:
    """Make a calibration from held-out negatives, and print its id.

    Rows labelled positive are left out. One calibration serves any target FPR. A different
    calibration at CAL is kept beside it, as `NAME.<start of its id>.json`.
    """
    refuse_to_overwrite(output, file)
    binds_none = model is not None and model.casefold() == "none"
    model = None if binds_none else as_text(model or "") or None
    reduction = reduction_for(aggregate, direction, window)
    rows = read_rows(file, model, reduction=reduction, **asdict(options))
    rows.refuse_stopped_negatives()
    if model is None and not binds_none and len(rows.negatives.models) == 1:
        [model] = rows.negatives.models
        say(f"{file}: bound to the rows' model, {quoted(model)}; --model none binds none")
    if probe is None:
        probe = "probe" if file == STDIN else stem_of(file)
    try:
        calibration = Calibration.fit(
            rows.margins,
            as_text(probe),
            aggregate=aggregate,
            window=window,
            direction=direction,
            model=model,
            accept=CHECKS,  # `read_rows` has checked them, and knows more of them.
        )
    except CalibrationError as error:
        raise CalibrationError(f"{file}: {error}") from None
    calibration = replace(calibration, _collected_with=min(rows.collected_with, default=None))
    _show_recall(file, calibration, rows.negatives.positives)
    if kept := calibration.save(output):
        say(f"kept the old {output} as {kept}")
    say(f"wrote {output}: probe {calibration.probe_id}, {len(rows.margins):,} negatives")
    print(calibration.calibration_id)


def _show_recall(file: str, calibration: Calibration, positives: Floats) -> None:
    for target in USUAL_TARGETS if len(positives) else ():
        with suppress(UnreachableTargetError):
            hits = int(calibration.alarms(positives, target, reduced=True).sum())
            recall = CountedRate.of(hits, len(positives))
            shown = f"{tables.estimate(recall)} (95% interval {tables.interval(recall)})"
            say(f"{file}: recall at target {target} is {shown}")


def thresholds(
    calibration_path: CalibrationPath,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--fpr",
            metavar="A",
            help="A target FPR: 0.01, 1e-2 or 1%. Repeat for more. "
            f"By default {', '.join(USUAL_TARGETS)}.",
        ),
    ] = None,
    confidence: Confidence = None,
    per_conversation: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Margins with a conversation_id. A is then the share of clean conversations "
            "like these that may alarm at all.",
        ),
    ] = None,
    probes: Annotated[
        int | None,
        typer.Option(
            metavar="K",
            min=1,
            max=10**6,
            help="How many probes see each request. A is then the share of clean requests "
            "that any of them may alarm on.",
        ),
    ] = None,
    *,
    options: CheckedRowOptions,
    as_json: AsJson = False,
) -> None:
    """Show the threshold for each target FPR, with bounds on its true FPR.

    With --per-conversation or --probes, it also gives the target to deploy for each margin.
    The options for columns, labels and rows are for the file of --per-conversation.
    """
    asked, level = parse_targets(targets or USUAL_TARGETS), parse_confidence(confidence)
    calibration = Calibration.load(calibration_path)
    if per_conversation is None and options != CheckedRowOptions():
        raise InputError("the options for columns and rows apply to --per-conversation FILE")
    maxima = None if per_conversation is None else _maxima(calibration, per_conversation, options)
    found: dict[str, Threshold] = {}
    unreachable: dict[str, UnreachableTargetError] = {}
    for target in asked:
        try:
            found[target] = threshold_to_deploy(calibration, target, level, maxima, probes or 1)
        except UnreachableTargetError as error:
            if targets:
                raise
            unreachable[target] = error
    is_shared = maxima is not None or probes is not None
    if as_json:
        say(*map(str, unreachable.values()))
        _print_json(calibration, found, is_shared)
    else:
        extra = {"deploy_fpr": [each.target_fpr for each in found.values()]} if is_shared else {}
        tables.print_heading(calibration, level)
        tables.print_table(tables.thresholds_table(found, extra, unreachable))
    if is_shared and found:
        unit = "request" if maxima is None else "conversation"
        also = "" if level is None else f", with confidence {level}"
        say(
            f"each target is the share of clean {unit}s that may alarm at all; put its deploy_fpr "
            f"in target_fprs{also}. The other figures are for one margin"
        )
    warn(*warnings_of(found.values()))


def _maxima(calibration: Calibration, file: str, options: CheckedRowOptions) -> Floats:
    rows = read_rows_for(calibration, file, by_conversation=True, **asdict(options))
    rows.refuse_stopped_negatives()
    if not rows.conversations.any():
        raise InputError(f"{file}: no row has a conversation_id; add one to each turn")
    if alone := np.count_nonzero(rows.conversations == 0):
        warn(f"{file}: took each row with no conversation_id ({alone:,}) as a whole conversation")
    margins, is_positive = rows.margins * sign_of(calibration.direction), rows.truths == POSITIVE
    maxima, lengths = clean_maxima(margins, rows.conversations, is_positive)
    if left_out := len(margins) - int(lengths.sum()):
        say(
            f"{file}: left out each conversation with a turn labelled positive (rows: {left_out:,})"
        )
    if len(maxima):
        say(
            f"{file}: clean conversations: {len(maxima):,}, of {np.median(lengths):g} turns at "
            f"the median and {lengths.max():,} at most; longer ones will alarm more often"
        )
    return maxima


def _print_json(calibration: Calibration, found: dict[str, Threshold], is_shared: bool) -> None:
    entries = [
        {"target_fpr": target}
        | ({"deploy_fpr": threshold.target_fpr} if is_shared else {})
        | {name: getattr(threshold, name) for name in _JSON_FIELDS}
        for target, threshold in found.items()
    ]
    document = {
        "calibration_id": calibration.calibration_id,
        "negatives": len(calibration.negatives),
        "scale": calibration.scale,
        "thresholds": entries,
    }
    print(json.dumps(document, indent=2))
