"""Series as the daemons export them, played through `promtool test rules`."""

import json
import re
from fractions import Fraction

import numpy as np

from deploy.generate import changes
from deploy.generate.rule_files import without_recordings
from monitor.calibration import conformal
from tests.deploy import tools

PREFIX = "ProbeMonitor"
WATCH = "probe-monitor-watch"


def bounds(target, negatives=4000):
    rank = conformal.rank(negatives, Fraction(target))
    return conformal.fpr_bounds(np.arange(float(negatives)), rank)


def written(labels):
    return "{" + ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items()) + "}"


def name_of(rule):
    return rule.get("record") or rule["alert"]


def has_input(rule, metrics):
    """Without a series to read, only `absent` returns one. A recording may hold any."""
    read = set(re.findall(r"probe_monitor_\w+|\bup\b", rule["expr"]))
    return bool(read & metrics or re.search(r"absent|probe_monitor:", rule["expr"]))


def without_changes(rules):
    """For a story that names no calibration: these parts return nothing then, and are slow."""
    kept = [rule for rule in rules if rule.get("record") not in changes.RECORDINGS]
    for name in reversed(changes.RECORDINGS):
        spelt_out = without_recordings(name)
        kept = [rule | {"expr": rule["expr"].replace(spelt_out, "(nothing)")} for rule in kept]
    return kept


def needed(rules, queries, only):
    """The rules that the queries depend on. Each recording comes before its readers."""
    judges_alerts = any("ALERTS" in expr for expr in queries)
    kept, read = [], " ".join(queries)
    for rule in reversed(rules):
        if "record" in rule:
            is_needed = rule["record"] in read
        else:
            is_needed = judges_alerts and (not only or rule["alert"] == PREFIX + only)
        if is_needed:
            kept.insert(0, rule)
            read += rule["expr"]
    return kept


