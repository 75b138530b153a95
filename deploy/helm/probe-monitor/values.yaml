image:
  # Build the Dockerfile and push the image where the cluster can pull it.
  repository: probe-monitor
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# The daemons' configuration file (docs/reference/configuration.md), less `http` and `drift`, which the chart
# sets. A change under `probes` reloads in place; any other change replaces the pods.
config:
  kafka:
    bootstrap_servers: kafka:9092
  # Calibration paths are relative to the folder that `calibrations` provides. Left empty, this is:
  #   truthfulness: {calibration: truthfulness.json, target_fprs: [0.1, 0.01, 0.001]}
  # For a canary of a new model, give a probe `models: {llama-4: v2.json}`.
  # Helm merges files of values, so a later one removes a model or a segment with `llama-4: null`.
  # For rates and an alert for each tenant, give a probe `slices: [metadata.tenant]`.
  # To measure its true rates, give it `review: {per_day: 200}`. That needs `watch`, and the topics
  # review-requests and review-labels, or those that kafka.review_topic and kafka.labels_topic name.
  probes: {}

# Helm reads an unquoted no as false, 007 as 7 and 3.10 as 3.1, so the chart refuses a probe, model or
# segment with a name like those results. List such a name here, in quotes, if you do mean it.
exactNames: []

# Set one of the three. With none, create the ConfigMap <fullname>-calibrations yourself.
calibrations:
  # File name to content: --set-file 'calibrations.files.truthfulness\.json=truthfulness.json'
  files: {}
  existingConfigMap: ""
  # Any volume source, for more than the 1 MiB that a ConfigMap holds:
  #   persistentVolumeClaim: {claimName: calibrations}
  volume: {}

# Refuse `calibrations.files` that Helm's release Secret would probably not hold. Turn it off where
# there is no such Secret, as with `helm template`.
checkReleaseSize: true

# Each is {name: SECRET, key: KEY}. The chart mounts it and points the configuration at it.
secrets:
  password: {}  # kafka.sasl.password_file
  clientSecret: {}  # kafka.sasl.client_secret_file
  token: {}  # kafka.sasl.token_file
  registryPassword: {}  # kafka.schema_registry.password_file
  registryCa: {}  # kafka.schema_registry.tls.ca_file
  ca: {}  # kafka.tls.ca_file
  cert: {}  # kafka.tls.cert_file
  key: {}  # kafka.tls.key_file

scorer:
  # Replicas beyond the margins topic's partition count stay idle.
  replicas: 2
  # Each daemon uses one core at most, so it needs no CPU limit. It stays under 256 MB; the
  # memory limit leaves room for a producer's huge batch, and for loading a large calibration.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

# Always one replica. A detector must see all of its probe's claims, so a second would only stand by.
# Without it there are no drift or slice alerts and no audit, and the rate alerts count every turn.
watch:
  enabled: true
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# These apply to the pods of both daemons.
env: []
# As in a pod's `volumes` and a container's `volumeMounts`. For a token that the kubelet keeps fresh:
#   extraVolumes:
#     - {name: token, projected: {sources: [{serviceAccountToken: {audience: kafka, path: token}}]}}
#   extraVolumeMounts:
#     - {name: token, mountPath: /var/run/kafka, readOnly: true}
#   config:
#     kafka: {sasl: {mechanism: OAUTHBEARER, token_file: /var/run/kafka/token}}
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# The next two need the Prometheus Operator. `labels` must match your Prometheus's selectors.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s

# The rules cover every installation that the Prometheus scrapes: enable them in one release only.
prometheusRule:
  enabled: false
  labels: {}
  # Where your team can read docs/alerts.md.
  runbookUrl: docs/alerts.md
  # Names of alerts to leave out.
  disabledAlerts: []
