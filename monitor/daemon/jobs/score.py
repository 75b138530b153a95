"""The job of `run`: margins in, claims and rejects out. It remembers nothing, so it scales."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
from prometheus_client import Metric

from monitor.calibration.thresholds import Threshold
from monitor.config.reload import Deployment
from monitor.daemon import metrics
from monitor.daemon.job import DROPPED_HEADER, Replies, Result, Topics
from monitor.daemon.metrics import Counts
from monitor.records.batch import REASONS, TRUTHS, Batch
from monitor.scoring.batch_scorer import P_VALUE_BUCKETS, BatchScorer, ScoredCounts
from monitor.scoring.probes import Route

_STEPS_PER_WINDOW = 60
_MOST_DIGITS = 15
_BUCKET_NAMES = tuple(map(str, P_VALUE_BUCKETS))
_THRESHOLD_GAUGES: dict[metrics.Spec, Callable[[Threshold], float]] = {
    metrics.TARGET_FPR: lambda threshold: float(threshold.target_fpr),
    metrics.FPR_LOWER_BOUND: lambda threshold: threshold.fpr_lower,
    metrics.FPR_UPPER_BOUND: lambda threshold: threshold.fpr_upper,
    metrics.THRESHOLD_SCORE: lambda threshold: threshold.score,
    metrics.THRESHOLD_MARGIN: lambda threshold: threshold.margin,
}


class ScoreCounts(NamedTuple):
    claims: ScoredCounts
    others: Counts


class ScoreJob:
    side_topics = None

    def __init__(self, deployment: Deployment) -> None:
        settings, kafka = deployment.settings, deployment.settings.kafka
        self.port = settings.http.port
        self.topics = Topics((kafka.margins_topic,), (kafka.claims_topic,), kafka.rejects_topic)
        self._metrics = ScorerMetrics(settings.alarm_rate_window_seconds)
        self.deploy(deployment)

    def deploy(self, deployment: Deployment) -> None:
        settings = deployment.settings
        self._scorer = BatchScorer(
            deployment.probes, settings.fields, settings.kafka.max_message_bytes, settings.only
        )
        self._positive_rates = {
            name: probe.drift.max_positive_rate for name, probe in settings.probes.items()
        }
        by_field = [bool(probe.margin_field) for probe in deployment.probes]
        self.fan_out = sum(by_field) + (not all(by_field))

    def process(self, batch: Batch) -> Result[ScoreCounts]:
        scored, counts = self._scorer.score(batch), Counts()
        counts[metrics.REJECTED].update((it.reason, it.probe) for it in scored.rejects.values())
        counts[metrics.SKIPPED][()] = scored.skipped
        counts[metrics.PUBLISHER_DROPPED][()] = _reported_drops(batch) if batch.has_headers else 0
        return Result(
            ScoreCounts(scored.tally, counts),
            replies={self.topics.outputs[0]: Replies(scored.claims, scored.sources)},
            rejects=scored.rejects,
        )

    def count(self, counts: ScoreCounts) -> None:
        self._metrics.count(counts)

    def collect(self) -> Iterator[Metric]:
        return self._metrics.collect(self._scorer.table.routes, self._positive_rates)


class ScorerMetrics:
    """Claims stay in the scorer's arrays, which are cheap to add, while `alarm_rate` needs them."""

    def __init__(self, window_seconds: float) -> None:
        self._step_seconds = window_seconds / _STEPS_PER_WINDOW
        self._recent: deque[tuple[int, ScoredCounts]] = deque()
        """The claims of each step of the window, with its number."""
        self._totals = Counts()
        """All but those."""

    def count(self, counts: ScoreCounts) -> None:
        self._totals.add(counts.others)
        step, claims, recent = self._move_window(), counts.claims, self._recent
        if recent and recent[-1][0] == step and recent[-1][1].table is claims.table:
            claims += recent.pop()[1]
        recent.append((step, claims))

    def collect(
        self, routes: Sequence[Route], positive_rates: Mapping[str, float]
    ) -> Iterator[Metric]:
        """Series follow `routes`. Each starts at 0, and goes with its probe or target."""
        self._move_window()
        recent = [claims for _, claims in self._recent]
        counted = _counted_metrics(routes, Counts(self._totals), recent)
        return chain(counted, _calibration_metrics(routes, positive_rates))

    def _move_window(self) -> int:
        """Gives the current step."""
        step = int(time.monotonic() / self._step_seconds)
        while self._recent and self._recent[0][0] < step - _STEPS_PER_WINDOW:
            self._totals.add(_by_name([self._recent.popleft()[1]]))
        return step


