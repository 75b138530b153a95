"""`demo`: the daemon on the sample, whose traffic then drifts and is recalibrated on."""

import contextlib
import logging
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import typer

from monitor import samples
from monitor.arrays import Flags, Floats
from monitor.calibration.calibration import Calibration, threshold_of
from monitor.calibration.thresholds import format_interval, format_rate
from monitor.cli.console import say
from monitor.config.settings import HttpSettings, Settings
from monitor.drift.claim_batch import ClaimRow
from monitor.drift.incidents import Watched
from monitor.drift.monitor import DEFAULTS, DriftMonitor
from monitor.drift.watcher import ClaimWatcher
from monitor.files.reader import read_batches
from monitor.files.selection import select
from monitor.recalibration.recalibrate import next_to_review, trimmed
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN
from monitor.records.models import VerifiedClaim
from monitor.render.tables import print_heading, print_table, table_of, thresholds_table
from monitor.scoring.probes import Probe

PROBE_ID, TARGETS = "truthfulness", ("0.1", "0.01", "0.001")
_TARGET = "0.01"
_PREVALENCE, _NEGATED_SHARE = 0.02, 0.3
_BEFORE, _WINDOW, _LATER = 2000, 4000, 200_000
_HTTP = HttpSettings()


def demo(
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="The HTTP port; 0 picks a free one.")
    ] = _HTTP.port,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on; 0.0.0.0 in a container.")
    ] = _HTTP.host,
    exit_after: Annotated[
        bool, typer.Option("--exit", help="End after the summary instead of serving on.")
    ] = False,
) -> None:
    """Run the daemon on a real probe's margins, with no broker."""
    from monitor.config.reload import Configuration, Deployment
    from monitor.daemon.jobs.score import ScoreJob
    from monitor.daemon.memory_engine import MemoryEngine
    from monitor.daemon.runner import Daemon, configure_logging

    probe = calibrate_sample()
    with contextlib.chdir(samples.LIVE.parent):  # For a short path in each claim's origin.
        batches = list(read_batches(samples.LIVE.name))
    settings = Settings.model_validate(
        {
            "kafka": {"bootstrap_servers": "unused:9092"},
            "http": {"host": host or _HTTP.host, "port": port},
            "probes": {PROBE_ID: {"calibration": samples.CALIBRATION, "target_fprs": TARGETS}},
        }
    )

    def summarise() -> None:
        with contextlib.suppress(BrokenPipeError):  # A daemon outlives its reader.
            print_summary(probe, [claim.value or b"" for _, claim in engine.published])
        if exit_after:
            daemon.stopping.set()

    def announce(port_in_use: int) -> None:
        until = "" if exit_after else " until Ctrl-C"
        say(f"Serving the live sample's metrics at http://{host}:{port_in_use}/metrics{until}")

    daemon, engine = Daemon(), MemoryEngine(batches, on_caught_up=summarise)
    configuration = Configuration(Deployment(settings, (probe,)))
    configure_logging(logging.WARNING)
    daemon.run(lambda: configuration, ScoreJob, lambda _: engine, announce)


def calibrate_sample() -> Probe:
    calibration = Calibration.fit(select(samples.CALIBRATION).margins, PROBE_ID)
    return Probe.deploy(PROBE_ID, calibration, TARGETS)


class _Traffic(NamedTuple):
    margins: Floats
    is_positive: Flags
    is_negated: Flags


def print_summary(probe: Probe, encoded_claims: Sequence[bytes]) -> None:
    """The live sample is read from its claims. Later traffic is drawn from it, always the same."""
    live, random = select(samples.LIVE), np.random.default_rng(0)
    pools = live.negatives.positives, select(samples.SHIFTED).margins, live.margins

    def draw(count: int, negated_share: float) -> _Traffic:
        is_positive = random.random(count) < _PREVALENCE
        is_negated = ~is_positive & (random.random(count) < negated_share)
        false, negated, plain = (random.choice(pool, count) for pool in pools)
        margins = np.select([is_positive, is_negated], [false, negated], plain)
        return _Traffic(margins, is_positive, is_negated)

    old = probe.routes[0].calibration
    _show_health(old, [VerifiedClaim.model_validate_json(each) for each in encoded_claims])
    before, window = draw(_BEFORE, 0), draw(_WINDOW, _NEGATED_SHARE)
    _show_drift(old, before, window)
    _show_repair(old, window, healthy=draw(_LATER, 0), later=draw(_LATER, _NEGATED_SHARE))


