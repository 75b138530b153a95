"""The drift monitor beside other detectors, on the same seeded streams. Prints Markdown.

Every stream has a calibration set of its own. Exits 1 if the monitor misses one of its targets.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from benchmarks.drift import streams
from benchmarks.drift.detectors import DETECTORS, Detector, events, ours
from benchmarks.drift.streams import SHIFTS, Draw, clustered, make, normal

BEFORE_SHIFT = 2000
SHIFTED = 20_000
MOST_DELAY = dict(zip(SHIFTS, (500, 500, 700, 1400), strict=True))
MOST_FALSE_ALERTS = 0.01
MOST_MICROSECONDS = 0.2


class Benchmark:
    def __init__(self, stream_count: int, length: int) -> None:
        self._seeds, self._length = range(stream_count), length
        self.misses: list[str] = []

    def run(self) -> None:
        print(f"{len(self._seeds)} streams a figure; healthy ones have {self._length:,} records.")
        _table(["", *DETECTORS], self._comparison())
        _table(["probe-monitor alone", ""], self._incidents())
        _table(["run_length", "false alerts, clustered", "delay, +0.5σ"], self._run_lengths())

    def _comparison(self) -> Iterator[list[str]]:
        for name, draw in {"normal": normal, "bfloat16": streams.bfloat16}.items():
            counts = [self._false_alerts(each, draw, draw) for each in DETECTORS.values()]
            yield self._row(f"healthy streams with a false alert, {name}", counts, self._allowed)
        for name, draw in SHIFTS.items():
            delays = [self._delay(each, normal, draw) for each in DETECTORS.values()]
            yield self._row(f"median delay, {name}", delays, MOST_DELAY[name])
        costs = [self._microseconds(each, normal) for each in DETECTORS.values()]
        yield self._row("CPU µs a record", costs, MOST_MICROSECONDS)

    def _incidents(self) -> Iterator[list[str]]:
        shift, others, waits = SHIFTS["mean +0.5σ"], 0, []
        for seed in self._seeds:
            parts = (normal, BEFORE_SHIFT), (shift, SHIFTED), (normal, SHIFTED)
            found = list(events(*make(seed, *parts)))
            others += [event.state for event in found] != ["started", "ended"]
            ends = [event.records_seen for event in found if event.state == "ended"]
            waits.append(ends[-1] - BEFORE_SHIFT - SHIFTED if ends else np.inf)
        yield self._row("+0.5σ shifts that were not exactly one incident", [others], self._allowed)
        yield self._row("median records from the shift's end to `ended`", [np.median(waits)], 5000)
        unlabelled = partial(ours, label=None)
        noisy = self._false_alerts(unlabelled, streams.outliers)
        yield self._row("unlabelled, 3% positives: streams with an alert", [noisy], self._allowed)
        for name in ("mean +0.5σ", "mean −0.5σ", "spread ×1.5"):
            delay = self._delay(unlabelled, normal, SHIFTS[name])
            yield self._row(f"unlabelled: median delay, {name}", [delay])
        cost = self._microseconds(ours, shift)
        yield self._row("CPU µs a record during an incident", [cost], MOST_MICROSECONDS)

    def _run_lengths(self) -> Iterator[list[str]]:
        for run_length in (1, 4, 5, 10, streams.RUN):
            detector = partial(ours, run_length=run_length)
            noisy = self._false_alerts(detector, clustered)
            delay = self._delay(detector, normal, lambda *size: clustered(*size) + 0.5)
            is_promised = run_length == streams.RUN
            yield self._row(str(run_length), [noisy, delay], self._allowed if is_promised else None)

    @property
    def _allowed(self) -> float:
        return MOST_FALSE_ALERTS * len(self._seeds)

    def _false_alerts(self, detector: Detector, draw: Draw, calibrated_on: Draw = normal) -> int:
        return sum(
            any(detector(*make(seed, (draw, self._length), calibrated_on=calibrated_on)))
            for seed in self._seeds
        )

    def _delay(self, detector: Detector, healthy: Draw, shifted: Draw) -> float:
        """To the first alert after the shift begins, whatever false ones came before."""
        delays = []
        for seed in self._seeds:
            onset = BEFORE_SHIFT + seed * 37 % 500  # Anywhere in a block or a window.
            alerts = detector(*make(seed, (healthy, onset), (shifted, SHIFTED)))
            delays.append(next((at - onset for at in alerts if at > onset), np.inf))
        return float(np.median(delays))

    def _microseconds(self, detector: Detector, draw: Draw) -> float:
        """Process CPU time, set-up included: the median of five streams."""
        seconds = []
        for seed in range(5):
            negatives, stream = make(seed, (draw, self._length))
            began = time.process_time()
            list(detector(negatives, stream))
            seconds.append(time.process_time() - began)
        return float(np.median(seconds)) / self._length * 1e6

    def _row(self, name: str, figures: list[float], most: float | None = None) -> list[str]:
        """`most` is the target for the first figure, which is ours."""
        if most is not None and figures[0] > most:
            self.misses.append(f"{name}: {figures[0]:g} is over {most:g}")
        return [name, *map(_shown, figures)]


def _shown(figure: float) -> str:
    if figure == np.inf:
        return f"over {SHIFTED:,}"
    return f"{figure:,.0f}" if figure >= 10 else f"{figure:.2g}"


def _table(headings: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--length", type=int, default=1_000_000, help="of a healthy stream")
    options = parser.parse_args()
    benchmark = Benchmark(options.streams, options.length)
    benchmark.run()
    sys.exit("\n".join(f"missed: {miss}" for miss in benchmark.misses) or None)


if __name__ == "__main__":
    main()
