"""PromQL that compares the alarms counted in a window with what a calibration allows.

Among n healthy records, the alarm count x has a mean between n × lower bound and n × upper bound.
Against such a mean m, the rules measure the distance 2(√x − √m). At large counts that is the usual
number of standard deviations. Unlike (x − m)/√m it stays valid at small ones, because for every n
and every rate (these are Okamoto's inequalities)

    P(2(√x − √m) > z) ≤ exp(−z²/2)   and   P(2(√m − √x) > z) ≤ exp(−z²/4).

Up to `max_positive_rate` of the unlabelled records may be positives, which may all alarm or none.
So the bounds apply only to the rest, as in the drift monitor's bands.

It has no division, so an idle probe or a bound of 0 gives a plain number and never NaN.

Counts are summed over replicas before anything else. The bound is the widest that any replica held
during the window, since the window's records were scored under all of them.
"""

from dataclasses import dataclass

from deploy.generate import pairs
from deploy.generate.promql import CALIBRATION, PROBE, TARGET, nested
from monitor.drift.settings import DriftSettings

KNOWN_NEGATIVES = 'truth="negative"'
# Known positives, such as test requests, are meant to alarm and say nothing about the threshold.
POSSIBLE_NEGATIVES = 'truth!="positive"'

# The long window must show the distance below, and the short one that it still lasts.
WINDOW_PAIRS = (("15m", "5m"), ("1h", "5m"), ("6h", "30m"))
# Both give a healthy system at most exp(−18), or 1.5 in 10^8, per look.
EXCESS_LIMIT = 6
SHORTFALL_LIMIT = 8.5
STILL_LIMIT = 2

_AT_EACH_TARGET = "ignoring (target_fpr) group_left ()"


@dataclass(frozen=True)
class Counters:
    """Records and the alarms among them. A query takes both from here, so it never mixes kinds."""

    records: str
    alarms: str


SCORED = Counters("probe_monitor_scored_total", "probe_monitor_alarms_total")
# These come from `watch`, and all that is computed from them has its job.
ADMITTED = Counters("probe_monitor_admitted_total", "probe_monitor_admitted_alarms_total")


def _alarms(counters: Counters, truth: str, window: str) -> str:
    return f"sum by ({TARGET}) (increase({counters.alarms}{{{truth}}}[{window}]))"


def _records(counters: Counters, truth: str, window: str) -> str:
    return f"sum by ({CALIBRATION}) (increase({counters.records}{{{truth}}}[{window}]))"


def _fewest_negatives(counters: Counters, window: str) -> str:
    """Among POSSIBLE_NEGATIVES. Where `max_positive_rate` is not scraped, its default stands in."""
    unlabelled = f'increase({counters.records}{{truth="unknown"}}[{window}])'
    labels = PROBE if counters == ADMITTED else CALIBRATION
    share = f"max by ({labels}) (max_over_time(probe_monitor_max_positive_rate[{window}]))"
    return f"sum by ({CALIBRATION}) " + nested(
        f"{unlabelled} * on ({labels}) group_left () (1 - {share})",
        f"or {unlabelled} * {1 - DriftSettings().max_positive_rate}",
        f"or increase({counters.records}{{{KNOWN_NEGATIVES}}}[{window}])",
    )


def _bound(counters: Counters, window: str, widest: str, gauge: str) -> str:
    held = f"{widest}_over_time({gauge}[{window}])"
    if counters == ADMITTED:
        return pairs.for_watch(held, widest, TARGET)
    return f"{widest} by ({TARGET}) ({held})"


def rate(counters: Counters, truth: str, window: str) -> str:
    """Alarms per record; absent when there was no record."""
    return f"""\
{_alarms(counters, truth, window)}
/ {_AT_EACH_TARGET}
({_records(counters, truth, window)} > 0)"""


def excess(counters: Counters, truth: str, window: str) -> str:
    """How far the alarms lie above the upper bound."""
    bound = _bound(counters, window, "max", "probe_monitor_fpr_upper_bound")
    records = _records(counters, truth, window)
    if truth == KNOWN_NEGATIVES:
        allowed = nested(bound, f"* {_AT_EACH_TARGET}", records)
    else:  # All the records, less the negatives that do not alarm.
        quiet = nested(f"{bound} - 1"), f"* {_AT_EACH_TARGET}", _fewest_negatives(counters, window)
        allowed = nested(*quiet, f"+ {_AT_EACH_TARGET}", records)
    return "2 * " + nested(f"sqrt({_alarms(counters, truth, window)})", f"- sqrt{allowed}")


def shortfall(counters: Counters, truth: str, window: str) -> str:
    """How far the alarms lie below the lower bound.

    A target that a reload added or removed was counted for only a part of the window, while the
    records were counted for all of it. It has fewer samples than they do, and is left out.
    """
    bound = _bound(counters, window, "min", "probe_monitor_fpr_lower_bound")
    distance = nested(
        "sqrt" + nested(bound, f"* {_AT_EACH_TARGET}", _fewest_negatives(counters, window)),
        f"- sqrt({_alarms(counters, truth, window)})",
    )
    return f"""\
2 * {distance}
unless on ({TARGET}) (
  sum by ({TARGET}, truth) (count_over_time({counters.alarms}{{{truth}}}[{window}]))
  < {_AT_EACH_TARGET}
  sum by ({CALIBRATION}, truth) (count_over_time({counters.records}{{{truth}}}[{window}]))
)"""


def shortfall_if_stops_alarmed(window: str) -> str:
    """Absent unless responses were stopped. Had another probe not, this one might have alarmed."""
    bound = _bound(SCORED, window, "min", "probe_monitor_fpr_lower_bound")
    stopped = _records(Counters("probe_monitor_stopped_total", ""), POSSIBLE_NEGATIVES, window)
    alarms = _alarms(SCORED, POSSIBLE_NEGATIVES, window)
    return "2 * " + nested(
        "sqrt" + nested(bound, f"* {_AT_EACH_TARGET}", _fewest_negatives(SCORED, window)),
        "- sqrt" + nested(alarms, f"+ {_AT_EACH_TARGET}", f"({stopped} > 0)"),
    )
