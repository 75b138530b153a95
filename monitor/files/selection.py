"""The rows of a file that a command asked for, checked and reduced to one margin each."""

import os
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Flags, Floats, Ints
from monitor.calibration.calibration import CUT_SHORT, MAX_NEGATIVES, USE_WHOLE_RESPONSES
from monitor.calibration.refusals import Negatives, Repeats, TokenLists, check_negatives
from monitor.drift.slices import LENGTH, range_of_lengths
from monitor.errors import InputError
from monitor.files.columns import (
    GAPS,
    find_column,
    has_word,
    listed,
    not_a_label,
    not_a_margin,
    quoted,
)
from monitor.files.formats.block import Block
from monitor.files.formats.recognise import FileRows
from monitor.files.labels import Labels, UnusedTruth
from monitor.files.reader import RowReader, lengths_in, open_rows
from monitor.files.source import SILENT, Listener
from monitor.files.where import Where
from monitor.records.aggregates import Reduction
from monitor.records.batch import (
    FIELDS,
    NEGATIVE,
    POSITIVE,
    UNKNOWN,
    Truths,
    map_distinct,
    truths_of,
)
from monitor.records.decoding.values import read_field
from monitor.records.spellings import COLLECTED_WITH, INLINE, NO_VALUE_WORDS

_USUAL_SEGMENT_COLUMNS = ("segment", "source")
_MOST_SEGMENTS, _MOST_NAMES_KEPT = 10_000, 100
_NEEDS_AGGREGATE = "the calibration must be made with --aggregate peak, mean, max or last"
_REMEDY = "fix it, remove it, or leave it out with --where (--column picks another column)"
_NAMES_A_REQUEST = re.compile(
    r"(.*\.)?(req(uest)?|resp(onse)?|completion|seq(uence)?|sample|example)[_ ]?id", re.I
)
_NAMES_A_TEXT = re.compile(r"(prompt|doc(ument)?|text|item|message)[_ ]?(id|idx|index)", re.I)
_NAMES_A_PLACE = re.compile(r"pos(ition)?|tok(en)?|step|offset|t")
_NO_REDUCTION = Reduction()
OnResponse: TypeAlias = Callable[[list[float], int], None]
"""Called with the tokens and the truth of each row that is kept, and has a list."""
_ONE_ROW = "keep one row for each request"
_AS_A_LIST = "give a request one row, with its tokens' margins as a list"


@dataclass
class Selection:
    """The selected rows, and what became of the others."""

    name: str
    margins: Floats
    """One a row, reduced, in the producer's sign."""
    truths: Truths
    is_stopped: Flags
    segments: "CodedColumn | None"
    lengths: "CodedColumn | None"
    """Both are for a report."""
    conversations: NDArray[np.int64]
    """For each row, a number for its conversation, or 0."""
    where: tuple[str, ...]
    filtered: int
    """Rows left out by `where`."""
    positives: int
    """Rows left out because they are labelled positive."""
    neither: int
    """Rows left out because `--negative` does not name their label."""
    negatives: Negatives
    """With the positives that have a good margin, left out or not."""
    probe_ids: set[str]
    collected_with: set[str]
    notes: list[str]
    """What was inferred or skipped, for the user to see."""
    warnings: list[str]

    @property
    def unlabelled(self) -> int:
        return int(np.count_nonzero(self.truths == UNKNOWN))

    def check(self, model: str | None, accept: Iterable[str] | None) -> None:
        """Raises InputError unless they are fit for negatives, of one probe and of this model."""
        try:
            refuse_several_probes(self.probe_ids)
            if len(self.collected_with) > 1:
                taps = listed(sorted(self.collected_with))
                raise InputError(f"the rows were collected in several ways ({taps}); collect again")
            refuse_other_models(self.negatives.models, model)
            check_negatives(self.negatives, accept)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def refuse_stopped_negatives(self) -> None:
        if stopped := int((self.is_stopped & (self.truths != POSITIVE)).sum()):
            raise InputError(f"{self.name}: {CUT_SHORT.format(stopped)}")


