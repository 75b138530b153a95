"""What `Scorer` and `Publisher` add to a request, on a throwaway Kafka."""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from monitor import Calibration, Publisher, Scorer
from tests.support.daemon import configuration
from tests.support.kafka import Broker, Kafka

GOAL_MICROSECONDS = 50
ONE_MARGIN = "one margin"
WARM_UP = 200
# With no pause, one thread makes messages of 256 tokens faster than a broker beside it takes them.
BURST = 10_000


def cases(calls: int) -> dict[str, list[tuple[object, dict[str, object]]]]:
    random = np.random.default_rng(0)
    margins = list(enumerate(random.normal(size=calls).tolist()))
    tokens = random.normal(size=(calls, 256)).astype(np.float32)
    fields = {"segment": "de", "model": "llama", "label": 0, "metadata": {"tenant": "acme"}}
    return {
        ONE_MARGIN: [(margin, {"id": f"req-{at}"}) for at, margin in margins],
        "with six fields": [
            (margin, {"id": f"req-{at}", "conversation_id": f"c-{at // 8}", **fields})
            for at, margin in margins
        ],
        "256 tokens, float32": [(row, {"id": f"req-{at}"}) for at, row in enumerate(tokens)],
    }


def measure(
    name: str,
    call: Callable[..., object],
    arguments: list,
    rest: Callable[[], object] = lambda: None,
) -> float:
    """Prints a row, and gives its median. `rest` is called between bursts, and is not timed."""
    times = []
    for number, (margin, fields) in enumerate(arguments[:WARM_UP] + arguments):
        if number % BURST == 0:
            rest()
        start = time.perf_counter_ns()
        call(margin, **fields)
        times.append(time.perf_counter_ns() - start)
    median, p99 = np.percentile(times[WARM_UP:], [50, 99]) / 1000
    print(f"{name:<32}{median:>10.1f}{p99:>10.1f}", flush=True)
    return float(median)


def measure_streams(scorer: Scorer, streams: int = 20) -> None:
    """Each stream's calls around tokens 100 and 100,000, in turn with claims of one margin."""
    tokens, times = np.random.default_rng(2).normal(size=(streams, 100_050)), defaultdict(list)

    def timed(name: str, call: Callable[[float], object], margins: np.ndarray) -> None:
        values, start = margins.tolist(), time.perf_counter_ns()
        for margin in values:
            call(margin)
        times[name].append((time.perf_counter_ns() - start) / len(values) / 1000)

    for row in tokens:
        stream = scorer.stream()
        stream.add(row[:50])
        timed("add, at token 100", stream.add, row[50:150])
        timed("claim, one margin", scorer.claim, row[:100])
        stream.add(row[150:-100])
        timed("add, at token 100,000", stream.add, row[-100:])
    medians = {name: float(np.median(each)) for name, each in times.items()}
    for name, median in medians.items():
        print(f"{name:<32}{median:>10.2f}{median / medians['claim, one margin']:>9.3f}× a claim")


def run(folder: Path, kafka: Kafka, calls: int) -> None:
    negatives = np.random.default_rng(1).normal(size=100_000)
    Calibration.fit(negatives, aggregate="peak").save(folder / "probe.json")
    topics, path = kafka.create_topics(partitions=6), folder / "monitor.yaml"
    path.write_text(yaml.safe_dump(configuration(kafka.address, topics, folder / "probe.json")))
    scorer, workloads = Scorer.from_config(path), cases(calls)
    print(f"{'µs a call':<32}{'median':>10}{'p99':>10}")
    medians = {
        name: measure(f"claim, {name}", scorer.claim, each) for name, each in workloads.items()
    }
    measure_streams(scorer)
    with Publisher.from_config(path) as publisher:
        for name, each in workloads.items():
            measure(f"publish, {name}", publisher.publish, each, partial(publisher.flush, 120))
    found = len(kafka.read(topics.margins_topic))
    print(f"{publisher.sent:,} sent, {publisher.dropped:,} dropped, {found:,} on the topic")
    if publisher.dropped or found != publisher.sent:
        sys.exit("Not every margin is on the topic once.")
    if medians[ONE_MARGIN] >= GOAL_MICROSECONDS:
        sys.exit(f"A claim for one margin should take under {GOAL_MICROSECONDS} µs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=50_000, help="for each row")
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as name:
        broker = Broker(Path(name, "kafka"))
        try:
            run(Path(name), Kafka(broker.start()), max(calls, WARM_UP))
        finally:
            broker.kill()


if __name__ == "__main__":
    main()
