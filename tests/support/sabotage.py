"""The real command, with traps at moments that cannot be hit from outside.

A test arms a trap by creating a file of its name in the folder $TRAPS. The trap springs once, and
removes the file.
"""

import asyncio
import itertools
import os
import signal
import sys
import time
from pathlib import Path

from tests.support.waiting import eventually

TAKEOVER_POINTS = ("before_fence", "after_fence", "before_seek")
FREEZE_POINTS = (*TAKEOVER_POINTS, "before_begin", "before_offsets", "before_end")
RECORDS_BEFORE_WRAP = 1500
# A thawed replica hears from the group this late, so that only fencing can stop its stale work.
_DEAF_SECONDS = 2.0
_thawed_at = []
_writes = itertools.count(1)
_OLDER_BROKERS = {
    "broker_is_old": {9: (0, 6), 28: (0, 2)},  # OffsetFetch and TxnOffsetCommit.
    "broker_fetches_by_name": {1: (4, 12)},  # As Kafka 2.8 and 3.0 do.
}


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


def _is_armed(name):
    return Path(os.environ["TRAPS"], name).exists()


def _set_traps():
    from aiokafka.protocol.commit import OffsetFetchResponse_v3

    from monitor.daemon import job
    from monitor.daemon.jobs.score import ScoreJob, ScorerMetrics
    from monitor.kafka.client import connections, producer, reader
    from monitor.kafka.client.errors import BrokerError, Code, UnansweredError, check
    from monitor.kafka.client.login import connection as credentials
    from monitor.kafka.engine import engine
    from monitor.kafka.engine.takeover import Fencing

    @_around(engine, "abort_without_heir")
    async def _(abort, *args):
        if _springs("hangs_after_joining"):
            await asyncio.Event().wait()
        await abort(*args)

    @_around(Fencing, "fence")
    async def _(fence, *args):
        _freeze("before_fence")
        await fence(*args)

    @_around(Fencing, "own_identity")
    async def _(own_identity, fencing):
        identity = await own_identity(fencing)
        _freeze("after_fence")
        return identity

    @_around(reader.Reader, "seek")
    def _(seek, *args):
        _freeze("before_seek")
        seek(*args)

    @_around(reader.Reader, "take")
    def _(take, *args, **options):
        runs = take(*args, **options)
        if runs:
            _freeze("before_begin")
            if _springs("fetch_fails_after_advancing"):
                raise BrokerError("sabotage")
        return runs

    @_around(reader.Reader, "fetch")
    async def _(fetch, *args):
        if _springs("loop_hangs"):
            job.STUCK_AFTER_SECONDS = 1
            await asyncio.Event().wait()
        await fetch(*args)

    @_around(producer.Producer, "commit")
    async def _(commit, sender, *args):
        if _is_armed("before_offsets") or _is_armed("before_end"):
            await sender.flush()  # So that the transaction is open, with its outputs written.
        _freeze("before_offsets")
        await commit(sender, *args)

    @_around(connections.Connections, "send")
    async def _(send, pool, address, purpose, request, *deadline):
        name = type(request).__name__
        if name == "ProduceRequest" and _springs("dies_before_write"):
            os._exit(1)
        if name == "EndTxnRequest":
            _freeze("before_end")
            if _springs("commit_never_sent"):
                raise UnansweredError("sabotage")
        is_first_id = name == "InitProducerIdRequest" and request._transactional_id.endswith(":0")
        if is_first_id and _is_armed("first_coordinator_is_away"):
            raise BrokerError("sabotage", Code.COORDINATOR_NOT_AVAILABLE)
        if name == "TxnOffsetCommitRequest" and _is_armed("always_fenced"):
            check(Code.ILLEGAL_GENERATION, "sabotage")
        if name == "StableOffsetFetchRequest" and _springs("coordinator_is_loading"):
            return OffsetFetchResponse_v3(0, [], Code.COORDINATOR_LOAD_IN_PROGRESS)
        if name == "HeartbeatRequest" and _thawed_at:
            await asyncio.sleep(_thawed_at[-1] + _DEAF_SECONDS - time.monotonic())
            while _is_armed("stays_deaf"):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        if name == "FetchRequest" and _is_armed("fetches_fail"):
            reader.UNSERVED_SECONDS = 1
            raise UnansweredError("sabotage")
        if _springs(f"bug_in_{name}"):
            raise KeyError("sabotage")
        response = await send(pool, address, purpose, request, *deadline)
        if name == "ProduceRequest" and _springs(f"dies_after_write_{next(_writes)}"):
            os._exit(1)
        if name == "ProduceRequest" and _springs("write_unanswered"):
            raise UnansweredError("sabotage")
        if name == "EndTxnRequest" and _springs("dies_after_commit"):
            os._exit(1)
        if name == "EndTxnRequest" and _springs("commit_unanswered"):
            raise UnansweredError("sabotage")
        return response

    for owner, method in [(ScoreJob, "process"), (ScoreJob, "deploy"), (ScorerMetrics, "collect")]:

        @_around(owner, method)
        def _(original, *args, trap=f"bug_in_{method}"):
            if _springs(trap):
                raise KeyError("sabotage")
            return original(*args)

    # These must be armed before the start.
    if _springs("sorts_last"):  # So that it is dealt the last of two partitions.
        credentials.CLIENT_ID = "zzz"
    if _springs("transactions_never_time_out"):
        producer._TRANSACTION_TIMEOUT_MS = 900_000
    if _springs("rollouts_are_short"):
        engine._ROLLOUT_SECONDS = 3
    for trap, versions in _OLDER_BROKERS.items():
        if _springs(trap):

            @_around(connections, "create_conn")
            async def _(create_conn, *args, versions=versions, **options):
                connection = await create_conn(*args, **options)
                connection._versions |= versions
                return connection

    if _springs("sequences_near_their_limit"):

        @_around(producer.Producer, "_seal")
        def _(seal, sender, batch):
            sender._sequences.setdefault(batch.target, 2**31 - RECORDS_BEFORE_WRAP)
            return seal(sender, batch)


if __name__ == "__main__":
    from monitor.cli.app import main

    _set_traps()
    main()