def select(
    path: str | os.PathLike[str],
    *,
    column: str | None = None,
    label_column: str | None = None,
    positive: Iterable[str] | None = None,
    negative: Iterable[str] | None = None,
    where: Iterable[str] | None = None,
    reduction: Reduction = _NO_REDUCTION,
    listener: Listener = SILENT,
    on_tokens: OnResponse | None = None,
    for_report: bool = False,
    by: str | None = None,
    by_conversation: bool = False,
) -> Selection:
    """Every row that meets `where`. Raises InputError, naming the file, at the first bad one.

    `for_report` keeps the positives too, and finds the rows' segments in the column `by`.
    `by_conversation` keeps them as well, and expects conversations to have many rows.
    """
    labels = Labels(label_column, positive, negative, Where(where or ()))
    with open_rows(path, column, labels, listener) as contents:
        keeps_positives = for_report or by_conversation
        selector = _Selector(contents, labels, reduction, keeps_positives, on_tokens)
        named = _USUAL_SEGMENT_COLUMNS if not by else () if by == LENGTH else (by,)
        segments, lengths = list(map(CodedColumn, named if for_report else ())), CodedColumn(LENGTH)
        for block in contents.blocks:
            kept, is_stopped = selector.add(block)
            for each in filter(_is_few, segments):
                cells = list(compress(block.column(each.column) or repeat(""), kept))
                each.add(map_distinct(_segment_in, cells))
            if for_report:
                tokens = list(compress(lengths_in(block), kept))
                lengths.add(map_distinct(range_of_lengths, tokens, is_stopped.tolist()))
        shown = next((each for each in segments if len(each.names) > 1 and _is_few(each)), None)
        by_length = lengths if len(lengths.names) > 1 else None
        if not shown and not all(map(_is_few, segments)):
            contents.file.warn(f"over {_MOST_SEGMENTS:,} segments, so none is shown")
        elif by and not (by_length if by == LENGTH else shown):
            contents.file.warn(f"--by: no row has {quoted(by)}")
        return selector.finish(shown, by_length, "conversation_id" if by_conversation else None)


def refuse_several_probes(probe_ids: Collection[str]) -> None:
    """Margins of different probes or models are in different units, so they cannot be pooled."""
    if len(probe_ids) > 1:
        raise InputError(
            f"the rows are of several probes ({listed(sorted(probe_ids))}); "
            "pick one with --where probe_id=NAME"
        )


def refuse_other_models(models: Iterable[str], model: str | None) -> None:
    if model is not None and (others := set(models) - {model}):
        raise InputError(
            f"has rows of model {listed(sorted(others))}, and the calibration is for "
            f"{model!r}; pick rows with --where model=NAME, or calibrate with the right --model"
        )


