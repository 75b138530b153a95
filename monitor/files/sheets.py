"""Sheets for reviewers: writing one, reading the labels that come back, and auditing with them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monitor.arrays import Flags
from monitor.audit.sheets.audit import (
    LABEL_ROW,
    Audit,
    FileOutcome,
    LabelFile,
    Table,
    audit_of,
    escaped,
    label_rows,
)
from monitor.audit.sheets.order import Claim, Hashes, row_keys
from monitor.errors import InputError
from monitor.files.claims import read_claims
from monitor.files.columns import describe_columns, find_column, quoted
from monitor.files.formats.block import Block
from monitor.files.formats.recognise import FileRows
from monitor.files.labels import LabelOptions, Labels
from monitor.files.outputs import created
from monitor.files.reader import open_rows
from monitor.files.source import SILENT, InputFile, Listener, as_text
from monitor.records.batch import UNKNOWN, map_distinct
from monitor.records.spellings import label_in

_OF_THE_CLAIM = ("id", "probe_id", "origin", "margin")
COLUMNS = (*_OF_THE_CLAIM, "label", "row")
_OF_THE_TOKENS = ("tokens", "span")
_IDENTIFYING = ("row", "id", "origin")
# A sheet asks a person a question, so it takes these answers too, and Excel's in other languages.
_WORDS = {
    **dict.fromkeys(("yes", "y", "positive", "wahr", "vrai", "verdadero", "vero"), 1),
    **dict.fromkeys(("verdadeiro", "waar"), 1),
    **dict.fromkeys(("no", "n", "negative", "falsch", "faux", "falso", "onwaar"), 0),
}
# With another list separator, a spreadsheet starts a cell after a semicolon.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".gz", ".parquet", ".pq", ".json", ".jsonl", ".ndjson")


def write_sheet(
    path: Path, claims: Sequence[Claim], kept: Sequence[LabelFile] = (), *, is_sample: bool
) -> None:
    """A sample is the start of the order of review."""
    check_sheet_path(path, kept)
    keys = row_keys(claims, is_sample=is_sample)
    with created(path) as stream:
        # Excel needs the mark to read UTF-8. Scripts trip over it, so plain ASCII goes without.
        if not all(escaped(it.id + it.probe_id + it.origin).isascii() for it in claims):
            stream.write("\ufeff")
        writer = csv.writer(stream)
        has_tokens = any(claim.tokens for claim in claims)
        writer.writerow(COLUMNS + _OF_THE_TOKENS * has_tokens)
        for claim, key in zip(claims, keys, strict=True):
            texts = map(escaped, (claim.id, claim.probe_id, claim.origin))
            cells = [*(_FORMULA.sub("'", text) for text in texts), claim.margin, "", key]
            # In brackets, or a spreadsheet would take the span for a date.
            writer.writerow(cells + [claim.tokens, claim.span and list(claim.span)] * has_tokens)


def check_sheet_path(path: Path, kept: Sequence[LabelFile] = ()) -> None:
    """Raises InputError unless it is free, or a sheet whose labels are all `kept` elsewhere."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"a sheet is a CSV, so {path} would not open; give it a name in .csv")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: No such file or directory")
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        [old] = read_labels([str(path)], LabelOptions())
    except InputError:
        old = None
    if old and not np.isin(_labelled_ids([old]), _labelled_ids(kept)).all():
        raise InputError(f"{path} holds labels; write the new sheet to another file, and use both")
    if not old or not old.is_plain_sheet:
        raise InputError(
            f"{path} is not a blank sheet, and may hold a reviewer's labels; write to another file"
        )


def _labelled_ids(files: Sequence[LabelFile]) -> Hashes:
    """A number for each pair of a claim and its label. Ids alone may repeat."""
    labelled = (file.rows[file.rows["truth"] != UNKNOWN] for file in files)
    pairs = (
        it["id"] + it["origin"] + it["hash"] + it["truth"].astype(np.uint64) for it in labelled
    )
    return np.concatenate([np.empty(0, np.uint64), *pairs])


def read_labels(
    paths: Sequence[str], options: LabelOptions, listener: Listener = SILENT
) -> list[LabelFile]:
    """Raises InputError, naming the file, at the first row that cannot be read."""
    other_words: dict[object, str] = {}
    return [_read_file(path, _Answers(options, other_words), listener) for path in paths]


def _read_file(path: str, answers: "_Answers", listener: Listener) -> LabelFile:
    packed = bytearray()
    # Such a file need have no margins, so its header is found by the labels' column. Excel leaves
    # out the empty cells at the end of a run of rows, as in a half-filled sheet.
    with open_rows(path, answers.column, answers, listener, needed=_OF_THE_CLAIM) as contents:
        file, names = contents.file, tuple(contents.names or ())
        if any(names) and all(find_column(names, name) is None for name in _IDENTIFYING):
            raise InputError(f"there is no column 'id'; {describe_columns(names)}")
        has_column = bool(names)
        for block in contents.blocks:
            packed += _rows_in(block, answers, contents).tobytes()
            has_column = has_column or len(block.bad_margins) < len(block.numbers)
        rows = np.frombuffer(packed, LABEL_ROW)
        if len(rows) and not has_column:
            raise InputError(f"no row has {quoted(answers.column)}; name it with --label-column")
        if len(rows) and not any(rows[name].any() for name in ("hash", "id", "origin")):
            raise InputError("no row has an `id`, so there is no telling which claims are meant")
    if not answers.has_any:
        file.warn("holds no labels")
    if answers.unsure:
        marks = " or ".join(map(quoted, sorted(answers.marks, reverse=True)))
        file.warn(f"rows taken as unanswered because their label is {marks}: {answers.unsure:,}")
    is_plain_sheet = (
        names in (COLUMNS + _OF_THE_TOKENS, COLUMNS, COLUMNS[:-1]) and not answers.unsure
    )
    return LabelFile(file.name, contents.unit, rows, is_plain_sheet)


