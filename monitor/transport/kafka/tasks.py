"""Deadlines for clients that have none.

With the broker down, aiokafka's `stop` hangs, and its background tasks retry for ever and swallow
a cancellation. A client that we have given up must not linger, or it would leak and might reach the
broker later. So each client is started inside a TaskScope, which remembers every task that descends
from that start and can end them all.
"""

import asyncio
import random
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_current_scope: ContextVar["TaskScope | None"] = ContextVar("task_scope", default=None)
_CANCEL_ROUNDS = 20


class TaskScope:
    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        asyncio.get_running_loop().set_task_factory(_scoped_task)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`; the tasks it starts, and theirs, belong to this scope."""
        with self._entered():
            return await work

    async def attempt(self, work: Coroutine[Any, Any, object], seconds: float) -> None:
        """Give `work` a deadline and ignore how it ends. `cancel` ends it if it overran."""
        with self._entered():
            task = asyncio.create_task(work)
        task.add_done_callback(_ignore_outcome)
        await asyncio.wait([task], timeout=seconds)

    async def cancel(self) -> None:
        """End every task of the scope. Does not block for long, and never raises."""
        for _ in range(_CANCEL_ROUNDS):
            if not self.tasks:
                return
            for task in self.tasks:
                task.cancel()
                task.add_done_callback(_ignore_outcome)
            await asyncio.wait(self.tasks, timeout=0.01)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        token = _current_scope.set(self)
        try:
            yield
        finally:
            _current_scope.reset(token)


def _scoped_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(work, loop=loop, **options)
    if (scope := _current_scope.get()) is not None:
        scope.tasks.add(task)
        task.add_done_callback(scope.tasks.discard)
    return task


def _ignore_outcome(task: asyncio.Task[Any]) -> None:
    if not task.cancelled():
        task.exception()


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Sleep, but wake as soon as `event` is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class Backoff:
    """Pauses that double from 0.1 s to 5 s, with jitter so that replicas do not retry in step."""

    def __init__(self) -> None:
        self.failures = 0

    def reset(self) -> None:
        self.failures = 0

    async def wait(self, stopping: asyncio.Event) -> None:
        seconds = min(0.1 * 2 ** min(self.failures, 10), 5.0)
        self.failures += 1
        await wait_for_event(stopping, seconds * random.uniform(0.7, 1.0))