class _Selector:
    def __init__(
        self,
        contents: FileRows,
        labels: Labels,
        reduction: Reduction,
        keeps_positives: bool,
        on_tokens: OnResponse | None,
    ) -> None:
        self._contents, self._labels, self._reader = contents, labels, RowReader(labels)
        self._reduction, self._keeps_positives = reduction, keeps_positives
        self._on_tokens, aggregate = on_tokens, reduction.aggregate
        self._margins, self._truths = [np.empty(0)], [np.empty(0, np.int8)]
        self._positives, self._stopped = [np.empty(0)], [np.empty(0, bool)]
        self._producers: dict[str, set[str]] = {
            name: set() for name in ("model", "probe_id", COLLECTED_WITH)
        }
        self._repeats = RepeatFinder(self._reader, expects_tokens=aggregate is not None)
        self._unused_truth, self._tokens = UnusedTruth(), TokenLists()
        self._counts, self._first_rejectable = Counter[str](), ""
        names = contents.names or ()
        if contents.is_matrix and aggregate is None:
            raise InputError(
                f"the array has {len(names):,} columns; save one margin a row, or pick one "
                f"with --column N; if they are tokens, {_NEEDS_AGGREGATE}"
            )
        if not labels.where.conditions and find_column(names, labels.column) is None:
            self._check_count(contents.length)  # Every row will be selected.

    def add(self, block: Block) -> tuple[Flags, Flags]:
        """Which of its rows are kept, and which of those were stopped."""
        given = self._labels.read(block)
        labels, bad_labels = read_field("label", given)
        truths, admitted = truths_of(labels), self._labels.where.admits(block)
        is_positive = admitted & (truths == POSITIVE)
        is_negative = admitted & (
            truths == NEGATIVE if self._labels.names_negatives else ~is_positive
        )
        kept: Flags = is_negative | is_positive if self._keeps_positives else is_negative
        margins, problems = self._reduce(block, is_negative, kept, truths)
        problems = {at: not_a_label(given[at]) for at in bad_labels} | problems
        self._contents.refuse_bad_rows(block, {at: it for at, it in problems.items() if kept[at]})
        self._margins.append(margins[kept])
        self._truths.append(truths[kept])
        is_stopped = self._reader.stopped(block)
        self._stopped.append(is_stopped[kept])
        if self._counts["positives"] < MAX_NEGATIVES:
            self._positives.append(margins[is_positive & ~np.isnan(margins)])
        if self._labels.where.names("stopped"):
            self._counts["stopped"] += int((is_stopped & ~admitted).sum())
        self._counts.update(
            kept=int(kept.sum()),
            filtered=int((~admitted).sum()),
            positives=int((is_positive & ~kept).sum()),
            neither=int((admitted & ~is_positive & ~is_negative).sum()),
        )
        self._check_count(self._counts["kept"])
        self._note_other_fields(block, kept)
        self._repeats.add(block, kept)
        if self._labels.is_usual:
            self._unused_truth.add(block, kept & (truths == UNKNOWN), margins)
        return kept, self._stopped[-1]

    def finish(
        self, segments: "CodedColumn | None", lengths: "CodedColumn | None", may_repeat: str | None
    ) -> Selection:
        file, counts = self._contents.file, self._counts
        file.warn(*self._labels.where.unmatched())
        if counts["stopped"]:
            raise InputError(f"--where leaves out stopped responses; {USE_WHOLE_RESPONSES}")
        if self._keeps_positives and not counts["kept"]:
            raise InputError("there are no rows to use")
        if counts["rejectable"]:
            file.warn(
                f"`score` and the daemon would reject {counts['rejectable']:,} of these records; "
                f"fix their producer ({self._first_rejectable})"
            )
        margins, truths = np.concatenate(self._margins), np.concatenate(self._truths)
        if not len(positives := np.concatenate(self._positives)):
            self._unused_truth.check()
        return Selection(
            name=file.name,
            margins=margins,
            truths=truths,
            is_stopped=np.concatenate(self._stopped),
            segments=segments,
            lengths=lengths,
            conversations=self._repeats.hashes("conversation_id"),
            where=self._labels.where.conditions,
            filtered=counts["filtered"],
            positives=counts["positives"],
            neither=counts["neither"],
            negatives=Negatives(
                margins=margins[truths != POSITIVE],
                positives=positives,
                direction=self._reduction.direction,
                aggregate=self._reduction.aggregate,
                tokens=self._tokens,
                repeats=[each for each in self._repeats.repeats() if each.column != may_repeat],
                models=self._producers["model"],
            ),
            probe_ids=self._producers["probe_id"],
            collected_with=self._producers[COLLECTED_WITH],
            notes=file.notes,
            warnings=file.warnings,
        )

    def _check_count(self, count: int) -> None:
        if count > MAX_NEGATIVES:
            what = "rows" if self._keeps_positives else "negatives"
            raise InputError(f"over the limit of {MAX_NEGATIVES:,} {what}; use a random sample")

    def _reduce(
        self, block: Block, is_negative: Flags, kept: Flags, truths: Truths
    ) -> tuple[Floats, dict[int, str]]:
        """Every row's margin, with NaN for a bad one, and what is wrong with those."""
        margins, bad_margins = read_field("margin", block.margins)
        problems = {}
        for index in {*bad_margins, *block.bad_margins}:
            problem = block.bad_margins.get(index) or not_a_margin(block.margins[index])
            problems[index] = f"{problem}; {_REMEDY}"
            margins[index] = None
        for index, margin in enumerate(margins if list in set(map(type, margins)) else ()):
            if isinstance(margin, list):
                margins[index] = (reduced := self._reduction.of(margin)) and reduced.margin
                if reduced is None:
                    problems[index] = f"the margin is a list, one a token, so {_NEEDS_AGGREGATE}"
                elif is_negative[index]:
                    self._tokens.add(margin, reduced.margin)
                if reduced and kept[index] and self._on_tokens:
                    self._on_tokens(margin, truths[index])
        return np.array(margins, np.float64), problems

    def _note_other_fields(self, block: Block, kept: Flags) -> None:
        """They decide no threshold, so a bad one is a cause for a warning only."""
        rejectable = {index: reject.detail for index, reject in block.not_messages.items()}
        for name in FIELDS if block.json_values else ("id",):
            if name not in ("margin", "label"):
                _, problems = read_field(name, self._reader.values(block, name))
                rejectable |= {at: f"{name} {each.detail}" for at, each in problems.items()}
        if indices := sorted(index for index in rejectable if kept[index]):
            first = f"{self._contents.unit} {block.numbers[indices[0]]}: {rejectable[indices[0]]}"
            self._first_rejectable = self._first_rejectable or first
            self._counts["rejectable"] += len(indices)
        for name, seen in self._producers.items():
            if len(seen) < _MOST_NAMES_KEPT:
                cells = set(compress(block.column(name) or (), kept))
                seen |= set(map(str.strip, cells)) - {"", *GAPS}


