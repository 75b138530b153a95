apiVersion: 1
providers:
  - name: probe-monitor
    folder: probe-monitor
    type: file
    options:
      path: /etc/grafana/dashboards
