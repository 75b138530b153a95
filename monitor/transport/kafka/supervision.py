"""Keeping a Kafka session going through outages."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from monitor.errors import ConfigError
from monitor.transport.health import Health
from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.failures import CLIENT_ERRORS, explain
from monitor.transport.kafka.header_names import tolerate_bad_header_names
from monitor.transport.kafka.tasks import Backoff

log = logging.getLogger(__name__)

_STEADY_SECONDS = 30.0
# A topic that was created a moment ago may not have reached the broker that we ask.
_FIRST_CONTACT_TRIES = 4


async def supervise(
    cluster: Cluster,
    session: Callable[[], Awaitable[None]],
    health: Health,
    stopping: asyncio.Event,
) -> None:
    """Run `session` whenever the cluster answers, until `stopping` is set.

    A session returns to stop or to be replaced, and raises one of CLIENT_ERRORS when it is broken.
    It clears `health` once it works. A ConfigError ends the process only if we never got started:
    later, the topic or the login may well come back.
    """
    backoff, refusals = Backoff(), 0
    try:
        while not stopping.is_set():
            health.turn()
            began = time.monotonic()
            try:
                await _unless_stopping(cluster.refresh(), stopping)
                if not stopping.is_set():
                    await session()
            except ConfigError as error:
                if cluster.topics:
                    health.report(explain(error))
                elif (refusals := refusals + 1) >= _FIRST_CONTACT_TRIES:
                    raise
                else:
                    backoff.failures = refusals
            except UnicodeDecodeError:
                log.warning("bad_header_name", {"action": "replacing what is not UTF-8"})
                tolerate_bad_header_names()
            except CLIENT_ERRORS as error:
                health.report(explain(error))
            if time.monotonic() - began > _STEADY_SECONDS:
                backoff.reset()
            health.turn()
            await backoff.wait(stopping)
    finally:
        cluster.close()


async def _unless_stopping(work: Awaitable[None], stopping: asyncio.Event) -> None:
    task, stop = asyncio.ensure_future(work), asyncio.ensure_future(stopping.wait())
    try:
        await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
    finally:
        task.cancel()
        stop.cancel()
