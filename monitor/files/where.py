"""`--where COLUMN=VALUE` and `--where COLUMN!=VALUE`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from monitor.errors import InputError
from monitor.files import columns
from monitor.files.columns import require_column
from monitor.files.formats.block import Block
from monitor.files.source import as_text
from monitor.records.batch import map_distinct
from monitor.records.spellings import label_in

_CONDITION = re.compile(r"(.+?)(!=|==|=)(.*)", re.S)
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)[.,]0")
_MOST_VALUES_KEPT = 100


@dataclass
class _Column:
    name: str
    allowed: set[str] = field(default_factory=set)
    barred: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)
    exists: bool = False

    def key(self, text: str) -> str:
        """Letter case counts, except in true and false; 3.0 is 3, as pandas may have saved it."""
        text = unicodedata.normalize("NFC", text.strip())
        if columns.column_name(self.name) == "label" and label_in(text) in (0, 1):
            return str(label_in(text))
        if whole := _WHOLE_FLOAT.fullmatch(text):
            return whole[1]
        return text.lower() if text.lower() in ("true", "false") else text

    def admits(self, cell: str) -> bool:
        key = self.key(cell)
        if len(self.seen) < _MOST_VALUES_KEPT or key in self.allowed or key in self.barred:
            self.seen.add(key)
        return key not in self.barred and (not self.allowed or key in self.allowed)


class Where:
    """A row must meet the conditions on every column. Several `=` on one column mean any."""

    def __init__(self, conditions: Iterable[str]) -> None:
        self._columns: dict[str, _Column] = {}
        self.conditions = tuple(map(as_text, conditions))
        for condition in self.conditions:
            match = _CONDITION.fullmatch(condition)
            if match is None or not match[1].strip("! "):
                raise InputError(
                    f"--where {columns.quoted(condition)}: write COLUMN=VALUE or COLUMN!=VALUE"
                )
            name, operator, value = match[1].strip(), match[2], match[3]
            column = self._columns.setdefault(columns.column_name(name), _Column(name))
            (column.barred if operator == "!=" else column.allowed).add(column.key(value))

    def check_columns(self, names: Sequence[str]) -> None:
        for column in self._columns.values():
            require_column(names, column.name, "--where")

    def names(self, column: str) -> bool:
        return column in self._columns

    def admits(self, block: Block) -> NDArray[np.bool_]:
        admitted = np.ones(len(block.numbers), dtype=bool)
        for column in self._columns.values():
            found = block.column(column.name)
            column.exists |= found is not None
            admitted &= map_distinct(column.admits, found or [""] * len(admitted))
        return admitted

    def unmatched(self) -> Iterator[str]:
        """After the last row: values that no row had. Raises InputError for such a column."""
        for column in self._columns.values():
            if not column.exists:
                raise InputError(f"--where: no row has {columns.quoted(column.name)}")
            for value in sorted((column.allowed | column.barred) - column.seen):
                yield (
                    f"--where: no row has {column.name} {columns.quoted(value)}; "
                    f"its values are {columns.listed(sorted(column.seen))}"
                )
