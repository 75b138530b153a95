"""One broker with a listener for each way in, signed tokens among them, and an authoriser."""

import asyncio
import json
import logging
import time
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pytest
import yaml
from aiokafka.protocol.admin import SaslAuthenticateRequest
from confluent_kafka import admin

from monitor import Publisher
from monitor.config.settings import KafkaSettings
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.errors import MisconfiguredError
from monitor.kafka.client.protocol import FetchRequest, MetadataRequest, Partition
from tests.support.aws import IAM, use_made_up_credentials
from tests.support.certificates import make_certificates
from tests.support.cli import probe_monitor
from tests.support.drifted import fill_in
from tests.support.issuer import AUDIENCE, CLIENT_SECRET, NAME, Issuer
from tests.support.kafka import Broker, Kafka
from tests.support.samples import margins
from tests.support.waiting import eventually, free_port

PASSWORD = "0123 #s3cret: {é}"
TRUSTING = {"ca_file": "ca.crt"}
LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "LOGIN": "SASL_PLAINTEXT",
    "TLSLOGIN": "SASL_SSL",
    "EXPIRING": "SASL_PLAINTEXT",
    "TOKEN": "SASL_SSL",
}
# A connection is replaced with about a tenth of a token's life to spare, which must outlast a busy
# moment.
LIFE = 20


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("secured"), free_port()
    make_certificates(folder)
    ports = {name: free_port() for name in LISTENERS}
    all_ports = {"PLAINTEXT": port, "CONTROLLER": port + 1} | ports
    protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | LISTENERS
    properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{each}" for name, each in all_ports.items()),
        "listener.security.protocol.map": ",".join(f"{k}:{v}" for k, v in protocols.items()),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.crt",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.expiring.plain.connections.max.reauth.ms": 1500,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:monitor",
    }
    password = PASSWORD.replace("é", "\\u00e9")
    security = "org.apache.kafka.common.security"
    for listener in ("login", "tlslogin", "expiring"):
        prefix = f"listener.name.{listener}"
        properties[f"{prefix}.plain.sasl.jaas.config"] = (
            f"{security}.plain.PlainLoginModule required "
            f'user_monitor="{password}" user_limited="{password}" user_exact="{password}" '
            f'user_reviewer="{password}";'
        )
        for scram in ("scram-sha-256", "scram-sha-512"):
            jaas = f"{security}.scram.ScramLoginModule required;"
            properties[f"{prefix}.{scram}.sasl.jaas.config"] = jaas
    keys, prefix = Issuer(), "listener.name.token.oauthbearer"
    properties |= {
        "listener.name.token.sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url": keys.url,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": NAME,
        f"{prefix}.connections.max.reauth.ms": 3_600_000,
        f"{prefix}.sasl.jaas.config": f"{security}.oauthbearer.OAuthBearerLoginModule required;",
        f"{prefix}.sasl.server.callback.handler.class": (
            f"{security}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        ),
    }
    broker = Broker(folder / "kafka", properties, port)
    broker.java_options.append(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.url}")
    broker.java_options.append("-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=info")
    try:
        kafka = Kafka(broker.start())
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            info = admin.ScramCredentialInfo(mechanism, 4096)
            user = admin.UserScramCredentialUpsertion("monitor", info, PASSWORD.encode())
            kafka.admin.alter_user_scram_credentials([user])["monitor"].result()
        kafka.folder, kafka.key, kafka.token_port = folder, keys.key, ports["TOKEN"]
        kafka.listeners = {name: f"127.0.0.1:{each}" for name, each in ports.items()}
        yield kafka
    finally:
        broker.kill()
        keys.close()


@pytest.fixture
def issuer(secured):
    """Behind the same private CA as the broker."""
    with closing(Issuer(secured.key, secured.folder / "broker.pem")) as issuer:
        yield issuer


@pytest.fixture
def job(secured, new_job):
    return new_job(secured, partitions=2)


def start(job, listener, tls=None, mechanism=None, password=PASSWORD, username="monitor"):
    settings = {}
    if tls is not None:
        settings["tls"] = {key: str(job.kafka.folder / name) for key, name in tls.items()}
    if mechanism is not None:
        settings["sasl"] = {"mechanism": mechanism, "username": username}
    environment = {"PROBE_MONITOR_KAFKA__SASL__PASSWORD": password} if mechanism else {}
    address = job.kafka.listeners[listener]
    return job.start({"environment": environment}, address=address, **settings)


@pytest.mark.parametrize(
    ("listener", "tls", "mechanism"),
    [
        ("TLS", TRUSTING, None),
        ("MUTUAL", TRUSTING | {"cert_file": "client.crt", "key_file": "client.key"}, None),
        ("LOGIN", None, "PLAIN"),
        ("LOGIN", None, "SCRAM-SHA-256"),
        ("TLSLOGIN", TRUSTING, "SCRAM-SHA-512"),
    ],
)
def test_each_way_in(job, listener, tls, mechanism):
    daemon = start(job, listener, tls, mechanism).wait_until_ready()
    job.send(100)

    job.assert_exactly_once()
    assert "s3cret" not in daemon.log + daemon.get("/metrics")[1]


def test_a_password_file_may_end_in_a_newline_and_is_followed_when_it_changes(job, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    sasl = {"mechanism": "PLAIN", "username": "monitor", "password_file": "password"}
    daemon = job.start(address=job.kafka.listeners["LOGIN"], sasl=sasl).wait_until_ready()

    (tmp_path / "password").write_text("wrong")
    eventually(lambda: "SASL authentication failed" in daemon.get("/-/ready")[1])
    (tmp_path / "password").write_text(PASSWORD)
    job.send(10)

    job.assert_exactly_once()


@pytest.mark.parametrize(
    ("listener", "tls", "mechanism", "message"),
    [
        ("LOGIN", None, "PLAIN", "SASL authentication failed for user 'monitor'"),
        ("TLSLOGIN", TRUSTING, "SCRAM-SHA-512", "SASL authentication failed for user 'monitor'"),
        ("TLS", {"ca_file": "stranger.crt"}, None, "is not trusted"),
    ],
)
def test_wrong_credentials_stop_it_with_the_cause(job, listener, tls, mechanism, message):
    daemon = start(job, listener, tls, mechanism, password="wrong-s3cret")

    assert daemon.process.wait(60) == 2
    assert message in daemon.log
    assert "s3cret" not in daemon.log and "Traceback" not in daemon.log


@pytest.mark.parametrize(
    ("listener", "tls"), [("MUTUAL", TRUSTING), ("TLS", None), ("LOGIN", None)]
)
def test_a_listener_that_hangs_up_points_at_the_security_settings(job, listener, tls):
    daemon = start(job, listener, tls)
    eventually(lambda: "kafka.tls and kafka.sasl" in daemon.get("/-/ready")[1])


def test_connections_replaced_as_a_login_expires_double_nothing(job):
    daemon = start(job, "EXPIRING", mechanism="PLAIN").wait_until_ready()
    job.send(1)
    job.kafka.wait_until_consumed(job.topics)
    broker_port = int(job.kafka.listeners["EXPIRING"].rpartition(":")[2])

    def connections():
        found = psutil.Process(daemon.process.pid).net_connections()
        return {each.laddr for each in found if each.raddr and each.raddr.port == broker_port}

    first = connections()
    assert first

    def most_were_replaced():
        job.send(200)
        return len(first & connections()) <= 1

    eventually(most_were_replaced)
    job.send(200)

    job.assert_exactly_once()


def grant(kafka, user, kind, name, *operations, pattern="LITERAL"):
    bindings = [
        admin.AclBinding(kind, name, pattern, f"User:{user}", "*", operation, "ALLOW")
        for operation in operations
    ]
    for created in kafka.admin.create_acls(bindings).values():
        created.result()


def denials(kafka, user):
    lines = (kafka.brokers[0].folder / "broker.log").read_text().splitlines()
    return [line for line in lines if f"User:{user} is Denied" in line]


@pytest.mark.long
def test_each_missing_acl_is_named_and_the_documented_ones_are_enough(job):
    topics, allow = job.topics, partial(grant, job.kafka, "limited")

    def not_ready_because(cause):
        eventually(lambda: cause in daemon.get("/-/ready")[1], what=cause)

    daemon = start(job, "LOGIN", mechanism="PLAIN", username="limited")
    job.send([{"margin": 1}, b"junk"])
    not_ready_because("not authorised for a topic")
    allow("TOPIC", topics.margins_topic, "READ")
    for topic in (topics.claims_topic, topics.rejects_topic):
        allow("TOPIC", topic, "WRITE", "DESCRIBE_CONFIGS")
    not_ready_because("not authorised for the consumer group")
    allow("GROUP", topics.group_id, "READ")
    not_ready_because("not authorised for the transactional id")
    allow("TRANSACTIONAL_ID", f"{topics.group_id}:", "WRITE", pattern="PREFIXED")

    job.assert_exactly_once()
    daemon.wait_until_ready()
    assert denials(job.kafka, "limited")

    of_margins = ("TOPIC", topics.margins_topic, "LITERAL", "User:limited", "*", "READ", "DENY")
    job.kafka.admin.create_acls([admin.AclBinding(*of_margins)])
    allow("TOPIC", topics.margins_topic, "DESCRIBE")
    not_ready_because("not authorised for a topic")
    times_ready = len(daemon.events("ready"))
    time.sleep(3)  # Several retries, each with no lag.
    assert len(daemon.events("ready")) == times_ready


def test_the_documented_acls_of_both_daemons_cause_no_denial(job, start_daemon):
    topics, allow = job.topics, partial(grant, job.kafka, "exact")
    sasl = {"mechanism": "PLAIN", "username": "exact", "password": PASSWORD}
    config = job.config(job.kafka.listeners["LOGIN"], sasl=sasl)
    allow("TOPIC", topics.margins_topic, "READ")
    for topic in (topics.claims_topic, topics.rejects_topic):
        allow("TOPIC", topic, "WRITE", "DESCRIBE_CONFIGS")
    allow("GROUP", topics.group_id, "READ")
    allow("TRANSACTIONAL_ID", f"{topics.group_id}:", "WRITE", pattern="PREFIXED")
    scorer = start_daemon(config)
    job.send([b"junk", *[{"margin": 9, "label": 0}] * 100])
    job.assert_exactly_once()
    assert scorer.stop() == 0
    everything = admin.AclBindingFilter("ANY", None, "ANY", "User:exact", None, "ANY", "ANY")
    job.kafka.admin.delete_acls([everything])[everything].result()

    allow("TOPIC", topics.claims_topic, "READ")
    allow("TOPIC", topics.drift_topic, "READ", "WRITE")
    allow("GROUP", f"{topics.group_id}-watch", "READ")
    allow("TRANSACTIONAL_ID", f"{topics.group_id}:watch", "WRITE")
    watch = start_daemon(config, "watch")
    job.kafka.read(topics.drift_topic, at_least=1)

    assert watch.stop() == 0

    names = {key: f"{topics.group_id}-{key}" for key in ("review_topic", "labels_topic")}
    for name, operations in zip(names.values(), (["READ", "WRITE"], ["READ"]), strict=True):
        job.kafka.create_topic(name)
        allow("TOPIC", name, *operations)
    config = job.config(job.kafka.listeners["LOGIN"], sasl=sasl, probe={"review": {}}, **names)
    watch = start_daemon(config, "watch")
    job.kafka.produce(topics.claims_topic, job.claims())
    request, *_ = job.kafka.read_json(names["review_topic"], at_least=1)
    job.kafka.produce(names["labels_topic"], [request])
    eventually(lambda: watch.metric("review_labels_total", outcome="used"))

    assert watch.stop() == 0
    assert denials(job.kafka, "exact") == []


def test_claims_needs_only_to_read_its_topic(job, tmp_path, make_claims):
    topic, sasl = job.topics.claims_topic, {"mechanism": "PLAIN", "password": PASSWORD}
    job.kafka.produce(topic, make_claims(3))
    tls = {"ca_file": str(job.kafka.folder / "ca.crt")}
    config = job.config(
        job.kafka.listeners["TLSLOGIN"], tls=tls, sasl=sasl | {"username": "limited"}
    )
    (tmp_path / "claims.yaml").write_text(yaml.safe_dump(config))
    claims = partial(probe_monitor, "claims", "--since=1h", "--config", tmp_path / "claims.yaml")

    for operation in ("DESCRIBE", "READ"):
        refused = claims()
        assert refused.returncode == 2 and "not authorised for a topic" in refused.stderr
        grant(job.kafka, "limited", "TOPIC", topic, operation)
    eventually(lambda: claims().returncode == 0)
    denied = denials(job.kafka, "limited")

    assert len(claims().stdout.splitlines()) == 3
    assert denials(job.kafka, "limited") == denied


def config_of(job, sasl):
    tls = {"ca_file": str(job.kafka.folder / "ca.crt")}
    return job.config(f"127.0.0.1:{job.kafka.token_port}", tls=tls, sasl=sasl)


def cluster_of(job, sasl):
    return Cluster(KafkaSettings(**config_of(job, sasl)["kafka"]))


def assert_no_secret_in(text, issuer):
    assert "s3cret" not in text and "Traceback" not in text
    assert not [token for token in issuer.tokens if token.rpartition(".")[2] in text]


@pytest.mark.long
def test_both_daemons_work_quietly_through_several_expiries(job, issuer, start_daemon):
    issuer.life = LIFE
    config = config_of(job, issuer.sasl(client_secret=None, scope="read write"))
    environment = {"PROBE_MONITOR_KAFKA__SASL__CLIENT_SECRET": CLIENT_SECRET}
    daemons = [start_daemon(config, each, environment) for each in ("run", "watch")]
    job.send(1)
    job.kafka.wait_until_consumed(job.topics.as_watched())
    earlier = [len(daemon.wait_until_ready().log) for daemon in daemons]
    issued, random = len(issuer.tokens), np.random.default_rng(0)
    negatives = margins("calibration.csv")

    def three_lives_have_passed():
        job.send([{"margin": each} for each in random.choice(negatives, 500)])
        return len(issuer.tokens) >= issued + 2 * 2 * 3  # Each daemon renews twice in a life.

    eventually(three_lives_have_passed, 180)

    job.assert_exactly_once()
    job.kafka.wait_until_consumed(job.topics.as_watched())
    assert {request["scope"] for request in issuer.requests} == {"read write"}
    for daemon, start in zip(daemons, earlier, strict=True):
        assert daemon.log[start:] == ""
        assert_no_secret_in(daemon.log + daemon.get("/metrics")[1], issuer)


@pytest.mark.long
def test_a_publisher_works_quietly_through_an_expiry(job, issuer, tmp_path, caplog):
    issuer.life, ids = LIFE, []
    (tmp_path / "serving.yaml").write_text(yaml.safe_dump(config_of(job, issuer.sasl())))

    def a_life_has_passed():
        for _ in range(100):
            ids.append(str(len(ids)))
            publisher.publish(1.0, id=ids[-1])
        return len(issuer.tokens) > 3

    with Publisher.from_config(tmp_path / "serving.yaml") as publisher:
        eventually(a_life_has_passed, 120)
        assert publisher.flush(60)

    published = job.kafka.read_json(job.topics.margins_topic)
    assert sorted(each["id"] for each in published) == sorted(ids)
    assert caplog.records == []


@pytest.mark.long
def test_trouble_with_the_issuer_is_named_and_passes(job, issuer, start_daemon, tmp_path):
    def not_ready_because(cause):
        eventually(lambda: cause in daemon.get("/-/ready")[1], what=cause)

    issuer.life, issuer.answer = 5, (503, b"", {})
    (tmp_path / "secret").write_text(f"{CLIENT_SECRET}\n")
    sasl = issuer.sasl(client_secret=None, client_secret_file="secret")
    daemon = start_daemon(config_of(job, sasl))
    not_ready_because(f"the issuer at {issuer.url} gives no token for now (HTTP 503)")
    issuer.answer = None
    job.send(100)
    daemon.wait_until_ready()

    issuer.secret = "another-s3cret"
    not_ready_because("refuses the client 'monitor' (HTTP 401, invalid_client)")
    job.send(100)
    (tmp_path / "secret").write_text(issuer.secret)

    job.assert_exactly_once()
    assert_no_secret_in(daemon.wait_until_ready().log, issuer)


def test_a_token_file_is_followed_and_its_expiry_named(job, issuer, start_daemon, tmp_path):
    def rotate(life):
        (tmp_path / "draft").write_text(f"{issuer.sign(life)}\n")
        (tmp_path / "draft").replace(tmp_path / "token")
        return True

    job.send(100)
    rotate(4)
    config = config_of(job, {"mechanism": "OAUTHBEARER", "token_file": "token"})
    daemon = start_daemon(config)
    eventually(lambda: rotate(4) and daemon.get("/-/ready")[0] == 200)
    eventually(lambda: "token has expired" in daemon.get("/-/ready")[1])
    job.send(100)
    rotate(3600)

    job.assert_exactly_once()
    assert_no_secret_in(daemon.wait_until_ready().log, issuer)
    claims = probe_monitor("claims", "--config", daemon.config_path)
    assert (claims.returncode, len(claims.stdout.splitlines())) == (0, 200)


def test_a_wrong_secret_stops_it_with_the_cause(job, issuer, start_daemon):
    daemon = start_daemon(config_of(job, issuer.sasl(client_secret="wrong-s3cret")))

    assert daemon.process.wait(60) == 2
    assert "SASL authentication failed: the issuer at" in daemon.log
    assert_no_secret_in(daemon.log, issuer)


def test_a_token_that_the_broker_refuses_is_named(job, issuer, tmp_path):
    issuer.audience = "another service"
    (tmp_path / "claims.yaml").write_text(yaml.safe_dump(config_of(job, issuer.sasl())))

    refused = probe_monitor("claims", "--config", tmp_path / "claims.yaml")

    assert refused.returncode == 2
    assert "SASL authentication failed with the token from the issuer" in refused.stderr
    assert_no_secret_in(refused.stderr, issuer)


def test_extensions_are_sent_and_a_debug_log_shows_no_token(job, issuer, caplog, monkeypatch):
    sent, original = [], SaslAuthenticateRequest.__init__
    monkeypatch.setattr(
        SaslAuthenticateRequest,
        "__init__",
        lambda request, payload: sent.append(payload) or original(request, payload),
    )
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    cluster = cluster_of(job, issuer.sasl(extensions=extensions))

    async def log_in():
        with closing(cluster.connections):
            await cluster.refresh()

    with caplog.at_level(logging.DEBUG):
        asyncio.run(log_in())

    assert sent[0].endswith(b"\x01logicalCluster=lkc-1\x01identityPoolId=pool-2\x01\x01")
    assert "SaslHandShakeRequest" in caplog.text and "Bearer" not in caplog.text
    assert_no_secret_in(caplog.text, issuer)


def test_no_request_overtakes_one_on_the_connection_that_is_replaced(job, issuer):
    cluster, topic = cluster_of(job, issuer.sasl()), job.topics.margins_topic
    cluster.topics, answered = [topic], []
    address, connections = ("127.0.0.1", job.kafka.token_port), cluster.connections

    async def ask(name, request):
        await connections.send(address, "fetch", request)
        answered.append(name)

    async def replace_in_between():
        with closing(connections):
            await cluster.refresh()
            old = await connections.connect(address, "fetch")
            waiting = FetchRequest([(Partition(topic, 0), 0)], cluster.topic_ids, 1500, 1000, 1000)
            slow = asyncio.create_task(ask("slow", waiting))
            await asyncio.sleep(0)
            old._replace_at = 0
            await asyncio.gather(slow, ask("quick", MetadataRequest([])))
            assert not old.connected()

    asyncio.run(replace_in_between())

    assert answered == ["slow", "quick"]
    assert len(issuer.tokens) == 1


def test_iam_reaches_the_login(job, monkeypatch):
    """Only MSK can check such a token, so this broker's refusal is as far as it goes."""
    use_made_up_credentials(monkeypatch)
    monkeypatch.setenv("SSL_CERT_FILE", str(job.kafka.folder / "ca.crt"))
    settings = KafkaSettings(
        bootstrap_servers=f"127.0.0.1:{job.kafka.token_port}", tls={}, sasl=IAM
    )

    with pytest.raises(MisconfiguredError, match=r"AWS's signer \(SaslAuthenticationFailed\)"):
        asyncio.run(Cluster(settings).refresh())


def test_the_commands_for_topics_and_reviews_name_each_missing_acl(job, make_claims, tmp_path):
    allow, group = partial(grant, job.kafka, "reviewer"), job.topics.group_id
    requests, labels = f"{group}-review", f"{group}-labels"
    sasl = {"mechanism": "PLAIN", "username": "reviewer", "password": PASSWORD}
    keys = {"review_topic": requests, "labels_topic": labels, "probe": {"review": {}}}
    config = job.config(job.kafka.listeners["LOGIN"], sasl=sasl, **keys)
    (tmp_path / "monitor.yaml").write_text(json.dumps(config))

    def run(command, *arguments):
        return probe_monitor(command, "--config=monitor.yaml", *arguments, cwd=tmp_path)

    def refused(cause, *arguments):
        return (done := run(*arguments)).returncode == 2 and cause in done.stderr

    assert refused("grant Describe on ", "topics")
    allow("TOPIC", group.removesuffix("group"), "DESCRIBE", pattern="PREFIXED")
    eventually(lambda: refused(f"{labels}: not authorised; grant Create", "topics", "--create"))
    allow("TOPIC", group, "CREATE", pattern="PREFIXED")
    eventually(lambda: run("topics", "--create").returncode == 0)

    assert "not checked, which takes DescribeConfigs" in run("topics").stderr

    receipt = dict.fromkeys(["number", "time_ms", "clock_ms", "weight", "claims", "admitted"], 1)
    request = json.loads(make_claims(1)[0]) | {"review": receipt}
    eventually(lambda: job.kafka.partition_count(requests))
    job.kafka.produce(requests, [request], headers={"group_id": group})
    assert refused(f"takes Read on {requests}", "review", "-o", "sheet.csv")
    allow("TOPIC", group, "READ", pattern="PREFIXED")
    eventually(lambda: run("review", "-o", "sheet.csv").returncode == 0)
    assert fill_in(tmp_path / "sheet.csv", {request["id"]: 1}) == 1
    assert refused("takes Write on that topic", "labels", "sheet.csv")
    allow("TOPIC", labels, "WRITE")
    eventually(lambda: run("labels", "sheet.csv").returncode == 0)
    assert [label["label"] for label in job.kafka.read_json(labels)] == [1]
