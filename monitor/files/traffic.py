"""A file of claims or margins, with its labels, as the traffic for `recalibrate` and `compare`.

It may have millions of rows, so they are held as columns of numbers. All are read first. Which of
them count is settled at the end, when the file's calibrations and its repeated claims are known.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.audit.sheets.audit import LabelFile, audit_of
from monitor.audit.sheets.order import Claim, HashedClaims, SheetStratum, is_among
from monitor.calibration.calibration import USE_WHOLE_RESPONSES, Calibration
from monitor.calibration.refusals import TokenLists
from monitor.calibration.thresholds import RateLike
from monitor.drift.detection.dependence import hashes_of
from monitor.errors import InputError, UnreachableTargetError
from monitor.files.claims import PackedClaims, decode_claim
from monitor.files.columns import listed, quoted
from monitor.files.formats.block import Block
from monitor.files.formats.json_values import DECODE_ERRORS
from monitor.files.labels import LabelOptions, Labels, UnusedTruth
from monitor.files.reader import RowReader, open_rows
from monitor.files.selection import (
    CodedColumn,
    RepeatFinder,
    refuse_other_models,
    refuse_several_probes,
)
from monitor.files.sheets import about_rows, read_labels
from monitor.files.source import SILENT, STDIN, InputFile, Listener
from monitor.files.where import Where
from monitor.recalibration.compare import refuse_two_models
from monitor.recalibration.window import Evidence, Scoring, Window, thin_window
from monitor.records.aggregates import NEEDS_AGGREGATE, Reduced, Reduction, sign_of
from monitor.records.batch import UNKNOWN, Rows, truths_of
from monitor.scoring.probes import Probe, Route

MAX_ROWS = 5_000_000
_ROW = [
    ("is_wanted", "?"),  # It meets --where.
    ("truth", "i1"),
    ("alarms", "?"),  # At any target.
    ("is_stopped", "?"),
    ("identity", "i8"),  # The same for each copy of a claim.
    ("thinning", "u4"),  # The hash that `thin_window` takes.
]


class Inputs(NamedTuple):
    """As the command line gave them. All but `file` are named after their options."""

    file: str
    labels: Sequence[str] | None
    where: Sequence[str] | None
    column: str | None
    label_column: str | None
    """With `positive`, it is of any files of labels, and else of `file`, as `none` always is."""
    positive: Sequence[str] | None
    negative: Sequence[str] | None
    accept: Sequence[str] | None = None

    @property
    def files(self) -> list[str]:
        return [self.file, *(self.labels or ())]


@dataclass(frozen=True)
class Traffic:
    scorings: list[Scoring]
    """One for each calibration."""
    window: Window
    claims_at: Callable[[Ints], list[Claim]]
    """Of some of the window's rows. A margin is as the first calibration would have scored it."""
    label_files: list[LabelFile]


def read_traffic(
    asked: Inputs,
    calibrations: Sequence[Path],
    targets: Sequence[str],
    confidence: RateLike | None,
    listener: Listener = SILENT,
) -> Traffic:
    """The rows that meet `where` and are of the calibrations' probe. Raises InputError."""
    # The calibrations come first, so that a bad one is refused before a long read.
    routes = [_route_of(path, targets, confidence) for path in calibrations]
    refuse_two_models(routes[0].calibration, routes[-1].calibration)
    if asked.files.count(STDIN) > 1:
        raise InputError("only one file can be -, as there is one stdin")
    given = LabelOptions(asked.label_column, asked.positive, asked.negative)
    own, of_sheets = given.beside_sheets() if asked.labels else (given, LabelOptions())
    labels = Labels(*own, Where(asked.where or ()))
    sheets = read_labels(asked.labels or (), of_sheets, listener)
    with open_rows(asked.file, asked.column, labels, listener, streaming=True) as contents:
        gatherer = _Gatherer(contents.file, labels, routes, asked.column in (None, "margin"))
        for block in contents.blocks:
            gatherer.add(block)
        margins, window, numbers = gatherer.finish()
    claims, own_truths = gatherer.claims, window.evidence.truths
    del gatherer  # The audit needs its memory.
    of_sheets.refuse_two_meanings(asked.file, own_truths)
    if sheets:
        window = _with_labels(window, claims, numbers, sheets, contents.file)
    scorings = [
        Scoring(it.calibration, it.thresholds, own)
        for it, own in zip(routes, margins.T, strict=True)
    ]
    return Traffic(scorings, window, lambda rows: claims.at(numbers[rows]), sheets)


