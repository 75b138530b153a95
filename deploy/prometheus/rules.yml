# Generated from deploy/generate/ by `make deploy-files`. Do not edit.
groups:
- name: probe-monitor-scored
  rules:
  - record: probe_monitor:watch_job:paired
    expr: |-
      group by (cluster, namespace, job, probe, segment, model, target_fpr, watch_job) (
        last_over_time(probe_monitor_fpr_upper_bound[30m])
        * on (cluster, namespace, probe, segment, model, target_fpr) group_left (watch_job)
        topk by (cluster, namespace, probe, segment, model, target_fpr) (1, label_join(
          last_over_time({__name__=~"probe_monitor_admitted_alarms_total|probe_monitor_audited_fpr"}[30m]),
          "watch_job", "", "job"
        ))
        and on (cluster, namespace, probe, segment, model, target_fpr)
        count by (cluster, namespace, probe, segment, model, target_fpr) (group by (cluster, namespace, job, probe, segment, model, target_fpr, watch_job) (last_over_time(probe_monitor_fpr_upper_bound[30m]) or label_join(
          last_over_time({__name__=~"probe_monitor_admitted_alarms_total|probe_monitor_audited_fpr"}[30m]),
          "watch_job", "", "job"
        ))) <= 2
        or on (cluster, namespace, job, probe, segment, model, target_fpr)
        label_replace(last_over_time(probe_monitor_fpr_upper_bound[30m]), "watch_job", "$1-watch", "job", "(.*?)(-scorer|-run)?")
        and on (cluster, namespace, probe, segment, model, target_fpr, watch_job)
        label_join(
          last_over_time({__name__=~"probe_monitor_admitted_alarms_total|probe_monitor_audited_fpr"}[30m]),
          "watch_job", "", "job"
        )
      )
  - record: probe_monitor:fpr_excess:sigmas2m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[2m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[2m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[2m]))
        )
      )
  - record: probe_monitor:fpr_excess:sigmas5m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[5m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[5m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[5m]))
        )
      )
  - record: probe_monitor:fpr_excess:sigmas30m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[30m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[30m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[30m]))
        )
      )
  - record: probe_monitor:fpr_excess:sigmas15m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[15m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[15m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[15m]))
        )
      )
  - record: probe_monitor:fpr_excess:sigmas1h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[1h])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[1h]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[1h]))
        )
      )
  - record: probe_monitor:fpr_excess:sigmas6h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[6h])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[6h]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[6h]))
        )
      )
  - record: probe_monitor:alarm_excess:sigmas2m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[2m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[2m])) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[2m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[2m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[2m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[2m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[2m]))
        )
      )
  - record: probe_monitor:alarm_excess:sigmas5m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[5m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[5m])) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[5m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[5m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[5m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[5m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[5m]))
        )
      )
  - record: probe_monitor:alarm_excess:sigmas30m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[30m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[30m])) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[30m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[30m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[30m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[30m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[30m]))
        )
      )
  - record: probe_monitor:alarm_excess:sigmas15m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[15m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[15m])) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[15m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[15m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[15m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[15m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[15m]))
        )
      )
  - record: probe_monitor:alarm_excess:sigmas1h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[1h])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[1h])) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[1h]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[1h])))
            or increase(probe_monitor_scored_total{truth="unknown"}[1h]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[1h])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[1h]))
        )
      )
  - record: probe_monitor:alarm_excess:sigmas6h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[6h])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[6h])) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[6h]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[6h])))
            or increase(probe_monitor_scored_total{truth="unknown"}[6h]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[6h])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[6h]))
        )
      )
  - record: probe_monitor:alarm_shortfall:sigmas2m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[2m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[2m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[2m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[2m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[2m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[2m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_alarms_total{truth!="positive"}[2m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_scored_total{truth!="positive"}[2m]))
      )
  - record: probe_monitor:alarm_shortfall:sigmas5m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[5m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[5m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[5m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[5m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[5m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[5m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_alarms_total{truth!="positive"}[5m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_scored_total{truth!="positive"}[5m]))
      )
  - record: probe_monitor:alarm_shortfall:sigmas30m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[30m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[30m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[30m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[30m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[30m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[30m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_alarms_total{truth!="positive"}[30m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_scored_total{truth!="positive"}[30m]))
      )
  - record: probe_monitor:alarm_shortfall:sigmas15m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[15m]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[15m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[15m])))
            or increase(probe_monitor_scored_total{truth="unknown"}[15m]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[15m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[15m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_alarms_total{truth!="positive"}[15m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_scored_total{truth!="positive"}[15m]))
      )
  - record: probe_monitor:alarm_shortfall:sigmas1h
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[1h]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[1h]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[1h])))
            or increase(probe_monitor_scored_total{truth="unknown"}[1h]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[1h])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[1h])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_alarms_total{truth!="positive"}[1h]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_scored_total{truth!="positive"}[1h]))
      )
  - record: probe_monitor:alarm_shortfall:sigmas6h
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[6h]))
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_scored_total{truth="unknown"}[6h]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[6h])))
            or increase(probe_monitor_scored_total{truth="unknown"}[6h]) * 0.95
            or increase(probe_monitor_scored_total{truth="negative"}[6h])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[6h])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_alarms_total{truth!="positive"}[6h]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_scored_total{truth!="positive"}[6h]))
      )
