"""`make bench`: every figure in docs/performance.md. Needs Linux and a quiet machine."""

import argparse
import dataclasses
import itertools
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.kafka import backlog, steady, workload
from benchmarks.kafka.stage import CONFLUENT, FLOOR, OURS, QUIX, STREAMS, Entry, Running, Stage
from monitor import Calibration
from tests.support.cli import COMMAND
from tests.support.kafka import Broker, Kafka
from tests.support.samples import margins

LARGE, SMALL = 10_000_000, 1_000_000
WINDOW_SECONDS = 4
NEGATIVES = margins("calibration.csv")


def save_calibration(stage: Stage, name: str, count: int) -> Calibration:
    negatives = np.random.default_rng(2).normal(-1.5, 1.8, count)
    calibration = Calibration.fit(negatives, workload.PROBE)
    calibration.save(stage.folder / name)
    return calibration


def print_medians(title: str, results: dict[str, list], relative_to: str | None = None) -> None:
    """A Markdown table. The range is that of the first column over the rounds."""
    names = [field.name for field in dataclasses.fields(next(iter(results.values()))[0])]
    headings = [title, *names, f"range of {names[0]}", *(["ratio"] if relative_to else [])]
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    columns = {
        row: [[getattr(r, name) for r in runs] for name in names] for row, runs in results.items()
    }
    for row, values in columns.items():
        medians = list(map(statistics.median, values))
        cells = [f"{each:,.0f}" if each >= 100 else f"{each:.3g}" for each in medians]
        cells.append(f"{min(values[0]):.3g} to {max(values[0]):.3g}")
        if relative_to:
            cells.append(f"{medians[0] / statistics.median(columns[relative_to][0]):.2f}")
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def score_cost(stage: Stage) -> backlog.Cost:
    """`score` on a million lines, less what it takes on one."""

    def run(name: str) -> tuple[float, float]:
        command = [*COMMAND, "score", "sample.json", name, "--fpr=0.1", "--fpr=0.01", "--fpr=0.001"]
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        with (stage.folder / "claims.jsonl").open("wb") as claims:
            subprocess.run(
                command, cwd=stage.folder, stdout=claims, stderr=subprocess.PIPE, check=True
            )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return sum(after[:2]) - sum(before[:2]), time.monotonic() - began

    (idle_cpu, idle_wall), (cpu, wall) = run("one.jsonl"), run("margins.jsonl")
    return backlog.Cost((cpu - idle_cpu) / SMALL * 1e6, SMALL / (wall - idle_wall), float("nan"))


def backlogs(stage: Stage, rounds: int, only: list[str]) -> None:
    fifty = workload.probe_names(50)
    workload.fill(stage.kafka, "large", LARGE)
    workload.fill(stage.kafka, "mixed", 3 * SMALL, fifty)
    save_calibration(stage, "million.json", 1_000_000)
    for name, count in (("one.jsonl", 1), ("margins.jsonl", SMALL)):
        lines = (value + b"\n" for _, value in itertools.islice(workload.messages(), count))
        (stage.folder / name).write_bytes(b"".join(lines))
    entries = {name: Entry(name, "large") for name in (OURS, FLOOR, QUIX, CONFLUENT, STREAMS)}
    entries |= {
        "run, 1,000,000 negatives": Entry(OURS, "large", "million.json"),
        "run, 50 probes": Entry(OURS, "mixed", probes=fifty),
        "run, compression: zstd": Entry(OURS, "large", kafka_settings={"compression": "zstd"}),
        "run, 2 replicas": Entry(OURS, "large", replicas=2),
    }
    results = defaultdict(list)
    for round_number in range(rounds):
        for name, entry in entries.items():
            size = LARGE if entry.source == "large" else 3 * SMALL
            check = NEGATIVES if round_number == 0 and name == entry.contender else None
            if not only or any(word in name for word in only):
                results[name].append(backlog.measure(stage, entry, size, WINDOW_SECONDS, check))
        results["score, JSON Lines"].append(score_cost(stage))
    print_medians("backlog", results, relative_to=OURS if OURS in results else None)


def growth(stage: Stage) -> None:
    if "large" not in stage.kafka.admin.list_topics().topics:
        workload.fill(stage.kafka, "large", LARGE)
    workload.fill(stage.kafka, "small", SMALL)
    save_calibration(stage, "100k.json", 100_000)
    results = {
        f"{size:,}": [backlog.measure(stage, Entry(OURS, topic, "100k.json"), size, None)]
        for topic, size in (("small", SMALL), ("large", LARGE))
    }
    print_medians("whole backlog, 100,000 negatives", results, relative_to=f"{SMALL:,}")


def flows(stage: Stage, rounds: int) -> None:
    results = defaultdict(list)
    for _ in range(rounds):
        results["10,000 a second, 8 partitions"].append(steady.measure(stage, 10_000, 8, 8))
        results["200 a second, 128 partitions"].append(steady.measure(stage, 200, 128, 8))
    print_medians("steady flow", results)


def reloading(stage: Stage) -> None:
    largest = save_calibration(stage, "largest.json", 10_000_000).calibration_id
    shutil.copy(stage.folder / "sample.json", stage.folder / "reloaded.json")

    def has_reloaded(running: Running) -> bool:
        if (stage.folder / "largest.json").exists():
            (stage.folder / "largest.json").replace(stage.folder / "reloaded.json")
        return largest in running.daemons[0].log

    flow = steady.measure(stage, 10_000, 8, 5, "reloaded.json", has_reloaded)
    print_medians("reload", {"to 10,000,000 negatives, at 10,000 a second": [flow]})


def idling(stage: Stage) -> None:
    def every_20_seconds(running: Running) -> Iterator[str]:
        for _ in range(4):
            cpu = running.cpu_seconds()
            time.sleep(20)
            yield f"{running.memory_mb('VmRSS'):.1f} MB ({(running.cpu_seconds() - cpu) / 20:.3f})"

    stage.kafka.create_topic("idle", workload.PARTITIONS)
    with stage.running(Entry(OURS, "idle")) as running:
        running.daemons[0].wait_until_ready()
        print("\nIdle, memory (and cores) every 20 s:", ", ".join(every_20_seconds(running)))


def main() -> None:
    parts = ["backlogs", "growth", "flows", "reloading", "idling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", nargs="+", default=[], help="backlog rows with these words")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        properties = {"log.segment.delete.delay.ms": 0}
        broker = Broker(Path(name, "kafka"), properties, quick_start=False)
        try:
            stage = Stage(Kafka(broker.start()), Path(name))
            Calibration.fit(NEGATIVES, workload.PROBE).save(stage.folder / "sample.json")
            steps = [
                lambda: backlogs(stage, arguments.rounds, arguments.only),
                lambda: growth(stage),
                lambda: flows(stage, arguments.rounds),
                lambda: reloading(stage),
                lambda: idling(stage),
            ]
            for part, step in zip(parts, steps, strict=True):
                if part in arguments.parts:
                    step()
        finally:
            broker.kill()


if __name__ == "__main__":
    main()
