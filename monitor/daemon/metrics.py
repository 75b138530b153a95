"""Every metric's name, labels and meaning; the one counter; and the metrics of every daemon.

A job's `collect` runs on the loop, between two commits, and must be quick. So it copies what
is large, and gives an iterator that makes the samples from the copies, later, in another thread.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import accumulate, chain
from typing import Literal, TypeAlias, TypeVar

from prometheus_client import ProcessCollector
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from monitor.config.reload import Configuration
from monitor.daemon.job import LATENCY_BUCKETS, Status, Topics

PREFIX = "probe_monitor_"

Labels: TypeAlias = tuple[str, ...]
"""The values of a series' labels."""
_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class Spec:
    short_name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str

    @property
    def name(self) -> str:
        return PREFIX + self.short_name

    def of(self, series: Iterable[tuple[Labels, float]]) -> Metric:
        """A counter or gauge."""
        kind = CounterMetricFamily if self.kind == "counter" else GaugeMetricFamily
        family = kind(self.name, self.help, labels=self.labels)
        for labels, value in series:
            family.add_metric(labels, value)
        return _without_empty_models(family)

    def single(self, value: float, *labels: str) -> Metric:
        return self.of([(labels, value)])

    def histogram(
        self, edges: Sequence[float], series: Iterable[tuple[Labels, Iterable[float], float]]
    ) -> Metric:
        """Each series has the count in each bucket, and the sum."""
        family = HistogramMetricFamily(self.name, self.help, labels=self.labels)
        for labels, counts, total in series:
            below = list(accumulate(counts))
            buckets = [*zip(map(str, edges), below, strict=False), ("+Inf", below[-1])]
            family.add_metric(labels, buckets, total)
        return _without_empty_models(family)


class Counts:
    """Numbers by metric and labels: those of one batch, or the totals of all that is committed.

    They go by name, so totals carry on across reloads. Which series exist is for the job to say.
    """

    def __init__(self, *parts: "Counts") -> None:
        """The sum of these, as a copy."""
        self._counters: dict[Spec, Counter[Labels]] = defaultdict(Counter)
        for part in parts:
            self.add(part)

    def __getitem__(self, spec: Spec) -> Counter[Labels]:
        return self._counters[spec]

    def add(self, other: "Counts") -> None:
        for spec, counter in other._counters.items():
            self._counters[spec].update(counter)

    def metric(self, spec: Spec, series: Iterable[Labels] = ((),)) -> Metric:
        """A series that has not been counted is at 0."""
        counter = self._counters[spec]
        return spec.of((labels, counter[labels]) for labels in series)


_SCOPE = ("probe", "segment", "model")
_TARGET = (*_SCOPE, "target_fpr")
_INCIDENT = (*_SCOPE, "truth", "direction")
_SLICE = ("probe", "field", "value")

