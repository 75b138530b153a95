"""PromQL that carries series between a scorer's job and the job of its `watch`.

The two daemons share a cluster, a namespace and their probes, but not a job. Their jobs are a pair
if they are the only two with that probe there, or else if they are named NAME, NAME-scorer or
NAME-run, and NAME-watch. A scorer has at most one partner, so no join here can fail on a duplicate.
"""

from deploy.generate.promql import PROBE, TARGET, nested

PAIRS = "probe_monitor:watch_job:paired"
SCORER_NAME = "(.*?)(-scorer|-run)?"

_SHARED = "cluster, namespace, probe, segment, model, target_fpr"
# Looking back keeps a pair through a restart of either daemon.
_SCORERS = "last_over_time(probe_monitor_fpr_upper_bound[30m])"
_WATCHES = """\
label_join(
  last_over_time({__name__=~"probe_monitor_admitted_alarms_total|probe_monitor_audited_fpr"}[30m]),
  "watch_job", "", "job"
)"""

# 1 for each target of a scorer that has a partner, which the label `watch_job` names.
PAIRS_EXPR = f"group by ({TARGET}, watch_job) " + nested(
    _SCORERS,
    f"* on ({_SHARED}) group_left (watch_job)",
    f"topk by ({_SHARED}) (1, {_WATCHES})",
    f"and on ({_SHARED})",
    f"count by ({_SHARED}) (group by ({TARGET}, watch_job) ({_SCORERS} or {_WATCHES})) <= 2",
    f"or on ({TARGET})",
    f'label_replace({_SCORERS}, "watch_job", "$1-watch", "job", "{SCORER_NAME}")',
    f"and on ({_SHARED}, watch_job)",
    _WATCHES,
)


def for_watch(of_scorers: str, widest: str, labels: str) -> str:
    """The scorers' `min` or `max` by these labels, under the job of their `watch`."""
    paired = nested(of_scorers, f"* on ({TARGET}) group_left (watch_job)", PAIRS)
    # Two scorers may have one partner, so they are merged before they take its job.
    merged = f"{widest} by ({labels.replace('job', 'watch_job')}) {paired}"
    renamed = f'label_join({merged}, "job", "", "watch_job")'
    return f"{widest} by ({labels}) {nested(renamed)}"


def handed_to_watch(of_scorers: str, labels: str) -> str:
    """1 for each of the scorers' series by these labels, under the job of their probe's `watch`."""
    partner = f"topk by ({PROBE}) (1, group by ({PROBE}, watch_job) ({PAIRS}))"
    paired = nested(of_scorers, f"* on ({PROBE}) group_left (watch_job)", partner)
    merged = f"group by ({labels.replace('job', 'watch_job')}) {paired}"
    renamed = f'label_join({merged}, "job", "", "watch_job")'
    return f"group by ({labels}) {nested(renamed)}"


def for_scorer(of_watch: str, labels: str) -> str:
    """Series of `watch` that have these labels, for each target of its scorer."""
    renamed = f'label_join({nested(of_watch)}, "watch_job", "", "job")'
    join = f"* on ({labels.replace('job', 'watch_job')}) group_left ()"
    return f"max by ({TARGET}) " + nested(PAIRS, join, renamed)