def _show_health(calibration: Calibration, claims: Sequence[VerifiedClaim]) -> None:
    def alarms(some: Sequence[VerifiedClaim]) -> list[str]:
        counts = (sum(claim.alarms[target] for claim in some) for target in TARGETS)
        return [f"{format_rate(count / len(some))} ({count})" for count in counts]

    negatives, positives = ([it for it in claims if it.label == label] for label in (0, 1))
    print_heading(calibration, None)
    print(
        f"1. Healthy. Scored {len(claims):,} live margins: {len(negatives):,} true statements "
        f"(negatives) and {len(positives):,} false ones.\n"
    )
    seen = {"alarm rate": alarms(claims), "FPR": alarms(negatives), "recall": alarms(positives)}
    thresholds = {target: threshold_of(calibration, target) for target in TARGETS}
    print_table(thresholds_table(thresholds, seen))
    monitor = DriftMonitor(calibration)
    events = monitor.update([it.margin for it in claims], [it.label for it in claims])
    print("\nThe alarm rate is above the target because it includes real detections.")
    print(f"The drift monitor read those claims and raised {len(events)} events. One claim:")
    print(max(claims, key=lambda claim: claim.margin).model_dump_json())


def _show_drift(old: Calibration, before: _Traffic, since: _Traffic) -> None:
    margins, _, is_negated = (np.concatenate(each) for each in zip(before, since, strict=True))
    rows = zip(margins.tolist(), np.where(is_negated, "negated", "plain").tolist(), strict=True)
    claims = [
        ClaimRow(old.probe_id, old.calibration_id, margin, None, id=f"req-{at}", segment=segment)
        for at, (margin, segment) in enumerate(rows)
    ]
    watcher = ClaimWatcher([Watched(old.probe_id, "", old)])
    found = watcher.read_rows(claims)
    _paragraph(
        f"2. Drift. Now traffic is drawn from the sample with no labels, and {_PREVALENCE:.0%} of "
        f"it is false. After {_BEFORE:,} claims, {_NEGATED_SHARE:.0%} turns into true but negated "
        "statements, which the probe misreads."
    )
    for event in (resumable.event for _, resumable in found.events):
        print(
            f"Drift incident {event.state} ({event.direction}) {event.records_seen - _BEFORE:,} "
            f"claims later: {format_rate(event.observed_rate)} lie beyond the {event.level:g} "
            f"threshold,\nwhere {format_interval(event.band_lower, event.band_upper)} should."
        )
        if suspect := event.suspect:
            _paragraph(
                f"3. The suspect. {suspect.field}={suspect.value} explains {suspect.share:.0%} of "
                f"it. Requests to read: {', '.join((event.examples or ())[:3])}."
            )


def _show_repair(old: Calibration, window: _Traffic, healthy: _Traffic, later: _Traffic) -> None:
    def row(name: str, traffic: _Traffic, alarms: Flags) -> list[str]:
        rates = alarms[~traffic.is_positive].mean(), alarms[traffic.is_positive].mean()
        return [name, *map(format_rate, rates)]

    new, labels = _recalibrated(old, window.margins, window.is_positive)
    own = window.is_negated
    negated, _ = _recalibrated(old, window.margins[own], window.is_positive[own])
    _paragraph(
        f"4. A few labels. From {_WINDOW:,} claims, `recalibrate` asks about the most suspicious: "
        f"{labels} labels. The sample's own stand in for a reviewer."
    )
    _paragraph(f"5. The target restored, and its cost. At {_TARGET}, on {_LATER:,} later claims:")
    by_old, by_new, by_own = (each.alarms(later.margins, _TARGET) for each in (old, new, negated))
    by_segment = np.where(later.is_negated, by_own, by_old)
    rows = [
        row("the old one, before the drift", healthy, old.alarms(healthy.margins, _TARGET)),
        row("the old one, since", later, by_old),
        row("recalibrated for all traffic", later, by_new),
        row("recalibrated for the suspect alone", later, by_segment),
    ]
    print()
    print_table(table_of(["calibration", "FPR", "recall"], rows))
    _paragraph(
        "Recalibrating restores the FPR and not the probe, so it is never automatic. Doing it for "
        "the suspect alone keeps the recall on other statements; the sample has no negated false "
        "ones to show its own."
    )


def _recalibrated(old: Calibration, margins: Floats, is_positive: Flags) -> tuple[Calibration, int]:
    """With how many labels that took."""
    truths = np.full(len(margins), UNKNOWN, np.int8)
    review_of = partial(next_to_review, old, margins, truths, _TARGET, DEFAULTS.max_positive_rate)
    while (review := review_of()).negatives_wanted:
        asked = review.rows[: review.negatives_wanted]  # As a reviewer who stops in time.
        truths[asked] = np.where(is_positive[asked], POSITIVE, NEGATIVE)
    new = trimmed(old, margins, truths, DEFAULTS.max_positive_rate)
    return new, int((truths != UNKNOWN).sum())


def _paragraph(text: str) -> None:
    print(f"\n{textwrap.fill(text, width=100)}", flush=True)
