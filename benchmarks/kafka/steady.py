"""The daemon under a steady flow: latency, and the share of a core that it takes."""

import itertools
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from confluent_kafka import TopicPartition

from benchmarks.kafka.stage import OURS, Entry, Running, Stage
from benchmarks.kafka.workload import messages

_WARM_UP_SECONDS = 4


@dataclass(frozen=True)
class Flow:
    median_ms: float
    p99_ms: float
    worst_ms: float
    cores: float


def measure(
    stage: Stage,
    rate: int,
    partitions: int,
    seconds: float,
    calibration: str = "sample.json",
    meanwhile: Callable[[Running], bool] = lambda _: True,
) -> Flow:
    """Latency runs from `produce` to a `read_committed` consumer having the claim.

    `meanwhile` is called every second after the warm-up, and the run lasts until it returns True.
    """
    kafka, source = stage.kafka, uuid.uuid4().hex[:8]
    kafka.create_topic(source, partitions)
    with stage.running(Entry(OURS, source, calibration, partitions=partitions)) as running:
        running.daemons[0].wait_until_ready()
        producer = kafka.producer(linger_ms=2)
        consumer = kafka.consumer(fetch_wait_max_ms=10)
        consumer.assign([TopicPartition(running.sink, number, 0) for number in range(partitions)])
        random, supply, latencies = np.random.default_rng(1), messages(), []
        began, sent, received, cpu_before = time.time(), 0, 0, None
        measured_from = next_call = began + _WARM_UP_SECONDS
        ended = None
        while ended is None or received < sent:
            now = time.time()
            assert now < began + 600, "claims stopped coming"
            if ended is None:
                due = int((now - began) * rate) - sent
                chosen = random.integers(partitions, size=due).tolist()
                for partition, (key, value) in zip(
                    chosen, itertools.islice(supply, due), strict=True
                ):
                    producer.produce(source, value, key, partition)
                sent += due
            if ended is None and now >= next_call:
                next_call += 1
                cpu_before = cpu_before or running.cpu_seconds()
                if meanwhile(running) and now >= measured_from + seconds:
                    ended, cpu = now, running.cpu_seconds() - cpu_before
            producer.poll(0)
            produced_at = [claim.timestamp()[1] for claim in consumer.consume(5000, 0.003)]
            received += len(produced_at)
            now_ms = time.time() * 1000
            latencies += [now_ms - each for each in produced_at if each >= measured_from * 1000]
        consumer.close()
    return Flow(*np.percentile(latencies, [50, 99, 100]), cores=cpu / (ended - measured_from))
