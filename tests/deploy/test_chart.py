"""The Helm chart, rendered by Helm and checked against Kubernetes's schemas and our own."""

import json
import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from monitor import Calibration
from monitor.config.loading import load_settings
from tests.deploy import tools
from tests.support.cli import probe_monitor
from tests.support.samples import ROOT

CHART = tools.DEPLOY / "helm/probe-monitor"
SASL = {"mechanism": "SCRAM-SHA-512", "username": "monitor"}
PROBE = {"calibration": "p.json", "target_fprs": 0.1}
OPERATOR = {"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}
EVERYTHING = {
    "config": {
        "kafka": {"bootstrap_servers": "a:9093,b:9093", "sasl": SASL, "max_message_bytes": 2**22},
        "probes": {
            "refusal": {
                "calibration": "all.json",
                "target_fprs": ["1%", 0.00001],
                "segments": {"no": "no.json"},
                "models": {
                    "short": "all.json",
                    "long": {"calibration": "all.json", "segments": {"no": "no.json"}},
                    "removed": None,
                },
                "slices": ["segment", "metadata.tenant"],
            }
        },
    },
    "calibrations": {"volume": {"persistentVolumeClaim": {"claimName": "calibrations"}}},
    "secrets": {
        "password": {"name": "kafka-user", "key": "password"},
        "ca": {"name": "cluster-ca", "key": "ca.crt"},
        "cert": {"name": "kafka-user", "key": "user.crt"},
        "key": {"name": "kafka-user", "key": "user.key"},
    },
    "image": {"tag": "123"},
    "imagePullSecrets": [{"name": "registry"}],
    "env": [{"name": "TZ", "value": "UTC"}],
    "podAnnotations": {"team": "safety"},
    "podLabels": {"team": "safety"},
    "nodeSelector": {"pool": "cpu"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "priorityClassName": "high",
    "serviceAccountName": "monitor",
}


@pytest.fixture
def helm(tmp_path):
    def template(values, release="eu", check=True):
        path = tmp_path / "values.json"
        path.write_text(json.dumps(values))
        return tools.run("helm", "template", release, CHART, "--values", path, check=check)

    return template


@pytest.fixture
def render(helm):
    def objects(values, **options):
        found = filter(None, yaml.safe_load_all(helm(values, **options).stdout))
        return {(each["kind"], each["metadata"]["name"]): each for each in found}

    return objects


def of_kind(objects, kind):
    return [each for key, each in objects.items() if key[0] == kind]


def mount(objects, root, outside):
    """Lay out the scorer's volumes as the kubelet would, and return its configuration's path.

    `outside` holds the files of the Secrets and claims that the chart only refers to.
    """
    pod = objects["Deployment", "eu-probe-monitor-scorer"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for each in container["volumeMounts"]:
        match volumes[each["name"]]:
            case {"configMap": {"name": name}}:
                files = objects["ConfigMap", name]["data"]
            case {"persistentVolumeClaim": {"claimName": name}}:
                files = outside[name]
            case {"projected": {"sources": sources}}:
                files = {
                    item["path"]: outside[source["secret"]["name"]][item["key"]]
                    for source in sources
                    for item in source["secret"]["items"]
                }
        folder = root / each["mountPath"].lstrip("/")
        (folder / "..data").mkdir(parents=True)
        for name, text in files.items():
            (folder / "..data" / name).write_text(text)
            (folder / name).symlink_to(f"..data/{name}")
    return root / container["args"][-1].lstrip("/")


@pytest.mark.external
def test_the_chart_has_the_products_version_and_passes_lint():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert tools.load(CHART / "Chart.yaml")["appVersion"] == version
    tools.run("helm", "lint", "--strict", CHART)


@pytest.mark.parametrize("kubernetes", ["1.28", "1.34"])
@pytest.mark.parametrize(
    "values", [{"calibrations": {"files": {"truthfulness.json": "{}"}}}, EVERYTHING]
)
def test_strict_schema_validation(render, values, kubernetes):
    objects = render(values)
    assert {kind for kind, _ in objects} == {"ConfigMap", "Deployment", "Service"}
    for each in objects.values():
        kubernetes_validate.validate(each, kubernetes, strict=True)


def test_strict_validation_would_notice_a_misspelt_field(render):
    deployment = of_kind(render({"securityContext": {"readOnlyRoot": True}}), "Deployment")[0]
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, "1.34", strict=True)


def test_the_default_configuration_passes_check_config(render, tmp_path, calibration_path):
    files = {"truthfulness.json": calibration_path.read_text()}
    config = mount(render({"calibrations": {"files": files}}), tmp_path, {})
    result = probe_monitor("check-config", config)
    assert result.returncode == 0, result.stderr


def test_secrets_segments_models_and_tiny_targets_pass_check_config(render, tmp_path):
    certificate, key, large = (tmp_path / name for name in ("certificate", "key", "large.json"))
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    Calibration.fit(range(100_000), probe_id="refusal").save(large)
    outside = {
        "calibrations": dict.fromkeys(["all.json", "no.json"], large.read_text()),
        "cluster-ca": {"ca.crt": certificate.read_text()},
        "kafka-user": {
            "password": "secret",
            "user.crt": certificate.read_text(),
            "user.key": key.read_text(),
        },
    }
    config = mount(render(EVERYTHING), tmp_path, outside)
    result = probe_monitor("check-config", config)
    assert result.returncode == 0, result.stderr
    settings = load_settings(config)
    assert set(settings.probes["refusal"].target_fprs) == {"0.01", "0.00001"}
    assert settings.probes["refusal"].segments.keys() == {"no"}
    files = settings.probes["refusal"].files
    assert files == {"": files["long"], "long": files[""], "short": {"": files[""][""]}}
    assert list(settings.probes["refusal"].slices) == ["segment", "metadata.tenant"]
    assert settings.kafka.max_message_bytes == 2**22
    assert settings.kafka.sasl.password_file.read_text() == "secret"
    assert settings.kafka.tls.key_file.read_text() == key.read_text()


def test_the_secrets_of_oauth_and_a_schema_registry_are_mounted_where_they_are_named(
    render, tmp_path
):
    names = ("clientSecret", "token", "registryPassword", "registryCa")
    kafka = {"sasl": {"mechanism": "OAUTHBEARER"}, "schema_registry": {"url": "https://registry"}}
    values = {
        "config": {"kafka": kafka, "only": {"type": "probe.scored"}},
        "calibrations": {"files": {"truthfulness.json": "{}"}},
        "secrets": {name: {"name": "logins", "key": name} for name in names},
    }
    path = mount(render(values), tmp_path, {"logins": {name: name for name in names}})
    config = tools.load(path)
    sasl, registry = (config["kafka"][section] for section in kafka)
    files = sasl["client_secret_file"], sasl["token_file"], registry["password_file"]
    found = ((path.parent / each).read_text() for each in (*files, registry["tls"]["ca_file"]))
    assert tuple(found) == names
    assert config["only"] == {"type": "probe.scored"}


def test_both_daemons_are_locked_down_probed_and_reachable(render):
    objects = render({})
    config = yaml.safe_load(objects["ConfigMap", "eu-probe-monitor-config"]["data"]["config.yaml"])
    assert config["http"]["host"] == "0.0.0.0"
    for name, command, section in [("scorer", "run", "http"), ("watch", "watch", "drift")]:
        template = objects["Deployment", f"eu-probe-monitor-{name}"]["spec"]["template"]
        pod, (container,) = template["spec"], template["spec"]["containers"]
        assert container["args"][0] == command
        assert container["ports"] == [{"name": "http", "containerPort": config[section]["port"]}]
        assert container["livenessProbe"]["httpGet"]["path"] == "/-/healthy"
        assert container["readinessProbe"]["httpGet"]["path"] == "/-/ready"
        assert container["resources"]["limits"]["memory"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert not any("subPath" in each for each in container["volumeMounts"])
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["enableServiceLinks"] is False
        assert pod["terminationGracePeriodSeconds"] > 15
        selector = objects["Service", f"eu-probe-monitor-{name}"]["spec"]["selector"]
        assert selector.items() <= template["metadata"]["labels"].items()
        assert selector["app.kubernetes.io/component"] == name


def test_there_is_at_most_one_drift_monitor(render):
    watch = render({})["Deployment", "eu-probe-monitor-watch"]["spec"]
    assert (watch["replicas"], watch["strategy"]) == (1, {"type": "Recreate"})
    assert len(of_kind(render({"watch": {"enabled": False}}), "Deployment")) == 1


def test_only_what_cannot_be_reloaded_replaces_the_pods(render):
    def pods(calibration="old", targets=0.1, group="a"):
        probes = {"p": {"calibration": "p.json", "target_fprs": [targets]}}
        values = {
            "config": {"kafka": {"group_id": group}, "probes": probes},
            "calibrations": {"files": {"p.json": calibration}},
        }
        return [each["spec"]["template"] for each in of_kind(render(values), "Deployment")]

    assert pods() == pods(calibration="new", targets=0.01)
    assert pods() != pods(group="b")


def test_the_operators_objects(render):
    objects = render(OPERATOR)
    (rule,), (monitor,) = of_kind(objects, "PrometheusRule"), of_kind(objects, "ServiceMonitor")
    assert rule["spec"] == tools.load(tools.RULES)
    for service in of_kind(objects, "Service"):
        labels = service["metadata"]["labels"]
        assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
        assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_alerts_can_be_left_out_and_linked_to_a_runbook(render):
    left_out, url = "ProbeMonitorAlarmRateHigh", "https://wiki.example/alerts"
    values = {"prometheusRule": {"enabled": True, "disabledAlerts": [left_out], "runbookUrl": url}}
    groups = of_kind(render(values), "PrometheusRule")[0]["spec"]["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    links = [rule["annotations"]["runbook_url"] for rule in rules if "alert" in rule]
    assert links == [f"{url}#{name.lower()}" for name in tools.alerts() if name != left_out]


def test_no_group_is_left_empty(render):
    values = {"prometheusRule": {"enabled": True, "disabledAlerts": list(tools.alerts())}}
    groups = of_kind(render(values), "PrometheusRule")[0]["spec"]["groups"]
    assert groups and all(group["rules"] for group in groups)


def test_both_daemons_mount_the_projected_token_that_the_values_show(render):
    example = re.findall(r"^#   (.*)", (CHART / "values.yaml").read_text(), re.MULTILINE)
    values = yaml.safe_load("\n".join(example))
    objects = render(values | {"secrets": {"ca": {"name": "cluster-ca", "key": "ca.crt"}}})
    config = yaml.safe_load(objects["ConfigMap", "eu-probe-monitor-config"]["data"]["config.yaml"])
    for name in ("scorer", "watch"):
        deployment = objects["Deployment", f"eu-probe-monitor-{name}"]
        kubernetes_validate.validate(deployment, "1.34", strict=True)
        pod = deployment["spec"]["template"]["spec"]
        volume, mounted = pod["volumes"][-1], pod["containers"][0]["volumeMounts"][-1]
        file = volume["projected"]["sources"][0]["serviceAccountToken"]["path"]
        assert mounted["name"] == volume["name"]
        assert config["kafka"]["sasl"]["token_file"] == f"{mounted['mountPath']}/{file}"


def test_the_documented_values_are_accepted(render):
    page = (ROOT / "docs/reference/deployment.md").read_text(encoding="utf-8")
    render(yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]))
    render({"global": {"region": "eu"}, "enabled": True})


def test_the_spellings_that_the_daemons_take_are_accepted(render, tmp_path):
    lenient = {
        "target_fprs": "1%,0.1",
        "confidence": "95%",
        "require_gate": "false",
        "slices": "segment",
        "review": {"per_day": "20", "window_days": None},
        "drift": {"run_length": "auto", "tolerance": "2"},
    }
    nulls = dict.fromkeys(["confidence", "segments", "models", "slices", "review", "drift"])
    config = {
        "kafka": {"bootstrap_servers": ["a:1", "b:1"], "commit_interval_ms": "5", "tls": None},
        "fields": {"probe": "name", "id": "header:ce_id"},
        "only": {"type": "scored", "request.version": [1, "2"]},
        "alarm_rate_window_seconds": "60",
        "probes": {"lenient": PROBE | lenient, "nulls": PROBE | nulls},
    }
    objects = render({"config": config, "calibrations": {"files": {"p.json": "{}"}}})
    assert load_settings(mount(objects, tmp_path, {})).probes["lenient"].review.per_day == 20


@pytest.mark.external
@pytest.mark.parametrize(
    "path",
    [
        "confg",
        "config.probe",
        "config.fields.converation_id",
        "config.kafka.groupid",
        "config.kafka.tls.cafile",
        "config.kafka.sasl.user",
        "config.kafka.sasl.tls.cafile",
        "config.kafka.schema_registry.uri",
        "config.probes.refusal.slice",
        "config.probes.refusal.review.perday",
        "config.probes.refusal.drift.tolerence",
        "config.probes.refusal.models.long.segment",
        "scorer.resources.limit",
        "env[0].valuefrom",
        "prometheusRule.runbookURL",
    ],
)
def test_a_mistyped_key_is_refused_by_name(tmp_path, path):
    values = tmp_path / "values.json"
    values.write_text(json.dumps(EVERYTHING))
    result = tools.run("helm", "template", CHART, "-f", values, f"--set={path}=x", check=False)
    assert result.returncode
    assert re.search(rf"\b{path.rpartition('.')[2]}\b.* not allowed", result.stderr)


@pytest.mark.parametrize("release", ["probe-monitor", "eu.1", "x" * 53])
def test_names_fit_and_give_the_jobs_that_the_absence_alerts_look_for(render, timeline, release):
    objects = render({"calibrations": {"files": {"truthfulness.json": "{}"}}}, release=release)
    assert all(len(name) <= 63 and "." not in name for _, name in objects)
    story = timeline(11)
    story.scorer(1000)
    for service in of_kind(objects, "Service"):
        story.gauge("up", 0, job=service["metadata"]["name"])
    story.expect_firing("Absent", "WatchAbsent")
    story.play()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"scorer": {"replica": 3}}, "replica"),
        ({"watch": {"replicas": 2}}, "replicas"),
        ({"config": {"http": {"port": 80}}}, "http"),
        ({"config": {"probes": {"p": {"calibration": "p.json"}}}}, "target_fprs"),
        ({"config": {"probes": {"p": {"calibration": "/p", "target_fprs": 0.1}}}}, "relative"),
        ({"config": {"probes": {"p": PROBE | {"slices": [False]}}}}, "slices"),
        ({"config": {"kafka": {"sasl": SASL | {"password": "x"}}}}, "secrets.password"),
        ({"secrets": {"password": {"name": "a", "key": "b"}}}, "config.kafka.sasl"),
        ({"config": {"kafka": {"sasl": {"client_secret": "x"}}}}, "secrets.clientSecret"),
        ({"config": {"kafka": {"schema_registry": {"password": "x"}}}}, "secrets.registryPassword"),
        ({"secrets": {"registryCa": {"name": "a", "key": "b"}}}, "config.kafka.schema_registry"),
        ({"config": {"only": {"version": 1.10}}}, "config.only.version as 1.1"),
        ({"secrets": {"ca": {"name": "a"}}}, "key"),
        ({"calibrations": {"files": {"other.json": "{}"}}}, "needs truthfulness.json"),
        ({"calibrations": {"files": {"truthfulness.json": "0" * (2**20 + 1)}}}, "1 MiB"),
        ({"calibrations": {"existingConfigMap": "a", "volume": {"emptyDir": {}}}}, "only one"),
        ({"extraVolumeMounts": [{"name": "a", "mountpath": "/a"}]}, "mountPath"),
        ({"serviceMonitor": {"interval": "5m"}}, "interval"),
        ({"prometheusRule": {"enabled": True, "disabledAlerts": ["Typo"]}}, "no alert Typo"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes_are_refused_by_name(helm, values, message):
    result = helm(values, check=False)
    assert result.returncode
    assert message in result.stderr