def _route_of(path: Path, targets: Sequence[str], confidence: RateLike | None) -> Route:
    calibration = Calibration.load(path)
    try:
        return Probe.deploy(calibration.probe_id, calibration, targets, confidence).routes[0]
    except UnreachableTargetError as error:
        raise InputError(f"{path}: {error}") from None


class _Gatherer:
    def __init__(
        self, file: InputFile, labels: Labels, routes: Sequence[Route], reads_claims: bool
    ) -> None:
        self._file, self._where, self._reader = file, labels.where, RowReader(labels)
        self._route, self._calibrations = routes[0], [route.calibration for route in routes]
        self._reads_claims, self._read = reads_claims, 0
        self._row_type = np.dtype([*_ROW, ("margins", "f8", (len(routes),))])
        self._rows, self.claims, self._tokens = bytearray(), PackedClaims(), TokenLists()
        self._scorers = CodedColumn("probe_id and calibration_id")
        self._segment, self._model = CodedColumn("segment"), CodedColumn("model")
        self._finder = RepeatFinder(self._reader, self._route.calibration.aggregate is not None)
        self._probes_of_margins: set[str] = set()
        self._unused_truth = UnusedTruth(only_by_name=True)

    def add(self, block: Block) -> None:
        self._read += len(block.numbers)
        if self._read > MAX_ROWS:
            raise InputError(
                f"over the limit of {MAX_ROWS:,} rows; take a random sample, as `claims --sample` "
                "does"
            )
        rows, is_wanted = self._reader.rows(block), self._where.admits(block)
        origins = self._file.origins(block.numbers)
        for index, reject in sorted(rows.rejects.items()):
            if is_wanted[index] or index in block.broken:  # Leaving it out would bias the rest.
                remedy = "fix or remove that row"
                if reject.detail.startswith("label "):
                    remedy += ", or leave this file's labels out with `--label-column none`"
                raise InputError(f"{origins[index]}: {reject.detail}; {remedy}")
        if not rows.sources:
            return
        table = np.empty(len(rows.sources), self._row_type)
        claims, table["margins"] = self._claims_of(block, rows, origins, is_wanted.tolist())
        table["is_wanted"], table["truth"] = is_wanted[list(rows.sources)], truths_of(rows.label)
        table["alarms"] = [any(claim.alarms.values()) for claim in claims]
        table["is_stopped"] = rows.stopped
        table["identity"] = [hash((it.id, it.origin, it.margin.hex())) for it in claims]
        names = (it or claim.origin for it, claim in zip(rows.conversation_id, claims, strict=True))
        table["thinning"] = hashes_of(list(names))
        self._rows += table.tobytes()
        self.claims.add(claims)
        self._scorers.add([(claim.probe_id, claim.calibration_id) for claim in claims])
        self._segment.add(rows.segment)
        self._model.add(rows.model)
        self._finder.add(block, np.isin(np.arange(len(origins)), rows.sources))
        if self._reader.labels.is_usual and len(table) == len(origins):
            unlabelled = table["is_wanted"] & (table["truth"] == UNKNOWN)
            self._unused_truth.add(block, unlabelled, table["margins"][:, 0])

    def finish(self) -> tuple[Floats, Window, Ints]:
        """The rows that count: their margins by calibration, and their indices among `claims`."""
        if not self._read:
            raise InputError("there are no claims or margins")
        self._file.warn(*self._where.unmatched())
        self._unused_truth.check()
        table, self._rows = np.frombuffer(self._rows, self._row_type), bytearray()
        numbers = self._selected(np.flatnonzero(table["is_wanted"]), table["identity"])
        if self._where.names("stopped") and (table["is_stopped"] & ~table["is_wanted"]).any():
            raise InputError(f"--where leaves out stopped responses; {USE_WHOLE_RESPONSES}")
        names = ("margins", "truth", "alarms", "thinning", "is_stopped")
        columns = {name: table[name][numbers] for name in names}
        del table  # Thinning needs its memory.
        self._segment.keep(numbers)
        self._model.keep(numbers)
        models = list(filter(None, self._model.counts()))
        for calibration in self._calibrations:
            refuse_other_models(models, calibration.model)
        conversations = self._finder.hashes("conversation_id")[numbers]
        repeats = [  # Thinning takes the rows with no conversation for independent.
            each._replace(remedy=f"{each.remedy}, or give turns their conversation_id")
            for each in self._finder.repeats(among=numbers[conversations == 0])
        ]
        own, claims = columns["truth"], self.claims
        no_sample = np.zeros(len(own), bool), np.zeros(len(own), np.intp)
        window = Window(
            evidence=Evidence(own, own != UNKNOWN, *no_sample),
            thinned=thin_window(conversations, columns["thinning"]),
            tokens=self._tokens,
            repeats=repeats,
            models=models,
            has_only_alarms=bool(columns["alarms"].all()),
            is_stopped=columns["is_stopped"],
            slices={"segment": self._segment.of, "model": self._model.of},
            origin_of=lambda row: claims.at(numbers[[row]])[0].origin,
        )
        return columns["margins"], window, numbers

    def _claims_of(
        self, block: Block, rows: Rows, origins: Sequence[str], is_wanted: Sequence[bool]
    ) -> tuple[list[Claim], Floats]:
        """Each row as a claim, and its margin as each calibration reduces it."""
        cells = block.column("calibration_id") if self._reads_claims else None
        scored_by = [cells[index].strip() if cells else "" for index in rows.sources]
        origins = [origins[index] for index in rows.sources]
        found = list(map(self._reduced, rows.margin, scored_by, origins))
        reduced = np.array([[each.margin for each in row] for row in found], np.float64)
        calibration, margins = self._route.calibration, reduced[:, 0].tolist()
        below = calibration.negatives.searchsorted(reduced[:, 0] * sign_of(calibration.direction))
        claims = []
        for at, index in enumerate(rows.sources):
            claim = (_whole_claim(block.original(index)) if scored_by[at] else None) or Claim(
                id=origins[at] if rows.id[at] is None else f"{rows.id[at]}",
                probe_id=rows.probe_id[at] or self._route.probe_id,
                calibration_id=scored_by[at] or calibration.calibration_id,
                margin=margins[at],
                alarms=self._route.alarms(int(below[at])),
                origin=origins[at],
                tokens=found[at][0].tokens,
                span=found[at][0].span,
            )
            claims.append(claim)
            if is_wanted[index] and not scored_by[at]:
                self._probes_of_margins.add(claim.probe_id)
                if isinstance(tokens := rows.margin[at], list):
                    self._tokens.add(tokens, margins[at])
        return claims, reduced

    def _reduced(self, margin: float | list[float], scored_by: str, origin: str) -> list[Reduced]:
        """`scored_by` is a claim's calibration id, and empty for a margin."""
        if not isinstance(margin, list):
            if scored_by and len(set(map(_reduction, self._calibrations))) > 1:
                raise InputError(
                    f"{origin}: the calibrations reduce tokens differently, and a claim keeps only "
                    "the result; give a file of per-token margins"
                )
            return [Reduced(margin)] * len(self._calibrations)
        margins = [each._reduction.of(margin) for each in self._calibrations]
        if None in margins:
            raise InputError(f"{origin}: {NEEDS_AGGREGATE}")
        return [margin for margin in margins if margin is not None]

    def _selected(self, wanted: Ints, identities: Ints) -> Ints:
        """The numbers of those of the wanted rows that count."""
        if not len(wanted):
            raise InputError("no row meets --where")
        scorers = self._scorers
        scorers.keep(wanted)
        codes = [scorers.names[each] for each in self._our_scorers(list(scorers.counts()))]
        ours = wanted[np.isin(scorers.codes, codes)]
        distinct = ours[_each_once(identities[ours])]
        for what, count in (
            ("rows left out by --where", self._read - len(wanted)),
            ("rows left out, as of another probe or calibration", len(wanted) - len(ours)),
            ("repeated claims, each counted once", len(ours) - len(distinct)),
        ):
            if count:
                self._file.note(f"{what}: {count:,}")
        return distinct

    def _our_scorers(self, scorers: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """Other calibrations serve other probes, models or segments, whose margins do not mix."""
        ids = [each.calibration_id for each in self._calibrations]
        probe_id = self._route.probe_id
        if not (ours := [each for each in scorers if each[1] in ids]):
            if len(ours := [each for each in scorers if each[0] == probe_id]) != 1:
                found = listed(f"{probe} {scored_by[:8]}" for probe, scored_by in sorted(scorers))
                raise InputError(
                    f"no claim is of calibration {ids[0][:8]}, and they are of {found}; give the "
                    "file that scored them, which a newer one may have left as "
                    "NAME.<start of its id>.json"
                )
            self._file.warn(
                f"the claims were scored by calibration {ours[0][1][:8]}, not by {ids[0][:8]}; "
                "they are used, as they are of the same probe"
            )
        ours = [each for each in ours if each[0] == probe_id] or ours
        refuse_several_probes({probe for probe, _ in ours})
        # A deployment names its probes freely, so this may be right. A claim's id would prove it.
        if (probe := ours[0][0]) in self._probes_of_margins - {probe_id}:
            self._file.warn(
                f"the margins are of probe {quoted(probe)}, and the calibration is of "
                f"{quoted(probe_id)}"
            )
        return ours


def _whole_claim(record: bytes) -> Claim | None:
    """None for one that was exported to a table, and so has lost its `alarms`."""
    try:
        return decode_claim(record)
    except DECODE_ERRORS:
        return None


def _reduction(calibration: Calibration) -> Reduction:
    """Without a direction that makes no difference to it."""
    return (
        calibration._reduction if calibration._reduction.width else Reduction(calibration.aggregate)
    )


def _each_once(identities: Ints) -> Ints:
    """`at_least_once` repeats claims, as do exports that overlap. A claim's last copy is taken, in
    the place of its first."""
    order = identities.argsort(kind="stable")
    is_new = np.diff(identities[order]) != 0
    return np.asarray(order[np.append(is_new, True)][order[np.append(True, is_new)].argsort()])


def _with_labels(
    window: Window, claims: PackedClaims, rows: Ints, sheets: Sequence[LabelFile], file: InputFile
) -> Window:
    """A reviewer's label replaces a row's own. The sheets were made from all the file's claims."""
    numbers: dict[SheetStratum, int] = {}
    all_hashes, all_strata = bytearray(), bytearray()

    def runs() -> Iterator[HashedClaims]:
        for run in map(HashedClaims.of, claims.runs()):
            strata = np.empty(len(run.claims), np.int32)
            for stratum, indices in run.strata.items():
                strata[indices] = numbers.setdefault(stratum, len(numbers))
            all_hashes.extend(run.hashes.tobytes())
            all_strata.extend(strata.tobytes())
            yield run

    audit = audit_of(runs(), sheets)
    file.warn(*about_rows(audit))
    # No refusal: the labels still count one by one, and the guarantee needs no more.
    for name in (each.file.name for each in audit.files if each.is_a_misfit):
        file.warn(
            f"{name} is not the sheet that `review` makes of these claims, so its labels give no "
            "FPR or recall"
        )
    hashes, evidence = np.frombuffer(all_hashes, np.uint64)[rows], window.evidence
    is_reviewed = is_among(hashes, audit.labelled)
    found = audit.labelled.searchsorted(hashes[is_reviewed])
    evidence.truths[is_reviewed] = audit.truths[found]
    evidence.is_sampled[is_reviewed] = audit.is_used[found]
    evidence.strata[:] = np.frombuffer(all_strata, np.int32)[rows]
    return replace(window, unanswered=sum(each.labels.unanswered for each in audit.calibrations))
