import dataclasses

import pytest
import yaml

from monitor import Calibration
from monitor.calibration.file import RecordedGateResult
from monitor.config.loading import ProbeLoader, load_settings
from monitor.config.reload import ConfigurationFile
from monitor.config.settings import KafkaSettings, ProbeSettings, Settings
from monitor.errors import ConfigError
from tests.support.cli import probe_monitor
from tests.support.samples import ROOT

MINIMAL = """\
kafka:
  bootstrap_servers: 127.0.0.1:9092
probes:
  My-Probe:
    calibration: truthfulness.json
    target_fprs: [1e-2, 10%, 0.0010]
"""


@pytest.fixture
def write(calibration_path):
    def write(text, **options):
        path = calibration_path.with_name("monitor.yaml")
        path.write_text(text, **options)
        return path

    return write


def test_the_example_is_valid_and_shows_every_default():
    path = ROOT / "config" / "monitor.yaml"
    assert probe_monitor("check-config", path).returncode == 0
    example = load_settings(path)
    [probe] = example.probes.values()
    required = ProbeSettings(calibration=probe.calibration, target_fprs=probe.target_fprs)
    kafka = KafkaSettings(bootstrap_servers="127.0.0.1:9092")
    assert example == Settings(kafka=kafka, probes={"truthfulness": required})
    assert yaml.safe_load(path.read_text())["kafka"].keys() == KafkaSettings.model_fields.keys()


def test_targets_and_paths_as_windows_saves_them(write, calibration_path):
    settings = load_settings(write(MINIMAL + "fields:\n", encoding="utf-8-sig", newline="\r\n"))
    probe = settings.probes["My-Probe"]
    assert (probe.target_fprs, probe.calibration) == (("0.01", "0.1", "0.001"), calibration_path)


def test_yaml_does_not_reinterpret_names_or_passwords(write):
    sasl = "kafka:\n  sasl: {mechanism: PLAIN, username: yes, password: 0123}\n"
    settings = load_settings(write(MINIMAL.replace("kafka:\n", sasl) + "    segments: {no: a}\n"))
    assert settings.kafka.sasl.password.get_secret_value() == "0123"
    assert list(settings.probes["My-Probe"].segments) == ["no"]


def test_the_environment_overrides_any_key(write, monkeypatch):
    for name, value in {
        "KAFKA__BOOTSTRAP_SERVERS": "a:1, b:2",
        "KAFKA__TLS": "{}",
        "KAFKA__SASL__MECHANISM": "PLAIN",
        "KAFKA__SASL__USERNAME": "me",
        "KAFKA__SASL__PASSWORD": "[null]",
        "PROBES__MY_PROBE__TARGET_FPRS": "[0.2, 5%]",
        "ALARM_RATE_WINDOW_SECONDS": "60",
        "PORT": "tcp://set-by-kubernetes:9464",
    }.items():
        monkeypatch.setenv(f"PROBE_MONITOR_{name}", value)

    settings = load_settings(write(MINIMAL))

    assert (settings.kafka.bootstrap_servers, settings.alarm_rate_window_seconds) == ("a:1,b:2", 60)
    assert settings.kafka.tls is not None
    assert settings.kafka.sasl.password.get_secret_value() == "[null]"
    assert settings.probes["My-Probe"].target_fprs == ("0.2", "0.05")


def in_kafka(line):
    return MINIMAL.replace("kafka:\n", f"kafka:\n  {line}\n")