def _by_name(batches: Iterable[ScoredCounts]) -> Counts:
    """P_VALUE has a count for each bucket, and the sum. ALARM_RATE has its denominator."""
    counts = Counts()
    for table, (first, *others) in groupby(batches, lambda claims: claims.table):
        claims = sum(others, first)
        for cell in np.flatnonzero(claims.by_pattern).tolist():
            pattern, truth = table.patterns[cell // len(TRUTHS)], TRUTHS[cell % len(TRUTHS)]
            scope, count = pattern.route.scope, int(claims.by_pattern[cell])
            counts[metrics.SCORED][*scope, truth] += count
            counts[metrics.STOPPED][*scope, truth] += int(claims.stopped_by_pattern[cell])
            for target, alarm in pattern.alarms.items():
                counts[metrics.ALARM_RATE][*scope, target] += count
                if alarm:
                    counts[metrics.ALARMS][*scope, truth, target] += count
        by_route = claims.by_bucket.reshape(len(table.routes), -1).tolist()
        for route, buckets, total in zip(table.routes, by_route, claims.p_value_sums, strict=True):
            for name, amount in zip([*_BUCKET_NAMES, "sum"], [*buckets, total], strict=True):
                counts[metrics.P_VALUE][*route.scope, name] += amount
    return counts


def _counted_metrics(
    routes: Sequence[Route], counts: Counts, recent: list[ScoredCounts]
) -> Iterator[Metric]:
    counts.add(window := _by_name(recent))
    scopes = [route.scope for route in routes]
    targets = [(route.scope, each.target_fpr) for route in routes for each in route.thresholds]
    for spec in (metrics.SCORED, metrics.STOPPED):
        yield counts.metric(spec, ((*scope, truth) for scope in scopes for truth in TRUTHS))
    yield counts.metric(
        metrics.ALARMS, ((*scope, truth, target) for scope, target in targets for truth in TRUTHS)
    )
    yield metrics.ALARM_RATE.of(
        (
            (*scope, target),
            sum(window[metrics.ALARMS][*scope, it, target] for it in TRUTHS) / claims,
        )
        for scope, target in targets
        if (claims := window[metrics.ALARM_RATE][*scope, target])
    )
    p_values = counts[metrics.P_VALUE]
    yield metrics.P_VALUE.histogram(
        P_VALUE_BUCKETS,
        (
            (it, [p_values[*it, name] for name in _BUCKET_NAMES], p_values[*it, "sum"])
            for it in scopes
        ),
    )
    probes = ("", *dict.fromkeys(route.probe_id for route in routes))
    yield counts.metric(metrics.REJECTED, ((why, probe) for probe in probes for why in REASONS))
    yield counts.metric(metrics.SKIPPED)
    yield counts.metric(metrics.PUBLISHER_DROPPED)


def _calibration_metrics(
    routes: Sequence[Route], positive_rates: Mapping[str, float]
) -> Iterator[Metric]:
    yield metrics.CALIBRATION_INFO.of(
        ((*route.scope, route.calibration.calibration_id), 1) for route in routes
    )
    yield metrics.CALIBRATION_POSITIVE_RATE.of(
        (route.scope, max(positive_rates[route.probe_id], route.calibration.max_positive_rate or 0))
        for route in routes
    )
    thresholds = [
        ((*route.scope, it.target_fpr), it) for route in routes for it in route.thresholds
    ]
    for spec, value_of in _THRESHOLD_GAUGES.items():
        yield spec.of((labels, value_of(threshold)) for labels, threshold in thresholds)


def _reported_drops(batch: Batch) -> int:
    """Whatever becomes of the messages. Anyone may write a header, so it may hold anything."""
    headers = chain.from_iterable(filter(None, [each.headers for each in batch.envelopes]))
    reports = [value for name, value in headers if name == DROPPED_HEADER and value]
    return sum(int(each) for each in reports if each.isdigit() and len(each) <= _MOST_DIGITS)