- name: probe-monitor-admitted
  rules:
  - record: probe_monitor:admitted_fpr_excess:sigmas2m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[2m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              max_over_time(probe_monitor_fpr_upper_bound[2m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[2m]))
        )
      )
  - record: probe_monitor:admitted_fpr_excess:sigmas5m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[5m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              max_over_time(probe_monitor_fpr_upper_bound[5m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[5m]))
        )
      )
  - record: probe_monitor:admitted_fpr_excess:sigmas30m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[30m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              max_over_time(probe_monitor_fpr_upper_bound[30m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[30m]))
        )
      )
  - record: probe_monitor:admitted_fpr_excess:sigmas15m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[15m])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              max_over_time(probe_monitor_fpr_upper_bound[15m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[15m]))
        )
      )
  - record: probe_monitor:admitted_fpr_excess:sigmas1h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[1h])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              max_over_time(probe_monitor_fpr_upper_bound[1h])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[1h]))
        )
      )
  - record: probe_monitor:admitted_fpr_excess:sigmas6h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[6h])))
        - sqrt(
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              max_over_time(probe_monitor_fpr_upper_bound[6h])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[6h]))
        )
      )
  - record: probe_monitor:admitted_alarm_excess:sigmas2m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[2m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
                max_over_time(probe_monitor_fpr_upper_bound[2m])
                * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
                probe_monitor:watch_job:paired
              ), "job", "", "watch_job")
            ) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[2m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[2m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[2m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[2m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[2m]))
        )
      )
  - record: probe_monitor:admitted_alarm_excess:sigmas5m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[5m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
                max_over_time(probe_monitor_fpr_upper_bound[5m])
                * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
                probe_monitor:watch_job:paired
              ), "job", "", "watch_job")
            ) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[5m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[5m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[5m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[5m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[5m]))
        )
      )
  - record: probe_monitor:admitted_alarm_excess:sigmas30m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[30m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
                max_over_time(probe_monitor_fpr_upper_bound[30m])
                * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
                probe_monitor:watch_job:paired
              ), "job", "", "watch_job")
            ) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[30m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[30m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[30m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[30m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[30m]))
        )
      )
  - record: probe_monitor:admitted_alarm_excess:sigmas15m
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[15m])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
                max_over_time(probe_monitor_fpr_upper_bound[15m])
                * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
                probe_monitor:watch_job:paired
              ), "job", "", "watch_job")
            ) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[15m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[15m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[15m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[15m])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[15m]))
        )
      )
  - record: probe_monitor:admitted_alarm_excess:sigmas1h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[1h])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
                max_over_time(probe_monitor_fpr_upper_bound[1h])
                * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
                probe_monitor:watch_job:paired
              ), "job", "", "watch_job")
            ) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[1h]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[1h])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[1h]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[1h])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[1h]))
        )
      )
  - record: probe_monitor:admitted_alarm_excess:sigmas6h
    expr: |-
      2 * (
        sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[6h])))
        - sqrt(
          (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              label_join(max by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
                max_over_time(probe_monitor_fpr_upper_bound[6h])
                * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
                probe_monitor:watch_job:paired
              ), "job", "", "watch_job")
            ) - 1
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[6h]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[6h])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[6h]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[6h])
          )
          + ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[6h]))
        )
      )
  - record: probe_monitor:admitted_alarm_shortfall:sigmas2m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(min by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              min_over_time(probe_monitor_fpr_lower_bound[2m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[2m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[2m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[2m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[2m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[2m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_admitted_alarms_total{truth!="positive"}[2m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_admitted_total{truth!="positive"}[2m]))
      )
  - record: probe_monitor:admitted_alarm_shortfall:sigmas5m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(min by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              min_over_time(probe_monitor_fpr_lower_bound[5m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[5m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[5m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[5m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[5m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[5m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_admitted_alarms_total{truth!="positive"}[5m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_admitted_total{truth!="positive"}[5m]))
      )
  - record: probe_monitor:admitted_alarm_shortfall:sigmas30m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(min by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              min_over_time(probe_monitor_fpr_lower_bound[30m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[30m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[30m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[30m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[30m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[30m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_admitted_alarms_total{truth!="positive"}[30m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_admitted_total{truth!="positive"}[30m]))
      )
  - record: probe_monitor:admitted_alarm_shortfall:sigmas15m
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(min by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              min_over_time(probe_monitor_fpr_lower_bound[15m])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[15m]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[15m])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[15m]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[15m])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[15m])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_admitted_alarms_total{truth!="positive"}[15m]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_admitted_total{truth!="positive"}[15m]))
      )
  - record: probe_monitor:admitted_alarm_shortfall:sigmas1h
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(min by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              min_over_time(probe_monitor_fpr_lower_bound[1h])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[1h]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[1h])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[1h]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[1h])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[1h])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_admitted_alarms_total{truth!="positive"}[1h]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_admitted_total{truth!="positive"}[1h]))
      )
  - record: probe_monitor:admitted_alarm_shortfall:sigmas6h
    expr: |-
      2 * (
        sqrt(
          min by (cluster, namespace, job, probe, segment, model, target_fpr) (
            label_join(min by (cluster, namespace, watch_job, probe, segment, model, target_fpr) (
              min_over_time(probe_monitor_fpr_lower_bound[6h])
              * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
              probe_monitor:watch_job:paired
            ), "job", "", "watch_job")
          )
          * ignoring (target_fpr) group_left ()
          sum by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total{truth="unknown"}[6h]) * on (cluster, namespace, job, probe) group_left () (1 - max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[6h])))
            or increase(probe_monitor_admitted_total{truth="unknown"}[6h]) * 0.95
            or increase(probe_monitor_admitted_total{truth="negative"}[6h])
          )
        )
        - sqrt(sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[6h])))
      )
      unless on (cluster, namespace, job, probe, segment, model, target_fpr) (
        sum by (cluster, namespace, job, probe, segment, model, target_fpr, truth) (count_over_time(probe_monitor_admitted_alarms_total{truth!="positive"}[6h]))
        < ignoring (target_fpr) group_left ()
        sum by (cluster, namespace, job, probe, segment, model, truth) (count_over_time(probe_monitor_admitted_total{truth!="positive"}[6h]))
      )
  - record: probe_monitor:watch_keeps_up:last5m
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, target_fpr) (
        probe_monitor:watch_job:paired
        * on (cluster, namespace, watch_job, probe, segment, model) group_left ()
        label_join((
          group by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total[5m]) > 0
            or
            last_over_time(probe_monitor_admitted_total[5m])
            and on (cluster, namespace, job)
            changes(probe_monitor_last_commit_timestamp_seconds[5m]) > 0
            unless on (cluster, namespace, job)
            increase(probe_monitor_drift_skipped_total{reason="unknown_calibration"}[5m]) > 0
          )
        ), "watch_job", "", "job")
      )
      unless
      (
        max by (cluster, namespace, job, probe, segment, model, target_fpr) (
          probe_monitor:watch_job:paired
          * on (cluster, namespace, watch_job) group_left ()
          label_join((
            max by (cluster, namespace, job) (
              sum by (cluster, namespace, job, topic) (
                max by (cluster, namespace, job, topic, partition) (probe_monitor_consumer_lag_records)
              )
            ) > 1000
          ), "watch_job", "", "job")
        )
        > on (cluster, namespace, job) group_left ()
        sum by (cluster, namespace, job) (increase(probe_monitor_scored_total[5m]))
      )
  - record: probe_monitor:watch_keeps_up:last30m
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, target_fpr) (
        probe_monitor:watch_job:paired
        * on (cluster, namespace, watch_job, probe, segment, model) group_left ()
        label_join((
          group by (cluster, namespace, job, probe, segment, model) (
            increase(probe_monitor_admitted_total[30m]) > 0
            or
            last_over_time(probe_monitor_admitted_total[30m])
            and on (cluster, namespace, job)
            changes(probe_monitor_last_commit_timestamp_seconds[30m]) > 0
            unless on (cluster, namespace, job)
            increase(probe_monitor_drift_skipped_total{reason="unknown_calibration"}[30m]) > 0
          )
        ), "watch_job", "", "job")
      )
      unless
      (
        max by (cluster, namespace, job, probe, segment, model, target_fpr) (
          probe_monitor:watch_job:paired
          * on (cluster, namespace, watch_job) group_left ()
          label_join((
            max by (cluster, namespace, job) (
              sum by (cluster, namespace, job, topic) (
                max by (cluster, namespace, job, topic, partition) (probe_monitor_consumer_lag_records)
              )
            ) > 1000
          ), "watch_job", "", "job")
        )
        > on (cluster, namespace, job) group_left ()
        sum by (cluster, namespace, job) (increase(probe_monitor_scored_total[30m]))
      )
- name: probe-monitor-ratios
  rules:
  - record: probe_monitor:fpr:ratio5m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[5m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[5m])) > 0)
  - record: probe_monitor:fpr:ratio30m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[30m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[30m])) > 0)
  - record: probe_monitor:fpr:ratio15m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[15m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[15m])) > 0)
  - record: probe_monitor:fpr:ratio1h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[1h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[1h])) > 0)
  - record: probe_monitor:fpr:ratio6h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth="negative"}[6h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth="negative"}[6h])) > 0)
  - record: probe_monitor:alarm_rate:ratio5m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[5m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[5m])) > 0)
  - record: probe_monitor:alarm_rate:ratio30m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[30m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[30m])) > 0)
  - record: probe_monitor:alarm_rate:ratio15m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[15m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[15m])) > 0)
  - record: probe_monitor:alarm_rate:ratio1h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[1h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[1h])) > 0)
  - record: probe_monitor:alarm_rate:ratio6h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[6h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total{truth!="positive"}[6h])) > 0)
  - record: probe_monitor:admitted_fpr:ratio5m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[5m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[5m])) > 0)
  - record: probe_monitor:admitted_fpr:ratio30m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[30m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[30m])) > 0)
  - record: probe_monitor:admitted_fpr:ratio15m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[15m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[15m])) > 0)
  - record: probe_monitor:admitted_fpr:ratio1h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[1h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[1h])) > 0)
  - record: probe_monitor:admitted_fpr:ratio6h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth="negative"}[6h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth="negative"}[6h])) > 0)
  - record: probe_monitor:admitted_alarm_rate:ratio5m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[5m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[5m])) > 0)
  - record: probe_monitor:admitted_alarm_rate:ratio30m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[30m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[30m])) > 0)
  - record: probe_monitor:admitted_alarm_rate:ratio15m
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[15m]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[15m])) > 0)
  - record: probe_monitor:admitted_alarm_rate:ratio1h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[1h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[1h])) > 0)
  - record: probe_monitor:admitted_alarm_rate:ratio6h
    expr: |-
      sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_admitted_alarms_total{truth!="positive"}[6h]))
      / ignoring (target_fpr) group_left ()
      (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total{truth!="positive"}[6h])) > 0)
