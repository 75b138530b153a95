{{- if gt (values .Values.calibrations | compact | len) 1 }}
{{- fail "set only one of calibrations.files, calibrations.existingConfigMap and calibrations.volume" }}
{{- end }}
{{- with .Values.calibrations.files }}
{{- if gt (values . | join "" | len) 1048576 }}
{{- fail "calibrations.files is over the 1 MiB that a ConfigMap holds; use calibrations.volume" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "probe-monitor.fullname" $ }}-calibrations
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "probe-monitor.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
