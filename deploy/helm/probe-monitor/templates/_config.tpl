{{/*
The daemons' configuration. It is mounted in /etc/probe-monitor/config, beside the folders
`calibrations` and `secrets`.
*/}}
{{- define "probe-monitor.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "http" (dict "host" "0.0.0.0" "port" 9464) -}}
{{- $_ = set $config "drift" (dict "port" 9465) -}}

{{- if not $config.probes -}}
  {{- $sample := dict "calibration" "truthfulness.json" "target_fprs" (list 0.1 0.01 0.001) -}}
  {{- $_ = set $config "probes" (dict "truthfulness" $sample) -}}
{{- end -}}
{{- range $probe := $config.probes -}}
  {{- $_ = set $probe "calibration" (include "probe-monitor.calibrationPath" (list $ $probe.calibration)) -}}
  {{- range $segment, $file := $probe.segments -}}
    {{- $_ = set $probe.segments $segment (include "probe-monitor.calibrationPath" (list $ $file)) -}}
  {{- end -}}
{{- end -}}

{{- $kafka := $config.kafka -}}
{{- if hasKey ($kafka.sasl | default dict) "password" -}}
  {{- fail "config.kafka.sasl.password would land in a ConfigMap; name a Secret in secrets.password" -}}
{{- end -}}
{{- if .Values.secrets.password -}}
  {{- if not $kafka.sasl -}}
    {{- fail "secrets.password needs config.kafka.sasl, with its mechanism and username" -}}
  {{- end -}}
  {{- $_ = set $kafka.sasl "password_file" "../secrets/password" -}}
{{- end -}}
{{- range $name, $secret := pick .Values.secrets "ca" "cert" "key" -}}
  {{- if $secret -}}
    {{- $tls := set ($kafka.tls | default dict) (printf "%s_file" $name) (printf "../secrets/%s" $name) -}}
    {{- $_ = set $kafka "tls" $tls -}}
  {{- end -}}
{{- end -}}

{{- toYaml $config -}}
{{- end }}

{{- define "probe-monitor.calibrationPath" -}}
{{- $files := (first .).Values.calibrations.files -}}
{{- $file := last . -}}
{{- if isAbs $file -}}
  {{- fail (printf "write %s relative to the calibrations folder" $file) -}}
{{- end -}}
{{- if and $files (not (hasKey $files $file)) -}}
  {{- fail (printf "config.probes needs %s, but calibrations.files holds only %s" $file (keys $files | sortAlpha | join ", ")) -}}
{{- end -}}
../calibrations/{{ $file }}
{{- end }}
