"""The three routes that both daemons serve."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from monitor.errors import ConfigError
from monitor.transport.health import Health

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    host: str, port: int, registry: CollectorRegistry, health: Health
) -> AsyncIterator[int]:
    """Serve on the running loop, and give the port in use. Raises ConfigError if it is taken."""

    async def healthy(_: web.Request) -> web.Response:
        return _answer("the loop is stuck" if health.is_stuck else None)

    async def ready(_: web.Request) -> web.Response:
        return _answer(health.problem)

    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_get("/-/healthy", healthy)
    app.router.add_get("/-/ready", ready)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"cannot serve HTTP on {host}:{port} ({error}); choose another host or port"
            ) from None
        port = runner.addresses[0][1]
        log.info("listening", {"host": host, "port": port})
        yield port
    finally:
        await runner.cleanup()


def _answer(problem: str | None) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")
