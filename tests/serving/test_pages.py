"""The serving guide, run as it is written, and the reference of the Python API."""

import inspect
import re

import pytest
import yaml

import monitor
from monitor import Scorer
from tests.support.guides import Guide
from tests.support.samples import ROOT

GUIDE = "connect-a-serving-process"
REFERENCE = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")


def test_the_guide(kafka, tmp_path, start_daemon):
    topics = kafka.create_topics()
    replacements = {"kafka:9092": kafka.address, "probe-margins": topics.margins_topic}
    guide = Guide(GUIDE, tmp_path, replacements)
    guide.run("Calibration.fit")
    (tmp_path / "monitor.yaml").write_text(guide.block("bootstrap_servers"))
    config = yaml.safe_load(guide.block("bootstrap_servers"))
    start_daemon(config | {"kafka": config["kafka"] | vars(topics)})
    assert guide.run("scorer.stream").stdout == "44 of 200 tokens were sent\n"
    assert guide.run("req-8").stdout == "{'0.01': True}\n"
    assert guide.run("lifespan").stderr == ""
    stopped, passed = kafka.read_json(topics.claims_topic, at_least=2, timeout=120)
    assert (stopped["id"], stopped["stopped"], stopped["span"]) == ("req-7", True, [29, 45])
    assert stopped["served"]["alarms"] == stopped["alarms"] == {"0.01": True}
    assert (passed["id"], passed["alarms"]) == ("req-9", {"0.01": False})
    assert not guide.unused()


def test_a_scorer_can_do_without_the_daemons_password(write_config, normal_path, monkeypatch):
    (setting,) = re.findall(r"`(PROBE_MONITOR_\w+)=(\w+)`", REFERENCE)
    monkeypatch.setenv(*setting)
    path = write_config({"sasl": {"mechanism": "PLAIN", "username": "monitor"}})
    assert Scorer.from_config(path).claim(9.0).alarms["0.01"]


@pytest.mark.parametrize("name", monitor.__all__)
def test_the_reference_has_every_export_with_its_methods_and_arguments(name):
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", REFERENCE))))
    export = getattr(monitor, name)
    members = {name: export} if inspect.isfunction(export) else vars(export)
    names = {name}
    if not hasattr(export, "model_fields"):  # A record's fields are on the page that it links to.
        for member in (each for each in members if not each.startswith("_")):
            value = getattr(export, member, export)
            names |= {member, *(inspect.signature(value).parameters if callable(value) else ())}
    assert names - documented <= {"self"}
