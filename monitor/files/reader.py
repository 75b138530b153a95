"""The one reader of rows: a file or a pipe, in any format.

    source      bytes, and numbered lines, as they arrive
    formats     which format it is, and its records as `Block`s: columns of unchecked values
    open_rows   those blocks, held against the options for labels and `--where`
    RowReader   a block's fields, checked by the codec that checks a message

What is built on it only decides which rows to keep, and what to do about a bad one: `selection` for
`calibrate`, `gate` and `report`; `traffic` for `recalibrate` and `compare`; `sheets` for labels;
and `read_blocks` for the commands that stream.
"""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from monitor.arrays import Flags
from monitor.files.columns import GAPS, AskedColumns, not_a_label
from monitor.files.formats.block import Block
from monitor.files.formats.recognise import FileRows, recognise
from monitor.files.labels import Labels
from monitor.files.source import SILENT, Listener, open_input
from monitor.records.batch import FIELDS, Batch, Reject, Rows
from monitor.records.decoding.codec import rows_of
from monitor.records.spellings import NO_VALUE_WORDS, TABLE_FIELDS

_NOT_UTF8 = Reject("malformed", "the row is not UTF-8 text; save the file as UTF-8")
_WHOLE_FLOAT = re.compile(r"-?[0-9]+[.,]0|nan")
_COUNT = re.compile(r"([0-9]{1,15})([.,]0)?")
_decode_number = msgspec.json.Decoder(int | float).decode


@contextmanager
def open_rows(
    path: str | os.PathLike[str],
    column: str | None,
    labels: Labels,
    listener: Listener,
    *,
    needed: Sequence[str] = (),
    streaming: bool = False,
) -> Iterator[FileRows]:
    """A file, or `-` for stdin. The caller is to read each block's `labels`.

    Any InputError that is raised while it is open gets the file's name.
    """
    typed, asked = os.fspath(path), AskedColumns(column, labels.named_column, needed)
    with listener.progress_bar(typed) as progress, open_input(typed, progress, listener) as file:
        contents = recognise(file, asked, streaming=streaming)
        if contents.names is not None:
            labels.where.check_columns(contents.names)
            labels.check_columns(contents.names)

        def blocks() -> Iterator[Block]:
            yield from contents.blocks
            labels.finish(file)

        yield replace(contents, blocks=blocks())


def read_blocks(
    path: str,
    column: str | None = None,
    labels: Labels | None = None,
    listener: Listener = SILENT,
    check_columns: Callable[[Sequence[str]], None] = lambda _: None,
) -> Generator[tuple[Block, list[str]], None, None]:
    """Each block as soon as its lines are in, with their origins.

    `check_columns` gets the columns' names before the first row, where the format lists them.
    """
    with open_rows(path, column, labels or Labels(), listener, streaming=True) as contents:
        if contents.names is not None:
            check_columns(contents.names)
        for block in contents.blocks:
            yield block, contents.file.origins(block.numbers)


def read_batches(path: str) -> Iterator[Batch]:
    """A file's rows as a producer would send them. A bad one is refused, and left as it was."""
    reader = RowReader()
    for block, origins in read_blocks(path):
        rows = reader.rows(block)
        values = list(map(block.original, range(len(origins))))
        for row, index in enumerate(rows.sources):
            record = {name: it for name in FIELDS if (it := getattr(rows, name)[row]) is not None}
            values[index] = msgspec.json.encode(record)
        yield Batch(values, origins, rows.rejects)


class RowReader:
    """For one file, as it remembers what it has read."""

    def __init__(self, labels: Labels | None = None) -> None:
        self.labels = labels or Labels()
        self._float_columns = {"id", "segment"}

    def rows(self, block: Block) -> Rows:
        columns = {name: self.values(block, name) for name in FIELDS}
        rejects: dict[int, Reject] = {}
        if not block.json_values:
            for name in {*TABLE_FIELDS} - {"label", "conversation_id"}:
                rejects |= dict.fromkeys(_not_utf8(block.column(name) or ()), _NOT_UTF8)
        if not self._has_own_labels(block):
            for index, label in enumerate(columns["label"]):
                if isinstance(label, str):
                    rejects[index] = Reject("malformed", not_a_label(label))
        rejects |= {at: Reject("invalid_margin", why) for at, why in block.bad_margins.items()}
        rejects |= block.broken | block.not_messages
        return rows_of(range(len(block.numbers)), columns, rejects)

    def values(self, block: Block, name: str) -> list[Any]:
        """A field of a margin record, for the codec. In a table, an empty cell is an absent one."""
        if name == "margin":
            return block.margins
        if name == "label" and not self._has_own_labels(block):
            return self.labels.read(block)
        if block.json_values:
            return block.json_values(name)
        if name in ("metadata", "served") or not (cells := block.column(name)):
            return [None] * len(block.numbers)
        texts = [cell.strip() or None for cell in cells]
        if name == "timestamp":
            return list(map(_timestamp, texts))
        if name == "stopped":
            return [{"true": True, "false": False}.get(f"{text}".lower()) for text in texts]
        if name == "conversation_id":
            return list(map(_conversation, texts))
        if name != "segment" and not GAPS.isdisjoint(texts):  # NA is North America too.
            texts = [None if text in GAPS else text for text in texts]
        return self._made_whole(name, texts) if name in self._float_columns else texts

    def stopped(self, block: Block) -> Flags:
        flags = self.values(block, "stopped")
        return np.array([it is True for it in flags]) if any(flags) else np.zeros(len(flags), bool)

    def _has_own_labels(self, block: Block) -> bool:
        return block.json_values is not None and self.labels.is_usual

    def _made_whole(self, name: str, texts: list[str | None]) -> list[str | None]:
        """One gap turns a data frame's integers into floats. Among others, `3.0` is just text."""
        if not all(map(_WHOLE_FLOAT.fullmatch, filter(None, texts))):
            self._float_columns.remove(name)
            return texts
        return [None if text in (None, "nan") else f"{text}"[:-2] for text in texts]


def lengths_in(block: Block) -> list[int | None]:
    """Each row's tokens: those of its list, or else its count under `tokens`, as in a claim."""
    cells = block.column("tokens") or [""] * len(block.numbers)
    return [
        len(margin) if type(margin) is list and margin else _count(cell)
        for margin, cell in zip(block.margins, cells, strict=True)
    ]


def _count(cell: str) -> int | None:
    return int(found[1]) if cell and (found := _COUNT.fullmatch(cell.strip())) else None


def _not_utf8(cells: Sequence[str]) -> list[int]:
    """Such bytes were decoded as lone surrogates, which cannot be encoded again."""
    if "".join(cells).isascii():
        return []
    return [at for at, cell in enumerate(cells) if cell.encode(errors="ignore").decode() != cell]


def _timestamp(text: str | None) -> Any:
    if text is not None:
        with suppress(msgspec.DecodeError, UnicodeError):
            return _decode_number(text)
    return text


def _conversation(text: str | None) -> str | None:
    """Rows that say `NA` are not one conversation, and no bytes there are a cause for a reject."""
    if text is None or text.casefold() in NO_VALUE_WORDS:
        return None
    text = text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text
    return text.encode(errors="backslashreplace").decode()
