"""The readers of `monitor.files`, with their progress and their remarks on stderr."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from monitor.calibration.calibration import Calibration
from monitor.cli.console import progress_bar, say, warn
from monitor.errors import InputError
from monitor.files.formats.block import Block
from monitor.files.labels import Labels
from monitor.files.outputs import naming_a_full_disk
from monitor.files.reader import read_blocks
from monitor.files.selection import Selection, select
from monitor.files.source import Listener

CONSOLE = Listener(say, warn, progress_bar)


def stream(
    file: str,
    lines_of: Callable[[Block, list[str]], list[bytes]],
    column: str | None = None,
    labels: Labels | None = None,
    note: Callable[[str], None] = say,
    check_columns: Callable[[Sequence[str]], None] = lambda _: None,
) -> None:
    """Write the lines for each block and its origins."""
    gc.freeze()  # What is loaded by now lives to the end; spare each collection from walking it.
    # Lines that scroll past on the terminal are progress enough.
    listener = Listener(note, warn, partial(progress_bar, shown=not sys.stdout.isatty()))
    with closing(read_blocks(file, column, labels, listener, check_columns)) as blocks:
        for block, origins in blocks:
            _write(b"\n".join([*lines_of(block, origins), b""]))


def read_rows(
    file: str, model: str | None, accept: Iterable[str] | None, **options: Any
) -> Selection:
    """The rows that `select` gives with these options, if they pass their checks."""
    rows = select(file, listener=CONSOLE, **options)
    for count, remark in (
        (rows.filtered, "left out {} by --where"),
        (rows.positives, "left out {} labelled positive"),
        (rows.neither, "left out {} whose label --negative does not name"),
        (0 if options.get("for_report") else rows.unlabelled, "took {} with no label as negative"),
    ):
        if count:
            say(f"{rows.name}: " + remark.format("1 row" if count == 1 else f"{count:,} rows"))
    rows.check(model, accept)
    return rows


def read_rows_for(calibration: Calibration, file: str, **options: Any) -> Selection:
    """The same, reduced and checked as the calibration's own negatives were."""
    rows = read_rows(file, calibration.model, reduction=calibration._reduction, **options)
    if (own := calibration._collected_with) and (others := rows.collected_with - {own}):
        raise InputError(f"{rows.name}: it was collected with {min(others)}, and not with {own}")
    return rows


def _write(lines: bytes) -> None:
    """Unbuffered, so that a line is out at once and a closed pipe leaves nothing to flush."""
    unwritten = memoryview(lines)
    with naming_a_full_disk("stdout"):
        while unwritten:
            unwritten = unwritten[os.write(sys.stdout.fileno(), unwritten) :]
