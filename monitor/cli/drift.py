"""`drift`, and what it tells its user on stderr."""

import sys
from collections import Counter
from typing import Annotated

import typer

from monitor.calibration.calibration import Calibration
from monitor.cli.console import say, warn
from monitor.cli.options import CalibrationPath, RowOptions
from monitor.cli.reading import stream
from monitor.drift.claim_batch import SliceTable
from monitor.drift.detection.detector import BLOCK
from monitor.drift.incidents import IncidentTracker, OneTimeWarnings, Watched
from monitor.drift.monitor import DEFAULTS, TRAFFIC_WARNINGS, drift_settings
from monitor.drift.slices import MAX_FIELDS
from monitor.drift.watcher import ClaimWatcher
from monitor.errors import Exit, InputError
from monitor.files.claims import BlockWatcher
from monitor.files.formats.block import Block
from monitor.files.labels import Labels
from monitor.files.outputs import refuse_to_overwrite, write_rejects
from monitor.files.reader import RowReader
from monitor.files.source import STDIN, as_text
from monitor.files.where import Where
from monitor.records.models import DriftEvent

_RECORDS = {"negative": "labelled negatives", "unknown": "unlabelled records"}


def drift(
    calibration_path: CalibrationPath,
    file: Annotated[
        str, typer.Argument(metavar="FILE|-", help="Margins or claims, in the order of arrival.")
    ] = STDIN,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD",
            help="A column, or a path such as metadata.tenant, whose values may explain an "
            "incident. Repeat for more.",
        ),
    ] = None,
    max_positive_rate: Annotated[
        float,
        typer.Option(metavar="P", help="The largest share of true positives in unlabelled rows."),
    ] = DEFAULTS.max_positive_rate,
    run_length: Annotated[
        str,
        typer.Option(
            metavar="auto|M",
            help="How many consecutive rows may be alike. `auto` estimates that for rows with no "
            "conversation_id.",
        ),
    ] = str(DEFAULTS.run_length),
    tolerance: Annotated[
        float, typer.Option(metavar="R", help="Ignore changes of a rate within this odds ratio.")
    ] = DEFAULTS.tolerance,
    *,
    options: RowOptions,
) -> None:
    """Look for drift from the calibration in a file or a pipe: events as JSON Lines on stdout.

    At the end it says where each incident began, which slice explains it, and which requests to
    read. Exits 1 if an incident started or a row was rejected, and 2 if too few rows count.
    """
    settings = drift_settings(max_positive_rate, run_length, tolerance)
    fields = list(dict.fromkeys(map(as_text, by or ())))
    if len(fields) > MAX_FIELDS:
        raise InputError(f"--by takes at most {MAX_FIELDS} fields")
    calibration = Calibration.load(calibration_path)
    refuse_to_overwrite(sys.stdout.fileno(), file)
    watched = Watched(calibration.probe_id, "", calibration, settings)
    watcher = ClaimWatcher([watched], {watched.probe_id: fields}, any_probe=True, summarise=True)
    where, counts = Where(options.where or ()), Counter[str]()
    reader = RowReader(Labels(options.label_column, options.positive, options.negative, where))
    blocks = BlockWatcher(watcher, calibration, reader, options.column, fields)
    [tracker], table = watcher.trackers, SliceTable(calibration, fields)
    warnings = OneTimeWarnings(TRAFFIC_WARNINGS)

    def events_of(block: Block, origins: list[str]) -> list[bytes]:
        found, rejects = blocks.read(block, origins)
        write_rejects(sys.stderr, block, origins, rejects)
        for batch in found.batches:
            table.add(batch)
        for words, figure in warnings.take(tracker):  # At once, as a pipe may never end.
            warn(words.format(figure, ids="conversation_id"))
        events = [resumable.event for _, resumable in found.events]
        counts.update(rejected=len(rejects), skipped=found.skipped.total())
        counts.update(event.state for event in events)
        return [event.model_dump_json().encode() for event in events]

    stream(file, events_of, options.column, reader.labels, check_columns=blocks.check_columns)
    if blocks.filtered:
        say(f"rows left out by --where: {blocks.filtered:,}")
    if blocks.filtered or watcher.records_seen:
        warn(*(f"{file}: {warning}" for warning in blocks.warnings()))
    if skipped := counts["skipped"]:
        say(f"claims skipped, as another calibration scored them: {skipped:,}")
    if counts["rejected"]:
        say(f"rows rejected: {counts['rejected']:,}")
    if skipped and not watcher.records_seen:
        raise InputError(
            f"{file}: no claim is of {calibration_path}; give the one that scored them"
        )
    if fields and watcher.records_seen:
        from monitor.render.tables import print_table, slices_table

        print_table(slices_table(table.rows()), sys.stderr)
    for event in watcher.summaries():
        _say_incident(event, has_fields=bool(fields))
    _say_verdict(watcher, counts["started"])
    if counts["started"] or counts["rejected"]:
        raise typer.Exit(Exit.ANSWER_IS_NO)
    if reason := _why_no_verdict(tracker):
        raise InputError(f"{file}: {reason}")


def _say_incident(event: DriftEvent, has_fields: bool) -> None:
    change = "more" if event.direction == "high" else "fewer"
    say(f"incident {event.incident_id}: {change} alarms among {_RECORDS[event.truth]}")
    say(f"  onset: {event.onset or 'not known'}; found at {event.origin or 'an unnamed record'}")
    if suspect := event.suspect:
        share = f"{suspect.share:.0%} of the change"
        say(f"  suspect: {suspect.field}={suspect.value or '(none)'}, with {share}")
        if (before := suspect.traffic_before) is not None:
            after = suspect.traffic_after
            say(f"  its share of the traffic: {before:.1%} before the onset, {after:.1%} since")
    else:
        hint = "" if has_fields else "; name fields to try with --by"
        say(f"  suspect: none, as no one slice explains it{hint}")
    if event.examples:
        say(f"  examples: {', '.join(event.examples)}")


def _say_verdict(watcher: ClaimWatcher, incidents: int) -> None:
    [tracker] = watcher.trackers
    if held_back := tracker.held_back:
        say(
            f"the {' and the '.join(_RECORDS[truth] for truth in held_back)} end with enough "
            "evidence of drift if they are independent, but conversations could explain it; "
            "pass --run-length 1 if you know that they are independent, or else give each its "
            "conversation_id"
        )
    records = f"records read: {watcher.records_seen:,}"
    if watcher.records_admitted < watcher.records_seen:
        records += f", of which {watcher.records_admitted:,} count after thinning by conversation"
    if incidents:
        say(f"{records}; incidents: {incidents:,}, of which open: {len(tracker.open)}")
    elif held_back:
        say(f"{records}; undecided: too few to tell drift from conversations")
    elif _why_no_verdict(tracker):
        say(f"{records}; too few to judge")
    else:
        say(f"{records}; no drift found")


def _why_no_verdict(tracker: IncidentTracker) -> str | None:
    """Why finding no drift would mean nothing, as on the empty pipe of a failed consumer."""
    if tracker.oversized_id_share():
        return (
            "a verdict takes ids that name conversations; remove conversation_id, or leave out "
            "a bot with --where conversation_id!=ID"
        )
    if not tracker.has_enough_records:
        return f"a verdict takes {BLOCK} negatives or {BLOCK} unlabelled records; give it more"
    return None
