"""Where a file's truth is, and its words: `--label-column`, `--positive` and `--negative`.

Without those options, the truth may lie unread in some other column, and its positives would then
count as negatives. `UnusedTruth` looks for such a column.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from monitor.arrays import Flags, Floats
from monitor.errors import InputError
from monitor.files.columns import column_name, has_word, listed, quoted, require_column
from monitor.files.formats.block import Block
from monitor.files.source import InputFile, as_text
from monitor.files.where import Where
from monitor.records.batch import UNKNOWN, Truths, map_distinct
from monitor.records.spellings import TABLE_FIELDS, is_label, label_in, number_in

_NO_COLUMN = "none"
_MOST_VALUES_KEPT = 100
_NEGATIVE, _POSITIVE = 0, 1
_OPTIONS = {_POSITIVE: "--positive", _NEGATIVE: "--negative"}

_TRUTH_WORDS = re.compile(r"labels?|truth|gt|y")
_HINTING_WORDS = re.compile(r"is|gold|class|target|positive|verdict|outcome|annotation")
_FAULT_WORDS = re.compile(
    r"harm(ful)?|unsafe|toxic|decepti(ve|on)|dishonest|lie|malicious|attack|jailbreak|violation"
)
_ORIGIN_WORDS = re.compile(
    r"source|dataset|corpus|subset|domain|topic|task|tenant|customer|product|region|country"
    r"|lang(uage)?|locale|split|fold|shard|batch|layer"
)
_GUESS_WORDS = re.compile(r"pred(icted|ictions?|s)?|hat")
_TRUTH_VALUES = re.compile(r"-1(\.0)?|yes|no|y|n|t|f|pos(itive)?|neg(ative)?")
_MOST_CLASSES, _MOST_COLUMNS = 32, 200
_BY_CHANCE = 1e-6
# In standard deviations: for flags and words such as `unsafe`, and for any other words.
_APART, _FAR_APART = 0.5, 1.2


class LabelOptions(NamedTuple):
    """As the command line gave them."""

    label_column: str | None = None
    positive: Sequence[str] | None = None
    negative: Sequence[str] | None = None

    def beside_sheets(self) -> tuple["LabelOptions", "LabelOptions"]:
        """With `--labels`: the options for the claims' own labels, and those for the sheets.

        All are meant for the sheets, except `--label-column none`.
        """
        if Labels(self.label_column).is_off:
            return LabelOptions(self.label_column), self._replace(label_column=None)
        return LabelOptions(), self

    def refuse_two_meanings(self, path: str, own_truths: Truths) -> None:
        """Raises InputError if these options read a sheet's 1 otherwise than the claims' own."""
        if Labels(*self).is_reversed and (own_truths != UNKNOWN).any():
            raise InputError(
                f"{as_text(path)} has labels of its own, where 1 is positive, and --positive reads "
                "the --labels files the other way round. Add `--label-column none` to leave its "
                "own out, and drop --positive if 1 is positive in those files"
            )


class Labels:
    """For one file, as it remembers what it has read. Only rows that meet `where` are judged."""

    def __init__(
        self,
        column: str | None = None,
        positives: Iterable[str] | None = None,
        negatives: Iterable[str] | None = None,
        where: Where | None = None,
    ) -> None:
        self.is_off = column is not None and column_name(column) == _NO_COLUMN
        self.named_column = None if column is None or self.is_off else as_text(column)
        self.column = self.named_column or "label"
        self._named: dict[object, tuple[int, str]] = {}
        """By key, the label and the word as it was typed."""
        for label, words in ((_POSITIVE, positives), (_NEGATIVE, negatives)):
            for word in map(as_text, words or ()):
                self._name(word, label)
        self.names_positives, self.names_negatives = bool(positives), bool(negatives)
        self.is_usual = column is None and not self._named
        self.is_reversed = any(self._named.get(1 - it, (None,))[0] == it for it in _OPTIONS)
        """What usually means negative is positive, or the other way round."""
        self.where = where or Where(())
        self._are_needed = not self.is_usual and not self.is_off
        self._has_read = self._was_found = self.has_any = False
        self._matched: set[object] = set()
        self.other_words: dict[object, str] = {}
        """Those that no option names. Files that are read together share them."""

    def check_columns(self, names: Sequence[str]) -> None:
        if self._are_needed:
            require_column(names, self.column, "--label-column")

    def read(self, block: Block) -> list[Any]:
        """0, 1 or None for each record. A value that is no label comes back as its text."""
        cells = self._cells(block)
        self._has_read = True
        if cells is None:
            return [None] * len(block.numbers)
        self._was_found = True
        if self._named:
            self._note_words(set(compress(cells, self.where.admits(block))))
        labels = map_distinct(self._named_label if self._named else label_in, cells)
        self.has_any = self.has_any or labels.count(None) < len(labels)
        return labels

    def finish(self, file: InputFile) -> None:
        """After the last record. Raises InputError if the options do not fit what was read."""
        if self._are_needed and self._has_read and not self._was_found:
            raise InputError(f"--label-column: no row has {quoted(self.column)}")
        if self._are_needed and self._was_found and not self.has_any:
            file.warn(f"--label-column: {quoted(self.column)} is empty, so no row has a label")
        others = sorted(self.other_words.values())
        for key, (label, word) in self._named.items():
            near = [other for other in others if _is_a_typo(word, other)]
            if near and not (key in self._matched and self.names_negatives):
                raise InputError(
                    f"{_OPTIONS[label]} is {quoted(word)}, and some rows are labelled "
                    f"{listed(near)}; check the spelling, or name both classes' words with "
                    "--positive and --negative"
                )
            if key not in self._matched:
                file.warn(f"{_OPTIONS[label]}: no row is labelled {quoted(word)}")
        if others and self.names_positives:
            meaning = "neither positive nor negative" if self.names_negatives else "negative"
            file.note(f"took these labels as {meaning}: {listed(others, 20)}")

    def _cells(self, block: Block) -> Sequence[str] | None:
        return None if self.is_off else block.column(self.column)

    def _name(self, word: str, label: int) -> None:
        option = _OPTIONS[label]
        if self.is_off:
            raise InputError(f"{option} needs labels, and --label-column none turns them off")
        if not word.strip():
            raise InputError(f"{option} needs a value; an empty cell is a row with no label")
        if self._named.setdefault(_key(word), (label, word))[0] != label:
            raise InputError(f"{quoted(word)} cannot be both --positive and --negative")

    def _note_words(self, cells: Iterable[str]) -> None:
        for cell in sorted(cells):
            if (key := _key(cell)) in self._named:
                self._matched.add(key)
            elif not _is_blank(cell) and len(self.other_words) < _MOST_VALUES_KEPT:
                self.other_words.setdefault(key, cell.strip())
        # One other word is the other class. Of several, some may be typos, or mean "unsure".
        if len(self.other_words) > 1 and not self.names_negatives:
            others = listed(sorted(self.other_words.values()))
            raise InputError(
                f"the labels other than --positive are {others}, so it is not clear which are "
                "negative; name those with --negative, and the rest count as neither"
            )

    def _named_label(self, cell: str) -> int | str | None:
        if named := self._named.get(_key(cell)):
            return named[0]
        if _is_blank(cell) or (self.names_positives and self.names_negatives):
            return None
        if self.names_positives:
            return _NEGATIVE
        return _POSITIVE if label_in(cell) == _POSITIVE else cell


def _is_a_typo(word: str, other: str) -> bool:
    """`safe` is none for `unsafe`, and `LABEL_0` none for `LABEL_1`."""
    word, other = (re.sub(r"\d", "", each.casefold()) for each in (word, other))
    is_opposite = word.endswith(other) or other.endswith(word)
    return not is_opposite and SequenceMatcher(None, word, other).ratio() >= 0.75


def _is_blank(cell: str) -> bool:
    """Among named classes, `none` is a class."""
    return label_in(cell) is None and _key(cell) != "none"


def _key(text: str) -> object:
    """The same for `Yes` and `yes`, and for `1`, `1.0` and `true`."""
    for value in (label_in(text), number_in(text)):
        if isinstance(value, int | float):
            return value
    return unicodedata.normalize("NFC", text.strip().casefold())


class UnusedTruth:
    """A column that looks like the truth, among rows that have no label."""

    def __init__(self, *, only_by_name: bool = False) -> None:
        """In live traffic, any column may set apart a slice that has drifted."""
        self._only_by_name = only_by_name
        self._columns: dict[str, dict[str, Floats]] = {}
        """By name and value, the count, sum and sum of squares of the margins."""
        self._keys: set[str] = set()
        self._tried: set[str] = set()
        self._all: Floats = np.zeros(3)

    @np.errstate(all="ignore")
    def add(self, block: Block, unlabelled: Flags, margins: Floats) -> None:
        if not unlabelled.any():
            return
        has_new_keys = not self._keys.issuperset(block.keys) and len(self._tried) < _MOST_COLUMNS
        if has_new_keys or not self._all[0]:
            self._try_new_columns(block)
        chosen, is_chosen = margins[unlabelled], unlabelled.tolist()
        self._all += np.array([len(chosen), chosen.sum(), chosen @ chosen])
        for name, moments in list(self._columns.items()):
            cells = list(compress(block.column(name) or [""] * len(margins), is_chosen))
            values = {value: code for code, value in enumerate(set(cells))}
            is_named = _has_word(name, _TRUTH_WORDS) or _has_word(name, _HINTING_WORDS)
            if len(values.keys() | moments.keys()) > (_MOST_CLASSES if is_named else 4):
                del self._columns[name]
                continue
            codes = np.fromiter(map(values.__getitem__, cells), np.intp, len(cells))
            found = np.array([np.bincount(codes, chosen**power) for power in range(3)]).T
            for value, code in values.items():
                moments[value] = moments.get(value, 0) + found[code]

    def _try_new_columns(self, block: Block) -> None:
        """Files that were joined may have other keys. The rows so far lacked them."""
        names = sorted(set(block.other_columns()) - self._tried)
        for name in sorted(names, key=lambda name: not _has_word(name, _TRUTH_WORDS)):
            is_candidate = name.lower() not in TABLE_FIELDS and not _has_word(name, _GUESS_WORDS)
            if self._only_by_name:
                is_named = _has_word(name, _TRUTH_WORDS) or _has_word(name, _FAULT_WORDS)
                is_candidate = is_candidate and is_named and "." not in name
            # These follow from the margin.
            is_verdict = name == "stopped" or name.startswith(("alarms.", "served."))
            if is_candidate and not is_verdict and len(self._tried) < _MOST_COLUMNS:
                self._tried.add(name)
                self._columns[name] = {"": self._all.copy()} if self._all[0] else {}
        self._keys.update(block.keys)

    def check(self) -> None:
        """After the last row. Raises InputError."""
        for name, moments in self._columns.items():
            classes = _classes(moments)
            if _looks_like_truth(name, classes):
                are_labels = all(is_label(each) or not each for each in classes)
                options = f"--label-column {quoted(name)}" + ("" if are_labels else " --positive V")
                raise InputError(
                    f"column {quoted(name)} ({listed(sorted(classes))}) is unused and looks like "
                    f"the truth, so positives would count as negatives; use {options}, or if it is "
                    "not, --label-column none"
                )


def _has_word(name: str, word: re.Pattern[str]) -> bool:
    return has_word(name.rpartition(".")[2], word)


def _classes(moments: dict[str, Floats]) -> dict[str, Floats]:
    """Spellings of one value together. A gap is a value only beside a single other one."""
    classes: dict[str, Floats] = {}
    for cell, found in moments.items():
        value = "" if label_in(cell) is None else cell.strip().casefold()
        with np.errstate(all="ignore"):
            classes[value] = classes.get(value, 0) + found
    return {value: found for value, found in classes.items() if value or len(classes) <= 2}


@np.errstate(all="ignore")
def _looks_like_truth(name: str, classes: dict[str, Floats]) -> bool:
    if len(classes) < 2:
        return False
    is_flag = all(is_label(each) or _TRUTH_VALUES.fullmatch(each) for each in filter(None, classes))
    names_a_flag = name.lower() in ("target", "class", "gold") or _has_word(name, _FAULT_WORDS)
    if _has_word(name, _TRUTH_WORDS) or (is_flag and names_a_flag):
        return True
    # Sources of healthy negatives differ too, so their difference proves nothing.
    names_a_fault = any(_FAULT_WORDS.fullmatch(each) for each in classes)
    if _has_word(name, _ORIGIN_WORDS) and not names_a_fault:
        return False
    counts, sums, squares = np.array(list(classes.values())).T
    others = counts.sum() - counts
    freedom = counts.sum() - len(counts)
    spread = np.sqrt((squares - sums**2 / counts).sum() / freedom)
    distances = abs(sums / counts - (sums.sum() - sums) / others) / spread
    chances = special.stdtr(freedom, -distances / np.sqrt(1 / counts + 1 / others))
    # A heavy tail sets a row or two far apart.
    is_real = (chances < _BY_CHANCE) & (np.minimum(counts, others) > 2)
    if names_a_fault or (is_flag and len(classes) == 2):
        return bool((is_real & (distances > _APART)).any())
    is_far_apart = bool((is_real & (distances > _FAR_APART)).any())
    return is_far_apart and (len(classes) == 2 or _has_word(name, _HINTING_WORDS))
