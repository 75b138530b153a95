"""Data to stdout, for the commands that stream."""

import os
import sys


def write_lines(lines: list[bytes]) -> None:
    """Unbuffered, so that a line is out at once and a closed pipe leaves nothing to flush."""
    unwritten = memoryview(b"\n".join([*lines, b""]))
    while unwritten:
        unwritten = unwritten[os.write(sys.stdout.fileno(), unwritten) :]
