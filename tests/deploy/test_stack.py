"""Real Kafka, both daemons, Prometheus and Alertmanager, on the shipped rules as they are."""

import argparse
import json
import math
import re
import socket
import string
import subprocess
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import numpy as np
import psutil
import pytest

from deploy.generate import changes, slices
from deploy.sample import feed, review
from monitor import Calibration
from tests.deploy import tools, upgrade
from tests.deploy.running_stack import COMMAND, RunningStack
from tests.deploy.timeline import bounds
from tests.support.samples import ROOT, margins
from tests.support.waiting import eventually, is_listening

PAGES = {
    ("critical", name)
    for name in ("FPRAboveBound", "AuditedFPRAboveBound", "DriftInKnownNegatives")
}
SLICE_WARNING = ("warning", "SliceAlarmRateHigh")
DASHBOARD = tools.load(tools.DASHBOARD)

pytestmark = pytest.mark.long


@dataclass
class Healthy:
    """What had been seen after the negatives, before the shift."""

    notified: set
    ever_active: list
    fpr: float
    audited_fpr: dict


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = RunningStack(tmp_path_factory.mktemp("stack"))
    try:
        stack.wait_until_scraped()
        yield stack
    finally:
        stack.process.terminate()
        code = stack.process.wait(120)
    assert code == 0
    assert not any(map(is_listening, stack.ports.values()))


def wait_until_judged(stack, claims):
    eventually(lambda: stack.value("sum(probe_monitor_scored_total)") == claims)
    caught_up = 'sum(probe_monitor_consumer_lag_records{job="probe-monitor-watch"})'
    eventually(lambda: stack.value(caught_up) == 0)
    answered = 'sum(probe_monitor_review_labels_total{outcome="used"})'
    eventually(lambda: stack.value(f"sum(probe_monitor_review_requests_total) - {answered}") == 0)
    wait_for_evaluations(stack)


def wait_for_evaluations(stack):
    """Let the rules see all of it several times. An alert that is not even pending cannot come."""

    def evaluated_after(moment):
        begun = (group["lastEvaluation"] for group in stack.api("rules")["groups"])
        return min(map(datetime.fromisoformat, begun)).timestamp() > moment

    for seconds in (5, 0):  # In the second round, the alerts read what other groups recorded.
        eventually(partial(evaluated_after, stack.value("vector(time())") + seconds))


def audited(stack, selector):
    found = eventually(partial(stack.query, f"probe_monitor_audited_{selector}"), what=selector)
    return {each["metric"]["bound"]: float(each["value"][1]) for each in found}


def assert_brackets(rate, truth, widest):
    """Picks depend on timing, and a 95% interval may miss: so the test's is twice as wide."""
    width = rate["upper"] - rate["lower"]
    assert width < widest
    assert rate["lower"] - width / 2 - 1e-9 <= truth <= rate["upper"] + width / 2 + 1e-9


@pytest.fixture(scope="module")
def healthy(stack):
    stack.feed("negatives", "--once", "--rate=1000")
    wait_until_judged(stack, 4000)
    # These are rightly pending until the first scrape, margin or commit, and must then clear.
    waiting = 'alertname=~".*(Absent|NoMargins|Stalled)", alertstate="pending"'
    ever = f"last_over_time(ALERTS[1h]) unless last_over_time(ALERTS{{{waiting}}}[1h])"
    eventually(lambda: not stack.query("ALERTS"), timeout=20, what="no alert to be pending")
    fpr = stack.value('probe_monitor:fpr:ratio1h{target_fpr="0.01"}')
    audit = audited(stack, 'fpr{target_fpr="0.01"}')
    return Healthy(stack.notified(), stack.query(ever), fpr, audit)


@pytest.fixture(scope="module")
def shifted(stack, healthy):
    stack.feed("negated", "--once", "--rate=1000")
    eventually(lambda: stack.value("sum(probe_monitor_scored_total)") == 5000)
    return stack


@pytest.fixture(scope="module")
def mixed(shifted):
    """Three more probes, each with its own traffic. They are fed while the page is pending."""
    shifted.add_probes(
        {
            "with-tenant": {"review": None},
            "with-chats": {},
            "with-live": {"drift": {"max_positive_rate": 0.2}},
        }
    )
    for probe, sample, *options in [
        ("with-tenant", "tenant", "--count=10000", "--rate=2000", "--unlabelled"),
        ("with-chats", "conversations", "--count=20000", "--rate=10000"),
        ("with-live", "live", "--count=20000", "--rate=10000", "--unlabelled"),
    ]:
        shifted.feed(sample, f"--probe={probe}", *options)
    wait_until_judged(shifted, 55_000)
    return shifted


def ever_active(stack, probe, alerts):
    """The labels of those that were at least pending."""
    series = f'ALERTS{{probe="{probe}", alertname=~"ProbeMonitor({alerts})"}}'
    return [each["metric"] for each in stack.query(f"last_over_time({series}[1h])")]


