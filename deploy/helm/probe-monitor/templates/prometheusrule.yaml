{{- if .Values.prometheusRule.enabled }}
{{- $settings := .Values.prometheusRule }}
{{- $unknown := $settings.disabledAlerts }}
{{- $groups := list }}
{{- /* Read as a file, so that Helm leaves the alerts' own templates alone. */}}
{{- range $group := (.Files.Get "files/rules.yml" | fromYaml).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- with $rule.annotations }}
      {{- $_ := set . "runbook_url" (printf "%s#%s" $settings.runbookUrl (lower $rule.alert)) }}
    {{- end }}
    {{- if has $rule.alert $settings.disabledAlerts }}
      {{- $unknown = without $unknown $rule.alert }}
    {{- else }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
  {{- /* Mimir refuses an empty group. */}}
  {{- if $rules }}
    {{- $groups = append $groups (set $group "rules" $rules) }}
  {{- end }}
{{- end }}
{{- if $unknown }}
{{- fail (printf "prometheusRule.disabledAlerts: there is no alert %s" (join ", " $unknown)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "probe-monitor.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $settings.labels (include "probe-monitor.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
