"""What a message costs the scorer, and a claim the drift monitor, beside a released version.

Each version is measured in a process of its own, which runs this file with that version's `monitor`
on its path. They take short turns, and within a turn a case alternates with what it is compared
with, so that other load on the machine falls on both alike. Each figure is the median of the turns.
"""

import argparse
import gc
import importlib
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

BATCH = 2000
_TURN_SECONDS = 0.05
PROBE = "truthfulness"
FIELDS = {"id": "request.id", "probe_id": "probe", "margin": "result.score", "timestamp": "time"}
# Each case, what it is compared with, and the most that the ratio may be.
RATIOS = {
    "plain": ("plain", None),
    "non-ASCII text": ("plain", 1.5),
    "through `fields`": ("plain", 1.5),
    "Avro": ("plain", None),  # Its limit is on the daemon's CPU: see benchmarks/kafka/extras.py.
    "2,000 tokens, mean": ("bare decode", 2.0),
    "2,000 short tokens, mean": ("bare decode", 2.0),
    "2,000 tokens, max": ("bare decode", 2.0),
    "2,000 tokens, peak": ("2,000 tokens, mean", 1.2),
    "2,000 short tokens, peak": ("2,000 short tokens, mean", 1.2),
    "20 KB of metadata, flat": ("bare decode", 2.0),
    "20 KB of metadata, nested": ("bare decode", 2.0),
    "a claim in the drift monitor": ("plain", 0.7),
}


def _imported(*names: str) -> Any:
    """The first of these dotted names whose module this version has."""
    for module, _, name in (each.rpartition(".") for each in names):
        if Path(*module.split(".")).with_suffix(".py").exists():
            return getattr(importlib.import_module(module), name)
    sys.exit(f"{Path.cwd()} has none of {', '.join(names)}")


def _messages(random: np.random.Generator) -> dict[str, list[bytes]]:
    plain = [
        {"id": f"req-{at:09}", "probe_id": PROBE, "margin": margin, "timestamp": 1798 * 10**9 + at}
        for at, margin in enumerate(random.normal(size=BATCH).tolist())
    ]
    tokens = random.normal(size=(50, 2000))

    def with_each(name: str, values: list[Any]) -> list[dict[str, Any]]:
        return [each | {name: values[at % len(values)]} for at, each in enumerate(plain)]

    flat = {f"key_{at:03}": (f"value number {at}", at, at / 7, None)[at % 4] for at in range(900)}
    records = {
        "plain": plain,
        "non-ASCII text": [each | {"id": f"größe-{each['id'][-7:]}"} for each in plain],
        "through `fields`": [
            {
                "request": {"id": each["id"]},
                "probe": PROBE,
                "result": {"score": each["margin"]},
                "time": each["timestamp"],
            }
            for each in plain
        ],
        "2,000 tokens, mean": with_each("margin", tokens.tolist())[:200],
        "2,000 short tokens, mean": with_each("margin", tokens.round(3).tolist())[:200],
        "20 KB of metadata, flat": with_each("metadata", [flat])[:200],
        "20 KB of metadata, nested": with_each(
            "metadata", [{f"k{at:03}": {"n": [at, 1]} for at in range(900)}]
        )[:50],
    }
    encoded = {
        name: [json.dumps(record, ensure_ascii=False).encode() for record in each]
        for name, each in records.items()
    }
    like_mean = ("2,000 tokens, max", "2,000 tokens, peak", "2,000 short tokens, peak")
    return encoded | {it: encoded[f"{it.rpartition(' ')[0]} mean"] for it in like_mean}


def _decode_bare(values: list[bytes]) -> None:
    decode = msgspec.json.Decoder().decode
    for value in values:
        decode(value)


def _in_avro(scorer: Any, plain: Any) -> Any:
    from benchmarks.avro_margins import PREFIX, SCHEMA, in_avro

    schema_type = _imported(
        "monitor.records.registry.avro.AvroSchema", "monitor.records.avro.AvroSchema"
    )
    values = [in_avro(json.loads(value)) for value in plain.values]
    batch = replace(plain, values=values, schemas={PREFIX: schema_type(json.dumps(SCHEMA), [])})
    assert scorer.score(batch).claims == scorer.score(plain).claims
    return batch


