"""Run the command with a pseudo-terminal as its stderr."""

import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.cli import COMMAND


def on_a_terminal(*arguments):
    """Returns the CompletedProcess, and all that was written to the terminal."""
    screen, device = pty.openpty()

    def watch():
        shown = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while data := os.read(screen, 65536):
                shown += data
        os.close(screen)
        return shown.decode()

    with ThreadPoolExecutor() as pool:
        shown = pool.submit(watch)
        try:
            done = subprocess.run(
                [*COMMAND, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=device,
                text=True,
                env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
            )
        finally:
            os.close(device)
        return done, shown.result()
