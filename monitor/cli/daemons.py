"""`run`, `watch`, `check-config` and `topics`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from monitor.calibration.thresholds import warnings_of
from monitor.cli.console import say, warn
from monitor.cli.options import ConfigPath
from monitor.config.loading import ProbeLoader, load_settings
from monitor.errors import Exit
from monitor.kafka.client.login.connection import connection_options
from monitor.scoring.probes import Scope


def run(config: ConfigPath) -> None:
    """Score margins from Kafka into claims, and serve /metrics.

    SIGHUP reloads the probes and calibrations, as does changing their files. SIGTERM commits the
    work in hand and exits.
    """
    from monitor.config.reload import ConfigurationFile
    from monitor.daemon.jobs.score import ScoreJob
    from monitor.daemon.runner import Daemon, configure_logging
    from monitor.kafka.engine.engine import KafkaEngine

    configure_logging()
    Daemon().run(lambda: ConfigurationFile(config), ScoreJob, KafkaEngine)


def watch(config: ConfigPath) -> None:
    """Watch the claims topic for drift, publish its incidents, and serve /metrics.

    It also counts slices and runs live reviews. It takes the configuration of `run`, and reloads as
    `run` does. A second `watch` stands by.
    """
    from monitor.config.reload import ConfigurationFile
    from monitor.daemon.jobs.watch import WatchJob
    from monitor.daemon.runner import Daemon, configure_logging
    from monitor.kafka.engine.engine import KafkaEngine

    configure_logging()
    Daemon().run(lambda: ConfigurationFile(config), WatchJob, KafkaEngine)


def check_config(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The YAML configuration.")],
) -> None:
    """Check a configuration and the files it names, without contacting Kafka."""
    settings = load_settings(file)
    probes = ProbeLoader().load(settings)
    connection_options(settings.kafka)
    if settings.kafka.schema_registry:
        from monitor.kafka.schema_registry import Registry

        # This checks its files and libraries, and asks nothing.
        Registry(settings.kafka.schema_registry)
    for route in (route for probe in probes for route in probe.routes):
        name = _name_of(route.scope)
        targets = ", ".join(threshold.target_fpr for threshold in route.thresholds)
        say(f"{name}: calibration {route.calibration.calibration_id}, targets {targets}")
        warn(*(f"{name}: {warning}" for warning in warnings_of(route.thresholds)))
    for probe in probes:
        warn(*(f"{_name_of(scope)}: {how}" for scope, how in probe.mismatches()))
    say(f"{file} is valid")


def topics(
    config: ConfigPath,
    create: Annotated[bool, typer.Option("--create", help="Make those that are missing.")] = False,
) -> None:
    """List the topics that a configuration needs, and whether each is there.

    Exits 1 if one is missing. It warns of a harmful setting, and never changes a topic.
    """
    from monitor.daemon.runner import configure_logging
    from monitor.kafka.topics import check_topics

    configure_logging(logging.WARNING)
    found = check_topics(load_settings(config), create=create)
    width = max(len(topic.name) for topic in found)
    for topic in found:
        print(f"{topic.name:{width}}  {topic.state}  kafka.{topic.key}", flush=True)
    warn(*(f"{topic.name}: {problem}" for topic in found for problem in topic.problems))
    if any(topic.state == "missing" for topic in found):
        say("add --create to make the missing ones")
        raise typer.Exit(Exit.ANSWER_IS_NO)


def _name_of(scope: Scope) -> str:
    return f"{scope.probe_id} ({scope.within_probe})" if scope.within_probe else scope.probe_id