def test_the_samples_negatives_raise_no_alert(healthy):
    assert healthy.notified == set()
    assert healthy.ever_active == []
    assert healthy.fpr == pytest.approx(27 / 4000, rel=0.05)


def test_the_audit_brackets_the_fpr_of_the_negatives(healthy):
    assert_brackets(healthy.audited_fpr, 27 / 4000, widest=0.005)


def test_the_audit_brackets_the_true_rates_of_unlabelled_traffic(mixed):
    options = argparse.Namespace(set="live", count=20000, once=False, unlabelled=True, probe=None)
    sent, truths = list(feed.records(options)), review.truths()
    at_target = '{probe="with-live", target_fpr="0.01"}'
    threshold = mixed.value(f"probe_monitor_threshold_margin{at_target}")
    alarms = np.array([each["margin"] > threshold for each in sent])
    positive = np.array([truths[each["id"]] == 1 for each in sent])
    for selector, truth, widest in [
        (f"fpr{at_target}", alarms[~positive].mean(), 0.01),
        (f"recall{at_target}", alarms[positive].mean(), 0.2),
        (f"precision{at_target}", positive[alarms].mean(), 0.1),
        ('prevalence{probe="with-live"}', positive.mean(), 0.1),
    ]:
        assert_brackets(audited(mixed, selector), truth, widest)
    assert ever_active(mixed, "with-live", "Audited.*|Reviews.*") == []


def test_everything_listens_on_loopback(stack):
    family = [psutil.Process(stack.process.pid)]
    family += family[0].children(recursive=True)
    addresses = {
        (connection.laddr.ip.removeprefix("::ffff:"), connection.laddr.port)
        for process in family
        for connection in process.net_connections()
        if connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
    }
    assert addresses == {("127.0.0.1", port) for port in stack.ports.values()}


def test_conversations_are_quiet_where_counting_every_turn_would_page(mixed):
    assert ever_active(mixed, "with-chats", ".*(FPR|Rate|Drift).*") == []
    for window in ("5m", "15m"):
        assert (
            mixed.value(f'max(probe_monitor:fpr_excess:sigmas{window}{{probe="with-chats"}})') > 6
        )
    assert 1000 < mixed.value('sum(probe_monitor_admitted_total{probe="with-chats"})') < 5000


def test_the_samples_sources_are_quiet_once_their_positives_are_allowed_for(mixed):
    assert ever_active(mixed, "with-live", ".*AlarmRate.*") == []
    sources = 'probe_monitor_slice_admitted_total{probe="with-live", field="metadata.source"}'
    assert mixed.value(f"count({sources} > 50)") == 7
    limit = mixed.value(f'{slices.LIMIT}{{probe="with-live", target_fpr="0.01"}}')
    assert limit == pytest.approx(0.2 + 5 * bounds("0.01")[1])
    alert = tools.alerts()["ProbeMonitorSliceAlarmRateHigh"]["expr"]
    with_no_allowance = mixed.query(alert.replace(slices.LIMIT, f"({slices.LIMIT} - 0.2)"))
    assert "with-live" in {each["metric"]["probe"] for each in with_no_allowance}


@pytest.fixture(scope="module")
def variables(mixed):
    """The dashboard's variables, each set to its first choice as Grafana would list them."""
    chosen = {"__rate_interval": "1m", "__range": "1h"}
    for variable in DASHBOARD["templating"]["list"]:
        if "allValue" in variable:
            chosen[variable["name"]] = variable["allValue"]
        elif variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            match = {"match[]": string.Template(series).substitute(chosen)}
            chosen[variable["name"]] = mixed.api(f"label/{label}/values", **match)[0]
        elif "current" in variable:
            chosen[variable["name"]] = variable["current"]["value"]
    return chosen