class _Answers(Labels):
    """Labels that a person typed, who may have put a mark such as `?` for "unsure"."""

    def __init__(self, options: LabelOptions, other_words: dict[object, str]) -> None:
        super().__init__(*options)
        self.other_words = other_words
        if self.is_off:
            raise InputError("--label-column none would leave no labels to read")
        named = {each.strip() for each in (*(options.positive or ()), *(options.negative or ()))}
        # Beside `+`, a minus means negative.
        self.marks, self.unsure = ({"?"} if "+" in named else {"?", "-"}) - named, 0

    def finish(self, file: InputFile) -> None:
        if self.has_any:  # No option is to blame for a blank sheet.
            super().finish(file)

    def _cells(self, block: Block) -> Sequence[str] | None:
        if (cells := super()._cells(block)) is None:
            return None
        self.unsure += sum(cell.strip() in self.marks for cell in cells)
        return ["" if cell.strip() in self.marks else cell for cell in cells]


def _rows_in(block: Block, answers: _Answers, contents: FileRows) -> Table:
    def cells(column: str) -> Sequence[str]:
        return block.column(column) or [""] * len(block.numbers)

    labels, sampled = (map_distinct(_meaning, it) for it in (answers.read(block), cells("sampled")))
    problems = {}
    for index, (label, is_sampled) in enumerate(zip(labels, sampled, strict=True)):
        if isinstance(label, str):
            problems[index] = (
                f"the label is {quoted(label)}, not 1, 0, true, false, yes or no; leave it empty "
                "if it is not known, or name the values that mean positive with --positive"
            )
        elif isinstance(is_sampled, str):
            problems[index] = f"`sampled` is {quoted(is_sampled)}, not true or false"
    contents.refuse_bad_rows(block, problems)
    rows = label_rows(cells, labels, list(map(bool, sampled)))
    rows["number"] = block.numbers
    if block.json_values and contents.unit == "line":  # With a key or an origin, it is a sheet's.
        rows["corrects"] = (rows["hash"] == 0) & (rows["origin"] == 0)
    return rows


def _meaning(value: Any) -> Any:
    value = label_in(value)
    return _WORDS.get(value.strip().casefold(), value) if isinstance(value, str) else value


def audit_claims(
    path: str, labels: Sequence[LabelFile], listener: Listener = SILENT
) -> tuple[Audit, list[str]]:
    """With the warnings, which the listener has had. Raises InputError."""
    with listener.progress_bar(path) as progress:
        found, name = audit_of(read_claims(path, progress), labels), as_text(path)
    if misfits := [each.file.name for each in found.files if each.is_a_misfit]:
        raise InputError(
            f"{misfits[0]} is not the sheet that `review` makes of {name}, so its labels are no "
            "random sample: rows were added or deleted, or the claims have changed. Audit the "
            "claims that it was made from, with the blank sheet beside it; or run `review` on "
            "these, and give both sheets"
        )
    warnings = [*about_rows(found), *_about_the_sample(found)]
    for warning in warnings:
        listener.warn(f"{name}: {warning}")
    return found, warnings


def about_rows(found: Audit) -> Iterator[str]:
    if rows := _counted(found, lambda it: it.is_unmatched & (it.file.rows["truth"] != UNKNOWN)):
        yield f"labels that found no claim: {rows}"
    if rows := _counted(found, lambda it: it.is_unmatched & (it.file.rows["truth"] == UNKNOWN)):
        yield f"blank rows that found no claim: {rows}"
    if rows := _counted(found, lambda it: it.is_ambiguous):
        yield (
            f"rows left out because they fit several claims: {rows}; "
            "give them the claim's probe_id, origin and margin"
        )


def _about_the_sample(found: Audit) -> Iterator[str]:
    if unrequested := sum(each.labels.unrequested for each in found.calibrations):
        yield (
            "labels left out because they answer no sheet that was given, and are not marked "
            f"`sampled`: {unrequested:,}; if they answer one, give the blank sheet beside them"
        )
    if rows := _counted(found, lambda it: it.is_volunteered):
        yield (
            "labels that leave their rows of the sheet unanswered, because they came with labels "
            f"that were not asked for: {rows}; if they are a reviewer's answers, put them in those "
            "rows, or in a file of their own"
        )
    if found.repeated_claims:
        yield f"repeated claims, each counted once: {found.repeated_claims:,}"
    for each in found.calibrations:
        if each.has_only_alarms:
            yield (
                f"every claim of calibration {each.calibration_id[:8]} alarms, so only precision "
                "is known; the other rates need all the traffic, or a random sample of it"
            )


def _counted(found: Audit, pick: Callable[[FileOutcome], Flags]) -> str | None:
    if not (picked := [(each.file, flags) for each in found.files if (flags := pick(each)).any()]):
        return None
    (file, first), count = picked[0], sum(flags.sum() for _, flags in picked)
    return f"{count:,} (the first is {file.name}: {file.row_name(int(first.argmax()))})"
