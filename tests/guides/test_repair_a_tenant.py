"""The whole loop with the product's commands alone, on a broker that starts with no topic."""

import json
import subprocess
import time
import urllib.request
from contextlib import suppress

import numpy as np
import pytest
import yaml

from tests.deploy import tools
from tests.support.cli import probe_monitor
from tests.support.drifted import drifted_records, fill_in
from tests.support.guides import Guide
from tests.support.kafka import Kafka, Topics
from tests.support.waiting import eventually, free_port

TOPICS = Topics(
    "probe-monitor", "probe-margins", "verified-claims", "rejected-margins", "drift-events"
)


@pytest.fixture
def start_prometheus(tmp_path):
    """Gives a function that lists the summaries of the alerts that are firing."""
    started, address = [], f"127.0.0.1:{free_port()}"

    def firing():
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/api/v1/alerts") as reply:
            alerts = json.load(reply)["data"]["alerts"]
            return [it["annotations"]["summary"] for it in alerts if it["state"] == "firing"]
        return []

    def start(ports):
        jobs = [
            {"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
            for job, port in ports.items()
        ]
        often = {"scrape_interval": "1s", "evaluation_interval": "2s"}
        config = {"global": often, "rule_files": [str(tools.RULES)], "scrape_configs": jobs}
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = ["prometheus", *options, f"--web.listen-address={address}"]
        started.append(subprocess.Popen(command, cwd=tmp_path))
        return firing

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_the_guide(own_broker, start_daemon, start_prometheus, calibration, calibration_path):
    kafka, folder, truth = Kafka(own_broker.start()), calibration_path.parent, {}
    guide = Guide("repair-a-tenant", folder, {"kafka:9092": kafka.address})
    (folder / "monitor.yaml").write_text(text := guide.block("bootstrap_servers"))
    listed = probe_monitor("topics", "--config", folder / "monitor.yaml")
    assert (listed.returncode, listed.stdout.count(" missing ")) == (1, 6)
    assert guide.run("topics --config").stdout.count(" created ") == 6
    config = yaml.safe_load(text)
    scorer, watch = daemons = [start_daemon(config, command) for command in ("run", "watch")]
    firing = start_prometheus({"probe-monitor": scorer.port, "probe-monitor-watch": watch.port})

    def serve(hours_ago, **traffic):
        """A third is of one tenant, whose statements are all negated once it has drifted."""
        records, truths = drifted_records(**traffic)
        truth.update(truths)
        for number, record in enumerate(records):
            is_acme = (
                record.pop("segment") == "negated" if traffic["negated_share"] else number % 3 == 0
            )
            record["metadata"] = {"tenant": "acme" if is_acme else f"other-{number % 4}"}
        sent_at = round((time.time() - 3600 * hours_ago) * 1000)
        kafka.produce(TOPICS.margins_topic, records, timestamp=sent_at)
        kafka.wait_until_consumed(TOPICS)
        kafka.wait_until_consumed(TOPICS.as_watched())

    for daemon in daemons:
        daemon.wait_until_ready()
    serve(5, count=3000, seed=1, negated_share=0)
    serve(1, count=12_000, seed=2, negated_share=1 / 3)
    summary = 'Unlabelled traffic of truthfulness has drifted high where metadata.tenant is "acme"'
    assert summary in eventually(lambda: [it for it in firing() if "drifted" in it])

    guide.run("review --config")
    requests = fill_in(folder / "requests.csv", truth)
    assert requests == watch.metric("review_unanswered") > 10
    assert f"labels sent: {requests};" in guide.run("monitor.yaml requests.csv").stderr
    eventually(lambda: watch.metric("review_unanswered") == 0 and watch.samples("audited_fpr"))
    guide.run("--sheet top.csv")
    labels = probe_monitor("labels", "--config=monitor.yaml", cwd=folder, check=True).stdout
    (folder / "labels.jsonl").write_text(labels)
    for command in ("recalibrate -o other.json truthfulness.json", "compare acme.json acme.json"):
        options = ["acme.jsonl", "--fpr=1%", "--labels=labels.jsonl"]
        probe_monitor(*command.split(), *options, cwd=folder, check=True)
    fill_in(folder / "top.csv", truth)
    assert "the review is done" in guide.run("--labels top.csv").stderr

    config = yaml.safe_load(text + guide.block("segment_field"))
    for daemon in daemons:
        daemon.write_config(config)
    eventually(lambda: scorer.samples("calibration_info", segment="acme"))
    eventually(lambda: watch.samples("drift_active", segment="acme"))
    serve(0, count=15_000, seed=3, negated_share=1 / 3)

    assert [it["state"] for it in kafka.read_json(TOPICS.drift_topic, 2)] == ["started", "ended"]
    later = kafka.read_json(TOPICS.claims_topic, len(truth))[-15_000:]
    own = [it for it in later if it["metadata"]["tenant"] == "acme" and not truth[it["id"]]]
    assert np.mean(calibration.alarms([it["margin"] for it in own], 0.01)) > 0.4
    assert 0.004 < np.mean([it["alarms"]["0.01"] for it in own]) < 0.018
    others = [it for it in later if it["metadata"]["tenant"] != "acme"]
    assert {it["calibration_id"] for it in others} == {calibration.calibration_id}
    before = calibration.alarms([it["margin"] for it in others], 0.01).tolist()
    assert [it["alarms"]["0.01"] for it in others] == before
    assert not guide.unused()
