"""Ending a stream on SIGTERM without cutting a batch, or a line of output, in half."""

import signal
from collections.abc import Iterator
from typing import TypeVar

Item = TypeVar("Item")


class _Terminated(BaseException):
    pass


def until_terminated(items: Iterator[Item]) -> Iterator[Item]:
    """SIGTERM ends the wait for the next item at once, but lets the caller finish this one."""
    is_waiting = is_terminated = False

    def on_sigterm(*_: object) -> None:
        nonlocal is_terminated, is_waiting
        is_terminated = True
        if is_waiting:
            is_waiting = False
            raise _Terminated

    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        while True:
            is_waiting = True
            item = None if is_terminated else next(items, None)
            is_waiting = False
            if item is None:
                return
            yield item
    except _Terminated:
        return
    finally:
        is_waiting = False
