{{/*
Helm reads values as YAML 1.1, so `no`, `007` and `3.10` reach a template as false, 7 and 3.1. What
was written is lost: such a name is refused unless something vouches for it. A name that the release
already runs with passes, so that no upgrade is stopped by it.
*/}}
{{- define "probe-monitor.checkNames" -}}
{{- $config := .Values.config -}}
{{- range $key := list "group_id" "margins_topic" "claims_topic" "rejects_topic" "drift_topic" "review_topic" "labels_topic" "rack" -}}
  {{- include "probe-monitor.checkText" (list $ (list "kafka" $key) (get $config.kafka $key)) -}}
{{- end -}}
{{- include "probe-monitor.checkText" (list $ (list "kafka" "sasl" "username") ($config.kafka.sasl).username) -}}
{{- include "probe-monitor.checkText" (list $ (list "kafka" "sasl" "client_id") ($config.kafka.sasl).client_id) -}}
{{- include "probe-monitor.checkText" (list $ (list "kafka" "schema_registry" "username") ($config.kafka.schema_registry).username) -}}
{{- range $path, $value := $config.only -}}
  {{- include "probe-monitor.checkText" (list $ (list "only" $path) $value) -}}
{{- end -}}
{{- range $name, $probe := $config.probes -}}
  {{- include "probe-monitor.checkKey" (list $ (list "probes" $name) $probe.calibration) -}}
  {{- include "probe-monitor.checkText" (list $ (list "probes" $name "margin_field") $probe.margin_field) -}}
  {{- include "probe-monitor.checkText" (list $ (list "probes" $name "segment_field") $probe.segment_field) -}}
  {{- range $segment, $file := $probe.segments -}}
    {{- include "probe-monitor.checkKey" (list $ (list "probes" $name "segments" $segment) $file) -}}
  {{- end -}}
  {{- range $model, $files := $probe.models -}}
    {{- $path := list "probes" $name "models" $model -}}
    {{- if kindIs "string" $files -}}
      {{- include "probe-monitor.checkKey" (list $ $path $files) -}}
    {{- else if $files -}}
      {{- include "probe-monitor.checkKey" (list $ $path $files.calibration) -}}
      {{- range $segment, $file := $files.segments -}}
        {{- include "probe-monitor.checkKey" (list $ (concat $path (list "segments" $segment)) $file) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* A value keeps its type, so quotes settle it. The integers of --set are exact. */}}
{{- define "probe-monitor.checkText" -}}
{{- $root := index . 0 }}{{ $path := index . 1 }}{{ $value := index . 2 -}}
{{- if has (kindOf $value) (list "bool" "float64") -}}
  {{- if ne (include "probe-monitor.running" (list $root $path)) (toJson $value) -}}
    {{- fail (printf "Helm read config.%s as %s, which may not be what you wrote; put it in quotes" (join "." $path) (toJson $value)) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* A key is text by now: "7" and 007 look the same. */}}
{{- define "probe-monitor.checkKey" -}}
{{- $root := index . 0 }}{{ $path := index . 1 }}{{ $file := index . 2 }}{{ $name := last $path -}}
{{- /* Only the forms in which Helm writes a boolean or a number. */ -}}
{{- $float := `(0|[1-9]\d{0,5})\.\d*[1-9]|[1-9](\.\d*[1-9])?e[-+]\d{2,}|\.inf|\.nan` -}}
{{- if regexMatch (printf `^(true|false|-?(0|[1-9]\d*|%s))$` $float) $name -}}
  {{- $isInFileName := deepEqual (regexFindAll `true|false|[0-9]+(\.[0-9]+)*` (base $file) -1) (list $name | toStrings) -}}
  {{- if not (or $isInFileName (has $name $root.Values.exactNames) (include "probe-monitor.running" (list $root $path))) -}}
    {{- fail (printf "config.%s may have been renamed: Helm reads an unquoted no as false, 007 as 7 and 3.10 as 3.1. Put the name in quotes or, if you do mean %q, list it in exactNames" (join "." $path) $name) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* As JSON, what the installed configuration has at a path. Empty under `helm template`. */}}
{{- define "probe-monitor.running" -}}
{{- $root := first . -}}
{{- $installed := lookup "v1" "ConfigMap" $root.Release.Namespace (printf "%s-config" (include "probe-monitor.fullname" $root)) -}}
{{- $found := dig "data" "config.yaml" "" $installed | fromYaml -}}
{{- range $key := last . -}}
  {{- $found = get (ternary $found dict (kindIs "map" $found)) $key -}}
{{- end -}}
{{- if ne (toString $found) "" }}{{ toJson $found }}{{ end -}}
{{- end }}

{{/*
Helm's Secret for a release holds each file twice, as a value and as a manifest, gzipped and in base64.
A template cannot compress, so this estimates. A digit takes half a byte in each copy, ties take next
to nothing, and sorted numbers share about as many leading digits as their count has.
*/}}
{{- define "probe-monitor.releaseBytes" -}}
{{- $digits := 0 -}}
{{- range $text := .Values.calibrations.files -}}
  {{- $distinct := dict -}}
  {{- range regexFindAll "[1-9][0-9]*" (replace "." "" $text) -1 }}{{ $_ := set $distinct . true }}{{ end -}}
  {{- $count := len $distinct -}}
  {{- $shared := mul $count (toString $count | len) -}}
  {{- $separators := div (mul $count 9) 2 -}}
  {{- $digits = add $digits (sub (keys $distinct | join "" | len) $shared) $separators -}}
{{- end -}}
{{- $chart := 29000 -}}
{{- add $chart (div (mul $digits 4) 3) -}}
{{- end }}
