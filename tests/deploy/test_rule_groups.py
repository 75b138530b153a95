"""Prometheus runs each group at its own moment, so an alert may read another's last evaluation."""

import re
from itertools import permutations

import pytest

from tests.deploy import tools
from tests.deploy.timeline import name_of, written

GROUPS = {group["name"]: group for group in tools.load(tools.RULES)["groups"]}
PAGES = 'count by (probe) (ALERTS{alertname="ProbeMonitorFPRAboveBound", alertstate="firing"})'


def test_the_groups_are_within_mimirs_default_limit():
    assert all(0 < len(group["rules"]) <= 20 for group in GROUPS.values())


def test_each_recording_comes_before_its_readers():
    """The other tests play the file from top to bottom, as one group."""
    earlier = set()
    for rule in tools.rules_in(tools.RULES):
        assert set(re.findall(r"probe_monitor:[\w:]+", rule["expr"])) <= earlier
        earlier.add(name_of(rule))


@pytest.mark.parametrize("order", list(permutations(["-scored", "-admitted", ""])), ids=str)
def test_in_any_order_no_page_is_false_and_none_lapses(timeline, order):
    story = timeline(20)
    # The scorer's distances must not page before `watch` is seen to keep up.
    story.scorer(1000, 0.2, probe="bot")
    story.watch(200, probe="bot")
    story.scorer(1000, 0.2, probe="watch dies", namespace="other")
    story.watch(200, 0.2, probe="watch dies", namespace="other", stop=6)
    story.scorer(1000, {0: 0.5, 11: 0.01}, probe="fixed")
    story.holds({0: "old", 10: "new"}, probe="fixed")
    for minute in range(21):
        paging = ["watch dies", "fixed"] if minute < 10 else ["watch dies"]
        if minute < 5:
            story.expect(f'{PAGES} and on (probe) ALERTS{{probe="bot"}}', {}, at=minute)
        else:
            story.expect(PAGES, {written({"probe": probe}): 1 for probe in paging}, at=minute)
    groups = [GROUPS[f"probe-monitor{suffix}"] for suffix in (*order, "-ratios", "-operations")]
    story.play(only="FPRAboveBound", groups=groups)