- name: probe-monitor
  rules:
  - record: probe_monitor:calibration_in_use:info
    expr: |-
      group by (cluster, namespace, job, probe, segment, model, calibration_id) (
        (probe_monitor_calibration_info and last_over_time(probe_monitor_calibration_info[3m]))
        or on (cluster, namespace, job)
        max_over_time((time() * probe_monitor_calibration_info)[30m:1m]) == on (cluster, namespace, job) group_left ()
        max by (cluster, namespace, job) (max_over_time((time() * probe_monitor_calibration_info)[30m:1m]))
      )
  - record: probe_monitor:calibration_kept:info
    expr: |-
      group by (cluster, namespace, job, probe, segment, model, calibration_id) (
        count_over_time(group by (cluster, namespace, job, probe, segment, model, calibration_id) (probe_monitor_calibration_info)[361m:1m])
        == ignoring (calibration_id) group_left ()
        count_over_time(group by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info)[361m:1m])
        and on (cluster, namespace, job, probe, segment, model, calibration_id) (probe_monitor_calibration_info and last_over_time(probe_monitor_calibration_info[3m]))
      )
  - record: probe_monitor:calibration_replaced:within5m
    expr: |-
      group by (cluster, namespace, job, probe, segment, model) (
        last_over_time(probe_monitor_calibration_info[6m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_kept:info
      )
  - record: probe_monitor:calibration_replaced:within15m
    expr: |-
      group by (cluster, namespace, job, probe, segment, model) (
        last_over_time(probe_monitor_calibration_info[16m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_kept:info
      )
  - record: probe_monitor:calibration_replaced:within30m
    expr: |-
      group by (cluster, namespace, job, probe, segment, model) (
        last_over_time(probe_monitor_calibration_info[31m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_kept:info
      )
  - record: probe_monitor:calibration_replaced:within1h
    expr: |-
      group by (cluster, namespace, job, probe, segment, model) (
        last_over_time(probe_monitor_calibration_info[61m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_kept:info
      )
  - record: probe_monitor:calibration_replaced:within6h
    expr: |-
      group by (cluster, namespace, job, probe, segment, model) (
        last_over_time(probe_monitor_calibration_info[361m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_kept:info
      )
  - record: probe_monitor:probe_changed:within5m
    expr: |-
      group by (cluster, namespace, job, probe) (
        last_over_time(probe_monitor_calibration_info[6m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        or
        sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[5m] offset 1m))
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[5m] offset 1m)))
        and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model)
        sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info)
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info))
        or
        (
          last_over_time(probe_monitor_drift_calibration_info[5m])
          unless on (cluster, namespace, probe, segment, model, calibration_id)
          (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
          and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
        )
      )
  - record: probe_monitor:probe_changed:within15m
    expr: |-
      group by (cluster, namespace, job, probe) (
        last_over_time(probe_monitor_calibration_info[16m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        or
        sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[15m] offset 1m))
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[15m] offset 1m)))
        and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model)
        sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info)
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info))
        or
        (
          last_over_time(probe_monitor_drift_calibration_info[15m])
          unless on (cluster, namespace, probe, segment, model, calibration_id)
          (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
          and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
        )
      )
  - record: probe_monitor:probe_changed:within30m
    expr: |-
      group by (cluster, namespace, job, probe) (
        last_over_time(probe_monitor_calibration_info[31m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        or
        sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[30m] offset 1m))
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[30m] offset 1m)))
        and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model)
        sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info)
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info))
        or
        (
          last_over_time(probe_monitor_drift_calibration_info[30m])
          unless on (cluster, namespace, probe, segment, model, calibration_id)
          (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
          and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
        )
      )
  - record: probe_monitor:probe_changed:within1h
    expr: |-
      group by (cluster, namespace, job, probe) (
        last_over_time(probe_monitor_calibration_info[61m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        or
        sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[1h] offset 1m))
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[1h] offset 1m)))
        and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model)
        sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info)
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info))
        or
        (
          last_over_time(probe_monitor_drift_calibration_info[1h])
          unless on (cluster, namespace, probe, segment, model, calibration_id)
          (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
          and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
        )
      )
  - record: probe_monitor:probe_changed:within6h
    expr: |-
      group by (cluster, namespace, job, probe) (
        last_over_time(probe_monitor_calibration_info[361m])
        unless on (cluster, namespace, job, probe, segment, model, calibration_id) probe_monitor:calibration_in_use:info
        or
        sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[6h] offset 1m))
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (count_over_time(probe_monitor_calibration_info[6h] offset 1m)))
        and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_in_use:info
        unless on (cluster, namespace, job, probe, segment, model)
        sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info)
        < on (cluster, namespace, job, probe) group_left ()
        max by (cluster, namespace, job, probe) (sum by (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info))
        or
        (
          last_over_time(probe_monitor_drift_calibration_info[6h])
          unless on (cluster, namespace, probe, segment, model, calibration_id)
          (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
          and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
        )
      )
  - record: probe_monitor:slice_limit:ratio
    expr: |-
      5 * (
        max by (cluster, namespace, job, probe, target_fpr) (
          label_join(max by (cluster, namespace, watch_job, probe, target_fpr) (
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[6h]))
            * on (cluster, namespace, job, probe, segment, model, target_fpr) group_left (watch_job)
            probe_monitor:watch_job:paired
          ), "job", "", "watch_job")
        )
        or
        group by (cluster, namespace, job, probe, target_fpr) (last_over_time(probe_monitor_slice_alarms_total[5m]))
        * on (cluster, namespace, probe, target_fpr) group_left ()
        max by (cluster, namespace, probe, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[6h]))
      )
      + on (cluster, namespace, job, probe) group_left ()
      (
        max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_max_positive_rate[6h]))
        or
        group by (cluster, namespace, job, probe) (last_over_time(probe_monitor_slice_alarms_total[5m])) * 0.05
      )
  - alert: ProbeMonitorFPRAboveBound
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, target_fpr) (
        (
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_fpr:ratio5m
                  and probe_monitor:admitted_fpr_excess:sigmas5m > 6
                  unless on (cluster, namespace, job, probe, segment, model) (
                    last_over_time(probe_monitor_drift_calibration_info[5m])
                    unless on (cluster, namespace, probe, segment, model, calibration_id)
                    (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
                    and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
                  )
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:fpr:ratio5m
                and probe_monitor:fpr_excess:sigmas5m > 6
              ), "fallback", "5m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within5m
            and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
          ), "window", "5m", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_fpr:ratio15m
                  and probe_monitor:admitted_fpr_excess:sigmas15m > 6
                  and probe_monitor:admitted_fpr_excess:sigmas5m > 2
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:fpr:ratio15m
                and probe_monitor:fpr_excess:sigmas15m > 6
                and probe_monitor:fpr_excess:sigmas5m > 2
              ), "fallback", "5m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
          ), "window", "15m", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_fpr:ratio30m
                  and probe_monitor:admitted_fpr_excess:sigmas30m > 6
                  unless on (cluster, namespace, job, probe, segment, model) (
                    last_over_time(probe_monitor_drift_calibration_info[30m])
                    unless on (cluster, namespace, probe, segment, model, calibration_id)
                    (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
                    and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
                  )
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:fpr:ratio30m
                and probe_monitor:fpr_excess:sigmas30m > 6
              ), "fallback", "30m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within30m
            and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within1h
          ), "window", "30m", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_fpr:ratio1h
                  and probe_monitor:admitted_fpr_excess:sigmas1h > 6
                  and probe_monitor:admitted_fpr_excess:sigmas5m > 2
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:fpr:ratio1h
                and probe_monitor:fpr_excess:sigmas1h > 6
                and probe_monitor:fpr_excess:sigmas5m > 2
              ), "fallback", "5m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within1h
          ), "window", "1h", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_fpr:ratio6h
                  and probe_monitor:admitted_fpr_excess:sigmas6h > 6
                  and probe_monitor:admitted_fpr_excess:sigmas30m > 2
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:fpr:ratio6h
                and probe_monitor:fpr_excess:sigmas6h > 6
                and probe_monitor:fpr_excess:sigmas30m > 2
              ), "fallback", "30m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within6h
          ), "window", "6h", "", "")
        )
        unless on (cluster, namespace, job, probe, segment, model, target_fpr, fallback) label_replace((
          probe_monitor:watch_keeps_up:last5m
        ), "fallback", "5m", "", "")
        unless on (cluster, namespace, job, probe, segment, model, target_fpr, fallback) label_replace((
          probe_monitor:watch_keeps_up:last30m
        ), "fallback", "30m", "", "")
      )
      unless
      (
        (
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            probe_monitor:watch_job:paired
            * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
            label_join((
              probe_monitor:admitted_fpr_excess:sigmas2m != 0
            ), "watch_job", "", "job")
          )
          or probe_monitor:fpr_excess:sigmas2m
        ) <= 2
        and on (cluster, namespace, job, probe) probe_monitor:probe_changed:within5m
        unless (
          max_over_time(probe_monitor:fpr_excess:sigmas5m[35m:1m]) < 8
          unless on (cluster, namespace, job, probe) (probe_monitor_calibration_info{segment!=""} unless on (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info offset 31m or (probe_monitor_calibration_info{model!=""} unless on (cluster, namespace, job, probe, model) probe_monitor_calibration_info offset 31m)))
        )
        or
        (
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            probe_monitor:watch_job:paired
            * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
            label_join((
              probe_monitor:admitted_fpr_excess:sigmas5m != 0
            ), "watch_job", "", "job")
          )
          or probe_monitor:fpr_excess:sigmas5m
        ) <= 2
        and on (cluster, namespace, job, probe) probe_monitor:probe_changed:within30m
        unless (
          max_over_time(probe_monitor:fpr_excess:sigmas5m[35m:1m]) < 5.5
          unless on (cluster, namespace, job, probe) (probe_monitor_calibration_info{segment!=""} unless on (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info offset 31m or (probe_monitor_calibration_info{model!=""} unless on (cluster, namespace, job, probe, model) probe_monitor_calibration_info offset 31m)))
        )
      )
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: The false-positive rate of {{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} at target {{ $labels.target_fpr }} is above its bound
      description: '{{ $value | humanizePercentage }} of recent known negatives raised an alarm. The calibration no longer fits the traffic.'
      runbook_url: docs/alerts.md#probemonitorfprabovebound
  - alert: ProbeMonitorAuditedFPRAboveBound
    expr: |-
      (
        max by (cluster, namespace, job, probe, segment, model, target_fpr) (
          probe_monitor:watch_job:paired
          * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
          label_join((
            max by (cluster, namespace, job, probe, segment, model, target_fpr) (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr, calibration_id) (probe_monitor_audited_fpr_floor)
                or
                max by (cluster, namespace, job, probe, segment, model, target_fpr, calibration_id) (last_over_time(probe_monitor_audited_fpr_floor[10m]))
              )
              and on (cluster, namespace, job, probe, segment, model, calibration_id)
              group by (cluster, namespace, job, probe, segment, model, calibration_id) (
                label_join(group by (cluster, namespace, watch_job, probe, segment, model, calibration_id) (
                  probe_monitor:calibration_in_use:info
                  * on (cluster, namespace, job, probe) group_left (watch_job)
                  topk by (cluster, namespace, job, probe) (1, group by (cluster, namespace, job, probe, watch_job) (probe_monitor:watch_job:paired))
                ), "job", "", "watch_job")
              )
            )
          ), "watch_job", "", "job")
        )
        or
        max by (cluster, namespace, job, probe, segment, model, target_fpr) (
          probe_monitor:watch_job:paired
          * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
          label_join((
            (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (probe_monitor_audited_fpr{bound="worst_lower"})
                or
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (last_over_time(probe_monitor_audited_fpr{bound="worst_lower"}[10m]))
              ) * (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (probe_monitor_audited_fpr{bound="lower"})
                or
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (last_over_time(probe_monitor_audited_fpr{bound="lower"}[10m]))
              ) / ((
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (probe_monitor_audited_fpr{bound="estimate"})
                or
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (last_over_time(probe_monitor_audited_fpr{bound="estimate"}[10m]))
              ) > 0)
              or
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (probe_monitor_audited_fpr{bound="worst_lower"})
                or
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (last_over_time(probe_monitor_audited_fpr{bound="worst_lower"}[10m]))
              ) / 2
            )
            unless on (cluster, namespace, job) last_over_time(probe_monitor_audited_fpr_floor[10m])
          ), "watch_job", "", "job")
        )
        unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
      )
      > max by (cluster, namespace, job, probe, segment, model, target_fpr) (max_over_time(probe_monitor_fpr_upper_bound[30m]))
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Reviews put the false-positive rate of {{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} at target {{ $labels.target_fpr }} above its bound
      description: Beyond doubt, at least {{ $value | humanizePercentage }} of the review window's negatives raised an alarm. The calibration does not fit the traffic.
      runbook_url: docs/alerts.md#probemonitorauditedfprabovebound
  - alert: ProbeMonitorAlarmRateHigh
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, target_fpr) (
        (
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_alarm_rate:ratio5m
                  and probe_monitor:admitted_alarm_excess:sigmas5m > 6
                  unless on (cluster, namespace, job, probe, segment, model) (
                    last_over_time(probe_monitor_drift_calibration_info[5m])
                    unless on (cluster, namespace, probe, segment, model, calibration_id)
                    (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
                    and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
                  )
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:alarm_rate:ratio5m
                and probe_monitor:alarm_excess:sigmas5m > 6
              ), "fallback", "5m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within5m
            and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
          ), "window", "5m", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_alarm_rate:ratio15m
                  and probe_monitor:admitted_alarm_excess:sigmas15m > 6
                  and probe_monitor:admitted_alarm_excess:sigmas5m > 2
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:alarm_rate:ratio15m
                and probe_monitor:alarm_excess:sigmas15m > 6
                and probe_monitor:alarm_excess:sigmas5m > 2
              ), "fallback", "5m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
          ), "window", "15m", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_alarm_rate:ratio30m
                  and probe_monitor:admitted_alarm_excess:sigmas30m > 6
                  unless on (cluster, namespace, job, probe, segment, model) (
                    last_over_time(probe_monitor_drift_calibration_info[30m])
                    unless on (cluster, namespace, probe, segment, model, calibration_id)
                    (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
                    and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
                  )
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:alarm_rate:ratio30m
                and probe_monitor:alarm_excess:sigmas30m > 6
              ), "fallback", "30m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within30m
            and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within1h
          ), "window", "30m", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_alarm_rate:ratio1h
                  and probe_monitor:admitted_alarm_excess:sigmas1h > 6
                  and probe_monitor:admitted_alarm_excess:sigmas5m > 2
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:alarm_rate:ratio1h
                and probe_monitor:alarm_excess:sigmas1h > 6
                and probe_monitor:alarm_excess:sigmas5m > 2
              ), "fallback", "5m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within1h
          ), "window", "1h", "", "")
          or
          label_replace((
            (
              max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                probe_monitor:watch_job:paired
                * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                label_join((
                  probe_monitor:admitted_alarm_rate:ratio6h
                  and probe_monitor:admitted_alarm_excess:sigmas6h > 6
                  and probe_monitor:admitted_alarm_excess:sigmas30m > 2
                ), "watch_job", "", "job")
              )
              or
              label_replace((
                probe_monitor:alarm_rate:ratio6h
                and probe_monitor:alarm_excess:sigmas6h > 6
                and probe_monitor:alarm_excess:sigmas30m > 2
              ), "fallback", "30m", "", "")
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within6h
          ), "window", "6h", "", "")
        )
        unless on (cluster, namespace, job, probe, segment, model, target_fpr, fallback) label_replace((
          probe_monitor:watch_keeps_up:last5m
        ), "fallback", "5m", "", "")
        unless on (cluster, namespace, job, probe, segment, model, target_fpr, fallback) label_replace((
          probe_monitor:watch_keeps_up:last30m
        ), "fallback", "30m", "", "")
      )
      unless
      (
        (
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            probe_monitor:watch_job:paired
            * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
            label_join((
              probe_monitor:admitted_alarm_excess:sigmas2m != 0
            ), "watch_job", "", "job")
          )
          or probe_monitor:alarm_excess:sigmas2m
        ) <= 2
        and on (cluster, namespace, job, probe) probe_monitor:probe_changed:within5m
        unless (
          max_over_time(probe_monitor:alarm_excess:sigmas5m[35m:1m]) < 8
          unless on (cluster, namespace, job, probe) (probe_monitor_calibration_info{segment!=""} unless on (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info offset 31m or (probe_monitor_calibration_info{model!=""} unless on (cluster, namespace, job, probe, model) probe_monitor_calibration_info offset 31m)))
        )
        or
        (
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            probe_monitor:watch_job:paired
            * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
            label_join((
              probe_monitor:admitted_alarm_excess:sigmas5m != 0
            ), "watch_job", "", "job")
          )
          or probe_monitor:alarm_excess:sigmas5m
        ) <= 2
        and on (cluster, namespace, job, probe) probe_monitor:probe_changed:within30m
        unless (
          max_over_time(probe_monitor:alarm_excess:sigmas5m[35m:1m]) < 5.5
          unless on (cluster, namespace, job, probe) (probe_monitor_calibration_info{segment!=""} unless on (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info offset 31m or (probe_monitor_calibration_info{model!=""} unless on (cluster, namespace, job, probe, model) probe_monitor_calibration_info offset 31m)))
        )
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} at target {{ $labels.target_fpr }} raises more alarms than negatives and the usual positives explain'
      description: '{{ $value | humanizePercentage }} of recent records raised an alarm, known positives aside. Either the negatives have shifted, or real detections exceed max_positive_rate.'
      runbook_url: docs/alerts.md#probemonitoralarmratehigh
  - alert: ProbeMonitorAlarmRateLow
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, target_fpr) (
        (
          label_replace((
            (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                  probe_monitor:watch_job:paired
                  * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                  label_join((
                    probe_monitor:admitted_alarm_rate:ratio5m
                    and probe_monitor:admitted_alarm_shortfall:sigmas5m > 8.5
                    unless on (cluster, namespace, job, probe, segment, model) (
                      last_over_time(probe_monitor_drift_calibration_info[5m])
                      unless on (cluster, namespace, probe, segment, model, calibration_id)
                      (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
                      and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
                    )
                  ), "watch_job", "", "job")
                )
                or
                label_replace((
                  probe_monitor:alarm_rate:ratio5m
                  and probe_monitor:alarm_shortfall:sigmas5m > 8.5
                ), "fallback", "5m", "", "")
              )
              unless on (cluster, namespace, job, probe, segment, model, target_fpr)
              2 * (
                sqrt(
                  min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[5m]))
                  * ignoring (target_fpr) group_left ()
                  sum by (cluster, namespace, job, probe, segment, model) (
                    increase(probe_monitor_scored_total{truth="unknown"}[5m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[5m])))
                    or increase(probe_monitor_scored_total{truth="unknown"}[5m]) * 0.95
                    or increase(probe_monitor_scored_total{truth="negative"}[5m])
                  )
                )
                - sqrt(
                  sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[5m]))
                  + ignoring (target_fpr) group_left ()
                  (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_stopped_total{truth!="positive"}[5m])) > 0)
                )
              ) <= 8.5
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within5m
            and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
          ), "window", "5m", "", "")
          or
          label_replace((
            (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                  probe_monitor:watch_job:paired
                  * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                  label_join((
                    probe_monitor:admitted_alarm_rate:ratio15m
                    and probe_monitor:admitted_alarm_shortfall:sigmas15m > 8.5
                    and probe_monitor:admitted_alarm_shortfall:sigmas5m > 2
                  ), "watch_job", "", "job")
                )
                or
                label_replace((
                  probe_monitor:alarm_rate:ratio15m
                  and probe_monitor:alarm_shortfall:sigmas15m > 8.5
                  and probe_monitor:alarm_shortfall:sigmas5m > 2
                ), "fallback", "5m", "", "")
              )
              unless on (cluster, namespace, job, probe, segment, model, target_fpr)
              2 * (
                sqrt(
                  min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[15m]))
                  * ignoring (target_fpr) group_left ()
                  sum by (cluster, namespace, job, probe, segment, model) (
                    increase(probe_monitor_scored_total{truth="unknown"}[15m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[15m])))
                    or increase(probe_monitor_scored_total{truth="unknown"}[15m]) * 0.95
                    or increase(probe_monitor_scored_total{truth="negative"}[15m])
                  )
                )
                - sqrt(
                  sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[15m]))
                  + ignoring (target_fpr) group_left ()
                  (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_stopped_total{truth!="positive"}[15m])) > 0)
                )
              ) <= 8.5
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within15m
          ), "window", "15m", "", "")
          or
          label_replace((
            (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                  probe_monitor:watch_job:paired
                  * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                  label_join((
                    probe_monitor:admitted_alarm_rate:ratio30m
                    and probe_monitor:admitted_alarm_shortfall:sigmas30m > 8.5
                    unless on (cluster, namespace, job, probe, segment, model) (
                      last_over_time(probe_monitor_drift_calibration_info[30m])
                      unless on (cluster, namespace, probe, segment, model, calibration_id)
                      (probe_monitor_drift_calibration_info or probe_monitor_calibration_info)
                      and on (cluster, namespace, job, probe) probe_monitor_drift_calibration_info
                    )
                  ), "watch_job", "", "job")
                )
                or
                label_replace((
                  probe_monitor:alarm_rate:ratio30m
                  and probe_monitor:alarm_shortfall:sigmas30m > 8.5
                ), "fallback", "30m", "", "")
              )
              unless on (cluster, namespace, job, probe, segment, model, target_fpr)
              2 * (
                sqrt(
                  min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[30m]))
                  * ignoring (target_fpr) group_left ()
                  sum by (cluster, namespace, job, probe, segment, model) (
                    increase(probe_monitor_scored_total{truth="unknown"}[30m]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[30m])))
                    or increase(probe_monitor_scored_total{truth="unknown"}[30m]) * 0.95
                    or increase(probe_monitor_scored_total{truth="negative"}[30m])
                  )
                )
                - sqrt(
                  sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[30m]))
                  + ignoring (target_fpr) group_left ()
                  (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_stopped_total{truth!="positive"}[30m])) > 0)
                )
              ) <= 8.5
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within30m
            and on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within1h
          ), "window", "30m", "", "")
          or
          label_replace((
            (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                  probe_monitor:watch_job:paired
                  * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                  label_join((
                    probe_monitor:admitted_alarm_rate:ratio1h
                    and probe_monitor:admitted_alarm_shortfall:sigmas1h > 8.5
                    and probe_monitor:admitted_alarm_shortfall:sigmas5m > 2
                  ), "watch_job", "", "job")
                )
                or
                label_replace((
                  probe_monitor:alarm_rate:ratio1h
                  and probe_monitor:alarm_shortfall:sigmas1h > 8.5
                  and probe_monitor:alarm_shortfall:sigmas5m > 2
                ), "fallback", "5m", "", "")
              )
              unless on (cluster, namespace, job, probe, segment, model, target_fpr)
              2 * (
                sqrt(
                  min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[1h]))
                  * ignoring (target_fpr) group_left ()
                  sum by (cluster, namespace, job, probe, segment, model) (
                    increase(probe_monitor_scored_total{truth="unknown"}[1h]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[1h])))
                    or increase(probe_monitor_scored_total{truth="unknown"}[1h]) * 0.95
                    or increase(probe_monitor_scored_total{truth="negative"}[1h])
                  )
                )
                - sqrt(
                  sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[1h]))
                  + ignoring (target_fpr) group_left ()
                  (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_stopped_total{truth!="positive"}[1h])) > 0)
                )
              ) <= 8.5
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within1h
          ), "window", "1h", "", "")
          or
          label_replace((
            (
              (
                max by (cluster, namespace, job, probe, segment, model, target_fpr) (
                  probe_monitor:watch_job:paired
                  * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
                  label_join((
                    probe_monitor:admitted_alarm_rate:ratio6h
                    and probe_monitor:admitted_alarm_shortfall:sigmas6h > 8.5
                    and probe_monitor:admitted_alarm_shortfall:sigmas30m > 2
                  ), "watch_job", "", "job")
                )
                or
                label_replace((
                  probe_monitor:alarm_rate:ratio6h
                  and probe_monitor:alarm_shortfall:sigmas6h > 8.5
                  and probe_monitor:alarm_shortfall:sigmas30m > 2
                ), "fallback", "30m", "", "")
              )
              unless on (cluster, namespace, job, probe, segment, model, target_fpr)
              2 * (
                sqrt(
                  min by (cluster, namespace, job, probe, segment, model, target_fpr) (min_over_time(probe_monitor_fpr_lower_bound[6h]))
                  * ignoring (target_fpr) group_left ()
                  sum by (cluster, namespace, job, probe, segment, model) (
                    increase(probe_monitor_scored_total{truth="unknown"}[6h]) * on (cluster, namespace, job, probe, segment, model) group_left () (1 - max by (cluster, namespace, job, probe, segment, model) (max_over_time(probe_monitor_max_positive_rate[6h])))
                    or increase(probe_monitor_scored_total{truth="unknown"}[6h]) * 0.95
                    or increase(probe_monitor_scored_total{truth="negative"}[6h])
                  )
                )
                - sqrt(
                  sum by (cluster, namespace, job, probe, segment, model, target_fpr) (increase(probe_monitor_alarms_total{truth!="positive"}[6h]))
                  + ignoring (target_fpr) group_left ()
                  (sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_stopped_total{truth!="positive"}[6h])) > 0)
                )
              ) <= 8.5
            )
            unless on (cluster, namespace, job, probe, segment, model) probe_monitor:calibration_replaced:within6h
          ), "window", "6h", "", "")
        )
        unless on (cluster, namespace, job, probe, segment, model, target_fpr, fallback) label_replace((
          probe_monitor:watch_keeps_up:last5m
        ), "fallback", "5m", "", "")
        unless on (cluster, namespace, job, probe, segment, model, target_fpr, fallback) label_replace((
          probe_monitor:watch_keeps_up:last30m
        ), "fallback", "30m", "", "")
      )
      unless
      (
        (
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            probe_monitor:watch_job:paired
            * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
            label_join((
              probe_monitor:admitted_alarm_shortfall:sigmas2m != 0
            ), "watch_job", "", "job")
          )
          or probe_monitor:alarm_shortfall:sigmas2m
        ) <= 2
        and on (cluster, namespace, job, probe) probe_monitor:probe_changed:within5m
        unless (
          max_over_time(probe_monitor:alarm_shortfall:sigmas5m[35m:1m]) < 8
          unless on (cluster, namespace, job, probe) (probe_monitor_calibration_info{segment!=""} unless on (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info offset 31m or (probe_monitor_calibration_info{model!=""} unless on (cluster, namespace, job, probe, model) probe_monitor_calibration_info offset 31m)))
        )
        or
        (
          max by (cluster, namespace, job, probe, segment, model, target_fpr) (
            probe_monitor:watch_job:paired
            * on (cluster, namespace, watch_job, probe, segment, model, target_fpr) group_left ()
            label_join((
              probe_monitor:admitted_alarm_shortfall:sigmas5m != 0
            ), "watch_job", "", "job")
          )
          or probe_monitor:alarm_shortfall:sigmas5m
        ) <= 2
        and on (cluster, namespace, job, probe) probe_monitor:probe_changed:within30m
        unless (
          max_over_time(probe_monitor:alarm_shortfall:sigmas5m[35m:1m]) < 5.5
          unless on (cluster, namespace, job, probe) (probe_monitor_calibration_info{segment!=""} unless on (cluster, namespace, job, probe, segment, model) (probe_monitor_calibration_info offset 31m or (probe_monitor_calibration_info{model!=""} unless on (cluster, namespace, job, probe, model) probe_monitor_calibration_info offset 31m)))
        )
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} at target {{ $labels.target_fpr }} raises fewer alarms than negatives alone would'
      description: '{{ $value | humanizePercentage }} of recent records raised an alarm, known positives aside. The probe may have gone blind.'
      runbook_url: docs/alerts.md#probemonitoralarmratelow
  - alert: ProbeMonitorSliceAlarmRateHigh
    expr: |-
      max by (cluster, namespace, job, probe, field, value) (
        (
          label_replace((
            (
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_alarms_total[5m])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 5m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 5m == 1
                      or min_over_time(process_start_time_seconds[5m]) > scalar(min_over_time(vector(time())[5m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_alarms_total[5m])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_total[5m])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 5m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 5m == 1
                      or min_over_time(process_start_time_seconds[5m]) > scalar(min_over_time(vector(time())[5m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_total[5m])
                )
              ) > 0)
              or
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_alarms_total[5m])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 5m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 5m == 1
                      or min_over_time(process_start_time_seconds[5m]) > scalar(min_over_time(vector(time())[5m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_alarms_total[5m])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_scored_total[5m])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 5m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 5m == 1
                      or min_over_time(process_start_time_seconds[5m]) > scalar(min_over_time(vector(time())[5m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_scored_total[5m])
                )
              ) > 0)
              unless on (cluster, namespace, job, probe, field, value) last_over_time(probe_monitor_slice_admitted_total[5m])
            )
            unless on (cluster, namespace, probe) probe_monitor:probe_changed:within5m
            and on (cluster, namespace, probe) probe_monitor:probe_changed:within15m
          ), "window", "5m", "", "")
          or
          label_replace((
            (
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_alarms_total[15m])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 15m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 15m == 1
                      or min_over_time(process_start_time_seconds[15m]) > scalar(min_over_time(vector(time())[15m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_alarms_total[15m])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_total[15m])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 15m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 15m == 1
                      or min_over_time(process_start_time_seconds[15m]) > scalar(min_over_time(vector(time())[15m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_total[15m])
                )
              ) > 0)
              or
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_alarms_total[15m])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 15m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 15m == 1
                      or min_over_time(process_start_time_seconds[15m]) > scalar(min_over_time(vector(time())[15m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_alarms_total[15m])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_scored_total[15m])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 15m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 15m == 1
                      or min_over_time(process_start_time_seconds[15m]) > scalar(min_over_time(vector(time())[15m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_scored_total[15m])
                )
              ) > 0)
              unless on (cluster, namespace, job, probe, field, value) last_over_time(probe_monitor_slice_admitted_total[15m])
            )
            unless on (cluster, namespace, probe) probe_monitor:probe_changed:within15m
          ), "window", "15m", "", "")
          or
          label_replace((
            (
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_alarms_total[30m])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 30m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 30m == 1
                      or min_over_time(process_start_time_seconds[30m]) > scalar(min_over_time(vector(time())[30m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_alarms_total[30m])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_total[30m])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 30m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 30m == 1
                      or min_over_time(process_start_time_seconds[30m]) > scalar(min_over_time(vector(time())[30m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_total[30m])
                )
              ) > 0)
              or
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_alarms_total[30m])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 30m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 30m == 1
                      or min_over_time(process_start_time_seconds[30m]) > scalar(min_over_time(vector(time())[30m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_alarms_total[30m])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_scored_total[30m])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 30m
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 30m == 1
                      or min_over_time(process_start_time_seconds[30m]) > scalar(min_over_time(vector(time())[30m:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_scored_total[30m])
                )
              ) > 0)
              unless on (cluster, namespace, job, probe, field, value) last_over_time(probe_monitor_slice_admitted_total[30m])
            )
            unless on (cluster, namespace, probe) probe_monitor:probe_changed:within30m
            and on (cluster, namespace, probe) probe_monitor:probe_changed:within1h
          ), "window", "30m", "", "")
          or
          label_replace((
            (
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_alarms_total[1h])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 1h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 1h == 1
                      or min_over_time(process_start_time_seconds[1h]) > scalar(min_over_time(vector(time())[1h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_alarms_total[1h])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_total[1h])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 1h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 1h == 1
                      or min_over_time(process_start_time_seconds[1h]) > scalar(min_over_time(vector(time())[1h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_total[1h])
                )
              ) > 0)
              or
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_alarms_total[1h])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 1h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 1h == 1
                      or min_over_time(process_start_time_seconds[1h]) > scalar(min_over_time(vector(time())[1h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_alarms_total[1h])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_scored_total[1h])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 1h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 1h == 1
                      or min_over_time(process_start_time_seconds[1h]) > scalar(min_over_time(vector(time())[1h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_scored_total[1h])
                )
              ) > 0)
              unless on (cluster, namespace, job, probe, field, value) last_over_time(probe_monitor_slice_admitted_total[1h])
            )
            unless on (cluster, namespace, probe) probe_monitor:probe_changed:within1h
          ), "window", "1h", "", "")
          or
          label_replace((
            (
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_alarms_total[6h])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 6h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 6h == 1
                      or min_over_time(process_start_time_seconds[6h]) > scalar(min_over_time(vector(time())[6h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_alarms_total[6h])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_admitted_total[6h])
                    unless ignoring (target_fpr) probe_monitor_slice_admitted_total offset 6h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 6h == 1
                      or min_over_time(process_start_time_seconds[6h]) > scalar(min_over_time(vector(time())[6h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_admitted_total[6h])
                )
              ) > 0)
              or
              clamp_min(sqrt(sum by (cluster, namespace, job, probe, field, value, target_fpr) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_alarms_total[6h])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 6h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 6h == 1
                      or min_over_time(process_start_time_seconds[6h]) > scalar(min_over_time(vector(time())[6h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_alarms_total[6h])
                )
              )) - 3, 0) ^ 2
              / ignoring (target_fpr) group_left ()
              (sum by (cluster, namespace, job, probe, field, value) (
                max without (born) (
                  label_replace((
                    max_over_time(probe_monitor_slice_scored_total[6h])
                    unless ignoring (target_fpr) probe_monitor_slice_scored_total offset 6h
                    and ignoring (probe, field, value, target_fpr) (
                      up offset 6h == 1
                      or min_over_time(process_start_time_seconds[6h]) > scalar(min_over_time(vector(time())[6h:1m] offset 5m))
                    )
                  ), "born", "yes", "", "")
                  or increase(probe_monitor_slice_scored_total[6h])
                )
              ) > 0)
              unless on (cluster, namespace, job, probe, field, value) last_over_time(probe_monitor_slice_admitted_total[6h])
            )
            unless on (cluster, namespace, probe) probe_monitor:probe_changed:within6h
          ), "window", "6h", "", "")
        )
        > on (cluster, namespace, job, probe, target_fpr) group_left ()
        probe_monitor:slice_limit:ratio
      )
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.probe }} raises far too many alarms where {{ $labels.field }} is {{ if $labels.value }}{{ $labels.value | printf "%q" }}{{ else }}not set{{ end }}'
      description: At one of the probe's targets, at least {{ $value | humanizePercentage }} of this slice's recent records raised an alarm. These may be real detections.
      runbook_url: docs/alerts.md#probemonitorslicealarmratehigh
  - alert: ProbeMonitorDriftInKnownNegatives
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, truth, direction) (
        probe_monitor_drift_active{truth="negative"} > 0
        or
        (
          max by (cluster, namespace, job, probe, segment, model, truth, direction) (max_over_time(probe_monitor_drift_active{truth="negative"}[5m])) > 0
          or
          sum by (cluster, namespace, job, probe, segment, model, truth, direction) (increase(probe_monitor_drift_incidents_total{truth="negative"}[5m])) > 0
        )
        unless on (cluster, namespace, probe) probe_monitor:probe_changed:within15m
      )
      * on (cluster, namespace, job, probe, segment, model, truth, direction) group_left (field, value)
      topk by (cluster, namespace, job, probe, segment, model, truth, direction) (
        1, 4 * probe_monitor_drift_suspect_info
        or 2 * last_over_time(probe_monitor_drift_suspect_info[5m])
        or last_over_time(probe_monitor_drift_active[5m])
      ) ^ 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: Known negatives of {{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} have drifted {{ $labels.direction }}{{ if $labels.field }} where {{ $labels.field }} is {{ if $labels.value }}{{ $labels.value | printf "%q" }}{{ else }}not set{{ end }}{{ end }}
      description: They no longer look like the calibration, so its guarantee does not hold. For the onset and example claims, read the latest drift_started line for {{ $labels.probe }} in the log of {{ $labels.job }}, or its event in the drift topic.
      runbook_url: docs/alerts.md#probemonitordriftinknownnegatives
  - alert: ProbeMonitorDriftInUnlabelled
    expr: |-
      max by (cluster, namespace, job, probe, segment, model, truth, direction) (
        probe_monitor_drift_active{truth="unknown"} > 0
        or
        (
          max by (cluster, namespace, job, probe, segment, model, truth, direction) (max_over_time(probe_monitor_drift_active{truth="unknown"}[5m])) > 0
          or
          sum by (cluster, namespace, job, probe, segment, model, truth, direction) (increase(probe_monitor_drift_incidents_total{truth="unknown"}[5m])) > 0
        )
        unless on (cluster, namespace, probe) probe_monitor:probe_changed:within15m
      )
      * on (cluster, namespace, job, probe, segment, model, truth, direction) group_left (field, value)
      topk by (cluster, namespace, job, probe, segment, model, truth, direction) (
        1, 4 * probe_monitor_drift_suspect_info
        or 2 * last_over_time(probe_monitor_drift_suspect_info[5m])
        or last_over_time(probe_monitor_drift_active[5m])
      ) ^ 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Unlabelled traffic of {{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} has drifted {{ $labels.direction }}{{ if $labels.field }} where {{ $labels.field }} is {{ if $labels.value }}{{ $labels.value | printf "%q" }}{{ else }}not set{{ end }}{{ end }}
      description: Either the negatives have shifted, or the traffic holds more positives than max_positive_rate allows for. For the onset and example claims, read the latest drift_started line for {{ $labels.probe }} in the log of {{ $labels.job }}, or its event in the drift topic.
      runbook_url: docs/alerts.md#probemonitordriftinunlabelled
- name: probe-monitor-operations
  rules:
  - alert: ProbeMonitorConversationIdsTooBroad
    expr: |-
      max by (cluster, namespace, job, probe, segment, model) (
        max by (cluster, namespace, job, probe, segment, model, target_fpr) (
          probe_monitor:watch_job:paired
          * on (cluster, namespace, watch_job, probe, segment, model) group_left ()
          label_join((
            256 * (1 + sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_admitted_total[1h])))
            and on (cluster, namespace, job, probe, segment, model)
            max_over_time(probe_monitor_drift_ids_too_broad[5m]) > 0
          ), "watch_job", "", "job")
        )
        < on (cluster, namespace, job, probe, segment, model) group_left ()
        sum by (cluster, namespace, job, probe, segment, model) (increase(probe_monitor_scored_total[1h]))
      )
    for: 90m
    labels:
      severity: warning
    annotations:
      summary: Most records of {{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }} are left out of the drift and rate alerts
      description: Their conversation_id seems to name something larger than a conversation, such as a user or a tenant.
      runbook_url: docs/alerts.md#probemonitorconversationidstoobroad
  - alert: ProbeMonitorReviewsUnanswered
    expr: |-
      (
        max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_unanswered[10m])) > 10
        unless max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_unanswered[10m]))
        <= 0.05 * max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_due[10m]))
        and (
          max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_review_labels_total{outcome="used"}[1h]))
          <= max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_review_labels_total{outcome="used"}[1h] offset 1h))
          or
          max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_overdue[10m])) > 10
          > 0.5 * max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_due[10m]))
        )
      )
      and
      max_over_time((
        0 * (
          max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_unanswered[10m])) > 10
          unless max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_unanswered[10m]))
          <= 0.05 * max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_due[10m]))
          and (
            max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_review_labels_total{outcome="used"}[1h]))
            <= max by (cluster, namespace, job, probe) (max_over_time(probe_monitor_review_labels_total{outcome="used"}[1h] offset 1h))
            or
            max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_overdue[10m])) > 10
            > 0.5 * max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_due[10m]))
          )
        )
        or
        0 * max by (cluster, namespace, job, probe) (last_over_time(probe_monitor_review_unanswered[10m]))
        + scalar(120 * floor(vector(time() / 3600 + 72) / 168) + clamp_max(vector(time() / 3600 + 72) % 168, 120))
      )[4d:1h])
      < scalar(120 * floor(vector(time() / 3600 + 72) / 168) + clamp_max(vector(time() / 3600 + 72) % 168, 120)) - 42
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Review requests for {{ $labels.probe }} go unanswered
      description: '{{ $value | printf "%.0f" }} requests of the review window have no label, so the audit may miss a high false-positive rate.'
      runbook_url: docs/alerts.md#probemonitorreviewsunanswered
  - alert: ProbeMonitorNoMargins
    expr: |-
      sum by (cluster, namespace, job, probe) (increase(probe_monitor_scored_total[10m])) == 0
      and
      group by (cluster, namespace, job, probe) (probe_monitor_scored_total)
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: No margin has been scored for {{ $labels.probe }}
      description: The scorer is running, but no replica has committed a claim for this probe.
      runbook_url: docs/alerts.md#probemonitornomargins
  - alert: ProbeMonitorAbsent
    expr: |-
      (
        group by (cluster, namespace, job) (last_over_time(probe_monitor_scored_total[6h]))
        unless
        group by (cluster, namespace, job) (probe_monitor_scored_total)
      )
      or
      max by (cluster, namespace, job) (up{job=~".*probe-monitor(.*-scorer)?"}) == 0
      or on ()
      absent(probe_monitor_scored_total)
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No scorer is reporting{{ if $labels.job }} for job {{ $labels.job }}{{ end }}
      description: Either margins are not being scored, or the scorer is not being scraped. No rate alert can fire meanwhile.
      runbook_url: docs/alerts.md#probemonitorabsent
  - alert: ProbeMonitorWatchAbsent
    expr: |-
      (
        group by (cluster, namespace, job) (last_over_time(probe_monitor_drift_active[6h]))
        unless
        group by (cluster, namespace, job) (probe_monitor_drift_active)
      )
      or
      max by (cluster, namespace, job) (up{job=~".*probe-monitor.*-watch"}) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: No drift monitor is reporting for job {{ $labels.job }}
      description: No drift alert can fire meanwhile. Scoring is not affected.
      runbook_url: docs/alerts.md#probemonitorwatchabsent
  - alert: ProbeMonitorWatchStalled
    expr: |-
      group by (cluster, namespace, job) (
        probe_monitor_drift_active
        and on (cluster, namespace, probe)
        increase(probe_monitor_scored_total[10m]) > 0
      )
      and
      max by (cluster, namespace, job) (changes(probe_monitor_last_commit_timestamp_seconds[10m])) == 0
      unless on (cluster, namespace, job)
      label_replace(
        sum by (cluster, namespace, stem) (
          label_replace(
            increase(probe_monitor_scored_total[10m]), "stem", "$1", "job", "(.*?)(-scorer|-run)?"
          )
        ) == 0,
        "job", "$1-watch", "stem", "(.*)"
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: The drift monitor of job {{ $labels.job }} reads no claims
      description: Its probes are being scored, but not checked for drift.
      runbook_url: docs/alerts.md#probemonitorwatchstalled
  - alert: ProbeMonitorWatchSkipping
    expr: sum by (cluster, namespace, job, reason) (increase(probe_monitor_drift_skipped_total[5m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: 'The drift monitor keeps skipping claims: {{ $labels.reason }}'
      description: '{{ $value | printf "%.0f" }} claims of the last 5 minutes were not checked for drift.'
      runbook_url: docs/alerts.md#probemonitorwatchskipping
  - alert: ProbeMonitorLagGrowing
    expr: |-
      min_over_time((sum by (cluster, namespace, job, topic) (
        max by (cluster, namespace, job, topic, partition) (probe_monitor_consumer_lag_records)
      ))[5m:30s]) > 1000
      > max_over_time((sum by (cluster, namespace, job, topic) (
        max by (cluster, namespace, job, topic, partition) (probe_monitor_consumer_lag_records)
      ))[5m:30s] offset 10m)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} is falling behind on {{ $labels.topic }}'
      description: At least {{ $value | printf "%.0f" }} records are waiting, and the backlog keeps growing.
      runbook_url: docs/alerts.md#probemonitorlaggrowing
  - alert: ProbeMonitorRecordsHeldBack
    expr: |-
      last_over_time((max by (cluster, namespace, job, topic, partition) (probe_monitor_held_back_records > 0))[6m:15s])
      and
      count_over_time((max by (cluster, namespace, job, topic, partition) (probe_monitor_held_back_records > 0))[6m:15s]) > 20
      unless
      resets((max by (cluster, namespace, job, topic, partition) (probe_monitor_held_back_records > 0))[6m:15s]) > 0
      unless on (cluster, namespace, job, topic, partition)
      resets(probe_monitor_held_back_records[6m]) > 0
      unless on (cluster, namespace, job, topic, partition)
      max by (cluster, namespace, job, topic, partition) (max_over_time(probe_monitor_held_back_seconds[6m])) < 120
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: An open transaction blocks {{ $labels.job }} on partition {{ $labels.partition }} of {{ $labels.topic }}
      description: '{{ $value | printf "%.0f" }} records wait behind a transaction that has been open for 5 minutes or more. They do not count as lag.'
      runbook_url: docs/alerts.md#probemonitorrecordsheldback
  - alert: ProbeMonitorRecordsExpired
    expr: |-
      sum by (cluster, namespace, job, topic) (
        (
          probe_monitor_expired_records_total > 0
          unless
          last_over_time(probe_monitor_expired_records_total[6h] offset 30m)
        )
        or
        increase(probe_monitor_expired_records_total[30m]) > 0
      )
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Records of {{ $labels.topic }} expired before {{ $labels.job }} read them
      description: About {{ $value | printf "%.0f" }} records were lost to the topic's retention.
      runbook_url: docs/alerts.md#probemonitorrecordsexpired
  - alert: ProbeMonitorPublisherDropping
    expr: |-
      sum by (cluster, namespace, job) (
        (
          probe_monitor_publisher_dropped_total > 0
          unless
          last_over_time(probe_monitor_publisher_dropped_total[6h] offset 30m)
        )
        or
        increase(probe_monitor_publisher_dropped_total[30m]) > 0
      )
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Publishers dropped margins before they reached {{ $labels.job }}
      description: About {{ $value | printf "%.0f" }} margins were reported lost in the last 30 minutes. They have no claim and no reject.
      runbook_url: docs/alerts.md#probemonitorpublisherdropping
  - alert: ProbeMonitorRejects
    expr: |-
      sum by (cluster, namespace, job, probe, reason) (increase(probe_monitor_rejected_total[15m])) > 5
      unless
      sum by (cluster, namespace, job, probe, reason) (increase(probe_monitor_rejected_total[15m]))
      < on (cluster, namespace, job) group_left ()
      0.001 * sum by (cluster, namespace, job) (increase(probe_monitor_scored_total[15m]))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'Messages{{ if $labels.probe }} for {{ $labels.probe }}{{ end }} are being rejected: {{ $labels.reason }}'
      description: '{{ $value | printf "%.0f" }} messages of the last 15 minutes got no claim. They are in the rejects topic.'
      runbook_url: docs/alerts.md#probemonitorrejects
  - alert: ProbeMonitorReloadFailed
    expr: min by (cluster, namespace, job, instance) (probe_monitor_config_last_reload_successful) == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }} refused a new configuration or calibration'
      description: It still runs on the old one, and would not survive a restart.
      runbook_url: docs/alerts.md#probemonitorreloadfailed
  - alert: ProbeMonitorCalibrationMismatch
    expr: |-
      count by (cluster, namespace, job, probe, segment, model) (
        group by (cluster, namespace, job, probe, segment, model, calibration_id) (probe_monitor_calibration_info)
      ) > 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Replicas hold different calibrations of {{ $labels.probe }}{{ if $labels.segment }}/{{ $labels.segment }}{{ end }}{{ if $labels.model }} on {{ $labels.model }}{{ end }}
      description: '{{ $value | printf "%.0f" }} calibrations are in use, so a margin''s verdict depends on its partition.'
      runbook_url: docs/alerts.md#probemonitorcalibrationmismatch
