"""`review`, `labels` and `audit`: a sheet for reviewers, and the rates that their labels give."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.audit.sheets.audit import CalibrationAudit
from monitor.audit.sheets.order import choose
from monitor.cli.console import progress_bar, say, warn
from monitor.cli.options import AsJson, ClaimsFile, ConfigPath, Negative, Positive
from monitor.cli.reading import CONSOLE
from monitor.errors import InputError
from monitor.files.claims import read_claims
from monitor.files.labels import LabelOptions
from monitor.files.outputs import refuse_to_overwrite
from monitor.files.sheets import audit_claims, check_sheet_path, read_labels, write_sheet
from monitor.files.source import STDIN
from monitor.render.tables import print_audits

if TYPE_CHECKING:
    from monitor.kafka.reviews import Reviews

_LabelColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of labels. By default `label`.")
]


def review(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="SHEET.csv", help="The sheet to write.")
    ],
    claims: Annotated[
        str | None,
        typer.Argument(metavar="CLAIMS", help="What `score` or `claims` wrote, or - for stdin."),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many of CLAIMS to review.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="In place of CLAIMS, take the open requests of `watch`."),
    ] = None,
    probe: Annotated[
        str | None, typer.Option(metavar="ID", help="With --config, only this probe's requests.")
    ] = None,
) -> None:
    """Choose the claims worth a reviewer's time, and write them to a sheet.

    Fill in `label` from the top, with 1 for a positive and 0 for a negative, and give the sheet to
    `audit` with the same claims. A larger budget gives the same rows, and then more. A sheet from
    --config goes to `labels`.
    """
    if config and not (claims or budget):
        return _write_open_requests(config, probe, output)
    if claims is None or budget is None or config or probe:
        raise InputError("give either CLAIMS and --budget, or --config and optionally --probe")
    refuse_to_overwrite(output, claims)
    check_sheet_path(output)
    with progress_bar(claims) as progress:
        chosen = choose(read_claims(claims, progress), budget)
    write_sheet(output, chosen, is_sample=True)
    which = ", which is all of them" if len(chosen) < budget else ""
    say(f"wrote {output}; claims to review: {len(chosen):,}{which}")
    say("fill in `label` from the top (1 is positive, 0 is negative), then run `audit`")


def _write_open_requests(config: Path, probe: str | None, output: Path) -> None:
    refuse_to_overwrite(output, config)
    check_sheet_path(output)
    requests = _reviews(config).open_requests(probe)
    write_sheet(output, requests, is_sample=False)
    say(f"wrote {output}; open requests: {len(requests):,}")
    say("fill in `label` (1 is positive, 0 is negative), then send it with `labels`")


def labels(
    config: ConfigPath,
    sheets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SHEET]...", help="From `review --config`, filled in."),
    ] = None,
    label_column: _LabelColumn = None,
    positive: Positive = None,
    negative: Negative = None,
) -> None:
    """Send filled sheets' labels to `watch`, or with no sheet, write its labels to stdout.

    A later label corrects an earlier one. Sending a sheet again changes nothing, and if any row is
    bad, none is sent.
    """
    reviews = _reviews(config)
    if not sheets:
        for label in reviews.labels().values():
            print(json.dumps(label.model_dump(), separators=(",", ":")))
        return
    files = read_labels(sheets, LabelOptions(label_column, positive, negative), CONSOLE)
    answers = reviews.answers_in(files)
    sent = reviews.send(answers)
    say(f"labels sent: {sent:,}; already there: {len(answers) - sent:,}")


def _reviews(config: Path) -> "Reviews":
    from monitor.config.loading import load_settings
    from monitor.daemon.runner import configure_logging
    from monitor.kafka.reviews import Reviews

    configure_logging(logging.WARNING)
    return Reviews(load_settings(config), warn)


def audit(
    claims: ClaimsFile,
    labels: Annotated[
        list[str],
        typer.Argument(
            metavar="LABELS",
            help="Sheets from `review`, or label records. A later file corrects an earlier one.",
        ),
    ],
    label_column: _LabelColumn = None,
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
