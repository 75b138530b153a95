{{- /* An old pod stays until its replacement is ready, so a bad release stops no scoring. */ -}}
{{ include "probe-monitor.daemon" (dict
  "root" .
  "component" "scorer"
  "command" "run"
  "port" 9464
  "replicas" .Values.scorer.replicas
  "strategy" (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" 1 "maxUnavailable" 0))
  "resources" .Values.scorer.resources
) }}
