"""How a client is given up, even when the broker is gone."""

from typing import Any

from monitor.transport.kafka.tasks import TaskScope

_LEAVE_SECONDS = 2.0


async def close_consumer(scope: TaskScope, consumer: Any) -> None:
    """Leave the group if the broker answers soon. Never raises."""
    await scope.attempt(consumer.stop(), _LEAVE_SECONDS)
    await _close_sockets(scope, consumer._client)


async def discard_producer(scope: TaskScope, producer: Any) -> None:
    """Stop at once, flushing nothing. The next producer's `start` aborts what is left open."""
    await scope.attempt(producer.stop(), 0)
    await _close_sockets(scope, producer.client)


async def _close_sockets(scope: TaskScope, client: Any) -> None:
    """A `stop` that hung never reached them."""
    await scope.cancel()
    await scope.attempt(client.close(), 0.2)
    await scope.cancel()
