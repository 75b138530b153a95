"""`make stack`: the compose file's system without containers, with Alertmanager for Grafana."""
