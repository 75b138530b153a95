"""Three brokers, two replicas and a feeder."""

import random
import time
from contextlib import ExitStack, suppress

from confluent_kafka import KafkaException

from monitor import Calibration
from tests.chaos.audit import audit
from tests.chaos.faults import FAULTS, SESSION_SECONDS
from tests.chaos.feeder import Feeder
from tests.support.daemon import Daemon, configuration
from tests.support.kafka import Broker, Kafka
from tests.support.sabotage import Traps
from tests.support.samples import margins
from tests.support.waiting import eventually, free_port

_PARTITIONS = 6


def run_chaos(folder, schedule, margin_count, seed):
    """Inject the faults named in `schedule`, each under load, and return the Audit."""
    with ExitStack() as cleanup:
        rig = Rig(folder, seed, cleanup)
        for number, name in enumerate(schedule, start=1):
            rig.wait_for_progress()
            rig.feeder.quota = margin_count * number // len(schedule)
            began = time.monotonic()
            FAULTS[name](rig)
            seconds, fed = time.monotonic() - began, rig.feeder.committed
            print(f"{number:4} {name:24} {seconds:5.1f} s {fed:11,} margins", flush=True)
        rig.feeder.finish()
        rig.kafka.wait_until_consumed(rig.topics, timeout=300)
        rig.scale_to(0)
        assert rig.feeder.aborted
        return audit(rig.kafka, rig.topics, margins("calibration.csv"))


class Rig:
    def __init__(self, folder, seed, cleanup):
        self.random, self.replicas = random.Random(seed), []
        self.traps = Traps(folder / "traps")
        self._folder, self._cleanup = folder, cleanup
        self.kafka = _start_cluster(folder, cleanup)
        self.topics = self.kafka.create_topics(_PARTITIONS)
        Calibration.fit(margins("calibration.csv")).save(folder / "calibration.json")
        self.feeder = Feeder(self.kafka, self.topics.margins_topic, _PARTITIONS, seed)
        self.feeder.start()
        self.scale_to(2)

    def add_replica(self):
        config = configuration(
            self.kafka.address,
            self.topics,
            "calibration.json",
            session_timeout_ms=SESSION_SECONDS * 1000,
        )
        self.replicas.append(Daemon(self._folder, config, **self.traps.options))
        self._cleanup.callback(self.replicas[-1].kill)

    def remove_replica(self):
        replica = self.replicas.pop(self.random.randrange(len(self.replicas)))
        assert replica.process.poll() is None, f"a replica died by itself:\n{replica.log}"
        return replica

    def scale_to(self, count):
        while len(self.replicas) < count:
            self.add_replica()
        while len(self.replicas) > count:
            replica = self.remove_replica()
            eventually(lambda replica=replica: replica.events("listening"))
            assert replica.stop() == 0, replica.log

    def wait_for_progress(self):
        """Until every replica is ready and has committed a claim since this was called."""
        before = [each.metric("scored_total") or 0 for each in self.replicas]
        for replica, count in zip(self.replicas, before, strict=True):
            replica.wait_until_ready(180)
            eventually(
                lambda replica=replica, count=count: replica.metric("scored_total") > count,
                timeout=180,
                what="a replica to score again",
            )

    def restore(self, broker):
        broker.start()
        eventually(self._is_fully_replicated, 180, "the broker to catch up")

    def _is_fully_replicated(self):
        with suppress(KafkaException):
            topics = self.kafka.admin.list_topics(timeout=10).topics.values()
            return all(
                len(each.isrs) == 3 for topic in topics for each in topic.partitions.values()
            )


def _start_cluster(folder, cleanup):
    ports = {node: free_port() for node in (1, 2, 3)}
    shared = {
        "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{p + 1}" for n, p in ports.items()),
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
        "min.insync.replicas": 2,
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 4000,
        "leader.imbalance.check.interval.seconds": 5,
    }
    brokers = [Broker(folder / f"kafka-{n}", shared | {"node.id": n}, p) for n, p in ports.items()]
    for broker in brokers:
        cleanup.callback(broker.kill)
        broker.start(wait=False)
    kafka = Kafka(*(broker.wait_until_ready() for broker in brokers))
    eventually(lambda: len(kafka.admin.list_topics(timeout=30).brokers) == 3)
    return kafka