class Timeline:
    """Wherever a value may change over time, it is a number or `{from this minute on: value}`.

    With several `scrapes` a minute, the series' values and times count scrapes instead.
    With a `step` of several minutes between scrapes and evaluations, every time counts steps.
    """

    def __init__(self, folder, minutes, scrapes=1, step=1):
        self.folder, self.minutes, self.scrapes, self.step = folder, minutes, scrapes, step
        self._random = np.random.default_rng(0)
        self._series = {}
        self._queries = []
        self._notifications = []

    def _each_minute(self, value):
        if not isinstance(value, dict):
            return np.broadcast_to(value, self.minutes * self.scrapes + 1)
        values = np.zeros(self.minutes * self.scrapes + 1)
        for minute, level in value.items():
            values[minute:] = level
        return values

    def gauge(self, name, value, /, *, start=0, stop=None, gap=(), **labels):
        labels = {"job": "probe-monitor", "instance": "a", **labels}
        name = name if name in ("up", "process_start_time_seconds") else f"probe_monitor_{name}"
        series = name + written(labels)
        samples, was_there = [], False
        for minute, sample in enumerate(self._each_minute(value)[:stop]):
            there = minute >= start and minute not in gap
            samples.append(repr(float(sample)) if there else "stale" if was_there else "_")
            was_there = there
        self._series[series] = " ".join(samples) + (" stale" if stop else "")

    def counter(self, name, increments, /, *, start=0, restarts=(), **more):
        totals = np.cumsum(self._each_minute(increments))
        for minute in (start, *restarts):
            totals[minute:] -= totals[minute]
        self.gauge(name, totals, start=start, **more)

    def _counts(self, names, records, rate, alarms, target, **where):
        records = self._each_minute(records).astype(int)
        if alarms is None:
            alarms = self._random.binomial(records, self._each_minute(rate))
        self.counter(names[0], records, **where)
        self.counter(names[1], alarms, target_fpr=target, **where)

    def _counts_by_truth(self, names, records, rate, alarms, target, truth="negative", **where):
        for each in ("unknown", "negative", "positive"):
            counts = (records, rate, alarms) if each == truth else (0, 0, 0)
            self._counts(names, *counts, target, truth=each, **where)

    def scorer(
        self,
        records,
        rate=0.01,
        *,
        alarms=None,
        truth="negative",
        target="0.01",
        band=None,
        restarts=(),
        **where,
    ):
        """A replica that scores `records` a minute, each an alarm with probability `rate`."""
        where = {"probe": "p", "segment": ""} | where
        names = ("scored_total", "alarms_total")
        self._counts_by_truth(
            names, records, rate, alarms, target, truth, restarts=restarts, **where
        )
        for name, bound in zip(("lower", "upper"), band or bounds(target), strict=True):
            self.gauge(f"fpr_{name}_bound", bound, target_fpr=target, **where)

    def watch(self, admitted, rate=0.01, *, alarms=None, commits=True, truth="negative", **where):
        """A replica of `watch`, which admits that many records a minute."""
        where = {"job": WATCH} | where
        calibration = {"probe": where.pop("probe", "p"), "segment": where.pop("segment", "")}
        calibration["model"] = where.pop("model", "")
        names = ("admitted_total", "admitted_alarms_total")
        self._counts_by_truth(names, admitted, rate, alarms, "0.01", truth, **calibration, **where)
        self.counter("last_commit_timestamp_seconds", commits, **where)

    def holds(self, ids, *, job="probe-monitor", of_watch=False, gap=(), **where):
        """A replica's calibration, as `{from this minute on: its id, or None}`."""
        name = "drift_calibration_info" if of_watch or job == WATCH else "calibration_info"
        times = range(self.minutes * self.scrapes + 1)
        held = [ids[max(since for since in ids if since <= time)] for time in times]
        for each in filter(None, set(held)):
            absent = {time for time in times if held[time] != each or time in gap}
            self.gauge(name, 1, gap=absent, job=job, calibration_id=each, **{"probe": "p"} | where)

    def slice(self, value, records, rate=0, *, alarms=None, target="0.01", kinds=None, **where):
        """One tenant's counters: those of all its claims, the admitted ones, or by default both."""
        where = {"job": WATCH, "probe": "p", "field": "metadata.tenant", "value": value} | where
        names = {
            "scored": ("slice_scored_total", "slice_alarms_total"),
            "admitted": ("slice_admitted_total", "slice_admitted_alarms_total"),
        }
        for kind in kinds or names:
            self._counts(names[kind], records, rate, alarms, target, **where)

    def drop_staleness_markers(self):
        """As a store does that is written to by something other than Prometheus."""
        self._series = {name: text.replace("stale", "_") for name, text in self._series.items()}

    def expect(self, expr, samples, at=None):
        """`samples` maps each series that the query must return to its value."""
        expected = [{"labels": labels, "value": value} for labels, value in samples.items()]
        self._queries.append({"expr": expr, "eval_time": self._time(at), "exp_samples": expected})

    def _expect_alerts(self, series, names, at):
        expected = {f'{{alertname="{PREFIX}{name}"}}': 1 for name in names}
        self.expect(f"group by (alertname) ({series})", expected, at)

    def expect_firing(self, *names, at=None):
        self._expect_alerts('ALERTS{alertstate="firing"}', names, at)

    def expect_ever_fired(self, *names, since=-1):
        window = f"{(self.minutes - since) * self.step}m"
        self._expect_alerts(f'last_over_time(ALERTS{{alertstate="firing"}}[{window}])', names, None)

    def expect_quiet(self):
        self.expect_ever_fired()

    def expect_notification(self, name, labels, summary, description):
        rule = tools.alerts()[PREFIX + name]
        text = rule["annotations"] | {"summary": summary, "description": description}
        expected = [{"exp_labels": rule["labels"] | labels, "exp_annotations": text}]
        self._notifications.append(
            {"alertname": PREFIX + name, "eval_time": self._time(None), "exp_alerts": expected}
        )

    def _time(self, minute):
        return f"{(self.minutes if minute is None else minute) * self.step}m"

    def play(self, rules=tools.RULES, only=None, groups=None):
        """`only` names the one alert to evaluate, which is far quicker than all.

        `groups` are the file's, in the order in which they take their turns.
        """
        assert self._queries or self._notifications
        test = {
            "interval": f"{60 * self.step // self.scrapes}s",
            "input_series": [{"series": key, "values": text} for key, text in self._series.items()],
            "promql_expr_test": self._queries,
            "alert_rule_test": self._notifications,
        }
        path = self.folder / "test.yml"
        queries = [each["expr"] for each in self._queries] + ["ALERTS"] * len(self._notifications)
        metrics = {series.partition("{")[0] for series in self._series}
        live = [rule for rule in tools.rules_in(rules) if has_input(rule, metrics)]
        if not any(name.endswith("calibration_info") for name in metrics):
            live = without_changes(live)
        live = needed(live, queries, only)
        if groups:
            turns = {name_of(rule): n for n, group in enumerate(groups) for rule in group["rules"]}
            live.sort(key=lambda rule: turns[name_of(rule)])
        rules = tools.write_rules(self.folder, live)
        files = {"rule_files": [str(rules)], "evaluation_interval": f"{self.step}m"}
        path.write_text(json.dumps(files | {"tests": [test]}))
        tools.run("promtool", "test", "rules", path)