def _cases() -> dict[str, tuple[Callable[[], object], int]]:
    """For each name, the work and the number of messages in it."""
    from monitor import Calibration

    batch_type = _imported("monitor.records.batch.Batch")
    probe_type = _imported("monitor.scoring.probes.Probe")
    scorer_type = _imported(
        "monitor.scoring.batch_scorer.BatchScorer", "monitor.scoring.scorer.Scorer"
    )
    watcher_type = _imported(
        "monitor.drift.watcher.ClaimWatcher", "monitor.drift.claims.ClaimWatcher"
    )
    watched_type = _imported("monitor.drift.incidents.Watched")
    random = np.random.default_rng(0)
    negatives = random.normal(size=4000)
    cases: dict[str, tuple[Callable[[], object], int]] = {}
    for name, values in _messages(random).items():
        aggregate = name.rpartition(" ")[2] if "tokens" in name else "mean"
        if aggregate == "peak" and not hasattr(Calibration, "window"):
            aggregate = "mean"  # The release has no other to compare with.
        calibration = Calibration.fit(negatives, aggregate=aggregate)
        probe = probe_type.deploy(PROBE, calibration, ["0.1", "0.01", "0.001"])
        scorer = scorer_type([probe], FIELDS if "fields" in name else None)
        batch = batch_type(values, [f"probe-margins:3:{at}" for at in range(len(values))])
        claims = scorer.score(batch).claims
        assert len(claims) == len(values), f"{name}: some messages gave no claim"
        cases[name] = partial(scorer.score, batch), len(values)
        if name == "plain":
            watcher = watcher_type([watched_type(PROBE, "", calibration)])
            cases["a claim in the drift monitor"] = partial(watcher.read, claims), len(claims)
            cases["Avro"] = partial(scorer.score, _in_avro(scorer, batch)), len(values)
        elif RATIOS[name][0] == "bare decode":
            cases[f"{name}: bare decode"] = partial(_decode_bare, values), len(values)
    return cases


def _take_turns() -> None:
    """For each name on stdin, print the microseconds of CPU a message: its own, and its base's."""
    cases = _cases()
    # As in the daemon. Otherwise a bare decode pays for collections that walk all that is loaded.
    gc.freeze()
    gc.set_threshold(100_000)
    for line in sys.stdin:
        name = line.strip()
        pair = [cases[name], cases.get(f"{name}: bare decode") or cases[RATIOS[name][0]]]
        least, turn_ends = [float("inf")] * 2, time.process_time() + _TURN_SECONDS
        while time.process_time() < turn_ends:
            for index, (work, count) in enumerate(pair):
                start = time.process_time()
                work()
                least[index] = min(least[index], (time.process_time() - start) / count * 1e6)
        print(json.dumps(least), flush=True)


def _start_in(folder: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).resolve()), "--take-turns"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure(folders: dict[str, Path], rounds: int) -> dict[tuple[str, str], tuple[float, float]]:
    """By version and case: microseconds of CPU a message, and the ratio to the case's base."""
    turns = defaultdict(list)
    with ExitStack() as stack:
        workers = {name: stack.enter_context(_start_in(at)) for name, at in folders.items()}
        for _, case, (version, worker) in product(range(rounds), RATIOS, workers.items()):
            print(case, file=worker.stdin, flush=True)
            cost, base = json.loads(worker.stdout.readline())
            turns[version, case].append((cost, cost / base))
    return {key: tuple(np.median(each, axis=0)) for key, each in turns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, metavar="DIR", help="an unpacked released version")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--take-turns", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.take_turns:
        _take_turns()
        return
    folders = {"release": options.release, "this version": Path(__file__).parents[1]}
    folders = {name: folder for name, folder in folders.items() if folder}
    found = measure(folders, options.rounds)
    print(f"{'CPU a message':30}", *(f"{version:>20}" for version in folders), " ratio to")
    for name, (base, limit) in RATIOS.items():
        cells = ("{:9.2f} µs {:6.2f}×".format(*found[version, name]) for version in folders)
        print(f"{name:30}", *cells, f" {base}" + (f", at most {limit}" if limit else ""))


if __name__ == "__main__":
    main()
