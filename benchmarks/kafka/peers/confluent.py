"""The job as a hand-written confluent-kafka loop: batched, msgspec and NumPy, in transactions."""

import gc
import sys
import time
from collections import Counter

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer
from reference import Reference

COMMIT_SECONDS = 0.1


class Margin(msgspec.Struct, gc=False):
    id: str
    probe_id: str
    margin: float
    timestamp: int


class Claim(msgspec.Struct, gc=False):
    schema_version: int
    id: str
    probe_id: str
    calibration_id: str
    margin: float
    score: float
    p_value: float
    alarms: dict[str, bool]
    origin: str
    timestamp: int


servers, group, source, sink, calibration_path = sys.argv[1:]
reference = Reference(calibration_path)
negatives, limits = np.array(reference.negatives), np.array(list(reference.thresholds.values()))
alarms_by_level = [
    {target: position < level for position, target in enumerate(reference.thresholds)}
    for level in range(len(limits) + 1)
]
decode, encode = msgspec.json.Decoder(Margin).decode, msgspec.json.Encoder().encode
level_counts: Counter[int] = Counter()
consumer = Consumer(
    {
        "bootstrap.servers": servers,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        # The default pause of a second after a full prefetch queue would starve the loop.
        "fetch.queue.backoff.ms": 10,
    }
)
producer = Producer({"bootstrap.servers": servers, "transactional.id": group, "linger.ms": 20})
consumer.subscribe([source])
producer.init_transactions()
gc.freeze()
gc.set_threshold(100_000)


def score(messages: list) -> None:
    records = [decode(message.value()) for message in messages]
    margins = np.array([record.margin for record in records])
    scores = 1 / (1 + np.exp(-margins / reference.scale))
    p_values = (1 + len(negatives) - negatives.searchsorted(margins)) / (len(negatives) + 1)
    levels = limits.searchsorted(margins)
    level_counts.update(dict(enumerate(np.bincount(levels).tolist())))
    columns = zip(
        messages, records, scores.tolist(), p_values.tolist(), levels.tolist(), strict=True
    )
    for message, record, squashed, p_value, level in columns:
        partition = message.partition()
        claim = Claim(
            1,
            record.id,
            record.probe_id,
            reference.calibration_id,
            record.margin,
            squashed,
            p_value,
            alarms_by_level[level],
            f"{source}:{partition}:{message.offset()}",
            record.timestamp,
        )
        producer.produce(
            sink, encode(claim), message.key(), partition, timestamp=message.timestamp()[1]
        )


while True:
    if not (batch := consumer.consume(2000, COMMIT_SECONDS)):
        continue
    producer.begin_transaction()
    commit_at = time.monotonic() + COMMIT_SECONDS
    while batch:
        score(batch)
        batch = consumer.consume(2000, 0) if time.monotonic() < commit_at else []
    positions = [each for each in consumer.position(consumer.assignment()) if each.offset >= 0]
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
    producer.commit_transaction()
