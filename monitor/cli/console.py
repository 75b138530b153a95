"""Messages and progress go to stderr; stdout is for data."""

import sys
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    ANSWER_IS_NO = 1
    BAD_INPUT = 2
    FAILED = 3


def say(message: str) -> None:
    """Print one message, with control characters escaped so that users' text stays text."""
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)
    print(shown, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
