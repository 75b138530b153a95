"""Finding out which topics are there and how they are set, and creating them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TypeAlias

from aiokafka.protocol.admin import DescribeConfigsRequest

from monitor.kafka.client.cluster import TOPIC_RESOURCE, Cluster
from monitor.kafka.client.errors import Code, MisconfiguredError, check, name_of
from monitor.kafka.client.protocol import CreateTopicsRequest, MetadataRequest, topics_in

Topics: TypeAlias = Mapping[str, Mapping[str, str]]
"""By name, some of a topic's settings."""
_CREATION_MS = 10_000


async def existing(cluster: Cluster, topics: Collection[str]) -> list[str]:
    found = list(topics_in(await cluster.ask_any(MetadataRequest(list(topics)))))
    if denied := [it.name for it in found if it.code == Code.TOPIC_AUTHORIZATION_FAILED]:
        raise MisconfiguredError(f"not authorised; grant Describe on {', '.join(denied)}")
    there = [it for it in found if it.code != Code.UNKNOWN_TOPIC_OR_PARTITION]
    for topic in there:
        check(topic.code, topic.name)
    return [topic.name for topic in there]


async def settings_of(cluster: Cluster, topics: Topics) -> Topics:
    """Of those that we may ask about."""
    asked = [(TOPIC_RESOURCE, topic, list(names)) for topic, names in topics.items() if names]
    with suppress(MisconfiguredError):  # Not every service that speaks Kafka has this request.
        described = (await cluster.ask_any(DescribeConfigsRequest(asked))).resources
        return {
            topic: {name: value or "" for name, value, *_ in entries}
            for code, *_, topic, entries in described
            if not code
        }
    return {}


async def create(cluster: Cluster, topics: Topics) -> None:
    """With the broker's default numbers of partitions and replicas."""
    about = await cluster.ask_any(MetadataRequest([]))
    addresses = {node: (host, port) for node, host, port, *_ in about.brokers}
    controller = about.controller if hasattr(about, "controller") else about.controller_id
    wanted = [(topic, -1, -1, (), list(settings.items())) for topic, settings in topics.items()]
    request = CreateTopicsRequest(wanted, _CREATION_MS, False)
    address = addresses.get(controller) or min(addresses.values())
    problems = []
    for topic, code, message, *_ in (
        await cluster.connections.send(address, "group", request)
    ).topics:
        if code in (Code.TOPIC_AUTHORIZATION_FAILED, Code.CLUSTER_AUTHORIZATION_FAILED):
            problems.append(f"{topic}: not authorised; grant Create on it")
        elif code not in (0, Code.TOPIC_ALREADY_EXISTS):
            problems.append(f"{topic}: {message or name_of(code)}")
    if problems:
        raise MisconfiguredError(f"cannot create {'; '.join(problems)}")