class CodedColumn:
    """A column that has few values, held as a number for each row."""

    def __init__(self, column: str) -> None:
        self.column, self.codes = column, array("i")
        self.names: dict[Any, int] = {"": 0}
        """Each value with its code, in that order."""

    def add(self, values: Sequence[Hashable]) -> None:
        names = self.names
        self.codes.extend(map_distinct(lambda value: names.setdefault(value, len(names)), values))

    def keep(self, rows: Ints) -> None:
        self.codes = array("i", np.asarray(self.codes)[rows].tobytes())

    def of(self, rows: Flags) -> list[Any]:
        return list(np.fromiter(self.names, object)[np.asarray(self.codes)[rows]])

    def counts(self) -> dict[Any, int]:
        """The rows of each value that has any."""
        counts = zip(self.names, np.bincount(self.codes).tolist(), strict=False)
        return {value: count for value, count in counts if count}


def _is_few(segments: CodedColumn) -> bool:
    return len(segments.names) <= _MOST_SEGMENTS + 1


def _segment_in(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


class RepeatFinder:
    """Finds rows of one request or conversation. It holds only hashes, so it takes millions."""

    def __init__(self, reader: RowReader, expects_tokens: bool) -> None:
        self._reader, self._expects_tokens = reader, expects_tokens
        self._hashes: dict[str, list[NDArray[np.int64] | int]] = {"id": [], "conversation_id": []}
        """For each block, those of its rows, or just their number if none has a value."""
        self._is_first_block = True

    def add(self, block: Block, kept: Flags) -> None:
        if self._is_first_block:
            self._is_first_block = False
            self._hashes |= {name: [] for name in self._other_columns(block)}
        for name, parts in self._hashes.items():
            values = self._values(block, name)
            if values.count(None) == len(values):
                parts.append(int(kept.sum()))
            else:
                hashes = [0 if value is None else hash(f"{value}") for value in values]
                parts.append(np.array(hashes, np.int64)[kept])

    def hashes(self, column: str) -> NDArray[np.int64]:
        """One for each row; 0 where it has no value."""
        parts = (
            np.zeros(it, np.int64) if isinstance(it, int) else it for it in self._hashes[column]
        )
        return np.concatenate([np.empty(0, np.int64), *parts])

    def repeats(self, among: Ints | slice = slice(None)) -> Iterator[Repeats]:
        for column in self._hashes:
            hashes = self.hashes(column)[among]
            hashes = np.sort(hashes[hashes != 0])
            if repeated := int(np.count_nonzero(hashes[1:] == hashes[:-1])):
                remedy = _AS_A_LIST if self._expects_tokens else _ONE_ROW
                if column == "conversation_id":
                    remedy = "keep one random turn of each conversation"
                yield Repeats(column, len(hashes), len(hashes) - repeated, remedy)

    def _other_columns(self, block: Block) -> Iterator[str]:
        may_be_tokens = self._expects_tokens and list not in map(type, block.margins)
        for name in block.other_columns():
            counts_tokens = may_be_tokens and has_word(name, _NAMES_A_PLACE)
            if (
                _NAMES_A_REQUEST.fullmatch(name)
                or (may_be_tokens and _NAMES_A_TEXT.fullmatch(name))
                or (counts_tokens and _counts_up(block, name))
            ):
                yield name

    def _values(self, block: Block, name: str) -> Sequence[object]:
        if name in ("id", "conversation_id"):
            values = read_field(name, self._reader.values(block, name))[0]
            return [None if value == INLINE else value for value in values]
        cells = block.column(name) or [""] * len(block.numbers)
        return [None if cell.strip().casefold() in NO_VALUE_WORDS else cell for cell in cells]


def _counts_up(block: Block, name: str) -> bool:
    numbers = [int(cell) for cell in block.column(name) or () if re.fullmatch(r"\d{1,9}", cell)]
    return bool(2 * np.count_nonzero(np.diff(numbers) == 1) > len(block.numbers))
