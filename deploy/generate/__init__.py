"""The one source of the Prometheus rules, the Grafana rules and the dashboard."""
