{{/* The Deployment and Service of one daemon. */}}
{{- define "probe-monitor.daemon" -}}
{{- $values := .root.Values -}}
{{- $fullname := include "probe-monitor.fullname" .root -}}
{{- $secrets := dict -}}
{{- range $path, $secret := $values.secrets -}}
  {{- if $secret }}{{ $_ := set $secrets $path $secret }}{{ end -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $fullname }}-{{ .component }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "probe-monitor.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  replicas: {{ .replicas }}
  strategy:
    {{- toYaml .strategy | nindent 4 }}
  selector:
    matchLabels:
      {{- include "probe-monitor.selector" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  template:
    metadata:
      labels:
        {{- include "probe-monitor.labels" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- /* Only what the daemons cannot reload may replace the pods. */}}
        checksum/config: {{ omit (include "probe-monitor.config" .root | fromYaml) "probes" | toJson | sha256sum | quote }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A daemon drains and exits within 15 s of SIGTERM.
      terminationGracePeriodSeconds: 30
      # Service links would be named PROBE_MONITOR_*, like the configuration's overrides.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
      {{- with get $values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml ($values.podSecurityContext | default dict) | nindent 8 }}
      containers:
        - name: {{ .component }}
          image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args: [{{ .command }}, --config, /etc/probe-monitor/config/config.yaml]
          {{- with $values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .port }}}
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # A broker outage fails readiness only: a restart would not mend it.
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml (.resources | default dict) | nindent 12 }}
          securityContext:
            {{- toYaml ($values.securityContext | default dict) | nindent 12 }}
          # Whole folders: a subPath mount never sees an update.
          volumeMounts:
            - {name: config, mountPath: /etc/probe-monitor/config, readOnly: true}
            - {name: calibrations, mountPath: /etc/probe-monitor/calibrations, readOnly: true}
            {{- if $secrets }}
            - {name: secrets, mountPath: /etc/probe-monitor/secrets, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $fullname }}-config
        - name: calibrations
          {{- with $values.calibrations.volume }}
          {{- toYaml . | nindent 10 }}
          {{- else }}
          configMap:
            name: {{ $values.calibrations.existingConfigMap | default (printf "%s-calibrations" $fullname) | quote }}
          {{- end }}
        {{- if $secrets }}
        - name: secrets
          projected:
            sources:
              {{- range $path, $secret := $secrets }}
              - secret:
                  name: {{ $secret.name | quote }}
                  items:
                    - {key: {{ $secret.key | quote }}, path: {{ $path }}}
              {{- end }}
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
# Headless, and listing unready pods too: Prometheus must scrape every replica, at all times.
apiVersion: v1
kind: Service
metadata:
  name: {{ $fullname }}-{{ .component }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "probe-monitor.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "probe-monitor.selector" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- end }}