SCORED = Spec("scored_total", "counter", (*_SCOPE, "truth"), "Claims committed.")
STOPPED = Spec(
    "stopped_total", "counter", SCORED.labels, "Those whose response the server ended for an alarm."
)
ALARMS = Spec(
    "alarms_total",
    "counter",
    (*_SCOPE, "truth", "target_fpr"),
    "Committed claims that alarm at the target.",
)
ALARM_RATE = Spec(
    "alarm_rate",
    "gauge",
    _TARGET,
    "Share of this replica's claims in the window that alarm; absent when there are none.",
)
TARGET_FPR = Spec("target_fpr", "gauge", _TARGET, "The target, as a number.")
FPR_LOWER_BOUND = Spec(
    "fpr_lower_bound", "gauge", _TARGET, "Lowest true FPR that the calibration makes plausible."
)
FPR_UPPER_BOUND = Spec(
    "fpr_upper_bound", "gauge", _TARGET, "Highest true FPR that the calibration makes plausible."
)
THRESHOLD_SCORE = Spec("threshold_score", "gauge", _TARGET, "The threshold as a score.")
THRESHOLD_MARGIN = Spec(
    "threshold_margin", "gauge", _TARGET, "The threshold as a margin, in the producer's sign."
)
CALIBRATION_POSITIVE_RATE = Spec(
    "max_positive_rate",
    "gauge",
    _SCOPE,
    "The share of unlabelled records that may be positive: the probe's, or its file's if higher.",
)
P_VALUE = Spec("p_value", "histogram", _SCOPE, "p-values of claims; uniform for healthy negatives.")
CALIBRATION_INFO = Spec(
    "calibration_info", "gauge", (*_SCOPE, "calibration_id"), "1 for each calibration in use."
)
REJECTED = Spec(
    "rejected_total",
    "counter",
    ("reason", "probe"),
    "Messages that gave a reject; probe is empty when not known.",
)
SKIPPED = Spec("skipped_total", "counter", (), "Messages that `only` left out.")
PUBLISHER_DROPPED = Spec(
    "publisher_dropped_total",
    "counter",
    (),
    "Margins that publishers dropped, as their later messages report.",
)
EXPIRED_RECORDS = Spec(
    "expired_records_total",
    "counter",
    ("topic",),
    "Offsets that retention deleted before they were read.",
)
CONSUMER_LAG = Spec(
    "consumer_lag_records",
    "gauge",
    ("topic", "partition"),
    "Last stable offset minus the committed one, for owned partitions.",
)
HELD_BACK = Spec(
    "held_back_records",
    "gauge",
    ("topic", "partition"),
    "Offsets behind an upstream's transaction that has been open for 2 s or more.",
)
HELD_BACK_SECONDS = Spec(
    "held_back_seconds",
    "gauge",
    ("topic", "partition"),
    "How long this replica has seen that transaction open.",
)
THROTTLED = Spec(
    "throttled_seconds_total",
    "counter",
    ("request",),
    "Pauses that brokers imposed for a quota, by kind of request: produce, fetch or other.",
)
CLAIM_LATENCY = Spec(
    "claim_latency_seconds",
    "histogram",
    (),
    "From a margin's Kafka timestamp to its claim's commit.",
)
LAST_COMMIT = Spec(
    "last_commit_timestamp_seconds", "gauge", (), "When this replica last committed; 0 before then."
)
BUILD_INFO = Spec("build_info", "gauge", ("version",), "1, labelled with the running version.")
RELOAD_SUCCESSFUL = Spec(
    "config_last_reload_successful", "gauge", (), "0 while the files on disk fail to load."
)
RELOAD_TIMESTAMP = Spec(
    "config_last_reload_success_timestamp_seconds",
    "gauge",
    (),
    "When the configuration in use was loaded.",
)
DRIFT_ACTIVE = Spec("drift_active", "gauge", _INCIDENT, "From watch: 1 during a drift incident.")
DRIFT_CALIBRATION_INFO = Spec(
    "drift_calibration_info",
    "gauge",
    CALIBRATION_INFO.labels,
    "From watch: 1 for each calibration that it holds.",
)
DRIFT_SUSPECT = Spec(
    "drift_suspect_info",
    "gauge",
    (*DRIFT_ACTIVE.labels, "field", "value"),
    "From watch: 1 for the slice that explains an open incident.",
)
DRIFT_INCIDENTS = Spec(
    "drift_incidents_total", "counter", _INCIDENT, "From watch: drift incidents started."
)
MAX_POSITIVE_RATE = Spec(
    "max_positive_rate",
    "gauge",
    ("probe",),
    "From watch: the highest among the probe's calibrations.",
)
DRIFT_SKIPPED = Spec(
    "drift_skipped_total",
    "counter",
    ("reason",),
    "From watch: claims that were unreadable, or from a calibration that it does not hold.",
)
DRIFT_RECORDS_DEPENDENT = Spec(
    "drift_records_dependent",
    "gauge",
    _SCOPE,
    "From watch: 1 while claims with no conversation id look like turns of conversations.",
)
DRIFT_IDS_TOO_BROAD = Spec(
    "drift_ids_too_broad",
    "gauge",
    _SCOPE,
    "From watch: 1 while conversation ids seem to name something larger than a conversation.",
)
ADMITTED = Spec(
    "admitted_total",
    "counter",
    SCORED.labels,
    "From watch: claims left after thinning by conversation.",
)
ADMITTED_ALARMS = Spec(
    "admitted_alarms_total",
    "counter",
    ALARMS.labels,
    "From watch: admitted claims that alarm at the target.",
)
SLICE_SCORED = Spec("slice_scored_total", "counter", _SLICE, "From watch: all claims of a slice.")
SLICE_ALARMS = Spec(
    "slice_alarms_total",
    "counter",
    (*_SLICE, "target_fpr"),
    "From watch: claims of a slice that alarm at the target.",
)
SLICE_ADMITTED = Spec(
    "slice_admitted_total",
    "counter",
    _SLICE,
    "From watch: admitted claims of a slice, without those labelled positive.",
)
SLICE_ADMITTED_ALARMS = Spec(
    "slice_admitted_alarms_total",
    "counter",
    (*_SLICE, "target_fpr"),
    "From watch: those of them that alarm at the target.",
)
_AUDITED = (*_TARGET, "bound")
AUDITED_FPR = Spec(
    "audited_fpr", "gauge", _AUDITED, "From watch: the window's FPR, by reviewers' labels."
)
AUDITED_RECALL = Spec("audited_recall", "gauge", _AUDITED, "From watch: the window's recall.")
AUDITED_PRECISION = Spec(
    "audited_precision", "gauge", _AUDITED, "From watch: the share of its alarms that are right."
)
AUDITED_PREVALENCE = Spec(
    "audited_prevalence", "gauge", (*_SCOPE, "bound"), "From watch: its share of true positives."
)
AUDITED_FPR_FLOOR = Spec(
    "audited_fpr_floor",
    "gauge",
    (*_TARGET, "calibration_id"),
    "From watch: the least that the FPR can be, beyond doubt and whatever is unanswered.",
)
REVIEW_REQUESTS = Spec(
    "review_requests_total", "counter", ("probe",), "From watch: review requests committed."
)
REVIEW_LABELS = Spec(
    "review_labels_total",
    "counter",
    ("probe", "outcome"),
    "From watch: messages of the labels topic, as used, unrequested or unreadable.",
)
REVIEW_UNANSWERED = Spec(
    "review_unanswered", "gauge", ("probe",), "From watch: the window's requests with no label."
)
REVIEW_DUE = Spec(
    "review_due", "gauge", ("probe",), "From watch: the window's requests that are a day old."
)
REVIEW_OVERDUE = Spec("review_overdue", "gauge", ("probe",), "From watch: those with no label.")


