{{- if .Values.watch.enabled }}
{{ include "probe-monitor.daemon" (dict
  "root" .
  "component" "watch"
  "command" "watch"
  "port" 9465
  "replicas" 1
  "strategy" (dict "type" "Recreate")
  "resources" .Values.watch.resources
) }}
{{- end }}
