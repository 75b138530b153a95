"""A progress bar on stderr, when that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monitor.files.source import STDIN, Progress


@contextmanager
def reading(name: str | Path, *, shown: bool = True) -> Iterator[Progress | None]:
    """The `progress` argument for a reader in `monitor.files.margins`."""
    is_being_typed = str(name) == STDIN and sys.stdin.isatty()
    if not shown or is_being_typed or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        label = "".join(filter(str.isprintable, Path(name).name))
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
