"""`topics`, on real Kafka."""

import uuid

import yaml
from confluent_kafka.admin import ConfigResource

from tests.support.cli import probe_monitor
from tests.support.waiting import eventually

KINDS = ["margins", "claims", "rejects", "drift", "review", "labels"]


def test_it_lists_creates_and_checks(kafka, calibration_path, tmp_path):
    names = {kind: f"{uuid.uuid4().hex[:8]}-{kind}" for kind in KINDS}
    section = {f"{kind}_topic": name for kind, name in names.items()}

    def run(command, *options, **probe):
        probe |= {"calibration": str(calibration_path), "target_fprs": [0.1]}
        config = {"kafka": section | {"bootstrap_servers": kafka.address}, "probes": {"p": probe}}
        (tmp_path / "monitor.yaml").write_text(yaml.safe_dump(config | {"http": {"port": 0}}))
        return probe_monitor(command, "--config", tmp_path / "monitor.yaml", *options)

    def states(done):
        return done.returncode, [line.split()[1] for line in done.stdout.splitlines()]

    def setting(kind, name):
        resource = ConfigResource("topic", names[kind])
        return kafka.admin.describe_configs([resource])[resource].result()[name].value

    kafka.create_topic(names["claims"], config={"cleanup.policy": "compact"})
    assert states(done := run("topics")) == (1, ["missing", "present", "missing", "missing"])
    assert f"{names['claims']}: cleanup.policy is compact; set it to delete" in done.stderr
    assert kafka.partition_count(names["margins"]) == 0

    done = run("topics", "--create", review={"window_days": 1})
    assert states(done) == (0, ["created", "present", *["created"] * 4])
    eventually(lambda: all(map(kafka.partition_count, names.values())))
    assert [setting(kind, "retention.ms") for kind in KINDS[3:]] == ["-1", *["259200000"] * 2]
    assert setting("claims", "cleanup.policy") == "compact"
    assert states(done := run("topics", "--create", review={})) == (0, ["present"] * 6)
    assert f"{names['labels']}: retention.ms is 259200000; set it to 777600000" in done.stderr
