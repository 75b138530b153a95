"""The real command, with traps at moments that cannot be hit from outside.

A test arms a trap by creating a file of its name in the folder $TRAPS. The trap springs once, and
removes the file.
"""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from tests.support.waiting import eventually

TAKEOVER_POINTS = ("before_fence", "after_fence", "before_seek")
FREEZE_POINTS = (*TAKEOVER_POINTS, "before_begin", "before_offsets", "before_end")
SEQUENCE_LIMIT = 3000
# A thawed replica hears from the group this late, so that only fencing can stop its stale work.
_DEAF_SECONDS = 2.0
_thawed_at = []


class Traps:
    """The test's side."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.options = {
            "launcher": [sys.executable, "-m", "tests.support.sabotage"],
            "environment": {"TRAPS": str(folder)},
        }

    def arm(self, name):
        (self.folder / name).touch()

    def disarm(self, name):
        (self.folder / name).unlink(missing_ok=True)

    def has_sprung(self, name):
        return not (self.folder / name).exists()

    def wait(self, name):
        eventually(lambda: self.has_sprung(name), what=f"the trap {name}")


def _springs(name):
    try:
        Path(os.environ["TRAPS"], name).unlink()
    except FileNotFoundError:
        return False
    return True


def _freeze(point):
    if _springs(point):
        os.kill(os.getpid(), signal.SIGSTOP)
        _thawed_at.append(time.monotonic())


def _around(owner, name):
    def install(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))

    return install


def _set_traps():
    from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, errors
    from aiokafka.producer.transaction_manager import TransactionManager
    from aiokafka.protocol.commit import OffsetFetchRequest, OffsetFetchResponse_v3
    from aiokafka.protocol.fetch import FetchRequest
    from aiokafka.protocol.group import HeartbeatRequest

    from monitor.transport import health
    from monitor.transport.kafka import partition, session, sink

    @_around(AIOKafkaProducer, "start")
    async def _(start, producer):
        _freeze("before_fence")
        await start(producer)
        _freeze("after_fence")

    @_around(AIOKafkaConsumer, "resume")
    def _(resume, *args):
        _freeze("before_seek")
        resume(*args)

    @_around(AIOKafkaProducer, "begin_transaction")
    async def _(begin, producer):
        _freeze("before_begin")
        await begin(producer)

    @_around(AIOKafkaProducer, "send_offsets_to_transaction")
    async def _(send_offsets, *args):
        _freeze("before_offsets")
        await send_offsets(*args)

    @_around(AIOKafkaProducer, "commit_transaction")
    async def _(commit, producer):
        _freeze("before_end")
        if _springs("commit_never_sent"):
            raise TimeoutError
        await commit(producer)
        if _springs("commit_unanswered"):
            raise TimeoutError

    @_around(AIOKafkaConsumer, "getmany")
    async def _(getmany, *args, **options):
        records = await getmany(*args, **options)
        if records and _springs("fetch_fails_after_advancing"):
            raise errors.CorruptRecordException("sabotage")
        return records

    @_around(AIOKafkaClient, "send")
    async def _(send, client, node, request, **options):
        if isinstance(request, OffsetFetchRequest) and _springs("coordinator_is_loading"):
            return OffsetFetchResponse_v3(0, [], errors.CoordinatorLoadInProgressError.errno)
        if isinstance(request, HeartbeatRequest) and _thawed_at:
            await asyncio.sleep(_thawed_at[-1] + _DEAF_SECONDS - time.monotonic())
        if isinstance(request, FetchRequest):
            if _springs("fetcher_dies"):
                raise KeyError(node)
            if Path(os.environ["TRAPS"], "fetches_fail").exists():
                partition.UNSERVED_SECONDS = 1
                raise errors.NodeNotReadyError
        return await send(client, node, request, **options)

    @_around(session.Session, "_fetch")
    async def _(fetch, *args):
        if _springs("loop_hangs"):
            health.STUCK_AFTER_SECONDS = 1
            await asyncio.Event().wait()
        await fetch(*args)

    if _springs("short_sequences"):
        sink.RECORDS_PER_PRODUCER = SEQUENCE_LIMIT * sink.RECORDS_PER_PRODUCER // 2**31

        @_around(TransactionManager, "increment_sequence_number")
        def _(increment, manager, target, count):
            increment(manager, target, count)
            if manager.sequence_number(target) >= SEQUENCE_LIMIT:
                increment(manager, target, -2 * SEQUENCE_LIMIT)


if __name__ == "__main__":
    from monitor.cli.app import main

    _set_traps()
    main()
