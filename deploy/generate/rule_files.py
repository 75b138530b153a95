"""The alerts in Prometheus's format and in Grafana's."""

import re
from typing import Any

from deploy.generate import changes, slices
from deploy.generate.alerts import ALERTS, RECORDINGS, Alert

GROUP = "probe-monitor"
# Each reads only from itself and from those before it.
_GROUPS = (f"{GROUP}-scored", f"{GROUP}-admitted", f"{GROUP}-ratios", GROUP, f"{GROUP}-operations")
_EXPRESSION = "__expr__"


class OnOneLine(dict[str, Any]):
    """It takes less of a ConfigMap."""


def _group_of(rule: dict[str, Any]) -> str:
    """Mimir takes 20 rules in a group, and what another group recorded may be an interval old.

    So the alerts that a reload concerns come right after the recordings that show it, and never
    judge counts that are newer than those. An old distance then only delays an alert.
    """
    scored, admitted, ratios, judging, operations = _GROUPS
    reloaded = (*changes.RECORDINGS, slices.LIMIT)
    if "alert" in rule:
        return judging if any(name in rule["expr"] for name in reloaded) else operations
    name = rule["record"]
    if name in reloaded:
        return judging
    if ":ratio" in name:  # An alert reports a ratio, but compares none.
        return ratios
    # If `watch` still seemed to keep up once its distances had ended, an alert could lapse.
    if name.startswith(("probe_monitor:admitted_", "probe_monitor:watch_keeps_up")):
        return admitted
    # With the pairs of jobs, so that after a start the scorers' distances stand alone for only
    # one evaluation, which fires nothing.
    return scored


def for_prometheus() -> dict[str, Any]:
    recordings = [{"record": name, "expr": expr} for name, expr in RECORDINGS.items()]
    alerts = [
        {
            "alert": alert.name,
            "expr": alert.expr,
            "for": alert.wait,
            "labels": {"severity": alert.severity},
            "annotations": alert.annotations,
        }
        for alert in ALERTS
    ]
    groups = [
        {"name": name, "rules": [rule for rule in recordings + alerts if _group_of(rule) == name]}
        for name in _GROUPS
    ]
    return {"groups": groups}


def for_grafana() -> dict[str, Any]:
    # One group: Grafana evaluates these itself, so Mimir's limit does not apply.
    rules = [_grafana_rule(alert) for alert in ALERTS]
    group = {"name": GROUP, "folder": GROUP, "interval": "1m", "rules": rules}
    return {"apiVersion": 1, "groups": [group]}


def without_recordings(expr: str) -> str:
    """Grafana's rules must work against a Prometheus that loads no rule file."""

    def spelt_out(name: re.Match[str]) -> str:
        return f"({without_recordings(RECORDINGS[name[0]])})"

    return _compact(re.sub(r"probe_monitor:[\w:]+", spelt_out, expr))


def _compact(expr: str) -> str:
    """So that the file fits a ConfigMap under `kubectl apply`, which escapes double quotes."""
    return re.sub(r" ?([(),*/+<>=-]) ?", r"\1", " ".join(expr.split())).replace('"', "'")


def _step(ref: str, source: str, seconds: int, **model: Any) -> dict[str, Any]:
    return {
        "refId": ref,
        "datasourceUid": source,
        "relativeTimeRange": {"from": seconds, "to": 0},
        "model": {"refId": ref, **model},
    }


def _grafana_rule(alert: Alert) -> dict[str, Any]:
    query = without_recordings(alert.expr)
    # As in Prometheus, any series that the query returns is firing, even with the value 0.
    # No operator may join two series: Grafana would pair a probe with its segments, whose labels
    # contain its own, and fail on the duplicates. No query returns NaN or an infinity.
    returned = "is_number($A)"
    above_zero = [{"evaluator": {"type": "gt", "params": [0]}}]
    return {
        "uid": alert.name,
        "title": alert.name,
        "condition": "C",
        "data": [
            _step("A", "prometheus", 600, expr=query, instant=True, range=False),
            OnOneLine(_step("B", _EXPRESSION, 0, type="math", expression=returned)),
            OnOneLine(
                _step("C", _EXPRESSION, 0, type="threshold", expression="B", conditions=above_zero)
            ),
        ],
        "for": alert.wait,
        "noDataState": "OK",
        # One rule reports a data source that is down; the others must not resolve meanwhile.
        "execErrState": "Error" if alert.name == "ProbeMonitorAbsent" else "KeepLast",
        "labels": {"severity": alert.severity},
        "annotations": {
            key: text.replace("$value", "$values.A.Value")
            for key, text in alert.annotations.items()
        },
    }
