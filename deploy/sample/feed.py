"""Send the packaged sample's margins to Kafka. It needs nothing beyond the product's image."""

import argparse
import asyncio
import contextlib
import csv
import itertools
import json
import random
import signal
import sys
from collections.abc import Iterable

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from monitor import samples

TOPIC = "probe-margins"
SETS = {
    "negatives": (samples.LIVE, {"0"}),
    "live": (samples.LIVE, {"0", "1"}),
    "negated": (samples.SHIFTED, {"0"}),
}
AUDITED_SHARE = 0.5
TICK_SECONDS = 0.1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "set",
        choices=SETS,
        help="negatives are healthy; a fifth of live are real detections; negated are shifted",
    )
    add("--bootstrap-servers", default="127.0.0.1:9092", metavar="HOST:PORT")
    add("--rate", type=int, default=100, help="records a second (default: 100)")
    add("--once", action="store_true", help="send each row once, with its label, and exit")
    arguments = parser.parse_args()
    if arguments.rate < 1:
        parser.error("--rate must be at least 1")
    return arguments


def records(name: str, once: bool) -> Iterable[dict[str, object]]:
    path, labels = SETS[name]
    with path.open(newline="") as stream:
        rows: list[dict[str, object]] = [
            {"id": row["id"], "margin": float(row["margin"]), "label": int(row["label"])}
            for row in csv.DictReader(stream)
            if row["label"] in labels
        ]
    if once:
        return rows
    # Labels are kept at random, as by an audit: choosing them by the margin would bias the FPR.
    return (
        random.choice(rows) | ({} if random.random() < AUDITED_SHARE else {"label": None})
        for _ in itertools.count()
    )


async def feed(arguments: argparse.Namespace) -> None:
    clock = asyncio.get_running_loop().time
    producer = AIOKafkaProducer(bootstrap_servers=arguments.bootstrap_servers)
    try:
        await producer.start()
        start, deliveries = clock(), []
        for number, record in enumerate(records(arguments.set, arguments.once), 1):
            deliveries.append(await producer.send(TOPIC, json.dumps(record).encode()))
            if len(deliveries) >= arguments.rate * TICK_SECONDS:
                await asyncio.gather(*deliveries)
                deliveries.clear()
                await asyncio.sleep(start + number / arguments.rate - clock())
        await asyncio.gather(*deliveries)
    finally:
        await producer.stop()


if __name__ == "__main__":
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(feed(parse_arguments()))
    except KafkaError as error:
        sys.exit(f"error: {error}")
