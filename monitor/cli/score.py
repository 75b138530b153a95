"""`score` and `verify`: making claims from a file, and checking them."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from monitor.calibration.calibration import Calibration
from monitor.calibration.thresholds import warnings_of
from monitor.calibration.verify import CalibrationFolder, Difference, Lookup, NotHere, check, only
from monitor.cli.console import say, warn
from monitor.cli.options import CalibrationPath, ColumnOptions, Confidence, Targets
from monitor.cli.reading import stream
from monitor.errors import Exit, InputError, visible
from monitor.files.columns import listed
from monitor.files.formats.block import Block
from monitor.files.labels import Labels
from monitor.files.outputs import growing, refuse_to_overwrite, write_rejects
from monitor.files.reader import RowReader
from monitor.files.source import STDIN
from monitor.records.decoding.codec import NOT_AN_OBJECT, NOT_JSON
from monitor.records.models import MAX_ID_CHARACTERS
from monitor.scoring.batch_scorer import BatchScorer
from monitor.scoring.probes import Probe

_MISSING_SHOWN = 10
_LONGEST_FIELD = 80


def score(
    calibration_path: CalibrationPath,
    targets: Targets,
    file: Annotated[
        str, typer.Argument(metavar="FILE|-", help="The margins, in any format of `calibrate`.")
    ] = STDIN,
    confidence: Confidence = None,
    *,
    options: ColumnOptions,
    rejects: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write rejects here instead of to stderr.")
    ] = None,
) -> None:
    """Score a file or a pipe: one claim a margin, as JSON Lines on stdout.

    Exits 1 if any row was rejected.
    """
    calibration = Calibration.load(calibration_path)
    probe = Probe.deploy(calibration.probe_id, calibration, targets, confidence)
    warn(*warnings_of(probe.routes[0].thresholds))
    refuse_to_overwrite(sys.stdout.fileno(), file)
    if rejects:
        refuse_to_overwrite(rejects, file, calibration_path)
    reader = RowReader(Labels(options.label_column, options.positive, options.negative))
    scorer, claims, reasons = BatchScorer([probe]), 0, Counter[str]()

    def claims_of(block: Block, origins: list[str]) -> list[bytes]:
        nonlocal claims
        scored = scorer.score_rows(reader.rows(block), origins)
        claims += len(scored.claims)
        reasons.update(reject.reason for reject in scored.rejects.values())
        write_rejects(reject_stream or sys.stderr, block, origins, scored.rejects)
        return scored.claims

    with growing(rejects) if rejects else nullcontext() as reject_stream:
        stream(file, claims_of, options.column, reader.labels)
    if reasons:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        say(f"scored {claims:,} and rejected {reasons.total():,}: {counts}")
        raise typer.Exit(Exit.ANSWER_IS_NO)
    if not claims and file != STDIN:
        warn(f"{file} holds no margins")


def verify(
    calibrations: Annotated[
        Path, typer.Argument(metavar="FOLDER|CAL", help="A folder of calibrations, or one file.")
    ],
    claims: Annotated[
        str, typer.Argument(metavar="CLAIMS", help="Claims as JSON Lines, or - for stdin.")
    ],
) -> None:
    """Recompute each claim from its own calibration, and name those that differ.

    This shows that claims are consistent with a calibration, not who wrote them: anyone with the
    file can write a claim that passes. Exits 1 if any claim differs, or if its calibration is
    not here.
    """
    folder = CalibrationFolder(calibrations, warn) if calibrations.is_dir() else None
    verdicts = _Verdicts(folder.with_id if folder else only(Calibration.load(calibrations)))
    refuse_to_overwrite(sys.stdout.fileno(), claims)
    stream(claims, verdicts.lines_of, column="margin", note=lambda _: None)
    if not verdicts.checked:
        # A consumer that failed leaves an empty pipe, which must not read as success.
        raise InputError(f"{claims}: no claims to verify")
    if verdicts.missing:
        _explain_missing(verdicts.missing, calibrations, folder)
    say(verdicts.summary())
    if verdicts.differing or verdicts.missing:
        raise typer.Exit(Exit.ANSWER_IS_NO)


@dataclass
class _Verdicts:
    lookup: Lookup
    checked: int = 0
    differing: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    """Claims, by the id of a calibration that is not here."""
    unfound: set[str] = field(default_factory=set)
    """Those ids, and the ones that only a served verdict names."""

    def lines_of(self, block: Block, origins: list[str]) -> list[bytes]:
        """One for each difference, and one for the first claim of each missing calibration."""
        found = _findings(self._look_up, block)
        differing = {each.index for each in found if isinstance(each, Difference)}
        self.checked += len(origins)
        self.differing += len(differing)
        lines = []
        for each in found:
            if isinstance(each, NotHere):
                if each.index in differing:
                    continue
                self.missing[each.calibration_id] += 1
                if self.missing[each.calibration_id] > 1:
                    continue
            lines.append(_line(origins[each.index], each))
        return lines

    def summary(self) -> str:
        consistent = self.checked - self.differing - self.missing.total()
        text = f"claims checked: {self.checked:,}; consistent with the calibration: {consistent:,}"
        if self.differing:
            text += f"; differing: {self.differing:,}"
        if self.missing:
            text += f"; calibration not here: {self.missing.total():,}"
        if unchecked := len(self.unfound - self.missing.keys()):
            text += f"; calibrations not here, whose served verdicts are unchecked: {unchecked:,}"
        return text

    def _look_up(self, calibration_id: str) -> Sequence[Calibration]:
        if not (found := self.lookup(calibration_id)):
            self.unfound.add(calibration_id)
        return found


def _explain_missing(missing: Counter[str], given: Path, folder: CalibrationFolder | None) -> None:
    if folder:
        folder.check_the_rest()
        if folder.other_json:
            say(f"passed over, as not calibrations: {listed(folder.other_json)}")
    for calibration_id, count in missing.most_common(_MISSING_SHOWN):
        say(f"calibration not here: {calibration_id}; its claims: {count:,}")
    if len(missing) > _MISSING_SHOWN:
        say(f"and {len(missing) - _MISSING_SHOWN:,} more")
    if folder:
        say(f"to check those claims, put their calibration in {given} itself, not in a subfolder")
    else:
        say(f"to check each claim by its own calibration, give a folder, such as {given.parent}/")


def _findings(lookup: Lookup, block: Block) -> list[Difference | NotHere]:
    found = list(check(lookup, map(block.original, range(len(block.numbers)))))
    # The check has its own words for what is not JSON, but cannot tell that a line was cut short.
    cut = {
        index: reject
        for index, reject in block.broken.items()
        if reject != NOT_AN_OBJECT and not reject.detail.startswith(NOT_JSON)
    }
    found = [each for each in found if each.index not in cut]
    found += [
        Difference(index=index, id=None, field="", detail=f"cannot be read: {reject.detail}")
        for index, reject in cut.items()
    ]
    return sorted(found, key=lambda each: each.index)


def _line(origin: str, found: Difference | NotHere) -> bytes:
    name = "claim" if found.id is None else f"claim {found.id[:MAX_ID_CHARACTERS]}"
    if isinstance(found, NotHere):
        text = f": calibration not here: {found.calibration_id} (named once for all its claims)"
    elif found.field:
        text = f": {found.field[:_LONGEST_FIELD]} {found.detail}"
    else:
        text = f" {found.detail}"
    return visible(f"{origin}: {name}{text}").encode()
