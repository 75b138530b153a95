"""Every recording rule and alert. docs/alerts.md has an entry for each alert."""

from dataclasses import dataclass
from typing import Literal

from deploy.generate import audit, changes, pairs, rates, slices
from deploy.generate.alarm_counts import (
    ADMITTED,
    EXCESS_LIMIT,
    KNOWN_NEGATIVES,
    SCORED,
    SHORTFALL_LIMIT,
)
from deploy.generate.fallback import LAG, SMALL_LAG
from deploy.generate.promql import CALIBRATION, INSTALLATION, nested
from monitor.drift.detection.dependence import LONGEST_STRIDE

RUNBOOK = "docs/alerts.md"


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Literal["critical", "warning"]
    expr: str
    wait: str
    summary: str
    description: str

    @property
    def annotations(self) -> dict[str, str]:
        return {
            "summary": self.summary,
            "description": self.description,
            "runbook_url": f"{RUNBOOK}#{self.name.lower()}",
        }


# Each comes after those that it reads.
RECORDINGS = {
    pairs.PAIRS: pairs.PAIRS_EXPR,
    **changes.RECORDINGS,
    **rates.RECORDINGS,
    slices.LIMIT: slices.limit(),
}


def _drifting(records: str) -> str:
    """Looking back bridges a restart, and the counter shows an incident between two scrapes.

    Neither may outlast the calibration. An incident that is open is always the current one's.
    """
    detector, active = (
        f"{CALIBRATION}, truth, direction",
        f"probe_monitor_drift_active{{{records}}}",
    )
    lately = f"""\
max by ({detector}) (max_over_time({active}[5m])) > 0
or
sum by ({detector}) (increase(probe_monitor_drift_incidents_total{{{records}}}[5m])) > 0"""
    firing = f"max by ({detector}) " + nested(
        f"{active} > 0",
        "or",
        nested(lately),
        # Longer than the look back, since `watch` may reload minutes after the scorer.
        f"unless on ({changes.PROBE_IN_ANY_JOB}) {changes.PROBE_CHANGED['15m']}",
    )
    # One series for each detector, with the current suspect's labels, or the last one's, or none.
    suspect = "probe_monitor_drift_suspect_info"
    named = f"topk by ({detector}) " + nested(
        f"1, 4 * {suspect}",
        f"or 2 * last_over_time({suspect}[5m])",
        "or last_over_time(probe_monitor_drift_active[5m])",
    )
    return f"{firing}\n* on ({detector}) group_left (field, value)\n{named} ^ 0"


def _mostly_left_out() -> str:
    """One bot raises the gauge for thousands of records, which may be hours of light traffic.

    So the last hour must also have had fewer records admitted than any conversations would give.
    """
    accounted_for = f"""\
{LONGEST_STRIDE} * (1 + sum by ({CALIBRATION}) (increase({ADMITTED.records}[1h])))
and on ({CALIBRATION})
max_over_time(probe_monitor_drift_ids_too_broad[5m]) > 0"""
    return f"max by ({CALIBRATION}) " + nested(
        pairs.for_scorer(accounted_for, CALIBRATION),
        f"< on ({CALIBRATION}) group_left ()",
        f"sum by ({CALIBRATION}) (increase({SCORED.records}[1h]))",
    )


def _gone(metric: str, jobs: str) -> str:
    """Installations that exported the metric lately and stopped, or whose targets are all down."""
    return f"""\
(
  group by ({INSTALLATION}) (last_over_time({metric}[6h]))
  unless
  group by ({INSTALLATION}) ({metric})
)
or
max by ({INSTALLATION}) (up{{job=~"{jobs}"}}) == 0"""


def _lost(counter: str, labels: str) -> str:
    """The last 30 minutes' count. It may come at start-up, before a scrape could see a 0."""
    return f"""\
sum by ({labels}) (
  (
    {counter} > 0
    unless
    last_over_time({counter}[6h] offset 30m)
  )
  or
  increase({counter}[30m]) > 0
)"""


