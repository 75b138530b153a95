"""`gate` and `report`: trying a calibration before it ships."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from monitor.calibration.calibration import Calibration, hidden_verdicts, thresholds_of
from monitor.calibration.gate import GateOutcome, failed_sets, record_gate, targets_with
from monitor.calibration.gate import gate as judge
from monitor.calibration.refusals import CHECKS
from monitor.calibration.thresholds import Threshold, warnings_of
from monitor.cli.console import say, warn
from monitor.cli.options import (
    AsJson,
    CalibrationPath,
    CheckedRowOptions,
    Confidence,
    Targets,
    as_typed,
)
from monitor.cli.reading import CONSOLE, read_rows_for
from monitor.errors import Exit, InputError
from monitor.files.claims import holds_claims
from monitor.files.labels import LabelOptions
from monitor.files.outputs import created, refuse_to_overwrite, refuse_to_replace_a_calibration
from monitor.files.sheets import audit_claims, read_labels
from monitor.files.source import STDIN, as_text
from monitor.render import tables
from monitor.render.findings import AuditedFile, Sources, find
from monitor.render.responses import Responses

_JSON_FIELDS = ("file", "target_fpr", "negatives", "alarms", "fpr", "fpr_interval", "verdict")

_STOPPED = "some responses were stopped, so nothing is shown by token or by length"


def gate(
    calibration_path: CalibrationPath,
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE", help="Sets of negatives, in any format of `calibrate`."),
    ],
    targets: Targets,
    confidence: Confidence = None,
    *,
    options: CheckedRowOptions,
    as_json: AsJson = False,
    record: Annotated[
        bool, typer.Option("--record", help="Store the verdicts in CAL, for `require_gate`.")
    ] = False,
) -> None:
    """Try a calibration on negatives from other distributions, before it ships.

    Rows labelled positive are left out. Exits 0 if nothing fails and every set passes at some
    target, and 1 otherwise.
    """
    calibration = Calibration.load(calibration_path)
    # Refuses a bad target before any long read.
    thresholds = thresholds_of(calibration, targets, confidence)
    sets = {}
    for file in dict.fromkeys(files):
        rows = read_rows_for(calibration, file, **asdict(options))
        if problem := hidden_verdicts(calibration, thresholds, rows.margins[rows.is_stopped]):
            raise InputError(f"{rows.name}: {problem}")
        sets[rows.name] = rows.margins
    outcome = judge(calibration, sets, targets, confidence, accept=CHECKS)  # Reading checked them.
    if record:  # First, as a closed pipe ends the command.
        failed = record_gate(calibration_path, calibration, sets, outcome)
        say(f"recorded in {calibration_path}")
        if failed:
            warn(
                f"{calibration_path} has a failure on record ({', '.join(failed)}), so "
                "require_gate refuses it; only making it again clears that"
            )
    if as_json:
        results = [{key: getattr(each, key) for key in _JSON_FIELDS} for each in outcome.results]
        document = {"calibration_id": outcome.calibration_id, "passed": outcome.passed}
        print(json.dumps({**document, "results": results}, indent=2), flush=True)
    else:
        tables.print_heading(calibration, outcome.confidence)
        tables.print_gate(outcome)
    warn(*warnings_of(thresholds))
    _explain(outcome)
    if not outcome.passed:
        raise typer.Exit(Exit.ANSWER_IS_NO)


def _explain(outcome: GateOutcome) -> None:
    for result in outcome.results:
        where = f"{result.file} at {result.target_fpr}"
        if result.improbably_low:
            warn(f"{where}: improbably few alarms; check the probe's recall on this distribution")
        if result.verdict == "inconclusive":
            why = f"it needs {result.negatives_needed:,} negatives"
            if result.is_calibration_set:
                why = "it is the set that was calibrated on"
            say(f"{where}: inconclusive; {why}")
    if failed := failed_sets(outcome.results):
        say(f"gate failed: too many alarms on {', '.join(failed)}")
    elif not outcome.passed:
        say("gate not passed: a set passes at no target")
    elif unproven := targets_with(outcome, "inconclusive"):
        say(f"no set failed, but the gate is inconclusive at {', '.join(unproven)}")
    else:
        say("gate passed")


def report(
    calibration_path: CalibrationPath,
    targets: Targets,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PAGE.html", help="The page to write.")
    ],
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="Margins to try it on, labelled if you can."),
    ] = None,
    confidence: Confidence = None,
    *,
    options: CheckedRowOptions,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The column of segments. By default `segment`, else `source`."
        ),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--labels",
            metavar="FILE",
            help="Reviewers' labels for a FILE of claims, as for `audit`. Repeat for more.",
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML page on a calibration, for a reviewer to sign off.

    Exits 0 whatever the page says; `gate` gives its verdict as an exit code.
    """
    if not (find_spec("jinja2") and find_spec("matplotlib")):
        raise InputError(
            "`report` needs the `report` extra; install it with: pip install Jinja2 matplotlib"
        )
    from monitor.render.report import render_report

    files, labels = list(dict.fromkeys(files or ())), labels or []
    calibration = Calibration.load(calibration_path)
    thresholds = thresholds_of(calibration, targets, confidence)
    refuse_to_overwrite(output, calibration_path, *files, *labels)
    refuse_to_replace_a_calibration(output)
    reading = asdict(options) | {"by": by}
    given = LabelOptions(options.label_column, options.positive, options.negative)
    own, of_sheets = given.beside_sheets() if labels else (given, LabelOptions())
    audited = _audits(calibration, thresholds, files, labels, of_sheets) if labels else []
    rows, responses = {}, {}
    for file in files:
        responses[as_text(file)] = gathered = Responses(calibration, thresholds)
        asked = reading | own._asdict() | {"for_report": True, "on_tokens": gathered.add}
        found = read_rows_for(calibration, file, **asked)
        if problem := hidden_verdicts(calibration, thresholds, found.margins[found.is_stopped]):
            found.warnings.append(f"{found.name}: {problem}")
            warn(found.warnings[-1])
        if found.is_stopped.any():
            del responses[as_text(file)]
            found.lengths = None
            found.notes.append(f"{found.name}: {_STOPPED}")
            say(found.notes[-1])
        of_sheets.refuse_two_meanings(file, found.truths)
        rows[as_text(file)] = found
    warn(*warnings_of(thresholds))
    sources = Sources.of(str(calibration_path), files, labels, as_typed(reading))
    page = render_report(find(calibration, thresholds, rows, responses), audited, sources)
    with created(output) as stream:
        stream.write(page)
    say(f"wrote {output}")


def _audits(
    calibration: Calibration,
    thresholds: Sequence[Threshold],
    files: Sequence[str],
    labels: Sequence[str],
    options: LabelOptions,
) -> list[AuditedFile]:
    """Margins do not say by which alarms the labels were chosen, so only claims can be audited."""
    stored = [file for file in files if file != STDIN and Path(file).is_file()]
    if not (claims := list(filter(holds_claims, stored))):
        raise InputError("--labels needs a FILE of the claims that were reviewed, and not a pipe")
    rows = read_labels(labels, options, CONSOLE)
    return [
        AuditedFile.of(as_text(file), *audit_claims(file, rows, CONSOLE), calibration, thresholds)
        for file in claims
    ]