@pytest.mark.parametrize(
    "panel",
    [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"],
    ids=lambda panel: panel["title"],
)
def test_every_query_of_a_panel_returns_numbers(shifted, variables, panel):
    assert panel["targets"]
    if "recall" in panel["title"]:  # It has no estimate without positives.
        variables = variables | {"probe": "with-live"}
    for target in panel["targets"]:
        expr = string.Template(target["expr"]).substitute(variables)
        ask = shifted.query if target["instant"] else shifted.query_range
        found = eventually(partial(ask, expr), timeout=20, what=expr)
        samples = [each for series in found for each in series.get("values") or [series["value"]]]
        assert all(math.isfinite(float(value)) for _, value in samples), expr


@pytest.fixture(scope="module")
def upgraded(mixed):
    """A canary has been added, promoted and rolled back."""
    # The rules have a selector for a segment's own calibration.
    mixed.add_probes({"with-chats": {"segments": {"de": "calibrations/truthfulness.json"}}})
    story = upgrade.Upgrade(mixed)
    story.follow()
    # A removed model's counters are gone, so the scorer's lag says when all has been scored.
    for job in ("probe-monitor", "probe-monitor-watch"):
        wait_for_evaluations(mixed)
        lag = f'sum(probe_monitor_consumer_lag_records{{job="{job}"}})'
        eventually(lambda lag=lag: mixed.value(lag) == 0)
    wait_for_evaluations(mixed)
    return story


def test_through_an_upgrade_each_margin_gets_a_claim_that_verifies(mixed, upgraded):
    upgraded.guide.run("probe-monitor verify")
    claims = map(json.loads, (mixed.folder / "claims.jsonl").read_text().splitlines())
    found = Counter((claim["model"], claim["calibration_id"]) for claim in claims)
    assert found == {
        (model, Calibration.load(mixed.folder / f"calibrations/{model}.json").calibration_id): sent
        for model, sent in upgraded.traffic.sent.items()
    }
    assert len(found) == 2
    assert mixed.value("sum(probe_monitor_rejected_total)") == 0
    assert not upgraded.guide.unused()


def test_an_upgrade_raises_no_alert(mixed, upgraded):
    def ever(name):
        series = f'max_over_time(probe_monitor_{name}{{probe="{upgrade.PROBE}"}}[1h])'
        found = mixed.query(f"sum by (model) ({series})")
        return {each["metric"].get("model", ""): float(each["value"][1]) for each in found}

    assert ever("drift_incidents_total") == {"": 0, upgrade.OLD: 0, upgrade.NEW: 0}
    assert min(ever("admitted_total").values()) > 300
    assert mixed.notified(upgrade.PROBE) == set()
    # This one is rightly pending until the probe's first margin.
    assert {each["alertname"] for each in ever_active(mixed, upgrade.PROBE, ".*")} <= {
        "ProbeMonitorNoMargins"
    }


def test_every_selector_in_the_rules_matches_a_real_series(shifted, upgraded):
    selectors = {
        selector
        for rule in tools.rules_in(tools.RULES)
        for selector in re.findall(r"(?:probe_monitor[\w:]+|\bup\b)(?:\{.*?\})?", rule["expr"])
    }
    assert len(selectors) > 30
    changed = changes.PROBE_CHANGED["5m"]
    eventually(partial(shifted.query, changed), timeout=120, what=changed)
    assert [each for each in selectors if not shifted.query(f"last_over_time({each}[5m])")] == []


def test_the_negated_set_pages_for_the_fpr_the_audit_and_drift(shifted):
    notified = partial(shifted.notified, about="truthfulness")
    eventually(lambda: notified() >= PAGES, timeout=180, what="the pages")
    assert notified() - {SLICE_WARNING} == PAGES


def test_a_small_tenant_that_is_far_off_is_named_once(mixed):
    summary = 'with-tenant raises far too many alarms where metadata.tenant is "hooli"'
    eventually(lambda: mixed.notified(summary) == {SLICE_WARNING}, timeout=180, what=summary)
    named = {
        (each["field"], each["value"]) for each in ever_active(mixed, "with-tenant", "Slice.*")
    }
    # Its records also have sources of their own.
    assert {each for each in named if not each[1].startswith("neg_")} == {
        ("metadata.tenant", "hooli")
    }


def test_every_rule_evaluates_and_grafanas_queries_agree(shifted):
    health = [rule["health"] for group in shifted.api("rules")["groups"] for rule in group["rules"]]
    assert health == ["ok"] * len(tools.rules_in(tools.RULES))

    def agree(rule):
        in_grafana = shifted.query(rule["data"][0]["model"]["expr"])
        return len(in_grafana) == len(shifted.query(f'ALERTS{{alertname="{rule["title"]}"}}'))

    for rule in tools.rules_in(tools.GRAFANA_RULES):
        eventually(partial(agree, rule), timeout=20, what=rule["title"])


def test_the_pages_end_with_a_new_calibration(shifted):
    pages = 'ALERTS{probe="truthfulness", severity="critical", alertstate="firing"}'
    eventually(lambda: shifted.value(f"count(count by (alertname) ({pages}))") == 3, timeout=180)
    file = "calibrations/negated.json"
    Calibration.fit(margins("shift_negated.csv", 0)).save(shifted.folder / file)
    # Other probes keep the old file, so it may no longer name this one.
    old = shifted.folder / "calibrations/truthfulness.json"
    replace(Calibration.load(old), probe_id="sample").save(old)
    probe = shifted.config["probes"]["truthfulness"] | {"calibration": file}
    shifted.set_probes({"truthfulness": probe})
    shifted.wait_until_held("truthfulness", {"": file})
    wait_for_evaluations(shifted)
    assert shifted.query('ALERTS{probe="truthfulness", alertname!~".*NoMargins"}') == []
    # The old calibration's counts are still there to be inherited.
    assert shifted.value('max(probe_monitor:fpr_excess:sigmas1h{probe="truthfulness"})') > 6


def test_a_busy_port_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = subprocess.run(
            [*COMMAND, f"--port={port}"], cwd=ROOT, capture_output=True, text=True, timeout=60
        )
    assert result.returncode == 1
    assert f"cannot use port {port}" in result.stderr
