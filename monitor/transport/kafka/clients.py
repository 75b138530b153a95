"""What every group member sets, and how a client is given up even when the broker is gone."""

from typing import Any

from aiokafka import errors

from monitor.transport.kafka.cluster import Cluster
from monitor.transport.kafka.tasks import TaskScope

_LEAVE_SECONDS = 2.0


def member_options(cluster: Cluster) -> dict[str, Any]:
    """Keyword arguments for a consumer in a group."""
    session_ms = cluster.settings.session_timeout_ms
    return {
        **cluster.client_options(),
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        # Any other value skips expired records without telling us.
        "auto_offset_reset": "none",
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(session_ms // 4, 1000),
        "request_timeout_ms": session_ms + 20_000,
        "metadata_max_age_ms": 5_000,
    }


def check_fetcher(consumer: Any) -> None:
    """Raises if aiokafka's fetching task has died, after which `getmany` just looks idle."""
    fetching = consumer._fetcher.error_future
    if fetching.done():
        cause = None if fetching.cancelled() else fetching.exception()
        raise errors.KafkaError("the consumer stopped fetching") from cause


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
