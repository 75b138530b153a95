"""How many scorers one `watch` keeps up with: the CPU time of each on the same records, on Kafka.

The scorer works through a backlog of margins, and then `watch` through the claims that it wrote.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import psutil

from monitor import Calibration
from tests.support.daemon import Daemon, configuration
from tests.support.kafka import Broker, Kafka, Topics


def measure(folder: Path, kafka: Kafka, records: int, partitions: int) -> None:
    random, topics = np.random.default_rng(0), kafka.create_topics(partitions)
    Calibration.fit(random.normal(size=4000)).save(folder / "calibration.json")
    config = configuration(kafka.address, topics, folder / "calibration.json")
    producer = kafka.producer()
    for number, margin in enumerate(random.normal(size=records).tolist()):
        value = f'{{"id":"request-{number}","margin":{margin},"label":0}}'
        producer.produce(topics.margins_topic, value, key=str(number))
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    as_watched = dataclasses.replace(
        topics, group_id=f"{topics.group_id}-watch", margins_topic=topics.claims_topic
    )
    costs = {}
    for command, reading in {"run": topics, "watch": as_watched}.items():
        seconds, resident = _work_off(Daemon(folder, config, command), kafka, reading)
        costs[command] = seconds / records * 1e6
        print(f"{command}: {costs[command]:.2f} µs of CPU a record, {resident >> 20} MiB resident")
    print(f"one watch keeps up with {costs['run'] / costs['watch']:.1f} scorers at full load")


def _work_off(daemon: Daemon, kafka: Kafka, reading: Topics) -> tuple[float, int]:
    """CPU seconds from being ready until the group has no lag, and resident bytes by then."""
    try:
        process = psutil.Process(daemon.wait_until_ready().process.pid)
        start_up = sum(process.cpu_times()[:2])
        kafka.wait_until_consumed(reading, timeout=900)
        return sum(process.cpu_times()[:2]) - start_up, process.memory_info().rss
    finally:
        daemon.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--partitions", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(Path(folder, "kafka"), quick_start=False)
        try:
            measure(Path(folder), Kafka(broker.start()), options.records, options.partitions)
        finally:
            broker.kill()


if __name__ == "__main__":
    main()
