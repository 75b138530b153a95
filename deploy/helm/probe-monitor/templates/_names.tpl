{{/* Short enough for the longest suffix, "-calibrations", to fit in 63 characters. */}}
{{- define "probe-monitor.fullname" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (contains "probe-monitor" $name) -}}
{{- $name = printf "%s-probe-monitor" $name -}}
{{- end -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if gt (len $name) 50 -}}
{{- $name = printf "%s-%s-probe-monitor" (trunc 27 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "probe-monitor.selector" -}}
app.kubernetes.io/name: probe-monitor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "probe-monitor.labels" -}}
{{ include "probe-monitor.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