@dataclass(eq=False)
class DaemonMetrics:
    configuration: Configuration
    status: Status
    topics: Topics
    job_metrics: Callable[[], Iterable[Metric]]
    _version = version("probe-monitor")
    _process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        status = self.status
        held_back = _by_partition(status.held_back())
        own = [
            *self._process.collect(),
            BUILD_INFO.single(1, self._version),
            RELOAD_SUCCESSFUL.single(self.configuration.is_up_to_date),
            RELOAD_TIMESTAMP.single(self.configuration.loaded_at),
            EXPIRED_RECORDS.of(((topic,), status.expired[topic]) for topic in self.topics.inputs),
            THROTTLED.of(((kind,), seconds) for kind, seconds in status.throttled_seconds.items()),
            LAST_COMMIT.single(status.last_commit),
            CONSUMER_LAG.of(_by_partition(status.lag())),
            HELD_BACK.of((labels, records) for labels, (records, _) in held_back),
            HELD_BACK_SECONDS.of((labels, seconds) for labels, (_, seconds) in held_back),
        ]
        if not self.topics.owner:
            latencies = (), status.latency_counts.tolist(), status.latency_sum
            own.append(CLAIM_LATENCY.histogram(LATENCY_BUCKETS, [latencies]))
        return chain(own, self.job_metrics())


def _by_partition(values: Mapping[tuple[str, int], _Value]) -> list[tuple[Labels, _Value]]:
    return [((topic, str(number)), value) for (topic, number), value in sorted(values.items())]


def _without_empty_models(family: Metric) -> Metric:
    """Only a calibration under `models` has that label."""
    for sample in family.samples:
        if sample.labels.get("model") == "":
            del sample.labels["model"]
    return family
