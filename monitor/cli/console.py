"""Messages and progress go to stderr; stdout is for data."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monitor.errors import visible
from monitor.files.source import STDIN, OnProgress


def say(*messages: str) -> None:
    for message in messages:
        print(visible(message), file=sys.stderr, flush=True)


def warn(*messages: str) -> None:
    say(*(f"warning: {message}" for message in messages))


@contextmanager
def progress_bar(
    name: str, *, shown: bool = True, in_bytes: bool = True
) -> Iterator[OnProgress | None]:
    """The `progress` argument for reading a file: a bar on stderr, when that is a terminal."""
    is_being_typed = name == STDIN and sys.stdin.isatty()
    if not shown or is_being_typed or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(visible(Path(name).name), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
