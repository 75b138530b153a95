"""Margins from a serving process to Kafka, without ever making a request wait."""

import asyncio
import math
import os
import weakref
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from monitor.config.loading import load_settings
from monitor.config.settings import Settings
from monitor.errors import ConfigError, InputError
from monitor.records.models import VerifiedClaim
from monitor.serving.background import show_details
from monitor.serving.messages import Fields, Margin, fields_of, message_of, record_in

if TYPE_CHECKING:
    from monitor.serving.outbox import Outbox

MAX_BUFFERED = 100_000
MAX_BUFFERED_BYTES = 64 * 1024 * 1024
WAIT_SECONDS = 10.0
# With its key and its batch, a message must fit a topic's usual limit of 1 MiB.
_LONGEST_LIST_BYTES = 1_000_000
_UNREAD = (
    "so the daemon would not read a Publisher's records; "
    "give them a topic and a configuration of their own"
)


class Publisher:
    """Make one with `from_config`. Threads and tasks may share it.

    After a fork, or if it is pickled, each process has its own buffer, connections and counts.
    """

    def __init__(self, path: Path, max_buffered: int, max_buffered_bytes: int) -> None:
        # Here, so that a program which publishes nothing loads no Kafka library.
        from monitor.kafka.client.appender import Appender
        from monitor.serving.outbox import Outbox

        settings = load_settings(path)
        if cause := _why_unread(settings):
            raise ConfigError(f"{path}: {cause}, {_UNREAD}")
        show_details()
        Appender.check(settings.kafka)
        self._new_outbox = partial(
            Outbox, settings.kafka, max_buffered, max_buffered_bytes, WAIT_SECONDS
        )
        self._max_message_bytes = settings.kafka.max_message_bytes
        self._unread_probes = _unread_probes(settings)
        self._arguments = (path.absolute(), max_buffered, max_buffered_bytes)
        self._outboxes: dict[int, Outbox] = {}
        """By process id. A child leaves its parent's alone, with its margins and its locks."""
        weakref.finalize(self, _let_go, self._outboxes).atexit = False

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        max_buffered: int = MAX_BUFFERED,
        max_buffered_bytes: int = MAX_BUFFERED_BYTES,
    ) -> Self:
        """Publish to the margins topic of the daemon's configuration.

        It needs no calibration file, and no broker yet. Raises InputError for a configuration that
        is not valid, or with which the daemon would not read these records.
        """
        if min(max_buffered, max_buffered_bytes) < 1:
            raise InputError("max_buffered and max_buffered_bytes must be at least 1")
        return cls(Path(path), max_buffered, max_buffered_bytes)

    def publish(self, margin: Margin, **fields: Unpack[Fields]) -> None:
        """Buffer one margin record and return. If the buffer is full, drop it, count it and log.

        `margin` is one request's: a number, or its tokens' margins as a list, array or tensor.
        `served` is the claim that the server acted on, and gives any field that is left out.
        Raises InputError for a record that its probe could never score, and never because of Kafka.
        """
        if isinstance(served := fields.get("served"), VerifiedClaim):
            fields = fields_of(served) | fields
        message = message_of(margin, fields)
        is_long = len(message) > min(self._max_message_bytes, _LONGEST_LIST_BYTES)
        if is_long and isinstance(served, VerifiedClaim):
            message = message_of(served.margin, fields)
        record = record_in(message, self._max_message_bytes)
        if record.probe_id in self._unread_probes:
            raise InputError(f"{self._unread_probes[record.probe_id]}, {_UNREAD}")
        conversation = record.conversation_id
        self._outbox.put(conversation.encode() if conversation else None, message)

    def _publish_unscorable(self, fields: Fields) -> None:
        """For a server that nobody watches for errors: the daemon rejects it, and that alerts."""
        self._outbox.put(None, message_of(math.nan, fields))

    @property
    def sent(self) -> int:
        """The margins that Kafka has acknowledged."""
        return self._outbox.sent

    @property
    def buffered(self) -> int:
        """The margins that are neither sent nor dropped yet."""
        return self._outbox.buffered

    @property
    def dropped(self) -> int:
        """The margins given up: the buffer was full, the topic refused them, or it was closed."""
        return self._outbox.dropped

    def flush(self, timeout: float | None = WAIT_SECONDS) -> bool:
        """Wait until no margin published so far is buffered. False if the seconds ran out first."""
        return self._outbox.flush(timeout)

    def close(self, timeout: float | None = WAIT_SECONDS) -> None:
        """Flush, and drop what is left and all that comes later. A normal exit does this too."""
        self._outbox.close(timeout)

    async def aflush(self, timeout: float | None = WAIT_SECONDS) -> bool:
        """`flush`, while the event loop goes on."""
        return await asyncio.to_thread(self.flush, timeout)

    async def aclose(self, timeout: float | None = WAIT_SECONDS) -> None:
        """`close`, while the event loop goes on."""
        await asyncio.to_thread(self.close, timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _outbox(self) -> "Outbox":
        process = os.getpid()
        return self._outboxes.get(process) or self._outboxes.setdefault(process, self._new_outbox())


def _let_go(outboxes: dict[int, "Outbox"]) -> None:
    if outbox := outboxes.get(os.getpid()):
        outbox.close_soon()


def _unread_probes(settings: Settings) -> dict[str, str]:
    """Those that look elsewhere for their margin, each with the setting that says so."""
    return {
        name: f"probes.{name}.margin_field is {probe.margin_field!r}"
        for name, probe in settings.probes.items()
        if probe.margin_field not in (None, "margin")
    }


def _why_unread(settings: Settings) -> str:
    for name, place in settings.fields.items():
        if place != name:
            return f"fields.{name} is {place!r}"
    if settings.only:
        return "`only` skips every message that lacks its values"
    probes, elsewhere = settings.probes, _unread_probes(settings)
    required = [name for name in elsewhere if probes[name].margin_required]
    # Once one probe finds its `margin_field` in a message, each of the others must find its own.
    is_found = any(probe.margin_field == "margin" for probe in probes.values())
    if len(elsewhere) == len(probes) or (is_found and required):
        return elsewhere[next(iter(required or elsewhere))]
    return ""