FAULTS = {
    "unknown key": (in_kafka("groupid: x"), "kafka.groupid: unknown key"),
    "unknown empty key": (in_kafka("groupid:"), "kafka.groupid: unknown key"),
    "repeated key": (in_kafka("bootstrap_servers: a:1"), "line 3: not valid YAML: bootstrap"),
    "no probes": (MINIMAL.partition("probes")[0], "probes: is required"),
    "empty file": ("", "kafka: is required"),
    "not a mapping": ("- 1", "must be a YAML mapping"),
    "url for a broker": (MINIMAL.replace("127", "kafka://127"), "host:port"),
    "a Java client's listener": (MINIMAL.replace("127", "SASL_SSL://127"), "and kafka.sasl"),
    "claims fed back": (in_kafka("claims_topic: probe-margins"), "must be different topics"),
    "bad target": (MINIMAL.replace("10%", "10"), "target FPR '10'"),
    "unreachable target": (MINIMAL.replace("10%", "1e-4"), "My-Probe: target 0.0001 needs 9,999"),
    "missing calibration": (MINIMAL.replace("truthfulness", "absent"), "absent.json: No such file"),
    "unknown field": (MINIMAL + "fields: {margn: a}", "unknown key 'margn'"),
    "no registry password": (
        in_kafka("schema_registry: {url: 'http://127.0.0.1:1', username: u, password_file: no}"),
        "schema_registry.password_file",
    ),
    "no gate": (MINIMAL + "    require_gate: true", "no recorded gate pass at 0.01"),
    "missing ca": (in_kafka("tls: {ca_file: absent.pem}"), "kafka.tls.ca_file"),
    "no password": (in_kafka("sasl: {mechanism: PLAIN, username: a}"), "password_file"),
    "secret beside a typo": (in_kafka("sasl: {mechanism: x, password: s3cret}"), "mechanism"),
    "secret read as a key": (in_kafka("sasl: {password:s3cret}"), "kafka.sasl: unknown key"),
    "secret with a comma": (in_kafka("sasl: {password: a,s3cret}"), "quote the password"),
    "secret read as a boolean": (in_kafka("sasl: {password: !!bool s3cret}"), "not valid YAML"),
    "secret read as an alias": (in_kafka("sasl: {password: *s3cret}"), "line 2"),
    "secret read as a tag": (in_kafka("sasl: {password: !s3cret }"), "line 2"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_check_config_names_the_cause_and_no_secret(write, text, message):
    result = probe_monitor("check-config", write(text))
    assert result.returncode == 2
    assert message in result.stderr
    assert "s3cret" not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({}, None),
        ({"model": "m"}, "model is m, and the default one's is not set"),
    ],
)
def test_a_segment_of_another_model_is_warned_of(write, caplog, options, difference):
    path = write(MINIMAL + "    segments: {de: de.json}\n")
    Calibration.fit(range(20_000), **options).save(path.with_name("de.json"))

    done = probe_monitor("check-config", path)
    ConfigurationFile(path)

    shown = [line for line in done.stderr.splitlines() if "warning: My-Probe (segment de)" in line]
    logged = [each.args["difference"] for each in caplog.records if each.msg == "segment_differs"]
    assert done.returncode == 0 and len(shown) == len(logged) == bool(difference)
    assert all(difference in each for each in shown + logged)


@pytest.mark.slow
def test_run_stops_on_a_bad_configuration(write):
    result = probe_monitor("run", "--config", write(in_kafka("groupid: x")), timeout=60)
    assert result.returncode == 2 and "kafka.groupid: unknown key" in result.stderr


@pytest.mark.parametrize(
    ("results", "objection"),
    [
        ([("0.1", None, "pass"), ("0.01", None, "pass"), ("0.01", None, "inconclusive")], None),
        ([("0.1", None, "pass"), ("0.01", None, "inconclusive")], "no recorded gate pass at 0.01"),
        ([("0.1", None, "pass"), ("0.01", 0.95, "pass")], "no recorded gate pass at 0.01"),
        ([("0.1", None, "pass"), ("0.01", None, "pass"), ("0.5", None, "fail")], "failed the gate"),
    ],
)
def test_require_gate(write, calibration, calibration_path, results, objection):
    recorded = [
        RecordedGateResult(file="f", target_fpr=t, confidence=c, negatives=1, alarms=0, verdict=v)
        for t, c, v in results
    ]
    dataclasses.replace(calibration, _gate=tuple(recorded)).save(calibration_path)
    settings = load_settings(write(MINIMAL.replace(", 0.0010", "") + "    require_gate: true"))
    if objection is None:
        assert len(ProbeLoader().load(settings)) == 1
    else:
        with pytest.raises(ConfigError, match=objection):
            ProbeLoader().load(settings)


def test_a_no_break_space_is_named_as_the_cause(write):
    path = write("kafka:\n  group_id:\N{NO-BREAK SPACE}g\n  bootstrap_servers: b:1\n")
    with pytest.raises(ConfigError, match="line 2 has a no-break space"):
        load_settings(path)
