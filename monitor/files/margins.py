"""Reading margins from a file or a pipe, in any format that docs/files.md lists.

Every function raises InputError, naming the file, for input that cannot be used.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from monitor.core.batch import Batch
from monitor.core.calibration import MAX_NEGATIVES
from monitor.core.conformal import Floats
from monitor.core.margins import Aggregate, Direction
from monitor.errors import InputError
from monitor.files import cells
from monitor.files.formats import Records, Table, json_margin_key, recognise
from monitor.files.json_records import as_message
from monitor.files.messages import batch_of_lines, batch_of_rows
from monitor.files.selection import Selection
from monitor.files.source import Lines, Progress, Source, as_text, open_source
from monitor.files.where import Where

_MOST_NAMES_KEPT = 100


@dataclass(frozen=True)
class Negatives:
    margins: Floats
    """One a row, reduced, in the producer's sign."""
    positives: int
    """Rows left out because they are labelled positive."""
    filtered: int
    """Rows left out by `where`."""
    unlabelled: int
    """How many of `margins` had no label."""
    models: frozenset[str]
    probe_ids: frozenset[str]
    notes: tuple[str, ...]
    """What was inferred or skipped, for the user to see."""
    warnings: tuple[str, ...]


def read_negatives(
    path: str | os.PathLike[str],
    *,
    column: str | None = None,
    where: Iterable[str] = (),
    aggregate: Aggregate | None = None,
    direction: Direction = "high",
    progress: Progress | None = None,
) -> Negatives:
    """Every row that meets `where` and is not labelled positive. One bad row refuses the file."""
    conditions = Where(map(as_text, where))
    parts: list[Floats] = [np.empty(0)]
    count = unlabelled = 0
    names: dict[str, set[str]] = {"model": set(), "probe_id": set()}
    with opened(path, progress) as source:
        selection = Selection(
            source,
            column=column,
            where=conditions,
            aggregate=aggregate,
            direction=direction,
            keep_positives=False,
        )
        check_count(selection.certain_rows, "negatives")
        for selected in selection:
            check_count(count := count + len(selected.margins), "negatives")
            parts.append(selected.margins)
            unlabelled += int((selected.labels == cells.UNLABELLED).sum())
            for field, found in names.items():
                if len(found) < _MOST_NAMES_KEPT:
                    found.update(filter(None, map(str.strip, set(selected.column(field) or ()))))
    return Negatives(
        margins=np.concatenate(parts),
        positives=selection.positives_left_out,
        filtered=selection.filtered,
        unlabelled=unlabelled,
        models=frozenset(names["model"]),
        probe_ids=frozenset(names["probe_id"]),
        notes=tuple(f"{source.name}: {note}" for note in selection.notes),
        warnings=tuple(f"{source.name}: {warning}" for warning in selection.warnings),
    )


def read_batches(
    source: str,
    *,
    column: str | None = None,
    progress: Progress | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> Iterator[Batch]:
    """Stream a file, or `-` for stdin, as JSON messages, each batch as soon as its lines are in.

    JSON Lines pass through untouched unless the margins are under another key. A bad row is in
    `Batch.refused`, or is a message that the scorer rejects. `note` hears what was inferred.
    """
    with opened(source, progress) as stream:
        contents = recognise(stream, column)
        if isinstance(contents, Table):
            notes = contents.notes
            batches = (batch_of_rows(stream.name, rows) for rows in contents.rows)
        else:
            key, notes = _streamed_key(stream, contents, column)
            batches = (batch_of_lines(stream.name, lines) for lines in _messages(contents, key))
        for text in notes:
            note(f"{stream.name}: {text}")
        yield from (batch for batch in batches if batch.values)


def _streamed_key(
    source: Source, records: Records, column: str | None
) -> tuple[str | None, list[str]]:
    """A live stream's first record may just lack its margin, so no other key is guessed there."""
    if column is None and source.size is None:
        return None, []
    try:
        return json_margin_key(records, column)
    except InputError as error:
        return None, [str(error)]


def _messages(records: Records, key: str | None) -> Iterator[Lines]:
    for lines in records.lines:
        if key is not None or records.has_bare_margins:
            lines.values = [as_message(value, key) for value in lines.values]
        yield lines


@contextmanager
def opened(path: str | os.PathLike[str], progress: Progress | None) -> Iterator[Source]:
    """An open source, whose name is put before each InputError raised while it is read."""
    with open_source(path, progress) as source:
        try:
            yield source
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from None


def check_count(count: int, what: str) -> None:
    if count > MAX_NEGATIVES:
        raise InputError(f"over the limit of {MAX_NEGATIVES:,} {what}; use a random sample")
