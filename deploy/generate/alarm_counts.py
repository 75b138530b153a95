"""PromQL that compares the alarms counted in a window with what a calibration allows.

Among n healthy records, the alarm count x has a mean between n × lower bound and n × upper bound.
Against such a mean m, the rules measure the distance 2(√x − √m). At large counts that is the usual
number of standard deviations. Unlike (x − m)/√m it stays valid at small ones, because for every n
and every rate (these are Okamoto's inequalities)

    P(2(√x − √m) > z) ≤ exp(−z²/2)   and   P(2(√m − √x) > z) ≤ exp(−z²/4).

It has no division, so an idle probe or a bound of 0 gives a plain number and never NaN.

Counts are summed over replicas before anything else. The bound is the widest that any replica held
during the window, since the window's records were scored under all of them.
"""

# One Prometheus may scrape several installations. A label that is not set changes nothing.
INSTALLATION = "cluster, namespace, job"
CALIBRATION = f"{INSTALLATION}, probe, segment"
TARGET = f"{CALIBRATION}, target_fpr"

KNOWN_NEGATIVES = 'truth="negative"'
# Known positives, such as canaries, are meant to alarm and say nothing about the threshold.
POSSIBLE_NEGATIVES = 'truth!="positive"'

# The long window must show the distance below, and the short one that it still lasts.
WINDOW_PAIRS = (("15m", "5m"), ("1h", "5m"), ("6h", "30m"))
# Both give a healthy system at most exp(−18), or 1.5 in 10^8, per look.
EXCESS_LIMIT = 6
SHORTFALL_LIMIT = 8.5
STILL_LIMIT = 2


def _alarms(records: str, window: str) -> str:
    return f"sum by ({TARGET}) (increase(probe_monitor_alarms_total{{{records}}}[{window}]))"


def _scored(records: str, window: str) -> str:
    return f"sum by ({CALIBRATION}) (increase(probe_monitor_scored_total{{{records}}}[{window}]))"


def rate(records: str, window: str) -> str:
    """Alarms per record; absent when there was no record."""
    return f"""\
{_alarms(records, window)}
/ on ({CALIBRATION}) group_left ()
({_scored(records, window)} > 0)"""


def excess(records: str, window: str) -> str:
    """How far the alarms lie above the upper bound."""
    return f"""\
2 * (
  sqrt({_alarms(records, window)})
  - sqrt(
    max by ({TARGET}) (max_over_time(probe_monitor_fpr_upper_bound[{window}]))
    * on ({CALIBRATION}) group_left ()
    {_scored(records, window)}
  )
)"""


def shortfall(records: str, window: str) -> str:
    """How far the alarms lie below the lower bound.

    A target that a reload added or removed was counted for only a part of the window, while the
    records were counted for all of it. It has fewer samples than they do, and is left out.
    """
    return f"""\
2 * (
  sqrt(
    min by ({TARGET}) (min_over_time(probe_monitor_fpr_lower_bound[{window}]))
    * on ({CALIBRATION}) group_left ()
    {_scored(records, window)}
  )
  - sqrt({_alarms(records, window)})
)
unless on ({TARGET}) (
  sum by ({TARGET}, truth) (count_over_time(probe_monitor_alarms_total{{{records}}}[{window}]))
  < on ({CALIBRATION}, truth) group_left ()
  sum by ({CALIBRATION}, truth) (count_over_time(probe_monitor_scored_total{{{records}}}[{window}]))
)"""