_PARTITION = f"{INSTALLATION}, topic, partition"
# One history for a partition, whichever replica owned it. A new owner reports 0 at first.
_HELD_BACK = f"(max by ({_PARTITION}) (probe_monitor_held_back_records > 0))[6m:15s]"
_PROBE = (
    "{{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}"
    "{{ if $labels.model }} on {{ $labels.model }}{{ end }}"
)
_AT_TARGET = f"{_PROBE} at target {{{{ $labels.target_fpr }}}}"
_RATE = "{{ $value | humanizePercentage }}"
_COUNT = '{{ $value | printf "%.0f" }}'
# The value is a user's text. Quoting escapes line breaks and control characters.
_SLICE = (
    "{{ $labels.field }} is "
    '{{ if $labels.value }}{{ $labels.value | printf "%q" }}{{ else }}not set{{ end }}'
)
_DRIFTED = (
    f"drifted {{{{ $labels.direction }}}}{{{{ if $labels.field }}}} where {_SLICE}{{{{ end }}}}"
)
_WHERE_TO_LOOK = (
    "For the onset and example claims, read the latest drift_started line "
    "for {{ $labels.probe }} in the log of {{ $labels.job }}, or its event in the drift topic."
)

ALERTS = [
    Alert(
        name="ProbeMonitorFPRAboveBound",
        severity="critical",
        expr=rates.outside_bound("fpr", "fpr_excess", EXCESS_LIMIT),
        wait="1m",
        summary=f"The false-positive rate of {_AT_TARGET} is above its bound",
        description=f"{_RATE} of recent known negatives raised an alarm. "
        "The calibration no longer fits the traffic.",
    ),
    Alert(
        name="ProbeMonitorAuditedFPRAboveBound",
        severity="critical",
        expr=audit.fpr_above_bound(),
        wait="1m",
        summary=f"Reviews put the false-positive rate of {_AT_TARGET} above its bound",
        description=f"Beyond doubt, at least {_RATE} of the review window's negatives raised an "
        "alarm. The calibration does not fit the traffic.",
    ),
    Alert(
        name="ProbeMonitorAlarmRateHigh",
        severity="warning",
        expr=rates.outside_bound("alarm_rate", "alarm_excess", EXCESS_LIMIT),
        wait="5m",
        summary=f"{_AT_TARGET} raises more alarms than negatives and the usual positives explain",
        description=f"{_RATE} of recent records raised an alarm, known positives aside. "
        "Either the negatives have shifted, or real detections exceed max_positive_rate.",
    ),
    Alert(
        name="ProbeMonitorAlarmRateLow",
        severity="warning",
        expr=rates.outside_bound("alarm_rate", "alarm_shortfall", SHORTFALL_LIMIT),
        wait="5m",
        summary=f"{_AT_TARGET} raises fewer alarms than negatives alone would",
        description=f"{_RATE} of recent records raised an alarm, known positives aside. "
        "The probe may have gone blind.",
    ),
    Alert(
        name="ProbeMonitorSliceAlarmRateHigh",
        severity="warning",
        expr=slices.far_off(),
        wait="1m",
        summary=f"{{{{ $labels.probe }}}} raises far too many alarms where {_SLICE}",
        description=f"At one of the probe's targets, at least {_RATE} of this slice's recent "
        "records raised an alarm. These may be real detections.",
    ),
    Alert(
        name="ProbeMonitorDriftInKnownNegatives",
        severity="critical",
        expr=_drifting(KNOWN_NEGATIVES),
        wait="0s",
        summary=f"Known negatives of {_PROBE} have {_DRIFTED}",
        description="They no longer look like the calibration, so its guarantee does not hold. "
        + _WHERE_TO_LOOK,
    ),
    Alert(
        name="ProbeMonitorDriftInUnlabelled",
        severity="warning",
        expr=_drifting('truth="unknown"'),
        wait="0s",
        summary=f"Unlabelled traffic of {_PROBE} has {_DRIFTED}",
        description="Either the negatives have shifted, or the traffic holds more positives than "
        f"max_positive_rate allows for. {_WHERE_TO_LOOK}",
    ),
    Alert(
        name="ProbeMonitorConversationIdsTooBroad",
        severity="warning",
        expr=_mostly_left_out(),
        # A bot that has stopped leaves the window sooner.
        wait="90m",
        summary=f"Most records of {_PROBE} are left out of the drift and rate alerts",
        description="Their conversation_id seems to name something larger than a conversation, "
        "such as a user or a tenant.",
    ),
    Alert(
        name="ProbeMonitorReviewsUnanswered",
        severity="warning",
        expr=audit.unanswered(),
        wait="5m",
        summary="Review requests for {{ $labels.probe }} go unanswered",
        description=f"{_COUNT} requests of the review window have no label, so the audit may miss "
        "a high false-positive rate.",
    ),
    Alert(
        name="ProbeMonitorNoMargins",
        severity="warning",
        expr=f"""\
sum by ({INSTALLATION}, probe) (increase(probe_monitor_scored_total[10m])) == 0
and
group by ({INSTALLATION}, probe) (probe_monitor_scored_total)""",
        wait="5m",
        summary="No margin has been scored for {{ $labels.probe }}",
        description="The scorer is running, but no replica has committed a claim for this probe.",
    ),
    Alert(
        name="ProbeMonitorAbsent",
        severity="critical",
        expr=_gone("probe_monitor_scored_total", ".*probe-monitor(.*-scorer)?")
        + "\nor on ()\nabsent(probe_monitor_scored_total)",
        wait="5m",
        summary="No scorer is reporting{{ if $labels.job }} for job {{ $labels.job }}{{ end }}",
        description="Either margins are not being scored, or the scorer is not being scraped. "
        "No rate alert can fire meanwhile.",
    ),
    Alert(
        name="ProbeMonitorWatchAbsent",
        severity="warning",
        expr=_gone("probe_monitor_drift_active", ".*probe-monitor.*-watch"),
        wait="10m",
        summary="No drift monitor is reporting for job {{ $labels.job }}",
        description="No drift alert can fire meanwhile. Scoring is not affected.",
    ),
    Alert(
        name="ProbeMonitorWatchStalled",
        severity="warning",
        # The two daemons are different jobs. What they share is the namespace and the probe.
        # So may a second installation: where the jobs' names pair up, an idle scorer is an excuse.
        expr=f"""\
group by ({INSTALLATION}) (
  probe_monitor_drift_active
  and on (cluster, namespace, probe)
  increase(probe_monitor_scored_total[10m]) > 0
)
and
max by ({INSTALLATION}) (changes(probe_monitor_last_commit_timestamp_seconds[10m])) == 0
unless on ({INSTALLATION})
label_replace(
  sum by (cluster, namespace, stem) (
    label_replace(
      increase(probe_monitor_scored_total[10m]), "stem", "$1", "job", "{pairs.SCORER_NAME}"
    )
  ) == 0,
  "job", "$1-watch", "stem", "(.*)"
)""",
        wait="10m",
        summary="The drift monitor of job {{ $labels.job }} reads no claims",
        description="Its probes are being scored, but not checked for drift.",
    ),
    Alert(
        name="ProbeMonitorWatchSkipping",
        severity="warning",
        expr=f"sum by ({INSTALLATION}, reason) "
        "(increase(probe_monitor_drift_skipped_total[5m])) > 0",
        wait="15m",
        summary="The drift monitor keeps skipping claims: {{ $labels.reason }}",
        description=f"{_COUNT} claims of the last 5 minutes were not checked for drift.",
    ),
    Alert(
        name="ProbeMonitorLagGrowing",
        severity="warning",
        # Lag is a sawtooth, so its slope says little. Compare recent troughs with earlier peaks.
        expr=f"""\
min_over_time(({LAG})[5m:30s]) > {SMALL_LAG}
> max_over_time(({LAG})[5m:30s] offset 10m)""",
        wait="10m",
        summary="{{ $labels.job }} is falling behind on {{ $labels.topic }}",
        description=f"At least {_COUNT} records are waiting, and the backlog keeps growing.",
    ),
    Alert(
        name="ProbeMonitorRecordsHeldBack",
        severity="warning",
        # Above 0 for 5 of the last 6 minutes, which leaves one for a rebalance, and never falling.
        # The first `resets` sees a fall between two owners, and the second a fall to 0. The last
        # clause is for commits that keep step with the scrapes, so that none sees a fall.
        expr=f"""\
last_over_time({_HELD_BACK})
and
count_over_time({_HELD_BACK}) > 20
unless
resets({_HELD_BACK}) > 0
unless on ({_PARTITION})
resets(probe_monitor_held_back_records[6m]) > 0
unless on ({_PARTITION})
max by ({_PARTITION}) (max_over_time(probe_monitor_held_back_seconds[6m])) < 120""",
        wait="0s",
        summary="An open transaction blocks {{ $labels.job }} on partition {{ $labels.partition }} "
        "of {{ $labels.topic }}",
        description=f"{_COUNT} records wait behind a transaction that has been open for 5 minutes "
        "or more. They do not count as lag.",
    ),
    Alert(
        name="ProbeMonitorRecordsExpired",
        severity="warning",
        expr=_lost("probe_monitor_expired_records_total", f"{INSTALLATION}, topic"),
        wait="0s",
        summary="Records of {{ $labels.topic }} expired before {{ $labels.job }} read them",
        description=f"About {_COUNT} records were lost to the topic's retention.",
    ),
    Alert(
        name="ProbeMonitorPublisherDropping",
        severity="warning",
        expr=_lost("probe_monitor_publisher_dropped_total", INSTALLATION),
        wait="0s",
        summary="Publishers dropped margins before they reached {{ $labels.job }}",
        description=f"About {_COUNT} margins were reported lost in the last 30 minutes. "
        "They have no claim and no reject.",
    ),
    Alert(
        name="ProbeMonitorRejects",
        severity="warning",
        expr=f"""\
sum by ({INSTALLATION}, probe, reason) (increase(probe_monitor_rejected_total[15m])) > 5
unless
sum by ({INSTALLATION}, probe, reason) (increase(probe_monitor_rejected_total[15m]))
< on ({INSTALLATION}) group_left ()
0.001 * sum by ({INSTALLATION}) (increase(probe_monitor_scored_total[15m]))""",
        wait="5m",
        summary="Messages{{ if $labels.probe }} for {{ $labels.probe }}{{ end }} "
        "are being rejected: {{ $labels.reason }}",
        description=f"{_COUNT} messages of the last 15 minutes got no claim. "
        "They are in the rejects topic.",
    ),
    Alert(
        name="ProbeMonitorReloadFailed",
        severity="warning",
        expr=f"min by ({INSTALLATION}, instance) "
        "(probe_monitor_config_last_reload_successful) == 0",
        wait="5m",
        summary="{{ $labels.instance }} refused a new configuration or calibration",
        description="It still runs on the old one, and would not survive a restart.",
    ),
    Alert(
        name="ProbeMonitorCalibrationMismatch",
        severity="warning",
        expr=f"""\
count by ({CALIBRATION}) (
  group by ({CALIBRATION}, calibration_id) (probe_monitor_calibration_info)
) > 1""",
        wait="15m",
        summary=f"Replicas hold different calibrations of {_PROBE}",
        description=f"{_COUNT} calibrations are in use, so a margin's verdict depends on "
        "its partition.",
    ),
]
