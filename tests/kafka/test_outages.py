import asyncio
from contextlib import closing

import psutil
import pytest

from monitor.config.settings import KafkaSettings
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.errors import UnansweredError
from tests.support.cli import probe_monitor
from tests.support.kafka import Kafka
from tests.support.waiting import eventually, free_port

pytestmark = pytest.mark.long


def test_it_rides_out_a_broker_that_is_down_at_start_and_again_later(own_broker, new_job):
    job = new_job(Kafka(own_broker.start()), partitions=4)
    job.send(1000)
    own_broker.stop()
    daemon = job.start()
    eventually(lambda: "no broker answers" in daemon.get("/-/ready")[1])
    assert (daemon.get("/-/ready")[0], daemon.get("/-/healthy")[0]) == (503, 200)

    own_broker.start()
    daemon.wait_until_ready()
    job.assert_exactly_once()
    sockets = psutil.Process(daemon.process.pid).num_fds()
    job.send(30_000)
    own_broker.kill()
    eventually(lambda: daemon.get("/-/ready")[0] == 503)
    own_broker.start()
    daemon.wait_until_ready()
    job.send(1000)

    job.assert_exactly_once()
    eventually(lambda: daemon.metric("scored_total") == 32_000)
    assert len(daemon.log.splitlines()) < 25
    assert not daemon.events("library")
    assert psutil.Process(daemon.process.pid).num_fds() <= sockets + 4


def test_sigterm_meets_its_deadline_with_the_broker_frozen_or_gone(own_broker, new_job, traps):
    kafka = Kafka(own_broker.start())
    busy, idle = new_job(kafka), new_job(kafka)
    in_a_transaction = busy.start(traps.options).wait_until_ready()
    waiting = idle.start().wait_until_ready()
    traps.arm("before_offsets")
    busy.send(100)
    traps.wait("before_offsets")
    own_broker.freeze()
    in_a_transaction.thaw()

    # Far above the daemon's own deadline, and far below for ever.
    assert in_a_transaction.stop(timeout=30) == 0
    eventually(lambda: waiting.get("/-/ready")[0] == 503)
    own_broker.kill()
    assert waiting.stop(timeout=30) == 0
    assert "Traceback" not in in_a_transaction.log + waiting.log


def test_a_slow_answer_is_awaited_but_a_broker_that_accepts_no_connection_is_not(own_broker):
    cluster = Cluster(KafkaSettings(bootstrap_servers=own_broker.start().address))

    async def main():
        with closing(cluster.connections):
            await cluster.connections.connect(("127.0.0.1", own_broker.port), "metadata")
            own_broker.freeze()
            asyncio.get_running_loop().call_later(6, own_broker.thaw)
            await cluster.refresh()

            own_broker.freeze()
            with pytest.raises(UnansweredError):
                await asyncio.wait_for(cluster.refresh(), 15)

    asyncio.run(main())


def test_a_refusal_that_the_broker_holds_back_is_no_outage(own_broker, new_job):
    port = own_broker.port
    ports = {"PLAINTEXT": port, "CONTROLLER": port + 1, "SASL_PLAINTEXT": free_port()}
    own_broker.properties |= {
        "listeners": ",".join(f"{name}://127.0.0.1:{each}" for name, each in ports.items()),
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_app="right";'
        ),
        "connection.failed.authentication.delay.ms": 5000,
    }
    sasl = {"mechanism": "PLAIN", "username": "app", "password": "wrong"}
    job = new_job(Kafka(own_broker.start()))

    daemon = job.start(address=f"127.0.0.1:{ports['SASL_PLAINTEXT']}", sasl=sasl)
    claims = probe_monitor("claims", "--config", daemon.config_path)

    assert claims.returncode == 2 and "SASL authentication failed" in claims.stderr
    assert daemon.process.wait(60) == 2
    assert "SASL authentication failed" in daemon.log and "no broker answers" not in daemon.log
