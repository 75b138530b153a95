"""A job that reads a whole topic in the order of time, and now and then publishes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Entry:
    """A message of the journal: the topic that an observer publishes to and is restored from."""

    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]


class Observer(Protocol):
    """It has state, so it is given each message once. None of these block or raise."""

    @property
    def outbox(self) -> Sequence[Entry]:
        """What is still to be published, in order. It only grows until `published`."""

    @property
    def count(self) -> int:
        """A running total, kept with the offsets for whoever takes over."""

    def read(self, values: Sequence[bytes | None]) -> None: ...

    def published(self, entries: int) -> None:
        """That many from the start of the outbox are in the journal."""

    def committed(self) -> None:
        """All that was read is committed."""

    def expired(self, records: int) -> None:
        """The source deleted records before we read them."""

    def restore(self, journal: Sequence[Entry], count: int) -> None:
        """Drop all state, the outbox too, and go on from where this journal ends."""
