"""The demo's engine, with no broker: batches of a shared input in, a list of messages out."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from monitor.daemon.job import Job, Message, Status, reject_headers
from monitor.records.batch import Batch
from monitor.waiting import wait_for_event

_IDLE_SECONDS = 0.1


class MemoryEngine:
    def __init__(self, batches: Iterable[Batch], on_caught_up: Callable[[], None]) -> None:
        self.status, self.unread, self._on_caught_up = Status(), deque(batches), on_caught_up
        self.published: list[tuple[str, Message]] = []

    async def run(self, job: Job[Any], stopping: asyncio.Event) -> None:
        self.status.health.clear()
        while not stopping.is_set():
            self.status.health.turn()
            if self.unread:
                self._step(job, self.unread[0])
                self.unread.popleft()
                if not self.unread:
                    self._on_caught_up()
            await wait_for_event(stopping, 0 if self.unread else _IDLE_SECONDS)

    def _step(self, job: Job[Any], batch: Batch) -> None:
        read_at, result = time.time(), job.process(batch)
        replies = [
            (topic, Message(None, value, {}))
            for topic, each in result.replies.items()
            for value in each.values
        ]
        self.published += [*replies, *result.messages]
        for index, reject in result.rejects.items():
            message = Message(
                None, batch.values[index], reject_headers(reject, batch.origins[index])
            )
            self.published.append((job.topics.rejects or "", message))
        job.count(result.counts)
        self.status.committed(np.full(len(replies), read_at))
