"""A daemon's process: signals, and the garbage collector."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

log = logging.getLogger(__name__)

_COLLECT_SECONDS = 5.0


@dataclass(frozen=True)
class Signals:
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    """Set by SIGTERM and SIGINT."""
    hangup: asyncio.Event = field(default_factory=asyncio.Event)
    """Set by SIGHUP; whoever reloads clears it."""


def run_daemon(main: Callable[[Signals], Awaitable[None]]) -> None:
    """Run `main` to its end. It should drain and return once `stopping` is set."""
    # A batch is tens of thousands of short-lived objects with no cycles among them; at the default
    # threshold the collector would walk them over and over.
    gc.freeze()
    gc.set_threshold(100_000)

    async def with_signals() -> None:
        signals, loop = Signals(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, signals.stopping.set)
        loop.add_signal_handler(signal.SIGINT, signals.stopping.set)
        loop.add_signal_handler(signal.SIGHUP, signals.hangup.set)
        loop.set_exception_handler(_log_unless_abandoned)
        _collect_garbage(loop)
        await main(signals)
        log.info("stopped")

    asyncio.run(with_signals())


def _collect_garbage(loop: asyncio.AbstractEventLoop) -> None:
    """A discarded Kafka client is a cycle of few objects that holds megabytes: go by the clock."""
    gc.collect()
    loop.call_later(_COLLECT_SECONDS, _collect_garbage, loop)


def _log_unless_abandoned(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A Kafka client that we gave up leaves failed futures behind; we logged its cause already."""
    is_from_kafka = type(context.get("exception")).__module__.startswith("aiokafka")
    if not is_from_kafka and "conn" not in context:
        loop.default_exception_handler(context)
