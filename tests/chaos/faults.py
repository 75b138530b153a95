"""Each fault takes the running `Rig`, does its harm, and undoes it."""

import signal
import time
from contextlib import suppress
from functools import partial

import psutil
from confluent_kafka import KafkaException

from tests.chaos.feeder import AGE_MS
from tests.support.kafka import Kafka
from tests.support.sabotage import FREEZE_POINTS, TAKEOVER_POINTS
from tests.support.waiting import eventually

SESSION_SECONDS = 3


def kill_a_replica(rig):
    time.sleep(rig.random.random())
    rig.remove_replica().kill()
    rig.add_replica()


def freeze_a_replica(rig):
    time.sleep(rig.random.random())
    replica = rig.random.choice(rig.replicas)
    replica.process.send_signal(signal.SIGSTOP)
    _thaw_after_its_session(rig, replica)


def freeze_at(point, rig):
    rig.traps.arm(point)
    if point in TAKEOVER_POINTS:
        rig.add_replica()  # These come only with a rebalance.
    rig.traps.wait(point)

    def frozen():
        stopped = psutil.STATUS_STOPPED
        return [
            each for each in rig.replicas if psutil.Process(each.process.pid).status() == stopped
        ]

    _thaw_after_its_session(rig, *eventually(frozen))
    rig.scale_to(2)


def _thaw_after_its_session(rig, replica):
    time.sleep(SESSION_SECONDS + rig.random.uniform(0.5, 2))
    replica.process.send_signal(signal.SIGCONT)


def scale_one_three_one(rig):
    for count in (1, 3, 1, 2):
        rig.scale_to(count)
        rig.wait_for_progress()


def restart_a_broker(rig):
    broker = rig.random.choice(rig.kafka.brokers)
    broker.stop()
    rig.restore(broker)


def lose_a_broker(rig, broker=None):
    broker = broker or rig.random.choice(rig.kafka.brokers)
    broker.kill()
    time.sleep(1)
    rig.wait_for_progress()  # On the two that are left.
    rig.restore(broker)


def lose_the_coordinator(rig):
    group = rig.topics.group_id

    def coordinator():
        admin = Kafka(*rig.kafka.brokers).admin  # An old client remembers an old coordinator.
        with suppress(KafkaException):
            return admin.describe_consumer_groups([group])[group].result().coordinator

    lose_a_broker(rig, rig.kafka.brokers[eventually(coordinator).id - 1])


def fail_a_produce(rig):
    """The broker refuses claims inside their transactions, for having too old a timestamp."""
    limit = partial(
        rig.kafka.configure_topic, rig.topics.claims_topic, "message.timestamp.before.max.ms"
    )
    limit(AGE_MS // 2)  # Not 0: the broker would refuse its own transaction markers, for good.
    eventually(lambda: any("timestamps" in each.get("/-/ready")[1] for each in rig.replicas))
    limit(2**62)


def add_a_partition(rig):
    count = rig.feeder.partitions + 1
    if count % 2:  # Otherwise the new partition shares a claims partition with an old one.
        rig.kafka.grow_topic(rig.topics.claims_topic, count)
    rig.kafka.grow_topic(rig.topics.margins_topic, count)
    rig.feeder.partitions = count


FAULTS = {
    fault.__name__: fault
    for fault in (
        kill_a_replica,
        freeze_a_replica,
        scale_one_three_one,
        restart_a_broker,
        lose_a_broker,
        lose_the_coordinator,
        fail_a_produce,
        add_a_partition,
    )
} | {f"freeze_{point}": partial(freeze_at, point) for point in FREEZE_POINTS}
