"""Replicas that join, leave, crash and stall."""

import time

import pytest

from tests.support.sabotage import FREEZE_POINTS, TAKEOVER_POINTS
from tests.support.waiting import eventually

QUICK = {"session_timeout_ms": 2000}


def owned(daemon):
    return len(daemon.samples("consumer_lag_records"))


@pytest.mark.long
@pytest.mark.parametrize("point", FREEZE_POINTS)
def test_a_replica_frozen_past_its_session_doubles_nothing_when_it_resumes(
    kafka, new_job, traps, point
):
    job = new_job(kafka)
    on_takeover = point in TAKEOVER_POINTS
    if on_takeover:
        # With an offset already committed, the takeover has something stale to read.
        assert job.start().wait_until_ready().stop() == 0
        traps.arm(point)
    traps.arm("transactions_never_time_out")  # So that the broker cannot do the heir's work.
    zombie = job.start(traps.options, **QUICK)
    if not on_takeover:
        zombie.wait_until_ready()
        traps.arm(point)
    job.send(300)
    traps.wait(point)

    heir = job.start(**QUICK)
    job.assert_exactly_once()
    zombie.thaw()
    eventually(lambda: len(zombie.events("assigned")) > 1, what="the zombie to rejoin")
    job.send(300)

    job.assert_exactly_once()
    eventually(lambda: zombie.metric("scored_total") + heir.metric("scored_total") == 600)


@pytest.mark.long
def test_scaling_from_one_to_three_to_one(kafka, new_job):
    job = new_job(kafka, partitions=6)
    first = job.start().wait_until_ready()
    job.send(2000)
    others = [job.start(), job.start()]

    def is_balanced():
        job.send(200)
        return [owned(daemon) for daemon in (first, *others)] == [2, 2, 2]

    eventually(is_balanced)
    for daemon in others:
        job.send(2000)
        assert daemon.stop() == 0
    job.send(2000)

    job.assert_exactly_once()
    eventually(lambda: owned(first) == 6)


def test_a_crash_inside_the_first_transaction_skips_nothing(job, traps):
    crashing = job.start(traps.options, **QUICK).wait_until_ready()
    traps.arm("before_end")
    job.send(500)
    traps.wait("before_end")
    crashing.kill()

    job.start(**QUICK)

    job.assert_exactly_once()
    written = job.kafka.stream(job.topics.claims_topic, isolation_level="read_uncommitted")
    assert len(list(written)) > 500


@pytest.mark.long
def test_at_least_once_loses_nothing_in_a_crash(job):
    crashing = job.start(delivery="at_least_once", **QUICK)
    job.send(100_000)
    eventually(lambda: crashing.metric("scored_total"))
    crashing.kill()
    job.send(1000)

    job.start(delivery="at_least_once", **QUICK)

    assert job.outcomes().keys() == set(job.origins)


def test_a_fenced_replica_rejoins_before_it_takes_the_partition_back(job):
    daemon = job.start().wait_until_ready()
    transactional_id = f"{job.topics.group_id}:{job.topics.margins_topic}:0"
    job.kafka.producer(transactional_id=transactional_id).init_transactions(30)

    job.send(100)

    job.assert_exactly_once()
    assert (len(daemon.events("fenced")), len(daemon.events("assigned"))) == (1, 2)


def test_sigterm_does_not_wait_for_a_rebalance_to_end(job):
    patient = {"session_timeout_ms": 120_000}
    frozen = job.start(**patient).wait_until_ready()
    waiting = job.start(**patient).wait_until_ready()
    eventually(lambda: owned(waiting) == 1)
    frozen.freeze()
    job.start(**patient)
    eventually(lambda: owned(waiting) == 0, what="the rebalance to begin")
    time.sleep(1)  # For it to be waiting on the group.

    assert waiting.get("/-/healthy")[0] == 200
    assert waiting.stop(timeout=30) == 0


def test_sigterm_does_not_wait_for_a_request_between_joining_and_working(job, traps):
    traps.arm("hangs_after_joining")
    daemon = job.start(traps.options)
    traps.wait("hangs_after_joining")

    assert daemon.stop(timeout=15) == 0


def test_added_partitions_are_read_from_their_start(job):
    daemon = job.start(start_from="latest").wait_until_ready()
    job.kafka.grow_topic(job.topics.claims_topic, 5)
    job.kafka.grow_topic(job.topics.margins_topic, 5)

    job.send(500)

    job.assert_exactly_once()
    assert {claim.partition() for claim in job.kafka.read(job.topics.claims_topic)} == set(range(5))
    assert not daemon.events("partition_retry")
