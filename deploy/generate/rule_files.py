"""The alerts in Prometheus's format and in Grafana's."""

import re
from typing import Any

from deploy.generate.alerts import ALERTS, RECORDINGS, Alert

GROUP = "probe-monitor"
_EXPRESSION = "__expr__"


class OnOneLine(dict[str, Any]):
    """It takes less of a ConfigMap."""


def for_prometheus() -> dict[str, Any]:
    # One group, recordings first: each alert then sees values of its own evaluation.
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
    return {"groups": [{"name": GROUP, "rules": recordings + alerts}]}


def for_grafana() -> dict[str, Any]:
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
