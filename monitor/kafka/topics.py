"""The topics that a configuration needs, and the settings that they need."""

import asyncio
import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from monitor.audit.live.picker import DAY_MS
from monitor.config.settings import Settings
from monitor.errors import ConfigError, RunError
from monitor.kafka.client import admin
from monitor.kafka.client.cluster import Cluster
from monitor.kafka.client.errors import BrokerError, MisconfiguredError

_RETENTION, _FOR_EVER = "retention.ms", "-1"
_SPARE_DAYS = 2


class Topic(NamedTuple):
    name: str
    key: str
    """Under `kafka`."""
    state: Literal["present", "missing", "created"]
    problems: list[str]


def needed(settings: Settings) -> dict[str, dict[str, str]]:
    """By key."""
    kept = {"cleanup.policy": "delete"}
    topics = {
        "margins_topic": {},
        "claims_topic": kept | {"message.timestamp.type": "CreateTime"},
        "rejects_topic": kept,
        "drift_topic": kept | {_RETENTION: _FOR_EVER},
    }
    if windows := [it.review.window_ms for it in settings.probes.values() if it.review]:
        for key in ("review_topic", "labels_topic"):
            topics[key] = kept | {_RETENTION: str(max(windows) + _SPARE_DAYS * DAY_MS)}
    return topics


def check_topics(settings: Settings, *, create: bool) -> list[Topic]:
    """It never changes one that is there. Raises ConfigError and RunError."""
    try:
        return asyncio.run(_check(settings, create))
    except MisconfiguredError as error:
        raise ConfigError(str(error)) from None
    except BrokerError as error:
        raise RunError(str(error)) from None


async def _check(settings: Settings, create: bool) -> list[Topic]:
    by_key = needed(settings)
    keys = {getattr(settings.kafka, key): key for key in by_key}
    wanted = {name: by_key[key] for name, key in keys.items()}
    cluster = Cluster(settings.kafka)
    try:
        there = await admin.existing(cluster, wanted)
        found = await admin.settings_of(cluster, {name: wanted[name] for name in there})
        if create and (missing := {it: wanted[it] for it in wanted if it not in there}):
            await admin.create(cluster, missing)
    finally:
        cluster.connections.close()
    return [
        Topic(
            name,
            key,
            "present" if name in there else "created" if create else "missing",
            list(_problems(wanted[name], found.get(name))) if name in there else [],
        )
        for name, key in keys.items()
    ]


def _problems(wanted: Mapping[str, str], found: Mapping[str, str] | None) -> Iterator[str]:
    if wanted and found is None:
        yield "its settings were not checked, which takes DescribeConfigs"
    for name, value in wanted.items():
        has = (found or {}).get(name) or value
        if _milliseconds(has) < _milliseconds(value) if name == _RETENTION else has != value:
            yield f"{name} is {has}; set it to {value}"


def _milliseconds(retention: str) -> float:
    return math.inf if retention == _FOR_EVER else int(retention)
