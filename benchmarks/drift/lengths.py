"""How often an incident's suspect is `tokens`, where length is the cause and where it is not.

Responses are drawn from the real ones of the tests, or are runs of normal tokens.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np

from monitor import Calibration
from monitor.drift.claim_batch import ClaimRow
from monitor.drift.incidents import Watched
from monitor.drift.watcher import ClaimWatcher
from monitor.records.aggregates import Reduction
from tests.support.samples import responses

PEAK, HEALTHY, DRIFTED = Reduction("peak", "high", 16), 3000, 6000
Pool = np.ndarray
"""A row for each response: its margin and its tokens."""


@cache
def real(*sources: str) -> Pool:
    negatives = responses("calibration") + responses("live", 0)
    lists = [each["margins"] for each in negatives if each["source"] in sources]
    return np.array([(PEAK.of(tokens).margin, len(tokens)) for tokens in lists])


@cache
def normal(median: int, spread: float = 0.6) -> Pool:
    random = np.random.default_rng(median)
    lengths = np.maximum(median * random.lognormal(0, spread, 4000), 2).astype(int)
    return np.array([(PEAK.of(random.normal(size=it).tolist()).margin, it) for it in lengths])


def shifted(pool: Pool, sigmas: float) -> Pool:
    return pool + np.array([sigmas * pool[:, 0].std(), 0])


ALL = ("terse", "medium", "wordy")
CASES: dict[str, Callable[[], tuple[Pool, Pool]]] = {
    "real: terse to wordy": lambda: (real("terse"), real("wordy")),
    "real: terse and medium to wordy": lambda: (real(*ALL[:2]), real("wordy")),
    "real: all three to wordy": lambda: (real(*ALL), real("wordy")),
    "real: all three to terse": lambda: (real(*ALL), real("terse")),
    "normal: twice as long": lambda: (normal(150), normal(300)),
    "normal: 300 tokens to 900": lambda: (normal(300, 0), normal(900, 0)),
    "not length: real, +0.3σ": lambda: (real(*ALL), shifted(real(*ALL), 0.3)),
    "not length: real, +1σ": lambda: (real(*ALL), shifted(real(*ALL), 1)),
    "not length: real, −0.5σ": lambda: (real(*ALL), shifted(real(*ALL), -0.5)),
    "not length: +1σ, and a tenth longer": lambda: (normal(150), shifted(normal(165), 1)),
}


def suspect_of(before: Pool, after: Pool, label: int | None, seed: int) -> str:
    random = np.random.default_rng(seed)
    calibration = Calibration.fit(random.choice(before[:, 0], 4000), aggregate="peak")
    rows = np.r_[random.choice(before, HEALTHY), random.choice(after, DRIFTED)].tolist()
    names = calibration.probe_id, calibration.calibration_id
    claims = [ClaimRow(*names, margin, label, tokens=int(tokens)) for margin, tokens in rows]
    events = ClaimWatcher([Watched(names[0], "", calibration)]).read_rows(claims).events
    if not events:
        return "no incident"
    return suspect.field if (suspect := events[0][1].event.suspect) else "no suspect"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    for name, pools in CASES.items():
        for label, kind in ((0, "negatives"), (None, "unlabelled")):
            found = Counter(suspect_of(*pools(), label, seed) for seed in range(runs))
            print(f"{name:38}{kind:12}", dict(sorted(found.items())), flush=True)


if __name__ == "__main__":
    main()
