"""PromQL for the alerts on a rate outside its bounds, and the recordings that they read."""

from deploy.generate import alarm_counts, changes, fallback, pairs
from deploy.generate.alarm_counts import (
    ADMITTED,
    KNOWN_NEGATIVES,
    POSSIBLE_NEGATIVES,
    SCORED,
    STILL_LIMIT,
    WINDOW_PAIRS,
)
from deploy.generate.promql import CALIBRATION, PROBE, TARGET, labelled, nested

_KINDS = {"": SCORED, "admitted_": ADMITTED}
_TRUTHS = {"fpr": KNOWN_NEGATIVES, "alarm_rate": POSSIBLE_NEGATIVES}
_SHORT_WINDOW_OF = {stand_in: stand_in for stand_in in changes.STANDS_IN_FOR} | dict(WINDOW_PAIRS)
# While a short window spans a change that may be a fix, this shorter one must agree with it.
_SHORTER_WINDOW_OF = {"5m": "2m", "30m": "5m"}
# A cause that has lain this far out in 5 minutes seldom fails to show in a window of this length.
_PLAIN_DISTANCE_FOR = {"2m": 8, "5m": 5.5}

_RATES = {
    f"probe_monitor:{kind}{name}:ratio{long}": alarm_counts.rate(counters, truth, long)
    for kind, counters in _KINDS.items()
    for name, truth in _TRUTHS.items()
    for long in _SHORT_WINDOW_OF
}
_DISTANCES = {
    f"probe_monitor:{kind}{name}:sigmas{window}": distance(counters, truth, window)
    for kind, counters in _KINDS.items()
    for name, distance, truth in [
        ("fpr_excess", alarm_counts.excess, KNOWN_NEGATIVES),
        ("alarm_excess", alarm_counts.excess, POSSIBLE_NEGATIVES),
        ("alarm_shortfall", alarm_counts.shortfall, POSSIBLE_NEGATIVES),
    ]
    for window in (*_SHORTER_WINDOW_OF.values(), *_SHORT_WINDOW_OF)
}
_KEEPING_UP = {
    f"probe_monitor:watch_keeps_up:last{short}": fallback.watch_keeps_up(short)
    for _, short in WINDOW_PAIRS
}
RECORDINGS = _RATES | _DISTANCES | _KEEPING_UP


def outside_bound(rate: str, distance: str, limit: float) -> str:
    """Its value is the highest rate among the long windows that lie beyond the bound.

    A pair of windows falls back on the scorers' counters once its short window has nothing from
    `watch`. That is when it can no longer fire on admitted records, so they take over in time.
    """

    def beyond(kind: str, long: str, short: str) -> str:
        lines = [
            f"probe_monitor:{kind}{rate}:ratio{long}",
            f"and probe_monitor:{kind}{distance}:sigmas{long} > {limit}",
        ]
        if short != long:
            lines.append(f"and probe_monitor:{kind}{distance}:sigmas{short} > {STILL_LIMIT}")
        return "\n".join(lines)

    def in_window(long: str) -> str:
        short = _SHORT_WINDOW_OF[long]
        admitted = beyond("admitted_", long, short)
        if long in changes.STANDS_IN_FOR:
            admitted += f"\nunless on ({CALIBRATION}) {changes.dropped_by_watch(long)}"
        scored = labelled(beyond("", long, short), "fallback", short)
        either = f"{pairs.for_scorer(admitted, TARGET)}\nor\n{scored}"
        if distance != "alarm_shortfall":
            return either
        explained = f"{alarm_counts.shortfall_if_stops_alarmed(long)} <= {limit}"
        return f"{nested(either)}\nunless on ({TARGET})\n{explained}"

    found = [changes.in_windows_without_change(in_window, changes.REPLACED, CALIBRATION)]
    for short in _SHORTER_WINDOW_OF:
        keeps_up = labelled(f"probe_monitor:watch_keeps_up:last{short}", "fallback", short)
        found.append(f"unless on ({TARGET}, fallback) {keeps_up}")
    return f"max by ({TARGET}) {nested(*found)}\nunless\n{_looks_fixed(distance)}"


def _looks_fixed(distance: str) -> str:
    """Targets whose short window spans a change, and whose shorter one is within the bound.

    A new segment or model may have taken the cause away, and so may a rollout that was undone.
    A faint cause can hide from the shorter window, so only a new segment is trusted to end that.
    """

    def calm_since_change(short: str, shorter: str) -> str:
        sigmas = f"{distance}:sigmas{shorter}"
        # The distance is 0 when `watch` admitted nothing.
        admitted = pairs.for_scorer(f"probe_monitor:admitted_{sigmas} != 0", TARGET)
        furthest = f"max_over_time(probe_monitor:{distance}:sigmas5m[35m:1m])"
        faint = nested(
            f"{furthest} < {_PLAIN_DISTANCE_FOR[shorter]}",
            f"unless on ({PROBE}) {changes.new_segments()}",
        )
        return f"""\
{nested(admitted, f"or probe_monitor:{sigmas}")} <= {STILL_LIMIT}
and on ({PROBE}) {changes.PROBE_CHANGED[short]}
unless {faint}"""

    return nested("\nor\n".join(calm_since_change(*each) for each in _SHORTER_WINDOW_OF.items()))
