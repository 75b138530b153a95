"""`review` and `audit`: a sheet for reviewers, and the rates that their labels give."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from monitor.audit.sheets.audit import CalibrationAudit
from monitor.audit.sheets.order import choose
from monitor.cli.console import progress_bar, say
from monitor.cli.options import AsJson, ClaimsFile, Negative, Positive
from monitor.cli.reading import CONSOLE
from monitor.errors import InputError
from monitor.files.claims import read_claims
from monitor.files.labels import LabelOptions
from monitor.files.outputs import refuse_to_overwrite
from monitor.files.sheets import audit_claims, check_sheet_path, read_labels, write_sheet
from monitor.files.source import STDIN
from monitor.render.tables import print_audits


def review(
    claims: ClaimsFile,
    budget: Annotated[int, typer.Option(metavar="N", min=1, help="How many claims to review.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="SHEET.csv", help="The sheet to write.")
    ],
) -> None:
    """Choose the claims worth a reviewer's time, and write them to a sheet.

    Fill in `label` from the top, with 1 for a positive and 0 for a negative, and give the sheet to
    `audit` with the same claims. A larger budget gives the same rows, and then more.
    """
    refuse_to_overwrite(output, claims)
    check_sheet_path(output)
    with progress_bar(claims) as progress:
        chosen = choose(read_claims(claims, progress), budget)
    write_sheet(output, chosen, is_sample=True)
    which = ", which is all of them" if len(chosen) < budget else ""
    say(f"wrote {output}; claims to review: {len(chosen):,}{which}")
    say("fill in `label` from the top (1 is positive, 0 is negative), then run `audit`")


def audit(
    claims: ClaimsFile,
    labels: Annotated[
        list[str],
        typer.Argument(
            metavar="LABELS",
            help="Sheets from `review`, or label records. A later file corrects an earlier one.",
        ),
    ],
    label_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of labels. By default `label`.")
    ] = None,
    positive: Positive = None,
    negative: Negative = None,
    as_json: AsJson = False,
) -> None:
    """Estimate the true FPR, recall and precision of claims, from reviewers' labels.

    Only labels that `review` asked for, or that are marked `sampled`, count. Exits 0 whatever the
    rates are.
    """
    if [claims, *labels].count(STDIN) > 1:
        raise InputError("only one of CLAIMS and LABELS can be -, as there is one stdin")
    refuse_to_overwrite(sys.stdout.fileno(), claims, *labels)
    files = read_labels(labels, LabelOptions(label_column, positive, negative), CONSOLE)
    found, _ = audit_claims(claims, files, CONSOLE)
    if as_json:
        for each in found.calibrations:
            print(json.dumps(_as_json(each), allow_nan=False))
    else:
        print_audits(found.calibrations)


def _as_json(found: CalibrationAudit) -> dict[str, object]:
    return {
        "probe_id": found.probe_id,
        "calibration_id": found.calibration_id,
        "claims": found.claims,
        "labels": asdict(found.labels),
        **asdict(found.rates),
    }
