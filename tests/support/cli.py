"""Run the command as a user would."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "monitor"]


def probe_monitor(*arguments, stdin=None, **options):
    """Returns the CompletedProcess, with text output."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin or "",
        capture_output=True,
        text=True,
        **options,
    )
